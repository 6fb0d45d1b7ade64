"""The steps of `reshape`: match the shapes, plan, write, read back and prove."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.input_shapes import check_operands_fit, named_inputs
from padtool._analysis.survey import Survey, restricted_axes
from padtool._analysis.walk import InputAxis
from padtool._core import lengths
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size, admits, filled
from padtool._core.lengths import LONG, LONG_INPUTS, WITH_DEFAULTS, Dim, Length, Shape
from padtool._core.notes import Cause, Note
from padtool._core.parsing import LetteredShapes, LetteredSize, shape_words
from padtool._core.sizes import ANY_SIZE, InputSizes
from padtool._core.streams import METADATA_KEY
from padtool._core.words import listed
from padtool._formats import read
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import ModelGraph, Node, Tensor
from padtool._graph.patch import Part, Patch
from padtool._io.files import Piece, Source
from padtool._proof.records import Progress
from padtool._proof.reshaped import ReshapeProof, size_findings
from padtool._rewrite.output import blaming_a_fault
from padtool._run.drive import Runnable
from padtool._transform.pipeline import (
    Transformed,
    as_runnable,
    check_not_masked,
    failed_proof,
    unproved,
    wording_refusals,
)
from padtool._transform.reshape.changes import OldSize
from padtool._transform.reshape.formulas import Conflict, Plan
from padtool._transform.reshape.patching import Patcher
from padtool._transform.reshape.records import ReshapedPort, SizeChange
from padtool._transform.reshape.report import changed_sizes, notes_on, ports_of
from padtool._transform.reshape.search import ReadingSearch

_EXAMPLE_BATCH, _EXAMPLE_LENGTH = 2, 64
_STEPS = tuple(sorted({2**n * odd for n in range(1, 9) for odd in (1, 3, 5)}))
"""The strides at whose multiples, counted from the old size, a size that works is looked for."""


class ReshapeReport(NamedTuple):
    inputs: list[ReshapedPort]
    outputs: list[ReshapedPort]
    changed: list[SizeChange]
    sizes: list[InputSizes]


def reshaped(
    source: Source, shapes: LetteredShapes, words: Mapping[str, str], progress: Progress
) -> Transformed[ReshapeReport]:
    model = read(source, {})
    request = _Request(model, shapes)
    with wording_refusals("reshape"), blaming_a_fault(model):
        plan = request.plan(words)
        patcher = Patcher(model, plan, request.shapes(least=1), folds=not request.frees)
        new = _written(source, model, patcher, request.letters(patcher.analysis))
        _prove(source, model, request, plan, new, progress)
    after = new.runnable.model
    ports = ports_of(model, patcher.analysis, request.letters(patcher.analysis))
    sizes = restricted_axes(after.analysis) if request.frees else []
    report = ReshapeReport(*ports, changed_sizes(request.old, patcher.analysis), sizes)
    notes = [*notes_on(plan), *new.notes]
    return Transformed(model, new.pieces, report, notes)


def check_plan(model: Model, shapes: LetteredShapes) -> None:
    """Raises `PadtoolError` if `reshape` would refuse before its proof."""
    request = _Request(model, shapes)
    with wording_refusals("reshape"):
        plan = request.plan({}, advises=False)
        Patcher(model, plan, request.shapes(least=1), folds=not request.frees).patch({})


class _Request:
    """The shapes that the user asks for, beside those that the file has."""

    def __init__(self, model: Model, shapes: LetteredShapes) -> None:
        check_not_masked(model, "reshape")
        if model.metadata(METADATA_KEY) is not None:
            raise PadtoolError(
                "this model is streamed; reshape its original, and stream the result"
            )
        graph = self._graph = model.analysis.graph
        given = named_inputs(graph.inputs, shapes)
        # A TFLite file's other signatures may have inputs of the same names. They stay as they are.
        self.given = {t: size for t, size in given.items() if t.graph is graph.roots[0]}
        if not self.given:
            raise PadtoolError("only the inputs of the first signature can be reshaped")
        self.frees = any(None in _numbers(size) for size in self.given.values())
        fed = (each.tensor for each in graph.inputs if not each.has_default)
        self._others = [t for t in fed if t.graph is graph.roots[0] and t not in self.given]
        pinned = {
            t: filled(t.declared_size or _numbers(n), _numbers(n)) for t, n in self.given.items()
        }
        declared = Analysis(graph, pinned, assumed=WITH_DEFAULTS)
        self.old_sizes = _examples(declared, [*self.given, *self._others])
        """The file's own, with the number that is asked for, or an example, where it has none."""
        is_same = self.old_sizes == pinned
        self.old = OldSize(declared if is_same else self._at(self.old_sizes), declared)
        check_operands_fit(declared)

    def _at(self, sizes: Mapping[Tensor, Size]) -> Analysis:
        return Analysis(self._graph, sizes, assumed=WITH_DEFAULTS)

    def _changed(self, sizes: Mapping[Tensor, LetteredSize]) -> list[InputAxis]:
        """Lists the lengths that the file fixes, and that are to be others."""
        return [
            InputAxis(tensor, axis)
            for tensor, size in sizes.items()
            for axis, (old, new) in enumerate(zip(tensor.declared_size or (), size, strict=False))
            if old is not None and old != new
        ]

    def shapes(
        self, least: int, sizes: Mapping[Tensor, LetteredSize] | None = None
    ) -> dict[Tensor, Shape]:
        """Gives each letter a dynamic length, which is the same wherever the letter is."""
        by_letter: dict[object, Length] = {}

        def dim(tensor: Tensor, axis: int, entry: int | str | None) -> Dim:
            if isinstance(entry, int):
                return entry
            new = lengths.unknown(Cause.dynamic_input(tensor.name), least)
            return by_letter.setdefault(entry or (tensor, axis), new)

        return {
            tensor: tuple(dim(tensor, axis, entry) for axis, entry in enumerate(size))
            for tensor, size in (sizes or self.given).items()
        }

    def letters(self, analysis: Analysis) -> dict[tuple[Tensor, int], str]:
        """Names the axes that become dynamic, and the axes of outputs that are as long."""
        names = {
            analysis.values[tensor].dims[axis]: str(
                self.given[tensor][axis] or f"{tensor.name}_{axis}"
            )
            for tensor, axis in self._changed(self.given)
            if not isinstance(self.given[tensor][axis], int)
        }
        ports = filter(None, (*self.given, *self._graph.roots[0].outputs))
        return {
            (port, axis): names[dim]
            for port in ports
            for axis, dim in enumerate(analysis.values[port].shape or ())
            if dim in names
        }

    def plan(self, words: Mapping[str, str], advises: bool = True) -> Plan:
        by_node = _nodes_named(self._graph, words)
        if not self._changed(self.given):
            return {}
        search = ReadingSearch(self.old, by_node)
        try:
            plan = self._planned(search, self.given)
        except Conflict as conflict:
            advice = self._advice(search, conflict) if advises and conflict.depends_on_size else []
            raise _refused(conflict, *advice) from None
        for node, word in by_node.items():
            if node.name in words and node in plan and plan[node].word != word:
                raise PadtoolError(f"--read: '{node.name}' has no reading {word!r} at this size")
        for port in filter(None, self._graph.roots[0].outputs):
            if self.old.is_constant(port) and words.get(port.name, words.get("")) != "fixed":
                flag = shlex.quote(f"{port.name}=fixed")
                raise PadtoolError(
                    f"cannot reshape the output '{port.name}'. It is a constant, which may be "
                    f"worked out from the old size. If it is not, give --read {flag}"
                )
        return plan

    def _planned(self, search: ReadingSearch, sizes: Mapping[Tensor, LetteredSize]) -> Plan:
        """Plans with the lengths that the file leaves dynamic at their examples."""
        changed, planned = set(self._changed(sizes)), dict[Tensor, LetteredSize]()
        for tensor, old in self.old_sizes.items():
            planned[tensor] = tuple(
                sizes[tensor][axis] if (tensor, axis) in changed else length
                for axis, length in enumerate(old)
            )
        return search.plan(self.shapes(LONG, planned))

    def _advice(self, search: ReadingSearch, conflict: Conflict) -> Iterator[str]:
        if nearby := next(self._nearby(search), None):
            has_names = len(self.given) > 1 or bool(self._others)
            texts = {t.name if has_names else "": size for t, size in nearby.items()}
            yield f"A size nearby that works is {shlex.join(shape_words(texts))}."
        elif self._others and not conflict.words:
            names = listed([tensor.name for tensor in self._others], "or")
            yield f"If {names} must change too, give a --shape for it."

    def _nearby(self, search: ReadingSearch) -> Iterator[dict[Tensor, LetteredSize]]:
        """Lists larger sizes that work, with the old size's remainder by ever longer strides."""
        tried = [self.given]
        for step in _STEPS:
            sizes = {tensor: list(size) for tensor, size in self.given.items()}
            for tensor, axis in self._changed(self.given):
                old, new = self.old_sizes[tensor][axis] or 0, sizes[tensor][axis]
                if isinstance(new, int) and (axis or len(sizes[tensor]) == 1):
                    sizes[tensor][axis] = new + (old - new) % step
            found = {tensor: tuple(size) for tensor, size in sizes.items()}
            if found not in tried and self._changed(found):
                tried.append(found)
                try:
                    self._planned(search, found)
                except Conflict:
                    continue
                except PadtoolError:
                    return
                yield found

    @property
    def batched(self) -> list[Tensor]:
        """The inputs that were made for a single item, and are to take others."""
        changed = self._changed(self.given)
        return [
            t for t, at in changed if at == 0 and self.old_sizes[t][0] == 1 < len(self.given[t])
        ]


