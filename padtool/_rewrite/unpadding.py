"""Works out how the operators between Pads and a window run once those Pads are gone."""

from __future__ import annotations

from typing import NamedTuple

from padtool._analysis.pad_chain import AxisOrder, Link, NotPadding, PadChain
from padtool._core.geometry import Size
from padtool._core.notes import NeedsShape
from padtool._graph import operators as ops
from padtool._graph.graph import Node

_OPEN_SHAPE = NeedsShape(
    "dynamic_size",
    "The reshape behind the Pad would need a new shape, and no constant one can stand for several "
    "dynamic lengths. Give the input size with --shape.",
)


class Step(NamedTuple):
    node: Node
    axes: AxisOrder
    """For each axis of its output, the axis of the chain's source that it is."""
    shape: tuple[int, ...] | None
    """For a reshape whose own operands would not suit the smaller data."""


def unpadded_steps(chain: PadChain) -> list[Step]:
    """First to last. Raises `NotPadding` if a reshape cannot be written."""
    if not chain.passed:
        return []
    first = chain.links[0].order
    orders = [link.order for link in chain.links[1:]]
    orders.append(tuple(range(len(chain.site.layer.input_shape))))
    steps = []
    for link, behind in zip(chain.links, orders, strict=True):
        if not link.pads:
            places = dict(zip(behind, first, strict=False))
            axes = tuple(places[at] for at in range(len(behind) - behind.count(None)))
            shape = _shape(chain, link, behind, axes) if depends_on_size(link.node) else None
            steps.append(Step(link.node, axes, shape))
    return steps


def depends_on_size(node: Node) -> bool:
    """Whether it is a reshape that does not name the axes which it adds or drops."""
    if isinstance(op := node.op, ops.Squeeze):
        return not (node.input(op.axes.at) if isinstance(op.axes, ops.Input) else op.axes)
    return isinstance(op, ops.Reshape | ops.Flatten)


def size_after(source: Size | None, axes: AxisOrder) -> Size:
    return tuple(1 if at is None else source[at] if source else None for at in axes)


def _shape(chain: PadChain, link: Link, behind: AxisOrder, axes: AxisOrder) -> tuple[int, ...]:
    op, size = link.node.op, size_after(chain.analysis.values[chain.source].size, axes)
    if not isinstance(op, ops.Reshape) or not op.copies_zeros:
        return constant_shape(size)
    unmoved = {at for at, before in zip(behind, link.order, strict=False) if at == before}
    return constant_shape(
        tuple(0 if n is None and at in unmoved else n for at, n in enumerate(size))
    )


def constant_shape(size: Size) -> tuple[int, ...]:
    if size.count(None) > 1:
        raise NotPadding(_OPEN_SHAPE)
    return tuple(-1 if length is None else length for length in size)
