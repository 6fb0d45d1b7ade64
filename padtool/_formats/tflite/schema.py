"""The slots of the tables that padtool reads and writes, from TFLite's schema.fbs.

A layout has one letter for each slot: a `struct` letter for a scalar, R for a reference.
"""

from __future__ import annotations

import numpy as np
from tflite import BuiltinOperator, TensorType

OPERATOR_NAMES = {
    code: name for name, code in vars(BuiltinOperator).items() if not name.startswith("_")
}
LAST_DEPRECATED_CODE = 127
DTYPES: dict[int, np.dtype[np.generic]] = {
    getattr(TensorType, name.upper()): np.dtype(name).newbyteorder("<")
    for name in (
        "float16",
        "float32",
        "float64",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "bool",
    )
}
TYPE_NAMES = {code: dtype.name for code, dtype in DTYPES.items()}
SAME, VALID = 0, 1


class ModelSlot:
    LAYOUT = "IRRRRRRRRR"
    CODES, SUBGRAPHS, DESCRIPTION, BUFFERS, METADATA, SIGNATURES = 1, 2, 3, 4, 6, 7
    EXTERNAL_GROUPS = 8


class ExternalGroupSlot:
    NAME = 0


class SubgraphSlot:
    LAYOUT = "RRRRRi"
    TENSORS, INPUTS, OUTPUTS, OPERATORS, NAME = range(5)


class OperatorSlot:
    LAYOUT = "IRRBRRbRRQQBRi"
    CODE, INPUTS, OUTPUTS, OPTIONS_TYPE, OPTIONS, CUSTOM_OPTIONS = range(6)
    LARGE_OPTIONS_OFFSET, LARGE_OPTIONS_SIZE, OPTIONS_2 = 9, 10, 12


class TensorSlot:
    LAYOUT = "RbIRRBRRBRI"
    SHAPE, TYPE, BUFFER, NAME, QUANTISATION, IS_VARIABLE, SPARSITY, SIGNATURE, HAS_RANK = range(9)
    EXTERNAL_BUFFER = 10


class QuantisationSlot:
    MIN, MAX, SCALE, ZERO_POINT = range(4)
    AXIS = 6


class SparsitySlot:
    ORDER, BLOCK_MAP, LEVELS = range(3)
    IS_SPARSE, DENSE_SIZE, SEGMENTS_AND_INDICES = 0, 1, (3, 5)


class BufferSlot:
    LAYOUT = "RQQ"
    DATA, OFFSET, SIZE = range(3)


class CodeSlot:
    LAYOUT = "bRii"
    DEPRECATED, CUSTOM, VERSION, BUILTIN = range(4)


class MetadataSlot:
    LAYOUT = "RI"
    NAME, BUFFER = range(2)


class SignatureSlot:
    LAYOUT, PORT_LAYOUT = "RRRRI", "RI"
    INPUTS, OUTPUTS, KEY, SUBGRAPH = 0, 1, 2, 4
    PORT_NAME, PORT_TENSOR = range(2)


PADDING_SLOT = 0
"""In the options of every window operator."""
OPTION_LAYOUTS = {
    "Conv2DOptions": "biibiib",
    "DepthwiseConv2DOptions": "biiibii",
    "Conv3DOptions": "biiibiii",
    "Pool2DOptions": "biiiib",
    "TransposeConvOptions": "biibb",
}
GEOMETRY_SLOTS: dict[str, dict[str, tuple[int, ...]]] = {
    "Conv2DOptions": {"strides": (2, 1), "dilations": (5, 4)},
    "DepthwiseConv2DOptions": {"strides": (2, 1), "dilations": (6, 5)},
    "Conv3DOptions": {"strides": (1, 3, 2), "dilations": (5, 7, 6)},
    "Pool2DOptions": {"strides": (2, 1), "kernel": (4, 3)},
    "TransposeConvOptions": {"strides": (2, 1)},
}
"""For each of these a slot for each axis, outermost first."""
ACTIVATION_SLOTS = {
    "Conv2DOptions": 3,
    "DepthwiseConv2DOptions": 4,
    "Conv3DOptions": 4,
    "Pool2DOptions": 5,
    "TransposeConvOptions": 3,
}
