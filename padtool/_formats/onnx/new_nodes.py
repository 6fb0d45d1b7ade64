"""Encodes the nodes that a patch adds, and their constants, as a graph's opset needs them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from padtool._core.geometry import PadDim
from padtool._formats.elementwise import ONNX_NAME
from padtool._formats.onnx.graph import (
    FIRST_OPSET_WITH_PAD_INPUTS,
    OnnxGraph,
    OnnxNode,
    name_of,
    onnx_node,
)
from padtool._formats.onnx.tensors import TYPE_CODES
from padtool._formats.onnx.wire import MessagePatch, encode, sized, splice, tag
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, FurtherOutput, Layout, NewNode, NewTensor, Stored
from padtool._graph.values import INDEX_TYPES, Array, Values

FIRST_OPSET_WITH_SLICE_INPUTS, FIRST_OPSET_WITH_INTEGER_MAX = 10, 12
_FIRST_OPSET_WITH_INTEGER_CONSTANTS, _FIRST_OPSET_WITH_RANGE = 9, 11
_FIRST_OPSET_WITH_AXES_INPUT = {"sum": 13, "mean": 18, "max": 18, "min": 18}
_INPUT, _OUTPUT = NodeProto.INPUT_FIELD_NUMBER, NodeProto.OUTPUT_FIELD_NUMBER
_NAME, _ATTRIBUTE = NodeProto.NAME_FIELD_NUMBER, NodeProto.ATTRIBUTE_FIELD_NUMBER
_INPUT_TAG, _OUTPUT_TAG, _NAME_TAG = tag(_INPUT), tag(_OUTPUT), tag(_NAME)
_PLAIN = {ops.Identity: "Identity", ops.ShapeOf: "Shape", ops.Expand: "Tile", ops.Range: "Range"}
"""A new Expand always repeats a single cell, which Tile does in every opset."""
_NARROW_TYPES = "bool", "int8", "int16", "uint16"
"""onnxruntime has no Where for these."""
Fields = list[bytes | MessagePatch]
_Attribute = int | float | str | tuple[int, ...]
_Changes = Mapping[str, _Attribute | None]
"""New values of a node's attributes. None removes one."""


