"""Finds a rule of ONNX that a model breaks, of those that keep onnxruntime from loading it.

onnx.checker would need the weights, and refuses much that runs, such as nodes out of order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from onnx import TensorProto, defs

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import WindowSite
from padtool._core.limits import LONGEST_AXIS
from padtool._formats.onnx.graph import OnnxNode, OnnxTensor, onnx_node
from padtool._formats.onnx.operators import schema as schema_in_opset
from padtool._formats.onnx.tensors import TYPE_CODES
from padtool._graph import operators
from padtool._graph.graph import as_text

_HIGHEST_OPSET = 2**31 - 1
"""onnx holds an opset in 32 bits."""
FIRST_OPSET_WITH_WRAP = 19
_Feature = tuple[str, Callable[[defs.OpSchema], bool]]
"""Its name in a message, and whether a version of the operator has it."""


def schema_type(dtype: str) -> str:
    """Spells a tensor of numpy's type as a schema does."""
    return f"tensor({TensorProto.DataType.Name(TYPE_CODES.get(dtype, 0)).lower()})"


def faults(analysis: Analysis) -> Iterator[str]:
    for tensor, *_ in analysis.graph.inputs:
        if math.prod(filter(None, tensor.declared_size or ())) > LONGEST_AXIS:
            yield f"the input '{tensor.name}' has more cells than 64 bits can count"
    for node in map(onnx_node, analysis.graph.nodes):
        for problem in _problems(node, analysis):
            yield f"{node.op_name} '{node.name}' {problem}"


def _problems(node: OnnxNode, analysis: Analysis) -> Iterator[str]:
    for tensor in node.inputs:
        is_given = not isinstance(tensor, OnnxTensor) or tensor.is_input or tensor.is_stored
        if tensor and not is_given and not tensor.producer:
            yield f"reads '{tensor.name}', which nothing defines"
    for tensor in node.outputs:
        is_given = isinstance(tensor, OnnxTensor) and (tensor.is_input or tensor.is_stored)
        if tensor and (is_given or tensor.producer is not node):
            yield f"defines '{tensor.name}', which is defined twice"
    if node.opset > _HIGHEST_OPSET:
        yield f"is of opset {node.opset}, which does not exist"
    site = analysis.site_of.get(node)
    axes = site.window.axes if isinstance(site, WindowSite) and site.kind.endswith("pool") else ()
    if any(max(axis.pads) >= axis.extent for axis in axes):
        yield "has a pad as large as its window, so a window can lie wholly in the padding"
    if schema := node.type.schema:
        yield from _against_schema(node, schema)
        yield from _wrong_types(node, schema, analysis)


def _against_schema(node: OnnxNode, schema: defs.OpSchema) -> Iterator[str]:
    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        yield f"cannot have this number of inputs, {len(node.inputs)}"
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        yield f"cannot have this number of outputs, {len(node.outputs)}"
    for name in (as_text(attribute.name) for attribute in node.proto.attribute):
        if name not in schema.attributes and not name.startswith("__"):
            yield f"has the unknown attribute '{name}'"


def _wrong_types(node: OnnxNode, schema: defs.OpSchema, analysis: Analysis) -> Iterator[str]:
    shared: dict[str, str] = {}
    for tensor, formal in zip(node.inputs, schema.inputs, strict=False):
        if not tensor or (dtype := analysis.values[tensor].dtype) not in TYPE_CODES:
            continue
        # The type of a sequence is not followed.
        if not all(allowed.startswith("tensor(") for allowed in formal.types):
            continue
        if schema_type(dtype) not in formal.types:
            yield f"cannot take {dtype} for {formal.name}"
        elif (first := shared.setdefault(formal.type_str, dtype)) != dtype:
            yield f"needs {first} for {formal.name}, and gets {dtype}"


def opset_faults(node: OnnxNode, dtype: str) -> Iterator[str]:
    """Yields what a site on data of this type uses that its opset lacks, yet or by now."""
    name = node.type.name
    opsets = range(1, defs.onnx_opset_version() + 1)
    versions = {n: found for n in opsets if (found := schema_in_opset(name, n))}
    if not versions:
        return
    if not (current := schema_in_opset(name, node.opset)):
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
        yield f"{dtype} data", lambda version: schema_type(dtype) in version.inputs[0].types


def _attribute(key: str) -> _Feature:
    return f"the attribute {key}", lambda version: key in version.attributes
