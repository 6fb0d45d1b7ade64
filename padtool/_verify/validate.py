"""Validates one model: its sites are legal, their stored sizes are right, and it runs."""

from __future__ import annotations

from padtool._analysis.pad_chain import longest_chain
from padtool._analysis.sites import Site, UnreadSite, WindowSite
from padtool._core.errors import PadtoolError
from padtool._core.geometry import contradict, size_text
from padtool._core.words import counted
from padtool._proof.records import NotComparable
from padtool._run import feeds as _feeds
from padtool._run.feeds import Variation, input_text
from padtool._verify.comparer import Comparer
from padtool._verify.findings import Findings
from padtool._verify.subject import Subject

_FAULTS = (
    "illegal",
    "runtimes_disagree",
    "dilated_same",
    "dilated_same_pool",
    "stale_shape",
    "fill_ruins_scale",
)


def validate(subject: Subject, inputs: _feeds.Inputs | None) -> Findings:
    found, comparer = Findings(), Comparer("", "")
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


def _run(subject: Subject, inputs: _feeds.Inputs | None, name: str | None, found: Findings) -> None:
    what = f"the signature {name}" if name else "the whole model"
    try:
        feeds, trace = subject.first_run(inputs, Variation(), {})
    except _feeds.NoFeeds as error:
        found.skip(name or "", f"the model was not run: {error}; give --input")
        return
    found.note_stop(subject.label, trace.stop, subject.is_guessed(inputs))
    if not trace.stop:
        found.checked.append(f"A run of {what} on {input_text(feeds, inputs is not None)}")


def _check_site(subject: Subject, site: Site, comparer: Comparer, found: Findings) -> None:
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
            chain = longest_chain(subject.model.analysis, site)
            comparer.difference(chain, chain, chain.size)
        elif site.obstacle and site.obstacle.code not in _FAULTS:
            raise NotComparable(site.obstacle.message)
        found.compared += 1
    except (NotComparable, PadtoolError) as error:
        found.skip(site.name, str(error))
