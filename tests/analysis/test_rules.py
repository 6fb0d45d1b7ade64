"""Each operator's rule against the runtimes. `test_field_table.py` judges where its axes go."""

import contextlib
import itertools

import numpy as np
import pytest
from onnx import numpy_helper
from support import onnx_field_cases, tflite_field_cases
from support.judges import run_onnx
from support.onnx_text import parsed

import padtool
from padtool._core.lengths import Length
from padtool._formats import read_model

ONNX = onnx_field_cases.CASES
CASES = {
    **{f"onnx: {name}": case for name, case in ONNX.items()},
    **{f"tflite: {name}": case for name, case in tflite_field_cases.CASES.items()},
}


def analysed(model):
    content = model if isinstance(model, bytes) else model.SerializeToString()
    return read_model(content, None, {}).analysis


@pytest.mark.parametrize("name", CASES)
def test_the_shape_is_that_of_a_run(name):
    case = CASES[name]
    for length in (48, None) if case.can_be_dynamic else (48,):
        analysis = analysed(case.model(length))
        main = analysis.view.main
        given = analysis.values[main.inputs[0]].dims[case.axis]
        actual = case.runner(length)(case.signal(48)).shape
        for claim, n in zip(analysis.values[main.outputs[0]].shape or actual, actual, strict=True):
            if not isinstance(claim, Length):
                assert claim == n
            elif length is None and claim.variable is given.variable:
                assert claim.formula(48) == n


@pytest.mark.parametrize("name", [name for name, case in ONNX.items() if case.can_be_dynamic])
def test_each_length_that_meets_the_needs_runs(name):
    case = ONNX[name]
    sizes, run = padtool.field(case.model(None)).axes[0].sizes, case.runner(None)
    for length in [n for n in range(1, 14) if sizes and n in sizes]:
        run(case.signal(length))


DAMAGED = [
    np.zeros(0, "int64"),
    np.array(0),
    np.array([0, 0, 0]),
    np.array([[-7, 1 << 62]]),
    np.float32([np.nan]),
    np.array([True]),
]


@pytest.mark.parametrize("name", ONNX)
def test_a_damaged_operand_is_no_crash(name):
    case = ONNX[name]
    model = case.model(None if case.can_be_dynamic else 48)
    for stored, content in itertools.product(model.graph.initializer[-3:], DAMAGED):
        intact = stored.SerializeToString()
        stored.CopyFrom(numpy_helper.from_array(content, stored.name))
        for command in padtool.inspect, padtool.field:
            with contextlib.suppress(padtool.PadtoolError):
                command(model)
        stored.ParseFromString(intact)


@pytest.mark.parametrize(
    ("body", "order"),
    [
        ("y = Relu(x)", "kept"),
        ("y = Slice(x, i1, minus, i2)", "kept"),
        ("y = Slice(x, minus, far, i2, minus)", "reversed"),
        ("y = CumSum(x, two)", "combined"),
        ("y = Gather <axis = 2> (x, shuffled)", "moved"),
    ],
)
def test_a_route_tells_the_order_of_the_cells(body, order):
    stored = {"far": np.array([-99]), "two": np.array(2), "shuffled": np.array([2, 0, 1])}
    model, x = parsed(body, [1, 1, 6], stored=stored), np.float32([[[1, 2, 3, 4, 5, 6]]])
    y = run_onnx(model, {"x": x})[0].ravel()
    steps = set(np.diff(y))
    measured = "kept" if steps == {1} else "reversed" if steps == {-1} else "moved"
    assert order == (measured if set(y) <= set(x.ravel()) else "combined")
    analysis = analysed(model)
    assert analysis.routes(analysis.view.live[-1])[0][2].order == order


def test_a_tflite_reversal_says_that_it_reverses():
    case = tflite_field_cases.TfliteCase(lambda g, a: g("REVERSE_V2", a, [1]))
    analysis = analysed(case.model(8))
    routes = analysis.routes(analysis.view.live[-1])[0]
    assert [route.order for route in routes] == ["kept", "reversed", "kept", "kept"]


def test_an_operand_is_found_to_be_uniform_behind_any_number_of_operators():
    steps = "  ".join(f"u{n + 1} = Neg(u{n})" for n in range(2000))
    body = f"a = Conv(x, k1)  s = Shape(a)  u0 = Expand(step, s)  {steps}  y = Add(a, u2000)"
    model = parsed(body, [1, 4, "t"])
    (axis,) = padtool.field(model).axes
    assert (axis.field, axis.blocked_by) == (3, [])


def test_an_input_that_is_left_out_is_no_crash():
    model = parsed(
        "a = Conv(x, k1)  p = Pad(a, amounts)  y = Add(p, a)",
        [1, 4, 8],
        stored={"amounts": [0, 0, -1, 0, 0, 1]},
    )
    model.graph.node[1].input[0] = ""
    assert [site.drift for site in padtool.inspect(model).sites] == [(0,), None]
