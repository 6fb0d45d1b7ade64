"""Seeded random CNNs for a microcontroller, with every shape stored, as TFLite Micro needs."""

import math
from random import Random

import numpy as np
from tflite_builder import SAME, VALID, Model, options

_STEP = {"int8": 0.04, "int16": 0.0002}
"""A scale at which numbers of about 1 seldom saturate."""


class MicroNet:
    """Each layer takes a tensor's index, and gives that of its output."""

    def __init__(self, seed, dtype="int8", batch=1):
        self.random, self.dtype, self.model, self.batch = Random(seed), dtype, Model(), batch
        self._numbers = np.random.default_rng(seed)
        self.graph = self.model.subgraph()
        self.shapes, self._encodings = {}, {}

    def tensor(self, shape, like=None, encoding=None):
        """`shape` leaves out the batch."""
        if not encoding and like is None and self.dtype in _STEP:
            zero_point = self.random.randint(-20, 20) if self.dtype == "int8" else 0
            encoding = self.dtype, _STEP[self.dtype] * self.random.uniform(0.8, 1.2), zero_point
        encoding = encoding or self._encodings.get(like, ("float32",))
        index = self.graph.tensor(f"t{len(self.shapes)}", [self.batch, *shape], *encoding)
        self.shapes[index], self._encodings[index] = tuple(shape), encoding
        return index

    def input(self, *shape, encoding=None):
        self.graph.table.inputs.append(self.tensor(shape, encoding=encoding))
        return self.graph.table.inputs[-1]

    def op(self, name, inputs, shape, like=None, table=None, **fields):
        inputs = [x if isinstance(x, int) else self._stored(x) for x in inputs]
        y = self.tensor(shape, like)
        return self.graph.operator(name, inputs, y, options=table and options(table, **fields))

    def _stored(self, values, *encoding):
        return self.graph.constant(f"c{len(self.graph.table.tensors)}", values, *encoding)

    def _like(self, x, numbers):
        """Stores real numbers with the encoding of a tensor."""
        dtype, *quantisation = self._encodings[x]
        steps = np.divide(numbers, quantisation[0]) + quantisation[1] if quantisation else numbers
        return self._stored(steps, dtype, *quantisation)

    def _weights(self, x, shape, axis):
        channels = shape[axis]
        spread = (channels / math.prod(shape)) ** 0.5
        w, bias = self._numbers.normal(size=shape), self._numbers.normal(0, 0.2, channels)
        if self.dtype == "float32":
            return self._stored(w * spread, "float32"), self._stored(bias, "float32")
        scales = spread / 40 * self._numbers.uniform(0.8, 1.2, channels)
        steps, wide = scales * self._encodings[x][1], "int32" if self.dtype == "int8" else "int64"
        weights = self._stored((w * 40).clip(-127, 127), "int8", scales, 0, axis)
        return weights, self._stored(bias / steps, wide, steps)

    def _slid(self, x, kernel, strides, dilations, is_same):
        """Gives a window's options and output size. It is SAME if VALID would not fit."""
        axes = list(zip(self.shapes[x], kernel, strides, dilations, strict=False))
        is_same = is_same or any(n <= (k - 1) * d + 1 for n, k, _, d in axes)
        size = [len(range(0, n if is_same else n - (k - 1) * d, s)) for n, k, s, d in axes]
        return {
            "padding": SAME if is_same else VALID,
            "strideH": strides[0],
            "strideW": strides[1],
        }, size

    def conv(self, x, channels=None, kernel=(1, 1), strides=(1, 1), is_same=True, dilations=(1, 1)):
        """Without `channels` it is depthwise."""
        fields, size = self._slid(x, kernel, strides, dilations, is_same)
        fields |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
        fields["fusedActivationFunction"], depth = self.random.choice([0, 0, 1]), self.shapes[x][2]
        if channels:
            operands = x, *self._weights(x, (channels, *kernel, depth), 0)
            return self.op("CONV_2D", operands, (*size, channels), table="Conv2D", **fields)
        operands, fields["depthMultiplier"] = (x, *self._weights(x, (1, *kernel, depth), 3)), 1
        return self.op(
            "DEPTHWISE_CONV_2D", operands, (*size, depth), table="DepthwiseConv2D", **fields
        )

    def pool(self, x, name, kernel, strides, is_same=True):
        fields, size = self._slid(x, kernel, strides, (1, 1), is_same)
        fields |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
        return self.op(name, [x], (*size, self.shapes[x][2]), x, "Pool2D", **fields)

    def pad(self, x, rows, columns, name="PAD", channels=(0, 0)):
        amounts = [rows, columns, channels]
        shape = [n + sum(pair) for n, pair in zip(self.shapes[x], amounts, strict=True)]
        operands = [x, [(0, 0), *amounts], *([self._like(x, [-1.0])] if name == "PADV2" else [])]
        if name == "MIRROR_PAD":
            return self.op(name, operands, shape, x, "MirrorPad", mode=self.random.randrange(2))
        return self.op(name, operands, shape, x)

    def add(self, x, y, name="ADD"):
        return self.op(name, [x, y], self.shapes[x], table=name.title())

    def mean(self, x):
        return self.op(
            "MEAN", [x, [1, 2]], (1, 1, self.shapes[x][2]), table="Reducer", keepDims=True
        )

    def _geometry(self):
        pick = self.random.choice
        kernel = pick([(3, 3)] * 4 + [(1, 1), (2, 2), (5, 5), (1, 3), (4, 3)])
        return (
            kernel,
            pick([(1, 1), (1, 1), (2, 2), (2, 2), (2, 1), (1, 2), (3, 3)]),
            pick([1, 1, 0]),
        )

    def _channels(self):
        return self.random.choice([4, 8, 11, 16, 24])

    def any_conv(self, x):
        kernel, strides, is_same = self._geometry()
        dilations = (2, 2) if strides == (1, 1) and self.random.random() < 0.3 else (1, 1)
        channels = self.random.choice([None, self._channels()])
        return self.conv(x, channels, kernel, strides, is_same, dilations)

    def any_pool(self, x):
        return self.pool(
            x, self.random.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"]), *self._geometry()
        )

    def padded(self, x):
        pick, (kernel, strides, _) = self.random.choice, self._geometry()
        pairs = [(1, 1), (1, 1), (0, 1), (1, 0), (2, 2), (0, 3)]
        can_mirror = min(self.shapes[x][:2]) > 3 and self.dtype != "int16"
        name = pick(["PAD"] * 4 + ["PADV2"] + ["MIRROR_PAD"] * can_mirror)
        x = self.pad(x, pick(pairs), pick(pairs), name)
        if self.random.random() < 0.25:
            return self.pool(x, pick(["MAX_POOL_2D", "AVERAGE_POOL_2D"]), kernel, strides, False)
        return self.conv(x, pick([None, self._channels()]), kernel, strides, pick([0, 0, 0, 1]))

    def bottleneck(self, x):
        y = self.conv(x, 3 * self._channels())
        if self.random.random() < 0.5:
            y = self.conv(self.pad(y, (1, 1), (1, 1)), None, (3, 3), is_same=False)
        else:
            y = self.conv(y, None, self.random.choice([(3, 3), (5, 5)]))
        return self.add(x, self.conv(y, self.shapes[x][2]))

    def shortcut(self, x):
        """Halves the size along two branches. The second pads its channels, as BlazeFace does."""
        channels = self.shapes[x][2] + 4
        y = self.conv(self.conv(x, channels, (3, 3), (2, 2)), channels, (3, 3))
        if self.random.random() < 0.5:
            return self.add(self.conv(x, channels, (1, 1), (2, 2)), y)
        pooled = self.pool(x, "MAX_POOL_2D", (2, 2), (2, 2))
        return self.add(y, self.pad(pooled, (0, 0), (0, 0), channels=(0, 4)))

    def fire(self, x):
        parts = [self.pool(x, "MAX_POOL_2D", (3, 3), (1, 1)), x]
        shape = *self.shapes[x][:2], 2 * self.shapes[x][2]
        return self.conv(self.op("CONCATENATION", parts, shape, x, "Concatenation", axis=3), 8)

    def gated(self, x):
        if self.random.random() < 0.5:
            return self.add(x, self.conv(self.mean(x), self.shapes[x][2]), "MUL")
        rows, _, channels = self.shapes[x]
        return self.add(x, self._like(x, self._numbers.normal(size=(1, rows, 1, channels)) / 2))

    def activated(self, x):
        name = self.random.choice(["RELU", "LEAKY_RELU"])
        fields = {"table": "LeakyRelu", "alpha": 0.1} if name == "LEAKY_RELU" else {}
        return self.op(name, [x], self.shapes[x], **fields)

    def upsampled(self, x):
        rows, columns, channels = self.shapes[x]
        size, kind = (2 * rows, 2 * columns), self.random.randrange(3)
        if rows * columns > 900 or not self.batch:
            return self.any_conv(x)
        if kind == 0:
            taps = self.random.choice([2, 3, 4])
            w, bias = self._weights(x, (8, taps, taps, channels), 0)
            fields = {"padding": SAME, "strideH": 2, "strideW": 2}
            y = self.op(
                "TRANSPOSE_CONV",
                [[1, *size, 8], w, x, bias],
                (*size, 8),
                None,
                "TransposeConv",
                **fields,
            )
        elif kind == 1 or self.dtype == "int16":
            y = self.op(
                "RESIZE_NEAREST_NEIGHBOR", [x, size], (*size, channels), x, "ResizeNearestNeighbor"
            )
        else:
            centres = {"halfPixelCenters": self.random.random() < 0.5}
            y = self.op(
                "RESIZE_BILINEAR", [x, size], (*size, channels), x, "ResizeBilinear", **centres
            )
        return self.conv(y, 4, (3, 3), self.random.choice([(1, 1), (2, 2)]))


