"""The cells that a Resize is drawn to sample, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from support.onnx_models import resize

from padtool._api.opening import reading
from padtool._report.html.resize_figure import sampled_cells, sampling_of

ROUNDINGS = "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
MODES = [("linear", "floor"), ("cubic", "floor"), *(("nearest", each) for each in ROUNDINGS)]


def sampling_in(proto):
    with reading(proto, None) as (_, _, parsed):
        return sampling_of(parsed.analysis, *parsed.analysis.resizes)


@pytest.mark.parametrize("scale", [2, 1.5, 0.5, 0.125])
@pytest.mark.parametrize(
    "alignment", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
)
def test_the_drawn_cells_are_those_that_reach_the_output(alignment, scale):
    # Each of the 11 batch entries lights one row of the input.
    lit = np.eye(11, dtype="float32")[:, None, :, None].repeat(8, axis=3)
    for mode, rounding in MODES:
        proto = resize(mode, alignment, rounding, scale, lit.shape)
        (y,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": lit})
        expected = [list(np.flatnonzero(abs(column) > 1e-5)) for column in y[:, 0, :, 0].T]
        sampling = sampling_in(proto)
        axis = dict(sampling.axes)[2]
        drawn = [sampled_cells(sampling.op, axis, cell) for cell in range(axis.after)]
        assert drawn == expected, (mode, rounding)


def test_dynamic_axes_are_drawn_at_an_example():
    (drawing,) = sampling_in(resize("linear", shape=[1, 1, "h", "w"])).drawings()
    assert drawing.title == "Axes 2 and 3: dynamic, for example 16 to 32 cells"


def test_an_alignment_that_is_not_followed_is_not_drawn():
    assert list(sampling_in(resize("linear", "half_pixel_symmetric")).drawings()) == []
