"""Tells whether the sizes of an operator's inputs rule out every run of it."""

from __future__ import annotations

import math
from collections import Counter

from padtool._analysis import shapes
from padtool._core.geometry import contradict
from padtool._core.lengths import Length, Misfit, Shape, fixed
from padtool._graph import operators as ops
from padtool._graph.operands import Operands
from padtool._graph.values import RULE_FAILURES


def is_misfit(x: Operands) -> bool:
    """Whether the lengths that are known rule out every run of this node."""
    try:
        return _loses_cells(x, shapes.output_shapes(x))
    except Misfit:
        return True
    except RULE_FAILURES:
        return False


def _loses_cells(x: Operands, outputs: list[Shape]) -> bool:
    """The shape rules give an answer for these operators without checking it."""
    match op := x.node.op:
        case ops.Stack():
            return any(
                contradict(x[0].size or (), part.size or ()) for part in x.given() if part.size
            )
        case ops.Reshape() | ops.Squeeze() | ops.Split() | ops.DepthToSpace():
            cells, dynamic = _cells(x[op.data if isinstance(op, ops.Split) else 0].dims)
            parts = list(map(_cells, outputs))
            is_comparable = all(others == dynamic for _, others in parts)
            return is_comparable and cells != sum(count for count, _ in parts)
        case ops.SpaceToBatch() if not op.is_inverse:
            amounts, blocks = x[2].content().tolist(), x.integers(ops.Input(1))
            axes = zip(fixed(x[0].dims[1 : len(blocks) + 1]), amounts, blocks, strict=True)
            return any((length + sum(fixed(pair))) % block for length, pair, block in axes)
    return False


def _cells(shape: Shape) -> tuple[int, Counter[Length]]:
    """The product of the fixed lengths, and the dynamic ones."""
    dynamic = Counter(dim for dim in shape if isinstance(dim, Length))
    return math.prod(dim for dim in shape if isinstance(dim, int)), dynamic
