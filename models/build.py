"""Builds the example models in this folder: python models/build.py. Weights are seeded noise."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import tflite_builder
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from tflite_builder import SAME, options

# The first layers of MobileNetV1 at width 0.25: name, kernel, stride, channels, depthwise.
STEM = [
    ("conv", 3, 2, 8, False),
    ("depthwise_1", 3, 1, 8, True),
    ("pointwise_1", 1, 1, 16, False),
    ("depthwise_2", 3, 2, 16, True),
    ("pointwise_2", 1, 1, 32, False),
]


def onnx_stem(height: int | str, width: int | str, *, separate_pads: bool = False) -> bytes:
    """With `separate_pads`, as Keras writes it: a Pad in front of each strided convolution."""
    rng = np.random.default_rng(0)
    nodes: list[NodeProto] = []
    stored = [numpy_helper.from_array(np.float32(n), name) for name, n in (("zero", 0), ("six", 6))]
    if separate_pads:
        stored.append(numpy_helper.from_array(np.array([0, 0, 0, 0, 0, 0, 1, 1]), "amounts"))

    def add(op: str, name: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    x, channels = "image", 3
    for name, kernel, stride, filters, depthwise in STEM:
        shape = filters, 1 if depthwise else channels, kernel, kernel
        weights = rng.normal(0, 0.4, shape).astype(np.float32)
        stored.append(numpy_helper.from_array(weights, f"{name}_weights"))
        padding: dict[str, object] = {"auto_pad": "SAME_UPPER"}
        if separate_pads and stride > 1:
            x, padding = add("Pad", f"{name}_pad", x, "amounts"), {}
        elif separate_pads:
            padding = {"pads": [kernel // 2] * 4}
        group = channels if depthwise else 1
        x = add("Conv", name, x, f"{name}_weights", strides=[stride] * 2, group=group, **padding)
        x, channels = add("Clip", f"{name}_relu6", x, "zero", "six"), filters
    pool = {"pads": [0, 0, 1, 1]} if separate_pads else {"auto_pad": "SAME_UPPER"}
    x = add("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], **pool)
    size = [n // 8 if isinstance(n, int) else f"{n}_out" for n in (height, width)]
    graph = helper.make_graph(
        nodes,
        "stem",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, height, width])],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, [1, channels, *size])],
        stored,
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def faulty_port() -> bytes:
    """The usual mistake: the first layer pads (1,1), where SAME pads (0,1)."""
    model = ModelProto.FromString(onnx_stem(224, 224))
    padding = next(each for each in model.graph.node[0].attribute if each.name == "auto_pad")
    padding.CopyFrom(helper.make_attribute("pads", [1, 1, 1, 1]))
    return bytes(model.SerializeToString())


def tflite_stem(size: int) -> bytes:
    rng = np.random.default_rng(0)
    model = tflite_builder.Model()
    graph = model.subgraph()
    encoding = "int8", 0.05, -20
    image = x = graph.input("image", [1, size, size, 3], *encoding)
    channels = 3
    for name, kernel, stride, filters, depthwise in STEM:
        shape = (1, kernel, kernel, filters) if depthwise else (filters, kernel, kernel, channels)
        scales = rng.uniform(0.002, 0.004, filters)
        values = rng.integers(-127, 128, shape)
        weights = graph.constant(f"{name}_weights", values, "int8", scales, 0, 3 * depthwise)
        values = rng.integers(-500, 500, filters)
        bias = graph.constant(f"{name}_bias", values, "int32", scales * encoding[1])
        size, channels = size // stride, filters
        common = {"padding": SAME, "strideH": stride, "strideW": stride}
        x = graph.operator(
            "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D",
            [x, weights, bias],
            graph.tensor(name, [1, size, size, channels], *encoding),
            options=options("DepthwiseConv2D", depthMultiplier=1, **common)
            if depthwise
            else options("Conv2D", **common),
        )
    x = graph.operator(
        "MAX_POOL_2D",
        [x],
        graph.tensor("pool", [1, size // 2, size // 2, channels], *encoding),
        options=options(
            "Pool2D", padding=SAME, strideH=2, strideW=2, filterHeight=3, filterWidth=3
        ),
    )
    graph.output(x)
    model.signature("serving_default", {"image": image}, {"features": x})
    return model.pack()


class _Layers:
    """Collects the nodes and weights of an ONNX model with one input and one output."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._nodes: list[NodeProto] = []
        self._stored: list[TensorProto] = []

    def add(self, op: str, name: str, *inputs: str, **attributes: object) -> str:
        self._nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weighted(
        self, op: str, name: str, x: str, shape: tuple[int, ...], **attributes: object
    ) -> str:
        channels = shape[op == "ConvTranspose"]
        spread = np.sqrt(channels / np.prod(shape))
        for role, size in (("weights", shape), ("bias", (channels,))):
            values = self._rng.normal(0, spread, size).astype(np.float32)
            self._stored.append(numpy_helper.from_array(values, f"{name}_{role}"))
        return self.add(op, name, x, f"{name}_weights", f"{name}_bias", **attributes)

    def normalised(self, name: str, x: str, channels: int) -> str:
        for role, value in (("scale", 1), ("bias", 0)):
            values = np.full(channels, value, np.float32)
            self._stored.append(numpy_helper.from_array(values, f"{name}_{role}"))
        return self.add("InstanceNormalization", name, x, f"{name}_scale", f"{name}_bias")

    def content(self, name: str, ports: dict[str, list[int | str]]) -> bytes:
        x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in ports.items())
        graph = helper.make_graph(self._nodes, name, [x], [y], self._stored)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        return bytes(model.SerializeToString())


