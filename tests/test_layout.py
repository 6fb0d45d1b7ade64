"""The tests mirror the package, and share code through support/ alone."""

import ast
from collections import Counter

from support.paths import ROOT

TESTS = ROOT / "tests"
FILES = sorted(TESTS.rglob("*.py"))


def imported_names(path):
    """Every part of every dotted name that the file imports."""
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.ImportFrom) and statement.module:
            yield from statement.module.split(".")
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                yield from alias.name.split(".")


def test_no_file_imports_a_test_file():
    outside_support = {path.stem for path in FILES if not path.is_relative_to(TESTS / "support")}
    found = {path: outside_support.intersection(imported_names(path)) for path in FILES}
    assert {path: names for path, names in found.items() if names} == {}


def test_each_folder_has_a_twin_in_the_package():
    package = ROOT / "padtool"
    twins = {
        tuple(part.lstrip("_") for part in path.parent.relative_to(package).parts)
        for path in package.rglob("__init__.py")
    }
    folders = {path.parent.relative_to(TESTS).parts for path in FILES}
    assert {folder for folder in folders - twins if folder[0] != "support"} == set()


def test_no_two_classes_of_the_package_share_a_name():
    names = Counter(
        statement.name
        for path in (ROOT / "padtool").rglob("*.py")
        for statement in ast.parse(path.read_text()).body
        if isinstance(statement, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
