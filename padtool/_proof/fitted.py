"""Proves a fitted model against a `FitClaim`, from which fills and lengths are worked out anew."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import zip_longest
from typing import Literal, NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.fills import FixedFill
from padtool._analysis.survey import Survey, size_problem
from padtool._analysis.walk import InputAxis
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import size_text
from padtool._core.lengths import LONG_INPUTS
from padtool._core.limits import LARGEST_TABLE
from padtool._core.sizes import Sizes
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import FLOATS, Array
from padtool._proof.cells import FIRST_FILL, Line
from padtool._proof.comparison import Differs, least_shape, run_cost
from padtool._proof.run_proof import RunProof
from padtool._proof.tolerance import holds_numbers
from padtool._proof.trace import Tracer
from padtool._proof.wiring import RewriteWiring
from padtool._run.feeds import USUAL_DATA, Data, Feeds
from padtool._run.trace import Trace
from padtool.ops import pad

_FIT_COST = 1 << 30
"""In multiply-adds, what the whole run may cost. The proof can do without it."""
_SHORT = 8
"""A length that shows more than a single cell does, and costs little."""
_ZERO_POINTS = {
    **dict.fromkeys(("DequantizeLinear", "ConvInteger", "QLinearConv", "QLinearAveragePool"), (2,)),
    "MatMulInteger": (2, 3),
    "QLinearMatMul": (2, None, None, 5),
}
"""For each input of an ONNX operator, the input that holds its zero point."""
_Changes = dict[Tensor, dict[int, int]]
"""For each port, the cells that some of its axes gain or lose at their end."""


class CropClaim(NamedTuple):
    axis: int
    scale: Fraction
    is_exact: bool
    """Whether it applies also at a length that needs no padding."""


@dataclass(frozen=True)
class FitClaim:
    """What a fitted model is to do along one axis. Its tensors are ports of the original."""

    title: str
    rates: Mapping[InputAxis, Fraction]
    """The length of each input that has the axis, as a share of the first's."""
    given: Mapping[InputAxis, int | None]
    """The lengths that the new model fixes."""
    padded_to: Sizes | int
    pads: bool
    crops: Mapping[Tensor, CropClaim]
    example: int
    """A length at which it pads and crops, if there is one."""
    is_promised: bool = False
    """Whether the user has chosen `padded_to`, so that runs must show those lengths to work."""

    @property
    def first(self) -> InputAxis:
        return next(iter(self.rates))

    def padded(self, length: int) -> int:
        sizes = self.padded_to
        return sizes if isinstance(sizes, int) else sizes.at_least(length)

    def share(self, each: InputAxis, length: int) -> int:
        """Gives the length of one input, where the first has this one."""
        if length == self.padded_to and (size := each.tensor.declared_size):
            return size[each.axis] or length
        return math.ceil(length * self.rates[each])

    def lengths(self, reflects: bool) -> list[int]:
        """Lists the example, the shortest length, and those around lengths that work."""
        if length := self.given[self.first]:
            return [length]
        if not (self.pads or self.crops):
            most = isinstance(self.padded_to, Sizes) and self.padded_to.max
            return [min(n, most or n) for n in (_SHORT, _SHORT + 1)]
        legal = self.padded(1)
        found = [self.example, 1, max(legal - 1, 1), legal]
        if isinstance(self.padded_to, Sizes):
            found += (later := self.padded(max(2 * legal + 1, _SHORT))), later + 1
            found += [legal + 1] if self.is_promised else []
            found = [n for n in found if self.padded(n) in self.padded_to]
        return [n for n in dict.fromkeys(found) if not reflects or self._can_mirror(n)]

    def _can_mirror(self, n: int) -> bool:
        return all(self.share(a, self.padded(n)) < 2 * self.share(a, n) for a in self.rates)


