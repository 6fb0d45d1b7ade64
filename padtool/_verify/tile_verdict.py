"""Verifies a model with tiles inside against its original.

Its convolutions have no single counterparts, so cells are compared in their place. A difference is
looked for at the joined tensors too, since class scores hide a shifted row.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from padtool._core.words import counted
from padtool._graph.values import Array
from padtool._proof.fingerprints import TILE_KEY, TileProof
from padtool._proof.records import Criteria, OutputError, Remark
from padtool._proof.tolerance import result_gap
from padtool._run.feeds import Feeds, Inputs, NoFeeds, Variation, input_text
from padtool._run.runtimes import RuntimeFailed, require_runtime, run_in_runtime, runtime_name
from padtool._run.trace import Trace
from padtool._verify.subject import Subject
from padtool._verify.verdict import Findings

_VARIATIONS = Variation(), Variation(data="pixel-sized")
_KERNEL_SLACK = 10
"""A runtime picks its float kernels by the size of a tensor, and they round differently."""


def verify_tiled(
    subjects: Sequence[Subject], inputs: Inputs | None, criteria: Criteria, with_runtime: bool
) -> Findings | None:
    """Compares two TFLite models, if `tile` has made one of them or both."""
    keys = [each.model.metadata(TILE_KEY) for each in subjects if each.model.format == "tflite"]
    if len(keys) < 2 or not any(keys):
        return None
    (a, b), found = subjects, Findings()
    proof = TileProof(a.model, b.model)
    found.compared = len(a.model.sites)
    if with_runtime:
        require_runtime(a.model)
    problem = proof.problem
    if not problem:
        joined = counted(len(proof.joined), "joined tensor")
        found.checked.append(
            f"Each cell of {joined} and of the outputs: the same operators and weights, "
            "on the same cells"
        )
    if not criteria.geometry_only:
        try:
            _compare_runs(a, b, proof, inputs, criteria.tolerance, with_runtime, found)
        except NoFeeds as error:
            found.skip("", f"the models were not run: {error}")
    if problem and found.differences:
        found.differences.insert(0, problem)
    elif problem and keys[0] == keys[1]:
        # One is a rewrite of the other, so their sites can be paired.
        return None
    elif problem:
        advice = "Give --input with arrays on which that counts, or compare the untiled models"
        found.undecided.append(
            Remark(problem.name, f"{problem.message}, and no run showed it. {advice}")
        )
    elif proof.unread and not found.differences:
        advice = "its numbers are not in the file. Export the model with its weights inside"
        found.undecided.append(Remark(proof.unread[0].name, advice))
    return found


def _compare_runs(
    a: Subject,
    b: Subject,
    proof: TileProof,
    inputs: Inputs | None,
    tolerance: float | None,
    with_runtime: bool,
    found: Findings,
) -> None:
    """Runs both once, or on several kinds of noise for as long as a difference is expected."""
    watched = [
        {t for t in each.executor.main.tensors.values() if t.name in proof.joined}
        for each in (a, b)
    ]
    for variation in _VARIATIONS if proof.problem and inputs is None else _VARIATIONS[:1]:
        feeds, first = a.first_run(inputs, variation, {}, watched[0])
        ports = zip(a.executor.inputs, b.executor.inputs, strict=False)
        renamed = {theirs.name: feeds[ours.name] for ours, theirs in ports if ours.name in feeds}
        second = b.run(renamed, Trace(records=True, watched=watched[1]))
        is_shared = bool(first.stop and second.stop)
        for subject, trace in (a, first), (b, second):
            found.note_stop(subject.label, trace.stop, is_guessed=False, is_shared=is_shared)
        ours, theirs = [
            {t.name: x for t, x in each.values.items()} | each.outputs for each in (first, second)
        ]
        errors = dict(_errors(ours, theirs, tolerance, bool(proof.problem), "", found))
        found.outputs = [
            OutputError(name, errors[name]) for name in first.outputs if name in errors
        ]
        if errors:
            tensors = counted(len(errors), "tensor")
            found.checked.append(
                f"{tensors}, joined or output, on {input_text(feeds, inputs is not None)}"
            )
        if found.differences:
            return
    if with_runtime:
        _compare_in_runtime(a, b, [feeds, renamed], tolerance, found)


def _compare_in_runtime(
    a: Subject, b: Subject, feeds: Sequence[Feeds], tolerance: float | None, found: Findings
) -> None:
    runtime, results = runtime_name(a.model), []
    for subject, own in zip((a, b), feeds, strict=True):
        try:
            results.append(run_in_runtime(subject.source, subject.model, [own]).outputs[0])
        except RuntimeFailed as error:
            report = found.differ if results else found.skip
            report("", f"{runtime} does not run {subject.label}: {error}")
            return
    errors = dict(_errors(results[0], results[1], tolerance, True, f" in {runtime}", found))
    found.checked.append(f"{counted(len(errors), 'output')} in {runtime}")


def _errors(
    ours: dict[str, Array],
    theirs: dict[str, Array],
    tolerance: float | None,
    is_judged: bool,
    where: str,
    found: Findings,
) -> Iterator[tuple[str, float | None]]:
    """Measures each tensor of both. Floats whose cells are proved differ by rounding alone."""
    for name in (each for each in ours if each in theirs):
        if ours[name].shape != theirs[name].shape:
            found.differ(name, f"it has another shape{where}")
            yield name, None
            continue
        gap = result_gap(ours[name], theirs[name], _KERNEL_SLACK)
        if is_judged and not gap.is_within(tolerance):
            found.differ(name, f"it {gap}{where}")
        yield name, gap.error
