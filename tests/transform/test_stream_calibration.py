"""A streamed model holds no extreme numbers, so that it can be quantised afterwards."""

import itertools

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import OpResolverType
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, quantize_static
from support import judges
from support.nets import Geometry, Net
from support.onnx_text import parsed
from support.streaming import assert_streams, by_name, streamed

import padtool

POOL = "MaxPool <kernel_shape = [3], pads = [1, 1]>"
MIDDLES = {
    "max pool behind a Relu": f"r = Relu(a)  b = {POOL} (r)",
    "max pool of signed numbers": f"b = {POOL} (a)",
    "causal max pool": "b = MaxPool <kernel_shape = [6], pads = [5, 0]> (a)",
    "dilated max pool": "b = MaxPool <kernel_shape = [5], dilations = [2], pads = [4, 4]> (a)",
    "ceil": "b = MaxPool <kernel_shape = [3], strides = [2], ceil_mode = 1, pads = [1, 0]> (a)",
    "Pad of -inf": "p = Pad(a, sides, bottom)  b = MaxPool <kernel_shape = [4]> (p)",
    "Pad of the lowest float": "p = Pad(a, sides, lowest)  b = MaxPool <kernel_shape = [4]> (p)",
    "average of the real cells": "b = AveragePool <kernel_shape = [3], pads = [1, 1]> (a)",
    "divisor that waits": "m = Abs(x)  d = Add(m, one)  b = Div(a, d)",
}
STORED = {
    "sides": [0, 0, 2, 0, 0, 1],
    "bottom": np.float32(-np.inf),
    "lowest": np.finfo("float32").min,
    "one": np.float32(1),
    "signed": np.random.default_rng(0).normal(0, 0.3, (4, 4, 3)).astype("float32"),
}


def network(middle, **keywords):
    body = f"a = Conv <pads = [1, 1]> (x, signed, v4)  {middle}  y = Conv <pads = [1, 1]> (b, k1)"
    return parsed(body, [1, 4, "n"], stored=STORED, **keywords).SerializeToString()


def signal(total, shape=(1, 4, None)):
    size = [n or total for n in shape]
    return {"x": np.random.default_rng(total).normal(size=size).astype("float32")}


def feeds_of_each_run(content, whole):
    """As a user records them for calibration, with zeros past the end."""
    recorded, run = [], by_name(content)

    def recording(feeds):
        recorded.append(feeds | {"x": np.nan_to_num(feeds["x"])})
        return run(recorded[-1])

    streamed(content, whole, recording)
    return recorded


class Reader(CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


@pytest.mark.parametrize("name", MIDDLES)
def test_a_stream_can_be_quantised(name, tmp_path):
    model = network(MIDDLES[name])
    content = padtool.stream(model, 4).model
    assert_streams(model, content, map(signal, range(2, 14)))
    whole, paths = signal(61), (tmp_path / "float.onnx", tmp_path / "int8.onnx")
    feeds = feeds_of_each_run(content, whole)

    opened = onnx.shape_inference.infer_shapes(onnx.load_from_string(content))
    opened.graph.output.extend(opened.graph.value_info)
    session = judges.session(opened)
    floats = [x for each in feeds for x in session.run(None, each) if x.dtype.kind == "f"]
    assert all(np.abs(x).max() < 100 for x in floats)

    paths[0].write_bytes(content)
    quantize_static(*paths, Reader(feeds), quant_format=QuantFormat.QDQ)
    run = by_name(paths[1].read_bytes())
    found = streamed(content, whole, lambda each: run(each | {"x": np.nan_to_num(each["x"])}))
    judges.assert_same([found["y"]], [by_name(model)(whole)["y"]], 0.05)


@pytest.mark.parametrize(("across", "is_mild"), [((1, 2), True), ((3, 0), False), ((0, 3), False)])
def test_a_pad_of_the_lowest_float_along_both_axes(across, is_mild):
    """It must stay where a window lies wholly in it."""
    stored = STORED | {"both": [0, 0, 1, across[0], 0, 0, 1, across[1]]}
    body = "p = Pad(x, both, lowest)  y = MaxPool <kernel_shape = [3, 3]> (p)"
    model = parsed(body, [1, 4, "n", 5], stored=stored).SerializeToString()
    result, whole = padtool.stream(model, 2), by_name(model)
    for feeds in (signal(total, (1, 4, None, 5)) for total in range(1, 7)):
        assert np.array_equal(streamed(result.model, feeds)["y"], whole(feeds)["y"])
    runs = feeds_of_each_run(result.model, feeds)
    assert all(np.abs(x).max() < 100 for each in runs for x in each.values()) == is_mild


def test_a_causal_pool_behind_a_relu_needs_no_mask():
    body = "r = Relu(x)  y = MaxPool <kernel_shape = [3], pads = [2, 0]> (r)"
    result = padtool.stream(parsed(body, [1, 4, "n"]), 4)
    assert [(state.dtype, state.initial) for state in result.states] == [("float32", 0)]


def test_an_opset_without_masks_still_streams_a_causal_pool():
    body = "y = MaxPool <kernel_shape = [3], pads = [2, 0]> (x)"
    model = parsed(body, [1, 4, "n"], opset=8).SerializeToString()
    assert_streams(model, padtool.stream(model, 4).model, map(signal, [1, 9]))


@pytest.mark.parametrize("front", ["Identity", "Relu"])
@pytest.mark.parametrize(("kernel", "stride", "step"), [(2, 1, 1), (3, 2, 2), (9, 1, 1), (5, 4, 2)])
def test_max_pools_at_every_short_total(front, kernel, stride, step):
    for begin, end in itertools.product({0, kernel - 1}, {0, 1, kernel - 1}):
        body = f"""a = {front}(x)  y = MaxPool <kernel_shape = [{kernel}], strides = [{stride}],
            dilations = [{step}], pads = [{begin}, {end}]> (a)"""
        model = parsed(body, [1, 4, "n"]).SerializeToString()
        result, whole = padtool.stream(model, stride), by_name(model)
        run = by_name(result.model)
        for feeds in map(signal, range(result.sizes.min, 12)):
            assert np.array_equal(streamed(result.model, feeds, run)["y"], whole(feeds)["y"])


def test_a_pool_whose_window_can_miss_the_signal_is_named():
    body = "[it] y = MaxPool <kernel_shape = [2], dilations = [3], pads = [1, 1]> (x)"
    with pytest.raises(padtool.PadtoolError, match=r"'it'.*between its taps"):
        padtool.stream(parsed(body, [1, 4, "n"]), 4)


def test_a_tflite_pool_holds_no_extreme_number_along_either_axis():
    net = Net("tflite", [None, 5])
    net.outputs.append(net.pool(net.x, "max", [Geometry(4), Geometry(4, 2)], True))
    content, shape = padtool.stream(net.content(), 2).model, (1, None, 5, 2)
    assert_streams(net.content(), content, [signal(total, shape) for total in range(1, 8)])
    runtime = judges.interpreter(
        content, OpResolverType.BUILTIN_REF, experimental_preserve_all_tensors=True
    )
    for feeds in feeds_of_each_run(content, signal(5, shape)):
        judges.invoke(runtime, feeds)
        floats = (t for t in runtime.get_tensor_details() if t["dtype"] == np.float32)
        for tensor in (t for t in floats if t["shape"].all()):
            assert np.abs(runtime.get_tensor(tensor["index"])).max() < 100
