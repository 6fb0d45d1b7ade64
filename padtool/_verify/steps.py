"""The steps of a verification: open the models, and compare two or look for faults in one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from padtool._analysis.chains import find_chain
from padtool._analysis.input_shapes import check_operands_fit
from padtool._analysis.sites import PadSite, Site, UnreadSite, WindowSite
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import contradict, size_text
from padtool._core.notes import Refusal
from padtool._core.parsing import Shapes
from padtool._core.words import counted
from padtool._formats import naming, opened, path_of, read
from padtool._formats.model import Model
from padtool._graph.values import Array
from padtool._io.files import Source
from padtool._proof.records import Criteria, OutputError, Progress
from padtool._proof.tolerance import result_gap
from padtool._run.feeds import Inputs, NoFeeds, Variation, input_text
from padtool._run.runtimes import RuntimeFailed, require_runtime, run_in_runtime, runtime_name
from padtool._run.trace import Trace
from padtool._verify.geometry import ChainComparer, common_size
from padtool._verify.run_verdict import verify_made
from padtool._verify.subject import Subject, check_runs_left
from padtool._verify.tile_verdict import verify_tiled
from padtool._verify.verdict import Evidence, Findings, judged

if TYPE_CHECKING:
    from padtool._formats import ModelLike

_FAULTS = (
    *("illegal", "runtimes_disagree", "dilated_same", "dilated_same_pool", "stale_shape"),
    "fill_ruins_scale",
)
_OF_WHOLE_MODELS = verify_made, verify_tiled
"""Each compares the models of which a command has made one, and passes on others."""
_KERNEL_SLACK = 10
"""Optimised kernels, such as Winograd's, stray further than another order of summation."""


@dataclass(frozen=True)
class VerifyOutcome:
    """The findings of a verification, with the one or two models that they are about."""

    findings: Findings
    paths: list[str | None]
    subjects: list[Subject]
    shapes: Shapes
    """The input shapes for which alone the findings hold."""

    @property
    def models(self) -> list[Model]:
        return [subject.model for subject in self.subjects]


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
        checks = (check(subjects, inputs, criteria, with_runtime) for check in _OF_WHOLE_MODELS)
        if found := next(filter(None, checks), None):
            yield VerifyOutcome(found, paths, subjects, {})
            return
        if not shapes and b is not None:
            shapes = _fixed_in_one(subjects[0].model, subjects[1].model)
            subjects = [_with_shapes(subject, shapes) for subject in subjects]
        if with_runtime:
            for subject in subjects:
                require_runtime(subject.model)
        if b is None:
            found = _validate(subjects[0], inputs)
        else:
            first, second = subjects
            is_one_format = first.model.format == second.model.format
            first.sharing = second.sharing = "operators" if is_one_format else "cells"
            first.counterpart, second.counterpart = second, first
            first.needs_long_batch = any(_mirrors_open_batch(each.model) for each in subjects)
            found = judged(Evidence(first, second, inputs, criteria, with_runtime), criteria)
        if with_runtime:
            errors = _check_in_runtime(subjects[0], inputs, found)
            if b is None:
                found.outputs = errors
            else:
                _check_in_runtime(subjects[1], None, found)
        yield VerifyOutcome(found, paths, subjects, shapes)


def _mirrors_open_batch(model: Model) -> bool:
    """Whether it reflects a dynamic first axis, which runtimes refuse at a length of 1."""
    return any(
        site.input_size[0] is None and site.pads[0] != (0, 0)
        for site in model.sites
        if isinstance(site, PadSite) and site.mode == "reflect" and site.input_size and site.pads
    )


@contextmanager
def _reporting_lack_of_memory() -> Iterator[None]:
    """Words a lack of memory: the limit of a run follows the model, and not the machine."""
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
        try:
            with naming(name):
                opened_model, own_shapes = read(source, shapes), shapes
        except PadtoolError as error:
            if not shapes:
                raise
            # The other model may have other names, or another layout.
            errors.append(error)
            with naming(name):
                opened_model, own_shapes = read(source, {}), {}
        subjects.append(Subject(label, source, opened_model, own_shapes, progress, is_fed))
        # The size is the first model's to accept. If only B fails at it, that is a difference.
        if subjects[-1].shapes and not any(each.shapes for each in subjects[:-1]):
            with naming(name):
                check_operands_fit(subjects[-1].model.analysis)
    if len(errors) == len(subjects):
        raise errors[0]
    return subjects


def _fixed_in_one(a: Model, b: Model) -> Shapes:
    """Finds the input shapes that one model fixes and the other leaves open."""
    first, second = (
        {
            i.tensor.name: i.tensor.declared_size
            for i in m.analysis.graph.inputs
            if not i.has_default
        }
        for m in (a, b)
    )
    shapes: dict[str, tuple[int, ...]] = {}
    for name in [name for name in first if name and name in second]:
        one, other = first[name], second[name]
        if one != other and (size := common_size(one or other or (), other or one or ())):
            fixed = tuple(length for length in size if isinstance(length, int) and length)
            if fixed == size:
                shapes[name] = fixed
    return shapes


