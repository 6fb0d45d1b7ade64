"""What following an input's axis through a model gives."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

from padtool._analysis.axes.moves import Move
from padtool._analysis.axes.places import Place
from padtool._core.lengths import Dim
from padtool._core.limits import LARGEST_FIELD_TABLE, LONGEST_CHAIN, LONGEST_PERIOD
from padtool._graph.graph import Node, Tensor


class InputAxis(NamedTuple):
    tensor: Tensor
    axis: int


@dataclass(eq=False, slots=True)
class Track:
    """The axis in one tensor."""

    tensor: Tensor
    place: Place
    length: Dim
    rate: Fraction
    """Its cells for each cell of the input."""
    node: Node | None = None
    sources: tuple[Track, ...] = ()
    move: Move | None = None
    """From its sources to it. None if each cell stays in its place."""
    is_blocked: bool = False
    """Whether its cells depend on the input in a way that no field describes."""


class Reason(NamedTuple):
    """Why an operator keeps tiles from being exact."""

    kind: Literal["whole", "recurrent", "length", "run", "unknown"]
    """It reads the whole axis or all cells in front, depends on the length or on which run it is,
    or is not known."""
    text: str


WHOLE_AXIS = Reason("whole", "It computes each cell from the whole axis.")
ATTENTION = Reason("whole", "It relates each cell of the axis to every other, as attention does.")
RECURRENT = Reason("recurrent", "It is a recurrent layer: each cell depends on all before it.")
BACKWARDS = Reason("whole", "It is a recurrent layer that starts at the end of the axis.")
LAST_STATE = Reason("whole", "Its last state is read, and that depends on the whole axis.")
KEEPS_STATE = Reason("run", "It keeps its state from one run to the next.")
RANDOM = Reason("run", "It draws random numbers, anew in each run.")
ONE_RANGE = Reason("whole", "It quantises to the range of its whole input, anew in each run.")
AS_PARAMETER = Reason("whole", "It takes the data as weights, indices or other parameters.")
REARRANGES = Reason("length", "It rearranges the cells of this axis in a way that no tile repeats.")
FIXED_PLACES = Reason("length", "It picks cells by their distance from an end of the axis.")
DIAGONAL = Reason("length", "It takes a diagonal, so where a cell lies says which cell it reads.")
WRAPS = Reason("length", "It pads each end of the axis with cells from the other.")
BY_POSITION = Reason("length", "Another of its inputs differs from cell to cell along this axis.")
BY_LENGTH = Reason("length", "Another of its inputs is computed from the length of this axis.")
UNEQUAL_RATES = Reason("length", "It joins branches that scale this axis by different factors.")
SAMPLES_BY_LENGTH = Reason("length", "Which cells it samples depends on the length of the axis.")
ALIGN_CORNERS = Reason(
    "length", "With align_corners, which cells it samples depends on the length of the axis."
)
ROUNDS_UNEVENLY = Reason(
    "length", "On integers, its rounding changes along the axis at this ratio."
)
PICKS_UNEVENLY = Reason(
    "length", "Floats do not hold its ratio, so which cell it picks changes along the axis."
)
ACROSS_PHASES = Reason(
    "length",
    "It works along the batch, into which SPACE_TO_BATCH_ND has moved cells of this axis.",
)
OTHER_AXIS = Reason("length", "What it does along another axis depends on the length of this one.")
SHIFTED_BY_OTHER = Reason("length", "It shifts this axis by an amount that another length gives.")
FURTHER_OUTPUT = Reason("unknown", "padtool does not know where its further outputs have the axis.")
NOT_KNOWN = Reason("unknown", "padtool does not know which cells this operator reads.")
NO_LENGTH = Reason("unknown", "padtool cannot tell how long its output is at each input length.")
ONE_LENGTH = Reason("length", "The length of its output does not follow that of its input.")
LONG_STRIDES = Reason(
    "unknown",
    f"The strides up to here multiply to more than {LONGEST_PERIOD:,}, the most that padtool "
    "follows on a dynamic axis.",
)
LONG_PERIOD = Reason(
    "unknown",
    "With it, the lengths in the model repeat only after more than "
    f"{LARGEST_FIELD_TABLE:,} input cells, which is padtool's limit.",
)
FINE_RATIO = Reason(
    "length",
    f"Its ratio is no fraction of numbers up to {LONGEST_PERIOD:,}, the most that padtool follows.",
)
FAR_OPERAND = Reason(
    "length",
    "padtool cannot tell whether another of its inputs is the same all along this axis: that is "
    f"computed by more than {LONGEST_CHAIN} operators in a row, the most that it follows.",
)
INDICES = Reason("length", "Its Indices output counts cells from the start of the whole tensor.")
