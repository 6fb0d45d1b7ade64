"""Rules for the operators that lay cells out anew, join tensors, or make one from a shape."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import accumulate

from padtool._analysis.rules.elementwise import broadcast
from padtool._analysis.rules.facts import (
    ONE,
    REARRANGES,
    AxisMap,
    Equal,
    Facts,
    GivenLengths,
    Growth,
    Need,
    Place,
    Route,
    Slide,
    Spread,
    Step,
    all_equal,
    as_length,
    as_shape,
    in_place,
    lost,
    no_axes,
    no_needs,
    not_empty,
    not_negative,
    rule,
)
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.lengths import Dim, Length, Misfit, Shape, Variable, cause_of, product, slope
from padtool._core.limits import LONGEST_PERIOD
from padtool._graph import operators as ops
from padtool._graph.values import RUN_TIME_VALUE, Operands, as_fraction, from_front

_TORN = Step(None, reason=REARRANGES)


def permutation(op: ops.Permute, x: Operands, rank: int) -> list[int]:
    """Lists, for each axis of the output, the input's axis that becomes it."""
    order = x.axes(op.order, rank) or list(reversed(range(rank)))
    if sorted(order) != list(range(rank)) or (not rank and x[0].shape is None):
        raise Unknown("not an order of all axes")
    return order


@rule(ops.Permute)
def _permute(op: ops.Permute, x: Operands) -> Facts:
    dims = x[0].with_rank(len(x.integers(op.order)))
    order = permutation(op, x, len(dims))
    return Facts(
        [tuple(dims[axis] for axis in order)],
        no_needs,
        lambda: {0: [Route(order.index(axis)) for axis in range(len(dims))]},
    )


@rule(ops.Reshape)
def _reshape(op: ops.Reshape, x: Operands) -> Facts:
    is_vector = x.tensor(op.shape) and len(x[1].dims) == 1
    cells = x.cells(op.shape) if is_vector or op.written is None else op.written
    target = [as_length(cell) for cell in cells]
    if op.copies_zeros:
        kept = x[0].with_rank(len(target))
        if 0 in target[len(kept) :]:
            raise Unknown("it copies a length that its input lacks")
        target = [kept[at] if cell == 0 else cell for at, cell in enumerate(target)]
    if target.count(-1) == 1:
        others = as_shape(dim for dim in target if dim != -1)
        rest = lengths.unknown(x[0].cause) if x[0].shape is None else quotient(x[0].dims, others)
        target[target.index(-1)] = rest
    shape = as_shape(target)
    return _regrouped(x, shape, lambda: same_cells(x[0].dims, shape))


@rule(ops.Flatten)
def _flatten(op: ops.Flatten, x: Operands) -> Facts:
    dims = x[0].dims
    return _regrouped(x, as_shape([product(dims[: op.axis]), product(dims[op.axis :])]), no_needs)


@rule(ops.Squeeze)
def _squeeze(op: ops.Squeeze, x: Operands) -> Facts:
    dims = x[0].dims
    if not (axes := x.axes(op.axes, len(dims))):
        if any(n != 1 and lengths.can_be_one(lengths.at_any_length(n)) for n in dims):
            raise Unknown("a dynamic length may be 1")
        axes = [axis for axis, length in enumerate(dims) if length == 1]
    shape = tuple(dim for axis, dim in enumerate(dims) if axis not in axes)
    return _regrouped(x, shape, lambda: [Equal(dims[axis], 1) for axis in axes])


@rule(ops.Unsqueeze)
def _unsqueeze(op: ops.Unsqueeze, x: Operands) -> Facts:
    dims = x[0].dims
    rank = len(dims) + len(x.integers(op.axes))
    places = sorted(set(range(rank)) - set(x.axes(op.axes, rank)))
    if not len(places) == len(dims) < rank:
        raise Unknown("it names no distinct axes")
    old = dict(zip(places, dims, strict=True))
    return _regrouped(x, tuple(old.get(axis, 1) for axis in range(rank)), no_needs, places)


def _regrouped(
    x: Operands,
    shape: Shape,
    needs: Callable[[], Iterable[Need]],
    places: Sequence[int | None] | None = None,
) -> Facts:
    """States the facts of a reshape. Unless it merges or splits axes, each has one of `places`."""

    def axes() -> AxisMap:
        old = x[0].dims
        via = partial(reshaped, old, shape)
        if (found := places or _places_in(old, shape)) is None:
            return {0: [Route(None, order="moved", via=via)] * len(old)}
        return {0: [Route(axis, via=via) for axis in found]}

    return Facts([shape], needs, axes)


