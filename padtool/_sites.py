"""The values that formats, planner and proof exchange. Knows no format."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Literal, Protocol

from padtool._errors import PadtoolError
from padtool._geometry import Pair, Pairs, Size, Window, any_pad, contradict, size_text

if TYPE_CHECKING:
    from padtool._runs import Executor

Kind = Literal["conv", "conv_transpose", "max_pool", "average_pool", "lp_pool", "pad"]
Fill = float | str | None
"""A number, the name of a tensor that holds it at run time, or None where there is none."""
Piece = bytes | range
"""Part of an output file: new bytes, or the positions of bytes to copy from the input."""
Shapes = Mapping[str, tuple[int, ...]]
"""Input name to full shape. The name is empty where the user left it out."""
FORMS = ("explicit", "same", "folded", "split", "symmetric")
FORMATS = {"onnx": "ONNX", "tflite": "TFLite"}
_DYNAMIC_INPUT = "the size of input"


@dataclass(frozen=True)
class Note:
    """A remark on a site: a stable code, and a sentence for people."""

    code: str
    message: str


@dataclass(frozen=True, eq=False)
class Site:
    """One place where a model pads."""

    key: Hashable
    """Where the format finds it again."""
    name: str
    graph: str
    op: str
    kind: Kind
    spelling: str
    input_size: Size | None = None
    window: Window | None = None
    pads: tuple[Pair | None, ...] | None = None
    output_size: Size | None = None
    stored_output_size: Size | None = None
    """What the file says of `output_size`."""
    fill: Fill = None
    zero: Fill = 0
    """What stands for a real zero in the input: its zero point, if it is quantised."""
    mode: str | None = None
    """How a Pad operator fills: constant, reflect, symmetric, edge or wrap."""
    size_cause: str = ""
    """Why part of `input_size` is unknown."""
    notes: tuple[Note, ...] = ()
    traits: tuple[str, ...] = ()
    """Details of how the file writes it, which some targets mind."""
    implicit: bool = False
    """Whether the file leaves the pads for the runtime to work out."""
    obstacle: Note | None = None
    """What forbids any rewrite."""
    caveat: Note | None = None
    """What a user must hear if the site is rewritten."""
    size_in_dispute: bool = False
    """Whether some runtime gives another output size, for as long as the site stays."""
    operator_obstacle: Note | None = None
    """What forbids moving the padding into an operator of its own."""
    largest_pads: tuple[int, ...] | None = None
    """The most that runtimes accept in a `pads` attribute, on each axis."""

    def remarks(self) -> tuple[Note, ...]:
        """Every note, with those that follow from the geometry alone."""
        found = [self.obstacle, self.caveat, *self.notes]
        if self.window and self.pads:
            found += geometry_notes(self.pads, self.size_cause)
        return tuple(note for note in found if note)


def geometry_notes(pads: Sequence[Pair | None], size_cause: str) -> Iterator[Note]:
    if any(pair and pair[0] != pair[1] for pair in pads):
        yield Note("asymmetric", "Begin and end pads differ, which some frameworks cannot express.")
    if None in pads:
        yield Note("dynamic_size", f"The pads depend on a size that is not fixed: {size_cause}.")


def dynamic_input(name: str) -> str:
    """The `size_cause` that --shape removes."""
    return f"{_DYNAMIC_INPUT} '{name}' is dynamic"


def size_remedy(cause: str) -> str:
    if cause.startswith(_DYNAMIC_INPUT):
        return "Give the input size with --shape."
    return "Make that size constant, or the pads explicit, in the source model."


def illegal(problem: object) -> Note:
    return Note(
        "illegal", f"The file breaks its format's rules: {problem}. Correct it and export again."
    )


def stale_shape(stored: Size | None, actual: Size, axes: range) -> Note | None:
    if stored is None or len(stored) != len(actual):
        return None
    if not contradict(stored[axes.start : axes.stop], actual[axes.start : axes.stop]):
        return None
    return Note(
        "stale_shape",
        f"The file gives its input as {size_text(stored)}, but it is {size_text(actual)}; "
        "the pads follow the real size.",
    )


class Way(Enum):
    """Where a rewrite puts the padding."""

    NONE = auto()
    """Nowhere: there is none, so the operator becomes VALID."""
    ATTRIBUTE = auto()
    PAD = auto()
    """In a Pad operator in front, with constant amounts."""
    RUN_TIME_PAD = auto()
    """In a Pad operator in front, with amounts computed from the input's size."""
    SLICE = auto()
    """In a crop behind a transposed convolution."""


@dataclass(frozen=True)
class Edit:
    site: Site
    way: Way
    pads: Pairs = ()
    """Empty for `Way.RUN_TIME_PAD`."""


@dataclass(frozen=True)
class Abilities:
    """What a format can spell."""

    pads_attribute: bool
    run_time_pads: bool


@dataclass(frozen=True)
class Border:
    """What one padding operator does to the spatial axes."""

    pads: Pairs
    mode: str = "constant"
    fill: Fill = 0


def spatial_border(pad: Site, axes: range, order: Sequence[int]) -> Border:
    """Refuses a Pad that is anything but known amounts on these axes.

    `order` gives, for each axis of the window's input, the Pad's axis that becomes it.
    """
    if pad.obstacle:
        raise PadtoolError(pad.obstacle.message)
    pairs = [pair for pair in pad.pads or () if pair]
    if len(pairs) != len(axes) + 2 or len(pairs) != len(pad.pads or ()) or not pad.mode:
        raise PadtoolError(f"the amounts of '{pad.name}' are unknown")
    pairs = [pairs[at] for at in order]
    if any_pad(pair for at, pair in enumerate(pairs) if at not in axes):
        raise PadtoolError(f"'{pad.name}' pads the batch or the channels")
    return Border(tuple(pairs[axes.start : axes.stop]), pad.mode, pad.fill)


@dataclass(frozen=True)
class Route:
    """A window operator together with the padding in front of it and the crop behind it."""

    site: Site
    source: Hashable
    sink: Hashable
    size: Size
    """The spatial size at the source."""
    settings: Hashable
    """The operator's weights and whatever else about it is not padding."""
    borders: Callable[[tuple[int, ...]], tuple[Border, ...]] = field(default=lambda size: ())
    """The padding operators, first to last, when the source has this size."""
    pattern: Hashable = None
    """Equal on two routes only if their `borders` are."""
    crop: Pairs = ()
    absorbed: frozenset[Hashable] = frozenset()
    """The keys of the Pad sites on the route."""
    is_partial: bool = False
    """Whether a Pad in front or a crop behind could not be followed."""
    never_negative: bool = False
    """Whether the data is known to hold nothing below zero, so that a max pool ignores zeros."""


class Model(Protocol):
    """A parsed file. It finds sites and writes edits, and decides nothing."""

    format: str
    abilities: Abilities
    sites: list[Site]
    inputs: Mapping[str, Size | None]
    """The shape that the file declares for each input."""
    data_files: Mapping[str, int]
    """Files beside the model that hold its weights, and the size each needs at least."""

    def route(self, site: Site, source: Hashable = None, sink: Hashable = None) -> Route:
        """The route through a window site, as far as it goes or from `source` to `sink`."""

    def depths(self) -> Mapping[Hashable, int]:
        """For each site, the most convolutions on a way to it."""

    def ends(self, site: Site) -> tuple[Hashable, Hashable]:
        """The tensors that a window site reads and writes."""

    def executor(self) -> Executor:
        """Loads the weights too."""

    def write(self, edits: Sequence[Edit]) -> list[Piece]:
        """The file with these edits made, and with the shapes it was read under pinned."""
