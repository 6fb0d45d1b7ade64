"""Works out which cells a Slice takes, and which Slices crop the output of a window operator."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from padtool._analysis.sites import WindowSite
from padtool._core import lengths
from padtool._core.geometry import Pair, Pairs, summed_pads
from padtool._core.lengths import Dim, Length, is_at_least
from padtool._core.limits import LONGEST_CHAIN
from padtool._core.notes import Cause
from padtool._graph import operators
from padtool._graph.graph import Node, Tensor
from padtool._graph.operands import Operands, Values
from padtool._graph.values import RULE_FAILURES, RUN_TIME_VALUE

_TO_THE_END = (1 << 31) - 1
"""A bound of this size or more lies past the end of any axis."""


class Cut(NamedTuple):
    """What a Slice keeps of one axis."""

    start: Dim
    length: Dim
    step: int = 1
    end: Dim = 0
    """At step 1, the cells that it leaves off at the end."""

    @property
    def crop(self) -> Pair | None:
        """What it takes off each end, if that is all it does and is the same at every size."""
        start, end = self.start, self.end
        if self.step == 1 and isinstance(start, int) and isinstance(end, int):
            return (start, end) if min(start, end) >= 0 else None
        return None


class SingleCell(NamedTuple):
    """One cell of an axis, which is then dropped."""

    at: Dim


def index_of(op: operators.Slice, x: Operands) -> list[Cut | SingleCell | None]:
    """An entry for each axis of its input, and None for each axis that it adds."""
    if x.worked_out is None:
        x.worked_out = _index(op, x)
    return list(x.worked_out)


def _index(op: operators.Slice, x: Operands) -> list[Cut | SingleCell | None]:
    starts, ends = x.cells(op.starts), x.cells(op.ends)
    bounds = list(zip(starts, ends, x.integers(op.steps) or [1] * len(starts), strict=True))
    if op.masks is not None:
        return list(_masked(op.masks, list(x[0].dims), bounds))
    dims = x[0].with_rank(len(bounds)) if op.ends_are_lengths else x[0].dims
    index: list[Cut | SingleCell | None] = [Cut(0, dim) for dim in dims]
    axes = x.axes(op.axes, len(dims)) or range(len(dims) if op.ends_are_lengths else len(bounds))
    if not bounds or len(set(axes)) < len(axes):
        raise ValueError("the bounds name no distinct axes")
    for at, (start, end, step) in zip(axes, bounds, strict=True):
        dim = dims[at]
        if op.ends_are_lengths:
            length = dim - start if end == -1 else as_length(end)
            index[at] = Cut(start, length, 1, 0 if end == -1 else dim - start - length)
        elif step < 0 and isinstance(end, int) and end >= _TO_THE_END:
            # That is the whole axis in onnxruntime, and nothing in onnx.
            cause = Cause(f"runtimes differ on the size that Slice '{x.node.name}' gives")
            index[at] = Cut(lengths.unknown(cause), lengths.unknown(cause), step)
        else:
            # Going backwards, a start in front of the axis means its first cell.
            if isinstance(start, int) and isinstance(dim, int):
                start = max(start, -dim)
            index[at] = _cut(dim, start, end, step)
    return index


def as_length(cell: Dim) -> Dim:
    """Of a length for which a negative number would stand for another one."""
    if isinstance(cell, Length) and not is_at_least(cell, 0):
        return lengths.unknown(cell.cause)
    return cell


def _masked(
    masks: operators.SliceMasks, dims: list[Dim], bounds: list[tuple[Dim, Dim, int]]
) -> Iterator[Cut | SingleCell | None]:
    for at, (start, end, step) in enumerate(bounds):
        bit = 1 << at
        if masks.ellipsis & bit:
            later = sum(not masks.new_axis >> n & 1 for n in range(at + 1, len(bounds)))
            yield from (Cut(0, dims.pop(0)) for _ in range(len(dims) - later))
        elif masks.new_axis & bit:
            yield None
        elif masks.single_cell & bit:
            del dims[0]
            yield SingleCell(0 if masks.open_start & bit else start)
        else:
            first = None if masks.open_start & bit else start
            yield _cut(dims.pop(0), first, None if masks.open_end & bit else end, step)
    yield from (Cut(0, dim) for dim in dims)


def _cut(dim: Dim, start: Dim | None, stop: Dim | None, step: int) -> Cut:
    """As Python's [start:stop:step]."""
    if isinstance(dim, int) and not isinstance(start, Length) and not isinstance(stop, Length):
        kept = range(dim)[start:stop:step]
        return Cut(kept.start, len(kept), step, dim - kept.stop)
    cause = lengths.cause_of([start, stop, dim]) or RUN_TIME_VALUE
    if isinstance(stop, int) and abs(stop) >= _TO_THE_END and (stop > 0) == (step > 0):
        stop = None
    if stop is None and (step, start) in ((1, None), (1, 0), (-1, None), (-1, -1)):
        return Cut(0 if step == 1 else dim - 1, dim, step)
    first, last = _position(dim, start or 0), dim if stop is None else _position(dim, stop)
    if step < 1 or first is None or last is None:
        return Cut(lengths.unknown(cause), lengths.unknown(cause), step)
    if not is_at_least(first, 0):
        first = lengths.maximum(first, 0)
    if stop is not None and is_at_least(stop, 0):
        last = lengths.minimum(last, dim)
    end = -stop if isinstance(stop, int) and stop < 0 else 0 if stop is None else dim - last
    return Cut(first, lengths.or_empty((last - first + step - 1) // step), step, end)


def _position(dim: Dim, bound: Dim) -> Dim | None:
    """Counted from the front. None if it may count from either end."""
    if is_at_least(bound, 0):
        return bound
    return dim + bound if is_at_least(-bound, 1) else None


class Crop(NamedTuple):
    """The Slices behind a window operator that nothing else reads past."""

    pads: Pairs
    """What they take off each spatial axis together. Empty if there are none."""
    slices: list[Node]
    outputs: list[Tensor]
    """The operator's outputs as they are behind these."""


def crop_behind(site: WindowSite, values: Values, sink: Hashable = None) -> Crop:
    """What is cut from all its outputs alike, up to the tensor with the key `sink`."""
    outputs = [tensor for tensor in site.node.outputs if tensor]
    crops: list[Pairs] = []
    slices: list[Node] = []
    while outputs[0].key != sink and len(crops) < LONGEST_CHAIN:
        found = {_spatial_crop(tensor, site.layer.axes, values) for tensor in outputs}
        if len(found) > 1 or not (crop := found.pop()):
            break
        crops.append(crop)
        slices += [tensor.readers[0] for tensor in outputs]
        outputs = [output for tensor in outputs if (output := tensor.readers[0].output)]
    return Crop(tuple(map(summed_pads, zip(*crops, strict=True))), slices, outputs)


def _spatial_crop(tensor: Tensor, axes: range, values: Values) -> Pairs | None:
    if len(tensor.readers) != 1 or tensor.is_output:
        return None
    node = tensor.readers[0]
    if not isinstance(node.op, operators.Slice) or node.graph is not tensor.graph:
        return None
    if node.data is not tensor or len(node.outputs) != 1 or not passes_bytes_on(node):
        return None
    try:
        index = index_of(node.op, values.operands(node))
    except RULE_FAILURES:
        return None
    pairs = [pair for cut in index if isinstance(cut, Cut) and (pair := cut.crop)]
    if not len(pairs) == len(index) == len(axes) + 2:
        return None
    is_spatial = all(pair == (0, 0) for at, pair in enumerate(pairs) if at not in axes)
    return tuple(pairs[axes.start : axes.stop]) if is_spatial else None


def passes_bytes_on(node: Node) -> bool:
    """Whether it keeps their meaning, and runs after its producers and before its readers."""
    producers = (tensor.producer for tensor in node.inputs if tensor and tensor.producer)
    first_reader = node.output.readers[:1] if node.output else []
    return (
        node.keeps_encoding
        and all(each.position < node.position for each in producers if each.graph is node.graph)
        and all(each.position > node.position for each in first_reader if each.graph is node.graph)
    )


def cropped_shape(site: WindowSite, crop: Pairs, values: Values) -> Tensor | None:
    """The tensor, if any, to which this crop is added to make the operator's output_shape."""
    shape = values.operands(site.node).tensor(site.layer.op.output_shape)
    adder = shape.producer if shape else None
    if not adder or not isinstance(adder.op, operators.Elementwise) or adder.op.name != "add":
        return None
    added = values[adder.input(1)].constant
    is_crop = added is not None and added.ravel().tolist() == [0, *map(sum, crop), 0]
    return adder.input(0) if is_crop and adder.op.activation == "none" else None
