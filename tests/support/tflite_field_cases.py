"""A case or more for each TFLite operator that `field` follows. A new operator must join them.

Each is a function of `a`, a convolved signal of the shape [1, length, 1, 4]. An operator that is
given `blocks=True` must block the axis, and the result then has that on its axis 1. All other
cases must tile.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import OpResolverType
from tflite_builder import SAME, VALID, Model, options

from support.judges import interpreter, invoke

INT8, UINT8, INT16 = ("int8", 0.02, -3), ("uint8", 0.02, 120), ("int16", 0.001, 0)


class Tensor(int):
    """Its index. Any other operand is a constant."""


def floats(*shape):
    return np.random.default_rng(shape).uniform(-0.5, 0.5, shape).astype("float32")


class Net:
    def __init__(self, length):
        self.length, self.model, self.operators = length, Model(), []
        self.graph = self.model.subgraph()
        self.is_blocked = self.needs_length = False

    def __call__(self, op, *inputs, table=None, to=("float32",), count=1, blocks=False, **fields):
        """`table` names the options that take the `fields`, and `to` is the outputs' encoding."""
        self.operators.append(op)
        self.is_blocked |= blocks
        name = "blocks" if blocks else f"t{len(self.operators)}"
        names = [f"{name}_{at}" if at else name for at in range(count)]
        outputs = [Tensor(self.graph.tensor(each, [None], *to)) for each in names]
        given = [self._operand(each) for each in inputs]
        # The builder wants an output, which an assignment lacks.
        self.graph.operator(op, given, -1, options=table and options(table, **fields))
        self.graph.table.operators[-1].outputs = outputs
        return outputs[0] if count == 1 else outputs

    def _operand(self, operand):
        if operand is None or isinstance(operand, Tensor):
            return -1 if operand is None else operand
        return self.stored(operand, "float32" if np.asarray(operand).dtype.kind == "f" else "int32")

    def stored(self, values, *encoding):
        return Tensor(self.graph.constant(f"c{len(self.graph.table.tensors)}", values, *encoding))

    def along(self):
        """The length, for a constant that is as long as the axis. The model then fixes that."""
        self.needs_length = True
        return self.length or 4

    def ramp(self, *shape):
        return floats(self.along(), *shape)

    def weights(self, *shape, is_hybrid=False, channel_axis=0):
        if not is_hybrid:
            return floats(*shape)
        scales = [0.004] * shape[channel_axis] if len(shape) == 4 else 0.004
        return self.stored(
            floats(*shape) * 250, "int8", scales, 0, channel_axis * (len(shape) == 4)
        )

    def variable(self, *shape):
        state = self.graph.tensor(f"state{len(self.graph.table.tensors)}", shape)
        self.graph.table.tensors[state].isVariable = True
        return Tensor(state)

    def conv(self, x, taps=3, padding=SAME, stride=1, is_hybrid=False, **more):
        weights = self.weights(4, taps, 1, 4, is_hybrid=is_hybrid)
        fields = {"padding": padding, "strideH": stride, "strideW": 1} | more
        return self("CONV_2D", x, weights, floats(4), table="Conv2D", **fields)

    def shape(self, x):
        return self("SHAPE", x, table="Shape", outType=2, to=("int32",))

    def add(self, a, b, **more):
        return self("ADD", a, b, table="Add", **more)

    def scaled_shape(self, x, times, by=1):
        """Its height times a ratio, and its width. A quotient is exact only at a fixed length."""
        self.needs_length |= by > 1
        size = self("SLICE", self.shape(x), [1], [2], to=("int32",))
        size = self("MUL", size, [times, 1], table="Mul", to=("int32",))
        return self("FLOOR_DIV", size, [by, 1], to=("int32",))

    def around(self, a, middle):
        """SPACE_TO_BATCH_ND and its inverse."""
        split = self("SPACE_TO_BATCH_ND", a, [2, 1], [[2, 2], [0, 0]])
        return self("BATCH_TO_SPACE_ND", middle(split), [2, 1], [[0, 0], [0, 0]])


class TfliteCase(NamedTuple):
    build: Callable
    resolver: OpResolverType = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    axis = 1

    def _net(self, length):
        net = Net(length)
        a = net.conv(Tensor(net.graph.input("x", [1, length, 1, 4])))
        net.graph.output(self.build(net, a))
        return net

    @property
    def is_blocked(self):
        return self._net(4).is_blocked

    @property
    def can_be_dynamic(self):
        return not self._net(4).needs_length

    def model(self, length):
        """A length of None is dynamic."""
        return self._net(length).model.pack()

    @staticmethod
    def signal(length):
        return np.random.default_rng(0).normal(size=(1, length, 1, 4)).astype("float32")

    def runner(self, length):
        runtime = interpreter(self.model(length), self.resolver)
        return lambda x: invoke(runtime, {"x": x})[0]

    def operators(self):
        return set(self._net(4).operators[1:])


