"""Proves a fit by running the new file, read back, against numpy's pad, the original and a crop.

The planner works with formulas for all lengths. This works at single lengths, and works out the
fill and the crop anew. It shares the goals: the lengths to pad to, and the outputs to crop.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.axes.conditions import failing_node
from padtool._analysis.axes.flat import FlatGraph
from padtool._analysis.axes.survey import Survey
from padtool._analysis.axes.tracks import InputAxis
from padtool._core.assumptions import LONG_INPUTS
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size, contradict, size_text
from padtool._core.sizes import Sizes
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Rebuild
from padtool._graph.values import FLOATS, RULE_FAILURES, Array, cells_of
from padtool._proof.numbering import numbered_outputs
from padtool._proof.tolerance import holds_numbers, result_gap
from padtool._rewrite.building import with_length
from padtool._run.budget import PYTHON_STEP
from padtool._run.choice import executor_for
from padtool._run.executor import Executor
from padtool._run.feeds import USUAL_DATA, Data, noise
from padtool._run.runs import Port, Stop, Trace
from padtool._transform.fit.goals import Goal, scaled
from padtool._transform.fit.records import FitMode

_MOST_WORK = 1 << 30
"""In multiply-adds, of a model that is run whole."""
_WORK_PER_CELL = 64
_MOST_CELLS = 1 << 20
"""Of a tensor whose Pad or crop is run at its true size. A larger one is run on a corner."""
_CORNER = 3
_SHORT = 8
"""A length that shows more than a single cell does, and costs little."""
_MOVES_CELLS = (
    ops.Rearrange | ops.Concat | ops.Gather | ops.Resize | ops.Expand | ops.Tile | ops.Pad
)
_ZERO_POINTS = {
    **dict.fromkeys(("DequantizeLinear", "ConvInteger", "QLinearConv", "QLinearAveragePool"), (2,)),
    "MatMulInteger": (2, 3),
    "QLinearMatMul": (2, None, None, 5),
}
"""For each input of an ONNX operator, the input that holds its zero point."""


class _Sample(NamedTuple):
    """What the new model must do at one size. The keys are inputs and outputs of the original."""

    analysis: Analysis
    """Of the new model."""
    sizes: Mapping[Tensor, Size]
    """Of the inputs that have an axis to fit."""
    padded: Mapping[Tensor, Mapping[int, int]]
    kept: Mapping[Tensor, Mapping[int, int]]
    """The lengths along those axes behind each Pad, and behind each crop."""
    is_large: bool
    """Whether the Pads and crops run on a corner of the data alone."""

    def located(self, problems: Iterator[str]) -> Iterator[str]:
        where = ", ".join(map(size_text, self.sizes.values()))
        return (f"at {where}, {problem}" for problem in problems)

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        """With 1 for a length that is still open, such as the batch."""
        return tuple(1 if n is None else n for n in self.analysis.true_size(tensor))

    def extras(self, port: Tensor) -> list[int]:
        """The cells that each axis of an input gains."""
        lengths = self.padded[port]
        return [
            lengths[at] - n if n and at in lengths else 0 for at, n in enumerate(self.sizes[port])
        ]

    def outlines(self) -> dict[Tensor, Array]:
        """Inputs that take no memory, for the nodes that only read their shapes."""
        return {t: np.broadcast_to(np.float32(0), self.shape(t)) for t in self.analysis.pinned}

    def cut_short(self, node: Node) -> dict[Tensor, Array]:
        """A Pad's amounts or a Slice's ends, for a run on a corner. Empty if they are no input."""
        assert isinstance(node.op, ops.Pad | ops.Slice)
        operand = node.op.amounts if isinstance(node.op, ops.Pad) else node.op.ends
        x = self.analysis.values.operands(node)
        if not isinstance(operand, ops.Input) or not (tensor := node.input(operand.at)):
            return {}
        return {tensor: np.minimum(x[operand.at].content(), _CORNER)}


class _Part(NamedTuple):
    """New nodes that pad, and what they are run on."""

    source: Tensor
    sink: Tensor
    shape: tuple[int, ...]
    extras: Sequence[int]
    given: dict[Tensor, Array]
    """Their other inputs."""


class FitProof:
    def __init__(
        self, before: Model, after: Model, goals: Sequence[Goal], rebuild: Rebuild, mode: FitMode
    ) -> None:
        self._before, self._after, self._goals, self._mode = before, after, goals, mode
        self._old, self._new = before.analysis.graph, after.analysis.graph
        by_name = {tensor.name: tensor for tensor in self._new.roots[0].tensors.values()}
        self._stand_ins = {port: by_name[new.name] for port, new in rebuild.stand_ins.items()}
        self._added = self._added_nodes()
        self._executor, self._random = executor_for(after), np.random.default_rng(0)
        self._ports = _ports(self._executor)

    def problem(self) -> str | None:
        wiring = numbered_outputs(self._new, [], set(self._added))
        if wiring != numbered_outputs(self._old, [], set()):
            return "an operator of the original would read another tensor"
        try:
            return next(self._problems(), None)
        except RULE_FAILURES:
            return "the sizes in the result cannot be worked out"

    def _problems(self) -> Iterator[str]:
        choices = [self._lengths(goal) for goal in self._goals]
        samples = [
            self._sample([n or own[0] for n, own in zip(row, choices, strict=True)])
            for row in zip_longest(*choices)
        ]
        for sample in samples:
            yield from sample.located(self._check_sizes(sample))
            for data in USUAL_DATA if sample is samples[0] else USUAL_DATA[:1]:
                yield from sample.located(self._run_pads(sample, data))
                yield from sample.located(self._run_crops(sample, data))
        yield from self._check_long_lengths()
        if samples and _work(samples[0]) <= _MOST_WORK:
            yield from samples[0].located(self._run_whole(samples[0]))

    def _outer(self, port: Tensor) -> Tensor:
        return self._new.roots[0].tensors[port.key]

    def _inner(self, port: Tensor) -> Tensor:
        """What the original's nodes now have in its place."""
        return self._stand_ins.get(port) or self._outer(port)

    def _added_nodes(self) -> list[Node]:
        old, inner = self._old.roots[0].tensors, set(self._stand_ins.values())
        crops = {self._outer(port).producer for port in self._stand_ins if port.producer}
        moved = {each.producer for port, each in self._stand_ins.items() if port.producer}
        return [
            node
            for node in self._new.roots[0].order
            if node in crops
            or (node not in moved and node.output and node.output.key not in old)
            or (node not in moved and node.output in inner)
        ]

    def _lengths(self, goal: Goal) -> list[int]:
        """One that is padded and cropped, the shortest, and those around lengths that work."""
        if length := goal.given[goal.first]:
            return [length]
        if not (goal.pads or goal.crops):
            return [_SHORT, _SHORT + 1]
        legal = goal.padded(1)
        if isinstance(goal.sizes, int):
            found = [goal.example(1), 1, legal - 1, legal]
        else:
            later = goal.padded(max(2 * legal + 1, _SHORT))
            found = [goal.example(max(legal, _SHORT)), 1, legal - 1, legal, later, later + 1]
        usable = (n for n in found if n > 0)
        return [n for n in dict.fromkeys(usable) if self._mode != "reflect" or _can_mirror(goal, n)]

    def _sample(self, lengths: Sequence[int]) -> _Sample:
        sizes: dict[Tensor, Size] = {}
        padded: dict[Tensor, dict[int, int]] = {}
        for goal, length in zip(self._goals, lengths, strict=True):
            for each, given in goal.given.items():
                port, axis = each
                size = sizes.get(port) or self._after.analysis.true_size(self._outer(port))
                sizes[port] = with_length(size, axis, given or goal.share(each, length))
                wanted = goal.share(each, goal.padded(length))
                padded.setdefault(port, {})[axis] = wanted if goal.pads else given or wanted
        pinned = {self._outer(port): size for port, size in sizes.items()}
        analysis = Analysis(self._new, pinned, assumed=LONG_INPUTS)
        kept: dict[Tensor, dict[int, int]] = {}
        for goal, length in zip(self._goals, lengths, strict=True):
            for port in goal.crops:
                track, is_exact = goal.outputs[port]
                whole = analysis.true_size(self._inner(port))[track.place.axis] or 0
                is_cut = is_exact or goal.padded(length) > length
                cells = min(whole, scaled(length, track.rate)) if is_cut else whole
                kept.setdefault(port, {})[track.place.axis] = cells
        counts = (cells_of(analysis.true_size(self._inner(port))) for port in (*padded, *kept))
        return _Sample(analysis, sizes, padded, kept, max(counts, default=0) > _MOST_CELLS)

    def _check_sizes(self, sample: _Sample) -> Iterator[str]:
        """With the code of `field`, so that it covers a model that is not run whole."""
        analysis, graph = sample.analysis, FlatGraph(sample.analysis)
        if node := failing_node(graph):
            yield f"{node.op_name} '{node.name}' cannot run"
        for tensor in (each for node in graph.inputs_of for each in node.outputs if each):
            stored, true = tensor.declared_size or (), analysis.values[tensor].size or ()
            if len(stored) == len(true) and contradict(stored, true):
                yield f"the file stores a wrong shape for '{tensor.name}'"
        for ports, side in ((sample.padded, self._inner), (sample.kept, self._outer)):
            for port, lengths in ports.items():
                size = analysis.true_size(side(port))
                if any(size[axis] != length for axis, length in lengths.items()):
                    yield f"'{side(port).name}' has a wrong size, {size_text(size)}"
                if self._inner(port).encoding != self._outer(port).encoding:
                    yield f"the quantisation of '{port.name}' changes"

    def _check_long_lengths(self) -> Iterator[str]:
        """The samples leave out most remainders of a long period."""
        open_goals = [g for g in self._goals if isinstance(g.sizes, Sizes) and not g.given[g.first]]
        if any(isinstance(goal.sizes, int) for goal in self._goals) or not open_goals:
            return
        survey = Survey(self._after.analysis)
        for goal in open_goals:
            sizes = survey.sizes(InputAxis(self._outer(goal.first.tensor), goal.first.axis))
            if sizes and sizes.period > 1:
                yield f"the {goal.title}s that work would still be {sizes}"

    def _run_pads(self, sample: _Sample, data: Data) -> Iterator[str]:
        """The new nodes in front, by themselves."""
        for port in filter(self._stand_ins.__contains__, sample.padded):
            source, sink, extras = self._outer(port), self._inner(port), sample.extras(port)
            parts = [_Part(source, sink, sample.shape(source), extras, sample.outlines())]
            if sample.is_large:
                nodes = self._nodes_for(sink, {})
                parts = list(_corners(sample, nodes, parts[0])) or parts
            for part in parts:
                x = self._noise(source, part.shape, data)
                found = self._run_part(part.given | {part.source: x}, part.sink)
                if not _is_same(found, self._padded(sample, port, x, part.extras)):
                    yield f"'{port.name}' is not padded at its end with {self._mode} cells"

    def _run_crops(self, sample: _Sample, data: Data) -> Iterator[str]:
        """The new nodes behind, by themselves."""
        for port, lengths in sample.kept.items():
            source, sink = self._inner(port), self._outer(port)
            shape, given = sample.shape(source), sample.outlines()
            compared = tuple(map(slice, shape))
            if sample.is_large and sink.producer:
                given = sample.cut_short(sink.producer)
                shape = tuple(min(n, 2 * _CORNER) for n in shape)
                compared = (slice(_CORNER),) * len(shape)
            y = self._noise(sink, shape, data)
            found = self._run_part(given | {source: y}, sink)
            if not _is_same(found[compared], _cropped(y, lengths)[compared]):
                yield f"'{port.name}' is not cropped to its first cells"

    def _run_whole(self, sample: _Sample) -> Iterator[str]:
        """It can only refute. Agreement may be on NaN, so the evidence is that of the parts."""
        original, old = executor_for(self._before), self._old.roots[0]
        given = {t: self._outer(t) for t in old.inputs if t}
        given = {
            t: new for t, new in given.items() if t in sample.sizes or not self._ports[new].optional
        }
        if any(self._ports[new].dtype is None for new in given.values()):
            return
        for data in USUAL_DATA:
            feeds = {t: self._noise(new, sample.shape(new), data) for t, new in given.items()}
            padded = {
                t: self._padded(sample, t, x, sample.extras(t)) if t in sample.padded else x
                for t, x in feeds.items()
            }
            expected, _ = _outputs(original, padded)
            found, stop = _outputs(self._executor, {given[t]: x for t, x in feeds.items()})
            for port, y in expected.items():
                # An input that is also an output stays as it is given.
                y = _cropped(y, sample.kept.get(port, {})) if port not in feeds else feeds[port]
                if (own := found.get(self._outer(port))) is None:
                    if stop and stop.blame != "executor":
                        yield stop.message
                elif own.shape != y.shape:
                    yield f"'{port.name}' is {size_text(own.shape)}, not {size_text(y.shape)}"
                elif not (gap := result_gap(y, own)).is_rounding:
                    yield f"on {data} data, '{port.name}' {gap}"
            if not expected:
                return

    def _nodes_for(self, sink: Tensor, given: Container[Tensor]) -> list[Node]:
        """The new nodes that it takes to compute a tensor, in running order."""
        needed, nodes = {sink}, []
        for node in reversed(self._added):
            if node.output in needed and node.output not in given:
                nodes.append(node)
                needed.update(filter(None, node.inputs))
        return nodes[::-1]

    def _run_part(self, given: Mapping[Tensor, Array], sink: Tensor) -> Array:
        trace = Trace(has_users_input=True)
        (found,) = self._executor.run_part(self._nodes_for(sink, given), given, [sink], trace)
        if found is None:
            why = trace.stop.message if trace.stop else "it lacks an input"
            raise PadtoolError(
                f"the proof failed, so nothing was written: '{sink.name}' is not computed: {why}"
            )
        return found

    def _noise(self, port: Tensor, shape: tuple[int, ...], data: Data) -> Array:
        """A crop takes any type, so floats serve for an output of strings."""
        own = self._ports[port]
        typed = replace(own, dtype=np.dtype("float32")) if own.dtype is None else own
        return noise(typed, shape, self._random, data)

    def _padded(self, sample: _Sample, port: Tensor, x: Array, extras: Sequence[int]) -> Array:
        widths = [(0, extra) for extra in extras]
        if not any(extras):
            return x
        if self._mode != "constant":
            return np.pad(x, widths, self._mode)
        return np.pad(x, widths, constant_values=_zero(sample.analysis, self._inner(port)))


