"""Averages over a whole map, at a budget in which not even one channel fits."""

import pytest
from support.judges import assert_same, interpreter, run_tflite
from support.micro_nets import MicroNet, feeds_for
from tflite_builder import VALID

import padtool


@pytest.mark.parametrize("runtime", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
@pytest.mark.parametrize("operator", ["MEAN", "AVERAGE_POOL_2D"])
def test_an_average_is_gathered_over_all_tiles(operator, dtype, runtime):
    net = MicroNet(2, dtype)
    x = net.input(300, 201, 16)
    if operator == "MEAN":
        net.graph.output(net.mean(x))
    else:
        fields = {"filterHeight": 300, "filterWidth": 201, "strideH": 1, "strideW": 1}
        net.graph.output(net.op(operator, [x], (1, 1, 16), x, "Pool2D", padding=VALID, **fields))
    model = net.model.pack()
    feeds = feeds_for(interpreter(model).get_input_details())
    feeds["t0"] = (feeds["t0"] / 2 + range(-40, 40, 5)).astype(dtype)
    outputs = padtool.run(model, feeds, memory="128K", runtime=runtime)
    assert_same(list(outputs.values()), run_tflite(model, feeds), 1e-4)
