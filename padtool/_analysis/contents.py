"""Numbers the contents of short tensors, so that equal shape arithmetic can be recognised."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from padtool._core.lengths import Length, Variable
from padtool._core.notes import Cause
from padtool._core.templates import Result, Variables, filled, template_of
from padtool._graph.graph import Tensor
from padtool._graph.operands import Values
from padtool._graph.values import Value

_NO_LENGTH = Cause("")


class Content(NamedTuple):
    """Tensors with the same number hold the same, apart from their variables."""

    number: int
    variables: Variables
    like: Value
    """One of those tensors."""
    cells: Result | None = None
    """How to build it, where `like` has other variables."""


class NumberedValues(Values):
    """Builds repeated shape arithmetic only when asked: most of it just feeds the next node."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers: dict[Hashable, int] = {}
        self._contents: dict[Value, Content] = {}
        self._unbuilt: dict[Tensor | None, Content] = {}

    def __missing__(self, tensor: Tensor | None) -> Value:
        content = self._unbuilt.get(tensor)
        if not content or not content.cells:
            return super().__missing__(tensor)
        like, cells = content.like, filled(content.cells.template, content.variables)
        data = np.fromiter(cells, object, len(cells)).reshape(np.shape(like.content()))
        value = self[tensor] = Value(like.dtype, like.shape, data)
        self._contents[value] = content
        return value

    def set_content(self, tensor: Tensor | None, content: Content) -> None:
        self._unbuilt[tensor] = content
        self.pop(tensor, None)

    def content(self, tensor: Tensor | None) -> Content | None:
        """None if it is not known."""
        if tensor not in self and tensor in self._unbuilt:
            return self._unbuilt[tensor]
        value = self[tensor]
        if value.data is None:
            return None
        return self._contents.get(value) or self._contents.setdefault(value, self._content(value))

    def for_any_variables(self, value: Value, variables: Variables) -> Content | None:
        """For the dynamic lengths that a node computed from operands in these variables."""
        if value.data is None or value.constant is not None or not _holds_integers(value):
            return None
        cells = Result.of(value.data.flat, variables)
        return cells and Content(self._number(value, cells.template), variables, value, cells)

    def _content(self, value: Value) -> Content:
        if (constant := value.constant) is not None:
            return Content(self._number(value, (constant.dtype, constant.tobytes())), (), value)
        if _holds_integers(value):
            template, variables = template_of(value.content().flat)
            return Content(self._number(value, template), variables, value)
        # Two floats that only a run gives can look alike and still differ.
        return Content(self._number(value, value), (Variable(_NO_LENGTH),), value)

    def _number(self, like: Value, cells: Hashable) -> int:
        return self._numbers.setdefault((like.dtype, like.shape, cells), len(self._numbers))


def _holds_integers(value: Value) -> bool:
    return all(isinstance(cell, int | Length) for cell in value.content().flat)
