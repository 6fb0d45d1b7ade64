"""Finds the Pads of one model that another spells with slices and Concat."""

from __future__ import annotations

from collections.abc import Iterator

from padtool._analysis.sites import PadSite
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._graph.operators import Concat, Slice
from padtool._proof.cells import LONGEST_LINE
from padtool._proof.counterparts import Counterparts
from padtool._proof.parts import Part, PartComparer
from padtool._proof.records import NotComparable


def joined_pads(model: Model, other: Model) -> Iterator[tuple[PadSite, list[Node]]]:
    """Each with its nodes in `other`. It goes by the tensors' keys, which a rewrite keeps."""
    pads = [site for site in model.sites if isinstance(site, PadSite)]
    if model.format != other.format or not pads:
        return
    counterparts = Counterparts(model.analysis.graph, other.analysis.graph, {})
    comparer = PartComparer(model, other)
    idle = {pad.node for pad in pads if pad.pads_nothing}
    for pad in pads:
        data, output = pad.node.data, pad.node.output
        if not (data and output and _is_comparable(pad)):
            continue
        # A Pad of nothing in front of it may be gone, with its output.
        while (
            (node := data.producer) and node in idle and node.data and not counterparts.find(data)
        ):
            data = node.data
        source, sink = counterparts.find(data), counterparts.find(output)
        if source and sink and sink.producer and isinstance(sink.producer.op, Concat | Slice):
            try:
                if not comparer.problem(Part(data, output), Part(source, sink)):
                    yield pad, comparer.new_nodes
            except NotComparable:
                continue


def _is_comparable(pad: PadSite) -> bool:
    """The comparison numbers every cell of every axis."""
    if pad.obstacle or not pad.pads or None in pad.pads:
        return False
    axes = zip(pad.input_size or (), pad.pads, strict=False)
    return all((length or 0) + sum(map(abs, pair or ())) <= LONGEST_LINE for length, pair in axes)
