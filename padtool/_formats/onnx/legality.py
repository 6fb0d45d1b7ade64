"""Tells which new nodes an ONNX file cannot take."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from padtool._analysis.fills import keeps_order
from padtool._analysis.sites import WindowSite
from padtool._core.notes import Note
from padtool._formats.onnx.faults import FIRST_OPSET_WITH_WRAP
from padtool._formats.onnx.graph import FIRST_OPSET_WITH_PAD_INPUTS, OnnxNode, onnx_node
from padtool._formats.onnx.new_nodes import (
    FIRST_OPSET_WITH_INTEGER_MAX,
    FIRST_OPSET_WITH_SLICE_INPUTS,
)
from padtool._formats.onnx.operators import schema
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import NewNode, Stored
from padtool._graph.values import FLOATS, INDEX_TYPES, Values

_OLDEST_OPSET_FOR_NEW_NODES, _FIRST_OPSET_WITH_MASKS, _FIRST_OPSET_WITH_ALIGNMENTS = 7, 9, 11
_FIRST_OPSET_WITH_QUANTIZE = 10
_OPSETS_OF_ALIGNMENT = {"half_pixel_symmetric": range(19, 1000), "tf_half_pixel_for_nn": range(13)}
_ADDED_OPERATORS = (
    *("Abs", "Add", "Cast", "Concat", "Constant", "Div", "Gather", "Mul", "Pad", "Reshape"),
    *("Shape", "Slice", "Sub", "Tile"),
)
SPLITS_QDQ = Note(
    "splits_qdq",
    "The new Pad stands between DequantizeLinear and the operator, so runtimes may no "
    "longer fuse the two into an integer operator.",
)


def refusal(added: Sequence[NewNode], opset: int, model_opset: int, values: Values) -> Note | None:
    """Tells why a graph of this opset cannot have these nodes."""
    if not all(new.original for new in added):
        if opset < _OLDEST_OPSET_FOR_NEW_NODES:
            return _needs_opset("Adding nodes", _OLDEST_OPSET_FOR_NEW_NODES)
        if model_opset and _versions(opset) != _versions(model_opset):
            return _two_opsets(opset, model_opset)
    return next(filter(None, (_to_new_node(new, opset, values) for new in added)), None)


def _to_new_node(new: NewNode, opset: int, values: Values) -> Note | None:
    old = onnx_node(new.original) if new.original else None
    if old and old.opset != opset and not old.type.domain:
        name = (old.op_name,)
        if _versions(old.opset, name) != _versions(opset, name):
            return _two_opsets(old.opset, opset)
    if new.is_as_before:
        return None
    match op := new.op:
        case ops.WindowOp() if old:
            return _missing_attribute(old, op)
        case ops.Slice() if op.steps and opset < FIRST_OPSET_WITH_SLICE_INPUTS:
            return _needs_opset("A Slice with steps", FIRST_OPSET_WITH_SLICE_INPUTS)
        case ops.Pad() if op.mode == "symmetric":
            return Note("pad_mode", "An ONNX Pad cannot mirror with the border cell repeated.")
        case ops.Pad() if op.mode == "wrap" and opset < FIRST_OPSET_WITH_WRAP:
            return _needs_opset("A Pad that wraps", FIRST_OPSET_WITH_WRAP)
        case ops.Pad() if opset < FIRST_OPSET_WITH_PAD_INPUTS:
            is_fixed = all(isinstance(fill, Stored) for fill in new.inputs[1:])
            if not is_fixed or values[new.like].dtype not in (*FLOATS, ""):
                return _needs_opset("This Pad", FIRST_OPSET_WITH_PAD_INPUTS)
        case ops.Elementwise(name="max" | "min") if new.like or new.dtype:
            dtype = new.dtype or values[new.like].dtype
            is_wide = dtype in INDEX_TYPES
            first = _FIRST_OPSET_WITH_MASKS if is_wide else FIRST_OPSET_WITH_INTEGER_MAX
            if dtype not in FLOATS and opset < first:
                return _needs_opset(f"A {op.name.title()} of integers", first)
        case ops.Elementwise(name="less" | "where") if opset < _FIRST_OPSET_WITH_MASKS:
            return _needs_opset("A mask", _FIRST_OPSET_WITH_MASKS)
        case ops.Quantize() if opset < _FIRST_OPSET_WITH_QUANTIZE:
            return _needs_opset("A QuantizeLinear", _FIRST_OPSET_WITH_QUANTIZE)
        case ops.Resize():
            return _to_resize(op, opset)
    return None


def _missing_attribute(node: OnnxNode, op: ops.WindowOp) -> Note | None:
    counts_pads = op.kind == "average_pool" and op.counts_pads
    for name, is_set in (("ceil_mode", op.ceil_mode), ("count_include_pad", counts_pads)):
        if not is_set or node.attributes.integer(name):
            continue
        if name not in (node.type.schema.attributes if node.type.schema else ["count_include_pad"]):
            problem = (
                f"It would need the attribute {name}, which {node.op_name} lacks in this opset."
            )
            return Note("old_opset", problem)
    return None


def _to_resize(op: ops.Resize, opset: int) -> Note | None:
    if opset < _FIRST_OPSET_WITH_ALIGNMENTS:
        return _needs_opset("A Resize with another alignment", _FIRST_OPSET_WITH_ALIGNMENTS)
    is_plain = op.alignment in ops.PLAIN_ALIGNMENTS
    if not is_plain and opset not in _OPSETS_OF_ALIGNMENT.get(op.alignment, ()):
        return Note("old_opset", f"A Resize of opset {opset} has no alignment {op.alignment}.")
    if op.mode == "nearest" and not op.rounding:
        return Note("old_opset", "Only a Resize of opset 10 rounds by the direction of its scale.")
    return None


@lru_cache(maxsize=64)
def _versions(opset: int, names: tuple[str, ...] = _ADDED_OPERATORS) -> list[int]:
    return [getattr(schema(name, opset), "since_version", 0) for name in names]


def _two_opsets(of_function: int, of_model: int) -> Note:
    return Note(
        "old_opset",
        f"Its function imports opset {of_function} and the model {of_model}, and onnx.checker "
        "would refuse new nodes that differ between the two. Give both one opset.",
    )


def _needs_opset(what: str, opset: int) -> Note:
    return Note(
        "old_opset",
        f"{what} needs opset {opset} of the default domain or later; onnx.version_converter can "
        "raise it.",
    )


def dequantize_in_front(site: WindowSite) -> Node | None:
    node = site.data.producer
    return node if node and isinstance(node.op, ops.Quantize) and not node.op.target else None


def fused_dequantize(site: WindowSite, values: Values) -> Node | None:
    """Finds the DequantizeLinear that runtimes fuse with a site if nothing stands between them."""
    node = dequantize_in_front(site)
    if not node or node.graph is not site.node.graph:
        return None
    assert isinstance(node.op, ops.Quantize)
    parameters = values.operands(node).given(slice(1, None))
    has_one_scale = all(value.shape in ((), (1,)) for value in parameters)
    has_bytes = values[node.data].dtype in ("int8", "uint8")
    return node if has_bytes and has_one_scale and keeps_order(node, node.op, values) else None
