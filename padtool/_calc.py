"""The pads of one window, from numbers typed on the command line."""

from __future__ import annotations

from padtool import _parse
from padtool._geometry import Window, per_axis
from padtool._results import SiteInfo, site_info
from padtool._sites import Site


def calculate(size: str, kernel: str, stride: str, dilation: str, padding: str) -> SiteInfo:
    """A single number serves every axis."""
    lengths = _parse.lengths(size, "--size", open_allowed=True)
    options = {"--kernel": kernel, "--stride": stride, "--dilation": dilation}
    typed = {flag: _parse.numbers(text, flag) for flag, text in options.items()}
    axes = max(len(numbers) for numbers in (lengths, *typed.values()))
    lengths *= axes if len(lengths) == 1 else 1
    per_axis([1 if length is None else length for length in lengths], axes, "--size")
    taps, strides, dilations = (
        per_axis(numbers[0] if len(numbers) == 1 else numbers, axes, flag)
        for flag, numbers in typed.items()
    )
    window = Window.of(taps, _parse.padding(padding, axes), strides, dilations)
    site = Site(
        None,
        "",
        "",
        "",
        "conv",
        window.mode,
        input_size=lengths,
        window=window,
        pads=window.pads_at(lengths),
        output_size=window.output_size(lengths),
        size_cause="--size has a ?",
    )
    return site_info(site)
