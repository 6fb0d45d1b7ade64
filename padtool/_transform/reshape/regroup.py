"""Reads the shape that a Reshape stores, from where each changed axis of its data ends up.

The cells keep their order, so an axis and an entry of the shape each cover a stretch of the running
product of the lengths. An axis belongs to the entries whose stretches meet its own.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Container, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from padtool._analysis.rules.products import as_matrix
from padtool._core.geometry import size_text
from padtool._core.lengths import fixed, known
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._transform.reshape.changes import Factor, Factors, LengthChanges
from padtool._transform.reshape.formulas import (
    AxisLength,
    Conflict,
    Formula,
    Reading,
    SizeOperand,
    term,
    value_of,
)

_MOST_READINGS = 16


class _Piece(NamedTuple):
    """The part of a factor that grows with it, as it lies in one axis of the output."""

    axis: int
    start: int
    """The cells of that axis's earlier factors."""
    factor: Factor
    divisor: int = 1
    """The cells of the whole factor for each of its own."""


class Regrouping(NamedTuple):
    reading: Reading
    merged: dict[int, Factors]
    is_whole: bool
    """Whether each axis that is split divides by its fixed part."""


def regroupings(node: Node, changes: LengthChanges) -> list[Regrouping]:
    """Lists the readings of a node that merges or splits axes, with the likeliest first."""
    data, old = node.data, changes.old
    assert data
    shape = old.dims(node.output)
    if isinstance(node.op, ops.Product):
        shape = fixed(as_matrix(old.values.operands(node)))
    operand, following = _shape_operand(node, changes)
    found: dict[object, Regrouping] = {}
    orders = (changes.orders(data, axis) for axis in range(len(old.dims(data))))
    for order in itertools.islice(itertools.product(*orders), _MOST_READINGS):
        choices = _places(node, changes, [*itertools.chain(*order)], shape, following)
        for pieces in itertools.islice(itertools.product(*choices), _MOST_READINGS):
            merged = _factors(shape, pieces)
            lengths = {
                axis: reduce(_times, (factor.formula for factor in factors))
                for axis, factors in merged.items()
                if any(factor.is_changed for factor in factors)
            }
            new = [value_of(lengths.get(at, n), changes.new) for at, n in enumerate(shape)]
            cells = _cells(node, changes, lengths, following) if operand else {}
            reading = Reading(
                f"shape{len(found) + 1}",
                size_text(known(new)),
                [SizeOperand("shape", operand, cells)] if operand else (),
            )
            is_whole = all(_divides(piece, changes) for piece in pieces)
            several = {axis: factors for axis, factors in merged.items() if factors[1:]}
            found.setdefault(tuple(new), Regrouping(reading, several, is_whole))
    return list(found.values())


def _times(a: Formula, b: Formula) -> Formula:
    return term("multiply", a, b)


def _shape_operand(node: Node, changes: LengthChanges) -> tuple[ops.Operand | None, set[int]]:
    """Finds the stored shape, and those of its entries that follow the data by themselves."""
    if not isinstance(op := node.op, ops.Reshape):
        return None, set(range(len(changes.old.dims(node.output))))
    before, after = changes.old.values.operands(node), changes.new.operands(node)
    is_vector = before.tensor(op.shape) and len(before[1].dims) == 1
    operand = op.shape if is_vector or op.written is None else op.written
    pairs = enumerate(zip(before.cells(operand), after.cells(operand), strict=True))
    return operand, {at for at, (old, new) in pairs if old in (-1, 0) or old != new}


def _places(
    node: Node, changes: LengthChanges, order: list[Factor], shape: list[int], following: set[int]
) -> Iterator[list[_Piece]]:
    """Lists, for each factor that may change, the places where it can grow."""
    bounds, start = list(itertools.accumulate(shape, operator.mul, initial=1)), 1
    # Of several axes that were 1, none is known to be the batch.
    ones = [each for each in order if each.old == 1 and each.is_changed]
    for factor in order:
        stop = start * factor.old
        if not isinstance(factor.formula, int):
            if factor.old == 1:
                is_batch = (
                    ones == [factor] and value_of(factor.formula, changes.new) == changes.batch
                )
                pieces = _place_of_one(factor, start, bounds, following, is_batch)
            else:
                pieces = _pieces(factor, start, bounds)
            pieces = [piece for piece in pieces if piece.axis in following] or pieces
            met = {at for at in following if bounds[at] <= stop and start <= bounds[at + 1]}
            if pieces:
                yield pieces if factor.is_changed else pieces[:1]
            elif factor.is_changed and (factor.old == 1 or not met):
                before = size_text(changes.old.dims(node.data))
                raise Conflict(
                    node,
                    f"It turns {before} into {size_text(shape)}, which does not show where the "
                    f"axis of length {factor.old} goes.",
                )
        start = stop


