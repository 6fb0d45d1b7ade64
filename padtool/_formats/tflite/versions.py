"""The metadata min_runtime_version, which must cover every operator that a rewrite adds."""

from __future__ import annotations

import re
from collections.abc import Iterable

METADATA_NAME = "min_runtime_version"
STORED_LENGTH = 16
Release = tuple[int, ...]

# The first runtime for versions 1, 2, ... of each operator that the writer may add. A new row
# comes from LiteRT's tflite/converter/tools/versioning/runtime_version.cc.
_FIRST_RUNTIMES = {
    "ADD": "1.5.0 1.14.0 2.4.0 2.6.0 2.13.0",
    "AVERAGE_POOL_2D": "1.5.0 1.14.0 2.3.0",
    "BROADCAST_TO": "2.5.0 2.5.0 2.5.0",
    "CAST": "1.5.0 2.7.0 2.8.0 2.9.0 2.12.0 2.15.0 2.17.0 2.21.0",
    "CONCATENATION": "1.5.0 1.14.0 2.3.0 2.14.0 2.21.0",
    "CONV_2D": "1.5.0 1.14.0 1.14.0 2.3.0 2.4.0 2.9.0 2.11.0 2.15.0",
    "CONV_3D": "2.5.0",
    "CONV_3D_TRANSPOSE": "2.6.0",
    "DEPTHWISE_CONV_2D": "1.5.0 1.12.0 1.14.0 2.2.0 2.3.0 2.3.0 2.11.0",
    "DEQUANTIZE": "1.13.1 1.14.0 1.15.0 2.2.0 2.7.0 2.18.0 2.21.0 2.22.0",
    "DIV": "1.6.0 2.3.0",
    "EQUAL": "1.14.0 1.14.0 2.3.0 2.13.0 2.21.0",
    "EXPAND_DIMS": "1.10.0",
    "FILL": "1.13.0 2.3.0 2.5.0 2.12.0",
    "FLOOR_DIV": "1.14.0 1.14.0 2.13.0",
    "FLOOR_MOD": "1.13.0 2.13.0",
    "GATHER": "1.6.0 1.14.0 1.15.0 2.4.0 2.5.0 2.13.0 2.15.0",
    "GREATER": "1.14.0 1.14.0",
    "GREATER_EQUAL": "1.14.0 1.14.0 2.13.0",
    "L2_POOL_2D": "1.5.0",
    "LESS": "1.14.0 1.14.0 2.13.0",
    "LESS_EQUAL": "1.14.0 1.14.0",
    "LOGICAL_AND": "1.11.0",
    "LOGICAL_NOT": "1.11.0",
    "LOGICAL_OR": "1.11.0",
    "MAXIMUM": "1.14.0 1.14.0 2.3.0 2.3.0",
    "MAX_POOL_2D": "1.5.0 1.14.0 2.3.0",
    "MINIMUM": "1.14.0 1.14.0 2.3.0 2.3.0",
    "MIRROR_PAD": "1.13.1 2.3.0 2.12.0",
    "MUL": "1.5.0 1.14.0 1.15.0 2.3.0 2.6.0 2.11.0 2.13.0",
    "PACK": "1.11.0 1.14.0 2.3.0 2.13.0",
    "PAD": "1.5.0 1.14.0 2.4.0 2.6.0 2.20.0",
    "PADV2": "1.9.0 1.14.0 2.4.0 2.6.0 2.20.0",
    "QUANTIZE": "1.14.0 1.15.0 2.7.0 2.21.0 2.21.0 2.21.0",
    "RESHAPE": "1.5.0",
    "RESIZE_BILINEAR": "1.7.0 1.14.0 2.2.0 2.5.0",
    "RESIZE_NEAREST_NEIGHBOR": "1.13.1 1.14.0 2.3.0 2.4.0",
    "REVERSE_V2": "1.14.0 2.2.0 2.5.0",
    "ROUND": "1.14.0",
    "SELECT": "1.14.0 1.14.0 2.12.0 2.12.0",
    "SELECT_V2": "2.2.0 2.12.0",
    "SHAPE": "1.10.0",
    "SLICE": "1.14.0 1.14.0 1.14.0 2.4.0 2.5.0 2.14.0 2.21.0",
    "SQUEEZE": "1.6.0 2.5.0",
    "STRIDED_SLICE": "1.6.0 1.14.0 2.1.0 2.2.0 2.5.0 2.6.0 2.14.0 2.14.0",
    "SUB": "1.6.0 1.14.0 2.3.0 2.4.0 2.4.0",
    "TILE": "1.10.1 2.2.0 2.8.0",
    "TRANSPOSE": "1.6.0 1.14.0 1.15.0 2.3.0 2.4.0 2.12.0 2.14.4",
    "TRANSPOSE_CONV": "1.9.0 2.2.0 2.3.0 2.13.0 2.15.0",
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


def version_of(name: str, dtype: str, rank: int) -> int:
    """For an operator that is added."""
    if rank > 4 and name in _IN_FIVE_AXES:
        return _IN_FIVE_AXES[name]
    return _BY_TYPE.get(name, {}).get(dtype, 1)


def first_runtime(name: str, version: int) -> Release:
    """A version past the table's can only come from the file, whose metadata covers it already."""
    releases = _FIRST_RUNTIMES[name].split()
    return _release(releases[min(max(version, 1), len(releases)) - 1].encode())


def raised(stored: bytes, needed: Iterable[Release]) -> bytes:
    """The content of the metadata, which never falls."""
    newest = max(needed, default=())
    if newest <= _release(stored):
        return stored
    return ".".join(map(str, newest)).encode().ljust(STORED_LENGTH, b"\0")


def _release(text: bytes) -> Release:
    return tuple(map(int, re.findall(rb"\d+", text)))
