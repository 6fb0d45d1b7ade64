"""Sizes behind lengths that a model computes, against onnxruntime and LiteRT at each length."""

import contextlib

import numpy as np
import pytest
from support.judges import assert_same, noise, run_onnx, run_tflite, session
from support.measured_fields import stitched
from support.onnx_text import parsed
from support.tflite_models import CHANNELS, add_window
from tflite_builder import Model, options

import padtool

LONGEST = 70
FRONT = "c = Conv <pads = [1, 1]> (x, k1)  s = Shape <start = 2> (c)  n = Squeeze(s)"
STORED = {
    **{f"n{n}": np.array(n) for n in range(8)},
    **{f"f{n}": np.float32(n) for n in range(8)},
    "back": np.array(-1),
    "fifth": np.float32(0.2),
    "i5": np.array([5]),
    "i10": np.array([10]),
    "i20": np.array([20]),
    "i21": np.array([21]),
    "i40": np.array([40]),
    "far": np.array([1 << 62]),
    "minus4": np.array([-4]),
    "none": np.zeros(5, "int64"),
    "fours": np.array([4, -1, 4]),
    "fives": np.array([4, -1, 5]),
    "row": np.array([1, 1, -1]),
    "table": noise((4, 41)),
    "k5": noise((4, 4, 5)),
    "flat": np.ones((4, 41), "float32"),
    "fifths": np.arange(300) // 5,
    "n20": np.array(20),
    **{f"n{n}": np.array([n]) for n in (159, 160, 441)},
    "f160": np.float32(160),
}
TO_FIVES = """f = Cast <to = 1> (s)  {}  up = Ceil(q)  i = Cast <to = 7> (up)  all = Mul(i, i5)
    e = Sub(all, s)  {}"""
PADDED = """p = Concat <axis = 0> (none, e)  a = Pad(c, p)  d = Conv <strides = [5]> (a, k5)
    u = ConvTranspose <strides = [5]> (d, k5)  y = Add(a, u)"""
AS_FLOATS = "g = Cast <to = 1> (r)  y = Add(c, g)"
ASSIGNED = """t = Transpose <perm = [2, 0, 1]> (c)  r = Range(n0, n, n1)  part = Slice(r, {0}, {1})
    at = Unsqueeze(part, i1)  new = Slice(t, {2}, {3})  y = ScatterND(t, at, new)"""
ZEROS = "z = ConstantOfShape(e)  y = Add(c, z)"
JOINED = "to = Concat <axis = 0> (i1, i4, e)  z = {}  y = Concat <axis = 2> (c, z)"
AT_20 = """is = Equal(n, n20)  y = If(is) <then_branch = a () => (float[] p) {{ p = {} }},
    else_branch = b () => (float[] q) {{ q = Identity(c) }}>"""