CASES = {}
BOOL, INT32 = ("bool",), ("int32",)


def add(name, build):
    assert name not in CASES
    CASES[name] = TfliteCase(build)


def case(build):
    add(build.__name__.replace("_", " "), build)


def _each(names, build, suffix=""):
    for op in names.split():
        add(f"{op}{suffix}", lambda g, a, op=op: build(g, op, a))


def _bytes(g, a):
    return g("CAST", g("MUL", g("ABS", a), 40.0, table="Mul"), to=INT32)


def _signs(g, a):
    return g("GREATER", a, 0.0, to=BOOL)


# fmt: off
# Elementwise operators.
_each("""ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
    ROUND SIGN SIN SQUARE TANH ZEROS_LIKE""", lambda g, op, a: g(op, a))
_each("LOG RSQRT SQRT", lambda g, op, a: g(op, g("EXP", a)))
_each("COMPLEX_ABS IMAG REAL", lambda g, op, a: g(op, g("CAST", a, to=("complex64",))))
add("LEAKY_RELU", lambda g, a: g("LEAKY_RELU", a, table="LeakyRelu", alpha=0.2))
add("FAKE_QUANT", lambda g, a: g("FAKE_QUANT", a, table="FakeQuant", min=-1, max=1, numBits=8))
_BINARY = "ADD DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL POW SQUARED_DIFFERENCE SUB"
_each(f"{_BINARY} ADD_N ATAN2", lambda g, op, a: g(op, g("EXP", a), g("EXP", g.conv(a, 4))))
_each(f"{_BINARY} PRELU", lambda g, op, a: g(op, g("EXP", a), floats(4)), " by channel")
_each("ADD MUL MAXIMUM PRELU", lambda g, op, a: g(op, a, g.ramp(1, 4), blocks=True), " by position")
add("ADD of one value", lambda g, a: g.add(a, np.ones((g.along(), 1, 1))))
_each("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL",
    lambda g, op, a: g(op, g("ROUND", a), g("ROUND", g.conv(a, 4)), to=BOOL))
_each("LOGICAL_AND LOGICAL_OR", lambda g, op, a: g(op, _signs(g, a), _signs(g, g.conv(a)), to=BOOL))
add("LOGICAL_NOT", lambda g, a: g("LOGICAL_NOT", _signs(g, a), to=BOOL))
_each("BITWISE_XOR RIGHT_SHIFT", lambda g, op, a: g(op, _bytes(g, a), [0, 1, 2, 3], to=INT32))
_each("SELECT SELECT_V2", lambda g, op, a: g(op, _signs(g, g.conv(a)), a, g("NEG", a)))


@case
def select_by_position(g, a):
    """A vector as the condition lies along the first axis."""
    rows = g("RESHAPE", a, [-1, 4])
    chosen = g("SELECT", g.stored(g.ramp() > 0, "bool"), rows, g("NEG", rows), blocks=True)
    return g("EXPAND_DIMS", chosen, 0)


# Quantisation.
for encoding in (INT8, UINT8, INT16):
    add(f"QUANTIZE to {encoding[0]}",
        lambda g, a, e=encoding: g("DEQUANTIZE", g("QUANTIZE", a, to=e)))
add("QUANTIZE again", lambda g, a: g("QUANTIZE", g("QUANTIZE", a, to=INT8), to=UINT8))
add("QUANTIZE by channel",
    lambda g, a: g("DEQUANTIZE", _quantised_along(g, a, [0.01, 0.02, 0.03, 0.04], 3)))
add("QUANTIZE with one scale for all",
    lambda g, a: g("DEQUANTIZE", _quantised_along(g, a, [0.02] * g.along(), 1)))
add("QUANTIZE by position",
    lambda g, a: _quantised_along(g, a, (g.ramp() + 1) / 50, 1, blocks=True))


def _quantised_along(g, a, scales, axis, **more):
    """LiteRT counts the scales when it loads the file, so that must give the shape."""
    result = g("QUANTIZE", a, to=("int8", scales, 0, axis), **more)
    g.graph.table.tensors[result].shape = [1, g.length or 1, 1, 4]
    g.graph.table.tensors[result].shapeSignature = [1, g.length or -1, 1, 4]
    return result


