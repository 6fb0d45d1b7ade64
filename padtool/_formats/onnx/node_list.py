"""Encodes new ONNX nodes and their constants, in the way that a graph's opset needs."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from functools import cache, lru_cache

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from padtool._formats.onnx.graph import OnnxGraph, OnnxNode
from padtool._formats.onnx.wire import encode, sized, tag
from padtool._graph.values import Array

FIRST_OPSET_WITH_SLICE_INPUTS = 10
_FIRST_OPSET_WITH_INTEGER_CONSTANTS = 9
_INPUT, _OUTPUT, _NAME = map(
    tag, (NodeProto.INPUT_FIELD_NUMBER, NodeProto.OUTPUT_FIELD_NUMBER, NodeProto.NAME_FIELD_NUMBER)
)
Attribute = int | float | str | Sequence[int] | TensorProto
Names = str | list[str]
"""Of a node's one output, or of each."""
Constants = dict[Hashable, str]
"""The names of those that are stored, by their content."""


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
        key = tuple(values)
        if key not in self._constants:
            self._constants[key] = self._constant(role, np.array(key, np.int64))
        return self._constants[key]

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
        own = sized(name)
        self._append(inputs, _OUTPUT + own + _NAME + own + _operator(op, attributes))
        return name

    def _encode(
        self,
        op: str,
        role: str,
        inputs: Sequence[str],
        output: Names,
        given: Mapping[str, Attribute],
    ) -> None:
        name = _NAME + sized(f"{self._prefix}/{role}")
        self._append(inputs, _outputs(output) + name + _operator(op, given))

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
        rest.attribute.extend(
            helper.make_attribute(*item) for item in sorted((given or {}).items())
        )
        self._append(inputs, _outputs(output) + rest.SerializeToString())

    def _append(self, inputs: Sequence[str], rest: bytes) -> None:
        # Encoded by hand, since protobuf refuses to set a name that is not UTF-8.
        self.nodes.append(_INPUT.join([b"", *map(sized, inputs)]) + rest)


def _outputs(names: Names) -> bytes:
    return _OUTPUT.join([b"", *map(sized, names if isinstance(names, list) else [names])])


def _operator(op: str, given: Mapping[str, Attribute]) -> bytes:
    """The encoded fields that say what a node does."""
    fields = _op_type(op)
    for name in sorted(given):
        value = given[name]
        fields += (_usual_attribute if isinstance(value, int | str) else _attribute)(name, value)
    return fields


@cache
def _op_type(op: str) -> bytes:
    return encode(NodeProto.OP_TYPE_FIELD_NUMBER, op)


def _attribute(name: str, value: Attribute) -> bytes:
    attribute = helper.make_attribute(name, value)
    return encode(NodeProto.ATTRIBUTE_FIELD_NUMBER, attribute.SerializeToString())


_usual_attribute = lru_cache(maxsize=64)(_attribute)
