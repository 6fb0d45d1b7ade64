"""Rules that several targets share. Each target gives its own source."""

from __future__ import annotations

from dataclasses import replace

from padtool._targets import predicates as ask
from padtool._targets.predicates import Predicate
from padtool._targets.rules import Lack, Rule, Target

_DISPUTED = "Runtimes disagree on what such a site computes, so no rewrite can equal all of them."
_BEFORE_THE_RUN = "A value that only a run gives cannot be stored"

_ILLEGAL = Rule(
    "illegal",
    'A site must obey its format, so auto_pad="SAME" and the like have no meaning.',
    lambda site: any(note.code == "illegal" for note in site.notes),
    source="The ONNX operator text and the TFLite schema",
    no_cure="Where the fault leaves the site no defined meaning, there is none to preserve.",
)


def target(
    name: str,
    about: str,
    *rules: Rule,
    source: str,
    reads: str = "onnx",
    run: bool = False,
    lacks: tuple[Lack, ...] = (),
) -> Target:
    """Makes a built-in target. `source` serves each rule that names none."""
    cited = (replace(rule, source=rule.source or source) for rule in (_ILLEGAL, *rules))
    return Target(name, tuple(cited), formats=reads, about=about, run=run, lacks=lacks)


def once(rule: Rule, sentence: str, source: str) -> Rule:
    """Turns a rule into a warning, for a target of which only old versions have it."""
    return replace(rule, name=f"old_{rule.name}", sentence=sentence, source=source, warning=True)


CEIL_MODE = Rule("ceil_mode", "A pool cannot have ceil_mode.", ask.has_ceil_mode)
POOL_DILATION = Rule("pool_dilation", "A pool cannot be dilated.", ask.is_pool & ask.has_dilation)
POOL_PADS_REACH_KERNEL = Rule(
    "pool_pads_reach_kernel",
    "Each pad of a pool must be smaller than its kernel, dilation aside.",
    ask.is_pool & ask.on_some_axis(lambda axis, _: max(axis.pads) >= axis.kernel),
    "split",
)
VALID_CEIL_MODE = Rule(
    "valid_ceil_mode",
    "A VALID pool with ceil_mode gets its size rounded up, where ONNX rounds it down.",
    ask.is_valid & ask.has_ceil_mode & ask.misreads(lambda a, n: a.with_pads((0, 0), True).span(n)),
    no_cure=f"{_DISPUTED} Remove auto_pad to round up, or ceil_mode to round down.",
)
AUTO_PAD_WITH_PADS = Rule(
    "auto_pad_with_pads",
    "A convolution cannot have both auto_pad and pads, even if those are zero.",
    ~ask.is_pool & ask.has_auto_pad & ask.trait("pads_attribute"),
    "explicit",
)

TRANSPOSE_AUTO_PAD = Rule(
    "transpose_auto_pad",
    "ConvTranspose takes no auto_pad, not even VALID.",
    ask.is_transposed & ask.has_auto_pad,
    "explicit",
)
TRANSPOSE_ASYMMETRIC = Rule(
    "transpose_asymmetric",
    "ConvTranspose needs equal begin and end pads.",
    ask.is_transposed & ask.is_asymmetric,
    "symmetric",
)
TRANSPOSE_DILATION = Rule(
    "transpose_dilation",
    "ConvTranspose cannot be dilated.",
    ask.is_transposed & ask.has_dilation,
    no_cure="An undilated ConvTranspose would need zero weights between its taps, and no rewrite "
    "adds those.",
)
TRANSPOSE_SAME_SHORT = Rule(
    "transpose_same_short",
    "A SAME ConvTranspose whose stride exceeds its window gives too short an output.",
    ask.same_outgrows & ~ask.trait("output_shape"),
    no_cure=f"{_DISPUTED} Write what is meant with pads and output_padding.",
)
TRANSPOSE_ADDS_STRIDE = Rule(
    "transpose_adds_stride",
    "ConvTranspose must add less than a stride through output_padding or output_shape.",
    ask.is_transposed & ask.on_some_axis(lambda axis, n: ask.appended(axis, n) >= axis.stride),
    no_cure="An output_padding is cured with a longer input. An output_shape that the windows do "
    "not cover is not, since runtimes disagree on where its extra cells go.",
)
OUTPUT_SHAPE_IGNORED = Rule(
    "output_shape_ignored",
    "ConvTranspose does not take its pads from output_shape.",
    ask.needs_output_shape,
    "explicit",
)
OUTPUT_SHAPE_REFUSED = Rule(
    "output_shape", "ConvTranspose takes no output_shape.", ask.trait("output_shape"), "explicit"
)

PAD_RUN_TIME_AMOUNTS = Rule(
    "pad_run_time_amounts",
    "The amounts of a Pad must be known before the model runs.",
    ask.trait("computed_amounts") & ask.has_unknown_pads,
    "same",
    no_cure=f"{_BEFORE_THE_RUN}. If it follows from an input's size, give --shape.",
)
PAD_RUN_TIME_FILL = Rule(
    "pad_run_time_fill",
    "The fill of a Pad must be known before the model runs.",
    ask.trait("run_time_fill"),
    "concat",
)
PAD_RUN_TIME_AXES = Rule(
    "pad_run_time_axes",
    "The axes of a Pad must be known before the model runs.",
    ask.trait("computed_axes") & ask.has_unknown_pads,
    no_cure=f"{_BEFORE_THE_RUN}.",
)
PAD_ATTRIBUTES = Rule(
    "pad_attributes",
    "A Pad needs opset 11, from which on its amounts are an input.",
    ask.is_pad & Predicate(lambda site: site.opset is not None and site.opset < 11),
    "folded",
)
PAD_CROPS = Rule("pad_crops", "A Pad cannot have negative amounts.", ask.crops, "concat")
PAD_AXES = Rule("pad_axes", "A Pad takes no axes input.", ask.trait("axes_input"), "folded")
PAD_WRAP = Rule("pad_wrap", "Pad has no wrap mode.", ask.mode("wrap"), "concat")
PAD_REFLECTS_TWICE = Rule(
    "pad_reflects_twice",
    "A reflect Pad must add less to a side than the length of the axis.",
    ask.mode("reflect") & ask.outreaches_input(spare=1),
    "concat",
)
PAD_BATCH = Rule(
    "pad_batch",
    "A Pad cannot touch the batch axis.",
    ask.pads_axes(slice(1)) & Predicate(lambda site: len(site.pads or ()) >= 4),
    "concat",
)