class NodeEncoder:
    """Encodes the new nodes of one graph. `label` gives each a name that the file lacks."""

    def __init__(
        self, graph: OnnxGraph, layout: Layout, values: Values, label: Callable[[NewNode], str]
    ) -> None:
        self._graph, self._opset = graph, graph.opsets.get("", 0)
        self._layout, self._values, self._label = layout, values, label
        self.initializers = bytearray()
        self._fields: Fields = []
        self._constants: dict[Hashable, str] = {}
        """The names of those that the nodes of one place share, by their content."""
        self._lengths: dict[Hashable, str] = {}
        """The same for the initializers in length arithmetic, which all places share."""
        self._respelled: dict[Hashable, MessagePatch] = {}

    def fields(self, nodes: Sequence[NewNode], place: Node | None = None) -> Fields:
        """Gives the records of these nodes, which stand at this old one."""
        self._fields, self._constants = [], {}
        for new in nodes:
            if new.original:
                self._from_original(new, onnx_node(new.original), is_at_home=new.original is place)
            else:
                self._from_scratch(new)
        return self._fields

    def _from_original(self, new: NewNode, old: OnnxNode, is_at_home: bool) -> None:
        """Changes what differs, and keeps all other bytes."""
        inputs, outputs = self._layout.ports(new)
        is_heir, patch = self._layout.is_heir(new), MessagePatch()
        keeps_ports = inputs == old.inputs and outputs == old.outputs
        if is_at_home and is_heir and keeps_ports and isinstance(new.op, ops.WindowOp):
            # Nodes that are alike share one patch, and so the work of applying it.
            if (key := (old.type, new.op)) not in self._respelled:
                self._respelled[key] = patch
                _change_attributes(patch, old, self._changed_attributes(new, old.op))
            self._fields.append(self._respelled[key])
            return
        set_ports(patch, old, self._input_names(new, inputs), list(map(self._name, outputs)))
        _change_attributes(patch, old, self._changed_attributes(new, old.op))
        if not is_heir:
            patch.fields[_NAME, 0] = []
            patch.appended += encode(_NAME, self._label(new))
        if is_at_home:
            self._fields.append(patch)
            return
        if old.graph is not self._graph:
            _bind_attributes(patch, old)
        content = old.proto.SerializeToString()
        pieces = splice(content, patch, NodeProto.DESCRIPTOR)
        self._emit(
            b"".join(p if isinstance(p, bytes) else content[p.start : p.stop] for p in pieces)
        )

    def _changed_attributes(self, new: NewNode, old: ops.Operator) -> _Changes:
        match op := new.op:
            case ops.WindowOp() if isinstance(old, ops.WindowOp) and op is not old:
                return _window_attributes(op, old)
            case ops.Pad() if op is not old:
                return {"pads": None, "paddings": None, "value": None, **self._pad_attributes(new)}
            case ops.Slice() if isinstance(op.starts, tuple) and op is not old:
                return {"starts": (*ops.written(op.starts),), "ends": (*ops.written(op.ends),)}
            case ops.Split() if op is not old:
                return {"split": tuple(ops.written(op.lengths))}
            case ops.Reshape() if isinstance(op.shape, tuple) and op is not old:
                return {"shape": tuple(ops.written(op.shape))}
            case ops.Fold() if op is not old:
                return {"pads": op.pads}
            case ops.Resize() if op is not old:
                rounding = op.rounding if op.mode == "nearest" else None
                return {"coordinate_transformation_mode": op.alignment, "nearest_mode": rounding}
        return {}

    def _pad_attributes(self, new: NewNode) -> dict[str, _Attribute]:
        assert isinstance(new.op, ops.Pad)
        # pnnx converts a Pad only if it names its mode.
        given: dict[str, _Attribute] = {"mode": str(new.op.mode)}
        if self._opset < FIRST_OPSET_WITH_PAD_INPUTS:
            fill = new.inputs[-1] if len(new.inputs) > 1 else None
            given["pads"] = tuple(ops.written(new.op.amounts))
            if isinstance(fill, Stored):
                given["value"] = float(fill.content.item())
        return given

    def _from_scratch(self, new: NewNode) -> None:
        inputs, outputs = self._layout.ports(new)
        name, names = self._label(new), self._input_names(new, inputs)
        given: dict[str, _Attribute] = {}
        match op := new.op:
            case ops.Elementwise():
                op_type, names, given = self._elementwise(new, op.name, names)
            case ops.Concat() | ops.Gather():
                op_type, given = type(op).__name__, {"axis": op.axis}
            case ops.Pad():
                op_type, given = "Pad", self._pad_attributes(new)
            case ops.Slice():
                op_type = "Slice"
                parts = {"starts": op.starts, "ends": op.ends, "axes": op.axes, "steps": op.steps}
                bounds = {k: ops.written(v) for k, v in parts.items() if v and len(inputs) == 1}
                if self._opset < FIRST_OPSET_WITH_SLICE_INPUTS:
                    given = {key: tuple(numbers) for key, numbers in bounds.items()}
                else:
                    names += [self._integers(f"{name}_{key}", bounds[key]) for key in bounds]
            case ops.Reshape():
                op_type = "Reshape"
                if not isinstance(op.shape, ops.Input):
                    names.append(self._integers(f"{name}_shape", ops.written(op.shape)))
            case ops.Range() if self._opset < _FIRST_OPSET_WITH_RANGE:
                # A new Range counts from 0, as the places of as many ones do.
                one, vector = (self._integers(f"{name}_{n}", [n]) for n in (1, -1))
                count = self._node("Reshape", f"{name}_count", [names[1], vector])
                ones = self._node("Tile", f"{name}_ones", [one, count])
                op_type, names = "Reshape", [self._node("NonZero", f"{name}_row", [ones]), vector]
            case ops.Permute():
                op_type, given = "Transpose", {"perm": tuple(ops.written(op.order))}
            case ops.Reduce():
                op_type, given = f"Reduce{op.combine.title()}", {"keepdims": int(op.keeps_axes)}
                if self._opset < _FIRST_OPSET_WITH_AXES_INPUT[op.combine]:
                    given["axes"] = tuple(ops.written(op.axes))
                else:
                    names.append(self._integers(f"{name}_axes", ops.written(op.axes)))
            case ops.Cast():
                dtype = new.dtype or self._values[new.like].dtype
                op_type, given = "Cast", {"to": TYPE_CODES[dtype]}
            case ops.Quantize():
                op_type = "QuantizeLinear"
            case _:
                op_type = _PLAIN[type(op)]
        self._node(op_type, name, names, given, self._name(outputs[0]))

    def _elementwise(
        self, new: NewNode, function: str, inputs: list[str]
    ) -> tuple[str, list[str], dict[str, _Attribute]]:
        """Gives the operator, inputs and attributes of the last of the nodes that compute it."""
        name, is_on_lengths = self._label(new), new.like is None and not new.dtype
        dtype = new.dtype or self._values[new.like].dtype
        if function in ("max", "min") and self._opset < FIRST_OPSET_WITH_INTEGER_MAX:
            if is_on_lengths:
                gap = self._node("Abs", f"{name}_gap", [self._node("Sub", f"{name}_lead", inputs)])
                total = self._node("Add", f"{name}_total", inputs)
                twice = self._node("Add" if function == "max" else "Sub", f"{name}_2", [total, gap])
                return "Div", [twice, self._integers(f"{name}_two", [2])], {}
            if dtype in INDEX_TYPES:
                # Data may be so large that a sum would overflow.
                is_less = self._node("Less", f"{name}_is_less", inputs)
                return "Where", [is_less, *(inputs if function == "min" else inputs[::-1])], {}
        elif function == "where" and dtype in _NARROW_TYPES:
            wide = [
                self._node("Cast", f"{name}_wide_{at}", [inputs[at]], {"to": TensorProto.INT32})
                for at in (1, 2)
            ]
            chosen = self._node("Where", f"{name}_chosen", [inputs[0], *wide])
            return "Cast", [chosen], {"to": TYPE_CODES[dtype]}
        return ONNX_NAME[function], inputs, {}

    def _input_names(self, new: NewNode, inputs: Sequence[Data | None]) -> list[str]:
        op, is_new_pad = new.op, isinstance(new.op, ops.Pad) and not new.is_as_before
        if is_new_pad and self._opset < FIRST_OPSET_WITH_PAD_INPUTS:
            return [self._name(inputs[0])]
        names = [
            self._stored_input(new, at, data) if isinstance(data, Stored) else self._name(data)
            for at, data in enumerate(inputs)
        ]
        if is_new_pad and isinstance(op, ops.Pad) and not isinstance(op.amounts, ops.Input):
            names.insert(1, self._integers(f"{self._label(new)}_amounts", ops.written(op.amounts)))
        return names

    def _stored_input(self, new: NewNode, at: int, stored: Stored) -> str:
        name = f"{self._label(new)}_input_{at}"
        content = stored.content.astype(np.int64) if stored.holds_lengths else stored.content
        if new.like is None and stored.holds_lengths and self._graph.takes_initializers:
            return self._constant(name, content, self._lengths)
        # OpenCV refuses a constant that is joined to data in two places.
        is_joined = isinstance(new.op, ops.Concat) and set(map(type, new.inputs)) != {Stored}
        return self._constant(name, content, {} if is_joined and new.like else self._constants)

    def _name(self, data: Data | None) -> str:
        if isinstance(data, NewNode):
            return self._label(data)
        if isinstance(data, FurtherOutput):
            return f"{self._label(data.node)}_output_{data.at}"
        assert not isinstance(data, Stored)
        return port_name(data)

    def _integers(self, name: str, numbers: Sequence[int]) -> str:
        return self._constant(name, np.array(numbers, np.int64), self._constants)

    def _constant(self, name: str, array: Array, known: dict[Hashable, str]) -> str:
        """Stores an array under this name, unless it is known under another."""
        key = array.dtype, array.shape, array.tobytes()
        if key in known:
            return known[key]
        if self._graph.takes_initializers:
            tensor = numpy_helper.from_array(array, name).SerializeToString()
            self.initializers += encode(GraphProto.INITIALIZER_FIELD_NUMBER, tensor)
        elif array.dtype == np.int64 and self._opset < _FIRST_OPSET_WITH_INTEGER_CONSTANTS:
            floats = self._constant(f"{name}_as_float", array.astype(np.float32), {})
            self._node("Cast", name, [floats], {"to": TensorProto.INT64})
        else:
            node = helper.make_node(
                "Constant", [], [name], name, value=numpy_helper.from_array(array)
            )
            self._emit(node.SerializeToString())
        known[key] = name
        return name

    def _node(
        self,
        op_type: str,
        name: str,
        inputs: Sequence[str],
        attributes: Mapping[str, _Attribute] | None = None,
        output: str = "",
    ) -> str:
        """Adds a node and gives its name, which is that of its output unless that is given."""
        # Encoded by hand, since protobuf refuses to set a name that is not UTF-8.
        ports = _INPUT_TAG.join([b"", *map(sized, inputs)]) + _OUTPUT_TAG + sized(output or name)
        self._emit(
            ports + _NAME_TAG + sized(name) + _operator(op_type, *(attributes or {}).items())
        )
        return name

    def _emit(self, node: bytes) -> None:
        self._fields.append(encode(self._graph.body.NODE_FIELD_NUMBER, node))


