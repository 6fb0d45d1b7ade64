"""Opens a model in any form that the API takes, and imports only the reader that it needs."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Hashable, Iterator, Sequence, Set
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from padtool._core.errors import PadtoolError
from padtool._core.lengths import NOTHING, Assumptions
from padtool._core.words import ONNX_TEXT_FORMATS
from padtool._formats.onnx import wire
from padtool._io.files import Buffer, Piece, Source, check_data_files, open_source

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto

    from padtool._core.parsing import Shapes
    from padtool._formats.model import Model

    class IrModel(Protocol):
        """Lets a type checker recognise an `onnx_ir.Model`, whether or not that is installed."""

        def graphs(self) -> object: ...

    class OnnxProgram(Protocol):
        """Does the same for a `torch.onnx.ONNXProgram`."""

        @property
        def model_proto(self) -> object: ...

    OnnxObject = ModelProto | IrModel | OnnxProgram
    ModelLike = str | os.PathLike[str] | bytes | OnnxObject

_HEAD, _CONTROL_CHARACTER = 1024, rb"[\x00-\x08\x0e-\x1f]"
_ONNX_GRAPH_FIELD = 7
_PROTOBUF_LIMIT = 2**31
_TOO_LARGE = "the model is over protobuf's 2 GB limit; save it with external data and pass the path"


def is_tflite(data: Buffer) -> bool:
    return data[4:8] == b"TFL3"


def read_model(
    data: Buffer,
    path: Path | None,
    shapes: Shapes,
    unsettled: Set[Hashable] = frozenset(),
    assumed: Assumptions = NOTHING,
) -> Model:
    """Parses and analyses a model, whose external data lies beside `path` and is not checked."""
    if is_tflite(data):
        from padtool._formats.tflite.model import TfliteModel

        return TfliteModel(data, path, shapes, unsettled, assumed)
    if not len(data):
        raise PadtoolError("the file is empty; export or download the model again")
    # ONNX has no magic number, so it is tried on whatever is not TFLite.
    try:
        # Before onnx is imported, and before a large file of another kind is read whole.
        if _ONNX_GRAPH_FIELD not in wire.message_fields(data):
            raise wire.Malformed("it has no graph")
        weightless = wire.without_weights(data)
        from padtool._formats.onnx.model import OnnxModel

        return OnnxModel(data, weightless, path, shapes, unsettled, assumed)
    except wire.Malformed as error:
        from padtool._formats.hints import why_unreadable

        raise PadtoolError(why_unreadable(data, path, error)) from None


def read(
    source: Source,
    shapes: Shapes,
    unsettled: frozenset[Hashable] = frozenset(),
    assumed: Assumptions = NOTHING,
) -> Model:
    """Reads a model, and checks that its external data is there."""
    model = read_model(source.data, source.path, shapes, unsettled, assumed)
    if source.path:
        check_data_files(source.path, model.data_files)
    return model


def path_of(model: ModelLike | Source) -> str | None:
    return os.fsdecode(model) if isinstance(model, str | os.PathLike) else None


def _is_proto(model: object) -> bool:
    return getattr(getattr(model, "DESCRIPTOR", None), "full_name", "") == "onnx.ModelProto"


def is_onnx_object(model: object) -> bool:
    return _is_proto(model) or _ir_model(model) is not None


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

        proto = cast("ModelProto", model) if _is_proto(model) else _to_proto(_ir_model(model))
        try:
            data = proto.SerializeToString()
        except (EncodeError, ValueError):
            raise PadtoolError(_TOO_LARGE) from None
        yield Source(data)
    else:
        raise PadtoolError(
            "a model must be a path, bytes, an onnx.ModelProto, an onnx_ir.Model or an "
            f"ONNXProgram, not {type(model).__name__}"
        )


def _text_format(path: str | os.PathLike[str] | None) -> str | None:
    return None if path is None else ONNX_TEXT_FORMATS.get(Path(path).suffix)


def is_converted(model: str, output: str) -> bool:
    return _text_format(model) != _text_format(output)


def _decoded(source: Source) -> Source:
    """Turns a model in text into its binary encoding. A binary one is read under any name."""
    head, format = source.data[:_HEAD], _text_format(source.path)
    if not format or not head or re.search(_CONTROL_CHARACTER, head):
        return source
    from padtool._formats.hints import what_it_is
    from padtool._formats.onnx import text

    try:
        return Source(text.to_binary(source.data[:], format), source.path)
    except text.NotAModel as error:
        unknown = f"not an ONNX or TFLite model, or one with a mistake in its {format} ({error})"
        raise PadtoolError(f"this is {what_it_is(source.data, source.path) or unknown}") from None


def text_for(output: Path, source: Source, pieces: Sequence[Piece]) -> bytes | None:
    """Gives the output's content, if its name asks for one of ONNX's text formats."""
    format = _text_format(output)
    if not format or is_tflite(source.data):
        return None
    if source.path and format == _text_format(source.path) and pieces == [range(len(source.data))]:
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


def _ir_model(model: object) -> Any:
    """Gives the `onnx_ir.Model` that this is or that this ONNXProgram holds, or else None."""
    # Whoever has such an object has imported its package already.
    ir = sys.modules.get("onnx_ir")
    inner = getattr(model, "model", None) if hasattr(type(model), "model_proto") else model
    return inner if ir and isinstance(inner, ir.Model) else None


def _to_proto(model: Any) -> ModelProto:
    """Converts an `onnx_ir.Model`. A ModelProto has no folder, so external weights are read in."""
    ir = sys.modules["onnx_ir"]
    weights = list(_initializers(model))
    # Before any is read, since lazy and external tensors can be larger than the memory.
    if sum(tensor.nbytes for tensor in weights) >= _PROTOBUF_LIMIT:
        raise PadtoolError(_TOO_LARGE)
    names = [tensor.name for tensor in weights]
    try:
        proto: ModelProto = ir.serde.serialize_model(model)
        bodies = [model.graph, *model.functions.values()]
        for body, written in zip(bodies, [proto.graph, *proto.functions], strict=True):
            for tensor, twin in _tensor_pairs(body, written):
                if isinstance(tensor, ir.ExternalTensor):
                    _read_in(tensor, twin)
    except (ir.serde.SerdeError, OSError, ValueError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise PadtoolError(f"cannot read the onnx_ir model: {cause}") from error
    finally:
        # onnx_ir renames the caller's tensors as it writes them.
        for tensor, name in zip(weights, names, strict=True):
            if tensor.name != name:
                tensor.name = name
    return proto


def _initializers(model: Any) -> Iterator[Any]:
    for graph in model.graphs():
        for name, value in graph.initializers.items():
            if value.const_value is not None:
                yield value.const_value
            elif value not in graph.inputs:
                raise PadtoolError(f"the initializer '{name}' has no value; load the weights first")


def _tensor_pairs(body: Any, proto: Any) -> Iterator[tuple[Any, TensorProto]]:
    """Yields each tensor of a graph or function, with the one that it was written as."""
    for twin in getattr(proto, "initializer", ()):
        yield body.initializers[twin.name].const_value, twin
    for node, written in zip(body, proto.node, strict=True):
        for attribute in written.attribute:
            value = node.attributes[attribute.name].value
            if attribute.HasField("t"):
                yield value, attribute.t
            elif attribute.HasField("g"):
                yield from _tensor_pairs(value, attribute.g)


def _read_in(tensor: Any, proto: TensorProto) -> None:
    # The rule for files holds here too: a model must not pull in data from outside its folder.
    end = (tensor.offset or 0) + tensor.nbytes
    check_data_files(Path(tensor.base_dir, "model"), {os.fspath(tensor.location): end})
    proto.raw_data = tensor.tobytes()
    proto.ClearField("data_location")
    proto.ClearField("external_data")
