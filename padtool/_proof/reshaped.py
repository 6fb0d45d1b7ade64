"""Proves a reshaped model. It gets written files and sizes, and knows nothing of the plan.

The original runs at one size only. So the plan, applied to that size, must give its outputs there,
and the file for the new size is checked by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.survey import size_problem
from padtool._analysis.walk import InputAxis, Walk
from padtool._core.geometry import Size, size_text
from padtool._core.lengths import LONG_INPUTS, WITH_DEFAULTS
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.values import Array, digest_of, is_fixed
from padtool._proof.comparison import Comparison, Differs, RunFindings, run_cost
from padtool._proof.records import Remark
from padtool._proof.run_proof import OpenPair, RunProof
from padtool._run.feeds import MORE_DATA, USUAL_DATA, Data, Feeds

_EXECUTOR_COST = 1 << 33
"""A run that takes more multiply-adds than this is quicker in a runtime, with its start."""


def size_findings(new: Model) -> RunFindings:
    """Checks that each operator gets sizes that it takes, and that stored shapes are true."""
    problem = size_problem(Analysis(new.analysis.graph, {}, assumed=WITH_DEFAULTS))
    return RunFindings(problem=Remark("", problem) if problem else None)


@dataclass
class ReshapeProof(RunProof):
    how = "after reshaping"
    sizes: Mapping[Tensor, Size]
    """Those of the inputs on which the original runs."""

    def at_old_size(self) -> RunFindings:
        """Runs both, unless they have the same operators on the same operands."""
        if _operations(self.original.model) == _operations(self.new.model):
            return RunFindings()

        def run(pair: OpenPair, comparison: Comparison, data: Data) -> Feeds:
            for feeds in (self._feeds(data, seed) for seed in range(2)):
                wanted = pair.original(feeds)
                comparison.compare(feeds, wanted, pair.new(feeds), "at the old size")
            return wanted

        return self._on_noise(run)

    def item_by_item(self, batched: Container[Tensor]) -> RunFindings:
        """Holds a batch of two against the original on each of its items."""
        names = {name for name, port in self.original.inputs.items() if port.tensor in batched}

        def run(pair: OpenPair, comparison: Comparison, data: Data) -> Feeds:
            first, other = self._feeds(data, 0), self._feeds(data, 1)
            items = [first, first | {name: other[name] for name in names}]
            batch = first | {name: np.concatenate([first[name], other[name]]) for name in names}
            alone, together = list(map(pair.original, items)), pair.new(batch)
            for at, (given, wanted) in enumerate(zip(items, alone, strict=True)):
                found = {name: _item(name, y, wanted[name], at) for name, y in together.items()}
                comparison.compare(given, wanted, found, f"for item {at + 1} of 2")
            return wanted

        found = self._on_noise(run)
        if found.obstacle and found.errors:
            # The runs agree, but noise does not move every output, as with a map of classes.
            graph = self.new.model.analysis.graph
            ports = [each.tensor for each in graph.inputs if each.tensor.name in names]
            view = Analysis(graph, {}, assumed=LONG_INPUTS).view
            walk = Walk(view, {InputAxis(port, 0): Fraction(1) for port in ports}).to_the_end()
            return found if walk.blocked_by else RunFindings(found.errors)
        return found

    def _on_noise(self, run: Callable[[OpenPair, Comparison, Data], Feeds]) -> RunFindings:
        """Runs on one kind of data after another, until each output is seen to follow the input."""

        def make_runs(proof: ReshapeProof) -> None:
            def try_on(data: Data) -> Feeds:
                outputs = run(pair, proof._comparison, data)
                pair.tick()
                return outputs

            with proof._opened(len(USUAL_DATA + MORE_DATA)) as pair, np.errstate(all="ignore"):
                proof._telling_data(try_on)

        cost = run_cost(Analysis(self.original.model.analysis.graph, self.sizes))
        return self._judged(make_runs, is_costly=cost > _EXECUTOR_COST)

    def _feeds(self, data: Data, seed: int) -> Feeds:
        shapes = {
            name: tuple(n or 1 for n in self.sizes[port.tensor])
            for name, port in self.original.inputs.items()
            if port.tensor and port.tensor in self.sizes
        }
        return self._noise(shapes, data, seed)


def _operations(model: Model) -> list[object]:
    """Describes each operator: its options, and its operands by their keys or short contents."""
    values = Analysis(model.analysis.graph, {}, assumed=WITH_DEFAULTS).values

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
