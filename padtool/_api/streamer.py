"""Feeds a streamed model with a live signal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from padtool._core.errors import PadtoolError
from padtool._io.files import Source
from padtool._report.next_steps import command

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from padtool._formats import ModelLike
    from padtool.ops._arguments import Array


class Streamer:
    """Runs a model that `stream` has made on a signal that comes in pieces of any length.

    Joined along time, the results of every `push` and of `finish` are the original's outputs.
    `runtime` uses onnxruntime or LiteRT in place of the reference executor, and `providers` names
    those of onnxruntime. It follows one signal at a time, from one thread at a time.
    """

    def __init__(
        self, model: ModelLike, runtime: bool = False, providers: str | Sequence[str] | None = None
    ) -> None:
        from padtool._formats import naming, opened, path_of, read
        from padtool._run.drive import for_user
        from padtool._run.feeds import InputCheck
        from padtool._run.streaming import ChunkLoop, checked_stream, signal_ports

        path = path_of(model)
        with naming(path):
            # It outlives the open file, and the current folder.
            with opened(model) as file:
                source = Source(file.data[:], file.path and file.path.absolute())
            runnable = for_user(source, read(source, {}), runtime, providers)
            if not (stream := checked_stream(runnable)):
                line = command("stream", path, chunk="N", output="OUT")
                raise PadtoolError(f"this is not a streamed model; make one with: {line}")
            self._loop = ChunkLoop(stream, runnable.executor, runnable.open())
        self.stream = stream
        """The model's chunk, delays and states."""
        self._check = InputCheck(signal_ports(stream, runnable.executor), is_strict=True)
        self._totals = stream.exact_totals

    def push(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Takes the next cells of each input, and gives the output cells that are now final.

        Either may be none. An input without time, such as a speaker, is needed in the first call
        for a signal, and holds until another is given.
        """
        if self._loop.held and isinstance(inputs, Mapping):
            inputs = {**self._loop.held, **inputs}
        return self._loop.push(self._check.next_feeds(inputs))

    @property
    def missing(self) -> int:
        """The cells to push before `finish`, for a total at which the stream is exact."""
        total = max(self._loop.totals.values())
        return self._totals.at_least(total) - total

    def finish(self) -> dict[str, Array]:
        """Ends the signal, and gives the rest of each output.

        It raises for a total at which the stream is not exact. Either way, the next `push` begins
        a new signal.
        """
        from padtool._run.streaming import check_totals

        try:
            check_totals(self.stream, self._loop.totals)
            return self._loop.finish()
        finally:
            self.reset()

    def reset(self) -> None:
        """Drops the signal so far."""
        self._loop.reset()
