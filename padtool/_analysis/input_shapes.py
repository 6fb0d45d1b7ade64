"""Matches --shape to a model's inputs, and finds sizes that work where those given do not."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from typing import TypeVar

from padtool._analysis.analysis import Analysis
from padtool._analysis.rules.facts import is_misfit
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.survey import Survey
from padtool._analysis.walk import InputAxis
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size, contradict, filled, size_text
from padtool._core.notes import InputTooSmall
from padtool._core.parsing import LetteredSize, Shapes, shape_words
from padtool._core.sizes import ANY_SIZE, nearest
from padtool._graph import operators as ops
from padtool._graph.graph import ModelInput, Node, Tensor
from padtool._graph.values import Operands

_MOST_SIZES_SHOWN = 4
_MOST_TRIES, _MOST_NODES_TRIED = 256, 50_000
_IN_A_BRANCH = (
    "Runtimes check that when they load the model, even in a branch that does not run. "
    "Write ? for that dimension to leave it open"
)
_MIRRORS_TWICE = "has too few cells to mirror in"
_Size = TypeVar("_Size", bound=LetteredSize)
_Lengths = Mapping[InputAxis, int]


class SizeFails(PadtoolError):
    """An operator cannot run at the given sizes. A command without --shape words it anew."""

    def __init__(self, message: str, failure: str, nearest: Sequence[Shapes]) -> None:
        super().__init__(message)
        self.failure, self.nearest = failure, nearest


def named_inputs(inputs: Sequence[ModelInput], shapes: Mapping[str, _Size]) -> dict[Tensor, _Size]:
    """Matches shapes to inputs by their names, and checks their ranks."""
    # Weights that a caller may replace count only if the user names them.
    inputs = [each for each in inputs if not each.has_default or each.tensor.name in shapes]
    listing = ", ".join(_described(each.tensor) for each in inputs) or "none"
    by_name: dict[str, list[Tensor]] = {}
    for tensor, aliases, _ in inputs:
        for name in ("", tensor.name, *aliases):
            by_name.setdefault(name, []).append(tensor)
    found: dict[Tensor, _Size] = {}
    for name, shape in shapes.items():
        if not name and len(inputs) != 1:
            raise PadtoolError(f"--shape needs NAME= in front; the inputs are: {listing}")
        if name not in by_name:
            raise PadtoolError(f"--shape names no input: {name!r}; the inputs are: {listing}")
        for tensor in by_name[name]:
            declared = tensor.declared_size
            if declared is not None and len(declared) != len(shape):
                raise PadtoolError(f"{_misfit(tensor, shape)}: give all {len(declared)} dimensions")
            if found.setdefault(tensor, shape) != shape:
                raise PadtoolError(f"--shape gives {tensor.name} two different shapes")
    return found


def pinned_inputs(
    inputs: Sequence[ModelInput], shapes: Shapes, may_differ: bool = False
) -> dict[Tensor, Size]:
    """Matches shapes to inputs. With `may_differ`, they may set a length that the file fixes."""
    named = named_inputs(inputs, shapes)
    pinned = {tensor: filled(shape, tensor.declared_size) for tensor, shape in named.items()}
    for tensor, shape in named.items():
        declared = tensor.declared_size
        if declared is not None and not may_differ and contradict(declared, shape):
            advice = reshape_advice(inputs, pinned, padded=pinned)
            raise PadtoolError(
                f"{_misfit(tensor, shape)}: only a dimension shown as ? can be set. {advice}"
            )
    return pinned


def reshape_advice(
    inputs: Sequence[ModelInput], sizes: Mapping[Tensor, Size], padded: Mapping[Tensor, Size]
) -> str:
    """Names the commands that take a model to these sizes, or to any that is `padded` to others."""
    needs_names = sum(not each.has_default for each in inputs) > 1

    def flags(shapes: Mapping[Tensor, LetteredSize]) -> str:
        lettered = {
            tensor.name if needs_names else "": tuple(
                length or _letter(axis, size) for axis, length in enumerate(size)
            )
            for tensor, size in shapes.items()
        }
        return shlex.join(shape_words(lettered))

    text = f"For the network at another size, run `padtool reshape MODEL {flags(sizes)} -o OUT`"
    kept = {
        tensor: tuple(
            length if axis == 0 or length == old else None
            for axis, (length, old) in enumerate(
                zip(size, tensor.declared_size or size, strict=True)
            )
        )
        for tensor, size in sizes.items()
    }
    if not any(None in size[1:] for size in kept.values()):
        return text
    whole = {tensor: (size[0] or 1, *size[1:]) for tensor, size in padded.items() if size}
    return (
        f"{text}. For one that is exact on padded input, run `padtool reshape MODEL {flags(kept)} "
        f"-o FREE` and `padtool mask FREE {flags(whole)} -o OUT`"
    )


def _letter(axis: int, size: LetteredSize) -> str:
    """Gives each dynamic axis a letter of its own: N for the batch, and the last ones H and W."""
    later = size[axis + 1 :].count(None)
    if not axis:
        return "N"
    return "T" if size[1:].count(None) == 1 else "WHD"[later : later + 1] or f"L{axis}"


def _misfit(tensor: Tensor, shape: LetteredSize) -> str:
    numbers = (entry if isinstance(entry, int) else None for entry in shape)
    return f"--shape {size_text(numbers)} does not fit {_described(tensor)}"


def _described(tensor: Tensor) -> str:
    return f"{tensor.name}={size_text(tensor.declared_size)}"


def check_operands_fit(analysis: Analysis, may_be_rewritten: bool = False) -> None:
    """Raises if an operator that always runs cannot do so at the given input sizes.

    Runtimes refuse a Pad that mirrors more cells than there are, but a rewrite can cure that.
    """
    failures = dict(_failures(analysis)) if analysis.pinned else {}
    if may_be_rewritten:
        failures = {node: words for node, words in failures.items() if words != _MIRRORS_TWICE}
    at_any_size = dict(_failures(analysis.plain)) if failures else {}
    for node, problem in failures.items():
        if node not in at_any_size:
            advice = _Advice(analysis)
            error = _error(analysis, node, problem, advice.text())
            raise SizeFails(str(error), _failure_text(analysis, node, problem), advice.found)
        # A site has a note that says so.
        if node not in analysis.site_of:
            raise _error(analysis, node, problem, "It fails at every size; export the model again")


def check_can_be_fixed(analysis: Analysis) -> None:
    """Raises if a file with these input sizes written into it would not load or not run."""
    if not analysis.pinned:
        return
    check_operands_fit(analysis, may_be_rewritten=True)
    checked = {*_always_run(analysis), *analysis.site_of}
    for node in analysis.graph.running_order():
        if node not in checked and node.is_refused(analysis.values.operands(node).inputs):
            raise _error(analysis, node, "cannot take", _IN_A_BRANCH)


def _failures(analysis: Analysis) -> Iterator[tuple[Node, str]]:
    """Yields each operator that is sure to fail, with the words to put before its input's size."""
    for node in _always_run(analysis):
        if words := misfit_of(analysis, node):
            yield node, words


