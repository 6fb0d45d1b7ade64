"""Writes the nodes that a patch adds as ONNX nodes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from padtool._core.geometry import per_axis
from padtool._formats.onnx.graph import (
    FIRST_OPSET_WITH_PAD_INPUTS,
    OnnxGraph,
    OnnxNode,
    name_of,
    onnx_node,
)
from padtool._formats.onnx.inference import ALIGNMENT_ATTRIBUTES, WINDOW_ATTRIBUTES
from padtool._formats.onnx.node_list import Attribute, NodeList
from padtool._formats.onnx.tensors import TYPE_CODES
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.operands import Values
from padtool._graph.patch import Data, NewNode, NewTensor, Patch, Stored, new_nodes

_PLAIN = {ops.Identity: "Identity", ops.ShapeOf: "Shape", ops.Expand: "Tile"}
"""A new Expand always repeats a single cell, which Tile does in every opset."""
_ELEMENTWISE = {
    "add": "Add",
    "and": "And",
    "divide": "Div",
    "less": "Less",
    "max": "Max",
    "min": "Min",
    "multiply": "Mul",
    "subtract": "Sub",
    "where": "Where",
}
FIRST_OPSET_WITH_INTEGER_MAX = 12
_NARROW_TYPES = "int8", "int16", "uint16"
"""onnxruntime has no Where for these."""


class NewNodes(NodeList):
    """What replaces one node, or what is added around all of a graph's."""

    def __init__(
        self,
        graph: OnnxGraph,
        prefix: str,
        values: Values,
        patch: Patch,
        names_given: set[OnnxNode],
    ) -> None:
        super().__init__(graph, prefix)
        self._values, self._patch, self._names_given = values, patch, names_given
        self._outputs: dict[NewNode, str] = {}

    def add(self, results: Sequence[NewNode], output: str = "") -> None:
        """`output` names that of the last, unless it has `outputs`."""
        for new in new_nodes(*results):
            if new in self._outputs:
                continue
            role = f"{type(new.op).__name__.lower()}_{len(self._outputs)}"
            named = [self._name(each, role) for each in new.outputs]
            own = output if output and new is results[-1] else f"{self._prefix}/{role}"
            self._outputs[new] = (named and named[0]) or own
            self._write(new, role, self._outputs[new], named[1:])

    def _name(self, data: Data | None, role: str) -> str:
        if isinstance(data, Stored):
            content = data.content.astype(np.int64) if data.holds_lengths else data.content
            return self._constant(role, content)
        if isinstance(data, Tensor):
            return name_of(self._patch.merged.get(data, data))
        if isinstance(data, NewTensor):
            return data.name
        return self._outputs[data] if data else ""

    def _inputs(self, new: NewNode, role: str) -> list[str]:
        # OpenCV refuses a constant that is joined to data in two places.
        is_join = isinstance(new.op, ops.Concat) and set(map(type, new.inputs)) != {Stored}
        return [
            self._store(f"{role}_input_{at}", data.content)
            if is_join and isinstance(data, Stored)
            else self._name(data, f"{role}_input_{at}")
            for at, data in enumerate(new.inputs)
        ]

    def _write(self, new: NewNode, role: str, output: str, further: list[str]) -> None:
        if isinstance(op := new.op, ops.Pad) and not new.is_as_before:
            self._pad(new, op, role, output)
            return
        inputs = self._inputs(new, role)
        match op:
            case _ if new.original:
                dropped, given = _changed_attributes(new)
                name = self._node_name(new, role)
                self._again(
                    onnx_node(new.original), name, inputs, [output, *further], dropped, given
                )
            case ops.Slice() if len(inputs) > 1:
                self._encode("Slice", role, inputs, output, {})
            case ops.Slice():
                parts = {"starts": op.starts, "ends": op.ends, "axes": op.axes, "steps": op.steps}
                bounds = {name: ops.written(part) for name, part in parts.items() if part}
                self._slice(role, inputs[0], output, bounds)
            case ops.Reshape():
                self.reshape(role, inputs[0], ops.written(op.shape), output)
            case ops.Concat() | ops.Gather():
                self._encode(type(op).__name__, role, inputs, output, {"axis": op.axis})
            case ops.Elementwise():
                self._elementwise(new, op.name, role, inputs, output)
            case ops.Cast():
                to = TYPE_CODES[new.dtype or self._values[new.like].dtype]
                self._encode("Cast", role, inputs, output, {"to": to})
            case _:
                self._encode(_PLAIN[type(op)], role, inputs, output, {})

    def _elementwise(
        self, new: NewNode, name: str, role: str, inputs: list[str], output: str
    ) -> None:
        is_on_lengths, dtype = new.like is None and not new.dtype, self._values[new.like].dtype
        if name in ("max", "min") and is_on_lengths and self._opset < FIRST_OPSET_WITH_INTEGER_MAX:
            gap = self._add("Abs", f"{role}_gap", self._add("Sub", f"{role}_lead", *inputs))
            total = self._add("Add", f"{role}_total", *inputs)
            twice = self._add("Add" if name == "max" else "Sub", f"{role}_twice", total, gap)
            self._encode("Div", role, [twice, self._integers(f"{role}_two", [2])], output, {})
        elif name == "where" and dtype in _NARROW_TYPES:
            wide = (
                self._add("Cast", f"{role}_wide_{at}", inputs[at], to=TYPE_CODES["int32"])
                for at in (1, 2)
            )
            chosen = self._add("Where", f"{role}_chosen", inputs[0], *wide)
            self._encode("Cast", role, [chosen], output, {"to": TYPE_CODES[dtype]})
        else:
            self._encode(_ELEMENTWISE[name], role, inputs, output, {})

    def _pad(self, new: NewNode, op: ops.Pad, role: str, output: str) -> None:
        # pnnx converts a Pad only if it names its mode.
        given: dict[str, Attribute] = {"mode": str(op.mode)}
        if self._opset >= FIRST_OPSET_WITH_PAD_INPUTS:
            inputs = self._inputs(new, role)
            if not isinstance(op.amounts, ops.Input):
                inputs.insert(1, self._integers(f"{role}_amounts", ops.written(op.amounts)))
        else:
            inputs, given["pads"] = [self._name(new.inputs[0], role)], ops.written(op.amounts)
            if isinstance(fill := new.inputs[-1], Stored) and len(new.inputs) > 1:
                given["value"] = float(fill.content.item())
        if new.original:
            name, dropped = self._node_name(new, role), ("mode", "pads", "paddings", "value")
            self._again(onnx_node(new.original), name, inputs, output, dropped, given)
        else:
            self._encode("Pad", role, inputs, output, given)

    def _node_name(self, new: NewNode, role: str) -> str | None:
        """None if it can have the name of its original, which goes."""
        assert new.original
        old = onnx_node(new.original)
        goes = old in self._patch.removed_nodes or old in self._patch.replaced
        if not goes or old in self._names_given:
            return f"{self._prefix}/{role}"
        self._names_given.add(old)
        return None


