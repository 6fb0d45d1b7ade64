"""Words what `field` has found, and how a command has changed a whole model."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction

from padtool._core.batches import MASK_KEY, MaskedPort, Masking, ZeroPadding
from padtool._core.geometry import size_text
from padtool._core.notes import Note
from padtool._core.sizes import ANY_SIZE, InputSizes
from padtool._core.streams import METADATA_KEY, Front, Stream, StreamOutput
from padtool._core.tiling import AxisDetails, AxisField
from padtool._core.words import counted, listed
from padtool._report.cards import Card, Overview, Status
from padtool._transform.fit_records import FittedAxis
from padtool._transform.reshape.records import NamedSize, ReshapedPort, SizeChange

_MOST_BLOCKERS_SHOWN, _LONGEST_TAIL = 5, 1024
MOST_AXES_SHOWN = 32
"""As columns of the table of layers, and in drawings. The JSON has them all."""


def note_text(note: Note) -> str:
    return f"{note.message} [{note.code}]"


def fields(axes: Sequence[AxisDetails]) -> Overview:
    """Gives a card for each axis, and then the table of the layers."""
    cards = [
        Card(
            f"{axis.title.title()}: axis {axis.figures.axis} of {axis.figures.input}",
            " ".join([_sizes_text(axis), *_field_sentences(axis)]),
            names=list(_blockers(axis.figures)),
        )
        for axis in axes
    ]
    layers = _layer_table(axes)
    return Overview(_field_verdict(axes), [*cards, layers] if layers.rows else cards)


def _field_verdict(axes: Sequence[AxisDetails]) -> Status:
    if not axes:
        return Status("No window slides along an axis of the input", "good")
    if any(axis.figures.blocked_by for axis in axes):
        return Status("Run this model in stages, since tiles alone would leave seams", "warn")
    if widths := [axis.figures.field for axis in axes if axis.figures.field]:
        inputs = {axis.figures.input for axis in axes}
        size = size_text(widths) if len(inputs) == 1 else f"up to {max(widths)}"
        return Status(f"One output cell sees {size} input cells", "good")
    return Status("No output keeps an axis of the input", "good")


def _sizes_text(axis: AxisDetails) -> str:
    if axis.is_fixed:
        return f"The file fixes the {axis.title} at {axis.length}."
    if axis.figures.sizes:
        return f"{axis.title.title()}s that work: {axis.figures.sizes.simple_first()}."
    if axis.sizes_depend_on:
        cause = axis.sizes_depend_on
        return f"Which {axis.title}s work depends on {cause}, so padtool cannot tell."
    return f"padtool finds no {axis.title} that works."


def _field_sentences(axis: AxisDetails) -> Iterator[str]:
    figures = axis.figures
    if figures.blocked_by:
        yield "No overlap is enough for tiles of the whole model, because of:"
        return
    if figures.context is None or figures.halo is None:
        yield "No output keeps this axis, so there is nothing to stitch tiles from."
        return
    yield f"One output cell sees {counted(figures.field or 0, 'cell')}."
    before, after = figures.halo
    if before == after:
        overlap = f"{counted(before, 'cell')} of overlap on each side" if before else "no overlap"
    else:
        overlap = f"{counted(before, 'cell')} of overlap before and {after} after"
    cut = "anywhere" if figures.grid == 1 else f"on multiples of {figures.grid}"
    yield f"Tiles need {overlap}, cut {cut}."
    if figures.tile_sizes and figures.tile_sizes != figures.sizes and not axis.is_fixed:
        yield f"They are exact only at some {axis.title}s: {figures.tile_sizes.simple_first()}."
    if axis.title == "length":
        ahead = figures.context[1]
        yield f"It looks {counted(ahead, 'cell')} ahead." if ahead else "It does not look ahead."
    if scales := [
        f"{o.name} by {Fraction(*o.scale)}" for o in figures.outputs if o.scale != (1, 1)
    ]:
        yield f"It scales {listed(scales)}."


def _blockers(figures: AxisField) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for blocker in figures.blocked_by:
        names.setdefault(blocker.reason, []).append(blocker.name)
    for reason, found in names.items():
        shown, more = found[:_MOST_BLOCKERS_SHOWN], found[_MOST_BLOCKERS_SHOWN:]
        yield f"{listed([*shown, f'{len(more)} more'] if more else shown)}: {reason}"


def _layer_table(axes: Sequence[AxisDetails]) -> Card:
    heading, shown = "The field at each layer, in input cells", axes[:MOST_AXES_SHOWN]
    if len(shown) < len(axes):
        heading += f", for the first {MOST_AXES_SHOWN} axes (--json has all)"
    cells: dict[tuple[str, int], list[str]] = {}
    for column, axis in enumerate(shown):
        # Names may repeat.
        seen = Counter[str]()
        for layer in axis.figures.layers:
            seen[layer.name] += 1
            row = cells.setdefault((layer.name, seen[layer.name]), ["-"] * len(shown))
            row[column] = str(layer.field)
    is_plain = len({axis.title for axis in shown}) == len(shown)
    titles = [a.title if is_plain else f"{a.figures.input}[{a.figures.axis}]" for a in shown]
    rows = [[str(at), name, *row] for at, ((name, _), row) in enumerate(cells.items(), start=1)]
    return Card(heading, header=["#", "name", *titles], rows=rows)


def fitted(axes: Sequence[FittedAxis], notes: Sequence[Note], has_multiple: bool) -> Overview:
    count = f"{len(axes)} {'axis' if len(axes) == 1 else 'axes'} fitted and proved"
    verdict = Status(count if axes else "The model needs no padding", "good")
    texts = (fit_text(axis, has_multiple) for axis in axes)
    return Overview(verdict, [Card.saying([*texts, *map(note_text, notes)])])


def fit_text(axis: FittedAxis, has_multiple: bool) -> str:
    goal = _goal(axis, has_multiple)
    padding = f"is padded at its end {goal}" if goal else "needs no padding"
    text = f"Axis {axis.axis} of {axis.input} {padding}"
    if not axis.cropped:
        return f"{text}."
    verb = "is" if len(axis.cropped) == 1 else "are"
    return f"{text}, and {listed(axis.cropped)} {verb} cropped {'back' if goal else 'to match it'}."


def _goal(axis: FittedAxis, has_multiple: bool) -> str | None:
    if axis.length and axis.padded:
        return f"from {axis.length} to {axis.padded}" if axis.length < axis.padded else None
    if not axis.padded_to:
        return f"to {axis.padded or 'suit the other inputs'}"
    if axis.padded_to != axis.sizes and has_multiple:
        return f"to the next length that --multiple allows ({axis.padded_to})"
    if axis.padded_to != axis.sizes:
        return f"to the next length at which no output falls short ({axis.padded_to})"
    return None if axis.sizes == ANY_SIZE else f"to the next length that works ({axis.sizes})"


def streamed(stream: Stream, notes: Sequence[Note], front: Front | None) -> Overview:
    """Gives how to drive a streamed model, and then the tables of its outputs and states."""
    how = how_to_drive(stream, notes, front)
    outputs = Card(
        "The outputs",
        "All numbers count the output's own cells. Its tail is what it has beyond the cells for "
        f"whole steps of the grid, {counted(stream.grid, 'input cell')}: one number for each "
        "remainder of the total, from 0 up.",
        header=["output", "axis", "chunk", "delay", "tail"],
        rows=[
            [o.name, str(o.axis), str(o.chunk), str(o.delay), _tail_text(o, _LONGEST_TAIL)]
            for o in stream.outputs
        ],
    )
    states = Card(
        "The states",
        "The states are what the model remembers of earlier chunks. Fill each input with its "
        "start value, and then with the matching output of the run before.",
        header=["#", "input", "output", "shape", "type", "start"],
        rows=[
            [str(at), s.input, s.output, size_text(s.shape), s.dtype, f"{s.initial:g}"]
            for at, s in enumerate(stream.states, start=1)
        ],
    )
    cards = [how._replace(heading="How to run it"), outputs, states]
    return Overview(Status(how.heading.rstrip("."), "good"), cards if stream.states else cards[:2])


def how_to_drive(stream: Stream, notes: Sequence[Note] = (), front: Front | None = None) -> Card:
    delay = max(-(-each.delay * stream.chunk // each.chunk) for each in stream.outputs)
    wait = f"a delay of {counted(delay, 'input cell')}" if delay else "no delay"
    metadata = f"The file's metadata {METADATA_KEY} has all of this as JSON."
    sentences = [*_instructions(stream), _exactness(stream), metadata, *map(note_text, notes)]
    if front:
        sentences.insert(0, _front_text(stream, front))
    return Card.saying(sentences, heading=f"Streams in chunks of {stream.chunk}, with {wait}.")


def _front_text(stream: Stream, front: Front) -> str:
    text = f"Run {front.path} once, on the whole input. Its outputs are the inputs of the stream."
    timed = {each.name for each in stream.inputs}
    if whole := [name for name in front.tensors if name not in timed]:
        text += f" Feed {listed(whole)} whole in each run."
    return text


def _instructions(stream: Stream) -> Iterator[str]:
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
    if _needs_flush(stream):
        how = f"with {stream.valid} at 0" if stream.valid else "on zeros"
        yield (
            f"When the signal has ended, flush: go on running {how}, until each output has all "
            "the cells that you keep."
        )


def _kept(stream: Stream, output: StreamOutput) -> str:
    """Words the length of an output, as `tail` gives it."""
    cells, (first, *others) = stream.grid * output.chunk // stream.chunk, output.tail
    if others:
        steps = f"{counted(cells, 'cell')} for each whole {stream.grid:,} input cells"
        return f"{steps}, plus the entry of tail {_tail_text(output, 8)} for the remainder"
    extra = f", {'plus' if first > 0 else 'less'} {abs(first):,} in all" if first else ""
    return f"{counted(cells, 'cell')} for each input cell{extra}"


def _tail_text(output: StreamOutput, most: int) -> str:
    more = ", ..." if len(output.tail) > most else ""
    return f"[{', '.join(map(str, output.tail[:most]))}{more}]"


def _needs_flush(stream: Stream) -> bool:
    """Whether an output can end in a later run than the signal does."""
    totals = range(stream.chunk - stream.grid + 1, stream.chunk + 1)
    return bool(stream.valid) or any(
        stream.runs(total) > 1 for total in totals if _is_promised(stream, total)
    )


def _is_promised(stream: Stream, total: int) -> bool:
    return total % stream.multiple == 0 and total % stream.sizes.period in stream.sizes.residues


def total_from(stream: Stream, start: int) -> int:
    """Finds the least total at which the stream is exact, from this one on."""
    start = max(start, stream.sizes.min)
    return next(n for n in itertools.count(start) if _is_promised(stream, n))


def _exactness(stream: Stream) -> str:
    sizes, multiple, equals = stream.sizes, stream.multiple, "The result equals the original's"
    if multiple > 1:
        least = f", and at least {sizes.min:,}" if sizes.min > multiple else ""
        among = f", among these lengths: {sizes}" if multiple % sizes.period or sizes.max else least
        return f"{equals} only if the total length is a multiple of {multiple}{among}."
    if sizes.period > 1:
        return f"{equals} at the total lengths that it takes: {sizes}."
    if sizes.min > 1 or sizes.max:
        return f"{equals} if the total length is {sizes}."
    return f"{equals} at every total length."


def how_to_feed(masking: Masking, notes: Sequence[Note] = ()) -> Card:
    metadata = f"The file's metadata {MASK_KEY} has all of this as JSON."
    sentences = [
        *_masked_inputs(masking),
        *map(_masked_output, masking.outputs),
        *_masked_sizes(masking),
        metadata,
    ]
    heading = "The masked model gives for each item what the original gives on it alone."
    return Card.saying([*sentences, *map(note_text, notes)], heading)


def zero_padding_card(zeros: ZeroPadding) -> Card:
    if zeros.exact:
        heading = "Plain zero padding is already exact on this model, on all items that were tried."
        return Card(heading, "Only the outputs' lengths are new, and the zeros past them.")
    percent = 100 * zeros.error
    share = f"{percent:,.0f}" if percent >= 10 else f"{percent:.2g}"
    harm = f"is off by {share} % of its largest output"
    item = f"noise of {size_text(zeros.lengths)} cells padded to {size_text(zeros.padded)}"
    text = (
        f"On {item}, the original {'gives NaN or another shape' if math.isinf(percent) else harm}."
    )
    return Card("Plain zero padding is wrong on this model.", text)


def _masked_inputs(masking: Masking) -> Iterator[str]:
    for port in masking.inputs:
        yield f"Pad {port.name} at the end of {_axes(port)}, with any numbers."
    for port in reversed({each.lengths: each for each in reversed(masking.inputs)}.values()):
        shape = f"[batch, {len(port.axes)}]"
        yield f"Set {port.lengths}, of the shape {shape}, to the real lengths of {port.name}."


def _masked_output(port: MaskedPort) -> str:
    if not port.lengths:
        return f"{port.name} has no padded axis."
    return (
        f"{port.lengths} gives the real lengths of {port.name} along {_axes(port)}. Past them it "
        "is 0."
    )


def _masked_sizes(masking: Masking) -> Iterator[str]:
    for each in (each for each in masking.sizes if each.sizes != ANY_SIZE):
        yield (
            f"The real and the padded {each.name} of {each.input} must be ones that the original "
            f"takes: {each.sizes.simple_first()}."
        )


def _axes(port: MaskedPort) -> str:
    return f"{'axes' if port.axes[1:] else 'axis'} {listed([str(axis) for axis in port.axes])}"


def reshaped(
    ports: Sequence[ReshapedPort],
    changed: Sequence[SizeChange],
    sizes: Sequence[InputSizes],
    notes: Sequence[Note],
) -> Overview:
    rows = [
        [port.name, _named_size_text(port.before, "x"), _named_size_text(port.after, "x")]
        for port in ports
    ]
    cards = [Card("Inputs and outputs", header=["name", "before", "after"], rows=rows)]
    if changed:
        rows = [
            [c.name, c.op, c.what, _named_size_text(c.before), _named_size_text(c.after)]
            for c in changed
        ]
        cards.append(
            Card("Stored sizes", header=["name", "op", "what", "before", "after"], rows=rows)
        )
    remarks = [f"Lengths that work on axis {s.axis} of {s.input}: {s.sizes}." for s in sizes]
    if remarks or notes:
        cards.append(Card.saying([*remarks, *map(note_text, notes)]))
    count = counted(len(changed), "stored size")
    verdict = f"Reshaped and proved, with {count} changed" if changed else "Reshaped and proved"
    return Overview(Status(verdict, "good"), cards)


def _named_size_text(size: NamedSize | None, between: str = ",") -> str:
    if size is None:
        return "?"
    return between.join("?" if length is None else str(length) for length in size) or "scalar"
