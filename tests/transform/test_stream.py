"""`stream`: the joined chunks against one run, in onnxruntime and LiteRT."""

import math

import numpy as np
import onnx
import pytest
from support.atrous import Axis, atrous
from support.judges import noise
from support.nets import Geometry, Net
from support.onnx_text import parsed
from support.paths import ROOT
from support.shared_models import SHARED, entries
from support.stored import operator_names
from support.streaming import (
    FIRST_PADDED_SEED,
    assert_streams,
    by_name,
    check_stream,
    metadata,
    streamed,
)

import padtool
from padtool._proof import streams as stream_proof
from padtool._run import drive
from padtool._transform import terms
from padtool._transform.masks import Masks
from padtool._transform.stream_state import Timing

SAMPLES = entries("streams/index.json")
CENTRED, CAUSAL = "Conv <pads = [1, 1]>", "Conv <pads = [2, 0]>"
TO_TIME_MAJOR = "t = Transpose <perm = [2, 0, 1]> (a)"
AND_BACK = "q = Squeeze(g, i1)  b = Transpose <perm = [1, 2, 0]> (q)"
LENGTH = "s = Shape(a)  n = Gather(s, i2)"
MIDDLES = {
    "RNN": f"{TO_TIME_MAJOR}  g = RNN <hidden_size = 4> (t, cell, cell)  {AND_BACK}",
    "GRU": f"""{TO_TIME_MAJOR}
        g = GRU <hidden_size = 4, linear_before_reset = 1> (t, cell3, cell3)  {AND_BACK}""",
    "LSTM": f"{TO_TIME_MAJOR}  g = LSTM <hidden_size = 4> (t, cell4, cell4)  {AND_BACK}",
    "LSTM with a learnt start": f"""{TO_TIME_MAJOR}
        g = LSTM <hidden_size = 4> (t, cell4, cell4, , , first_state, first_state)  {AND_BACK}""",
    "GRU with its length": f"""{LENGTH}  count = Cast <to = 6> (n)  {TO_TIME_MAJOR}
        g = GRU <hidden_size = 4> (t, cell3, cell3, , count)  {AND_BACK}""",
    "gate by Split": """p, q = Split <axis = 1, num_outputs = 2> (a)  h = Sigmoid(q)  m = Mul(p, h)
        b = Concat <axis = 1> (m, p)""",
    "vector spread over time": f"""{LENGTH}  size = Concat <axis = 0> (i1, i4, n)
        e = Expand(column, size)  c = Concat <axis = 1> (a, e)  d = Slice(c, i2, six, i1)
        b = Relu(d)""",
    "padding by Concat": "p = Concat <axis = 2> (block, a)  b = Conv(p, k1)",
    "Pad, then layers that change its fill": """p = Pad(a, in_front)  r = Sigmoid(p)
        t = Transpose <perm = [0, 2, 1]> (r)  m = MatMul(t, matrix)
        u = Transpose <perm = [0, 2, 1]> (m)  b = Conv(u, k1)""",
    "Pad of -inf": "p = Pad(a, in_front, bottom)  b = MaxPool <kernel_shape = [3]> (p)",
    "logarithm": "m = Abs(a)  b = Log(m)",
    "one-axis pixel shuffle": """t = Transpose <perm = [0, 2, 1]> (a)  r = Reshape(t, halves)
        u = Transpose <perm = [0, 2, 1]> (r)  b = Concat <axis = 1> (u, u)""",
    "frames stacked in pairs": """t = Transpose <perm = [0, 2, 1]> (a)  r = Reshape(t, pairs)
        u = Transpose <perm = [0, 2, 1]> (r)  b = Slice(u, i2, six, i1)""",
    "time in the batch": """t = Transpose <perm = [2, 0, 1]> (a)
        c = Conv <pads = [1, 1]> (t, single)  b = Transpose <perm = [1, 2, 0]> (c)""",
    "time merged with channels": """t = Transpose <perm = [0, 2, 1]> (a)  s = Shape(t)
        r = Reshape(t, rows)  m = Softmax(r)  v = Reshape(m, s)
        b = Transpose <perm = [0, 2, 1]> (v)""",
    "LpPool": "b = LpPool <kernel_shape = [3], pads = [1, 1]> (a)",
    "Resize by half": 'b = Resize <mode = "linear"> (a, , halved)',
    "Resize to a size": f"""{LENGTH}  m = Mul(n, i3)  size = Concat <axis = 0> (i1, i4, m)
        b = Resize(a, , , size)""",
}
STORED = {
    "six": [6],
    "block": np.full((1, 4, 2), 0.5, "float32"),
    "in_front": [0, 0, 2, 0, 0, 0],
    "both_ends": [0, 0, 1, 0, 0, 1],
    "bottom": np.float32(-np.inf),
    "halves": [1, -1, 2],
    "pairs": [1, -1, 8],
    "rows": [-1, 2],
    "single": np.float32([[[1, 2, 3]]]),
    "halved": np.float32([1, 1, 0.5]),
    "zero": np.int8(-3),
}


