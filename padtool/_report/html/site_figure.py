"""Chooses what to draw of a site, marks where two models differ, and explains the marks used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from padtool._analysis.fills import NO_FILL, CopiedFill, Fill, FixedFill
from padtool._report.html import svg
from padtool._report.html.site_table import SiteView
from padtool._report.site_answers import axis_names
from padtool._report.strip import Strip, columns, pad_strip, window_strip

_DETAILS = (2, 4), (1, 3), (1, 2), (0, 2)
"""Context and taps, from the fullest drawing to the shortest."""
_MOST_COLUMNS = 22
_ANY_LENGTH = 12
_MOST_AXES = 8
_LONGEST_LABEL = 4
_MODE_LABELS = {"reflect": "R", "symmetric": "S", "edge": "E", "wrap": "W"}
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


class _DrawnAxis(NamedTuple):
    """One axis, drawn at its size or at two examples of a dynamic one."""

    name: str
    length: int | None
    strips: tuple[tuple[int, Strip], ...]


@dataclass
class Figure:
    """The pictures of one site in one model: two axes as a plane, and each axis as a strip."""

    plane: svg.Picture | None = None
    strips: list[tuple[str, svg.Picture]] = field(default_factory=list)
    """Each with its caption."""
    remark: str = ""


def comparison(views: Sequence[SiteView | None]) -> dict[str, object]:
    """Gives a site's figure and facts in each model, with the legend that they share."""
    drawn, facts = _figures(views), [view.facts() if view else {} for view in views]
    names = dict.fromkeys(name for found in facts for name in found)
    texts = {name: {found.get(name) for found in facts if found} for name in names}
    listed = [
        [(n, found.get(n) or "none", len(texts[n]) > 1) for n in names if found and any(texts[n])]
        for found in facts
    ]
    shapes = {shape for figure in drawn for _, strip in figure.strips for shape in strip.paths}
    is_transposed = any(view and view.kind == "conv_transpose" and view.examples for view in views)
    colours = _TRANSPOSED_COLOURS if is_transposed else _COLOURS
    legend = {shape: text for shape, text in colours.items() if shape in shapes}
    for name in ("first", "last"):
        if any(figure.plane and f"{name} window" in figure.plane.paths for figure in drawn):
            framed = (
                f"what the {name} input cell writes to" if is_transposed else f"the {name} window"
            )
            legend |= {f"{name} window": f"frame around {framed}", f"{name} under": "its cells"}
    explanation = [*_marks_explained(views, shapes, is_transposed), *_fills_explained(drawn)]
    return {"views": zip(drawn, listed, strict=True), "legend": legend, "explanation": explanation}


def _figures(views: Sequence[SiteView | None]) -> list[Figure]:
    """Draws each view. Those with equally many axes share their columns, so that cells line up."""
    axes = [list(_drawn_axes(view)) if view else [] for view in views]
    if len({tuple(len(axis.strips) for axis in found) for found in axes}) > 1:
        return [figure for view in views for figure in _figures([view])]
    drawn = [Figure(remark=_remark(view)) for view in views]
    alike: dict[object, list[tuple[_DrawnAxis, ...]]] = {}
    for across in zip(*axes, strict=True):
        alike.setdefault(tuple(axis[1:] for axis in across), []).append(across)
    for same in alike.values():
        examples = [[strip for _, strip in axis.strips] for axis in same[0]]
        for example, strips in enumerate(zip(*examples, strict=True)):
            ruler = _ruler(strips)
            for at, (figure, view) in enumerate(zip(drawn, views, strict=True)):
                assert view
                names = " and ".join(across[at].name for across in same)
                caption = _caption(names, same[0][at], example, view)
                is_open = same[0][at].length is None and not view.examples
                figure.strips.append((caption, svg.strip(strips[at], ruler, is_open)))
    if len(axes[0]) == 2 and all(view and (view.examples or view.kind == "pad") for view in views):
        rows, across_rows = ([found[at].strips[0][1] for found in axes] for at in (0, 1))
        rulers = _ruler(rows), _ruler(across_rows)
        for figure, down, along in zip(drawn, rows, across_rows, strict=True):
            figure.plane = svg.plane(down, along, *rulers)
    return drawn


