"""All that a TFLite file says of an operator or a stored tensor, to compare it with another's."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Hashable, Iterator
from contextlib import suppress
from itertools import pairwise

from tflite import BuiltinOptions

from padtool._formats.tflite.attachments import DISPATCH_OP, bytecode_of
from padtool._formats.tflite.file import (
    File,
    OperatorSlot,
    QuantisationSlot,
    SparsitySlot,
    TensorEntry,
    TensorSlot,
)
from padtool._formats.tflite.flatbuffer import Damaged, SharedByTables, Table, flex_root, unpack
from padtool._formats.tflite.graph import TfliteNode, without_geometry
from padtool._graph import operators as ops
from padtool._io.files import Source

_INTERMEDIATES, _QUANTISATION_DETAILS = 8, 5
_VECTORS = {
    BuiltinOptions.BucketizeOptions: {0: 4},
    BuiltinOptions.ConcatEmbeddingsOptions: {1: 4, 2: 4},
    BuiltinOptions.ReshapeOptions: {0: 4},
    BuiltinOptions.SqueezeOptions: {0: 4},
    BuiltinOptions.VarHandleOptions: {0: 1, 1: 1},
}
"""The slots that hold a vector or a string, with the bytes of an item. All others hold a number."""
_KNOWN_OPTIONS = {code for name, code in vars(BuiltinOptions).items() if not name.startswith("_")}
_INDEX_BYTES = {1: 4, 2: 2, 3: 1}
_WIDEST_ITEM = 8


def options_of(file: File, node: TfliteNode) -> Hashable:
    operator = node.operator
    if isinstance(node.op, ops.WindowOp) and node.window_options and not node.uses_newer_schema:
        return node.op_name, *without_geometry(node.op_name, node.window_options)
    if isinstance(node.op, ops.Resize | ops.ControlFlow):
        # The graph's operator, or its subgraphs, hold all that their options say.
        return (node.op_name,)
    tensors = file.subgraphs[node.graph.key].tensors
    inner = [tensors[at].encoding for at in operator.table.numbers(_INTERMEDIATES) if at >= 0]
    custom = [_custom_options(file, node.op_name, span) for span in operator.custom_options]
    kind = operator.table.number(OperatorSlot.OPTIONS_TYPE, "B")
    is_known = kind in _KNOWN_OPTIONS and operator.table.field(OperatorSlot.OPTIONS) is not None
    fields = [*_fields(operator.options, kind if is_known else None)] if operator.options else []
    return node.op_name, kind if fields else 0, *fields, *custom, *inner


def _fields(table: Table, kind: int | None) -> Iterator[Hashable]:
    """Yields each field by its bytes, so that those of a newer schema count too."""
    vtable = table.position - unpack(table.data, "i", table.position)[0]
    vtable_size, size = unpack(table.data, "H", vtable, 2)
    offsets = unpack(table.data, "H", vtable + 4, vtable_size // 2 - 2)
    ends = dict(pairwise(sorted({*offsets, size})))
    for slot, start in enumerate(offsets):
        if not start:
            continue
        if kind is not None and slot in _VECTORS.get(kind, ()):
            yield slot, _digest(table, table.span(slot, _VECTORS[kind][slot]))
            continue
        number = table.bytes_at(table.position + start, ends.get(start, start) - start)
        yield slot, number.rstrip(b"\0")
        if kind is None and len(number) >= 4:
            # It may be a reference. Taking too many bytes only hides that two are alike.
            with suppress(Damaged):
                cells = table.span(slot)
                yield _digest(table, range(cells.start, cells.start + _WIDEST_ITEM * len(cells)))


def _custom_options(file: File, name: str, span: range) -> Hashable:
    if name == DISPATCH_OP:
        with suppress(Damaged):
            # A rewrite moves the bytecode, and changes these bytes to say so.
            bytecode = bytecode_of(flex_root(file.data, span, SharedByTables(len(file.data))))
            at = bytecode.offset.at
            rest = (
                range(span.start, at),
                range(at + struct.calcsize(bytecode.offset.letter), span.stop),
            )
            return _digest(file.root, *rest, bytecode.span)
    return _digest(file.root, span)


def stored_digest(entry: TensorEntry) -> Hashable:
    """Describes a stored tensor, or gives None where its bytes and scales do not say all."""
    quantisation = entry.table.table(TensorSlot.QUANTISATION)
    has_details = quantisation and quantisation.field(_QUANTISATION_DETAILS)
    if has_details or not entry.content:
        return None
    axis = quantisation.number(QuantisationSlot.AXIS, "i") if quantisation else 0
    sparsity = entry.table.table(TensorSlot.SPARSITY)
    layout = tuple(_sparse_layout(sparsity)) if sparsity else ()
    return entry.shape, entry.encoding, axis, layout, _digest(entry.table, entry.content)


def _sparse_layout(sparsity: Table) -> Iterator[Hashable]:
    yield sparsity.numbers(SparsitySlot.ORDER), sparsity.numbers(SparsitySlot.BLOCK_MAP)
    for level in sparsity.tables(SparsitySlot.LEVELS):
        yield level.number(SparsitySlot.IS_SPARSE, "b"), level.number(SparsitySlot.DENSE_SIZE, "i")
        for slot in SparsitySlot.SEGMENTS_AND_INDICES:
            # A union of three vector types, whose tag stands in the slot before it.
            if vector := level.table(slot):
                width = _INDEX_BYTES.get(level.number(slot - 1, "B"), 1)
                yield slot, width, _digest(vector, vector.span(0, width))


def _digest(table: Table, *spans: range) -> bytes:
    digest, size = hashlib.sha256(), len(table.data)
    for block in Source(table.data).blocks(range(s.start, min(s.stop, size)) for s in spans):
        digest.update(block)
    return digest.digest()
