"""Cuts the large layers of a TFLite model into tiles inside the file, for a smaller arena."""
