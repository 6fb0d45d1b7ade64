"""The public functions that run models: `verify` and `run`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from padtool._api import PathLike, html_report, rewrite
from padtool._core.errors import PadtoolError
from padtool._core.parsing import ShapesLike, as_shapes
from padtool._io.ledger import guarded
from padtool._results.verdict import Verdict
from padtool._verify.criteria import Criteria

if TYPE_CHECKING:
    from padtool._formats.opening import ModelLike
    from padtool._io.files import Source
    from padtool._run.feeds import Inputs
    from padtool._verify.findings import VerifyOutcome
    from padtool._verify.subject import Progress
    from padtool.ops._arguments import Array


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
) -> Verdict:
    """Compares two models, in geometry, weights and outputs; or validates one.

    Both run on the reference executor, on `inputs` or else on seeded noise. With `runtime`, each
    site is also checked against onnxruntime or LiteRT. `geometry_only` judges pads, windows, fills
    and Resizes alone. `tolerance` is a share of a tensor's scale, for weights and outputs.
    """
    from padtool._verify.subject import no_progress

    criteria = Criteria(geometry_only, tolerance)
    return verdict_of(a, b, shapes, inputs, criteria, runtime, html, no_progress)


def run(model: ModelLike, inputs: Inputs) -> dict[str, Array]:
    """Runs a whole model on the reference executor, and returns its outputs by name.

    `inputs` maps names to arrays, or is the path of an .npz file that does.
    """
    from padtool._formats.opening import naming, opened, path_of

    with naming(path_of(model)), opened(model) as source:
        return _outputs(source, inputs)


def _outputs(source: Source, inputs: Inputs) -> dict[str, Array]:
    """A call of its own, so that the weights are garbage by the time the model is closed."""
    from padtool._formats.opening import read
    from padtool._run import feeds as _feeds
    from padtool._run.choice import executor_for
    from padtool._run.runs import Trace

    executor, trace = executor_for(read(source, {})), Trace(has_users_input=True)
    executor.run(_feeds.given(inputs, executor.inputs, {}), trace)
    missing = [port.name for port in executor.outputs if port.name not in trace.outputs]
    if missing and trace.stop:
        raise PadtoolError(f"at {trace.stop.name}, {trace.stop.message}")
    if missing:
        raise PadtoolError(f"nothing produces the output {missing[0]!r}")
    return trace.outputs


@guarded()
def verdict_of(
    a: ModelLike,
    b: ModelLike | None,
    shapes: ShapesLike,
    inputs: Inputs | None,
    criteria: Criteria,
    runtime: bool,
    html: PathLike | None,
    progress: Progress,
) -> Verdict:
    from padtool._verify.steps import verifying

    fixed = as_shapes(shapes)
    with (
        html_report(html) as page,
        verifying(a, b, fixed, inputs, criteria, runtime, progress) as outcome,
    ):
        if page:
            from padtool._report.html.commands import VerifyCall

            file = os.fspath(inputs) if isinstance(inputs, str | os.PathLike) else None
            call = VerifyCall(fixed, file, criteria, runtime)
            page.add_verification(call, outcome, _is_repairable(outcome, fixed))
    found = outcome.findings
    return Verdict(
        found.differences,
        found.undecided + found.unchecked,
        found.checked,
        found.outputs,
        found.compared,
        dict(outcome.shapes),
        [" ".join(each.flags) for each in found.suggestions],
        found.answer,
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