@case
def dequantize_of_a_constant(g, a):
    ones = g.stored(np.ones((g.along(), 1, 1)), "int8", g.ramp() + 1, 0, 0)
    return g.add(a, g("DEQUANTIZE", ones), blocks=True)


# Normalisations and reductions.
def _time_last(g, a, middle):
    return g("TRANSPOSE", middle(g("TRANSPOSE", a, [0, 3, 2, 1])), [0, 3, 2, 1])


_NORMS = {
    "SOFTMAX": {"table": "Softmax", "beta": 1.0},
    "LOG_SOFTMAX": {},
    "L2_NORMALIZATION": {"table": "L2Norm"},
    "LOCAL_RESPONSE_NORMALIZATION":
        {"table": "LocalResponseNormalization", "radius": 99, "bias": 1, "alpha": 1, "beta": 1},
}
_each(" ".join(_NORMS), lambda g, op, a: g(op, a, **_NORMS[op]))
_each(" ".join(_NORMS),
    lambda g, op, a: _time_last(g, a, lambda t: g(op, t, blocks=True, **_NORMS[op])),
    " along the axis")
add("CUMSUM", lambda g, a: g("CUMSUM", a, 3, table="Cumsum"))
add("CUMSUM along the axis", lambda g, a: g("CUMSUM", a, 1, table="Cumsum", blocks=True))
add("REVERSE_V2", lambda g, a: _time_last(g, a, lambda t: g("REVERSE_V2", t, [1])))
add("REVERSE_V2 of the axis", lambda g, a: g.conv(g("REVERSE_V2", a, [1], blocks=True)))
_each("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD",
    lambda g, op, a: g(op, a, [0, -1, 3], table="Reducer"))
_each("REDUCE_ALL REDUCE_ANY", lambda g, op, a: g(op, _signs(g, a), [3], table="Reducer", to=BOOL))
_each("MEAN SUM", lambda g, op, a: g.add(a, g(op, a, [1], table="Reducer", keepDims=True,
    blocks=True)), " along the axis")
_each("ARG_MAX ARG_MIN", lambda g, op, a: g(op, a, 3, table=op.title().replace("_", ""),
    outputType=2, to=INT32))


# Products. With integer weights they quantise each row on its own.
def _dense(g, x, depth=4, is_hybrid=False, **more):
    weights = g.weights(4, depth, is_hybrid=is_hybrid)
    return g("FULLY_CONNECTED", x, weights, floats(4), table="FullyConnected", **more)


def _matmul(g, a, b, **more):
    return g("BATCH_MATMUL", a, b, table="BatchMatMul", **more)


for kind, is_hybrid in (("", False), (", hybrid", True)):
    add(f"FULLY_CONNECTED{kind}", lambda g, a, h=is_hybrid: _dense(g, a, 4, h))
    add(f"FULLY_CONNECTED with all axes{kind}",
        lambda g, a, h=is_hybrid: _dense(g, a, 4, h, keepNumDims=True))
    add(f"FULLY_CONNECTED of two cells{kind}", lambda g, a, h=is_hybrid: _dense(g, a, 8, h))
    add(f"BATCH_MATMUL in the batch{kind}",
        lambda g, a, h=is_hybrid: _matmul(g, a, g.weights(4, 3, is_hybrid=h)))
    add(f"BATCH_MATMUL{kind}", lambda g, a, h=is_hybrid: _matmul(
        g, g("RESHAPE", a, [1, -1, 4]), g.weights(3, 4, is_hybrid=h), adjY=True))
    add(f"BATCH_MATMUL, transposed{kind}", lambda g, a, h=is_hybrid: _matmul(
        g, g("TRANSPOSE", a, [0, 2, 3, 1]), g.weights(4, 3, is_hybrid=h), adjX=True))
add("FULLY_CONNECTED, hybrid and asymmetric",
    lambda g, a: _dense(g, a, 4, True, asymmetricQuantizeInputs=True))
add("FULLY_CONNECTED along the axis",
    lambda g, a: g.add(a, _dense(g, a, 4 * g.along(), blocks=True)))
add("BATCH_MATMUL from the left", lambda g, a: _matmul(g, floats(3, 4), a, adjY=True))
add("BATCH_MATMUL by position", lambda g, a: _matmul(g, a, g.ramp(4, 4), blocks=True))


