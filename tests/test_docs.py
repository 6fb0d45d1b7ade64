"""The manual against the code."""

import inspect
import json
import re
import subprocess
import sys
import tomllib

import onnx
import pytest
from support.manual import enter_project, follow
from support.paths import ROOT

import padtool

REFERENCE = ROOT / "docs/reference"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = [page for page in sorted(ROOT.glob("docs/guide/*.md")) if page.stem != "recipes"]


def code_rows():
    table = (REFERENCE / "reports.md").read_text().partition("\n## Codes\n")[2]
    return [row.split("|")[1:-1] for row in table.splitlines() if row.startswith("| `")]


def test_every_code_is_listed_and_no_other():
    source = "".join(path.read_text() for path in (ROOT / "padtool").rglob("*.py"))
    used = set(re.findall(r'(?:Note\(\s*|_CODE = )"(\w+)"', source))
    assert {code.strip(" `") for code, _, _ in code_rows()} == used


def test_every_code_says_what_to_do():
    assert [row for row in code_rows() if not all(cell.strip() for cell in row)] == []


def test_the_generated_pages_are_current():
    command = [sys.executable, "-m", "docs.build", "--check"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_figures_of_real_targets_are_the_recorded_ones():
    results = json.loads((ROOT / "tests/support/real_targets/results.json").read_text())
    for sweep in results["sweeps"], results["held_out"]:
        counts = "models", "fail", "missed", "needless", "cured", "uncured"
        totals = (sum(target[count] for target in sweep.values()) for count in counts)
        assert " | ".join(f"{n:,}" for n in totals) in (ROOT / "docs/measurements.md").read_text()


def test_the_changelog_starts_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.findall(r"^## (\d.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[0] == version


@pytest.fixture
def project(tmp_path, monkeypatch):
    enter_project(tmp_path, monkeypatch)


def test_the_readme_shows_what_its_commands_print(project):
    assert follow((ROOT / "README.md").read_text())
    assert "Pad" not in {node.op_type for node in onnx.load("folded.onnx").graph.node}


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_shows_what_its_blocks_print(page, project):
    text = page.read_text()
    assert re.search(r"^```(\w*)", text, re.M)[1] == "console", "a guide starts with a command"
    assert follow(text)


@pytest.mark.parametrize(
    "text",
    [
        "```console\n$ echo a\nb\n```\n",
        "```console\n$ echo a; echo b\na...\n```\n",
        "```console\n$ padtool inspect missing.onnx\n...\n```\n",
        "```console\n$ false\n$ echo $?\n2\n```\n",
        "```python\nprint(1)\n```\n\n```text\n2\n```\n",
        "<!-- needs: no_such_module -->\n## Next\n```python\nassert False\n```\n",
    ],
)
def test_a_page_that_is_wrong_fails(text, project):
    with pytest.raises(AssertionError):
        follow(text)


def test_the_public_names_are_the_documented_ones():
    page = (REFERENCE / "python.md").read_text()
    public = [*padtool.__all__, *padtool.ops.__all__]
    assert [name for name in public if not re.search(rf"\b{name}\b", page)] == []
    named = re.findall(r"padtool\.([A-Za-z]\w+)", page) + re.findall(r"`([A-Z][a-z]\w+)`", page)
    assert set(named) - set(public) == {"ModelProto", "ValueError"}


def test_each_function_is_shown_with_its_parameters():
    page = (REFERENCE / "python.md").read_text()
    shown = dict(re.findall(r"^padtool\.(\w+)\((.*?)\)$", page, re.M | re.S))
    functions = {name for name in padtool.__all__ if name.islower()} - {"conv2d", "ops"}
    assert functions <= set(shown)
    for name, text in shown.items():
        parameters = inspect.signature(getattr(padtool, name)).parameters
        listed = re.findall(r"(?:^|,)\s*(\w+)", text)
        assert listed == [each for each in parameters if each != "html"], name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
