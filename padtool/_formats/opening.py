"""Opens a model in any form that the API takes, and names it in errors."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

from padtool._core.assumptions import NOTHING, Assumptions
from padtool._core.errors import PadtoolError
from padtool._core.names import ONNX_TEXT_FORMATS
from padtool._formats import is_tflite, read_model
from padtool._formats.exported import TOO_LARGE, ir_model, to_proto
from padtool._io.files import Piece, Source, check_data_files, open_source

if TYPE_CHECKING:
    from onnx import ModelProto

    from padtool._core.parsing import Shapes
    from padtool._formats.exported import IrModel, OnnxProgram
    from padtool._formats.model import Model

    OnnxObject = ModelProto | IrModel | OnnxProgram
    ModelLike = str | os.PathLike[str] | bytes | OnnxObject

_HEAD, _CONTROL_CHARACTER = 1024, rb"[\x00-\x08\x0e-\x1f]"


def read(
    source: Source,
    shapes: Shapes,
    unsettled: frozenset[Hashable] = frozenset(),
    assumed: Assumptions = NOTHING,
) -> Model:
    model = read_model(source.data, source.path, shapes, unsettled, assumed)
    if source.path:
        check_data_files(source.path, model.data_files)
    return model


def path_of(model: ModelLike | Source) -> str | None:
    return os.fsdecode(model) if isinstance(model, str | os.PathLike) else None


def is_proto(model: object) -> bool:
    return getattr(getattr(model, "DESCRIPTOR", None), "full_name", "") == "onnx.ModelProto"


def is_onnx_object(model: object) -> bool:
    return is_proto(model) or ir_model(model) is not None


@contextmanager
def opened(model: ModelLike | Source) -> Iterator[Source]:
    try:
        with _source(model) as source:
            yield source
    except MemoryError:
        raise PadtoolError(
            "this needs more memory than there is; a smaller --shape needs less"
        ) from None


@contextmanager
def _source(model: ModelLike | Source) -> Iterator[Source]:
    if isinstance(model, Source):
        yield model
    elif isinstance(model, str | os.PathLike):
        with open_source(Path(model)) as source:
            yield _decoded(source)
    elif isinstance(model, bytes | bytearray | memoryview):
        yield Source(bytes(model))
    elif is_onnx_object(model):
        from google.protobuf.message import EncodeError

        proto = cast("ModelProto", model) if is_proto(model) else to_proto(ir_model(model))
        try:
            data = proto.SerializeToString()
        except (EncodeError, ValueError):
            raise PadtoolError(TOO_LARGE) from None
        yield Source(data)
    else:
        raise PadtoolError(
            "a model must be a path, bytes, an onnx.ModelProto, an onnx_ir.Model or an "
            f"ONNXProgram, not {type(model).__name__}"
        )


def text_format(path: str | os.PathLike[str] | None) -> str | None:
    return None if path is None else ONNX_TEXT_FORMATS.get(Path(path).suffix)


def is_converted(model: str, output: str) -> bool:
    return text_format(model) != text_format(output)


def _decoded(source: Source) -> Source:
    """A model in text becomes its binary encoding. A binary one is read under any name."""
    head, format = source.data[:_HEAD], text_format(source.path)
    if not format or not head or re.search(_CONTROL_CHARACTER, head):
        return source
    from padtool._formats.lookalikes import what_it_is
    from padtool._formats.onnx import text

    try:
        return Source(text.to_binary(source.data[:], format), source.path)
    except text.NotAModel as error:
        unknown = f"not an ONNX or TFLite model, or one with a mistake in its {format} ({error})"
        raise PadtoolError(f"this is {what_it_is(source.data, source.path) or unknown}") from None


def text_for(output: Path, source: Source, pieces: Sequence[Piece]) -> bytes | None:
    """The output's content, if its name asks for one of ONNX's text formats."""
    format = text_format(output)
    if not format or is_tflite(source.data):
        return None
    if source.path and format == text_format(source.path) and pieces == [range(len(source.data))]:
        with open_source(source.path) as unchanged:
            return unchanged.data[:]
    from padtool._formats.onnx import text

    return text.to_text(source.joined(pieces), format)


@contextmanager
def naming(label: str | None) -> Iterator[None]:
    """Puts the file's name in front of any error."""
    try:
        yield
    except PadtoolError as error:
        if label is None:
            raise
        raise PadtoolError(f"{label}: {error}") from None
