"""The rule for a Resize: its size, which cells it samples, and where runtimes round unevenly."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial

import numpy as np

from padtool._analysis.rules import facts
from padtool._analysis.rules.facts import (
    AxisMap,
    Facts,
    GivenLengths,
    Reason,
    Resample,
    Route,
    as_shape,
    lost,
    not_empty,
    rule,
)
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.geometry import Pair
from padtool._core.lengths import Dim, Length, cause_of, slope
from padtool._core.limits import LONGEST_AXIS, LONGEST_PERIOD
from padtool._core.notes import Cause
from padtool._graph import operators as ops
from padtool._graph.values import INTEGERS, Operands, RunTimeFloat

_ROUNDINGS: dict[ops.Rounding, Callable[[Fraction], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda place: math.ceil(place - Fraction(1, 2)),
    "round_prefer_ceil": lambda place: math.floor(place + Fraction(1, 2)),
}
_ROUNDED_AWAY = Fraction(1, 1 << 25)
"""A relative error up to this is less than half a step of any float32."""


def resized_axes(op: ops.Resize, x: Operands) -> list[int]:
    rank = op.rank or len(x[0].dims)
    return x.axes(op.axes, rank) or list(range(rank))


def given_scales(op: ops.Resize, x: Operands) -> dict[int, float]:
    """Gives the scale of each resized axis. A Resize to given sizes has none."""
    numbers = () if x.cells(op.sizes) else x.numbers(op.scales)
    return dict(zip(resized_axes(op, x), numbers, strict=False))


@rule(ops.Resize)
def _resize(op: ops.Resize, x: Operands) -> Facts:
    dims, resized = x[0].with_rank(op.rank), resized_axes(op, x)
    if op.rank not in (0, len(dims)):
        raise Unknown("its input has another rank")
    sizes = _sizes(op, x, [dims[axis] for axis in resized])
    by_axis = dict(zip(resized, sizes, strict=True))
    shape = as_shape(by_axis.get(axis, dim) for axis, dim in enumerate(dims))

    def axes() -> AxisMap:
        numbers = given_scales(op, x)
        if not all(0 < number < math.inf for number in numbers.values()):
            raise Unknown("a scale is not positive")
        scales = {axis: Fraction(number) for axis, number in numbers.items()}
        routes = list(facts.in_place(len(dims)))
        for axis in resized:
            routes[axis] = _route(op, x[0].dtype, axis, dims[axis], shape[axis], scales.get(axis))
        return {0: routes}

    given = GivenLengths("sizes", op.sizes, resized) if x.cells(op.sizes) else None
    return Facts([shape], lambda: not_empty(shape), axes, given)


def _sizes(op: ops.Resize, x: Operands, before: list[Dim]) -> list[Dim]:
    """The new length of each axis that it resizes."""
    undecided = Cause(f"runtimes differ on the size that {x.node.op_name} '{x.node.name}' gives")
    sizes, scales = x.cells(op.sizes), op.scales
    if op.keeps_aspect_ratio if sizes else op.alignment == "tf_crop_and_resize":
        return [lengths.unknown(undecided) for _ in before]
    if not sizes:
        if isinstance(scales, ops.Input) and x[scales.at].data is None:
            return [lengths.unknown(x[scales.at].why_no_data) for _ in before]
        cells = scales if isinstance(scales, tuple) else x[scales.at].content().ravel().tolist()
        if len(cells) == len(before):
            sizes = list(map(partial(_scaled, undecided), before, cells))
    if len(sizes) != len(before):
        raise Unknown("it has no size or scale for each axis")
    return sizes


def _scaled(undecided: Cause, length: Dim, scale: object) -> Dim:
    if isinstance(scale, Length | RunTimeFloat):
        return lengths.unknown(cause_of([length]) or scale.cause)
    if not isinstance(scale, int | float) or not abs(scale) <= LONGEST_AXIS:
        raise Unknown("a scale is no number")
    if isinstance(length, Length):
        ratio = Fraction(scale)
        # Floats hold the product exactly only for a short binary fraction.
        if ratio.denominator > LONGEST_PERIOD or not 0 < ratio.numerator <= LONGEST_PERIOD:
            return lengths.unknown(length.cause)
        return length * ratio.numerator // ratio.denominator
    # onnxruntime multiplies in float32 and onnx in float64: 10 x 0.7 is 7 in one, 6 in the other.
    exact = math.floor(length * scale)
    is_agreed = scale == 1 or exact == int(np.float32(length) * np.float32(scale))
    return exact if is_agreed else lengths.unknown(undecided)


def _route(
    op: ops.Resize, dtype: str, axis: int, before: Dim, after: Dim, scale: Fraction | None
) -> Route:
    if op.alignment in ("tf_crop_and_resize", "other") or op.mode == "other":
        return lost(facts.NOT_KNOWN)
    if before == after and scale in (None, 1) and op.alignment != "tf_half_pixel_for_nn":
        return Route(axis)
    if not (rate := scale or _ratio(after, before)):
        return lost(facts.SAMPLES_BY_LENGTH)._replace(order="kept")
    depends_on_length = not scale or op.alignment == "half_pixel_symmetric"
    misfit = after * rate.denominator - before * rate.numerator if depends_on_length else 0
    if reason := _uneven_sampling(op, rate, before, after) or _uneven_rounding(op, rate, dtype):
        near = rate.limit_denominator(LONGEST_PERIOD)
        if op.alignment == "align_corners":
            actual = None if op.antialias else exact_ratio(after - 1, before - 1)
        else:
            actual = near if misfit == 0 and after != 1 else None
        move = Resample(actual, _sampler(op, actual)) if actual else None
        return Route(axis, move, reason, rate=near)
    # onnxruntime copies an input whose shape stays, as 3 cells do at a scale of 1.25.
    spares = [after - before - 1]
    if op.alignment == "pytorch_half_pixel":
        # An output of one cell then samples the first cell, and not the middle.
        spares.append(after - 2)
    move = Resample(rate, _sampler(op, rate), misfit, _cells_before_drift(op, rate, dtype))
    return Route(axis, move, spares=spares)


def _sampler(op: ops.Resize, rate: Fraction) -> Callable[[int], Pair]:
    in_first_period = cache(partial(sampled, op, 1 / rate))

    def span(cell: int) -> Pair:
        periods, at = divmod(cell, rate.numerator)
        first, last = in_first_period(at)
        return first + periods * rate.denominator, last + periods * rate.denominator

    return span


def sampled(op: ops.Resize, pitch: Fraction, cell: int) -> Pair:
    """The first and the last cell that one cell of a Resize reads. `pitch` is 1 / scale."""
    return cells_around(op, pitch, place_of(op, pitch, cell))


def place_of(op: ops.Resize, pitch: Fraction, cell: int) -> Fraction:
    """Tells where in its input one cell of a Resize lies."""
    if op.alignment == "tf_half_pixel_for_nn":
        return cell * pitch + pitch / 2
    return cell * pitch + ((pitch - 1) / 2 if "half_pixel" in op.alignment else 0)


def cells_around(op: ops.Resize, pitch: Fraction, place: Fraction) -> Pair:
    """The first and the last cell that a Resize reads for a place."""
    if op.antialias and op.mode != "nearest" and pitch > 1:
        # Its filter is stretched by the pitch, and is 0 at both ends.
        radius = pitch * (2 if op.mode == "cubic" else 1)
        return math.floor(place - radius) + 1, math.ceil(place + radius) - 1
    if op.mode != "nearest":
        reach = 1 if op.mode == "cubic" and place.denominator > 1 else 0
        return math.floor(place) - reach, math.ceil(place) + reach
    nearest = _ROUNDINGS[op.rounding or ("floor" if pitch < 1 else "ceil")](place)
    return nearest, nearest


def _ratio(after: Dim, before: Dim) -> Fraction | None:
    """The ratio that two lengths have, or near on a long axis."""
    if isinstance(after, Length) and isinstance(before, Length):
        is_tied = after.variable is before.variable and slope(after) > 0 < slope(before)
        return slope(after) / slope(before) if is_tied else None
    return exact_ratio(after, before)


def exact_ratio(a: Dim, b: Dim) -> Fraction | None:
    """The positive ratio that two lengths have in every run, if there is one."""
    (above, rest), (below, other) = lengths.factored(a), lengths.factored(b)
    return Fraction(above, below) if rest == other and above > 0 and below > 0 else None


def _uneven_sampling(op: ops.Resize, rate: Fraction, before: Dim, after: Dim) -> Reason | None:
    if op.alignment == "align_corners":
        return facts.ALIGN_CORNERS
    # A ratio that does not repeat within the axis comes from this one length alone.
    is_own_ratio = rate.denominator == before != 1 or after == 1
    if is_own_ratio:
        return facts.SAMPLES_BY_LENGTH
    return facts.FINE_RATIO if max(rate.as_integer_ratio()) > LONGEST_PERIOD else None


def _cells_before_drift(op: ops.Resize, rate: Fraction, dtype: str) -> int | None:
    """Counts the even cells of the one form that LiteRT steps through in 16 binary places."""
    if not op.multiplies or (op.mode, op.alignment, dtype) != ("nearest", "asymmetric", "uint8"):
        return None
    excess = 1 - ((1 << 16) / rate) % 1
    return int((1 << 16) / excess / rate.numerator)


def _uneven_rounding(op: ops.Resize, rate: Fraction, dtype: str) -> Reason | None:
    """Runtimes round the ratio, and the error grows from the start of the axis."""
    if op.mode != "nearest":
        is_exact = rate.numerator.bit_count() == 1
        return facts.ROUNDS_UNEVENLY if dtype in INTEGERS and not is_exact else None
    held = Fraction(np.float32(1 / rate if op.multiplies else rate).item())
    pitch = held if op.multiplies else 1 / held
    if abs(pitch * rate - 1) <= _ROUNDED_AWAY:
        return None
    cells = range(1, rate.numerator + 1)
    tips_over = any(sampled(op, pitch, n) != sampled(op, 1 / rate, n) for n in cells)
    return facts.PICKS_UNEVENLY if tips_over else None
