"""`reshape` on ONNX. Each model is built at two sizes, and must turn from one into the other."""

import re

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.judges import assert_same, noise, run_onnx
from support.onnx_text import parsed

import padtool
from padtool._transform.reshape import patching, regroup, search

DOWN = "d = Conv<pads=[1,1,1,1], strides=[2,2]>(x, k) "
SKIP = DOWN + "u = Resize(d, , , [{n},4,{h},{w}]) y = Add(u, x)"
UP = DOWN + "y = Resize(d, , , [{n},4,{h},{w}])"
TOKENS = "f = Reshape(x, [{n},4,{h*w}]) t = Transpose<perm=[0,2,1]>(f) m = MatMul(t, matrix) "
WINDOWS = "a = Reshape(x, [{n},4,{h//4},4,{w}]) s = Softmax<axis=3>(a) "
GLOBAL = "p = AveragePool<kernel_shape=({h},{w})>(x) "


def build(text, size, opset=19, **stored):
    """Fills in {formulas}. A [list] among the inputs becomes a constant, and a (list) stays one."""
    n, c, h, w = size
    names = {"n": n, "c": c, "h": h, "w": w}
    text = re.sub(r"\{([^{}\s]*)\}", lambda found: str(eval(found[1], names)), text)
    stored = {name: make(*size) for name, make in stored.items()}

    def constant(found):
        stored[name := f"list{len(stored)}"] = np.array(eval(found[0]))
        return name

    text = re.sub(r"(?<=[ (])\[[-\d,]+\]", constant, text)
    model = parsed(re.sub(r"=\(([-\d,]+)\)", r"=[\1]", text), size, stored=stored, opset=opset)
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def assert_becomes(result, wanted, size):
    onnx.checker.check_model(result.model, full_check=True)
    x = {"x": noise(size) / 8}
    for optimised in (False, True):
        assert_same(run_onnx(result.model, x, optimised), run_onnx(wanted, x), 1e-5)


def zeros(n, c, h, w):
    return np.zeros((n, 2, h, w), "float32")


def table(n, c, h, w):
    return noise((h * w, 4))


