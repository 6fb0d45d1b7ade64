"""`stream` is exact at every total that the user may feed, or refuses and names the way out."""

import re

import numpy as np
import onnx
import pytest
from support.judges import noise
from support.nets import Geometry, Net
from support.onnx_text import parsed
from support.streaming import assert_streams, metadata

import padtool

LENGTH = "s = Shape(x)  n = Gather(s, i2)"
CENTRED = "Conv <pads = [1, 1]>"
SAME = 'Conv <auto_pad = "SAME_UPPER", strides = [2]>'
STORED = {
    "ten": [10],
    "none": [0, 0],
    "five_zeros": [0] * 5,
    "halved": np.float32([1, 1, 0.5]),
    "quarter_more": np.float32([1, 1, 1.25]),
    "k4": np.random.default_rng(0).random((4, 4, 4), "float32"),
    "yes": np.array(True),
    "no": np.array(False),
}
# Each has the node at fault, and the least promise that clears it.
NEED_A_PROMISE = {
    "strided SAME": (f"[it] y = {SAME} (x, k1)", 2),
    "two of them": (f"[it] a = {SAME} (x, k1)  y = {SAME} (a, k1)", 4),
    "SAME_LOWER pool": (
        '[it] y = MaxPool <auto_pad = "SAME_LOWER", strides = [3], kernel_shape = [3]> (x)',
        3,
    ),
    "computed begin pad": (
        f"""{LENGTH}  r = Mod(n, i2)  p = Concat <axis = 0> (none, r, none, i1)
        [it] a = Pad(x, p)  y = Conv <strides = [2]> (a, k1)""",
        2,
    ),
    "crop of the remainder in front": (
        f"{LENGTH}  r = Mod(n, i4)  [it] a = Slice(x, r, n, i2)  y = {CENTRED} (a, k1)",
        4,
    ),
    "end pad that shrinks": (
        f"""{LENGTH}  r = Mod(n, i4)  p = Concat <axis = 0> (five_zeros, r)
        [it] a = Pad(x, p)  y = {CENTRED} (a, k1, v4)""",
        2,
    ),
    "Resize to the size of a skip": (
        """s = Shape(x)  a = Conv <pads = [1, 1], strides = [2]> (x, k1)
        [it] b = Resize <mode = "linear"> (a, , , s)  y = Add(b, x)""",
        2,
    ),
    "pad up to a least length": (
        f"""{LENGTH}  d = Sub(ten, n)  e = Max(d, i0)  p = Concat <axis = 0> (five_zeros, e)
        [it] a = Pad(x, p)  b = {CENTRED} (a, k1, v4)  c = {CENTRED} (b, k1)
        y = Slice(c, i0, n, i2)""",
        10,
    ),
    "least length and strided SAME": (
        f"""{LENGTH}  d = Sub(i3, n)  e = Max(d, i0)  p = Concat <axis = 0> (five_zeros, e)
        a = Pad(x, p)  [it] y = {SAME} (a, k1)""",
        4,
    ),
    "crop of at most three cells": (
        f"""{LENGTH}  h = Div(n, i4)  m = Min(h, i3)  [it] a = Slice(x, m, n, i2)
        y = {CENTRED} (a, k1)""",
        12,
    ),
    "pad at one length alone": (
        f"""{LENGTH}  e = Equal(n, ten)  r = Where(e, i1, i0)  p = Concat <axis = 0> (five_zeros, r)
        [it] a = Pad(x, p)  y = {CENTRED} (a, k1)""",
        11,
    ),
    "Resize to a single cell": (
        f"""a = {CENTRED} (x, k1)  [it] y = Resize <mode = "linear",
        coordinate_transformation_mode = "pytorch_half_pixel"> (a, , halved)""",
        4,
    ),
    "Resize that keeps a short length": (
        f'a = {CENTRED} (x, k1)  [it] y = Resize <mode = "linear"> (a, , quarter_more)',
        4,
    ),
}
FIRST_METADATA = """
{"schema": 1, "path": null, "output": null, "chunk": 2, "grid": 2, "multiple": 2, "sizes": {"min":
1, "period": 1, "residues": [0]}, "history": 2, "inputs": [{"name": "x", "axis": 2}], "valid":
"valid", "outputs": [{"name": "y", "axis": 2, "chunk": 1, "delay": 1, "tail": [0, 1]}], "states":
[{"input": "state_0", "output": "next_state_0", "shape": [1], "dtype": "int64", "initial": 0},
{"input": "state_1", "output": "next_state_1", "shape": [1, 4, 2], "dtype": "float32", "initial":
0.0}]}
"""


def model_of(body, length="n", **keywords):
    return parsed(body, [1, 4, length], stored=STORED, **keywords).SerializeToString()


