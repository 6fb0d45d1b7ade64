"""Finds the axis to stream along and the totals at which a stream is exact, or refuses."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.fields import grid_of, period_of
from padtool._analysis.input_shapes import check_operands_fit
from padtool._analysis.reach import Numbers, at
from padtool._analysis.rules.facts import SAMPLES_BY_LENGTH, Reason, Resample
from padtool._analysis.survey import Survey
from padtool._analysis.walk import InputAxis, Track, Walk, leading_to
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.lengths import LONG_INPUTS, Length, known
from padtool._core.limits import LARGEST_TABLE
from padtool._core.parsing import LARGEST_LENGTH, Axes, shape_words
from padtool._core.sizes import Sizes
from padtool._core.words import listed
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import FLOATS, INDEX_TYPES, Values
from padtool._rewrite.builder import with_length
from padtool._transform.reemit import refusal
from padtool._transform.stream_blockers import Blocked

MOST_COUNTED = 1 << 30
"""A counter stops here: beyond any delay, and far below the end of int32."""
_FEWEST_POSITIONS = 1 << 10
_BEGIN_VARIES = (
    "Its begin pad depends on the total length, which a stream does not know at its start."
)
_CUBIC = Reason("unknown", "padtool streams a nearest or linear Resize, and no cubic one.")
_ANTIALIAS = Reason("unknown", "padtool streams no Resize that shrinks with antialias.")
_SHRINKS = "A longer signal can give it a shorter output, so no chunk tells where that ends."


class TimeAxis(NamedTuple):
    """The axis to stream along. `grid`, `sizes` and `multiple` are those of the `Stream`."""

    walk: Walk
    grid: int
    sizes: Sizes
    multiple: int
    totals: Numbers
    """The fixed length, or else each remainder by the grid that a total can have, in order."""


def time_axis(
    unpinned: Analysis, pinned: Mapping[Tensor, Size], axes: Axes, promise: int
) -> TimeAxis:
    """Follows time through a model at the user's shapes. Each total is a multiple of `promise`."""
    walk, sizes = _followed(unpinned, pinned, axes)
    grid = math.lcm(grid_of(walk, next(iter(walk.inputs.values()))), period_of(walk))
    if isinstance(sizes, Sizes):
        grid = math.lcm(grid, sizes.period)
    if grid > LARGEST_TABLE:
        raise PadtoolError(f"the grid is more than {LARGEST_TABLE:,}, padtool's limit")
    if isinstance(sizes, Sizes):
        longest = min(filter(None, [sizes.max, *_longest_totals(walk)]), default=None)
        sizes, multiple = _exact_totals(walk, replace(sizes, max=None), grid, promise)
        if longest and _next_total(sizes, multiple, 1) > longest:
            raise PadtoolError(f"the model takes no total above {longest}, and no stream below")
        sizes = replace(sizes, max=longest)
        return TimeAxis(walk, grid, sizes, multiple, _remainders(sizes, grid, multiple))
    alike = Sizes(sizes, grid, (sizes % grid,))
    _remainders(alike, grid, promise)
    return TimeAxis(walk, grid, alike, 1 if sizes % grid else grid, np.array([sizes]))


def _followed(
    unpinned: Analysis, pinned: Mapping[Tensor, Size], axes: Axes
) -> tuple[Walk, Sizes | int]:
    """Gives the walk along time, and the totals that the model takes or its fixed length."""
    names = {each.tensor: (each.tensor.name, *each.aliases) for each in unpinned.graph.inputs}
    pinned = {t: _with_open_time(t, names[t], size, axes) for t, size in pinned.items()}
    given = Analysis(unpinned.graph, pinned, assumed=LONG_INPUTS) if pinned else unpinned
    check_operands_fit(given)
    survey = Survey(given, pins_hold=True)
    survey.check_ranks()
    chosen = _named_axes(survey, names, axes) if axes else [_only_axis(survey)]
    rates = {each: rate for axis in chosen for each, rate in survey.family(axis).items()}
    if slower := next((each for each, rate in rates.items() if rate != 1), None):
        _unblocked(survey.walk(next(iter(rates))))
        raise PadtoolError(
            f"'{slower.tensor.name}' has time at another rate than the other inputs, and each must "
            "get equally long chunks. Resize it in front of the model"
        )
    if set(rates) != set(survey.family(chosen[0])) or survey.titles.keys().isdisjoint(rates):
        survey = Survey(given, pins_hold=True, shared=list(rates))
    first = next(iter(survey.family(chosen[0])))
    walk = _unblocked(survey.walk(first))
    _check_other_lengths(survey, rates)
    if sizes := survey.given_length(first) or survey.sizes(first):
        return walk, sizes
    if doubt := survey.in_doubt(first):
        raise refusal(doubt, "It takes only some lengths, and padtool cannot tell which.")
    raise PadtoolError("the model runs at no length that padtool can find")


