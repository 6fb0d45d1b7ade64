"""Builds the nodes that pad a window node's input or crop its output, in the model's opset."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from onnx import helper

from padtool._analysis.fill import ZERO, Fill, FixedFill
from padtool._analysis.sites import WindowSite
from padtool._core.geometry import PadDim, Pairs, Window
from padtool._formats.onnx.graph import FIRST_OPSET_WITH_PAD_INPUTS, name_of, onnx_node
from padtool._formats.onnx.node_list import Constants, NodeList
from padtool._formats.onnx.tensors import TYPE_CODES
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Values
from padtool._graph.patch import TO_THE_END
from padtool._graph.values import FLOATS, lowest


class Filling(NamedTuple):
    """What a new Pad fills with: a zero point if there is one, and else a number."""

    dtype: str
    fill: Fill
    zero_point: Tensor | None

    @classmethod
    def of(cls, site: WindowSite, dequantize: Node | None, values: Values) -> Filling:
        """With `dequantize`, the Pad stands on the integers in front of that node."""
        if not dequantize:
            operand = site.layer.op.zero_point
            zero_point = site.node.input(operand.at) if operand else None
            return cls(site.layer.dtype, site.layer.fill, zero_point)
        dtype = values[dequantize.data].dtype
        if site.kind == "max_pool":
            return cls(dtype, FixedFill(lowest(dtype)), None)
        return cls(dtype, ZERO, dequantize.input(2))

    def needs_input(self, opset: int) -> bool:
        is_zero = self.fill == ZERO and not self.zero_point
        return opset >= FIRST_OPSET_WITH_PAD_INPUTS and not is_zero


class _Halves(NamedTuple):
    """SAME's pads on each axis."""

    small: tuple[int, ...]
    large: tuple[int, ...]
    smaller_grows: bool
    """Which half gets one more cell at an odd length."""