def _corners(sample: _Sample, nodes: Sequence[Node], whole: _Part) -> Iterator[_Part]:
    """Each node that adds cells, on as few cells as show what it does."""
    for node in nodes:
        if not node.data or not node.output:
            continue
        if isinstance(node.op, ops.Pad):
            given = sample.cut_short(node)
            extras = [min(extra, _CORNER) if given else extra for extra in whole.extras]
            shape = tuple(min(n, extra + 2) for n, extra in zip(whole.shape, extras, strict=True))
            yield _Part(node.data, node.output, shape, extras, given)
        elif (
            isinstance(node.op, ops.Gather) and len(sample.shape(node.data)) == len(whole.shape) > 1
        ):
            # TFLite's way to repeat the last cell picks it by its number.
            along = [axis == node.op.axis for axis in range(len(whole.shape))]
            extras = [n if is_so else 0 for n, is_so in zip(whole.extras, along, strict=True)]
            shape = tuple(
                n if is_so else min(n, 2) for n, is_so in zip(whole.shape, along, strict=True)
            )
            yield _Part(node.data, node.output, shape, extras, {})


def _zero(analysis: Analysis, data: Tensor) -> float:
    """What stands for 0, read off the file anew, so that a fault in the planner's answer shows."""
    if data.zero_point is not None or analysis.values[data].dtype in FLOATS:
        return data.zero_point or 0
    graph, copies = FlatGraph(analysis), {data}
    for node in graph.behind([data]):
        operands = graph.inputs_of[node]
        for tensor, at in zip(operands, _ZERO_POINTS.get(node.op_name, ()), strict=False):
            if tensor in copies and at and (zero_point := node.input(at)):
                return float(analysis.values[zero_point].content().flat[0])
        if isinstance(node.op, _MOVES_CELLS) or node.op_name == "MaxPool":
            moved = operands if isinstance(node.op, ops.Concat) else operands[:1]
            if not copies.isdisjoint(moved):
                copies.update(filter(None, node.outputs))
    return 0


