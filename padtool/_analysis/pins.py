"""Matches the shapes that a user gives with --shape to a model's inputs."""

from __future__ import annotations

from collections.abc import Sequence

from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size, contradict, filled, size_text
from padtool._core.parsing import Shapes
from padtool._graph.graph import ModelInput, Tensor


def pinned_inputs(
    inputs: Sequence[ModelInput], shapes: Shapes, may_differ: bool = False
) -> dict[Tensor, Size]:
    """With `may_differ`, a shape may also set a length that the file fixes."""
    # Weights that a caller may replace count only if the user names them.
    inputs = [each for each in inputs if not each.has_default or each.tensor.name in shapes]
    listing = ", ".join(_described(each.tensor) for each in inputs) or "none"
    by_name: dict[str, list[Tensor]] = {}
    for tensor, aliases, _ in inputs:
        for name in ("", tensor.name, *aliases):
            by_name.setdefault(name, []).append(tensor)
    pinned: dict[Tensor, Size] = {}
    for name, shape in shapes.items():
        if not name and len(inputs) != 1:
            raise PadtoolError(f"--shape needs NAME= in front; the inputs are: {listing}")
        if name not in by_name:
            raise PadtoolError(f"--shape names no input: {name!r}; the inputs are: {listing}")
        for tensor in by_name[name]:
            declared = tensor.declared_size
            misfit = f"--shape {size_text(shape)} does not fit {_described(tensor)}"
            if declared is not None and len(declared) != len(shape):
                raise PadtoolError(f"{misfit}: give all {len(declared)} dimensions")
            if declared is not None and not may_differ and contradict(declared, shape):
                raise PadtoolError(f"{misfit}: only a dimension shown as ? can be set")
            size = filled(shape, declared)
            if pinned.setdefault(tensor, size) != size:
                raise PadtoolError(f"--shape gives {tensor.name} two different shapes")
    return pinned


def _described(tensor: Tensor) -> str:
    return f"{tensor.name}={size_text(tensor.declared_size)}"