def random_micro_net(seed, dtype="int8", sizes=range(17, 65)):
    """Some have a dynamic batch, channels first or floats at their input, or a second output."""
    net = MicroNet(seed, dtype, batch=None if seed % 5 == 4 else 1)
    random = net.random
    shape, front = (random.choice(sizes), random.choice(sizes), 3), random.randrange(6)
    if front == 0:
        x = net.input(shape[2], *shape[:2])
        x = net.op("TRANSPOSE", [x, [0, 2, 3, 1]], shape, x)
    elif front == 1 and dtype != "float32":
        encoding = ("uint8", 0.02, 128) if dtype == "int8" and seed % 2 else ("float32",)
        x = net.op("QUANTIZE", [net.input(*shape, encoding=encoding)], shape)
    else:
        x = net.input(*shape)
    x = net.conv(x, 2 * net._channels(), (3, 3), random.choice([(1, 1), (2, 2)]))
    layers = [net.any_conv, net.padded, net.bottleneck] * 2
    layers += net.any_pool, net.shortcut, net.fire, net.gated, net.activated, net.upsampled
    for layer in random.choices(layers, k=random.randint(2, 6)):
        x = layer(x)
        if random.random() < 0.05:
            net.graph.output(x)
    x = net.conv(x, 6, (3, 3), (2, 2))
    net.graph.output(net.mean(x) if random.random() < 0.3 else x)
    return net.model.pack()


def feeds_for(ports, seed=0, batch=1):
    """Gives noise of about 1 for LiteRT's input details. A dynamic batch gets this length."""
    numbers, feeds = np.random.default_rng(seed), {}
    for port in ports:
        shape = [batch if length < 0 else length for length in port["shape_signature"]]
        x, (scale, zero_point) = numbers.normal(size=shape), port["quantization"]
        if scale:
            limits = np.iinfo(port["dtype"])
            x = (x / scale + zero_point).clip(limits.min, limits.max)
        feeds[port["name"]] = x.astype(port["dtype"])
    return feeds
