"""Works out the site and the output of a Pad."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from padtool._analysis.contents import NumberedValues
from padtool._analysis.fill import NO_FILL, ZERO, CopiedFill, Fill, FixedFill, RunTimeFill
from padtool._analysis.quantization import fill_in
from padtool._analysis.quantized_fills import ruined_scale, stray_fill
from padtool._analysis.sites import Pads, PadSite, traits
from padtool._analysis.unread import limit_on
from padtool._core import lengths
from padtool._core.errors import PadtoolError
from padtool._core.geometry import NoOutputLeft, Size, pairs_from_onnx
from padtool._core.lengths import Dim, Shape, known
from padtool._core.notes import Cause, Note, illegal
from padtool._core.templates import Result, template_of
from padtool._graph import operators
from padtool._graph.graph import Node
from padtool._graph.operands import Operands, Values
from padtool._graph.values import INTEGERS, RULE_FAILURES, Array, Value, is_short

_Amounts = Sequence[tuple[Dim, Dim]]


class _Sizes(NamedTuple):
    """What a Pad makes of its input's shape."""

    input_size: Size
    pads: Pads
    output_size: Size
    obstacle: Note | None


_Sized = tuple[_Sizes, Shape] | None
"""With the shape of the output. None if not even the rank is known."""


def _sizes(op: operators.Pad, x: Operands) -> _Sized:
    if (amounts := amounts_of(op, x)) is None:
        return None
    before, obstacle = x[0].with_rank(len(amounts)), None
    after = [length + (begin + end) for length, (begin, end) in zip(before, amounts, strict=True)]
    if any(isinstance(length, int) and length < 0 for length in after):
        obstacle = illegal(NoOutputLeft("the Pad crops more than its input has"))
        cause = _not_constant(x)
        after = [lengths.unknown(cause) if isinstance(n, int) and n < 0 else n for n in after]
    pads = tuple(
        (begin, end) if isinstance(begin, int) and isinstance(end, int) else None
        for begin, end in amounts
    )
    shape = tuple(lengths.at_least(length, 0) for length in after)
    return _Sizes(known(before), pads, known(after), obstacle), shape


def read_pad(
    node: Node,
    op: operators.Pad,
    values: Values,
    sizes_of: Callable[[operators.Pad, Operands], _Sized] = _sizes,
) -> tuple[PadSite, list[Value]]:
    x = values.operands(node)
    source, fill = x[0], _fill(op, x, values)
    found = partial(_traits, op, x, fill)
    try:
        problem = node.check_pad(x.inputs)
        sized = sizes_of(op, x)
    except PadtoolError as error:
        return PadSite(node, source.size, None, None, fill, found, illegal(error)), []
    obstacle = illegal(problem) if problem else stray_fill(node, values)
    if not sized:
        site = PadSite(node, source.size, None, None, fill, found, obstacle)
        return site, [Value(source.dtype, cause=_not_constant(x))]
    (before, pads, after, misfit), shape = sized
    dtype = source.dtype or (node.output.declared_type if node.output else "")
    on_scale = partial(ruined_scale, node, values)
    site = PadSite(node, before, pads, after, fill, found, misfit or obstacle, dtype, on_scale)
    has_content = source.data is not None and is_short(shape)
    return site, [Value(source.dtype, shape, _content(site, source) if has_content else None)]


class PadReader:
    """Models repeat their Pads, so it works out the sizes of each kind once."""

    def __init__(self, values: NumberedValues) -> None:
        self._values = values
        self._seen: dict[Hashable, tuple[_Sizes, Result]] = {}

    def read(self, node: Node, op: operators.Pad) -> tuple[PadSite, list[Value]]:
        return read_pad(node, op, self._values, self._sizes)

    def _sizes(self, op: operators.Pad, x: Operands) -> _Sized:
        source, amounts = x[0], self._values.content(x.tensor(op.amounts))
        if source.shape is None or not amounts or x.tensor(op.axes):
            return _sizes(op, x)
        shape, variables = template_of(source.shape, amounts.variables)
        case = op, amounts.number, shape, len(variables)
        if seen := self._seen.get(case):
            return seen[0], seen[1].lengths(variables)
        sized = _sizes(op, x)
        if sized and (output := Result.of(sized[1], variables)):
            self._seen[case] = sized[0], output
        return sized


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
    node = x.node
    limit = limit_on(node.input(1), x[1])
    return limit or Cause(f"the amounts of {node.op_name} '{node.name}' are not constant")


def amounts_of(op: operators.Pad, x: Operands) -> _Amounts | None:
    """One pair for each axis of the input, or None if not even their number is known."""
    shape, cause = x[0].shape, _not_constant(x)
    try:
        cells, axes = _cells(op, x, cause), x.integers(op.axes) if x.tensor(op.axes) else None
    except RULE_FAILURES:
        if shape is None:
            return None
        return [(lengths.unknown(cause, least=None), 0) for _ in shape]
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


def _cells(op: operators.Pad, x: Operands, cause: Cause) -> list[Dim]:
    if not isinstance(op.amounts, operators.Input):
        return x.cells(op.amounts)
    if not x.tensor(op.amounts):
        raise LookupError("its amounts come from a caller")
    cells = x.cells(op.amounts)
    if not all(isinstance(cell, int | lengths.Length) for cell in cells):
        raise TypeError("the amounts are no integers")
    if x[op.amounts.at].data is None:
        return [lengths.unknown(cause, least=None) for _ in cells]
    return cells


def _content(site: PadSite, source: Value) -> Array | None:
    """tf2onnx builds the amounts of one Pad with another."""
    pads = [pair for pair in site.pads or () if pair and min(pair) >= 0]
    if source.data is None or site.fill != ZERO or not 0 < len(pads) == source.data.ndim:
        return None
    return np.pad(source.data, pads)
