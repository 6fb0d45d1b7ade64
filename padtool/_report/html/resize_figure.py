"""Draws which input cells the first output cells of a Resize sample."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.rules.resize import place_of, resized_axes, sampled
from padtool._core.errors import Unknown
from padtool._core.lengths import Dim
from padtool._graph.graph import Node
from padtool._graph.operators import PLAIN_ALIGNMENTS, Resize
from padtool._report.html.svg import Drawing, Picture

_WIDTH, _LEFT, _MOST_OUTPUTS, _MOST_INPUTS, _MOST_AXES = 320, 50, 8, 12, 8
_EXAMPLE_LENGTH = 16
_LINES = "Lines join the first output cells to the cells they read."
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

    op: Resize
    axes: tuple[tuple[int, ResizedAxis], ...]
    """With their numbers. Empty if padtool cannot tell which cells are sampled."""

    @property
    def title(self) -> str:
        op = self.op
        rounding = f" and {op.rounding}" if op.mode == "nearest" and op.rounding else ""
        return f"{op.mode} with {op.alignment}{rounding}"

    def drawings(self) -> Iterator[Drawing]:
        """Draws each axis. Those of equal lengths share a drawing."""
        numbers: dict[ResizedAxis, list[str]] = {}
        for at, axis in self.axes:
            numbers.setdefault(axis, []).append(str(at))
        for axis, found in numbers.items():
            name = f"Axes {' and '.join(found)}" if found[1:] else f"Axis {found[0]}"
            example = "dynamic, for example " if axis.is_example else ""
            picture = _picture(self.op, axis)
            text = f"{_HOW[self.op.mode]} {_LINES}"
            if "data unread" in picture.paths:
                text += " None of them reads a dotted cell."
            yield Drawing(f"{name}: {example}{axis.before} to {axis.after} cells", picture, text)


def sampling_of(analysis: Analysis, node: Node) -> Sampling:
    op = node.op
    assert isinstance(op, Resize)
    is_plain = op.alignment in PLAIN_ALIGNMENTS and op.mode in _HOW
    if is_plain and not op.antialias and not op.keeps_aspect_ratio:
        with suppress(Unknown):
            return Sampling(op, tuple(_resized_axes(analysis, node, op))[:_MOST_AXES])
    return Sampling(op, ())


def _resized_axes(analysis: Analysis, node: Node, op: Resize) -> Iterator[tuple[int, ResizedAxis]]:
    x = analysis.values.operands(node)
    numbers = () if x.cells(op.sizes) else x.numbers(op.scales)
    if not all(0 < number < math.inf for number in numbers):
        return
    scales = dict(zip(resized_axes(op, x), map(Fraction, numbers), strict=False))
    lengths = zip(x[0].with_rank(op.rank), analysis.values[node.output].dims, strict=True)
    for at, (before, after) in enumerate(lengths):
        scale = scales.get(at) or _ratio(before, after)
        if not scale or scale == 1:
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


def _pitch(op: Resize, axis: ResizedAxis) -> Fraction:
    """Measures the distance between two output cells, in input cells."""
    if op.alignment == "align_corners":
        return Fraction(axis.before - 1, max(axis.after - 1, 1))
    # A single cell is then taken from the very start.
    is_single = op.alignment == "pytorch_half_pixel" and axis.after == 1
    return Fraction(1) if is_single else 1 / axis.scale


def sampled_cells(op: Resize, axis: ResizedAxis, cell: int) -> list[int]:
    first, last = sampled(op, _pitch(op, axis), cell)
    return sorted({min(max(at, 0), axis.before - 1) for at in range(first, last + 1)})


def _picture(op: Resize, axis: ResizedAxis) -> Picture:
    count = min(axis.after, _MOST_OUTPUTS, max(math.floor(_MOST_OUTPUTS * axis.scale), 2))
    reads = [sampled_cells(op, axis, cell) for cell in range(count)]
    read = {at for cells in reads for at in cells}
    inputs = list(range(max(read) + 1)) if max(read) < _MOST_INPUTS else sorted(read)
    picture = Picture(_WIDTH, 116)

    def row(cells: list[int], styles: list[str], y: int) -> dict[int, float]:
        """Draws a row of cells, and gives the middle of each."""
        pitch, middles = (_WIDTH - _LEFT) / len(cells), {}
        for place, (at, style) in enumerate(zip(cells, styles, strict=True)):
            picture.box(style, _LEFT + place * pitch, y, pitch - 3, 22, str(at))
            middles[at] = round(_LEFT + (place + 0.5) * pitch - 1.5, 1)
        return middles

    tops = row(inputs, ["data" if at in read else "data unread" for at in inputs], 2)
    bottoms = row(list(range(count)), ["under last"] * count, 72)
    for cell, cells in enumerate(reads):
        for at in cells:
            picture.draw("sample", f"M{tops[at]:g} 24L{bottoms[cell]:g} 72")
        place = round(float(place_of(op, _pitch(op, axis), cell)), 2)
        picture.write(bottoms[cell], 106, f"{place:g}", "place")
    for y, text in ((13, "input"), (83, "output"), (106, "lies at")):
        picture.write(_LEFT - 6, y, text, "scale")
    return picture
