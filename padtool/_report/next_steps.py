"""Decides which commands a report suggests, for the terminal and for a page.

A model that was given in memory has no path, so it gets advice in words or as Python.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from padtool._core.notes import NeedsShape
from padtool._core.parsing import Shapes, shape_words
from padtool._core.tiling import AxisDetails
from padtool._core.words import counted
from padtool._io.files import beside
from padtool._report.site_answers import are_unjudged
from padtool._report.text import printable
from padtool._targets.catalogue import TARGETS
from padtool._targets.records import Finding
from padtool._targets.rules import Target

if TYPE_CHECKING:
    from padtool._formats.model import Model
    from padtool._rewrite.advice import Forecast
    from padtool._rewrite.driver import RewriteOutcome
    from padtool._transform.advice import Suitable
    from padtool._verify.steps import VerifyOutcome

_TILE, _IMAGE = 512, 2048
_LARGE_HALO = 48
"""From here on, square tiles of `_TILE` do half as much work again."""
_USUAL_TARGET = {"onnx": "onnxruntime", "tflite": "xnnpack"}


class NextStep(NamedTuple):
    purpose: str
    line: str = ""
    """A command, or a line of Python. Empty if the advice is in words alone."""
    brief: str = ""
    """What a terminal prints in front of the line, in place of the purpose."""
    only: Literal["page", "terminal"] | None = None


def _on_page(purpose: str, line: str = "") -> NextStep:
    return NextStep(purpose, line, only="page")


_IN_MEMORY = _on_page("Give padtool this model as a file, and the page suggests the next commands.")
_TO_JUDGE = _on_page("Each site that could not be judged says what would decide it.")
TO_SAVE = _on_page("To write the new model, call save(path) on the result in Python.")
NO_CHANGE = _on_page("No change is needed.")


def command(name: str, /, *models: str | None, **flags: object) -> str:
    """Spells a command line. A flag's value is a switch, shapes, a word, or a list to repeat it.

    In a list, a pair stands for [NAME=]VALUE.
    """
    words = ["padtool", name, *(_argument(model or "MODEL") for model in models)]
    for keyword, value in flags.items():
        flag = "-o" if keyword == "output" else f"--{keyword.replace('_', '-')}"
        if isinstance(value, Mapping):
            words += shape_words(value)
        elif isinstance(value, list):
            words += (word for each in value for word in (flag, _named(each)))
        elif value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += flag, f"{value:g}" if isinstance(value, float) else _argument(str(value))
    return printable(shlex.join(words))


def _named(value: str | tuple[str, object]) -> str:
    if isinstance(value, str):
        return value
    name, what = value
    return f"{name}={what}" if name else str(what)


def _argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _is_built_in(target: Target) -> bool:
    """Whether the command line knows it, as it knows no target that a program has made."""
    return TARGETS.get(target.name) is target


def after_inspect(
    path: str | None,
    model: Model,
    shapes: Shapes,
    has_sizes: bool,
    forecast: Forecast,
    suitable: Suitable,
) -> Iterator[NextStep]:
    if not path:
        yield _IN_MEMORY
        return
    rewritable, staying, foldable = forecast
    is_illegal = any(note.code == "illegal" for site in model.sites for note in site.notes)
    if has_sizes or suitable.has_tiles:
        purpose = "If your tiles have seams" if suitable.has_tiles else "For more on the sizes"
        yield NextStep(purpose, command("field", path, shape=shapes))
    if not is_illegal:
        yield from _by_problem(path, suitable)
    if rewritable or staying:
        left = f" and leaves {len(staying)}" if staying else ""
        yield NextStep(f"A rewrite makes {counted(rewritable, 'site')} explicit{left}.")
    if is_illegal:
        purpose = "Correct the illegal sites and export again. To list every fault of the file"
        yield NextStep(purpose, command("verify", path, shape=shapes))
        return
    if rewritable:
        line = command("rewrite", path, output=beside(path, "explicit"), shape=shapes)
        yield NextStep("To replace SAME by explicit pads", line, brief="Next:")
    elif staying:
        line = command("rewrite", path, dry_run=True, shape=shapes)
        yield NextStep("To see why they stay", line, brief="Next, for the reasons:")
    elif model.sites:
        which = "Every pad that padtool reads" if model.analysis.other_padding else "Every pad"
        purpose = f"{which} is explicit already. Next, to check a converted copy"
        yield NextStep(purpose, command("verify", path, "COPY", shape=shapes), only="terminal")
    if foldable:
        line = command("rewrite", path, to="folded", output=beside(path, "folded"), shape=shapes)
        yield NextStep("To fold Pads into the operators that read them", line)
    if any(isinstance(note, NeedsShape) for note in staying):
        yield NextStep("Add --shape to resolve the sites that depend on a dynamic size.")
    yield _on_page(
        "To see whether a runtime or converter takes this padding (padtool targets lists them)",
        command("check", path, target=_USUAL_TARGET[model.format], shape=shapes),
    )


def _by_problem(path: str, suitable: Suitable) -> Iterator[NextStep]:
    """Suggests each change to the whole model that has a plan."""
    if suitable.fit is not None:
        line = command("fit", path, output=beside(path, "fit"), shape=suitable.fit)
        yield NextStep("To make it take more sizes", line)
    if suitable.reshape:
        line = command("reshape", path, output=beside(path, "reshaped"), shape=suitable.reshape)
        yield NextStep("If you need another size, such as this", line)
    if suitable.mask is not None:
        line = command("mask", path, output=beside(path, "masked"), shape=suitable.mask)
        yield NextStep("If your batch or fixed shape gives other numbers", line)
    if suitable.array_suffixes:
        x, y = suitable.array_suffixes
        line = command("run", path, input=f"INPUT{x}", output=f"OUTPUT{y}", memory="2G")
        yield NextStep("If it runs out of memory", line, only="terminal")
    if suitable.stream:
        flags = suitable.stream._asdict()
        front = beside(path, "front") if flags.pop("needs_front") else None
        line = command("stream", path, output=beside(path, "streamed"), front=front, **flags)
        what = "its back part" if front else "it"
        yield NextStep(f"To run {what} chunk by chunk, with no clicks", line)


def after_check(
    path: str | None, target: Target, shapes: Shapes, findings: Sequence[Finding], left: int
) -> list[NextStep]:
    """Suggests `rewrite --target`, after which `left` findings remain."""
    name, helps = target.name, left < len(findings)
    if not findings:
        text = f"padtool checks padding alone, so try the model in {name}."
        return [_on_page(f"{NO_CHANGE.purpose} {text}")]
    if not helps and are_unjudged(findings):
        return [_TO_JUDGE]
    if not helps:
        purpose = "No rewrite helps. To see why, and whether --shape would change that"
    elif left:
        purpose = f"A rewrite leaves {counted(left, 'finding')} of {len(findings)}, and says why"
    else:
        purpose = "To fix every finding"
    if not (path and _is_built_in(target)):
        given = f", shapes={dict(shapes)!r}" if shapes else ""
        named = repr(name) if _is_built_in(target) else "target"
        line = f"padtool.rewrite({repr(path) if path else 'model'}, target={named}{given})"
        return [NextStep(f"{purpose}, in Python", line)]
    if not helps:
        line = command("rewrite", path, target=name, shape=shapes, dry_run=True)
        return [NextStep(purpose, line, brief="No rewrite helps. For the reasons:")]
    output = beside(path, name)
    line = command("rewrite", path, target=name, shape=shapes, output=output)
    fix = NextStep(purpose, line, brief="Next:")
    then = _on_page("Then this check passes", command("check", output, target=name))
    return [fix] if left else [fix, then]


def after_rewrite(
    path: str | None,
    original: str | None,
    target: Target | None,
    flags: dict[str, Any],
    outcome: RewriteOutcome,
) -> Iterator[NextStep]:
    """Suggests writing the model, or comparing it with the `original` that it must equal."""
    unmet, output = outcome.judgement.findings, outcome.output
    is_custom = target is not None and not _is_built_in(target)
    if are_unjudged(unmet):
        yield _TO_JUDGE
    elif target and unmet:
        yield NextStep(
            f"{target.name} still refuses the sites under Still unmet. Open their rows for the "
            "reasons, and change those layers in the source model if no flag helps."
        )
    if output:
        if target and not unmet and not is_custom:
            line = command("check", output, target=target.name)
            yield NextStep(f"To confirm that {target.name} takes the new model", line)
        if original and original != output:
            line = command("verify", original, output, shape=flags["shape"])
            yield NextStep("To run both models and compare their outputs", line)
        else:
            yield NextStep("To validate the new model", command("verify", output))
    elif not (outcome.changed or flags["shape"]):
        yield NextStep("The rewrite changes nothing, so there is nothing to write.")
    elif not (path and original) or is_custom:
        yield TO_SAVE
    else:
        again = flags | {"strict": False, "dry_run": False}
        if not (flags["output"] or flags["in_place"]):
            label = "repaired" if flags["like"] else flags["target"] or flags["to"] or "explicit"
            again["output"] = beside(path, label)
        purpose = "Nothing was written. To write what can be rewritten"
        yield NextStep(purpose, command("rewrite", path, **again))


def after_verify(
    outcome: VerifyOutcome, shapes: Shapes, inputs: str | None, is_repairable: bool
) -> Iterator[NextStep]:
    """Suggests a looser comparison, or `rewrite B --like A` if that has been seen to work."""
    found, a, b = outcome.findings, outcome.paths[0], outcome.paths[-1]
    if found.answer == "equal":
        yield NO_CHANGE
        if found.unchecked:
            yield _on_page("The list above says what padtool had to leave out, and why.")
    elif found.suggestions and a and b:
        purpose = "Their weights are close, and their outputs are not. To compare padding alone"
        if any(each.tolerance is not None for each in found.suggestions):
            purpose = "They differ in precision alone. To allow for that"
        for each in found.suggestions:
            yield NextStep(
                purpose, command("verify", a, b, shape=shapes, input=inputs, **vars(each))
            )
    elif found.answer == "undecided":
        yield _on_page("The list under Undecided says what is missing for an answer.")
    elif is_repairable and b:
        output = beside(b, "repaired")
        repair = command("rewrite", b, like=a, shape=shapes, output=output)
        yield _on_page("To give B the padding of A", repair)
        yield _on_page("Then they are equal", command("verify", a, output, shape=shapes))
    elif len(outcome.paths) == 1:
        yield _on_page("Correct the findings in the source model, and export it again.")
    else:
        yield _on_page(
            "Start at the first difference, since later ones often follow from it. "
            "Correct that layer in the source of B, and export again."
        )


def after_field(
    path: str | None,
    axes: Sequence[AxisDetails],
    shapes: Shapes,
    fit: Shapes | None,
    ports: tuple[int, int],
) -> Iterator[NextStep]:
    """Suggests stages, tiles, and `fit` with the shapes `fit` if that works and adds anything."""
    is_blocked = any(axis.figures.blocked_by for axis in axes)
    if is_blocked or any(max(axis.figures.halo or [0]) >= _LARGE_HALO for axis in axes):
        gain = "with the result of one whole run" if is_blocked else "with little of this overlap"
        x, y = (f"{name}.{'npz' if n > 1 else 'npy'}" for name, n in zip("xy", ports, strict=True))
        line = command("run", path, input=x, output=y, memory="1G")
        yield NextStep(f"To run a large input in stages, in bounded memory and {gain}", line)
    if not path:
        yield _IN_MEMORY
        return
    if fit is not None:
        sizes = "smaller sizes" if any(axis.is_fixed for axis in axes) else "every size"
        purpose = f"To make it take {'another size, such as this' if fit else sizes}"
        yield NextStep(purpose, command("fit", path, output=beside(path, "fit"), shape=fit))
    examples = [example for axis in axes if (example := _size_and_tile(axis))]
    if ports == (1, 1) and axes and len(examples) == len(axes):
        size, tile = zip(*examples, strict=True)
        given = f", {dict(shapes)!r}" if shapes else ""
        line = f"padtool.field({path!r}{given}).tiles(size={size}, tile={tile})"
        yield NextStep("To cut a large input into exact tiles, in Python", printable(line))


def _size_and_tile(axis: AxisDetails) -> tuple[int, int] | None:
    if not (tiling := axis.tiling):
        return None
    least = tiling.least_tile(tiling.sizes.at_least(_IMAGE))
    tile = tiling.fixed or max(_TILE, 2 * least)
    size = tiling.sizes.at_least(max(_IMAGE, 4 * tile))
    return (size, tile) if size in tiling.sizes and tile >= tiling.least_tile(size) else None


def for_another_size(name: Literal["fit", "reshape"], path: str | None, shapes: Shapes) -> str:
    """Spells the command that makes a model take these shapes, or without any, every size."""
    named = shapes if len(shapes) > 1 else dict(zip([""], shapes.values(), strict=False))
    return command(name, path, output=beside(path, name) if path else "OUT", shape=named)


def after_resizing(output: str | None) -> list[NextStep]:
    if not output:
        return [TO_SAVE]
    return [NextStep("To see how the new model pads", command("inspect", output))]


def after_stream(path: str | None, output: str | None, is_cut: bool) -> Iterator[NextStep]:
    yield _on_page("Run the new model chunk by chunk, as described above.")
    if output:
        line = printable(f"padtool.Streamer({output!r}, runtime=True)")
        yield NextStep("To feed it pieces of any length, in Python", line)
    if not is_cut:
        yield from in_runtime_too(path, output)


def in_runtime_too(path: str | None, output: str | None) -> Iterator[NextStep]:
    if path and output:
        line = command("verify", path, output, runtime=True)
        yield NextStep("To compare the two in the real runtime as well", line)
