"""Says in words what `field` has found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from padtool._analysis.axes.records import AxisDetails, AxisField, InputSizes
from padtool._core.words import counted, listed

_MOST_BLOCKERS_SHOWN = 5
MOST_AXES_SHOWN = 32
"""As columns of the table of layers, and in drawings. The JSON has them all."""


class Answer(NamedTuple):
    """For one axis."""

    heading: str
    text: str
    blockers: list[str]


def headline(axes: Sequence[AxisDetails]) -> str:
    if not axes:
        return "No window slides along an axis of the input"
    if any(axis.figures.blocked_by for axis in axes):
        return "Tiles of this model cannot be exact"
    if fields := [str(axis.figures.field) for axis in axes if axis.figures.field]:
        inputs = {axis.figures.input for axis in axes}
        size = "x".join(fields) if len(inputs) == 1 else f"up to {max(fields, key=int)}"
        return f"One output cell sees {size} input cells"
    return "No output keeps an axis of the input"


def answers(axes: Sequence[AxisDetails]) -> list[Answer]:
    return [
        Answer(
            f"{axis.title.title()}: axis {axis.figures.axis} of {axis.figures.input}",
            " ".join([_sizes_text(axis), *_field_sentences(axis)]),
            list(_blockers(axis.figures)),
        )
        for axis in axes
    ]


def sizes_note(axis: InputSizes) -> str:
    return f"{axis.name.title()}s of {axis.input} that work: {axis.sizes}."


def _sizes_text(axis: AxisDetails) -> str:
    if axis.is_fixed:
        return f"The file fixes the {axis.title} at {axis.length}."
    if axis.figures.sizes:
        return f"{axis.title.title()}s that work: {axis.figures.sizes}."
    if axis.sizes_depend_on:
        return (
            f"Which {axis.title}s work depends on {axis.sizes_depend_on}, so padtool cannot tell."
        )
    return f"padtool finds no {axis.title} that works."


def _field_sentences(axis: AxisDetails) -> Iterator[str]:
    figures = axis.figures
    if figures.blocked_by:
        yield "Tiles of this model cannot be exact, because of:"
        return
    if figures.context is None or figures.halo is None:
        yield "No output keeps this axis, so there is nothing to stitch tiles from."
        return
    yield f"One output cell sees {counted(figures.field or 0, 'cell')}."
    before, after = figures.halo
    if before == after:
        overlap = f"{counted(before, 'cell')} of overlap on each side" if before else "no overlap"
    else:
        overlap = f"{counted(before, 'cell')} of overlap before and {after} after"
    cut = "anywhere" if figures.grid == 1 else f"on multiples of {figures.grid}"
    yield f"Tiles need {overlap}, cut {cut}."
    if axis.title == "length":
        ahead = figures.context[1]
        yield f"It looks {counted(ahead, 'cell')} ahead." if ahead else "It does not look ahead."
    if scales := [
        f"{o.name} by {Fraction(*o.scale)}" for o in figures.outputs if o.scale != (1, 1)
    ]:
        yield f"It scales {listed(scales)}."


def _blockers(figures: AxisField) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for blocker in figures.blocked_by:
        names.setdefault(blocker.reason, []).append(blocker.name)
    for reason, found in names.items():
        more = len(found) - _MOST_BLOCKERS_SHOWN
        shown = found[:_MOST_BLOCKERS_SHOWN] + [f"{more} more"] * (more > 0)
        yield f"{listed(shown)}: {reason}"


def table_title(axes: Sequence[AxisDetails], title: str) -> str:
    if len(axes) <= MOST_AXES_SHOWN:
        return title
    return f"{title}, for the first {MOST_AXES_SHOWN} axes (--json has all)"


def layer_table(axes: Sequence[AxisDetails]) -> tuple[list[str], list[list[str]]]:
    """The header, and a row for each site."""
    axes = axes[:MOST_AXES_SHOWN]
    rows: dict[tuple[str, int], list[str]] = {}
    for column, axis in enumerate(axes):
        seen: dict[str, int] = {}
        for layer in axis.figures.layers:
            # Names may repeat.
            seen[layer.name] = count = seen.get(layer.name, 0) + 1
            rows.setdefault((layer.name, count), ["-"] * len(axes))[column] = str(layer.field)
    is_plain = len({axis.title for axis in axes}) == len(axes)
    titles = [a.title if is_plain else f"{a.figures.input}[{a.figures.axis}]" for a in axes]
    numbered = enumerate(rows.items(), start=1)
    return ["#", "name", *titles], [[str(at), name, *row] for at, ((name, _), row) in numbered]
