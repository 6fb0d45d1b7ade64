"""The public functions that run a whole model at other sizes, in pieces or on padded input.

Whatever needs numpy is imported on first use, so that `padtool --help` does not wait for it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack, overload

from padtool._api.opening import PathLike, changing, model_file, reading, reporting
from padtool._api.results import (
    ArenaTooSmall,
    FieldReport,
    Fitted,
    Masked,
    Reshaped,
    Streamed,
    Tiled,
)
from padtool._core.byte_counts import as_bytes
from padtool._core.errors import PadtoolError
from padtool._core.geometry import integers
from padtool._core.lengths import LONG_INPUTS
from padtool._core.limits import LARGEST_TABLE
from padtool._core.parsing import (
    LARGEST_LENGTH,
    AxesLike,
    AxisListLike,
    ShapesLike,
    as_axes,
    as_axis_list,
    as_lettered_shapes,
    as_shapes,
    shape_words,
)
from padtool._core.streams import Front
from padtool._core.words import listed
from padtool._io.staging import staging
from padtool._report import arena_answers, next_steps
from padtool._report.next_steps import NextStep, command, in_runtime_too
from padtool._report.text import progress_bar
from padtool._transform.fit_records import FIT_MODES
from padtool._transform.reshape.records import READINGS
from padtool._transform.tiles.records import BeforeAndAfter

if TYPE_CHECKING:
    from onnx import ModelProto

    from padtool._formats import ModelLike, OnnxObject
    from padtool._rewrite.output import Output
    from padtool._run.feeds import Inputs
    from padtool.ops._arguments import Array

_TO_FEED = NextStep("Feed the new model as described above.")
_Readings = Mapping[str, str] | Sequence[str] | str | None


def field(
    model: ModelLike, shapes: ShapesLike = None, *, html: PathLike | None = None
) -> FieldReport:
    """Tells what a model sees along each axis: its receptive field, halo and the sizes that work.

    It runs no data. `report.tiles` cuts a large input into tiles that leave no seam.
    """
    return field_with_steps(model, shapes, html, wants_steps=False)[0]


def field_with_steps(
    model: ModelLike, shapes: ShapesLike, html: PathLike | None, wants_steps: bool
) -> tuple[FieldReport, list[NextStep]]:
    """Works out the fields. The next steps cost a plan of `fit`."""
    from padtool._analysis.fields import details
    from padtool._analysis.survey import Survey
    from padtool._transform.fit_plan import shapes_for_fit

    given = as_shapes(shapes)
    with reporting(html) as page, reading(model, given, assumed=LONG_INPUTS) as (path, _, parsed):
        survey = Survey(parsed.analysis)
        survey.check_ranks()
        axes, ports = details(survey), (len(survey.inputs), len(survey.graph.outputs))
        report = FieldReport(path, [axis.figures for axis in axes], axes, ports)
        if not (page or wants_steps):
            return report, []
        fit = shapes_for_fit(parsed, survey)
        steps = list(next_steps.after_field(path, axes, given, fit, ports))
        if page:
            from padtool._report.html.axis_pages import field_section

            page.add(command("field", path, shape=given), field_section(axes), steps)
    return report, steps


@overload
def fit(
    model: OnnxObject,
    mode: str = ...,
    shapes: ShapesLike = ...,
    output: PathLike | None = ...,
    *,
    multiple: int | None = ...,
    in_place: bool = ...,
    html: PathLike | None = ...,
) -> Fitted[ModelProto]: ...


@overload
def fit(
    model: PathLike | bytes,
    mode: str = ...,
    shapes: ShapesLike = ...,
    output: PathLike | None = ...,
    *,
    multiple: int | None = ...,
    in_place: bool = ...,
    html: PathLike | None = ...,
) -> Fitted[bytes]: ...


def fit(
    model: ModelLike,
    mode: str = "constant",
    shapes: ShapesLike = None,
    output: PathLike | None = None,
    *,
    multiple: int | None = None,
    in_place: bool = False,
    html: PathLike | None = None,
) -> Fitted[object]:
    """Makes a model run at every size: it pads each input's end, and crops the outputs back.

    `mode` is constant, reflect or edge. With `shapes` the new model takes those alone, and its Pad
    and crop are constants. `multiple` pads to multiples of that number, for a model whose sizes
    padtool cannot tell. No file is written without `output` or `in_place`.
    """
    from padtool._formats import path_of
    from padtool._transform.pipeline import fitted

    if not (known := next((each for each in FIT_MODES if each == str(mode).lower()), None)):
        raise PadtoolError(f"unknown mode {mode!r}: use {listed(FIT_MODES, 'or')}")
    path, given, step = path_of(model), as_shapes(shapes), _as_multiple(multiple)
    multiple = step if step > 1 else None
    with reporting(html) as page:
        with changing(model, output, in_place) as file:
            before, pieces, axes, notes = fitted(file.source, given, known, step)
            content = file.put(pieces, before)
        if page:
            from padtool._report.html.axis_pages import fit_section

            ran = command(
                "fit", path, **_where(file, in_place), mode=known, multiple=multiple, shape=given
            )
            section = fit_section(axes, known, notes, has_multiple=multiple is not None)
            page.add(ran, section, next_steps.after_resizing(file.path))
        new = model_file(model, content, before)
        return Fitted(path, file.path, known, multiple, axes, notes, new)


def _where(file: Output, in_place: bool) -> dict[str, object]:
    """The flag that says where the result goes."""
    return {"in_place": True} if in_place else {"output": file.path or "OUT"}


def _as_multiple(multiple: int | None) -> int:
    (number,) = integers([1 if multiple is None else multiple], "the multiple")
    if not 1 <= number <= LARGEST_LENGTH:
        raise PadtoolError(f"--multiple must be from 1 to {LARGEST_LENGTH:,}, not {number}")
    return number


@overload
def stream(
    model: OnnxObject,
    chunk: int,
    axis: AxesLike = ...,
    shapes: ShapesLike = ...,
    output: PathLike | None = ...,
    *,
    multiple: int | None = ...,
    front: PathLike | None = ...,
    html: PathLike | None = ...,
    progress: bool = ...,
) -> Streamed[ModelProto]: ...


@overload
def stream(
    model: PathLike | bytes,
    chunk: int,
    axis: AxesLike = ...,
    shapes: ShapesLike = ...,
    output: PathLike | None = ...,
    *,
    multiple: int | None = ...,
    front: PathLike | None = ...,
    html: PathLike | None = ...,
    progress: bool = ...,
) -> Streamed[bytes]: ...


def stream(
    model: ModelLike,
    chunk: int,
    axis: AxesLike = None,
    shapes: ShapesLike = None,
    output: PathLike | None = None,
    *,
    multiple: int | None = None,
    front: PathLike | None = None,
    html: PathLike | None = None,
    progress: bool = False,
) -> Streamed[object]:
    """Makes a model that runs on `chunk` cells of time at once, and gives the same joined output.

    `axis` is a number, or maps input names to numbers. It may be left out if windows slide along
    one dynamic axis only. `shapes` fixes the other dynamic lengths. `multiple` promises that every
    total length is a multiple of it, which a model needs if its begin pad depends on the total.
    If only a back part can stream, `front` names the file that gets the part in front of it.
    `progress` shows a bar during a long proof, if stderr is a terminal.
    """
    from padtool._formats import naming, path_of
    from padtool._rewrite.output import Output, destination, writing
    from padtool._transform.pipeline import StreamRequest, streaming

    (chunk,) = integers([chunk], "the cells of a chunk")
    if not 1 <= chunk <= LARGEST_TABLE:
        raise PadtoolError(f"a chunk must have from 1 to {LARGEST_TABLE:,} cells, not {chunk}")
    multiple = _as_multiple(multiple)
    path, axes, given = path_of(model), as_axes(axis), as_shapes(shapes)
    bar = partial(progress_bar, is_wanted=progress)
    with reporting(html) as page:
        with naming(path):
            written, first = (destination(path, each, None) for each in (output, front))
            request = StreamRequest(chunk, multiple, axes, given, may_cut=first is not None)
            with writing(model, written) as file:
                (before, pieces, found, notes), part = streaming(file.source, request, bar)
                content = file.put(pieces, before)
                # Neither file appears unless both can be staged.
                if first and part:
                    with staging(Path(first)) as stage:
                        Output(file.source, first, stage, is_input=False).put(part.pieces, before)
        cut = Front(first, part.report) if first and part else None
        if page:
            from padtool._report.html.axis_pages import stream_section

            flags = {
                "output": file.path or "OUT",
                "chunk": chunk,
                "shape": shape_words(given, "T")[1::2],
                "axis": list(axes.items()),
                "multiple": multiple if multiple > 1 else None,
                "front": first,
            }
            steps = next_steps.after_stream(path, file.path, is_cut=cut is not None)
            page.add(command("stream", path, **flags), stream_section(found, notes, cut), steps)
        new = model_file(model, content, before)
    return Streamed(
        **vars(found),
        path=path,
        output=file.path,
        notes=notes,
        front=cut.path if cut else None,
        cut=cut.tensors if cut else None,
        _file=new,
    )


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
    from padtool._formats import path_of
    from padtool._transform.mask.steps import masked

    path, axes, given = path_of(model), as_axis_list(axis), as_shapes(shapes)
    bar = partial(progress_bar, is_wanted=progress)
    with reporting(html) as page:
        with changing(model, output, in_place=None) as file:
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

            ran = command("mask", path, output=file.path or "OUT", axis=list(axes), shape=given)
            steps = [_TO_FEED, *in_runtime_too(path, file.path)]
            page.add(ran, Section(*result._overview()), steps)
    return result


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
    from padtool._formats import path_of
    from padtool._transform.reshape.steps import reshaped

    path, given, words = path_of(model), as_lettered_shapes(shapes), _as_words(read)
    if not given:
        raise PadtoolError("say which size the input gets, as in --shape 1x3x288x448 or 1,3,H,W")
    bar = partial(progress_bar, is_wanted=progress)
    with reporting(html) as page:
        with changing(model, output, in_place) as file:
            before, pieces, report, notes = reshaped(file.source, given, words, bar)
            content = file.put(pieces, before)
        new = model_file(model, content, before)
        result: Reshaped[object] = Reshaped(path, file.path, *report, notes, new)
        if page:
            from padtool._report.html.page import Section

            ran = command(
                "reshape", path, shape=given, **_where(file, in_place), read=list(words.items())
            )
            page.add(ran, Section(*result._overview()), next_steps.after_resizing(file.path))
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


def run(
    model: ModelLike,
    inputs: Inputs,
    memory: int | str | None = None,
    runtime: bool = False,
    providers: str | Sequence[str] | None = None,
    scratch: PathLike | None = None,
    *,
    output: PathLike | None = None,
    progress: bool = False,
) -> dict[str, Array]:
    """Runs a model, and returns its outputs by name.

    `inputs` maps names to arrays, which may be mapped files, or is the path of an .npy or .npz
    file. With `memory`, in bytes or as "512M", the tensors that are alive at once stay within it,
    and the result equals one whole run. What waits between the stages, and any large output, is
    then mapped from a file without a name in the folder `scratch`. `runtime` uses onnxruntime or
    LiteRT in place of the reference executor, and `providers` names those of onnxruntime.
    A model that `stream` has made takes a whole signal, unless it is given its states.
    `output` names an .npy or .npz file to write. `progress` shows a bar if stderr is a terminal.
    """
    from padtool._api.running import run_with_report

    return run_with_report(model, inputs, memory, runtime, providers, scratch, output, progress)[0]


def tile(
    model: ModelLike,
    arena: int | str | None = None,
    output: PathLike | None = None,
    *,
    in_place: bool = False,
    html: PathLike | None = None,
    progress: bool = False,
) -> Tiled:
    """Cuts the large layers of a TFLite model into tiles, so that it needs a smaller arena.

    The new model runs in stock TFLite Micro, and gives the same bits. It has the smallest arena
    within 10% more multiply-adds. With `arena`, in bytes or as "256K", it has the least work that
    fits, or else `ArenaTooSmall` is raised. No file is written without `output` or `in_place`.
    `progress` shows a bar if stderr is a terminal.
    """
    from padtool._formats import path_of
    from padtool._transform.tiles.steps import tiled

    path, most = path_of(model), None if arena is None else as_bytes(arena, "--arena")
    with reporting(html) as page:
        with changing(model, output, in_place) as file:
            bar = partial(progress_bar, is_wanted=progress)
            before, pieces, report, notes = tiled(file.source, most, bar)
            fits = most is None or report.after.bytes <= most
            content = file.put(pieces, before) if fits else file.withhold(pieces)
        where = _where(file, in_place)
        words = arena_answers.tiled(report, notes, most)
        steps = list(arena_answers.after_tile(path, where if file.path else {}, report, fits))
        if page:
            from padtool._report.html.arena_page import tile_section

            ran = command("tile", path, **where, arena=most)
            page.add(ran, tile_section(report, words), steps)
        new = model_file(model, content, before)
    sizes = BeforeAndAfter(report.before.bytes, report.after.bytes)
    result = Tiled(path, file.path if fits else None, sizes, *report[2:], notes, words, steps, new)
    if not fits:
        problem = f"no tiling fits in {most} bytes; the smallest arena found is {sizes.after}"
        raise ArenaTooSmall(f"{path}: {problem}" if path else problem, result)
    return result
