"""Turns an `onnx_ir.Model`, or the `ONNXProgram` of `torch.onnx.export`, into a ModelProto.

Neither package is imported here: whoever has such an object has imported it already.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from padtool._core.errors import PadtoolError
from padtool._io.files import check_data_files

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto

_PROTOBUF_LIMIT = 2**31
TOO_LARGE = "the model is over protobuf's 2 GB limit; save it with external data and pass the path"


class IrModel(Protocol):
    """Lets a type checker recognise an `onnx_ir.Model`, whether or not that is installed."""

    def graphs(self) -> object: ...


class OnnxProgram(Protocol):
    """The same for a `torch.onnx.ONNXProgram`."""

    @property
    def model_proto(self) -> object: ...


def ir_model(model: object) -> Any:
    """The `onnx_ir.Model` that this is, or that this ONNXProgram holds. Otherwise None."""
    ir = sys.modules.get("onnx_ir")
    inner = getattr(model, "model", None) if hasattr(type(model), "model_proto") else model
    return inner if ir and isinstance(inner, ir.Model) else None


def to_proto(model: Any) -> ModelProto:
    """External weights are read in, since a ModelProto does not know the folder they are in."""
    ir = sys.modules["onnx_ir"]
    weights = list(_initializers(model))
    # Before any is read, since lazy and external tensors can be larger than the memory.
    if sum(tensor.nbytes for tensor in weights) >= _PROTOBUF_LIMIT:
        raise PadtoolError(TOO_LARGE)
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
    """Each tensor of a graph or function, with the one that it was written as."""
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
