"""Lists the other ways to write a site's padding that give the same output, and builds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, product

from padtool._analysis.chains import PadChain, cropped_shape
from padtool._analysis.sites import UnreadSite, WindowSite
from padtool._core.geometry import Axis, AxisSizes, Mode, Pair, Window, summed_pads
from padtool._core.limits import LARGEST_WINDOW, LONGEST_PERIOD
from padtool._core.notes import UNKNOWN_TYPE, Note, Refusal
from padtool._core.spelling import NO_PADS, AxisGeometry, AxisSpelling, Geometry, Spelling
from padtool._formats.model import Edit, Model
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.patch import Data, FurtherOutput, NewNode, new_nodes
from padtool._rewrite.builder import Builder, as_data, computed
from padtool._rewrite.plan import Replacement
from padtool._rewrite.records import Change
from padtool._targets.records import Pads, public_pads

Style = Callable[[AxisGeometry, Axis, Pair], Iterator[AxisSpelling]]
"""Proposes spellings for one axis, cheapest first. Only those with the same windows are kept.

It takes the geometry that is needed, that axis without padding, and the pads that it must get.
"""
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
_INDICES_USED = Note(
    "indices_used",
    "Its Indices output is used, and adding or removing a Pad would change the indices.",
)
_is_met = lru_cache(maxsize=256)(AxisGeometry.is_met_by)
geometry_of = lru_cache(maxsize=4096)(Geometry.of)


def obstacle(site: WindowSite | UnreadSite) -> Note | None:
    """Tells what forbids every edit."""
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
    unpadded: Data | None = None

    @classmethod
    def alone(cls, model: Model, site: WindowSite) -> Alternatives:
        return cls(model, site, geometry_of(site.layer.written, site.layer.size))

    @property
    def size(self) -> AxisSizes:
        return self.absorbs.size if self.absorbs else self.site.layer.size

    def edit(self, spelling: Spelling) -> Edit:
        return Edit(self.site, spelling, self.absorbs, self.unpadded)

    def spelled(self, *styles: Style) -> Iterator[Edit]:
        for style in styles:
            yield from map(self.edit, spellings(self.geometry, style, "pool" in self.site.kind))

    def as_same(self) -> Iterator[Edit]:
        return map(self.edit, same_spellings(self.geometry, self.model.abilities.same_modes))

    def folded(self) -> Iterator[Edit]:
        """Lists the edits that leave all padding to the operator, the unchanged one first."""
        written = self.site.layer.written
        axes = zip(self.geometry.axes, written.by_axis, strict=True)
        if all(axis.is_met_by(spelling, written.counts_pads) for axis, spelling in axes):
            yield self.edit(written)
        yield from self.spelled(own)
        yield from self.as_same()


def possible(model: Model, edits: Iterable[Edit]) -> Iterator[Replacement]:
    """Builds those of the edits that the file can take."""
    for edit in edits:
        if _can_spell(model, edit):
            with suppress(Refusal):
                yield respelled(model, edit)


def first_possible(model: Model, edits: Iterable[Edit]) -> Replacement | Note | None:
    """Builds the first edit that the file can take, or else tells why it refuses the first."""
    first_reason = None
    for edit in edits:
        try:
            if _can_spell(model, edit):
                return respelled(model, edit)
        except Refusal as refusal:
            first_reason = first_reason or refusal.note
    return first_reason


def _can_spell(model: Model, edit: Edit) -> bool:
    """Whether the format has it. Without a pads attribute, only SAME and VALID are left."""
    spelling = edit.spelling
    if model.abilities.pads_attribute:
        return edit.keeps_operator or all(axis.wanted is None for axis in spelling.window.axes)
    return spelling.counts_pads == edit.site.layer.written.counts_pads and not any(
        any(axis.pads) or axis.ceil_mode for axis in spelling.window.axes
    )


def respelled(model: Model, edit: Edit, operands: Mapping[int, Data] | None = None) -> Replacement:
    """Builds the nodes of an edit, with any other `operands`. Raises `Refusal` if it cannot."""
    site, spelling, chain, unpadded = edit
    if (spelling.adds_pad or chain) and site.uses_indices:
        raise Refusal(_INDICES_USED)
    if reason := model.dispute(edit):
        raise Refusal(reason)
    if spelling.adds_pad and not site.layer.dtype:
        raise Refusal(UNKNOWN_TYPE)
    operand = site.layer.op.output_shape
    if isinstance(operand, ops.Input) and (shape := site.node.input(operand.at)):
        spelling, new_shape = _with_output_shape(model, edit, shape)
        operands = {operand.at: new_shape}
    build = Builder.at(model, site)
    result = build.padded_window(site, unpadded or site.data, spelling, operands=operands)
    results = {chain.sink if chain else site.output: result}
    window = result.inputs[0] if isinstance(result, NewNode) and not result.original else result
    assert isinstance(window, NewNode)
    if edit.keeps_operator:
        window.op = site.layer.op
    for at, tensor in enumerate(site.node.outputs[1:], start=1):
        if tensor and spelling.crop:
            results[tensor] = build.crop(FurtherOutput(window, at), site.layer.axes, spelling.crop)
    source = chain.source if chain and chain.links else source_of(site, result)
    subjects = [site.node, *(link.node for link in chain.padding)] if chain else [site.node]
    return Replacement(source, results, _change(model, edit), subjects, edit).checked(model)


def source_of(site: WindowSite, result: Data) -> Tensor:
    """Finds what a site's new nodes start from: its data, or that of a DequantizeLinear's copy."""
    maker = site.data.producer
    if not (maker and maker.data and isinstance(maker.op, ops.Quantize)):
        return site.data
    return maker.data if any(new.original is maker for new in new_nodes(result)) else site.data


def _with_output_shape(model: Model, edit: Edit, shape: Tensor) -> tuple[Spelling, Data]:
    """Gives a transposed convolution the shape that its output has in front of the new crop."""
    site, spelling, values = edit.site, edit.spelling, model.analysis.values
    old_crop = edit.absorbs.crop.pads if edit.absorbs else ()
    if not (old_crop or spelling.crop):
        return spelling, shape
    extra = [-sum(pair) for pair in old_crop] or [sum(pair) for pair in spelling.crop]
    wanted = [(length or 0) + cells for length, cells in zip(site.output_size, extra, strict=True)]
    axes = (replace(axis, wanted=length) for axis, length in spelling.window.over(wanted))
    spelling = replace(spelling, window=Window(tuple(axes)))
    if old_crop and (smaller := cropped_shape(site, old_crop, values)):
        return spelling, smaller
    if not shape.is_stored:
        return spelling, as_data(computed("add", shape, as_data([0, *extra, 0])))
    batch, *_, channels = values[shape].content().tolist()
    return spelling, as_data([batch, *wanted, channels])


def _change(model: Model, edit: Edit) -> Change:
    site, spelling, chain, _ = edit
    old, new = site.spelling, str(spelling.window.mode)
    if chain:
        old = "pad" if chain.links else "slice"
    if spelling.adds_pad or spelling.crop:
        new = "pad" if spelling.adds_pad else "slice"
    elif new == "explicit" and not model.abilities.pads_attribute:
        new = "valid"
    pads = public_pads(site.pads) if spelling.pads_at_run_time else _all_pads(spelling, edit.size)
    notes = site.layer.review.caveat, model.note_on_new_pad(site) if spelling.adds_pad else None
    return Change(site.name, old, new, pads, tuple(filter(None, notes)))


@lru_cache(maxsize=4096)
def _all_pads(spelling: Spelling, size: AxisSizes) -> Pads:
    """Adds the operator's own pads to those of a new Pad, or to a transposed one's crop."""
    beside = [crop if axis.transposed else border for axis, border, crop in spelling.by_axis]
    pads = spelling.window.pads_at(spelling.bordered(size))
    return public_pads(
        summed_pads([a, b]) if a else None for a, b in zip(pads, beside, strict=True)
    )


@lru_cache(maxsize=4096)
def spellings(geometry: Geometry, style: Style, is_pool: bool) -> tuple[Spelling, ...]:
    """Lists the exact spellings in a style, first those that keep `ceil_mode` and the divisor."""
    rounds_up, counts = geometry.axes[0].axis.rounds_up, geometry.counts_pads
    found: dict[Spelling, None] = {}
    for counts_pads, ceil_mode, trimmed in product(
        [None] if counts is None else [counts, not counts],
        [rounds_up, not rounds_up] if is_pool else [False],
        [False, True],
    ):
        chosen: list[AxisSpelling] = []
        for needed in geometry.axes:
            bare = needed.axis.with_pads(NO_PADS, ceil_mode)
            proposed = (new for pads in _pads(needed, trimmed) for new in style(needed, bare, pads))
            chosen += islice((new for new in proposed if _is_met(needed, new, counts_pads)), 1)
        if len(chosen) == len(geometry.axes):
            found[Spelling.of(chosen, counts_pads)] = None
    return tuple(found)


@lru_cache(maxsize=4096)
def same_spellings(geometry: Geometry, modes: Sequence[Mode]) -> tuple[Spelling, ...]:
    counts = geometry.counts_pads
    found = []
    for counts_pads, mode in product([None] if counts is None else [counts, not counts], modes):
        chosen = [_as_same(needed, mode, counts_pads) for needed in geometry.axes]
        if all(chosen):
            found.append(Spelling.of(list(filter(None, chosen)), counts_pads))
    return tuple(found)


def _as_same(needed: AxisGeometry, mode: Mode, counts_pads: bool | None) -> AxisSpelling | None:
    bare = replace(needed.axis.with_pads(NO_PADS), mode=mode)
    axes = [replace(bare, output_padding=0), bare]
    if needed.axis.wanted is not None:
        axes += [replace(bare, wanted=placement.windows) for _, placement in needed.placements]
    return next(
        (AxisSpelling(a) for a in axes if needed.is_met_by(AxisSpelling(a), counts_pads)), None
    )


def is_same_at_some_size(geometry: Geometry, modes: Sequence[Mode]) -> bool:
    return any(
        all(
            any(
                _as_same(replace(needed, placements=frozenset([entry])), mode, geometry.counts_pads)
                for entry in needed.placements
            )
            for needed in geometry.axes
        )
        for mode in modes
    )


def on_longer_input(geometry: Geometry) -> Spelling | None:
    """Appends zeros to a transposed convolution's input, so that its output can be cropped."""
    by_axis = []
    for needed in geometry.axes:
        axis = replace(needed.axis.with_pads(NO_PADS), output_padding=0)
        ends = {axis.covered(n) - each.begin - each.windows for n, each in needed.placements}
        if needed.begin is None or len(ends) > 1:
            return None
        zeros = max(-((end := ends.pop()) // axis.stride), 0)
        by_axis.append(AxisSpelling(axis, (0, zeros), (needed.begin, end + zeros * axis.stride)))
    return Spelling.of(by_axis, None)


def _pads(needed: AxisGeometry, trimmed: bool) -> list[Pair]:
    """Lists the pads to try. The end pad may change where no window reads it."""
    if needed.begin is None or needed.begin < 0:
        return []
    if needed.axis.transposed:
        return [(needed.begin, needed.written_end)]
    ends = [needed.written_end, needed.reach(), needed.reach(counted_only=True)]
    return [(needed.begin, end) for end in (sorted(ends) if trimmed else ends)]


def own(needed: AxisGeometry, bare: Axis, pads: Pair) -> Iterator[AxisSpelling]:
    """Proposes that the operator does all its padding itself."""
    yield AxisSpelling(replace(bare, pads=pads))


def own_without_output_padding(
    needed: AxisGeometry, bare: Axis, pads: Pair
) -> Iterator[AxisSpelling]:
    """Proposes that a transposed convolution crops less at the end instead."""
    if (end := pads[1] - bare.output_padding) >= 0:
        yield AxisSpelling(replace(bare, pads=(pads[0], end), output_padding=0))


def even(needed: AxisGeometry, bare: Axis, pads: Pair) -> Iterator[AxisSpelling]:
    """Proposes equal pads: the difference goes unread, or into ceil_mode or output_padding."""
    begin, end = pads
    extra = bare.output_padding + begin - end if bare.transposed else 0
    # ONNX also allows less than the dilation, which onnxruntime refuses.
    if 0 <= extra < bare.stride or extra == bare.output_padding:
        yield AxisSpelling(replace(bare, pads=(begin, begin), output_padding=extra))


def even_with_pad(needed: AxisGeometry, bare: Axis, pads: Pair) -> Iterator[AxisSpelling]:
    """Proposes equal pads, and a Pad for the uneven remainder."""
    yield from even(needed, bare, pads)
    if not bare.transposed:
        shared = min(pads)
        yield AxisSpelling(
            replace(bare, pads=(shared, shared)), (pads[0] - shared, pads[1] - shared)
        )


def even_with_crop(needed: AxisGeometry, bare: Axis, pads: Pair) -> Iterator[AxisSpelling]:
    """Proposes equal pads that give too many outputs, and a crop."""
    yield from even(needed, bare, pads)
    begin, end = pads
    if bare.transposed:
        shared = min(pads)
        yield AxisSpelling(
            replace(bare, pads=(shared, shared)), crop=(begin - shared, end - shared)
        )
        return
    # More padding in front moves the windows unless it is whole strides.
    steps = max(-((begin - end) // bare.stride), 0)
    axis = replace(bare, pads=(begin + steps * bare.stride,) * 2)
    size, placement = next(iter(needed.placements))
    if (surplus := axis.span(size).length - steps - placement.windows) >= 0:
        yield AxisSpelling(axis, crop=(steps, surplus))


def apart(needed: AxisGeometry, bare: Axis, pads: Pair) -> Iterator[AxisSpelling]:
    """Proposes no pads in the operator, and a Pad in front or a crop behind a transposed one."""
    yield AxisSpelling(bare, crop=pads) if bare.transposed else AxisSpelling(bare, border=pads)


def apart_without_output_padding(
    needed: AxisGeometry, bare: Axis, pads: Pair
) -> Iterator[AxisSpelling]:
    for each in own_without_output_padding(needed, bare, pads):
        yield from apart(needed, replace(each.axis, pads=NO_PADS), each.axis.pads)
