"""Converts between ONNX's text formats and the binary encoding, on which padtool works."""

from __future__ import annotations

import warnings

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto, numpy_helper, parser, serialization

from padtool._core.errors import PadtoolError
from padtool._formats.onnx.tensors import decoded
from padtool._graph.graph import as_text

_FAILURES = (
    *(text_format.Error, json_format.Error, parser.ParseError, DecodeError),
    # onnx's own parser lets C++'s errors through under these names.
    *(IndexError, OverflowError, RuntimeError, ValueError),
)
_LONGEST_COMPLAINT = 200
_TYPED_DATA = "float_data", "int32_data", "int64_data", "double_data", "uint64_data"


class NotAModel(Exception):
    """The text is no ONNX model in the format that its name claims."""


def to_binary(text: bytes, format: str) -> bytes:
    try:
        model = _parse(text, format)
        if not model.HasField("graph"):
            raise NotAModel("it has no graph")
        return bytes(model.SerializeToString())
    except _FAILURES as error:
        complaint = error.args[0] if isinstance(error, parser.ParseError) else str(error)
        raise NotAModel(" ".join(as_text(complaint).split())[:_LONGEST_COMPLAINT]) from None


def to_text(binary: bytes, format: str) -> bytes:
    """Prints a model, and raises unless the text reads back as the same model."""
    try:
        model = ModelProto.FromString(binary)
        text: bytes = serialization.registry.get(format).serialize_proto(model)
        is_whole = _meaning(_parse(text, format)) == _meaning(model)
    except _FAILURES:
        is_whole = False
    if not is_whole:
        raise PadtoolError(
            f"ONNX's {format} format cannot hold all of this model, such as a doc string or an "
            "unknown field; give the output a name that ends in .onnx"
        )
    return text


def _parse(text: bytes, format: str) -> ModelProto:
    # onnx warns that its own syntax is experimental.
    with warnings.catch_warnings(action="ignore"):
        return serialization.registry.get(format).deserialize_proto(text, ModelProto())


def _meaning(model: ModelProto) -> bytes:
    _normalise(model)
    return bytes(model.SerializeToString())


def _normalise(message: Message) -> None:
    """Removes what text does not tell: an empty string from none, or the field of the cells."""
    if isinstance(message, TensorProto) and any(getattr(message, name) for name in _TYPED_DATA):
        message.raw_data = numpy_helper.from_array(decoded(message)).raw_data
        for name in _TYPED_DATA:
            message.ClearField(name)
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                _normalise(inner)
        elif value in ("", b"") or (field.name == "data_location" and value == TensorProto.DEFAULT):
            message.ClearField(field.name)
