"""What a node does, as far as padding and sizes go. Each format translates its own into these.

An operator's data is input 0 unless it says otherwise. Operators compare by identity: a reader
gives one object to nodes that differ only in their names and tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar, dataclass_transform

from padtool._core.geometry import Mode, PadDim
from padtool._core.notes import Note
from padtool._core.words import WindowKind

if TYPE_CHECKING:
    from padtool._core.lengths import Dim
    from padtool._graph.values import Array, Value

_Class = TypeVar("_Class")
EVERY = slice(None)


@dataclass_transform(frozen_default=True, eq_default=False)
def _operator(cls: type[_Class]) -> type[_Class]:
    return dataclass(frozen=True, eq=False)(cls)


@dataclass(frozen=True)
class Input:
    """An operand that the node takes as one of its inputs, which the file may leave out."""

    at: int


Operand = Input | tuple[float, ...]
"""An input, or numbers that are written in the node itself."""
Axes = Operand | slice
PadMode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]
Activation = Literal["none", "relu", "other"]
"""What is fused into an operator. "relu" stands for any that gives nothing below zero."""


def written(operand: Axes) -> list[int]:
    """The whole numbers of an operand that is written in the node, as those of a new node are."""
    assert isinstance(operand, tuple)
    return [int(number) for number in operand]


class Weights(NamedTuple):
    """Which input holds a convolution's weights, and how their axes are laid out."""

    at: int
    first_kernel_axis: int
    output_axis: int
    groups: int = 1
    """How many output channels each entry on `output_axis` stands for."""
    zero_point: int | None = None
    """Which input holds their zero point."""


@_operator
class WindowOp:
    """A convolution, transposed convolution or pool."""

    kind: WindowKind
    spelling: Mode
    implicit: bool
    """Whether its spelling leaves the pads for the runtime to work out."""
    padding: PadDim
    channels_last: bool
    kernel: tuple[int, ...] | None
    """Its size, unless only the weights give that."""
    strides: tuple[int, ...] | int = 1
    dilations: tuple[int, ...] | int = 1
    ceil_mode: bool = False
    counts_pads: bool = True
    """False for an average that leaves its padding out of the divisor."""
    output_padding: tuple[int, ...] | int = 0
    output_shape: tuple[int, ...] | Input | None = None
    """A transposed convolution's spatial size, or an input that holds its whole shape."""
    data: int = 0
    weights: Weights | None = None
    zero_point: Input | None = None
    activation: Activation = "none"
    addend: Input | None = None
    """A tensor of the output's shape that is added to it."""


@_operator
class ListedWindow:
    """A window operator that padtool lists and never rewrites."""

    kind: WindowKind
    spelling: str
    implicit: bool
    reason: Note
    channels_last: bool | None
    """Its layout, if that is known."""
    twin: WindowOp | None = None
    """A standard operator that it probably acts like."""


@_operator
class Pad:
    mode: PadMode | None
    """Its mode, if the file names a valid one."""
    amounts: Operand
    is_matrix: bool = False
    """Whether the amounts have a row for each axis. If not, all begins come before all ends."""
    fill: Operand = Input(2)
    axes: Operand = ()


class Sign(Enum):
    """When the result of an elementwise operator holds nothing below zero."""

    UNKNOWN = auto()
    NEVER_NEGATIVE = auto()
    KEPT = auto()
    """The result is never negative if none of its operands is."""


