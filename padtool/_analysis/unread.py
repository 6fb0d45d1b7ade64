"""Tells where one of padtool's limits, and not the model, leaves a tensor's numbers unknown."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from padtool._core.lengths import Length, unknown
from padtool._core.limits import MOST_CONSTANT_CELLS
from padtool._core.notes import LimitCause, Note
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Operands, Values
from padtool._graph.values import Array, RunTimeFloat, Value, is_short

LONG_CONSTANT = LimitCause(
    f"a size or an amount comes from a constant of more than {MOST_CONSTANT_CELLS} cells, "
    "the most that padtool reads"
)


class Unread(Value):
    """A tensor whose numbers would be known but for the limit that `cause` names."""

    __slots__ = ()

    def content(self) -> Array:
        cells = super().content()
        return np.array([unknown(self.cause, None) for _ in cells.flat]).reshape(cells.shape)


def limit_on(tensor: Tensor | None, value: Value) -> LimitCause | None:
    """The limit because of which some of its numbers are not known."""
    if value.data is not None:
        cells = value.data.flat if value.data.dtype == object else ()
        return first_limit(cell.cause for cell in cells if isinstance(cell, Length | RunTimeFloat))
    if isinstance(value, Unread):
        return first_limit([value.cause])
    if tensor is None or value.shape is None:
        return None
    maker = tensor.producer
    is_constant = isinstance(maker.op, ops.Constant) if maker else tensor.is_stored
    return LONG_CONSTANT if is_constant and not is_short(value.shape) else None


def limit_on_all(x: Operands, otherwise: LimitCause | None = None) -> LimitCause | None:
    """The limit on an input, or `otherwise`. None if only a run gives one of the inputs anyway."""
    found = None
    for tensor, value in zip(x.node.inputs, x.inputs, strict=True):
        if tensor and value.data is None:
            if not (limit := limit_on(tensor, value)):
                return None
            found = found or limit
    return found or otherwise


def limit_on_any(tensors: Iterable[Tensor | None], values: Values) -> LimitCause | None:
    return first_limit(limit_on(tensor, values[tensor]) for tensor in tensors)


def unread_amounts(node: Node, values: Values, whose: str) -> Note | None:
    """The reason for a Pad, or the like, whose amounts or axes lie behind a limit."""
    if limit := limit_on_any(node.inputs[1:], values):
        return limit.with_remedy(f"padtool cannot work out {whose}: {limit}.")
    return None


def first_limit(causes: Iterable[object]) -> LimitCause | None:
    return next((cause for cause in causes if isinstance(cause, LimitCause)), None)
