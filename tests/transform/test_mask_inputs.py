"""Which axes `mask` pads, for models with several inputs and for each kind of batch."""

import numpy as np
import onnx
import pytest
from support import judges
from support.mask_cases import masked
from support.masking import assert_fixed, assert_masks, noise
from support.onnx_text import parsed
from support.streaming import metadata

import padtool

SAME = "Conv<pads=[1, 1]>"


def ports(content):
    found = metadata(content, "padtool.mask")["inputs"]
    return [(port["name"], port["axes"], port["lengths"]) for port in found]


def check(model, padded, items, fixed=None, axes=()):
    """Each item gives a shape, without the batch, for each input."""
    content, new = model.SerializeToString(), masked(model, fixed, axes)
    items = [{n: noise((1, *s)) for n, s in zip(padded, item, strict=True)} for item in items]
    assert_masks(content, new, [(padded, items)])
    return new


def test_inputs_that_meet_share_their_lengths():
    body = f"a = Mul(x, gain) b = Add(a, voice) y = {SAME}(b, k1)"
    model = parsed(body, ["N", 4, "T"], gain=["M", 1, "U"], voice=["N", 4, 1])
    padded = {"x": [2, 4, 9], "gain": [2, 1, 9], "voice": [2, 4, 1]}
    items = [[(4, n), (1, n), (4, 1)] for n in (5, 8)]
    assert ports(check(model, padded, items)) == [(n, [2], "x_lengths") for n in ("x", "gain")]
    assert_fixed(check(model, padded, items, fixed={"x": padded["x"]}, axes=[("x", -1)]))


