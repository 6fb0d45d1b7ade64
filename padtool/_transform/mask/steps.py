"""The steps of `mask`: plan, write, read back and prove."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from padtool._analysis.survey import check_runs
from padtool._core.batches import MASK_KEY, Masking, ZeroPadding, mask_metadata
from padtool._core.errors import PadtoolError
from padtool._core.lengths import LONG_INPUTS
from padtool._core.notes import Note
from padtool._core.parsing import Shapes
from padtool._core.streams import METADATA_KEY
from padtool._formats import read
from padtool._io.files import Source
from padtool._proof.batch_samples import Sampler
from padtool._proof.batches import MaskProof
from padtool._proof.records import Progress
from padtool._run.drive import Runnable
from padtool._run.runtimes import has_runtime
from padtool._transform.mask.plan import plan_mask
from padtool._transform.pipeline import (
    Transformed,
    failed_proof,
    notes_on,
    proved,
    unproved,
    wording_refusals,
)


class MaskOutcome(NamedTuple):
    masking: Masking
    zero_padding: ZeroPadding
    items: int
    """How many the proof has compared."""


def masked(
    source: Source, axes: Sequence[tuple[str, int]], shapes: Shapes, progress: Progress
) -> Transformed[MaskOutcome]:
    model = read(source, {}, assumed=LONG_INPUTS)
    if model.metadata(MASK_KEY) is not None:
        raise PadtoolError("this model is masked already; give its original")
    if model.metadata(METADATA_KEY) is not None:
        raise PadtoolError("this model is streamed, and takes whole chunks; mask its original")
    with wording_refusals("mask"):
        patch, masking = plan_mask(model, axes, shapes)
    original = Runnable("the original", source, model)
    sampler = Sampler(original, masking)
    masking = replace(masking, sizes=sampler.known_sizes())
    patch = replace(patch, metadata={**patch.metadata, **mask_metadata(masking)})
    outcomes: list[MaskOutcome] = []

    def prove(original: Runnable, new: Runnable) -> None:
        if new.model.masking != masking:
            raise failed_proof("the metadata does not read back")
        proof = MaskProof(original, new, masking, sampler, progress=progress)
        if mismatch := proof.mismatch():
            raise failed_proof(mismatch)
        passed = _passed(proof)
        assert passed.zero_padding
        outcomes.append(MaskOutcome(masking, passed.zero_padding, len(passed.compared)))

    pieces = proved(source, model, patch, "the masked model", prove)
    notes = notes_on(model, patch, "is masked")
    if not shapes and (batch := (original.inputs[masking.inputs[0].name].size or (None,))[0]):
        message = (
            f"The original fixes the batch at {batch}, and so does the new model. For other "
            "batches, first free that axis with `padtool reshape`."
        )
        notes.append(Note("fixed_batch", message))
    return Transformed(model, pieces, outcomes[0], notes)


def _passed(proof: MaskProof) -> MaskProof:
    """Runs the proof, and gives it as it has passed.

    The real runtime comes first, since the executor would run a file that it refuses to load.
    """
    model, obstacles = proof.original.model, []
    for each in proof.places(prefers_runtime=True):
        found = each.run(tries_zeros=True)
        if found.problem:
            check_runs(model.analysis.view)
            raise failed_proof(found.problem.message)
        if not found.obstacle:
            return each
        obstacles.append(found.obstacle.message)
    if not has_runtime(model):
        obstacles.append("with the extra padtool[runtimes], the real runtime is tried too")
    raise unproved("; ".join(dict.fromkeys(obstacles)))