FOLLOWS = {
    "a Resize to a skip": (SKIP, {}),
    "a Resize by a factor": ("c = Relu(x) y = Resize(c, , , [{n},4,{2*h},{2*w}])", {}),
    "a Resize of a pooled map": (
        GLOBAL + "u = Resize(p, , , [{n},4,{h},{w}]) y = Concat<axis=1>(u, x)",
        {},
    ),
    "a gate": (GLOBAL + "y = Mul(x, p)", {}),
    "a classifier": (GLOBAL + "f = Reshape(p, [-1,4]) y = MatMul(f, matrix)", {}),
    "a global max": ("p = MaxPool<kernel_shape=({h},{w})>(x) y = Flatten(p)", {}),
    "tokens": (TOKENS + "b = Transpose<perm=[0,2,1]>(m) y = Reshape(b, [{n},4,{h},{w}])", {}),
    "tokens by columns": (
        "c = Transpose<perm=[0,1,3,2]>(x) f = Reshape(c, [{n},4,{h*w}]) s = Softmax(f) "
        "y = Reshape(s, [{n},4,{w},{h}])",
        {},
    ),
    "a group norm": (
        "g = Reshape(x, [{n},2,-1]) s = Softmax(g) y = Reshape(s, [{n},4,{h},{w}])",
        {},
    ),
    "rows in the batch": (
        "t = Transpose<perm=[0,2,3,1]>(x) r = Reshape(t, [{n*h},{w},4]) s = Softmax<axis=1>(r) "
        "y = Reshape(s, [{n},{h},{w},4])",
        {},
    ),
    "an unshuffle": (
        "a = Reshape(x, [{n},4,{h//2},2,{w//2},2]) t = Transpose<perm=[0,1,3,5,2,4]>(a) "
        "r = Reshape(t, [{n},16,{h//2},{w//2}]) y = Conv(r, w16)",
        {},
    ),
    "a crop to a skip": (
        "c = Conv(x, k) s = Slice(x, [1,1], [{h-1},{w-1}], spatial) y = Add(c, s)",
        {},
    ),
    "a crop from the end": (
        "c = Conv(x, k) s = Slice(x, [{2-h},{2-w}], [999,999], spatial) y = Add(c, s)",
        {},
    ),
    "a crop of channels": ("y = Slice(x, [0,0,0,0], [{n},2,{h},{w}])", {}),
    "margins": ("y = Slice(x, [1,0], [-1,-1], spatial)", {}),
    "parts that were joined": (
        DOWN + "a = Reshape(x, [{n},4,-1]) b = Reshape(d, [{n},4,-1]) j = Concat<axis=2>(a, b) "
        "s = Softmax(j) p, q = Split<axis=2>(s, [{h*w},{h*w//4}]) y = Reshape(p, [{n},4,{h},{w}])",
        {},
    ),
    "slices of what was joined": (
        "a = ReduceMean<keepdims=0>(x, i3) b = ReduceMean<keepdims=0>(x, i2) "
        "j = Concat<axis=2>(a, b) s = Softmax(j) p = Slice(s, i0, [{h}], i2) "
        "q = Slice(s, [{h}], [{h+w}], i2) y = Concat<axis=2>(q, p)",
        {},
    ),
    "an output_shape": (
        "y = ConvTranspose<strides=[2,2], output_shape=({2*h},{2*w})>(x, k)",
        {},
    ),
    "an Expand of data": (
        "p = GlobalMaxPool(x) e = Expand(p, [{n},4,{h},{w}]) y = Concat<axis=1>(e, x)",
        {},
    ),
    "a Tile of data": (
        "p = GlobalMaxPool(x) e = Tile(p, [1,1,{h},{w}]) y = Concat<axis=1>(e, x)",
        {},
    ),
    "stored zeros": ("y = Concat<axis=1>(x, z)", {"z": zeros}),
    "made zeros": ("z = ConstantOfShape([{n},2,{h},{w}]) y = Concat<axis=1>(x, z)", {}),
    "a spread slope": (
        "e = Expand(s, [{n},4,{h},{w}]) y = PRelu(x, e)",
        {"s": lambda *_: noise((4, 1, 1))},
    ),
    "a first state": (
        "m = ReduceMean<keepdims=0>(x, i3) t = Transpose<perm=[2,0,1]>(m) "
        "o = RNN<hidden_size=4>(t, cell, cell, , , z) y = Transpose<perm=[2,1,0,3]>(o)",
        {"z": lambda n, *_: np.zeros((1, n, 4), "float32")},
    ),
    "a shape that is partly computed": (
        "s = Shape<end=1>(x) j = Concat<axis=0>(s, [4,{h*w}]) y = Reshape(x, j)",
        {},
    ),
}


@pytest.mark.parametrize("old", [(1, 4, 8, 12), (1, 4, 4, 4)], ids=["oblong", "all alike"])
@pytest.mark.parametrize("name", FOLLOWS)
def test_stored_sizes_follow_the_input(name, old):
    text, stored = FOLLOWS[name]
    model = build(text, old, **stored)
    freed = padtool.reshape(model, "N,4,H,W")
    for new in (1, 4, 12, 8), (3, 4, 6, 20):
        wanted = build(text, new, **stored)
        fixed = padtool.reshape(model, new)
        assert_becomes(fixed, wanted, new)
        assert_becomes(freed, wanted, new)
        assert fixed.outputs[0].after == list(run_onnx(wanted, {"x": noise(new)})[0].shape)
        assert "Shape" not in {node.op_type for node in fixed.model.graph.node}


