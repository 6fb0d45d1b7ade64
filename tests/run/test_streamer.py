"""Streamer gives the original's outputs, however the signal is cut into pieces."""

import json
from functools import cache
from itertools import pairwise

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.judges import assert_same, noise
from support.onnx_text import parsed
from support.paths import ROOT
from support.random_nets import works
from support.streaming import by_name, drawn, promising, signal

import padtool

CONV = "Conv <pads = [1, 1]>"
BODIES = {
    "centred": f"a = {CONV} (x, k1) y = {CONV} (a, k1)",
    "causal": "y = Conv <pads = [2, 0]> (x, k1)",
    "pointwise": "y = Relu(x)",
    "cut at the end": f"a = {CONV} (x, k1) y = Slice(a, i0, back, i2)",
    "only cut": "y = Slice(x, i0, back, i2)",
    "strided": "y = Conv <pads = [1, 1], strides = [2]> (x, k1)",
    "grown": "y = ConvTranspose <strides = [2]> (x, k1)",
}
# As release 0.2.0 streamed a convolution with the taps 1, 2 and 3, but for the inner names.
OF_RELEASE_0_2 = """
    <ir_version: 8, opset_import: ["": 17]>
    g (float[1,1,2] x, int64[1] valid, int64[1] state_0, float[1,1,2] state_1)
    => (float[1,1,2] y, int64[1] next_state_0, float[1,1,2] next_state_1)
    <float[1,1,3] w = {1,2,3}, int64[1] most = {1073741824}, int64[1] two = {2},
     int64[2] places = {0,1}, float[1,1,1] zero = {0}, int64[1] four = {4}> {
        counted = Min(state_0, most)
        lacking = Sub(two, valid)
        next_state_0 = Add(counted, lacking)
        real = Sub(valid, state_0)
        is_real = Less(places, real)
        masked = Where(is_real, x, zero)
        joined = Concat <axis = 2> (state_1, masked)
        next_state_1 = Slice(joined, two, four, two)
        y = Conv <kernel_shape = [3], strides = [1]> (joined, w)
    }
"""
METADATA_OF_RELEASE_0_2 = """{"schema": 1, "path": null, "output": null, "chunk": 2, "grid": 1,
    "multiple": 1, "sizes": {"min": 1, "period": 1, "residues": [0]}, "history": 2,
    "inputs": [{"name": "x", "axis": 2}], "valid": "valid",
    "outputs": [{"name": "y", "axis": 2, "chunk": 2, "delay": 1, "tail": [0]}], "states": [
    {"input": "state_0", "output": "next_state_0", "shape": [1], "dtype": "int64", "initial": 0},
    {"input": "state_1", "output": "next_state_1", "shape": [1, 1, 2], "dtype": "float32",
     "initial": 0.0}]}"""


def of_release_0_2(**changes):
    model = onnx.parser.parse_model(OF_RELEASE_0_2)
    report = json.loads(METADATA_OF_RELEASE_0_2) | changes
    model.metadata_props.add(key="padtool.stream", value=json.dumps(report))
    return model


def original(name):
    return parsed(BODIES[name], [1, 4, "t"], stored={"back": np.array([-5])}).SerializeToString()


@cache
def streamed(name):
    return padtool.stream(original(name), 4, axis=2).model


@cache
def shared_streamer(name, runtime):
    return padtool.Streamer(streamed(name), runtime)


def in_pieces(streamer, feeds, cuts):
    axes = {each.name: each.axis for each in streamer.stream.inputs}
    results = [
        streamer.push({n: x.take(range(*span), axes[n]) for n, x in feeds.items()})
        for span in pairwise([0, *cuts])
    ]
    return joined(streamer, [*results, streamer.finish()])


def joined(streamer, results):
    outputs = streamer.stream.outputs
    return {o.name: np.concatenate([each[o.name] for each in results], o.axis) for o in outputs}


def assert_as_original(found, content, feeds):
    expected = by_name(content)(feeds)
    assert found.keys() == expected.keys()
    assert_same([found[name] for name in expected], list(expected.values()), 1e-4)


