"""Builds networks of one to three axes in either format, and works out their lengths by hand."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from tflite_builder import SAME, VALID, Model, options

from support import judges
from support.onnx_models import graph, helper, node, port

CHANNELS = 2
_END = 2**31 - 1


@dataclass(frozen=True)
class Geometry:
    """Of a window along one axis."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pads: tuple = (0, 0)

    @property
    def extent(self):
        return (self.kernel - 1) * self.dilation + 1


@dataclass(frozen=True)
class Flow:
    """A tensor, and for each axis its length from the input's, or None where the net fails."""

    tensor: object
    lengths: tuple
    encoding: tuple
    channels: int = CHANNELS

    def then(self, tensor, rules, **changes):
        lengths = tuple(map(_after, self.lengths, rules)) if rules else self.lengths
        return replace(self, tensor=tensor, lengths=lengths, **changes)


def _after(earlier, rule):
    @cache
    def length(n):
        found = (before := earlier(n)) and rule(before)
        return found if found and found > 0 else None

    return length


def _window_length(g, is_same, ceil_mode):
    def length(n):
        room = n + sum(g.pads) - g.extent
        if is_same:
            return math.ceil(n / g.stride)
        if room < 0:
            return None
        last = math.ceil(room / g.stride) if ceil_mode else room // g.stride
        return last + (last * g.stride < n + g.pads[0] or not ceil_mode)

    return length