def _numbers(size: LetteredSize) -> Size:
    return tuple(entry if isinstance(entry, int) else None for entry in size)


def _examples(declared: Analysis, inputs: list[Tensor]) -> dict[Tensor, Size]:
    """Fills the lengths that are left dynamic with ones at which the model runs."""
    sizes = {tensor: list(declared.true_size(tensor)) for tensor in inputs}
    axes = [InputAxis(t, axis) for t, size in sizes.items() for axis in range(len(size))]
    dynamic = [
        each for each in axes if not (each.tensor.declared_size or sizes[each.tensor])[each.axis]
    ]
    batches = [each for each in dynamic if each.axis == 0 and len(sizes[each.tensor]) > 1]
    batch = next(filter(None, (sizes[tensor][0] for tensor, _ in batches)), _EXAMPLE_BATCH)
    survey = cache(lambda: Survey(Analysis(declared.graph, declared.pinned, assumed=LONG_INPUTS)))
    for each in (each for each in dynamic if not sizes[each.tensor][each.axis]):
        rates = survey().family(each) if each not in batches else {}
        shared = [n * rates[each] / rate for (t, at), rate in rates.items() if (n := sizes[t][at])]
        if shared or each in batches:
            length = math.ceil(shared[0]) if shared else batch
        else:
            length = (survey().sizes(each) or ANY_SIZE).at_least(_EXAMPLE_LENGTH)
        sizes[each.tensor][each.axis] = length
    return {tensor: tuple(size) for tensor, size in sizes.items()}


