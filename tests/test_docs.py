"""The manual against the code."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_code_is_listed_and_no_other():
    source = "".join(path.read_text() for path in (ROOT / "padtool").rglob("*.py"))
    used = set(re.findall(r'(?:Note\(\s*|_CODE = )"(\w+)"', source))
    assert set(re.findall(r"^\| `(\w+)`", (ROOT / "docs/codes.md").read_text(), re.M)) == used