def test_an_input_at_another_rate_follows_the_longer_one():
    body = f"p = Conv<pads=[1, 1], strides=[2]>(audio, k1) a = Add(x, p) y = {SAME}(a, k1)"
    model = parsed(body, ["N", 4, "U"], audio=["N", 4, "T"])
    items = [[(4, (n + 1) // 2), (4, n)] for n in (5, 8, 2)]
    new = check(model, {"x": [3, 4, 5], "audio": [3, 4, 10]}, items)
    assert ports(new) == [(name, [2], "audio_lengths") for name in ("audio", "x")]


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose<perm=[0, 2, 1]>(x) q = MatMul(t, z) p = Softmax(q) "
        "v = Transpose<perm=[0, 2, 1]>(z) y = MatMul(p, v)",
        f"c = Concat<axis=2>(x, z) y = {SAME}(c, k1)",
    ],
    ids=["cross attention", "joined"],
)
def test_inputs_of_their_own_lengths(body):
    model, padded = parsed(body, ["N", 4, "T"], z=["N", 4, "U"]), {"x": [3, 4, 7], "z": [3, 4, 5]}
    items = [[(4, 7), (4, 1)], [(4, 2), (4, 5)], [(4, 3), (4, 2)]]
    assert ports(check(model, padded, items)) == [("x", [2], "x_lengths"), ("z", [2], "z_lengths")]
    assert_fixed(check(model, padded, items, fixed=padded))


def test_an_axis_that_is_not_named_stays_dynamic_and_unpadded():
    model = parsed('y = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, k)', ["N", 4, "H", "W"])
    for height in (5, 6):
        items = [[(4, height, n)] for n in (3, 8)]
        new = check(model, {"x": [2, 4, height, 9]}, items, axes=[("", 3)])
    assert ports(new) == [("x", [3], "x_lengths")]


@pytest.mark.parametrize("opset", [11, 18])
def test_tokens_past_the_end_may_lie_outside_the_table(opset):
    body = f"e = Gather(matrix, x) t = Transpose<perm=[0, 2, 1]>(e) y = {SAME}(t, k1)"
    model = parsed(body, ["N", "T"], dtype="int64", opset=opset)
    items = [{"x": np.array([tokens])} for tokens in ([3, 0], [1, -1, 2], [2])]
    assert_masks(model.SerializeToString(), masked(model), [({"x": [3, 5]}, items)])


def test_an_attention_mask_past_the_end_may_be_so_large_that_its_bias_overflows():
    body = """e = Cast<to=1>(x) d = Sub(unit, e) bias = Mul(d, bottom) s = Add(e, bias)
        y = Softmax(s)"""
    stored = {"unit": np.float32(1), "bottom": np.finfo("float32").min}
    model = parsed(body, ["N", "T"], dtype="int64", stored=stored)
    items = [{"x": np.array([cells])} for cells in ([1, 0], [1, 0, 1], [1])]
    assert_masks(model.SerializeToString(), masked(model), [({"x": [3, 5]}, items)])


ROWS_AND_PLACES = """s = Shape(x) n = Gather(s, zero) t = Gather(s, one) r = Range(zero, n, one)
    rows = Unsqueeze(r, i1) places = Range(zero, t, one) back = Sub(last, places)"""
OWN_ROWS = {
    "flattened": "m = Mul(rows, t) at = Add(m, places) f = Reshape(x, ends) g = Gather(f, at)",
    "pairs from the end": """a = Expand(rows, s) b = Expand(back, s) p = Unsqueeze(a, i2)
        q = Unsqueeze(b, i2) at = Concat<axis=2>(p, q) g = GatherND(x, at)""",
    "a table for each item, which long ones outgrow": """u = Unsqueeze(n, i0)
        size = Concat<axis=0>(u, i1) e = Expand(hundred, size) a = Abs(x) b = Add(a, places)
        at = Min(a, one) c = GatherElements<axis=1>(e, at) f = Reshape(hundred, ends)
        d = Gather(f, b) g = Add(c, d)""",
}


@pytest.mark.parametrize("name", OWN_ROWS)
def test_each_item_reads_its_own_row_by_its_number_in_the_batch(name):
    stored = {"zero": 0, "one": 1, "last": -1, "ends": [-1], "hundred": [list(range(0, 300, 3))]}
    body = f"{ROWS_AND_PLACES} {OWN_ROWS[name]} total = Add(g, x) y = Cast<to=1>(total)"
    model = parsed(body, ["N", "T"], dtype="int64", stored=stored).SerializeToString()
    items = [{"x": np.array([cells])} for cells in ([3, 5], [1, 7, 2, 4], [6])]
    assert_masks(model, padtool.mask(model).model, [({"x": [3, 5]}, items)])


def test_a_row_of_the_batch_that_all_items_read_is_refused():
    model = parsed("g = Gather(x, i0) y = Add(g, x)", ["N", "T"])
    with pytest.raises(padtool.PadtoolError, match=r"Gather .* works across the batch"):
        padtool.mask(model)


def test_a_batch_that_the_file_fixes_has_a_length_for_each_item():
    body = f"a = {SAME}(x, k1) y = ReduceMean(a, i2)"
    alone, new = parsed(body, [1, 4, "T"]), masked(parsed(body, [2, 4, "T"]))
    items = [{"x": noise((1, 4, n))} for n in (3, 6)]
    assert_masks(alone.SerializeToString(), new, [({"x": [2, 4, 7]}, items)])
    assert judges.session(new).get_inputs()[1].shape == [2, 1]


@pytest.mark.parametrize(
    ("shape", "keywords", "message"),
    [
        (["N", 4, 8], {}, "nothing to mask"),
        (["N", 4, "T"], {"axes": [("", 0)]}, "axis 0 is the batch"),
        (["N", 4, "T"], {"axes": [("", 1)]}, "the file fixes axis 1"),
        (["N", 4, "T"], {"axes": [("", 3)]}, "no input has axis 3"),
        (["N", 4, "T"], {"axes": [("z", 2)]}, "names no input"),
        (["N", 4, "T"], {"shape": [1, 4, 2]}, "does not work at"),
    ],
)
def test_a_request_that_cannot_be_met(shape, keywords, message):
    with pytest.raises(padtool.PadtoolError, match=message):
        masked(parsed("y = Conv(x, k1)", shape), **keywords)


def test_a_model_with_lengths_of_its_own_keeps_them():
    body = f"""s = Shape(x) n = Gather(s, two) r = Range(zero, n, one) u = Unsqueeze(own, axes)
        m = Less(r, u) f = Cast<to=1>(m) a = Mul(x, f) y = {SAME}(a, k1)"""
    stored = {"zero": 0, "one": 1, "two": 2, "axes": [1, 2]}
    model = parsed(body, ["N", 4, "T"], stored=stored, own=["N"])
    model.graph.input[1].type.tensor_type.elem_type = onnx.TensorProto.INT64
    x, own, lengths = noise((2, 4, 8)), np.array([3, 6]), [[5], [6]]
    y, _ = judges.run_onnx(masked(model), {"x": x, "own": own, "x_lengths": np.array(lengths)})
    for row, (n,) in enumerate(lengths):
        item = {"x": x[row : row + 1, :, :n], "own": own[row : row + 1]}
        judges.assert_same([y[row : row + 1, :, :n]], judges.run_onnx(model, item), 1e-5)


def test_an_invalid_model_is_blamed():
    with pytest.raises(padtool.PadtoolError, match="the model is invalid: Add 'y' needs"):
        masked(parsed("y = Add(x, i1)", ["N", 4, "T"]))


def test_dynamic_channels_are_left_out_with_axis_as_the_refusal_says():
    model = parsed(f"y = {SAME}(x, k1)", ["N", "C", "T"])
    with pytest.raises(padtool.PadtoolError, match="name only the others with --axis"):
        padtool.mask(model)
    check(model, {"x": [2, 4, 6]}, [[(4, 2)], [(4, 5)]], axes=[("", 2)])
