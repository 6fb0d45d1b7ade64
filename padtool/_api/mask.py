"""`padtool.mask`, and its result."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, overload

from padtool._api.commands import PathLike, model_file, reporting
from padtool._api.results import ModelFile, ModelType, WithModel
from padtool._core.batches import MaskedPort, Masking, ZeroPadding
from padtool._core.notes import Note
from padtool._core.parsing import AxisListLike, ShapesLike, as_axis_list, as_shapes
from padtool._core.sizes import InputSizes
from padtool._core.words import counted
from padtool._report.batch_answers import how_to_feed, zero_padding_card
from padtool._report.cards import Overview, Status
from padtool._report.next_steps import NextStep, command, in_runtime_too
from padtool._report.text import progress_bar

if TYPE_CHECKING:
    from onnx import ModelProto

    from padtool._formats import ModelLike, OnnxObject

_TO_FEED = NextStep("Feed the new model as described above.")


@dataclass(frozen=True)
class Masked(WithModel[ModelType]):
    """The result of `mask`: the new model, and how to feed it."""

    path: str | None
    output: str | None
    inputs: list[MaskedPort]
    outputs: list[MaskedPort]
    sizes: list[InputSizes]
    """The lengths that the original takes, along each masked axis where padtool can tell."""
    zero_padding: ZeroPadding
    notes: list[Note]
    _items: int = field(repr=False)
    _file: ModelFile = field(repr=False)

    def _overview(self) -> Overview:
        how = how_to_feed(Masking(self.inputs, self.outputs, self.sizes), self.notes)
        verdict = Status(f"Proved against the original on {counted(self._items, 'item')}", "good")
        return Overview(verdict, [zero_padding_card(self.zero_padding), how])


@overload
def mask(
    model: OnnxObject,
    axis: AxisListLike = ...,
    shapes: ShapesLike = ...,
    output: PathLike | None = ...,
    *,
    html: PathLike | None = ...,
    progress: bool = ...,
) -> Masked[ModelProto]: ...
@overload
def mask(
    model: PathLike | bytes,
    axis: AxisListLike = ...,
    shapes: ShapesLike = ...,
    output: PathLike | None = ...,
    *,
    html: PathLike | None = ...,
    progress: bool = ...,
) -> Masked[bytes]: ...
def mask(
    model: ModelLike,
    axis: AxisListLike = None,
    shapes: ShapesLike = None,
    output: PathLike | None = None,
    *,
    html: PathLike | None = None,
    progress: bool = False,
) -> Masked[object]:
    """Makes a model that takes a padded batch, and gives for each item the original's result.

    `axis` is one number or several, or maps input names to those. Without it, every dynamic axis
    but the batch is masked. `shapes` fixes the batch and the padded size, as TFLite and an NPU
    need. `progress` shows a bar during the proof, if stderr is a terminal.
    """
    from padtool._formats import naming, path_of
    from padtool._rewrite.output import destination, writing
    from padtool._transform.mask.steps import masked

    path, axes, given = path_of(model), as_axis_list(axis), as_shapes(shapes)
    bar = partial(progress_bar, is_wanted=progress)
    with reporting(html) as page:
        with naming(path), writing(model, destination(path, output, None)) as file:
            before, pieces, (masking, zeros, items), notes = masked(file.source, axes, given, bar)
            content = file.put(pieces, before)
        result: Masked[object] = Masked(
            path=path,
            output=file.path,
            **vars(masking),
            zero_padding=zeros,
            notes=notes,
            _items=items,
            _file=model_file(model, content, before),
        )
        if page:
            from padtool._report.html.page import Section

            typed = [f"{name}={at}".lstrip("=") for name, at in axes]
            ran = command("mask", path, output=file.path or "OUT", axis=typed, shape=given)
            steps = [_TO_FEED, *in_runtime_too(path, file.path)]
            page.add(ran, Section(*result._overview()), steps)
    return result