@pytest.mark.parametrize("new", [(5, 4, 6, 20), ("N", 4, 6, 20), ("N", 4, "H", "W")])
def test_a_dynamic_batch_stays_computed(new):
    text = (
        "s = Shape<end=1>(x) j = Concat<axis=0>(s, [4,{h},{w}]) "
        + DOWN
        + "u = Resize(d, , , j) a = Add(u, x) r = Mul(s, [{h*w}]) q = Concat<axis=0>(r, i4) "
        "t = Transpose<perm=[0,2,3,1]>(a) y = Reshape(t, q)"
    )
    result = padtool.reshape(build(text, ("N", 4, 8, 12)), new)
    assert_becomes(result, build(text, (5, 4, 6, 20)), (5, 4, 6, 20))


def test_a_skip_decides_an_odd_size():
    result = padtool.reshape(build(SKIP, (1, 4, 8, 12)), "1x4x9x7")
    assert_becomes(result, build(SKIP, (1, 4, 9, 7)), (1, 4, 9, 7))
    (change,) = result.changed
    assert (change.op, change.before, change.after) == ("Resize", [1, 4, 8, 12], [1, 4, 9, 7])


def test_a_crop_follows_its_skip_although_its_own_input_keeps_its_size():
    text = DOWN + "u = Resize(d, , twice) s = Slice(u, [0,0], [{h},{w}], spatial) y = Add(s, x)"
    model, new = build(text, (1, 4, 8, 12)), (1, 4, 7, 11)
    for shape in new, "1,4,H,W":
        assert_becomes(padtool.reshape(model, shape), build(text, new), new)


def test_old_opsets_have_their_sizes_in_attributes():
    text = (
        "c = Conv(x, k) s = Slice<starts=[1,1], ends=({h-1},{w-1}), axes=[2,3]>(x) a = Add(c, s) "
        "j = Concat<axis=2>(a, a) p, y = Split<axis=2, split=({h-2},{h-2})>(j)"
    )
    model, new = build(text, (1, 4, 8, 12), opset=9), (1, 4, 11, 7)
    assert_becomes(padtool.reshape(model, new), build(text, new, opset=9), new)
    with pytest.raises(padtool.PadtoolError, match=r"Split 'p'.*attribute"):
        padtool.reshape(model, "1,4,H,W")


def test_shape_arithmetic_and_its_ifs_are_folded_away():
    text = """
        s = Shape(x) t = Gather(s, i2) is_one = Equal(t, i1) r = Reshape(x, s)
        y = If(is_one)<then_branch = yes () => (float[] p) { p = Neg(r) },
                       else_branch = no () => (float[] q) { e = Relu(r) q = Reshape(e, s) }>
    """
    model = parsed(text, (1, 4, "H", "W"))
    for size in (1, 4, 1, 5), (1, 4, 6, 5):
        result = padtool.reshape(model, size)
        assert_same(*(run_onnx(m, {"x": noise(size)}) for m in (result.model, model)))
        assert {"Shape", "If", "Equal"}.isdisjoint(n.op_type for n in result.model.graph.node)


def test_sizes_follow_inside_a_function():
    body = "s = Constant<value_ints=[1,4,{}]>() b = Reshape(a, s)"
    function = '<domain: "local", opset_import: ["" : 19]> flat (a) => (b) {{ ' + body + " }}"
    old, new = (parsed("y = local.flat(x)", (1, 4, h, 6), function.format(6 * h)) for h in (5, 7))
    for shape in "1x4x7x6", "1,4,H,W":
        x = {"x": noise((1, 4, 7, 6))}
        assert_same(run_onnx(padtool.reshape(old, shape).model, x), run_onnx(new, x))


