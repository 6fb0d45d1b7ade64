"""What `stream` returns."""

from __future__ import annotations

from dataclasses import dataclass, field, fields

from padtool._core.notes import Note
from padtool._core.streams import Stream
from padtool._report import streams
from padtool._report.json import Json, json_report
from padtool._report.notebook import table, tables_html
from padtool._results.model_file import ModelFile, ModelType, WithModel


def stream_report(path: str | None, output: str | None, stream: Stream) -> dict[str, Json]:
    keys = {each.name: getattr(stream, each.name) for each in fields(Stream)}
    return json_report(path=path, output=output, **keys)


@dataclass(frozen=True)
class Streamed(Stream, WithModel[ModelType]):
    """The result of `stream`: the new model, and how to drive it."""

    path: str | None
    output: str | None
    notes: list[Note]
    _file: ModelFile = field(repr=False)

    def to_dict(self) -> dict[str, Json]:
        return stream_report(self.path, self.output, self) | json_report(notes=self.notes)

    def _repr_html_(self) -> str:
        steps = [*streams.instructions(self), streams.exactness(self)]
        numbered = list(enumerate(self.states, start=1))
        return tables_html(
            streams.headline(self),
            table("how", steps, lambda step: [step]),
            table(streams.STATE_COLUMNS, numbered, lambda entry: streams.state_row(*entry)),
        )