def _nodes_named(graph: ModelGraph, words: Mapping[str, str]) -> dict[Node, str]:
    nodes, outputs = graph.nodes, graph.roots[0].outputs
    names = {node.name for node in nodes}
    names.update(tensor.name for tensor in outputs if tensor)
    if stray := [name for name in words if name and name not in names]:
        raise PadtoolError(f"--read names no node: {stray[0]!r}")
    return {node: word for node in nodes if (word := words.get(node.name, words.get("")))}


def _refused(conflict: Conflict, *advice: str) -> PadtoolError:
    node, sentences = conflict.node, [conflict.problem, *advice]
    if flags := [f"--read {shlex.quote(f'{node.name}={word}')}" for word in conflict.words]:
        lead = "To say which, give" if flags[1:] else "To keep what the file stores, give"
        sentences.append(f"{lead} {' or '.join(flags)}")
    text = " ".join(sentences).removesuffix(".")
    return PadtoolError(f"cannot reshape {node.op_name} '{node.name}'. {text}")


class _Written(NamedTuple):
    pieces: list[Piece]
    runnable: Runnable
    notes: list[Note]
    changes_nodes: bool


def _written(
    source: Source, model: Model, patcher: Patcher, letters: Mapping[tuple[Tensor, int], str]
) -> _Written:
    patch, label = patcher.patch(letters), "the reshaped model"
    new = as_runnable(label, source, pieces := model.write(patch))
    # A runtime that infers a wrong length would dispute the true one, so none is stored there.
    main, old = new.model.analysis.graph.roots[0], model.analysis.graph.roots[0].tensors
    disputed = [old.get(t.key) for t in main.tensors.values() if new.model.is_misinferred(t)]
    if opened := {t: (None,) * len(t.declared_size) for t in disputed if t and t.declared_size}:
        patch = replace(patch, sizes={**patch.sizes, **opened})
        new = as_runnable(label, source, pieces := model.write(patch))
    return _Written(pieces, new, model.effects(patch), bool(patch.replaced))