def misfit_of(analysis: Analysis, node: Node) -> str | None:
    """Words why a node is sure to fail on the sizes that it gets, if it is."""
    x, site = analysis.values.operands(node), analysis.site_of.get(node)
    if site and isinstance(site.obstacle, InputTooSmall):
        return "has no output left from"
    if isinstance(site, PadSite) and site.is_too_short_to_mirror:
        return _MIRRORS_TWICE
    if isinstance(site, WindowSite) and (depth := _unmet_depth(site, x)):
        return f"needs a multiple of {depth} channels, and cannot take"
    if not site and (is_misfit(x) or node.is_refused(x.inputs)):
        return "cannot take"
    return None


def _unmet_depth(site: WindowSite, x: Operands) -> int | None:
    """The input channels of one filter, if the input's do not divide by them."""
    op = site.layer.op
    if not op.weights or not (filters := x[op.weights.at].size):
        return None
    first = op.weights.first_kernel_axis
    taken = {op.weights.output_axis, *range(first, first + len(site.window.axes))}
    depth = next((length for at, length in enumerate(filters) if at not in taken), None)
    channels = site.layer.input_shape[-1 if op.channels_last else 1]
    return depth if depth and channels and channels % depth else None


def _always_run(analysis: Analysis) -> Iterator[Node]:
    pinned = dict.fromkeys(tensor.graph for tensor in analysis.pinned)
    return analysis.view.always_run(pinned or analysis.graph.roots, set())


def _error(analysis: Analysis, node: Node, problem: str, advice: str) -> PadtoolError:
    given = ", ".join(map(size_text, analysis.pinned.values()))
    failure = _failure_text(analysis, node, problem)
    return PadtoolError(f"the model does not work at --shape {given}: {failure}. {advice}")