KNOWN = {
    "positions": f"r = Range(n0, n, n1)  {AS_FLOATS}",
    "positions backwards": f"r = Range(n, n0, back)  {AS_FLOATS}",
    "float positions": "f = Cast <to = 1> (n)  m = Add(f, f1)  g = Range(f1, m, f1)  y = Div(c, g)",
    "every third position": """r = Range(n0, n, n3)  g = Cast <to = 1> (r)
        h = Concat <axis = 0> (g, g, g)  w = Reshape(h, row)  y = Concat <axis = 1> (c, w)""",
    "table cut": "t = Slice(table, i0, s, i1)  y = Add(c, t)",
    "table cut at an offset": "e = Add(s, i2)  t = Slice(table, i2, e, i1)  y = Add(t, c)",
    "table cut in steps": """e = Mul(s, i2)  t = Slice(table, i0, e, i1, i2)  y = Add(t, c)""",
    "table cut from its end": "b = Neg(s)  t = Slice(table, b, far, i1)  y = Add(c, t)",
    "table cut about its middle": """b = Sub(i21, s)  e = Add(i20, s)  t = Slice(table, b, e, i1)
        h = Slice(c, i1, far, i2)  both = Concat <axis = 2> (c, h)  y = Add(both, t)""",
    "table looked up": "r = Range(n0, n, n1)  t = Gather <axis = 1> (table, r)  y = Add(c, t)",
    "table looked up at an offset": """r = Range(n0, n, n1)  m = Add(n2, r)
        t = Gather <axis = 1> (table, m)  y = Add(c, t)""",
    "table looked up by distance": """r = Range(n0, n, n1)  u = Unsqueeze(r, i1)  m = Sub(u, r)
        t = Gather <axis = 1> (table, m)  v = Unsqueeze(c, i3)  y = Add(v, t)""",
    "table looked up within bounds": """r = Range(n0, n, n1)  m = Clip(r, n0, n7)
        t = Gather <axis = 1> (table, m)  y = Add(c, t)""",
    "channels picked": """r = Range(f0, f4, f1)  q = Sqrt(r)  i = Cast <to = 7> (q)
        y = Gather <axis = 1> (c, i)""",
    "one cell picked": "y = Gather <axis = 2> (c, n5)",
    "ceil of a quotient": TO_FIVES.format("q = Div(f, f5)", PADDED),
    "ceil of a sum": TO_FIVES.format("l = Sub(f, f5)  o = Div(l, f5)  q = Add(f1, o)", PADDED),
    "floor of a quotient": """f = Cast <to = 1> (s)  q = Div(f, f3)  i = Cast <to = 7> (q)
        to = Concat <axis = 0> (i4, i, i3)  y = Reshape(c, to)""",
    "pad chosen by remainder": f"""m = Mod(s, i5)  is = Equal(m, i0)  rest = Sub(i5, m)
        e = Where(is, i0, rest)  {PADDED}""",
    "quotient rounded up by hand": f"""m = Mod(s, i5)  more = Greater(m, i0)  real = Less(i0, s)
        both = And(more, real)  one = Cast <to = 7> (both)  q = Div(s, i5)  up = Add(q, one)
        all = Mul(up, i5)  e = Sub(all, s)  {PADDED}""",
    "-1 in front": "h = Div(s, i5)  to = Concat <axis = 0> (minus, i4, h, i5)  y = Reshape(c, to)",
    "roll": """m = Mod(minus4, s)  a = Slice(c, i0, m, i2)  b = Slice(c, m, s, i2)
        r = Concat <axis = 2> (b, a)  z = Conv(c, k5)  w = Conv(r, k5)  y = Add(z, w)""",
    "assigned in front": ASSIGNED.format("i0", "minus4", "i0", "minus4"),
    "noise": "r = RandomNormalLike(c)  y = Add(c, r)",
    "zeros of a least length": f"e = Max(s, i10)  {ZEROS}",
    "padded up to a length that fails": """d = Sub(i21, s)  e = Max(d, i0)
        p = Concat <axis = 0> (none, e)  a = Pad(c, p)  y = Reshape(a, fives)""",
    "zeros of the greatest length": "b = Concat <axis = 0> (s, i10)  e = ReduceMax(b)  " + ZEROS,
    "a quotient that is negative at first": f"""d = Sub(s, i21)  q = Div(d, i2)  j = Add(q, i10)
        m = Mul(j, i2)  e = Add(m, i1)  {ZEROS}""",
    "a float that is negative at first": f"""f = Cast <to = 1> (s)  d = Sub(f, f7)  q = Div(d, f2)
        i = Cast <to = 7> (q)  j = Add(i, i4)  e = Mul(j, i2)  {ZEROS}""",
    "a cell that is counted from the end at first": "d = Sub(s, i20)  y = Gather <axis = 2> (c, d)",
    "cut to a longest length": "a = Slice(c, i0, i20, i2)  y = Conv(a, k5)",
    "cut past a short axis": """h = Div(s, i2)  e = Add(h, i10)  a = Slice(c, i0, e, i2)
        z = ConstantOfShape(e)  y = Add(a, z)""",
    "fewer zeros than cells": "e = Sub(s, i5)  " + JOINED.format("ConstantOfShape(to)"),
    "fewer ones than cells": "e = Sub(s, i5)  " + JOINED.format("Expand(f1, to)"),
    "filled up to a length": "e = Sub(i20, s)  " + JOINED.format("ConstantOfShape(to)"),
    "a fixed cell and the middle one": """h = Div(s, i2)  at = Concat <axis = 0> (i5, h)
        y = Gather <axis = 2> (c, at)""",
}
NOT_KNOWN = {
    "both cut to the table": """t = Slice(table, i0, s, i1)  e = Shape <start = 1> (t)
        h = Slice(c, i0, e, i2)  y = Add(h, t)""",
    "table looked up in floats": """f = Cast <to = 1> (n)  r = Range(f0, f, f1)  q = Sqrt(r)
        m = Mul(q, f7)  i = Cast <to = 7> (m)  t = Gather <axis = 1> (table, i)  y = Add(c, t)""",
    "ceil of a rounded product": TO_FIVES.format("q = Mul(f, fifth)", PADDED),
    "ceil of a quotient multiplied": TO_FIVES.format(
        "o = Div(f, f7)  l = Mul(o, f7)  q = Div(l, f5)", PADDED
    ),
    "reshape in a branch": """top = ReduceMax <keepdims = 0> (c)  is = Greater(top, f0)
        y = If(is) <then_branch = a () => (float[] p) { p = Reshape(c, fives) },
                    else_branch = b () => (float[] q) { q = Identity(c) }>""",
    "pad chosen by length": f"is = Less(s, i20)  e = Where(is, i1, i0)  {PADDED}",
    "counted up to a constant": "r = Range(n, n20, n1)  g = Cast <to = 1> (r)  y = Mul(g, f2)",
    "the length as an index": "t = GatherElements(v4, s)  y = Mul(c, t)",
    "many stored indices": "y = Gather <axis = 2> (c, fifths)",
    "fours only when short": "e = Min(s, i40)  a = Slice(c, i0, e, i2)  y = Reshape(a, fours)",
    "failing at one length": AT_20.format("Add(c, table)"),
}


