"""Builds the pages of `inspect`, `check`, `rewrite` and `verify`. The models must still be open."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from padtool._analysis.sites import Site, UnreadSite, WindowSite
from padtool._core.geometry import any_pad, size_text
from padtool._core.words import FORMATS, counted
from padtool._formats.model import Model
from padtool._graph.graph import Node
from padtool._proof.records import Remark
from padtool._report.cards import TONES, Card, Message, Overview, Status, Tone
from padtool._report.html.page import Section
from padtool._report.html.site_table import Entry, SiteView, site_table, view_of
from padtool._report.site_answers import (
    are_unjudged,
    checked,
    new_pads_text,
    rewrite_counts,
    target_text,
)
from padtool._targets.judging import Judgement
from padtool._targets.records import UNJUDGED, Finding
from padtool._targets.rules import Target

if TYPE_CHECKING:
    from padtool._rewrite.advice import StillBroken
    from padtool._rewrite.driver import KeptAt, RewriteOutcome
    from padtool._rewrite.records import Change
    from padtool._verify.steps import VerifyOutcome

_LONGEST_HEADLINE = 70
_BY_NOTE = {
    "illegal": Status("illegal", "bad"),
    "runtimes_disagree": Status("disputed", "bad"),
    "dynamic_size": Status("dynamic", "info"),
    "asymmetric": Status("uneven", "warn"),
}
_UNKNOWN, _OVERHANG = Status("unknown", "info"), Status("overhanging", "warn")
_REWRITTEN, _REMOVED = Status("rewritten", "info"), Status("removed", "info")
_UNDECIDED, _OTHER_SIZE = Status("undecided", "warn"), Status("other size", "warn")
_NOT_DRAWN = {
    "concat": " Slices and Concat now do its work.",
    "constant": " Its amounts, axes and fill are now stored.",
}
"""What these forms change, which no drawing shows."""


def _title(path: str | None, model: Model) -> str:
    return f"{path or 'model in memory'} ({FORMATS[model.format]})"


def _listed(model: Model, named: Iterable[Node]) -> list[Node]:
    """Lists every site, and then each other operator that a result names."""
    return list(dict.fromkeys([*(site.node for site in model.sites), *named]))


def _with_counts(messages: Iterable[Message]) -> list[Message]:
    """Gives each message once, and what fails first."""
    counts = sorted(Counter(messages).items(), key=lambda entry: entry[0].tone != "bad")
    return [each._replace(text=f"at {counted(n, 'site')}: {each.text}") for each, n in counts]


def _cards(lists: dict[str, list[Message]]) -> list[Card]:
    return [Card(heading, messages=messages) for heading, messages in lists.items() if messages]


def inspect_section(path: str | None, model: Model, cards: Sequence[Card]) -> Section:
    entries = []
    for site in model.sites:
        notes = [
            Message(n.message, n.code, _BY_NOTE.get(n.code, Status("")).tone) for n in site.notes
        ]
        entries.append(Entry([site.node], _status(site, view_of(model, site)), notes))
    counts = Counter(entry.status for entry in entries)
    found = [status for status in (*_BY_NOTE.values(), _UNKNOWN, _OVERHANG) if counts[status]]
    if entries:
        listing = ", ".join(f"{counts[status]} {status.word}" for status in found) or "none uneven"
        text = f"{counted(len(entries), 'site')}, {listing}"
        verdict = Status(text, found[0].tone if found else "good")
    elif model.analysis.other_padding:
        verdict = Status("This model pads only in operators that are not read", "info")
    else:
        verdict = Status("This model does not pad")
    table = site_table({"": model}, entries, [("", node) for node in model.analysis.resizes])
    return Section(verdict, cards, _title(path, model), table)


def _status(site: Site, view: SiteView) -> Status:
    """Judges a site by the pads that its row shows, which include those of a Pad in front."""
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
    axes = site.window.over(site.input_size) if isinstance(site, WindowSite) else []
    if any(length and axis.overhangs(length) for axis, length in axes):
        return _OVERHANG
    return Status("even", "good") if any_pad(pairs) else Status("unpadded")


def check_section(
    path: str | None, model: Model, target: Target, judgement: Judgement, left: StillBroken
) -> Section:
    """Shows the findings. `left` has the rules that each site breaks after `rewrite --target`."""
    entries, no_cure = [], {rule.name: rule.no_cure for rule in target.rules}
    nodes = _listed(model, judgement.findings_at | judgement.warnings_at)
    for node in nodes:
        failed, warned = judgement.findings_at.get(node, []), judgement.warnings_at.get(node, [])
        if failed:
            status = Status("not judged" if are_unjudged(failed) else "failing", "bad")
        else:
            status = Status("with a warning", "warn") if warned else Status("passing", "good")
        messages = [_failure(f, f.rule not in left[node], no_cure.get(f.rule, "")) for f in failed]
        entries.append(Entry([node], status, [*messages, *map(_warning, warned)]))
    table = site_table(
        {"": model}, entries, [("", n) for n in nodes if n in model.analysis.resizes]
    )
    listing = _with_counts(message for entry in entries for message in entry.messages)
    if findings := judgement.findings:
        text = f"{target_text(target.name, findings)}: {counted(len(findings), 'finding')}"
        verdict = Status(text, "bad")
    else:
        verdict = checked(target.name, [], judgement.warnings).verdict
    cards = _cards({"Findings and warnings": listing})
    return Section(verdict, cards, _title(path, model), table, preview=listing, target=target.name)


def _failure(finding: Finding, is_fixed: bool, no_cure: str) -> Message:
    if is_fixed:
        also = f" So does --to {finding.fix}." if finding.fix else ""
        advice = f"rewrite --target fixes this.{also}"
    elif finding.fix:
        advice = f"rewrite --to {finding.fix} clears this rule."
    else:
        advice = "" if finding.rule == UNJUDGED else f"No rewrite helps. {no_cure}"
    return Message(f"{finding.message} {advice}".rstrip(), finding.rule, "bad")


def _warning(finding: Finding) -> Message:
    fix = f" rewrite --to {finding.fix} clears it." if finding.fix else ""
    return Message(f"{finding.message} This is only a warning.{fix}", finding.rule, "warn")


def rewrite_section(path: str | None, outcome: RewriteOutcome, target: Target | None) -> Section:
    """Gives each record of `changed` and of `kept` a row, so one site may have two."""
    before, after, judgement = outcome.before, outcome.after, outcome.judgement
    # With a target, a site is listed as kept only if it breaks a rule.
    tone: Tone = "bad" if target else "warn"
    kept: defaultdict[Node, list[KeptAt]] = defaultdict(list)
    for each in outcome.kept_at:
        kept[each.origin].append(each)
    made: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in _listed(after, after.analysis.resizes):
        made[outcome.origin(node)].append(node)
    entries, drawn = [], []
    named = [*outcome.changed_at, *kept, *map(outcome.origin, judgement.warnings_at)]
    for was in _listed(before, named):
        # Its successor is the operator of its type, or else the last: Pads come first.
        alike = [node for node in made[was] if node.op_name == was.op_name] or made[was]
        now = alike[-1] if alike else None
        warned = (w for node in made[was] for w in judgement.warnings_at.get(node, ()))
        warnings = list(dict.fromkeys(map(_warning, warned)))
        if change := outcome.changed_at.get(was):
            messages, spellings = [*_what_changed(change), *warnings], (change.from_, change.to)
            entries.append(Entry([was, now], _REWRITTEN, messages, change.name, spellings))
        for record, _, added in kept[was]:
            messages = [Message(record.reason, record.code, tone), *warnings]
            nodes = [None, added] if added else [was, now]
            entries.append(Entry(nodes, Status("kept", tone), messages, record.name))
        if not (change or kept[was]):
            entries.append(Entry([was, now], Status("unchanged") if now else _REMOVED, warnings))
        if was in before.analysis.resizes:
            drawn.append(("Before", was))
            if change and now in after.analysis.resizes:
                drawn.append(("After", now))
    lists = {
        "Still unmet": [Message(f"{f.message} [{f.rule}]", f.name) for f in judgement.findings],
        "Why sites stay": _with_counts(Message(k.reason, k.code, "warn") for k in outcome.kept),
        "Warnings": _with_counts(map(_warning, judgement.warnings)),
    }
    text = rewrite_counts(outcome.changed, outcome.kept)
    verdict = Status(text, "warn" if outcome.kept else "good")
    if target and (unmet := judgement.findings):
        verdict = Status(f"{text}; {target_text(target.name, unmet, 'still does not take')}", "bad")
    written = f"written to {outcome.output}" if outcome.output else "nothing written"
    table = site_table({"Before": before, "After": after}, entries, drawn)
    return Section(verdict, _cards(lists), f"{_title(path, before)}, {written}", table)


def _what_changed(change: Change) -> list[Message]:
    text = f"Rewritten from {change.from_} to {change.to}"
    text += f", with pads {new_pads_text(change.pads)}." if change.pads else "."
    notes = (Message(note.message, note.code, "warn") for note in change.notes)
    return [Message(text + _NOT_DRAWN.get(change.to, ""), tone="info"), *notes]


def verify_section(outcome: VerifyOutcome, overview: Overview) -> Section:
    """Gives each site its remarks. One that is about no certain site goes to those of its name."""
    found, models, is_alone = outcome.findings, outcome.models, len(outcome.models) == 1
    verb, equal = ("checked", "valid") if is_alone else ("compared", "equal")
    statuses = dict.fromkeys(found.unchecked, Status(f"not {verb}", "info"))
    statuses |= dict.fromkeys(found.undecided, _UNDECIDED)
    statuses |= dict.fromkeys(
        found.differences, Status("not valid" if is_alone else "different", "bad")
    )
    clear = Status("without a difference") if found.answer == "undecided" else Status(equal, "good")
    placed = {remark for remarks in found.about.values() for remark in remarks}
    by_name: defaultdict[str, list[Remark]] = defaultdict(list)
    for remark in (each for each in statuses if each not in placed):
        by_name[remark.name].append(remark)
    entries = []
    for sites in [(site,) for site in models[0].sites] if is_alone else found.pairs:
        site = sites[0] or sites[-1]
        assert site
        remarks = *found.about.get(site, ()), *by_name[site.name]
        earned = [(remark, statuses.get(remark, _OTHER_SIZE)) for remark in remarks]
        messages = [Message(remark.message, tone=each.tone) for remark, each in earned]
        status = min((each for _, each in earned), key=lambda s: TONES.index(s.tone), default=clear)
        entries.append(Entry([each.node if each else None for each in sites], status, messages))
    titles = list(map(_title, outcome.paths, models))
    labels = [""] if is_alone else [f"A: {titles[0]}", f"B: {titles[1]}"]
    drawn = [each for pair in found.differing_resizes for each in zip(labels, pair, strict=True)]
    lists = {
        "Flags with which they are equal": [Message(" ".join(c.flags)) for c in found.suggestions],
        "Holds for these shapes": [
            Message(size_text(s), name) for name, s in outcome.shapes.items()
        ],
    }
    headline, tone = overview.verdict
    if len(headline) > _LONGEST_HEADLINE:
        headline = headline[:_LONGEST_HEADLINE] + "\N{HORIZONTAL ELLIPSIS}"
    table = site_table(dict(zip(labels, models, strict=True)), entries, drawn)
    cards = [*overview.cards, *_cards(lists)]
    return Section(Status(headline, tone), cards, " against ".join(titles), table)
