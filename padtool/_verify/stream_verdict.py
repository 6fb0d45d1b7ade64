"""Verifies a streamed model against its original."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from padtool._core.errors import PadtoolError
from padtool._core.streams import METADATA_KEY
from padtool._core.words import counted, listed
from padtool._proof.records import Criteria, OutputError, Remark
from padtool._proof.tolerance import Gap
from padtool._proof.whole_model import StreamProof
from padtool._run import feeds
from padtool._run.drive import Runnable
from padtool._run.runtimes import require_runtime, runtime_name
from padtool._verify import pairing
from padtool._verify.subject import Subject, foldable_steps
from padtool._verify.verdict import Findings
from padtool._verify.weights import WeightGaps, namesake_gaps, site_gaps

_MOST_TOTALS_SHOWN = 8


def streamed_pair(subjects: Sequence[Subject]) -> tuple[Subject, Subject] | None:
    """Gives the original and the streamed one, if exactly one of two is streamed."""
    streamed = [each for each in subjects if each.model.metadata(METADATA_KEY)]
    if len(subjects) != 2 or len(streamed) != 1:
        return None
    return next(each for each in subjects if each is not streamed[0]), streamed[0]


def verify_stream(
    original: Subject,
    streamed: Subject,
    inputs: feeds.Inputs | None,
    criteria: Criteria,
    with_runtime: bool,
) -> Findings:
    stream, found = streamed.model.stream, Findings()
    assert stream
    if criteria.geometry_only:
        raise PadtoolError(
            "--geometry-only does not apply: a streamed model has no pads along time"
        )
    whole, in_chunks = (Runnable(s.label, s.source, s.model) for s in (original, streamed))
    proof = StreamProof(whole, in_chunks, stream, streamed.progress, criteria.tolerance)
    if mismatch := proof.mismatch():
        found.differ("", mismatch)
        return found
    _compare_weights(original, streamed, criteria, found)
    given = None if inputs is None else feeds.given(inputs, original.executor.inputs, {})
    if with_runtime:
        require_runtime(original.model)
    proofs, obstacles = [proof.where_quickest()], []
    if with_runtime and not proofs[0].streamed.in_runtime:
        proofs.append(proof.in_runtime())
    for proof in proofs:
        result, place = proof.run(given), "on the reference executor"
        if proof.streamed.in_runtime:
            place = f"in {runtime_name(streamed.model)}"
        if proof.compared and result.errors:
            found.checked.append(
                f"{streamed.label} in chunks of {stream.chunk} against {original.label} in one "
                f"run, {place}, at {_totals_text(proof.compared)}"
            )
            found.outputs = [OutputError(*entry) for entry in result.errors.items()]
        if problem := result.problem:
            found.differ(problem.name, f"{place}, {problem.message}")
        if obstacle := result.obstacle:
            obstacles.append(Remark(obstacle.name, f"not compared {place}: {obstacle.message}"))
    if found.differences or len(obstacles) < len(proofs):
        found.unchecked += obstacles
    else:
        advice = "Give --input with a signal like those that the model is made for"
        advice += "" if with_runtime else ", or --runtime if the executor falls short"
        found.undecided += [
            replace(each, message=f"{each.message}. {advice}") for each in obstacles
        ]
    return found


def _compare_weights(
    original: Subject, streamed: Subject, criteria: Criteria, found: Findings
) -> None:
    """Compares them apart, since a signal need not reach every weight, as behind a threshold."""
    subjects, constants = (original, streamed), (original.constants, streamed.constants)
    a, b = ([s for s in each.model.sites if s.kind.startswith("conv")] for each in subjects)
    depths = [pairing.depths(each.model.analysis) for each in subjects]
    pairs = pairing.pair((a, b), depths, constants, [{}, {}], by_name=True)
    # An optimiser may have run on the streamed model.
    may_be_folded = foldable_steps(streamed) < foldable_steps(original)
    gaps: list[tuple[str, str, Gap]] = []
    for one, other in pairs.items():
        if isinstance(both := site_gaps(constants, one, other), WeightGaps):
            gaps.append(
                (one.name, "its weight tensor", both.unscaled if may_be_folded else both.weights)
            )
            gaps += [] if may_be_folded else [(one.name, "its bias", both.bias)]
    if not may_be_folded:
        stored = namesake_gaps(constants, [*pairs, *pairs.values()])
        gaps += [(name, "this stored tensor", gap) for name, gap in stored.items()]
    for name, what, gap in gaps:
        if not gap.is_within(criteria.tolerance):
            found.differ(name, f"{what} {gap}")
    if gaps:
        found.checked.append(f"The weights: {'different' if found.differences else 'equal'}")


def _totals_text(totals: list[int]) -> str:
    if len(totals) > _MOST_TOTALS_SHOWN:
        return f"{counted(len(totals), 'length')} from {min(totals)} to {max(totals)}"
    return f"a length of {listed([str(total) for total in sorted(totals)])}"
