"""Verifies a streamed or a masked model against its original, by running both as users do."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from padtool._core.batches import MASK_KEY
from padtool._core.errors import PadtoolError
from padtool._core.geometry import size_text
from padtool._core.streams import METADATA_KEY
from padtool._core.words import counted, listed
from padtool._formats import read
from padtool._proof.batches import MaskProof
from padtool._proof.comparison import RunFindings
from padtool._proof.records import Criteria, OutputError, Remark
from padtool._proof.streams import StreamProof
from padtool._proof.tolerance import Gap
from padtool._run import feeds
from padtool._run.drive import Runnable
from padtool._run.runtimes import require_runtime, runtime_name
from padtool._verify import pairing
from padtool._verify.subject import Subject, foldable_steps
from padtool._verify.verdict import Findings
from padtool._verify.weights import WeightGaps, namesake_gaps, site_gaps

_MOST_LENGTHS_SHOWN = 8
_Outcome = tuple[Runnable, RunFindings, Sequence[tuple[int, ...]]]
"""The new model in the place where it ran, what that showed, and the lengths that were compared."""


def verify_made(
    subjects: Sequence[Subject], inputs: feeds.Inputs | None, criteria: Criteria, with_runtime: bool
) -> Findings | None:
    """Compares two models in either order, if `stream` or `mask` has made exactly one of them."""
    for key, verify in (METADATA_KEY, _verify_stream), (MASK_KEY, _verify_mask):
        made = [each for each in subjects if each.model.metadata(key)]
        if len(subjects) == 2 and len(made) == 1:
            original = next(each for each in subjects if each is not made[0])
            return verify(original, made[0], inputs, criteria, with_runtime)
    return None


def _verify_stream(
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
    proof = StreamProof(
        whole, in_chunks, stream, progress=streamed.progress, tolerance=criteria.tolerance
    )
    if mismatch := proof.mismatch():
        found.differ("", mismatch)
        return found
    _compare_weights(original, streamed, criteria, found)
    given = None if inputs is None else feeds.given(inputs, original.executor.inputs, {})
    if with_runtime:
        require_runtime(original.model)
    proofs, outcomes = [proof.where_quickest()], []
    if with_runtime and not proofs[0].new.in_runtime:
        proofs.append(proof.placed(in_runtime=True))
    what = f"{streamed.label} in chunks of {stream.chunk} against {original.label} in one run"
    for proof in proofs:
        result = proof.run(given)
        outcomes.append((proof.new, result, [(total,) for total in proof.compared]))
    return _judged(found, what, outcomes, with_runtime)


def _verify_mask(
    original: Subject,
    masked: Subject,
    inputs: feeds.Inputs | None,
    criteria: Criteria,
    with_runtime: bool,
) -> Findings:
    masking, found = masked.model.masking, Findings()
    assert masking
    if criteria.geometry_only:
        raise PadtoolError("--geometry-only does not apply: a masked model pads at each item's end")
    # --shape gives the padded size, and the original runs at each item's own.
    alone = Runnable(original.label, original.source, read(original.source, {}), is_judged=False)
    padded = {tensor.name: size for tensor, size in original.model.analysis.pinned.items()}
    model = read(masked.source, padded) if padded and not masked.shapes else masked.model
    in_batch = Runnable(masked.label, masked.source, model)
    proof = MaskProof(
        alone, in_batch, masking, progress=masked.progress, tolerance=criteria.tolerance
    )
    if mismatch := proof.mismatch():
        found.differ("", mismatch)
        return found
    _compare_weights(original, masked, criteria, found)
    given = None if inputs is None else _given_to_either(inputs, alone, in_batch)
    if with_runtime:
        require_runtime(original.model)
    outcomes = []
    for each in proof.places():
        outcomes.append((each.new, result := each.run(given), each.compared))
        if not result.obstacle and (each.new.in_runtime or not with_runtime):
            break
    what = f"{masked.label} on padded batches against {original.label} on each item alone"
    return _judged(found, what, outcomes, with_runtime)


def _given_to_either(inputs: feeds.Inputs, original: Runnable, masked: Runnable) -> feeds.Feeds:
    """Reads a batch with its lengths, or else the original's input."""
    with suppress(PadtoolError):
        return feeds.given(inputs, masked.executor.inputs, {})
    return feeds.given(inputs, original.executor.inputs, {})


def _judged(
    found: Findings, what: str, outcomes: Sequence[_Outcome], with_runtime: bool
) -> Findings:
    """Adds what the runs have shown, in each place where they were made."""
    obstacles = []
    for made, result, lengths in outcomes:
        place = f"in {runtime_name(made.model)}" if made.in_runtime else "on the reference executor"
        if result.errors:
            at = f", at {_lengths_text(lengths)}" if lengths else ""
            found.checked.append(f"{what}, {place}{at}")
            found.outputs = [OutputError(*entry) for entry in result.errors.items()]
        if problem := result.problem:
            found.differ(problem.name, f"{place}, {problem.message}")
        if obstacle := result.obstacle:
            obstacles.append(Remark(obstacle.name, f"not compared {place}: {obstacle.message}"))
    if found.differences or len(obstacles) < len(outcomes):
        found.unchecked += obstacles
    else:
        advice = "Give --input with a signal like those that the model is made for"
        advice += "" if with_runtime else ", or --runtime if the executor falls short"
        found.undecided += [
            replace(each, message=f"{each.message}. {advice}") for each in obstacles
        ]
    return found


def _compare_weights(original: Subject, made: Subject, criteria: Criteria, found: Findings) -> None:
    """Compares them apart, since a signal need not reach every weight, as behind a threshold."""
    subjects, constants = (original, made), (original.constants, made.constants)
    a, b = ([s for s in each.model.sites if s.kind.startswith("conv")] for each in subjects)
    depths = [pairing.depths(each.model.analysis) for each in subjects]
    pairs = pairing.pair((a, b), depths, constants, [{}, {}], by_name=True)
    # An optimiser may have run on the new model.
    may_be_folded = foldable_steps(made) < foldable_steps(original)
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


def _lengths_text(lengths: Sequence[tuple[int, ...]]) -> str:
    texts = list(map(size_text, sorted(set(lengths))))
    if len(texts) > _MOST_LENGTHS_SHOWN:
        return f"{counted(len(texts), 'length')} from {texts[0]} to {texts[-1]}"
    return f"a length of {listed(texts)}"