def signals(totals, shape=(1, 4, None)):
    return [{"x": noise([n or total for n in shape], seed=total)} for total in totals]


@pytest.mark.parametrize("name", NEED_A_PROMISE)
def test_the_promise_that_a_refusal_names_makes_the_stream_exact(name, tmp_path):
    body, needed = NEED_A_PROMISE[name]
    model = model_of(body)
    for promise in {None, 1, needed - 1}:
        with pytest.raises(padtool.PadtoolError, match=rf"'it'.* --multiple {needed}$"):
            padtool.stream(model, 12, output=tmp_path / "out.onnx", multiple=promise)
    assert not list(tmp_path.iterdir())
    result = padtool.stream(model, 12, multiple=needed)
    stated = [n for n in range(1, 41) if n in result.sizes and n % result.multiple == 0]
    assert set(range(needed, 41, needed)) <= set(stated)
    assert_streams(model, result.model, signals(stated))


def test_the_report_keeps_the_least_multiple_that_is_needed():
    result = padtool.stream(model_of(f"y = {SAME} (x, k1)"), 4, multiple=6)
    assert result.multiple == metadata(result.model)["multiple"] == 2
    assert padtool.stream(model_of(f"y = {CENTRED} (x, k1)"), 4, multiple=6).multiple == 1


def test_a_begin_pad_that_never_changes_needs_no_promise():
    model = model_of(f"y = {SAME} (x, k4)")
    assert_streams(model, padtool.stream(model, 2).model, signals(range(1, 12)))


@pytest.mark.parametrize("length", [8, 9])
def test_a_fixed_length_needs_no_promise(length):
    body = f"y = {SAME} (x, k1)"
    result = padtool.stream(model_of(body, length), 2, 2)
    assert [n for n in range(14) if n in result.sizes] == list(range(length, 14, 2))
    assert_streams(model_of(body), result.model, signals(range(length, 14, 2)))


def test_a_promise_that_no_total_keeps_is_an_error():
    with pytest.raises(padtool.PadtoolError, match="no length that is a multiple of 2"):
        padtool.stream(model_of(f"y = {SAME} (x, k1)", 9), 2, 2, multiple=2)


@pytest.mark.parametrize("axis", ["x=1", "audio=1", "-3"])
def test_a_number_for_time_does_not_hide_a_dynamic_length(axis):
    net = Net("tflite", [None, 5])
    net.outputs.append(net.pool(net.x, "max", [Geometry(3, 2), Geometry(1)], True))
    net._model.signature("serve", {"audio": 0}, {})
    keywords = {"axis": axis, "shapes": "1x8x5x2"}
    with pytest.raises(padtool.PadtoolError, match="--multiple 2"):
        padtool.stream(net.content(), 2, **keywords)
    result = padtool.stream(net.content(), 2, multiple=2, **keywords)
    assert_streams(net.content(), result.model, signals([2, 4, 10], (1, None, 5, 2)))


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv <pads = [1, 1]> (x, k1)  w = Identity(y)",
        "a = Conv <strides = [3]> (x, k1)  y = Relu(a)  w = ConvTranspose <strides = [3]> (y, k1)",
        """y = AveragePool <kernel_shape = [3], strides = [2], ceil_mode = 1, pads = [1, 1]> (x)
        w = MaxPool <kernel_shape = [2], strides = [3], ceil_mode = 1> (x)""",
        f"a = {CENTRED} (x, k1, v4)  w = Slice(a, i0, minus, i2)  y = {CENTRED} (w, k1)",
        f"""{LENGTH}  r = Mod(n, i3)  e = Sub(n, r)  y = {CENTRED} (x, k1)
        a = Slice(y, i0, e, i2)  w = {CENTRED} (a, k1)""",
    ],
)
def test_two_outputs_with_crops_and_remainders_at_every_total(body):
    model = model_of(body, outputs="y w")
    result = padtool.stream(model, 6)
    assert result.sizes.min <= 3
    assert_streams(model, result.model, signals(range(result.sizes.min, 26)))


@pytest.mark.parametrize(
    "draw",
    [
        "RandomNormal <shape = [4, 1]> ()",
        "RandomUniformLike <seed = 1.0> (column)",
        "Bernoulli(column)",
        "Dropout(column, step, yes)",
    ],
)
def test_numbers_that_the_original_draws_once_are_refused(draw):
    model = model_of(f"[it] r = {draw}  a = Add(x, r)  y = {CENTRED} (a, k1)")
    with pytest.raises(padtool.PadtoolError, match="'it', which differs in each run"):
        padtool.stream(model, 4)


def test_a_dropout_that_draws_nothing_streams():
    model = model_of(f"r = Dropout(column, step, no)  a = Add(x, r)  y = {CENTRED} (a, k1)")
    assert_streams(model, padtool.stream(model, 4).model, signals([1, 9]))


