"""The sites that an edit would leave, so that a target's rules can judge it before it is made."""

from __future__ import annotations

from dataclasses import replace

from padtool._analysis.fill import NO_FILL, RunTimeFill
from padtool._analysis.sites import PadSite, traits
from padtool._core.geometry import padded_size
from padtool._core.lengths import known
from padtool._core.spelling import NO_PADS
from padtool._formats.model import Abilities, Edit, Model
from padtool._graph.graph import Review
from padtool._targets.records import SiteInfo
from padtool._targets.site_info import site_info

_LASTING_TRAITS = ("indices", "pads_agree", "from_pytorch", "no_kernel_shape")


def foreseen(model: Model, edit: Edit) -> list[SiteInfo]:
    """The window operator, after its new Pad if it gets one."""
    site, layer, spelling = edit.site, edit.site.layer, edit.spelling
    window, padded, old_traits = spelling.window, spelling.bordered(edit.size), site.traits
    is_as_written = edit.keeps_operator
    has_pads = model.abilities.pads_attribute and spelling.shows_pads(layer.written)
    new_layer = replace(
        layer,
        window=window,
        size=padded,
        pads=window.pads_at(padded),
        output_size=tuple(axis.length_at(length) for axis, length in window.over(padded)),
        fill={None: layer.fill, True: layer.zero, False: NO_FILL}[spelling.counts_pads],
        review=Review(caveat=layer.review.caveat if is_as_written else None),
    )
    new = replace(
        site_info(replace(site, layer=new_layer)),
        spelling=mode_name(edit, model.abilities),
        traits=traits(
            pads_attribute="pads_attribute" in old_traits if is_as_written else has_pads,
            output_shape=is_as_written and "output_shape" in old_traits,
            **{name: name in old_traits for name in _LASTING_TRAITS},
            behind_pad=spelling.adds_pad or (not edit.absorbs and "behind_pad" in old_traits),
        ),
    )
    return [_new_pad(model, edit), new] if spelling.adds_pad else [new]


def mode_name(edit: Edit, abilities: Abilities) -> str:
    mode = edit.spelling.window.mode
    return "valid" if mode == "explicit" and not abilities.pads_attribute else mode


def _new_pad(model: Model, edit: Edit) -> SiteInfo:
    site, layer, spelling = edit.site, edit.site.layer, edit.spelling
    written, before, behind = model.new_pad(edit), layer.axes.start, 2 - layer.axes.start
    pads = (
        *[NO_PADS] * before,
        *(spelling.border or [None] * len(layer.axes)),
        *[NO_PADS] * behind,
    )
    shape = (*layer.input_shape[:before], *known(edit.size), *layer.input_shape[layer.axes.stop :])
    fill = layer.fill if site.kind == "max_pool" else layer.zero
    new_traits = traits(
        fill_input=written.has_fill_input,
        computed_amounts=spelling.pads_at_run_time,
        computed_fill=isinstance(fill, RunTimeFill),
        run_time_fill=isinstance(fill, RunTimeFill),
        float16=layer.dtype == "float16",
        never_crops=spelling.pads_at_run_time,
    )
    size = padded_size(shape, pads)
    pad = PadSite(site.node, shape, pads, size, fill, lambda: new_traits, None, layer.dtype)
    return replace(site_info(pad), name=f"{site.name}_pad", op=written.op_name)
