"""Turns a rebuild of the main graph into changes to the bytes of an ONNX file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from onnx import (
    GraphProto,
    ModelProto,
    StringStringEntryProto,
    TensorShapeProto,
    TypeProto,
    ValueInfoProto,
    helper,
)

from padtool._analysis.analysis import Analysis
from padtool._core.geometry import Size
from padtool._formats.onnx.content import way_to_graph
from padtool._formats.onnx.graph import OnnxGraph, OnnxTensor, onnx_node
from padtool._formats.onnx.new_nodes import NewNodes
from padtool._formats.onnx.stored_shapes import set_shape, with_lengths
from padtool._formats.onnx.tensors import TYPE_CODES
from padtool._formats.onnx.wire import MessagePatch, encode
from padtool._formats.onnx.write import Writer
from padtool._graph.graph import Tensor
from padtool._graph.patch import Patch, Rebuild

_NODE, _INPUT = GraphProto.NODE_FIELD_NUMBER, GraphProto.INPUT_FIELD_NUMBER
_OUTPUT = GraphProto.OUTPUT_FIELD_NUMBER


def rebuilt(
    model: ModelProto, analysis: Analysis, roots: Sequence[OnnxGraph], rebuild: Rebuild
) -> MessagePatch:
    main = roots[0]
    renamed: dict[Tensor, Tensor] = {
        old: OnnxTensor(main, new.name) for old, new in rebuild.stand_ins.items()
    }
    removal = Patch(removed_nodes=rebuild.removed_nodes, removed_tensors=rebuild.removed_tensors)
    writer = Writer(model, analysis, replace(removal, merged=renamed))
    patch = writer.model(roots)
    graph = patch.inside(ModelProto.GRAPH_FIELD_NUMBER)
    added = NewNodes(main, writer.new_prefix("padtool"), analysis.values, removal, set())
    added.add(rebuild.front)
    if in_front := [encode(_NODE, node) for node in added.nodes]:
        graph.fields[_NODE, 0] = [*in_front, *graph.fields.get((_NODE, 0), [MessagePatch()])]
    added.add(rebuild.back)
    records = [(_NODE, node) for node in added.nodes[len(in_front) :]]
    records += ((GraphProto.INITIALIZER_FIELD_NUMBER, each) for each in added.initializers)
    for number, ports in ((_INPUT, rebuild.inputs), (_OUTPUT, rebuild.outputs)):
        for port in ports:
            code = TYPE_CODES[analysis.values[port.like].dtype if port.like else "int64"]
            info = helper.make_tensor_value_info(port.name, code, port.size)
            records.append((number, info.SerializeToString()))
    graph.appended += b"".join(encode(*record) for record in records)
    _restate_shapes(patch, analysis, main, rebuild)
    _set_metadata(patch, model, rebuild)
    return patch


def _restate_shapes(
    patch: MessagePatch, analysis: Analysis, main: OnnxGraph, rebuild: Rebuild
) -> None:
    """Runtimes take lengths of one name to be equal, so all else loses the names of the ports."""
    taken = {dim.dim_param for each in main.declared.values() for dim in each.tensor_type.shape.dim}
    outer = {
        dim.dim_param
        for tensor, axis in rebuild.own_lengths
        if tensor.key in main.declared
        for dim in main.declared[tensor.key].tensor_type.shape.dim[axis : axis + 1]
    } - {""}
    calls = defaultdict[Hashable, list[OnnxGraph]](list)
    for graph in (main, *(g for node in analysis.graph.nodes for g in onnx_node(node).subgraphs)):
        calls[graph.home].append(graph)
    for graph, *others in calls.values():
        for number, at, info in _infos(graph):
            tensor, old = graph.find(info.name), info.type.tensor_type.shape
            if not tensor or (graph is main and _place(patch, main).fields.get((number, at)) == []):
                continue
            tensors = filter(None, (each.find(info.name) for each in (graph, *others)))
            size = _common([rebuild.sizes[each] for each in tensors if each in rebuild.sizes])
            declared = info.type if size is None or len(old.dim) == len(size) else TypeProto()
            shape = with_lengths(declared, size) if size is not None else _copy(old)
            for axis, dim in enumerate(shape.dim):
                name = rebuild.own_lengths.get((tensor, axis))
                if name and name not in taken and not dim.dim_value and not dim.dim_param:
                    dim.dim_param = name
                elif name is None and dim.dim_param in outer and tensor not in main.inputs:
                    dim.ClearField("dim_param")
            if shape != old:
                set_shape(_place(patch, graph), number, at, shape)


def _common(sizes: Sequence[Size]) -> Size | None:
    """What holds for all calls of a function, which share its stored shapes."""
    if not sizes:
        return None
    return tuple(n[0] if len(set(n)) == 1 else None for n in zip(*sizes, strict=False))


def _infos(graph: OnnxGraph) -> Iterator[tuple[int, int, ValueInfoProto]]:
    """Each type that a graph stores, with the number of its field and its place there."""
    body = graph.body
    ports = {_INPUT: body.input, _OUTPUT: body.output} if isinstance(body, GraphProto) else {}
    for number, infos in (*ports.items(), (body.VALUE_INFO_FIELD_NUMBER, body.value_info)):
        yield from ((number, at, info) for at, info in enumerate(infos))


def _place(patch: MessagePatch, graph: OnnxGraph) -> MessagePatch:
    """The part of a model's patch that is for this graph."""
    for number, at in way_to_graph(graph):
        patch = patch.inside(number, at or 0)
    return patch


def _copy(old: TensorShapeProto) -> TensorShapeProto:
    shape = TensorShapeProto()
    shape.CopyFrom(old)
    return shape


def _set_metadata(patch: MessagePatch, model: ModelProto, rebuild: Rebuild) -> None:
    number = ModelProto.METADATA_PROPS_FIELD_NUMBER
    for at, entry in enumerate(model.metadata_props):
        if entry.key in rebuild.metadata:
            patch.fields[number, at] = []
    for key, value in rebuild.metadata.items():
        entry = StringStringEntryProto(key=key, value=value)
        patch.appended += encode(number, entry.SerializeToString())
