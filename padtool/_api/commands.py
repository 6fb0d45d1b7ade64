"""The public functions. The command line calls them too, and adds nothing but text.

Whatever needs numpy is imported on first use, so that `padtool --help` does not wait for it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack, overload

from padtool._api.results import (
    Checked,
    FieldReport,
    Fitted,
    ModelFile,
    Report,
    Rewritten,
    SitesStay,
    Streamed,
    Verdict,
)
from padtool._core.errors import PadtoolError
from padtool._core.geometry import integers
from padtool._core.lengths import LONG_INPUTS, NOTHING, Assumptions
from padtool._core.limits import LARGEST_TABLE
from padtool._core.parsing import (
    LARGEST_LENGTH,
    AxesLike,
    ShapesLike,
    as_axes,
    as_shapes,
    shape_words,
)
from padtool._core.streams import Front
from padtool._core.words import listed
from padtool._io.files import data_path, fingerprint
from padtool._io.ledger import current, guarded
from padtool._io.staging import staging
from padtool._proof.records import Criteria
from padtool._report import arena_answers, next_steps, site_answers
from padtool._report.next_steps import NextStep, command
from padtool._report.text import progress_bar
from padtool._targets.catalogue import check_format, find_target
from padtool._targets.records import OtherOperator
from padtool._targets.rules import Target
from padtool._transform.fit_records import FIT_MODES
from padtool._transform.tiles.records import ArenaInfo

if TYPE_CHECKING:
    from onnx import ModelProto

    from padtool._formats import ModelLike, OnnxObject
    from padtool._formats.model import Model
    from padtool._io.files import Source
    from padtool._report.html.page import Page
    from padtool._run.feeds import Inputs
    from padtool._verify.steps import VerifyOutcome

PathLike = str | os.PathLike[str]


@contextmanager
def reporting(
    html: PathLike | None, names: Sequence[str] = (), failures: Sequence[str] = ()
) -> Iterator[Page | None]:
    """Guards a command's inputs. Gives its page, if any, and writes that unless the block fails.

    `names` are several models and folders as they were typed. `failures` is read at the end.
    """
    with guarded():
        if html is None:
            yield None
            return
        from padtool._report.html.page import Page

        page = Page(html, names)
        yield page
        page.write(failures)


@contextmanager
def reading(
    model: ModelLike, shapes: ShapesLike, assumed: Assumptions = NOTHING, for_target: bool = False
) -> Iterator[tuple[str | None, Source, Model]]:
    """Gives a model's path, if any, its bytes and the parsed model. Errors in the block name it."""
    from padtool._analysis.input_shapes import check_operands_fit
    from padtool._formats import naming, opened, path_of, read

    with naming(path_of(model)), opened(model) as source:
        parsed = read(source, as_shapes(shapes), assumed=assumed)
        check_operands_fit(parsed.analysis, may_be_rewritten=for_target)
        yield path_of(model), source, parsed


def model_file(model: ModelLike, content: bytes | Callable[[], bytes], before: Model) -> ModelFile:
    from padtool._formats import is_onnx_object, path_of

    path = path_of(model)
    beside = Path(path).absolute() if path else None
    data = [data_path(beside, name) for name in before.data_files] if beside else []
    proved = {file: fingerprint(file) for file in data}
    return ModelFile(content, is_onnx_object(model), beside, before.data_files, proved, current())


def inspect(model: ModelLike, shapes: ShapesLike = None, *, html: PathLike | None = None) -> Report:
    """Lists every site of a model with its pads resolved.

    `model` is a path, bytes, an `onnx.ModelProto`, an `onnx_ir.Model`, or the `ONNXProgram` that
    `torch.onnx.export` returns. `shapes` maps input names to shapes, for a model with dynamic
    sizes. `html` names a file for a page that draws each site.
    """
    with reporting(html) as page:
        return inspect_with_steps(model, page, shapes, wants_steps=False)[0]


