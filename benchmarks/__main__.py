"""Times padtool against its peers, and exits 1 if a goal is missed. Prints Markdown."""

from __future__ import annotations

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from benchmarks.measure import ROOT, Contender, Figures, compare, module
from benchmarks.rows import RELEASE, ROWS, Bench, Goal

_PACKAGES = "numpy", "onnx", "onnxsim", "onnxscript", "onnxruntime", "ai-edge-litert"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {' '.join(ROWS)}")
    parser.add_argument("--runs", type=int, default=3, help="runs of each contender")
    parser.add_argument("--folder", type=Path, help="keep the models here for the next time")
    parser.add_argument("--against", default=RELEASE, help="the commit for the row `exports`")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"unknown row {unknown[0]!r}: choose from {', '.join(ROWS)}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    return arguments


def _print_figures(contenders: Mapping[str, Contender], found: Mapping[str, Figures]) -> None:
    print("| | wall s | spread | against the first | CPU s | peak MB |\n" + "| --- " * 6 + "|")
    first = next(iter(found.values()))
    for name, figures in found.items():
        cells = [f"{figures.seconds:.3f}", f"{figures.spread:.0%}"]
        cells.append(f"{figures.seconds / first.seconds:.2f}")
        # A process that times itself also holds its judge.
        whole = [f"{figures.cpu_seconds:.2f}", f"{figures.peak_mb:,.0f}"]
        cells += ["", ""] if contenders[name].times_itself else whole
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _print_goals(goals: list[tuple[str, Goal]]) -> None:
    print("\n### Goals\n\n| row | what | measured | goal | |\n" + "| --- " * 5 + "|")
    for row, goal in goals:
        limit = f"at {'least' if goal.is_least else 'most'} {goal.limit:g}"
        outcome = "met" if goal.is_met else "MISSED"
        print(f"| {row} | {goal.what} | {round(goal.value, 2):.4g} | {limit} | {outcome} |")


def main() -> int:
    arguments = _arguments()
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores,", end=" ")
    print(f"Python {platform.python_version()},", ", ".join(f"{p} {version(p)}" for p in _PACKAGES))
    # pip compiles what it installs, but not a project that it installs as editable.
    compiling = module("compileall", "-q", "padtool", "benchmarks")
    subprocess.run(compiling, cwd=ROOT, check=True)
    (ROOT / "build").mkdir(exist_ok=True)
    goals: list[tuple[str, Goal]] = []
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as scratch:
        folder = (arguments.folder or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)

        def compare_and_print(contenders: Mapping[str, Contender]) -> Mapping[str, Figures]:
            found = compare(contenders, bench.outputs, arguments.runs)
            _print_figures(contenders, found)
            return found

        bench = Bench(folder, compare_and_print, arguments.against)
        for name in arguments.rows or ROWS:
            print(f"\n### {name}\n\n{ROWS[name].__doc__}.\n", flush=True)
            goals += [(name, goal) for goal in ROWS[name](bench)]
    _print_goals(goals)
    return 0 if all(goal.is_met for _, goal in goals) else 1


if __name__ == "__main__":
    sys.exit(main())
