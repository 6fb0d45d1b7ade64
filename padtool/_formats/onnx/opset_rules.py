"""Finds what a site uses that the opset of its file does not have yet, or no longer has."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from onnx import TensorProto
from onnx.defs import OpSchema, onnx_opset_version

from padtool._formats.onnx.graph import OnnxNode
from padtool._formats.onnx.operators import schema
from padtool._formats.onnx.tensors import TYPE_CODES
from padtool._graph import operators
from padtool._graph.graph import as_text

FIRST_OPSET_WITH_WRAP = 19
_Feature = tuple[str, Callable[[OpSchema], bool]]
"""Its name in a message, and whether a version of the operator has it."""


def opset_faults(node: OnnxNode, dtype: str) -> Iterator[str]:
    """`dtype` is that of the node's data."""
    name = node.type.name
    versions = {n: found for n in range(1, onnx_opset_version() + 1) if (found := schema(name, n))}
    if not versions:
        return
    if not (current := schema(name, node.opset)):
        yield f"{name} needs opset {min(versions)}, and the file has {node.opset}."
        return
    for feature, is_in in _features(node, dtype):
        if is_in(current):
            continue
        later = [n for n, version in versions.items() if n > node.opset and is_in(version)]
        if later:
            yield f"{name} needs opset {later[0]} for {feature}, and the file has {node.opset}."
        else:
            yield f"{name} does not take {feature} in opset {node.opset}."


def _features(node: OnnxNode, dtype: str) -> Iterator[_Feature]:
    if isinstance(node.op, operators.Pad) and node.op.mode == "wrap":
        yield "mode wrap", lambda version: version.since_version >= FIRST_OPSET_WITH_WRAP
    is_axes = isinstance(node.op, operators.Pad) and len(node.inputs) == 4
    inputs = "the input axes" if is_axes else f"{len(node.inputs)} inputs"
    yield inputs, lambda version: len(node.inputs) <= version.max_input
    yield f"{len(node.outputs)} outputs", lambda version: len(node.outputs) <= version.max_output
    # onnx.checker lets attributes pass whose names mark them as internal.
    yield from (_attribute(key) for key in map(as_text, node.attributes) if key[:2] != "__")
    if dtype in TYPE_CODES:
        written = f"tensor({TensorProto.DataType.Name(TYPE_CODES[dtype]).lower()})"
        yield f"{dtype} data", lambda version: written in version.inputs[0].types


def _attribute(key: str) -> _Feature:
    return f"the attribute {key}", lambda version: key in version.attributes
