"""Tells a model's format from its content, and imports only the reader that it needs."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from padtool._core.assumptions import NOTHING, Assumptions
from padtool._core.errors import PadtoolError
from padtool._formats.onnx import wire
from padtool._io.files import Buffer

if TYPE_CHECKING:
    from padtool._core.parsing import Shapes
    from padtool._formats.model import Model

_ONNX_IR_VERSION_TAG, _ONNX_GRAPH_FIELD = b"\x08", 7
_DATA_SUFFIXES = ".onnx_data", ".onnx.data"


def is_tflite(data: Buffer) -> bool:
    return data[4:8] == b"TFL3"


def read_model(
    data: Buffer,
    path: Path | None,
    shapes: Shapes,
    unsettled: Set[Hashable] = frozenset(),
    assumed: Assumptions = NOTHING,
) -> Model:
    """External data is found from `path`. `unsettled` and `assumed` are those of `Analysis`."""
    if is_tflite(data):
        from padtool._formats.tflite.model import TfliteModel

        return TfliteModel(data, path, shapes, unsettled, assumed)
    with _taking_for_onnx(data, path):
        weightless = wire.without_weights(data)
        from padtool._formats.onnx.model import OnnxModel

        return OnnxModel(data, weightless, path, shapes, unsettled, assumed)


@contextmanager
def _taking_for_onnx(data: Buffer, path: Path | None) -> Iterator[None]:
    """ONNX has no magic number, so it is tried on whatever is not TFLite."""
    if not len(data):
        raise PadtoolError("the file is empty; export or download the model again")
    try:
        # Before onnx is imported, and before a large file of another kind is read whole.
        if _ONNX_GRAPH_FIELD not in wire.message_fields(data):
            raise wire.Malformed("it has no graph")
        yield
    except wire.Malformed as error:
        raise PadtoolError(_why_unreadable(data, path, error)) from None


def _why_unreadable(data: Buffer, path: Path | None, error: wire.Malformed) -> str:
    from padtool._formats import lookalikes

    head = data[: lookalikes.HEAD]
    if what := lookalikes.what_it_is(data, path):
        return f"this is {what}"
    if suffix := lookalikes.onnx_text_suffix(head):
        return f"this is ONNX in a text format; to read it, name a copy that ends in {suffix}"
    if path and path.name.endswith(_DATA_SUFFIXES):
        return "this is a model's external data, going by its name; name the .onnx file beside it"
    if head.startswith(_ONNX_IR_VERSION_TAG):
        return f"this ONNX model is truncated or damaged ({error}); export or download it again"
    return "this is not an ONNX or TFLite model; check the path"
