"""Says in words what `mask` has done, and how to feed its model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from padtool._core.batches import MASK_KEY, MaskedPort, Masking, ZeroPadding
from padtool._core.geometry import size_text
from padtool._core.notes import Note
from padtool._core.sizes import ANY_SIZE
from padtool._core.words import listed
from padtool._report.axis_answers import note_text
from padtool._report.cards import Card


def how_to_feed(masking: Masking, notes: Sequence[Note] = ()) -> Card:
    metadata = f"The file's metadata {MASK_KEY} has all of this as JSON."
    sentences = [*_inputs(masking), *map(_output, masking.outputs), *_limits(masking), metadata]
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


def _inputs(masking: Masking) -> Iterator[str]:
    for port in masking.inputs:
        yield f"Pad {port.name} at the end of {_axes(port)}, with any numbers."
    for port in reversed({each.lengths: each for each in reversed(masking.inputs)}.values()):
        shape = f"[batch, {len(port.axes)}]"
        yield f"Set {port.lengths}, of the shape {shape}, to the real lengths of {port.name}."


def _output(port: MaskedPort) -> str:
    if not port.lengths:
        return f"{port.name} has no padded axis."
    return (
        f"{port.lengths} gives the real lengths of {port.name} along {_axes(port)}. Past them it "
        "is 0."
    )


def _limits(masking: Masking) -> Iterator[str]:
    for each in (each for each in masking.sizes if each.sizes != ANY_SIZE):
        yield (
            f"The real and the padded {each.name} of {each.input} must be ones that the original "
            f"takes: {each.sizes.simple_first()}."
        )


def _axes(port: MaskedPort) -> str:
    return f"{'axes' if port.axes[1:] else 'axis'} {listed([str(axis) for axis in port.axes])}"
