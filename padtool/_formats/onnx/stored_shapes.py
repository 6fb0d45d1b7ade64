"""Restates the shapes that an ONNX file stores, where a patch makes them wrong or refused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property

from onnx import GraphProto, TensorShapeProto, TypeProto, ValueInfoProto

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import Layer, Site, WindowSite
from padtool._core.geometry import Size
from padtool._formats.onnx.graph import OnnxGraph, OnnxTensor, onnx_node
from padtool._formats.onnx.wire import MessagePatch, encode
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.patch import Layout


class StoredShapes:
    def __init__(self, analysis: Analysis, layout: Layout) -> None:
        main = analysis.graph.roots[0]
        assert isinstance(main, OnnxGraph)
        self._analysis, self._main, self._own_lengths = analysis, main, layout.patch.own_lengths
        self._sizes = {**_corrected(analysis, layout), **analysis.pinned, **layout.patch.sizes}
        # A branch must declare its outputs, so those of a bypassed Pad lose only their lengths.
        self._sizes |= {
            t: (None,) * len(t.declared_size) for t in layout.resized if t.declared_size
        }

    def restate(self, patch: MessagePatch, graph: OnnxGraph) -> None:
        """Adds the changes to a graph's inputs, outputs and value_info to its patch."""
        for number, at, info in _infos(graph) if self._sizes or self._own_lengths else ():
            tensor, old = graph.find(info.name), info.type.tensor_type.shape
            if not tensor or patch.fields.get((number, at)) == []:
                continue
            shape = _with_lengths(old, self._size(graph, info.name))
            self._rename_lengths(shape, tensor)
            if shape != old:
                type_ = patch.inside(number, at).inside(ValueInfoProto.TYPE_FIELD_NUMBER)
                inner = type_.inside(TypeProto.TENSOR_TYPE_FIELD_NUMBER)
                field = TypeProto.Tensor.SHAPE_FIELD_NUMBER
                inner.fields[field, 0] = []
                inner.appended += encode(field, shape.SerializeToString())

    def _size(self, graph: OnnxGraph, name: str) -> Size | None:
        """Gives what holds for all calls of a function, which share its stored shapes."""
        tensors = (each.find(name) for each in self._calls.get(graph.home, [graph]))
        sizes = [self._sizes[tensor] for tensor in tensors if tensor and tensor in self._sizes]
        if not sizes:
            return None
        return tuple(n[0] if len(set(n)) == 1 else None for n in zip(*sizes, strict=False))

    @cached_property
    def _calls(self) -> dict[Hashable, list[OnnxGraph]]:
        calls = defaultdict[Hashable, list[OnnxGraph]](list)
        for node in self._analysis.graph.nodes:
            for graph in onnx_node(node).subgraphs:
                calls[graph.home].append(graph)
        return calls

    def _rename_lengths(self, shape: TensorShapeProto, tensor: Tensor) -> None:
        """Leaves the ports' own length names to them, since runtimes take namesakes to be equal."""
        is_input = isinstance(tensor, OnnxTensor) and tensor.is_input and tensor.graph is self._main
        for axis, dim in enumerate(shape.dim) if self._own_lengths else ():
            name = self._own_lengths.get((tensor, axis))
            if name and name not in self._names and not dim.dim_value and not dim.dim_param:
                dim.dim_param = name
            elif name is None and dim.dim_param in self._own_names and not is_input:
                dim.ClearField("dim_param")

    @cached_property
    def _names(self) -> set[str]:
        declared = self._main.declared.values()
        return {dim.dim_param for each in declared for dim in each.tensor_type.shape.dim}

    @cached_property
    def _own_names(self) -> set[str]:
        declared = self._main.declared
        return {
            dim.dim_param
            for tensor, axis in self._own_lengths
            if tensor.key in declared
            for dim in declared[tensor.key].tensor_type.shape.dim[axis : axis + 1]
        } - {""}


