"""The words that users see and type, and wording that messages of every layer share."""

from collections.abc import Sequence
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


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(words: Sequence[str], conjunction: str = "and") -> str:
    """Joins words as in "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
