"""What padding is filled with, and what the operators behind it make of that.

Numbers are as stored: a quantised zero is its zero point.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from padtool._core.errors import Unknown
from padtool._core.notes import Note
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.operators import Input, Operand, Quantization, Quantize
from padtool._graph.values import FLOATS, INTEGERS, Values, lowest

_OVERFLOWING_STEPS = 1 << 30
_READERS_TRIED = 4
"""A quantiser that lies more operators behind a Pad is not blamed on its fill."""
_HUGE_STEP = 1 << 13
"""Even 16-bit samples that nobody has normalised need a step of only 256."""
_LARGE_STEP = 2
"""Too large for data that is never above 0. A spectrogram in decibels needs less than 1."""


@dataclass(frozen=True)
class FixedFill:
    value: float


@dataclass(frozen=True)
class ChannelFill:
    """One number for each channel, as a zero point can be."""

    values: tuple[float, ...]


@dataclass(frozen=True)
class RunTimeFill:
    """Whatever the tensor of this name holds."""

    name: str


@dataclass(frozen=True)
class UnknownFill:
    """What an operator makes of another fill, where that cannot be worked out."""

    before: Fill
    op_name: str

    @classmethod
    def behind(cls, fill: Fill, node: Node) -> UnknownFill:
        """Blames the first operator that loses a fill."""
        return fill if isinstance(fill, UnknownFill) else cls(fill, node.op_name)


@dataclass(frozen=True)
class CopiedFill:
    """Cells of the input itself."""

    mode: Literal["reflect", "symmetric", "edge", "wrap"]


@dataclass(frozen=True)
class NoFill:
    """Padding that takes no part in the result, as in an average that leaves it out."""


Fill = FixedFill | ChannelFill | RunTimeFill | UnknownFill | CopiedFill | NoFill
ZERO, NO_FILL = FixedFill(0), NoFill()


def is_at_most(fill: Fill, other: Fill) -> bool:
    if isinstance(fill, FixedFill) and isinstance(other, FixedFill):
        return fill.value <= other.value
    return isinstance(fill, ChannelFill | RunTimeFill) and fill == other


def fill_text(fill: Fill) -> str:
    match fill:
        case FixedFill(value):
            return f"{value:g}" if isinstance(value, float) else str(value)
        case ChannelFill(values):
            return f"the value of {list(values)}"
        case RunTimeFill(name):
            return f"the value of {name}"
        case UnknownFill(before, op_name):
            return f"{fill_text(before)} through {op_name}"
        case CopiedFill(mode):
            return mode
        case NoFill():
            return "not counted"


def fill_in(tensor: Tensor, values: Values) -> Fill:
    """The number in a one-cell tensor, or else the tensor that it comes from."""
    seen = set()
    while (constant := values[tensor].constant) is None or constant.size != 1:
        seen.add(tensor)
        node = tensor.producer
        keeps_cell = node and isinstance(node.op, ops.Reshape | ops.Identity)
        if not node or not keeps_cell or not node.data or node.data in seen:
            return RunTimeFill(tensor.name)
        tensor = node.data
    number = constant.item()
    return FixedFill(number) if isinstance(number, int | float) else RunTimeFill(tensor.name)


def wrapped_fill(tensor: Tensor, values: Values) -> Fill:
    """Finds the number in a one-cell tensor, also behind the Q/DQ that quantisers put on it."""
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
    try:
        numbers = values.operands(node).numbers(operand)
    except Unknown:
        numbers = ()
    if not numbers:
        return fill_in(tensor, values) if tensor else ZERO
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
            fill = RunTimeFill(zero_point.name) if zero_point else UnknownFill.behind(fill, node)
            is_lowest = False
        elif isinstance(node.op, Quantize):
            if _overflows(fill, node, node.op, values):
                return UnknownFill.behind(fill, node), False
            fill = _converted(fill, node, node.op, values)
            is_lowest = is_lowest and keeps_order(node, node.op, values)
            is_lowest = is_lowest or fill == FixedFill(lowest(values[node.output].dtype))
        elif isinstance(node.op, ops.Elementwise | ops.Clip):
            fill = _through_function(fill, node, node.op, values)
            is_lowest = fill == FixedFill(lowest(values[node.output].dtype))
    return fill, is_lowest


def _through_function(
    fill: Fill, node: Node, op: ops.Elementwise | ops.Clip, values: Values
) -> Fill:
    if isinstance(op, ops.Elementwise):
        zeros = {FixedFill(each.zero_point or 0) for each in node.inputs[op.operands] if each}
        if op.keeps_zero and zeros == {fill} and node.output:
            return FixedFill(node.output.zero_point or 0)
        bounds = op.bounds
    else:
        x = values.operands(node)
        try:
            bounds = (*x.numbers(op.low), -math.inf)[0], (*x.numbers(op.high), math.inf)[0]
        except Unknown:
            bounds = None
    if bounds and isinstance(fill, FixedFill) and values[node.output].dtype in FLOATS:
        return FixedFill(min(max(fill.value, bounds[0]), bounds[1]))
    return UnknownFill.behind(fill, node)


def is_dynamic(node: Node) -> bool:
    """Whether it quantises to the range of its data. That range always holds 0."""
    return isinstance(node.op, ops.Elementwise) and node.op.quantizes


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
    unknown = UnknownFill.behind(fill, node)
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


class StrayFill(Note):
    """The reason for a TFLite Pad whose fill has another type or scale than its output."""


class _Levels(NamedTuple):
    """The numbers that a quantised tensor can hold."""

    scale: float
    zero_point: float
    dtype: str

    def real(self, level: float) -> float:
        return (level - self.zero_point) * self.scale

    @property
    def ends(self) -> tuple[float, float]:
        return self.real(np.iinfo(self.dtype).min), self.real(np.iinfo(self.dtype).max)


def stray_fill(pad: Node, values: Values) -> StrayFill | None:
    fill, output = pad.input(2), pad.output
    if not fill or not output or output.encoding in (None, fill.encoding):
        return None
    if fill.declared_type == output.declared_type and output.zero_point is None:
        return None
    remedy = "Store it so in the source model."
    if meant_fill(pad, values) is not None:
        remedy = "`rewrite --to constant` stores it so."
    return StrayFill(
        "illegal",
        f"LiteRT refuses a {pad.op_name} whose fill lacks its output's type and quantisation. "
        + remedy,
    )


def meant_fill(pad: Node, values: Values) -> float | None:
    """The real number that a stray fill stands for, if that is sure and can be stored."""
    tensor, output = pad.input(2), pad.output
    assert tensor and output
    fill = wrapped_fill(tensor, values)
    if not isinstance(fill, FixedFill) or math.isnan(fill.value):
        return None
    levels = _own_levels(output)
    if not (0 < levels.scale < math.inf if levels else output.declared_type == "float32"):
        return None
    if own := _own_levels(tensor):
        return own.real(fill.value) if 0 < own.scale < math.inf else None
    # An integer without a scale may be a real number, or one of the output's levels.
    return fill.value if tensor.declared_type in FLOATS or not levels else None


def as_stored_in(output: Tensor, real: float) -> float:
    """The nearest number that this tensor can hold, as it is stored."""
    if not (levels := _own_levels(output)):
        return real
    return round(float(np.clip(real, *levels.ends)) / levels.scale) + levels.zero_point


def ruined_scale(pad: Node, values: Values) -> Note | None:
    """Finds a fill, such as a mask value, that a quantiser took for the end of the range."""
    tensor, op = pad.input(2), pad.op
    assert isinstance(op, ops.Pad)
    written = op.fill if isinstance(op.fill, tuple) else ()
    fill = wrapped_fill(tensor, values) if tensor else FixedFill((*written, 0)[0])
    is_float = values[pad.output].dtype in FLOATS
    if not pad.output or (fill == FixedFill(0) and (is_float or not tensor)):
        return None
    value = fill.value if isinstance(fill, FixedFill) else math.nan
    for levels in _levels_behind(pad.output, value, values):
        real = value if is_float else levels.real(value)
        if math.isfinite(levels.scale) and not _is_set_by(real, levels, _reach(pad.data, values)):
            continue
        shown = f" of {real:.3g}" if math.isfinite(real) else ""
        return Note(
            "fill_ruins_scale",
            f"Its fill{shown} has set the scale to {levels.scale:.3g}, which rounds all data "
            f"within {levels.scale / 2:.3g} of 0 to 0. Fold the Pad into its pool, or give it a "
            "fill within the data's range, and then quantise again.",
        )
    return None


def _is_set_by(fill: float, levels: _Levels, reach: float | None) -> bool:
    """Whether a fill has set these levels. `reach` is how far from 0 the data can be."""
    low, high = levels.ends
    end = low if fill < 0 else high
    if not 0 < 0.9 * abs(end) <= abs(fill):
        return False
    # Data that has the same scale in front of the Pad tells nothing.
    if reach is not None and reach < 0.9 * abs(end):
        return reach <= levels.scale
    return levels.scale >= (_LARGE_STEP if fill < 0 and high == 0 else _HUGE_STEP)


def _own_levels(tensor: Tensor) -> _Levels | None:
    if tensor.scale is None or tensor.zero_point is None or tensor.declared_type not in INTEGERS:
        return None
    return _Levels(tensor.scale, tensor.zero_point, tensor.declared_type)


def _levels(
    node: Node, side: ops.Quantization | None, dtype: str, values: Values
) -> _Levels | None:
    if side and dtype in INTEGERS:
        match parameter(node, side.scale, values), parameter(node, side.zero_point, values):
            case FixedFill(scale), FixedFill(zero_point):
                return _Levels(scale, zero_point, dtype)
    return None


def _levels_behind(padded: Tensor, fill: float, values: Values) -> Iterator[_Levels]:
    """Lists its own levels, or else those of the first operators that (de)quantise it."""
    if own := _own_levels(padded):
        yield own
        return
    tensors = [padded]
    for _ in range(_READERS_TRIED):
        readers = [node for each in tensors for node in each.readers if node.data is each]
        for node in readers:
            if is_dynamic(node) and math.isfinite(fill):
                yield _Levels(abs(fill) / 255, 255 if fill < 0 else 0, "uint8")
            elif isinstance(op := node.op, ops.Quantize):
                dtype = values[node.data if op.source else node.output].dtype
                yield from filter(None, [_levels(node, op.source or op.target, dtype, values)])
        tensors = [node.output for node in readers if node.output and _keeps_values(node)]


def _keeps_values(node: Node) -> bool:
    is_max_pool = isinstance(node.op, ops.WindowOp) and node.op.kind == "max_pool"
    return is_max_pool or isinstance(node.op, ops.Reshaping | ops.Permute | ops.Identity)


def _reach(data: Tensor | None, values: Values) -> float | None:
    """How far from 0 the data can be, by the quantisation that it had in front of the Pad."""
    node = data.producer if data else None
    if not node or not isinstance(node.op, ops.Quantize):
        return None
    levels = _levels(node, node.op.source, values[node.data].dtype, values)
    return max(map(abs, levels.ends)) if levels else None
