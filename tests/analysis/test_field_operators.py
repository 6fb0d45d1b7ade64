"""`field` on the operators of real models. onnxruntime measures the expected figures."""

import numpy as np
import pytest
from support.atrous import Axis, atrous
from support.judges import assert_same, run_onnx, session
from support.measured_fields import stitched
from support.onnx_text import parsed

import padtool

CONV = "Conv <pads = [1, 1, 1, 1]>"
SHAPE_OF = "s = Shape(a)  n = Gather(s, i0)  h = Gather(s, i2)  w = Gather(s, i3)"
FLAT = f"{SHAPE_OF}  rows = Concat <axis = 0> (n, i4, minus)  f = Reshape(a, rows)"
TOKENS = f"{FLAT}  t = Transpose <perm = [0, 2, 1]> (f)"
BACK = "u = Transpose <perm = [0, 2, 1]> (m)  b = Reshape(u, s)"
EXACT = {
    "pixel shuffle": f"""{SHAPE_OF}  six = Concat <axis = 0> (n, i1, i2, i2, h, w)
        r = Reshape(a, six)  t = Transpose <perm = [0, 1, 4, 2, 5, 3]> (r)
        h2 = Mul(h, i2)  w2 = Mul(w, i2)  four = Concat <axis = 0> (n, i1, h2, w2)
        g = Reshape(t, four)  b = Concat <axis = 1> (g, g, g, g)""",
    "pixel unshuffle": f"""{SHAPE_OF}  h2 = Div(h, i2)  w2 = Div(w, i2)
        six = Concat <axis = 0> (n, i4, h2, i2, w2, i2)  r = Reshape(a, six)
        t = Transpose <perm = [0, 1, 3, 5, 2, 4]> (r)  four = Concat <axis = 0> (n, minus, h2, w2)
        g = Reshape(t, four)  b = Conv(g, w16)""",
    "channel shuffle": f"""{SHAPE_OF}  five = Concat <axis = 0> (n, i2, i2, h, w)
        r = Reshape(a, five)  t = Transpose <perm = [0, 2, 1, 3, 4]> (r)  b = Reshape(t, s)""",
    "MatMul on tokens": f"{TOKENS}  p = MatMul(t, matrix)  m = Add(p, t)  {BACK}",
    "Einsum": 'b = Einsum <equation = "nchw,cd->ndhw"> (a, matrix)',
    "centre crop from shapes": """v = Conv(a, k)  v2 = Conv(v, k)  sa = Shape <start = 2> (a)
        sv = Shape <start = 2> (v2)  gap = Sub(sa, sv)  first = Div(gap, i2)  stop = Add(first, sv)
        cut = Slice(a, first, stop, spatial)  b = Add(cut, v2)""",
    "split": "p, q = Split <axis = 1, num_outputs = 2> (a)  b = Concat <axis = 1> (q, p)",
    "mean of channels": "m = ReduceMean(a, i1)  b = Add(a, m)",
    "zeros from the shape": "s = Shape(a)  z = ConstantOfShape(s)  b = Add(a, z)",
    "padding by Concat": f"""{SHAPE_OF}  size = Concat <axis = 0> (n, i4, i3, w)
        z = ConstantOfShape(size)  p = Concat <axis = 2> (z, a)  b = Conv(p, k)""",
    "cubic Resize": 'b = Resize <mode = "cubic"> (a, , twice)',
    "shrinking Resize": 'b = Resize <mode = "linear"> (a, , half)',
    "Resize by 1.5": "b = Resize(a, , sesqui)",
    "Resize to twice the shape": """s = Shape(a)  size = Mul(s, doubled)
        b = Resize <mode = "linear"> (a, , , size)""",
    "a function": "b = local.block(a, k)",
}
BLOCKED = {
    "attention": f"""{TOKENS}  [mixer] scores = MatMul(t, f)  p = Softmax(scores)
        [second] m = MatMul(p, t)  {BACK}""",
    "GroupNorm": f"{FLAT}  [mixer] g = InstanceNormalization(f, v4, v4)  b = Reshape(g, s)",
    "dynamic quantisation": """[mixer] q, scale, zero = DynamicQuantizeLinear(a)
        b = DequantizeLinear(q, scale, zero)""",
    "a pooled branch": """s = Shape(a)  [mixer] m = GlobalAveragePool(a)  r = Resize(m, , , s)
        b = Add(r, a)""",
    "a wrap Pad": '[mixer] b = Pad <mode = "wrap"> (a, ones)',
    "the length as a number": f"""{SHAPE_OF}  hw = Mul(h, w)  c = Cast <to = 1> (hw)
        [mixer] b = Div(a, c)""",
    "a fixed output size": "[mixer] b = Resize(a, , , fixed)",
}
FUNCTION = f"""<domain: "local", opset_import: ["" : 19]>
    block (p, w) => (r) {{ q = {CONV} (p, w)  r = Add(p, q) }}"""