class Net:
    """`size` has None for a dynamic length. Arrays go in and out with their channels first."""

    def __init__(self, format, size, *, batch=1, dtype="float32", seed=0, signed=True, opset=19):
        self.is_onnx, self.size, self.dtype = format == "onnx", list(size), dtype
        self._batch, self._opset, self.signed = batch, opset, signed
        self._random = np.random.default_rng(seed)
        self._nodes, self._stored, self._model = [], {}, Model()
        self._graph, self._inputs, self.outputs = self._model.subgraph(), [], []
        self.x = self.input("x")

    def axis(self, spatial):
        """Where a spatial axis lies in the file's tensors."""
        return self.layout([None, None, *range(len(self.size))], None).index(spatial)

    def layout(self, by_axis, spare=1):
        """TFLite has no operators of one axis, and so gets a `spare` height."""
        if self.is_onnx:
            return list(by_axis)
        return [by_axis[0], *[spare] * (len(self.size) == 1), *by_axis[2:], by_axis[1]]

    def input(self, name):
        shape, encoding = self.layout([self._batch, CHANNELS, *self.size]), self._new_encoding()
        self._inputs.append(port(name, shape))
        tensor = name if self.is_onnx else self._graph.input(name, shape, *encoding)
        return Flow(tensor, (lambda n: n,) * len(self.size), encoding)

    def _new_encoding(self, scale=0.05):
        if self.dtype == "float32":
            return ("float32",)
        return "int8", scale, int(self._random.integers(-20, 20))

    def _constant(self, values, dtype=None, *encoding):
        name = f"c{len(self._stored)}"
        self._stored[name] = np.asarray(values, dtype or ("int64" if self.is_onnx else "int32"))
        if self.is_onnx:
            return name
        return self._graph.constant(name, self._stored[name], self._stored[name].dtype, *encoding)

    def _fixed(self, flow):
        return [n and length(n) for n, length in zip(self.size, flow.lengths, strict=True)]

    def _op(self, ops, inputs, like, table=None, **attributes):
        """`like` has the lengths of the output. `table` is for TFLite, the attributes for ONNX."""
        name = f"t{len(self._nodes)}"
        self._nodes.append(node(ops[0], list(map(str, inputs)), [name], name, **attributes))
        if self.is_onnx:
            return replace(like, tensor=name)
        shape = self.layout([self._batch, like.channels, *self._fixed(like)])
        output = self._graph.tensor(name, shape, *like.encoding)
        return replace(like, tensor=self._graph.operator(ops[1], inputs, output, options=table))

    def _lengths_op(self, op, inputs, count, table=None):
        output = self._graph.tensor(f"n{len(self._graph.table.tensors)}", [count], "int32")
        return self._graph.operator(op, inputs, output, options=table)

    def _shape(self, flow, factors, offsets):
        """TFLite's input for a size: the shape of `flow`, scaled and moved."""
        shape = self.layout([self._batch, flow.channels, *self._fixed(flow)])
        if None not in shape:
            return self._constant(np.multiply(shape, factors) + offsets)
        found = self._lengths_op("SHAPE", [flow.tensor], len(shape), options("Shape", outType=2))
        found = self._lengths_op(
            "MUL", [found, self._constant(factors)], len(shape), options("Mul")
        )
        return self._lengths_op("ADD", [found, self._constant(offsets)], len(shape), options("Add"))

    def _weights(self, flow, kernel, channels):
        """Output channels first, then input channels. Also gives the bias."""
        shape, low = (channels, flow.channels, *kernel), -1 if self.signed else 0.5
        w = self._random.uniform(low, 1, shape) / math.sqrt(math.prod(shape[1:]))
        return w * (2 if self.signed else 1), self._random.uniform(low, 1, channels)

    def _lite_weights(self, flow, w, bias):
        w = np.moveaxis(w[:, :, None] if w.ndim == 3 else w, 1, -1)
        if self.dtype == "float32":
            return self._constant(
                np.moveaxis(w, 0, -1) if w.ndim == 5 else w, "float32"
            ), self._constant(bias, "float32")
        scale = 0.02 * flow.encoding[1]
        return self._constant(w / 0.02, "int8", 0.02), self._constant(bias / scale, "int32", scale)

    def _table(self, name, geometry, is_same, *fields):
        letters = "DHW"[-max(len(geometry), 2) :]
        table = options(name, padding=SAME if is_same else VALID)
        for letter, g in zip(letters, [Geometry(), *geometry][-len(letters) :], strict=True):
            setattr(table, f"stride{letter}", g.stride)
            if "dilation" in fields:
                setattr(table, f"dilation{letter}Factor", g.dilation)
            if "filter" in fields:
                setattr(table, {"H": "filterHeight", "W": "filterWidth"}[letter], g.kernel)
        return table

    def _attributes(self, geometry, is_same):
        found = {
            "kernel_shape": [g.kernel for g in geometry],
            "strides": [g.stride for g in geometry],
        }
        if any(g.dilation > 1 for g in geometry):
            found["dilations"] = [g.dilation for g in geometry]
        if is_same:
            return found | {"auto_pad": "SAME_LOWER" if is_same == "lower" else "SAME_UPPER"}
        return found | {"pads": [g.pads[side] for side in (0, 1) for g in geometry]}

    def conv(self, flow, geometry, is_same=False, channels=CHANNELS):
        """In TFLite, explicit pads become a PAD."""
        if not self.is_onnx and any(sum(g.pads) for g in geometry):
            flow = self.pad(flow, [g.pads for g in geometry])
            geometry = [replace(g, pads=(0, 0)) for g in geometry]
        w, bias = self._weights(flow, [g.kernel for g in geometry], channels)
        rules = [_window_length(g, is_same, False) for g in geometry]
        like = flow.then(None, rules, channels=channels, encoding=self._new_encoding(0.08))
        if self.is_onnx:
            inputs = flow.tensor, self._constant(w, "float32"), self._constant(bias, "float32")
            return self._op(["Conv"], inputs, like, **self._attributes(geometry, is_same))
        axes = "3" if len(geometry) == 3 else "2"
        table = self._table(f"Conv{axes}D", geometry, is_same, "dilation")
        inputs = flow.tensor, *self._lite_weights(flow, w, bias)
        return self._op(["", f"CONV_{axes}D"], inputs, like, table)

    def pool(self, flow, kind, geometry, is_same=False, ceil_mode=False, counts_pads=False):
        like = flow.then(None, [_window_length(g, is_same, ceil_mode) for g in geometry])
        given = self._attributes(geometry, is_same) | {"ceil_mode": int(ceil_mode)}
        if kind == "average":
            given["count_include_pad"] = int(counts_pads)
        table = None if self.is_onnx else self._table("Pool2D", geometry, is_same, "filter")
        ops = f"{kind.title()}Pool", f"{kind.upper()}_POOL_2D"
        return self._op(ops, [flow.tensor], like, table, **given)

    def transposed(self, flow, geometry, is_same=False):
        """TFLite takes no pads and no dilation."""
        w, bias = self._weights(flow, [g.kernel for g in geometry], CHANNELS)
        gains = [0 if is_same else g.extent - g.stride - sum(g.pads) for g in geometry]
        rules = [
            lambda n, g=g, gain=gain: n * g.stride + gain
            for g, gain in zip(geometry, gains, strict=True)
        ]
        like = flow.then(None, rules, channels=CHANNELS, encoding=self._new_encoding(0.08))
        if self.is_onnx:
            stored = self._constant(w.swapaxes(0, 1), "float32"), self._constant(bias, "float32")
            given = self._attributes(geometry, is_same)
            return self._op(["ConvTranspose"], [flow.tensor, *stored], like, **given)
        factors = self.layout([1, 0, *(g.stride for g in geometry)])
        shape = self._shape(flow, factors, self.layout([0, CHANNELS, *gains], 0))
        w, bias = self._lite_weights(flow, w, bias)
        table = self._table("TransposeConv", geometry, is_same)
        return self._op(["", "TRANSPOSE_CONV"], [shape, w, flow.tensor, bias], like, table)

    def pad(self, flow, pairs, mode="constant", fill=None):
        least = [max(pair) + 1 if mode == "reflect" else 1 for pair in pairs]
        rules = [
            lambda n, p=p, m=m: n + sum(p) if n >= m else None
            for p, m in zip(pairs, least, strict=True)
        ]
        amounts = np.array(self.layout([(0, 0), (0, 0), *pairs], (0, 0)))
        inputs = [flow.tensor, self._constant(amounts.T.ravel() if self.is_onnx else amounts)]
        if fill is not None:
            inputs.append(self._constant(fill, *flow.encoding))
        name = "MIRROR_PAD" if mode == "reflect" else "PAD" if fill is None else "PADV2"
        table = options("MirrorPad") if mode == "reflect" else None
        return self._op(["Pad", name], inputs, flow.then(None, rules), table, mode=mode)

    def crop(self, flow, pairs, steps=None):
        steps = steps or [1] * len(pairs)
        rules = [
            lambda n, p=p, s=s: math.ceil((n - sum(p)) / s)
            for p, s in zip(pairs, steps, strict=True)
        ]
        starts = self._constant(self.layout([0, 0, *(begin for begin, _ in pairs)], 0))
        stops = self._constant(self.layout([_END, _END, *(-end or _END for _, end in pairs)], _END))
        inputs = [
            flow.tensor,
            starts,
            stops,
            *[""] * self.is_onnx,
            self._constant(self.layout([1, 1, *steps])),
        ]
        return self._op(
            ["Slice", "STRIDED_SLICE"], inputs, flow.then(None, rules), options("StridedSlice")
        )

    def resize(self, flow, factors, mode="nearest", alignment="asymmetric", rounding=None):
        like = flow.then(None, [lambda n, f=f: int(n * f) for f in factors])
        if self.is_onnx:
            rounding = rounding or ("floor" if alignment == "asymmetric" else "round_prefer_ceil")
            given = {"coordinate_transformation_mode": alignment, "nearest_mode": rounding}
            inputs = flow.tensor, "", self._constant([1, 1, *factors], "float32")
            return self._op(["Resize"], inputs, like, mode=mode, **given)
        if None in (size := self.layout([1, 1, *self._fixed(like)])[1:3]):
            shape = self._shape(flow, self.layout([1, 1, *factors]), [0] * 4)
            wanted = self._lengths_op("SLICE", [shape, self._constant([1]), self._constant([2])], 2)
        else:
            wanted = self._constant(size)
        name, op = (
            ("ResizeBilinear", "BILINEAR")
            if mode == "linear"
            else ("ResizeNearestNeighbor", "NEAREST_NEIGHBOR")
        )
        table = options(name, halfPixelCenters=alignment == "half_pixel")
        return self._op(["", f"RESIZE_{op}"], [flow.tensor, wanted], like, table)

    def depth_to_space(self, flow):
        flow = self.conv(flow, [Geometry()] * 2, channels=4 * CHANNELS)
        like = flow.then(None, [lambda n: 2 * n] * 2, channels=CHANNELS)
        table = options("DepthToSpace", blockSize=2)
        return self._op(["DepthToSpace", "DEPTH_TO_SPACE"], [flow.tensor], like, table, blocksize=2)

    def space_to_depth(self, flow):
        like = flow.then(
            None, [lambda n: None if n % 2 else n // 2] * 2, channels=4 * flow.channels
        )
        table = options("SpaceToDepth", blockSize=2)
        flow = self._op(["SpaceToDepth", "SPACE_TO_DEPTH"], [flow.tensor], like, table, blocksize=2)
        return self.conv(flow, [Geometry()] * 2)

    def relu(self, flow):
        return self._op(["Relu", "RELU"], [flow.tensor], flow)

    def join(self, a, b, kind="add"):
        lengths = tuple(
            lambda n, f=f, g=g: f(n) if f(n) == g(n) else None
            for f, g in zip(a.lengths, b.lengths, strict=True)
        )
        like, inputs = replace(a, lengths=lengths), [a.tensor, b.tensor]
        if kind == "add" or a.encoding != b.encoding:
            return self._op(["Add", "ADD"], inputs, like, options("Add"))
        like, table = (
            replace(like, channels=a.channels + b.channels),
            options("Concatenation", axis=-1),
        )
        joined = self._op(["Concat", "CONCATENATION"], inputs, like, table, axis=1)
        return self.conv(joined, [Geometry()] * len(self.size))

    def content(self):
        if not self.is_onnx:
            self._graph.table.outputs = [flow.tensor for flow in self.outputs]
            return self._model.pack()
        outputs = [port(flow.tensor, [None] * (2 + len(self.size))) for flow in self.outputs]
        body = graph(self._nodes, self._inputs, outputs, self._stored)
        opsets = [helper.make_opsetid("", self._opset)]
        return helper.make_model(body, opset_imports=opsets, ir_version=9).SerializeToString()

    def to_file(self, x):
        return x if self.is_onnx else np.moveaxis(x[:, :, None] if x.ndim == 3 else x, 1, -1)

    def from_file(self, y):
        y = y if self.is_onnx else np.moveaxis(y, -1, 1)
        return y if y.ndim == 2 + len(self.size) else y[:, :, 0]

    def runner(self, content=None):
        """Runs the network, or a model made from it, on arrays in the file's layout."""
        content = content or self.content()
        if self.is_onnx:
            session = judges.session(content)
            return lambda **feeds: session.run(None, feeds)
        return lambda **feeds: judges.run_tflite(content, feeds)
