"""The words that users see and type for forms, formats and kinds of site."""

from typing import Literal

WINDOW_FORMS = ("explicit", "same", "folded", "split", "symmetric")
FORMS = (*WINDOW_FORMS, "constant", "concat")
FORMATS = {"onnx": "ONNX", "tflite": "TFLite"}
WindowKind = Literal["conv", "conv_transpose", "max_pool", "average_pool", "lp_pool"]
Kind = Literal[WindowKind, "pad"]

ONNX_TEXT_FORMATS = {
    **dict.fromkeys((".textproto", ".txtpb", ".prototxt", ".pbtxt"), "textproto"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
    **dict.fromkeys((".onnxtxt", ".onnxtext"), "onnxtxt"),
}
"""What `onnx.load` and `onnx.save` take a file for, by the end of its name."""
