"""Says in words how a streamed model is driven."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from padtool._core.geometry import size_text
from padtool._core.streams import Stream, StreamOutput, StreamState
from padtool._core.words import counted, listed


def headline(stream: Stream) -> str:
    delay = max(-(-each.delay * stream.chunk // each.chunk) for each in stream.outputs)
    wait = f"a delay of {counted(delay, 'input cell')}" if delay else "no delay"
    return f"Streams in chunks of {stream.chunk}, with {wait}"


def instructions(stream: Stream) -> Iterator[str]:
    inputs = listed([f"{each.name} along axis {each.axis}" for each in stream.inputs])
    yield f"Feed {counted(stream.chunk, 'cell')} of {inputs} in each run."
    if stream.valid:
        yield (
            f"Set {stream.valid} to the number of real cells in the chunk: {stream.chunk}, fewer "
            "in the last one, and 0 after that."
        )
    else:
        yield "Fill up the last chunk with zeros."
    if stream.states:
        cells = sum(math.prod(state.shape) for state in stream.states)
        yield (
            f"Hand {counted(len(stream.states), 'state')} ({cells:,} numbers in all) from each "
            "run's outputs to the next run's inputs."
        )
    for each in stream.outputs:
        drop = f" Drop the first {each.delay:,} of the joined chunks." if each.delay else ""
        length = counted(each.chunk, "cell")
        yield (
            f"Each run gives {length} of {each.name} along axis {each.axis}.{drop} "
            f"Keep {_kept(stream, each)}."
        )
    if needs_flush(stream):
        how = f"with {stream.valid} at 0" if stream.valid else "on zeros"
        yield (
            f"When the signal has ended, flush: go on running {how}, until each output has all "
            "the cells that you keep."
        )


def _kept(stream: Stream, output: StreamOutput) -> str:
    """The length of an output, as `tail` gives it."""
    cells, (first, *others) = stream.grid * output.chunk // stream.chunk, output.tail
    if others:
        steps = f"{counted(cells, 'cell')} for each whole {stream.grid:,} input cells"
        return f"{steps}, plus the entry of tail {tail_text(output, 8)} for the remainder"
    extra = f", {'plus' if first > 0 else 'less'} {abs(first):,} in all" if first else ""
    return f"{counted(cells, 'cell')} for each input cell{extra}"


def tail_text(output: StreamOutput, most: int) -> str:
    more = ", ..." if len(output.tail) > most else ""
    return f"[{', '.join(map(str, output.tail[:most]))}{more}]"


def needs_flush(stream: Stream) -> bool:
    """Whether an output can end in a later run than the signal does."""
    totals = range(stream.chunk - stream.grid + 1, stream.chunk + 1)
    return bool(stream.valid) or any(
        stream.runs(total) > 1 for total in totals if _is_promised(stream, total)
    )


def _is_promised(stream: Stream, total: int) -> bool:
    return total % stream.multiple == 0 and total % stream.sizes.period in stream.sizes.residues


def total_from(stream: Stream, start: int) -> int:
    """The least total at which the stream is exact, from this one on."""
    start = max(start, stream.sizes.min)
    return next(n for n in itertools.count(start) if _is_promised(stream, n))


def exactness(stream: Stream) -> str:
    sizes, multiple, equals = stream.sizes, stream.multiple, "The result equals the original's"
    if multiple > 1:
        least = f", and at least {sizes.min:,}" if sizes.min > multiple else ""
        among = f", among these lengths: {sizes}" if multiple % sizes.period else least
        return f"{equals} only if the total length is a multiple of {multiple}{among}."
    if sizes.period > 1:
        return f"{equals} at the total lengths that it takes: {sizes}."
    if sizes.min > 1:
        return f"{equals} if the total length is {sizes}."
    return f"{equals} at every total length."


STATE_COLUMNS = "# input output shape type start"


def state_row(number: int, state: StreamState) -> list[str]:
    shape = size_text(state.shape)
    return [str(number), state.input, state.output, shape, state.dtype, f"{state.initial:g}"]