def unet() -> bytes:
    """Three levels of four channels, for any height and width that 8 divides."""
    net, x, skips = _Layers(), "image", []

    def conv(name: str, x: str, channels: int) -> str:
        y = net.weighted("Conv", name, x, (4, channels, 3, 3), pads=[1] * 4)
        return net.add("Relu", f"{name}_relu", y)

    for level in (1, 2, 3):
        skips.append(conv(f"down_{level}", x, 3 if level == 1 else 4))
        x = net.add("MaxPool", f"pool_{level}", skips[-1], kernel_shape=[2, 2], strides=[2, 2])
    x = conv("bottom", x, 4)
    for level in (3, 2, 1):
        x = net.weighted("ConvTranspose", f"grow_{level}", x, (4, 4, 2, 2), strides=[2, 2])
        x = conv(f"up_{level}", net.add("Concat", f"join_{level}", x, skips.pop(), axis=1), 8)
    net.weighted("Conv", "mask", x, (1, 4, 1, 1))
    size: list[int | str] = ["height", "width"]
    return net.content("unet", {"image": [1, 3, *size], "mask": [1, 1, *size]})


def upscaler() -> bytes:
    """Doubles the height and width of an RGB image, by a residual block and a pixel shuffle."""
    net = _Layers()
    x = net.weighted("Conv", "head", "image", (8, 3, 3, 3), pads=[1] * 4)
    y = net.add("Relu", "body_relu", net.weighted("Conv", "body", x, (8, 8, 3, 3), pads=[1] * 4))
    x = net.weighted("Conv", "tail", net.add("Add", "join", x, y), (12, 8, 3, 3), pads=[1] * 4)
    net.add("Sigmoid", "large", net.add("DepthToSpace", "shuffle", x, blocksize=2))
    return net.content("upscaler", {"image": [1, 3, "height", "width"], "large": [1, 3, "h", "w"]})


def segmenter() -> bytes:
    """Scores three classes in a volume. Each InstanceNorm depends on all of it."""
    net, x = _Layers(), "volume"
    for level, channels in ((1, 1), (2, 8)):
        x = net.weighted("Conv", f"conv_{level}", x, (8, channels, 3, 3, 3), pads=[1] * 6)
        x = net.add("Relu", f"relu_{level}", net.normalised(f"norm_{level}", x, 8))
    net.weighted("Conv", "scores", x, (3, 8, 1, 1, 1))
    size: list[int | str] = ["depth", "height", "width"]
    return net.content("segmenter", {"volume": [1, 1, *size], "scores": [1, 3, *size]})


def vocoder() -> bytes:
    """From 8 channels to 16 samples a frame, with centred and dilated convolutions."""
    net = _Layers()
    x = net.weighted("Conv", "pre", "frames", (8, 8, 7), pads=[3, 3])
    for level in (1, 2):
        x = net.add("LeakyRelu", f"before_{level}", x)
        x = net.weighted("ConvTranspose", f"grow_{level}", x, (8, 8, 8), strides=[4], pads=[2, 2])
        y = net.add("LeakyRelu", f"inside_{level}", x)
        y = net.weighted("Conv", f"block_{level}", y, (8, 8, 3), dilations=[3], pads=[3, 3])
        x = net.add("Add", f"join_{level}", x, y)
    net.add("Tanh", "audio", net.weighted("Conv", "post", x, (1, 8, 7), pads=[3, 3]))
    return net.content("vocoder", {"frames": [1, 8, "time"], "audio": [1, 1, "samples"]})


