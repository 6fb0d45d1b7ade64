"""The elementwise operators of every format. One row states all that padtool knows of one.

A new row needs a case in the tests of `field`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from padtool._core import lengths
from padtool._graph.operators import Elementwise, Input, Sign
from padtool._graph.values import Array

_T = TypeVar("_T")
_NEVER_NEGATIVE, _KEPT = Sign.NEVER_NEGATIVE, Sign.KEPT
_FIRST, _QLINEAR = slice(1), slice(0, 4, 3)
_finite = partial(Elementwise, stays_finite=True)
_activation = partial(_finite, keeps_zero=True)
_linear = partial(_finite, is_foldable=True)
_exact = partial(Elementwise, is_exact=True, arity=1)
_logical = partial(_exact, arity=2)
_comparison = partial(_logical, compares=True)


def _of_all(function: Callable[[_T, _T], _T]) -> Callable[..., _T]:
    return lambda *operands: reduce(function, operands)


def _where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


def _leaky(x: Array, slope: Array | float = 0.01) -> Array:
    return np.where(x < 0, x * slope, x)


def _clip(name: str, low: float, high: float) -> Elementwise:
    sign = _NEVER_NEGATIVE if low == 0 else Sign.UNKNOWN
    top = None if high == math.inf else high
    return _activation(name, lambda x: np.clip(x, low, top), sign, bounds=(low, high))


def _extreme(name: str, function: np.ufunc, on_two: Callable[..., lengths.Dim]) -> Elementwise:
    return _finite(name, _of_all(function), _KEPT, clamps=True, on_lengths=_of_all(on_two))


_ABS = _activation(
    "abs",
    np.abs,
    _NEVER_NEGATIVE,
    overflows=True,
    clamps=True,
    on_lengths=lambda a: lengths.maximum(a, -a),
    arity=1,
)
_ADD = _linear("add", _of_all(np.add), _KEPT, overflows=True, on_lengths=_of_all(operator.add))
_MULTIPLY = _linear(
    "multiply",
    np.multiply,
    _KEPT,
    overflows=True,
    keeps_zero=True,
    on_lengths=operator.mul,
    arity=2,
)
_DIVIDE = Elementwise(
    "divide", np.divide, divides=True, is_foldable=True, on_lengths=lengths.truncated, arity=2
)
_MODULO = Elementwise(
    "modulo", np.mod, on_lengths=lambda a, b: a - lengths.floored(a, b) * b, arity=2
)
_FLOOR_DIVIDE = Elementwise("floor_divide", np.floor_divide, on_lengths=lengths.floored, arity=2)
_DROPOUT = _finite("dropout", np.asarray, _KEPT, _FIRST, trains=Input(2), keeps_zero=True)
_HARD_SIGMOID = _finite("hard_sigmoid", lambda x: np.clip(x / 5 + 0.5, 0, 1), _NEVER_NEGATIVE)
_HARD_SWISH = _activation("hard_swish", lambda x: x * np.clip(x + 3, 0, 6) / 6, _KEPT)

# Each row has the ONNX names, the TFLite names, and what they do. New nodes get the first name.
_TABLE: list[tuple[str, str, Elementwise]] = [
    ("Abs", "ABS", _ABS),
    ("Add Sum", "ADD ADD_N", _ADD),
    ("And", "LOGICAL_AND", _logical("and", np.logical_and)),
    ("BatchNormalization", "", _linear("batch_normalization", operands=_FIRST, parameter_axis=1)),
    ("Ceil", "CEIL", _exact("ceil", np.ceil)),
    ("Cos", "COS", _finite("cos", np.cos)),
    ("Div", "DIV", _DIVIDE),
    ("Dropout", "", _DROPOUT),
    ("DynamicQuantizeLinear", "", Elementwise("dynamic_quantize", operands=_FIRST, quantizes=True)),
    ("Elu", "ELU", _activation("elu", lambda x: _where(x < 0, np.expm1(x), x))),
    ("Equal", "EQUAL", _comparison("equal", np.equal, on_lengths=lengths.are_equal)),
    ("Exp", "EXP", Elementwise("exp", np.exp, _NEVER_NEGATIVE)),
    ("Floor", "FLOOR", _exact("floor", np.floor)),
    ("", "FLOOR_DIV", _FLOOR_DIVIDE),
    ("Greater", "GREATER", _comparison("greater", np.greater)),
    ("GreaterOrEqual", "GREATER_EQUAL", _comparison("greater_equal", np.greater_equal)),
    ("HardSigmoid", "", _HARD_SIGMOID),
    ("HardSwish", "HARD_SWISH", _HARD_SWISH),
    ("LeakyRelu PRelu", "LEAKY_RELU PRELU", _activation("leaky_relu", _leaky, _KEPT, _FIRST)),
    ("Less", "LESS", _comparison("less", np.less)),
    ("LessOrEqual", "LESS_EQUAL", _comparison("less_equal", np.less_equal)),
    ("Log", "LOG", Elementwise("log", np.log)),
    ("Max", "MAXIMUM", _extreme("max", np.maximum, lengths.maximum)),
    ("Min", "MINIMUM", _extreme("min", np.minimum, lengths.minimum)),
    ("Mod", "FLOOR_MOD", _MODULO),
    ("Mul", "MUL", _MULTIPLY),
    ("Neg", "NEG", _activation("negate", np.negative, on_lengths=operator.neg, arity=1)),
    ("Not", "LOGICAL_NOT", _exact("not", np.logical_not)),
    ("", "NOT_EQUAL", _comparison("not_equal", np.not_equal)),
    ("Or", "LOGICAL_OR", _logical("or", np.logical_or)),
    ("Pow", "POW", Elementwise("power", np.power)),
    ("Relu", "RELU", _clip("relu", 0, math.inf)),
    ("", "RELU6", _clip("relu6", 0, 6)),
    ("", "RELU_0_TO_1", _clip("relu1", 0, 1)),
    ("", "RELU_N1_TO_1", _clip("hard_tanh", -1, 1)),
    ("Round", "ROUND", _exact("round", np.rint)),
    ("", "RSQRT", Elementwise("rsqrt", lambda x: 1 / np.sqrt(x))),
    ("Sigmoid", "LOGISTIC", _finite("sigmoid", lambda x: 1 / (1 + np.exp(-x)), _NEVER_NEGATIVE)),
    ("Sign", "SIGN", _exact("sign", np.sign)),
    ("Sin", "SIN", _finite("sin", np.sin)),
    ("Softplus", "", _finite("softplus", lambda x: np.logaddexp(x, 0), _NEVER_NEGATIVE)),
    ("Sqrt", "SQRT", Elementwise("sqrt", np.sqrt, keeps_zero=True)),
    ("", "SQUARE", _finite("square", np.square, keeps_zero=True)),
    ("", "SQUARED_DIFFERENCE", _finite("squared_difference", lambda a, b: np.square(a - b))),
    ("Sub", "SUB", _linear("subtract", np.subtract, on_lengths=operator.sub, arity=2)),
    ("Tanh", "TANH", _activation("tanh", np.tanh)),
    ("Where", "SELECT_V2", _exact("where", _where, arity=3)),
    ("Xor", "", _logical("xor", np.logical_xor)),
    ("", "ZEROS_LIKE", Elementwise("zeros_like", np.zeros_like)),
    # Of the rest, padtool knows only which inputs are data, and which stay finite.
    (
        """Asinh Atan Celu Erf Gelu Mish Selu Softsign Swish com.microsoft.BiasGelu
        com.microsoft.FastGelu com.microsoft.Gelu com.microsoft.QuickGelu""",
        "GELU",
        _finite("other", operands=_FIRST),
    ),
    (
        """Acos Acosh Affine Asin Atanh BitwiseNot Cosh IsInf IsNaN ParametricSoftplus Reciprocal
        ScaledTanh Shrink Sinh Tan ThresholdedRelu com.microsoft.QLinearLeakyRelu
        com.microsoft.QLinearSigmoid""",
        "COMPLEX_ABS FAKE_QUANT IMAG REAL",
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
BY_NAME = {op.name: op for _, _, op in _TABLE}
ONNX_NAME = {op.name: names.split()[0] for names, _, op in _TABLE if names}
TFLITE_NAME = {op.name: names.split()[0] for _, names, op in _TABLE if names}