def test_a_shape_that_does_not_work_is_blamed_on_the_shape():
    body = """a = MaxPool <kernel_shape = [1, 2], strides = [1, 2]> (x)  b = Resize(a, , wide)
        y = Concat <axis = 1> (x, b)"""
    model = parsed(body, [1, 4, "n", "m"], stored={"wide": np.float32([1, 1, 1, 2])})
    with pytest.raises(padtool.PadtoolError, match="multiples of 2"):
        padtool.stream(model, 4, 2, "1x4xTx5")


def test_stored_shapes_of_the_whole_signal_do_not_stay():
    whole = model_of(f"a = {CENTRED} (x, k1)  b = Relu(a)  y = {CENTRED} (b, k1)", 20)
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(whole)).SerializeToString()
    result = padtool.stream(model, 4, 2)
    onnx.checker.check_model(result.model, full_check=True)
    assert_streams(model, result.model, signals([20]))


@pytest.mark.parametrize("outputs", ["y", "y w"])
def test_the_last_state_of_a_layer_that_has_time_as_its_batch(outputs):
    body = f"""a = {CENTRED} (x, k1)  t = Transpose <perm = [0, 2, 1]> (a)
        [it] w, y = GRU <hidden_size = 4> (t, cell3, cell3)"""
    model = model_of(body, outputs=outputs)
    assert_streams(model, padtool.stream(model, 4).model, signals(range(1, 10)))


def test_a_clamp_that_changes_nothing_needs_no_promise():
    model = model_of(f"""{LENGTH}  a = {CENTRED} (x, k1)  m = Max(n, ten)  e = Min(m, n)
        b = Slice(a, i0, e, i2)  y = {CENTRED} (b, k1)""")
    assert_streams(model, padtool.stream(model, 4).model, signals(range(1, 14)))


def test_bfloat16_streams():
    body = f"a = {CENTRED} (x, k1)  y = MaxPool <kernel_shape = [3], pads = [1, 1]> (a)"
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    stored = {"k1": noise((4, 4, 3)).astype(bfloat16)}
    model = parsed(body, [1, 4, "n"], stored=stored, dtype="bfloat16", opset=22)
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    result = padtool.stream(model, 4).model
    onnx.checker.check_model(result, full_check=True)
    # onnxruntime has no such kernels, and float32 holds each bfloat16 exactly.
    for each in (model, result):
        for port in (*each.graph.input, *each.graph.output):
            if port.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16:
                port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        for tensor in each.graph.initializer:
            if tensor.data_type == onnx.TensorProto.BFLOAT16:
                floats = onnx.numpy_helper.to_array(tensor).astype("float32")
                tensor.CopyFrom(onnx.numpy_helper.from_array(floats, tensor.name))
        for entry in each.metadata_props:
            entry.value = entry.value.replace("bfloat16", "float32")
    assert_streams(model.SerializeToString(), result.SerializeToString(), signals(range(1, 10)))


def test_a_stream_that_was_written_without_a_promise_still_verifies():
    """Its metadata is spelt out as the first version with `stream` wrote it."""
    model = model_of(f"y = {SAME} (x, k1)")
    old = onnx.load_from_string(padtool.stream(model, 2, multiple=2).model)
    old.metadata_props[0].value = FIRST_METADATA
    assert padtool.inspect(old).stream.multiple == 2
    assert padtool.verify(model, old).equal


@pytest.mark.parametrize(
    ("body", "flags", "words"),
    [
        (f"y = {CENTRED} (x, k1)", "", "at every total length"),
        ("y = Conv(x, k4)", "", "if the total length is 4 or more"),
        (f"y = {SAME} (x, k1)", "--multiple 2", "is a multiple of 2."),
        (f"a = Conv(x, k4)  b = Conv(a, k4)  y = {SAME} (b, k1)", "--multiple 2", "at least 7"),
    ],
)
def test_the_text_says_which_totals_are_exact(cli, body, flags, words):
    onnx.save(onnx.load_from_string(model_of(body)), "m.onnx")
    text = cli(f"stream m.onnx --chunk 2 -o out.onnx {flags}").stdout
    assert words in " ".join(text.split())


def test_the_advised_flag_works_on_the_command_line(cli):
    onnx.save(onnx.load_from_string(model_of(f"y = {SAME} (x, k1)")), "m.onnx")
    line = "stream m.onnx --chunk 2 -o out.onnx"
    flag = re.search(r"--multiple \d+", cli(line, 2).stderr)[0]
    cli(f"{line} {flag}")
    cli("verify m.onnx out.onnx --runtime")
    assert "from 1 to" in cli(f"{line} --multiple 0", 2).stderr