def tagger() -> bytes:
    """Scores 5 classes for each second frame, in a batch of any size. It has a mean over time."""
    net = _Layers()
    x = net.weighted("Conv", "near", "frames", (8, 8, 5), pads=[2, 2])
    x = net.add("Sub", "centred", x, net.add("ReduceMean", "mean", x, axes=[2]))
    x = net.add("Relu", "active", x)
    x = net.add("MaxPool", "pool", x, kernel_shape=[3], strides=[2], pads=[1, 1])
    net.weighted("Conv", "scores", x, (5, 8, 3), pads=[1, 1])
    return net.content("tagger", {"frames": ["batch", 8, "time"], "scores": ["batch", 5, "steps"]})


def tflite_denoiser() -> bytes:
    """Three dilated SAME convolutions along a dynamic width."""
    rng = np.random.default_rng(0)
    model = tflite_builder.Model()
    graph, shape = model.subgraph(), [1, 1, None, 4]
    noisy = x = graph.input("noisy", shape)
    for name, dilation in (("near", 1), ("wide", 2), ("clean", 4)):
        weights = graph.constant(f"{name}_weights", rng.normal(0, 0.3, (4, 1, 3, 4)), "float32")
        bias = graph.constant(f"{name}_bias", rng.normal(0, 0.3, 4), "float32")
        table = options("Conv2D", padding=SAME, strideH=1, strideW=1, dilationWFactor=dilation)
        x = graph.operator("CONV_2D", [x, weights, bias], graph.tensor(name, shape), options=table)
    graph.output(x)
    model.signature("serving_default", {"noisy": noisy}, {"clean": x})
    return model.pack()


def tflite_matting() -> bytes:
    """A small U-Net as a converter leaves it: at one size, which its Resizes store."""
    rng = np.random.default_rng(0)
    model = tflite_builder.Model()
    graph = model.subgraph()

    def conv(name: str, x: int, inputs: int, outputs: int, length: int, stride: int = 1) -> int:
        filters = rng.normal(0, 0.2, (outputs, 3, 3, inputs))
        weights = graph.constant(f"{name}_weights", filters, "float32")
        bias = graph.constant(f"{name}_bias", rng.normal(0, 0.2, outputs), "float32")
        table = options("Conv2D", padding=SAME, strideH=stride, strideW=stride)
        result = graph.tensor(name, [1, length, length, outputs])
        return graph.operator("CONV_2D", [x, weights, bias], result, options=table)

    def resize(name: str, x: int, channels: int, length: int) -> int:
        size = graph.constant(f"{name}_size", [length, length])
        table = options("ResizeBilinear", halfPixelCenters=True)
        result = graph.tensor(name, [1, length, length, channels])
        return graph.operator("RESIZE_BILINEAR", [x, size], result, options=table)

    skip = conv("half", graph.input("image", [1, 256, 256, 3]), 3, 4, 128, stride=2)
    up = resize("up", conv("quarter", skip, 4, 4, 64, stride=2), 4, 128)
    joined = graph.tensor("joined", [1, 128, 128, 4])
    graph.operator("ADD", [skip, up], joined, options=options("Add"))
    graph.output(resize("matte", conv("head", joined, 4, 1, 128), 1, 256))
    return model.pack()


def main() -> None:
    examples = {
        "stem_same.onnx": onnx_stem(224, 224),
        "stem_dynamic.onnx": onnx_stem("height", "width"),
        "stem_pad_conv.onnx": onnx_stem(224, 224, separate_pads=True),
        "stem_same_int8.tflite": tflite_stem(96),
        "port.onnx": faulty_port(),
        "unet.onnx": unet(),
        "upscaler.onnx": upscaler(),
        "segmenter.onnx": segmenter(),
        "vocoder.onnx": vocoder(),
        "tagger.onnx": tagger(),
        "denoiser.tflite": tflite_denoiser(),
        "matting.tflite": tflite_matting(),
    }
    for name, content in examples.items():
        Path(__file__).with_name(name).write_bytes(content)


if __name__ == "__main__":
    main()
