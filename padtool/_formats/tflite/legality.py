"""Exact edits that a TFLite file cannot take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tflite import TensorType

from padtool._analysis.analysis import Analysis
from padtool._analysis.slices import cropped_shape
from padtool._core.geometry import Window
from padtool._core.notes import Note
from padtool._formats.model import Edit
from padtool._formats.tflite.draft import has_arena_plan
from padtool._formats.tflite.graph import NEWER_SCHEMA, TfliteNode, TfliteTensor, tflite_node
from padtool._formats.tflite.operators import ROUNDINGS
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data, NewNode, new_nodes

_PADDED_TYPES = (TensorType.FLOAT32, TensorType.UINT8, TensorType.INT8, TensorType.INT16)
ARENA_PLAN_RESET = Note(
    "arena_plan_reset",
    "The file's offline arena plan no longer holds, so TFLite Micro now plans at run time.",
)
_PADV2 = Note(
    "adds_padv2",
    "A max pool needs PADV2, which LiteRT's default delegate, XNNPACK, does not take: the model is "
    "split there. For that delegate, run `--to concat` on the result. If you quantise the model, "
    "do so before this rewrite, since a fill of -inf would set the scale.",
)
_UNSUPPORTED_TYPE = Note(
    "unsupported_type",
    "padtool pads float32 data, and 8-bit or 16-bit data with one scale. "
    "Convert the model with such activations.",
)
_COUNTS_OPERATORS = Note(
    "operator_order",
    "The metadata model_control_dependencies counts operators, and one more or fewer would "
    "shift them. Change the padding in the source model.",
)
_MOVED_TYPES = (*_PADDED_TYPES, TensorType.INT32, TensorType.INT64)
_MOST_SLICED_AXES = 5


def refusal(analysis: Analysis, edit: Edit) -> Note | None:
    node = tflite_node(edit.site.node)
    spelling, is_transposed = edit.spelling, edit.site.kind == "conv_transpose"
    if node.uses_newer_schema:
        return NEWER_SCHEMA
    chain = edit.absorbs
    absorbed = [*(link.node for link in chain.links), *chain.crop.slices] if chain else []
    if reason := _to_order(node, absorbed):
        return reason
    if is_transposed and (reason := _to_transposed(analysis, node, edit)):
        return reason
    if spelling.crop and not is_transposed:
        return Note("unsupported_operator", "padtool crops transposed convolutions only.")
    tensor = node.output_entry() if is_transposed else node.input_entry(0)
    adds = spelling.adds_pad or spelling.crop
    if adds and (tensor.type not in _PADDED_TYPES or len(tensor.scales) > 1):
        return _UNSUPPORTED_TYPE
    return _COUNTS_OPERATORS if (adds or chain) and node.graph.file.numbers_its_operators else None


def refusal_to_replace(node: TfliteNode, results: Sequence[Data]) -> Note | None:
    added = new_nodes(*results)
    originals = [tflite_node(each.original) for each in added if each.original]
    # A node that only passes its data on goes, and its neighbours are written again.
    neighbours = [] if added else _neighbours(node)
    if any(each.uses_newer_schema for each in (node, *originals, *neighbours)):
        return NEWER_SCHEMA
    if node.graph.file.numbers_its_operators:
        return _COUNTS_OPERATORS
    return _to_order(node, originals) or next(filter(None, map(_to_new_node, added)), None)


def _neighbours(node: TfliteNode) -> list[TfliteNode]:
    tensors = filter(None, (node.data, node.output))
    return [tflite_node(n) for tensor in tensors for n in (tensor.producer, *tensor.readers) if n]


def _to_new_node(new: NewNode) -> Note | None:
    if new.is_as_before:
        return None
    op = new.op
    if isinstance(op, ops.Pad) and op.mode in ("edge", "wrap"):
        return Note("pad_mode", f"TFLite has no Pad with the mode {op.mode}.")
    if isinstance(op, ops.Pad) and isinstance(op.amounts, tuple) and min(op.amounts) < 0:
        return Note("pad_crops", "A TFLite Pad cannot crop.")
    if isinstance(op, ops.Resize) and not _has_sampling(op):
        return Note("no_exact_form", "TFLite has no Resize that takes these cells.")
    if isinstance(op, ops.Slice) and len(new.size) > _MOST_SLICED_AXES:
        return Note("unsupported_operator", f"LiteRT slices at most {_MOST_SLICED_AXES} axes.")
    if isinstance(op, ops.Window) and op.kind == "conv_transpose" and None in new.size:
        return Note("dynamic_size", "A transposed convolution needs its output size as a constant.")
    if new.original or not isinstance(new.like, TfliteTensor):
        return None
    entry = new.like.entry
    return _UNSUPPORTED_TYPE if entry.type not in _MOVED_TYPES or len(entry.scales) > 1 else None


def _has_sampling(op: ops.Resize) -> bool:
    rounding = ROUNDINGS.get(op.alignment)
    return rounding is not None and (op.mode == "linear" or op.rounding == rounding)


def _to_order(node: TfliteNode, others: Sequence[Node]) -> Note | None:
    nodes = [node, *others]
    for tensor in (tensor for each in nodes for tensor in (*each.inputs, *each.outputs)):
        if tensor and tensor in node.graph.out_of_order:
            return Note(
                "out_of_order",
                f"The tensor '{tensor.name}' is written twice, or read before it is written. "
                "Convert the model again.",
            )
    return None


def _to_transposed(analysis: Analysis, node: TfliteNode, edit: Edit) -> Note | None:
    site, window = edit.site, edit.spelling.window
    if None in site.output_size:
        if site.implicit and not (window.axes[0].is_same or edit.spelling.crop or edit.absorbs):
            return None
        return Note("dynamic_size", f"Its pads follow from its sizes, and {site.size_cause}.")
    if edit.absorbs and not (
        node.input_entry(0).is_stored
        or cropped_shape(site, edit.absorbs.crop.pads, analysis.values)
    ):
        return Note("dynamic_size", "Its output_shape is computed at run time.")
    if not edit.absorbs and not window.axes[0].is_same:
        return None
    wanted = window.output_size(site.input_size)
    forward = Window(tuple(replace(a, transposed=False, wanted=None) for a in window.axes))
    if forward.output_size(wanted) != site.input_size or edit.spelling.crop:
        # LiteRT's kernels differ on an output_shape that does not suit the input.
        return Note("not_same", "It is cropped in a way that neither SAME nor VALID can do.")
    return None


def side_effects(edit: Edit) -> tuple[Note, ...]:
    node = tflite_node(edit.site.node)
    notes = [_PADV2] if edit.spelling.adds_pad and edit.site.kind == "max_pool" else []
    if edit.absorbs and has_arena_plan(node.graph.file):
        notes.append(ARENA_PLAN_RESET)
    return tuple(notes)