def network(middle, conv=CENTRED, length="n", **keywords):
    body = f"a = {conv} (x, k1, v4)  {middle}  y = {conv} (b, k1, v4)"
    return parsed(body, [1, 4, length], stored=STORED, **keywords).SerializeToString()


def signals_of(totals, shape=(1, 4, None), dtype="float32"):
    return [{"x": noise([n or total for n in shape], dtype, seed=total)} for total in totals]


def flags_of(sample):
    flags = dict(zip(sample["flags"][::2], sample["flags"][1::2], strict=True))
    return {
        "axis": flags.get("--axis"),
        "shapes": flags.get("--shape"),
        "multiple": sample.get("multiple"),
    }


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["model"])
def test_the_shared_samples(sample):
    path = SHARED / "streams" / sample["model"]
    if sample["must"] == "refuse":
        with pytest.raises(padtool.PadtoolError, match=sample["names"]):
            padtool.stream(path, sample["chunks"][0], **flags_of(sample))
        return
    dtype, step = (
        "int8" if "int8" in path.name else "float32",
        sample["multiple"] * sample["period"],
    )
    for chunk in sample["chunks"]:
        result = padtool.stream(path, chunk, **flags_of(sample))
        assert (result.grid, result.multiple) == (sample["grid"], sample["multiple"])
        assert [o.delay for o in result.outputs] == [o["least_delay"] for o in sample["outputs"]]
        assert (result.valid is None) == sample["causal"]
        used = {"Where", "SELECT_V2", "Less"} & set(operator_names(result.model))
        assert bool(used) != sample["causal"]
        totals = [n for n in (*range(1, 10), 40, 41, 42, 43) if n % step == 0 and n in result.sizes]
        feeds = [
            {
                n: noise([total if d == "T" else d for d in s], dtype)
                for n, s in sample["inputs"].items()
            }
            for total in totals
        ]
        assert_streams(path.read_bytes(), result.model, feeds)
        if path.suffix == ".onnx":
            onnx.checker.check_model(result.model, full_check=True)


@pytest.mark.parametrize(
    "seed", [*range(39), *range(40, 60), 315, 444, 588, 2128, 2159, 2257, 2459]
)
def test_random_networks(seed):
    assert check_stream(seed).startswith("streamed")


@pytest.mark.parametrize("number", range(20))
def test_random_networks_with_long_pads_of_every_mode(number):
    assert check_stream(FIRST_PADDED_SEED + number).startswith("streamed")