def _unblocked(walk: Walk) -> Walk:
    """Refuses the nodes that rule a stream out. What only looks back becomes a state."""
    blockers = {node: why for node, why in walk.blocked_by.items() if why.kind != "recurrent"}
    for track in walk.tracks.values():
        node, move = track.node, track.move
        if node and isinstance(node.op, ops.Resize) and isinstance(move, Resample):
            if node.op.mode == "cubic":
                blockers.setdefault(node, _CUBIC)
            elif node.op.antialias and node.op.mode != "nearest" and move.rate < 1:
                blockers.setdefault(node, _ANTIALIAS)
    if blockers:
        raise Blocked(blockers, walk)
    return walk


def _with_open_time(tensor: Tensor, names: Sequence[str], size: Size, axes: Axes) -> Size:
    """Ignores a number that --shape gives for time."""
    axis = next((axes[name] for name in (*names, "") if name in axes), None)
    if axis is None or not -len(size) <= axis < len(size):
        return size
    declared = tensor.declared_size
    return with_length(size, axis % len(size), declared[axis] if declared else None)


def _axes(survey: Survey) -> list[InputAxis]:
    return [InputAxis(t, axis) for t, size in survey.inputs.items() for axis in range(len(size))]


def _named_axes(
    survey: Survey, names: Mapping[Tensor, Sequence[str]], axes: Axes
) -> list[InputAxis]:
    chosen = []
    for name, number in axes.items():
        if name and not any(name in names[tensor] for tensor in survey.inputs):
            inputs = listed([tensor.name for tensor in survey.inputs])
            raise PadtoolError(f"--axis names no input: {name!r}; the inputs are: {inputs}")
        found = [
            each
            for each in _axes(survey)
            if number in (each.axis, each.axis - len(survey.inputs[each.tensor]))
            if (not name or name in names[each.tensor]) and survey.given_length(each) != 1
        ]
        if not found:
            lack = f"{name} has no" if name else "no input has"
            raise PadtoolError(f"{lack} axis {number} longer than 1")
        dynamic = [each for each in found if survey.given_length(each) is None]
        chosen += dynamic or [each for each in found if each in survey.titles] or found[:1]
    is_twice = len({each.tensor for each in chosen}) < len(set(chosen))
    if is_twice or len({survey.given_length(each) for each in chosen}) > 1:
        raise PadtoolError("--axis must name one axis of each input, and all of one length")
    return chosen


def _only_axis(survey: Survey) -> InputAxis:
    dynamic = [each for each in _axes(survey) if survey.given_length(each) is None]
    slid = [each for each in dynamic if each in survey.titles]
    firsts = list(dict.fromkeys(next(iter(survey.family(each))) for each in slid or dynamic))
    if len(firsts) == 1:
        return firsts[0]
    if not (options := firsts or list(survey.titles)):
        raise PadtoolError("no input has a dynamic axis; name the axis of time with --axis")
    flags = [f"--axis {each.tensor.name}={each.axis}" for each in options]
    raise PadtoolError(f"say which axis is time, with {listed(flags, 'or')}")


def _check_other_lengths(survey: Survey, time: Mapping[InputAxis, Fraction]) -> None:
    others = [a for a in _axes(survey) if survey.given_length(a) is None and a not in time]
    if not others:
        return
    shapes = dict(survey.given.pinned)
    for each in others:
        sizes = survey.sizes(each)
        size = shapes.get(each.tensor, survey.inputs[each.tensor])
        shapes[each.tensor] = with_length(size, each.axis, sizes.min if sizes else 1)
    example = " ".join(shape_words({tensor.name: size for tensor, size in shapes.items()}, "T"))
    raise PadtoolError(
        f"axis {others[0].axis} of '{others[0].tensor.name}' is dynamic too, and a state needs a "
        f"fixed shape. Give every length but that of time, as in {example}"
    )


