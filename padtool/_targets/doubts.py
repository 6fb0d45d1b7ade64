"""Notices when a rule looks at something that is not known of a site.

Such a rule sees None, and mostly answers False. That answer is no pass. Watching what it reads
works for every rule, also for a user's own, and no rule can forget to say that it cannot tell.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from padtool._targets.records import SiteInfo

_PER_AXIS = "input_size", "output_size", "pads"
# The attributes and traits that a window operator can have.
_OF_EVERY_WINDOW = "kernel", "strides", "dilations", "fill", "pads_attribute", "behind_pad"
_OF_KIND = {
    "conv": ("no_kernel_shape",),
    "conv_transpose": ("output_padding", "output_shape", "pads_agree", "no_kernel_shape"),
    "max_pool": ("ceil_mode", "indices"),
    "lp_pool": ("ceil_mode",),
    "average_pool": ("ceil_mode", "count_include_pad", "from_pytorch"),
}


class _WatchedTuple(tuple[Any, ...]):
    """A tuple that tells when one of its Nones is taken out. Its length and numbers are known."""

    on_unknown: Callable[[], None]

    def __getitem__(self, at: Any) -> Any:
        cell = super().__getitem__(at)
        if cell is None:
            self.on_unknown()
        return _watched_tuple(cell, self.on_unknown) if isinstance(at, slice) else cell

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __contains__(self, cell: object) -> bool:
        return cell in list(self)

    def __eq__(self, other: object) -> bool:
        return tuple(self) == other

    def __ne__(self, other: object) -> bool:
        return tuple(self) != other

    def __hash__(self) -> int:
        return hash(tuple(self))


class _UnknownTraits(tuple[str, ...]):
    """The traits of a window whose geometry is unknown. It tells when one may be missing."""

    possible: set[str]
    on_unknown: Callable[[], None]

    def __contains__(self, trait: object) -> bool:
        if trait in self.possible:
            self.on_unknown()
        return False

    def __iter__(self) -> Iterator[str]:
        self.on_unknown()
        return iter(())


def _watched_tuple(cells: tuple[Any, ...], on_unknown: Callable[[], None]) -> tuple[Any, ...]:
    cells = tuple(_watched_tuple(c, on_unknown) if isinstance(c, tuple) else c for c in cells)
    if not any(cell is None for cell in cells):
        return cells
    watched = _WatchedTuple(cells)
    watched.on_unknown = on_unknown
    return watched


class WatchedSite(SiteInfo):
    """A site that adds to `doubts` the name of each unknown attribute that is read."""

    doubts: set[str]

    @staticmethod
    def of(site: SiteInfo) -> WatchedSite:
        values, doubts, unknown = dict(vars(site)), set[str](), {*_unknown(site)}
        if "kernel" in unknown and not site.traits:
            values["traits"] = traits = _UnknownTraits()
            traits.possible, traits.on_unknown = unknown, partial(doubts.add, "traits")
        for name in _PER_AXIS:
            if values[name]:
                values[name] = _watched_tuple(values[name], partial(doubts.add, name))
        watched = WatchedSite(**values)
        vars(watched).update(plain=site, doubts=doubts, unknown=unknown)
        return watched

    def __getattribute__(self, name: str) -> Any:
        state = object.__getattribute__(self, "__dict__")
        if name in state.get("unknown", ()):
            state["doubts"].add(name)
        return object.__getattribute__(self, name)


def _unknown(site: SiteInfo) -> Iterator[str]:
    """Names the attributes that are None and the traits that are missing, but may apply."""
    yield from (name for name in _PER_AXIS if getattr(site, name) is None)
    if site.kind != "pad" and site.kernel is None:
        yield from (*_OF_EVERY_WINDOW, *_OF_KIND[site.kind])
    has_fill = site.mode == "constant" or site.kind == "conv" or site.count_include_pad
    if has_fill and site.fill is None:
        yield "fill"
    if site.kind == "pad" and site.copied_bytes is None:
        yield "copied_bytes"


def unwatched(site: SiteInfo) -> SiteInfo:
    """Gives the plain site, to a predicate that allows for every value of what is unknown."""
    plain: SiteInfo = vars(site).get("plain", site)
    return plain


def cannot_tell(site: SiteInfo, what: str) -> bool:
    """Answers for a predicate that lacks something which no attribute shows as None."""
    vars(site).get("doubts", set()).add(what)
    return False