@case
def batch_matmul_as_attention(g, a):
    rows = g("RESHAPE", a, [1, -1, 4])
    return _matmul(g, _matmul(g, rows, rows, adjY=True, blocks=True), rows)


# Recurrent layers, which keep their state in the interpreter.
def _rnn(g, x, batch, **more):
    weights = floats(4, 4) / 20, np.eye(4), np.zeros(4), g.variable(batch, 4)
    return g("UNIDIRECTIONAL_SEQUENCE_RNN", x, *weights, table="SequenceRNN", blocks=True, **more)


def _lstm(g, x, batch, **more):
    gates = [floats(4, 4)] * 8 + [None] * 3 + [np.full(4, n) for n in (0.0, 9.0, 0.0, 0.0)]
    given = *gates, None, None, g.variable(batch, 4), g.variable(batch, 4)
    return g("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *given, table="UnidirectionalSequenceLSTM",
        fusedActivationFunction=4, blocks=True, **more)


for name, layer in (("RNN", _rnn), ("LSTM", _lstm)):
    add(name, lambda g, a, f=layer: f(g, g("RESHAPE", a, [1, -1, 4]), 1))
    add(f"{name} of each cell",
        lambda g, a, f=layer: f(g, g("RESHAPE", a, [1, -1, 4]), g.along(), timeMajor=True))


@case
def a_variable_that_each_run_changes(g, a):
    def handle():
        result = g("VAR_HANDLE", table="VarHandle", sharedName="v", container="")
        g.graph.table.tensors[result].type = 13
        return result

    main, g.graph = g.graph, g.model.subgraph("start")
    g("ASSIGN_VARIABLE", handle(), floats(4), count=0)
    g.graph = main
    g("CALL_ONCE", table="CallOnce", initSubgraphIndex=1, count=0)
    variable = handle()
    old = g("READ_VARIABLE", variable)
    g.graph.table.tensors[old].shape, g.graph.table.tensors[old].shapeSignature = [4], None
    g("ASSIGN_VARIABLE", variable, g.add(old, 1.0), count=0)
    return g.add(a, old, blocks=True)


def _random(g, op, a):
    drawn = g(op, [4], table="Random")
    g.graph.table.tensors[drawn].shape, g.graph.table.tensors[drawn].shapeSignature = [4], None
    return g.add(a, drawn, blocks=True)


_each("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", _random)

# Operators that move cells.
add("TRANSPOSE", lambda g, a: g("TRANSPOSE", a, [3, 2, 0, 1]))
add("RESHAPE", lambda g, a: g("RESHAPE", a, [1, -1, 2]))
add("RESHAPE by its options", lambda g, a: g("RESHAPE", a, table="Reshape", newShape=[-1, 8]))
add("SQUEEZE", lambda g, a: g("SQUEEZE", a, table="Squeeze", squeezeDims=[0, -2]))
add("EXPAND_DIMS", lambda g, a: g("EXPAND_DIMS", a, 1))
add("SLICE", lambda g, a: g("SLICE", a, [0, 2, 0, 1], [-1, -1, 1, 2]))
add("STRIDED_SLICE", lambda g, a: g("STRIDED_SLICE", a, [0, 1, 0, 3], [1, -1, 1, 0], [1, 2, 1, -1],
    table="StridedSlice", shrinkAxisMask=1))
add("STRIDED_SLICE with dots and a new axis", lambda g, a: g("STRIDED_SLICE", a, [0, 0, 1],
    [0, 0, 3], [1, 1, 1], table="StridedSlice", newAxisMask=1, ellipsisMask=2))
add("STRIDED_SLICE of the last cell", lambda g, a: g.add(a, g("STRIDED_SLICE", a, [0, -1], [1, 0],
    [1, 1], table="StridedSlice", shrinkAxisMask=2, blocks=True)))
add("GATHER", lambda g, a: g("GATHER", a, [[2, 0], [1, 1]], table="Gather", axis=3))
add("GATHER in front", lambda g, a: g("GATHER", a, [[0, 0]], table="Gather", axis=0))
add("GATHER of the first cell",
    lambda g, a: g.add(a, g("GATHER", a, [0], table="Gather", axis=1, blocks=True)))
add("SPLIT", lambda g, a: g.add(*g("SPLIT", 3, a, table="Split", numSplits=2, count=2)))
add("SPLIT along the axis",
    lambda g, a: g.add(*g("SPLIT", 1, a, table="Split", numSplits=2, count=2, blocks=True)))