def test_a_pool_that_rounds_up_on_one_fixed_axis_and_drops_a_window_on_another():
    body = """p = MaxPool <kernel_shape = [2, 1, 1], strides = [2, 1, 2], ceil_mode = 1> (x)
        y = MaxPool <kernel_shape = [1, 2, 1]> (p)"""
    model = parsed(body, [1, 4, 5, "n", 4]).SerializeToString()
    assert_streams(model, padtool.stream(model, 2).model, signals_of([2, 5], (1, 4, 5, None, 4)))


def test_booleans_are_masked_although_onnxruntime_has_no_where_for_them():
    model = network("m = Neg(a)  z = Less(a, m)  p = Pad(z, both_ends)  b = Cast <to = 1> (p)")
    assert_streams(model, padtool.stream(model, 4).model, signals_of([1, 4, 9]))


@pytest.mark.parametrize("conv", [CENTRED, CAUSAL])
@pytest.mark.parametrize("name", MIDDLES)
def test_operators(name, conv):
    model = network(MIDDLES[name], conv)
    sizes = []
    for chunk in (2, 6):
        result = padtool.stream(model, chunk)
        totals = [n for n in (1, 2, 3, 4, 6, 7, 13, 14) if n in result.sizes]
        assert_streams(model, result.model, signals_of(totals))
        sizes.append(sum(math.prod(state.shape) for state in result.states))
        inferred = onnx.shape_inference.infer_shapes(
            onnx.load_from_string(result.model), True, True
        )
        assert all(
            d.dim_value for i in inferred.graph.value_info for d in i.type.tensor_type.shape.dim
        )
    assert sizes[1] <= sizes[0]
    if conv == CAUSAL and name != "LpPool":
        assert (result.valid, result.outputs[0].delay) == (None, 0)


@pytest.mark.parametrize("name", ["vector spread over time", "gate by Split", "GRU"])
def test_a_fixed_length_streams_too(name):
    model = network(MIDDLES[name], length=12)
    with pytest.raises(padtool.PadtoolError, match="--axis x=2"):
        padtool.stream(model, 5)
    result = padtool.stream(model, 5, "x=2")
    assert_streams(network(MIDDLES[name]), result.model, signals_of([12, 23]))


def test_a_qdq_model_keeps_its_states_as_integers():
    def quantised(source, name):
        return f"""{name}q = QuantizeLinear({source}, step, zero)
            {name} = DequantizeLinear({name}q, step, zero)"""

    body = f"""w = DequantizeLinear(taps, small)  {quantised("x", "a")}  c = {CENTRED} (a, w)
        {quantised("c", "d")}  p = MaxPool <kernel_shape = [3], pads = [1, 1]> (d)
        {quantised("p", "e")}  f = {CENTRED} (e, w)  {quantised("f", "y")}"""
    stored = STORED | {
        "taps": noise((4, 4, 3), "int8"),
        "small": np.float32(2**-9),
        "step": np.float32(0.125),
    }
    model = parsed(body, [1, 4, "n"], stored=stored).SerializeToString()
    result = padtool.stream(model, 3)
    assert [(s.dtype, s.initial) for s in result.states if len(s.shape) > 1] == [
        ("int8", n) for n in (-3, -128, -3)
    ]
    for feeds in signals_of([1, 5, 9]):
        assert np.array_equal(streamed(result.model, feeds)["y"], by_name(model)(feeds)["y"])


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("kernel", [2, 3, 6])
def test_a_tflite_average_that_pads_along_both_axes(dtype, kernel):
    net = Net("tflite", [None, 5], dtype=dtype)
    net.outputs.append(net.pool(net.x, "average", [Geometry(kernel), Geometry(3, 2)], True))
    net._graph.table.operators[-1].builtinOptions.fusedActivationFunction = 3
    result = padtool.stream(net.content(), 2)
    assert_streams(net.content(), result.model, signals_of([1, 4, 301], (1, None, 5, 2), dtype))


