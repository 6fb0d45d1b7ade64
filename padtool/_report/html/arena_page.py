"""Draws the page of `tile`: the memory over the operators, and the tiles with their overlap."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from padtool._core.byte_counts import bytes_text
from padtool._core.geometry import size_text
from padtool._report.cards import Card, Overview
from padtool._report.html.page import Section
from padtool._report.html.svg import Drawing, Picture
from padtool._transform.tiles.records import ArenaInfo, StageInfo, TileReads, TileReport

_WIDTH, _HEIGHT, _LEFT, _TOP, _MOST_BARS = 500, 170, 70, 10, 430
_SIDE = 240


def tile_section(report: TileReport, words: Overview) -> Section:
    before, after, stages = report.before, report.after, report.stages
    old = [range(stage.first, stage.last + 1) for stage in stages]
    drawings = [_memory("Before" if stages else "As it is", before, old, before.bytes)]
    if stages:
        drawings.append(_memory("After", after, [stage._steps for stage in stages], before.bytes))
    cards = [Card("Memory over the operators", drawings=drawings)]
    if stages:
        tiles = [_tiles(number, stage) for number, stage in enumerate(stages, start=1)]
        cards.append(Card("The tiles on each stage's input", drawings=tiles))
    # A page shows what to do next in front of the first table.
    return Section(words.verdict, [*cards, *sorted(words.cards, key=lambda card: bool(card.rows))])


def _memory(title: str, arena: ArenaInfo, stages: Sequence[range], top: int) -> Drawing:
    """Draws a bar for each operator. If there are too many, each is the largest of a few."""
    picture, live = Picture(_WIDTH + 4, _TOP + _HEIGHT + 22), arena._live
    scale, bottom, pitch = _HEIGHT / top, _TOP + _HEIGHT, (_WIDTH - _LEFT) / len(live)
    floor, few = bottom - arena.persistent * scale, -(-len(live) // _MOST_BARS)
    picture.box("kept", _LEFT, floor, _WIDTH - _LEFT, bottom - floor)
    for at in range(0, len(live), few):
        style = "bar side0" if any(at in steps for steps in stages) else "whole"
        width = pitch * len(live[at : at + few]) - (1 if pitch > 4 else 0)
        picture.box(style, _LEFT + at * pitch, floor, width, -max(live[at : at + few]) * scale)
    level = round(bottom - arena.bytes * scale, 1)
    picture.draw("limit", f"M{_LEFT} {level:g}H{_WIDTH}")
    picture.write(_LEFT - 6, level, bytes_text(arena.bytes), "scale")
    if bottom - level > 12:
        picture.write(_LEFT - 6, bottom, "0", "scale")
    picture.write(_LEFT + 4, bottom + 12, "0", "index")
    picture.write((_LEFT + _WIDTH) / 2, bottom + 12, "operators, in running order", "index")
    picture.write(_WIDTH, bottom + 12, f"{len(live) - 1:,}", "scale")
    text = "The bars are the tensors that are alive" + (", blue within a stage." if stages else ".")
    text += f" Below them, in yellow, are {arena.persistent:,} bytes that operators keep for good."
    return Drawing(f"{title}: {arena.bytes:,} bytes", picture, f"{text} The line is the arena.")


def _tiles(number: int, stage: StageInfo) -> Drawing:
    rows, columns = stage._reads
    picture = Picture(_SIDE + 4, _SIDE + 4)

    def place(reads: TileReads, cells: range) -> tuple[float, float]:
        return 2 + _SIDE * cells.start / reads.length, _SIDE * len(cells) / reads.length

    picture.box("data", 2, 2, _SIDE, _SIDE)
    for y, height in (place(rows, each) for each in _overlaps(rows)):
        picture.box("overlap", 2, y, _SIDE, height)
    for x, width in (place(columns, each) for each in _overlaps(columns)):
        picture.box("overlap", x, 2, width, _SIDE)
    for row, (y, height) in enumerate(place(rows, each) for each in rows.cells):
        for column, (x, width) in enumerate(place(columns, each) for each in columns.cells):
            order = row * len(columns.cells) + column + 1
            picture.box("tile", x, y, width, height, str(order) if min(width, height) > 24 else "")
    shared = [
        f"{max(map(len, found))} of {reads.length} {word}"
        for reads, word in ((rows, "rows"), (columns, "columns"))
        if (found := _overlaps(reads)) and reads.length > 1
    ]
    text = (
        f"Neighbours share up to {' and '.join(shared)}, in purple."
        if shared
        else "No two overlap."
    )
    title = (
        f"Stage {number}: operators {stage.first}-{stage.last} in {size_text(stage.tiles)} tiles"
    )
    return Drawing(title, picture, f"The tiles run row by row. {text}")


def _overlaps(reads: TileReads) -> list[range]:
    return [range(b.start, a.stop) for a, b in pairwise(reads.cells) if b.start < a.stop]
