"""Runs a model in onnxruntime or LiteRT, in a process of its own, against the executor."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from padtool._analysis.sites import Site, WindowSite
from padtool._core.errors import PadtoolError
from padtool._core.geometry import size_text
from padtool._core.words import counted
from padtool._io.staging import folder_without_links
from padtool._proof.records import OutputError, Remark
from padtool._proof.streams import DoesNotRun, Runner
from padtool._proof.tolerance import result_gap
from padtool._run import feeds as _feeds
from padtool._run import worker
from padtool._run.trace import Trace
from padtool._run.worker import Request
from padtool._verify.subject import Subject
from padtool._verify.verdict import Findings
from padtool.ops._arguments import Array

_RUNTIMES = {"onnx": ("onnxruntime", "onnxruntime"), "tflite": ("LiteRT", "ai_edge_litert")}
_WORKER = Path(worker.__file__)
_SECONDS = 600
_KERNEL_SLACK = 10
"""Optimised kernels, such as Winograd's, stray further than another order of summation."""


class _Refused(Exception):
    """The runtime gave no result."""


def require(subject: Subject) -> None:
    name, module = _RUNTIMES[subject.model.format]
    if importlib.util.find_spec(module) is None:
        raise PadtoolError(
            f"--runtime needs {name}, from the extra padtool[runtimes]: run "
            f"`pip install '.[runtimes]'` in padtool's folder, or `pip install {module}`"
        )


def check(subject: Subject, inputs: _feeds.Inputs | None, found: Findings) -> list[OutputError]:
    """Reports the first site where the runtime departs, and returns each output's error."""
    runtime = name_of(subject)
    try:
        feeds, trace = subject.first_run(inputs, _feeds.Variation(), {})
        with subject.progress(f"Running {subject.label} in {runtime}", 1):
            tensors, outputs = _ask(subject, feeds)
    except _feeds.NoFeeds as error:
        found.skip("", f"{subject.label} was not run in {runtime}: {error}")
        return []
    except _Refused as error:
        named = next((site for site in subject.model.sites if _is_named(site, str(error))), None)
        # A custom operator, or a size or an amount that was made up, may be the cause.
        is_custom = trace.stop is not None and trace.stop.blame == "executor"
        blames_a_window = isinstance(named, WindowSite)
        is_unsure = subject.is_guessed(inputs) and (trace.stop is not None or not blames_a_window)
        report = found.skip if is_custom or is_unsure else found.differ
        report(named.name if named else "", f"{runtime} does not run {subject.label}: {error}")
        return []
    errors = [
        OutputError(port.name, result_gap(own, theirs).error if own.shape == theirs.shape else None)
        for port, theirs in zip(subject.executor.outputs, outputs, strict=False)
        if isinstance(own := trace.outputs.get(port.name), np.ndarray) and theirs is not None
    ]
    probes, own_results = subject.executor.probes(), subject.run(feeds, Trace(forced=tensors)).own
    count = 0
    for site in subject.model.sites:
        name = probes[site.node.key][1] if site.node.key in probes else ""
        if name not in own_results:
            found.skip(site.name, f"{runtime}'s result for it is not compared")
            continue
        count += 1
        if departure := _departure(own_results[name], tensors[name]):
            found.differ(
                site.name,
                f"{runtime} departs from the operator text in {subject.label}: {departure}",
            )
            break
    found.checked.append(f"{counted(count, 'site')} of {subject.label} against {runtime}")
    return errors


def _is_named(site: Site, message: str) -> bool:
    return bool(re.search(rf"""(Name:'|[Nn]ode[ ,]*\(?"?){re.escape(site.name)}['")]""", message))


def _departure(own: Array, theirs: Array) -> str:
    if own.shape != theirs.shape:
        return f"it gives {size_text(theirs.shape)} for {size_text(own.shape)}"
    # A window of nothing but padding has no defined maximum.
    theirs = np.where(np.isneginf(own), own, theirs) if own.dtype.kind == "f" else theirs
    gap = result_gap(own, theirs, _KERNEL_SLACK)
    is_near = gap.error <= 1 if own.dtype.kind in "iu" else gap.is_rounding
    return "" if is_near else f"it is off by up to {gap.error:.3g}"


def _ask(subject: Subject, feeds: _feeds.Feeds) -> tuple[dict[str, Array], list[Array | None]]:
    """The tensors around each site, and the outputs."""
    executor = subject.executor
    names = sorted({name for pair in executor.probes().values() for name in pair})
    results = _results(subject, executor.for_runtime(), [feeds], {}, names)
    probes = {n.removeprefix("probe "): x for n, x in results.items() if n.startswith("probe ")}
    return probes, [results.get(f"output 0 {at}") for at in range(len(executor.outputs))]


def name_of(subject: Subject) -> str:
    return _RUNTIMES[subject.model.format][0]


def runner(subject: Subject) -> Runner:
    """Runs the file as it is."""

    def run(feeds: Sequence[_feeds.Feeds], carried: Mapping[str, str]) -> list[_feeds.Feeds]:
        try:
            results = _results(subject, subject.source.data[:], feeds, carried, [])
        except _Refused as error:
            message = f"{name_of(subject)} does not run {subject.label}: {error}"
            raise DoesNotRun(Remark("", message), is_unsure=False) from None
        outputs = list(enumerate(subject.executor.outputs))
        return [
            {p.name: x for at, p in outputs if (x := results.get(f"output {n} {at}")) is not None}
            for n in range(len(feeds))
        ]

    return run


def outputs_from(subject: Subject) -> Callable[[_feeds.Feeds], _feeds.Feeds]:
    """For one run at a time. It gives none if the runtime refuses."""

    def outputs(feeds: _feeds.Feeds) -> _feeds.Feeds:
        try:
            return runner(subject)([feeds], {})[0]
        except DoesNotRun:
            return {}

    return outputs


def _results(
    subject: Subject,
    model: bytes,
    runs: Sequence[_feeds.Feeds],
    carried: Mapping[str, str],
    probes: list[str],
) -> dict[str, Array]:
    executor, path = subject.executor, subject.source.path
    inputs, outputs = (
        {port.name: at for at, port in enumerate(ports)}
        for ports in (executor.inputs, executor.outputs)
    )
    request: Request = {
        "format": subject.model.format,
        "inputs": list(inputs),
        "runs": [[(inputs[name], str(id(x))) for name, x in feeds.items()] for feeds in runs],
        "carried": [(inputs[name], outputs[source]) for name, source in carried.items()],
        "probes": probes,
        "outputs": len(executor.outputs),
        "data_folder": None,
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if path and (needed := subject.model.data_files):
            request["data_folder"] = str(folder_without_links(path, needed, folder / "data"))
        (folder / "model").write_bytes(model)
        (folder / "request.json").write_text(json.dumps(request))
        arrays = {str(id(x)): x for feeds in runs for x in feeds.values()}
        np.savez(folder / "inputs.npz", **arrays)  # type: ignore[arg-type]
        _run_worker(folder)
        with np.load(folder / "results.npz") as results:
            return dict(results)


def _run_worker(folder: Path) -> None:
    try:
        process = subprocess.run(
            [sys.executable, "-P", _WORKER, folder],
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _Refused(f"it gave no answer in {_SECONDS} s") from None
    if process.returncode < 0:
        raise _Refused(f"it crashed with signal {-process.returncode}")
    if process.returncode:
        last_line = "".join(process.stderr.strip().splitlines()[-1:])
        raise _Refused(last_line[:500] or f"it ended with code {process.returncode}")