def inspect_with_steps(
    model: ModelLike, page: Page | None, shapes: ShapesLike, wants_steps: bool
) -> tuple[Report, list[NextStep]]:
    """Inspects one model, of which a page may hold several. The next steps cost a plan."""
    from padtool._analysis.drift import drifts
    from padtool._analysis.survey import restricted_axes
    from padtool._rewrite.advice import forecast
    from padtool._targets.judging import resize_info, site_info

    with reading(model, shapes) as (path, source, parsed):
        analysis, drift, given = parsed.analysis, drifts(parsed.analysis), as_shapes(shapes)
        sites = [site_info(site, drift.get(site)) for site in parsed.sites]
        others = [OtherOperator(n.name, n.graph.label, n.op_name) for n in analysis.other_padding]
        resizes = [resize_info(analysis, node, op) for node, op in analysis.resizes.items()]
        sizes = restricted_axes(analysis)
        made, arena = (parsed.stream, parsed.masking), _arena_of(parsed)
        report = Report(path, parsed.format, sites, others, resizes, sizes, *made, arena)
        if not (page or wants_steps):
            return report, []
        from padtool._transform.advice import Suitable, suitable

        rewrites = forecast(source, given, parsed)
        changes = suitable(source, parsed) if path and not given else Suitable()
        steps = list(next_steps.after_inspect(path, parsed, given, bool(sizes), rewrites, changes))
        if path and arena:
            from padtool._transform.tiles.survey import arena_advice

            steps += arena_answers.after_inspect(path, arena_advice(source, parsed, arena))
        if page:
            from padtool._report.html.site_pages import inspect_section

            ran = command("inspect", *(page.names or [path or "MODEL"]), shape=given)
            page.add(ran, inspect_section(path, parsed, report._overview(sites=[]).cards), steps)
    return report, steps


def _arena_of(model: Model) -> ArenaInfo | None:
    if model.format != "tflite":
        return None
    from padtool._transform.tiles.survey import arena_info, why_no_arena

    return None if why_no_arena(model) else arena_info(model)


def check(
    model: ModelLike,
    target: str | Target,
    shapes: ShapesLike = None,
    *,
    html: PathLike | None = None,
) -> Checked:
    """Tells whether a target takes the model's padding. Nothing else about the model is checked."""
    found = find_target(target)
    with reporting(html) as page:
        return check_with_steps(model, page, found, shapes, wants_steps=False)[0]


def check_with_steps(
    model: ModelLike, page: Page | None, target: Target, shapes: ShapesLike, wants_steps: bool
) -> tuple[Checked, list[NextStep]]:
    """Checks one model, of which a page may hold several. The next steps cost a trial rewrite."""
    from padtool._rewrite.advice import judged, left_by_target

    with reading(model, shapes, for_target=True) as (path, source, parsed):
        check_format(target, parsed.format)
        given = as_shapes(shapes)
        judgement = judged(source, given, parsed, target)
        checked = Checked(path, target.name, judgement.findings, judgement.warnings)
        if not (page or wants_steps):
            return checked, []
        left = {} if checked.ok else left_by_target(source, given, parsed, target)
        remaining = sum(map(len, left.values()))
        steps = next_steps.after_check(path, target, given, checked.findings, remaining)
        if page:
            from padtool._report.html.site_pages import check_section

            models = page.names or [path or "MODEL"]
            ran = command("check", *models, target=target.name, shape=given)
            page.add(ran, check_section(path, parsed, target, judgement, left), steps)
    return checked, steps


class _RewriteOptions(TypedDict, total=False):
    target: str | Target | None
    only: str | Sequence[str] | None
    static: bool
    strict: bool
    output: PathLike | None
    in_place: bool
    dry_run: bool
    html: PathLike | None
    grow_kernels: bool
    like: ModelLike | None