def quotient(dims: Shape, divisors: Shape) -> Dim:
    """Divides one product of lengths by another that divides it. Dynamic lengths cancel.

    On a long axis, n // 2 can divide n only as its exact half, which `same_cells` then asks for.
    """
    (cells, above), (taken, below) = lengths.factors_of(*dims), lengths.factors_of(*divisors)
    have, want = Counter(above) - Counter(below), Counter(below) - Counter(above)
    left, ratio = list(have.elements()), Fraction(cells, taken or 1)
    not_known = lengths.unknown(cause_of(dims) or cause_of(divisors) or RUN_TIME_VALUE)
    for divisor in want.elements():
        tied = [each for each in left if each.variable is divisor.variable]
        if len(tied) != 1 or not lengths.is_long(divisor) or min(map(slope, [*tied, divisor])) <= 0:
            return not_known
        left.remove(tied[0])
        ratio *= slope(tied[0]) / slope(divisor)
    if not taken:
        raise Unknown("any length would do")
    if not left and ratio.denominator > 1:
        if want:
            return not_known
        raise Misfit("the sizes do not divide")
    return product([ratio.numerator, *left]) // ratio.denominator


def same_cells(before: Shape, after: Shape) -> Iterator[Equal]:
    """A reshape keeps the number of cells. Each dynamic length must then keep its own."""
    (above, old), (below, new) = lengths.factors_of(*before), lengths.factors_of(*after)
    by_variable = defaultdict[Variable, tuple[list[Length], list[Length]]](lambda: ([], []))
    for side, found in enumerate((old, new)):
        for length in found:
            by_variable[length.variable][side].append(length)
    pairs = [(a, b) for a, b in by_variable.values() if sorted(a, key=hash) != sorted(b, key=hash)]
    is_paired = all(len(a) == len(b) == 1 and slope(a[0]) * slope(b[0]) > 0 for a, b in pairs)
    ratios = [slope(a[0]) / slope(b[0]) for a, b in pairs] if is_paired else []
    if not is_paired or above * math.prod(ratios) != below:
        yield Equal(product(before), product(after))
        return
    for ((a,), (b,)), ratio in zip(pairs, ratios, strict=True):
        yield Equal(a * ratio.denominator, b * ratio.numerator)


def _places_in(shape: Shape, other: Shape) -> list[int | None] | None:
    """Finds each axis in the other shape, if the two differ in axes of length 1 alone."""
    long, other_long = ([n for n in each if n != 1] for each in (shape, other))
    if len(long) != len(other_long):
        return None
    # A reshape keeps the number of cells, so a single length that is in doubt is equal too.
    unlike = [pair for pair in zip(long, other_long, strict=True) if pair[0] != pair[1]]
    if len(unlike) > 1 or any(isinstance(m, int) and isinstance(n, int) for m, n in unlike):
        return None
    places: list[int | None] = []
    at = 0
    for length in shape:
        if length == 1 and (at == len(other) or other[at] != 1):
            places.append(None)
            continue
        while length != 1 and other[at] == 1:
            at += 1
        places.append(at)
        at += 1
    return places


def reshaped(old: Shape, new: Shape, place: Place, length: Dim) -> Step:
    """Follows an axis through a reshape, unless that tears it apart.

    Merging it with a short axis behind repeats its cells, as a pixel shuffle does, and splitting
    such an axis off it gathers them in blocks.
    """
    if old[: place.axis + 1] == new[: place.axis + 1]:
        return Step(place)
    from_end = place.axis - len(old)
    if old[from_end:] == new[from_end:]:
        return Step(place.on(len(new) + from_end))
    if length == 1 or place.block > 1 or 0 in old or 0 in new:
        return _TORN
    before, after = ([at for at, dim in enumerate(shape) if dim != 1] for shape in (old, new))
    if place.axis in before and [old[at] for at in before] == [new[at] for at in after]:
        return Step(place.on(after[before.index(place.axis)]))
    pitch = Growth.of(*old[place.axis + 1 :]).times(place.inner or ONE)
    if not (span := pitch.times(Growth.of(length))).factor:
        return _TORN
    for axis in reversed(range(len(new))):
        if (outer := Growth.of(*new[axis:]).over(span)).is_count:
            return _within(axis, outer, pitch.over(Growth.of(*new[axis + 1 :])))
    return _TORN


