"""Holds the runs of a changed model against its original's, to one standard of evidence.

Each proof of a whole model chooses its own inputs and drives its own model. What counts as equal,
when agreement shows anything, and what a run costs is decided here.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import WindowSite
from padtool._analysis.view import Origin
from padtool._core.geometry import size_text
from padtool._graph import operators as ops
from padtool._graph.graph import Tensor
from padtool._graph.values import FLOATS, cells_of
from padtool._proof.records import Remark
from padtool._proof.tolerance import Dependence, Rounding, result_gap
from padtool._run.drive import DoesNotRun, Runnable
from padtool._run.feeds import Feeds, NoFeeds
from padtool._run.trace import CELL_READ, Trace

_OPERATOR, _CELL, _RUN = 1 << 18, 64, 1 << 26
"""The multiply-adds that take as long as starting an operator, a cell of its ports, and a run."""
_OPERATOR_IN_RUNTIME, _RUN_IN_RUNTIME = 1 << 15, 1 << 21


def run_cost(analysis: Analysis, in_runtime: bool = False) -> int:
    """Estimates the multiply-adds that take as long as one run."""
    operator, cost = (_OPERATOR_IN_RUNTIME, _RUN_IN_RUNTIME) if in_runtime else (_OPERATOR, _RUN)
    for node in analysis.graph.nodes:
        cells = [cells_of(least_shape(analysis, t)) for t in (*node.inputs, *node.outputs) if t]
        cost += operator + _CELL * sum(cells)
        if isinstance(node.op, ops.Combining):
            cost += math.isqrt(math.prod(sorted(cells)[-3:]))
        site = analysis.site_of.get(node)
        if isinstance(site, WindowSite) and not site.layer.op.weights:
            taps = cells_of(site.window.kernel)
            cost += CELL_READ * taps * cells_of(least_shape(analysis, site.output))
    return cost


def least_shape(analysis: Analysis, tensor: Tensor) -> tuple[int, ...]:
    """Gives a tensor's size, with 1 for a length that is still open, such as the batch."""
    return tuple(1 if n is None else n for n in analysis.true_size(tensor))


@dataclass
class RunFindings:
    """What the runs have shown. They are a proof if there is neither a problem nor an obstacle."""

    errors: dict[str, float | None] = field(default_factory=dict)
    """The largest of each output. None if its shape differs."""
    problem: Remark | None = None
    obstacle: Remark | None = None
    """Why the two could not be compared."""


class Differs(Exception):
    """An output is not the original's. The arguments are its name and a message."""


class Comparison:
    """Collects the results of a changed model, each with what the original gives."""

    def __init__(self, original: Runnable, how: str, tolerance: float | None = None) -> None:
        """`how` ends a message, as "in chunks". `tolerance` is a share of an output's scale."""
        self._original, self._how, self._tolerance = original, how, tolerance
        self._errors: dict[str, float | None] = {}
        self._dependence = defaultdict[str, Dependence](Dependence)

    def judge(self, make_runs: Callable[[], None]) -> RunFindings:
        """Calls what runs the models and `compare`s them, and tells how that ended."""
        try:
            make_runs()
        except Differs as error:
            return RunFindings(self._errors, problem=Remark(*error.args))
        except NoFeeds as error:
            return RunFindings(obstacle=Remark("", str(error)))
        except DoesNotRun as error:
            if error.is_unsure:
                return RunFindings(obstacle=Remark(error.node, str(error)))
            return RunFindings(problem=Remark(error.node, str(error)))
        if name := self.unshown():
            how = "the same" if self._dependence[name].was_finite else "not finite"
            message = f"'{name}' was {how} on every input, so the runs show nothing"
            return RunFindings(self._errors, obstacle=Remark(name, message))
        return RunFindings(self._errors)

    def compare(self, feeds: Feeds, wanted: Feeds, found: Feeds, where: str) -> None:
        """Raises `Differs` unless `found` has what the original gives on `feeds`, `wanted`."""
        rounding = Rounding(self._traced, feeds, wanted, self._rounds_to_steps)
        for name, y in found.items():
            x, what = wanted[name], f"{where}, '{name}'"
            if x.shape != y.shape:
                self._errors[name] = None
                sizes = f"{size_text(x.shape)} in the original, and {size_text(y.shape)}"
                raise Differs(name, f"{what} is {sizes} {self._how}")
            gap = result_gap(x, y)
            self._errors[name] = max(gap.error, self._errors.get(name) or 0)
            if not gap.is_within(self._tolerance) and not rounding.explains(name, gap):
                raise Differs(name, f"{what} differs by up to {gap.error:.3g} {self._how}")
            self._dependence[name].add(_sizes(feeds), x, gap.share)

    def note(self, feeds: Feeds, outputs: Feeds) -> None:
        """Takes a further run of the original, which may show that outputs follow the input."""
        for name, x in outputs.items():
            self._dependence[name].add(_sizes(feeds), x)

    def unshown(self) -> str | None:
        """Names an output that is computed from the data, and that no run has shown to be."""
        executor = self._original.executor
        names = (p.name for p in executor.outputs if executor.origins[p.tensor] is Origin.DATA)
        return next((name for name in names if not self._dependence[name].is_shown), None)

    def _traced(self, feeds: Feeds, trace: Trace) -> Feeds:
        self._original.executor.run(feeds, trace)
        return trace.outputs

    @cached_property
    def _rounds_to_steps(self) -> bool:
        """Whether floats that are summed in another order can quantise to the next step."""
        analysis = self._original.executor.analysis
        sites = (site for site in analysis.sites if isinstance(site, WindowSite))
        return analysis.quantises and any(site.layer.dtype in FLOATS for site in sites)


def _sizes(feeds: Feeds) -> Hashable:
    return tuple(x.shape for x in feeds.values())
