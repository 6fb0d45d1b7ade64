"""Encodes new ONNX nodes and their constants, in the way that a graph's opset needs."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from padtool._formats.onnx.graph import OnnxGraph, OnnxNode
from padtool._formats.onnx.wire import encode
from padtool._graph.values import Array

FIRST_OPSET_WITH_SLICE_INPUTS = 10
_FIRST_OPSET_WITH_INTEGER_CONSTANTS = 9
Attribute = int | float | str | Sequence[int] | TensorProto
Names = str | list[str]
"""Of a node's one output, or of each."""
Constants = dict[Hashable, str]
"""The names of those that are stored, by their content."""


_simple_attribute = lru_cache(maxsize=64)(helper.make_attribute)


class NodeList:
    """Collects encoded nodes and initializers, all named `prefix`/something."""

    def __init__(self, graph: OnnxGraph, prefix: str) -> None:
        self._graph, self._prefix, self._opset = graph, prefix, graph.opsets.get("", 0)
        self._constants: Constants = {}
        self.nodes: list[bytes] = []
        self.initializers: list[bytes] = []

    def reshape(self, role: str, data: str, shape: Sequence[int], output: str) -> None:
        self._encode("Reshape", role, [data, self._integers(f"{role}_shape", shape)], output, {})

    def _slice(self, role: str, data: str, output: str, bounds: Mapping[str, list[int]]) -> None:
        """`bounds` has starts, ends, axes and perhaps steps, in this order."""
        if self._opset < FIRST_OPSET_WITH_SLICE_INPUTS:
            self._encode("Slice", role, [data], output, bounds)
        else:
            inputs = [self._integers(f"{role}_{name}", bounds[name]) for name in bounds]
            self._encode("Slice", role, [data, *inputs], output, {})

    def _integers(self, role: str, values: Iterable[int]) -> str:
        return self._constant(role, np.array(list(values), np.int64))

    def _constant(self, role: str, array: Array) -> str:
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = self._store(role, array)
        return self._constants[key]

    def _store(self, role: str, array: Array) -> str:
        if self._graph.takes_initializers:
            name = f"{self._prefix}/{role}"
            self.initializers.append(numpy_helper.from_array(array, name).SerializeToString())
            return name
        if array.dtype == np.int64 and self._opset < _FIRST_OPSET_WITH_INTEGER_CONSTANTS:
            floats = self._store(f"{role}_as_float", array.astype(np.float32))
            return self._add("Cast", role, floats, to=TensorProto.INT64)
        return self._add("Constant", role, value=numpy_helper.from_array(array))

    def _add(self, op: str, role: str, *inputs: str, **attributes: Attribute) -> str:
        """Returns the name of the node, which is that of its output too."""
        name = f"{self._prefix}/{role}"
        self._encode(op, role, inputs, name, attributes)
        return name

    def _encode(
        self,
        op: str,
        role: str,
        inputs: Sequence[str],
        output: Names,
        given: Mapping[str, Attribute],
    ) -> None:
        self._append(NodeProto(op_type=op, name=f"{self._prefix}/{role}"), inputs, output, given)

    def _again(
        self,
        node: OnnxNode,
        name: str | None,
        inputs: Sequence[str],
        output: Names,
        dropped: Container[str] = (),
        given: Mapping[str, Attribute] | None = None,
    ) -> None:
        """A node like this one, with its name too if `name` is None."""
        rest = NodeProto()
        rest.CopyFrom(node.proto)
        for field in ("input", "output", "attribute"):
            rest.ClearField(field)
        rest.attribute.extend(each for each in node.proto.attribute if each.name not in dropped)
        if name is not None:
            rest.name = name
        self._append(rest, inputs, output, given or {})

    def _append(
        self, rest: NodeProto, inputs: Sequence[str], output: Names, given: Mapping[str, Attribute]
    ) -> None:
        for name, value in sorted(given.items()):
            make = _simple_attribute if isinstance(value, int | str) else helper.make_attribute
            rest.attribute.append(make(name, value))
        # Encoded by hand, since protobuf refuses to set a name that is not UTF-8.
        ports = [encode(NodeProto.INPUT_FIELD_NUMBER, name) for name in inputs]
        outputs = output if isinstance(output, list) else [output]
        ports += (encode(NodeProto.OUTPUT_FIELD_NUMBER, name) for name in outputs)
        self.nodes.append(b"".join([*ports, rest.SerializeToString()]))
