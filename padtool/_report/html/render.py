"""Fills the HTML templates. Every value is escaped, and control characters become text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

import jinja2
from markupsafe import Markup

from padtool._analysis.drift import Drift
from padtool._core.geometry import pads_text, size_text
from padtool._core.words import counted
from padtool._report.drift import farthest, pixels_text
from padtool._report.html import legend, resize_figure, svg
from padtool._report.html.content import TONES, Group, Member, Section, Status
from padtool._report.html.figure import figures
from padtool._report.html.site_view import SiteView
from padtool._report.text import command, printable

MOST_DRAWINGS = 2000
"""Of different geometries. Each takes some kilobytes."""
_ARROW = " \N{RIGHTWARDS ARROW} "
_MOST_RESIZES = 40


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("padtool._report.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    return environment.get_template(name)


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def page(sections: Sequence[Section], failures: Sequence[str], names: Sequence[str]) -> str:
    """`names` are the models and folders as they were typed, if there may be several."""
    first = sections[0]
    ran = command(first.command, *(names or first.commands.models), *first.commands.flags)
    sections = sorted(sections, key=lambda section: TONES.index(section.verdict.tone))
    groups = [
        (at, group) for at, section in enumerate(sections) for group in section.groups.values()
    ]
    by_urgency = sorted((group for _, group in groups), key=lambda g: TONES.index(g.status.tone))
    drawn = list(dict.fromkeys(group.views for group in by_urgency if any(group.views)))
    drawn = drawn[:MOST_DRAWINGS]
    numbers = {views: str(number) for number, views in enumerate(drawn)}
    numbers |= {group.views: "empty" for group in by_urgency if not any(group.views)}
    counts = sum((section.counts() for section in sections), Counter[Status]())
    # What fails comes first, so that it is seen however long the table is.
    rows = sorted(enumerate(groups), key=lambda entry: entry[1][1].status.tone != "bad")
    return template("page.html").render(
        ran=ran,
        sections=sections,
        failures=failures,
        verdict=_verdict(sections, failures),
        total=sum(section.size for section in sections),
        counts=sorted(counts.items(), key=lambda entry: TONES.index(entry[0].tone)),
        charts=[_chart(section) for section in sections],
        resizes=[_resizes(section) for section in sections],
        rows=[
            _row(at, group) | {"order": order, "drawing": numbers.get(group.views, "none")}
            for order, (at, group) in rows
        ],
        drawings=map(_drawing, drawn),
        members=[[_member(member) for member in group.members] for _, (_, group) in rows],
        most_drawings=MOST_DRAWINGS,
    )


def _verdict(sections: Sequence[Section], failures: Sequence[str]) -> Status:
    if len(sections) == 1 and not failures:
        return sections[0].verdict
    tone = "bad" if failures else min((s.verdict.tone for s in sections), key=TONES.index)
    if sections[0].command == "check":
        failing = sum(section.verdict.tone == "bad" for section in sections)
        models = counted(len(sections), "model")
        text = f"{sections[0].target} takes the padding of {len(sections) - failing} of {models}"
    else:
        text = (
            f"{counted(len(sections), 'model')}, {counted(sum(s.size for s in sections), 'site')}"
        )
    return Status(f"{text}; {len(failures)} could not be read" if failures else text, tone)


def _chart(section: Section) -> dict[str, object] | None:
    by_number = {
        member.number: member.drifts
        for group in section.groups.values()
        if any(view and view.kind != "pad" for view in group.views)
        for member in group.members
    }
    by_model = zip(*(by_number[number] for number in sorted(by_number)), strict=True)
    series = list(dict.fromkeys(tuple(map(farthest, drifts)) for drifts in by_model))
    picture = svg.chart(series)
    return {"picture": picture, "labels": section.labels if series[1:] else ()} if picture else None


def _resizes(section: Section) -> list[dict[str, object]]:
    return [
        {
            "label": label,
            "title": sampling.title,
            "names": names,
            "drawings": list(resize_figure.drawings(sampling)),
        }
        for (label, sampling), names in list(section.resizes.items())[:_MOST_RESIZES]
    ]


def _row(section: int, group: Group) -> dict[str, object]:
    views = [view for view in group.views if view]
    drifts = [
        [farthest(drift) for drift in column]
        for view, *column in zip(group.views, *(m.drifts for m in group.members), strict=True)
        if view
    ]
    return {
        "section": section,
        "group": group,
        "operator": _either([group.columns.operator, *(view.op for view in views)]),
        "input": _either(size_text(view.size) for view in views),
        "window": _either(map(_window_text, views)),
        "spelling": group.columns.spellings or _either(view.whole_spelling for view in views),
        "pads": _either(pads_text(view.whole_pads) for view in views),
        "drift": _either(map(_range_text, drifts)),
        "farthest": max((abs(p) for column in drifts for p in column if p is not None), default=-1),
        "urgency": TONES.index(group.status.tone),
    }


def _either(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _window_text(view: SiteView) -> str:
    if not view.window:
        return ""
    text = size_text(view.window.kernel)
    for letter, numbers in (("s", view.window.strides), ("d", view.window.dilations)):
        if max(numbers) > 1:
            text += f" {letter}{size_text(numbers if len(set(numbers)) > 1 else numbers[:1])}"
    return text


def _range_text(drifts: Sequence[float | None]) -> str:
    known = sorted(pixels for pixels in drifts if pixels is not None)
    text = " to ".join(dict.fromkeys(map(pixels_text, known[:1] + known[-1:])))
    if None not in drifts:
        return text
    return f"{text}, ?" if text else "?"


def _member(member: Member) -> list[object]:
    drift = _ARROW.join(_either(map(_drift, member.drifts)))
    others = printable(", ".join(member.other_names))
    return [member.number, printable(member.name), others, drift]


def _drift(drift: Drift | None) -> str:
    return f"({', '.join(map(pixels_text, drift))})" if drift else "?"


def _drawing(views: Sequence[SiteView | None]) -> dict[str, object]:
    drawn = figures(views)
    facts = [view.facts() if view else {} for view in views]
    names = [
        name
        for name in dict.fromkeys(name for found in facts for name in found)
        if any(found.get(name) for found in facts)
    ]
    differing = {name for name in names if len({f.get(name) for f in facts if f}) > 1}
    return {
        "views": [
            (figure, [(n, found.get(n) or "none", n in differing) for n in names if found])
            for figure, found in zip(drawn, facts, strict=True)
        ],
        "legend": legend.colours(views, drawn),
        "explanation": list(legend.sentences(views, drawn)),
    }