@_operator
class Elementwise:
    """Computes each cell from the same place in its operands, which are broadcast."""

    name: str
    function: Callable[..., Array] | None = None
    """The operator on real numbers, if given. A parameter that is left out takes a usual value."""
    sign: Sign = Sign.UNKNOWN
    operands: slice = field(default_factory=lambda: EVERY)
    """The inputs that are data. The others are parameters, such as a scale for each channel."""
    overflows: bool = False
    """Whether plain integers can wrap around, and so change their sign."""
    activation: Activation = "none"
    parameter_axis: int | None = None
    """The axis of the data on which its parameters start. None if they end on the last."""
    trains: Operand = ()
    """A Dropout's switch. While it is on, cells are dropped at random."""
    keeps_zero: bool = False
    """Whether it gives 0 where one of its operands is 0, whatever its parameters are."""
    stays_finite: bool = False
    """Whether it makes no NaN or infinity of ordinary numbers."""
    divides: bool = False
    """Whether input 1 is a divisor."""
    is_foldable: bool = False
    """Whether it scales or offsets its data, which an optimiser may fold into weights."""
    quantizes: bool = False
    """Whether it quantises to the range of its whole data. That range always holds 0."""
    bounds: tuple[float, float] | None = None
    """The range to which it clips, if it does nothing else."""
    clamps: bool = False
    """Whether it picks the greater or the lesser of some numbers."""
    compares: bool = False
    is_exact: bool = False
    """Whether all runtimes agree on it for every type, so that it is worked out on constants."""
    on_lengths: Callable[..., Dim] | None = None
    """The operator on integers, of which some may be dynamic lengths."""
    arity: int | None = None
    """How many operands an operator that is worked out on constants takes, if that is fixed."""


@_operator
class Clip:
    low: Operand
    high: Operand


@_operator
class Cast:
    """Gives its data in another element type."""


@_operator
class Identity:
    """Gives its data as it is."""


class Quantization(NamedTuple):
    """How integers stand for real numbers."""

    scale: Operand
    zero_point: Operand
    axis: int | None = None
    """Along which several scales lie. None if they lie in blocks, or in a way not known."""


@_operator
class Quantize:
    """Quantises, dequantises or both. A side without a quantisation holds floats."""

    source: Quantization | None
    target: Quantization | None
    is_exact: bool
    """Whether the format defines how it rounds and saturates."""


@_operator
class Normalize:
    """Keeps the shape, and computes each cell from all cells along some axes."""

    axes: Axes
    never_negative: bool = False
    reverses: bool = False
    """Whether it only turns those axes around."""
    parameter_axis: int | None = None
    """The axis of the data on which its scale and bias start. None if they end on the last."""
    kind: Literal["softmax", "hardmax", "standard", "rms", "sums", "other"] = "other"
    """A "softmax" may be its logarithm. "standard" subtracts the mean and divides by the deviation,
    and "rms" divides by the root of the mean square; inputs 1 and 2 are then a scale and a bias.
    "sums" reads other cells only in sums, which a 0 does not change."""
    epsilon: float = 0
    """What is added to the variance, or to the mean square."""
    beta: float = 1
    """What a softmax multiplies its data by."""
    groups: int = 0
    """If it has any, each of these parts of axis 1 has its own statistics."""


@_operator
class RunningSum(Normalize):
    """Adds to each cell all those in front of it on one axis."""

    is_exclusive: bool = False
    """Whether each sum leaves out the cell itself."""


OtherReduction = Literal[
    "l1", "l2", "lp", "sum_square", "log_sum", "log_sum_exp", "arg_max", "arg_min", "all", "any"
]


@_operator
class Reduce:
    axes: Axes
    keeps_axes: bool
    combine: Literal["sum", "product", "max", "min", "mean", "other"]
    may_reduce_nothing: bool = False
    """Whether giving no axes means none, and not all."""
    other: OtherReduction | None = None
    """What it computes, if `combine` has no word for that."""


@_operator
class Product:
    """Multiplies and sums, as MatMul, Gemm and Einsum do."""

    subscripts: tuple[str, ...]
    """Those of each input, in Einsum's notation."""
    result: str
    flattens: bool = False
    """Whether input 0 is first reshaped to a matrix that suits input 1."""
    vectors: str = ""
    """The one letter of each input of a MatMul, if that is a vector. The factors have a "j"."""
    broadcasts: bool = True
    """Whether an axis that is summed over may have length 1 in only some inputs."""


@_operator
class Recurrent:
    """An RNN, GRU or LSTM. The format gives the shapes of its outputs."""

    is_forward: bool
    time_axis: int
    batch_axis: int
    output_axes: tuple[int, int]
    """Those of time and of the batch in its first output."""
    states: tuple[int, ...] = ()
    """The inputs that give the first states. Outputs 1 and 2 give the last.

    Without any, it keeps its state from one run to the next.
    """
    lengths: Input | None = None
    """How many cells of each sequence count."""


