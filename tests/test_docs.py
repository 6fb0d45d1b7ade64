"""The manual against the code."""

import re
import tomllib

import onnx
import pytest
from support.manual import enter_project, follow
from support.paths import ROOT

import padtool

GUIDES = [page for page in sorted(ROOT.glob("docs/guide/*.md")) if page.stem != "recipes"]


def test_every_code_is_listed_and_no_other():
    source = "".join(path.read_text() for path in (ROOT / "padtool").rglob("*.py"))
    used = set(re.findall(r'(?:Note\(\s*|_CODE = )"(\w+)"', source))
    assert set(re.findall(r"^\| `(\w+)`", (ROOT / "docs/codes.md").read_text(), re.M)) == used


def test_every_code_says_what_to_do():
    rows = re.findall(r"^\| `(\w+)` \|(.*)\|(.*)\|$", (ROOT / "docs/codes.md").read_text(), re.M)
    assert len(rows) == (ROOT / "docs/codes.md").read_text().count("\n| `") > 0
    assert [
        code for code, meaning, advice in rows if not (meaning.strip() and advice.strip())
    ] == []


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
    page = (ROOT / "docs/python.md").read_text()
    assert set(re.findall(r"padtool\.([A-Za-z]\w+)", page)) == set(padtool.__all__)
    page = (ROOT / "docs/executor.md").read_text()
    assert [name for name in padtool.ops.__all__ if not re.search(rf"\b{name}\b", page)] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