def port_name(data: Data | None) -> str:
    """Gives the name of an old tensor or a named new one, or none for a port that is left out."""
    if isinstance(data, NewTensor):
        return data.name
    return name_of(data) if isinstance(data, Tensor) else ""


def set_ports(patch: MessagePatch, node: Node, inputs: list[str], outputs: list[str]) -> None:
    for number, old, names in ((_INPUT, node.inputs, inputs), (_OUTPUT, node.outputs, outputs)):
        for at, name in enumerate(names):
            if at >= len(old):
                patch.appended += encode(number, name)
            elif name != name_of(old[at]):
                patch.fields[number, at] = [encode(number, name)]
        for at in range(len(names), len(old)):
            patch.fields[number, at] = []


def _change_attributes(patch: MessagePatch, node: OnnxNode, changes: _Changes) -> None:
    """Puts the new attributes where the first of the changed ones stood."""
    places = [at for at, each in enumerate(node.proto.attribute[:]) if each.name in changes]
    written = b"".join(_attribute(k, value) for k, value in changes.items() if value is not None)
    for at in places:
        patch.fields[_ATTRIBUTE, at] = []
    if places:
        patch.fields[_ATTRIBUTE, places[0]] = [written]
    else:
        patch.appended += written


def _bind_attributes(patch: MessagePatch, node: OnnxNode) -> None:
    """Gives a node that leaves its function the values of the attributes that it refers to."""
    for at, attribute in enumerate(node.proto.attribute):
        if attribute.ref_attr_name and (_ATTRIBUTE, at) not in patch.fields:
            patch.fields[_ATTRIBUTE, at] = []
            if (passed := node.attributes.get(attribute.name)) is not None:
                bound = type(passed).FromString(passed.SerializeToString())
                bound.name = attribute.name
                patch.appended += encode(_ATTRIBUTE, bound.SerializeToString())


