"""Draws which input cells the first output cells of a Resize sample."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.shapes import resized_axes
from padtool._core.lengths import Dim
from padtool._graph.graph import Node
from padtool._graph.operators import PLAIN_ALIGNMENTS, Resize
from padtool._graph.values import RULE_FAILURES
from padtool._report.html.svg import Drawing, Label, Picture

_WIDTH, _LEFT, _MOST_OUTPUTS, _MOST_INPUTS, _MOST_AXES = 320, 50, 8, 12, 8
_EXAMPLE_LENGTH = 16
_HALF = Fraction(1, 2)
_HOW = {
    "nearest": "Each output cell copies the input cell nearest to its position, after rounding.",
    "linear": "Each output cell blends the two input cells around its position.",
    "cubic": "Each output cell blends the four input cells around its position.",
}


class ResizedAxis(NamedTuple):
    """One axis whose length a Resize changes."""

    before: int
    after: int
    scale: Fraction
    """As the file gives it: 5 cells times 1.5 are 7, and are still sampled by 1.5."""
    is_example: bool


class Sampling(NamedTuple):
    """All that the drawings of a Resize depend on, so that equal Resizes share them."""

    mode: str
    alignment: str
    rounding: str | None
    axes: tuple[tuple[int, ResizedAxis], ...]
    """With their numbers. Empty if padtool cannot tell which cells are sampled."""

    @property
    def title(self) -> str:
        rounding = f" and {self.rounding}" if self.rounding else ""
        return f"{self.mode} with {self.alignment}{rounding}"


def sampling_of(analysis: Analysis, node: Node) -> Sampling:
    op = node.op
    assert isinstance(op, Resize)
    is_plain = op.alignment in PLAIN_ALIGNMENTS and op.mode in _HOW
    axes: tuple[tuple[int, ResizedAxis], ...] = ()
    if is_plain and not op.antialias and not op.keeps_aspect_ratio:
        try:
            axes = tuple(_resized_axes(analysis, node, op))[:_MOST_AXES]
        except RULE_FAILURES:
            axes = ()
    return Sampling(op.mode, op.alignment, op.rounding if op.mode == "nearest" else None, axes)


def _resized_axes(analysis: Analysis, node: Node, op: Resize) -> Iterator[tuple[int, ResizedAxis]]:
    x = analysis.values.operands(node)
    numbers = () if x.cells(op.sizes) else x.numbers(op.scales)
    scales = dict(zip(resized_axes(op, x), map(Fraction, numbers), strict=False))
    lengths = zip(x[0].with_rank(op.rank), analysis.values[node.output].dims, strict=True)
    for at, (before, after) in enumerate(lengths):
        scale = scales.get(at) or _ratio(before, after)
        if scale is None or scale == 1 or scale < 0:
            continue
        if isinstance(before, int) and isinstance(after, int):
            axis = ResizedAxis(before, after, scale, False)
        else:
            length = _EXAMPLE_LENGTH * math.ceil(1 / scale)
            axis = ResizedAxis(length, math.floor(length * scale), scale, True)
        if axis.before > 0 and axis.after > 0:
            yield at, axis


def _ratio(before: Dim, after: Dim) -> Fraction | None:
    if isinstance(before, int) and isinstance(after, int):
        return Fraction(after, before) if before else None
    return next((Fraction(n) for n in range(1, 9) if before * n == after), None)


def position(sampling: Sampling, axis: ResizedAxis, cell: int) -> Fraction:
    """Where an output cell lies in the input, whose first cell is at 0."""
    if sampling.alignment == "asymmetric":
        return cell / axis.scale
    if sampling.alignment == "align_corners":
        return Fraction(cell * (axis.before - 1), max(axis.after - 1, 1))
    if sampling.alignment == "pytorch_half_pixel" and axis.after == 1:
        return Fraction(0)
    return (cell + _HALF) / axis.scale - _HALF


def sampled_cells(sampling: Sampling, axis: ResizedAxis, cell: int) -> list[int]:
    place = position(sampling, axis, cell)
    low, high = math.floor(place), math.ceil(place)
    if sampling.mode == "nearest":
        low = high = {
            "floor": low,
            "ceil": high,
            "round_prefer_floor": math.ceil(place - _HALF),
            "round_prefer_ceil": math.floor(place + _HALF),
        }[sampling.rounding or ("floor" if axis.scale > 1 else "ceil")]
    elif sampling.mode == "cubic" and low < high:
        low, high = low - 1, high + 1
    return sorted({min(max(at, 0), axis.before - 1) for at in range(low, high + 1)})


def drawings(sampling: Sampling) -> Iterator[Drawing]:
    """Axes of equal lengths share a drawing."""
    numbers: dict[ResizedAxis, list[str]] = {}
    for at, axis in sampling.axes:
        numbers.setdefault(axis, []).append(str(at))
    for axis, found in numbers.items():
        name = f"Axes {' and '.join(found)}" if found[1:] else f"Axis {found[0]}"
        example = "dynamic, for example " if axis.is_example else ""
        picture = _picture(sampling, axis)
        text = f"{_HOW[sampling.mode]} Lines join the first output cells to the cells they read."
        if "data unread" in picture.paths:
            text += " None of them reads a dotted cell."
        yield Drawing(f"{name}: {example}{axis.before} to {axis.after} cells", picture, text)


def _picture(sampling: Sampling, axis: ResizedAxis) -> Picture:
    count = min(axis.after, _MOST_OUTPUTS, max(math.floor(_MOST_OUTPUTS * axis.scale), 2))
    reads = [sampled_cells(sampling, axis, cell) for cell in range(count)]
    read = {at for cells in reads for at in cells}
    inputs = list(range(max(read) + 1)) if max(read) < _MOST_INPUTS else sorted(read)
    picture = Picture(_WIDTH, 116)

    def row(cells: list[int], styles: list[str], y: int) -> dict[int, float]:
        """Gives the middle of each cell."""
        pitch, middles = (_WIDTH - _LEFT) / len(cells), {}
        for place, (at, style) in enumerate(zip(cells, styles, strict=True)):
            picture.box(style, round(_LEFT + place * pitch, 1), y, round(pitch - 3, 1), 22)
            middles[at] = round(_LEFT + (place + 0.5) * pitch - 1.5, 1)
            picture.labels.append(Label(middles[at], y + 11, str(at), "fill"))
        return middles

    tops = row(inputs, ["data" if at in read else "data unread" for at in inputs], 2)
    bottoms = row(list(range(count)), ["under last"] * count, 72)
    for cell, cells in enumerate(reads):
        for at in cells:
            picture.draw("sample", f"M{tops[at]:g} 24L{bottoms[cell]:g} 72")
        place = round(float(position(sampling, axis, cell)), 2)
        picture.labels.append(Label(bottoms[cell], 106, f"{place:g}", "place"))
    for y, text in ((13, "input"), (83, "output"), (106, "lies at")):
        picture.labels.append(Label(_LEFT - 6, y, text, "scale"))
    return picture
