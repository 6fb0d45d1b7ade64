"""The operators that a patch may add, their versions, and the metadata min_runtime_version."""

from __future__ import annotations

import re
from collections.abc import Iterable

METADATA_NAME = "min_runtime_version"
STORED_LENGTH = 16
Release = tuple[int, ...]

# For each operator that the writer may add: its options, and the first runtime for its versions 1,
# 2, ... A new row comes from LiteRT's tflite/converter/tools/versioning/runtime_version.cc.
_OPERATORS = {
    "ADD": ("AddOptions", "1.5.0 1.14.0 2.4.0 2.6.0 2.13.0"),
    "BROADCAST_TO": ("BroadcastToOptions", "2.5.0 2.5.0 2.5.0"),
    "CAST": ("CastOptions", "1.5.0 2.7.0 2.8.0 2.9.0 2.12.0 2.15.0 2.17.0 2.21.0"),
    "CONCATENATION": ("ConcatenationOptions", "1.5.0 1.14.0 2.3.0 2.14.0 2.21.0"),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2DOptions", "1.5.0 1.12.0 1.14.0 2.2.0 2.3.0 2.3.0 2.11.0"),
    "DEQUANTIZE": ("DequantizeOptions", "1.13.1 1.14.0 1.15.0 2.2.0 2.7.0 2.18.0 2.21.0 2.22.0"),
    "DIV": ("DivOptions", "1.6.0 2.3.0"),
    "GATHER": ("GatherOptions", "1.6.0 1.14.0 1.15.0 2.4.0 2.5.0 2.13.0 2.15.0"),
    "LESS": ("LessOptions", "1.14.0 1.14.0 2.13.0"),
    "LOGICAL_AND": ("LogicalAndOptions", "1.11.0"),
    "MAXIMUM": ("MaximumMinimumOptions", "1.14.0 1.14.0 2.3.0 2.3.0"),
    "MINIMUM": ("MaximumMinimumOptions", "1.14.0 1.14.0 2.3.0 2.3.0"),
    "MIRROR_PAD": ("MirrorPadOptions", "1.13.1 2.3.0 2.12.0"),
    "MUL": ("MulOptions", "1.5.0 1.14.0 1.15.0 2.3.0 2.6.0 2.11.0 2.13.0"),
    "PAD": ("PadOptions", "1.5.0 1.14.0 2.4.0 2.6.0 2.20.0"),
    "PADV2": ("PadV2Options", "1.9.0 1.14.0 2.4.0 2.6.0 2.20.0"),
    "QUANTIZE": ("QuantizeOptions", "1.14.0 1.15.0 2.7.0 2.21.0 2.21.0 2.21.0"),
    "RESHAPE": ("ReshapeOptions", "1.5.0"),
    "RESIZE_BILINEAR": ("ResizeBilinearOptions", "1.7.0 1.14.0 2.2.0 2.5.0"),
    "RESIZE_NEAREST_NEIGHBOR": ("ResizeNearestNeighborOptions", "1.13.1 1.14.0 2.3.0 2.4.0"),
    "ROUND": ("NONE", "1.14.0"),
    "SELECT_V2": ("SelectV2Options", "2.2.0 2.12.0"),
    "SHAPE": ("ShapeOptions", "1.10.0"),
    "SLICE": ("SliceOptions", "1.14.0 1.14.0 1.14.0 2.4.0 2.5.0 2.14.0 2.21.0"),
    "STRIDED_SLICE": ("StridedSliceOptions", "1.6.0 1.14.0 2.1.0 2.2.0 2.5.0 2.6.0 2.14.0 2.14.0"),
    "SUB": ("SubOptions", "1.6.0 1.14.0 2.3.0 2.4.0 2.4.0"),
}
# By the type of its data. LiteRT runs an operator whose version is too low, but older runtimes and
# delegates rely on it.
_BY_TYPE = {
    "BROADCAST_TO": {"float32": 2, "uint8": 2, "int32": 2, "int64": 2, "int8": 3, "int16": 3},
    "SLICE": {"int8": 2, "int16": 4},
    "STRIDED_SLICE": {"int8": 2},
    "DEQUANTIZE": {"int8": 2, "int16": 3},
    "GATHER": {"int8": 2, "int16": 4},
    "MAXIMUM": {"int8": 2, "int16": 4},
    **{name: {"int8": 2, "int16": 4} for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")},
    **{name: {"int8": 2, "int16": 3} for name in ("CONCATENATION", "MIRROR_PAD", "PAD", "PADV2")},
}
_IN_FIVE_AXES = {"PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4}


def options_of(name: str) -> str:
    return _OPERATORS[name][0]


def version_of(name: str, dtype: str, rank: int) -> int:
    if rank > 4 and name in _IN_FIVE_AXES:
        return _IN_FIVE_AXES[name]
    return _BY_TYPE.get(name, {}).get(dtype, 1)


def first_runtime(name: str, version: int) -> Release:
    """A version past the table's can only come from the file, whose metadata covers it already."""
    releases = _OPERATORS[name][1].split()
    return _release(releases[min(max(version, 1), len(releases)) - 1].encode())


def raised(stored: bytes, needed: Iterable[Release]) -> bytes:
    """Gives the new content of the metadata, which never falls."""
    newest = max(needed, default=())
    if newest <= _release(stored):
        return stored
    return ".".join(map(str, newest)).encode().ljust(STORED_LENGTH, b"\0")


def _release(text: bytes) -> Release:
    return tuple(map(int, re.findall(rb"\d+", text)))
