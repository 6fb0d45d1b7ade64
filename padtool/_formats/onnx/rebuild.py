"""Turns a rebuild of the main graph into changes to the bytes of an ONNX file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx import GraphProto, ModelProto, StringStringEntryProto, TensorShapeProto, TypeProto, helper

from padtool._analysis.analysis import Analysis
from padtool._formats.onnx.graph import OnnxGraph, OnnxTensor
from padtool._formats.onnx.new_nodes import NewNodes
from padtool._formats.onnx.stored_shapes import set_shape, with_lengths
from padtool._formats.onnx.tensors import TYPE_CODES
from padtool._formats.onnx.wire import MessagePatch, encode
from padtool._formats.onnx.write import Writer
from padtool._graph.graph import Tensor
from padtool._graph.patch import Patch, Rebuild

_NODE, _INPUT = GraphProto.NODE_FIELD_NUMBER, GraphProto.INPUT_FIELD_NUMBER
_OUTPUT, _INFO = GraphProto.OUTPUT_FIELD_NUMBER, GraphProto.VALUE_INFO_FIELD_NUMBER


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
    _restate_shapes(graph, model.graph, main, rebuild)
    _set_metadata(patch, model, rebuild)
    return patch


def _restate_shapes(
    patch: MessagePatch, body: GraphProto, main: OnnxGraph, rebuild: Rebuild
) -> None:
    """Runtimes take lengths of one name to be equal, so an inner tensor loses a port's name."""
    taken = {dim.dim_param for each in main.declared.values() for dim in each.tensor_type.shape.dim}
    outer = {
        dim.dim_param
        for tensor, axis in rebuild.own_lengths
        if tensor.key in main.declared
        for dim in main.declared[tensor.key].tensor_type.shape.dim[axis : axis + 1]
    }
    for number, infos in ((_INPUT, body.input), (_OUTPUT, body.output), (_INFO, body.value_info)):
        for at, info in enumerate(infos):
            tensor, old = main.find(info.name), info.type.tensor_type.shape
            if not tensor or patch.fields.get((number, at)) == []:
                continue
            if (size := rebuild.sizes.get(tensor)) is not None:
                declared = info.type if len(old.dim) == len(size) else TypeProto()
                shape = with_lengths(declared, size)
                for axis, dim in enumerate(shape.dim):
                    name = rebuild.own_lengths.get((tensor, axis))
                    if name and name not in taken and size[axis] is None and not dim.dim_param:
                        dim.dim_param = name
            elif number == _INFO:
                shape = _without_names(old, outer - {""})
            else:
                continue
            if shape != old:
                set_shape(patch, number, at, shape)


def _without_names(old: TensorShapeProto, names: set[str]) -> TensorShapeProto:
    shape = TensorShapeProto()
    shape.CopyFrom(old)
    for dim in shape.dim:
        if dim.dim_param in names:
            dim.ClearField("dim_param")
    return shape


def _set_metadata(patch: MessagePatch, model: ModelProto, rebuild: Rebuild) -> None:
    number = ModelProto.METADATA_PROPS_FIELD_NUMBER
    for at, entry in enumerate(model.metadata_props):
        if entry.key in rebuild.metadata:
            patch.fields[number, at] = []
    for key, value in rebuild.metadata.items():
        entry = StringStringEntryProto(key=key, value=value)
        patch.appended += encode(number, entry.SerializeToString())