@pytest.mark.parametrize("name", BODIES)
@settings(max_examples=20)
@given(lengths=st.lists(st.integers(0, 11), max_size=6), runtime=st.booleans())
def test_pieces_of_any_length_and_one_signal_after_another(name, lengths, runtime):
    cuts = np.cumsum([*lengths, max(6 - sum(lengths), 0)])
    feeds = {"x": noise([1, 4, cuts[-1]])}
    assert_as_original(
        in_pieces(shared_streamer(name, runtime), feeds, cuts), original(name), feeds
    )


@pytest.mark.parametrize("seed", [1, 2, 5, 6, 7, 14, 100_001, 100_002, 100_004])
def test_random_networks_of_both_formats(seed):
    net, time, size = drawn(seed)
    grid = next(a for a in padtool.field(net.content()).axes if a.axis == net.axis(time)).grid
    result, promise = promising(net.content(), 2 * grid)
    streamer = padtool.Streamer(result.model, runtime=seed % 2 == 1)
    total = next(n for n in range(41, 200) if works(net, time, n) and n % promise == 0)
    feeds = signal(net, size, total)
    assert_as_original(in_pieces(streamer, feeds, [0, 1, 1, 9, 30, total]), net.content(), feeds)


@pytest.mark.parametrize(
    ("name", "counts"),
    [("causal", [0, 4, 0, 4, 1]), ("centred", [0, 2, 0, 4, 3]), ("only cut", [0, 1, 0, 3, 0])],
)
def test_a_cell_comes_as_soon_as_its_chunk_is_whole_and_it_is_final(name, counts):
    streamer = padtool.Streamer(streamed(name))
    results = [streamer.push({"x": noise([1, 4, n])}) for n in (3, 1, 0, 5)] + [streamer.finish()]
    assert [(each["y"].shape, each["y"].dtype) for each in results] == [
        ((1, 4, count), "float32") for count in counts
    ]


@pytest.mark.parametrize("runtime", [False, True])
def test_a_buffer_may_be_filled_again(runtime):
    streamer, x = padtool.Streamer(streamed("causal"), runtime), noise([1, 4, 24])
    for size in 3, 4:
        buffer, results = np.empty((1, 4, size), "float32"), []
        for start in range(0, 24, size):
            buffer[...] = x[:, :, start : start + size]
            results.append(streamer.push({"x": buffer}))
        found = joined(streamer, [*results, streamer.finish()])
        assert_as_original(found, original("causal"), {"x": x})


def test_several_inputs_and_outputs_and_an_input_without_time():
    body = f"""
        a = Add(x, other) b = Mul(a, gain) y = {CONV} (b, k1)
        z = MaxPool <kernel_shape = [2], strides = [2]> (y)
    """
    model = parsed(body, [1, 4, "t"], outputs="y z", other=[1, 4, "t"], gain=[1, 4, 1])
    streamer = padtool.Streamer(padtool.stream(model, 4).model)
    x, other, gain = noise([1, 4, 13]), noise([1, 4, 13], seed=1), noise([1, 4, 1])
    results = [
        streamer.push({"x": x[..., :9], "other": other[..., :2], "gain": gain}),
        streamer.push({"x": x[..., 9:], "other": other[..., 2:]}),
        streamer.finish(),
    ]
    feeds = {"x": x, "other": other, "gain": gain}
    assert_as_original(joined(streamer, results), model.SerializeToString(), feeds)
    with pytest.raises(padtool.PadtoolError, match="'gain' is not given"):
        streamer.push({"x": x[..., 9:], "other": other[..., 2:]})
    streamer.push(feeds | {"other": other[..., :12]})
    with pytest.raises(padtool.PadtoolError, match="'x' has 13 and 'other' has 12 cells"):
        streamer.finish()


def test_a_total_that_is_not_exact_raises_and_missing_tells_what_to_add():
    model = parsed('y = Conv <auto_pad = "SAME_UPPER", strides = [2]> (x, k1)', [1, 4, "t"])
    streamer, x = padtool.Streamer(padtool.stream(model, 4, multiple=2).model), noise([1, 4, 8])
    streamer.push({"x": x[..., :7]})
    assert streamer.missing == 1
    with pytest.raises(padtool.PadtoolError, match=r"total of 7 cells; .* are 6 and 8"):
        streamer.finish()
    assert_as_original(in_pieces(streamer, {"x": x}, [8]), model.SerializeToString(), {"x": x})


