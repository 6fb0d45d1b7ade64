"""The elementwise operators of every format. One row teaches padtool one of them.

A row gives it the operator's output shape, lets drift pass it, says whether a zero Pad behind it
may fold into a max pool, and runs it in TFLite. It needs a case in the tests of `field`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from padtool._graph.operators import Elementwise, Input, Sign
from padtool._graph.values import Array

_NEVER_NEGATIVE, _KEPT = Sign.NEVER_NEGATIVE, Sign.KEPT
_FIRST, _QLINEAR = slice(1), slice(0, 4, 3)


def _of_all(function: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda *operands: reduce(function, operands)


def _where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


def _leaky(x: Array, slope: Array | float = 0.01) -> Array:
    return np.where(x < 0, x * slope, x)


# Each row has the ONNX names, the TFLite names, and what they do.
_TABLE: list[tuple[str, str, Elementwise]] = [
    ("Abs", "ABS", Elementwise("abs", np.abs, _NEVER_NEGATIVE, overflows=True)),
    ("Add Sum", "ADD ADD_N", Elementwise("add", _of_all(np.add), _KEPT, overflows=True)),
    ("And", "LOGICAL_AND", Elementwise("and", np.logical_and)),
    (
        "BatchNormalization",
        "",
        Elementwise("batch_normalization", operands=_FIRST, parameter_axis=1),
    ),
    ("Ceil", "CEIL", Elementwise("ceil", np.ceil)),
    ("Cos", "COS", Elementwise("cos", np.cos)),
    ("Div", "DIV", Elementwise("divide", np.divide)),
    ("Dropout", "", Elementwise("dropout", np.asarray, _KEPT, _FIRST, trains=Input(2))),
    ("DynamicQuantizeLinear", "", Elementwise("dynamic_quantize", operands=_FIRST)),
    ("Elu", "ELU", Elementwise("elu", lambda x: _where(x < 0, np.expm1(x), x))),
    ("Equal", "EQUAL", Elementwise("equal", np.equal)),
    ("Exp", "EXP", Elementwise("exp", np.exp, _NEVER_NEGATIVE)),
    ("Floor", "FLOOR", Elementwise("floor", np.floor)),
    ("", "FLOOR_DIV", Elementwise("floor_divide", np.floor_divide)),
    ("Greater", "GREATER", Elementwise("greater", np.greater)),
    ("GreaterOrEqual", "GREATER_EQUAL", Elementwise("greater_equal", np.greater_equal)),
    (
        "HardSigmoid",
        "",
        Elementwise("hard_sigmoid", lambda x: np.clip(x / 5 + 0.5, 0, 1), _NEVER_NEGATIVE),
    ),
    (
        "HardSwish",
        "HARD_SWISH",
        Elementwise("hard_swish", lambda x: x * np.clip(x + 3, 0, 6) / 6, _KEPT),
    ),
    ("LeakyRelu PRelu", "LEAKY_RELU PRELU", Elementwise("leaky_relu", _leaky, _KEPT, _FIRST)),
    ("Less", "LESS", Elementwise("less", np.less)),
    ("LessOrEqual", "LESS_EQUAL", Elementwise("less_equal", np.less_equal)),
    ("Log", "LOG", Elementwise("log", np.log)),
    ("Max", "MAXIMUM", Elementwise("max", _of_all(np.maximum), _KEPT)),
    ("Min", "MINIMUM", Elementwise("min", _of_all(np.minimum), _KEPT)),
    ("Mod", "FLOOR_MOD", Elementwise("modulo", np.mod)),
    ("Mul", "MUL", Elementwise("multiply", np.multiply, _KEPT, overflows=True)),
    ("Neg", "NEG", Elementwise("negate", np.negative)),
    ("Not", "LOGICAL_NOT", Elementwise("not", np.logical_not)),
    ("", "NOT_EQUAL", Elementwise("not_equal", np.not_equal)),
    ("Or", "LOGICAL_OR", Elementwise("or", np.logical_or)),
    ("Pow", "POW", Elementwise("power", np.power)),
    ("Relu", "RELU", Elementwise("relu", lambda x: np.maximum(x, 0), _NEVER_NEGATIVE)),
    ("", "RELU6", Elementwise("relu6", lambda x: np.clip(x, 0, 6), _NEVER_NEGATIVE)),
    ("", "RELU_0_TO_1", Elementwise("relu1", lambda x: np.clip(x, 0, 1), _NEVER_NEGATIVE)),
    ("", "RELU_N1_TO_1", Elementwise("hard_tanh", lambda x: np.clip(x, -1, 1))),
    ("Round", "ROUND", Elementwise("round", np.rint)),
    ("", "RSQRT", Elementwise("rsqrt", lambda x: 1 / np.sqrt(x))),
    (
        "Sigmoid",
        "LOGISTIC",
        Elementwise("sigmoid", lambda x: 1 / (1 + np.exp(-x)), _NEVER_NEGATIVE),
    ),
    ("Sign", "SIGN", Elementwise("sign", np.sign)),
    ("Sin", "SIN", Elementwise("sin", np.sin)),
    ("Softplus", "", Elementwise("softplus", lambda x: np.logaddexp(x, 0), _NEVER_NEGATIVE)),
    ("Sqrt", "SQRT", Elementwise("sqrt", np.sqrt)),
    ("", "SQUARE", Elementwise("square", np.square)),
    ("", "SQUARED_DIFFERENCE", Elementwise("squared_difference", lambda a, b: np.square(a - b))),
    ("Sub", "SUB", Elementwise("subtract", np.subtract)),
    ("Tanh", "TANH", Elementwise("tanh", np.tanh)),
    ("Where", "SELECT_V2", Elementwise("where", _where)),
    ("Xor", "", Elementwise("xor", np.logical_xor)),
    ("", "ZEROS_LIKE", Elementwise("zeros_like", np.zeros_like)),
    # Of the rest, padtool knows only which inputs are data.
    (
        """Acos Acosh Affine Asin Asinh Atan Atanh BitwiseNot Celu Cosh Erf
        Gelu IsInf IsNaN Mish ParametricSoftplus Reciprocal ScaledTanh Selu Shrink Sinh
        Softsign Swish Tan ThresholdedRelu com.microsoft.BiasGelu com.microsoft.FastGelu
        com.microsoft.Gelu com.microsoft.QLinearLeakyRelu com.microsoft.QLinearSigmoid
        com.microsoft.QuickGelu""",
        "COMPLEX_ABS FAKE_QUANT GELU IMAG REAL",
        Elementwise("other", operands=_FIRST),
    ),
    (
        "BitShift BitwiseAnd BitwiseOr BitwiseXor Mean",
        "ATAN2 BITWISE_XOR RIGHT_SHIFT",
        Elementwise("other"),
    ),
    (
        "com.microsoft.QLinearAdd com.microsoft.QLinearMul",
        "",
        Elementwise("other", operands=_QLINEAR),
    ),
]
ONNX = {name: op for names, _, op in _TABLE for name in names.split()}
TFLITE = {name: op for _, names, op in _TABLE for name in names.split()}
