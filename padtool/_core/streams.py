"""How a streamed model is driven, as its file notes it."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any

from padtool._core.errors import PadtoolError
from padtool._core.geometry import integers
from padtool._core.limits import LONGEST_AXIS
from padtool._core.sizes import Sizes, parsed_sizes

METADATA_KEY = "padtool.stream"


@dataclass(frozen=True)
class StreamInput:
    """An input that is fed in chunks along this axis."""

    name: str
    axis: int


@dataclass(frozen=True)
class StreamOutput:
    """An output that comes in chunks. All numbers count its own cells."""

    name: str
    axis: int
    chunk: int
    delay: int
    """The cells to drop from the start of the joined chunks."""
    tail: tuple[int, ...]
    """For each remainder of the total by the grid, the cells beyond those of its whole steps."""


@dataclass(frozen=True)
class StreamState:
    """A tensor that each run hands to the next."""

    input: str
    output: str
    shape: tuple[int, ...]
    dtype: str
    initial: float
    """The stored number that fills it at the start."""


@dataclass(frozen=True)
class Stream:
    """All that it takes to drive a streamed model."""

    chunk: int
    grid: int
    multiple: int
    """The stream is exact for totals that are multiples of this."""
    sizes: Sizes
    """The totals that the original takes, from the least at which the stream is exact."""
    history: int
    """The input cells that the longest state stands for."""
    inputs: list[StreamInput]
    valid: str | None
    outputs: list[StreamOutput]
    states: list[StreamState]

    def output_length(self, output: StreamOutput, total: int) -> int:
        steps, remainder = divmod(total, self.grid)
        return steps * self.grid * output.chunk // self.chunk + output.tail[remainder]

    def least_output_lengths(self, output: StreamOutput) -> list[int]:
        """For each total below the grid, gives the shortest output of a signal that begins so.

        A model may cut cells off its end, and those must not be handed out before it is known.
        """
        totals = self.exact_totals
        remainders = set(totals.residues)
        lengths = [
            self.output_length(output, total)
            if total % totals.period in remainders
            else LONGEST_AXIS
            for total in range(2 * self.grid)
        ]
        return list(accumulate(reversed(lengths), min))[::-1][: self.grid]

    @property
    def exact_totals(self) -> Sizes:
        """The totals at which the joined outputs are those of the original."""
        return self.sizes.multiples(self.multiple) or self.sizes

    def runs(self, total: int) -> int:
        """Counts the chunks that feed a signal of this length, and flush its outputs."""
        ends = ((each.delay + self.output_length(each, total), each.chunk) for each in self.outputs)
        return max(-(-cells // chunk) for cells, chunk in [(total, self.chunk), *ends])


@dataclass(frozen=True)
class Front:
    """The file that holds the part in front of a stream, and the tensors that it hands on."""

    path: str
    tensors: list[str]


def stream_metadata(stream: Stream) -> dict[str, str]:
    """Writes the report that a file carries. It names no path, so it is the same anywhere."""
    report: dict[str, Any] = {"schema": 1, "path": None, "output": None, **asdict(stream)}
    if stream.sizes.max is None:
        del report["sizes"]["max"]
    return {METADATA_KEY: json.dumps(report)}


def parsed_stream(text: bytes) -> Stream:
    try:
        return _checked(json.loads(text))
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise PadtoolError(
            f"the metadata {METADATA_KEY} is damaged ({error}); stream the original again"
        ) from None


def _checked(found: dict[str, Any]) -> Stream:
    chunk, grid, multiple = _counts(found["chunk"], found["grid"], found["multiple"])
    sizes, valid = parsed_sizes(found["sizes"]), found["valid"]
    stream = Stream(
        chunk=chunk,
        grid=grid,
        multiple=multiple,
        sizes=sizes,
        history=_counts(found["history"], least=0)[0],
        inputs=[StreamInput(str(i["name"]), *_counts(i["axis"], least=0)) for i in found["inputs"]],
        valid=None if valid is None else str(valid),
        outputs=list(map(_output, found["outputs"])),
        states=list(map(_state, found["states"])),
    )
    has_tails = all(len(output.tail) == grid for output in stream.outputs)
    step = math.gcd(multiple, sizes.period)
    has_totals = any(n % step == 0 for n in sizes.residues)
    is_on_grid = grid % math.lcm(multiple, sizes.period) == 0
    if not all((stream.inputs, stream.outputs, has_tails, has_totals, is_on_grid)):
        raise ValueError("its numbers do not agree")
    return stream


def _output(found: dict[str, Any]) -> StreamOutput:
    (chunk,), (axis, delay) = (
        _counts(found["chunk"]),
        _counts(found["axis"], found["delay"], least=0),
    )
    return StreamOutput(str(found["name"]), axis, chunk, delay, integers(found["tail"], "a tail"))


def _state(found: dict[str, Any]) -> StreamState:
    if not math.isfinite(found["initial"]):
        raise ValueError("a state must start as a finite number")
    names = str(found["input"]), str(found["output"])
    return StreamState(*names, _counts(*found["shape"]), str(found["dtype"]), found["initial"])


def _counts(*numbers: Any, least: int = 1) -> tuple[int, ...]:
    found = integers(numbers, "its counts")
    if min(found, default=least) < least:
        raise ValueError(f"{found} must be at least {least}")
    return found
