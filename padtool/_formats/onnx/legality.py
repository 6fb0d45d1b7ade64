"""Exact edits that an ONNX file cannot take, or on which its runtimes would not agree."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from padtool._analysis.analysis import Analysis
from padtool._analysis.quantization import keeps_order
from padtool._analysis.sites import WindowSite
from padtool._core.notes import UNKNOWN_TYPE, Note
from padtool._formats.model import Edit
from padtool._formats.onnx import runtimes
from padtool._formats.onnx.graph import FIRST_OPSET_WITH_PAD_INPUTS, OnnxNode, onnx_node
from padtool._formats.onnx.new_nodes import FIRST_OPSET_WITH_INTEGER_MAX
from padtool._formats.onnx.node_list import FIRST_OPSET_WITH_SLICE_INPUTS
from padtool._formats.onnx.operators import schema
from padtool._formats.onnx.opset_rules import FIRST_OPSET_WITH_WRAP
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.operands import Values
from padtool._graph.patch import Data, NewNode, Stored, new_nodes
from padtool._graph.values import FLOATS

_OLDEST_OPSET_FOR_NEW_NODES, _OLDEST_OPSET_FOR_ARITHMETIC = 2, 7
_FIRST_OPSET_WITH_MASKS, _FIRST_OPSET_WITH_ALIGNMENTS = 9, 11
_ADDED_OPERATORS = (
    *("Abs", "Add", "Cast", "Concat", "Constant", "Div", "Gather", "Mul", "Pad", "Reshape"),
    *("Shape", "Slice", "Sub", "Tile"),
)


def refusal(edit: Edit, model_opset: int) -> Note | None:
    node, spelling = onnx_node(edit.site.node), edit.spelling
    if (spelling.adds_pad or edit.absorbs) and edit.site.uses_indices:
        return Note(
            "indices_used",
            "Its Indices output is used, and adding or removing a Pad would change the indices.",
        )
    if (spelling.adds_pad or spelling.crop) and (reason := _to_new_nodes(node, edit, model_opset)):
        return reason
    missing = _missing_attribute(node, spelling.window.axes[0].ceil_mode, spelling.counts_pads)
    return missing or runtimes.refusal(node.type.name, edit)


def _missing_attribute(node: OnnxNode, ceil_mode: bool, counts_pads: bool | None) -> Note | None:
    needed = {"ceil_mode": ceil_mode, "count_include_pad": counts_pads}
    defined = node.type.schema.attributes if node.type.schema else ["count_include_pad"]
    for name, is_set in needed.items():
        if is_set and name not in defined and not node.attributes.integer(name):
            return Note(
                "old_opset",
                f"It would need the attribute {name}, which {node.op_name} lacks in this opset.",
            )
    return None


def _to_new_nodes(node: OnnxNode, edit: Edit, model_opset: int) -> Note | None:
    spelling, dtype = edit.spelling, edit.site.layer.dtype
    computes = spelling.pads_at_run_time or (spelling.border and dtype and dtype not in FLOATS)
    if reason := _to_opset(node.opset, model_opset, bool(computes)):
        return reason
    if spelling.crop and node.type.name == "com.microsoft.FusedConv":
        return Note("unsupported_operator", "Rewrite the model before onnxruntime optimises it.")
    return UNKNOWN_TYPE if spelling.adds_pad and not dtype else None


def _to_opset(opset: int, model_opset: int, computes: bool) -> Note | None:
    if computes and opset < _OLDEST_OPSET_FOR_ARITHMETIC:
        return _needs_opset("Arithmetic in new nodes", _OLDEST_OPSET_FOR_ARITHMETIC)
    if opset < _OLDEST_OPSET_FOR_NEW_NODES:
        return _needs_opset("Adding nodes", _OLDEST_OPSET_FOR_NEW_NODES)
    if model_opset and _versions(opset) != _versions(model_opset):
        return Note(
            "old_opset",
            f"Its function imports opset {opset} and the model {model_opset}, and onnx.checker "
            "would refuse new nodes that differ between the two. Give both one opset.",
        )
    return None


def refusal_to_replace(
    analysis: Analysis, node: OnnxNode, results: Sequence[Data], model_opset: int
) -> Note | None:
    added = new_nodes(*results)
    computes = any(isinstance(each.op, ops.Elementwise | ops.Reshape) for each in added)
    if added and (reason := _to_opset(node.opset, model_opset, computes)):
        return reason
    reasons = (_to_new_node(each, node.opset, analysis.values) for each in added)
    return next(filter(None, reasons), None)


def _to_new_node(new: NewNode, opset: int, values: Values) -> Note | None:
    if new.is_as_before:
        return None
    is_float = values[new.like].dtype in FLOATS
    match op := new.op:
        case ops.Slice() if op.steps and opset < FIRST_OPSET_WITH_SLICE_INPUTS:
            return _needs_opset("A Slice with steps", FIRST_OPSET_WITH_SLICE_INPUTS)
        case ops.Pad() if op.mode == "symmetric":
            return Note("pad_mode", "An ONNX Pad cannot mirror with the border cell repeated.")
        case ops.Pad() if op.mode == "wrap" and opset < FIRST_OPSET_WITH_WRAP:
            return _needs_opset("A Pad that wraps", FIRST_OPSET_WITH_WRAP)
        case ops.Pad() if opset < FIRST_OPSET_WITH_PAD_INPUTS:
            if not is_float or not all(isinstance(fill, Stored) for fill in new.inputs[1:]):
                return _needs_opset("This Pad", FIRST_OPSET_WITH_PAD_INPUTS)
        case ops.Elementwise(name="max") if new.like and not is_float:
            if opset < FIRST_OPSET_WITH_INTEGER_MAX:
                return _needs_opset("A Max of integers", FIRST_OPSET_WITH_INTEGER_MAX)
        case ops.Elementwise(name="less" | "where") if opset < _FIRST_OPSET_WITH_MASKS:
            return _needs_opset("A mask", _FIRST_OPSET_WITH_MASKS)
        case ops.Resize() if opset < _FIRST_OPSET_WITH_ALIGNMENTS:
            return _needs_opset("A Resize with another alignment", _FIRST_OPSET_WITH_ALIGNMENTS)
        case ops.Resize() if op.alignment not in ops.PLAIN_ALIGNMENTS and not _takes(op, opset):
            return Note("old_opset", f"A Resize of opset {opset} has no alignment {op.alignment}.")
        case ops.Resize() if op.mode == "nearest" and not op.rounding:
            return Note(
                "old_opset", "Only a Resize of opset 10 rounds by the direction of its scale."
            )
        case ops.Window() if new.original:
            return _missing_attribute(onnx_node(new.original), op.ceil_mode, _counts_pads(op))
    return None


def _takes(op: ops.Resize, opset: int) -> bool:
    """Of the alignments that came or went with an opset."""
    return {"half_pixel_symmetric": opset >= 19, "tf_half_pixel_for_nn": opset < 13}.get(
        op.alignment, False
    )


def _counts_pads(op: ops.Window) -> bool:
    return op.kind == "average_pool" and op.counts_pads


def fused_dequantize(site: WindowSite, values: Values) -> Node | None:
    """Runtimes fuse an operator with its DequantizeLinear only if nothing stands between them."""
    node = site.data.producer
    if not node or not isinstance(node.op, ops.Quantize) or node.op.target:
        return None
    if node.graph is not site.node.graph or values[node.data].dtype not in ("int8", "uint8"):
        return None
    parameters = values.operands(node).given(slice(1, None))
    has_one_scale = all(value.shape in ((), (1,)) for value in parameters)
    return node if has_one_scale and keeps_order(node, node.op, values) else None


@lru_cache(maxsize=32)
def _versions(opset: int) -> list[int]:
    return [getattr(schema(name, opset), "since_version", 0) for name in _ADDED_OPERATORS]


def _needs_opset(what: str, opset: int) -> Note:
    return Note(
        "old_opset",
        f"{what} needs opset {opset} of the default domain or later; onnx.version_converter can "
        "raise it.",
    )


def side_effects(edit: Edit) -> tuple[Note, ...]:
    producer = edit.site.data.producer if edit.spelling.adds_pad else None
    if not producer or not isinstance(producer.op, ops.Quantize) or producer.op.target:
        return ()
    return (
        Note(
            "splits_qdq",
            "The new Pad stands between DequantizeLinear and the operator, so runtimes may no "
            "longer fuse the two into an integer operator.",
        ),
    )