def test_a_signal_past_the_longest_is_stopped_at_once():
    sizes = {"min": 1, "period": 1, "residues": [0], "max": 4}
    streamer = padtool.Streamer(of_release_0_2(sizes=sizes))
    streamer.push({"x": noise([1, 1, 4])})
    with pytest.raises(padtool.PadtoolError, match="total of 6 cells"):
        streamer.push({"x": noise([1, 1, 2])})


@pytest.mark.parametrize(
    ("piece", "words"),
    [
        ({"audio": noise([1, 4, 4])}, "'audio' is not an input; the inputs are: x=1x4x?"),
        ({"x": noise([1, 4, 4], "int16")}, "takes float32, not int16"),
        ({"x": noise([4, 4])}, "is 1x4x?, not 4x4; x[None] has that layout"),
        ({"x": noise([1, 3, 5])}, "is 1x4x?, not 1x3x5"),
        ({}, "'x' is not given"),
        (noise([1, 4, 4]), "must map names to arrays"),
    ],
)
def test_a_wrong_piece_is_refused_and_the_signal_goes_on(piece, words):
    streamer, x = padtool.Streamer(streamed("centred")), noise([1, 4, 8])
    first = streamer.push({"x": x[..., :4]})
    with pytest.raises(padtool.PadtoolError) as caught:
        streamer.push(piece)
    assert words in str(caught.value)
    results = [first, streamer.push({"x": x[..., 4:].astype("float64")}), streamer.finish()]
    assert_as_original(joined(streamer, results), original("centred"), {"x": x})


@pytest.mark.parametrize("runtime", [False, True])
def test_a_file_of_release_0_2(runtime):
    streamer = padtool.Streamer(of_release_0_2(), runtime)
    found = in_pieces(streamer, {"x": np.float32([[[1, 10, 100]]])}, [1, 3])
    assert found["y"].tolist() == [[[32, 321, 210]]]


def test_it_outlives_its_file_and_its_folder(tmp_path, monkeypatch):
    model = onnx.load_from_string(streamed("centred"))
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "s.onnx", save_as_external_data=True, location="w.bin", size_threshold=100)
    streamers = [padtool.Streamer("s.onnx", runtime) for runtime in (False, True)]
    (tmp_path / "s.onnx").unlink()
    monkeypatch.chdir(ROOT)
    for streamer in streamers:
        feeds = {"x": noise([1, 4, 9])}
        assert_as_original(in_pieces(streamer, feeds, [9]), original("centred"), feeds)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (ROOT / "models" / "vocoder.onnx", "not a streamed model; make one with: padtool stream"),
        (of_release_0_2(valid="count"), "does not suit the model"),
        (of_release_0_2(inputs=[{"name": "x", "axis": 5}]), "does not suit the model"),
    ],
)
def test_a_model_that_cannot_be_driven(model, words):
    with pytest.raises(padtool.PadtoolError, match=words):
        padtool.Streamer(model)


@pytest.mark.parametrize("keywords", [{}, {"runtime": True}, {"memory": "1M"}])
@pytest.mark.parametrize("name", BODIES)
def test_run_drives_a_whole_signal(name, keywords):
    feeds = {"x": noise([1, 4, 19])}
    assert_as_original(padtool.run(streamed(name), feeds, **keywords), original(name), feeds)


def test_run_takes_one_chunk_where_it_is_given_the_states():
    chunk = {"x": [[[1, 10]]], "valid": [2], "state_0": [0], "state_1": [[[0, 100]]]}
    found = padtool.run(of_release_0_2(), chunk)
    assert {name: x.ravel().tolist() for name, x in found.items()} == {
        "y": [203, 132],
        "next_state_0": [0],
        "next_state_1": [1, 10],
    }
    assert padtool.run(of_release_0_2(), {"x": chunk["x"]})["y"].tolist() == [[[32, 21]]]
    assert padtool.run(streamed("only cut"), {"x": noise([1, 4, 4])})["y"].shape == (1, 4, 4)