def _ruler(strips: Sequence[Strip]) -> svg.Ruler:
    for context, taps in _DETAILS:
        shown = columns(strips, context, taps)
        if len(shown) <= _MOST_COLUMNS:
            break
    cells = {c for c in shown if len({s.cell(c.start) for s in strips}) > 1}
    taps_at = {c: {(c.start in s.first, c.start in s.last) for s in strips} for c in shown}
    # Other pads move the windows too, and marking both would hide the cause.
    return svg.Ruler(shown, cells or {c for c, found in taps_at.items() if len(found) > 1})


def _drawn_axes(view: SiteView) -> Iterator[_DrawnAxis]:
    if view.window and view.examples:
        yield from _window_axes(view)
        return
    size = (view.size or (None,) * len(view.pads or [None]))[:_MOST_AXES]
    is_pad = view.kind == "pad"
    pads = view.pads if is_pad and view.pads else (None,) * len(size)
    names = [f"axis {at}" for at in range(len(size))] if is_pad else axis_names(len(size))
    touched = [at for at in range(len(size)) if pads[at] != (0, 0)] or [len(size) - 1]
    for at in touched:
        length = _ANY_LENGTH if (known := size[at]) is None else known
        strip = pad_strip(length, [(pads[at], _label(view.fill))])
        yield _DrawnAxis(names[at], size[at], ((length, strip),))


def _window_axes(view: SiteView) -> Iterator[_DrawnAxis]:
    assert view.window and view.size
    names, axes = axis_names(len(view.size)), []
    for at, (axis, length) in enumerate(view.window.over(view.size)[:_MOST_AXES]):
        strips = [
            (
                example.size[at],
                window_strip(
                    axis,
                    example.size[at],
                    _label(view.fill),
                    [(b.pads[at], _label(b.fill)) for b in example.borders],
                    view.crop[at] if view.crop else (0, 0),
                ),
            )
            for example in view.examples[: 2 if length is None and axis.stride > 1 else 1]
        ]
        axes.append(_DrawnAxis(names[at], length, tuple(strips)))
    # TFLite writes a convolution on one axis with an idle second one.
    busy = [drawn for drawn in axes if drawn.strips[0][1].runs != pad_strip(1, []).runs]
    yield from busy or axes


def _label(fill: Fill) -> str:
    """Names a fill in as few letters as fit in a cell."""
    if isinstance(fill, CopiedFill):
        return _MODE_LABELS[fill.mode]
    if fill == NO_FILL:
        return "\N{EMPTY SET}"
    text = f"{fill.value:g}".replace("inf", "\N{INFINITY}") if isinstance(fill, FixedFill) else "v"
    return text if len(text) <= _LONGEST_LABEL else "v"


def _caption(names: str, axis: _DrawnAxis, example: int, view: SiteView) -> str:
    length, strip = axis.strips[example]
    if not strip.starts:
        return f"{names}: {'dynamic' if axis.length is None else length}"
    text = f"{names}: {'dynamic, for example ' if axis.length is None else ''}{length}"
    if view.kind == "conv_transpose":
        return f"{text} in, drawn on the output"
    windows = strip.starts.index(strip.starts[-1]) + 1
    return f"{text} in, {windows} out"


def _remark(view: SiteView | None) -> str:
    if not view:
        return "No convolution, pool or Pad stands in its place here."
    if view.kind == "pad":
        return "Its amounts are not known." if view.pads is None or None in view.pads else ""
    return "" if view.examples else "Its windows cannot be placed, so only its input is drawn."


def _marks_explained(
    views: Sequence[SiteView | None], shapes: set[str], is_transposed: bool
) -> Iterator[str]:
    if is_transposed:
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


def _fills_explained(figures: Sequence[Figure]) -> Iterator[str]:
    labels = (label for f in figures for _, strip in f.strips for label in strip.labels)
    fills = {text for _, _, text, style in labels if style.startswith("fill")}
    yield from (text for fill, text in _FILLS.items() if fill in fills)
    if numbers := fills - _FILLS.keys():
        yield "A number in a cell is the value that fills it."
    if any(number.lstrip("-").isdecimal() for number in numbers - {"0"}):
        yield "In a quantised model that is the stored integer, and the zero point means 0."