def network(middle, size=("h", "w")):
    return parsed(f"a = {CONV} (x, k)  {middle}  y = {CONV} (b, k)", [1, 4, *size], FUNCTION)


def measured_field(model, axis):
    size = 48
    run, spans = session(model).run, {}
    (plain,) = run(None, {"x": np.zeros((1, 4, size, size), "float32")})
    for cell in range(size):
        x = np.zeros((1, 4, size, size), "float32")
        np.moveaxis(x, axis, 0)[cell] = 1
        changed = np.moveaxis(run(None, {"x": x})[0] != plain, axis, 0)
        for at in np.flatnonzero(changed.any((1, 2, 3))):
            spans.setdefault(at, []).append(cell)
    return max(cells[-1] - cells[0] + 1 for cells in spans.values())


@pytest.mark.parametrize("size", [("h", "w"), (36, 36)], ids=["dynamic", "fixed"])
@pytest.mark.parametrize("name", EXACT)
def test_the_field_is_the_measured_one_and_tiles_leave_no_seam(name, size):
    free, model = network(EXACT[name]), network(EXACT[name], size)
    report = padtool.field(model)
    assert [axis.field for axis in report.axes] == [measured_field(free, at) for at in (2, 3)]
    x = np.random.default_rng(0).random((1, 4, 80, 72), "float32")
    (whole,) = run_onnx(free, {"x": x})
    tiles = report.tiles((80, 72), 36)
    assert len(tiles) > 3
    y = stitched(lambda part: run_onnx(model, {"x": part})[0], x, tiles, whole)
    assert_same([y], [whole], 1e-5)


def runs(model, height):
    try:
        return bool(run_onnx(model, {"x": np.ones((1, 4, height, 16), "float32")}))
    except Exception:
        return False


@pytest.mark.parametrize("name", [*EXACT, *BLOCKED])
def test_the_sizes_are_those_that_run(name):
    model = network((EXACT | BLOCKED)[name])
    sizes = padtool.field(model).axes[0].sizes
    assert [n for n in range(2, 14) if n in sizes] == [n for n in range(2, 14) if runs(model, n)]


@pytest.mark.parametrize("name", BLOCKED)
def test_what_blocks_is_named(name):
    report = padtool.field(network(BLOCKED[name]))
    for axis in report.axes:
        names = [blocker.name for blocker in axis.blocked_by]
        assert (names[0], axis.field, axis.halo, axis.grid) == ("mixer", None, None, None)
        assert [layer.field for layer in axis.layers] == [3]
    with pytest.raises(padtool.PadtoolError, match=r"cannot be exact.*mixer"):
        report.tiles(64, 32)


def test_stored_values_that_differ_along_an_axis_block_only_that_one():
    model = network("[mixer] b = Add(a, column)", (4, 20))
    assert [bool(axis.blocked_by) for axis in padtool.field(model).axes] == [True, False]


def test_quantisation_changes_nothing():
    model = network("q = QuantizeLinear(a, step)  b = DequantizeLinear(q, step)")
    assert [axis.field for axis in padtool.field(model).axes] == [5, 5]