@dataclass
class FitProof(RunProof):
    """Traces the new Pads and crops at several sizes, and runs the whole model at the first."""

    how = "when fitted"
    inner_names: Mapping[Tensor, str]
    """What the original's nodes now have in the place of some ports."""
    mode: Literal["constant", "reflect", "edge"]

    def __post_init__(self) -> None:
        old, new = (each.model.analysis.graph.roots[0] for each in (self.original, self.new))
        self._outer = {t: new.tensors[t.key] for t in (*old.inputs, *old.outputs) if t}
        by_name = {tensor.name: tensor for tensor in new.tensors.values()}
        self._inner = self._outer | {port: by_name[n] for port, n in self.inner_names.items()}
        self._added = set[Node]()
        self._samples: list[tuple[Analysis, _Changes]] = []

    def problems(self, claims: Sequence[FitClaim]) -> Iterator[str]:
        choices = [claim.lengths(reflects=self.mode == "reflect") for claim in claims]
        for number, row in enumerate(zip_longest(*choices)):
            lengths = [n or own[0] for n, own in zip(row, choices, strict=True)]
            yield from self._at(list(zip(claims, lengths, strict=True)), runs_whole=number == 0)
        if any(claim.is_promised for claim in claims):
            found = self._judged(lambda proof: proof._run_each(self._samples))
            # That the lengths work is shown by any run, whatever its outputs hold.
            if remark := found.problem or (not found.errors and found.obstacle):
                yield remark.message.rstrip(".")
        old, new = self.original.model.analysis, self.new.model.analysis
        for _ in RewriteWiring(old, new, idle=self._added).differences():
            yield "an operator of the original would read another tensor"
        # The samples leave out most remainders of a long period.
        dynamic = [claim for claim in claims if not claim.given[claim.first]]
        if dynamic and all(isinstance(claim.padded_to, Sizes) for claim in claims):
            survey = Survey(new)
            for claim in dynamic:
                first = InputAxis(self._outer[claim.first.tensor], claim.first.axis)
                if sizes := survey.periodic_sizes(first):
                    yield f"the {claim.title}s that work would still be {sizes}"

    def _at(self, lengths: Sequence[tuple[FitClaim, int]], runs_whole: bool) -> Iterator[str]:
        """Checks the model at one length of each axis."""
        new, sizes = self.new.model.analysis, dict[Tensor, list[int | None]]()
        changes: _Changes = defaultdict(dict)
        for claim, length in lengths:
            for each, given in claim.given.items():
                port, axis = self._outer[each.tensor], each.axis
                own = given or claim.share(each, length)
                sizes.setdefault(port, list(new.true_size(port)))[axis] = own
                padded = claim.share(each, claim.padded(length)) if claim.pads else own
                changes[each.tensor][axis] = padded - own
        pinned = {port: tuple(size) for port, size in sizes.items()}
        analysis = Analysis(new.graph, pinned, assumed=LONG_INPUTS)
        where = ", ".join(map(size_text, pinned.values()))
        # That covers a model which is not run whole.
        if problem := size_problem(analysis):
            yield f"at {where}, {problem}"
        for claim, length in lengths:
            for port, (axis, scale, is_exact) in claim.crops.items():
                if (
                    whole := dict(enumerate(analysis.true_size(self._inner[port]))).get(axis)
                ) is None:
                    yield f"at {where}, the size of '{port.name}' cannot be worked out"
                    return
                is_cut = is_exact or claim.padded(length) > length
                changes[port][axis] = min(math.ceil(length * scale) - whole, 0) if is_cut else 0
        yield from (f"at {where}, {problem}" for problem in self._trace(analysis, changes))
        if any(claim.is_promised for claim, _ in lengths):
            self._samples.append((analysis, changes))
        if runs_whole and run_cost(analysis) <= _FIT_COST:
            found = self._comparison.judge(partial(self._run, analysis, changes))
            if found.problem:
                yield f"at {where}, {found.problem.message}"

    def _trace(self, analysis: Analysis, changes: _Changes) -> Iterator[str]:
        """Follows the cells through the new nodes in front of each input and behind each output."""
        tracer = Tracer(analysis, self.new.model.content)
        for port, amounts in changes.items():
            source, sink = self._outer[port], self._inner[port]
            wanted = f"padded at its end with {self.mode} cells"
            if port.producer:
                source, sink, wanted = sink, source, "cropped to its first cells"
            shape = least_shape(analysis, source)
            if any(by > 0 and shape[axis] + by > LARGEST_TABLE for axis, by in amounts.items()):
                raise PadtoolError(
                    f"'{port.name}' would be padded to more than {LARGEST_TABLE:,} cells along an "
                    "axis, which is padtool's limit"
                )
            try:
                region = tracer.region(source, sink)
                cells = tracer.trace(region, shape)
                lines = [
                    Line.whole(axis, n).padded((0, amounts.get(axis, 0)), self.mode, FIRST_FILL)
                    for axis, n in enumerate(shape)
                ]
            except Unknown as error:
                yield f"'{port.name}' is not known to be {wanted}: {error}"
                continue
            self._added.update(region.nodes)
            is_right = len(lines) == len(cells.lines) and all(map(Line.is_like, lines, cells.lines))
            if any(line.fills for line in lines):
                is_right &= [f.value for f in cells.fills] == [FixedFill(_zero(analysis, sink))]
            if not is_right or cells.steps or source.encoding != sink.encoding:
                yield f"'{port.name}' is not {wanted}"

    def _run(self, analysis: Analysis, changes: _Changes) -> None:
        """Runs both as far as the executor gets. It can only refute: they may agree on NaN."""
        for data in USUAL_DATA:
            feeds, padded = self._feeds(analysis, changes, data)
            before, after = Trace(), Trace()
            self.original.executor.run(padded, before)
            self.new.executor.run(feeds, after)
            wanted = dict(self._cropped(before.outputs | feeds, changes))
            found = {name: after.outputs[name] for name in wanted if name in after.outputs}
            if len(found) < len(wanted) and after.stop and after.stop.blame != "executor":
                raise Differs(after.stop.name, after.stop.message)
            self._comparison.compare(padded, wanted, found, f"on {data} data")
            if not before.outputs:
                return

    def _run_each(self, samples: Sequence[tuple[Analysis, _Changes]]) -> None:
        with self._opened(len(samples)) as pair:
            for analysis, changes in samples:
                feeds, padded = self._feeds(analysis, changes, data := USUAL_DATA[0])
                wanted = dict(self._cropped(pair.original(padded) | feeds, changes))
                found = {name: y for name, y in pair.new(feeds).items() if name in wanted}
                self._comparison.compare(padded, wanted, found, f"on {data} data")

    def _feeds(self, analysis: Analysis, changes: _Changes, data: Data) -> tuple[Feeds, Feeds]:
        """Makes noise for the fitted model, and pads it for the original."""
        tensors = {
            name: port.tensor
            for name, port in self.original.inputs.items()
            if port.tensor and (port.tensor in changes or not port.optional)
        }
        shapes = {name: least_shape(analysis, self._outer[t]) for name, t in tensors.items()}
        feeds, padded = self._noise(shapes, data, seed=0), {}
        for name, tensor in tensors.items():
            widths = [(0, changes.get(tensor, {}).get(at, 0)) for at in range(len(shapes[name]))]
            zero = _zero(analysis, self._inner[tensor])
            padded[name] = pad(feeds[name], widths, self.mode, constant_values=zero)
        return feeds, padded

    def _cropped(self, results: Feeds, changes: _Changes) -> Iterator[tuple[str, Array]]:
        """Crops the original's outputs. An input that is also an output stays as it is given."""
        for port in self.original.executor.outputs:
            if (tensor := port.tensor) and holds_numbers(results.get(port.name)):
                cuts, y = changes.get(tensor, {}) if tensor.producer else {}, results[port.name]
                yield port.name, y[tuple(slice(cuts.get(axis) or None) for axis in range(y.ndim))]


def _zero(analysis: Analysis, data: Tensor) -> float:
    """Reads what stands for 0 off the file anew, so that a fault in the planner's answer shows."""
    if data.zero_point is not None or analysis.values[data].dtype in FLOATS:
        return data.zero_point or 0
    view, copies = analysis.view, {data}
    for node in view.behind([data]):
        operands = view.inputs_of[node]
        for tensor, at in zip(operands, _ZERO_POINTS.get(node.op_name, ()), strict=False):
            if tensor in copies and at and (zero_point := node.input(at)):
                stored = analysis.values[zero_point].constant
                return math.nan if stored is None else float(stored.flat[0])
        if isinstance(node.op, ops.Copying | ops.Resize | ops.Pad) or node.op_name == "MaxPool":
            moved = operands if isinstance(node.op, ops.Concat) else operands[:1]
            if not copies.isdisjoint(moved):
                copies.update(filter(None, node.outputs))
    return 0