@overload
def rewrite(
    model: OnnxObject, to: str | None = ..., shapes: ShapesLike = ..., **_: Unpack[_RewriteOptions]
) -> Rewritten[ModelProto]: ...
@overload
def rewrite(
    model: PathLike | bytes,
    to: str | None = ...,
    shapes: ShapesLike = ...,
    **_: Unpack[_RewriteOptions],
) -> Rewritten[bytes]: ...
@guarded()
def rewrite(
    model: ModelLike,
    to: str | None = None,
    shapes: ShapesLike = None,
    *,
    target: str | Target | None = None,
    only: str | Sequence[str] | None = None,
    static: bool = False,
    strict: bool = False,
    output: PathLike | None = None,
    in_place: bool = False,
    dry_run: bool = False,
    html: PathLike | None = None,
    grow_kernels: bool = False,
    like: ModelLike | None = None,
) -> Rewritten[object]:
    """Rewrites a model's padding into the form `to`, and proves that it computes the same.

    `to` is explicit (the default), same, folded, split, symmetric, constant or concat. With a
    `target` instead, each site that breaks one of its rules gets the cheapest form that does not.
    With `like` instead, the model is a faulty port, and gets the padding of that original.
    `grow_kernels` allows rows of zero weights where they let SAME replace a Pad.
    `shapes` also fixes those input shapes in the result. `only` selects sites by name or glob.
    `static` keeps a site rather than compute its pads at run time, and `strict` raises if a
    selected site stays. No file is written without `output` or `in_place`, or with `dry_run`.
    """
    from padtool._formats import naming, path_of
    from padtool._rewrite import driver
    from padtool._rewrite.driver import recipe_for
    from padtool._rewrite.output import destination

    path = path_of(model)
    patterns = [only] if isinstance(only, str) else list(only or ())
    found = None if target is None else find_target(target)
    name = found.name if found else None
    recipe = recipe_for(to, found, like, static, grow_kernels)
    with reporting(html) as page, naming(path):
        file, given = destination(path, output, in_place), as_shapes(shapes)
        request = driver.RewriteRequest(recipe, given, patterns, found, file, strict, dry_run)
        with driver.rewriting(model, request) as outcome:
            if page:
                from padtool._report.html.site_pages import rewrite_section

                original = path if like is None else path_of(like)
                flags = {
                    "to": to,
                    "target": name,
                    "like": None if like is None else original or "ORIGINAL",
                    "shape": given,
                    "only": patterns,
                    "grow_kernels": bool(grow_kernels),
                    "static": bool(static),
                    "output": None if in_place else file,
                    "in_place": bool(in_place),
                    "strict": bool(strict),
                    "dry_run": bool(dry_run) or not file,
                }
                page.add(
                    command("rewrite", path, **flags),
                    rewrite_section(path, outcome, found),
                    next_steps.after_rewrite(path, original, found, flags, outcome),
                )
    new = model_file(model, outcome.content, outcome.before)
    findings, warnings = outcome.judgement.findings, outcome.judgement.warnings
    result: Rewritten[object] = Rewritten(
        path, outcome.output, outcome.changed, outcome.kept, name, findings, warnings, new
    )
    if strict and (refused := driver.refusals(result.kept)):
        first = refused[0]
        problem = f"strict, and {len(refused)} site(s) would stay. {first.name}: {first.reason}"
        raise SitesStay(f"{path}: {problem}" if path else problem, result)
    return result


