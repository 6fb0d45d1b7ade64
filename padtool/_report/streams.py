"""Says in words how a streamed model is driven."""

from __future__ import annotations

import math
from collections.abc import Iterator

from padtool._core.geometry import size_text
from padtool._core.streams import Stream, StreamState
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
            "in the last one, and 0 while you flush."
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
        yield f"Each run gives {length} of {each.name} along axis {each.axis}.{drop}"


def exactness(stream: Stream) -> str:
    if stream.multiple > 1:
        return (
            f"The result equals the original's only if the total length is a multiple of "
            f"{stream.multiple}, since the model pads by that length."
        )
    if stream.sizes.period > 1:
        return (
            f"The result equals the original's at the total lengths that it takes: {stream.sizes}."
        )
    return "The result equals the original's at every total length."


STATE_COLUMNS = "# input output shape type start"


def state_row(number: int, state: StreamState) -> list[str]:
    shape = size_text(state.shape)
    return [str(number), state.input, state.output, shape, state.dtype, f"{state.initial:g}"]
