"""What one run may cost, and what stops it."""

import numpy as np
import pytest
from onnx import parser
from support.judges import assert_same, noise, run_onnx
from support.tflite_cases import Case

import padtool
from padtool._formats import opened, read
from padtool._run import onnx_coverage
from padtool._run.executor import executor_for
from padtool._run.trace import Trace


def net(body, x="float[n]", stored=""):
    ports = f"({x} x) => (float[m] y) <{stored}>" if stored else f"({x} x) => (float[m] y)"
    return parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> net {ports} {{ {body} }}')


def counting(rounds, step="t = Add(s, x)"):
    body = f"(int64 i, bool go, float[n] s) => (bool go, float[n] t) {{ {step} }}"
    return net(f"y = Loop<body = round {body}>(count, , x)", stored=f"int64 count = {{{rounds}}}")


def stop_of(model, x, **settings):
    trace = Trace(**settings)
    with opened(model) as source:
        executor_for(read(source, {})).run({"x": x}, trace)
    return trace.stop


def test_a_loop_has_no_limit_of_its_own():
    assert padtool.run(counting(10_001), {"x": [1]})["y"].tolist() == [10_002]


def test_a_loop_without_operators_still_ends():
    model = counting(2**62)
    body = model.graph.node[0].attribute[0].g
    del body.node[:]
    body.output[1].name = "s"
    stop = stop_of(model, np.float32([1]), most_multiply_adds=1 << 24)
    assert stop.is_too_large and "16,777,216 multiply-adds" in stop.message


@pytest.mark.parametrize(("limit", "runs"), [(400**3, False), (2 * 400**3, True)])
def test_a_product_counts_its_multiply_adds(limit, runs):
    model = net("y = MatMul(x, x)", "float[n, n]")
    assert (stop_of(model, noise([400, 400]), most_multiply_adds=limit) is None) == runs


def test_a_resize_with_as_many_taps_as_cells():
    model = net(
        'y = Resize<mode = "linear", antialias = 1>(x, , , n)', "float[a, b]", "int64[2] n = {2, 3}"
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    feeds = {"x": noise([2, 500])}
    assert_same(list(padtool.run(model, feeds).values()), run_onnx(model, feeds), tolerance=1e-5)


def test_an_operand_too_many_is_not_written_to():
    x = np.float32([-1, 2])
    with pytest.raises(padtool.PadtoolError, match="cannot take 2 inputs"):
        padtool.run(*Case("ABS", [x, x]).built())


@pytest.mark.parametrize("bug", [AttributeError, KeyError, TypeError])
def test_a_bug_in_a_kernel_is_not_a_stop(bug, monkeypatch):
    def faulty(*_):
        raise bug

    monkeypatch.setitem(onnx_coverage.CORRECTIONS, "Relu", faulty)
    with pytest.raises(bug):
        padtool.run(net("y = Relu(x)"), {"x": [1]})
