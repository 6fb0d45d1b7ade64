"""One axis of a site as a row of cells. The page draws it in SVG, and `sketch` in ASCII."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from padtool._core.geometry import Axis, AxisSize, Pair, summed_pads

Role = Literal["data", "pad", "border", "overhang", "cropped", "sliced", "unknown"]
"""A window operator's own `pad` and `cropped`, or another operator's `border` and `sliced`."""
Layer = tuple[Pair | None, str]
"""What a Pad adds to the axis, and a label for its fill."""
LEGEND = {
    "#": "input",
    "0": "pad",
    "x": "input that no window reads",
    "o": "pad that no window reads",
    "^": "tap",
    "~": "cells left out",
}
_LABELS = "  cells  ", "  first  ", "  last   "
_DETAILS = (2, 5, True), (1, 3, True), (2, 5, False), (1, 2, False), (0, 1, False)
"""Context, taps, and whether cells get brackets: from the clearest drawing to the narrowest."""


class Cell(NamedTuple):
    """What a cell of an axis is, and a label for the value that fills it."""

    role: Role
    fill: str = ""


@dataclass(frozen=True)
class Strip:
    """The cells of one axis, and the windows over them.

    Cell 0 is the first of the input, or of a transposed convolution's uncropped output.
    """

    runs: tuple[tuple[range, Cell], ...]
    """Later runs lie over earlier ones."""
    first: range = range(0)
    """The cells under the taps of the first window."""
    starts: range = range(0)
    """Where each window begins."""

    @property
    def last(self) -> range:
        if not self.starts:
            return self.first
        moved = self.starts[-1] - self.starts[0]
        return range(self.first.start + moved, self.first.stop + moved, self.first.step)

    def cell(self, at: int) -> Cell | None:
        return next((cell for cells, cell in reversed(self.runs) if at in cells), None)

    def is_skipped(self, at: int) -> bool:
        """Whether there are windows, and none has a tap on this cell."""
        if not self.starts:
            return False
        stride, dilation = self.starts.step, self.first.step
        offset, common = at - self.starts[0], math.gcd(stride, dilation)
        if offset % common:
            return True
        # Solves offset = window * stride + tap * dilation for the lowest tap that has a window.
        period = stride // common
        lowest = max(-((self.starts[-1] - at) // dilation), 0)
        tap = lowest + (offset // common * pow(dilation // common, -1, period) - lowest) % period
        return self.first.start + tap * dilation not in self.first or tap * dilation > offset


def pad_strip(size: int, layers: Iterable[Layer]) -> Strip:
    return Strip(tuple(_layered(size, layers)[0]))


def window_strip(
    axis: Axis, size: int, fill: str, layers: Sequence[Layer] = (), crop: Pair = (0, 0)
) -> Strip:
    """Lays out a window with the Pads in front, whose amounts are known, and the crop behind."""
    runs, padded = _layered(size, layers)
    length = padded.stop - padded.start
    axis = axis.resolved(length)
    span = axis.span(length)
    if axis.transposed:
        start, count = padded.start * axis.stride, length
        whole = range(start, start + axis.uncropped(length))
        runs = [(whole, Cell("data"))]
        runs += [(cells, Cell("sliced")) for cells in _ends(whole, summed_pads([span.pads, crop]))]
        runs += [(cells, Cell("cropped")) for cells in _ends(whole, span.pads)]
    else:
        whole = range(padded.start - span.begin, padded.stop + span.end)
        # A crop behind drops whole windows.
        start, count = whole.start + crop[0] * axis.stride, span.length - sum(crop)
        runs += [(cells, Cell("pad", fill)) for cells in _ends(whole, span.pads)]
        runs.append((range(whole.stop, padded.stop + axis.reach(length)), Cell("overhang")))
    return Strip(
        tuple(run for run in runs if run[0]),
        range(start, start + axis.extent, axis.dilation),
        range(start, start + count * axis.stride, axis.stride),
    )


def _ends(cells: range, amounts: Pair) -> tuple[range, range]:
    return range(cells.start, cells.start + amounts[0]), range(cells.stop - amounts[1], cells.stop)


def _layered(size: int, layers: Iterable[Layer]) -> tuple[list[tuple[range, Cell]], range]:
    """Gives the runs, and the cells that are left for the next operator."""
    cells = range(size)
    runs = [(cells, Cell("data"))]
    for pads, fill in layers:
        begin, end = pads or (1, 1)
        added = Cell("border", fill) if pads else Cell("unknown", "?")
        runs += [(part, Cell("sliced")) for part in _ends(cells, (-begin, -end))]
        cells = range(cells.start - begin, cells.stop + end)
        runs += [(part, added) for part in _ends(cells, (begin, end))]
    return [run for run in runs if run[0]], cells


def example_lengths(axis: Axis, size: AxisSize = None) -> tuple[int, int]:
    """Picks two lengths to draw for a dynamic one: whole strides, and the next that it can have."""
    if isinstance(size, int):
        return size, size
    whole = (max(2 * axis.extent, 20) // axis.stride + 1) * axis.stride
    possible = (length for length in itertools.count(whole) if size is None or length in size)
    return next(possible), next(possible)


def columns(strips: Iterable[Strip], context: int, taps: int) -> list[range]:
    """Picks the cells that these strips draw. A longer range stands for cells left out.

    Keeps every edge and the outer `taps` of both windows, with `context` cells around them.
    """
    edges: set[int] = set()
    for strip in strips:
        edges.update(at for cells, _ in strip.runs for at in (cells[0], cells[-1]))
        for window in (strip.first, strip.last):
            edges.update(window[:taps], window[-taps:])
    if not edges:
        return []
    low, high = min(edges), max(edges)
    near = {at + by for at in edges for by in range(-context, context + 1)}
    return list(_with_gaps(sorted(at for at in near if low <= at <= high), min(context + 2, 4)))


def _with_gaps(kept: Sequence[int], shortest_gap: int) -> Iterator[range]:
    following = kept[0]
    for at in kept:
        if at - following >= shortest_gap:
            yield range(following, at)
            following = at
        yield from (range(cell, cell + 1) for cell in range(following, at + 1))
        following = at + 1


def width_of(column: range) -> int:
    """Measures a column. len() refuses a range beyond 64 bits, which a file can ask for."""
    return column.stop - column.start


def sketch(strip: Strip, width: int) -> tuple[list[str], set[str]]:
    """Draws the cells with the first and the last window under them. Also gives its symbols."""
    for context, taps, is_wide in _DETAILS:
        rows = list(zip(*_parts(strip, columns([strip], context, taps), is_wide), strict=True))
        lines = [(label + "".join(row)).rstrip() for label, row in zip(_LABELS, rows, strict=True)]
        if len(lines[0]) <= width:
            break
    return lines, {"^", *(text.strip("[]") for text in rows[0])}


def _parts(strip: Strip, shown: Sequence[range], is_wide: bool) -> Iterator[list[str]]:
    for column in shown:
        at, is_gap = column.start, width_of(column) > 1
        if is_gap:
            text = f" ..{width_of(column)}.. " if is_wide else "~"
        else:
            cell = strip.cell(at)
            read, unread = ("#", "x") if cell and cell.role == "data" else ("0", "o")
            symbol = unread if strip.is_skipped(at) else read
            text = f"[{symbol}]" if is_wide else symbol
        yield [text, *(_mark(taps, at, is_gap, len(text)) for taps in (strip.first, strip.last))]


def _mark(taps: range, at: int, is_gap: bool, width: int) -> str:
    if not taps[0] <= at <= taps[-1]:
        return " " * width
    if is_gap:
        return "." * width
    if at not in taps or width == 1:
        return ("^" if at in taps else "-") * width
    return f"{' ' if at == taps[0] else '-'}^{' ' if at == taps[-1] else '-'}"