TIED = {
    "dense": ("f = Flatten(x) y = MatMul(f, z)", lambda n, c, h, w: noise((c * h * w, 3))),
    "dense behind -1": (
        "f = Reshape(x, [-1,{4*h*w}]) y = Gemm(f, z)",
        lambda n, c, h, w: np.ones((c * h * w, 3), "float32"),
    ),
    "positions": (TOKENS + "y = Add(m, z)", table),
    "anchors": (
        DOWN + "a = Reshape(x, [{n},4,-1]) b = Reshape(d, [{n},4,-1]) j = Concat<axis=2>(a, b) "
        "y = Add(j, z)",
        lambda n, c, h, w: noise((h * w * 5 // 4,)),
    ),
    "a grid": ("y = Concat<axis=1>(x, z)", lambda n, c, h, w: noise((n, 2, h, w))),
    "a norm's scale": (
        "y = LayerNormalization<axis=2>(x, z)",
        lambda n, c, h, w: np.ones((h, w), "float32"),
    ),
    "indices": ("y = Gather<axis=2>(x, z)", lambda n, c, h, w: np.arange(h)[::-1]),
    "a sampling grid": ("y = GridSample(x, z)", lambda n, c, h, w: noise((n, h, w, 2)) / 9),
    "a transform's length": (
        "u = Unsqueeze(x, i4) y = DFT<axis=2>(u, z)",
        lambda n, c, h, w: np.array(h),
    ),
}


@pytest.mark.parametrize("new", ["1x4x16x24", "1x4x12x8", "1x4x1x1", "1,4,H,W"])
@pytest.mark.parametrize("name", TIED)
def test_a_tied_tensor_is_refused_by_name(name, new):
    text, make = TIED[name]
    with pytest.raises(padtool.PadtoolError, match=r"'y'\. It reads 'z' .* tied to the old size"):
        padtool.reshape(build(text, (1, 4, 8, 12), z=make), new)


TWO_WAYS = {
    "a last Resize": (UP, (1, 4, 9, 13), "like"),
    "a Resize to no known size": (
        "c = Relu(x) y = Resize(c, , , [1,4,5,7])",
        (1, 4, 16, 24),
        "fixed",
    ),
    "windows": (WINDOWS + "y = Reshape(s, [{n},4,{h},{w}])", (1, 4, 16, 12), "shape1"),
    "a half": ("y = Slice(x, i0, [{h//2}], i2)", (1, 4, 16, 12), "half"),
    "a centre": ("y = Slice(x, i1, [{h-1}], i2)", (1, 4, 16, 12), "margins"),
    "a last cell": ("y = Gather<axis=2>(x, [{h-1}])", (1, 4, 16, 12), "margins"),
    "a last pool": ("y = AveragePool<kernel_shape=({h},{w})>(x)", (1, 4, 9, 13), "global"),
    "parts": ("p, y = Split<axis=2>(x, [{h//2},{h//2}])", (1, 4, 16, 12), "equal"),
    "SAME's pads": ("y = Conv<pads=[0,0,1,1], strides=[2,2]>(x, k)", (1, 4, 9, 12), "fixed"),
    "a Pad to a multiple": ("y = Pad(x, [0,0,0,0,0,0,0,4])", (1, 4, 8, 14), "fixed"),
    "a folded Pad to a multiple": ("y = Conv<pads=[1,1,1,5]>(x, k)", (1, 4, 8, 14), "fixed"),
    "one pool to bins": (
        "p = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x) u = Resize(p, , , [1,4,{h},{w}]) "
        "y = Add(u, x)",
        (1, 4, 16, 24),
        "window",
    ),
    "a count": (
        "s = ReduceSum(x, spatial) c = Constant<value_float=96.0>() y = Div(s, c)",
        (1, 4, 16, 12),
        "fixed",
    ),
    "bins": (
        "y = AveragePool<kernel_shape=[4,6], strides=[4,6]>(x) "
        "p = AveragePool<kernel_shape=[2,3], strides=[2,3]>(x)",
        (1, 4, 16, 24),
        "window",
    ),
}


@pytest.mark.parametrize("name", TWO_WAYS)
def test_a_size_with_two_readings_is_refused_until_one_is_chosen(name):
    text, new, word = TWO_WAYS[name]
    model = build(text, (1, 4, 8, 12))
    with pytest.raises(
        padtool.PadtoolError, match=rf"cannot reshape \w+ '(\w)'.* --read \1={word}"
    ):
        padtool.reshape(model, new)
    assert_becomes(padtool.reshape(model, new, read=word), build(text, new), new)


@pytest.mark.parametrize("name", ["a last Resize", "SAME's pads"])
def test_a_free_axis_fails_where_two_readings_differ(name):
    text, odd, word = TWO_WAYS[name]
    model, even = build(text, (1, 4, 8, 12)), (1, 4, 14, 6)
    result = padtool.reshape(model, "1,4,H,W")
    assert_becomes(result, build(text, even), even)
    assert f"--read {word}" in result.notes[0].message
    assert [str(each.sizes) for each in result.sizes] == ["multiples of 2"] * 2
    with pytest.raises(Exception, match="Reshape"):
        run_onnx(result.model, {"x": noise(odd)})
    assert_becomes(padtool.reshape(model, "1,4,H,W", read=word), build(text, odd), odd)


def test_the_only_reading_that_runs_is_taken():
    text = "r = Resize(x, , , [{n},4,5,7]) f = Flatten(r) y = MatMul(f, z)"
    old, new = (build(text, (1, 4, h, 12), z=lambda *_: noise((140, 3))) for h in (8, 21))
    assert_becomes(padtool.reshape(old, "1x4x21x12"), new, (1, 4, 21, 12))


@pytest.mark.parametrize(
    "text",
    [
        "y = Softmax<axis=0>(x)",
        "m = ReduceMean(x) y = Sub(x, m)",
        # A converter writes a Transpose of an axis of length 1 as a Reshape.
        "m = ReduceMean<keepdims=0>(x, i3) t = Transpose<perm=[0,2,1]>(m) "
        "r = Reshape(t, [{h},1,4]) y = RNN<hidden_size=4>(r, cell, cell)",
    ],
)
def test_a_batch_whose_items_would_mix_is_refused(text):
    with pytest.raises(padtool.PadtoolError, match="items would not be computed apart"):
        padtool.reshape(build(text, (1, 4, 8, 12)), "3x4x8x12")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = other.Mystery(x)", "Mystery 'y'. padtool does not know"),
        ("p = Conv(x, whole) y = Reshape(p, [1,4])", "Reshape 'y'. It turns"),
        (
            "m = ReduceMax<keepdims=0>(x, [0,2,3]) i = NonZero(m) g = Gather<axis=1>(x, i) "
            "y = Reshape(g, [-1,96])",
            "Reshape 'y'. padtool cannot tell",
        ),
        ("y = Identity(v4)", "the output 'y'. It is a constant"),
        ("y = Reshape(x, [3,128])", "Reshape 'y'. It turns"),
        (
            "y = Loop([8], , x)<body = b (int64 i, bool c, float[] v) => (bool d, float[] u) "
            "{ d = Identity(c) u = Relu(v) }>",
            "Loop 'y'",
        ),
    ],
)
def test_what_cannot_be_followed_is_refused(text, message):
    with pytest.raises(padtool.PadtoolError, match=message):
        padtool.reshape(
            build(text, (1, 4, 8, 12), whole=lambda *n: noise((4, *n[1:]))), "1x4x16x24"
        )