@_operator
class Permute:
    order: Operand
    """The new order of the axes. Without one, it reverses them."""


@_operator
class Reshape:
    shape: Operand
    written: tuple[int, ...] | None = None
    """The shape to use if the input that should hold it is no vector."""
    copies_zeros: bool = False
    """Whether a 0 stands for the input's length on that axis."""


@_operator
class Flatten:
    axis: int


@_operator
class Squeeze:
    axes: Operand


@_operator
class Unsqueeze:
    axes: Operand


class SliceMasks(NamedTuple):
    """Bit n marks entry n of a Slice's bounds."""

    open_start: int = 0
    open_end: int = 0
    ellipsis: int = 0
    new_axis: int = 0
    single_cell: int = 0


@_operator
class Slice:
    starts: Operand
    ends: Operand
    steps: Operand = ()
    axes: Operand = ()
    """The axes that the bounds are for. Without any, the first ones."""
    ends_are_lengths: bool = False
    """Whether `ends` holds lengths, of which -1 takes all that is left."""
    masks: SliceMasks | None = None
    """Only a Slice that follows Python's rules has them."""


@_operator
class Concat:
    axis: int
    operands: slice = field(default_factory=lambda: EVERY)
    activation: Activation = "none"


@_operator
class Stack:
    """Joins its inputs along a new axis."""

    axis: int


@_operator
class Split:
    axis: Operand
    lengths: Operand = ()
    """The length of each part, with -1 for what is left. Without any, the parts are equal."""
    must_divide: bool = True
    """Whether the last of the equal parts must be as long as the others."""
    data: int = 0
    drops_axis: bool = False


@_operator
class Gather:
    axis: int
    batch_axes: int = 0


@_operator
class Unfold:
    """Gathers frames that lie evenly along an axis. Input 1 holds the indices.

    Tap t of frame j is the cell start + j * stride + t * dilation. Only an idiom means this.
    """

    axis: int
    kernel: int
    stride: int
    dilation: int
    start: int
    taps_first: bool
    """Whether the axis of the taps lies in front of that of the frames."""


@_operator
class Prefix:
    """Puts the first cells of input 1 in front of input 0. Only an idiom means this."""

    axis: int
    cells: int


@_operator
class TileOp:
    """Repeats its data as often as input 1 says."""


@_operator
class Expand:
    """Broadcasts its data against the shape in input 1."""


@_operator
class Full:
    """Makes a tensor of the shape in input 0, with one value."""

    value: Operand


@_operator
class Range:
    """Counts from input 0 to input 1 in steps of input 2."""


@_operator
class ShapeOf:
    axes: slice = field(default_factory=lambda: EVERY)
    is_multiplied: bool = False
    """Whether it gives the number of cells instead."""


ResizeMode = Literal["nearest", "linear", "cubic", "other"]
Alignment = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "asymmetric",
    "align_corners",
    "tf_crop_and_resize",
    "other",
]
PLAIN_ALIGNMENTS = "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"
"""The alignments with which the lengths before and after say which cells are sampled."""
Rounding = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


@_operator
class Resize:
    mode: ResizeMode
    alignment: Alignment
    rounding: Rounding | None
    """How "nearest" picks a cell. None if it rounds down when it grows, and else up."""
    sizes: Operand
    scales: Operand = ()
    """They count if there are no sizes."""
    axes: tuple[int, ...] = ()
    """The axes that it resizes. Without any, all."""
    keeps_aspect_ratio: bool = False
    rank: int = 0
    """The rank of its data, if the operator fixes that."""
    antialias: bool = False
    multiplies: bool = False
    """Whether runtimes find a cell by multiplying by 1 / scale, and not by dividing by scale."""
    cubic_coefficient: float = -0.75
    excludes_outside: bool = False
    """Whether taps outside the input are left out. If not, they read the nearest cell."""

    @property
    def stays_in_range(self) -> bool:
        """Whether each output lies between cells of the input."""
        is_plain = self.mode in ("nearest", "linear") and not self.antialias
        return is_plain and self.alignment != "tf_crop_and_resize"


