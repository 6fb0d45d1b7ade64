"""An ONNX file as a `Model`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Set
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto

from padtool._analysis.analysis import Analysis
from padtool._analysis.input_shapes import pinned_inputs
from padtool._analysis.sites import WindowSite
from padtool._core.errors import PadtoolError
from padtool._core.lengths import Assumptions
from padtool._core.notes import Note
from padtool._core.parsing import Shapes
from padtool._formats.model import Abilities, Definition, Edit, Model
from padtool._formats.onnx import legality, runtimes, wire
from padtool._formats.onnx.content import Contents
from padtool._formats.onnx.definitions import definition_of, stored_digest
from padtool._formats.onnx.faults import faults
from padtool._formats.onnx.graph import FIRST_OPSET_WITH_PAD_INPUTS, onnx_node
from padtool._formats.onnx.new_nodes import FIRST_OPSET_WITH_SLICE_INPUTS
from padtool._formats.onnx.read import Reader
from padtool._formats.onnx.stored_shapes import misinferred_tensors
from padtool._formats.onnx.tensors import compiled_files, data_files
from padtool._formats.onnx.write import OnnxWriter
from padtool._graph.graph import Node, Tensor, as_text
from padtool._graph.operators import Constant
from padtool._graph.patch import Data, Patch, new_nodes
from padtool._graph.values import Array
from padtool._io.files import Buffer, Piece, is_beside
from padtool._io.ledger import note_references

_OLDEST_IR = 3


class OnnxModel(Model):
    format = "onnx"
    abilities = Abilities(
        pads_attribute=True,
        run_time_pads=True,
        same_modes=("same_upper", "same_lower"),
        relies_on_stored_shapes=False,
        length_type="int64",
        concat_inputs=64,
        single_slices=1,
    )

    def __init__(
        self,
        data: Buffer,
        weightless: bytes,
        path: Path | None,
        shapes: Shapes,
        unsettled: Set[Hashable],
        assumed: Assumptions,
    ) -> None:
        self.data, self.path = data, path
        self.proto = _parse(weightless)
        self.data_files = data_files(self.proto)
        compiled = list(compiled_files(self.proto)) if b"EPContext" in weightless else []
        note_references(path, [*self.data_files, *compiled])
        # An application may supply such a file itself, so one that is not there is no fault.
        present = {name: 0 for name in compiled if path and is_beside(path, name)}
        self.data_files = {**present, **self.data_files}
        reader = Reader(self.proto, path, len(weightless))
        self._roots, graph = reader.roots, reader.graph()
        self.contents = Contents(data, path, graph)
        graph = replace(graph, content=self.contents.of)
        self.analysis = Analysis(
            graph, pinned_inputs(graph.inputs, shapes), unsettled, assumed=assumed
        )

    def refusal(self, node: Node, *results: Data) -> Note | None:
        opsets = onnx_node(node).opset, self._roots[0].opsets.get("", 0)
        return legality.refusal(new_nodes(*results), *opsets, self.analysis.values)

    def dispute(self, edit: Edit) -> Note | None:
        op_name = onnx_node(edit.site.node).type.name
        if edit.spelling.crop and edit.site.layer.op.addend:
            problem = "Rewrite the model before onnxruntime optimises it."
            return Note("unsupported_operator", problem)
        return runtimes.refusal(op_name, edit)

    def write(self, patch: Patch) -> list[Piece]:
        changes = OnnxWriter(self.proto, self.analysis, patch).changes(self._roots)
        return wire.splice(self.data, changes, ModelProto.DESCRIPTOR)

    def note_on_new_pad(self, site: WindowSite) -> Note | None:
        splits = legality.dequantize_in_front(site) and not self.fused_dequantize(site)
        return legality.SPLITS_QDQ if splits else None

    def pads_have_inputs(self, node: Node) -> bool:
        return onnx_node(node).opset >= FIRST_OPSET_WITH_PAD_INPUTS

    def slices_have_steps(self, node: Node) -> bool:
        return onnx_node(node).opset >= FIRST_OPSET_WITH_SLICE_INPUTS

    def is_stored_constant(self, tensor: Tensor) -> bool:
        if node := tensor.producer:
            return isinstance(node.op, Constant) and not onnx_node(node).graph.takes_initializers
        return tensor.is_stored

    def content(self, tensor: Tensor) -> Array | None:
        return self.contents.of(tensor)

    def fused_dequantize(self, site: WindowSite) -> Node | None:
        return legality.fused_dequantize(site, self.analysis.values)

    def is_misinferred(self, tensor: Tensor | None) -> bool:
        return tensor in self._misinferred

    @cached_property
    def _misinferred(self) -> set[Tensor | None]:
        return misinferred_tensors(self.analysis)

    def metadata(self, key: str) -> bytes | None:
        found = (each.value for each in self.proto.metadata_props if each.key == key)
        return next((as_text(value).encode() for value in found), None)

    def faults(self) -> Iterator[str]:
        return faults(self.analysis)

    def definition(self, node: Node) -> Definition:
        return definition_of(onnx_node(node), self.contents)

    def digest(self, tensor: Tensor) -> Hashable:
        return stored_digest(tensor, self.contents)


def _parse(weightless: bytes) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(weightless)
    except DecodeError:
        raise wire.Malformed("protobuf cannot parse it") from None
    if not model.ir_version or not model.HasField("graph"):
        raise wire.Malformed("it has no graph")
    if model.ir_version < _OLDEST_IR:
        raise PadtoolError(
            f"IR version {model.ir_version} is older than {_OLDEST_IR}; export the model again"
        )
    if not model.opset_import:
        raise wire.Malformed("it names no opset")
    return model
