"""The ways to compute a site with other nodes, for a target that takes none of its spellings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.geometry import Pairs, Window
from padtool._core.notes import UNKNOWN_TYPE, Note
from padtool._core.spelling import NO_PADS, Spelling
from padtool._formats.model import Edit, Model
from padtool._graph.operators import Elementwise
from padtool._graph.patch import Data, NewNode, new_nodes
from padtool._rewrite import candidates, pools
from padtool._rewrite.alternatives import Alternatives, can_spell
from padtool._rewrite.bordering import Padder, by_concat, by_pad, spelled
from padtool._rewrite.building import Builder
from padtool._rewrite.concat import as_concat, gathered_by_slices
from padtool._rewrite.lone_pads import restated, without_empty_pad
from padtool._rewrite.records import Change
from padtool._rewrite.replacements import Replacement, Stays, check_provable
from padtool._targets.records import public_pads

Cure = Callable[[], Replacement | None]
"""Gives None where it does not apply, and may raise `Stays`."""
_STYLES = candidates.own, candidates.even_with_pad, candidates.apart
_PADDERS = by_pad, by_concat
_PADS_BY_ZERO = Note(
    "runtimes_disagree",
    "SAME asked for fewer than 0 cells here, which onnxruntime refuses. It now pads by 0, as other "
    "runtimes read it.",
)


def for_pad(model: Model, pad: PadSite) -> Iterator[Cure]:
    yield partial(without_empty_pad, model, pad)
    yield partial(restated, model, pad)
    yield partial(as_concat, model, pad, for_target=True)


def for_window(model: Model, site: WindowSite) -> Iterator[Cure]:
    """Cheapest first."""
    # An output_shape on a dynamic input crops by another amount at each size.
    if any(site.node.outputs[1:]) or (site.kind == "conv_transpose" and None in site.pads):
        return
    for name, build in _builders(model, site):
        yield partial(_replacement, model, site, name, build)


def _builders(model: Model, site: WindowSite) -> Iterator[tuple[str, Callable[..., Data | None]]]:
    alone = Alternatives.alone(model, site)
    geometry = alone.geometry
    exact = [_without_idle_dilation(edit.spelling) for edit in alone.spelled(*_STYLES)]
    for padder, new in product(_PADDERS, _possible(model, site, exact)):
        if new.border or padder is by_pad:
            name = "concat" if padder is by_concat else "pad" if new.border else "explicit"
            yield name, partial(spelled, data=site.data, new=new, padder=padder)
    if site.kind == "conv_transpose":
        yield from (("slice", partial(_on_longer_input, padder=padder)) for padder in _PADDERS)
        return
    if site.kind == "average_pool":
        inexact = map(_without_idle_dilation, pools.whatever_the_divisor(site, *_STYLES))
        others = _possible(model, site, [new for new in inexact if new not in exact])
        for padder, new in product(_PADDERS, others):
            if new.border or padder is by_pad:
                yield "mul", partial(pools.corrected, data=site.data, new=new, padder=padder)
    if (border := pools.full_border(site)) is None:
        return
    if site.kind != "conv":
        for (name, method), padder in product(_pool_methods(site), _PADDERS):
            yield name, partial(method, border=border, padder=padder)
    if max(site.window.strides) > 1 and not any(
        axis.leaves_cells_uncounted for axis in geometry.axes
    ):
        for padder in _PADDERS:
            yield "slice", partial(_at_stride_one, border=border, padder=padder)


def _pool_methods(site: WindowSite) -> Iterator[tuple[str, Callable[..., Data | None]]]:
    if max(site.window.dilations) > 1:
        yield "slices", pools.by_slices
    if any(map(pools.skips_cells, site.window.axes)):
        yield "gather", partial(pools.side_by_side, take=Builder.gather)
        yield "concat", partial(pools.side_by_side, take=gathered_by_slices)


def _possible(model: Model, site: WindowSite, spellings: list[Spelling]) -> list[Spelling]:
    edits = (Edit(site, spelling) for spelling in dict.fromkeys(spellings))
    return [e.spelling for e in edits if can_spell(model, e) and not model.refusal(e)]


def _without_idle_dilation(spelling: Spelling) -> Spelling:
    axes = (replace(a, dilation=1) if a.kernel == 1 else a for a in spelling.window.axes)
    return replace(spelling, window=Window(tuple(axes)))


def _replacement(
    model: Model, site: WindowSite, name: str, method: Callable[..., Data | None]
) -> Replacement | None:
    build = Builder(model, site.node, len(site.layer.input_shape), for_target=True)
    check_provable(build.size(site.data), site.window)
    if not build.dtype(site.data):
        raise Stays(UNKNOWN_TYPE)
    if not (result := method(build, site)):
        return None
    op = result.op if isinstance(result, NewNode) else None
    is_scaled = isinstance(op, Elementwise) and op.name == "multiply"
    notes = [site.layer.review.caveat, pools.ROUNDS_DIFFERENTLY if is_scaled else None]
    notes.append(_PADS_BY_ZERO if site.obstacle else None)
    pads = public_pads(site.pads)
    change = Change(site.name, site.spelling, name, pads, tuple(filter(None, notes)))
    # New cells may be added in front of a copy of the DequantizeLinear.
    maker = site.data.producer
    is_copied = maker and any(new.original is maker for new in new_nodes(result))
    source = maker.data if maker and maker.data and is_copied else site.data
    return Replacement(site.node, source, result, change, [site.node])


def _at_stride_one(build: Builder, site: WindowSite, border: Pairs, padder: Padder) -> Data:
    """It computes every window, and a Slice keeps those that the stride would have."""
    window = Window(tuple(replace(a.with_pads(NO_PADS), stride=1) for a in site.window.axes))
    new = Spelling(window, site.layer.written.counts_pads, border)
    steps = {at: slice(0, None, axis.stride) for axis, at in site.window.over(site.layer.axes)}
    return build.slice(spelled(build, site, site.data, new, padder), steps)


def _on_longer_input(build: Builder, site: WindowSite, padder: Padder) -> Data | None:
    new = candidates.on_longer_input(Alternatives.alone(build.model, site).geometry)
    return spelled(build, site, site.data, _without_idle_dilation(new), padder) if new else None
