"""The public functions that show, check, rewrite and compare the padding of single sites.

Whatever needs numpy is imported on first use, so that `padtool --help` does not wait for it.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, TypedDict, Unpack, overload

from padtool._api.opening import PathLike, model_file, reading, reporting
from padtool._api.results import (
    Checked,
    Report,
    Rewritten,
    SitesStay,
    Verdict,
)
from padtool._core.errors import PadtoolError
from padtool._core.parsing import (
    ShapesLike,
    as_shapes,
)
from padtool._io.ledger import guarded
from padtool._proof.records import Criteria
from padtool._report import arena_answers, next_steps, site_answers
from padtool._report.next_steps import NextStep, command
from padtool._report.text import progress_bar
from padtool._targets.catalogue import check_format, find_target
from padtool._targets.records import OtherOperator
from padtool._targets.rules import Target
from padtool._transform.tiles.records import ArenaInfo

if TYPE_CHECKING:
    from onnx import ModelProto

    from padtool._formats import ModelLike, OnnxObject
    from padtool._formats.model import Model
    from padtool._report.html.page import Page
    from padtool._run.feeds import Inputs
    from padtool._verify.steps import VerifyOutcome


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
