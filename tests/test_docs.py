"""The manual against the code."""

import re
import shlex
import shutil
import tomllib

import onnx
import pytest
from click.testing import CliRunner
from support.paths import ROOT

import padtool
from padtool._cli import main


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


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)


def test_the_readme_shows_what_its_commands_print(checkout):
    examples = "".join(blocks("README.md", "console")).split("$ padtool ")[1:]
    assert len(examples) > 1
    for example in examples:
        line, _, shown = example.partition("\n")
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == ("Not equal" in shown), line
        pattern = ".*".join(map(re.escape, shown.split("...\n")))
        assert re.fullmatch(pattern, result.stdout, re.S), result.stdout


def test_the_readme_python_example_folds(checkout):
    (code,) = blocks("README.md", "python")
    exec(code, {})
    assert "Pad" not in {node.op_type for node in onnx.load("folded.onnx").graph.node}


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
