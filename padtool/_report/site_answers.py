"""Says in words and tables what `inspect`, `check`, `rewrite` and `verify` have found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from padtool._core.geometry import pads_text, size_text
from padtool._core.sizes import InputSizes
from padtool._core.words import counted
from padtool._proof.records import Remark, error_text
from padtool._report.axis_answers import note_text
from padtool._report.cards import Card, Message, Overview, Status
from padtool._rewrite.records import Change, FixedSize, Kept
from padtool._targets.catalogue import TARGETS
from padtool._targets.records import UNJUDGED, Finding, OtherOperator, Pads, ResizeInfo, SiteInfo

if TYPE_CHECKING:
    from padtool._verify.verdict import Findings

_AXIS_NAMES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}
_SITE_COLUMNS = "# name operator input kernel stride dil. spelling pads output"
_RESIZE_COLUMNS = "# name operator mode alignment input output"


def axis_names(count: int) -> tuple[str, ...]:
    """Names the spatial axes of a window operator."""
    return _AXIS_NAMES.get(count) or tuple(f"axis {at}" for at in range(count))


def farthest(drift: Iterable[float | None] | None) -> float | None:
    """Picks the drift on the axis where it is largest."""
    return max((pixels for pixels in drift or () if pixels is not None), key=abs, default=None)


def pixels_text(pixels: float | None) -> str:
    if pixels is None:
        return "?"
    return f"{pixels:+.10g}" if pixels else "0"


def new_pads_text(pads: Pads) -> str:
    return pads_text(pads).replace("?,?", "run time")


def _by_numbers(notes: Iterable[tuple[int, str]]) -> list[Message]:
    """Gives each message once, after the numbers of the rows that it is about."""
    numbers: dict[str, list[int]] = {}
    for number, message in notes:
        numbers.setdefault(message, []).append(number)
    messages = []
    for message, found in numbers.items():
        runs = ([n for _, n in run] for _, run in groupby(enumerate(found), lambda e: e[1] - e[0]))
        listing = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else f"{run[0]}" for run in runs)
        messages.append(Message(f"#{listing}: {message}"))
    return messages


def _by_names(title: str, entries: Iterable[tuple[str, str]]) -> Iterator[Card]:
    """Gives each message once, above the names of the sites that it is about."""
    names: dict[str, list[str]] = {}
    for name, message in entries:
        names.setdefault(message, []).append(name)
    for message, found in names.items():
        yield Card(f"{title} {counted(len(found), 'site')}: {message}", names=found)


def site_cards(sites: Sequence[SiteInfo], format: str, with_drift: bool) -> Iterator[Card]:
    """Gives the table of the sites, and their notes."""
    if not sites:
        return
    numbered, header = list(enumerate(sites, start=1)), _SITE_COLUMNS.split()
    rows = [[str(at), *_site_row(site, with_drift)] for at, site in numbered]
    yield Card(header=[*header, "drift"] if with_drift else header, rows=rows)
    main = sites[0].graph if format == "tflite" else "main"
    notes = [(at, note_text(note)) for at, site in numbered for note in site.notes]
    notes += [(at, f"In graph {site.graph}.") for at, site in numbered if site.graph != main]
    notes += [(at, f"It copies {n:,} bytes.") for at, site in numbered if (n := site.copied_bytes)]
    if notes:
        yield Card("Notes", messages=_by_numbers(notes))


def _site_row(site: SiteInfo, with_drift: bool) -> Iterator[str]:
    yield from (site.name, site.op, size_text(site.input_size))
    for numbers in (site.kernel, site.strides, site.dilations):
        yield "" if site.kind == "pad" else size_text(numbers)
    yield site.spelling if site.mode in (None, "constant") else f"{site.mode}"
    yield from (pads_text(site.pads), size_text(site.output_size))
    if with_drift:
        yield ", ".join(map(pixels_text, site.drift or [None]))


def model_cards(
    resizes: Iterable[tuple[int, ResizeInfo]],
    others: Sequence[OtherOperator],
    sizes: Sequence[InputSizes],
) -> Iterator[Card]:
    """Gives what `inspect` finds besides the sites. Each Resize comes with its number."""
    if numbered := list(resizes):
        rows = [[str(at), *_resize_row(resize)] for at, resize in numbered]
        notes = _by_numbers((at, note_text(note)) for at, each in numbered for note in each.notes)
        yield Card("Resizes", header=_RESIZE_COLUMNS.split(), rows=rows, messages=notes)
    if others:
        count = counted(len(others), "other operator")
        heading = f"Not read: {count} with padding that padtool does not know."
        yield Card(heading, names=[f"{other.name} ({other.op})" for other in others])
    if sizes:
        texts = (
            f"{axis.name.title()}s of {axis.input} that work: {axis.sizes.simple_first()}."
            for axis in sizes
        )
        yield Card.saying(texts, heading="Only some sizes work.")


def _resize_row(resize: ResizeInfo) -> list[str]:
    sizes = size_text(resize.input_size), size_text(resize.output_size)
    return [resize.name, resize.op, resize.mode, resize.alignment, *sizes]


def site_totals(sites: Sequence[SiteInfo]) -> Iterator[str]:
    """Counts the sites of each spelling, and names the one that drifts most."""
    spellings = Counter(site.spelling for site in sites)
    pads = spellings.pop("pad", 0)
    text = counted(spellings.total(), "window operator")
    if spellings:
        text += f" ({', '.join(f'{count} {name}' for name, count in spellings.most_common())})"
    text += f" and {counted(pads, 'Pad')}."
    if copied := sum(site.copied_bytes or 0 for site in sites):
        text += f" Pads of a fixed size copy {copied:,} bytes in each run."
    yield text
    drifts = [None if site.kind == "pad" else site.drift for site in sites]
    drift = max(drifts, key=lambda each: abs(farthest(each) or 0))
    if drift and any(drift):
        axes = zip(drift, axis_names(len(drift)), strict=True)
        amounts = " and ".join(
            f"{pixels_text(pixels)} in {axis}" for pixels, axis in axes if pixels
        )
        yield f"Largest drift, in input pixels: {amounts}, at #{drifts.index(drift) + 1}."


def are_unjudged(findings: Iterable[Finding]) -> bool:
    return {finding.rule for finding in findings} == {UNJUDGED}


def target_text(target: str, findings: Sequence[Finding], fails: str = "does not take") -> str:
    if are_unjudged(findings):
        return f"padtool cannot tell whether {target} takes this padding"
    return f"{target} {fails if findings else 'takes'} this padding"


def checked(target: str, findings: Sequence[Finding], warnings: Sequence[Finding]) -> Overview:
    lists = {
        "Fails at": [finding for finding in findings if finding.rule != UNJUDGED],
        "Cannot judge": [finding for finding in findings if finding.rule == UNJUDGED],
        "Warning for": warnings,
    }
    cards = [
        card
        for title, found in lists.items()
        for card in _by_names(title, ((f.name, _finding_text(f, target)) for f in found))
    ]
    text = target_text(target, findings)
    if warnings:
        text += f", with {counted(len(warnings), 'warning')}"
    return Overview(Status(text, "bad" if findings else "warn" if warnings else "good"), cards)


def _finding_text(finding: Finding, target: str) -> str:
    if finding.fix:
        return f"{finding.message} [{finding.rule}; fix: {finding.fix}]"
    # A message that is more than its rule's sentence has advice of its own.
    rules = TARGETS[target].rules if target in TARGETS else ()
    is_plain = any(finding.message == rule.sentence for rule in rules)
    return f"{finding.message} [{finding.rule}{'; no form fixes it' if is_plain else ''}]"


def rewrite_counts(changed: Sequence[Change], kept: Sequence[Kept]) -> str:
    proved = " and proved" if changed else ""
    return f"{counted(len(changed), 'site')} rewritten{proved}, {len(kept)} kept"


def rewrite_cards(changed: Sequence[Change], kept: Sequence[Kept]) -> Iterator[Card]:
    if numbered := list(enumerate(changed, start=1)):
        texts = {pads: new_pads_text(pads) for pads in {change.pads for change in changed}}
        rows = [[str(at), c.name, c.from_, c.to, texts[c.pads]] for at, c in numbered]
        yield Card(header=["#", "name", "from", "to", "pads"], rows=rows)
    if notes := [(at, note.message) for at, change in numbered for note in change.notes]:
        yield Card("Notes", messages=_by_numbers(notes))
    yield from _by_names("Kept", ((each.name, f"{each.reason} [{each.code}]") for each in kept))


def size_condition(changed: Sequence[Change]) -> Iterator[str]:
    """Sums up the sizes that the changes hold for, if they are not all the same."""
    notes = {note for change in changed for note in change.notes if isinstance(note, FixedSize)}
    if len(notes) > 1:
        yield FixedSize.of((axis for n in notes for axis in n.holds_for), "The new model").message


def verified(found: Findings, is_alone: bool) -> Overview:
    """Words a verdict on one model or two. What matters most comes first."""
    differences, undecided, unchecked = found.differences, found.undecided, found.unchecked
    verb, equal = ("checked", "valid") if is_alone else ("compared", "equal")
    left_out = f"Not {verb}"
    if differences:
        first = f", first at {differences[0].name}" if differences[0].name else ""
        verdict = Status(f"Not {equal}{first}", "bad")
    elif undecided:
        text = "Undecided: nothing differs, but nothing shows that the two are equal"
        verdict = Status(text, "warn")
    elif is_alone:
        verdict = Status("Valid, as far as it could be checked" if unchecked else "Valid", "good")
    else:
        verdict, left_out = Status("Equal", "good"), "Not compared, and not needed"
    lists = {
        "Findings" if is_alone else "Different": differences,
        "Undecided": undecided,
        left_out: unchecked,
        "Largest error of each output": [Remark(o.name, error_text(o)) for o in found.outputs],
        verb.title(): [Remark("", text) for text in found.checked],
    }
    cards = [
        Card(heading, messages=[Message(remark.message, remark.name) for remark in remarks])
        for heading, remarks in lists.items()
        if remarks
    ]
    return Overview(verdict, cards)