@pytest.mark.parametrize("shape", ["1x4x16x24", "1,4,H,W"])
def test_the_proof_finds_a_wrong_order_of_factors(monkeypatch, shape):
    cells = regroup._cells

    def swapped(node, changes, lengths, following):
        found = cells(node, changes, lengths, following)
        return {**found, 2: found[3], 3: found[2]} if node.name == "y" else found

    monkeypatch.setattr(regroup, "_cells", swapped)
    with pytest.raises(padtool.PadtoolError, match="the proof failed"):
        padtool.reshape(build(FOLLOWS["tokens"][0], (1, 4, 8, 12)), shape)


def test_the_proof_finds_a_stale_shape(monkeypatch):
    sizes = patching.Patcher._sizes
    without_u = lambda self: {t: size for t, size in sizes(self).items() if t.name != "u"}  # noqa: E731
    monkeypatch.setattr(patching.Patcher, "_sizes", without_u)
    with pytest.raises(padtool.PadtoolError, match="wrong shape for 'u'"):
        padtool.reshape(build(SKIP, (1, 4, 8, 12)), "1x4x16x24")


def test_the_search_has_a_limit(monkeypatch):
    monkeypatch.setattr(search, "MOST_NODES_TRIED", 4)
    with pytest.raises(padtool.PadtoolError, match="which is its limit"):
        padtool.reshape(build(SKIP, (1, 4, 8, 12)), "1x4x9x13")