def test_inputs_that_never_meet_stream_together_along_a_named_axis():
    body = f"y = {CENTRED} (x, k1)  w = {CAUSAL} (z, k1)"
    model = parsed(body, [1, 4, "n"], outputs="y w", z=[1, 4, "m"]).SerializeToString()
    with pytest.raises(padtool.PadtoolError, match="--axis x=2 or --axis z=2"):
        padtool.stream(model, 4)
    result = padtool.stream(model, 4, 2)
    assert [output.delay for output in result.outputs] == [1, 0]
    assert_streams(model, result.model, [{"x": noise((1, 4, 7)), "z": noise((1, 4, 7), seed=1)}])


def test_the_counters_stop():
    content = padtool.stream(ROOT / "models/denoiser.tflite", 4).model
    report = metadata(content)
    feeds = {s["input"]: np.full(s["shape"], s["initial"], s["dtype"]) for s in report["states"]}
    counters = [state for state in report["states"] if state["dtype"] == "int32"]
    feeds |= {state["input"]: np.int32([2**31 - 1]) for state in counters}
    results = by_name(content)(feeds | {"noisy": noise((1, 1, 4, 4)), "valid": np.int32([0])})
    assert [results[state["output"]].item() for state in counters] == [2**30 + 4] * 2


def far_sighted(cells):
    body = f"y = Conv <dilations = [{cells}], pads = [{cells}, {cells}]> (x, k1)"
    return parsed(body, [1, 4, "n"])


@pytest.mark.parametrize("has_runtime", [True, False])
def test_a_delay_of_many_chunks_is_proved_on_the_file_itself(has_runtime, monkeypatch):
    def opened(self, real=drive.Runnable.open_for_proof):
        if self.model.stream:
            seen.add((self.model.stream.chunk, self.in_runtime))
        return real(self)

    seen = set()
    monkeypatch.setattr(drive.Runnable, "open_for_proof", opened)
    monkeypatch.setattr(stream_proof, "_OPERATOR_RUNS", 0)
    monkeypatch.setattr(stream_proof, "has_runtime", lambda model: has_runtime)
    assert padtool.stream(far_sighted(40), 1).notes == []
    assert seen == {(1, has_runtime)}
    monkeypatch.setattr(Masks, "fill_outside", unmasked)
    with pytest.raises(padtool.PadtoolError, match="the proof failed"):
        padtool.stream(far_sighted(40), 1)