def signal(body):
    return parsed(f"{FRONT}  {body}", [1, 4, "t"], stored=STORED)


def runs(runtime, shape):
    try:
        return all(y.size for y in runtime.run(None, {"x": noise(shape)}))
    except Exception:
        return False


@pytest.mark.parametrize("name", KNOWN)
def test_sizes_are_the_lengths_that_run(name):
    model = signal(KNOWN[name])
    runtime, (axis,) = session(model), padtool.field(model).axes
    # An axis of one cell is broadcast, and so runs by accident.
    lengths = [n for n in range(2, LONGEST) if (name, n) != ("table cut about its middle", 22)]
    assert [n for n in lengths if n in axis.sizes] == [
        n for n in lengths if runs(runtime, (1, 4, n))
    ]


@pytest.mark.parametrize("name", NOT_KNOWN)
def test_a_near_miss_gets_no_sizes(name):
    model = signal(NOT_KNOWN[name])
    (axis,) = padtool.field(model).axes
    assert axis.sizes is None
    with pytest.raises(padtool.PadtoolError, match=r"cannot tell which .* --multiple N"):
        padtool.fit(model)


def test_a_model_that_runs_at_no_length_is_called_invalid():
    model = signal("y = Gather <axis = 2> (c, n)")
    assert not runs(session(model), (1, 4, 8))
    assert padtool.field(model).axes[0].sizes is None
    with pytest.raises(padtool.PadtoolError, match=r"the model is invalid.*Gather 'y'"):
        padtool.fit(model)


def test_a_length_past_a_table_that_is_looked_up_is_refused():
    model = signal(KNOWN["table looked up"])
    assert not runs(session(model), (1, 4, 42))
    with pytest.raises(padtool.PadtoolError, match=r"Gather 't' .* works is --shape 1x4x41$"):
        padtool.field(model, shapes=(1, 4, 42))


ADDED = "u = ReduceSum(w)  y = Add(c, u)"
OTHERWISE_WHEN_SHORT = {
    "another branch": AT_20.format("Neg(c)"),
    "a fixed part of ones": f"o = Expand(f1, s)  w = Slice(o, i0, i20)  {ADDED}",
    "a count up to a constant": f"""r = Range(n, n20, n1)  g = Cast <to = 1> (r)
        w = Concat <axis = 0> (g, v4)  {ADDED}""",
    "cells up to a constant": f"""b = Concat <axis = 0> (s, i20)  e = ReduceMax(b)  d = Sub(e, s)
        w = Cast <to = 1> (d)  {ADDED}""",
}


