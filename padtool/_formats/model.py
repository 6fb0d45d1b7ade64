"""What each format provides: it reads its file, says what it can spell, writes and runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from typing import ClassVar, NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.pad_chain import PadChain
from padtool._analysis.sites import Site, WindowSite
from padtool._core.geometry import AxisSizes, Mode
from padtool._core.notes import Note
from padtool._core.records import value_record
from padtool._core.spelling import Spelling
from padtool._core.streams import METADATA_KEY, Stream, parsed_stream
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, Patch, Rebuild
from padtool._graph.values import Array
from padtool._io.files import Piece


class Abilities(NamedTuple):
    """What a format can spell."""

    pads_attribute: bool
    run_time_pads: bool
    same_modes: tuple[Mode, ...]
    relies_on_stored_shapes: bool
    """Whether some runtime takes the file's word for the shape of a tensor."""
    length_type: str
    """Of the new tensors that hold lengths."""
    concat_inputs: int
    """The most inputs that a new Concat gets."""
    single_slices: int
    """Up to this many cells are mirrored by one Slice each, and more by one that goes backwards."""


@value_record
class Edit:
    """A proposal to give a window operator another spelling."""

    site: WindowSite
    spelling: Spelling
    absorbs: PadChain | None = None
    """The operators in front or behind that the new spelling replaces."""
    left_in_front: Note | None = None
    """Why a Pad further in front is not among them."""

    @property
    def keeps_operator(self) -> bool:
        """Whether it only takes away what does nothing, and leaves the operator as written."""
        return self.absorbs is not None and self.spelling == self.site.layer.written

    @property
    def is_local(self) -> bool:
        """Whether it changes the operator's own options and nothing else."""
        spelling = self.spelling
        return not (self.absorbs or spelling.border or spelling.crop or spelling.pads_at_run_time)

    @property
    def size(self) -> AxisSizes:
        """The spatial size of the data that the new spelling gets."""
        return self.absorbs.size if self.absorbs else self.site.layer.size


class NewPad(NamedTuple):
    """How a format would write a Pad in front of a site."""

    op_name: str
    has_fill_input: bool


class Definition(NamedTuple):
    options: Hashable
    """Its operator and options, without the geometry of a window or the alignment of a Resize."""
    version: int | None = None
    """Of its operator, in a format where that can change the result."""


class Model(ABC):
    """A model file, read into the graph and analysed. It decides nothing."""

    format: ClassVar[str]
    abilities: ClassVar[Abilities]
    analysis: Analysis
    data_files: Mapping[str, int]
    """Files beside the model that hold its weights, and the size that each needs at least."""

    @property
    def sites(self) -> list[Site]:
        return self.analysis.sites

    @abstractmethod
    def refusal(self, edit: Edit) -> Note | None:
        """Why this file cannot take an exact edit, or why its runtimes would not agree on it."""

    @abstractmethod
    def refusal_to_replace(self, node: Node, *results: Data) -> Note | None:
        """Why this file cannot have these results in the place of a node's output, or beside it."""

    @abstractmethod
    def slices_have_steps(self, node: Node) -> bool:
        """Whether a new Slice beside this node can skip cells or go backwards."""

    @abstractmethod
    def is_stored_constant(self, tensor: Tensor) -> bool:
        """Whether it is as plain a constant as its place in the file allows."""

    @abstractmethod
    def content(self, tensor: Tensor) -> Array | None:
        """Reads a constant of any size. None if it is none, or is packed in a special way."""

    @abstractmethod
    def side_effects(self, edit: Edit) -> tuple[Note, ...]:
        """What else an edit changes that a user must hear of."""

    @abstractmethod
    def new_pad(self, edit: Edit) -> NewPad: ...

    def fused_dequantize(self, site: WindowSite) -> Node | None:
        """The node that gives a site's data, if new cells are to be added in front of it."""
        return None

    def dequantize_behind_pad(self, edit: Edit) -> Node | None:
        """That node, if the edit adds a Pad there."""
        adds_pad = edit.spelling.adds_pad and not edit.absorbs
        return self.fused_dequantize(edit.site) if adds_pad else None

    def is_misinferred(self, tensor: Tensor | None) -> bool:
        """Whether a runtime that loads the file may expect another size here than the true one."""
        return False

    @abstractmethod
    def write(self, patch: Patch) -> list[Piece]:
        """The file with this patch applied, and with the shapes that it was read under fixed."""

    @abstractmethod
    def rebuild(self, rebuild: Rebuild) -> list[Piece]:
        """The file with these changes. It must have been read with no shapes given."""

    def rebuild_effects(self) -> list[Note]:
        """What else a rebuild changes that a user must hear of."""
        return []

    @abstractmethod
    def metadata(self, key: str) -> bytes | None:
        """What the file notes under this name."""

    @property
    def stream(self) -> Stream | None:
        """How to drive it, if `stream` has made it."""
        text = self.metadata(METADATA_KEY)
        return None if text is None else parsed_stream(text)

    @abstractmethod
    def faults(self) -> Iterator[str]:
        """Rules of its format that it breaks, so that its runtime would not load it. Not all."""

    @abstractmethod
    def definition(self, node: Node) -> Definition:
        """All that the file says of what a node does. Its subgraphs are left out."""

    @abstractmethod
    def digest(self, tensor: Tensor) -> Hashable:
        """Equal on two stored tensors only if they hold the same. None if that cannot be told."""
