"""Finds the stored tensor behind a convolution's weights, and what stands for zero in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from padtool._analysis.sites import WindowSite
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import Array


class StoredWeights(NamedTuple):
    tensor: Tensor
    content: Array
    zero: Array
    """What stands for a real zero, for all or for each output channel. It has their rank."""
    kernel_axes: range
    converter: Node | None
    """The node, if any, that dequantises or casts them on their way to the convolution."""

    def zeros(self, shape: Sequence[int]) -> Array:
        """New weights with another kernel."""
        return np.broadcast_to(self.zero, tuple(shape)).copy()


def stored_weights(model: Model, site: WindowSite) -> StoredWeights | None:
    """None if they are computed, packed, or quantised along another axis than the outputs."""
    layout = site.layer.op.weights
    if not layout or not (tensor := site.node.input(layout.at)):
        return None
    zero_point = site.node.input(layout.zero_point) if layout.zero_point else None
    node = tensor.producer
    if node and isinstance(node.op, ops.Cast | ops.Quantize) and node.data and not zero_point:
        if isinstance(node.op, ops.Quantize):
            if not _is_by_output(model, node, node.op, layout.output_axis):
                return None
            zero_point = node.input(2)
        tensor = node.data
    else:
        node = None
    content = model.content(tensor)
    zero = model.content(zero_point) if zero_point else np.array(tensor.zero_point or 0)
    if content is None or zero is None or content.ndim != len(site.layer.input_shape):
        return None
    # Types of under a byte are packed, and numpy does not know them.
    if content.dtype.kind not in "fiu" or zero.size not in (1, content.shape[layout.output_axis]):
        return None
    shape = [-1 if axis == layout.output_axis else 1 for axis in range(content.ndim)]
    zero = zero.astype(content.dtype).reshape(shape)
    first = layout.first_kernel_axis
    return StoredWeights(tensor, content, zero, range(first, first + content.ndim - 2), node)


def _is_by_output(model: Model, node: Node, op: ops.Quantize, output_axis: int) -> bool:
    if op.target or not op.source:
        return False
    if not isinstance(op.source.scale, ops.Input):
        return True
    shape = model.analysis.values[node.input(op.source.scale.at)].shape
    return shape in ((), (1,)) or (len(shape or ()) == 1 and op.source.axis == output_axis)
