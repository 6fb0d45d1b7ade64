"""Builds the HTML page's section for each command. The models' files must still be open."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from padtool._analysis.axes.records import InputSizes
from padtool._analysis.sites import Site, UnreadSite, WindowSite
from padtool._core.geometry import any_pad, pads_text, size_text
from padtool._core.names import FORMATS
from padtool._core.notes import NOT_READ
from padtool._core.words import counted
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._proof.records import Remark, error_text
from padtool._report import streams
from padtool._report.fields import sizes_note
from padtool._report.html.content import TONES, Message, Section, Status, Tone
from padtool._report.html.site_view import SiteView, SiteViewer
from padtool._rewrite.advice import StillBroken
from padtool._rewrite.records import Change
from padtool._rewrite.steps import KeptAt, RewriteOutcome
from padtool._run.runs import Trace
from padtool._targets.judging import Judgement, resize_info
from padtool._targets.records import UNJUDGED, Finding, ResizeInfo, verdict_text
from padtool._targets.rules import Target
from padtool._verify import resizes
from padtool._verify.findings import VerifyOutcome

_LONGEST_HEADLINE_NAME = 40
_UNNAMED = "model in memory"
_BY_NOTE = {
    "illegal": Status("illegal", "bad"),
    "runtimes_disagree": Status("disputed", "bad"),
    "dynamic_size": Status("dynamic", "info"),
    "asymmetric": Status("uneven", "warn"),
}
_UNKNOWN = Status("unknown", "info")
_OVERHANG = Status("overhanging", "warn")
_REWRITTEN, _REMOVED = Status("rewritten", "info"), Status("removed", "info")
_UNCHANGED = Status("unchanged", "plain")
_UNDECIDED, _OTHER_SIZE = Status("undecided", "warn"), Status("other size", "warn")
_NO_DIFFERENCE = Status("without a difference", "plain")
# Of two models, and of one alone.
_DIFFERENT = Status("different", "bad"), Status("not valid", "bad")
_LEFT_OUT = Status("not compared", "info"), Status("not checked", "info")
_CLEAR = Status("equal", "good"), Status("valid", "good")
_NOT_DRAWN = {
    "concat": " Slices and Concat now do its work.",
    "constant": " Its amounts, axes and fill are now stored.",
}
"""What these forms change, which no drawing shows."""


def inspection(path: str | None, model: Model, sizes: Sequence[InputSizes]) -> Section:
    viewer = SiteViewer(model)
    section = Section("inspect", _title(path, model), ("",), [viewer])
    for site in model.sites:
        section.add([site.node], _status(site, viewer.of(site)), _notes(site))
    if stream := model.stream:
        section.listings[streams.headline(stream)] = [
            Message(text) for text in (*streams.instructions(stream), streams.exactness(stream))
        ]
    section.listings["Only some sizes work"] = [Message(sizes_note(axis)) for axis in sizes]
    infos = (resize_info(model.analysis, *each) for each in model.analysis.resizes.items())
    section.listings["Resizes"] = [Message(_resize_text(each), each.name) for each in infos]
    for node in model.analysis.resizes:
        section.add_resize(0, node)
    if others := model.analysis.other_padding:
        section.listings["Not read"] = [
            Message(f"{node.op_name}. {NOT_READ.message}", node.name) for node in others
        ]
    if others and not model.sites:
        return section.concluded("This model pads only in operators that are not read", "info")
    if not model.sites:
        return section.concluded("This model does not pad", "plain")
    counts = section.counts()
    found = [(counts[s], s) for s in (*_BY_NOTE.values(), _UNKNOWN, _OVERHANG) if counts[s]]
    listing = ", ".join(f"{count} {status.word}" for count, status in found) or "none uneven"
    return section.concluded(
        f"{counted(section.size, 'site')}, {listing}", found[0][1].tone if found else "good"
    )


def _resize_text(resize: ResizeInfo) -> str:
    sizes = f"from {size_text(resize.input_size)} to {size_text(resize.output_size)}"
    notes = (note.message for note in resize.notes)
    return " ".join([f"{resize.op}, {resize.mode} with {resize.alignment}, {sizes}.", *notes])


def _status(site: Site, view: SiteView) -> Status:
    """It goes by the pads that the row shows, which include those of a Pad in front."""
    codes = {note.code for note in site.notes} - {"asymmetric"}
    if status := next((status for code, status in _BY_NOTE.items() if code in codes), None):
        return status
    if isinstance(site, UnreadSite) or view.whole_pads is None:
        return _UNKNOWN
    if None in view.whole_pads:
        return _BY_NOTE["dynamic_size"]
    pairs = [pair for pair in view.whole_pads if pair]
    if any(begin != end for begin, end in pairs):
        return _BY_NOTE["asymmetric"]
    if _overhangs(site):
        return _OVERHANG
    return Status("even", "good") if any_pad(pairs) else Status("unpadded", "plain")


def _overhangs(site: Site) -> bool:
    axes = site.window.over(site.input_size) if isinstance(site, WindowSite) else []
    return any(length and axis.overhangs(length) for axis, length in axes)


def checking(
    path: str | None, model: Model, target: Target, judgement: Judgement, left: StillBroken
) -> Section:
    """`left` has the rules that each site still breaks after `rewrite --target`."""
    findings, warnings = judgement.findings, judgement.warnings
    section = Section("check", _title(path, model), ("",), [SiteViewer(model)], target=target.name)

    def broken_at(node: Node) -> list[Message]:
        failed, warned = judgement.findings_at.get(node, ()), judgement.warnings_at.get(node, ())
        return [
            *(Message(_with_fix(f, f.rule not in left[node]), f.rule, "bad") for f in failed),
            *map(_warning, warned),
        ]

    nodes = judgement.findings_at | judgement.warnings_at
    for node in _listed(model, nodes):
        section.add([node], _judged(judgement, node), broken_at(node))
        if node in model.analysis.resizes:
            section.add_resize(0, node)
    section.summary = section.listings["Findings and warnings"] = _with_counts(
        message for node in nodes for message in broken_at(node)
    )
    text = verdict_text(target.name, findings)
    if findings:
        return section.concluded(f"{text}: {counted(len(findings), 'finding')}", "bad")
    if warnings:
        return section.concluded(f"{text}, with {counted(len(warnings), 'warning')}", "warn")
    return section.concluded(text, "good")


def _listed(model: Model, named: Iterable[Node]) -> list[Node]:
    """Every site, and then each other operator that a result names."""
    return list(dict.fromkeys([*(site.node for site in model.sites), *named]))


def _judged(judgement: Judgement, node: Node) -> Status:
    if rules := {finding.rule for finding in judgement.findings_at.get(node, ())}:
        return Status("not judged" if rules == {UNJUDGED} else "failing", "bad")
    if node in judgement.warnings_at:
        return Status("with a warning", "warn")
    return Status("passing", "good")


def _with_fix(finding: Finding, is_fixed: bool) -> str:
    if is_fixed:
        also = f" So does --to {finding.fix}." if finding.fix else ""
        return f"{finding.message} rewrite --target fixes this.{also}"
    if finding.fix:
        return f"{finding.message} rewrite --to {finding.fix} clears this rule."
    return finding.message if finding.rule == UNJUDGED else f"{finding.message} No rewrite helps."


def _warning(finding: Finding) -> Message:
    fix = f" rewrite --to {finding.fix} clears it." if finding.fix else ""
    return Message(f"{finding.message} This is only a warning.{fix}", finding.rule, "warn")


def rewriting(path: str | None, outcome: RewriteOutcome, target: Target | None) -> Section:
    """Each record of `changed` and of `kept` has a row, so one site may have two."""
    before, after, judgement = outcome.before, outcome.after, outcome.judgement
    viewers = SiteViewer(before), SiteViewer(after)
    section = Section("rewrite", _title(path, before), ("Before", "After"), viewers)
    # With a target, a site is listed as kept only if it breaks a rule.
    tone: Tone = "bad" if target else "warn"
    kept: defaultdict[Node, list[KeptAt]] = defaultdict(list)
    for each in outcome.kept_at:
        kept[each.origin].append(each)
    made: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in _listed(after, after.analysis.resizes):
        made[outcome.origin(node)].append(node)
    for was in _listed(
        before, [*outcome.changed_at, *kept, *map(outcome.origin, judgement.warnings_at)]
    ):
        now = _successor(was, made[was])
        warned = (w for node in made[was] for w in judgement.warnings_at.get(node, ()))
        warnings = list(dict.fromkeys(map(_warning, warned)))
        if change := outcome.changed_at.get(was):
            messages = [*_what_changed(change), *warnings]
            section.add([was, now], _REWRITTEN, messages, change.name, (change.from_, change.to))
        for record, _, added in kept[was]:
            messages = [Message(record.reason, record.code, tone), *warnings]
            nodes = [None, added] if added else [was, now]
            section.add(nodes, Status("kept", tone), messages, record.name)
        if not (change or kept[was]):
            section.add([was, now], _UNCHANGED if now else _REMOVED, warnings)
        if was in before.analysis.resizes:
            section.add_resize(0, was)
            if change and now in after.analysis.resizes:
                section.add_resize(1, now)
    unmet = judgement.findings
    section.listings["Still unmet"] = [Message(f"{f.message} [{f.rule}]", f.name) for f in unmet]
    section.listings["Why sites stay"] = _with_counts(
        Message(each.reason, each.code, "warn") for each in outcome.kept
    )
    section.listings["Warnings"] = _with_counts(map(_warning, judgement.warnings))
    section.title += f", written to {outcome.output}" if outcome.output else ", nothing written"
    proved = " and proved" if outcome.changed else ""
    text = f"{counted(len(outcome.changed), 'site')} rewritten{proved}, {len(outcome.kept)} kept"
    if target and unmet:
        verdict = verdict_text(target.name, unmet, "still does not take")
        return section.concluded(f"{text}; {verdict}", "bad")
    return section.concluded(text, "warn" if outcome.kept else "good")


def _successor(node: Node, made: Sequence[Node]) -> Node | None:
    """Of what was made for a node, the operator of its type, or else the last: Pads come first."""
    alike = [each for each in made if each.op_name == node.op_name]
    return (alike or made)[-1] if made else None


def _what_changed(change: Change) -> list[Message]:
    pads = pads_text(change.pads).replace("?,?", "run time")
    text = f"Rewritten from {change.from_} to {change.to}"
    text += f", with pads {pads}." if change.pads else "."
    return [
        Message(text + _NOT_DRAWN.get(change.to, ""), tone="info"),
        *(Message(note.message, note.code, "warn") for note in change.notes),
    ]


def _with_counts(messages: Iterable[Message]) -> list[Message]:
    """Each message once, and what fails first."""
    counts = sorted(Counter(messages).items(), key=lambda entry: entry[0].tone != "bad")
    return [each._replace(text=f"at {counted(n, 'site')}: {each.text}") for each, n in counts]


def verification(outcome: VerifyOutcome) -> Section:
    """A remark that is not known to be about a certain site goes to those that have its name."""
    found, paths, models = outcome.findings, outcome.paths, outcome.models
    is_alone = len(models) == 1
    titles = [_title(path, model) for path, model in zip(paths, models, strict=True)]
    labels = ("",) if is_alone else tuple(map("{}: {}".format, "AB", titles))
    section = Section(
        "verify", " against ".join(titles), labels, [SiteViewer(model) for model in models]
    )
    statuses = dict.fromkeys(found.unchecked, _LEFT_OUT[is_alone])
    statuses |= dict.fromkeys(found.undecided, _UNDECIDED)
    statuses |= dict.fromkeys(found.differences, _DIFFERENT[is_alone])
    placed = {remark for remarks in found.about.values() for remark in remarks}
    by_name: defaultdict[str, list[Remark]] = defaultdict(list)
    for remark in (each for each in statuses if each not in placed):
        by_name[remark.name].append(remark)
    clear = _NO_DIFFERENCE if found.answer == "undecided" else _CLEAR[is_alone]
    rows: Iterable[Sequence[Site | None]] = (
        [[s] for s in models[0].sites] if is_alone else found.pairs
    )
    for sites in rows:
        site = sites[0] or sites[-1]
        assert site
        remarks = *found.about.get(site, ()), *by_name[site.name]
        earned = [(remark, statuses.get(remark, _OTHER_SIZE)) for remark in remarks]
        messages = [Message(remark.message, tone=each.tone) for remark, each in earned]
        status = min((each for _, each in earned), key=lambda s: TONES.index(s.tone), default=clear)
        section.add([each.node if each else None for each in sites], status, messages)
    section.listings = _listings(outcome, is_alone)
    if not is_alone:
        _add_differing_resizes(section, *models)
    if found.differences:
        first = found.differences[0].name
        if len(first) > _LONGEST_HEADLINE_NAME:
            first = first[:_LONGEST_HEADLINE_NAME] + "\N{HORIZONTAL ELLIPSIS}"
        text = "Not valid" if is_alone else "Not equal"
        return section.concluded(f"{text}, first at {first}" if first else text, "bad")
    if found.answer == "undecided":
        return section.concluded("Undecided: no difference, and no proof", "warn")
    doubt = ", as far as it could be checked" if is_alone and found.unchecked else ""
    return section.concluded(("Valid" if is_alone else "Equal") + doubt, "good")


def _add_differing_resizes(section: Section, *models: Model) -> None:
    for a, b in resizes.paired(*(resizes.resizes(model.analysis, Trace()) for model in models)):
        if a and b and resizes.difference(a, b):
            section.add_resize(0, a.node)
            section.add_resize(1, b.node)


def _listings(outcome: VerifyOutcome, is_alone: bool) -> dict[str, list[Message]]:
    """The page opens the first one that is not empty."""
    found = outcome.findings
    verb = "checked" if is_alone else "compared"
    needless = ", and not needed" if found.answer == "equal" and not is_alone else ""
    return {
        "Findings" if is_alone else "Different": [
            Message(remark.message, remark.name) for remark in found.differences
        ],
        "Undecided": [Message(remark.message, remark.name) for remark in found.undecided],
        f"Not {verb}{needless}": [
            Message(remark.message, remark.name) for remark in found.unchecked
        ],
        verb.title(): [Message(text) for text in found.checked],
        "Largest error of each output": [Message(error_text(o), o.name) for o in found.outputs],
        "Flags with which they are equal": [
            Message(" ".join(each.flags)) for each in found.suggestions
        ],
        "Holds for these shapes": [
            Message(size_text(shape), name) for name, shape in outcome.shapes.items()
        ],
    }


def _title(path: str | None, model: Model) -> str:
    return f"{path or _UNNAMED} ({FORMATS[model.format]})"


def _notes(site: Site) -> list[Message]:
    return [
        Message(note.message, note.code, _BY_NOTE.get(note.code, Status("", "plain")).tone)
        for note in site.notes
    ]
