"""Runs a model on a user's data: whole, in stages within a budget, or as a stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from padtool._api.commands import PathLike

if TYPE_CHECKING:
    from padtool._formats import ModelLike
    from padtool._run.feeds import Inputs
    from padtool.ops._arguments import Array


def run(
    model: ModelLike,
    inputs: Inputs,
    memory: int | str | None = None,
    runtime: bool = False,
    providers: str | Sequence[str] | None = None,
    scratch: PathLike | None = None,
    *,
    output: PathLike | None = None,
    progress: bool = False,
) -> dict[str, Array]:
    """Runs a model, and returns its outputs by name.

    `inputs` maps names to arrays, which may be mapped files, or is the path of an .npy or .npz
    file. With `memory`, in bytes or as "512M", the tensors that are alive at once stay within it,
    and the result equals one whole run. What waits between the stages, and any large output, is
    then mapped from a file without a name in the folder `scratch`. `runtime` uses onnxruntime or
    LiteRT in place of the reference executor, and `providers` names those of onnxruntime.
    A model that `stream` has made takes a whole signal, unless it is given its states.
    `output` names an .npy or .npz file to write. `progress` shows a bar if stderr is a terminal.
    """
    from padtool._api.running import run_with_report

    return run_with_report(model, inputs, memory, runtime, providers, scratch, output, progress)[0]