def _pieces(factor: Factor, start: int, bounds: Sequence[int]) -> list[_Piece]:
    """Cuts a factor at the axes of the output. Gives nothing if they tear it apart."""
    stop, found = start * factor.old, []
    for axis, (low, high) in enumerate(itertools.pairwise(bounds)):
        first, last = max(low, start), min(high, stop)
        if first < last:
            if first % low or first % start or last % first or high % last or stop % last:
                return []
            divisor = factor.old * first // last
            part = Factor(last // first, term("divide", factor.formula, divisor), factor.is_changed)
            found.append(_Piece(axis, first // low, part, divisor))
    return found


def _place_of_one(
    factor: Factor, start: int, bounds: list[int], following: Container[int], is_batch: bool
) -> list[_Piece]:
    """Places a factor that was 1, and so left no trace in the shape.

    Only a batch is placed by a guess, since the proof then runs each of its items alone.
    """
    pairs = list(enumerate(itertools.pairwise(bounds)))
    touching = [
        _Piece(axis, start // low, factor)
        for axis, (low, high) in pairs
        if low <= start <= high and not start % low and not high % start
    ]
    if len(touching) == 1 and (is_batch or start not in bounds):
        return touching
    ones = [piece for piece in touching if bounds[piece.axis] == bounds[piece.axis + 1]]
    if not is_batch:
        is_stated = [piece.axis in following for piece in ones] == [True] and start > 1
        return ones if is_stated else []
    # Between two axes it joins the later, unless that is the last, which holds channels.
    likeliest = ones or (touching if touching[-1].axis == len(pairs) - 1 else touching[::-1])
    return ([piece for piece in likeliest if piece.axis in following] or likeliest)[:1]


def _factors(shape: Sequence[int], pieces: Sequence[_Piece]) -> dict[int, Factors]:
    """Fills the gaps between the pieces in each axis with fixed factors."""
    found = {}
    for axis, own in itertools.groupby(sorted(pieces, key=lambda p: p.axis), lambda p: p.axis):
        factors, done = list[Factor](), 1
        for piece in own:
            factors += Factor(piece.start // done, piece.start // done), piece.factor
            done = piece.start * piece.factor.old
        factors.append(Factor(shape[axis] // done, shape[axis] // done))
        found[axis] = tuple(factor for factor in factors if factor.formula != 1)
    return found


def _divides(piece: _Piece, changes: LengthChanges) -> bool:
    formula = piece.factor.formula
    if piece.divisor == 1 or isinstance(formula, int | AxisLength):
        return True
    whole = value_of(formula.a, changes.new)
    return not isinstance(whole, int) or whole % piece.divisor == 0


def _cells(
    node: Node, changes: LengthChanges, lengths: dict[int, Formula], following: Container[int]
) -> dict[int, Formula]:
    """Gives the entries to replace. A dynamic one is 0 or -1 if it can be, to save arithmetic."""
    op, data = node.op, node.data
    assert isinstance(op, ops.Reshape)
    operand, _ = _shape_operand(node, changes)
    stored = changes.new.operands(node).cells(operand or ())
    dims, cells = changes.new[data].dims, dict[int, Formula]()
    for axis, formula in lengths.items():
        new = value_of(formula, changes.new)
        is_copy = op.copies_zeros and dims[axis : axis + 1] == (new,)
        if stored[axis] in (-1, new) or (axis in following and (stored[axis] or is_copy)):
            continue
        cells[axis] = 0 if is_copy and not isinstance(new, int) else formula
    dynamic = [at for at, each in cells.items() if not isinstance(value_of(each, changes.new), int)]
    if len(dynamic) == 1 and -1 not in stored:
        cells[dynamic[0]] = -1
    return cells
