"""Tells which new nodes a TFLite file cannot take, and which spellings LiteRT disputes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tflite import TensorType

from padtool._analysis.chains import cropped_shape
from padtool._core.geometry import Window
from padtool._core.notes import Note
from padtool._formats.model import Edit
from padtool._formats.tflite.graph import NEWER_SCHEMA, TfliteNode, TfliteTensor, tflite_node
from padtool._formats.tflite.operators import ROUNDINGS
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import NewNode
from padtool._graph.values import Values

ARENA_PLAN_RESET = Note(
    "arena_plan_reset",
    "The file's offline arena plan no longer holds, so TFLite Micro now plans at run time.",
)
ADDS_PADV2 = Note(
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
_MOVED_TYPES = (
    *(TensorType.FLOAT32, TensorType.UINT8, TensorType.INT8, TensorType.INT16),
    *(TensorType.INT32, TensorType.INT64),
)
_MOST_SLICED_AXES = 5


def refusal(node: TfliteNode, added: Sequence[NewNode]) -> Note | None:
    """Tells why these nodes cannot stand in the place of this one, or beside it."""
    copied = dict.fromkeys([node, *(tflite_node(new.original) for new in added if new.original)])
    # A node that only passes its data on goes, and its neighbours are written again.
    neighbours = [] if added else _neighbours(node)
    if any(each.uses_newer_schema for each in (*copied, *neighbours)):
        return NEWER_SCHEMA
    keeps_count = len(added) == 1 and added[0].changes_only_options_of(node)
    if node.graph.file.numbers_its_operators and not keeps_count:
        return _COUNTS_OPERATORS
    return _to_order(node, list(copied)) or next(filter(None, map(_to_new_node, added)), None)


def _neighbours(node: TfliteNode) -> list[TfliteNode]:
    tensors = filter(None, (node.data, node.output))
    return [tflite_node(n) for tensor in tensors for n in (tensor.producer, *tensor.readers) if n]


def _to_new_node(new: NewNode) -> Note | None:
    if new.is_as_before:
        return None
    match op := new.op:
        case ops.Pad(mode="edge" | "wrap"):
            return Note("pad_mode", f"TFLite has no Pad with the mode {op.mode}.")
        case ops.Pad() if isinstance(op.amounts, tuple) and min(op.amounts) < 0:
            return Note("pad_crops", "A TFLite Pad cannot crop.")
        case ops.Resize() if not _has_sampling(op):
            return Note("no_exact_form", "TFLite has no Resize that takes these cells.")
        case ops.Slice() if len(new.size) > _MOST_SLICED_AXES:
            return Note("unsupported_operator", f"LiteRT slices at most {_MOST_SLICED_AXES} axes.")
        case ops.WindowOp(kind="conv_transpose") if not new.inputs[0] and None in new.size:
            problem = "A transposed convolution needs its output size as a constant."
            return Note("dynamic_size", problem)
    if new.original or not isinstance(new.like, TfliteTensor):
        return None
    entry = new.like.entry
    if entry.type == TensorType.BOOL and not isinstance(new.op, ops.Pad):
        return None
    return _UNSUPPORTED_TYPE if entry.type not in _MOVED_TYPES or len(entry.scales) > 1 else None


def _has_sampling(op: ops.Resize) -> bool:
    rounding = ROUNDINGS.get(op.alignment)
    return rounding is not None and (op.mode == "linear" or op.rounding == rounding)


def _to_order(beside: TfliteNode, nodes: Sequence[Node]) -> Note | None:
    for tensor in (tensor for each in nodes for tensor in (*each.inputs, *each.outputs)):
        if tensor and tensor in beside.graph.out_of_order:
            return Note(
                "out_of_order",
                f"The tensor '{tensor.name}' is written twice, or read before it is written. "
                "Convert the model again.",
            )
    return None


def dispute(edit: Edit, values: Values) -> Note | None:
    """Tells why LiteRT might not run a new spelling as it runs the old one."""
    site, spelling, chain = edit.site, edit.spelling, edit.absorbs
    node, is_same = tflite_node(site.node), spelling.window.axes[0].is_same
    absorbed = [*(link.node for link in chain.links), *chain.crop.slices] if chain else []
    if reason := _to_order(node, absorbed):
        return reason
    if site.kind != "conv_transpose":
        if spelling.crop:
            return Note("unsupported_operator", "padtool crops transposed convolutions only.")
        return None
    if None in site.output_size:
        if site.implicit and not (is_same or spelling.crop or chain):
            return None
        return Note("dynamic_size", f"Its pads follow from its sizes, and {site.size_cause}.")
    has_stored_shape = node.input_entry(0).is_stored
    if chain and not (has_stored_shape or cropped_shape(site, chain.crop.pads, values)):
        return Note("dynamic_size", "Its output_shape is computed at run time.")
    if not chain and not is_same:
        return None
    wanted = spelling.window.output_size(site.input_size)
    forward = Window(tuple(replace(a, transposed=False, wanted=None) for a in spelling.window.axes))
    if forward.output_size(wanted) != site.input_size or spelling.crop:
        # LiteRT's kernels differ on an output_shape that does not suit the input.
        return Note("not_same", "It is cropped in a way that neither SAME nor VALID can do.")
    return None
