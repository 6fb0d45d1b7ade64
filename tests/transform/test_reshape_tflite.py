"""`reshape` on TFLite, and the commands to which it opens a file of a fixed size."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from support.judges import assert_same, interpreter, noise, run_tflite
from support.micro_nets import MicroNet
from support.tflite_models import ENCODINGS, add_window
from tflite_builder import VALID, Model, options

import padtool


class Net:
    def __init__(self, size, dtype):
        self.model, self.dtype = Model(), dtype
        self.graph = self.model.subgraph()
        self.x = self.graph.input("x", [*size, 2], *ENCODINGS[dtype])
        # What `add_window` gives its outputs.
        self.encoding = (dtype,) if dtype == "float32" else (dtype, 64, ENCODINGS[dtype][2])

    def name(self):
        return f"t{len(self.graph.table.tensors)}"

    def window(self, op, x, size, kernel=(3, 3), strides=(1, 1), **keywords):
        keywords |= {"dtype": self.dtype, "name": self.name()}
        return add_window(self.graph, op, x, [*size, 2], kernel, strides, **keywords)

    def op(self, name, inputs, shape, table=None):
        inputs = [i if isinstance(i, int) else self.graph.constant(self.name(), i) for i in inputs]
        output = self.graph.tensor(self.name(), shape, *self.encoding)
        return self.graph.operator(name, inputs, output, options=table)

    def join(self, a, b, size):
        return self.op("CONCATENATION", [a, b], [*size, 4], options("Concatenation", axis=3))


def down(net, n, h, w):
    a = net.window("CONV_2D", net.x, (n, h, w))
    return a, net.window("CONV_2D", a, (n, -(-h // 2), -(-w // 2)), strides=(2, 2))


def skip(net, n, h, w):
    a, d = down(net, n, h, w)
    return net.join(a, last_resize(net, n, h, w, d), (n, h, w))


def last_resize(net, n, h, w, d=None):
    d = down(net, n, h, w)[1] if d is None else d
    return net.op(
        "RESIZE_NEAREST_NEIGHBOR", [d, [h, w]], [n, h, w, 2], options("ResizeNearestNeighbor")
    )


def transposed(net, n, h, w):
    a, d = down(net, n, h, w)
    return net.join(a, net.window("TRANSPOSE_CONV", d, (n, h, w), strides=(2, 2)), (n, h, w))


def heads(net, n, h, w):
    a, d = down(net, n, h, w)
    first = net.op("RESHAPE", [a, [n, h * w, 2]], [n, h * w, 2])
    shape = [n, h * w // 4, 2]
    second = net.op("RESHAPE", [d], shape, options("Reshape", newShape=shape))
    return net.op(
        "CONCATENATION", [first, second], [n, h * w * 5 // 4, 2], options("Concatenation", axis=1)
    )


def options_only(net, n, h, w):
    flat = net.op("RESHAPE", [down(net, n, h, w)[0], [n, h * w, 2]], [n, h * w, 2])
    return net.op("RESHAPE", [flat], [n, h, w, 2], options("Reshape", newShape=[n, h, w, 2]))


def crops(net, n, h, w):
    a, size = net.window("CONV_2D", net.x, (n, h, w)), (n, h - 2, w - 2)
    b = net.window("CONV_2D", a, size, padding=VALID)
    plain = net.op("SLICE", [a, [0, 1, 1, 0], [*size, 2]], [*size, 2])
    bounds = [0, 2, 2, 0], [n, h, w, 2], [1] * 4
    strided = net.op("STRIDED_SLICE", [a, *bounds], [*size, 2], options("StridedSlice"))
    return net.op(
        "CONCATENATION", [b, plain, strided], [*size, 6], options("Concatenation", axis=3)
    )


def dilated(net, n, h, w):
    a, (p, q) = net.window("CONV_2D", net.x, (n, h, w)), (-h % 3, -w % 3)
    rows, columns = (h + p) // 3, (w + q) // 3
    pads = [[3, 3 + p], [3, 3 + q]]
    blocks = net.op("SPACE_TO_BATCH_ND", [a, [3, 3], pads], [9 * n, rows + 2, columns + 2, 2])
    c = net.window("CONV_2D", blocks, (9 * n, rows, columns), padding=VALID)
    return net.op("BATCH_TO_SPACE_ND", [c, [3, 3], [[0, p], [0, q]]], [n, h, w, 2])


def pooled(net, n, h, w):
    p = net.window("MAX_POOL_2D", net.x, (n, 1, 1), (h, w), (h, w), padding=VALID)
    net.encoding = ENCODINGS[net.dtype]
    return net.op("RESHAPE", [p, [-1, 2]], [n, 2])


def dense(net, n, h, w):
    weights = net.graph.constant("weights", noise((3, h * w * 2)), "float32")
    return net.op("FULLY_CONNECTED", [net.x, weights], [n, 3], options("FullyConnected"))


def build(layers, size, dtype="float32"):
    net = Net(size, dtype)
    net.graph.output(layers(net, *size))
    return net.model.pack()


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    "layers", [skip, last_resize, transposed, heads, options_only, crops, dilated, pooled]
)
def test_stored_sizes_follow_the_input(layers, dtype):
    model = build(layers, (1, 8, 12), dtype)
    freed = padtool.reshape(model, "N,H,W,2").model
    for size in (1, 12, 8), (3, 22, 10):
        x, wanted = {"x": noise((*size, 2), dtype)}, build(layers, size, dtype)
        fixed = padtool.reshape(model, (*size, 2)).model
        for resolver in OpResolverType.BUILTIN_REF, OpResolverType.AUTO:
            # XNNPACK rounds otherwise, and leaves out operators whose size is computed.
            for new in (fixed, freed) if dtype == "float32" or resolver.name != "AUTO" else [fixed]:
                assert_same(run_tflite(new, x, resolver), run_tflite(wanted, x, resolver), 1e-5)
        # TFLite Micro takes the file's word for each shape.
        runtime = interpreter(fixed)
        stored = [list(each["shape"]) for each in runtime.get_tensor_details()]
        runtime.allocate_tensors()
        found = [list(each["shape"]) for each in runtime.get_tensor_details()]
        assert stored == found[: len(stored)]


@pytest.mark.parametrize("layers", [skip, transposed])
@pytest.mark.parametrize("size", [(1, 7, 11), (1, 13, 18)])
def test_a_skip_decides_an_odd_size(layers, size):
    x = {"x": noise((*size, 2))}
    for shape in (*size, 2), "1,H,W,2":
        reshaped = padtool.reshape(build(layers, (1, 8, 12)), shape).model
        assert_same(run_tflite(reshaped, x), run_tflite(build(layers, size), x), 1e-5)


@pytest.mark.parametrize("shape", ["1x16x12x2", "1x12x8x2", "1,H,W,2"])
def test_a_dense_layer_does_not_turn_cells_into_a_batch(shape):
    with pytest.raises(padtool.PadtoolError, match=r"FULLY_CONNECTED.*'weights'"):
        padtool.reshape(build(dense, (1, 8, 12)), shape)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("layers", [skip, last_resize, transposed, crops])
class TestAFreedFile:
    def test_can_be_masked(self, layers, dtype):
        freed = padtool.reshape(build(layers, (1, 8, 12), dtype), "1,H,W,2").model
        masked = padtool.mask(freed, shapes="1x16x20x2")
        x = noise((1, 16, 20, 2), dtype)
        feeds = {"x": x, masked.inputs[0].lengths: np.int32([[10, 14]])}
        (wanted,) = run_tflite(build(layers, (1, 10, 14), dtype), {"x": x[:, :10, :14]})
        found = run_tflite(masked.model, feeds)[0]
        assert_same([found[:, : wanted.shape[1], : wanted.shape[2]]], [wanted], 1e-5)

    def test_can_be_streamed(self, layers, dtype):
        freed = padtool.reshape(build(layers, (1, 8, 12), dtype), "1,T,6,2").model
        streamer = padtool.Streamer(padtool.stream(freed, 4, multiple=2).model, runtime=True)
        x = noise((1, 22, 6, 2), dtype)
        parts = [*streamer.push({"x": x}).values(), *streamer.finish().values()]
        wanted = run_tflite(build(layers, (1, 22, 6), dtype), {"x": x})
        assert_same([np.concatenate(parts, 1)], wanted, 1e-5)

    def test_can_be_tiled(self, layers, dtype):
        freed = padtool.reshape(build(layers, (1, 8, 12), dtype), "1,H,W,2").model
        x = noise((1, 40, 44, 2), dtype)
        (wanted,) = run_tflite(build(layers, (1, 40, 44), dtype), {"x": x})
        found = np.zeros_like(wanted)
        for tile in padtool.field(freed).tiles((40, 44), (24, 24)):
            found[tile.write] = run_tflite(freed, {"x": x[tile.read]})[0][tile.keep]
        assert_same([found], [wanted], 1e-5)


def mediapipe_upsampling(net, n, h, w):
    weights = net.graph.constant("weights", noise((2, 2, 2, 2)), "float32")
    inputs = [net.x, weights, net.graph.constant("bias", [1, 2], "float32")]
    same_by_two = np.int32([1, 2, 2]).tobytes()
    y = net.graph.tensor("y", [n, 2 * h, 2 * w, 2])
    return net.graph.operator("Convolution2DTransposeBias", inputs, y, options=same_by_two)


def test_the_transposed_convolution_of_mediapipe_follows_its_input():
    old, new = (build(mediapipe_upsampling, size) for size in ((1, 8, 12), (1, 14, 6)))
    x = {"x": noise((1, 14, 6, 2))}
    reshaped = padtool.reshape(old, "1x14x6x2").model
    # Of LiteRT's kernels, only XNNPACK has it.
    assert_same(*(run_tflite(each, x, OpResolverType.AUTO) for each in (reshaped, new)))
    with pytest.raises(padtool.PadtoolError, match="nearby that works is --shape 1x14x6x2"):
        padtool.reshape(old, "1x13x6x2")


def averaged(dtype, rows, columns):
    net = MicroNet(0, dtype)
    x = net.input(rows, columns, 64)
    fields = {"filterHeight": rows, "filterWidth": columns, "strideH": 1, "strideW": 1}
    pool = net.op("AVERAGE_POOL_2D", [x], (1, 1, 64), x, "Pool2D", padding=VALID, **fields)
    net.graph.output(net.op("RESHAPE", [pool, [-1, 64]], (64,), x))
    return net.model.pack()


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_quantised_global_pool_keeps_its_rounding_at_any_size(dtype):
    freed = padtool.reshape(averaged(dtype, 5, 6), "1,H,W,64").model
    masked = padtool.mask(freed, shapes="1x8x9x64").model
    # Few cells give many ties, on both sides of zero.
    for size in (1, 2), (2, 2), (3, 3), (8, 7):
        x = noise((1, *size, 64), dtype)
        wanted = run_tflite(averaged(dtype, *size), {"t0": x})
        assert_same(run_tflite(freed, {"t0": x}), wanted)
        padded = noise((1, 8, 9, 64), dtype, seed=1)
        padded[:, : size[0], : size[1]] = x
        feeds = {"t0": padded, "t0_lengths": np.array([size], "int32")}
        assert_same(run_tflite(masked, feeds), wanted)


def test_a_map_of_one_class_is_proved_by_its_scores():
    def classes(net, n, h, w):
        bounded = net.op("TANH", [skip(net, n, h, w)], [n, h, w, 4])
        lead = net.graph.constant("lead", [0, 9, 0, 0], "float32")
        scores = net.op("ADD", [bounded, lead], [n, h, w, 4], options("Add"))
        net.encoding = ("int32",)
        return net.op("ARG_MAX", [scores, [3]], [n, h, w], options("ArgMax", outputType=2))

    freed = padtool.reshape(build(classes, (1, 8, 12)), "1,H,W,2").model
    assert_same(run_tflite(freed, {"x": noise((1, 7, 10, 2))}), [np.ones((1, 7, 10), "int32")])
