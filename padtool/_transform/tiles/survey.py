"""Describes a model's arena, and tries out what would shrink it."""

from __future__ import annotations

import math
import shlex
from functools import partial
from typing import NamedTuple

from padtool._analysis.rules.products import is_hybrid
from padtool._core.geometry import Size
from padtool._core.limits import LARGEST_TILED_TENSOR, MOST_PLANNED_TENSORS
from padtool._core.notes import Note
from padtool._core.parsing import shape_words
from padtool._formats.model import Model
from padtool._formats.tflite.arena import Arena, entry_of
from padtool._graph import operators as ops
from padtool._graph.values import Operands
from padtool._io.files import Source
from padtool._proof.fingerprints import TILE_KEY
from padtool._transform.tiles.records import ArenaInfo, Peak

_EXAMPLE_LENGTH = 96
_WORTHWHILE = 0.98
"""Advice is given where it brings the arena below this share."""
_LARGEST_ADVISED = 1 << 25
"""No microcontroller has more bytes than this, and advice costs time."""


class ArenaAdvice(NamedTuple):
    """What has been seen to shrink an arena."""

    tiles_help: bool = False
    grown: int | None = None
    """The arena behind `rewrite --to folded --grow-kernels`, if the kernels' growth helps."""


def why_no_arena(model: Model) -> str | None:
    """Tells why a model has no arena that padtool can plan."""
    graph, path = model.analysis.graph, shlex.quote(str(model.path or "MODEL"))
    if model.format != "tflite":
        return (
            "tile is for TFLite Micro, and this is an ONNX model. To run it within a budget of "
            f"memory: padtool run {path} --input x.npy -o y.npy --memory 512M"
        )
    main = graph.roots[0]
    inputs = [tensor for tensor in main.inputs if tensor]
    # TFLite Micro runs at the stored shape, and Keras leaves the batch open in most files.
    if is_open := [t for t in inputs if None in entry_of(t).size[1:]]:
        shapes = {t.name if inputs[1:] else "": _example(entry_of(t).size) for t in is_open}
        line = f"padtool reshape {path} {shlex.join(shape_words(shapes))} -o fixed.tflite"
        return (
            f"the input '{is_open[0].name}' has a dynamic size, and tiles need a fixed one. "
            f"Fix it first, as in: {line}"
        )
    if any(size != entry_of(tensor).shape for tensor, size in model.analysis.pinned.items()):
        return "the file stores other shapes"
    tensors = [t for each in {main, *(n.graph for n in graph.nodes)} for t in each.tensors.values()]
    computed = [tensor for tensor in tensors if not tensor.is_stored]
    if not main.nodes:
        return "the model has no operators"
    if max(len(computed), len(graph.nodes)) > MOST_PLANNED_TENSORS:
        return f"it computes more than {MOST_PLANNED_TENSORS:,} tensors, padtool's limit for tiles"
    if any(math.prod(entry_of(tensor).shape) > LARGEST_TILED_TENSOR for tensor in computed):
        return f"a tensor has more than {LARGEST_TILED_TENSOR:,} cells, padtool's limit for tiles"
    return None


def _example(size: Size) -> Size:
    return size[0] or 1, *(length or _EXAMPLE_LENGTH for length in size[1:])


def arena_info(model: Model) -> ArenaInfo:
    arena = Arena(model)
    most = max(arena.live)
    node = arena.nodes[arena.live.index(most)]
    peak, notes = Peak(node.index, node.name, node.op_name, most), []
    operands = map(model.analysis.values.operands, model.analysis.graph.nodes)
    if lacking := next((x.node for x in operands if _lacks_kernel(x)), None):
        message = (
            f"Stock TFLite Micro has no kernel for {lacking.op_name} '{lacking.name}' on its "
            "types, so the arena is an estimate."
        )
        notes.append(Note("no_micro_kernel", message))
    return ArenaInfo(arena.total, arena.tail, peak, tuple(notes), tuple(arena.live))


def _lacks_kernel(x: Operands) -> bool:
    """Knows the usual cases: custom operators, sparse or half weights, uint8 and hybrid layers."""
    node, dtype = x.node, x.node.data.declared_type if x.node.data else ""
    if isinstance(node.op, ops.WindowOp | ops.Product):
        return dtype == "uint8" or is_hybrid(x)
    return node.op_name.startswith(("CUSTOM", "DENSIFY")) or dtype == "float16"


def arena_advice(source: Source, model: Model, info: ArenaInfo) -> ArenaAdvice:
    from padtool._transform.tiles.costs import ArenaCosts
    from padtool._transform.tiles.search import USUAL_WORK, Aim, TileSearch

    if info.notes or info.bytes > _LARGEST_ADVISED or model.metadata(TILE_KEY):
        return ArenaAdvice()
    costs = ArenaCosts(model)
    tiles_help = TileSearch(costs).gets_below(
        Aim(USUAL_WORK * costs.multiply_adds), _WORTHWHILE * info.bytes
    )
    pads = (node.output for node in costs.nodes if isinstance(node.op, ops.Pad))
    step = costs.arena.live.index(info.peak.bytes) + 1
    copies = filter(None, map(costs.arena.buffers.get, pads))
    if not any(each.first <= step <= each.last for each in copies):
        return ArenaAdvice(tiles_help)
    folded, grown = (_folded(source, model, grows) or info.bytes for grows in (False, True))
    return ArenaAdvice(tiles_help, grown if grown < _WORTHWHILE * min(folded, info.bytes) else None)


def _folded(source: Source, model: Model, grows: bool) -> int | None:
    from padtool._rewrite.advice import tried
    from padtool._rewrite.driver import to_form

    passes = tried(source, {}, model, partial(to_form, form="folded", grow_kernels=grows))
    return Arena(passes.model).total if passes else None