def _within(axis: int, outer: Growth, inner: Growth) -> Step:
    """Places an axis in a new one that holds it `outer` times, with the stride `inner`."""
    if outer == ONE and (times := inner.whole):
        return Step(Place(axis), Spread(0, times, times) if times > 1 else None)
    if inner.is_count:
        return Step(Place(axis, inner))
    if block := ONE.over(inner).whole:
        return Step(Place(axis, None if outer == ONE else ONE), Slide(0, block, block))
    return _TORN


@rule(ops.Concat)
def _concat(op: ops.Concat, x: Operands) -> Facts:
    given = [at for at in range(len(x.inputs))[op.operands] if x.node.inputs[at]]
    rank = max((len(x[at].shape or ()) for at in given), default=0)
    joined, columns = from_front(op.axis, rank), _columns([x[at].with_rank(rank) for at in given])
    parts = columns.pop(joined)
    if any(len({dim for dim in column if isinstance(dim, int)}) > 1 for column in columns):
        raise Misfit("the parts do not fit each other")
    shape = [lengths.common(column) for column in columns]
    shape.insert(joined, sum(parts))

    def axes() -> AxisMap:
        same = in_place(rank)
        along = _as_padding(joined, parts) if parts[1:] else [same[joined]]
        pairs = zip(given, along, strict=True)
        return {at: [*same[:joined], route, *same[joined + 1 :]] for at, route in pairs}

    return Facts([as_shape(shape)], lambda: (n for each in columns for n in all_equal(each)), axes)


def _as_padding(axis: int, parts: Sequence[Dim]) -> Iterator[Route]:
    """Routes each part along the joined axis. Blocks of a fixed length around a part pad it."""
    growing = [at for at, length in enumerate(parts) if not lengths.is_bounded(length)]
    zero: Dim = 0
    begins, ends = (list(accumulate(each, initial=zero)) for each in (parts, parts[::-1]))
    for at in range(len(parts)):
        if growing in ([], [at]):
            yield Route(axis, Slide(begins[at]), pads=(begins[at], ends[len(parts) - 1 - at]))
        else:
            yield lost(REARRANGES)


def _columns(shapes: Sequence[Shape]) -> list[Shape]:
    if len(set(map(len, shapes))) > 1:
        raise Misfit("the parts differ in rank")
    return list(zip(*shapes, strict=True))


@rule(ops.Stack)
def _stack(op: ops.Stack, x: Operands) -> Facts:
    dims = x[0].dims
    new = from_front(op.axis, len(dims) + 1)

    def needs() -> Iterator[Need]:
        for column in _columns([part.dims for part in x.given()]):
            yield from all_equal(column)

    def axes() -> AxisMap:
        routes = [Route(axis if axis < new else axis + 1) for axis in range(len(dims))]
        return {at: routes for at, tensor in enumerate(x.node.inputs) if tensor}

    return Facts([(*dims[:new], len(x.inputs), *dims[new:])], needs, axes)


@rule(ops.TileOp)
def _tile(op: ops.TileOp, x: Operands) -> Facts:
    dims, counts = x[0].dims, x.cells(ops.Input(1))
    repeats = as_shape(counts)
    if len(repeats) != len(dims):
        raise Unknown("it has no count for each axis")
    shape = as_shape(dim * times for dim, times in zip(dims, repeats, strict=True))

    def route(axis: int) -> Route:
        return Route(axis, repeats=True) if shape[axis] == dims[axis] else lost(REARRANGES, axis)

    # Only the count of a single cell is a length.
    spread = [axis if dims[axis] == 1 != times else None for axis, times in enumerate(repeats)]
    return Facts(
        [shape],
        partial(not_negative, counts),
        lambda: {0: list(map(route, range(len(dims))))},
        GivenLengths("repeats", ops.Input(1), spread),
    )


@rule(ops.Expand)
def _expand(op: ops.Expand, x: Operands) -> Facts:
    dims, cells = x[0].dims, x.cells(ops.Input(1))
    wanted = as_shape(cells)
    shape = as_shape(broadcast(dims, wanted))
    own = range(len(shape) - len(dims), len(shape))
    pairs = list(zip(dims[::-1], wanted[::-1], strict=False))
    return Facts(
        [shape],
        lambda: [*not_negative(cells), *(Equal(*pair) for pair in pairs if 1 not in pair)],
        lambda: {0: [Route(axis, repeats=True) for axis in own]},
        GivenLengths("shape", ops.Input(1), range(len(shape) - len(cells), len(shape))),
    )


@rule(ops.Full)
def _full(op: ops.Full, x: Operands) -> Facts:
    cells = x.cells(ops.Input(0))
    return Facts([as_shape(cells)], partial(not_negative, cells), no_axes)


