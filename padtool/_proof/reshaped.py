"""Proves a reshaped model. It gets written files and sizes, and knows nothing of the plan.

The original runs at one size only. So the plan, applied to that size, must give its outputs there,
and the file for the new size is checked by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.survey import failing_node
from padtool._analysis.walk import InputAxis, Walk
from padtool._core.geometry import Size, contradict, size_text
from padtool._core.lengths import LONG_INPUTS, Assumptions
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.values import Array, digest_of, is_fixed
from padtool._proof.comparison import Comparison, Differs, RunFindings, run_cost
from padtool._proof.records import Progress, Remark
from padtool._run.drive import Runnable
from padtool._run.feeds import MORE_DATA, USUAL_DATA, Data, Feeds, noise
from padtool._run.runtimes import has_runtime

_EXECUTOR_COST = 1 << 33
"""A run that takes more multiply-adds than this is quicker in a runtime, with its start."""


class ReshapeProof:
    def __init__(
        self, original: Runnable, sizes: Mapping[Tensor, Size], progress: Progress
    ) -> None:
        """The original runs on inputs of these `sizes`."""
        self._original, self._sizes, self._progress = original, sizes, progress

    def of_file(self, new: Runnable) -> RunFindings:
        """Checks that each operator gets sizes that it takes, and that stored shapes are true."""
        analysis = Analysis(new.model.analysis.graph, {}, assumed=Assumptions(defaults_hold=True))
        if node := failing_node(analysis.view):
            return RunFindings(
                problem=Remark(node.name, f"{node.op_name} '{node.name}' cannot run")
            )
        for tensor in (t for node in analysis.view.inputs_of for t in node.outputs if t):
            stored, true = tensor.declared_size or (), analysis.values[tensor].size or ()
            if len(stored) == len(true) and contradict(stored, true):
                message = f"the file would store a wrong shape for '{tensor.name}'"
                return RunFindings(problem=Remark(tensor.name, message))
        return RunFindings()

    def at_old_size(self, new: Runnable) -> RunFindings:
        """Runs both, unless they have the same operators on the same operands."""
        if _operations(self._original.model) == _operations(new.model):
            return RunFindings()

        def run(pair: Sequence[Runnable], comparison: Comparison, data: Data) -> None:
            feeds = [self._feeds(data, seed) for seed in range(2)]
            for given, wanted, found in zip(feeds, *(m.run(feeds) for m in pair), strict=True):
                comparison.compare(given, wanted, found, "at the old size")

        return self._judged(new, "after reshaping", run)

    def item_by_item(self, new: Runnable, batched: Container[Tensor]) -> RunFindings:
        """Holds a batch of two against the original on each of its items."""
        names = {port.name for port in self._original.executor.inputs if port.tensor in batched}

        def run(pair: Sequence[Runnable], comparison: Comparison, data: Data) -> None:
            first, other = self._feeds(data, 0), self._feeds(data, 1)
            items = [first, first | {name: other[name] for name in names}]
            batch = first | {name: np.concatenate([first[name], other[name]]) for name in names}
            alone, (together,) = pair[0].run(items), pair[1].run([batch])
            for at, (given, wanted) in enumerate(zip(items, alone, strict=True)):
                found = {name: _item(name, y, wanted[name], at) for name, y in together.items()}
                comparison.compare(given, wanted, found, f"for item {at + 1} of 2")

        found = self._judged(new, "in a batch", run)
        if found.obstacle and found.errors:
            # The runs agree, but noise does not move every output, as with a map of classes.
            graph = new.model.analysis.graph
            ports = [each.tensor for each in graph.inputs if each.tensor.name in names]
            view = Analysis(graph, {}, assumed=LONG_INPUTS).view
            walk = Walk(view, {InputAxis(port, 0): Fraction(1) for port in ports}).to_the_end()
            return found if walk.blocked_by else RunFindings(found.errors)
        return found

    def _judged(
        self, new: Runnable, how: str, run: Callable[[Sequence[Runnable], Comparison, Data], None]
    ) -> RunFindings:
        """Runs on one kind of data after another, until each output is seen to follow the input."""

        def judged(pair: Sequence[Runnable]) -> RunFindings:
            comparison = Comparison(pair[0], how)

            def make_runs() -> None:
                kinds = (*USUAL_DATA, *MORE_DATA)
                with self._progress(f"Running {new.label}", len(kinds)) as tick:
                    for data in kinds:
                        with np.errstate(all="ignore"):
                            run(pair, comparison, data)
                        tick()
                        if not comparison.unshown():
                            return

            return comparison.judge(make_runs)

        pair = self._original, new
        if not has_runtime(new.model):
            return judged(pair)
        at_size = Analysis(self._original.model.analysis.graph, self._sizes)
        if run_cost(at_size) <= _EXECUTOR_COST:
            found = judged(pair)
            # Without errors to report, the executor could not run one of them.
            if found.errors or not found.obstacle:
                return found
        return judged([replace(each, in_runtime=True) for each in pair])

    def _feeds(self, data: Data, seed: int) -> Feeds:
        rng = np.random.default_rng(seed)
        return {
            port.name: noise(port, tuple(n or 1 for n in self._sizes[port.tensor]), rng, data)
            for port in self._original.executor.inputs
            if port.tensor and port.tensor in self._sizes
        }


def _operations(model: Model) -> list[object]:
    """Describes each operator: its options, and its operands by their keys or short contents."""
    values = Analysis(model.analysis.graph, {}, assumed=Assumptions(defaults_hold=True)).values

    def operand(tensor: Tensor | None) -> object:
        is_stored = tensor is not None and is_fixed(tensor)
        content = values[tensor].constant if is_stored else None
        return (
            (tensor and tensor.key)
            if content is None
            else (digest_of(content), tensor and tensor.encoding)
        )

    return [
        (
            model.definition(node),
            vars(node.op) if isinstance(node.op, ops.WindowOp | ops.Resize) else None,
            [list(map(operand, ports)) for ports in (node.inputs, node.outputs)],
        )
        for node in model.analysis.graph.nodes
        if not isinstance(node.op, ops.Constant)
    ]


def _item(name: str, batch: Array, alone: Array, at: int) -> Array:
    """Takes one item's half of an output, along the axis that has grown."""
    if batch.ndim != alone.ndim:
        raise Differs(name, f"'{name}' is {size_text(batch.shape)}, not {size_text(alone.shape)}")
    grown = (axis for axis, length in enumerate(alone.shape) if batch.shape[axis] == 2 * length)
    axis = next(grown, None)
    return batch if axis is None else np.split(batch, 2, axis)[at]
