"""Words the result of `reshape`."""

from __future__ import annotations

from collections.abc import Sequence

from padtool._core.notes import Note
from padtool._core.sizes import InputSizes
from padtool._core.words import counted
from padtool._report.axis_answers import note_text
from padtool._report.cards import Card, Overview, Status
from padtool._report.next_steps import NextStep, command
from padtool._transform.reshape.records import NamedSize, ReshapedPort, SizeChange


def reshaped_overview(
    ports: Sequence[ReshapedPort],
    changed: Sequence[SizeChange],
    sizes: Sequence[InputSizes],
    notes: Sequence[Note],
) -> Overview:
    rows = [[port.name, _text(port.before, "x"), _text(port.after, "x")] for port in ports]
    cards = [Card("Inputs and outputs", header=["name", "before", "after"], rows=rows)]
    if changed:
        rows = [[c.name, c.op, c.what, _text(c.before), _text(c.after)] for c in changed]
        cards.append(
            Card("Stored sizes", header=["name", "op", "what", "before", "after"], rows=rows)
        )
    remarks = [f"Lengths that work on axis {s.axis} of {s.input}: {s.sizes}." for s in sizes]
    if remarks or notes:
        cards.append(Card.saying([*remarks, *map(note_text, notes)]))
    count = counted(len(changed), "stored size")
    verdict = f"Reshaped and proved, with {count} changed" if changed else "Reshaped and proved"
    return Overview(Status(verdict, "good"), cards)


def after_reshape(output: str | None) -> list[NextStep]:
    if not output:
        return [NextStep("To write the new model, call save(path) on the result in Python.")]
    return [NextStep("To see its pads at the new size", command("inspect", output))]


def _text(size: NamedSize | None, between: str = ",") -> str:
    if size is None:
        return "?"
    return between.join("?" if length is None else str(length) for length in size) or "scalar"
