"""A TFLite file as a `Model`."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator, Set
from contextlib import contextmanager
from pathlib import Path

from padtool._analysis.analysis import Analysis
from padtool._analysis.input_shapes import pinned_inputs
from padtool._analysis.sites import WindowSite
from padtool._core.errors import PadtoolError
from padtool._core.lengths import Assumptions
from padtool._core.notes import Note
from padtool._core.parsing import Shapes
from padtool._formats.model import Abilities, Definition, Edit, Model
from padtool._formats.tflite import legality, write
from padtool._formats.tflite.definitions import options_of, stored_digest
from padtool._formats.tflite.draft import Draft, has_arena_plan
from padtool._formats.tflite.file import File, faults
from padtool._formats.tflite.flatbuffer import Damaged
from padtool._formats.tflite.graph import TfliteTensor, read_graph, tflite_node
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, Layout, Patch, new_nodes
from padtool._graph.values import Array
from padtool._io.files import Buffer, Piece, is_beside, is_same_file
from padtool._io.ledger import note_references


class TfliteModel(Model):
    format = "tflite"
    abilities = Abilities(
        pads_attribute=False,
        run_time_pads=False,
        same_modes=("same_upper",),
        relies_on_stored_shapes=True,
        length_type="int32",
        # XNNPACK and NPUs take neither a long CONCATENATION nor a slice that goes backwards.
        concat_inputs=5,
        single_slices=8,
    )

    def __init__(
        self,
        data: Buffer,
        path: Path | None,
        shapes: Shapes,
        unsettled: Set[Hashable],
        assumed: Assumptions,
    ) -> None:
        with _reporting_damage():
            self.file = File(data)
            note_references(path, self.file.external_groups)
            graph = read_graph(self.file)
            self.analysis = Analysis(
                graph, pinned_inputs(graph.inputs, shapes), unsettled, assumed=assumed
            )
        self.data, self.path = data, path
        # An application may supply a group itself, so a file that is not there is no fault.
        groups = self.file.external_groups
        self.data_files = {name: 0 for name in groups if path and is_beside(path, name)}

    def refusal(self, node: Node, *results: Data) -> Note | None:
        return legality.refusal(tflite_node(node), new_nodes(*results))

    def dispute(self, edit: Edit) -> Note | None:
        return legality.dispute(edit, self.analysis.values)

    def write(self, patch: Patch) -> list[Piece]:
        with _reporting_damage():
            draft = Draft(self.file)
            write.apply(draft, self.analysis, Layout(patch, self.analysis.graph))
            if not (draft.subgraphs or draft.new_metadata):
                return [range(len(self.data))]
            self._check_weights_stay()
            return draft.pieces()

    def effects(self, patch: Patch) -> list[Note]:
        if not has_arena_plan(self.file):
            return []
        is_reset = write.spoils_arena_plan(self.analysis, Layout(patch, self.analysis.graph))
        return [legality.ARENA_PLAN_RESET] if is_reset else []

    def note_on_new_pad(self, site: WindowSite) -> Note | None:
        return legality.ADDS_PADV2 if site.kind == "max_pool" else None

    def content(self, tensor: Tensor) -> Array | None:
        assert isinstance(tensor, TfliteTensor)
        return None if tensor.producer else tensor.entry.plain_cells()

    def metadata(self, key: str) -> bytes | None:
        spans = (self.file.metadata_span(each) for each, name in self.file.metadata if name == key)
        return next((self.file.data[span.start : span.stop] for span in spans), None)

    def _check_weights_stay(self) -> None:
        for name in self.file.external_groups:
            if self.path and is_same_file(self.path.parent / name, self.path):
                raise PadtoolError(
                    f"its external weights {name!r} are the model's own file, in which a rewrite "
                    "would move them; export it with the weights in a file of their own"
                )

    def faults(self) -> Iterator[str]:
        return faults(self.file)

    def definition(self, node: Node) -> Definition:
        with _reporting_damage():
            return Definition(options_of(self.file, tflite_node(node)))

    def digest(self, tensor: Tensor) -> Hashable:
        assert isinstance(tensor, TfliteTensor)
        with _reporting_damage():
            return stored_digest(tensor.entry)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (Damaged, struct.error) as error:
        raise PadtoolError(
            f"this TFLite model is truncated or damaged ({error}); export or download it again"
        ) from None
