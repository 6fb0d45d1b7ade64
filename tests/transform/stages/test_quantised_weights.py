"""Dense layers with integer weights, whole and in tiles, against LiteRT's reference kernels."""

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import TensorType
from support.judges import assert_same, run_tflite
from support.staged_runs import in_stages, least_budget
from tflite_builder import Model, options

import padtool

DEPTH = 32


def dense(rows, units, bits, is_per_channel, encoding):
    model, draw = Model(), np.random.default_rng(0)
    graph = model.subgraph()
    x, steps = graph.input("x", [rows, DEPTH], *encoding), draw.integers(-7, 8, units * DEPTH)
    if bits == 4:
        steps = (steps[::2] & 15) | (steps[1::2] << 4)
    scales = draw.uniform(0.01, 0.05, units if is_per_channel else 1)
    w = graph.constant("w", steps, "int8", scales)
    graph.table.tensors[w].shape = [units, DEPTH]
    graph.table.tensors[w].type = getattr(TensorType, f"INT{bits}")
    y = graph.tensor("y", [rows, units], *encoding)
    graph.output(
        graph.operator("FULLY_CONNECTED", [x, w, -1], y, options=options("FullyConnected"))
    )
    data = draw.normal(size=(rows, DEPTH)) * np.linspace(10, 30, rows)[:, None]
    return model.pack(), {"x": data.astype(encoding[0])}


@pytest.mark.parametrize("encoding", [("float32",), ("int8", 0.05)], ids=["hybrid", "int8"])
@pytest.mark.parametrize(("bits", "is_per_channel"), [(4, False), (4, True), (8, True)])
@pytest.mark.parametrize(("rows", "units"), [(1, 64), (48, 32)])
def test_whole_and_in_tiles(rows, units, bits, is_per_channel, encoding):
    model, feeds = dense(rows, units, bits, is_per_channel, encoding)
    expected = run_tflite(model, feeds)
    assert_same([padtool.run(model, feeds, runtime=True)["y"]], expected, 1e-5)
    outputs, report = in_stages(model, feeds, least_budget(model, feeds))
    assert_same(outputs, expected, 1e-5)
    (stage,) = report.to_dict()["stages"]
    assert stage["tile"][1] == units and (rows == 1 or stage["tiles"] > 1)
