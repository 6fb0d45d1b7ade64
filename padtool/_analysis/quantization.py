"""Follows a fill through the operators that quantise and dequantise it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from padtool._analysis.fill import (
    ZERO,
    ChannelFill,
    CopiedFill,
    Fill,
    FixedFill,
    RunTimeFill,
    UnknownFill,
)
from padtool._graph import operators
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Values
from padtool._graph.operators import Input, Operand, Quantization, Quantize
from padtool._graph.values import FLOATS, INTEGERS, lowest

_OVERFLOWING_STEPS = 1 << 30


def fill_in(tensor: Tensor, values: Values) -> Fill:
    """The number in a one-cell tensor, or else the tensor that it comes from."""
    seen = set()
    while (constant := values[tensor].constant) is None or constant.size != 1:
        seen.add(tensor)
        node = tensor.producer
        keeps_cell = node and isinstance(node.op, operators.Reshape | operators.Identity)
        if not node or not keeps_cell or not node.data or node.data in seen:
            return RunTimeFill(tensor.name)
        tensor = node.data
    number = constant.item()
    return FixedFill(number) if isinstance(number, int | float) else RunTimeFill(tensor.name)


def wrapped_fill(tensor: Tensor, values: Values) -> Fill:
    """As `fill_in`, and through the Q/DQ that a quantiser puts even on a constant."""
    passed: list[tuple[Node, Quantize]] = []
    written = fill = fill_in(tensor, values)
    while isinstance(fill, RunTimeFill) and len(passed) < 2:
        node = tensor.producer
        if not node or not isinstance(node.op, Quantize) or not node.data:
            break
        passed.append((node, node.op))
        tensor = node.data
        fill = fill_in(tensor, values)
    for node, op in reversed(passed):
        fill = _converted(fill, node, op, values)
    return fill if isinstance(fill, FixedFill) else written


def parameter(node: Node, operand: Operand, values: Values) -> Fill:
    """A scale, a zero point or a bound. One that is left out is 0."""
    tensor = node.input(operand.at) if isinstance(operand, Input) else None
    if tensor and ((constant := values[tensor].constant) is None or not constant.size):
        return fill_in(tensor, values)
    numbers = values.operands(node).numbers(operand) or [0]
    return FixedFill(numbers[0]) if len(set(numbers)) == 1 else ChannelFill(tuple(numbers))


def zero_of(node: Node, side: Quantization | None, values: Values) -> Fill:
    """What stands for a real zero on one side of a `Quantize`."""
    return parameter(node, side.zero_point, values) if side else ZERO


def keeps_order(node: Node, op: Quantize, values: Values) -> bool:
    """Whether a greater number never becomes a smaller one."""
    for side in filter(None, (op.source, op.target)):
        match parameter(node, side.scale, values):
            case FixedFill(scale) if 0 < scale < math.inf:
                pass
            case ChannelFill(scales) if all(0 < scale < math.inf for scale in scales):
                pass
            case _:
                return False
    return True


def treats_cells_alike(
    node: Node, op: Quantize, values: Values, channel_axis: int | None, rank: int
) -> bool:
    """Whether it has one scale and zero point for all cells, or one for each channel."""
    x = values.operands(node)
    for side in filter(None, (op.source, op.target)):
        operands = side.scale, side.zero_point
        shapes = [
            x[each.at].shape for each in operands if isinstance(each, Input) and x.tensor(each)
        ]
        shapes += [(len(each),) for each in operands if isinstance(each, tuple)]
        if all(shape is not None and set(shape) <= {1} for shape in shapes):
            continue
        if side.axis is None or any(shape is None or len(shape) != 1 for shape in shapes):
            return False
        if channel_axis is None or side.axis not in (channel_axis, channel_axis - rank):
            return False
    return True


def fill_behind(fill: Fill, pad: Node, nodes: Sequence[Node], values: Values) -> tuple[Fill, bool]:
    """What these nodes make of a Pad's fill, and whether it is still as low as a cell can be."""
    if isinstance(fill, CopiedFill):
        return fill, False
    is_lowest = fill == FixedFill(lowest(values[pad.output].dtype))
    for node in nodes:
        if is_dynamic(node):
            zero_point = node.outputs[-1] if fill == ZERO else None
            fill = RunTimeFill(zero_point.name) if zero_point else UnknownFill(fill, node.op_name)
            is_lowest = False
        elif isinstance(node.op, Quantize):
            if _overflows(fill, node, node.op, values):
                return UnknownFill(fill, node.op_name), False
            fill = _converted(fill, node, node.op, values)
            is_lowest = is_lowest and keeps_order(node, node.op, values)
            is_lowest = is_lowest or fill == FixedFill(lowest(values[node.output].dtype))
    return fill, is_lowest


def is_dynamic(node: Node) -> bool:
    """Whether it quantises to the range of its data. That range always holds 0."""
    return isinstance(node.op, operators.Elementwise) and node.op.quantizes


def is_lowest_finite(fill: Fill, dtype: str) -> bool:
    """Runtimes start a maximum from the lowest finite float, so as a fill it acts like -inf."""
    return (
        isinstance(fill, FixedFill) and dtype in FLOATS and fill.value <= np.finfo(dtype).min.item()
    )


def _overflows(fill: Fill, node: Node, op: Quantize, values: Values) -> bool:
    """LiteRT's QUANTIZE turns a float far below its range into the highest value."""
    if op.is_exact or op.source or not op.target or not isinstance(fill, FixedFill):
        return False
    scale = parameter(node, op.target.scale, values)
    return (
        not isinstance(scale, FixedFill) or abs(fill.value) >= abs(scale.value) * _OVERFLOWING_STEPS
    )


def _converted(fill: Fill, node: Node, op: Quantize, values: Values) -> Fill:
    unknown = UnknownFill(fill, node.op_name)
    (from_scale, from_zero), (to_scale, to_zero) = (
        (
            parameter(node, side.scale, values) if side else FixedFill(1.0),
            zero_of(node, side, values),
        )
        for side in (op.source, op.target)
    )
    scales = [scale.value for scale in (from_scale, to_scale) if isinstance(scale, FixedFill)]
    if not all(0 < abs(scale) < math.inf for scale in scales):
        return unknown
    if fill == from_zero:
        return to_zero
    numbers = [each.value for each in (fill, from_zero, to_zero) if isinstance(each, FixedFill)]
    if len(scales) < 2 or len(numbers) < 3 or not all(isinstance(n, int) for n in numbers[1:]):
        return unknown
    real = (numbers[0] - numbers[1]) * scales[0]
    if not op.target:
        return FixedFill(real)
    dtype = values[node.output].dtype
    highest = np.iinfo(dtype).max if dtype in INTEGERS else math.inf
    with np.errstate(all="ignore"):
        steps = np.rint(np.float32(real) / np.float32(scales[1]))
    level = float(np.clip(steps + numbers[2], lowest(dtype), highest))
    # A fill that only rounds or saturates to a harmless value need not do so in every kernel.
    is_in_doubt = not op.is_exact and level in (numbers[2], lowest(dtype))
    return unknown if is_in_doubt else FixedFill(level)
