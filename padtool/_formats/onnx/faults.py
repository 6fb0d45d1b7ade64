"""Finds a rule of ONNX that a model breaks, of those that keep onnxruntime from loading it.

onnx.checker would need the weights, and refuses much that runs, such as nodes out of order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from onnx import TensorProto, defs

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import WindowSite
from padtool._core.limits import LONGEST_AXIS
from padtool._formats.onnx.graph import OnnxNode, OnnxTensor, onnx_node
from padtool._formats.onnx.tensors import TYPE_CODES
from padtool._graph.graph import as_text

_HIGHEST_OPSET = 2**31 - 1
"""onnx holds an opset in 32 bits."""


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
        if f"tensor({TensorProto.DataType.Name(TYPE_CODES[dtype]).lower()})" not in formal.types:
            yield f"cannot take {dtype} for {formal.name}"
        elif (first := shared.setdefault(formal.type_str, dtype)) != dtype:
            yield f"needs {first} for {formal.name}, and gets {dtype}"
