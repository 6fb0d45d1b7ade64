"""A case or more for each ONNX operator that `field` follows. A new operator must join them.

Each turns `a`, a convolved signal of the shape [1, 4, length], into `y`. A node that is named
`blocks` must block the axis, and `y` then has that on its axis 2. All other cases must tile.
"""

import re
from typing import NamedTuple

import numpy as np
import onnx

from support.judges import session
from support.onnx_text import parsed

_RANDOM = np.random.default_rng(1)


def _floats(*shape):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape).astype("float32")


_STORED = {
    **{f"s{n}": np.array(n) for n in (0, 1, 2, 3, 4, 20, 60)},
    "end": np.array([1 << 62]),
    "zero": np.float32(0),
    "one": np.float32(1),
    "yes": np.array(True),
    "no": np.array(False),
    "u0": np.uint8(100),
    "u4": np.uint8([90, 100, 110, 120]),
    "steps4": np.float32([0.01, 0.02, 0.03, 0.04]),
    "steps_fine": np.float32(0.001),
    "steps2": np.float32([[[0.01], [0.03]]]),
    "bytes": _RANDOM.integers(0, 255, (4, 4), "uint8"),
    "kbytes": _RANDOM.integers(90, 110, (4, 4, 3), "uint8"),
    "table": _floats(200),
    "cube": _floats(4, 4, 4),
    "two_cells": _floats(2, 4, 4),
    "prefix": _floats(1, 4, 3),
    "pads": np.array([0, 0, 2, 0, 0, 1]),
    "crops": np.array([0, 0, -2, 0, 0, 1]),
    "channel_pads": np.array([0, 1, 0, 0, 2, 0]),
    "order": np.array([2, 0, 1]),
    "roi": np.float32([0, 0, 0.1, 1, 1, 0.9]),
}


