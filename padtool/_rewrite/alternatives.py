"""The exact edits of one window operator, or the reason why a kind of edit has none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from padtool._analysis.pad_chain import PadChain
from padtool._analysis.sites import UnreadSite, WindowSite
from padtool._core.geometry import AxisSizes
from padtool._core.limits import LARGEST_WINDOW, LONGEST_PERIOD
from padtool._core.notes import Note
from padtool._core.spelling import Geometry
from padtool._core.work import spend
from padtool._formats.model import Edit, Model
from padtool._rewrite import candidates

TOO_LARGE = Note(
    "too_large",
    f"Its window, stride or padding spans more than {LARGEST_WINDOW} cells, the most that padtool "
    "proves. Write its pads by hand; `padtool calc` gives them.",
)
NOT_COUNTED = Note(
    "pads_not_counted",
    "This pool leaves its padding out of the divisor, and would count a Pad's cells.",
)
CROPS_OUTPUT = Note(
    "crops_output",
    "A transposed convolution's pads crop its output, so no Pad on its input can do the same.",
)
geometry_of = lru_cache(maxsize=4096)(Geometry.of)


def obstacle(site: WindowSite | UnreadSite) -> Note | None:
    """What forbids every edit."""
    if isinstance(site, UnreadSite) or site.obstacle:
        return site.obstacle
    return beyond_limits(site)


def beyond_limits(site: WindowSite) -> Note | None:
    if site.window.longest > LARGEST_WINDOW:
        return TOO_LARGE
    if site.window.has_long_open_stride(site.layer.size):
        problem = f"Its stride is over {LONGEST_PERIOD}, and {site.size_cause}."
        return site.size_cause.with_remedy(problem, "too_large")
    return None


@dataclass(frozen=True)
class Alternatives:
    """The edits that keep the geometry of a window operator, alone or with a chain of Pads."""

    model: Model
    site: WindowSite
    geometry: Geometry
    absorbs: PadChain | None = None

    @classmethod
    def alone(cls, model: Model, site: WindowSite) -> Alternatives:
        return cls(model, site, geometry_of(site.layer.written, site.layer.size))

    @property
    def size(self) -> AxisSizes:
        return self.absorbs.size if self.absorbs else self.site.layer.size

    def as_written(self) -> Iterator[Edit]:
        """The operator stays as it is, since what it absorbs does nothing."""
        written = self.site.layer.written
        axes = zip(self.geometry.axes, written.by_axis, strict=True)
        if all(axis.is_met_by(spelling, written.counts_pads) for axis, spelling in axes):
            yield Edit(self.site, written, self.absorbs)

    def spelled(self, *styles: candidates.Style) -> Iterator[Edit]:
        is_pool = self.site.kind.endswith("_pool")
        for style in styles:
            for spelling in candidates.spellings(self.geometry, style, is_pool):
                yield Edit(self.site, spelling, self.absorbs)

    def as_same(self) -> Iterator[Edit]:
        for spelling in candidates.same_spellings(self.geometry, self.model.abilities.same_modes):
            yield Edit(self.site, spelling, self.absorbs)

    def folded(self) -> Iterator[Edit]:
        """The edits that leave all padding to the operator."""
        yield from self.as_written()
        yield from self.spelled(candidates.own)
        yield from self.as_same()


def can_spell(model: Model, edit: Edit) -> bool:
    """Without a pads attribute an operator is SAME or VALID, with one kind of divisor."""
    spelling = edit.spelling
    if model.abilities.pads_attribute:
        return edit.keeps_operator or all(axis.wanted is None for axis in spelling.window.axes)
    return spelling.counts_pads == edit.site.layer.written.counts_pads and not any(
        any(axis.pads) or axis.ceil_mode for axis in spelling.window.axes
    )


def first_possible(model: Model, edits: Iterable[Edit]) -> Edit | Note | None:
    """The first edit that the file can take, or else why it refuses the first."""
    first_refusal = None
    for edit in edits:
        if not can_spell(model, edit):
            continue
        spend(100 if edit.spelling.adds_pad else 20)
        if not (refusal := model.refusal(edit)):
            return edit
        first_refusal = first_refusal or refusal
    return first_refusal
