"""Tells a model's format from its content, and imports only the reader that it needs."""

from __future__ import annotations

from collections.abc import Hashable, Set
from pathlib import Path

from padtool._errors import PadtoolError
from padtool._files import Buffer
from padtool._sites import Model, Shapes

_LOOKALIKES = [
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model; run `git lfs pull`"),
    (4, b"ORTM", "an .ort file; use the ONNX model that it was made from"),
    (0, b"PK\x03\x04", "a zip archive or PyTorch checkpoint, not a model; unpack or export it"),
    (0, b"\x89HDF", "an HDF5 file, not an ONNX or TFLite model; export it first"),
    (0, b"<!DOCTYPE", "an HTML page, not a model; download the raw file"),
]
_ONNX_IR_VERSION_TAG = b"\x08"


def is_tflite(data: Buffer) -> bool:
    return data[4:8] == b"TFL3"


def read_model(
    data: Buffer, path: Path | None, shapes: Shapes, unsettled: Set[Hashable] = frozenset()
) -> Model:
    """External data is found from `path`. Nothing relies on an `unsettled` site's output size."""
    if not len(data):
        raise PadtoolError("the file is empty; export or download the model again")
    if is_tflite(data):
        from padtool._formats.tflite.model import TfliteModel

        return TfliteModel(data, shapes)
    for start, magic, what in _LOOKALIKES:
        if data[start : start + len(magic)].lower() == magic.lower():
            raise PadtoolError(f"this is {what}")
    from padtool._formats.onnx import wire

    try:
        weightless = wire.without_weights(data)
        from padtool._formats.onnx.model import OnnxModel

        return OnnxModel(data, weightless, path, shapes, unsettled)
    except wire.Malformed as error:
        if data[:1] != _ONNX_IR_VERSION_TAG:
            raise PadtoolError("this is not an ONNX or TFLite model; check the path") from None
        raise PadtoolError(
            f"this ONNX model is truncated or damaged ({error}); export or download it again"
        ) from None
