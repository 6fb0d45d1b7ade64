"""Changes the main graph's stored shapes, where checkers would refuse them after a rewrite."""

from __future__ import annotations

from collections.abc import Callable, Set

from onnx import GraphProto, TensorShapeProto, TypeProto, ValueInfoProto

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import Layer, Site, WindowSite
from padtool._core.geometry import Size
from padtool._formats.onnx.tensors import declared_size
from padtool._formats.onnx.wire import MessagePatch, encode
from padtool._graph.graph import Tensor
from padtool._graph.patch import Patch


def restate_shapes(
    patch: MessagePatch, body: GraphProto, analysis: Analysis, changes: Patch
) -> None:
    edited = changes.respelled.keys() | changes.replaced.keys()
    for at, tensor in enumerate(analysis.graph.roots[0].inputs):
        if tensor and tensor in analysis.pinned:
            size = analysis.pinned[tensor]
            _declare(patch, GraphProto.INPUT_FIELD_NUMBER, at, body.input[at].type, size)
    sites = map(analysis.site_of.get, edited)
    layers = {site.layer for site in sites if isinstance(site, WindowSite)}
    is_needed = analysis.pinned or changes.restates_shapes or any(map(_misleads_inference, layers))
    # A Pad that no window reads at the true size may be read at the size that `onnx` infers.
    folded = (change.data for change in changes.respelled.values())
    may_mislead = any(layer.op.ceil_mode for layer in layers)
    if not (is_needed or may_mislead or (any(folded) and _has_misinferred_site(analysis))):
        return
    misinferred = _behind(analysis, lambda site: site.node not in edited and _is_misinferred(site))
    # At a size that `onnx` gets wrong, ceil_mode may mislead it although at the true size not.
    if is_needed or misinferred:
        resized = _behind(analysis, lambda site: site.node in edited and _is_misinferred(site))
        _correct(patch, body, analysis, misinferred, resized)


def misinferred_tensors(analysis: Analysis) -> set[Tensor | None]:
    """Those whose size `onnx` may infer wrongly. Outside the main graph, all count if any does."""
    if not _has_misinferred_site(analysis):
        return set()
    inner = {node.graph for node in analysis.graph.nodes} - {analysis.graph.roots[0]}
    found = _behind(analysis, _is_misinferred)
    return found.union(*(graph.tensors.values() for graph in inner))


def _has_misinferred_site(analysis: Analysis) -> bool:
    return any(map(_is_misinferred, analysis.sites))


def _is_misinferred(site: Site) -> bool:
    is_disputed = site.obstacle is not None and site.obstacle.code == "runtimes_disagree"
    return is_disputed or (isinstance(site, WindowSite) and _misleads_inference(site.layer))


def _misleads_inference(layer: Layer) -> bool:
    """`onnx` infers a wrong size for these, which files store, and the right one after an edit."""
    return any(
        (axis.is_same and (axis.ceil_mode or axis.output_padding))
        or (isinstance(length, int) and axis.drops_a_window(length))
        for axis, length in layer.window.over(layer.size)
    )


def _behind(analysis: Analysis, selects: Callable[[Site], bool]) -> set[Tensor | None]:
    """The tensors of the main graph that depend on one of these sites."""
    found: set[Tensor | None] = set()
    for node in analysis.graph.roots[0].order:
        for each in node.with_inner_nodes():
            site = analysis.site_of.get(each)
            if not found.isdisjoint(each.inputs) or (site and selects(site)):
                found.update(filter(None, node.outputs))
    return found


def _correct(
    patch: MessagePatch,
    body: GraphProto,
    analysis: Analysis,
    misinferred: Set[Tensor | None],
    resized: Set[Tensor | None],
) -> None:
    """A wrong length becomes the true one, or is left open where `onnx` would dispute that."""
    for number, infos in (
        (GraphProto.OUTPUT_FIELD_NUMBER, body.output),
        (GraphProto.VALUE_INFO_FIELD_NUMBER, body.value_info),
    ):
        for at, info in enumerate(infos):
            tensor = analysis.graph.roots[0].find(info.name)
            stored, true = declared_size(info.type), analysis.values[tensor].size or ()
            if not stored or len(stored) != len(true):
                continue
            pairs = zip(stored, true, strict=True)
            if tensor in misinferred:
                unknown_stays = tensor not in resized
                size = tuple(
                    old if new == old or (not new and unknown_stays) else None for old, new in pairs
                )
            else:
                size = tuple(None if old is None else new or old for old, new in pairs)
            _declare(patch, number, at, info.type, size)


def _declare(graph: MessagePatch, number: int, at: int, declared: TypeProto, size: Size) -> None:
    """Sets the lengths of an input, output or value_info. An open one keeps its name."""
    if declared_size(declared) == size or graph.fields.get((number, at)) == []:
        return
    set_shape(graph, number, at, with_lengths(declared, size))


def with_lengths(declared: TypeProto, size: Size) -> TensorShapeProto:
    fixed = TensorShapeProto()
    fixed.CopyFrom(declared.tensor_type.shape)
    if not fixed.dim:
        fixed.dim.extend(TensorShapeProto.Dimension() for _ in size)
    for dim, length in zip(fixed.dim, size, strict=True):
        if length:
            dim.dim_value = length
        elif dim.dim_value > 0:
            dim.ClearField("dim_value")
    return fixed


def set_shape(graph: MessagePatch, number: int, at: int, fixed: TensorShapeProto) -> None:
    info = graph.inside(number, at)
    tensor = info.inside(ValueInfoProto.TYPE_FIELD_NUMBER).inside(
        TypeProto.TENSOR_TYPE_FIELD_NUMBER
    )
    tensor.fields[TypeProto.Tensor.SHAPE_FIELD_NUMBER, 0] = []
    tensor.appended += encode(TypeProto.Tensor.SHAPE_FIELD_NUMBER, fixed.SerializeToString())
