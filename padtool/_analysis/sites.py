"""The places where a model pads: window operators and Pads."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal

from padtool._analysis.fills import NO_FILL, CopiedFill, Fill, FixedFill
from padtool._core.geometry import AxisSizes, Pair, Size, Window, contradict, size_text
from padtool._core.notes import Cause, Note, OnlyRefused, geometry_notes
from padtool._core.spelling import Spelling
from padtool._core.words import WindowKind
from padtool._graph import operators
from padtool._graph.graph import Node, Review, Tensor
from padtool._graph.values import PLAIN_TYPES, ElementType

if TYPE_CHECKING:
    from padtool._analysis.rules.facts import Facts

MIRROR_SPARES: dict[str | None, int] = {"reflect": 1, "symmetric": 0}
"""The cells at each end of an axis that a mode does not mirror."""
Pads = tuple[Pair | None, ...]
"""The pads of each axis, or None where they are known only at run time."""
_TRAITS = (
    *("pads_attribute", "output_shape", "indices", "behind_pad", "pads_agree", "from_pytorch"),
    "no_kernel_shape",
)
_WIDTHS = {name: dtype.itemsize for name, dtype in PLAIN_TYPES.items()} | {"bfloat16": 2}
_RUN_TIME_AMOUNTS = Note("dynamic_size", "Its amounts are computed or given at run time.")
_MIRRORS_TWICE = Note(
    "runtimes_disagree",
    "It mirrors more cells than an axis has, which onnxruntime and LiteRT refuse. "
    "`rewrite --to concat` mirrors back and forth, as numpy does.",
)
_SPACE_TO_BATCH = Note(
    "space_to_batch",
    "SPACE_TO_BATCH_ND in front makes this a dilated operator. Its real padding is in that "
    "operator's paddings and in the crops of BATCH_TO_SPACE_ND. `rewrite --to folded` "
    "makes one dilated convolution of the three.",
)


@dataclass(eq=False, slots=True)
class _Site:
    node: Node

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def op_name(self) -> str:
        return self.node.op_name


@dataclass(frozen=True, eq=False)
class Layer:
    """A window operator at one input size. Sites that differ only in their tensors share one."""

    op: operators.WindowOp
    window: Window
    input_shape: Size
    axes: range
    """Which axes of its input and output are spatial."""
    size: AxisSizes
    pads: Pads
    output_size: Size
    dtype: str
    fill: Fill
    zero: Fill
    """What stands for a real zero in the input: its zero point, if it is quantised."""
    review: Review

    @cached_property
    def written(self) -> Spelling:
        has_divisor = self.op.kind == "average_pool" or not self.op.counts_pads
        return Spelling(self.window, self.op.counts_pads if has_divisor else None)


@dataclass(eq=False, slots=True)
class WindowSite(_Site):
    """A convolution, transposed convolution or pool whose geometry is known."""

    layer: Layer
    data: Tensor
    output: Tensor
    size_cause: Cause
    """Why part of its size is dynamic."""

    @property
    def kind(self) -> WindowKind:
        return self.layer.op.kind

    @property
    def spelling(self) -> str:
        return self.layer.op.spelling

    @property
    def implicit(self) -> bool:
        """Whether the file leaves the pads for the runtime to work out."""
        return self.layer.op.implicit or self.layer.review.hides_pads

    @property
    def window(self) -> Window:
        return self.layer.window

    @property
    def input_size(self) -> Size:
        return tuple(n if isinstance(n, int) else None for n in self.layer.size)

    @property
    def pads(self) -> Pads:
        return self.layer.pads

    @property
    def fill(self) -> Fill:
        return self.layer.fill

    @property
    def output_size(self) -> Size:
        return self.layer.output_size

    @property
    def stored_output_size(self) -> Size | None:
        stored, first = self.output.declared_size, self.layer.axes.start
        return None if stored is None else stored[first : first + len(stored) - 2]

    @property
    def obstacle(self) -> Note | None:
        return self.layer.review.obstacle

    @property
    def has_one_meaning(self) -> bool:
        """Whether a rewrite can follow its format's text, and change no result that users get."""
        is_refused = isinstance(self.obstacle, OnlyRefused) and self.layer.dtype == "float32"
        return not self.obstacle or (is_refused and not any(self.node.outputs[1:]))

    @property
    def uses_indices(self) -> bool:
        """Whether something reads the places from which a max pool took its cells."""
        return any(each.readers or each.is_output for each in self.node.outputs[1:] if each)

    @property
    def traits(self) -> tuple[str, ...]:
        if isinstance(self.node.op, operators.ListedWindow):
            return ()
        found = {*self.layer.review.traits}
        if any(self.node.outputs[1:]):
            found.add("indices")
        if is_behind_pad(self.node):
            found.add("behind_pad")
        return tuple(name for name in _TRAITS if name in found)

    @property
    def is_behind_space_to_batch(self) -> bool:
        producer = self.data.producer
        # A one-axis convolution gets its second axis between the two.
        if producer and isinstance(producer.op, operators.Unsqueeze | operators.Reshape):
            producer = producer.data.producer if producer.data else None
        op = producer.op if producer else None
        return isinstance(op, operators.SpaceToBatch) and not op.is_inverse

    @property
    def notes(self) -> tuple[Note, ...]:
        review = self.layer.review
        found = [review.obstacle, review.caveat, *review.notes, self._stale_shape()]
        found.append(_SPACE_TO_BATCH if self.is_behind_space_to_batch else None)
        return *filter(None, found), *geometry_notes(self.pads, self.size_cause)

    def _stale_shape(self) -> Note | None:
        stored, actual = self.data.declared_size, self.layer.input_shape
        spatial = slice(self.layer.axes.start, self.layer.axes.stop)
        if stored is None or len(stored) != len(actual):
            return None
        if not contradict(stored[spatial], actual[spatial]):
            return None
        return Note(
            "stale_shape",
            f"The file gives its input as {size_text(stored)}, but it is {size_text(actual)}; "
            "the pads follow the real size.",
        )