def _window_attributes(op: ops.WindowOp, old: ops.WindowOp) -> _Changes:
    if isinstance(size := op.output_shape, tuple) and vars(op) == vars(old) | {
        "output_shape": size
    }:
        return {"output_shape": size}
    changes: dict[str, _Attribute | None] = dict.fromkeys(("auto_pad", "pads", "output_shape"))
    if op.padding.is_same:
        changes["auto_pad"] = op.spelling.upper()
    elif op.padding != PadDim.valid():
        changes["pads"] = tuple(op.padding.to_onnx())
    # Each row has the new value, the old one, and the default, which is not written.
    options: dict[str, tuple[_Attribute | None, ...]] = {
        "kernel_shape": (op.kernel, old.kernel, None),
        "strides": (op.strides, old.strides, 1),
        "dilations": (op.dilations, old.dilations, 1),
        "output_padding": (op.output_padding, old.output_padding, 0),
        "ceil_mode": (int(op.ceil_mode), int(old.ceil_mode), 0),
        "count_include_pad": (int(op.counts_pads), int(old.counts_pads), 0),
    }
    for name, (value, old_value, default) in options.items():
        if value != old_value:
            changes[name] = None if value == default else value
    return changes


@lru_cache(maxsize=256)
def _operator(op_type: str, *attributes: tuple[str, _Attribute]) -> bytes:
    """Encodes the fields that say what a node does."""
    encoded = (_attribute(name, value) for name, value in sorted(attributes))
    return encode(NodeProto.OP_TYPE_FIELD_NUMBER, op_type) + b"".join(encoded)


def _attribute(name: str, value: _Attribute) -> bytes:
    return encode(_ATTRIBUTE, helper.make_attribute(name, value).SerializeToString())
