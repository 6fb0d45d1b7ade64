"""The command that a page reports on, and what its reader can run next.

A model that was given in memory has no path, so it gets advice in words or as Python.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from padtool._core.parsing import Shapes, shape_words
from padtool._core.words import counted
from padtool._formats.model import Model
from padtool._report.next_steps import IN_MEMORY, NextStep, as_argument, looser_purpose, path_beside
from padtool._report.text import command
from padtool._rewrite.steps import RewriteOutcome
from padtool._targets.catalogue import TARGETS
from padtool._targets.records import UNJUDGED, Finding
from padtool._targets.rules import Target
from padtool._verify.criteria import Criteria
from padtool._verify.findings import VerifyOutcome

_USUAL_TARGET = {"onnx": "onnxruntime", "tflite": "xnnpack"}
_TO_JUDGE = NextStep("Each site that could not be judged says what would decide it.")


class Commands(NamedTuple):
    """The arguments of what was run, and the steps that follow from its result."""

    models: Sequence[str] = ()
    flags: Sequence[str] = ()
    steps: Sequence[NextStep] = ()


def _argument(path: str | None, placeholder: str = "MODEL") -> str:
    return as_argument(path) if path else placeholder


def _is_built_in(target: Target) -> bool:
    """The command line knows no target that a program has made."""
    return TARGETS.get(target.name) is target


def _are_unjudged(findings: Sequence[Finding]) -> bool:
    return {finding.rule for finding in findings} == {UNJUDGED}


def of_inspect(path: str | None, model: Model, shapes: Shapes) -> Commands:
    flags = shape_words(shapes)
    steps = list(_after_inspect(path, model, flags)) if path else [IN_MEMORY]
    return Commands([_argument(path)], flags, steps)


def _after_inspect(path: str, model: Model, flags: Sequence[str]) -> Iterator[NextStep]:
    name = as_argument(path)
    if any(note.code == "illegal" for site in model.sites for note in site.notes):
        purpose = "Correct the illegal sites and export again. To list every fault of the file"
        yield NextStep(purpose, command("verify", name, *flags))
        return
    if any(site.spelling.startswith("same") for site in model.sites):
        line = command("rewrite", name, "-o", path_beside(path, "explicit"), *flags)
        yield NextStep("To replace SAME by explicit pads", line)
    yield NextStep(
        "To see whether a runtime or converter takes this padding (padtool targets lists them)",
        command("check", name, "--target", _USUAL_TARGET[model.format], *flags),
    )


def of_check(
    path: str | None, target: Target, shapes: Shapes, findings: Sequence[Finding], left: int
) -> Commands:
    """`left` is how many findings there are after `rewrite --target`."""
    flags = ["--target", target.name, *shape_words(shapes)]
    if left >= len(findings) and _are_unjudged(findings):
        return Commands([_argument(path)], flags, [_TO_JUDGE])
    steps = _after_check(path, target, shapes, len(findings), left)
    return Commands([_argument(path)], flags, list(steps))


def _after_check(
    path: str | None, target: Target, shapes: Shapes, findings: int, left: int
) -> Iterator[NextStep]:
    if not findings:
        yield NextStep(
            f"No change is needed. padtool checks padding alone, so try the model in {target.name}."
        )
        return
    if left >= findings:
        purpose = "No rewrite helps. To see why, and whether --shape would change that"
    elif left:
        purpose = f"A rewrite leaves {counted(left, 'finding')} of {findings}, and says why"
    else:
        purpose = "To fix every finding"
    if not (path and _is_built_in(target)):
        given = f", shapes={dict(shapes)!r}" if shapes else ""
        named = repr(target.name) if _is_built_in(target) else "target"
        line = f"padtool.rewrite({repr(path) if path else 'model'}, target={named}{given})"
        yield NextStep(f"{purpose}, in Python", line)
        return
    words = "rewrite", as_argument(path), "--target", target.name, *shape_words(shapes)
    output = path_beside(path, target.name)
    if left >= findings:
        yield NextStep(purpose, command(*words, "--dry-run"))
        return
    yield NextStep(purpose, command(*words, "-o", output))
    if not left:
        yield NextStep("Then this check passes", command("check", output, "--target", target.name))


@dataclass(frozen=True)
class RewriteCall:
    """The arguments of `rewrite`, with None for the path of a model in memory."""

    path: str | None
    to: str | None
    target: Target | None
    has_original: bool
    original: str | None
    shapes: Shapes
    only: Sequence[str]
    grow_kernels: bool
    static: bool
    strict: bool
    output: str | None
    in_place: bool
    dry_run: bool

    def changes(self) -> list[str]:
        """The flags that say what to change."""
        words = ["--to", self.to] if self.to else []
        words += ["--target", self.target.name] if self.target else []
        words += ["--like", _argument(self.original, "ORIGINAL")] if self.has_original else []
        words += shape_words(self.shapes)
        words += [word for pattern in self.only for word in ("--only", pattern)]
        return words + _switches({"--grow-kernels": self.grow_kernels, "--static": self.static})

    def destination(self) -> list[str]:
        if self.in_place:
            return ["--in-place"]
        return ["-o", as_argument(self.output)] if self.output else []


def _switches(given: dict[str, bool]) -> list[str]:
    return [flag for flag, is_given in given.items() if is_given]


def of_rewrite(call: RewriteCall, outcome: RewriteOutcome) -> Commands:
    is_dry = call.dry_run or not call.destination()
    switches = _switches({"--strict": call.strict, "--dry-run": is_dry})
    flags = [*call.changes(), *call.destination(), *switches]
    return Commands([_argument(call.path)], flags, list(_after_rewrite(call, outcome)))


def _after_rewrite(call: RewriteCall, outcome: RewriteOutcome) -> Iterator[NextStep]:
    target, is_unmet = call.target, bool(outcome.judgement.findings)
    if _are_unjudged(outcome.judgement.findings):
        yield _TO_JUDGE
    elif target and is_unmet:
        yield NextStep(
            f"{target.name} still refuses the sites under Still unmet. Open their rows for the "
            "reasons, and change those layers in the source model if no flag helps."
        )
    is_custom = target is not None and not _is_built_in(target)
    if not outcome.output:
        if not (outcome.changed or call.shapes):
            yield NextStep("The rewrite changes nothing, so there is nothing to write.")
        elif not call.path or is_custom or (call.has_original and not call.original):
            yield NextStep("To write the new model, call save(path) on the result in Python.")
        else:
            label = target.name if target else "repaired" if call.original else call.to
            where = call.destination() or ["-o", path_beside(call.path, label or "explicit")]
            line = command("rewrite", as_argument(call.path), *call.changes(), *where)
            yield NextStep("Nothing was written. To write what can be rewritten", line)
        return
    output = as_argument(outcome.output)
    if target and not is_unmet and not is_custom:
        line = command("check", output, "--target", target.name)
        yield NextStep(f"To confirm that {target.name} takes the new model", line)
    first = call.original if call.has_original else call.path
    if first and first != outcome.output:
        line = command("verify", as_argument(first), output, *shape_words(call.shapes))
        yield NextStep("To run both models and compare their outputs", line)
    else:
        yield NextStep("To validate the new model", command("verify", output))


@dataclass(frozen=True)
class VerifyCall:
    """The arguments of `verify` besides the models."""

    shapes: Shapes
    inputs: str | None
    criteria: Criteria
    runtime: bool


def of_verify(call: VerifyCall, outcome: VerifyOutcome, is_repairable: bool) -> Commands:
    """`is_repairable` says that `rewrite B --like A` succeeds."""
    models = list(map(_argument, outcome.paths, "AB"))
    feeds = shape_words(call.shapes) + (
        ["--input", as_argument(call.inputs)] if call.inputs else []
    )
    flags = [*feeds, *call.criteria.flags, *_switches({"--runtime": call.runtime})]
    found, last, steps = outcome.findings, outcome.paths[-1], []
    if found.answer == "equal":
        steps.append(NextStep("No change is needed."))
        if found.unchecked:
            steps.append(NextStep("The list above says what padtool had to leave out, and why."))
    elif found.suggestions and all(outcome.paths):
        purpose = looser_purpose(" ".join(each.flags) for each in found.suggestions)
        steps += [
            NextStep(purpose, command("verify", *models, *feeds, *each.flags))
            for each in found.suggestions
        ]
    elif found.answer == "undecided":
        steps.append(NextStep("The list under Undecided says what is missing for an answer."))
    elif is_repairable and last:
        output, shapes = path_beside(last, "repaired"), shape_words(call.shapes)
        repair = command("rewrite", models[1], "--like", models[0], *shapes, "-o", output)
        steps.append(NextStep("To give B the padding of A", repair))
        steps.append(NextStep("Then they are equal", command("verify", models[0], output, *shapes)))
    elif len(models) == 1:
        steps.append(NextStep("Correct the findings in the source model, and export it again."))
    else:
        text = "Start at the first difference, since later ones often follow from it."
        steps.append(NextStep(f"{text} Correct that layer in the source of B, and export again."))
    return Commands(models, flags, steps)