@_operator
class DepthToSpace:
    block: int
    channels_last: bool
    is_inverse: bool = False


@_operator
class SpaceToBatch:
    """Takes its blocks from input 1 and its pads, or as the inverse its crops, from input 2."""

    is_inverse: bool = False


@_operator
class Constant:
    value: Value


@_operator
class Call:
    """Runs the node's last subgraph on its inputs."""


@_operator
class If:
    """Runs subgraph `then` if input 0 is true, and else the other, on the remaining inputs."""

    then: int


@_operator
class Loop:
    """Takes a count, a condition and the state. Its body gives a condition, state and slices."""


@_operator
class While:
    """Runs subgraph 1 on the state for as long as subgraph 0 says so."""


@_operator
class Scan:
    """Takes the state, and then one tensor for each of `axes`, which it goes through."""

    axes: tuple[int, ...]
    stacks_in_front: bool
    """Whether the slices that its body gives are joined along a new first axis."""


@_operator
class Opaque:
    """Any other operator. It is never assumed to be harmless.

    Its subclasses have a rule, which tells their shapes and axes. Proofs know nothing of them.
    """

    has_effects: bool = False
    """Whether it must run even if nothing reads its outputs."""
    padding: Literal["none", "explicit", "implicit"] = "none"
    """What its name or its attributes say. Implicit pads are left for the runtime to work out."""
    state: Literal["none", "draws", "loads", "stores"] = "none"
    """Whether it draws random numbers, or reads or writes a variable that outlives the run."""
    sizes: Literal["unknown", "any", "scatter_nd"] = "unknown"
    """What it needs of its lengths: nothing, or what ONNX's ScatterND needs."""


@_operator
class GatherND(Opaque):
    """Picks from the first axes of its data. The last axis of input 1 has an index for each."""

    batch_axes: int = 0


@_operator
class Stft(Opaque):
    """Transforms frames of axis 1. Its further inputs are the hop, the window and its length."""

    is_onesided: bool = True


@_operator
class Fourier(Opaque):
    """Transforms one axis, at the length in input 1. The last holds real and imaginary parts."""

    axis: Operand = ()
    """Without one, the axis in front of the last."""
    is_inverse: bool = False
    is_onesided: bool = False


@_operator
class RealFourier2D(Opaque):
    """Transforms the last two axes, at the lengths in input 1, and keeps half of the last."""


@_operator
class Fold(Opaque):
    """Adds frames up to an image. Inputs 1 and 2 hold the size of the image and of a frame."""

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    """All begins, and then all ends."""


Reshaping = Reshape | Flatten | Squeeze | Unsqueeze
Rearrange = Identity | Permute | Reshaping | Slice | Split | DepthToSpace
"""Each cell of their outputs is a cell of their data."""
Copying = Rearrange | Gather | TileOp | Expand | Concat | Stack
"""They too only copy cells, but may repeat them or take them from several inputs."""
Sized = Reshape | Slice | Resize | Expand | TileOp | SpaceToBatch | Fold
"""All their inputs but the first give sizes or bounds."""
Framing = Stft | Unfold | Fold
"""They slide a window along an axis, and are no sites."""
CellByCell = Elementwise | Clip | Cast | Quantize | Identity
"""They compute each cell from the cells in the same place."""
Combining = Reduce | Product | WindowOp | Recurrent
"""They compute each cell from several, and move none."""
Inferred = Opaque | Recurrent
"""padtool has no rule of its own for the shapes that these give."""
ControlFlow = Call | If | Loop | While | Scan
Operator = (
    (WindowOp | ListedWindow | Pad | Elementwise | Clip | Cast | Quantize | Normalize | Reduce)
    | (Rearrange | Concat | Stack | Gather | TileOp | Expand | Resize | SpaceToBatch)
    | (Full | Range | ShapeOf | Constant | ControlFlow | Product | Inferred | Unfold | Prefix)
)