@dataclass(eq=False, slots=True)
class UnreadSite(_Site):
    """A window operator whose geometry cannot be worked out."""

    kind: WindowKind
    spelling: str
    implicit: bool
    obstacle: Note
    input_size: Size | None
    output_size: Size | None = None

    @property
    def notes(self) -> tuple[Note, ...]:
        return (self.obstacle,)


@dataclass(eq=False, slots=True)
class PadSite(_Site):
    """A Pad operator. Its sizes and pads list every axis, and are None if the rank is unknown."""

    kind: ClassVar[Literal["pad"]] = "pad"
    spelling: ClassVar[str] = "pad"
    input_size: Size | None
    pads: Pads | None
    output_size: Size | None
    fill: Fill
    find_traits: Callable[[], tuple[str, ...]]
    """Works out its traits, which only targets ask for."""
    obstacle: Note | None
    dtype: ElementType = ""
    find_ruined_scale: Callable[[], Note | None] | None = None
    """It reads the operators behind the Pad, which are analysed later."""
    facts: Facts | None = None
    """What its rule tells, if the shape of its output is known."""

    @property
    def ruined_scale(self) -> Note | None:
        adds_cells = self.mode == "constant" and not self.pads_nothing
        return self.find_ruined_scale() if self.find_ruined_scale and adds_cells else None

    @property
    def traits(self) -> tuple[str, ...]:
        return self.find_traits()

    @property
    def copied_bytes(self) -> int | None:
        size, width = self.output_size, _WIDTHS.get(self.dtype)
        if size is None or None in size or not width:
            return None
        return math.prod(length or 0 for length in size) * width

    @property
    def mode(self) -> operators.PadMode | None:
        if isinstance(self.fill, CopiedFill):
            return self.fill.mode
        return None if self.fill == NO_FILL else "constant"

    @property
    def is_constant(self) -> bool:
        """Whether its amounts and its fill are the same in every run."""
        has_amounts = self.pads is not None and None not in self.pads
        return has_amounts and isinstance(self.fill, FixedFill | CopiedFill)

    @property
    def pads_nothing(self) -> bool:
        return set(self.pads or ()) == {(0, 0)}

    @property
    def is_too_short_to_mirror(self) -> bool:
        """Whether a fixed axis would be mirrored more than once, which runtimes refuse."""
        spare = MIRROR_SPARES.get(self.mode)
        return spare is not None and any(
            0 < max(pair) > length + min(*pair, 0) - spare
            for length, pair in zip(self.input_size or (), self.pads or (), strict=False)
            if length is not None and pair
        )

    @property
    def is_computed(self) -> bool:
        """Whether nodes compute its amounts, its axes or its fill."""
        return any(tensor and tensor.producer for tensor in self.node.inputs[1:])

    @property
    def stored_output_size(self) -> Size | None:
        return self.node.output.declared_size if self.node.output else None

    @property
    def notes(self) -> tuple[Note, ...]:
        if self.obstacle:
            return (self.obstacle,)
        is_open = self.pads is None or None in self.pads
        found = [_RUN_TIME_AMOUNTS if is_open else None, self.ruined_scale]
        found.append(_MIRRORS_TWICE if self.is_too_short_to_mirror else None)
        return tuple(filter(None, found))


Site = WindowSite | UnreadSite | PadSite


def is_behind_pad(node: Node) -> bool:
    producer = node.data.producer if node.data else None
    return producer is not None and isinstance(producer.op, operators.Pad)


def traits(**flags: object) -> tuple[str, ...]:
    return tuple(name for name, holds in flags.items() if holds)