def test_a_recurrent_layer_is_named_and_keeps_the_sizes():
    body = """a = Conv <strides = [2]> (x, k1)  t = Transpose <perm = [2, 0, 1]> (a)
        [memory] g = RNN <hidden_size = 4> (t, cell, cell)  y = Squeeze(g, i1)"""
    (axis,) = padtool.field(parsed(body, [1, 4, "n"])).axes
    assert [blocker.name for blocker in axis.blocked_by] == ["memory"]
    assert (axis.sizes.min, axis.outputs) == (3, [padtool.AxisOutput("y", 0, (1, 2))])


def test_an_unknown_operator_in_front_of_the_first_window_is_named():
    model = parsed(f"[mixer] a = other.Thing(x)  y = {CONV} (a, k)", [1, 4, "h", "w"])
    axes = padtool.field(model).axes
    assert [(a.axis, a.blocked_by[0].name, a.sizes) for a in axes] == [
        (n, "mixer", None) for n in (2, 3)
    ]


def test_a_resize_to_the_skip_is_exact_only_where_its_ratio_is():
    model = network("""p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)  s = Shape(a)
        [up] r = Resize(p, , , s)  b = Add(r, a)""")
    for axis in padtool.field(model).axes:
        assert (str(axis.sizes), str(axis.tile_sizes)) == ("2 or more", "multiples of 2")
        assert axis.field == measured_field(model, 2)
    report = padtool.field(model, (1, 4, 20, 21))
    assert [axis.field for axis in report.axes] == [measured_field(model, 2), None]
    with pytest.raises(padtool.PadtoolError, match="62 and 64"):
        padtool.field(model, (1, 4, 20, 20)).tiles(63, 32)


def test_inputs_that_meet_share_their_sizes_at_their_own_rates():
    body = f"""p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)  m = {CONV} (z, k)
        a = Add(p, m)  d = SpaceToDepth <blocksize = 2> (a)  y = Conv(d, w16)"""
    model = parsed(body, [1, 4, "h", "w"], z=[1, 4, "h2", "w2"])
    found = [(a.input, a.field, a.grid, a.sizes.period) for a in padtool.field(model).axes[::2]]
    assert found == [("x", 4, 4, 4), ("z", 4, 2, 2)]


def test_space_to_batch_around_a_convolution_is_a_dilation():
    axes = padtool.field(atrous([Axis(9, 3, 2, (2, 2)), Axis(10, 2, 3, (0, 3))])).axes
    assert [(axis.field, axis.context, axis.grid) for axis in axes] == [
        (5, (2, 2), 1),
        (4, (0, 3), 1),
    ]


@pytest.mark.parametrize("stride", [1, 12])
@pytest.mark.parametrize(
    "spread", ["b = Mul(a, c)", "s = Shape(a)  r = Resize(c, , , s)  b = Add(a, r)"]
)
def test_a_pool_as_long_as_a_fixed_axis_is_global(stride, spread):
    pool = f"[pool] m = AveragePool <kernel_shape = [12, 12], strides = [{stride}, {stride}]> (a)"
    for axis in padtool.field(network(f"{pool}  c = Relu(m)  {spread}", (12, 12))).axes:
        assert ([each.name for each in axis.blocked_by], len(axis.layers)) == (["pool"], 1)


def test_an_output_with_height_and_width_on_one_axis_keeps_neither():
    body = f"a = {CONV} (x, k)  t = Transpose <perm = [0, 2, 3, 1]> (a)  y = Flatten(t)"
    for axis in padtool.field(parsed(body, [1, 4, 8, 8])).axes:
        assert (axis.outputs, axis.field, axis.blocked_by) == ([], None, [])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("pads = [1, 1, 1, 1]", [(3, (1, 1)), (3, (1, 1))]),
        ("pads = [1, 2, 1, 0]", [(3, (1, 1)), (3, (2, 0))]),
        ("pads = [1, 2, 1, 2], dilations = [1, 2]", [(3, (1, 1)), (5, (2, 2))]),
    ],
)
def test_the_width_shares_the_figures_of_the_height_only_if_it_is_alike(options, expected):
    model = parsed(f"y = Conv <{options}> (x, k)", [1, 4, "h", "w"])
    assert [(axis.field, axis.context) for axis in padtool.field(model).axes] == expected
