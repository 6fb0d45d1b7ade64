"""What `verify` returns."""

from __future__ import annotations

from dataclasses import dataclass, field

from padtool._core.words import counted
from padtool._proof.records import Answer, OutputError, Remark, error_text
from padtool._report.json import Json, json_report
from padtool._report.notebook import table, tables_html


@dataclass(frozen=True)
class Verdict:
    """The result of `verify`: what differs, what could not be compared, and what was."""

    differences: list[Remark]
    unchecked: list[Remark]
    checked: list[str]
    outputs: list[OutputError]
    compared: int
    """The number of sites."""
    shapes: dict[str, tuple[int | None, ...]]
    """The input shapes for which alone the verdict holds."""
    suggestions: list[str] = field(default_factory=list)
    """For a copy in another precision, flags with each of which the two are equal."""
    answer: Answer = "equal"
    """It is "undecided" if nothing differs and nothing shows that the two are equal."""

    @property
    def equal(self) -> bool:
        return self.answer == "equal"

    def __bool__(self) -> bool:
        return self.equal

    def to_dict(self) -> dict[str, Json]:
        return json_report(equal=self.equal, **vars(self))

    def _repr_html_(self) -> str:
        titles = {"equal": "No difference", "undecided": "Undecided"}
        return tables_html(
            titles.get(self.answer) or counted(len(self.differences), "difference"),
            table("different message", self.differences, lambda r: [r.name, r.message]),
            table("unchecked message", self.unchecked, lambda r: [r.name, r.message]),
            table("checked", self.checked, lambda text: [text]),
            table("output max_abs_error", self.outputs, lambda o: [o.name, error_text(o)]),
        )