def _changed_attributes(new: NewNode) -> tuple[tuple[str, ...], dict[str, Attribute]]:
    """The names of those that its original loses, and those that it gets."""
    if new.is_as_before:
        return (), {}
    if isinstance(op := new.op, ops.Window):
        return WINDOW_ATTRIBUTES, _window_attributes(op)
    if not isinstance(op, ops.Resize):
        return (), {}
    given: dict[str, Attribute] = {"coordinate_transformation_mode": op.alignment}
    if op.mode == "nearest" and op.rounding:
        given["nearest_mode"] = op.rounding
    return ALIGNMENT_ATTRIBUTES, given


def _window_attributes(op: ops.Window) -> dict[str, Attribute]:
    """Those whose default differs between opsets or readers are always written."""
    assert op.kernel
    count = len(op.kernel)
    given: dict[str, Attribute] = {
        "kernel_shape": op.kernel,
        "strides": per_axis(op.strides, count, "strides"),
    }
    if max(dilations := per_axis(op.dilations, count, "dilations")) > 1:
        given["dilations"] = dilations
    if any(extra := per_axis(op.output_padding, count, "output_padding", least=0)):
        given["output_padding"] = extra
    if op.padding.is_same:
        given["auto_pad"] = op.spelling.upper()
    elif any(pads := op.padding.to_onnx()):
        given["pads"] = pads
    if op.ceil_mode:
        given["ceil_mode"] = 1
    if op.kind == "average_pool" and op.counts_pads:
        given["count_include_pad"] = 1
    return given
