"""--shape: dimensions that stay open, and sizes at which a model cannot work."""

import re

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import onnx_text
from support.judges import assert_same, interpreter, noise, run_onnx
from support.onnx_models import model, node
from support.twins import Twin

import padtool

FORMATS = ["onnx", "tflite"]


def shape_of(twin, batch, height, width):
    return (batch, 4, height, width) if twin.is_onnx else (batch, height, width, 4)


def input_size(twin, content):
    if twin.is_onnx:
        dims = onnx.load_from_string(content).graph.input[0].type.tensor_type.shape.dim
        return tuple(dim.dim_value or None for dim in dims)
    signature = interpreter(content).get_input_details()[0]["shape_signature"]
    return tuple(None if length < 0 else length for length in signature)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("word", ["N", "batch", "?", "-1", "None"])
def test_an_open_batch_stays_open(format, word):
    twin = Twin(format, (None, None), batch=None).conv(stride=2)
    shape = "x".join(map(str, shape_of(twin, word, 8, 9)))
    result = padtool.rewrite(twin.content(), shapes=shape, static=True)
    assert [change.pads for change in result.changed] == [((0, 1), (1, 1))]
    assert input_size(twin, result.model) == shape_of(twin, None, 8, 9)
    x = noise((3, 4, 8, 9))
    assert_same([twin.run(x, result.model)], [twin.run(x)])
    assert padtool.verify(twin.content(), result.model, shapes=shape).equal


@pytest.mark.parametrize("format", FORMATS)
def test_any_axis_may_stay_and_a_fixed_one_stays_fixed(format):
    twin = Twin(format, (None, None)).conv()
    shape = [None if length == 4 else length for length in shape_of(twin, None, -1, 9)]
    written = padtool.rewrite(twin.content(), shapes=shape).model
    assert input_size(twin, written) == shape_of(twin, 1, None, 9)
    x = noise((1, 4, 5, 9))
    assert_same([twin.run(x, written)], [twin.run(x)])


@given(
    st.sampled_from(["N", "?", "-1", "batch_size", "None", "7"]),
    st.sampled_from(["H", "?", "height", "12"]),
    st.sampled_from(["x", "X", ",", ", ", " ", " x ", "\N{MULTIPLICATION SIGN}"]),
    st.sampled_from(["{}", "[{}]", "({})", "x={}"]),
)
def test_ways_to_type_a_shape(batch, height, separator, frame):
    content = Twin("onnx", (None, None), batch=None).conv().content()
    text = frame.format(separator.join([batch, "4", height, "9"]))
    (site,) = padtool.inspect(content, text).sites
    assert site.input_size == (12 if height == "12" else None, 9)


def test_commas_protect_the_x_in_a_name():
    content = Twin("onnx", (None, None)).conv().content()
    assert padtool.inspect(content, "[1, 4, 'max_length', 9]").sites[0].input_size == (None, 9)


@pytest.mark.parametrize(
    "shape", ["1x4x8x9a", "1x4x-2x8", "1x4x8.5x8", (1, 4, 0, 8), (1, 4, 8.0, 8)]
)
def test_a_mistyped_length_is_no_name(shape):
    with pytest.raises(padtool.PadtoolError, match=r"whole numbers|from 1 to"):
        padtool.inspect(Twin("onnx", (None, None)).conv().content(), shape)


def runs(twin, height, width):
    try:
        return twin.run(noise((1, 4, height, width))).size > 0
    except Exception:
        return False


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("join", ["add", "maximum", "concat"])
@pytest.mark.parametrize("size", [(8, 8), (9, 8), (8, 9)])
def test_a_size_at_which_a_join_fails_is_refused(format, join, size, tmp_path):
    twin = Twin(format, (None, None), batch=None)
    skip = twin.tensor
    content = getattr(twin.max_pool(2, 2).resize(2), join)(skip).conv().content()
    shape, output = shape_of(twin, None, *size), tmp_path / "out"
    if runs(twin, *size):
        padtool.rewrite(content, shapes=shape, output=output)
        x = noise((1, 4, *size))
        assert_same([twin.run(x, output.read_bytes())], [twin.run(x)])
        return
    with pytest.raises(padtool.PadtoolError, match=r"'t\d+' cannot take"):
        padtool.rewrite(content, shapes=shape, output=output)
    assert not output.exists()
    with pytest.raises(padtool.PadtoolError, match="does not work at --shape"):
        padtool.inspect(content, shape)


@pytest.mark.parametrize("format", FORMATS)
def test_a_size_too_small_for_a_window_is_not_written(format):
    twin = Twin(format, (None, None)).conv(5, is_same=False, name="wide")
    with pytest.raises(padtool.PadtoolError, match="'wide' has no output left"):
        padtool.rewrite(twin.content(), shapes=shape_of(twin, 1, 4, 8))


def parsed(body, stored):
    head = '<ir_version: 8, opset_import: ["": 17]> g (float[1,1,h,w] x) => (float[] y)'
    return onnx.parser.parse_model(f"{head} <{stored}> {{{body}}}")


COLUMN = "float[4,1] w = {1, 2, 3, 4}"
NEED_2X2 = {
    "Gemm": ("f = Flatten(x) y = Gemm(f, w)", COLUMN),
    "MatMul": ("f = Flatten(x) y = MatMul(f, w)", COLUMN),
    "Reshape": ("y = Reshape(x, s)", "int64[1] s = {4}"),
    "Split": ("y, z = Split<axis = 3>(x)", ""),
    "SpaceToDepth": ("y = SpaceToDepth<blocksize = 2>(x)", ""),
    "Expand": ("y = Expand(x, s)", "int64[2] s = {2, 2}"),
}


