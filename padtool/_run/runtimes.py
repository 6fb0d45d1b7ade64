"""Runs a model in onnxruntime or LiteRT, in a process of its own."""

from __future__ import annotations

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from padtool._core.errors import PadtoolError
from padtool._core.limits import LONGEST_WAIT
from padtool._formats.model import Model
from padtool._io.files import Source
from padtool._io.staging import folder_without_links
from padtool._run import runtime_worker
from padtool._run.executor import executor_for
from padtool._run.feeds import Feeds

_NAMES = {"onnx": "onnxruntime", "tflite": "LiteRT"}
_MODULES = {"onnx": "onnxruntime", "tflite": "ai_edge_litert"}
_WORKER = Path(runtime_worker.__file__)


class RuntimeFailed(Exception):
    """The runtime refused the model, crashed or hung. The message is its own, in one line."""

    def __init__(self, message: str, is_unsure: bool = False) -> None:
        super().__init__(message)
        self.is_unsure = is_unsure
        """Whether it ran out of time or memory, which shows no fault of the model."""


class RuntimeResults(NamedTuple):
    outputs: list[Feeds]
    """Those of each run, without the carried ones and any that is no array of numbers."""
    probes: Feeds
    """The tensors that `Executor.probes` names, from the last run."""


def runtime_name(model: Model) -> str:
    return _NAMES[model.format]


def has_runtime(model: Model) -> bool:
    return importlib.util.find_spec(_MODULES[model.format]) is not None


def require_runtime(model: Model) -> None:
    if not has_runtime(model):
        raise PadtoolError(
            f"--runtime needs {runtime_name(model)}, from the extra padtool[runtimes]: run "
            "`pip install '.[runtimes]'` in padtool's folder, or "
            f"`pip install {_MODULES[model.format]}`"
        )


def run_in_runtime(
    source: Source,
    model: Model,
    runs: Sequence[Feeds],
    carried: Mapping[str, str] | None = None,
    probed: bool = False,
) -> RuntimeResults:
    """Runs the main graph on each of `runs` in turn, in one session.

    `carried` maps an input to an output. A run that lacks that input gets that output of the run
    before. Unless it is `probed`, the runtime gets the bytes of `source` as they are.
    """
    executor = executor_for(model)
    probes = {name for pair in executor.probes().values() for name in pair} if probed else set()
    request: runtime_worker.RuntimeRequest = {
        "format": model.format,
        "model": executor.for_runtime() if probed else source.data[:],
        "data_folder": None,
        "inputs": [port.name for port in executor.inputs],
        "outputs": [port.name for port in executor.outputs],
        "runs": list(runs),
        "carried": dict(carried or {}),
        "probes": sorted(probes),
    }
    # Only this user can write to the folder, so its pickles are padtool's own.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if source.path and model.data_files:
            data = folder_without_links(source.path, model.data_files, folder / "data")
            request["data_folder"] = str(data)
        (folder / "request").write_bytes(pickle.dumps(request))
        _run_worker(folder)
        return RuntimeResults(*pickle.loads((folder / "results").read_bytes()))


def _run_worker(folder: Path) -> None:
    try:
        process = subprocess.run(
            [sys.executable, "-P", _WORKER, folder],
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=LONGEST_WAIT,
        )
    except subprocess.TimeoutExpired:
        message = f"it gave no answer in {LONGEST_WAIT} s, padtool's limit"
        raise RuntimeFailed(message, is_unsure=True) from None
    if process.returncode < 0:
        is_killed = -process.returncode == signal.SIGKILL
        raise RuntimeFailed(f"it crashed with signal {-process.returncode}", is_unsure=is_killed)
    if process.returncode:
        last_line = "".join(process.stderr.strip().splitlines()[-1:])
        raise RuntimeFailed(last_line[:500] or f"it ended with code {process.returncode}")
