"""The rule for a Pad: its site, its output and what it does to each axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from padtool._analysis.fills import (
    NO_FILL,
    ZERO,
    CopiedFill,
    Fill,
    FixedFill,
    RunTimeFill,
    fill_in,
    ruined_scale,
    stray_fill,
)
from padtool._analysis.rules import facts
from padtool._analysis.rules.facts import (
    AtLeast,
    AxisMap,
    Facts,
    Need,
    Reason,
    Route,
    Slide,
    lost,
    not_empty,
)
from padtool._analysis.sites import MIRROR_SPARES, PadSite, traits
from padtool._core import lengths
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import NoOutputLeft, pairs_from_onnx
from padtool._core.lengths import Dim, Shape, known
from padtool._core.limits import LONGEST_PERIOD
from padtool._core.notes import Cause, illegal
from padtool._graph import operators
from padtool._graph.graph import Node
from padtool._graph.values import (
    INTEGERS,
    LONG_CONSTANT,
    Array,
    CellRange,
    Operands,
    Value,
    Values,
    is_short,
)

_Amounts = Sequence[tuple[Dim, Dim]]
_NOT_FOLLOWED = Reason(
    "unknown",
    f"Its amounts are not fixed, and do not repeat with the length within {LONGEST_PERIOD:,} "
    "cells, the most that padtool follows.",
)


def read_pad(node: Node, op: operators.Pad, values: Values) -> tuple[PadSite, list[Value]]:
    x = values.operands(node)
    source, fill = x[0], _fill(op, x, values)
    find_traits = partial(_traits, op, x, fill)
    try:
        problem, amounts = node.check_pad(x.inputs), amounts_of(op, x)
    except PadtoolError as error:
        return PadSite(node, source.size, None, None, fill, find_traits, illegal(error)), []
    obstacle = illegal(problem) if problem else stray_fill(node, values)
    if amounts is None:
        site = PadSite(node, source.size, None, None, fill, find_traits, obstacle)
        return site, [Value(source.dtype, cause=_not_constant(x))]
    before = source.with_rank(len(amounts))
    after = [length + (begin + end) for length, (begin, end) in zip(before, amounts, strict=True)]
    if any(isinstance(length, int) and length < 0 for length in after):
        obstacle, cause = (
            illegal(NoOutputLeft("the Pad crops more than its input has")),
            _not_constant(x),
        )
        after = [lengths.unknown(cause) if isinstance(n, int) and n < 0 else n for n in after]
    shape = tuple([lengths.at_least(length, 0) for length in after])
    pads = tuple(
        [(a, b) if isinstance(a, int) and isinstance(b, int) else None for a, b in amounts]
    )
    site = PadSite(node, known(before), pads, known(shape), fill, find_traits, obstacle)
    site.dtype = source.dtype or (node.output.declared_type if node.output else "")
    site.find_ruined_scale = partial(ruined_scale, node, values)
    site.facts = Facts(
        [shape], partial(_needs, site, x, amounts, shape), partial(_axes, site, amounts)
    )
    has_content = source.data is not None and is_short(shape)
    content = _content(site, source) if has_content else None
    return site, [Value(source.dtype, shape, content, span=source.span and CellRange())]


def _needs(site: PadSite, x: Operands, amounts: _Amounts, shape: Shape) -> Iterator[Need]:
    yield from not_empty(shape)
    if isinstance(site.fill, CopiedFill):
        for dim, pair in zip(x[0].dims, amounts, strict=True):
            # It crops first, and copies from what is left.
            left = dim + sum(lengths.minimum(pad, 0) for pad in pair)
            if site.mode in MIRROR_SPARES:
                yield from (AtLeast(left - pad, MIRROR_SPARES[site.mode]) for pad in pair)
            elif left != dim:
                yield AtLeast(left, 1)


def _axes(site: PadSite, amounts: _Amounts) -> AxisMap:
    if site.obstacle:
        return {0: [lost(Reason("unknown", site.obstacle.message))] * len(amounts)}
    return {0: [_route(site.mode, axis, *pair) for axis, pair in enumerate(amounts)]}


def _route(mode: operators.PadMode | None, axis: int, begin: Dim, end: Dim) -> Route:
    if (begin, end) == (0, 0):
        return Route(axis, pads=(0, 0))
    if growing := [pad for pad in (begin, end) if not lengths.is_bounded(pad)]:
        reason = facts.FIXED_PLACES if all(map(lengths.is_long, growing)) else _NOT_FOLLOWED
        return lost(reason)._replace(shift=begin)
    begins, ends = ([n] if isinstance(n, int) else n.formula.offsets for n in (begin, end))
    adds_cells, mirrors = max(*begins, *ends) > 0, None
    if adds_cells and mode in MIRROR_SPARES:
        mirrors = max(begins) + MIRROR_SPARES[mode], max(ends) + MIRROR_SPARES[mode]
    elif adds_cells and mode == "edge":
        mirrors = 1, 1
    move = Slide(begin, crops=min(*begins, *ends) < 0, mirrors=mirrors)
    wraps = facts.WRAPS if adds_cells and mode == "wrap" else None
    return Route(axis, move, wraps, pads=(begin, end), shift=begin)


def _fill(op: operators.Pad, x: Operands, values: Values) -> Fill:
    if op.mode != "constant":
        return NO_FILL if op.mode is None else CopiedFill(op.mode)
    if tensor := x.tensor(op.fill):
        return fill_in(tensor, values)
    output = x.node.output
    if output and output.zero_point is not None:
        return FixedFill(output.zero_point)
    return ZERO if x[0].dtype in INTEGERS else FixedFill((*x.numbers(op.fill), 0.0)[0])


def _traits(op: operators.Pad, x: Operands, fill: Fill) -> tuple[str, ...]:
    def is_computed(operand: operators.Operand) -> bool:
        if not (tensor := x.tensor(operand)) or tensor.is_stored:
            return False
        if tensor.producer:
            return not isinstance(tensor.producer.op, operators.Constant)
        # A function's input may be bound to a stored tensor.
        return x[x.node.inputs.index(tensor)].constant is None

    readers = x.node.output.readers if x.node.output else ()
    return traits(
        fill_input=x.tensor(op.fill),
        axes_input=x.tensor(op.axes),
        computed_amounts=is_computed(op.amounts),
        computed_fill=is_computed(op.fill),
        computed_axes=is_computed(op.axes),
        run_time_fill=isinstance(fill, RunTimeFill),
        int64_amounts=op.is_matrix and x[1].dtype == "int64",
        before_add=any(reader.op_name == "ADD" for reader in readers),
    )


def _not_constant(x: Operands) -> Cause:
    if x[1].cause is LONG_CONSTANT:
        return LONG_CONSTANT
    return Cause(f"the amounts of {x.node.op_name} '{x.node.name}' are not constant")


def amounts_of(op: operators.Pad, x: Operands) -> _Amounts | None:
    """Lists one pair for each axis of the input, unless not even their number is known."""
    shape = x[0].shape
    try:
        cells, axes = _cells(op, x), x.integers(op.axes) if x.tensor(op.axes) else None
    except Unknown:
        if shape is None:
            return None
        return [(lengths.unknown(_not_constant(x), least=None), 0) for _ in shape]
    pairs = list(
        zip(cells[::2], cells[1::2], strict=False) if op.is_matrix else pairs_from_onnx(cells)
    )
    if shape is None:
        return pairs if axes is None else None
    rank = len(shape)
    axes = list(range(rank)) if axes is None else axes
    if len(pairs) != len(axes):
        raise PadtoolError(f"the Pad has {2 * len(pairs)} amounts for {len(axes)} axes")
    by_axis = {at % rank: pair for at, pair in zip(axes, pairs, strict=True) if -rank <= at < rank}
    if len(by_axis) != len(axes):
        raise PadtoolError(f"Pad axes {axes} do not name distinct axes of a rank {rank} input")
    return [by_axis.get(at, (0, 0)) for at in range(rank)]


def _cells(op: operators.Pad, x: Operands) -> list[Dim]:
    cells = x.cells(op.amounts)
    if not isinstance(op.amounts, operators.Input) or x[op.amounts.at].data is not None:
        return cells
    if not x.tensor(op.amounts):
        raise Unknown("its amounts come from a caller")
    return [lengths.unknown(_not_constant(x), least=None) for _ in cells]


def _content(site: PadSite, source: Value) -> Array | None:
    """Pads a short tensor, since tf2onnx builds the amounts of one Pad with another."""
    pads = [pair for pair in site.pads or () if pair and min(pair) >= 0]
    if source.data is None or site.fill != ZERO or not 0 < len(pads) == source.data.ndim:
        return None
    return np.pad(source.data, pads)
