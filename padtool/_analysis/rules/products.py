"""Rules for matrix products, recurrent layers and running sums."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce

from padtool._analysis.rules import facts
from padtool._analysis.rules.facts import (
    AxisMap,
    Facts,
    Need,
    Place,
    Route,
    Step,
    all_equal,
    as_shape,
    lost,
    no_needs,
    parameter,
    rule,
)
from padtool._analysis.rules.layout import quotient, reshaped, same_cells
from padtool._core import lengths
from padtool._core.errors import Unknown
from padtool._core.lengths import Dim, Misfit, Shape
from padtool._graph import operators as ops
from padtool._graph.values import FLOATS, INTEGERS, Operands


def is_hybrid(x: Operands) -> bool:
    """Whether a layer has float data and integer weights, and so quantises its data as it runs."""
    match x.node.op:
        case ops.WindowOp(data=data, weights=layout) if layout:
            at = layout.at
        case ops.Product():
            data, at = 0, 1
        case ops.Recurrent():
            # An LSTM may leave out input 1.
            data, at = 0, 2
        case _:
            return False
    # Integers of under a byte have no name here.
    is_narrow = not x[at].dtype and (weights := x.node.input(at)) and weights.is_stored
    return x[data].dtype in FLOATS and (x[at].dtype in INTEGERS or bool(is_narrow))


@rule(ops.Product)
def _product(op: ops.Product, x: Operands) -> Facts:
    given = [at for at in range(len(op.subscripts)) if x.node.input(at)]
    dims = {at: as_matrix(x) if op.flattens and at == 0 else x[at].dims for at in given}
    labels = {at: _labels_of(op, at, len(dims[at])) for at in given}
    found = defaultdict[str, list[Dim]](list)
    for at in given:
        for label, dim in zip(labels[at], dims[at], strict=True):
            found[label].append(dim)
    # A vector on the left of a MatMul leaves the result no rows, and one on the right no columns.
    vectors = [op.subscripts[at] for at in given if op.vectors and labels[at] == ["j"]]
    absent = {letter for each in vectors for letter in each if letter.isalpha()}
    result = "".join(each for each in op.result if each not in absent)
    kept = _labels(result, sum(label.startswith("...") for label in found))
    if not found.keys() >= set(kept) or 0 not in dims:
        raise Unknown("its subscripts do not suit its inputs")
    for label in found.keys() - set(kept):
        fixed = {dim for dim in found[label] if isinstance(dim, int)}
        if len(fixed - {1} if op.broadcasts else fixed) > 1:
            raise Misfit("the matrices do not fit each other")

    def needs() -> Iterator[Need]:
        if op.flattens:
            yield from same_cells(x[0].dims, dims[0])
        for each in found.values():
            yield from all_equal(dim for dim in each if dim != 1)

    def axes() -> AxisMap:
        routes = {at: [_route(label, own, kept) for label in own] for at, own in labels.items()}
        if op.flattens:
            routes[0] = [_flattened(x[0].dims, dims[0], routes[0])] * len(x[0].dims)
        return routes

    return Facts([as_shape(reduce(lengths.broadcast, found[each]) for each in kept)], needs, axes)


def as_matrix(x: Operands) -> Shape:
    """The shape to which input 0 is flattened, so that it suits the weights in input 1."""
    if len(x[1].dims) != 2:
        raise Unknown("its weights are no matrix")
    return quotient(x[0].with_rank(1), x[1].dims[1:]), x[1].dims[1]


def _labels_of(op: ops.Product, at: int, rank: int) -> list[str]:
    """Names each axis of one input. The names count from the end, as those of a bias do."""
    if rank == 1 and op.vectors:
        return [op.vectors[at]]
    labels = _labels(op.subscripts[at], rank - len(op.subscripts[at].replace("...", "")))
    if len(labels) < rank:
        raise Unknown("an input has more axes than letters")
    return labels[len(labels) - rank :]


def _labels(subscripts: str, unnamed: int) -> list[str]:
    head, dots, tail = subscripts.partition("...")
    return [*head, *(f"...{n}" for n in range(unnamed if dots else 0, 0, -1)), *tail]


def _route(label: str, own: Sequence[str], kept: Sequence[str]) -> Route:
    if label not in kept:
        return lost(facts.WHOLE_AXIS)
    return Route(kept.index(label), reason=facts.DIAGONAL if own.count(label) > 1 else None)


def _flattened(dims: Shape, matrix: Shape, routes: Sequence[Route]) -> Route:
    """Routes any axis of an input through its reshape to a matrix, and then as that goes."""

    def via(place: Place, length: Dim) -> Step:
        rows, move, _ = reshaped(dims, matrix, place, length)
        if rows and (axis := routes[rows.axis].axis) is not None:
            return Step(rows.on(axis), move)
        return Step(None, reason=facts.WHOLE_AXIS)

    return Route(None, order="combined", via=via)


@rule(ops.Recurrent)
def _recurrent(op: ops.Recurrent, x: Operands) -> Facts:
    """States the facts of a recurrent layer. It takes any length; the format gives its shapes."""

    def axes() -> AxisMap:
        time, batch = op.output_axes
        along_time = facts.RECURRENT if op.is_forward else facts.BACKWARDS
        # Each cell of the batch is a sequence of its own, with its own first state and length.
        along_batch = None if op.states else facts.KEEPS_STATE
        routes = {
            op.time_axis: Route(time, reason=along_time),
            op.batch_axis: Route(batch, reason=along_batch, further=op.batch_axis),
        }
        found = {0: [routes.get(axis, lost(facts.WHOLE_AXIS)) for axis in range(len(x[0].dims))]}
        state = [parameter(batch if axis == op.batch_axis else None) for axis in range(3)]
        found |= {at: state for at in op.states if x.node.input(at)}
        if op.lengths and x.tensor(op.lengths):
            found[op.lengths.at] = [parameter(batch)]
        return found

    return Facts([], no_needs, axes)


@rule(ops.RunningSum)
def _running_sum(op: ops.RunningSum, x: Operands) -> Facts:
    dims = x[0].dims

    def axes() -> AxisMap:
        routes = list(facts.in_place(len(dims)))
        for axis in x.axes(op.axes, len(dims)):
            routes[axis] = Route(axis, reason=facts.RUNNING_SUM, order="combined")
        return {0: routes}

    return Facts([dims], no_needs, axes)
