"""`stream` on the ways in which exporters pad, frame and count, against onnxruntime and LiteRT."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from support import judges
from support.nets import Geometry, Net
from support.onnx_text import parsed
from support.streaming import (
    assert_streams,
    by_name,
    multiplications,
    signal,
    streamed,
)

import padtool

CENTRED, CAUSAL = "Conv <pads = [1, 1]>", "Conv <pads = [2, 0]>"
LENGTH = "s = Shape(a)  n = Gather(s, i2)  count = Squeeze(n)"
ROUNDED_UP = f"""{LENGTH}  f = Cast <to = 1> (n)  d = Div(f, three)  c = Ceil(d)
    w = Cast <to = 7> (c)  whole = Mul(w, i3)  more = Sub(whole, n)
    amounts = Concat <axis = 0> (i0, i0, i2, i0, i0, more)"""
FLOAT_COUNT = f"{LENGTH}  limit = Cast <to = 1> (count)"
FRAMES = f"{LENGTH}  stop = Sub(count, two)  r = Range(nought, stop, two)"
DOUBLED = f"""{LENGTH}  stop = Mul(count, two)  r = Range(nought, stop, unit)
    f = Cast <to = 1> (r)"""
AS_IMAGE = f"{LENGTH}  m = Mul(n, i2)"
SUM_ROWS = "h = ReduceSum <keepdims = 0> (g, i2)"
MIDDLES = {
    **{
        f"{mode} {amounts}": f'b = Pad <mode = "{mode}"> (a, {amounts})'
        for mode in ("reflect", "edge")
        for amounts in ("front", "back", "both", "with_crop", "with_channels")
    },
    "long edge Pad that is cropped away": """p = Pad <mode = "edge"> (a, long_and_back)
        c = Conv(p, k1)  b = Slice(c, twelve, far, i2)""",
    "two mirrors": 'p = Pad <mode = "reflect"> (a, both)  b = Pad <mode = "reflect"> (p, front)',
    "mirror, then a recurrent layer": """p = Pad <mode = "reflect"> (a, front)
        t = Transpose <perm = [2, 0, 1]> (p)  g = RNN <hidden_size = 4> (t, cell, cell)
        q = Squeeze(g, i1)  b = Transpose <perm = [1, 2, 0]> (q)""",
    "mirror, then a running sum": 'p = Pad <mode = "reflect"> (a, front)  b = CumSum(p, two)',
    **{
        f"{mode} up to whole frames": f"""{ROUNDED_UP}  p = Pad <mode = "{mode}"> (a, amounts)
            b = Conv <strides = [3]> (p, k1)"""
        for mode in ("constant", "reflect", "edge")
    },
    "repeated ends": """f = Slice(a, i0, i1, i2)  l = Slice(a, minus, far, i2)
        b = Concat <axis = 2> (f, f, a, l)""",
    "pre-emphasis": """f = Slice(a, i0, i1, i2)  l = Slice(a, i1, far, i2)
        e = Slice(a, i0, minus, i2)  d = Sub(l, e)  b = Concat <axis = 2> (f, d)""",
    "first cells of another signal": f"""f = Slice(a, i0, i3, i2)  c = {CENTRED} (a, k1)
        b = Concat <axis = 2> (f, c)""",
    "running sum": "b = CumSum(a, two)",
    "exclusive running sum": "b = CumSum <exclusive = 1> (a, two)",
    "running sum of channels": "b = CumSum(a, unit)",
    "running mean": f"""{FLOAT_COUNT}  stop = Add(limit, one)  r = Range(one, stop, one)
        c = CumSum(a, two)  b = Div(c, r)""",
    "count by a running sum": """s = Shape(a)  o = Expand(one, s)  n = CumSum(o, two)
        c = CumSum(a, two)  b = Div(c, n)""",
    "positions": f"""{LENGTH}  r = Range(nought, count, unit)  f = Cast <to = 1> (r)
        m = Mul(f, column)  w = Sin(m)  b = Add(a, w)""",
    "positions that alternate": f"""{LENGTH}  r = Range(nought, count, unit)  m = Mod(r, two)
        f = Cast <to = 1> (m)  b = Mul(a, f)""",
    "table": f"{LENGTH}  t = Slice(table, i0, n, i1)  b = Add(a, t)",
    "part of a table": f"""{LENGTH}  stop = Add(n, i2)  ends = Concat <axis = 0> (i3, stop)
        t = Slice(table, twos, ends)  b = Add(a, t)""",
    "embedding": f"""{LENGTH}  r = Range(nought, count, unit)  t = Gather <axis = 1> (table, r)
        b = Add(a, t)""",
    "envelope": """s = Shape(a)  o = Expand(one, s)
        e = ConvTranspose <strides = [2], pads = [1, 1]> (o, k1)
        u = ConvTranspose <strides = [2], pads = [1, 1]> (a, k1)  b = Div(u, e)""",
    "STFT": """t = Reshape(a, signals)  g = STFT <onesided = 1> (t, two, window)
        m = ReduceSum <keepdims = 0> (g, spatial)  b = Unsqueeze(m, i0)""",
    "unfold": f"""{FRAMES}  u = Unsqueeze(r, i1)  at = Add(u, taps)  g = Gather <axis = 2> (a, at)
        b = MatMul(g, blend)""",
    "unfold, taps first": f"""{FRAMES}  u = Unsqueeze(taps, i1)  at = Add(r, u)
        g = Gather <axis = 2> (a, at)  b = MatMul(blend, g)""",
    "fold": f"""{AS_IMAGE}  w = Add(m, i2)  image = Concat <axis = 0> (i1, w)
        g = Col2Im <strides = [1, 2]> (a, image, frame)  {SUM_ROWS}  b = Mul(h, column)""",
    "fold over its envelope": f"""{AS_IMAGE}  w = Add(m, i2)  image = Concat <axis = 0> (i1, w)
        g = Col2Im <strides = [1, 2]> (a, image, frame)  o = Expand(column, s)
        e = Col2Im <strides = [1, 2]> (o, image, frame)  d = Div(g, e)
        h = ReduceSum <keepdims = 0> (d, i2)  b = Mul(h, column)""",
    "fold with pads": f"""{AS_IMAGE}  w = Sub(m, i1)  image = Concat <axis = 0> (i1, w)
        g = Col2Im <strides = [1, 2], pads = [0, 0, 0, 3]> (a, image, frame)  {SUM_ROWS}
        b = Mul(h, column)""",
    "nearest by Gather": f"""{DOUBLED}  p = Mul(f, point5)  at = Cast <to = 7> (p)
        b = Gather <axis = 2> (a, at)""",
    "linear by Gather": f"""{DOUBLED}  c = Add(f, point5)  m = Mul(c, point5)  o = Sub(m, point5)
        p = Max(o, nil)  at = Cast <to = 7> (p)  up = Add(at, unit)  last = Sub(count, unit)
        next = Min(up, last)  low = Gather <axis = 2> (a, at)  high = Gather <axis = 2> (a, next)
        back_again = Cast <to = 1> (at)  w = Sub(p, back_again)  d = Sub(high, low)  e = Mul(d, w)
        b = Add(low, e)""",
    "long Pad before gated layers": """p = Pad(a, long, point5)  c = Conv(p, k1, v4)
        f, g = Split <axis = 1, num_outputs = 2> (c)  h = Sigmoid(g)  m = Mul(f, h)
        j = Concat <axis = 1> (m, f)  d = Conv <dilations = [2]> (j, k1, v4)
        r = Slice(j, i4, far, i2)  e = Add(d, r)  b = Conv <dilations = [3]> (e, k1)""",
}
STORED = {
    "front": [0, 0, 4, 0, 0, 0],
    "back": [0, 0, 0, 0, 0, 3],
    "both": [0, 0, 2, 0, 0, 3],
    "with_crop": [0, 0, -1, 0, 0, 2],
    "with_channels": [0, 1, 2, 0, -1, 1],
    "long": [0, 0, 12, 0, 0, 0],
    "far": [1 << 62],
    "long_and_back": [0, 0, 12, 0, 0, 3],
    "eight": [8],
    "twelve": [12],
    "twos": [2, 2],
    "signals": [4, -1, 1],
    "frame": [1, 4],
    "taps": [0, 1, 2],
    **dict(zip(("nought", "unit", "two"), map(np.int64, range(3)), strict=True)),
    **{k: np.float32(n) for k, n in {"nil": 0, "point5": 0.5, "one": 1, "three": 3}.items()},
    "tenth": np.float32(0.1),
    "halved": np.float32([1, 1, 0.5]),
    "window": np.float32([1, 2, 3, 1]),
    "blend": np.float32([1, -2, 3]),
    "table": np.random.default_rng(0).normal(size=(4, 20)).astype("float32"),
}


def network(middle, conv=CENTRED, last=None):
    body = f"a = {conv} (x, k1, v4)  {middle}  {last or f'y = {conv} (b, k1, v4)'}"
    return parsed(body, [1, 4, "n"], stored=STORED).SerializeToString()


def signals_of(totals):
    rng = np.random.default_rng(0)
    return [{"x": rng.normal(size=(1, 4, total)).astype("float32")} for total in totals]


def assert_exact(model, chunks=(1, 5)):
    grid = padtool.field(model).axes[0].grid or 1
    for chunk in chunks:
        result = padtool.stream(model, chunk * grid, 2)
        totals = [n for n in range(1, 24) if n in result.sizes]
        assert len(totals) > 10
        assert_streams(model, result.model, signals_of(totals))
        onnx.checker.check_model(result.model, full_check=False)
    return result


@pytest.mark.parametrize("conv", [CENTRED, CAUSAL])
@pytest.mark.parametrize("name", MIDDLES)
def test_each_idiom_at_every_short_total(name, conv):
    assert_exact(network(MIDDLES[name], conv))


@pytest.mark.parametrize("name", MIDDLES)
def test_each_idiom_can_give_the_output(name):
    assert_exact(network(MIDDLES[name].replace("b = ", "y = "), last=" "), [2])


@pytest.mark.parametrize(("chunk", "delay"), [(1, 4), (2, 4), (3, 3), (4, 4), (5, 0)])
def test_a_causal_mirror_waits_only_for_the_run_that_brings_its_last_cell(chunk, delay):
    result = padtool.stream(
        network(MIDDLES["reflect front"], CAUSAL, "y = Conv <dilations = [2]> (b, k1)"), chunk
    )
    assert (result.outputs[0].delay, result.valid, result.sizes.min) == (delay, None, 5)


def test_a_centred_mirror_has_the_delay_of_zeros():
    body = 'p = Pad <mode = "reflect"> (x, sides)  q = Relu(p)  y = Conv <dilations = [3]> (q, k1)'
    model = parsed(body, [1, 4, "n"], stored={"sides": [0, 0, 3] * 2})
    assert {padtool.stream(model, chunk).outputs[0].delay for chunk in (1, 2, 7)} == {3}


def test_cells_that_are_cropped_later_do_not_wait_for_an_edge():
    middle = """p = Pad <mode = "edge"> (a, front)  u = ConvTranspose <strides = [2]> (p, k1)"""
    model = network(middle, last="y = Slice(u, eight, minus, i2)")
    assert assert_exact(model, [1]).outputs[0].delay == 2


@pytest.mark.parametrize(("opset", "end"), [(7, 0), (9, 2), (11, 2)])
def test_a_mirror_in_an_old_opset(opset, end):
    pads = [0, 0, 3, 0, 0, end]
    pad = f'Pad <mode = "reflect", pads = {pads}> (x)'
    pad = 'Pad <mode = "reflect"> (x, sides)' if opset > 10 else pad
    body = f"p = {pad}  y = Conv(p, k1)"
    assert_exact(parsed(body, [1, 4, "n"], opset=opset, stored={"sides": pads}).SerializeToString())


def test_a_lead_follows_an_input_that_has_no_time():
    body = "p = Pad(x, long)  c = Conv(p, k1)  d = Add(c, speaker)  y = Conv(d, k1)"
    model = parsed(body, [1, 4, "n"], stored=STORED, speaker=[1, 4, 1]).SerializeToString()
    speaker = {"speaker": judges.noise((1, 4, 1))}
    signals = (each | speaker for each in signals_of([1, 20]))
    assert_streams(model, padtool.stream(model, 2).model, signals)


@pytest.mark.parametrize(
    ("name", "longest"),
    [("table", 20), ("part of a table", 18), ("embedding", 20), ("positions", 1 << 30)],
)
def test_the_totals_end_with_the_positions(name, longest):
    assert padtool.stream(network(MIDDLES[name]), 3).sizes.max == longest


def test_floats_count_only_as_far_as_they_are_exact():
    assert padtool.stream(network(MIDDLES["running mean"]), 3).sizes.max == (1 << 24) - 1


@pytest.mark.parametrize(
    "middle",
    [
        'b = Pad <mode = "wrap"> (a, front)',
        "b = CumSum <reverse = 1> (a, two)",
        "l = Slice(a, minus, far, i2)  b = Concat <axis = 2> (l, a)",
        "f = Slice(a, i0, i1, i2)  b = Concat <axis = 2> (a, f)",
        f"""{FLOAT_COUNT}  r = Range(nil, limit, one)  share = Div(r, limit)  b = Mul(a, share)""",
        f"""{LENGTH}  down = Neg(unit)  r = Range(count, nought, down)  f = Cast <to = 1> (r)
            b = Mul(a, f)""",
        f"{FLOAT_COUNT}  stop = Mul(limit, tenth)  r = Range(nil, stop, tenth)  b = Mul(a, r)",
        f"{LENGTH}  start = Neg(n)  t = Slice(table, start, far, i1)  b = Add(a, t)",
        'b = Resize <mode = "linear", antialias = 1> (a, , halved)',
    ],
)
def test_near_misses_are_refused_by_name(middle):
    with pytest.raises(padtool.PadtoolError, match="cannot stream"):
        padtool.stream(network(middle), 2, 2)


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_layers_behind_a_long_pad_compute_each_cell_once(mode):
    body = f"""p = Pad <mode = "{mode}"> (x, long)  c = Conv <dilations = [50]> (p, k1, v4)
        d = Tanh(c)  y = Conv <dilations = [50]> (d, k1)"""
    model = parsed(body, [1, 4, "n"], stored={"long": [0, 0, 200, 0, 0, 0]}).SerializeToString()
    result = padtool.stream(model, 20)
    # Two layers of 48 weights give 20 cells each, and the first one more for its lead.
    assert multiplications(result.model) == 48 * 41
    assert_streams(model, result.model, signals_of([1, 250]))
    assert padtool.verify(model, result.model).equal


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("mode", "pads"), [("reflect", (3, 2)), ("symmetric", (3, 2)), ("constant", (9, 1))]
)
def test_tflite_pads_before_unpadded_layers(mode, pads, dtype):
    net = Net("tflite", [None], dtype=dtype)
    flow = net.pad(net.conv(net.x, [Geometry(2, 1, 1, (0, 0))]), [pads], mode)
    for dilation in (1, 2):
        flow = net.conv(flow, [Geometry(3, 1, dilation, (0, 0))])
    net.outputs.append(flow)
    model = net.content()
    result = padtool.stream(model, 2)
    totals = range(result.sizes.min, 14)
    assert_streams(model, result.model, (signal(net, [None], total) for total in totals))


def optimised_operators(model, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


@pytest.mark.parametrize("zero", [np.int8(-3), np.uint8(120)])
@pytest.mark.parametrize(
    "middle",
    [
        "p = MaxPool <kernel_shape = [3], pads = [1, 1]> (d)",
        'p = Pad <mode = "reflect"> (d, both)',
        "p = Pad(d, long)",
        """q = QuantizeLinear(one, step, zero)  fill = DequantizeLinear(q, step, zero)
        p = Pad(d, both, fill)""",
    ],
)
def test_quantised_convolutions_stay_fused(middle, zero, tmp_path):
    def quantised(source, name):
        return f"""{name}q = QuantizeLinear({source}, step, zero)
            {name} = DequantizeLinear({name}q, step, zero)"""

    body = f"""w = DequantizeLinear(weights, small, middle)  {quantised("x", "a")}
        c = {CENTRED} (a, w)  {quantised("c", "d")}  {middle}  {quantised("p", "e")}
        f = Conv(e, w)  {quantised("f", "g")}  h = Conv(g, w)  {quantised("h", "y")}"""
    stored = {"weights": judges.noise((4, 4, 3), "int8"), "zero": zero, "middle": np.int8(0)}
    stored |= {"small": np.float32(2**-7), "step": np.float32(0.125)}
    model = parsed(body, [1, 4, "n"], stored=STORED | stored).SerializeToString()
    result = padtool.stream(model, 3)
    before, after = (optimised_operators(each, tmp_path) for each in (model, result.model))
    assert after["QLinearConv"] >= before["QLinearConv"] > 0
    for feeds in signals_of([5, 9, 20]):
        assert np.array_equal(streamed(result.model, feeds)["y"], by_name(model)(feeds)["y"])