@pytest.mark.parametrize("name", OTHERWISE_WHEN_SHORT)
def test_no_tile_is_so_short_that_the_model_does_otherwise(name):
    model, x = signal(OTHERWISE_WHEN_SHORT[name]), noise((1, 4, 60))
    runtime, report = session(model), padtool.field(model)

    def run(x):
        return runtime.run(None, {"x": x})[0]

    for tile in range(1, 30):
        with contextlib.suppress(padtool.PadtoolError):
            assert_same([stitched(run, x, report.tiles(60, tile), run(x))], [run(x)], 1e-5)


def test_a_difference_of_two_lengths_may_be_negative():
    body = """c = Conv <pads = [1, 1, 1, 1]> (x, k)  h = Shape <start = 2, end = 3> (c)
        w = Shape <start = 3> (c)  e = Sub(h, w)  z = ConstantOfShape(e)
        u = ReduceSum(z)  y = Add(c, u)"""
    model = parsed(body, [1, 4, "rows", "columns"])
    assert [runs(session(model), (1, 4, 5, w)) for w in (4, 6)] == [True, False]
    assert [axis.sizes for axis in padtool.field(model).axes] == [None, None]


def test_tiles_end_with_a_table_of_one_value():
    cut = "t = Slice(flat, i0, s, i1)"
    with pytest.raises(padtool.PadtoolError, match=r"the nearest that works is 41$"):
        padtool.field(signal(f"{cut}  y = Mul(c, t)")).tiles(60, 20)
    model = signal(f"{cut}  e = Shape <start = 1> (t)  y = Slice(c, i0, e, i2)")
    assert run_onnx(model, {"x": noise((1, 4, 60))})[0].shape == (1, 4, 41)
    assert padtool.field(model).axes[0].halo is None


def test_a_length_that_floats_round_wrongly_is_not_followed():
    model = signal(
        """m = Mul(s, n441)  f = Cast <to = 1> (m)  q = Div(f, f160)  up = Ceil(q)
        e = Cast <to = 7> (up)  l = Add(m, n159)  exact = Div(l, n160)
        a = ConstantOfShape(e)  b = ConstantOfShape(exact)  y = Add(a, b)"""
    )
    assert [runs(session(model), (1, 4, n)) for n in (121, 160_041)] == [True, False]
    assert padtool.field(model).axes[0].sizes is None


@pytest.mark.parametrize(
    "body",
    [
        "u = Unsqueeze(a, i3)  y = DFT <axis = 2> (u)",
        """r = Range(n0, n, n1)  g = Cast <to = 1> (r)  to = Shape(c)  e = Expand(g, to)
        top = ReduceMax(a, i2)  y = Concat <axis = 2> (top, e)""",
    ],
    ids=["a spectrum", "positions behind a summary"],
)
def test_fit_does_not_crop_what_is_only_as_long_as_the_input(body):
    model = signal(f"q5 = Reshape(c, fives)  back3 = Shape(c)  a = Reshape(q5, back3)  {body}")
    x = noise((1, 4, 12))
    whole = run_onnx(model, {"x": np.pad(x, [(0, 0), (0, 0), (0, 3)])})
    assert_same(run_onnx(padtool.fit(model).model, {"x": x}), whole)


IMAGES = {
    "product divided": """h = Div(rows, i2)  w = Div(columns, i3)  both = Mul(h, w)
        to = Concat <axis = 0> (i4, h, i2, w, i3)  cut = Reshape(c, to)  again = Div(both, h)
        back = Concat <axis = 0> (i4, h, again, minus)  y = Reshape(cut, back)""",
    "batch found by dividing": """h = Div(rows, i2)  w = Div(columns, i3)
        to = Concat <axis = 0> (i4, h, i2, w, i3)  cut = Reshape(c, to)  cells = Size(cut)
        area = Mul(rows, columns)  count = Div(cells, area)
        back = Concat <axis = 0> (count, rows, columns)  y = Reshape(cut, back)""",
    "batch found in floats": """h = Div(rows, i2)  w = Div(columns, i3)  both = Mul(h, w)
        to = Concat <axis = 0> (i4, h, i2, w, i3)  cut = Reshape(c, to)  area = Mul(rows, columns)
        a = Cast <to = 1> (area)  b = Cast <to = 1> (both)  q = Div(a, b)  six = Cast <to = 7> (q)
        back = Concat <axis = 0> (six, h, w, minus)  y = Reshape(cut, back)""",
    "flattened in two ways": """h = Div(rows, i2)  w = Div(columns, i3)
        to = Concat <axis = 0> (i4, h, i2, w, i3)  cut = Reshape(c, to)
        a = Flatten(cut)  b = Flatten <axis = 2> (c)  y = Add(a, b)""",
    "maps joined with their anchors": """d = Conv <strides = [2, 3]> (c, k)
        a = Flatten <axis = 2> (c)  b = Flatten <axis = 2> (d)  all = Concat <axis = 1> (a, b)
        p = Sigmoid(a)  q = Sigmoid(b)  other = Concat <axis = 1> (q, p)  both = Add(all, other)
        y = Slice(both, i0, i2, i0)""",
}


