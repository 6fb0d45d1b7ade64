"""Masked TFLite models against LiteRT's reference kernels. Integers must agree bit for bit."""

import numpy as np
import pytest
from support import judges, tflite_field_cases
from support.mask_cases import masked
from support.masking import assert_fixed, assert_masks, noise
from support.tflite_models import CHANNELS, ENCODINGS, add_window
from tflite_builder import Model, options

import padtool

SIZES = [(13, 14), (1, 1), (2, 5), (7, 4), (12, 13), (6, 14), (11, 9), (3, 3), (8, 6)]
OPEN = [None, None, None, CHANNELS]


def built(dtype, add):
    model = Model()
    graph = model.subgraph()
    graph.output(add(graph, graph.input("x", OPEN, *ENCODINGS[dtype])))
    return model.pack()


def check(content, dtype):
    items = [{"x": noise((1, *size, CHANNELS), dtype)} for size in SIZES]
    for count in (1, 3):
        new = masked(content, shape := [count, *SIZES[0], CHANNELS])
        assert_fixed(new)
        batches = [({"x": shape}, items[at : at + count]) for at in range(0, len(items), count)]
        assert_masks(content, new, batches)


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"])
@pytest.mark.parametrize("strides", [(1, 1), (2, 3)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_same_windows(op, strides, dtype):
    check(
        built(dtype, lambda g, x: add_window(g, op, x, OPEN, (3, 4), strides, dtype=dtype)), dtype
    )


@pytest.mark.parametrize("op", ["MEAN", "SUM", "REDUCE_MAX"])
@pytest.mark.parametrize("axes", [[1, 2], [2]], ids=str)
@pytest.mark.parametrize("scale", [0.5, 0.037, 3.3])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_reductions(op, axes, scale, dtype):
    encoding = (dtype, scale, 3) if dtype == "int8" and op != "REDUCE_MAX" else ENCODINGS[dtype]

    def add(graph, x):
        inputs, y = [x, graph.constant("axes", axes)], graph.tensor("y", OPEN, *encoding)
        return graph.operator(op, inputs, y, options=options("Reducer", keepDims=True))

    check(built(dtype, add), dtype)


@pytest.mark.parametrize("op", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("flags", [{}, {"alignCorners": True}, {"halfPixelCenters": True}], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("factor", [None, 2, 3])
def test_resize_to_a_skips_size_or_by_a_factor(op, flags, dtype, factor):
    def add(graph, x):
        shape = graph.operator(
            "SHAPE", [x], graph.tensor("shape", [4], "int32"), options=options("Shape", outType=2)
        )
        inputs = [shape, graph.constant("axes", [1, 2])]
        size = graph.operator("GATHER", inputs, graph.tensor("size", [2], "int32"))
        if factor:
            inputs = [size, graph.constant("factor", [factor])]
            size = graph.operator("MUL", inputs, graph.tensor("more", [2], "int32"))
        else:
            x = add_window(graph, "MAX_POOL_2D", x, OPEN, (1, 1), (2, 3), dtype=dtype, name="small")
        table = options(op.title().replace("_", ""), **flags)
        y = graph.tensor("y", OPEN, *ENCODINGS[dtype])
        return graph.operator(op, [x, size], y, options=table)

    check(built(dtype, add), dtype)


def softmax_along_the_width(dtype):
    def add(graph, x):
        turned = graph.tensor("turned", [None, None, CHANNELS, None], *ENCODINGS[dtype])
        graph.operator("TRANSPOSE", [x, graph.constant("order", [0, 1, 3, 2])], turned)
        encoding = (dtype, 1 / 256, -128) if dtype == "int8" else (dtype,)
        y = graph.tensor("y", [None, None, CHANNELS, None], *encoding)
        return graph.operator("SOFTMAX", [turned], y, options=options("Softmax", beta=0.05))

    return built(dtype, add)


def test_a_softmax_is_masked_in_floats_and_refused_in_integers():
    check(softmax_along_the_width("float32"), "float32")
    with pytest.raises(padtool.PadtoolError, match=r"cannot mask SOFTMAX 'y'.*bit for bit"):
        padtool.mask(softmax_along_the_width("int8"), shapes=[1, 4, 4, CHANNELS])


def test_a_mean_over_many_cells_keeps_its_bits():
    def add(graph, x):
        inputs = [x, graph.constant("axes", [1, 2])]
        y = graph.tensor("y", [None, CHANNELS], "int8", 0.011, -3)
        return graph.operator("MEAN", inputs, y, options=options("Reducer"))

    content, shape = built("int8", add), [1, 150, 140, CHANNELS]
    sizes = np.random.default_rng(0).integers(1, 141, (40, 2))
    batches = [({"x": shape}, [{"x": noise((1, *size, CHANNELS), "int8")}]) for size in sizes]
    assert_masks(content, masked(content, shape), batches)


def test_zeros_in_the_padding_do_not_stop_a_floor_div_of_floats():
    def add(graph, x):
        y = graph.tensor("y", [None, None, None, CHANNELS])
        return graph.operator("FLOOR_DIV", [x, x], y)

    content, shape = built("float32", add), [1, 9, 8, CHANNELS]
    new, x = masked(content, shape), np.zeros(shape, "float32")
    x[:, :4, :5] = 3
    outputs = judges.run_tflite(new, {"x": x, "x_lengths": np.int32([[4, 5]])})
    assert np.array_equal(outputs[0], x / 3)


@pytest.mark.parametrize("name", ["RNN", "LSTM"])
def test_a_recurrent_layer_is_exact_from_a_fresh_state(name):
    case = tflite_field_cases.CASES[name]
    content, shape = case.model(None), case.signal(12).shape
    new = masked(content, shape)
    for length in (4, 9):
        assert_masks(content, new, [({"x": shape}, [{"x": case.signal(length)}])])


def test_the_shape_that_the_error_suggests_works():
    content = built(
        "int8", lambda g, x: add_window(g, "CONV_2D", x, OPEN, (3, 3), (2, 2), dtype="int8")
    )
    with pytest.raises(padtool.PadtoolError, match="as in --shape x=") as error:
        masked(content)
    assert_fixed(padtool.mask(content, shapes=str(error.value).rpartition("x=")[2]).model)
