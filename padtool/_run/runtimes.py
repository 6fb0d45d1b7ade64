"""Runs a model in onnxruntime or LiteRT: in this process for users, and apart for proofs."""

from __future__ import annotations

import importlib.util
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from padtool._core.errors import PadtoolError
from padtool._core.limits import LONGEST_WAIT
from padtool._formats.model import Model
from padtool._graph.values import Array
from padtool._io.files import Source
from padtool._io.ledger import guarded
from padtool._io.staging import folder_without_links
from padtool._run import runtime_worker
from padtool._run.executor import executor_for
from padtool._run.feeds import Feeds
from padtool._run.runtime_worker import Call, RuntimeRequest

Session = Callable[[Mapping[str, Array]], Feeds]
"""An open model. It takes the inputs of one run by name, and gives the outputs."""
_NAMES = {"onnx": "onnxruntime", "tflite": "LiteRT"}
_MODULES = {"onnx": "onnxruntime", "tflite": "ai_edge_litert"}
_WORKER = Path(runtime_worker.__file__)
_LONGEST_MESSAGE = 500
_SMALL_MODEL = 1 << 24


class RuntimeFailed(Exception):
    """The runtime refused the model, crashed or hung. The message is its own, in one line."""

    def __init__(self, message: str, is_unsure: bool = False) -> None:
        super().__init__(message)
        self.is_unsure = is_unsure
        """Whether it ran out of time or memory, which shows no fault of the model."""


class RuntimeResults(NamedTuple):
    outputs: list[Feeds]
    """Those of each run, without any that is no array of numbers."""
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


def open_in_runtime(
    source: Source, model: Model, providers: Sequence[str], is_optimised: bool, is_frugal: bool
) -> tuple[Call, list[str]]:
    """Opens a model in this process, and names its outputs. It raises what the runtime raises."""
    with _request(source, model, source.data[:]) as request:
        request["providers"], request["is_frugal"] = list(providers), is_frugal
        request["kernels"] = "fastest" if is_optimised else "reference"
        return runtime_worker.load(request), request["outputs"]


def one_line(error: object) -> str:
    return " ".join(str(error).split())[:_LONGEST_MESSAGE]


@contextmanager
def open_in_worker(source: Source, model: Model, is_quantised: bool) -> Iterator[Session]:
    """Opens a model in a process of its own, with the runtime's optimisations off."""
    with (
        _content_or_file(source, model) as content,
        _request(source, model, content) as request,
        _worker(request) as call,
    ):
        request["kernels"] = "reference" if is_quantised else "plain"
        yield lambda feeds: _numbers(request["outputs"], call(feeds))


@contextmanager
def _content_or_file(source: Source, model: Model) -> Iterator[bytes | str]:
    """Hands large weights over in a temporary file, so that no process keeps a copy."""
    if len(source.data) <= _SMALL_MODEL or model.data_files:
        yield source.data[:]
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, f"model.{model.format}")
        try:
            with open(path, "wb") as file:
                file.writelines(source.blocks([range(len(source.data))]))
        except OSError as error:
            raise PadtoolError(f"cannot write a temporary file: {error.strerror}") from None
        yield str(path)


def run_in_runtime(
    source: Source, model: Model, runs: Sequence[Feeds], probed: bool = False
) -> RuntimeResults:
    """Runs the main graph on each of `runs` in turn, in a process of its own.

    Unless it is `probed`, the runtime gets the bytes of `source` as they are.
    """
    content = executor_for(model).for_runtime() if probed else source.data[:]
    with _request(source, model, content, probed) as request, _worker(request) as call:
        results, outputs, probes = list(map(call, runs)), request["outputs"], request["probes"]
    last = results[-1][-len(probes) :] if probes else []
    return RuntimeResults([_numbers(outputs, each) for each in results], _numbers(probes, last))


def _numbers(names: Sequence[str], values: Sequence[object]) -> Feeds:
    pairs = zip(names, values, strict=False)
    return {name: x for name, x in pairs if isinstance(x, np.ndarray) and x.dtype != object}


@contextmanager
def _request(
    source: Source, model: Model, content: bytes | str, probed: bool = False
) -> Iterator[RuntimeRequest]:
    """Describes a model to a runtime. Its external data is in reach until the block ends."""
    executor = executor_for(model)
    probes = {name for pair in executor.probes().values() for name in pair} if probed else set()
    request: RuntimeRequest = {
        "format": model.format,
        "model": content,
        "data_folder": None,
        "inputs": [port.name for port in executor.inputs],
        "outputs": [port.name for port in executor.outputs],
        "probes": sorted(probes),
        "providers": [],
        "kernels": "plain",
        "is_frugal": False,
    }
    with with_data_in_reach(source, model) as placed:
        if placed.path and model.data_files:
            request["data_folder"] = str(placed.path.parent)
        yield request


@contextmanager
def with_data_in_reach(source: Source, model: Model) -> Iterator[Source]:
    """Moves a model beside a copy of its external data, if a runtime would refuse that as links."""
    if not (source.path and model.data_files):
        yield source
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as spare:
        with guarded():
            folder = folder_without_links(source.path, model.data_files, Path(spare, "data"))
        yield Source(source.data, folder / source.path.name)


@contextmanager
def _worker(request: RuntimeRequest) -> Iterator[Call]:
    """Starts a process that answers each call. All calls together may take `LONGEST_WAIT`."""
    command, pipe = [sys.executable, "-P", str(_WORKER)], subprocess.PIPE
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors) as process,
    ):
        assert process.stdin and process.stdout
        questions, answers = process.stdin, process.stdout
        timer, unsent = threading.Timer(LONGEST_WAIT, process.kill), [request]

        def call(feeds: Mapping[str, Array]) -> list[Any]:
            try:
                for message in (*unsent, feeds):
                    pickle.dump(message, questions)
                unsent.clear()
                questions.flush()
                return list(pickle.load(answers))
            except (EOFError, OSError, pickle.UnpicklingError):
                raise _failure(process.wait(), errors, started) from None

        started = time.monotonic()
        timer.start()
        try:
            yield call
        finally:
            timer.cancel()
            process.kill()
            # What could not be sent to a worker that has ended would fail once more.
            with suppress(OSError):
                questions.close()


def _failure(code: int, errors: IO[bytes], started: float) -> RuntimeFailed:
    if time.monotonic() - started >= LONGEST_WAIT:
        message = f"it gave no answer in {LONGEST_WAIT} s, padtool's limit"
        return RuntimeFailed(message, is_unsure=True)
    if code < 0:
        return RuntimeFailed(f"it crashed with signal {-code}", is_unsure=-code == signal.SIGKILL)
    errors.seek(0)
    last_line = "".join(errors.read().decode(errors="replace").strip().splitlines()[-1:])
    return RuntimeFailed(one_line(last_line) or f"it ended with code {code}")
