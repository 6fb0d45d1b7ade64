"""Exporters' idioms and their near misses. onnxruntime gives the expected figures and outputs."""

import contextlib
import itertools

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from support.judges import session
from support.measured_fields import stitched
from support.onnx_text import parsed
from support.tflite_field_cases import TfliteCase

import padtool

STORED = {
    **{f"s{n}": np.array(n) for n in range(10)},
    **{f"f{n}": np.float32(n) for n in range(5)},
    "point5": np.float32(0.5),
    "third": np.float32(1 / 3),
    "end": np.array([1 << 62]),
    "back2": np.array([-2]),
    "last": np.array(-1),
    "taps": np.array([0, 1, 2, 3]),
    "tap_rows": np.array([[1], [3], [5]]),
    "uneven": np.array([0, 1, 3, 9]),
    "thrice": np.array([1, 1, 3]),
    "frame": np.array([1, 4]),
    "window": np.float32([0.3, 1, 0.9, 0.4, 0.2, 0.5]),
    "kone": np.float32([[[0.3, 1, 0.9, 0.4, 0.2]]]),
    "pads": np.array([0, 0, 2, 0, 0, 1]),
    "table": np.random.default_rng(0).random((30, 4), "float32"),
}
LENGTH = "s = Shape(a)  n = Gather(s, s2)"
FIRST, LAST = "h = Slice(a, i0, i1, i2)", "t = Slice(a, minus, end, i2)"
ONES = "s = Shape(a)  o = ConstantOfShape <value = float[1] {1}> (s)"
JOIN = "Concat <axis = 2>"
TURN, TURN_BACK = "Transpose <perm = [2, 0, 1]>", "Transpose <perm = [1, 2, 0]>"
INT, FLOAT = "Cast <to = 7>", "Cast <to = 1>"
ROWS = "t = Transpose <perm = [0, 2, 1]> (a)"
SIGNAL = "m = ReduceSum <keepdims = 0> (a, i1)"
HALF_PIXEL = "q1 = Add(j, point5)  q2 = Mul(q1, point5)  q3 = Sub(q2, point5)  p = Clip(q3, f0)"
LERP = "d = Sub(hi, lo)  e = Mul(d, w)  y = Add(lo, e)"


def unfold(stride, taps="taps", spare="s3", axis="i1", summed="i3", first="s0"):
    return f"""{LENGTH}  m = Sub(n, {spare})  r = Range({first}, m, {stride})
        u = Unsqueeze(r, {axis})  at = Add({taps}, u)  g = Gather <axis = 2> (a, at)
        y = ReduceSum <keepdims = 0> (g, {summed})"""


def counted(times):
    return f"{LENGTH}  m = Mul(n, {times})  r = Range(s0, m, s1)  j = {FLOAT} (r)"


def gathered(name, cells):
    return f"""{name}1 = {TURN} (a)  {name}2 = Unsqueeze({cells}, i1)
        {name}3 = GatherND({name}1, {name}2)  {name} = {TURN_BACK} ({name}3)"""


def linear(places=HALF_PIXEL, times="s2", blend=LERP, step="s1", top="s1", weight="Sub(p, cf)"):
    return f"""{counted(times)}  {places}  c = {INT} (p)  c1 = Add(c, {step})  top = Sub(n, {top})
        c2 = Min(c1, top)  {gathered("lo", "c")}  {gathered("hi", "c2")}
        cf = {FLOAT} (c)  w = {weight}  {blend}"""


def nearest(places, times):
    return f"{counted(times)}  {places}  c = {INT} (p)  {gathered('y', 'c')}"


def fold(options="strides = [1, 2]", more="i2"):
    return f"""s = Shape <start = 2> (a)  m = Mul(s, i2)  n = Add(m, {more})
        size = Concat <axis = 0> (i1, n)  f = Col2Im <{options}> (a, size, frame)"""


def shrunk(mode, by):
    return f"""s = Shape(a)  ones3 = Concat <axis = 0> (i1, i1, {by})  size = Div(s, ones3)
        g = Unsqueeze(a, i2)  n = Gather(size, i2)  four = Concat <axis = 0> (i1, i4, i1, n)
        y = Resize <mode = "{mode}", antialias = 1> (g, , , four)"""


