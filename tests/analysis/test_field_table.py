"""Every operator that `field` follows, against brute force in onnxruntime and LiteRT."""

import contextlib
import itertools

import numpy as np
import onnx
import pytest
from ai_edge_litert.schema_py_generated import BuiltinOperator
from onnxruntime.capi._pybind_state import get_all_operator_schema
from support import onnx_field_cases, tflite_field_cases
from support.judges import run_onnx
from support.measured_fields import stitched
from support.onnx_text import parsed
from tflite_builder import Model

import padtool
from padtool._formats import elementwise
from padtool._formats.onnx import operators as onnx_operators
from padtool._formats.onnx.operators import Attributes
from padtool._formats.tflite import operators as tflite_operators
from padtool._formats.tflite.file import File
from padtool._graph import operators as ops

CASES = {
    **{f"onnx: {name}": case for name, case in onnx_field_cases.CASES.items()},
    **{f"tflite: {name}": case for name, case in tflite_field_cases.CASES.items()},
}
BLOCKED = [name for name, case in CASES.items() if case.is_blocked]
TILED = [name for name in CASES if name not in BLOCKED]
WHOLE, TILE = 84, 48
"""Multiples of every grid in the table."""


def shortest_tiles(report):
    for tile in range(1, TILE):
        with contextlib.suppress(padtool.PadtoolError):
            return report.tiles(WHOLE, tile)
    return report.tiles(WHOLE, TILE)


