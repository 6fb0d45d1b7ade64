"""Decides, for each site, between an exact edit and a reason to leave it. Knows no format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from padtool._errors import PadtoolError
from padtool._geometry import Pairs, any_pad
from padtool._sites import Abilities, Edit, Note, Site, Way, size_remedy

LARGEST_WINDOW = 1 << 14
"""The longest window or stride that the proof runs, and so the longest that is rewritten."""

NOT_SELECTED = Note("not_selected", "No --only pattern matches its name.")
_TOO_LARGE = Note(
    "too_large",
    f"Its window or stride spans more than {LARGEST_WINDOW} cells, the most that padtool proves. "
    "Write its pads by hand; `padtool calc` gives them.",
)


@dataclass(frozen=True)
class Plan:
    edits: list[Edit]
    kept: list[tuple[Site, Note]]


def plan_explicit(
    sites: Sequence[Site], abilities: Abilities, only: Sequence[str], static: bool
) -> Plan:
    for pattern in only:
        if not any(_matches(site, pattern) for site in sites):
            raise PadtoolError(
                f"--only {pattern!r} matches no site; `padtool inspect` lists their names"
            )
    plan = Plan([], [])
    for site in sites:
        if not site.implicit:
            continue
        selected = not only or any(_matches(site, pattern) for pattern in only)
        outcome = _explicit(site, abilities, static) if selected else NOT_SELECTED
        if isinstance(outcome, Edit):
            plan.edits.append(outcome)
        else:
            plan.kept.append((site, outcome))
    return plan


def _matches(site: Site, pattern: str) -> bool:
    # A name copied from a report must select its site even if it holds brackets.
    return site.name == pattern or fnmatchcase(site.name, pattern)


def _explicit(site: Site, abilities: Abilities, static: bool) -> Edit | Note:
    if site.obstacle:
        return site.obstacle
    assert site.window and site.pads, "a site without geometry has an obstacle"
    if max(site.window.extents + site.window.strides) > LARGEST_WINDOW:
        return _TOO_LARGE
    pads = tuple(pair for pair in site.pads if pair)
    if len(pads) < len(site.pads):
        return _for_unknown_size(site, abilities, static)
    if abilities.pads_attribute and _fits_attribute(site, pads):
        return Edit(site, Way.ATTRIBUTE, pads)
    if not any_pad(pads):
        return Edit(site, Way.NONE, pads)
    if obstacle := site.operator_obstacle:
        too_wide = "onnxruntime refuses pads as large as the kernel in an attribute. "
        message = too_wide * abilities.pads_attribute + obstacle.message
        return Note(obstacle.code, message + _unless_unpadded(site))
    return Edit(site, Way.SLICE if site.kind == "conv_transpose" else Way.PAD, pads)


def _unless_unpadded(site: Site) -> str:
    """The way out for a site of unknown size that needs no padding at some sizes."""
    assert site.window and site.input_size
    if any(axis.least_same_total(length) > 0 for axis, length in site.window.over(site.input_size)):
        return ""
    return (
        f" At some sizes it needs no padding, and can be rewritten. {size_remedy(site.size_cause)}"
    )


def _fits_attribute(site: Site, pads: Pairs) -> bool:
    return site.largest_pads is None or all(
        max(pair) <= largest for pair, largest in zip(pads, site.largest_pads, strict=True)
    )


def _for_unknown_size(site: Site, abilities: Abilities, static: bool) -> Edit | Note:
    problem = f"No constant pads hold at every size, and {site.size_cause}."
    if site.kind == "conv_transpose":
        problem = f"Its pads follow from its sizes, and {site.size_cause}."
    remedy = size_remedy(site.size_cause)
    if site.operator_obstacle and not abilities.pads_attribute:
        obstacle = site.operator_obstacle
        return Note(obstacle.code, obstacle.message + _unless_unpadded(site))
    if not abilities.run_time_pads or site.kind == "conv_transpose":
        return Note("dynamic_size", f"{problem} {remedy}")
    if site.operator_obstacle:
        return Note(
            site.operator_obstacle.code, f"{problem} {site.operator_obstacle.message} {remedy}"
        )
    if static:
        return Note("dynamic_size", f"{problem} {remedy} Or drop --static to pad at run time.")
    return Edit(site, Way.RUN_TIME_PAD)
