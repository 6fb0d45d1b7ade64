"""Why no rewrite cures a rule, or where none does. Targets that share a rule share its reason."""

_DISPUTED = "Runtimes disagree on what such a site computes, so no rewrite can equal all of them."
_TOO_SHORT = f"{_DISPUTED} Write what is meant with pads and output_padding."
_BEFORE_THE_RUN = "A value that only a run gives cannot be stored"
_ZERO_TAPS = "An undilated ConvTranspose would need zero weights between its taps"
_BLOCKS = "Only a convolution can take over the dilation, and not if its weights alone are int8."
_ROUNDS = "A Mul corrects the divisor of floats, but would round a quantised average differently."

WHY_NO_CURE = {
    "illegal": "Where the fault leaves the site no defined meaning, there is none to preserve.",
    "dilated_same_pool": "Where SAME also asks for less than no padding, runtimes disagree.",
    "same_negative_total": (
        "A float MaxPool is cured, since onnxruntime only refuses it. Elsewhere it shifts the "
        "windows and other runtimes do not. If no padding is meant, remove auto_pad."
    ),
    "valid_ceil_mode": f"{_DISPUTED} Remove auto_pad to round up, or ceil_mode to round down.",
    "transpose_same_short": _TOO_SHORT,
    "transpose_same_grows": _TOO_SHORT,
    "transpose_adds_stride": (
        "An output_padding is cured with a longer input. An output_shape that the windows do not "
        "cover is not, since runtimes disagree on where its extra cells go."
    ),
    "transpose_dilation": f"{_ZERO_TAPS}, and no rewrite adds those.",
    "dilation_ignored": f"Pools are cured. {_ZERO_TAPS}, and no rewrite adds those.",
    "pad_run_time_amounts": f"{_BEFORE_THE_RUN}. If it follows from an input's size, give --shape.",
    "pad_run_time_axes": f"{_BEFORE_THE_RUN}.",
    "asymmetric": "Pads that change with the size need a Pad, which Caffe lacks. Give --shape.",
    "average_kernel": _ROUNDS,
    "average_tall_kernel": _ROUNDS,
    "long_stride": "Cured but for an average, which a Mul would round differently.",
    **dict.fromkeys(
        ("space_to_batch_fill", "space_to_batch_shape", "space_to_batch_type"), _BLOCKS
    ),
    "resize_version": (
        "A nearest Resize with half_pixel_centers is cured at whole factors up to 8. Any other "
        "would take other cells without its flag."
    ),
    "pool_stride": (
        "At a fixed size, up to 64 windows on an axis are cured with a Slice each. More would need "
        "a Slice with steps, which the delegate refuses too."
    ),
}
