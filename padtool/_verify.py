"""Pairs the sites of two models and compares their geometry."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

from padtool._compare import Comparer, NotComparable
from padtool._errors import PadtoolError
from padtool._geometry import Size, any_pad, pads_text, size_text
from padtool._results import Remark, Verdict
from padtool._sites import Model, Shapes, Site


def fixed_in_one(a: Model, b: Model) -> Shapes:
    """Input shapes that one model fixes and the other leaves open. Only there do both run."""
    shapes: dict[str, tuple[int, ...]] = {}
    for name in [name for name in a.inputs if name and name in b.inputs]:
        one, other = a.inputs[name], b.inputs[name]
        if one != other and (size := _common_size(one or other or (), other or one or ())):
            fixed = tuple(length for length in size if length)
            shapes |= {name: fixed} if fixed == size else {}
    return shapes


def _common_size(a: Size, b: Size) -> Size | None:
    """Each length that either knows, or None if they contradict each other."""
    lengths = [{x, y} - {None} for x, y in zip(a, b, strict=False)]
    if len(a) != len(b) or any(len(known) > 1 for known in lengths):
        return None
    return tuple(known.pop() if known else None for known in lengths)


def compare(a: Model, b: Model, shapes: Shapes, identical: Callable[[], bool]) -> Verdict:
    return _Verification(a, b).verdict(shapes, identical)


class _Verification:
    def __init__(self, a: Model, b: Model) -> None:
        self._models = a, b
        self._comparer = Comparer("A", "B")
        self._absorbed: tuple[set[Hashable], set[Hashable]] = set(), set()
        self._differences: list[Remark] = []
        self._unchecked: list[Remark] = []
        self._compared = 0

    def verdict(self, shapes: Shapes, identical: Callable[[], bool]) -> Verdict:
        a, b = ([site for site in model.sites if site.kind != "pad"] for model in self._models)
        self._compare_all(a, b, self._window_difference)
        a, b = (
            [site for site in model.sites if _really_pads(site) and site.key not in absorbed]
            for model, absorbed in zip(self._models, self._absorbed, strict=True)
        )
        if self._models[0].format == self._models[1].format:
            self._compare_all(a, b, self._pad_difference)
        else:
            reason = "a Pad that feeds no window operator is not compared across formats"
            self._unchecked += [Remark(site.name, reason) for site in a + b]
        if not self._compared and not self._differences and not identical():
            self._differences.append(Remark("", "the files differ, and no site can be compared"))
        return Verdict(self._differences, self._unchecked, self._compared, dict(shapes))

    def _compare_all(
        self, a: list[Site], b: list[Site], difference: Callable[[Site, Site], str | None]
    ) -> None:
        for one, other in self._pairs(a, b):
            try:
                problem = difference(one, other)
            except (NotComparable, PadtoolError) as error:
                self._unchecked.append(Remark(one.name, str(error)))
                continue
            self._compared += 1
            if problem:
                self._differences.append(Remark(one.name, problem))

    def _pairs(self, a: list[Site], b: list[Site]) -> Iterator[tuple[Site, Site]]:
        """By name if the names of one model all stand in the other, and else in graph order."""
        names = [{site.name: site for site in sites} for sites in (a, b)]
        are_unique = [len(named) for named in names] == [len(a), len(b)]
        fewer, more = sorted((named.keys() for named in names), key=len)
        if are_unique and fewer <= more:
            pairs = [(site, names[1][site.name]) for site in a if site.name in names[1]]
        else:
            pairs = list(zip(a, b, strict=False))
        yield from pairs
        paired = {site for pair in pairs for site in pair}
        for label, sites in (("A", a), ("B", b)):
            self._differences += [
                Remark(site.name, f"this {site.op} is only in {label}")
                for site in sites
                if site not in paired
            ]

    def _window_difference(self, a: Site, b: Site) -> str | None:
        if not a.window or not b.window:
            obstacle = (b if a.window else a).obstacle
            assert obstacle, "a site without geometry has an obstacle"
            if a.window or b.window:
                return f"it has a geometry only in {'A' if a.window else 'B'}. {obstacle.message}"
            raise NotComparable(obstacle.message)
        one, other = self._models[0].route(a), self._models[1].route(b)
        self._absorbed[0].update(one.absorbed)
        self._absorbed[1].update(other.absorbed)
        if (size := _common_size(one.size, other.size)) is None:
            return self._comparer.contrast("input size", size_text(one.size), size_text(other.size))
        return self._comparer.difference(one, other, size)

    def _pad_difference(self, a: Site, b: Site) -> str | None:
        if a.mode != b.mode:
            return self._comparer.contrast("mode", a.mode, b.mode)
        if a.pads is None or b.pads is None or None in a.pads + b.pads:
            raise NotComparable("its amounts are not constant")
        if a.pads != b.pads:
            return self._comparer.contrast("pads", pads_text(a.pads), pads_text(b.pads))
        if a.fill == b.fill or str(a.fill) == str(b.fill):
            return None
        if isinstance(a.fill, str) or isinstance(b.fill, str):
            raise NotComparable("its fill is not constant")
        return self._comparer.contrast("fill", a.fill, b.fill)


def _really_pads(site: Site) -> bool:
    if site.kind != "pad":
        return False
    return site.pads is None or any_pad(pair or (1, 1) for pair in site.pads)