@rule(ops.Range)
def _range(op: ops.Range, x: Operands) -> Facts:
    parts = [as_fraction(cell) for at in range(3) for cell in x[at].content().ravel().tolist()]
    scale = math.lcm(*(bottom for _, bottom in parts))
    numbers = [top * (scale // bottom) for top, bottom in parts if top is not None]
    # Floats hold only short binary fractions exactly.
    if not len(numbers) == len(parts) == 3 or scale > LONGEST_PERIOD or scale.bit_count() > 1:
        raise Unknown("it has no exact start, stop and step")
    start, stop, step = numbers
    if not isinstance(step, int) or not step:
        raise Unknown("its step is 0, or is not fixed")
    distance = stop - start if step > 0 else start - stop
    count = lengths.or_empty((distance + abs(step) - 1) // abs(step))
    return Facts([as_shape([count])], lambda: not_empty([count]), no_axes)


@rule(ops.ShapeOf)
def _shape_of(op: ops.ShapeOf, x: Operands) -> Facts:
    return Facts([() if op.is_multiplied else (len(x[0].dims[op.axes]),)], no_needs, no_axes)


@rule(ops.DepthToSpace)
def _depth_to_space(op: ops.DepthToSpace, x: Operands) -> Facts:
    dims, block = x[0].with_rank(4), op.block
    if len(dims) != 4 or block < 1:
        raise Unknown("it takes four axes and a block")
    channels, spatial = (3, (1, 2)) if op.channels_last else (1, (2, 3))
    factors = {channels: block**2, **dict.fromkeys(spatial, block)}
    shrunk = spatial if op.is_inverse else (channels,)
    shape = list(dims)
    for axis, factor in factors.items():
        shape[axis] = dims[axis] // factor if axis in shrunk else dims[axis] * factor
    move = Slide(0, block, block) if op.is_inverse else Spread(0, block, block)
    routes = {0: Route(0), channels: lost(REARRANGES)} | {at: Route(at, move) for at in spatial}
    return Facts(
        [as_shape(shape)],
        lambda: [*not_empty(shape), *(Equal(dims[at], shape[at] * factors[at]) for at in shrunk)],
        lambda: {0: [routes[axis] for axis in range(4)]},
    )


@rule(ops.SpaceToBatch)
def _space_to_batch(op: ops.SpaceToBatch, x: Operands) -> Facts:
    blocks, is_known = x.integers(ops.Input(1)), x[2].data is not None
    dims, cells = x[0].with_rank(len(blocks) + 2), x.cells(ops.Input(2)) if is_known else []
    if len(dims) != len(blocks) + 2 or min(blocks, default=1) < 1:
        raise Unknown("its blocks do not suit its input")
    if is_known and x[2].shape != (len(blocks), 2):
        raise Unknown("it has no pair of amounts for each block")
    pairs = list(zip(cells[::2], cells[1::2], strict=True))
    totals = list(map(sum, pairs)) if is_known else [lengths.unknown(x.cause()) for _ in blocks]
    spatial = list(zip(dims[1:-1], blocks, totals, strict=True))
    if op.is_inverse:
        batch, size = dims[0] // math.prod(blocks), [n * b - crop for n, b, crop in spatial]
    else:
        batch, size = dims[0] * math.prod(blocks), [(n + pads) // b for n, b, pads in spatial]
    shape = as_shape([batch, *size, dims[-1]])

    def needs() -> Iterator[Need]:
        yield from not_empty(shape)
        for (length, block, pads), count in zip(spatial, size, strict=True):
            if not op.is_inverse:
                yield Equal(length + pads, count * block)

    def axes() -> AxisMap:
        if not is_known:
            raise Unknown("its amounts are not known")
        routes = [_in_batch(op, blocks, at, begin) for at, (begin, _) in enumerate(pairs)]
        return {0: [lost(REARRANGES), *routes, Route(len(dims) - 1)]}

    return Facts([shape], needs, axes)


def _in_batch(op: ops.SpaceToBatch, blocks: Sequence[int], at: int, begin: Dim) -> Route:
    """Routes a spatial axis into the batch or out of it. The two together dilate a convolution."""
    before = after = Place(at + 1)
    if blocks[at] > 1:
        after = Place(at + 1, None, blocks[at], math.prod(blocks[:at]))
    if op.is_inverse:
        before, after, begin = after, before, -begin
    step = Step(after, Slide(begin, crops=op.is_inverse))
    return Route(None, order="moved", shift=begin, via=lambda p, _: step if p == before else _TORN)
