"""Compares a page with the JSON of the same command.

`python -m support.page_agreement FOLDER...` does so for each model in these folders, with every
form and target.
"""

import html
import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import padtool
from padtool._core.words import FORMS
from padtool._targets.catalogue import TARGETS


class Page(NamedTuple):
    headline: str
    counts: dict
    """For each status, the number on its button."""
    rows: list
    """The name, status and text of each site, also where equal sites share a row."""
    overview: str


def in_browser(tab):
    """What a reader sees after opening every listing and row."""
    found = tab.evaluate("""() => {
        for (const part of document.querySelectorAll("details")) part.open = true;
        const all = (selector, part = document) => [...part.querySelectorAll(selector)];
        for (const button of all(".site button")) button.click();
        return {
            counts: all(".counts button").slice(1).map(button => button.innerText),
            rows: all("#sites > tbody").flatMap(row => all(".members td:nth-child(2)", row).map(
                cell => [cell.firstChild.data, all(".status", row)[0].innerText, row.innerText]
            )),
        };
    }""")
    counts = {status: int(n) for n, status in (each.split(" ", 1) for each in found["counts"])}
    return Page(tab.inner_text("h1"), counts, found["rows"], tab.inner_text(".overview"))


def in_file(path):
    """The same without a browser, for many pages."""
    text = Path(path).read_text()

    def plain(markup):
        return html.unescape(re.sub("<.*?>", "", markup))

    def first(pattern):
        return re.search(pattern, text, re.S)[1]

    bodies = re.findall(r'<tbody class[^>]*data-status="(.*?)"(.*?)</tbody>', text, re.S)
    members = json.loads(first('id="members".*?>(.*?)</script>'))
    rows = [
        (name, status, plain(body))
        for (status, body), group in zip(bodies, members, strict=True)
        for _, name, *_ in group
    ]
    counts = re.findall(r'aria-pressed="false"><b>(\d+)</b> (.*?)<', text)
    overview = plain(first('class="overview">(.*?)class="tools"'))
    return Page(plain(first("<h1>(.*?)</h1>")), {s: int(n) for n, s in counts}, rows, overview)


def assert_rows(page, status, expected):
    """`expected` has a name and the texts of its row, for each site of this status."""
    rows = [(name, text) for name, found, text in page.rows if status in (None, found)]
    assert Counter(name for name, _ in rows) == Counter(name for name, _ in expected), status
    assert (page.counts.get(status, 0) if status else sum(page.counts.values())) == len(expected)
    # The sites of which most is said choose first among the rows of their name.
    for name, texts in sorted(expected, key=lambda entry: -len(entry[1])):
        fits = (row for row in rows if row[0] == name and all(each in row[1] for each in texts))
        row = next(fits, None)
        assert row, (status, name, texts)
        rows.remove(row)


def said(notes):
    return [note[key] for note in notes for key in ("code", "message")]


def assert_listed(page, texts):
    assert [text for text in texts if text not in page.overview] == []


def assert_rewrite_agrees(page, report):
    changed, kept = report["changed"], report["kept"]
    assert re.findall(r"\d+", page.headline)[:2] == [str(len(changed)), str(len(kept))]
    assert_rows(
        page,
        "rewritten",
        [(c["name"], [f"from {c['from']} to {c['to']}", *said(c["notes"])]) for c in changed],
    )
    assert_rows(page, "kept", [(k["name"], [k["code"], k["reason"]]) for k in kept])
    assert_listed(page, [k["reason"] for k in kept])
    broken = report["findings"] + report["warnings"]
    assert_listed(page, [each[key] for each in broken for key in ("rule", "message")])


def assert_check_agrees(page, report):
    assert page.headline.startswith(f"{report['target']} takes") == report["ok"]
    failing, unjudged = (
        {name for name, status, _ in page.rows if status == word}
        for word in ("failing", "not judged")
    )
    assert failing == {each["name"] for each in report["findings"] if each["rule"] != "unjudged"}
    assert failing | unjudged == {each["name"] for each in report["findings"]}
    for each in report["findings"] + report["warnings"]:
        texts = each["rule"], each["message"], f"--to {each['fix']}" if each["fix"] else ""
        rows = (text for name, _, text in page.rows if name == each["name"])
        assert any(all(text in row for text in texts) for row in rows), each
        assert_listed(page, texts)


def assert_inspect_agrees(page, report):
    assert_rows(page, None, [(s["name"], [s["op"], *said(s["notes"])]) for s in report["sites"]])
    assert_listed(page, [each["name"] for each in report["others"] + report["resizes"]])
    assert_listed(page, [note["message"] for each in report["resizes"] for note in each["notes"]])
    assert_listed(page, [f"of {axis['input']} that work" for axis in report["sizes"]])
    if report["stream"]:
        assert_listed(page, [f"chunks of {report['stream']['chunk']}"])


def assert_verify_agrees(page, report):
    assert page.headline.startswith(("Equal", "Valid")) == report["equal"]
    assert page.headline.startswith("Not ") == bool(report["differences"])
    assert page.headline.startswith("Undecided") == (report["answer"] == "undecided")
    remarks = report["differences"] + report["unchecked"]
    assert_listed(page, [each[key] for each in remarks for key in ("name", "message")])
    assert_listed(page, [*report["checked"], *report["suggestions"]])
    assert_listed(page, [output["name"] for output in report["outputs"]])
    if not report["differences"]:
        assert not page.counts.keys() & {"different", "not valid"}


AGREES = {
    "rewrite": assert_rewrite_agrees,
    "check": assert_check_agrees,
    "inspect": assert_inspect_agrees,
    "verify": assert_verify_agrees,
}


def calls(path):
    yield "inspect", {}
    yield "verify", {}
    for form in FORMS:
        yield "rewrite", {"to": form}
    yield "rewrite", {"to": "same", "grow_kernels": True}
    for target in TARGETS.values():
        if path.suffix[1:] in target.formats:
            yield "check", {"target": target.name}
            yield "rewrite", {"target": target.name}
    for other in sorted(set(path.parent.glob(f"{path.stem}.*")) - {path}):
        if other.suffix in (".onnx", ".tflite"):
            yield "verify", {"b": other}
            yield "rewrite", {"like": other}


def sweep(paths, page):
    outcomes = Counter()
    for path in paths:
        for command, keywords in calls(path):
            try:
                report = getattr(padtool, command)(path, html=page, **keywords).to_dict()
                AGREES[command](in_file(page), report)
                outcomes[f"{command} agrees"] += 1
            except padtool.PadtoolError:
                outcomes["refused"] += 1
            except AssertionError as error:
                print(path, command, keywords, repr(error), flush=True)
                outcomes["disagrees"] += 1
    return outcomes


if __name__ == "__main__":
    given = map(Path, sys.argv[1:])
    files = (file for each in given for file in (sorted(each.rglob("*")) or [each]))
    with tempfile.TemporaryDirectory() as folder:
        models = [file for file in files if file.suffix in (".onnx", ".tflite")]
        outcomes = sweep(models, Path(folder, "page.html"))
    print(len(models), "models:", dict(outcomes))
    sys.exit("disagrees" in outcomes)
