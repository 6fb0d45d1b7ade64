"""Runs a model: on the reference executor, or in onnxruntime or LiteRT."""