def test_a_delay_that_is_too_long_to_prove_asks_for_a_larger_chunk():
    with pytest.raises(padtool.PadtoolError, match=r"padtool's limit.*a larger --chunk"):
        padtool.stream(far_sighted(100_000), 1)
    assert padtool.stream(far_sighted(100_000), 50_000).outputs[0].delay == 100_000


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        ('[it] b = Resize <mode = "cubic"> (a, , halved)', "no cubic one"),
        ("[it] b = Softmax(a)", "whole axis"),
        ("[it] b = other.Thing(a)", "does not know"),
        (f"{LENGTH}  c = Cast <to = 1> (n)  [it] b = Div(a, c)", "from the length"),
        (
            f"""{TO_TIME_MAJOR}
            [it] g = RNN <hidden_size = 4, direction = "reverse"> (t, cell, cell) {AND_BACK}""",
            "starts at the end",
        ),
    ],
)
def test_what_cannot_stream_is_named(middle, reason, tmp_path):
    with pytest.raises(padtool.PadtoolError, match=rf"cannot stream \w+ 'it'.*{reason}"):
        padtool.stream(network(middle), 4, output=tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def test_the_advice_for_space_to_batch_works():
    model = atrous([Axis(12, 3, 2, (2, 2))])
    with pytest.raises(padtool.PadtoolError, match="rewrite --to folded"):
        padtool.stream(model, 4, 1)
    assert padtool.stream(padtool.rewrite(model, "folded").model, 4, 1).outputs[0].delay == 2


FUNCTIONS = """
<domain: "local", opset_import: ["" : 19]> slope <by> (p) => (r) {
    r = LeakyRelu <alpha: float = @by> (p) }
<domain: "local", opset_import: ["" : 19, "local" : 1]> block (p, w) => (r) {
    c = Conv <pads = [1, 1]> (p, w)  s = local.slope <by = 0.5> (c)  r = Add(s, p) }
<domain: "local", opset_import: ["" : 19]> pooled (p) => (r, size) {
    amounts = Constant <value = int64[6] {0, 0, 2, 0, 0, 0}> ()  size = Shape(p)
    wide = Pad(p, amounts)  r = MaxPool <kernel_shape = [3]> (wide) }
<domain: "local", opset_import: ["" : 19]> halves (p) => (r, s) {
    r, s = Split <axis = 1, num_outputs = 2> (p) }
"""
INSIDE = {
    "attribute of the caller": "b = local.slope <by = 0.25> (a)",
    "two calls": "c = local.block(a, k1)  b = local.block(c, k1)",
    "weights from a call": "w = local.slope <by = 0.25> (k1)  b = local.block(a, w)",
    "constants and a shape": "p, s = local.pooled(a)  e = Expand(column, s)  b = Add(p, e)",
    "two outputs": "p, q = local.halves(a)  b = Concat <axis = 1> (q, p)",
    "decided If": """on = Constant <value = bool {1}> ()  b = If <
        then_branch = yes () => (float[1, 4, ?] r) <float[1] by = {3}> {
            c = Conv <pads = [1, 1]> (a, k1)  r = Mul(c, by) },
        else_branch = no () => (float[1, 4, ?] r) { r = Softmax(a) }> (on)""",
}


@pytest.mark.parametrize("name", INSIDE)
def test_functions_and_decided_branches_stream(name):
    model = network(INSIDE[name], functions=FUNCTIONS)
    result = padtool.stream(model, 3)
    onnx.checker.check_model(result.model, full_check=True)
    assert "If" not in operator_names(result.model)
    assert_streams(model, result.model, signals_of([1, 3, 8]))


def test_an_output_that_a_function_gives_keeps_its_name():
    model = parsed("y = local.block(x, k1)", [1, 4, "n"], functions=FUNCTIONS).SerializeToString()
    assert_streams(model, padtool.stream(model, 2).model, signals_of([1, 5]))


def test_an_operand_is_computed_from_the_length_by_any_number_of_operators():
    steps = " ".join(f"e{n + 1} = Sin(e{n})" for n in range(1100))
    model = network(f"s = Shape(a)  e0 = Expand(column, s)  {steps}  b = Add(a, e1100)", CAUSAL)
    assert_streams(model, padtool.stream(model, 4).model, signals_of([6]))


def unmasked(self, data, mask, fill, is_finite):
    return data


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (Masks, "fill_outside", unmasked),
        (Timing, "least_fed", lambda self, track, cells: np.zeros(len(cells), int)),
        (Timing, "least_totals", lambda *a, real=Timing.least_totals: real(*a) + 1),
        (Timing, "tail", lambda self, track: (1,)),
    ],
)
def test_the_proof_catches_a_planted_fault(owner, name, fault, monkeypatch):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(padtool.PadtoolError, match="the proof failed"):
        padtool.stream(ROOT / "models/vocoder.onnx", 4)


def test_all_masks_together_are_limited(monkeypatch):
    monkeypatch.setattr(terms, "LARGEST_TABLE", 100)
    assert padtool.stream(network("b = Relu(a)"), 8).valid
    with pytest.raises(padtool.PadtoolError, match="the masks need more than 100 cells"):
        padtool.stream(network("b = Relu(a)"), 80)


def test_an_original_that_does_not_run_is_no_failure_of_the_stream():
    model = parsed(f"y = {CENTRED} (x, k1)", [1, 3, "n"])
    with pytest.raises(padtool.PadtoolError, match=r"cannot be proved|model is invalid"):
        padtool.stream(model, 4)
