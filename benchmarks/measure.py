"""Runs contenders as whole processes, in turn.

A child's peak memory starts from its parent's, so this process imports nothing large and leaves
every model to a child.
"""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path

Command = Sequence[str | Path]
ROOT = Path(__file__).parents[1]
MB = 10**6


@dataclass(frozen=True)
class Figures:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    disk_read_mb: float
    runs: tuple[float, ...] = ()
    """The seconds of each run, of which `seconds` is the median."""

    @property
    def spread(self) -> float:
        """The slowest run less the quickest, as a share of the median."""
        return (max(self.runs) - min(self.runs)) / self.seconds


@dataclass(frozen=True)
class Contender:
    command: Command
    check: Callable[[str], bool]
    """Given what it printed, whether it did its work."""
    times_itself: bool = False
    """Whether it prints the seconds that count."""
    environment: Mapping[str, str] = field(default_factory=dict)
    uncached: Path | None = None
    """A file to drop from the page cache first, so that any read of it shows as a disk read."""


def module(name: str, *arguments: str | Path) -> Command:
    return [sys.executable, "-m", name, *arguments]


def succeeds(command: Command) -> bool:
    return not subprocess.run(command, cwd=ROOT).returncode


def compare(contenders: Mapping[str, Contender], outputs: Path, runs: int) -> dict[str, Figures]:
    """The work of the first round is checked, off the clock."""
    samples: dict[str, list[Figures]] = {name: [] for name in contenders}
    for turn in range(runs):
        for name, contender in contenders.items():
            outputs.mkdir()
            try:
                figures, printed = _run(contender)
                samples[name].append(figures)
                if not turn and not contender.check(printed):
                    sys.exit(f"{name} did not do its work")
            finally:
                shutil.rmtree(outputs)
    return {name: _summary(figures) for name, figures in samples.items()}


def _run(contender: Contender) -> tuple[Figures, str]:
    # No contender should wait for what the one before left unwritten.
    os.sync()
    if contender.uncached:
        with contender.uncached.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    environment = {**os.environ, **contender.environment}
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        with subprocess.Popen(
            contender.command, cwd=ROOT, env=environment, stdout=log, stderr=log
        ) as child:
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
        log.seek(0)
        printed = log.read()
    if status:
        sys.exit(f"{' '.join(map(str, contender.command))} failed:\n{printed[-2000:]}")
    figures = Figures(
        float(printed.split()[-1]) if contender.times_itself else seconds,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * 1024 / MB,
        usage.ru_inblock * 512 / MB,
    )
    return figures, printed


def _summary(samples: Sequence[Figures]) -> Figures:
    """Median times, the highest peak, and the reads that every run made."""
    seconds, cpu_seconds, peaks, reads, _ = zip(*map(astuple, samples), strict=True)
    median = statistics.median(seconds)
    return Figures(median, statistics.median(cpu_seconds), max(peaks), min(reads), seconds)