def verify(
    a: ModelLike,
    b: ModelLike | None = None,
    shapes: ShapesLike = None,
    inputs: Inputs | None = None,
    *,
    runtime: bool = False,
    geometry_only: bool = False,
    tolerance: float | None = None,
    html: PathLike | None = None,
    progress: bool = False,
) -> Verdict:
    """Compares two models, in geometry, weights and outputs; or validates one.

    Both run on the reference executor, on `inputs` or else on seeded noise. With `runtime`, each
    site is also checked against onnxruntime or LiteRT. `geometry_only` judges pads, windows, fills
    and Resizes alone. `tolerance` is a share of a tensor's scale, for weights and outputs.
    `progress` shows a bar if stderr is a terminal.
    """
    from padtool._verify.steps import verifying

    criteria, given = Criteria(geometry_only, tolerance), as_shapes(shapes)
    bar = partial(progress_bar, is_wanted=progress)
    file = os.fspath(inputs) if isinstance(inputs, str | os.PathLike) else None
    with reporting(html) as page, verifying(a, b, given, inputs, criteria, runtime, bar) as outcome:
        found, words = outcome.findings, site_answers.verified(outcome.findings, is_alone=b is None)
        is_repairable = page is not None and _is_repairable(outcome, given)
        steps = list(next_steps.after_verify(outcome, given, file, is_repairable))
        if page:
            from padtool._report.html.site_pages import verify_section

            paths = [path or letter for path, letter in zip(outcome.paths, "AB", strict=False)]
            flags = {"shape": given, "input": file, **vars(criteria), "runtime": bool(runtime)}
            page.add(command("verify", *paths, **flags), verify_section(outcome, words), steps)
    return Verdict(
        differences=found.differences,
        unchecked=found.undecided + found.unchecked,
        checked=found.checked,
        outputs=found.outputs,
        compared=found.compared,
        shapes=dict(outcome.shapes),
        suggestions=[" ".join(each.flags) for each in found.suggestions],
        answer=found.answer,
        _words=words,
        _steps=steps,
    )


def _is_repairable(outcome: VerifyOutcome, shapes: ShapesLike) -> bool:
    """Tries `rewrite B --like A`, so that a page suggests it only where it works."""
    original, port = (*outcome.paths, None)[:2]
    if not (original and port and outcome.findings.differences) or outcome.findings.suggestions:
        return False
    try:
        return bool(rewrite(port, shapes=shapes, like=original, dry_run=True).changed)
    except PadtoolError:
        return False


def field(
    model: ModelLike, shapes: ShapesLike = None, *, html: PathLike | None = None
) -> FieldReport:
    """Tells what a model sees along each axis: its receptive field, halo and the sizes that work.

    It runs no data. `report.tiles` cuts a large input into tiles that leave no seam.
    """
    from padtool._analysis.fields import details
    from padtool._analysis.survey import Survey
    from padtool._transform.fit_plan import shapes_for_fit

    given = as_shapes(shapes)
    with reporting(html) as page, reading(model, given, assumed=LONG_INPUTS) as (path, _, parsed):
        survey = Survey(parsed.analysis)
        survey.check_ranks()
        axes, fit = details(survey), shapes_for_fit(parsed, survey)
        ports = len(survey.inputs), len(survey.graph.outputs)
        steps = list(next_steps.after_field(path, axes, given, fit, ports))
        if page:
            from padtool._report.html.axis_pages import field_section

            page.add(command("field", path, shape=given), field_section(axes), steps)
    return FieldReport(path, [axis.figures for axis in axes], axes, ports, steps)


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
    from padtool._formats import naming, path_of
    from padtool._rewrite.output import destination, writing
    from padtool._transform.pipeline import fitted

    if not (known := next((each for each in FIT_MODES if each == str(mode).lower()), None)):
        raise PadtoolError(f"unknown mode {mode!r}: use {listed(FIT_MODES, 'or')}")
    path, given, step = path_of(model), as_shapes(shapes), _as_multiple(multiple)
    multiple = step if step > 1 else None
    with reporting(html) as page:
        with naming(path), writing(model, destination(path, output, in_place)) as file:
            before, pieces, axes, notes = fitted(file.source, given, known, step)
            content = file.put(pieces, before)
        if page:
            from padtool._report.html.axis_pages import fit_section

            where = {"in_place": True} if in_place else {"output": file.path or "OUT"}
            ran = command("fit", path, **where, mode=known, multiple=multiple, shape=given)
            section = fit_section(axes, known, notes, has_multiple=multiple is not None)
            page.add(ran, section, next_steps.after_fit(file.path))
        new = model_file(model, content, before)
        return Fitted(path, file.path, known, multiple, axes, notes, new)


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
                "axis": [f"{name}={at}".lstrip("=") for name, at in axes.items()],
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
