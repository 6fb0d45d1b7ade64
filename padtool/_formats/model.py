"""What each format provides: it reads its file, says what it can take, and writes patches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.chains import PadChain
from padtool._analysis.sites import Site, WindowSite
from padtool._core.batches import MASK_KEY, Masking, parsed_masking
from padtool._core.geometry import AxisSizes, Mode
from padtool._core.notes import Note
from padtool._core.spelling import Spelling
from padtool._core.streams import METADATA_KEY, Stream, parsed_stream
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, Patch
from padtool._graph.values import Array
from padtool._io.files import Buffer, Piece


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


class Edit(NamedTuple):
    """A proposal to give a window operator another spelling."""

    site: WindowSite
    spelling: Spelling
    absorbs: PadChain | None = None
    """The operators in front or behind that the new spelling replaces."""
    unpadded: Data | None = None
    """What the operator gets without those in front."""

    @property
    def keeps_operator(self) -> bool:
        """Whether it only takes away what does nothing, and leaves the operator as written."""
        return self.absorbs is not None and self.spelling == self.site.layer.written

    @property
    def is_local(self) -> bool:
        """Whether it changes the operator's own options and nothing else."""
        return not (self.absorbs or self.spelling.adds_pad or self.spelling.crop)

    @property
    def size(self) -> AxisSizes:
        """The spatial size of the data that the new spelling gets."""
        return self.absorbs.size if self.absorbs else self.site.layer.size


class Definition(NamedTuple):
    options: Hashable
    """Its operator and options, without the geometry of a window or the alignment of a Resize."""
    version: int | None = None
    """Of its operator, in a format where that can change the result."""


class Model(ABC):
    """A model file, read into the graph and analysed. It decides nothing."""

    format: ClassVar[str]
    abilities: ClassVar[Abilities]
    data: Buffer
    path: Path | None
    analysis: Analysis
    data_files: Mapping[str, int]
    """Files beside the model that hold its weights, and the size that each needs at least."""

    @property
    def sites(self) -> list[Site]:
        return self.analysis.sites

    @abstractmethod
    def refusal(self, node: Node, *results: Data) -> Note | None:
        """Tells why the file cannot have these results in the place of a node, or beside it."""

    @abstractmethod
    def dispute(self, edit: Edit) -> Note | None:
        """Tells why runtimes might not run an exact spelling as they run the old one."""

    @abstractmethod
    def write(self, patch: Patch) -> list[Piece]:
        """Applies a patch to the file, and fixes the shapes that it was read under."""

    def effects(self, patch: Patch) -> list[Note]:
        """Lists what else a patch changes in the file that a user must hear of."""
        return []

    @abstractmethod
    def note_on_new_pad(self, site: WindowSite) -> Note | None:
        """Tells what a Pad in front of this site costs in the format's runtimes."""

    def slices_have_steps(self, node: Node) -> bool:
        """Whether a new Slice beside this node can skip cells or go backwards."""
        return True

    def pads_have_inputs(self, node: Node) -> bool:
        """Whether a new Pad beside this node can take integers, and operands that are computed."""
        return True

    def fused_dequantize(self, site: WindowSite) -> Node | None:
        """Gives the producer of a site's data, if new cells are to be added in front of it."""
        return None

    def is_misinferred(self, tensor: Tensor | None) -> bool:
        """Whether a runtime that loads the file may expect another size here than the true one."""
        return False

    def is_stored_constant(self, tensor: Tensor) -> bool:
        """Whether it is as plain a constant as its place in the file allows."""
        return tensor.is_stored

    @abstractmethod
    def content(self, tensor: Tensor) -> Array | None:
        """Reads a constant of any size. None if it is none, or is packed in a special way."""

    @abstractmethod
    def metadata(self, key: str) -> bytes | None: ...

    @property
    def stream(self) -> Stream | None:
        """How to drive it, if `stream` has made it."""
        text = self.metadata(METADATA_KEY)
        return None if text is None else parsed_stream(text)

    @property
    def masking(self) -> Masking | None:
        """How to feed it a padded batch, if `mask` has made it."""
        text = self.metadata(MASK_KEY)
        return None if text is None else parsed_masking(text)

    @abstractmethod
    def faults(self) -> Iterator[str]:
        """Lists rules of its format that it breaks, so that no runtime would load it. Not all."""

    @abstractmethod
    def definition(self, node: Node) -> Definition:
        """Gives all that the file says of what a node does. Its subgraphs are left out."""

    @abstractmethod
    def digest(self, tensor: Tensor) -> Hashable:
        """Gives a value that two stored tensors share only if they hold the same, or else None."""


class StoredWeights(NamedTuple):
    tensor: Tensor
    content: Array
    zero: Array
    """What stands for a real zero, for all or for each output channel. It has their rank."""
    kernel_axes: range
    converter: Node | None
    """The node, if any, that dequantises or casts them on their way to the convolution."""

    def zeros(self, shape: Sequence[int]) -> Array:
        """Makes weights of zeros for another kernel."""
        return np.broadcast_to(self.zero, tuple(shape)).copy()


def stored_weights(model: Model, site: WindowSite) -> StoredWeights | None:
    """Finds a convolution's weights, unless they are computed, packed or quantised unusually."""
    layout = site.layer.op.weights
    if not layout or not (tensor := site.node.input(layout.at)):
        return None
    zero_point = site.node.input(layout.zero_point) if layout.zero_point else None
    node = tensor.producer
    if node and isinstance(node.op, ops.Cast | ops.Quantize) and node.data and not zero_point:
        if isinstance(node.op, ops.Quantize):
            if not _is_by_output(model, node, node.op, layout.output_axis):
                return None
            zero_point = node.input(2)
        tensor = node.data
    else:
        node = None
    content = model.content(tensor)
    zero = model.content(zero_point) if zero_point else np.array(tensor.zero_point or 0)
    if content is None or zero is None or content.ndim != len(site.layer.input_shape):
        return None
    # Types of under a byte are packed, and numpy does not know them.
    if content.dtype.kind not in "fiu" or zero.size not in (1, content.shape[layout.output_axis]):
        return None
    shape = [-1 if axis == layout.output_axis else 1 for axis in range(content.ndim)]
    zero = zero.astype(content.dtype).reshape(shape)
    first = layout.first_kernel_axis
    return StoredWeights(tensor, content, zero, range(first, first + content.ndim - 2), node)


def _is_by_output(model: Model, node: Node, op: ops.Quantize, output_axis: int) -> bool:
    if op.target or not op.source:
        return False
    if not isinstance(op.source.scale, ops.Input):
        return True
    shape = model.analysis.values[node.input(op.source.scale.at)].shape
    return shape in ((), (1,)) or (len(shape or ()) == 1 and op.source.axis == output_axis)