@lru_cache(maxsize=256)
def _halves_at_even_lengths(window: Window) -> _Halves | None:
    """None unless the strides are 1 or 2, no cell is skipped, and one half grows on every axis."""
    if any(axis.stride > min(2, axis.extent) for axis in window.axes):
        return None
    totals = [axis.extent - axis.stride for axis in window.axes]
    parities = {total % 2 for axis, total in window.over(totals) if axis.stride == 2}
    if len(parities) != 1:
        return None
    small, large = tuple(n // 2 for n in totals), tuple((n + 1) // 2 for n in totals)
    return _Halves(small, large, smaller_grows=parities == {1})


class PaddingNodes(NodeList):
    def __init__(
        self, site: WindowSite, values: Values, data: str, prefix: str, filling: Filling
    ) -> None:
        super().__init__(onnx_node(site.node).graph, prefix)
        self._site, self._values, self._window = site, values, site.window
        self._data, self._filling, self._axes = data, filling, site.layer.axes
        self._rank = len(self._axes) + 2

    def constant_pad(self, pads: Pairs) -> str:
        """Returns the name of the padded tensor."""
        by_axis = dict(zip(self._axes, pads, strict=True))
        amounts = PadDim.from_pairs(by_axis.get(at, (0, 0)) for at in range(self._rank)).to_onnx()
        if self._opset >= FIRST_OPSET_WITH_PAD_INPUTS:
            return self._pad(self._integers("amounts", amounts))
        if self._filling.dtype not in FLOATS:
            begin, end = map(self._integers, ("begin", "end"), zip(*pads, strict=True))
            places = [place for place, pair in enumerate(pads) if any(pair)]
            shape = self._add("Shape", "shape", self._data)
            return self._concatenate_blocks(shape, begin, end, places)
        fill = float(self._fixed_fill())
        return self._add("Pad", "padded", self._data, mode="constant", pads=amounts, value=fill)

    def run_time_pad(self, shared: Constants) -> str:
        """SAME for whatever size arrives. Returns the name of the padded tensor.

        `shared` has the initializers of the graph's other such pads, which are mostly the same.
        """
        if self._graph.takes_initializers:
            self._constants = shared
        shape = self._add("Shape", "shape", self._data)
        begin, end = self._same_amounts(shape)
        if self._opset < FIRST_OPSET_WITH_PAD_INPUTS:
            places = [place for place, axis in enumerate(self._window.axes) if axis.extent > 1]
            return self._concatenate_blocks(shape, begin, end, places)
        lead = [self._integers("no_pads", [0] * self._axes.start)]
        tail = lead * (self._rank - self._axes.stop)
        parts = [*lead, begin, *tail, *lead, end, *tail]
        return self._pad(self._add("Concat", "amounts", *parts, axis=0))

    def crop(self, at: int, pads: Pairs) -> str:
        """Cuts an output from a larger tensor, and returns the name of that."""
        uncropped, role = f"{self._prefix}/uncropped_{at}", f"crop_{at}"
        cuts = [(axis, pair) for axis, pair in zip(self._axes, pads, strict=True) if any(pair)]
        bounds = {
            "starts": [begin for _, (begin, _) in cuts],
            "ends": [-end or TO_THE_END for _, (_, end) in cuts],
            "axes": [axis for axis, _ in cuts],
        }
        self._slice(role, uncropped, name_of(self._site.node.outputs[at]), bounds)
        return uncropped

    def dequantized(self, node: Node, data: str) -> str:
        """A copy of this node that reads `data`. Returns the name of its output."""
        name = f"{self._prefix}/dequantized"
        self._again(onnx_node(node), name, [data, *map(name_of, node.inputs[1:])], name)
        return name

    def _same_amounts(self, shape: str) -> tuple[str, str]:
        """`Axis.span` as a graph. It does without Mod and integer Max, which old opsets lack."""
        size = self._add("Gather", "size", shape, self._integers("axes", self._axes))
        small, large = self._halves_at_stride_two(size) or self._halves(size)
        return (small, large) if self._window.mode == "same_upper" else (large, small)

    def _halves(self, size: str) -> tuple[str, str]:
        window, count = self._window, len(self._axes)
        strides = self._integers("strides", window.strides)
        two = self._integers("two", [2] * count)
        last = self._add("Sub", "last_cell", size, self._integers("one", [1] * count))
        start = self._add("Mul", "last_start", self._add("Div", "steps", last, strides), strides)
        needed = self._add("Add", "needed", start, self._integers("extents", window.extents))
        total = self._add("Sub", "total", needed, size)
        if any(axis.least_same_total(None) < 0 for axis in window.axes):
            doubled = self._add("Add", "doubled", total, self._add("Abs", "magnitude", total))
            total = self._add("Div", "clamped", doubled, two)
        small = self._add("Div", "smaller_half", total, two)
        return small, self._add("Sub", "larger_half", total, small)

    def _halves_at_stride_two(self, size: str) -> tuple[str, str] | None:
        """The usual case takes fewer nodes: an odd length adds one cell to one of the halves."""
        if not (halves := _halves_at_even_lengths(self._window)):
            return None
        if halves.smaller_grows:
            return self._plus_remainder(halves.small, size), self._integers(
                "larger_half", halves.large
            )
        return self._integers("smaller_half", halves.small), self._plus_remainder(
            halves.large, size
        )

    def _plus_remainder(self, amounts: tuple[int, ...], size: str) -> str:
        strides = self._integers("strides", self._window.strides)
        whole = self._add("Mul", "whole_steps", self._add("Div", "steps", size, strides), strides)
        remainder = self._add("Sub", "remainder", size, whole)
        if not any(amounts):
            return remainder
        return self._add("Add", "half", remainder, self._integers("least_half", amounts))

    def _pad(self, amounts: str) -> str:
        fill = [self._fill(rank=0)] if self._filling.needs_input(self._opset) else []
        # pnnx converts a Pad only if it names its mode.
        return self._add("Pad", "padded", self._data, amounts, *fill, mode="constant")

    def _concatenate_blocks(self, shape: str, begin: str, end: str, places: list[int]) -> str:
        """Before opset 11 a Pad has fixed amounts and floats, so tile the fill and join it on."""
        data, fill = self._data, self._fill(self._rank)
        count = len(self._axes)
        for place in places:
            at = self._axes[place]
            if data != self._data:
                shape = self._add("Shape", f"shape_{at}", data)
            # A block has the data's shape on every axis but its own: one Gather from this list.
            menu = self._add("Concat", f"lengths_{at}", shape, begin, end, axis=0)
            blocks = []
            for side, first in (("begin", self._rank), ("end", self._rank + count)):
                picks = [first + place if other == at else other for other in range(self._rank)]
                indices = self._integers(f"{side}_picks_{at}", picks)
                repeats = self._add("Gather", f"{side}_shape_{at}", menu, indices)
                blocks.append(self._add("Tile", f"{side}_block_{at}", fill, repeats))
            data = self._add("Concat", f"padded_{at}", blocks[0], data, blocks[1], axis=at)
        return data

    def _fill(self, rank: int) -> str:
        if zero_point := self._filling.zero_point:
            if self._values[zero_point].shape == (1,) * rank:
                return name_of(zero_point)
            shape = self._integers("fill_shape", [1] * rank)
            return self._add("Reshape", "fill", name_of(zero_point), shape)
        dtype = helper.tensor_dtype_to_np_dtype(TYPE_CODES[self._filling.dtype])
        return self._constant("fill", np.full((1,) * rank, self._fixed_fill(), dtype))

    def _fixed_fill(self) -> float:
        fill = self._filling.fill
        return fill.value if isinstance(fill, FixedFill) else 0
