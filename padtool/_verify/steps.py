"""The steps of a verification: open the models, and run the checks that were asked for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from padtool._analysis.given_shapes import check_operands_fit
from padtool._analysis.sites import PadSite
from padtool._core.errors import PadtoolError
from padtool._core.parsing import Shapes
from padtool._formats.model import Model
from padtool._formats.opening import naming, opened, path_of, read
from padtool._io.files import Source
from padtool._run.feeds import Inputs
from padtool._verify import compare, geometry, runtime, validate
from padtool._verify.criteria import Criteria
from padtool._verify.findings import VerifyOutcome
from padtool._verify.judge import judged
from padtool._verify.stream_verdict import streamed_pair, verify_stream
from padtool._verify.subject import Progress, Subject

if TYPE_CHECKING:
    from padtool._formats.opening import ModelLike


@contextmanager
def verifying(
    a: ModelLike,
    b: ModelLike | Source | None,
    shapes: Shapes,
    inputs: Inputs | None,
    criteria: Criteria,
    with_runtime: bool,
    progress: Progress,
) -> Iterator[VerifyOutcome]:
    """Compares two models, or validates one. They can be read inside the block."""
    if b is None and criteria.flags:
        raise PadtoolError(
            f"{criteria.flags[0]} is for comparing two models, and only one is given"
        )
    given: dict[str, ModelLike | Source] = {"the model": a} if b is None else {"A": a, "B": b}
    with ExitStack() as stack, np.errstate(all="ignore"):
        stack.enter_context(_reporting_lack_of_memory())
        subjects = _subjects(stack, given, shapes, progress, inputs is not None)
        paths = [path_of(model) for model in given.values()]
        if pair := streamed_pair(subjects):
            found = verify_stream(*pair, inputs, criteria, with_runtime)
            yield VerifyOutcome(found, paths, subjects, {})
            return
        if not shapes and b is not None:
            shapes = geometry.fixed_in_one(subjects[0].model, subjects[1].model)
            subjects = [_with_shapes(subject, shapes) for subject in subjects]
        if with_runtime:
            for subject in subjects:
                runtime.require(subject)
        if b is None:
            found = validate.validate(subjects[0], inputs)
        else:
            first, second = subjects
            is_one_format = first.model.format == second.model.format
            first.sharing = second.sharing = "operators" if is_one_format else "cells"
            first.counterpart, second.counterpart = second, first
            first.needs_long_batch = any(_mirrors_open_batch(each.model) for each in subjects)
            comparison = compare.Comparison(first, second, inputs, criteria, with_runtime)
            found = judged(comparison.evidence(), criteria)
        if with_runtime:
            errors = runtime.check(subjects[0], inputs, found)
            if b is None:
                found.outputs = errors
            else:
                runtime.check(subjects[1], None, found)
        yield VerifyOutcome(found, paths, subjects, shapes)


def _mirrors_open_batch(model: Model) -> bool:
    """Runtimes refuse to reflect an axis of length 1, so no other spelling need do it."""
    return any(
        site.input_size[0] is None and site.pads[0] != (0, 0)
        for site in model.sites
        if isinstance(site, PadSite) and site.mode == "reflect" and site.input_size and site.pads
    )


@contextmanager
def _reporting_lack_of_memory() -> Iterator[None]:
    """A run is bounded by the size of its model, which need not suit the machine."""
    try:
        yield
    except MemoryError:
        raise PadtoolError(
            "verify needs more memory than there is; give a smaller input with --shape or --input"
        ) from None


def _with_shapes(subject: Subject, shapes: Shapes) -> Subject:
    if not shapes:
        return subject
    return replace(subject, model=read(subject.source, shapes), shapes=shapes)


def _subjects(
    stack: ExitStack,
    given: Mapping[str, ModelLike | Source],
    shapes: Shapes,
    progress: Progress,
    is_fed: bool,
) -> list[Subject]:
    subjects, errors = [], []
    for label, model in given.items():
        name = path_of(model) or (None if len(given) == 1 else f"model {label}")
        with naming(name):
            source = stack.enter_context(opened(model))
            subjects.append(Subject(label, source, read(source, {}), {}, progress, is_fed))
        try:
            with naming(name):
                subjects[-1] = _with_shapes(subjects[-1], shapes)
        except PadtoolError as error:
            # The other model may have other names, or another layout.
            errors.append(error)
        # The size is the first model's to accept. If only B fails at it, that is a difference.
        if subjects[-1].shapes and not any(each.shapes for each in subjects[:-1]):
            with naming(name):
                check_operands_fit(subjects[-1].model.analysis)
    if len(errors) == len(subjects):
        raise errors[0]
    return subjects
