"""All that an ONNX file says of a node or a stored tensor, to compare it with another's."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable

from onnx import AttributeProto, SparseTensorProto, TensorProto

from padtool._core.errors import Unsupported
from padtool._formats.model import Definition
from padtool._formats.onnx.content import TENSOR_ATTRIBUTES, Contents
from padtool._formats.onnx.graph import (
    ALIGNMENT_ATTRIBUTES,
    WINDOW_ATTRIBUTES,
    OnnxNode,
    OnnxTensor,
)
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.values import digest_of

_GRAPHS = AttributeProto.GRAPH, AttributeProto.GRAPHS


def definition_of(node: OnnxNode, contents: Contents) -> Definition:
    schema, skipped = node.type.schema, tuple[str, ...]()
    if isinstance(node.op, ops.WindowOp):
        skipped = WINDOW_ATTRIBUTES
    elif isinstance(node.op, ops.Resize):
        skipped = ALIGNMENT_ATTRIBUTES
    defined = schema.attributes if schema else {}
    options = {
        (name, _value(node, name, contents))
        for name, attribute in node.attributes.items()
        if name not in skipped
        if name not in defined or attribute != defined[name].default_value
    }
    # Only an If says which of its subgraphs is which.
    graphs = [name for name, attribute in node.attributes.items() if attribute.type in _GRAPHS]
    order = () if isinstance(node.op, ops.If) else tuple(graphs)
    version = schema.since_version if schema else node.graph.opsets.get(node.type.domain)
    return Definition((node.type.name, frozenset(options), order), version)


def _value(node: OnnxNode, name: str, contents: Contents) -> Hashable:
    attribute = node.attributes[name]
    if attribute.type in _GRAPHS:
        # One that a function gets from its caller is not read, so it is like no other.
        return None if node.subgraphs else node
    bare = AttributeProto()
    try:
        is_cut = attribute.type in TENSOR_ATTRIBUTES
        bare.CopyFrom(contents.attribute(node, name) if is_cut else attribute)
    except Unsupported:
        return node
    bare.name = bare.doc_string = ""
    for tensor in (bare.t, *bare.tensors):
        tensor.name = tensor.doc_string = ""
    return hashlib.sha256(bare.SerializeToString()).digest()


def stored_digest(tensor: Tensor, contents: Contents) -> Hashable:
    assert isinstance(tensor, OnnxTensor)
    stored = tensor.stored
    if isinstance(stored, SparseTensorProto):
        parts = stored.values, stored.indices
        is_external = any(part.data_location == TensorProto.EXTERNAL for part in parts)
        return None if is_external else hashlib.sha256(contents.written(tensor)).digest()
    try:
        return None if stored is None else digest_of(contents.array(tensor, stored))
    except (Unsupported, ValueError):
        # The second is for bytes that do not suit the shape.
        return None
