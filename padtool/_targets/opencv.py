"""OpenCV's dnn module, which miscomputes more often than it refuses."""

from __future__ import annotations

from dataclasses import replace

from padtool._core.geometry import Axis, Span
from padtool._targets import common
from padtool._targets import predicates as ask
from padtool._targets.records import SiteInfo
from padtool._targets.rules import Rule

_RUN = "Run on 4.14.0"


def _same_as_read(axis: Axis, size: int) -> Span:
    plain = Axis(axis.kernel, axis.stride, mode="same_upper")
    if axis.transposed:
        length = replace(axis, kernel=1).uncropped(size)
        span = plain.span(length)._replace(length=length)
    else:
        span = plain.span(size)
    return span._replace(begin=0) if axis.stride > axis.kernel else span


def _misreads_same(site: SiteInfo) -> bool:
    return ask.is_same(site) and ask.misread(site, _same_as_read)


def _ceil_as_read(axis: Axis, size: int) -> Span:
    """It holds the last window against the end pad, where the begin pad is meant."""
    span = ask.rounded_up(axis, size)
    is_dropped = span.end > 0 and (span.length - 1) * axis.stride >= size + span.end
    return span._replace(length=span.length - is_dropped)


def _misjudges_last_window(site: SiteInfo) -> bool:
    def reading(axis: Axis, size: int) -> Span:
        pads = (axis.pads[0],) * 2 if _is_1d(site) else axis.pads
        return _ceil_as_read(replace(axis, pads=pads), size)

    return bool(site.ceil_mode) and site.spelling == "explicit" and ask.misread(site, reading)


def _divides_wrongly(site: SiteInfo) -> bool:
    if site.count_include_pad is None or not ask.is_padded(site):
        return False
    counts_pads = "from_pytorch" in site.traits
    # With SAME it takes the end pads to be the begin pads.
    is_uneven = counts_pads and ask.is_same(site) and ask.is_asymmetric(site)
    return site.count_include_pad != counts_pads or is_uneven


def _mirrors_begin(site: SiteInfo) -> bool:
    def reading(axis: Axis, size: int) -> Span:
        return replace(axis, pads=(axis.pads[0],) * 2).span(size)

    return _is_1d(site) and site.spelling == "explicit" and ask.misread(site, reading)


def _is_1d(site: SiteInfo) -> bool:
    return len(site.kernel or ()) == 1 and not ask.is_transposed(site)


def _skips_pads(site: SiteInfo) -> bool:
    steps = {*(site.kernel or ()), *(site.strides or ())}
    if not site.kind.startswith("conv") or steps != {1} or ask.has_dilation(site):
        return False
    has_begin = any(begin for _, (begin, _) in ask.known_pads(site))
    return ask.is_padded(site) and (ask.is_transposed(site) or not has_begin)


OPENCV = common.target(
    "opencv",
    "The dnn module of OpenCV 4.14 on the CPU. OpenCV 5 has a new engine, not covered here.",
    Rule(
        "same_misread",
        "SAME is padded as an undilated SAME_UPPER, and not at the beginning if the stride exceeds "
        "the kernel, with no error.",
        lambda site: not ask.is_transposed(site) and _misreads_same(site),
        "explicit",
        _RUN,
    ),
    Rule(
        "same_pool_1d",
        "A 1-D pool cannot be SAME.",
        lambda site: _is_1d(site) and ask.is_pool(site) and ask.is_same(site),
        "explicit",
        _RUN,
    ),
    Rule(
        "end_pad_1d",
        "A 1-D Conv or pool uses its begin pad at both ends, with no error.",
        _mirrors_begin,
        "symmetric",
        _RUN,
    ),
    Rule(
        "dilation_ignored",
        "The dilation of a pool or ConvTranspose is ignored, with no error.",
        lambda site: site.kind != "conv" and ask.has_gaps(site),
        source=_RUN,
    ),
    Rule(
        "average_divisor",
        "AveragePool ignores count_include_pad, and counts pads only if PyTorch wrote the file.",
        _divides_wrongly,
        "split",
        _RUN,
    ),
    Rule(
        "ceil_mode_last_window",
        "With ceil_mode, a pool misjudges whether to drop a last window near the end of its input.",
        _misjudges_last_window,
        "explicit",
        _RUN,
    ),
    Rule(
        "pointwise_pads",
        "With a kernel and stride of 1, a Conv padded only at the end or a padded ConvTranspose "
        "gives wrong values or crashes.",
        _skips_pads,
        "split",
        _RUN,
    ),
    Rule(
        "transpose_same",
        "A SAME ConvTranspose gets the wrong size or offset, unless it is upper with stride 1.",
        lambda site: ask.is_transposed(site) and _misreads_same(site),
        "symmetric",
        _RUN,
    ),
    Rule(
        "transpose_asymmetric",
        "The pads attribute of a ConvTranspose needs equal begins and ends.",
        lambda site: ask.is_transposed(site) and not ask.is_same(site) and ask.is_asymmetric(site),
        "symmetric",
        _RUN,
    ),
    Rule(
        "output_shape",
        "The output_shape of a ConvTranspose never sets its pads, cancels its output_padding, and "
        "is refused beside SAME.",
        lambda site: (
            "output_shape" in site.traits
            and (
                ask.is_same(site) or any(site.output_padding or ()) or ask.needs_output_shape(site)
            )
        ),
        "explicit",
        _RUN,
    ),
    common.transpose_adds_stride(_RUN),
    common.pad_run_time_amounts(_RUN),
    common.pad_axes(_RUN),
    common.pad_crops(_RUN),
    common.pad_wrap(_RUN),
    Rule(
        "pad_border",
        "A reflect or edge Pad keeps to the height and width of a 4-D input, and adds at most "
        "their length to a side.",
        lambda site: (
            site.mode in ("reflect", "edge")
            and (
                len(site.pads or range(4)) != 4
                or ask.pads_axes(site, slice(2))
                or ask.outreaches_input(site, spare=0)
            )
        ),
        fix="concat",
        source=_RUN,
    ),
    run=True,
)
