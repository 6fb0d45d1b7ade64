# forwards
# ruff: noqa
"""Lets a result that was worked out for some dynamic lengths serve for others of the same form.

If n + 2 gives n, then m + 2 gives m. A deep model repeats a few such forms in every layer.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from padtool._core.lengths import Dim, Length, Shape, Variable
from padtool._core.notes import Cause
from padtool._core.periodic import Periodic

Variables = tuple[Variable, ...]
_Entry = int | tuple[int, Periodic, int | None, bool, str]
Template = tuple[_Entry, ...]
"""Lengths that name each variable by its place in a list, and by its cause."""


def template_of(dims: Iterable[Dim], variables: Variables = ()) -> tuple[Template, Variables]:
    """Also gives the list, with the variables added that it lacked."""
    entries: list[_Entry] = []
    for dim in dims:
        if isinstance(dim, Length):
            if (variable := dim.variable) not in variables:
                variables += (variable,)
            place = variables.index(variable)
            entries.append((place, dim.formula, dim.least, dim.may_be_empty, variable.cause.text))
        else:
            entries.append(dim)
    return tuple(entries), variables


class Result(NamedTuple):
    """The lengths that a rule gives, in the variables of its operands."""

    template: Template
    new_variables: tuple[Cause, ...]
    """Those that the rule adds to the list. Each use gets its own."""

    @classmethod
    def of(cls, dims: Iterable[Dim], given: Variables) -> Result | None:
        """None if other variables in the place of the given ones could lead to another result."""
        template, variables = template_of(dims, given)
        # A product is tied to its factors, which a template does not show.
        if any(variable.factors for variable in variables):
            return None
        causes = tuple(variable.cause for variable in variables[len(given) :])
        # Any other cause may name the node.
        if not set(causes) <= {variable.cause for variable in given}:
            return None
        return cls(template, causes)

    def with_new(self, variables: Variables) -> Variables:
        """For a list as long as the given one."""
        return (
            variables + tuple(map(Variable, self.new_variables))
            if self.new_variables
            else variables
        )

    def lengths(self, variables: Variables) -> Shape:
        return filled(self.template, self.with_new(variables))


def filled(template: Template, variables: Variables) -> Shape:
    return tuple(
        [n if isinstance(n, int) else Length(variables[n[0]], n[1], n[2], n[3]) for n in template]
    )
