"""The public functions, and below them the parts that the command line shares with them.

Whatever needs numpy is imported on first use, so that `padtool --help` does not wait for it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, overload

from padtool._core.lengths import NOTHING, Assumptions
from padtool._core.parsing import ShapesLike, as_shapes
from padtool._io.files import data_path, fingerprint
from padtool._io.ledger import current, guarded
from padtool._io.report_file import ReportFile
from padtool._results import Checked, Report, Rewritten, SitesStay
from padtool._results.model_file import ModelFile
from padtool._targets.catalogue import check_format, find_target
from padtool._targets.records import OtherOperator
from padtool._targets.rules import Target

if TYPE_CHECKING:
    from onnx import ModelProto

    from padtool._formats.model import Model
    from padtool._formats.opening import ModelLike, OnnxObject
    from padtool._io.files import Source
    from padtool._report.html.report import HtmlReport

PathLike = str | os.PathLike[str]


@guarded()
def inspect(model: ModelLike, shapes: ShapesLike = None, *, html: PathLike | None = None) -> Report:
    """Lists every site of a model with its pads resolved.

    `model` is a path, bytes, an `onnx.ModelProto`, an `onnx_ir.Model`, or the `ONNXProgram` that
    `torch.onnx.export` returns. `shapes` maps input names to shapes, for a model with dynamic
    sizes. `html` names a file for a page that draws each site.
    """
    with html_report(html) as page, reading(model, shapes) as (path, _, parsed):
        report = report_of(path, parsed)
        if page:
            page.add_inspection(path, parsed, as_shapes(shapes), report.sizes)
    return report


@overload
def rewrite(
    model: OnnxObject,
    to: str | None = ...,
    shapes: ShapesLike = ...,
    *,
    target: str | Target | None = ...,
    only: str | Sequence[str] | None = ...,
    static: bool = ...,
    strict: bool = ...,
    output: PathLike | None = ...,
    in_place: bool = ...,
    dry_run: bool = ...,
    html: PathLike | None = ...,
    grow_kernels: bool = ...,
    like: ModelLike | None = ...,
) -> Rewritten[ModelProto]: ...
@overload
def rewrite(
    model: PathLike | bytes,
    to: str | None = ...,
    shapes: ShapesLike = ...,
    *,
    target: str | Target | None = ...,
    only: str | Sequence[str] | None = ...,
    static: bool = ...,
    strict: bool = ...,
    output: PathLike | None = ...,
    in_place: bool = ...,
    dry_run: bool = ...,
    html: PathLike | None = ...,
    grow_kernels: bool = ...,
    like: ModelLike | None = ...,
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
    from padtool._formats.opening import naming, path_of
    from padtool._rewrite import steps
    from padtool._rewrite.recipes import recipe_for
    from padtool._rewrite.writing import destination

    path = path_of(model)
    patterns = [only] if isinstance(only, str) else list(only or ())
    found = None if target is None else find_target(target)
    recipe = recipe_for(to, found, like, static, grow_kernels)
    with html_report(html) as page, naming(path):
        file = destination(path, output, in_place)
        request = steps.Request(recipe, as_shapes(shapes), patterns, found, file, strict, dry_run)
        with steps.rewriting(model, request) as outcome:
            if page:
                from padtool._report.html.commands import RewriteCall

                call = RewriteCall(
                    path=path,
                    to=to,
                    target=found,
                    has_original=like is not None,
                    original=None if like is None else path_of(like),
                    shapes=request.shapes,
                    only=patterns,
                    grow_kernels=grow_kernels,
                    static=static,
                    strict=strict,
                    output=file,
                    in_place=in_place,
                    dry_run=dry_run,
                )
                page.add_rewrite(call, outcome)
    result: Rewritten[object] = Rewritten(
        path,
        outcome.output,
        outcome.changed,
        outcome.kept,
        found.name if found else None,
        outcome.judgement.findings,
        outcome.judgement.warnings,
        model_file(model, outcome.content, outcome.before),
    )
    if strict and (refused := steps.refusals(result.kept)):
        first = refused[0]
        problem = f"strict, and {len(refused)} site(s) would stay. {first.name}: {first.reason}"
        raise SitesStay(f"{path}: {problem}" if path else problem, result)
    return result


@guarded()
def check(
    model: ModelLike,
    target: str | Target,
    shapes: ShapesLike = None,
    *,
    html: PathLike | None = None,
) -> Checked:
    """Tells whether a target takes the model's padding. Nothing else about the model is checked."""
    found = find_target(target)
    with html_report(html) as page, checking(model, found, shapes, page) as (checked, _):
        return checked


def model_file(model: ModelLike, content: bytes | Callable[[], bytes], before: Model) -> ModelFile:
    from padtool._formats.opening import is_onnx_object, path_of

    path = path_of(model)
    beside = Path(path).absolute() if path else None
    data = [data_path(beside, name) for name in before.data_files] if beside else []
    proved = {file: fingerprint(file) for file in data}
    return ModelFile(content, is_onnx_object(model), beside, before.data_files, proved, current())


@contextmanager
def reading(
    model: ModelLike, shapes: ShapesLike, assumed: Assumptions = NOTHING, for_target: bool = False
) -> Iterator[tuple[str | None, Source, Model]]:
    """Gives a model's path, if any, its bytes and the parsed model. Errors in the block name it."""
    from padtool._analysis.given_shapes import check_operands_fit
    from padtool._formats.opening import naming, opened, path_of, read

    with naming(path_of(model)), opened(model) as source:
        parsed = read(source, as_shapes(shapes), assumed=assumed)
        check_operands_fit(parsed.analysis, may_be_rewritten=for_target)
        yield path_of(model), source, parsed


@contextmanager
def html_report(
    html: PathLike | None,
    *,
    failures: Sequence[str] = (),
    names: Sequence[str] = (),
) -> Iterator[HtmlReport | None]:
    """Gives None if no page is wanted. The page is written if the block ends without error.

    `failures` is read at the end. `names` are the models and folders as they were typed.
    """
    if html is None:
        yield None
        return
    from padtool._report.html.report import HtmlReport

    with guarded():
        page = HtmlReport(ReportFile(html), names)
        yield page
        page.write(failures)


def report_of(path: str | None, model: Model) -> Report:
    from padtool._analysis.axes.legal import restricted_axes
    from padtool._analysis.drift import drifts
    from padtool._targets.judging import resize_info, site_info

    drift = drifts(model.analysis)
    sites = [site_info(site, drift.get(site)) for site in model.sites]
    others = [OtherOperator(n.name, n.graph.label, n.op_name) for n in model.analysis.other_padding]
    resizes = [resize_info(model.analysis, *each) for each in model.analysis.resizes.items()]
    return Report(
        path, model.format, sites, others, resizes, restricted_axes(model.analysis), model.stream
    )


@contextmanager
def checking(
    model: ModelLike, target: Target, shapes: ShapesLike, page: HtmlReport | None
) -> Iterator[tuple[Checked, Callable[[], bool]]]:
    """Gives the result, and a way to ask inside the block whether a rewrite would help."""
    from padtool._rewrite.advice import judged, left_by_target, target_helps

    with reading(model, shapes, for_target=True) as (path, source, parsed):
        check_format(target, parsed.format)
        judgement = judged(source, as_shapes(shapes), parsed, target)
        if page:
            given = as_shapes(shapes)
            left = left_by_target(source, given, parsed, target) if judgement.findings else {}
            page.add_check(path, parsed, given, target, judgement, left)
        yield (
            Checked(path, target.name, judgement.findings, judgement.warnings),
            partial(target_helps, source, as_shapes(shapes), parsed, target),
        )