def most_positions(track: Track, values: Values) -> int:
    """Counts the positions that a table has, or that a stream can count without rounding."""
    assert track.node and track.positions
    start, step, table, axis = track.positions
    if table:
        (rows,) = known(values[table].dims[axis : axis + 1])
        return min(len(range(int(start), rows or 0, int(step))), MOST_COUNTED)
    dtype, most = values[track.tensor].dtype, 0
    if dtype in INDEX_TYPES:
        most = (np.iinfo(dtype).max - abs(int(start))) // max(abs(int(step)), 1)
    elif dtype in FLOATS and math.isfinite(start + step) and step:
        unit = math.lcm(Fraction(start).denominator, Fraction(step).denominator)
        most = int(((2 << np.finfo(dtype).nmant) / unit - abs(start)) / abs(step))
    if most < _FEWEST_POSITIONS:
        reason = "It counts in steps that round, so runtimes differ on each cell."
        raise refusal(track.node, f"{reason} Count whole numbers, and scale those.")
    return min(most, MOST_COUNTED)


def _longest_totals(walk: Walk) -> Iterator[int]:
    """Gives, for each count of positions, the last total that has no more cells than it."""
    needed = leading_to(walk.outputs.values())
    for track in walk.tracks.values():
        if track.positions and track in needed and isinstance(track.length, Length):
            most = most_positions(track, walk.graph.analysis.values)
            yield bisect_right(range(LARGEST_LENGTH), most, key=track.length.formula) - 1


def _remainders(sizes: Sizes, grid: int, multiple: int) -> Numbers:
    """Lists the remainders by the grid of those totals that are multiples of a number."""
    found = np.arange(0, grid, math.gcd(multiple, grid))
    if not len(found := found[np.isin(found % sizes.period, sizes.residues)]):
        raise PadtoolError(
            f"the model takes no length that is a multiple of {multiple}, only {sizes}; "
            "give another --multiple, or none"
        )
    return found


