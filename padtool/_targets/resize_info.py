"""Turns a Resize of a parsed model into the `ResizeInfo` that users see."""

from __future__ import annotations

from collections.abc import Iterator

from padtool._analysis.analysis import Analysis
from padtool._core.notes import Note
from padtool._graph.graph import Node
from padtool._graph.operators import Resize
from padtool._targets.records import ResizeInfo

_SHIFTS = Note(
    "shifts",
    "Asymmetric sampling moves the image towards its first cell, unlike half_pixel, which PyTorch "
    "and TensorFlow 2 use for linear resizing.",
)
_ANTIALIAS = Note("antialias", "Where it shrinks an axis, each output cell averages more cells.")


def resize_info(analysis: Analysis, node: Node, op: Resize) -> ResizeInfo:
    before, after = analysis.values[node.data].size, analysis.values[node.output].size
    notes = tuple(_notes(op))
    return ResizeInfo(
        node.name, node.graph.label, node.op_name, op.mode, op.alignment, before, after, notes
    )


def _notes(op: Resize) -> Iterator[Note]:
    if op.mode == "nearest":
        how = (
            f"with {op.rounding}" if op.rounding else "down where it grows and up where it shrinks"
        )
        yield Note("rounding", f"To pick a cell, it rounds {how}.")
    elif op.alignment == "asymmetric":
        yield _SHIFTS
    if op.antialias:
        yield _ANTIALIAS
