"""Chooses one reading for each stored size: the only one under which the model still runs."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from padtool._analysis.input_shapes import misfit_of
from padtool._analysis.rules.facts import Equal, Growth, is_misfit
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import size_text
from padtool._core.lengths import LONG_INPUTS, Dim, Length, Shape
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import Value
from padtool._transform.reshape.changes import Factors, LengthChanges, OldSize
from padtool._transform.reshape.formulas import Conflict, Plan, Reading, value_of
from padtool._transform.reshape.readings import readings
from padtool._transform.reshape.regroup import regroupings
from padtool._transform.reshape.restated import RestatedAnalysis
from padtool._transform.reshape.ties import Ties

MOST_NODES_TRIED = 1_000_000
"""Over all trials. Each further reading costs a pass through the model."""
_MOST_SUSPECTS = 4
_Words = dict[Node, str]


class _ReadingChoice(NamedTuple):
    """The readings of one node that give different results."""

    taken: Reading
    others: list[Reading]


class _Trial(RestatedAnalysis):
    """Goes through a model at the new size with one reading for each node, until one cannot run.

    It takes the reading that `words` names for a node, and else the likeliest.
    """

    plan: dict[Node, Reading]

    def __init__(
        self, old: OldSize, shapes: Mapping[Tensor, Shape], words: Mapping[Node, str]
    ) -> None:
        self._old, self._words, self._inputs = old, words, shapes
        self.choices: dict[Node, _ReadingChoice] = {}
        self.conflict: Conflict | None = None
        self.passed: dict[Node, int] = {}
        """The nodes that it has come to, each with its place."""
        self.conditions = 0
        """How often two dynamic lengths must be equal, which leaves fewer sizes that work."""
        try:
            super().__init__(old.analysis.graph, shapes, {}, LONG_INPUTS)
        except Conflict as conflict:
            self.conflict = conflict

    @cached_property
    def changes(self) -> LengthChanges:
        grown = (new[0] for t, new in self._inputs.items() if self._old.dims(t)[:1] == [1])
        return LengthChanges(self._old, self.values, next((n for n in grown if n != 1), None))

    @cached_property
    def _ties(self) -> Ties:
        return Ties(self.changes, self._inputs)

    def _define(self, tensor: Tensor, value: Value) -> None:
        super()._define(tensor, value)
        self.changes.add(tensor)

    def _outputs(self, node: Node) -> list[Value]:
        self.passed[node] = len(self.passed)
        if node.subgraphs:
            self._ties.check_control_flow(node)
        if node.subgraphs or not any(node.inputs) or isinstance(node.op, ops.ShapeOf):
            return super()._outputs(node)
        merged = self._choose(node)
        values = super()._outputs(node)
        for tensor, value in zip(node.outputs, values, strict=False):
            if tensor:
                self.values[tensor] = value
        self._check(node, values)
        if node.output and merged is not None:
            self.changes.merge(node.output, merged)
        else:
            self.changes.pass_on_factors(node)
        return values

    def _choose(self, node: Node) -> dict[int, Factors] | None:
        """Adds the node's reading to the plan. For a reshape, gives the axes that it merges."""
        op, merged = node.op, None
        is_flat = isinstance(op, ops.Product) and op.flattens
        regroups = is_flat or isinstance(op, ops.Reshape | ops.Flatten)
        try:
            if regroups and 0 not in (self._old.dims(node.data) or [0]):
                merged = self._regroup(node)
            elif self._hides_sizes(node):
                raise Unknown("its sizes are not known")
            else:
                self._take(node, readings(node, self.changes))
        except Unknown:
            if self.changes.changed_axes(node.data) and not node.graph.outer:
                raise Conflict(node, "padtool cannot tell its sizes before a run.") from None
        if node not in self.plan:
            self._take(node, self._ties.readings(node))
        return merged

    def _hides_sizes(self, node: Node) -> bool:
        """Whether it stores sizes for changed data, and the file does not show what they give."""
        at, sizes = node.size_input, [self._old.values[t].size for t in (node.data, node.output)]
        if not self.changes.changed_axes(node.data) or all(n and None not in n for n in sizes):
            return False
        if isinstance(node.op, ops.Resize):
            return True
        return at is not None and self._ties.is_stale(node.input(at))

    def _regroup(self, node: Node) -> dict[int, Factors]:
        first, *others = regroupings(node, self.changes)
        found = [first, *(each for each in others if each.is_whole or node in self._words)]
        if not first.is_whole and node not in self._words:
            found = [first]
        self._take(node, [each.reading for each in found])
        taken = next(each for each in found if each.reading is self.plan[node])
        if not taken.is_whole:
            sizes = size_text(self.values[node.data].size), size_text(self._old.dims(node.output))
            problem = "It cannot split {} as it split the old size into {}.".format(*sizes)
            raise Conflict(node, problem, depends_on_size=True)
        if isinstance(node.op, ops.Product):
            self._ties.check_rows(node, taken.merged)
        return {
            at: f
            for at, f in taken.merged.items()
            if at == 0 or not isinstance(node.op, ops.Product)
        }

    def _take(self, node: Node, found: Sequence[Reading]) -> None:
        if not found:
            return
        word = self._words.get(node)
        taken = next((each for each in found if each.word == word), found[0])
        if taken.doubt and taken.word != word:
            depends_on_size = isinstance(node.op, ops.WindowOp | ops.Slice | ops.Pad)
            raise Conflict(node, taken.doubt, depends_on_size, [taken.word])
        self.plan[node], distinct = taken, dict[object, Reading]()
        for each in (taken, *found):
            distinct.setdefault(self._result(node, each), each)
        if len(distinct) > 1:
            self.choices[node] = _ReadingChoice(taken, list(distinct.values())[1:])

    def _result(self, node: Node, reading: Reading) -> object:
        """Gives a key that two readings share if they come to the same at this size."""
        x, cells = self.values.operands(node), dict[tuple[str, int], Dim]()
        for each in reading.operands:
            stored = x.cells(each.operand)
            new = {at: value_of(formula, self.values) for at, formula in each.cells.items()}
            cells |= {(each.name, at): n for at, n in new.items() if n != stored[at]}
        return frozenset(cells.items()), tuple(reading.whole_axes)

    def _check(self, node: Node, values: Sequence[Value]) -> None:
        """Raises if a node that ran at the old size does not run at the new one."""
        new, x = self.copies.get(node, node), self.values.operands(self.copies.get(node, node))
        if misfit_of(self._old.analysis, node):
            return
        # The format would judge a restated operator by its old attributes.
        is_by_rule = new.op is not node.op and new not in self.site_of
        if (is_misfit(x) if is_by_rule else misfit_of(self, new)) or not self._needs_hold(new):
            given = x.given()[:1] if isinstance(node.op, ops.Sized) else x.given()
            sizes = dict.fromkeys(size_text(value.size) for value in given if value.size)
            problem = f"It would get {' and '.join(sizes)}, and cannot take that."
            raise Conflict(node, problem, depends_on_size=True)
        for tensor, value in zip(
            node.outputs, [*values, *[Value()] * len(node.outputs)], strict=False
        ):
            before = self._old.values[tensor].size
            if not tensor or before is None:
                continue
            if value.shape is None or len(value.shape) != len(before):
                problem = "padtool cannot tell its output's shape, or that would get other axes."
                raise Conflict(node, problem)
            if 0 in value.shape and 0 not in before:
                raise Conflict(node, "Its output would be empty.", depends_on_size=True)

    def _needs_hold(self, node: Node) -> bool:
        """Checks dynamic lengths, and counts those that are equal at only some sizes."""
        with suppress(Unknown):
            for need in self.needs(node):
                if not isinstance(need, Equal) or need.a == need.b:
                    continue
                ratio = Growth.of(need.a).over(Growth.of(need.b))
                is_held = any(isinstance(n, int) for n in need.dims) and bool(ratio.variables)
                if need.fails or is_held or (not ratio.variables and ratio.factor != 1):
                    return False
                self.conditions += 1
        return True