def _next_total(sizes: Sizes, multiple: int, start: int) -> int:
    first = -(-max(start, sizes.min) // multiple) * multiple
    return next(total for total in count(first, multiple) if total in sizes)


def _exact_totals(walk: Walk, sizes: Sizes, grid: int, promise: int) -> tuple[Sizes, int]:
    """Gives the totals of a dynamic length, and the least number that must divide them."""
    _remainders(sizes, grid, promise)
    shortest_promised = _next_total(sizes, promise, 1)
    obstacles = _obstacles_by_multiple(walk, _remainders(sizes, grid, 1), grid)
    obstacle = obstacles[math.gcd(promise, grid)]
    working = [n for n, found in obstacles.items() if not found]
    if obstacle and not working:
        raise refusal(*obstacle)
    multiple = needed = min(working, key=lambda n: (promise % n > 0, n))
    if short := _too_short(walk, sizes, multiple):
        node, needed = short
        sizes = replace(sizes, min=needed)
        if shortest_promised < needed and not obstacle:
            why = f"At some totals below {needed}, it computes something else than at longer ones."
            obstacle = node, why
    if obstacle:
        node, why = obstacle
        advice = f"If every total is a multiple of {needed}, promise that with --multiple {needed}"
        raise refusal(node, f"{why} {advice}")
    return sizes, multiple


def _obstacles_by_multiple(
    walk: Walk, remainders: Numbers, grid: int
) -> dict[int, tuple[Node, str] | None]:
    """Finds, for each divisor of the grid, the first node that treats its multiples unalike."""
    # Models repeat their layers, and the first of each kind stands for all.
    nodes = {(t.move, t.length): t.node for t in reversed(walk.tracks.values())}
    kinds = dict.fromkeys((track.move, track.length) for track in walk.tracks.values())

    def first_obstacle(totals: Numbers) -> tuple[Node, str] | None:
        for move, length in kinds:
            if not move or not (node := nodes[move, length]):
                continue
            if isinstance(move, Resample):
                if at(move.misfit, totals).any():
                    return node, SAMPLES_BY_LENGTH.text
            elif np.ptp(at(move.begin, totals)):
                return node, _BEGIN_VARIES
            elif np.diff(at(length, np.append(totals, totals[0] + grid))).min() < 0:
                return node, _SHRINKS
        return None

    divisors = (n for n in range(1, grid + 1) if grid % n == 0)
    multiples = ((n, remainders[remainders % n == 0]) for n in divisors)
    return {n: first_obstacle(totals) for n, totals in multiples if len(totals)}


def _too_short(walk: Walk, sizes: Sizes, multiple: int) -> tuple[Node, int] | None:
    """Finds a node that treats short signals in another way, and the first total long enough.

    The axis was followed for a very long signal, on which no Min, Max or Slice clamps a length.
    """

    def is_long(start: int) -> bool:
        return not _unlike_at(walk, _next_total(sizes, multiple, start))

    # Many clamps change nothing that counts, so the totals at both ends of their range are tried.
    below = range((walk.least - 1) // multiple * multiple, sizes.min, -multiple)
    for short in (*islice((n for n in below if n in sizes), 1), _next_total(sizes, multiple, 1)):
        if node := _unlike_at(walk, short):
            break
    else:
        return None
    while short < LARGEST_LENGTH:
        if is_long(2 * short):
            least = bisect_left(range(2 * short), True, short, key=is_long)
            return node, _next_total(sizes, multiple, least)
        short *= 2
    raise refusal(node, "What it computes depends on the total length.")


def _unlike_at(walk: Walk, total: int) -> Node | None:
    """Finds the first node whose operands or size at this total are unlike a long signal's."""
    graph, long = walk.graph, walk.graph.analysis
    variable = walk.length.variable if isinstance(walk.length, Length) else None

    def differ(on_long: Iterable[object], on_short: Iterable[object]) -> bool:
        a = [
            n.formula(total) if isinstance(n, Length) and n.variable is variable else n
            for n in on_long
        ]
        b = list(on_short)
        numbers = (pair for pair in zip(a, b, strict=False) if all(map(np.isscalar, pair)))
        return len(a) != len(b) or any(m != n and m == m for m, n in numbers)

    def has_other_size(tensor: Tensor | None) -> bool:
        a, b = long.values[tensor].shape, short.values[tensor].shape
        return a is not None and b is not None and differ(a, b)

    def has_other_content(tensor: Tensor | None) -> bool:
        a, b = long.values[tensor].data, short.values[tensor].data
        is_computed = tensor is not None and tensor.producer is not None
        return is_computed and a is not None and b is not None and differ(a.flat, b.flat)

    shapes = {t: v.shape for t in graph.main.inputs if t and (v := long.values[t]).data is None}
    fixed = {t: shape for t, shape in shapes.items() if shape is not None}
    for tensor, axis in walk.inputs:
        fixed[tensor] = (*fixed[tensor][:axis], total, *fixed[tensor][axis + 1 :])
    short = Analysis(long.graph, {}, shapes=fixed, assumed=long.assumed)
    for node in graph.live:
        # Shape arithmetic may take another way to the same number, so only its results count.
        if long.values[node.output].data is not None:
            continue
        if any(map(has_other_size, node.outputs)) or any(map(has_other_content, node.inputs)):
            return node
        if (track := walk.tracks.get(node.output)) and _is_special_resize(track, short):
            return node
    return None


def _is_special_resize(track: Track, analysis: Analysis) -> bool:
    """Tells whether it is a Resize that samples by another rule at the length that it has here."""
    move, op = track.move, track.node and track.node.op
    if not isinstance(move, Resample) or not isinstance(op, ops.Resize):
        return False
    before, after = (analysis.values[each.tensor].shape for each in (track.sources[0], track))
    if before is None or after is None:
        return False
    if move.rate < 1:
        is_single = op.alignment == "pytorch_half_pixel" and after[track.place.axis] == 1
        return is_single and move.span(0)[1] > 0
    # onnxruntime copies an input that keeps its shape. From 1.5 on, only a single cell does.
    return 1 < move.rate < 1.5 and known(before) == known(after)
