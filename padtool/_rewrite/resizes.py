"""Gives a Resize another alignment and rounding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import get_args

from padtool._core.errors import Unknown
from padtool._core.lengths import known
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import NewNode
from padtool._rewrite.plan import Replacement
from padtool._rewrite.records import Change

_USUAL: tuple[ops.Alignment, ...] = "asymmetric", "half_pixel", "align_corners"
_LARGEST_FACTOR = 8
"""Up to it, no runtime's float error can move a place across the border between two cells."""


def samplings(op: ops.Resize) -> Iterator[ops.Resize]:
    """Lists the same Resize with each usual alignment and rounding."""
    roundings = get_args(ops.Rounding) if op.mode == "nearest" else [op.rounding]
    return (replace(op, alignment=a, rounding=r) for a, r in product(_USUAL, roundings))


def resampled(model: Model, node: Node, op: ops.Resize) -> Replacement:
    """Raises `Refusal` if the file cannot spell it."""
    assert isinstance(node.op, ops.Resize)
    assert node.data and node.output
    size = known(model.analysis.values[node.output].with_rank(op.rank))
    result = NewNode(op, tuple(node.inputs), size, node.output, node)
    change = Change(node.name, _sampling_name(node.op), _sampling_name(op), (), ())
    return Replacement(node.data, {node.output: result}, change, [node]).checked(model)


def _sampling_name(op: ops.Resize) -> str:
    return (
        f"{op.alignment}, {op.rounding}" if op.mode == "nearest" and op.rounding else op.alignment
    )


def exact_samplings(model: Model, node: Node, op: ops.Resize) -> Iterator[ops.Resize]:
    """Lists the Resizes that take the same cells at any size, however a runtime's floats round."""
    if op.antialias or op.keeps_aspect_ratio or (factors := _whole_factors(model, node)) is None:
        return
    if op.mode != "nearest":
        # The two differ only on an axis with one output cell.
        if op.alignment == "pytorch_half_pixel":
            yield replace(op, alignment="half_pixel")
    elif all(_repeats_cells(op, factor) for factor in factors):
        yield from (new for new in samplings(op) if all(_repeats_cells(new, n) for n in factors))


def _whole_factors(model: Model, node: Node) -> set[int] | None:
    """Gives its factors, if it makes each axis a whole number of times as long."""
    op, x = node.op, model.analysis.values.operands(node)
    assert isinstance(op, ops.Resize)
    before, after = x[0].shape, model.analysis.values[node.output].shape
    if before is None or after is None or len(before) != len(after):
        return None
    tried = range(1, _LARGEST_FACTOR + 1)
    pairs = zip(before, after, strict=True)
    factors = {next((n for n in tried if old * n == new), 0) for old, new in pairs}
    # A scale of 2.1 may give twice the length, and still counts as 2.1.
    try:
        is_whole = all(scale in tried for scale in x.numbers(op.scales))
    except Unknown:
        return None
    return factors - {1} if is_whole and 0 not in factors else None


def _repeats_cells(op: ops.Resize, factor: int) -> bool:
    """Whether it gives each cell `factor` times. Floats hold a half exactly, but no third."""
    if op.alignment == "asymmetric":
        return op.rounding == "floor" or (op.rounding, factor) == ("round_prefer_floor", 2)
    is_rounded = op.rounding in ("round_prefer_floor", "round_prefer_ceil")
    return op.alignment in ("half_pixel", "pytorch_half_pixel") and is_rounded
