"""Rules for the operators that cut an axis into frames, transform those, or add them up again."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from padtool._analysis.rules import facts
from padtool._analysis.rules.facts import (
    AtLeast,
    AxisMap,
    Facts,
    Growth,
    Need,
    Place,
    Route,
    Slide,
    Spread,
    Step,
    as_shape,
    in_place,
    lost,
    no_needs,
    not_empty,
    rule,
)
from padtool._analysis.rules.layout import same_cells
from padtool._analysis.rules.slices import indices_fit
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.lengths import Dim, Length
from padtool._graph import operators as ops
from padtool._graph.operators import Input
from padtool._graph.values import Operands


@rule(ops.Stft)
def _stft(op: ops.Stft, x: Operands) -> Facts:
    dims, hops = x[0].dims, x.integers(Input(1))
    widths = x.integers(Input(3)) or lengths.fixed(x[2].dims)
    # PyTorch leaves out the last axis of a real signal, which onnxruntime takes.
    if len(dims) not in (2, 3) or not len(hops) == len(widths) == 1 or min(*hops, *widths) < 1:
        raise Unknown("it has no signal, hop and frame")
    _check_parts(dims[2] if dims[2:] else 1)
    (hop,), (width,) = hops, widths
    frames, bins = (dims[1] - width) // hop + 1, width // 2 + 1 if op.is_onesided else width
    routes = Route(0), Route(1, Slide(0, hop, width)), lost(facts.WHOLE_AXIS)
    return Facts(
        [as_shape([dims[0], frames, bins, 2])],
        lambda: [AtLeast(dims[1], width)],
        lambda: {0: routes[: len(dims)]},
    )


@rule(ops.Fourier)
def _fourier(op: ops.Fourier, x: Operands) -> Facts:
    dims, given = x[0].dims, x.cells(Input(1))
    axis = [*x.axes(op.axis, len(dims)), len(dims) - 2][0]
    if not 0 <= axis < len(dims) - 1 or given[1:]:
        raise Unknown("it has no axis and length")
    _check_parts(dims[-1])
    shape = [*dims[:-1], 2]
    if op.is_onesided and op.is_inverse:
        shape[axis], shape[-1] = given[0] if given else (dims[axis] - 1) * 2, 1
    else:
        length = given[0] if given else dims[axis]
        shape[axis] = length // 2 + 1 if op.is_onesided else length
    routes = [*in_place(len(dims) - 1), lost(facts.WHOLE_AXIS)]
    # The cells of a spectrum are in no order of the input's, even if there are as many.
    routes[axis] = lost(facts.WHOLE_AXIS)._replace(order="moved")
    return Facts([as_shape(shape)], lambda: not_empty([*given, shape[axis]]), lambda: {0: routes})


def _check_parts(length: Dim) -> None:
    if length not in (1, 2):
        raise Unknown("its last axis does not hold a real part and at most an imaginary one")


@rule(ops.RealFourier2D)
def _real_fourier(op: ops.RealFourier2D, x: Operands) -> Facts:
    dims, given = x[0].dims, lengths.fixed(x.cells(Input(1)))
    if len(dims) < 2 or len(given) != 2:
        raise Unknown("it has no two axes and lengths")
    routes = [*in_place(len(dims) - 2), *[lost(facts.WHOLE_AXIS)] * 2]
    shape = as_shape([*dims[:-2], given[0], given[1] // 2 + 1])
    return Facts([shape], no_needs, lambda: {0: routes})


@rule(ops.Unfold)
def _unfold(op: ops.Unfold, x: Operands) -> Facts:
    dims, indices = x[0].dims, x[1].dims
    at = next(at for at, dim in enumerate(indices) if isinstance(dim, Length))
    move = Slide(-op.start, op.stride, op.kernel, op.dilation, crops=True)
    end = op.start + (indices[at] - 1) * op.stride + move.extent
    behind = [Route(axis + len(indices) - 1) for axis in range(op.axis + 1, len(dims))]
    return Facts(
        [(*dims[: op.axis], *indices, *dims[op.axis + 1 :])],
        lambda: [AtLeast(indices[at], 1), AtLeast(dims[op.axis] - end, 0)],
        lambda: {0: [*map(Route, range(op.axis)), Route(op.axis + at, move), *behind]},
    )


def fold_frames(op: ops.Fold, x: Operands) -> tuple[list[Spread], list[Dim]]:
    """Tells how a Fold spreads its frames along each axis of the image, and how many there are."""
    dims, image, kernel = x[0].dims, as_shape(x.cells(Input(1))), x.integers(Input(2))
    rank = len(image)
    strides, dilations = op.strides or (1,) * rank, op.dilations or (1,) * rank
    pads = op.pads or (0,) * 2 * rank
    if len(dims) != 3 or {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise Unknown("its operands differ in rank")
    if min([*kernel, *strides, *dilations], default=0) < 1 or min(pads) < 0:
        raise Unknown("it has no window")
    moves = list(map(Spread, pads, strides, kernel, dilations))
    counts = [
        (length + move.begin + end - move.extent) // move.stride + 1
        for length, move, end in zip(image, moves, pads[rank:], strict=True)
    ]
    return moves, counts


@rule(ops.Fold)
def _fold(op: ops.Fold, x: Operands) -> Facts:
    dims, image, kernel = x[0].dims, as_shape(x.cells(Input(1))), x.integers(Input(2))
    moves, counts = fold_frames(op, x)

    def needs() -> Iterator[Need]:
        yield from not_empty([*image, *counts])
        yield from same_cells(dims[2:], tuple(counts))

    def via(place: Place, length: Dim) -> Step:
        """Finds the axis of the image whose frames lie so. Those of all axes are merged."""
        for at, count in enumerate(counts):
            is_alone = place.inner is None and set(counts[:at] + counts[at + 1 :]) <= {1}
            if count == length and (is_alone or place.inner == Growth.of(*counts[at + 1 :])):
                return Step(Place(2 + at), moves[at])
        return Step(None, reason=facts.REARRANGES)

    routes = [Route(0), lost(facts.WHOLE_AXIS), Route(None, order="moved", via=via)]
    shape = as_shape([dims[0], dims[1] // math.prod(kernel), *image])
    return Facts([shape], needs, lambda: {0: routes})


@rule(ops.GatherND)
def _gather_nd(op: ops.GatherND, x: Operands) -> Facts:
    dims, indices = x[0].dims, x[1].dims
    taken = op.batch_axes + sum(lengths.fixed(indices[-1:]))
    if not 0 <= op.batch_axes < min(taken, len(indices)) or taken > len(dims):
        raise Unknown("its indices do not suit its data")
    kept = [Route(len(indices) - 1 + at) for at in range(len(dims) - taken)]
    routes = [lost(facts.NOT_KNOWN)] * taken + kept
    needs = partial(indices_fit, dims[op.batch_axes :], x)
    return Facts([(*indices[:-1], *dims[taken:])], needs, lambda: {0: routes})


@rule(ops.Prefix)
def _prefix(op: ops.Prefix, x: Operands) -> Facts:
    shape = list(x[0].dims)
    shape[op.axis] += op.cells

    def axes() -> AxisMap:
        routes = list(in_place(len(shape)))
        routes[op.axis] = Route(op.axis, Slide(op.cells))
        return {0: routes, 1: routes}

    return Facts([tuple(shape)], no_needs, axes)
