"""Words a model's arena, what `tile` has made of it, and what to do next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from padtool._core.geometry import size_text
from padtool._core.notes import Note
from padtool._core.words import counted, listed
from padtool._io.files import beside
from padtool._report.cards import Card, Message, Overview, Status
from padtool._report.next_steps import TO_SAVE, NextStep, command
from padtool._transform.tiles.records import ArenaInfo, BeforeAndAfter, Peak, TileReport

if TYPE_CHECKING:
    from padtool._transform.tiles.survey import ArenaAdvice

_OTHER_BUILDS = (
    "The arena is that of TFLite Micro's reference kernels in a 64-bit build. Kernels with scratch "
    "buffers, such as CMSIS-NN's, need more, and a 32-bit build needs less. Measure on the device."
)
_REGISTERED_AS = {"PADV2": "AddPadV2"}


def _peak_text(peak: Peak) -> str:
    return f"{peak.bytes:,} bytes of tensors, at operator {peak.index}, {peak.operator}"


def arena_card(arena: ArenaInfo) -> Card:
    text = f"TFLite Micro needs {arena.bytes:,} bytes. "
    text += f"The peak is {_peak_text(arena.peak)} '{arena.peak.name}'."
    return Card("Arena", text, [Message(note.message, tone="warn") for note in arena.notes])


def _change(figure: BeforeAndAfter) -> str:
    return f"{figure.after / figure.before - 1:+.1%}" if figure.before else "+0.0%"


def tiled(report: TileReport, notes: Sequence[Note], most: int | None) -> Overview:
    arena, work = BeforeAndAfter(report.before.bytes, report.after.bytes), report.multiply_adds
    cards, sentences = [], [note.message for note in notes]
    if report.stages:
        rows = [
            [str(number), f"{s.first}-{s.last}", size_text(s.tiles)]
            for number, s in enumerate(report.stages, start=1)
        ]
        cards.append(Card("Stages", header=["#", "operators", "tiles"], rows=rows))
        figures = [
            f"Arena: {arena.before:,} -> {arena.after:,} bytes ({_change(arena)})",
            f"Multiply-adds: {work.before:,} -> {work.after:,} ({_change(work)})",
            f"The peak is now {_peak_text(report.after.peak)}.",
        ]
        cards.append(Card.saying(figures, "Costs"))
    if names := report.new_operators:
        calls = (_REGISTERED_AS.get(n, "Add" + n.title().replace("_", "")) + "()" for n in names)
        sentences.insert(0, f"Firmware must now register {listed(names)}: {', '.join(calls)}.")
    cards.append(Card.saying([*sentences, _OTHER_BUILDS], "Notes"))
    if most and arena.after > most:
        text = f"No tiling fits in {most:,} bytes. The smallest arena is {arena.after:,}"
        return Overview(Status(text, "bad"), cards)
    if report.stages:
        stages = counted(len(report.stages), "stage")
        text = f"{stages} tiled and proved, for an arena of {arena.after:,} bytes"
        return Overview(Status(text, "good"), cards)
    text = "It fits already" if most else "Tiles gain nothing"
    return Overview(Status(f"{text}: the arena stays at {arena.after:,} bytes"), cards)


def after_tile(
    path: str | None, where: Mapping[str, object], report: TileReport, fits: bool
) -> Iterator[NextStep]:
    output = where.get("output")
    if not fits and not report.stages:
        yield NextStep("Give the model a smaller input, or fewer channels around its peak.")
    elif not fits and path and any(where.values()):
        line = command("tile", path, **where, arena=report.after.bytes)
        yield NextStep("To write the model with that arena", line)
    elif not any(where.values()) and report.stages:
        yield TO_SAVE
    elif path and output and report.stages:
        line = command("verify", path, str(output), runtime=True)
        yield NextStep("To compare the two in LiteRT as well", line, only="page")


def after_inspect(path: str, advice: ArenaAdvice) -> Iterator[NextStep]:
    if advice.tiles_help:
        line = command("tile", path, output=beside(path, "tiled"))
        yield NextStep("To shrink the arena, with tiles inside the file", line)
    if advice.grown:
        output = beside(path, "grown")
        line = command("rewrite", path, to="folded", grow_kernels=True, output=output)
        yield NextStep(f"To shrink the arena to {advice.grown:,} bytes, without its PADs", line)