class ReadingSearch:
    def __init__(self, old: OldSize, words: Mapping[Node, str]) -> None:
        """`words` are the readings that the user has chosen."""
        self._old, self._given, self._nodes_tried = old, dict(words), 0

    def plan(self, shapes: Mapping[Tensor, Shape]) -> Plan:
        """Raises a `Conflict` if no readings work, or if several do and give different models."""
        best, words = self._repaired(shapes, self._given, self._given)
        if best.conflict:
            raise best.conflict
        required: dict[Node, list[Reading]] = {}
        for node in self._old.analysis.graph.running_order():
            choice = best.choices.get(node)
            if not choice or choice.taken.word == self._given.get(node):
                continue
            rivals = []
            for other in choice.others:
                trial, its_words = self._repaired(
                    shapes, {**words, node: other.word}, {*self._given, node}
                )
                if trial.conflict or (other.is_fallback and trial.conditions >= best.conditions):
                    continue
                if not _can_agree(best.plan[node], other, best):
                    rivals.append(other)
                elif trial.conditions < best.conditions:
                    best, words = trial, its_words
                elif trial.conditions == best.conditions:
                    required.setdefault(node, []).append(other)
            if rivals:
                raise _ambiguity(node, [best.plan[node], *rivals])
        return best.plan | {n: _guarded([best.plan[n], *each]) for n, each in required.items()}

    def _repaired(
        self, shapes: Mapping[Tensor, Shape], words: _Words, held: Container[Node]
    ) -> tuple[_Trial, _Words]:
        """Changes the readings in front of a conflict for as long as that gets further."""
        trial = first = self._trial(shapes, words)
        while trial.conflict:
            for change in _changes(trial, held):
                other = self._trial(shapes, words | change)
                if not other.conflict or len(other.passed) > len(trial.passed):
                    trial, words = other, words | change
                    break
            else:
                is_tied = first.conflict and not first.conflict.depends_on_size
                return first if is_tied else trial, words
        return trial, words

    def _trial(self, shapes: Mapping[Tensor, Shape], words: _Words) -> _Trial:
        trial = _Trial(self._old, shapes, words)
        self._nodes_tried += len(trial.passed)
        if self._nodes_tried > MOST_NODES_TRIED:
            raise PadtoolError(
                f"to tell what its stored sizes mean, padtool would go through more than "
                f"{MOST_NODES_TRIED:,} nodes, which is its limit"
            )
        return trial


