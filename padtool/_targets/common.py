"""Rules that several targets share. Each target gives its own source."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from padtool._targets import predicates as ask
from padtool._targets.lacks import BuiltInTarget, Lack
from padtool._targets.rules import Rule, Target

_LEGAL = Rule(
    "illegal",
    'A site must obey its format, so auto_pad="SAME" and the like have no meaning.',
    lambda site: any(note.code == "illegal" for note in site.notes),
    source="The ONNX operator text and the TFLite schema",
)


def target(
    name: str,
    about: str,
    *rules: Rule,
    reads: str = "onnx",
    run: bool = False,
    lacks: tuple[Lack, ...] = (),
) -> Target:
    return BuiltInTarget(name, (_LEGAL, *rules), (reads,), about, run, lacks)


def _awaiting_source(rule: Rule) -> Callable[[str], Rule]:
    return lambda source: replace(rule, source=source)


pool_dilation = _awaiting_source(
    Rule(
        "pool_dilation",
        "A pool cannot be dilated.",
        lambda site: ask.is_pool(site) and ask.has_dilation(site),
    )
)
pool_pads_reach_kernel = _awaiting_source(
    Rule(
        "pool_pads_reach_kernel",
        "Each pad of a pool must be smaller than its kernel, dilation aside.",
        lambda site: (
            ask.is_pool(site) and ask.on_some_axis(site, lambda a, _: max(a.pads) >= a.kernel)
        ),
        "split",
    )
)
valid_ceil_mode = _awaiting_source(
    Rule(
        "valid_ceil_mode",
        "A VALID pool with ceil_mode gets its size rounded up, where ONNX rounds it down.",
        ask.valid_rounds_up,
    )
)
auto_pad_with_pads = _awaiting_source(
    Rule(
        "auto_pad_with_pads",
        "A convolution cannot have both auto_pad and pads, even if those are zero.",
        lambda site: (
            not ask.is_pool(site) and ask.has_auto_pad(site) and "pads_attribute" in site.traits
        ),
        "explicit",
    )
)
transpose_auto_pad = _awaiting_source(
    Rule(
        "transpose_auto_pad",
        "ConvTranspose takes no auto_pad, not even VALID.",
        lambda site: ask.is_transposed(site) and ask.has_auto_pad(site),
        "explicit",
    )
)
transpose_asymmetric = _awaiting_source(
    Rule(
        "transpose_asymmetric",
        "ConvTranspose needs equal begin and end pads.",
        lambda site: ask.is_transposed(site) and ask.is_asymmetric(site),
        "symmetric",
    )
)
transpose_dilation = _awaiting_source(
    Rule(
        "transpose_dilation",
        "ConvTranspose cannot be dilated.",
        lambda site: ask.is_transposed(site) and ask.has_dilation(site),
    )
)
transpose_same_short = _awaiting_source(
    Rule(
        "transpose_same_short",
        "A SAME ConvTranspose whose stride exceeds its window gives too short an output.",
        lambda site: ask.same_outgrows(site) and "output_shape" not in site.traits,
    )
)
transpose_adds_stride = _awaiting_source(
    Rule(
        "transpose_adds_stride",
        "ConvTranspose must add less than a stride through output_padding or output_shape.",
        ask.adds_a_stride,
    )
)
output_shape_ignored = _awaiting_source(
    Rule(
        "output_shape_ignored",
        "ConvTranspose does not take its pads from output_shape.",
        ask.needs_output_shape,
        "explicit",
    )
)
output_shape_refused = _awaiting_source(
    Rule(
        "output_shape",
        "ConvTranspose takes no output_shape.",
        lambda site: "output_shape" in site.traits,
        "explicit",
    )
)
pad_run_time_amounts = _awaiting_source(
    Rule(
        "pad_run_time_amounts",
        "The amounts of a Pad must be known before the model runs.",
        ask.has_run_time_amounts,
        "same",
    )
)
pad_run_time_fill = _awaiting_source(
    Rule(
        "pad_run_time_fill",
        "The fill of a Pad must be known before the model runs.",
        lambda site: "run_time_fill" in site.traits,
        "concat",
    )
)
pad_run_time_axes = _awaiting_source(
    Rule(
        "pad_run_time_axes",
        "The axes of a Pad must be known before the model runs.",
        ask.has_run_time_axes,
    )
)
pad_attributes = _awaiting_source(
    Rule(
        "pad_attributes",
        "A Pad needs opset 11, from which on its amounts are an input.",
        lambda site: site.kind == "pad" and site.opset is not None and site.opset < 11,
        "folded",
    )
)
pad_crops = _awaiting_source(
    Rule("pad_crops", "A Pad cannot have negative amounts.", ask.crops, "concat")
)
pad_axes = _awaiting_source(
    Rule("pad_axes", "A Pad takes no axes input.", lambda s: "axes_input" in s.traits, "folded")
)
pad_wrap = _awaiting_source(
    Rule("pad_wrap", "Pad has no wrap mode.", lambda site: site.mode == "wrap", "concat")
)
pad_reflects_twice = _awaiting_source(
    Rule(
        "pad_reflects_twice",
        "A reflect Pad must add less to a side than the length of the axis.",
        ask.reflects_twice,
        "concat",
    )
)
pad_batch = _awaiting_source(
    Rule(
        "pad_batch",
        "A Pad cannot touch the batch axis.",
        lambda site: ask.pads_axes(site, slice(1)) and len(site.pads or ()) >= 4,
        "concat",
    )
)
