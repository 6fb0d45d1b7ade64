"""Finds two faults that quantisers leave in a Pad: a fill that sets the scale, and one off it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from padtool._analysis.fill import FixedFill
from padtool._analysis.quantization import is_dynamic, parameter, wrapped_fill
from padtool._core.notes import Note
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Values
from padtool._graph.values import FLOATS, INTEGERS

_MOST_BETWEEN = 4
_HUGE_STEP = 1 << 13
"""Even 16-bit samples that nobody has normalised need a step of only 256."""
_LARGE_STEP = 2
"""For data that is never above 0. A spectrogram in decibels needs less than 1."""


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
    """For a fill, such as a mask value, that a quantiser took for the end of the data's range."""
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
    """`reach` is how far from 0 the data can be, where the file tells."""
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
    """Its own, or else those of the first operators that quantise or dequantise it."""
    if own := _own_levels(padded):
        yield own
        return
    tensors = [padded]
    for _ in range(_MOST_BETWEEN):
        readers = [node for each in tensors for node in each.readers if node.data is each]
        for node in readers:
            if is_dynamic(node) and math.isfinite(fill):
                yield _Levels(abs(fill) / 255, 255 if fill < 0 else 0, "uint8")
            elif isinstance(op := node.op, ops.Quantize):
                dtype = values[node.data if op.source else node.output].dtype
                yield from filter(None, [_levels(node, op.source or op.target, dtype, values)])
        tensors = [node.output for node in readers if node.output and _keeps_values(node)]


def _keeps_values(node: Node) -> bool:
    is_max_pool = isinstance(node.op, ops.Window) and node.op.kind == "max_pool"
    return is_max_pool or isinstance(node.op, ops.Reshaping | ops.Permute | ops.Identity)


def _reach(data: Tensor | None, values: Values) -> float | None:
    """From the quantisation that the data had in front of the Pad."""
    node = data.producer if data else None
    if not node or not isinstance(node.op, ops.Quantize):
        return None
    levels = _levels(node, node.op.source, values[node.data].dtype, values)
    return max(map(abs, levels.ends)) if levels else None