@pytest.mark.parametrize("name", IMAGES)
def test_sizes_of_an_image_are_those_that_run(name):
    front = """c = Conv <pads = [1, 1, 1, 1]> (x, k)  rows = Shape <start = 2, end = 3> (c)
        columns = Shape <start = 3> (c)"""
    model = parsed(f"{front}  {IMAGES[name]}", [1, 4, "h", "w"])
    runtime, (height, width) = session(model), padtool.field(model).axes
    for h, w in np.ndindex(13, 13):
        if h and w:
            assert runs(runtime, (1, 4, h, w)) == (h in height.sizes and w in width.sizes)


def test_a_fit_works_up_to_the_end_of_a_table():
    model = signal(
        """h = Div(s, i5)  to = Concat <axis = 0> (i4, h, i5)  a = Reshape(c, to)
        b = Flatten(a)  t = Slice(table, i0, s, i1)  u = Add(b, t)  y = Add(c, u)"""
    )
    result = padtool.fit(model)
    assert str(result.axes[0].sizes) == "multiples of 5, up to 40"
    for length in (1, 36, 40):
        x = noise((1, 4, length))
        (whole,) = run_onnx(model, {"x": np.pad(x, [(0, 0), (0, 0), (0, -length % 5)])})
        assert_same(run_onnx(result.model, {"x": x}), [whole[..., :length]])
    with pytest.raises(padtool.PadtoolError, match="at most 40"):
        padtool.fit(model, shapes=(1, 4, 41))
    with pytest.raises(padtool.PadtoolError, match=r"works is --shape 1x4x40$"):
        padtool.field(model, shapes=(1, 4, 43))
    assert padtool.verify(model, model).equal


@pytest.mark.parametrize("lookup", ["GATHER", "SLICE", "STRIDED_SLICE"])
def test_a_table_gives_a_longest_length_in_tflite(lookup):
    model = Model()
    graph = model.subgraph()
    free = [1, 1, None, CHANNELS]
    c = add_window(graph, "CONV_2D", graph.input("x", free), free, (1, 3), (1, 2), name="c")
    zero, one, two = (graph.constant(f"n{n}", n) for n in range(3))
    shape = graph.tensor("shape", [4], "int32")
    graph.operator("SHAPE", [c], shape, options=options("Shape", outType=2))
    length = graph.operator("GATHER", [shape, two], graph.tensor("length", [], "int32"))
    if lookup == "GATHER":
        bounds = [graph.operator("RANGE", [zero, length, one], graph.tensor("r", [None], "int32"))]
    else:
        ends, width = graph.tensor("ends", [2], "int32"), graph.constant("width", CHANNELS)
        graph.operator("PACK", [length, width], ends, options=options("Pack", valuesCount=2))
        bounds = [graph.constant("starts", [0, 0]), ends]
        bounds += [graph.constant("steps", [1, 1])] if lookup == "STRIDED_SLICE" else []
    table = graph.constant("table", noise((9, CHANNELS)), "float32")
    rows = graph.operator(lookup, [table, *bounds], graph.tensor("rows", [None, CHANNELS]))
    graph.output(graph.operator("ADD", [c, rows], graph.tensor("y", free)))
    content = model.pack()
    assert str(padtool.field(content).axes[-1].sizes) == "from 1 to 18"
    run_tflite(content, {"x": noise((1, 1, 18, CHANNELS))})
    with pytest.raises(RuntimeError):
        run_tflite(content, {"x": noise((1, 1, 19, CHANNELS))})