EXACT = {
    "the first cell in front": f"{FIRST}  y = {JOIN} (h, h, a)",
    "both end cells repeated": f"""{FIRST}  {LAST}  p = Tile(h, thrice)  q = Expand(t, thrice)
        b = {JOIN} (p, a, q)  y = Conv(b, k1)""",
    "the last cell by Gather": f"""g = Gather <axis = 2> (a, last)  t = Unsqueeze(g, i2)
        y = {JOIN} (a, t)""",
    "pre-emphasis": f"""{FIRST}  p = Slice(a, i1, end, i2)  q = Slice(a, i0, minus, i2)
        r = Mul(q, point5)  d = Sub(p, r)  y = {JOIN} (h, d)""",
    "first cells that read far ahead": f"""b = Conv <dilations = [4], pads = [0, 8]> (a, k1)
        h = Slice(b, i0, i2, i2)  y = {JOIN} (h, a)""",
    "unfold": unfold("s1"),
    "unfold with a stride": unfold("s3"),
    "unfold that starts late and ends early": unfold("s2", spare="s7", first="s3"),
    "unfold with dilated taps in front": unfold("s2", "tap_rows", "s5", "i0", "i2"),
    "every third cell": f"{LENGTH}  r = Range(s1, n, s3)  y = Gather <axis = 2> (a, r)",
    "linear Resize": linear(),
    "linear Resize with two weights": linear(
        blend="v = Sub(f1, w)  d = Mul(v, lo)  e = Mul(w, hi)  y = Add(e, d)"
    ),
    "asymmetric linear Resize": linear("p = Div(j, f4)", "s4"),
    "linear Resize by 3": linear(HALF_PIXEL.replace("q1, point5", "third, q1"), "s3"),
    "nearest Resize": nearest("p = Mul(j, point5)", "s2"),
    "nearest Resize by a quotient of lengths": nearest(
        f"nf = {FLOAT} (n)  mf = Mul(nf, f3)  by = Div(nf, mf)  q = Add(j, point5)  p = Mul(q, by)",
        "s3",
    ),
    "cells repeated by whole division": f"""{counted("s3")}  c = Div(r, s3)
        y = Gather <axis = 2> (a, c)""",
    "STFT": f"{SIGNAL}  y = STFT(m, s4, window)",
    "STFT without a window": f"""{SIGNAL}  u = Unsqueeze(m, i2)
        y = STFT <onesided = 0> (u, s3, , s8)""",
    "DFT along the channels": "u = Unsqueeze(a, i3)  y = DFT <onesided = 1> (u, , s1)",
    "GatherND along the channels": """t = Squeeze(a, i0)  u = Unsqueeze(spatial, i1)
        y = GatherND(t, u)""",
    "fold": f"{fold()}  y = Relu(f)",
    "fold with pads": f"{fold('strides = [1, 2], pads = [0, 2, 0, 1]', 'i0')}  y = Relu(f)",
    "fold over its envelope": f"""{fold()}  wide = Concat <axis = 0> (i1, s, i1)
        e = Expand(v4, wide)  t = Transpose <perm = [0, 2, 1]> (e)
        o = Col2Im <strides = [1, 2]> (t, size, frame)  y = Div(f, o)""",
    "a convolution of ones": f"""{ONES}  c = Conv <dilations = [3], pads = [4, 2]> (o, k1)
        y = Div(a, c)""",
    "padded ones": f"{ONES}  p = Pad(o, pads)  q = Pad(a, pads, f1)  y = Add(p, q)",
    "a transposed convolution over its envelope": """m = ReduceSum(a, i1)  s = Shape(m)
        o = Expand(f1, s)  e = ConvTranspose <strides = [2]> (o, kone)
        c = ConvTranspose <strides = [2]> (m, kone)  d = Div(c, e)  y = Slice(d, i1, back2, i2)""",
    "linear antialias": shrunk("linear", "i2"),
    "linear antialias by 3": shrunk("linear", "i3"),
    "cubic antialias": shrunk("cubic", "i2"),
    "a Resize to a skip's size": """p = MaxPool <kernel_shape = [3], strides = [3]> (a)
        s = Shape(a)  r = Resize <mode = "linear"> (p, , , s)  y = Add(r, a)""",
    "CastLike": "h = CastLike(s2, a)  y = Mul(a, h)",
    "MeanVarianceNormalization of channels": "y = MeanVarianceNormalization <axes = [1]> (a)",
}
NEAR_MISSES = {
    "the last cell in front": f"{LAST}  y = {JOIN} (t, a)",
    "the first cell behind": f"{FIRST}  y = {JOIN} (a, h)",
    "the second cell behind the first": f"h = Slice(a, back2, minus, i2)  y = {JOIN} (a, h)",
    "another tensor's last cell": f"b = Neg(a)  t = Slice(b, minus, end, i2)  y = {JOIN} (a, t)",
    "first cells in front of zeros": f"{FIRST}  {ONES}  y = {JOIN} (h, o)",
    "one channel's first cell": f"""{FIRST}  c = Slice(h, i0, i1, i1)  s = Shape(h)
        e = Expand(c, s)  y = {JOIN} (e, a)""",
    "uneven taps": unfold("s1", "uneven", "s9"),
    "frames from half the axis": f"""{LENGTH}  m = Div(n, s2)  r = Range(s0, m, s1)
        y = Gather <axis = 2> (a, r)""",
    "frames up to a fixed cell": f"""{LENGTH}  r = Range(s0, n, s1)  c = Min(r, s9)
        y = Gather <axis = 2> (a, c)""",
    "frames that count from the end": f"""{LENGTH}  r = Range(last, n, s1)
        y = Gather <axis = 2> (a, r)""",
    "a blend with the second neighbour": linear(step="s2"),
    "a blend that stops early": linear(top="s3"),
    "a blend by place": linear(weight="Identity(p)"),
    "a blend the wrong way": linear(blend="d = Sub(lo, hi)  e = Mul(d, w)  y = Add(lo, e)"),
    "a blend at another pitch": linear(HALF_PIXEL.replace("q1, point5", "third, q1")),
    "a blend without a clamp": linear(HALF_PIXEL.replace("Clip(q3, f0)", "Identity(q3)")),
    "nearest cells at another pitch": nearest("p = Mul(j, third)", "s2"),
    "ones times the length": f"""{ONES}  n = Gather(s, s2)  f = {FLOAT} (n)  e = Mul(o, f)
        c = Conv <pads = [1, 1]> (e, k1)  y = Div(a, c)""",
    "a convolution of ones, over its sum": f"""{ONES}  c = Conv <pads = [1, 1]> (o, k1)
        e = ReduceSum(c, i2)  d = Div(c, e)  y = Div(a, d)""",
    "positions over the length": f"{counted('s1')}  f = {FLOAT} (n)  p = Div(j, f)  y = Add(a, p)",
    "positions from the end": f"{counted('s1')}  p = Sub(n, r)  f = {FLOAT} (p)  y = Add(a, f)",
    "a sum from the end": "y = CumSum <reverse = 1> (a, s2)",
    "DFT along the axis": "u = Unsqueeze(a, i3)  y = DFT(u)",
}
RUNNING = {
    "a running sum": ("y = CumSum(a, s2)", "running sum", None),
    "positions": (f"{counted('s1')}  p = Sin(j)  y = Add(p, a)", "counts cells", None),
    "a running sum of ones": (f"{ONES}  p = CumSum(o, s2)  y = Div(a, p)", "counts cells", None),
    "a table cut to the length": (
        f"{ROWS}  n = Shape <start = 2> (a)  p = Slice(table, i0, n, i0)  y = Add(t, p)",
        "counts cells",
        30,
    ),
    "an embedding of positions": (
        f"{ROWS}  {counted('s1')}  from2 = Add(r, s2)  p = Gather(table, from2)  y = Add(t, p)",
        "counts cells",
        28,
    ),
}


