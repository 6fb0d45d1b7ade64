"""Explains a site's drawing: each colour and each mark that it has, and no other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from padtool._report.html.figure import Figure
from padtool._report.html.site_view import SiteView

_COLOURS = {
    "data": "input cell",
    "pad": "the operator's own pad",
    "border": "added by a Pad",
    "overhang": "overhang of ceil_mode",
    "cropped": "cropped by the operator",
    "sliced": "cut off by a Slice or Pad",
    "unknown": "not known",
    "data unread": "input that no window reads",
    "pad unread": "pad that no window reads",
    "border unread": "a Pad's cell that no window reads",
    "mark": "differs between the sides",
}
_TRANSPOSED_COLOURS = _COLOURS | {"data": "output cell", "data unread": "output of the bias alone"}
_FILLS = {
    "R": "R is reflect: the pad mirrors the input without its edge cell, as in c b | a b c.",
    "S": "S is symmetric: the pad mirrors the input with its edge cell, as in b a | a b c.",
    "E": "E is edge: the pad repeats the edge cell, as in a a | a b c.",
    "W": "W is wrap: the pad repeats the other end of the input, as in b c | a b c.",
    "\N{EMPTY SET}": "\N{EMPTY SET} is a cell that the pool leaves out of its average.",
    "-\N{INFINITY}": "-\N{INFINITY} is a cell that never wins the maximum.",
    "v": "v is a value that is too long for the cell, or given at run time. The facts name it.",
    "?": "? stands for a number of cells that is not known.",
}


def colours(views: Sequence[SiteView | None], figures: Sequence[Figure]) -> dict[str, str]:
    shapes = {shape for figure in figures for shape in figure.shapes()}
    known = _TRANSPOSED_COLOURS if _is_transposed(views) else _COLOURS
    found = {shape: text for shape, text in known.items() if shape in shapes}
    framed = "what the {} input cell writes to" if _is_transposed(views) else "the {} window"
    for name in ("first", "last"):
        if any(figure.plane and f"{name} window" in figure.plane.paths for figure in figures):
            found[f"{name} window"] = f"frame around {framed.format(name)}"
            found[f"{name} under"] = "its cells"
    return found


def sentences(views: Sequence[SiteView | None], figures: Sequence[Figure]) -> Iterator[str]:
    shapes = {shape for figure in figures for shape in figure.shapes()}
    if _is_transposed(views):
        yield (
            "A transposed convolution is drawn on its output. The dots mark the cells that the "
            "first and the last input cell write to. Its pads crop the output."
        )
    elif "first tap" in shapes:
        yield "The dots mark the cells that the first and the last window read."
    windows = [view.window for view in views if view and view.window and view.examples]
    if any(axis.dilation > 1 and axis.kernel > 1 for window in windows for axis in window.axes):
        yield "The window is dilated: it skips the cells between its dots."
    if "overhang" in shapes:
        yield "ceil_mode keeps a last window that hangs over the end. It ignores the cells there."
    if "gap" in shapes:
        yield "Three small dots stand for cells that are not drawn; any number above counts them."
    yield from _fill_sentences(figures)


def _fill_sentences(figures: Sequence[Figure]) -> Iterator[str]:
    labels = (label for f in figures for _, strip in f.strips for label in strip.labels)
    fills = {label.text for label in labels if label.style.startswith("fill")}
    yield from (text for fill, text in _FILLS.items() if fill in fills)
    if numbers := fills - _FILLS.keys():
        yield "A number in a cell is the value that fills it."
    if any(number.lstrip("-").isdecimal() for number in numbers - {"0"}):
        yield "In a quantised model that is the stored integer, and the zero point means 0."


def _is_transposed(views: Sequence[SiteView | None]) -> bool:
    return any(view and view.kind == "conv_transpose" and view.examples for view in views)
