"""Seeded networks with layers that see a whole axis: norms, gates, attention and recurrence."""

from dataclasses import replace

import numpy as np
from tflite_builder import options

from support.nets import CHANNELS, Geometry
from support.random_nets import Drawing

_FAR = 2**31 - 1


class WholeAxisDrawing(Drawing):
    """Puts such layers, each of which keeps the lengths, between those that have a window."""

    def _step(self, flow, factors):
        flow, draw = super()._step(flow, factors), self._random
        layers = [self._gate, self._through_another_size, self._reversed]
        if self._net.dtype == "float32":
            layers += [self._centred, self._softmax]
        if self._net.is_onnx:
            layers += [self._instance_norm, self._group_norm, self._last_cell, self._by_length]
            layers += [self._wrapped, self._running_sum, self._through_another_size]
            layers += [self._attention, self._recurrent] * 2 * (self._rank == 1)
        elif self._rank == 3:
            layers.remove(self._through_another_size)
        return draw.choice(layers)(flow) if draw.random() < 0.6 else flow

    def _onnx(self, op, like, *inputs, **attributes):
        return self._net._op([op], [getattr(x, "tensor", x) for x in inputs], like, **attributes)

    def _floats(self, *shape):
        return self._net._constant(self._net._random.uniform(-1, 1, shape), "float32")

    def _some_axes(self):
        axes = self._random.sample(range(self._rank), self._random.randint(1, self._rank))
        return sorted(axes)

    def _reduced(self, flow, ops):
        net, axes = self._net, self._some_axes()
        lengths = [(lambda n: 1) if at in axes else f for at, f in enumerate(flow.lengths)]
        inputs = flow.tensor, net._constant([net.axis(at) for at in axes])
        like, table = replace(flow, lengths=tuple(lengths)), options("Reducer", keepDims=True)
        return net._op(ops, inputs, like, table)

    def _gate(self, flow):
        kinds = [("ReduceMean", "MEAN"), ("ReduceMax", "REDUCE_MAX"), ("ReduceMin", "REDUCE_MIN")]
        gate = self._reduced(flow, self._random.choice(kinds))
        if self._net.dtype == "float32":
            gate = self._net._op(["Sigmoid", "LOGISTIC"], [gate.tensor], gate)
        return self._net._op(["Mul", "MUL"], [flow.tensor, gate.tensor], flow, options("Mul"))

    def _centred(self, flow):
        kinds = [("ReduceMean", "MEAN"), ("ReduceSum", "SUM")]
        centre = self._reduced(flow, self._random.choice(kinds))
        centre = self._net._op(["Tanh", "TANH"], [centre.tensor], centre)
        return self._net._op(["Sub", "SUB"], [flow.tensor, centre.tensor], flow, options("Sub"))

    def _softmax(self, flow):
        """TFLite's takes the last axis, which here is that of the channels."""
        table, axis = options("Softmax", beta=1.0), 2 + self._random.randrange(self._rank)
        return self._net._op(["Softmax", "SOFTMAX"], [flow.tensor], flow, table, axis=axis)

    def _reversed(self, flow):
        net, axis = self._net, self._net.axis(self._random.randrange(self._rank))
        if net.is_onnx:
            return self._onnx(
                "Slice", flow, flow, *(net._constant([n]) for n in (-1, -_FAR, axis, -1))
            )
        return net._op(["", "REVERSE_V2"], [flow.tensor, net._constant([axis])], flow)

    def _through_another_size(self, flow):
        """Down by a stride, and by a Resize back to the size of the skip."""
        net, draw = self._net, self._random
        small = net.conv(flow, [Geometry(3, draw.choice([2, 3]), 1, (1, 1))] * self._rank)
        like, is_linear = replace(small, lengths=flow.lengths), draw.random() < 0.7
        if net.is_onnx:
            alignments = ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"]
            given = {"mode": "linear", "coordinate_transformation_mode": draw.choice(alignments)}
            if not is_linear:
                given = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            size = self._onnx("Shape", flow, flow)
            return net.join(flow, self._onnx("Resize", like, small, "", "", size, **given))
        shape = net._shape(flow, [1] * 4, [0] * 4)
        size = net._lengths_op("SLICE", [shape, net._constant([1]), net._constant([2])], 2)
        name, op = (
            ("Bilinear", "BILINEAR") if is_linear else ("NearestNeighbor", "NEAREST_NEIGHBOR")
        )
        flag = draw.choice([{}, {"alignCorners": True}, {"halfPixelCenters": True}])
        table = options(f"Resize{name}", **flag)
        return net.join(flow, net._op(["", f"RESIZE_{op}"], [small.tensor, size], like, table))

    def _instance_norm(self, flow):
        # A wide epsilon keeps two nearly equal cells from magnifying their rounding.
        stored = self._floats(CHANNELS), self._floats(CHANNELS)
        return self._onnx("InstanceNormalization", flow, flow, *stored, epsilon=0.01)

    def _group_norm(self, flow):
        """As PyTorch exports it."""
        flat = self._onnx("Reshape", flow, flow, self._net._constant([0, 1, -1]))
        stored = self._floats(1), self._floats(1)
        flat = self._onnx("InstanceNormalization", flow, flat, *stored, epsilon=0.01)
        return self._onnx("Reshape", flow, flat, self._onnx("Shape", flow, flow))

    def _last_cell(self, flow):
        net, axis = self._net, 2 + self._random.randrange(self._rank)
        if self._random.random() < 0.5:
            last = self._onnx("Gather", flow, flow, net._constant([-1]), axis=axis)
        else:
            last = self._onnx("Slice", flow, flow, *(net._constant([n]) for n in (-1, _FAR, axis)))
        return self._onnx("Add", flow, flow, last)

    def _by_length(self, flow):
        axis = self._net._constant(2 + self._random.randrange(self._rank))
        length = self._onnx("Gather", flow, self._onnx("Shape", flow, flow), axis)
        root = self._onnx("Sqrt", flow, self._onnx("Cast", flow, length, to=1))
        return self._onnx("Div", flow, flow, root)

    def _wrapped(self, flow):
        padded = self._net.pad(flow, [(1, 1)] * self._rank, "wrap")
        return self._net.conv(padded, [Geometry(3)] * self._rank)

    def _running_sum(self, flow):
        axis = self._net._constant(2 + self._random.randrange(self._rank))
        total = self._onnx("CumSum", flow, flow, axis, reverse=self._random.randrange(2))
        return self._onnx("Tanh", flow, total)

    def _attention(self, flow):
        rows = self._onnx("Tanh", flow, self._onnx("Transpose", flow, flow, perm=[0, 2, 1]))
        scores = self._onnx("Softmax", flow, self._onnx("MatMul", flow, rows, flow), axis=-1)
        mixed = self._onnx("MatMul", flow, scores, rows)
        return self._onnx("Transpose", flow, mixed, perm=[0, 2, 1])

    def _recurrent(self, flow):
        op, gates = self._random.choice([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
        direction = self._random.choice(["forward", "reverse", "bidirectional"])
        ways, rows = 1 + (direction == "bidirectional"), gates * CHANNELS
        stored = self._floats(ways, rows, CHANNELS), self._floats(ways, rows, CHANNELS)
        steps = self._onnx("Transpose", flow, flow, perm=[2, 0, 1])
        given = {"direction": direction, "hidden_size": CHANNELS}
        y = self._onnx(op, flow, steps, *stored, self._floats(ways, 2 * rows), **given)
        y = self._onnx("ReduceSum", flow, y, self._net._constant(np.array([1])), keepdims=0)
        return self._onnx("Transpose", flow, y, perm=[1, 2, 0])