@pytest.mark.parametrize("op", NEED_2X2)
def test_other_operators_that_need_a_size(op):
    original = parsed(*NEED_2X2[op])
    feeds = {"x": noise((1, 1, 2, 2))}
    written = padtool.rewrite(original, shapes=(1, 1, 2, 2)).model
    assert_same(run_onnx(written, feeds), run_onnx(original, feeds))
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_onnx(original, {"x": noise((1, 1, 3, 3))})
    with pytest.raises(padtool.PadtoolError, match=f"{op} 'y' cannot take"):
        padtool.rewrite(original, shapes=(1, 1, 3, 3))


def if_width_is_one(then):
    body = f"""s = Shape(x) width = Gather(s, last) c = Equal(width, one)
        y = If(c) <then_branch = t () => (float[] p) {{p = {then}}},
                   else_branch = e () => (float[] q) {{q = Identity(x)}}>"""
    return parsed(body, "int64[1] last = {3}, int64[1] one = {1}")


def test_a_branch_that_would_not_load_is_refused_and_the_advice_works():
    original, feeds = if_width_is_one("Squeeze(x, last)"), {"x": noise((1, 1, 3, 3))}
    assert padtool.inspect(original, "1x1x3x3").sites == []
    with pytest.raises(padtool.PadtoolError, match=r"Squeeze 'p'.*Write \? for that dimension"):
        padtool.rewrite(original, shapes="1x1x3x3")
    written = padtool.rewrite(original, shapes="1x1x3x?").model
    np.testing.assert_array_equal(run_onnx(written, feeds)[0], feeds["x"])


def test_a_branch_that_loads_and_never_runs_is_no_reason_to_refuse():
    written = padtool.rewrite(if_width_is_one("Reshape(x, last)"), shapes="1x1x4x4").model
    x = noise((1, 1, 4, 4))
    np.testing.assert_array_equal(run_onnx(written, {"x": x})[0], x)


def advised(error):
    """The shapes that the message names as working."""
    found = re.findall(r"--shape (?:\w+=)?([\dx]+)", str(error).partition("that works is")[2])
    return [tuple(map(int, text.split("x"))) for text in found]


COMMANDS = {
    "inspect": padtool.inspect,
    "field": padtool.field,
    "rewrite": padtool.rewrite,
    "check": lambda content, shapes: padtool.check(
        content, "xnnpack" if content[4:8] == b"TFL3" else "qnn", shapes
    ),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_size_that_is_too_short_gets_the_least_that_works(format, command):
    twin = Twin(format, (None, None)).conv(3, 2, is_same=False).conv(3, is_same=False)
    least = next(n for n in range(1, 20) if runs(twin, n, 9))
    with pytest.raises(padtool.PadtoolError, match=f"height: {least} or more") as error:
        COMMANDS[command](twin.content(), shapes=shape_of(twin, 1, 4, 9))
    assert advised(error.value) == [shape_of(twin, 1, least, 9)]
    assert "export" not in str(error.value)


@pytest.mark.parametrize(
    ("body", "stored"),
    [
        ('y = Pad<mode = "reflect">(x, p)', "int64[8] p = {0, 0, 6, 0, 0, 0, 2, 0}"),
        # No rule tells which sizes Trilu takes.
        ("t = Trilu(x) y = MaxPool<kernel_shape = [7, 1]>(t)", ""),
    ],
)
def test_the_advice_on_a_mirror_and_behind_an_unknown_operator(body, stored):
    original = parsed(body, stored)
    with pytest.raises(padtool.PadtoolError) as error:
        padtool.inspect(original, "1x1x3x3")
    assert advised(error.value) == [(1, 1, 7, 3)]
    assert run_onnx(original, {"x": noise((1, 1, 7, 3))})[0].size
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_onnx(original, {"x": noise((1, 1, 3, 3))})


def test_a_window_that_fits_at_no_size_is_not_blamed_on_the_shape():
    twin = Twin("onnx", (2, None)).conv(3, is_same=False)
    (site,) = padtool.inspect(twin.content(), "1x4x2x9").sites
    assert [note.code for note in site.notes] == ["illegal"]


def test_channels_that_the_weights_do_not_take_are_refused():
    original = onnx_text.parsed("y = Conv(x, k)", [1, "C", 8, 8])
    assert run_onnx(padtool.rewrite(original, shapes="1x4x8x8").model, {"x": noise((1, 4, 8, 8))})
    with pytest.raises(padtool.PadtoolError, match="needs a multiple of 4 channels"):
        padtool.rewrite(original, shapes="1x3x8x8")


def test_a_target_still_cures_a_mirror_that_is_too_long_for_the_shape():
    nodes = [node("Pad", ["x", "amounts"], ["y"], mode="reflect")]
    mirrored, x = model(nodes, [1, 1, "n"], {"amounts": [0, 0, 4, 0, 0, 0]}), noise([1, 1, 3])
    (finding,) = padtool.check(mirrored, "onnxruntime", "1x1x3").findings
    assert (finding.rule, finding.fix) == ("pad_reflects_twice", "concat")
    cured = padtool.rewrite(mirrored, shapes="1x1x3", target="onnxruntime").model
    expected = np.pad(x, [(0, 0), (0, 0), (4, 0)], "reflect")
    assert np.array_equal(run_onnx(cured, {"x": x})[0], expected)
