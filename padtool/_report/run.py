"""Words what `run` did."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from padtool._core.byte_counts import bytes_text
from padtool._core.geometry import size_text
from padtool._core.words import counted, listed
from padtool._report.cards import Card, Message
from padtool._report.json import Json, json_report
from padtool._transform.stages.records import Stage, StagePlan

_MOST_STAGES_SHOWN = 20


@dataclass(frozen=True)
class ArrayInfo:
    """An input or an output of a run."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    rounded_from: str | None = field(default=None, metadata={"optional": True})
    """The type of a given array whose numbers the model's type does not hold exactly."""

    def __str__(self) -> str:
        rounded = f", rounded from {self.rounded_from}" if self.rounded_from else ""
        return f"{self.name} ({size_text(self.shape)} {self.dtype}{rounded})"


@dataclass(frozen=True)
class RunReport:
    """Where a model ran, on what, and in which pieces."""

    path: str | None
    output: str | None
    runtime: str | None
    """onnxruntime or LiteRT. None stands for the reference executor."""
    inputs: list[ArrayInfo]
    outputs: list[ArrayInfo]
    chunks: int | None
    """The runs of a streamed model."""
    memory: int | None
    _plan: StagePlan | None

    def to_dict(self) -> dict[str, Json]:
        return json_report(self) | json_report(self._plan, stages=[])

    def cards(self) -> Iterator[Card]:
        how, plan = "whole", self._plan
        if self.chunks is not None:
            how = f"in {counted(self.chunks, 'chunk')}"
        elif plan and _is_cut(plan):
            how = f"in {counted(len(plan.stages), 'stage')}"
        inputs = listed(list(map(str, self.inputs))) or "the model"
        place = f"in {self.runtime}" if self.runtime else "on the reference executor"
        heading = f"Ran {inputs} {how}, {place}."
        yield _stages(heading, plan) if plan else Card(heading)

    def closing(self) -> str:
        return f"Wrote {listed(list(map(str, self.outputs)))} to {self.output}"


def _is_cut(plan: StagePlan) -> bool:
    return sum(stage.tiles for stage in plan.stages) > 1


def _stages(heading: str, plan: StagePlan) -> Card:
    shown = plan.stages[:_MOST_STAGES_SHOWN]
    scratch = bytes_text(plan.scratch_bytes) if plan.scratch_bytes else "none"
    sentences = [
        f"Memory: about {bytes_text(plan.peak_bytes)} of {bytes_text(plan.memory)}. "
        f"Extra work: {100 * plan.extra_work:.0f} %. Scratch space: {scratch}."
    ]
    if more := len(plan.stages) - len(shown):
        sentences.insert(0, f"And {counted(more, 'more stage')}, which --json lists.")
    return Card(
        heading,
        header=["#", "operators", "kind", "tiles", "tile", "memory"],
        rows=[[str(at), *_row(stage)] for at, stage in enumerate(shown, start=1) if _is_cut(plan)],
        messages=[*map(Message, sentences), *(Message(n.message, n.code) for n in plan.notes)],
    )


def _row(stage: Stage) -> list[str]:
    nodes = stage.first if stage.first == stage.last else f"{stage.first} to {stage.last}"
    return [
        nodes,
        stage.kind,
        str(stage.tiles),
        size_text(stage.tile),
        bytes_text(stage.peak_bytes),
    ]
