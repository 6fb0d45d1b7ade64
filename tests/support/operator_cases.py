"""Single ONNX operators with every attribute that the executor covers, to compare with onnxruntime.

As a program it runs each case in every opset and float type that onnxruntime takes it in.
"""

import itertools
import sys
from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import padtool
from support.judges import run_onnx
from support.onnx_models import graph, node, port

_RANDOM = np.random.default_rng(0)
NEWEST_OPSET = 28
"""That onnxruntime takes."""


class Case(NamedTuple):
    op: str
    opset: int
    operands: list
    attributes: dict
    outputs: int = 1

    def __str__(self):
        settings = (f"{key}={value}" for key, value in self.attributes.items() if key != "value")
        return " ".join([self.op, str(self.opset), *settings])

    def built(self):
        """The model and its inputs. Every operand is an input, so that nothing is folded."""
        names = ["" if x is None else f"x{at}" for at, x in enumerate(self.operands)]
        feeds = {name: np.asarray(x) for name, x in zip(names, self.operands, strict=True) if name}
        domain, _, op = self.op.rpartition(".")
        outputs = [f"y{at}" for at in range(self.outputs)]
        body = graph(
            [node(op, names, outputs, domain=domain, **self.attributes)],
            [port(name, None, x.dtype) for name, x in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
        )
        opsets = [helper.make_opsetid(*each) for each in {domain: 1, "": self.opset}.items()]
        return helper.make_model(body, opset_imports=opsets, ir_version=10), feeds

    def typed(self, dtype):
        """With its float data in another type. A Resize keeps its scales."""
        count = 1 if self.op in ("Resize", "Upsample") else len(self.operands)
        with np.errstate(over="ignore"):
            data = [
                x.astype(dtype) if getattr(x, "dtype", "") == np.float32 else x
                for x in self.operands[:count]
            ]
        return self._replace(operands=[*data, *self.operands[count:]])


def assert_agrees(case, expected=None):
    model, feeds = case.built()
    expected = run_onnx(model, feeds) if expected is None else expected
    for got, wanted in zip(padtool.run(model, feeds).values(), expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            tolerance = 4e-3 if wanted.dtype == np.float16 else 2e-5
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * float(scale))
        else:
            # Integers that come from floats may be rounded either way.
            is_rounded = case.op.startswith("com.microsoft.Q") or "mode" in case.attributes
            assert np.abs(got.astype(object) - wanted).max(initial=0) <= is_rounded


def f(*shape):
    return np.asarray(_RANDOM.standard_normal(shape), np.float32)


def q(*shape, dtype="uint8"):
    return _RANDOM.integers(0, 256, shape).astype(dtype)


def i(*cells):
    return np.array(cells, np.int64)


def cases(ops, opset, operands, /, outputs=1, **choices):
    """Every combination. A tuple lists an attribute's values, and None leaves it out."""
    lists = [each if isinstance(each, tuple) else (each,) for each in choices.values()]
    for op, values in itertools.product(ops.split(), itertools.product(*lists)):
        given = {key: n for key, n in zip(choices, values, strict=True) if n is not None}
        yield Case(op, opset, operands, given, outputs)


X, Y, C = f(2, 4, 5, 6), f(5, 6), f(4)
TIES, HUGE = np.rint(X), np.float32([3e9, -3e9, 1e30, np.inf, -np.inf, 0.25, 0.75, -300])
N, M = (X * 9).astype("int32"), np.int32([1, -2, 3, -4, 5, 7])
ONE, ZERO, BOTH = np.float32(1), np.uint8(120), (0, 1)
STEP, EMPTY = np.float32(0.05), np.float32([])


def _elementwise():
    yield from cases(
        """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor HardSwish Identity IsNaN
        Log Mish Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh
        Size NonZero GlobalAveragePool GlobalMaxPool""",
        20,
        [X],
    )
    yield from cases("Round Sign Softplus Sigmoid", 20, [np.float32([0.5, 1.5, -2.5, 0, 99, -99])])
    pairs = "Add Sub Mul Div Max Min Equal Greater Less GreaterOrEqual LessOrEqual"
    yield from cases(f"{pairs} Pow PRelu Sum Mean", 16, [X, Y])
    yield from cases(pairs, 16, [N, M])
    yield from cases("Max Min Sum Mean", 13, [Y, X, f(6)])
    yield from cases("Pow", 15, [X, abs(M)])
    yield from cases("Pow", 15, [abs(N), np.float32(0.5)])
    yield from cases("Mod", 13, [N, M], fmod=BOTH)
    yield from cases("Mod", 13, [X, Y], fmod=1)
    yield from cases("And Or Xor", 13, [X > 0, Y > 0])
    yield from cases("Not", 13, [X > 0])
    yield from cases("BitwiseAnd BitwiseOr BitwiseXor", 18, [N, M])
    yield from cases("BitwiseNot", 18, [N])
    yield from cases("BitShift", 13, [q(6), q(6) % 8], direction=("LEFT", "RIGHT"))
    yield from cases("BitCast", 26, [X], to=TensorProto.INT32)
    yield from cases("Where", 16, [Y > 0, X, f(6)])
    yield from cases("Celu Elu LeakyRelu ThresholdedRelu", 16, [X], alpha=(None, 0.3, 2.0))
    yield from cases("Elu LeakyRelu ThresholdedRelu", 16, [X], alpha=(0.0, -0.5))
    yield from cases("Swish", 24, [X], alpha=(None, 0.3))
    yield from cases("HardSigmoid", 13, [X], alpha=(None, 0.0, 0.7), beta=(None, 0.0))
    yield from cases("Selu", 13, [X], alpha=(None, 0.3), gamma=(None, 2.0))
    yield from cases("Shrink", 13, [X], bias=(None, 0.3), lambd=(None, 1.0))
    yield from cases("Gelu", 20, [X], approximate=(None, "tanh"))
    yield from cases("IsInf", 13, [HUGE], detect_negative=BOTH, detect_positive=BOTH)
    yield from cases("Clip", 9, [X], min=(None, 0.0, -0.5), max=(None, 0.0))
    for bounds in ([], [ONE], [None, ONE], [ONE, -ONE], [np.float32([0]), np.float32([1])]):
        yield from cases("Clip", 13, [X, *bounds])
    kinds = TensorProto.INT32, TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.INT8
    yield from cases("Cast", 13, [X * 9], to=kinds)
    yield from cases("Cast", 13, [N * 99], to=(TensorProto.UINT8, TensorProto.FLOAT))
    yield from cases("CastLike", 15, [X * 9, M])
    yield from cases("Dropout", 10, [X], ratio=0.3)
    yield from cases("Dropout", 13, [X, STEP, np.bool_(False)], 2, seed=1)
    yield from cases("ai.onnx.ml.Binarizer", 13, [Y], threshold=(None, 0.5))
    yield from cases("ai.onnx.ml.Scaler", 13, [f(3, 2)], offset=[1.0, 2.0], scale=[0.5, 3.0])
    yield from cases("ai.onnx.ml.ArrayFeatureExtractor", 13, [Y, i(4, 0)])


def _reductions():
    names = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare"
    ops = " ".join(f"Reduce{name}" for name in names.split())
    yield from cases(f"{ops} ReduceSum", 11, [abs(X)], axes=(None, [-1, 1]), keepdims=BOTH)
    for axes in ([], [i()], [i(3, 0)]):
        yield from cases(f"{ops} ReduceSum", 18, [abs(Y + X), *axes], noop_with_empty_axes=BOTH)
    yield from cases("ReduceL1 ReduceL2 ReduceSumSquare", 18, [X], noop_with_empty_axes=1)
    yield from cases("ReduceL1 ReduceL2 ReduceMean ReduceSum ReduceSumSquare", 18, [N, i(1)])
    yield from cases("ReduceMax ReduceSum ReduceProd", 18, [f(2, 0), i(1)])
    for opset in (11, 13):
        yield from cases("Softmax LogSoftmax Hardmax", opset, [X], axis=(None, 0, 2, -1, -3))
    yield from cases(
        "ArgMax ArgMin", 13, [TIES], axis=(None, -2), keepdims=BOTH, select_last_index=BOTH
    )
    for axis in (np.int64(1), np.int32([-1])):
        yield from cases("CumSum", 14, [X, axis], exclusive=BOTH, reverse=BOTH)
    yield from cases("CumProd", 26, [X, np.int64(1)], exclusive=BOTH, reverse=BOTH)
    yield from cases("TopK", 9, [TIES], 2, k=2, axis=(None, 1))
    yield from cases("TopK", 11, [TIES, i(3)], 2, axis=(None, 1), largest=BOTH, sorted=1)
    yield from cases("Unique", 11, [np.float32(X[..., 0, :2] > 0)], 4, axis=(None, 1), sorted=BOTH)
    yield from cases("GlobalLpPool", 13, [X], p=(None, 1, 3))
    yield from cases("LpNormalization", 13, [X], axis=(None, 0, 1), p=(1, 2))
    yield from cases("LRN", 13, [X], size=(1, 3, 5), alpha=0.5, beta=(None, 0.3), bias=(None, 2.0))
    yield from cases("MeanVarianceNormalization", 13, [X], axes=(None, [2, 3], [1, 2, 3]))
    statistics, epsilons = [X, C, f(4), f(4), C**2], (None, 0.5)
    for opset in (7, 9, 15):
        yield from cases("BatchNormalization", opset, statistics, epsilon=epsilons, momentum=0.5)
    yield from cases("BatchNormalization", 7, [X, *abs(f(4, 4, 5, 6))], spatial=0)
    yield from cases("BatchNormalization", 15, statistics, 3, training_mode=1, momentum=(None, 0.5))
    yield from cases("InstanceNormalization", 13, statistics[:3], epsilon=epsilons)
    yield from cases(
        "GroupNormalization", 21, statistics[:3], num_groups=(1, 2), epsilon=epsilons, stash_type=1
    )
    yield from cases("LayerNormalization", 17, [X, Y, f(5, 6)], 3, axis=(2, -2), epsilon=epsilons)
    yield from cases("LayerNormalization RMSNormalization", 23, [X, f(6)], axis=(None, 1))
    yield from cases("RMSNormalization", 23, [X, f(6)], epsilon=0.5)
    for weights in ([], [abs(C)]):
        yield from cases(
            "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
            13,
            [X, abs(N[:, 0]).astype("int64") % 4, *weights],
            ignore_index=(None, 1),
            reduction=(None, "none", "sum"),
        )


def _products():
    for bias in ([], [f(5)], [f(5, 1)]):
        yield from cases(
            "Gemm",
            13,
            [f(5, 5), f(5, 5), *bias],
            alpha=0.5,
            beta=(0.0, 2.0),
            transA=BOTH,
            transB=BOTH,
        )
    for pair in ([X, f(6, 3)], [X, f(6)], [f(5), X], [N, N.swapaxes(2, 3)]):
        yield from cases("MatMul", 13, pair)
    yield from cases("Einsum", 13, [X, Y], equation=("...ij,kj->...ik", "abji,ji", "a b i j,ij->b"))
    yield from cases("Det", 13, [f(2, 3, 3)])
    yield from cases("MatMulInteger", 13, [q(4, 4), q(4, 4), ZERO, q(4)])
    yield from cases(
        "QLinearMatMul", 13, [q(4, 4), STEP, ZERO, q(4, 4), abs(C) / 99, q(4), ONE, ZERO]
    )
    for more in ([], [f(3, 7)], [f(3, 7) > -1]):
        operands = [f(2, 3, 8), f(2, 7, 4), f(2, 7, 4), *more]
        yield from cases(
            "Attention",
            23,
            operands,
            q_num_heads=2,
            kv_num_heads=1,
            scale=(None, 0.3),
            softcap=(None, 0.5),
        )
    heads = [f(1, 2, 5, 4) for _ in range(3)]
    yield from cases("Attention", 23, heads, is_causal=1, softmax_precision=(None, 1))
    past = [*heads, f(5, 8), f(1, 2, 3, 4), f(1, 2, 3, 4)]
    yield from cases("Attention", 23, past, 4, qk_matmul_output_mode=(1, 2, 3), softcap=0.5)
    yield from cases("Attention", 23, past, 4)
    angles = [f(2, 3, 8), f(9, 1), f(9, 1), i([0, 4, 2], [8, 1, 1])]
    yield from cases(
        "RotaryEmbedding", 23, angles, num_heads=2, rotary_embedding_dim=2, interleaved=BOTH
    )
    for length in ([], [np.int64(8)], [np.int64(3)]):
        yield from cases("DFT", 17, [f(2, 5, 6, 1), *length], axis=(None, 2, -2), onesided=BOTH)
        yield from cases("DFT", 17, [f(2, 5, 6, 2), *length], inverse=BOTH)
    for length in ([], [np.int64(8)], [np.int64(9)]):
        yield from cases("DFT", 20, [f(2, 3, 5, 2), *length], inverse=1, onesided=BOTH)
    yield from cases("DFT", 20, [f(2, 5, 6, 2), None, np.int64(1)])
    for frames in ([f(8)], [None, np.int64(7)], [f(8), np.int64(8)]):
        yield from cases("STFT", 17, [f(2, 30, 1), np.int64(3), *frames], onesided=(None, 0))
    yield from cases("STFT", 17, [f(2, 30, 2), np.int64(3), f(8)], onesided=0)
    windows = "BlackmanWindow HammingWindow HannWindow"
    yield from cases(windows, 17, [np.int64(9)], periodic=BOTH, output_datatype=(None, 11))
    bands = [*i(8, 64, 8000), np.float32(20), np.float32(3800)]
    yield from cases("MelWeightMatrix", 17, bands, output_datatype=(None, 11))


def _quantised():
    for x in (X * 9, HUGE):
        for zero in ([], [ZERO], [np.int8(-3)]):
            yield from cases("QuantizeLinear", 13, [x, np.float32(0.5), *zero])
    yield from cases("QuantizeLinear", 13, [X * 9, abs(f(5)), q(5)], axis=(2, -2))
    yield from cases("QuantizeLinear", 21, [X * 9, STEP], output_dtype=TensorProto.INT16)
    blocks = [abs(f(5, 2)), q(5, 2)]
    yield from cases("QuantizeLinear", 21, [Y * 9, *blocks], axis=1, block_size=4)
    yield from cases("DequantizeLinear", 21, [q(5, 6), *blocks], axis=1, block_size=4)
    yield from cases("DequantizeLinear", 13, [q(4, 4), C, q(4)], axis=(None, 0))
    yield from cases("DequantizeLinear", 23, [q(4), STEP], output_dtype=TensorProto.FLOAT)
    yield from cases("QuantizeLinear", 19, [X * 9, STEP], saturate=BOTH)
    yield from cases("DequantizeLinear", 10, [N, STEP])
    for x in (X, abs(X), -abs(X), 0 * X):
        yield from cases("DynamicQuantizeLinear", 11, [x], 3)
    ms, image = "com.microsoft.", [q(2, 4, 5, 6), STEP, ZERO, STEP, ZERO]
    yield from cases(f"{ms}QLinearGlobalAveragePool", 13, image, channels_last=BOTH)
    yield from cases(f"{ms}QLinearLeakyRelu", 13, image, alpha=(None, 0.3))
    soft = [*image[:3], np.float32(1 / 256), np.uint8(0)]
    yield from cases(f"{ms}QLinearSoftmax", 13, soft, axis=(None, 1), opset=(11, 13))
    yield from cases(f"{ms}QLinearConcat", 13, [ONE, ZERO, *image[:3], *image[:3]], axis=(1, -1))
    matrices = [q(4, 4), STEP, ZERO, q(4, 4), abs(C) / 99, q(4), M[:4] * 99]
    for output in ([], [STEP, ZERO]):
        yield from cases(f"{ms}QGemm", 13, matrices + output, alpha=0.5, transA=BOTH, transB=BOTH)
    yield from cases(f"{ms}DynamicQuantizeMatMul", 13, [Y, q(6, 4), abs(C), q(4), C])
    yield from cases(f"{ms}MatMulIntegerToFloat", 13, [q(4, 4), q(4, 4), STEP, C, ZERO, q(4), C])


def _moving():
    last = np.iinfo(np.int64).max
    for bounds in itertools.product((-99, -2, 0, 3, 99), (-99, -1, 2, 99, last), (1, 2, -1, -2)):
        yield from cases("Slice", 13, [Y, i(bounds[0]), i(bounds[1]), i(-1), i(bounds[2])])
    yield from cases("Slice", 9, [X], starts=[1, -3], ends=[99, -1], axes=(None, [3, 1]))
    yield from cases("Split", 11, [X], 2, axis=(None, -1), split=None)
    yield from cases("Split", 11, [X], 2, axis=2, split=([1, 4], [0, 5]))
    yield from cases("Split", 13, [X, i(1, 4)], 2, axis=-2)
    yield from cases("Split", 18, [X], 3, axis=2, num_outputs=3)
    yield from cases("Squeeze", 11, [f(1, 3, 1, 1)], axes=(None, [3, 0], [-1, 2]))
    for axes in ([], [i()], [i(3, 0)]):
        yield from cases("Squeeze", 13, [f(1, 3, 1, 1), *axes])
    yield from cases("Unsqueeze", 11, [Y], axes=([2, 0], [-1, -4]))
    yield from cases("Unsqueeze", 13, [Y, i(3, 0)])
    yield from cases("Flatten", 13, [X], axis=(None, 0, -1, 4))
    yield from cases("Flatten", 13, [f(0, 3)])
    yield from cases("Reshape", 13, [X, i(0, -1, 3)])
    yield from cases("Reshape", 14, [f(2, 0), i(0, 3)], allowzero=1)
    yield from cases("Transpose", 13, [X], perm=(None, [0, 3, 1, 2]))
    yield from cases("Concat", 13, [X, X + 1], axis=(0, -1))
    yield from cases("Shape", 15, [X], start=(None, 1, -9, -2), end=(None, 0, -1, 9))
    yield from cases("Expand", 13, [f(3, 1), i(2, 1, 4)])
    yield from cases("Tile", 13, [Y, i(2, 3)])
    for indices in (np.int64(-1), i([1, -2], [0, 0])):
        yield from cases("Gather", 13, [X, indices], axis=(None, -2))
    picks = i([1, -2, 0], [3, 0, 2])
    yield from cases("GatherElements", 13, [Y, picks], axis=(None, -1))
    yield from cases("GatherND", 13, [X, i([[1, -1]], [[0, 2]])], batch_dims=BOTH)
    reductions = None, "add", "mul", "max", "min"
    yield from cases("ScatterElements", 18, [Y, picks, f(2, 3)], axis=BOTH, reduction=reductions)
    yield from cases("ScatterND", 18, [Y, i([1], [-1]), f(2, 6)], reduction=reductions)
    yield from cases("TensorScatter", 24, [X, f(2, 4, 2, 6), i(1, 3)], mode=(None, "circular"))
    yield from cases("TensorScatter", 24, [X, f(2, 2, 5, 6), i(1, 3)], axis=1, mode="circular")
    yield from cases("Compress", 11, [Y, i(0, 1, 1) > 0], axis=(None, -1))
    for indices in (i([0, -1, 7], [2, -9, 1]), np.float32([0.5, 2.7, -1])):
        yield from cases(
            "OneHot",
            11,
            [indices, np.array([4], indices.dtype), np.float32([2, 5])],
            axis=(None, 0),
        )
    yield from cases("DepthToSpace", 13, [f(1, 8, 2, 3)], blocksize=2, mode=(None, "CRD"))
    yield from cases("SpaceToDepth", 13, [f(1, 2, 4, 6)], blocksize=2)
    yield from cases("Trilu", 14, [X, np.int64(-1)], upper=BOTH)
    yield from cases("EyeLike", 13, [Y], k=(None, -2), dtype=(None, TensorProto.INT64))
    yield from cases("ReverseSequence", 13, [X, i(2, 1, 0, 2)])
    yield from cases("ReverseSequence", 13, [X, i(3, 4)], batch_axis=0, time_axis=1)
    yield from cases("CenterCropPad", 18, [X, i(8, 3)], axes=([1, 3], [-1, -2]))
    yield from cases("ConstantOfShape", 13, [i(2, 3)], value=(None, numpy_helper.from_array(i(7))))
    for bounds in (i(9, -3, -4), np.float32([0, 1, 0.1]), np.float32([0.1, 0.7, 0.2])):
        yield from cases("Range", 13, list(bounds))
    for name, value in {"float": 0.5, "floats": [0.5], "int": 3, "ints": [3, 4]}.items():
        yield from cases("Constant", 13, [], **{f"value_{name}": value})


def _sampling():
    alignments = "half_pixel pytorch_half_pixel half_pixel_symmetric asymmetric align_corners"
    each = {"coordinate_transformation_mode": tuple(alignments.split())}
    roundings, image = (None, "floor", "ceil", "round_prefer_ceil"), f(1, 2, 10, 14)
    targets = [[np.float32([1, 1, *pair])] for pair in ((2, 3), (0.7, 1 / 3), (1.05, 2.6))]
    for target in (*targets, [None, i(1, 2, 1, 46)], [None, i(1, 2, 6, 21)]):
        operands = [image, None, *target]
        yield from cases("Resize", 19, operands, nearest_mode=roundings, **each)
        yield from cases("Resize", 19, operands, mode=("linear", "cubic"), antialias=BOTH, **each)
        yield from cases(
            "Resize", 19, operands, mode="cubic", cubic_coeff_a=-0.5, exclude_outside=BOTH
        )
        yield from cases(
            "Resize", 19, [q(1, 2, 10, 14), *operands[1:]], mode="linear", antialias=BOTH
        )
        yield from cases(
            "Resize",
            19,
            [image, np.float32([0, 0, 0.21, -0.3, 1, 1, 0.9, 1.27]), *target],
            coordinate_transformation_mode="tf_crop_and_resize",
            mode=("nearest", "linear", "cubic"),
            extrapolation_value=7.0,
        )
    for target in targets:
        yield from cases("Resize", 10, [image, *target], mode=("nearest", "linear"))
        yield from cases(
            "Resize",
            11,
            [image, EMPTY, *target],
            coordinate_transformation_mode="tf_half_pixel_for_nn",
            nearest_mode=roundings,
        )
    yield from cases("Resize", 13, [image, None, np.float32([1, 1, 1.05, 1.05])], mode="linear")
    yield from cases("Resize", 13, [f(20), None, None, i(26)])
    yield from cases("Resize", 13, [np.float32([1, np.nan, np.inf]), None, np.float32([2])])
    yield from cases(
        "Resize",
        19,
        [image, None, None, i(9, 25)],
        mode=("nearest", "linear"),
        axes=([2, 3], [3, 2]),
        keep_aspect_ratio_policy=(None, "not_larger", "not_smaller"),
    )
    yield from cases("Upsample", 7, [image], scales=[1.0, 1.0, 1.5, 3.0], mode=(None, "linear"))
    yield from cases("Upsample", 9, [image, *targets[2]], mode=(None, "linear"))
    grid, borders = [f(2, 3, 4, 5), f(2, 4, 6, 2) * 2], (None, "border", "reflection")
    for opset, modes in ((16, ("bilinear", "bicubic")), (20, ("linear", "nearest", "cubic"))):
        yield from cases(
            "GridSample", opset, grid, mode=modes, padding_mode=borders, align_corners=BOTH
        )
    yield from cases("GridSample", 20, [f(1, 1, 3, 4, 5), f(1, 2, 2, 2, 3)], padding_mode=borders)
    yield from cases("AffineGrid", 20, [f(2, 2, 3), i(2, 1, 4, 5)], align_corners=BOTH)
    yield from cases("AffineGrid", 20, [f(2, 3, 4), i(2, 1, 3, 4, 5)], align_corners=BOTH)
    regions = [X, np.float32([[0, 1, 4, 5], [2.5, 0.5, 9, 3]]), i(1, 0)]
    size = {"output_height": 2, "output_width": 3, "spatial_scale": 0.7}
    yield from cases("RoiAlign", 10, regions, mode=(None, "max"), sampling_ratio=(0, 2), **size)
    yield from cases(
        "RoiAlign", 16, regions, coordinate_transformation_mode=(None, "output_half_pixel"), **size
    )
    boxes = [abs(f(1, 9, 4)), f(1, 2, 9), i(4), np.float32([0.1]), np.float32([-0.5])]
    for count in (3, 5):
        yield from cases("NonMaxSuppression", 11, boxes[:count], center_point_box=BOTH)
    window = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    yield from cases("Col2Im", 18, [f(1, 8, 15), i(5, 6), i(2, 2)], **window)
    deformed = [X[:1], f(2, 2, 2, 2), f(1, 16, 3, 5), f(2), f(1, 8, 3, 5)]
    yield from cases(
        "DeformConv", 19, deformed, group=2, offset_group=2, kernel_shape=[2, 2], **window
    )
    pooled = [f(1, 1, 2, 2), i([[[0, 2], [5, 8]]])]
    for shape in ([], [i(1, 1, 5, 5)]):
        yield from cases(
            "MaxUnpool",
            11,
            pooled + shape,
            kernel_shape=[2, 2],
            strides=[2, 2],
            pads=(None, [1, 0, 0, 1]),
        )


def _recurrent():
    for (op, gates, count), ways in itertools.product(
        (("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)), (1, 2)
    ):
        weights = [f(5, 4, 2), f(ways, gates * 3, 2), f(ways, gates * 3, 3) / 2]
        first = [f(ways, 4, 3), f(ways, 4, 3), f(ways, 9)][: 3 if op == "LSTM" else 1]
        full = [*weights, f(ways, gates * 6), np.int32([5, 2, 0, 1]), *first]
        form = {
            "outputs": 3 if op == "LSTM" else 2,
            "hidden_size": 3,
            "direction": (None, "reverse") if ways == 1 else "bidirectional",
            **{"GRU": {"linear_before_reset": BOTH}, "LSTM": {"input_forget": BOTH}}.get(op, {}),
        }
        for operands in (weights, full):
            yield from cases(op, 14, operands, clip=(None, 0.4), **form)
        for name in ["Relu", "Softsign", "Softplus", "Sigmoid", "HardSigmoid", "LeakyRelu", "Elu"]:
            yield from cases(op, 14, full, activations=[name] * count * ways, clip=1.0, **form)
        names = [
            "Affine",
            "Tanh",
            "ScaledTanh",
            "LeakyRelu",
            "HardSigmoid",
            "ThresholdedRelu",
            "Elu",
            "Affine",
        ]
        for start in (0, 1, 2):
            yield from cases(
                op,
                14,
                full,
                activations=(names * 2)[start : start + count * ways],
                activation_alpha=[0.3, 0.6, 0.2, 0.7, 0.4, 0.9],
                activation_beta=[0.1, 0.8, 0.3, 0.2],
                **form,
            )


def _windows():
    window = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2], "kernel_shape": [2, 3]}
    yield from cases("Conv", 19, [X, f(4, 2, 2, 3), C], group=2, **window)
    yield from cases(
        "ConvTranspose", 19, [X, f(4, 2, 2, 3), C], group=2, output_padding=(None, [1, 0]), **window
    )
    yield from cases("ConvTranspose", 19, [X, f(4, 2, 3, 3)], strides=[2, 2], output_shape=[10, 12])
    yield from cases("MaxPool", 19, [X], 2, ceil_mode=BOTH, storage_order=BOTH, **window)
    yield from cases("AveragePool", 19, [X], ceil_mode=BOTH, count_include_pad=BOTH, **window)
    yield from cases("LpPool", 19, [X], ceil_mode=BOTH, p=(None, 3), **window)
    yield from cases("ConvInteger", 19, [q(*X.shape), q(4, 2, 2, 3), ZERO, ZERO], group=2, **window)
    ms, image = "com.microsoft.", [q(1, 4, 6, 4), STEP, ZERO]
    weights = [q(4, 2, 2, 3), abs(C) / 99, np.uint8([120] * 4), STEP, ZERO, M[:4] * 99]
    yield from cases("QLinearConv", 19, [q(*X.shape), *image[1:], *weights], group=2, **window)
    yield from cases(f"{ms}NhwcMaxPool", 19, [q(1, 5, 6, 2)], ceil_mode=BOTH, **window)
    yield from cases(f"{ms}FusedConv", 19, [X, f(4, 4, 2, 3)], activation="Relu", **window)
    yield from cases(
        f"{ms}QLinearConv", 19, [q(1, 4, 6, 6), *image[1:], *weights], group=2, **window
    )
    window |= {"dilations": None}
    yield from cases(f"{ms}QLinearConv", 19, image + weights, group=2, channels_last=BOTH, **window)
    pools = {"ceil_mode": BOTH, "channels_last": BOTH, "count_include_pad": BOTH}
    yield from cases(f"{ms}QLinearAveragePool", 19, [*image, STEP, ZERO], **pools, **window)
    fused = [X, f(4, 2, 1, 1), C, f(*X.shape)]
    for name, numbers in (("Tanh", None), ("LeakyRelu", [0.3]), ("HardSigmoid", [0.3, 0.4])):
        yield from cases(
            f"{ms}FusedConv", 19, fused, group=2, activation=name, activation_params=numbers
        )


def _pads():
    for amounts in ([1, 2, 3, 0], [-1, 2, 1, -2], [0, -3, 0, 2]):
        modes = None, "reflect", "edge"
        yield from cases("Pad", 10, [Y], pads=amounts, mode=modes, value=(None, 0.5))
        yield from cases("Pad", 19, [Y, i(*amounts), STEP], mode=(*modes, "wrap"))
        yield from cases("Pad", 19, [N, i(*amounts), None, np.int32([2, -1])], mode=modes)
    yield from cases("Pad", 19, [Y, i(0, 14, 7, 0)], mode=("edge", "wrap"))


GROUPS = (
    *(_elementwise, _reductions, _products, _quantised),
    *(_moving, _sampling, _recurrent, _windows, _pads),
)
CASES = [case for group in GROUPS for case in group()]


def _variants(case):
    """In each version of its operator, and in each float type."""
    schemas = (
        onnx.defs.has(case.op, n) and onnx.defs.get_schema(case.op, n)
        for n in range(7, NEWEST_OPSET + 1)
    )
    opsets = {max(schema.since_version, 7) for schema in schemas if schema} or {case.opset}
    yield from (case._replace(opset=opset) for opset in sorted(opsets))
    if any(getattr(x, "dtype", "") == np.float32 for x in case.operands):
        yield from map(case.typed, ("float16", "float64"))


def main():
    counts = Counter()
    for case in itertools.chain.from_iterable(map(_variants, CASES)):
        try:
            expected = run_onnx(*case.built())
        except Exception:
            counts["that onnxruntime refuses"] += 1
            continue
        try:
            assert_agrees(case, expected)
        except (AssertionError, padtool.PadtoolError) as error:
            counts["wrong" if isinstance(error, AssertionError) else "refused"] += 1
            print(
                case,
                *{str(np.asarray(x).dtype) for x in case.operands[:1]},
                " ".join(str(error).split())[:200],
            )
        else:
            counts["right"] += 1
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
