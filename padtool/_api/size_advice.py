"""Words the error for an input of a size that a model does not take.

It names a command only after a trial in memory has shown that the new model takes the input.
"""

from __future__ import annotations

from collections.abc import Set

from padtool._analysis.input_shapes import SizeFails, check_operands_fit
from padtool._analysis.survey import Survey
from padtool._analysis.walk import InputAxis
from padtool._core.errors import PadtoolError
from padtool._core.geometry import size_text
from padtool._core.parsing import LetteredShapes, Shapes
from padtool._formats import read
from padtool._io.files import Source, Spliced, beside
from padtool._proof.records import no_progress
from padtool._report.next_steps import command, for_another_size
from padtool._run.drive import Runnable
from padtool._run.feeds import WrongSize

_CURE = "To make it take this one"


def for_failing_size(
    error: SizeFails, shapes: Shapes, runnable: Runnable, path: str | None
) -> PadtoolError:
    """Words a dynamic size at which an operator fails."""
    sentences = [f"the model does not work at {_text(shapes)}: {error.failure}"]
    if error.nearest:
        sentences.append(f"The nearest size that works is {' or '.join(map(_text, error.nearest))}")
    if line := _fit_command(runnable.source, shapes, path):
        sentences.append(f"{_CURE}: {line}")
    return PadtoolError(". ".join(sentences))


def for_fixed_size(error: WrongSize, runnable: Runnable, path: str | None) -> PadtoolError:
    """Words a size that differs from the file's. A reshape comes first, since it pads nothing."""
    source, shapes = runnable.source, error.shapes
    changes = {
        InputAxis(port.tensor, axis): (shapes[name][axis] or 0) - fixed
        for name, port in runnable.inputs.items()
        if port.tensor and len(shapes.get(name, ())) == len(port.size or ())
        for axis, fixed in enumerate(port.size or ())
        if fixed is not None and fixed != shapes[name][axis]
    }
    try:
        _reshaped(source, shapes)
    except PadtoolError as refusal:
        if not changes.keys() <= Survey(runnable.model.analysis).titles.keys():
            # Other channels, say, are a fault of the input.
            return error
        is_smaller = max(changes.values(), default=0) <= 0
        line = _fit_command(source, shapes, path) if is_smaller else None
        if not (line := line or _free_and_fit_commands(runnable, shapes, changes.keys(), path)):
            return PadtoolError(f"{error}, and `padtool reshape` does not get there: {refusal}")
    else:
        line = for_another_size("reshape", path, shapes)
    return PadtoolError(f"{error}. {_CURE}: {line}")


def _reshaped(source: Source, shapes: LetteredShapes) -> Source:
    from padtool._transform.reshape.steps import reshaped

    pieces = reshaped(source, shapes, {}, no_progress).pieces
    return Source(Spliced(source.data, pieces), source.path)


def _free_and_fit_commands(
    runnable: Runnable, shapes: Shapes, axes: Set[InputAxis], path: str | None
) -> str | None:
    """Tries to make these axes dynamic, and then to pad them to a size that works."""
    freed = {
        name: tuple(
            f"size{axis}" if (runnable.inputs[name].tensor, axis) in axes else n
            for axis, n in enumerate(shape)
        )
        for name, shape in shapes.items()
    }
    try:
        source = _reshaped(runnable.source, freed)
    except PadtoolError:
        return None
    output = beside(path, "reshape") if path else "OUT"
    words = [f"{name}={','.join(map(str, shape))}" for name, shape in freed.items()]
    then = _fit_command(source, shapes, output)
    return then and f"{command('reshape', path, output=output, shape=words)} && {then}"


def _fit_command(source: Source, shapes: Shapes, path: str | None) -> str | None:
    """Tries a fit for every size, and then one for these shapes alone."""
    from padtool._transform.pipeline import fitted

    for given in ({}, shapes):
        try:
            pieces = fitted(source, given, "constant").pieces
            new = read(Source(Spliced(source.data, pieces), source.path), shapes)
            check_operands_fit(new.analysis)
        except PadtoolError:
            continue
        return for_another_size("fit", path, given)
    return None


def _text(shapes: Shapes) -> str:
    return ", ".join(map(size_text, shapes.values()))
