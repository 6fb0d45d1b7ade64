"""Runs ONNX operators."""
