"""ONNX: `wire` steps over the weights, `walk` follows shapes, `model` ties it together."""
