"""Does the work of `run`: checks the inputs and the disk, runs, and writes the outputs."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from padtool._analysis.input_shapes import SizeFails, check_operands_fit
from padtool._api.opening import PathLike
from padtool._api.size_advice import for_failing_size, for_fixed_size
from padtool._core.byte_counts import as_bytes, bytes_text
from padtool._core.errors import PadtoolError
from padtool._core.streams import Stream
from padtool._core.words import listed
from padtool._formats import naming, opened, path_of, read
from padtool._graph.values import cells_of
from padtool._io.arrays import read_arrays, write_npy, write_npz
from padtool._io.files import real_path
from padtool._io.ledger import guarded, note_input
from padtool._io.scratch import Scratch
from padtool._io.staging import check_writable, output_path, staging
from padtool._proof.records import Progress
from padtool._report.run import ArrayInfo, RunReport
from padtool._report.text import progress_bar
from padtool._run.drive import DoesNotRun, Runnable, for_user
from padtool._run.feeds import Allocate, Feeds, InputCheck, Inputs, WrongSize
from padtool._run.runtimes import runtime_name
from padtool._run.streaming import (
    ChunkLoop,
    check_totals,
    checked_stream,
    signal_ports,
    ticking,
    total_of,
)
from padtool._run.trace import Port
from padtool._transform.stages.records import StagePlan

if TYPE_CHECKING:
    from padtool._formats import ModelLike


@guarded()
def run_with_report(
    model: ModelLike,
    inputs: Inputs,
    memory: int | str | None,
    runtime: bool,
    providers: str | Sequence[str] | None,
    scratch: PathLike | None,
    output: PathLike | None,
    progress: bool,
    is_strict: bool = False,
) -> tuple[Feeds, RunReport]:
    """Takes the arguments of `run`. For `is_strict`, see `InputCheck`."""
    budget = None if memory is None else _Budget(as_bytes(memory, "--memory"), Scratch(scratch))
    file = None if output is None else _OutputFile(output)
    arrays = _arrays(inputs, budget)
    path, bar = path_of(model), partial(progress_bar, is_wanted=progress)
    with naming(path), opened(model) as source:
        # No name holds the job, so that the weights are garbage when the model is closed.
        outputs, report = _Job(
            path, for_user(source, read(source, {}), runtime, providers), budget, file, bar
        ).run(arrays, is_strict)
    if file:
        file.write(outputs)
    return outputs, report


class _Budget(NamedTuple):
    memory: int
    scratch: Scratch


def _arrays(inputs: Inputs, budget: _Budget | None) -> Mapping[str, ArrayLike]:
    if isinstance(inputs, str | os.PathLike):
        return read_arrays(inputs, budget.scratch if budget else None)
    for x in inputs.values() if isinstance(inputs, Mapping) else ():
        if isinstance(x, np.memmap) and x.filename:
            note_input(x.filename)
    return inputs


class _OutputFile:
    """The file that -o names: checked before the work begins, and written after it."""

    def __init__(self, name: PathLike) -> None:
        self.path = output_path(name, "the output")
        self._is_single = self.path.suffix.lower() == ".npy"
        if not self._is_single and self.path.suffix.lower() != ".npz":
            raise PadtoolError(f"cannot write {self.path}: name an .npy file or an .npz file")

    def check(self, names: Sequence[str], size: int, scratch: Scratch | None) -> None:
        """Raises unless it can take outputs of these names, and of this many bytes together."""
        if self._is_single and len(names) != 1:
            raise PadtoolError(
                f"cannot write {self.path}: the outputs are {listed(names)}; name an .npz file"
            )
        check_writable(self.path)
        folder = real_path(self.path).parent
        if scratch and os.stat(scratch.folder).st_dev == os.stat(folder).st_dev:
            # The outputs still lie in scratch files while they are written.
            size *= 2
        if size > (free := shutil.disk_usage(folder).free):
            raise PadtoolError(
                f"cannot write {self.path}: that needs {bytes_text(size)} on its disk, and "
                f"{bytes_text(free)} is free"
            )

    def write(self, outputs: Feeds) -> None:
        for name, y in outputs.items():
            if not isinstance(y, np.ndarray) or y.dtype.hasobject:
                raise PadtoolError(f"cannot write {self.path}: {name!r} is no tensor of numbers")
        with staging(self.path) as stage:
            if self._is_single:
                stage.fill(lambda file: write_npy(file, *outputs.values()))
            else:
                stage.fill(lambda file: write_npz(file, outputs))


@dataclass
class _Job:
    """One run of one model."""

    path: str | None
    runnable: Runnable
    budget: _Budget | None
    file: _OutputFile | None
    progress: Progress

    def run(self, arrays: Mapping[str, ArrayLike], is_strict: bool) -> tuple[Feeds, RunReport]:
        runnable, stream = self.runnable, self._stream_for(arrays)
        ports = signal_ports(stream, runnable.executor) if stream else runnable.executor.inputs
        check, chunks, plan = InputCheck(ports, is_strict, self._allocate), None, None
        try:
            feeds = check.feeds(arrays)
            if stream:
                chunks, outputs = (
                    stream.runs(total_of(stream, feeds)),
                    self._streamed(stream, feeds),
                )
            elif self.budget:
                outputs, plan = self._in_stages(self.budget, feeds)
            else:
                outputs = self._whole(feeds)
        except WrongSize as error:
            if stream:
                raise
            raise for_fixed_size(error, runnable, self.path) from None
        except DoesNotRun as error:
            if error.is_unsure and not runnable.in_runtime:
                advice = f"Try {runtime_name(runnable.model)}, with --runtime"
                raise PadtoolError(f"{error}. {advice}") from None
            raise
        return outputs, RunReport(
            path=self.path,
            output=str(self.file.path) if self.file else None,
            runtime=runtime_name(runnable.model) if runnable.in_runtime else None,
            inputs=_described(feeds, check.rounded),
            outputs=_described(outputs, {}),
            chunks=chunks,
            memory=self.budget.memory if self.budget else None,
            _plan=plan,
        )

    @property
    def _allocate(self) -> Allocate:
        return self.budget.scratch.array if self.budget else np.empty

    def _stream_for(self, arrays: Mapping[str, ArrayLike]) -> Stream | None:
        """Gives the model's stream, unless the caller drives that itself and gives one chunk."""
        if not (stream := self.runnable.model.stream):
            return None
        if stream.valid or stream.states:
            ports = self.runnable.executor.inputs
            hidden = {stream.valid, *(state.input for state in stream.states)}
            names = (name for p in ports if p.name in hidden for name in (p.name, *p.aliases))
            is_chunk = isinstance(arrays, Mapping) and any(name in arrays for name in names)
        else:
            try:
                is_chunk = bool(InputCheck(self.runnable.executor.inputs).feeds(arrays))
            except PadtoolError:
                is_chunk = False
        return None if is_chunk else checked_stream(self.runnable)

    def _whole(self, feeds: Feeds) -> Feeds:
        runnable = self.runnable
        # The executor checks sizes as it goes, and a second analysis would slow every run.
        if runnable.in_runtime or self.file:
            self._checked(feeds)
        steps = 1 if runnable.in_runtime else runnable.executor.steps
        try:
            with self.progress("Running", steps) as tick:
                return runnable.open(tick=tick)(feeds)
        except DoesNotRun:
            self._checked(feeds)
            raise

    def _in_stages(self, budget: _Budget, feeds: Feeds) -> tuple[Feeds, StagePlan]:
        from padtool._transform.stages.run import run_in_stages

        whole, for_inputs = self._checked(feeds), budget.scratch.taken
        outputs, plan = run_in_stages(whole, feeds, budget.memory, budget.scratch, self.progress)
        return outputs, replace(plan, scratch_bytes=for_inputs + plan.scratch_bytes)

    def _streamed(self, stream: Stream, signal: Feeds) -> Feeds:
        check_totals(stream, {i.name: signal[i.name].shape[i.axis] for i in stream.inputs})
        runs, ports = stream.runs(total_of(stream, signal)), self.runnable.executor.outputs
        names = [each.name for each in stream.outputs]
        size = runs * _bytes(self.runnable, [port for port in ports if port.name in names])
        if self.budget:
            self._check_chunk_fits(self.budget.memory)
            self.budget.scratch.require(size)
        self._check_file(names, size)
        session = self.runnable.open()
        with self.progress("Streaming", runs) as tick:
            loop = ChunkLoop(stream, self.runnable.executor, ticking(session, tick))
            return loop.joined(signal, self._allocate)

    def _check_chunk_fits(self, memory: int) -> None:
        from padtool._transform.stages.run import peak_of_one_run

        chunk = {
            name: np.zeros([n or 0 for n in port.size or ()], port.dtype)
            for name, port in self.runnable.inputs.items()
            if not port.optional
        }
        if (peak := peak_of_one_run(self.runnable, chunk)) > memory:
            raise PadtoolError(
                f"{bytes_text(memory)} of memory is too little for one chunk; give --memory "
                f"{bytes_text(peak).replace(' ', '')}, or stream with a smaller --chunk"
            )

    def _checked(self, feeds: Feeds) -> Runnable:
        """Reads the model at its inputs' sizes, and raises if those or the disk forbid a run."""
        needed = [port for port in self.runnable.executor.inputs if not port.optional]
        tensors = {each.tensor for each in self.runnable.model.analysis.graph.inputs}
        if other := next((port for port in needed if port.tensor not in tensors), None):
            raise PadtoolError(
                f"input {other.name!r} is a sequence or otherwise no tensor, and run takes only "
                "tensors. Export the model with a tensor for each input"
            )
        shapes = {port.name: feeds[port.name].shape for port in needed}
        sized = replace(self.runnable, model=read(self.runnable.source, shapes))
        try:
            check_operands_fit(sized.model.analysis)
        except SizeFails as error:
            raise for_failing_size(error, shapes, self.runnable, self.path) from None
        ports = sized.executor.outputs
        self._check_file([port.name for port in ports], _bytes(sized, ports))
        return sized

    def _check_file(self, names: Sequence[str], size: int) -> None:
        if self.file:
            self.file.check(names, size, self.budget.scratch if self.budget else None)


def _bytes(runnable: Runnable, ports: Sequence[Port]) -> int:
    """Counts the bytes of these outputs, as far as their sizes are known before the run."""
    values = runnable.model.analysis.values
    sizes = ([n or 0 for n in values[port.tensor].size or ()] for port in ports)
    return sum(
        cells_of(size) * np.dtype(port.dtype).itemsize
        for size, port in zip(sizes, ports, strict=True)
    )


def _described(arrays: Feeds, rounded: Mapping[str, str]) -> list[ArrayInfo]:
    tensors = ((name, x) for name, x in arrays.items() if isinstance(x, np.ndarray))
    return [ArrayInfo(name, x.shape, x.dtype.name, rounded.get(name)) for name, x in tensors]