def _ports(executor: Executor) -> dict[Tensor, Port]:
    main = executor.main
    tensors = filter(None, (*main.outputs, *main.inputs))
    return dict(zip(tensors, (*executor.outputs, *executor.inputs), strict=True))


def _outputs(
    executor: Executor, feeds: Mapping[Tensor, Array]
) -> tuple[dict[Tensor, Array], Stop | None]:
    """Those that it can compute, and why it cannot compute the others."""
    ports, trace = _ports(executor), Trace()
    executor.run({ports[tensor].name: x for tensor, x in feeds.items()}, trace)
    found = {t: trace.outputs.get(ports[t].name) for t in executor.main.outputs if t}
    return {t: y for t, y in found.items() if y is not None and holds_numbers(y)}, trace.stop


def _work(sample: _Sample) -> int:
    """Roughly, the multiply-adds that take as long as one run."""
    work = 0
    for node in sample.analysis.graph.nodes:
        cells = [cells_of(sample.shape(t)) for t in (*node.inputs, *node.outputs) if t]
        work += PYTHON_STEP + _WORK_PER_CELL * sum(cells)
        if isinstance(node.op, ops.Window | ops.Product | ops.Recurrent):
            work += math.isqrt(math.prod(sorted(cells)[-3:]))
    return work


def _can_mirror(goal: Goal, length: int) -> bool:
    padded = goal.padded(length)
    return all(
        goal.share(each, padded) < 2 * scaled(length, goal.rate(each)) for each in goal.given
    )


def _cropped(y: Array, lengths: Mapping[int, int]) -> Array:
    return y[tuple(slice(lengths.get(axis)) for axis in range(y.ndim))]


def _is_same(found: Array, expected: Array) -> bool:
    """A Pad and a crop only copy, so there is no tolerance."""
    return found.dtype == expected.dtype and np.array_equal(found, expected)