add("SPLIT_V", lambda g, a: g("SPLIT_V", a, [1, -1], 3, table="SplitV", numSplits=2, count=2)[1])
add("UNPACK", lambda g, a: g("UNPACK", g("TRANSPOSE", a, [3, 1, 2, 0]), table="Unpack", num=4,
    count=4)[2])
add("PACK", lambda g, a: g("PACK", a, g.conv(a), table="Pack", valuesCount=2, axis=1))
add("PACK by position", lambda g, a: g("PACK", a, g.ramp(1, 4)[None], table="Pack", valuesCount=2,
    axis=-1, blocks=True))
add("CONCATENATION", lambda g, a: g("CONCATENATION", a, g.conv(a), table="Concatenation", axis=-1))
add("CONCATENATION that pads",
    lambda g, a: g.conv(g("CONCATENATION", floats(1, 2, 1, 4), a, table="Concatenation", axis=1)))
add("CONCATENATION by position", lambda g, a: g("CONCATENATION", a, g.ramp(1, 4)[None],
    table="Concatenation", axis=3, blocks=True))
add("TILE", lambda g, a: g("TILE", a, [2, 1, 3, 1]))
add("TILE along the axis", lambda g, a: g("TILE", a, [1, 2, 1, 1], blocks=True))
add("DEPTH_TO_SPACE", lambda g, a: g("DEPTH_TO_SPACE", a, table="DepthToSpace", blockSize=2))
add("SPACE_TO_DEPTH",
    lambda g, a: g("SPACE_TO_DEPTH", g("TILE", a, [1, 1, 2, 1]), table="SpaceToDepth", blockSize=2))


@case
def broadcast_to(g, a):
    result = g("BROADCAST_TO", a, g("MUL", g.shape(a), [2, 1, 3, 1], table="Mul", to=INT32))
    g.model.table.operatorCodes[-1].version = 2
    return result


# Windows and Pads.
_STRIDED = {"padding": SAME, "strideH": 2, "strideW": 1}
add("CONV_2D", lambda g, a: g.conv(a, 4, stride=3, dilationHFactor=2))
add("CONV_2D, hybrid", lambda g, a: g.conv(a, is_hybrid=True, blocks=True))
add("CONV_2D of each cell, hybrid",
    lambda g, a: g.conv(g("TRANSPOSE", a, [1, 0, 2, 3]), is_hybrid=True))
for kind, is_hybrid in (("", False), (", hybrid", True)):
    add(f"DEPTHWISE_CONV_2D{kind}", lambda g, a, h=is_hybrid: g("DEPTHWISE_CONV_2D", a,
        g.weights(1, 3, 1, 4, is_hybrid=h, channel_axis=3), floats(4), table="DepthwiseConv2D",
        depthMultiplier=1, blocks=h, **_STRIDED))
    add(f"TRANSPOSE_CONV{kind}", lambda g, a, h=is_hybrid: g("TRANSPOSE_CONV",
        g("MUL", g.shape(a), [1, 2, 1, 1], table="Mul", to=INT32),
        g.weights(4, 3, 1, 4, is_hybrid=h), a, table="TransposeConv", blocks=h,
        **_STRIDED))
add("CONV_3D", lambda g, a: g("CONV_3D", g("EXPAND_DIMS", a, 1), floats(1, 3, 1, 4, 4),
    table="Conv3D", strideD=1, **_STRIDED))
add("CONV_3D_TRANSPOSE", lambda g, a: g("CONV_3D_TRANSPOSE",
    g("MUL", g.shape(cube := g("EXPAND_DIMS", a, 1)), [1, 1, 2, 1, 1], table="Mul", to=INT32),
    floats(1, 3, 1, 4, 4), cube, table="Conv3D", strideD=1, **_STRIDED))
_each("MAX_POOL_2D AVERAGE_POOL_2D L2_POOL_2D",
    lambda g, op, a: g(op, a, table="Pool2D", filterHeight=3, filterWidth=1, **_STRIDED))
_PADS = [[0, 0], [2, 1], [0, 0], [0, 0]]
add("PAD", lambda g, a: g.conv(g("PAD", a, _PADS), padding=VALID))
add("PADV2", lambda g, a: g.conv(g("PADV2", a, _PADS, 3.0), padding=VALID))
for mode in (0, 1):
    add(f"MIRROR_PAD {mode}",
        lambda g, a, m=mode: g("MIRROR_PAD", a, _PADS, table="MirrorPad", mode=m))