def _infos(graph: OnnxGraph) -> Iterator[tuple[int, int, ValueInfoProto]]:
    """Lists each type that a graph stores, with the number of its field and its place there."""
    body = graph.body
    lists = {body.VALUE_INFO_FIELD_NUMBER: body.value_info}
    if isinstance(body, GraphProto):
        lists |= {body.INPUT_FIELD_NUMBER: body.input, body.OUTPUT_FIELD_NUMBER: body.output}
    return ((number, at, info) for number in lists for at, info in enumerate(lists[number]))


def _with_lengths(old: TensorShapeProto, size: Size | None) -> TensorShapeProto:
    """Copies a shape and sets its lengths. An open one keeps its name."""
    shape = TensorShapeProto()
    if size is None or len(old.dim) == len(size):
        shape.CopyFrom(old)
    else:
        shape.dim.extend(TensorShapeProto.Dimension() for _ in size)
    for dim, length in zip(shape.dim, size or (), strict=False):
        if length:
            dim.dim_value = length
        elif dim.dim_value > 0:
            dim.ClearField("dim_value")
    return shape


def _corrected(analysis: Analysis, layout: Layout) -> dict[Tensor, Size]:
    """Corrects the main graph's wrong lengths, if `onnx.checker` would otherwise refuse them."""
    edited = layout.added.keys() & layout.removed
    sites = map(analysis.site_of.get, edited)
    layers = {site.layer for site in sites if isinstance(site, WindowSite)}
    is_needed = analysis.pinned or layout.patch.restates_shapes or any(map(_misleads, layers))
    # At a size that `onnx` gets wrong, ceil_mode may mislead it although at the true size not, and
    # a window may read cells of a folded Pad that none reads at the true size.
    folds = bool(layers) and any(isinstance(node.op, ops.Pad) for node in layout.removed)
    if not (is_needed or folds or any(layer.op.ceil_mode for layer in layers)):
        return {}
    misinferred = _behind(analysis, lambda site: site.node not in edited)
    if not (is_needed or misinferred):
        return {}
    resized, sizes = _behind(analysis, lambda site: site.node in edited), {}
    for tensor in analysis.graph.roots[0].tensors.values():
        stored = tensor.declared_size
        if not stored or len(stored) != len(true := analysis.values[tensor].size or ()):
            continue
        pairs = zip(stored, true, strict=True)
        if tensor in misinferred:
            # `onnx` would dispute the true length, so a wrong one is left open.
            may_be_right = tensor not in resized
            sizes[tensor] = tuple(
                old if new == old or (not new and may_be_right) else None for old, new in pairs
            )
        elif tensor.producer:
            sizes[tensor] = tuple(None if old is None else new or old for old, new in pairs)
    return sizes


def misinferred_tensors(analysis: Analysis) -> set[Tensor | None]:
    """Finds the tensors whose size `onnx` may infer wrongly. In inner graphs all count, or none."""
    if not any(map(_is_misinferred, analysis.sites)):
        return set()
    inner = {node.graph for node in analysis.graph.nodes} - {analysis.graph.roots[0]}
    found = _behind(analysis, lambda _: True)
    return found.union(*(graph.tensors.values() for graph in inner))


def _behind(analysis: Analysis, counts: Callable[[Site], bool]) -> set[Tensor | None]:
    """Finds the tensors of the main graph that depend on a misinferred site that counts."""
    sites = {site.node for site in analysis.sites if counts(site) and _is_misinferred(site)}
    found: set[Tensor | None] = set()
    for node in analysis.graph.roots[0].order if sites else ():
        if any(
            each in sites or not found.isdisjoint(each.inputs) for each in node.with_inner_nodes()
        ):
            found.update(filter(None, node.outputs))
    return found


def _is_misinferred(site: Site) -> bool:
    is_disputed = site.obstacle is not None and site.obstacle.code == "runtimes_disagree"
    return is_disputed or (isinstance(site, WindowSite) and _misleads(site.layer))


def _misleads(layer: Layer) -> bool:
    """Whether `onnx` infers a wrong size for it, which files store. A rewrite cures that."""
    return any(
        (axis.is_same and (axis.ceil_mode or axis.output_padding))
        or (isinstance(length, int) and axis.drops_a_window(length))
        for axis, length in layer.window.over(layer.size)
    )
