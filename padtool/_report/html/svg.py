"""Lays out the cells, windows and labels of a drawing. The template turns it into SVG."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from padtool._report.site_answers import pixels_text
from padtool._report.strip import Cell, Role, Strip, width_of

_PITCH, _CELL, _MARGIN = 26, 22, 6
_STRIP_GAP = 52
_OUTERMOST_FIRST: tuple[Role, ...] = ("unknown", "overhang", "pad", "cropped", "sliced", "border")
_CHART_WIDTH, _CHART_HEIGHT, _CHART_LEFT, _MOST_BARS = 320, 72, 46, 90


@dataclass
class Picture:
    """The paths and labels of one SVG image."""

    width: int
    height: int
    paths: dict[str, str] = field(default_factory=dict)
    """One path for each style, from back to front."""
    labels: list[tuple[float, float, str, str]] = field(default_factory=list)
    """The place, text and style of each."""

    def draw(self, style: str, path: str) -> None:
        self.paths[style] = self.paths.get(style, "") + path

    def box(
        self, style: str, x: float, y: float, width: float, height: float, text: str = ""
    ) -> None:
        if text:
            self.write(x + width / 2, y + height / 2, text)
        x, y, width, height = (round(number, 1) for number in (x, y, width, height))
        self.draw(style, f"M{x:g} {y:g}h{width:g}v{height:g}h{-width:g}z")

    def write(self, x: float, y: float, text: str, style: str = "fill") -> None:
        self.labels.append((round(x, 1), round(y, 1), text, style))

    def dot(self, style: str, x: float, y: float) -> None:
        self.draw(style, f"M{x:g} {y:g}h0")

    def cell(self, cell: Cell, is_skipped: bool, x: float, y: float) -> None:
        is_faded = is_skipped and cell.role in ("data", "pad", "border")
        self.box(f"{cell.role} unread" if is_faded else cell.role, x, y, _CELL, _CELL)
        if cell.fill:
            style = "fill long" if len(cell.fill) > 2 else "fill"
            self.write(x + _CELL / 2, y + _CELL / 2, cell.fill, style)
        if cell.role in ("cropped", "sliced"):
            self.draw("cross", f"M{x + 7:g} {y + 7:g}l8 8m0 -8l-8 8")


class Drawing(NamedTuple):
    """A picture that stands alone, with its title and a sentence on how to read it."""

    title: str
    picture: Picture
    explanation: str


class Ruler(NamedTuple):
    """The cells of an axis that are drawn, shared by two pictures so that they line up."""

    columns: Sequence[range]
    marked: Set[range]
    """Where the two models differ."""

    def places(self, gap: int) -> tuple[dict[range, int], int]:
        """Gives where each column begins, and the length of the whole."""
        widths = (_PITCH if width_of(column) == 1 else gap for column in self.columns)
        *starts, end = accumulate(widths, initial=_MARGIN)
        return dict(zip(self.columns, starts, strict=True)), end + _MARGIN - _PITCH + _CELL


def _taps(window: range, places: dict[range, int]) -> list[int]:
    return [x for column, x in places.items() if column.start in window and width_of(column) == 1]


def strip(cells: Strip, ruler: Ruler, is_open: bool) -> Picture:
    """Draws the first window above the cells, the last below. An open axis has no numbers."""
    places, width = ruler.places(_STRIP_GAP)
    top = 30 if cells.starts else _MARGIN
    picture = Picture(width, top + _CELL + (34 if cells.starts else 18))
    for column in sorted(ruler.marked, key=lambda column: column.start):
        wide = _PITCH if width_of(column) == 1 else _STRIP_GAP
        picture.box("mark", places[column] - 2, 1, wide, picture.height - 2)
    data = next((run for run, cell in cells.runs if cell.role == "data"), range(0))
    for column, x in places.items():
        if not (cell := cells.cell(column.start)):
            continue
        if width_of(column) > 1:
            middle = x + (_STRIP_GAP - _PITCH + _CELL) / 2
            for by in (-8, 0, 8):
                picture.dot("gap", middle + by, top + 16)
            if not is_open:
                picture.write(middle, top + 5, f"{width_of(column)}", "index")
            continue
        picture.cell(cell, cells.is_skipped(column.start), x, top)
        if column.start in (*data[:1], *data[-1:]) and not cells.starts and not is_open:
            picture.write(x + _CELL / 2, top + 32, f"{column.start}", "index")
    for name, window, y, away in (
        ("first", cells.first, top - 8, -13),
        ("last", cells.last, top + _CELL + 8, 14),
    ):
        if taps := [x + _CELL / 2 for x in _taps(window, places)]:
            picture.draw(f"{name} window", f"M{taps[0]:g} {y}H{taps[-1]:g}")
            for tap in taps:
                picture.dot(f"{name} tap", tap, y)
            # Each label runs towards the middle, and ends inside a short picture.
            edge = min(taps[0] - 5, width - 28) if name == "first" else max(taps[-1] + 5, 28)
            picture.write(edge, y + away, name, f"{name} name")
    return picture


def plane(down: Strip, along: Strip, rows: Ruler, columns: Ruler) -> Picture:
    """Draws both axes at once, with the first and the last window on the cells."""
    (ys, height), (xs, width) = rows.places(_PITCH), columns.places(_PITCH)
    picture = Picture(width, height)
    for column, x in xs.items():
        if column in columns.marked:
            picture.box("mark", x - 2, _MARGIN - 2, _PITCH, height - 2 * _MARGIN + 4)
    for row, y in ys.items():
        if row in rows.marked:
            picture.box("mark", _MARGIN - 2, y - 2, width - 2 * _MARGIN + 4, _PITCH)
    across = [(x, c, along.cell(c.start), along.is_skipped(c.start)) for c, x in xs.items()]
    for row, y in ys.items():
        vertical, is_row_skipped = down.cell(row.start), down.is_skipped(row.start)
        for x, column, horizontal, is_skipped in across:
            if not vertical or not horizontal:
                continue
            if width_of(row) > 1 or width_of(column) > 1:
                picture.dot("gap", x + _CELL / 2, y + _CELL / 2)
            else:
                picture.cell(_crossing(vertical, horizontal), is_skipped or is_row_skipped, x, y)
    for name, tall, wide in (("last", down.last, along.last), ("first", down.first, along.first)):
        tops, lefts = _taps(tall, ys), _taps(wide, xs)
        if tops and lefts:
            size = lefts[-1] - lefts[0] + _PITCH, tops[-1] - tops[0] + _PITCH
            picture.box(f"{name} window", lefts[0] - 2, tops[0] - 2, *size)
            for y in tops:
                for x in lefts:
                    picture.box(f"{name} under", x, y, _CELL, _CELL)
    return picture


def _crossing(a: Cell, b: Cell) -> Cell:
    for role in _OUTERMOST_FIRST:
        if a.role == b.role == role and a != b:
            return Cell(role)
        if role in (a.role, b.role):
            return a if a.role == role else b
    return a


def chart(series: Sequence[Sequence[float | None]]) -> Picture | None:
    """Draws a bar for each site and model. If there are too many, each is the largest of a few."""
    known = [pixels for drifts in series for pixels in drifts if pixels]
    if not known:
        return None
    low, high = min(*known, 0), max(*known, 0)
    picture = Picture(_CHART_WIDTH, _CHART_HEIGHT + 16)
    scale = _CHART_HEIGHT / (high - low)
    zero = round(8 + high * scale, 1)
    few = -(-len(series[0]) // _MOST_BARS)
    starts = range(0, len(series[0]), few)
    pitch = min((_CHART_WIDTH - _CHART_LEFT) / len(starts), 40)
    right = round(_CHART_LEFT + pitch * len(starts))
    for pixels in dict.fromkeys((0, low, high)):
        y = round(zero - pixels * scale, 1)
        if not pixels or abs(y - zero) > 11:
            picture.draw("level" if pixels else "zero", f"M{_CHART_LEFT} {y:g}H{right}")
            picture.write(_CHART_LEFT - 6, y, pixels_text(pixels), "scale")
    width = pitch * 0.76 / len(series)
    for place, start in enumerate(starts):
        for at, drifts in enumerate(series):
            x = round(_CHART_LEFT + (place + 0.12) * pitch + at * width, 1)
            found = [pixels for pixels in drifts[start : start + few] if pixels is not None]
            if found:
                picture.box(f"bar side{at}", x, zero, width, -max(found, key=abs) * scale)
            else:
                picture.dot("gap", round(x + width / 2, 1), zero)
    return picture