@pytest.mark.parametrize("name", TILED)
def test_tiles_equal_the_whole_run(name):
    case = CASES[name]
    x = case.signal(WHOLE)
    whole = case.runner(WHOLE)(x)
    assert np.isfinite(whole).all()
    tolerance = 1e-5 * np.abs(whole).max() if whole.dtype.kind == "f" else 0
    for length in (TILE, None) if case.can_be_dynamic else (TILE,):
        report, run = padtool.field(case.model(length)), case.runner(length)
        assert report.axes[0].blocked_by == []
        tiles = report.tiles(WHOLE, TILE) if length else shortest_tiles(report)
        assert len(tiles) > 1
        y = stitched(run, x, tiles, whole.astype(float))
        np.testing.assert_allclose(y, whole, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", BLOCKED)
def test_what_blocks_is_named_and_no_overlap_would_do(name):
    case = CASES[name]
    length = None if case.can_be_dynamic else TILE
    (axis,) = padtool.field(case.model(length)).axes
    assert (axis.halo, [each.name for each in axis.blocked_by[:1]]) == (None, ["blocks"])
    assert has_seams(case, length, SHIFTS.get(name, 12))


@pytest.mark.parametrize(
    "name",
    [
        "onnx: Size",
        "onnx: a sum of ones",
        "onnx: the data repeated by the length",
        "tflite: a sum of ones",
    ],
)
def test_a_length_that_is_read_from_a_shape_blocks_where_the_file_fixes_it_too(name):
    (axis,) = padtool.field(CASES[name].model(TILE)).axes
    assert [each.name for each in axis.blocked_by] == ["blocks"]


SHIFTS = {
    "tflite: SPACE_TO_BATCH_ND with a bias for each phase": 11,
    "tflite: SPACE_TO_BATCH_ND with the phases mixed": 11,
}
"""The pair around a convolution has a grid of 1, which these break."""


def has_seams(case, length, shift):
    """Whether a tile differs from an earlier run even where it has 16 cells on each side."""
    run, x = case.runner(length), case.signal(WHOLE)
    size = length or WHOLE
    # The tile lacks the greatest cells.
    np.moveaxis(x, case.axis, 0)[2] *= 5
    parts = (x.take(cells, case.axis) for cells in (range(size), range(shift, shift + TILE)))
    first, tile = (np.moveaxis(run(part), case.axis, 0).astype(float) for part in parts)
    rate = max(round(2 * len(tile) / TILE), 1) / 2
    kept = np.arange(int(16 * rate), int((TILE - 16) * rate))
    return not np.allclose(tile[kept], first[kept + int(shift * rate)], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["onnx: Conv", "onnx: Resize of bytes", "tflite: MAX_POOL_2D"])
def test_the_search_for_seams_finds_none_where_tiles_are_exact(name):
    assert not has_seams(CASES[name], None, 12)


_SIDES = """a = Conv <pads = [1, 1, 1, 1]> (x, k)  s = Shape(a)
    h = Gather(s, i2)  w = Gather(s, i3)"""
_DIVIDED = "c = Cast <to = 1> (m)  y = Div(a, c)"


@pytest.mark.parametrize(
    ("body", "blocked"),
    [
        (f"m = Add(h, w)  {_DIVIDED}", [True, True]),
        (f"m = Max(h, w)  {_DIVIDED}", [True, True]),
        (f"p = Mul(h, w)  m = Div(p, i2)  {_DIVIDED}", [True, True]),
        (f"m = Mul(w, w)  {_DIVIDED}", [False, True]),
        ("o = Expand(step, s)  m = ReduceSum(o, i2)  y = Div(a, m)", [True, False]),
        ("g = Unsqueeze(a, i4)  e = Expand(g, h)  y = ReduceSum(e, i4)", [True, False]),
    ],
)
def test_a_length_blocks_its_own_axis_and_no_other(body, blocked):
    model = parsed(f"{_SIDES}  {body}", [1, 4, "h", "w"])
    x = np.random.default_rng(0).random((1, 4, 20, 20), "float32")
    whole, low, narrow = (
        run_onnx(model, {"x": np.ascontiguousarray(part)})[0][:, :, :6, :6]
        for part in (x[:, :, :18, :18], x[:, :, :, :18], x[:, :, :18])
    )
    assert [not np.allclose(each, whole) for each in (low, narrow)] == blocked
    assert [bool(axis.blocked_by) for axis in padtool.field(model).axes] == blocked


def test_a_flip_in_front_of_the_first_window_is_named():
    body = "[flip] f = Slice(x, minus, start, i2, minus)  y = Conv(f, k1)"
    model = parsed(body, [1, 4, "t"], stored={"start": np.array([-(1 << 62)])})
    (axis,) = padtool.field(model).axes
    assert ([each.name for each in axis.blocked_by], axis.sizes.min) == (["flip"], 3)


def test_a_pad_mirrors_only_what_its_crop_leaves():
    case = CASES["onnx: Pad, reflect, by -2, 3"]
    least, run = padtool.field(case.model(None)).axes[0].sizes.min, case.runner(None)
    assert run(case.signal(least)).shape == (1, 4, least + 1)
    with pytest.raises(Exception, match="reflect"):
        run(case.signal(least - 1))


def test_a_scale_for_each_cell_leaves_a_dynamic_axis_no_sizes_to_promise():
    body = "a = Conv(x, k1)  y = PRelu(a, v4)"
    model = parsed(body, [1, 4, "t"])
    with pytest.raises(Exception, match="broadcast"):
        run_onnx(model, {"x": np.ones((1, 4, 9), "float32")})
    assert padtool.field(model).axes[0].sizes is None


@pytest.mark.parametrize("length", [None, TILE])
def test_tiles_end_where_the_nearest_resize_of_bytes_starts_to_drift(length):
    def build(g, a):
        return tflite_field_cases.resize(g, a, "RESIZE_NEAREST_NEIGHBOR", 32, to=("uint8", 0.02))

    case = tflite_field_cases.TfliteCase(build)
    report, run = padtool.field(case.model(length)), case.runner(None)
    for size, is_exact in ((64, True), (66, False)):
        y = run(case.signal(size))
        assert np.array_equal(y, np.repeat(y[:, ::32], 32, 1)) == is_exact
    x = case.signal(64)
    whole = run(x).astype(float)
    assert np.array_equal(stitched(run, x, report.tiles(64, TILE), whole), whole)
    with pytest.raises(padtool.PadtoolError, match="only up to 64 cells"):
        report.tiles(66, TILE)


@pytest.mark.parametrize("times", range(4, 15))
def test_a_nearest_resize_blocks_at_the_ratios_at_which_onnxruntime_drifts(times):
    options = 'nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"'
    body = f"{onnx_field_cases.sized(times, 3)}  y = Resize <{options}> (a, , , r)"
    case = onnx_field_cases.OnnxCase(body)
    x = np.arange(1200, dtype="float32") + np.zeros((1, 4, 1), "float32")
    picks = np.diff(case.runner(None)(x)[0, 0, 2 * times : -2 * times]) > 0
    repeats = np.array_equal(picks[times:], picks[:-times])
    assert bool(padtool.field(case.model(TILE)).axes[0].halo) == repeats


def covered(cases):
    return set().union(*(case.operators() for case in cases.values()))


def is_followed(op):
    """An operator that is only listed blocks every axis, unless its attributes are to blame."""
    is_listed = isinstance(op, ops.ListedWindow) and op.reason.code == "unsupported_operator"
    return not is_listed and type(op) is not ops.Opaque


def test_each_onnx_operator_that_is_followed_has_a_case():
    schemas = (*onnx.defs.get_all_schemas_with_history(), *get_all_operator_schema())
    names = {f"{each.domain}.{each.name}".lstrip(".") for each in schemas} | set(elementwise.ONNX)
    followed = {
        name
        for name, opset in itertools.product(names, (6, 12, onnx.defs.onnx_opset_version()))
        if is_followed(onnx_operators.decode(name, Attributes([], None), opset, 1))
    }
    assert len(followed) > 150
    assert followed - covered(onnx_field_cases.CASES) == set()


def test_each_tflite_operator_that_is_followed_has_a_case():
    model, names = Model(), [name for name in vars(BuiltinOperator) if name.isupper()]
    graph = model.subgraph()
    for name in names:
        graph.operator(name, [graph.tensor("x", [1])], graph.tensor("y", [1]))
    (read,) = File(model.pack()).subgraphs
    followed = {
        name
        for name, operator in zip(names, read.operators, strict=True)
        if is_followed(tflite_operators.decode(operator, read.tensors))
    }
    assert len(followed) > 100
    # A composite calls a subgraph, and blocks every axis as IF does.
    assert followed - covered(tflite_field_cases.CASES) == {"STABLEHLO_COMPOSITE"}
