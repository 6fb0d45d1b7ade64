"""inspect, rewrite, verify and run. What needs numpy is imported on first use."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from padtool._errors import PadtoolError
from padtool._files import Source, open_source, staging
from padtool._opening import is_proto, naming, opened, path_of, read
from padtool._parse import ShapesLike, as_shapes
from padtool._plan import NOT_SELECTED, Plan, plan_explicit
from padtool._results import Kept, Report, Rewritten, SitesStay, Verdict, change_of, site_info
from padtool._sites import Model, Piece, Shapes

if TYPE_CHECKING:
    from padtool._feeds import Inputs
    from padtool._opening import ModelLike
    from padtool.ops._arguments import Array

FORMS = ("explicit",)


def inspect(model: ModelLike, shapes: ShapesLike = None) -> Report:
    """Lists every site of a model with its pads resolved.

    `model` is a path, bytes or an `onnx.ModelProto`. `shapes` maps input names to shapes, for a
    model with dynamic sizes.
    """
    with naming(path_of(model)), opened(model) as source:
        parsed = read(source, as_shapes(shapes))
        plan = plan_explicit(parsed.sites, parsed.abilities, only=(), static=False)
        sites = [site_info(site) for site in parsed.sites]
    staying = [reason for _, reason in plan.kept]
    return Report(path_of(model), parsed.format, sites, len(plan.edits), staying)


def rewrite(
    model: ModelLike,
    to: str = "explicit",
    shapes: ShapesLike = None,
    *,
    only: str | Sequence[str] | None = None,
    static: bool = False,
    strict: bool = False,
    output: str | os.PathLike[str] | None = None,
    in_place: bool = False,
    dry_run: bool = False,
) -> Rewritten:
    """Rewrites a model's padding into the form `to`, and proves that it computes the same.

    `shapes` also fixes those input shapes in the result. `only` selects sites by name or glob.
    `static` keeps a site rather than compute its pads at run time, and `strict` raises if a
    selected site stays. No file is written without `output` or `in_place`, or with `dry_run`.
    """
    path = path_of(model)
    with naming(path), ExitStack() as stack:
        if to not in FORMS:
            raise PadtoolError(f"unknown form {to!r}: padtool rewrites to {', '.join(FORMS)}")
        target = _target(path, output, in_place)
        pins = as_shapes(shapes)
        # Entered first and so left last: the input is closed before the output replaces it.
        stage = stack.enter_context(staging(Path(target))) if target and not dry_run else None
        source = stack.enter_context(opened(model))
        patterns = [only] if isinstance(only, str) else list(only or ())
        before, plan = _plan(source, pins, patterns, static)
        refused = [(s, why) for s, why in plan.kept if strict and why is not NOT_SELECTED]
        whole: list[Piece] = [range(len(source.data))]
        pieces = before.write(plan.edits) if plan.edits or pins else whole
        content: bytes | Path
        if not stage or not target or refused:
            content, target = source.joined(pieces), None
            written = Source(content)
        elif in_place and pieces == whole:
            content, written = Path(target).absolute(), source
        else:
            content = Path(target).absolute()
            written = stack.enter_context(open_source(stage.write(source.blocks(pieces))))
            if source.path:
                stage.bring_data(source.path, before.data_files)
        if plan.edits or pieces != whole:
            from padtool._proof import prove

            prove(before, written.data, source.path, plan.edits)
    result = Rewritten(
        path,
        target,
        [change_of(edit) for edit in plan.edits],
        [Kept(site.name, why.code, why.message) for site, why in plan.kept],
        content,
        is_proto(model),
        source.path and source.path.absolute(),
        tuple(before.data_files),
    )
    if refused:
        site, why = refused[0]
        problem = f"strict, and {len(refused)} site(s) would stay. {site.name}: {why.message}"
        raise SitesStay(f"{path}: {problem}" if path else problem, result)
    return result


def verify(
    a: ModelLike,
    b: ModelLike | None = None,
    shapes: ShapesLike = None,
    inputs: Inputs | None = None,
    *,
    runtime: bool = False,
) -> Verdict:
    """Compares two models, in geometry, weights and outputs; or validates one.

    Both run on the reference executor, on `inputs` or else on seeded noise. With `runtime`, each
    site is also checked against onnxruntime or LiteRT.
    """
    from padtool._verify import start

    return start.verify(
        lambda title, steps: nullcontext(lambda: None), a, b, shapes, inputs, runtime
    )


def run(model: ModelLike, inputs: Inputs) -> dict[str, Array]:
    """Runs a whole model on the reference executor, and returns its outputs by name.

    `inputs` maps names to arrays, or is the path of an .npz file that does.
    """
    from padtool import _feeds
    from padtool._runs import Trace

    with naming(path_of(model)), opened(model) as source:
        executor, trace = read(source, {}).executor(), Trace()
        executor.run(_feeds.given(inputs, executor.inputs, {}), trace)
        missing = [port.name for port in executor.outputs if port.name not in trace.outputs]
        if missing and trace.stop:
            raise PadtoolError(f"at {trace.stop.name}, {trace.stop.message}")
        if missing:
            raise PadtoolError(f"nothing produces the output {missing[0]!r}")
    return trace.outputs


def _target(path: str | None, output: str | os.PathLike[str] | None, in_place: bool) -> str | None:
    if in_place:
        if output is not None or path is None:
            raise PadtoolError("in_place needs a model given as a path, and no output")
        return path
    if output is None:
        return None
    if not isinstance(output, str | os.PathLike) or not os.fspath(output):
        raise PadtoolError(f"the output must be a file name, not {output!r}")
    if os.fspath(output).endswith(("/", os.sep)):
        raise PadtoolError(f"cannot write {output}: it is a folder; name a file")
    if path and os.path.exists(path) and os.path.exists(output) and os.path.samefile(path, output):
        raise PadtoolError("the output is the input; use --in-place to replace it")
    return os.fspath(output)


def _plan(source: Source, shapes: Shapes, only: Sequence[str], static: bool) -> tuple[Model, Plan]:
    """A site that stays may give another size in some runtime, so no later edit relies on it."""
    unsettled: frozenset[Hashable] = frozenset()
    while True:
        model = read(source, shapes, unsettled)
        plan = plan_explicit(model.sites, model.abilities, only, static)
        found = {site.key for site, _ in plan.kept if site.size_in_dispute}
        if found <= unsettled:
            return model, plan
        unsettled |= found
