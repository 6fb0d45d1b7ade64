"""Chooses one reading for each stored size: the only one under which the model still runs."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from padtool._analysis.rules.facts import Growth
from padtool._core.errors import PadtoolError
from padtool._core.lengths import Length, Shape
from padtool._graph.graph import Node, Tensor
from padtool._transform.reshape.changes import OldSize
from padtool._transform.reshape.formulas import Conflict, Plan, Reading, value_of
from padtool._transform.reshape.trial import ReadingTrial

MOST_NODES_TRIED = 1_000_000
"""Over all trials. Each further reading costs a pass through the model."""
_MOST_SUSPECTS = 4
_Words = dict[Node, str]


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
    ) -> tuple[ReadingTrial, _Words]:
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

    def _trial(self, shapes: Mapping[Tensor, Shape], words: _Words) -> ReadingTrial:
        trial = ReadingTrial(self._old, shapes, words)
        self._nodes_tried += len(trial.passed)
        if self._nodes_tried > MOST_NODES_TRIED:
            raise PadtoolError(
                f"to tell what its stored sizes mean, padtool would go through more than "
                f"{MOST_NODES_TRIED:,} nodes, which is its limit"
            )
        return trial


def _changes(trial: ReadingTrial, held: Container[Node]) -> Iterator[_Words]:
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


def _can_agree(a: Reading, b: Reading, trial: ReadingTrial) -> bool:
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