def _along(n):
    """Constants that are as long as the axis, and so need a model of a fixed size."""
    return {
        "ramp": _floats(n),
        "flat": np.full(n, 0.02, "float32"),
        "ramp_t1": _floats(n, 1),
        "ramp_t4": _floats(n, 4),
        "ramp_4t": _floats(4, n),
        "flat_t4": np.tile(_floats(4), (n, 1)),
        "ramp_1t4": _floats(1, n, 4),
        "flat_1t4": np.tile(_floats(4), (1, n, 1)),
        "ramp_14t": _floats(1, 4, n),
        "ramp_blocks": _floats(1, 4, n // 4) / 20,
        "ramp_u8": (np.arange(n) * 7 % 101).astype("uint8"),
        "ramp_lens": (np.arange(n) % 5 // 2 + 1).astype("int32"),
    }


class OnnxCase(NamedTuple):
    body: str
    opset: int = 21
    twin: str = ""
    """The same in a newer opset, by the operator's text, if onnxruntime has no kernel for it."""
    axis = 2

    @property
    def is_blocked(self):
        return "[blocks]" in self.body

    @property
    def can_be_dynamic(self):
        return not re.search(r"\b(ramp|flat)", self.body)

    def model(self, length, body=None, opset=None):
        """A length of None is dynamic."""
        text = f"a = Conv <pads = [1, 1]> (x, k1)  {body or self.body}"
        stored, size = _STORED | _along(length or 4), [1, 4, length or "t"]
        model = parsed(text, size, _FUNCTIONS, opset=opset or self.opset, stored=stored)
        model.ir_version = 10
        model.graph.output[0].ClearField("type")
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        return model

    @staticmethod
    def signal(length):
        return np.random.default_rng(0).normal(size=(1, 4, length)).astype("float32")

    def runner(self, length):
        run = session(self.model(length, self.twin, 21 if self.twin else None)).run
        return lambda x: run(None, {"x": x})[0]

    def operators(self):
        nodes = self.model(8).graph.node[1:]
        return {f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes}


_FUNCTIONS = """<domain: "local", opset_import: ["" : 21]>
    block (p, w) => (r) { q = Conv <pads = [2, 0]> (p, w)  r = Add(p, q) }
    <domain: "local", opset_import: ["" : 21]>
    soft <axis> (p) => (r) { [blocks] r = Softmax <axis: int = @axis> (p) }
    <domain: "local", opset_import: ["" : 21]>
    cells (p) => (r) { s = Shape(p)  o = ConstantOfShape <value = float[1] {1}> (s)
        r = ReduceSum(o) }"""
MS = "com.microsoft"
OTHER = "b = Conv <pads = [2, 0]> (a, k1)"
SIGNS = f"{OTHER}  p = Greater(a, zero)  q = Less(b, zero)"
BYTES = "q = QuantizeLinear(a, step, u0)"
BOTH_BYTES = f"{BYTES}  {OTHER}  r = QuantizeLinear(b, step, u0)"
Q = "step, u0"
ROWS = "t = Transpose <perm = [0, 2, 1]> (a)"
BACK = "y = Transpose <perm = [0, 2, 1]> (m)"
MATRIX = "u = Squeeze(a, i0)  t = Transpose(u)"
FROM_MATRIX = "v = Transpose(m)  y = Unsqueeze(v, i0)"
IMAGE = "g = Unsqueeze(a, i3)"
IN_TIME = "t = Transpose <perm = [2, 0, 1]> (a)"
IN_BATCH = "t = Transpose <perm = [1, 2, 0]> (a)  e = Concat <axis = 2> (t, t, t, t)"
LENGTH = "s = Shape(a)  n = Gather(s, i2)"
ONES = "s = Shape(a)  o = ConstantOfShape <value = float[1] {1}> (s)"
DIVIDED = "c = Cast <to = 1> (m)  [blocks] y = Div(a, c)"
_RECURRENT = {"RNN": "cell, cell", "GRU": "cell3, cell3", "LSTM": "cell4, cell4"}
CASES = {}


def add(name, body, opset=21, twin=""):
    assert name not in CASES
    CASES[name] = OnnxCase(body, opset, twin)


def _scales(scale):
    return f"r = Constant <value = float[3] {{1, 1, {scale}}}> ()"


def sized(times, by):
    return f"""s = Shape(a)  up = Constant <value = int64[3] {{1, 1, {times}}}> ()
        down = Constant <value = int64[3] {{1, 1, {by}}}> ()  l = Mul(s, up)  r = Div(l, down)"""


# fmt: off
# ruff: noqa: SIM905
# Elementwise operators.
for op in """Abs Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
    HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid
    Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu com.microsoft.FastGelu
    com.microsoft.Gelu com.microsoft.QuickGelu""".split():
    add(op, f"p = Sigmoid(a)  y = {op}(p)")
add("Acosh", "p = Cosh(a)  q = Add(p, one)  y = Acosh(q)")
add("Swish", "y = Swish(a)", 24, "p = Sigmoid(a)  y = Mul(a, p)")
for op in ("Affine", "ParametricSoftplus", "ScaledTanh"):
    add(op, f"y = {op} <alpha = 0.5, beta = 2.0> (a)", 9)
add("ImageScaler", "g = Unsqueeze <axes = [3]> (a)"
    "  y = ImageScaler <bias = [1.0, 2.0, 3.0, 4.0], scale = 2.0> (g)", 9)
for op in """Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Sub
    Sum""".split():
    add(op, f"{OTHER}  p = Exp(b)  y = {op}(a, p)")
    add(f"{op} by channel", f"y = {op}(column, a)")
add("Pow", f"{OTHER}  p = Exp(a)  y = Pow(p, b)")
add("Mod", "y = Mod <fmod = 1> (a, column)")
add("Sum of three", f"{OTHER}  y = Sum(a, column, b)")
add("Sum by position", "[blocks] y = Sum(a, column, ramp)")
add("Add of one value", "y = Add(a, flat)")
add("Add to more axes", "p = Unsqueeze(cube, i3)  q = ReduceSum(p, i1)  y = Add(a, q)")
for op in ("And", "Or", "Xor"):
    add(op, f"{SIGNS}  y = {op}(p, q)")
add("Not", f"{SIGNS}  y = Not(p)")
add("Where", f"{SIGNS}  y = Where(q, a, column)")
add("Where by position", "p = Greater(ramp, one)  [blocks] y = Where(p, a, zero)")
for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
    add(op, f"{BOTH_BYTES}  y = {op}(q, r)")
add("BitwiseNot", f"{BYTES}  y = BitwiseNot(q)")
add("BitShift", f'{BYTES}  n = Cast <to = 2> (s1)  y = BitShift <direction = "RIGHT"> (q, n)')
for op in ("QLinearAdd", "QLinearMul"):
    add(op, f"{BOTH_BYTES}  y = {MS}.{op}(q, {Q}, r, {Q}, {Q})")
add("QLinearAdd by position", f"{BYTES} [blocks] y = {MS}.QLinearAdd(q, {Q}, ramp_u8, {Q}, {Q})")
for op in ("QLinearLeakyRelu", "QLinearSigmoid"):
    add(op, f"{BYTES}  y = {MS}.{op}(q, {Q}, {Q})")
for op in ("BiasGelu", "FastGelu"):
    add(f"{op} by channel", f"{ROWS}  y = {MS}.{op}(t, v4)")
    add(f"{op} by position", f"[blocks] y = {MS}.{op}(a, ramp)")
add("PRelu", "y = PRelu(a, column)")
add("PRelu with a computed slope", f"{OTHER}  y = PRelu(a, b)")
add("PRelu by position", "[blocks] y = PRelu(a, ramp)")
add("PRelu-6", "y = PRelu(a, v4)", 6, "c = Unsqueeze(v4, i1)  y = PRelu(a, c)")
add("Add-6", "y = Add <broadcast = 1, axis = 1> (a, v4)", 6, "c = Unsqueeze(v4, i1)  y = Add(a, c)")
add("Add-6 from the end", "[blocks] y = Add <broadcast = 1> (a, ramp)", 6, "y = Add(a, ramp)")
add(
    "Mul-6 by position",
    f"{ROWS}  [blocks] m = Mul <broadcast = 1, axis = 1> (t, ramp)  {BACK}",
    6,
    "y = Mul(a, ramp)",
)
add(
    "Add-6 of a constant by position",
    f"{ROWS}  c = Mul <broadcast = 1, axis = 0> (flat_t4, ramp)  [blocks] m = Add(t, c)  {BACK}",
    6,
    f"{ROWS}  r = Unsqueeze(ramp, i1)  c = Mul(flat_t4, r)  m = Add(t, c)  {BACK}",
)
add("Clip", "y = Clip(a, zero, step)")
add("Clip-6", "y = Clip <min = 0.0> (a)", 10)
add("Clip to the length", f"{LENGTH}  c = Cast <to = 1> (n)  d = Div(one, c)  e = Squeeze(d)"
    "  f = Abs(a)  [blocks] y = Clip(f, , e)")
add("Cast", "y = Cast <to = 10> (a)")
add("CastLike", "y = CastLike(a, s1)")

# Training modes and random numbers.
_STATISTICS = "(a, v4, v4, v4, v4)"
add("BatchNormalization", f"y = BatchNormalization {_STATISTICS}")
add("BatchNormalization-9", f"y = BatchNormalization {_STATISTICS}", 9)
add("BatchNormalization-9 in training",
    f"[blocks] y, m, v, sm, sv = BatchNormalization {_STATISTICS}", 12)
_TRAINS = f"y, m, v = BatchNormalization <training_mode = 1> {_STATISTICS}"
add("BatchNormalization in training", f"[blocks] {_TRAINS}")
add("BatchNormalization-6", f"y = BatchNormalization <is_test = 1> {_STATISTICS}", 6,
    f"y = BatchNormalization {_STATISTICS}")
add("BatchNormalization-6 in training", f"[blocks] y = BatchNormalization {_STATISTICS}", 6,
    _TRAINS)
add("BatchNormalization-7 by position", "[blocks] y = BatchNormalization <spatial = 0> "
    "(a, ramp_4t, ramp_4t, ramp_4t, ramp_4t)", 7)
add("BatchNormalization along the axis",
    f"{ROWS}  [blocks] m = BatchNormalization(t, flat, flat, ramp, flat)  {BACK}")
add("Dropout", "y = Dropout(a, step, no)")
add("Dropout-10", "y = Dropout(a)", 10)
add("Dropout's mask", "d, m = Dropout(a)  y = Where(m, d, zero)")
add("Dropout of nothing", "y = Dropout(a, zero, yes)")
add("Dropout in training", "[blocks] y = Dropout(a, , yes)")
add("Dropout-6", "y = Dropout <is_test = 1> (a)", 6, "y = Dropout(a)")
add("Dropout-6 in training", "[blocks] y = Dropout(a)", 6, "y = Dropout(a, , yes)")
add("Dropout of weights", "w = Dropout(k1, , yes)  [blocks] y = Conv(a, w)")
for op in ("RandomNormal", "RandomUniform"):
    add(op, f"r = {op} <shape = [4, 1]> ()  e = Exp(r)  [blocks] y = Mul(a, e)")
    add(f"{op}Like", f"[blocks] r = {op}Like(a)  y = Add(a, r)")
    add(f"{op}Like of weights", f"w = {op}Like(k1)  [blocks] y = Conv(a, w)")
add("Bernoulli", "p = Sigmoid(k1)  w = Bernoulli(p)  [blocks] y = Conv(a, w)")
add("Multinomial", "p = Multinomial <sample_size = 4> (matrix)  w = Cast <to = 1> (p)"
    "  [blocks] y = MatMul(w, a)")
add("the shape of random numbers", "r = RandomNormal <shape = [4, 1]> ()  s = Shape(r)"
    "  z = Expand(one, s)  y = Add(a, z)")

# Normalisations and reductions.
for op in ("Softmax", "LogSoftmax", "Hardmax"):
    add(op, f"y = {op} <axis = 1> (a)")
    add(f"{op}-11 behind the axis", f"{ROWS}  y = {op} <axis = 2> (t)", 11)
for op in ("Softmax", "LogSoftmax"):
    add(f"{op} along the axis", f"[blocks] y = {op}(a)")
    add(f"{op}-11 in front of the axis", f"[blocks] y = {op} <axis = 1> (a)", 11)
add("QLinearSoftmax", f"{BYTES}  [blocks] y = {MS}.QLinearSoftmax <axis = 2, opset = 13> "
    f"(q, {Q}, steps_fine, u0)")
add("LpNormalization", "y = LpNormalization <axis = 1> (a)")
add("LpNormalization along the axis", "[blocks] y = LpNormalization(a)")
add("CumSum", "y = CumSum(a, s1)")
add("CumSum with its axis in a vector", "y = CumSum(a, i1)")
add("CumSum along the axis", "[blocks] y = CumSum(a, s2)")
add("DFT", f"{IMAGE}  y = DFT(g, , s1)")
add("DFT along the axis", f"{IMAGE}  [blocks] y = DFT(g)")
add("STFT", "m = ReduceSum <keepdims = 0> (a, i1)  y = STFT(m, s2, v4)")
add("GatherND", "t = Squeeze(a, i0)  u = Unsqueeze(order, i1)  y = GatherND(t, u)")
add("Col2Im", f"{LENGTH}  m = Add(n, i3)  y = Col2Im(a, m, i4)")
add("LRN", f"{IMAGE}  y = LRN <size = 3, alpha = 1.0> (g)")
add("LRN along the axis", f"{ROWS}  g = Unsqueeze(t, i3)  [blocks] l = LRN <size = 99, "
    f"alpha = 99.0> (g)  m = Squeeze(l, i3)  {BACK}")
add("MeanVarianceNormalization", "[blocks] y = MeanVarianceNormalization <axes = [0, 2]> (a)")
add("InstanceNormalization", "[blocks] y = InstanceNormalization(a, v4, v4)")
add("InstanceNormalization of each cell", f"{ROWS}  y = InstanceNormalization(t, flat, flat)")
add("InstanceNormalization by position",
    f"{ROWS}  [blocks] m = InstanceNormalization(t, flat, ramp)  {BACK}")
add("GroupNormalization", "[blocks] y = GroupNormalization <num_groups = 2> (a, v4, v4)")
add("GroupNormalization of each cell", "t = Transpose <perm = [2, 1, 0]> (a)"
    "  y = GroupNormalization <num_groups = 1> (t, v4, v4)")
for op, opset in (("LayerNormalization", 21), ("RMSNormalization", 23)):
    add(op, f"{ROWS}  y = {op}(t, v4)", opset)
    add(f"{op} along the axis", f"{ROWS}  [blocks] m = {op} <axis = 1> (t, v4)  {BACK}", opset)
    add(f"{op} with one scale for all", f"{ROWS}  y = {op}(t, flat_t4)", opset)
    add(f"{op} by position", f"{ROWS}  [blocks] m = {op}(t, ramp_t4)  {BACK}", opset)
add("LayerNormalization's bias",
    f"{ROWS}  [blocks] m = LayerNormalization(t, v4, ramp_t4)  {BACK}")
add("LayerNormalization's mean", f"{ROWS}  l, y = LayerNormalization(t, v4)")
add("LayerNormalization's deviation", f"{ROWS}  l, m, d = LayerNormalization(t, v4)  y = Div(l, d)")
for op in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split():
    add(f"Reduce{op}", f"p = Exp(a)  y = Reduce{op} <keepdims = 0> (p, i1)")
for op in ("L1", "L2", "LogSumExp", "Mean", "Sum", "SumSquare"):
    add(f"Reduce{op} along the axis", f"[blocks] m = Reduce{op}(a, minus)  y = Sub(a, m)")
add("ReduceMean-13", "y = ReduceMean <axes = [0, -2], keepdims = 0> (a)", 13)
add("ReduceSum of all", "[blocks] m = ReduceSum(a)  y = Sub(a, m)")
add("ReduceSum of nothing", "y = ReduceSum <noop_with_empty_axes = 1> (a)")
for op in ("ArgMax", "ArgMin"):
    add(op, f"y = {op} <axis = 1, keepdims = 0> (a)")
    add(f"{op} along the axis", f"[blocks] m = {op} <axis = 2> (a)  c = Cast <to = 1> (m)"
        "  y = Add(a, c)")
for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
    add(f"{op} of each cell", f"{ROWS}  y = {op}(t)")
add("GlobalAveragePool", "[blocks] m = GlobalAveragePool(a)  y = Sub(a, m)")
add("QLinearGlobalAveragePool", f"{ROWS}  q = QuantizeLinear(t, {Q})"
    f"  y = {MS}.QLinearGlobalAveragePool(q, {Q}, {Q})")

# Products.
add("MatMul", f"{ROWS}  y = MatMul(t, matrix)")
add("MatMul from the left", "y = MatMul(matrix, a)")
add("MatMul with a batch of matrices", f"{ROWS}  y = MatMul(t, two_cells)")
add("MatMul with a vector", f"{ROWS}  y = MatMul(t, v4)")
add("MatMul of a vector", "y = MatMul(v4, a)")
_IN_FRONT = "t = Transpose <perm = [2, 1, 0]> (a)  g = Unsqueeze(t, i0)"
add("MatMul of a vector, in the batch", f"{_IN_FRONT}  y = MatMul(v4, g)")
add("MatMul of a vector, and a Softmax",
    f"{_IN_FRONT}  p = MatMul(v4, g)  [blocks] m = Softmax <axis = 1> (p)  {BACK}")
add("MatMul with a vector, in the batch", f"{IN_TIME}  y = MatMul(t, v4)")
add("MatMul of two, in the batch", f"{IN_TIME}  u = Transpose <perm = [0, 2, 1]> (t)"
    "  y = MatMul(u, t)")
add("MatMul by position", f"{IN_TIME}  w = Unsqueeze(ramp_t4, i2)  [blocks] m = MatMul(t, w)"
    "  y = Transpose <perm = [1, 2, 0]> (m)")
add("MatMul along the axis", f"{ROWS}  [blocks] m = MatMul(a, t)  y = MatMul(m, a)")
add("MatMul as attention", f"{ROWS}  [blocks] m = MatMul(t, a)  y = MatMul(a, m)")
add("MatMul with a vector along the axis", "[blocks] m = MatMul(a, ramp)  u = Unsqueeze(m, i2)"
    "  y = Add(a, u)")
_RIGHT = f"{BYTES}  u = Squeeze(q, i0)"
add("MatMulInteger", f"{ROWS}  q = QuantizeLinear(t, {Q})  y = MatMulInteger(q, bytes, u0, u4)")
add("MatMulInteger by position",
    f"{_RIGHT}  [blocks] m = MatMulInteger(bytes, u, u0, ramp_u8)  y = Unsqueeze(m, i0)")
add("QLinearMatMul", f"{ROWS}  q = QuantizeLinear(t, {Q})"
    f"  y = QLinearMatMul(q, {Q}, bytes, steps4, u4, {Q})")
add("QLinearMatMul by position", f"{_RIGHT}  [blocks] m = QLinearMatMul(bytes, steps_fine, u0, u,"
    " flat, ramp_u8, step, u0)  y = Unsqueeze(m, i0)")
add("Gemm", f"{MATRIX}  y = Gemm <transB = 1> (t, matrix, v4)")
add("Gemm, transposed", "u = Squeeze(a, i0)  y = Gemm <transA = 1> (u, matrix, v4)")
add("Gemm from the left", f"{MATRIX}  y = Gemm <transB = 1> (matrix, t, column)")
add("Gemm with the data as its bias", f"{MATRIX}  y = Gemm(t, matrix, t)")
add("Gemm by position", f"{MATRIX}  [blocks] m = Gemm(t, matrix, ramp_t1)  {FROM_MATRIX}")
add("Gemm from the left, by position",
    "u = Squeeze(a, i0)  [blocks] m = Gemm(matrix, u, ramp)  y = Unsqueeze(m, i0)")
add("Einsum", 'y = Einsum <equation = "nct,cd->tnd"> (a, matrix)')
add("Einsum without a result", 'y = Einsum <equation = "ncb,cd"> (a, matrix)')
add("Einsum with dots", 'y = Einsum <equation = "nc...,cd->...d"> (a, matrix)')
add("Einsum of two", f'{OTHER}  y = Einsum <equation = "nct,ndt->ncdt"> (a, b)')
add("Einsum by position", '[blocks] y = Einsum <equation = "nct,t->nct"> (a, ramp)')
add("Einsum along the axis", '[blocks] y = Einsum <equation = "nct,ncu->nct"> (a, a)')
add("Einsum of a diagonal", """u = Unsqueeze(a, i3)  s = Shape(ramp)  e = Expand(u, s)
    p = Mul(e, ramp)  [blocks] y = Einsum <equation = "nctt->nct"> (p)""")

# Quantisation.
for domain in ("", f"{MS}."):
    add(f"{domain}QuantizeLinear", f"q = {domain}QuantizeLinear(a, {Q})"
        f"  y = {domain}DequantizeLinear(q, {Q})")
add("QuantizeLinear by channel", "q = QuantizeLinear(a, steps4, u4)"
    "  y = DequantizeLinear <axis = -2> (q, steps4, u4)")
add("QuantizeLinear with one scale for all", "y = QuantizeLinear <axis = 2> (a, flat)")
add("QuantizeLinear by position", "p = Abs(a)  r = Mul(ramp, step)"
    "  [blocks] y = QuantizeLinear <axis = -1> (p, r)")
for op, data in (("QuantizeLinear", "a"), ("DequantizeLinear", "q")):
    add(f"{op}'s zero point", f"{BYTES}  [blocks] y = {op} <axis = 2> ({data}, flat, ramp_u8)")
add("DequantizeLinear in blocks", f"{BYTES}  [blocks] y = DequantizeLinear <axis = 2, "
    "block_size = 4> (q, ramp_blocks)")
add("DequantizeLinear in blocks of channels", f"{BYTES}  {LENGTH}  e = Expand(steps2, n)"
    "  y = DequantizeLinear <axis = 1, block_size = 2> (q, e)")
add("DequantizeLinear of a constant", "z = Cast <to = 2> (flat)  o = Add(z, u0)"
    "  d = DequantizeLinear <axis = 0> (o, ramp)  [blocks] y = Add(a, d)")
add("DynamicQuantizeLinear", "[blocks] q, s, z = DynamicQuantizeLinear(a)"
    "  y = DequantizeLinear(q, s, z)")

# Recurrent layers.
for op, weights in _RECURRENT.items():
    _LAYER = f"{op} <hidden_size = 4> (e, {weights}"
    _OUT = "m = Squeeze(h, i1)  y = Transpose <perm = [0, 2, 1]> (m)"
    add(f"{op} of each cell", f"{IN_BATCH}  y = {_LAYER})")
    add(f"{op}'s last state", f"{IN_BATCH}  h, y = {_LAYER})")
    add(f"{op} with one first state for all", f"{IN_BATCH}  y = {_LAYER}, , , flat_1t4)")
    add(f"{op}'s first state", f"{IN_BATCH}  [blocks] h = {_LAYER}, , , ramp_1t4)  {_OUT}")
    add(f"{op}'s lengths", f"{IN_BATCH}  [blocks] h = {_LAYER}, , ramp_lens)  {_OUT}")
    add(f"{op}'s last state, along the axis", f"{IN_TIME}  [blocks] h, l = {op} <hidden_size = 4> "
        f"(t, {weights})  m = Transpose <perm = [0, 2, 1]> (l)  y = Add(a, m)")
_LSTM = "LSTM <hidden_size = 4> (e, cell4, cell4"
add("LSTM's last cell state alone", f'{IN_BATCH}  "", "", y = {_LSTM})')
add("LSTM with zeros from the shape", f"""{IN_BATCH}  {LENGTH}  d = Concat <axis = 0> (i2, n, i4)
    z = ConstantOfShape(d)  h = Slice(z, i1, i2, i0)  y = {_LSTM}, , , h, h)""")
add("LSTM with a repeated state", f"""{IN_BATCH}  {LENGTH}  d = Concat <axis = 0> (i1, n, i1)
    h = Tile(first_state, d)  y = {_LSTM}, , , h, h)""")
add("RNN along the axis", f"""{IN_TIME}  w = Mul(cell, step)  e = EyeLike(matrix)
    r = Unsqueeze(e, i0)  [blocks] h = RNN <hidden_size = 4> (t, w, r)  m = Squeeze(h, i1)
    y = Transpose <perm = [1, 2, 0]> (m)""")

# Operators that move cells.
add("Transpose", "y = Transpose(a)")
add("Flatten", f"{IN_TIME}  y = Flatten(t)")
add("Flatten with the channels", f"{ROWS}  y = Flatten <axis = 1> (t)")
add("Squeeze-11", "u = Squeeze <axes = [0]> (a)  y = Unsqueeze <axes = [-1, 0, 1]> (u)", 11)
add("Reshape into blocks", "d = Concat <axis = 0> (i0, i0, minus, i4)  r = Reshape(a, d)"
    "  p = Softmax(r)  s = Shape(a)  y = Reshape(p, s)")
add("Reshape into halves", """d = Concat <axis = 0> (i0, i0, i2, minus)
    [blocks] r = Reshape(a, d)  p = Softmax <axis = 2> (r)  s = Shape(a)  y = Reshape(p, s)""")
add("SpaceToDepth", f"{IMAGE}  c = Concat <axis = 3> (g, g)  y = SpaceToDepth <blocksize = 2> (c)")
for mode in ("DCR", "CRD"):
    add(f"DepthToSpace, {mode}", f'{IMAGE}  y = DepthToSpace <blocksize = 2, mode = "{mode}"> (g)')
add("Slice of channels", "y = Slice(a, i3, i0, i1, minus)")
add("Slice that crops", "y = Slice(a, i2, minus, i2)")
add("Slice with a step", "y = Slice(a, i1, end, minus, i3)")
add("Slice-1", "y = Slice <starts = [1], ends = [-2], axes = [2]> (a)", 9)
add("Slice backwards", "f = Neg(end)  [blocks] y = Slice(a, minus, f, i2, minus)")
add("Slice of the last cell", "[blocks] m = Slice(a, minus, end, i2)  y = Sub(a, m)")
add("Gather of channels", "y = Gather <axis = 1> (a, order)")
add("Gather of one channel", "y = Gather <axis = -2> (a, s1)")
add("Gather of the first cell", "[blocks] m = Gather <axis = 2> (a, i0)  y = Sub(a, m)")
add("Split", "p, q = Split <axis = 1, num_outputs = 2> (a)  y = Sub(p, q)")
add("Split-11", "p, y = Split <axis = 1, split = [1, 3]> (a)", 11)
add("Split along the axis", "[blocks] p, q = Split <axis = 2, num_outputs = 2> (a)"
    "  y = Concat <axis = 2> (q, p)")
add("Concat", f"{OTHER}  y = Concat <axis = -2> (a, b)")
add("Concat that pads", "c = Concat <axis = 2> (prefix, a)  y = Conv(c, k1)")
add("Concat by position", "[blocks] y = Concat <axis = 1> (a, ramp_14t)")
add("Concat along the axis", "[blocks] y = Concat <axis = 2> (a, a)")
add("QLinearConcat", f"{BOTH_BYTES}  y = {MS}.QLinearConcat <axis = 1> ({Q}, q, {Q}, r, {Q})")
add("Tile", "d = Concat <axis = 0> (i2, i3, i1)  y = Tile(a, d)")
add("Tile along the axis", "d = Concat <axis = 0> (i1, i1, i2)  [blocks] y = Tile(a, d)")
add("Expand", "d = Concat <axis = 0> (i2, i3, i1, i1)  y = Expand(a, d)")

# Windows and Pads.
add("Conv", "y = Conv <strides = [2], dilations = [3], pads = [1, 4]> (a, k1, v4)")
add("Conv of each cell", "t = Transpose <perm = [2, 0, 1]> (a)  w = Slice(k1, i0, i1, i1)"
    "  y = Conv(t, w)")
add("Conv with weights from the data", "[blocks] m = ReduceMean(a, i2)  w = Add(k1, m)"
    "  y = Conv(a, w)")
add("ConvTranspose", "y = ConvTranspose <strides = [2], output_padding = [1]> (a, k1)")
add("ConvInteger", f"{BYTES}  y = ConvInteger <pads = [2, 1]> (q, kbytes, u0, u0)")
for domain in ("", f"{MS}."):
    add(f"{domain}QLinearConv", f"{BYTES}  y = {domain}QLinearConv <pads = [2, 1]> "
        f"(q, {Q}, kbytes, steps4, u0, {Q})")
_FUSED = f'{MS}.FusedConv <activation = "Relu", pads = [1, 1]> (a, k1, v4'
add("FusedConv", f"y = {_FUSED})")
add("FusedConv by position", f"[blocks] y = {_FUSED}, ramp_14t)")
_POOL = "kernel_shape = [3], strides = [2], pads = [1, 1]"
for op in ("MaxPool", "AveragePool", "LpPool"):
    add(op, f"y = {op} <{_POOL}> (a)")
    add(f"{op}, rounded up", f"y = {op} <{_POOL}, ceil_mode = 1> (a)")
    add(f"{op} of each cell", f"{ROWS}  y = {op} <{_POOL}> (t)")
add("MaxPool with unused indices", f"y, m = MaxPool <{_POOL}> (a)")
add("MaxPool's indices", f"[blocks] p, y = MaxPool <{_POOL}> (a)")
add("MaxPool's indices of each cell", f"{ROWS}  [blocks] p, m = MaxPool <{_POOL}> (t)  {BACK}")
add("QLinearAveragePool", f"{BYTES}  y = {MS}.QLinearAveragePool <{_POOL}> (q, {Q}, {Q})")
add("NhwcMaxPool", f"{ROWS}  q = QuantizeLinear(t, {Q})  y = {MS}.NhwcMaxPool <{_POOL}> (q)")
for mode in ("constant", "reflect", "edge"):
    add(f"Pad, {mode}", f'p = Pad <mode = "{mode}"> (a, pads)  y = Conv(p, k1)')
    for amounts in ("-2, -1", "-2, 3", "3, -2"):
        add(f"Pad, {mode}, by {amounts}", f"""d = Constant <value = int64[2] {{{amounts}}}> ()
            p = Pad <mode = "{mode}"> (a, d, , i2)  y = Conv <pads = [1, 1]> (p, k1)""")
add("Pad-2", "y = Pad <pads = [0, 0, 2, 0, 0, 1], value = 3.0> (a)", 10)
add("Pad that crops", "y = Pad(a, crops, one)")
add("Pad with axes", "d = Concat <axis = 0> (i3, i1)  y = Pad(a, d, , minus)")
add("Pad that wraps the channels", 'y = Pad <mode = "wrap"> (a, channel_pads)')
add("Pad with the length", f"{LENGTH}  c = Cast <to = 1> (n)  [blocks] y = Pad(a, channel_pads, c)")

# Resize.
for alignment in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"):
    for mode in ("nearest", "linear", "cubic"):
        for scale in (3, 1.5, 0.5):
            if alignment != "half_pixel_symmetric" or scale == 3:
                add(f"Resize, {mode}, {alignment}, {scale}", f"""{IMAGE}
                    r = Constant <value = float[4] {{1, 1, {scale}, 1}}> ()  y = Resize <mode =
                    "{mode}", coordinate_transformation_mode = "{alignment}"> (g, , r)""")
for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"):
    add(f"Resize, {rounding}", f'{_scales(1.5)}  y = Resize <nearest_mode = "{rounding}"> (a, , r)')
add("Resize, tf_half_pixel_for_nn", f"{_scales(2)}  e = Constant <value = float[0] {{}}> ()  y = "
    'Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn"> (a, e, r)', 11)
for scale in (2, 0.5):
    add(f"Resize-10, {scale}", f"{_scales(scale)}  y = Resize(a, r)", 10)
add("Upsample-7", "y = Upsample <scales = [1.0, 1.0, 3.0]> (a)", 7)
add("Upsample-9", f'{_scales(2)}  y = Upsample <mode = "linear"> (a, r)', 9)
add("Resize to a size", f'{sized(3, 1)}  y = Resize <mode = "linear"> (a, , , r)')
add("Resize of named axes", "r = Constant <value = float[1] {2}> ()"
    "  y = Resize <axes = [-1]> (a, , r)")
_CORNERS = '<mode = "linear", coordinate_transformation_mode = "align_corners">'
add("Resize, align_corners", f"{_scales(2)}  [blocks] y = Resize {_CORNERS} (a, , r)")
add("Resize of channels, align_corners", f"{ROWS}  {_scales(2)}  y = Resize {_CORNERS} (t, , r)")
add("Resize of a region", f'{_scales(2)}  [blocks] y = Resize <mode = "linear", '
    'coordinate_transformation_mode = "tf_crop_and_resize"> (a, roi, r)')
add("Resize with antialias", f'{IMAGE}  y = Resize <mode = "linear", antialias = 1> (g, , twice)')
add("Resize of bytes", f'{BYTES}  {_scales(4)}  y = Resize <mode = "linear"> (q, , r)')
add("Resize of bytes by 3, nearest", f"{BYTES}  {_scales(3)}  y = Resize(q, , r)")
add("Resize of bytes by 3",
    f'{BYTES}  {_scales(3)}  [blocks] y = Resize <mode = "linear"> (q, , r)')

# What is computed from the length.
add("zeros from the shape", "s = Shape(a)  z = ConstantOfShape(s)  y = Add(a, z)")
add("a bias spread to the shape", "s = Shape(a)  z = Expand(column, s)  y = Add(a, z)")
add("a sum of ones over the channels", f"{ONES}  m = ReduceSum(o, i1)  y = Div(a, m)")
add("one cell of the ones", f"{ONES}  m = Slice(o, minus, end, i2)  y = Div(a, m)")
add("the channels as a number", "s = Shape(a)  m = Gather(s, i1)  c = Cast <to = 1> (m)"
    "  y = Div(a, c)")
add("the length as a number", f"s = Shape(a)  m = Gather(s, i2)  {DIVIDED}")
add("Size", f"m = Size(a)  {DIVIDED}")
add("a square and one", f"{LENGTH}  p = Mul(n, n)  m = Add(p, i1)  {DIVIDED}")
add("a square and the length", f"{LENGTH}  p = Mul(n, n)  m = Add(p, n)  {DIVIDED}")
add("a clamped length", f"{LENGTH}  m = Min(n, s60)  {DIVIDED}")
add("a sum of ones", f"{ONES}  m = ReduceSum(o, i2)  {DIVIDED}")
add("a norm of ones", f"{ONES}  m = ReduceL2(o)  {DIVIDED}")
add("a Softmax of ones", f"{ONES}  p = Softmax(o)  m = Gather <axis = 2> (p, i0)  {DIVIDED}")
add("a product of ones", f"{ONES}  t = Transpose <perm = [0, 2, 1]> (o)  p = MatMul(o, t)"
    f"  m = ReduceMax(p)  {DIVIDED}")
add("ones in an Einsum", f'{ONES}  [blocks] y = Einsum <equation = "nct,ncu->nct"> (a, o)')
add("a sum of a tiled one", f"{LENGTH}  o = Tile(i1, n)  m = ReduceSum(o)  {DIVIDED}")
add("a sum of a table's start", f"{LENGTH}  p = Slice(table, i0, n)  m = ReduceSum(p)  {DIVIDED}")
add("a table's entry", f"{LENGTH}  e = Add(n, i1)  m = Slice(table, n, e)  {DIVIDED}")
add("Range", "s = Shape(a)  n = Gather(s, s2)  r = Range(s0, n, s1)  c = Cast <to = 1> (r)"
    "  [blocks] y = Add(a, c)")
add("the data repeated by the length", f"{IMAGE}  {LENGTH}  [blocks] e = Expand(g, n)"
    "  y = ReduceSum <keepdims = 0> (e, i3)")
add("a channel picked by the length", f"{LENGTH}  f = Constant <value = int64[1] {{5}}> ()"
    "  m = Mod(n, f)  c = Concat <axis = 1> (a, a)  e = Add(m, i1)"
    "  [blocks] y = Slice(c, m, e, i1)")
add("channels shifted by the length", f"{LENGTH}  f = Constant <value = int64[1] {{5}}> ()"
    "  m = Mod(n, f)  e = Sub(f, m)  d = Concat <axis = 0> (m, e)"
    "  [blocks] y = Pad(a, d, , i1)")
add("short signals padded in front", f"{LENGTH}  l = Sub(s20, n)  m = Max(l, s0)"
    "  d = Concat <axis = 0> (m, i0)  y = Pad(a, d, , i2)")
add("a Slice that cuts only short signals", f"{LENGTH}  d = Mul(n, i2)  e = Sub(d, s20)"
    "  y = Slice(a, i0, e, i2)")

# Functions and control flow.
_THEN = "then_branch = yes_body () => (float[] p) { p = Conv <pads = [2, 0]> (a, k1) }"
_ELSE = "else_branch = no_body () => (float[] q) { q = Softmax(a) }"
add("a function", "y = local.block(a, k1)")
add("a function with an attribute", "y = local.soft <axis = 1> (a)")
add("a function along the axis", "y = local.soft <axis = 2> (a)  # [blocks]\n")
add("a function that counts", f"m = local.cells(a)  {DIVIDED}")
add("If, decided", f"y = If <{_THEN}, {_ELSE}> (yes)")
add("If on a length of 20", f"{LENGTH}  e = Equal(n, s20)  c = Not(e)"
    f"  y = If <{_THEN}, {_ELSE}> (c)")
add("If on the length", f"{LENGTH}  c = Greater(n, s60)  [blocks] y = If <{_THEN}, {_ELSE}> (c)")
add("If that reads the length", f"""{LENGTH}  r = ReduceSum(v4)  g = Greater(r, zero)
    m = If <then_branch = yes_body () => (int64[1] p) {{ p = Identity(n) }},
        else_branch = no_body () => (int64[1] q) {{ q = Identity(i1) }}> (g)  {DIVIDED}""")
add("Loop", """[blocks] y = Loop <body = again (int64 i, bool go, float[] v) => (bool on, float[] w)
    { on = Identity(go)  w = Softmax(v) }> (s2, yes, a)""")
add("Scan", f"""{IN_TIME}  z = Squeeze(first_state, i0)  [blocks] l, m = Scan <num_scan_inputs = 1,
    body = each (float[] sum, float[] v) => (float[] next, float[] w)
    {{ next = Add(sum, v)  w = Identity(next) }}> (z, t)
    y = Transpose <perm = [1, 2, 0]> (m)""")
