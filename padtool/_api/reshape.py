"""`padtool.reshape` and its result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypedDict, Unpack, overload

from padtool._api.commands import PathLike, model_file, reporting
from padtool._api.results import ModelFile, ModelType, WithModel
from padtool._core.errors import PadtoolError
from padtool._core.notes import Note
from padtool._core.parsing import ShapesLike, as_lettered_shapes
from padtool._core.sizes import InputSizes
from padtool._core.words import listed
from padtool._report.cards import Overview
from padtool._report.next_steps import command
from padtool._report.reshape_answers import after_reshape, reshaped_overview
from padtool._report.text import progress_bar
from padtool._transform.reshape.records import READINGS, ReshapedPort, SizeChange

if TYPE_CHECKING:
    from onnx import ModelProto

    from padtool._formats import ModelLike, OnnxObject

_Readings = Mapping[str, str] | Sequence[str] | str | None


@dataclass(frozen=True)
class Reshaped(WithModel[ModelType]):
    """The result of `reshape`: the new model, and each stored size that changed."""

    path: str | None
    output: str | None
    inputs: list[ReshapedPort]
    outputs: list[ReshapedPort]
    changed: list[SizeChange]
    sizes: list[InputSizes]
    """The dynamic axes of the new model along which only some lengths work."""
    notes: list[Note]
    _file: ModelFile = field(repr=False)

    def _overview(self) -> Overview:
        return reshaped_overview(
            [*self.inputs, *self.outputs], self.changed, self.sizes, self.notes
        )


class _ReshapeOptions(TypedDict, total=False):
    read: _Readings
    in_place: bool
    html: PathLike | None
    progress: bool


@overload
def reshape(
    model: OnnxObject,
    shapes: ShapesLike,
    output: PathLike | None = ...,
    **_: Unpack[_ReshapeOptions],
) -> Reshaped[ModelProto]: ...
@overload
def reshape(
    model: PathLike | bytes,
    shapes: ShapesLike,
    output: PathLike | None = ...,
    **_: Unpack[_ReshapeOptions],
) -> Reshaped[bytes]: ...
def reshape(
    model: ModelLike,
    shapes: ShapesLike,
    output: PathLike | None = None,
    *,
    read: _Readings = None,
    in_place: bool = False,
    html: PathLike | None = None,
    progress: bool = False,
) -> Reshaped[object]:
    """Gives a model's inputs other sizes, also where the file fixes them.

    In `shapes`, a letter or None makes a dimension dynamic. Stored sizes follow the new input.
    `read` maps a node's name to one of the readings that an error has offered for its size; a word
    alone is for all nodes. No file is written without `output` or `in_place`.
    """
    from padtool._formats import naming, path_of
    from padtool._rewrite.output import destination, writing
    from padtool._transform.reshape.steps import reshaped

    path, given, words = path_of(model), as_lettered_shapes(shapes), _as_words(read)
    if not given:
        raise PadtoolError("say which size the input gets, as in --shape 1x3x288x448 or 1,3,H,W")
    bar = partial(progress_bar, is_wanted=progress)
    with reporting(html) as page:
        with naming(path), writing(model, destination(path, output, in_place)) as file:
            before, pieces, report, notes = reshaped(file.source, given, words, bar)
            content = file.put(pieces, before)
        new = model_file(model, content, before)
        result: Reshaped[object] = Reshaped(path, file.path, *report, notes, new)
        if page:
            from padtool._report.html.page import Section

            where = {"in_place": True} if in_place else {"output": file.path or "OUT"}
            typed = [f"{name}={word}".lstrip("=") for name, word in words.items()]
            ran = command("reshape", path, shape=given, **where, read=typed)
            page.add(ran, Section(*result._overview()), after_reshape(file.path))
    return result


def _as_words(read: _Readings) -> dict[str, str]:
    """Reads the values of --read, each [NODE=]WORD. The name is empty for all nodes."""
    if read is None or isinstance(read, Mapping):
        words = dict(read or {})
    else:
        parts = (str(text).rpartition("=") for text in ([read] if isinstance(read, str) else read))
        words = {name: word for name, _, word in parts}
    for word in words.values():
        if str(word).rstrip("0123456789") not in READINGS:
            raise PadtoolError(f"unknown reading {word!r}: use {listed(READINGS, 'or')}")
    return words