@st.composite
def regrouping_chains(draw):
    """Merges neighbours, mixes their cells, splits them again and turns the axes, a few times."""
    axes, lines, last = ["n", "c", "h", "w"], [], "x"
    for step in range(draw(st.integers(1, 3))):
        axes_before = [axes[0], *draw(st.permutations(axes[1:]))]
        order = [axes.index(each) for each in axes_before]
        axes, first = axes_before, draw(st.integers(1, 2))
        stop = draw(st.integers(first + 2, 4))
        merged = [*axes[:first], "*".join(axes[first:stop]), *axes[stop:]]
        shapes = [[f"{{{each}}}" for each in shape] for shape in (merged, axes)]
        for shape in shapes:
            if draw(st.booleans()):
                shape[draw(st.integers(0, len(shape) - 1))] = "-1"
        lines.append(
            f"t{step} = Transpose<perm={order}>({last}) ".replace(", ", ",")
            + f"m{step} = Reshape(t{step}, [{','.join(shapes[0])}]) "
            f"s{step} = CumSum(m{step}, axis{first}) "
            f"r{step} = Reshape(s{step}, [{','.join(shapes[1])}])"
        )
        last = f"r{step}"
    return " ".join([*lines, f"y = Neg({last})"])


@settings(max_examples=40)
@given(regrouping_chains(), st.lists(st.integers(2, 6), min_size=4, max_size=4), st.booleans())
def test_random_regroupings(text, lengths, frees):
    old, new = (1, 4, *lengths[:2]), (2, 4, *lengths[2:])
    axes = {"axis1": lambda *_: np.array(1), "axis2": lambda *_: np.array(2)}
    result = padtool.reshape(build(text, old, **axes), "N,4,H,W" if frees else new)
    assert_becomes(result, build(text, new, **axes), new)


def test_a_map_of_one_class_is_proved_by_its_scores():
    text = DOWN + "u = Resize(d, , , [{n},4,{h},{w}]) a = Add(u, x) t = Tanh(a) s = Add(t, lead) "
    text += "c = ArgMax<axis=1>(s) y = Cast<to=1>(c)"
    lead = {"lead": lambda *_: np.array([0, 9, 0, 0], "float32").reshape(4, 1, 1)}
    result = padtool.reshape(build(text, (1, 4, 8, 12), **lead), "1,4,H,W")
    assert_becomes(result, build(text, (1, 4, 7, 10), **lead), (1, 4, 7, 10))


@pytest.mark.parametrize("size", [(1, 4, 21, 35), (1, 4, 10, 7), (1, 4, 12, 20)])
def test_a_skip_decides_the_output_shape_of_a_transposed_convolution(size):
    text = DOWN + "u = ConvTranspose<strides=(2,2), output_shape=({h},{w})>(d, k) y = Add(u, x)"
    assert_becomes(padtool.reshape(build(text, (1, 4, 16, 16)), size), build(text, size), size)