add("SPACE_TO_BATCH_ND", lambda g, a: g.around(a, lambda s: g.conv(s, padding=VALID)))
add("SPACE_TO_BATCH_ND around more",
    lambda g, a: g.around(a, lambda s: g("RELU", g.add(g.conv(s), floats(1, 1, 1, 4)))))
add("SPACE_TO_BATCH_ND, hybrid",
    lambda g, a: g.around(a, lambda s: g.conv(s, is_hybrid=True, blocks=True)))
add("SPACE_TO_BATCH_ND with a bias for each phase",
    lambda g, a: g.around(a, lambda s: g.add(s, floats(2, 1, 1, 4), blocks=True)))
add("SPACE_TO_BATCH_ND with the phases mixed",
    lambda g, a: g.around(a, lambda s: g("CUMSUM", s, 0, table="Cumsum", blocks=True)))


# Resize.
def resize(g, a, op, times, by=1, to=("float32",), **more):
    data = a if to == ("float32",) else g("QUANTIZE", a, to=to)
    size = g.scaled_shape(a, times, by)
    return g(op, data, size, table=op.title().replace("_", ""), to=to, **more)


for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
    add(f"{op}, align_corners",
        lambda g, a, op=op: resize(g, a, op, 8, alignCorners=True, blocks=True))
    for to in (("float32",), INT8, UINT8, INT16):
        for times, by in ((2, 1), (3, 1), (8, 1), (1, 3)):
            for is_centred in (False, True):
                drifts = op == "RESIZE_BILINEAR" and len(to) > 1 and times == 3
                # Bytes without a sign are weighed in floats, whose error needs a far longer axis.
                if not (drifts and to == UINT8):
                    add(f"{op}, {to[0]}, {times}/{by}{', centred' if is_centred else ''}",
                        lambda g, a, given=(op, times, by, to), c=is_centred, b=drifts:
                            resize(g, a, *given, halfPixelCenters=c, blocks=b))
add("RESIZE_NEAREST_NEIGHBOR by 7", lambda g, a: resize(g, a, "RESIZE_NEAREST_NEIGHBOR", 7))
add("RESIZE_NEAREST_NEIGHBOR by 41",
    lambda g, a: resize(g, a, "RESIZE_NEAREST_NEIGHBOR", 41, blocks=True))

# What is computed from the length.
add("FILL", lambda g, a: g.add(a, g("FILL", g.shape(a), 2.0)))


@case
def a_sum_of_ones(g, a):
    count = g("SUM", g("FILL", g.shape(a), 1.0), [1], table="Reducer", keepDims=True)
    return g("DIV", a, count, table="Div", blocks=True)


def _callee(g, name, build):
    """A subgraph from a signal to what `build` makes of it. Gives its number."""
    main, g.graph = g.graph, g.model.subgraph(name)
    g.graph.output(build(Tensor(g.graph.input(name, [1, g.length, 1, 4]))))
    g.graph = main
    return len(g.model.table.subgraphs) - 1


@case
def positions(g, a):
    length = g("GATHER", g.shape(a), 1, table="Gather", to=("int32",))
    counted = g("CAST", g("RANGE", 0, length, 1, to=("int32",)))
    return g.add(a, g("RESHAPE", counted, [-1, 1, 1]), blocks=True)


@case
def rfft2d(g, a):
    return g("COMPLEX_ABS", g("RFFT2D", a, [1, 4], to=("complex64",)))


@case
def gather_nd(g, a):
    picked = g("GATHER_ND", g("TRANSPOSE", a, [3, 1, 2, 0]), [[2], [0], [1]])
    return g("TRANSPOSE", picked, [3, 1, 2, 0])


def _along_time(g, v):
    return g("CUMSUM", v, 1, table="Cumsum")


@case
def if_on_a_constant(g, a):
    branch = _callee(g, "branch", lambda v: _along_time(g, v))
    fields = {"thenSubgraphIndex": branch, "elseSubgraphIndex": branch}
    return g("IF", g.stored([True], "bool"), a, table="If", blocks=True, **fields)


@case
def while_on_the_data(g, a):
    def is_small(v):
        return g("LESS", g("REDUCE_MAX", v, [0, 1, 2, 3], table="Reducer"), 1e4, to=BOOL)

    condition = _callee(g, "condition", is_small)
    body = _callee(g, "body", lambda v: _along_time(g, g("ABS", v)))
    return g("WHILE", a, table="While", condSubgraphIndex=condition, bodySubgraphIndex=body,
        blocks=True)