def _failure_text(analysis: Analysis, node: Node, problem: str) -> str:
    x = analysis.values.operands(node)
    is_unary = node in analysis.site_of or isinstance(node.op, ops.Rearrange | ops.SpaceToBatch)
    operands = [analysis.values[node.data]] if is_unary else x.given()
    sizes = list(dict.fromkeys(size_text(value.size) for value in operands if value.size))
    taken = " and ".join(sizes[:_MOST_SIZES_SHOWN]) or "its input"
    return f"{node.op_name} '{node.name}' {problem} {taken}"


class _Advice:
    """Looks for shapes near the given ones. It names only those at which no operator fails."""

    def __init__(self, analysis: Analysis) -> None:
        survey = Survey(analysis)
        # Without a window, any axis but the batch may be at fault.
        axes = list(survey.titles) or [
            InputAxis(tensor, at)
            for tensor, size in survey.inputs.items()
            for at in range(len(size) > 1, len(size))
            if not survey.is_fixed(InputAxis(tensor, at))
        ]
        if len(axes) == 1 and not survey.titles:
            survey = Survey(analysis, shared=axes)
        self._analysis, self._survey = analysis, survey
        # Of the inputs that share an axis, the longest stands for all.
        firsts = dict.fromkeys(next(iter(survey.family(axis))) for axis in axes)
        self._given = {
            axis: length
            for axis in firsts
            if (length := survey.given_length(axis)) and not survey.is_fixed(axis)
        }
        self._sizes = {
            axis: survey.sizes(axis) or survey.possible_sizes(axis) or ANY_SIZE
            for axis in self._given
        }
        self.found: list[Shapes] = []
        """The shapes that `text` has named."""

    def text(self) -> str:
        sizes, given, sentences = self._sizes, self._given, []
        for axis, length in given.items():
            title = self._survey.titles.get(axis, "length")
            if length not in sizes[axis] and self._survey.sizes(axis):
                sentences.append(f"Sizes that work for the {title}: {sizes[axis]}")
            elif length < sizes[axis].min:
                sentences.append(f"The {title} must be {sizes[axis].min} or more")
        below = {a: n if n in sizes[a] else nearest(sizes[a], n)[0] for a, n in given.items()}
        above = {axis: sizes[axis].at_least(length) for axis, length in given.items()}
        if found := [self._flags(each) for each in (below, above) if self._works(each)]:
            sentences.append(f"The nearest size that works is {' or '.join(dict.fromkeys(found))}")
        elif larger := next(filter(self._works, self._larger(above)), None):
            sentences = [f"The next larger size that works is {self._flags(larger)}"]
        else:
            return "Give another size, such as the one at which the model was exported"
        can_be_padded = all(self._survey.sizes(a) and n in sizes[a] for a, n in above.items())
        if above != given and can_be_padded:
            sentences.append("`padtool fit` makes the model take every size")
        return ". ".join(sentences)

    def _larger(self, start: _Lengths) -> Iterator[_Lengths]:
        """Lists larger sizes. In each round every axis grows by itself, and then all together."""

        def rounds() -> Iterator[_Lengths]:
            grown = start
            for _ in count() if start else ():
                grown = {axis: self._sizes[axis].at_least(n + 1) for axis, n in grown.items()}
                if len(start) > 1:
                    yield from ({**start, axis: length} for axis, length in grown.items())
                yield grown

        nodes = len(self._analysis.graph.nodes)
        return islice(rounds(), min(_MOST_TRIES, _MOST_NODES_TRIED // nodes))

    def _shapes(self, lengths: _Lengths) -> dict[Tensor, Size]:
        shapes = {tensor: list(size) for tensor, size in self._analysis.pinned.items()}
        for first, length in lengths.items():
            for axis, rate in self._survey.family(first).items():
                if axis.tensor in shapes and not self._survey.is_fixed(axis):
                    shapes[axis.tensor][axis.axis] = math.ceil(length * rate)
        return {tensor: tuple(size) for tensor, size in shapes.items()}

    def _works(self, lengths: _Lengths) -> bool:
        old = self._analysis
        return not any(_failures(Analysis(old.graph, self._shapes(lengths), assumed=old.assumed)))

    def _flags(self, lengths: _Lengths) -> str:
        needs_names = sum(not each.has_default for each in self._analysis.graph.inputs) > 1
        shapes = self._shapes(lengths)
        named = {t.name if needs_names or len(shapes) > 1 else "": s for t, s in shapes.items()}
        if named not in self.found:
            self.found.append(named)
        return " ".join(shape_words(named))