def _validate(subject: Subject, inputs: Inputs | None) -> Findings:
    """Checks that its sites are legal, that their stored sizes are right, and that it runs."""
    found, comparer = Findings(), ChainComparer()
    for site in subject.model.sites:
        _check_site(subject, site, comparer, found)
    if found.compared:
        found.checked.append(
            f"{counted(found.compared, 'site')}, for legal attributes, stored sizes, known "
            "disputes between runtimes, and a run on the reference executor"
        )
    for at, each in enumerate(subject.signatures()):
        # A subgraph that has no signature need not be meant to run by itself.
        if not at or each.executor.signature:
            _run(each, None if at else inputs, each.executor.signature if at else None, found)
    if not found.checked and not found.differences:
        found.differ("", "nothing in the model can be checked")
    return found


def _run(subject: Subject, inputs: Inputs | None, name: str | None, found: Findings) -> None:
    what = f"the signature {name}" if name else "the whole model"
    try:
        check_runs_left(subject)
        feeds, trace = subject.first_run(inputs, Variation(), {})
    except NoFeeds as error:
        found.skip(name or "", f"the model was not run: {error}; give --input")
        return
    found.note_stop(subject.label, trace.stop, subject.is_guessed(inputs))
    if not trace.stop:
        found.checked.append(f"A run of {what} on {input_text(feeds, inputs is not None)}")


def _check_site(subject: Subject, site: Site, comparer: ChainComparer, found: Findings) -> None:
    faults = [note.message for note in site.notes if note.code in _FAULTS]
    dtype = subject.model.analysis.values[site.node.data].dtype
    if not any(note.code == "illegal" for note in site.notes):
        faults += subject.executor.version_faults(site.node, dtype)
    stored = None if isinstance(site, UnreadSite) else site.stored_output_size
    actual = site.output_size
    if stored is not None and actual is not None and contradict(stored, actual):
        sizes = size_text(stored), size_text(actual)
        faults.append("The file gives its output as {}, but it is {}.".format(*sizes))
    for message in faults:
        found.differ(site.name, message)
    try:
        if isinstance(site, WindowSite):
            # A site that the whole model's run does not reach still runs by itself.
            chain = find_chain(subject.model.analysis, site)
            comparer.difference(chain, chain, chain.size)
        elif site.obstacle and site.obstacle.code not in _FAULTS:
            raise Unknown(site.obstacle.message)
        found.compared += 1
    except (Unknown, Refusal) as error:
        found.skip(site.name, str(error))


def _check_in_runtime(
    subject: Subject, inputs: Inputs | None, found: Findings
) -> list[OutputError]:
    """Reports the first site where the runtime departs, and returns each output's error."""
    runtime = runtime_name(subject.model)
    try:
        feeds, trace = subject.first_run(inputs, Variation(), {})
        with subject.progress(f"Running {subject.label} in {runtime}", 1):
            (outputs,), tensors = run_in_runtime(
                subject.source, subject.model, [feeds], probed=True
            )
    except NoFeeds as error:
        found.skip("", f"{subject.label} was not run in {runtime}: {error}")
        return []
    except RuntimeFailed as error:
        named = next((site for site in subject.model.sites if _is_named(site, str(error))), None)
        # A custom operator, or a size or an amount that was made up, may be the cause.
        is_custom = trace.stop is not None and trace.stop.blame == "executor"
        blames_a_window = isinstance(named, WindowSite)
        is_unsure = subject.is_guessed(inputs) and (trace.stop is not None or not blames_a_window)
        report = found.skip if is_custom or is_unsure else found.differ
        report(named.name if named else "", f"{runtime} does not run {subject.label}: {error}")
        return []
    errors = [
        OutputError(name, result_gap(own, theirs).error if own.shape == theirs.shape else None)
        for name, theirs in outputs.items()
        if isinstance(own := trace.outputs.get(name), np.ndarray)
    ]
    probes, own_results = subject.executor.probes(), subject.run(feeds, Trace(forced=tensors)).own
    count = 0
    for site in subject.model.sites:
        name = probes[site.node.key][1] if site.node.key in probes else ""
        if name not in own_results:
            found.skip(site.name, f"{runtime}'s result for it is not compared")
            continue
        count += 1
        if departure := _departure(own_results[name], tensors[name]):
            found.differ(
                site.name,
                f"{runtime} departs from the operator text in {subject.label}: {departure}",
            )
            break
    found.checked.append(f"{counted(count, 'site')} of {subject.label} against {runtime}")
    return errors


def _is_named(site: Site, message: str) -> bool:
    return bool(re.search(rf"""(Name:'|[Nn]ode[ ,]*\(?"?){re.escape(site.name)}['")]""", message))


def _departure(own: Array, theirs: Array) -> str:
    if own.shape != theirs.shape:
        return f"it gives {size_text(theirs.shape)} for {size_text(own.shape)}"
    # A window of nothing but padding has no defined maximum.
    theirs = np.where(np.isneginf(own), own, theirs) if own.dtype.kind == "f" else theirs
    gap = result_gap(own, theirs, _KERNEL_SLACK)
    is_near = gap.error <= 1 if own.dtype.kind in "iu" else gap.is_rounding
    return "" if is_near else f"it is off by up to {gap.error:.3g}"