def model_of(body):
    text = f"a = Conv <pads = [1, 1]> (x, k1)  {body}"
    model = parsed(text, [1, 4, "time"], opset=20, stored=STORED)
    run = session(model).run
    return model, lambda x: run(None, {"x": x})[0]


def noise(*size):
    return np.random.default_rng(0).normal(size=(1, 4, *size)).astype("float32")


def runs(run, length):
    try:
        return run(noise(length)).size > 0
    except (Fail, InvalidArgument, RuntimeException):
        return False


def measured_field(run, length, axis):
    """Raises each input cell in turn, and finds the widest span that a middle cell reads."""
    x = noise(length)
    whole, changes = run(x), []
    for cell in range(length):
        raised = x.copy()
        raised[0, :, cell] += [100, 300, 200, 700]
        changed = np.moveaxis(np.abs(run(raised) - whole) > 1e-3, axis, 0)
        changes.append(changed.reshape(len(changed), -1).any(1))
    columns = np.array(changes).T
    spans = map(np.flatnonzero, columns[len(columns) // 3 : 2 * len(columns) // 3])
    return max(cells[-1] - cells[0] + 1 for cells in spans)


@pytest.mark.parametrize("name", EXACT)
def test_an_idiom_has_its_true_field_sizes_and_tiles(name):
    model, run = model_of(EXACT[name])
    report = padtool.field(model)
    (axis,) = report.axes
    assert axis.blocked_by == []
    assert axis.field == measured_field(run, 60, axis.outputs[0].axis)
    assert all(runs(run, n) for n in range(1, 30) if n in axis.sizes)
    assert not any(runs(run, n) for n in range(6, 30) if n not in axis.sizes)
    stitches = 0
    for size, tile in itertools.product(range(48, 54), range(1, 32)):
        with contextlib.suppress(padtool.PadtoolError):
            tiles, x = report.tiles(size, tile), noise(size)
            whole = run(x)
            np.testing.assert_allclose(stitched(run, x, tiles, whole), whole, rtol=1e-4, atol=2e-5)
            stitches += 1
    assert stitches


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_gets_no_halo_and_no_stream(name):
    model, run = model_of(NEAR_MISSES[name])
    assert runs(run, 24)
    (axis,) = padtool.field(model).axes
    assert axis.blocked_by
    assert axis.halo is axis.tile_sizes is None
    with pytest.raises(padtool.PadtoolError) as refusal:
        padtool.stream(model, chunk=12)
    assert "proof" not in str(refusal.value)


@pytest.mark.parametrize("name", RUNNING)
def test_what_depends_on_the_cells_in_front_is_told_apart(name):
    body, words, most = RUNNING[name]
    model, run = model_of(body)
    (axis,) = padtool.field(model).axes
    (blocker,) = axis.blocked_by
    assert (blocker.name, words in blocker.reason) == ("y", True)
    assert (axis.sizes.min, axis.sizes.max) == (1, most)
    assert not most or (runs(run, most) and not runs(run, most + 1))


def test_a_dft_that_takes_the_axis_for_real_and_imaginary_parts_leaves_no_sizes():
    model, run = model_of("y = DFT(a)")
    assert [runs(run, length) for length in (2, 3)] == [True, False]
    assert padtool.field(model).axes[0].sizes is None


def test_a_nearest_resize_of_two_axes_in_one_gather():
    def cells(name, axis, times):
        return f"""{name}n = Gather(s, {axis})  {name}m = Mul({name}n, {times})
            {name}r = Range(s0, {name}m, s1)  {name} = Div({name}r, {times})"""

    body = f"""a = Conv <pads = [1, 1, 1, 1]> (x, k)  s = Shape(a)
        {cells("h", "s2", "s2")}  {cells("w", "s3", "s3")}  hu = Unsqueeze(h, i1)
        both = Max(hu, w)  size = Shape(both)  he = Expand(hu, size)  we = Expand(w, size)
        hc = Unsqueeze(he, i2)  wc = Unsqueeze(we, i2)  at = {JOIN} (hc, wc)
        t = Transpose <perm = [2, 3, 0, 1]> (a)  g = GatherND(t, at)
        y = Transpose <perm = [2, 3, 0, 1]> (g)"""
    assert_tiles_of_images(body, [(2, 1), (3, 1)])


def test_unfold_and_fold_of_two_axes():
    def frames(name, axis):
        return f"""{name}n = Gather(s, {axis})  {name}r = Range(s0, {name}n, s2)
            {name} = Add({name}r, rows)"""

    body = f"""s = Shape(x)  {frames("h", "s2")}  {frames("w", "s3")}  p = Pad(x, ones)
        g = Gather <axis = 2> (p, h)  e = Gather <axis = 4> (g, w)
        t = Transpose <perm = [0, 1, 2, 4, 3, 5]> (e)  r = Reshape(t, merged)
        m = Softmax <axis = 1> (r)  size = Gather(s, spatial)
        y = Col2Im <strides = [2, 2], pads = [1, 1, 1, 1]> (m, size, block)"""
    stored = {"rows": [[0], [1], [2]], "merged": [1, 36, -1], "block": [3, 3]}
    assert_tiles_of_images(body, [(1, 1), (1, 1)], stored)


def assert_tiles_of_images(body, scales, stored=None):
    model = parsed(body, [1, 4, "height", "width"], stored=STORED | (stored or {}))
    report, whole_run = padtool.field(model), session(model).run

    def run(x):
        return whole_run(None, {"x": x})[0]

    assert [axis.outputs[0].scale for axis in report.axes] == scales
    for size in itertools.product((23, 24), (27, 28)):
        x, tiles = noise(*size), report.tiles(size, 12)
        np.testing.assert_allclose(stitched(run, x, tiles, run(x)), run(x), atol=1e-5)


def _tflite_unfold(g, a):
    length = g("GATHER", g.shape(a), 1, table="Gather", to=("int32",))
    starts = g("RANGE", 0, g.add(length, -2, to=("int32",)), 2, to=("int32",))
    indices = g.add(g("EXPAND_DIMS", starts, 1, to=("int32",)), [0, 1, 2], to=("int32",))
    return g("SUM", g("GATHER", a, indices, table="Gather", axis=1), [2], table="Reducer")


def _tflite_first_cell(g, a):
    first = g("TILE", g("SLICE", a, [0, 0, 0, 0], [-1, 1, -1, -1]), [1, 2, 1, 1])
    return g("CONCATENATION", first, a, table="Concatenation", axis=1)


@pytest.mark.parametrize("build", [_tflite_unfold, _tflite_first_cell])
def test_tflite_has_the_idioms_too(build):
    case = TfliteCase(build)
    report, run = padtool.field(case.model(None)), case.runner(None)
    for size, tile in itertools.product((40, 41), (12, 13)):
        x = case.signal(size)
        whole = run(x)
        np.testing.assert_allclose(stitched(run, x, report.tiles(size, tile), whole), whole, 1e-5)
