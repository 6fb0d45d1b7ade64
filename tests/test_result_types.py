"""The exported result types, and what the public functions load to build them."""

import subprocess
import sys
from pathlib import Path

import pytest

import padtool

ROOT = next(folder for folder in Path(__file__).parents if (folder / "pyproject.toml").exists())
STEM = ROOT / "models" / "stem_same.onnx"
DYNAMIC = ROOT / "models" / "stem_dynamic.onnx"


def test_results_and_their_records_have_the_exported_types():
    refuses_all = padtool.Target("none", [padtool.Rule("any", "No site.", lambda site: True)])
    report, checked = padtool.inspect(STEM), padtool.check(STEM, refuses_all)
    rewritten, verdict = padtool.rewrite(STEM), padtool.verify(STEM, STEM)
    found = {
        padtool.Report: report,
        padtool.SiteInfo: report.sites[0],
        padtool.Note: report.sites[0].notes[0],
        padtool.Checked: checked,
        padtool.Finding: checked.findings[0],
        padtool.Rewritten: rewritten,
        padtool.Change: rewritten.changed[0],
        padtool.Kept: padtool.rewrite(DYNAMIC, static=True).kept[0],
        padtool.Verdict: verdict,
        padtool.OutputError: verdict.outputs[0],
        padtool.Remark: padtool.verify(STEM, ROOT / "models/stem_same_int8.tflite").differences[0],
    }
    assert list(map(type, found.values())) == list(found)


def test_the_new_model_is_typed_by_what_was_given(tmp_path):
    code = """
from pathlib import Path
from typing import assert_type
import onnx, onnx_ir, padtool
assert_type(padtool.rewrite(onnx.ModelProto()).model, onnx.ModelProto)
assert_type(padtool.rewrite(onnx_ir.load("a.onnx")).model, onnx.ModelProto)
assert_type(padtool.rewrite("a.onnx", "same").model, bytes)
assert_type(padtool.rewrite(Path("a.onnx"), dry_run=True).model, bytes)
assert_type(padtool.rewrite(b""), padtool.Rewritten[bytes])
"""
    flags = ["--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    command = [sys.executable, "-m", "mypy", *flags, "-c", code]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize(
    ("calls", "unneeded"),
    [
        ("", ("numpy", "onnx", "padtool._rewrite.plan", "padtool._formats")),
        ("inspect(m); check(m, 'burn')", ("padtool._rewrite.plan", "padtool._report.html")),
        ("rewrite(m); verify(m, m)", ("padtool._report.html", "onnx_ir", "torch")),
    ],
)
def test_a_call_loads_only_what_it_needs(calls, unneeded):
    code = f"""
import sys
from padtool import check, inspect, rewrite, verify
m = sys.argv[1]
{calls}
print(*sys.modules)
"""
    command = [sys.executable, "-c", code, STEM]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "padtool._api" in loaded
    assert not set(loaded) & set(unneeded)
