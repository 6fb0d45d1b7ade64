"""The tracer's account of each cell, held against onnxruntime."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.judges import run_onnx
from support.onnx_models import model, node

from padtool._formats import read_model
from padtool._proof.cells import FIRST_FILL, NOTHING, TooSmall
from padtool._proof.trace import Tracer

FILL = 7.0
amounts = st.tuples(st.integers(0, 2), st.integers(0, 2))


def traced(built, length):
    """Computes the model's output on squares from its trace alone."""
    read = read_model(built.SerializeToString(), None, {})
    main, tracer = read.analysis.graph.roots[0], Tracer(read.analysis, read.content)
    line = tracer.trace(tracer.region(main.inputs[0], main.outputs[0]), (1, 1, length)).lines[2]
    reads = line.reads()[0]
    return np.where(reads == FIRST_FILL, FILL, np.where(reads == NOTHING, np.nan, reads**2)), line


@given(
    op=st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]),
    mode=st.sampled_from(["constant", "edge", "reflect", "wrap"]),
    length=st.integers(4, 12),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 2),
    in_front=amounts,
    pads=amounts,
    counts_pads=st.booleans(),
)
def test_a_pad_and_a_window(op, mode, length, stride, dilation, in_front, pads, counts_pads):
    weights = np.float32([1, 10, 100])
    options = {"kernel_shape": [3], "strides": [stride], "dilations": [dilation], "pads": pads}
    if op == "AveragePool":
        options["count_include_pad"] = int(counts_pads)
    nodes = [
        node("Pad", ["x", "amounts", "fill"], ["p"], mode=mode),
        node(op, ["p", "w"] if op.startswith("Conv") else ["p"], ["y"], **options),
    ]
    stored = {"amounts": [0, 0, in_front[0], 0, 0, in_front[1]], "fill": np.float32(FILL)}
    built = model(nodes, [1, 1, "n"], stored | {"w": weights.reshape(1, 1, 3)})
    try:
        taps, line = traced(built, length)
    except TooSmall:
        assume(False)
    if op == "MaxPool":
        found = np.nanmax(taps, 1)
    elif op == "AveragePool":
        found = np.nansum(taps, 1) / line.divisors
    else:
        found = np.nansum(taps * weights, 1)
    x = np.arange(length, dtype=np.float32).reshape(1, 1, -1) ** 2
    assert found == pytest.approx(run_onnx(built, {"x": x})[0].ravel(), rel=1e-5)
