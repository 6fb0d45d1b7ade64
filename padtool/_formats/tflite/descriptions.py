"""The metadata that describes a model's inputs and outputs to MediaPipe and the Task Library."""

from __future__ import annotations

import struct
from collections.abc import Collection, Sized

from padtool._formats.tflite.file import Subgraph
from padtool._formats.tflite.header import Header, Offset, old
from padtool._formats.tflite.table import Damaged, Reading, Table, follow

METADATA_NAME = "TFLITE_METADATA"
_IDENTIFIER, _ALIGNMENT = b"M001", 16
# From metadata_schema.fbs. Each field of these two tables is a reference.
_MODEL_LAYOUT, _SUBGRAPHS = "R" * 8, 3
_SUBGRAPH_LAYOUT, _INPUTS, _OUTPUTS = "R" * 10, 2, 3


def with_new_ports(
    content: bytes, main: Subgraph, inputs: Collection[str], outputs: Collection[str]
) -> bytes:
    """Readers refuse a model unless each input and output has an entry. New ones get a name."""
    header = Header()

    def extended(described: list[Table], ports: Sized, names: Collection[str]) -> Offset | None:
        entries = list(map(old, described))
        # A list that did not fit before would only come to describe the wrong tensors.
        if len(described) == len(ports):
            entries += (header.table("R", {0: header.string(name)}) for name in names)
        return header.tables(entries) if entries else None

    try:
        root = Table(content, follow(content, 0), Reading(64 * len(content)))
        if content[4:8] != _IDENTIFIER or not (subgraphs := root.tables(_SUBGRAPHS)):
            return content
        first = subgraphs[0]
        lists = {
            _INPUTS: extended(first.tables(_INPUTS), main.inputs, inputs),
            _OUTPUTS: extended(first.tables(_OUTPUTS), main.outputs, outputs),
        }
        tables = header.copy(first, _SUBGRAPH_LAYOUT, lists), *map(old, subgraphs[1:])
        new_root = header.copy(root, _MODEL_LAYOUT, {_SUBGRAPHS: header.tables(tables)})
    except (Damaged, struct.error):
        # No runtime reads it, so the model is sound. It stays as unreadable as it was.
        return content
    return header.finish(new_root, _ALIGNMENT, _IDENTIFIER) + content
