"""Sweeps the targets that are named, or all, and records the results for the manual.

Exits 1 if padtool passed a model that a target gets wrong. With --held-out it draws other models,
against which no rule may be corrected, and only records the result.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from support.judges import assert_same
from support.paths import ROOT
from support.real_targets import micro
from support.real_targets.sweep import SWEEPS, sweep
from support.shared_models import SHARED

import padtool

RESULTS = Path(__file__).with_name("results.json")
_CORPUS_MODELS = (
    "mlperf_tiny_kws_int8",
    "mlperf_tiny_resnet_int8",
    "mlperf_tiny_vww_int8",
    "tinynn_himax_pad_and_same",
    "tinynn_mobilenet_v2_pad_valid",
)


def arenas(path: Path) -> dict[str, int]:
    forms = {"original": path.read_bytes()}
    forms["explicit"] = padtool.rewrite(forms["original"], to="explicit").model
    forms["folded"] = padtool.rewrite(forms["explicit"], to="folded").model
    forms["grown"] = padtool.rewrite(forms["original"], to="folded", grow_kernels=True).model
    expected = micro.tflite_micro(forms["original"])
    for content in forms.values():
        assert_same(micro.tflite_micro(content), expected)
    return {form: micro.arena(content) for form, content in forms.items()}


def record(section: str, name: str, figures: dict[str, int]) -> None:
    print(name, figures, flush=True)
    results = json.loads(RESULTS.read_text())
    results.setdefault(section, {})[name] = figures
    RESULTS.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")


def hold_out(targets: list[str]) -> None:
    for target in targets:
        record("held_out", target, sweep(target, is_held_out=True)[0])


def main(targets: list[str]) -> bool:
    is_faulty = False
    for target in targets:
        counts, faults = sweep(target)
        record("sweeps", target, counts)
        for fault in faults:
            print(" ", fault)
            is_faulty = True
    if "tflite-micro" in targets:
        stem = ROOT / "models" / "stem_same_int8.tflite"
        corpus = (SHARED / "corpus" / "tflite" / f"{name}.tflite" for name in _CORPUS_MODELS)
        for path in filter(Path.exists, (stem, *corpus)):
            record("arenas", path.stem, arenas(path))
    return is_faulty


if __name__ == "__main__":
    named = [word for word in sys.argv[1:] if word != "--held-out"]
    sys.exit((hold_out if "--held-out" in sys.argv else main)(named or list(SWEEPS)))