def _changes(trial: _Trial, held: Container[Node]) -> Iterator[_Words]:
    """Lists other readings for the choices nearest to a conflict: each alone, then together."""
    assert trial.conflict
    pending, seen, suspects = [trial.conflict.node], {trial.conflict.node}, []
    while pending:
        node = pending.pop()
        if node in trial.choices and node not in held:
            suspects.append(node)
            if node is not trial.conflict.node:
                continue
        earlier = {t.producer for t in node.inputs if t and t.producer} - seen
        seen |= earlier
        pending += earlier
    suspects.sort(key=lambda node: -trial.passed[node])
    together: dict[str, _Words] = {}
    for at, node in enumerate(suspects):
        for other in trial.choices[node].others:
            together.setdefault(other.word, {})[node] = other.word
            if at < _MOST_SUSPECTS:
                yield {node: other.word}
    yield from (change for change in together.values() if len(change) > 1)


def _can_agree(a: Reading, b: Reading, trial: _Trial) -> bool:
    """Whether two readings differ in dynamic lengths alone, and only by their rounding."""
    if not a.lengths or a.lengths.keys() != b.lengths.keys():
        return False
    pairs = [[value_of(each.lengths[at], trial.values) for each in (a, b)] for at in a.lengths]
    return all(m == n or (isinstance(m, Length) and Growth.of(m) == Growth.of(n)) for m, n in pairs)


def _guarded(readings: list[Reading]) -> Reading:
    """Makes a model run only where these agree. A fixed factor is the one that can be streamed."""
    taken = next((each for each in readings if each.word == "scale"), readings[0])
    return replace(taken, rivals=[each for each in readings if each is not taken])


def _ambiguity(node: Node, readings: list[Reading]) -> Conflict:
    texts = ", or ".join(each.text for each in readings)
    problem = f"Its stored size can be read in more than one way: {texts}."
    return Conflict(node, problem, depends_on_size=True, words=[each.word for each in readings])