def _up_to_scores(whole: Runnable) -> Runnable | None:
    """Ends a model in front of each ArgMax that gives an output, if it has one."""

    def scores(output: Tensor) -> Tensor:
        node = output.producer
        while node and node.data and isinstance(node.op, ops.Cast | ops.Identity | ops.Reshaping):
            node = node.data.producer
        picks = node and isinstance(node.op, ops.Reduce) and node.op.other == "arg_max"
        return node.data if picks and node and node.data else output

    analysis = whole.model.analysis
    main = analysis.graph.roots[0]
    inputs, outputs = ([t for t in ports if t] for ports in (main.inputs, main.outputs))
    if (ends := list(dict.fromkeys(map(scores, outputs)))) == outputs:
        return None
    sizes = {t: analysis.true_size(t) for t in ends if not t.is_output}
    pieces = whole.model.write(Patch(part=Part(inputs, ends), sizes=sizes, prunes=True))
    return replace(as_runnable(whole.label, whole.source, pieces), is_judged=whole.is_judged)


def _prove(
    source: Source, model: Model, request: _Request, plan: Plan, new: _Written, progress: Progress
) -> None:
    def at(sizes: Mapping[Tensor, Size]) -> Runnable:
        """Gives the new model if it takes these sizes, and else applies its plan to them."""
        if all(admits(_numbers(request.given[t]), sizes[t]) for t in request.given):
            return new.runnable
        shapes = request.shapes(1, {tensor: sizes[tensor] for tensor in request.given})
        return _written(source, model, Patcher(model, plan, shapes, not request.frees), {}).runnable

    old, original = request.old_sizes, Runnable("the original", source, model, is_judged=False)
    found = size_findings(new.runnable.model)
    if new.changes_nodes and not found.problem:
        found = ReshapeProof(original, again := at(old), old, progress=progress).at_old_size()
        if found.obstacle and found.errors and (scores := _up_to_scores(original)):
            # The runs agree, but noise may give one class everywhere. It does move the scores.
            tensors, own = scores.model.analysis.graph.roots[0].tensors, _up_to_scores(again)
            sizes = {tensors[tensor.key]: size for tensor, size in old.items()}
            if own:
                found = ReshapeProof(scores, own, sizes, progress=progress).at_old_size()
    if (batched := request.batched) and not (found.problem or found.obstacle):
        sizes = {t: (2, *size[1:]) if t in batched else size for t, size in old.items()}
        found = ReshapeProof(original, at(sizes), old, progress=progress).item_by_item(batched)
        if found.problem:
            raise PadtoolError(
                f"cannot give '{batched[0].name}' another batch, since its items would not be "
                f"computed apart: {found.problem.message}"
            )
    if found.problem:
        raise failed_proof(found.problem.message)
    if found.obstacle:
        raise unproved(found.obstacle.message)
