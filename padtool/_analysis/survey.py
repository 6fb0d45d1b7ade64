"""Finds the input axes along which windows slide, which inputs share one, and their sizes."""

from __future__ import annotations

import math
import operator
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cache, cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from padtool._analysis.analysis import Analysis
from padtool._analysis.reach import Numbers, at
from padtool._analysis.rules.facts import (
    AS_PARAMETER,
    FIXED_PLACES,
    REARRANGES,
    AtLeast,
    Equal,
    Need,
    Reason,
    is_misfit,
)
from padtool._analysis.rules.layout import same_cells
from padtool._analysis.sites import PadSite, WindowSite
from padtool._analysis.uniform import leads_in, turn_of
from padtool._analysis.view import View
from padtool._analysis.walk import InputAxis, Walk
from padtool._core import lengths
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import Size, contradict
from padtool._core.lengths import (
    IDENTITY,
    LONG,
    LONG_INPUTS,
    Dim,
    Length,
    Periodic,
    Variable,
    common_period,
    is_compound,
    slope,
)
from padtool._core.limits import LARGEST_TABLE, LONGEST_PERIOD, MOST_AXES
from padtool._core.notes import Cause, InputTooSmall
from padtool._core.parsing import Shapes
from padtool._core.sizes import InputSizes, Sizes, nearest, with_least_period
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.values import INDEX_TYPES

_MAY_GIVE_NOTHING = ops.Slice | ops.Split | ops.Range
_MOST_TURNS = 8
"""The sample of clamps and comparisons below which the model is tried."""
_Rates = dict[InputAxis, Fraction]


class SlidAxis(NamedTuple):
    """An input axis along which a window slides."""

    input: InputAxis
    title: str
    """A word such as "height"."""
    walk: Walk


class Survey:
    """The axes of one model. A length that --shape gives is followed as if it were dynamic."""

    def __init__(
        self, given: Analysis, pins_hold: bool = False, shared: Sequence[InputAxis] = ()
    ) -> None:
        """Looks at each axis. With `pins_hold` such a length is fixed; `shared` axes are one."""
        if not can_be_surveyed(given):
            raise PadtoolError(
                "the axes of the model's inputs, times the tensors that each leads to, are more "
                f"than {LARGEST_TABLE:,}, which is padtool's limit"
            )
        self.given, self._pins_hold, self._shared = given, pins_hold, shared
        self.inputs: dict[Tensor, Size] = {
            tensor: size
            for tensor, _, has_default in given.graph.inputs
            if tensor.graph is given.graph.roots[0] and (not has_default or tensor in given.pinned)
            if (size := given.values[tensor].size) is not None
            # A damaged file may write to its own input.
            if tensor.declared_size is None or len(tensor.declared_size) == len(size)
        }
        free = [each for each in self._axes() if self.given_length(each) is None]
        pinned = [each for each in self._axes() if self._is_pinned(each)]
        if free and not pinned and given.assumed == LONG_INPUTS:
            self.graph = given.view
        else:
            # The model may not work at the given lengths, which would hide where the axes go.
            dynamic = free + [each for each in pinned if not _holds_weights(each.tensor)]
            self.graph = self._with_lengths({each: _variable(each) for each in dynamic})
        self._quick_walks = {each: self._quick_walk(each) for each in self._axes()}
        if len(self.inputs) > 1:
            _add_missed_joins(self.graph, self._quick_walks.values())
        self._families = (
            [dict.fromkeys(shared, Fraction(1))] if shared else list(_families(self._quick_walks))
        )
        self._tie(free, pinned)
        self._solved: dict[InputAxis, Sizes | Node | None] = {}

    def check_ranks(self) -> None:
        for tensor, _, has_default in self.given.graph.inputs:
            if not has_default and tensor.graph is self.graph.main and tensor not in self.inputs:
                raise PadtoolError(
                    f"the file gives no shape for the input '{tensor.name}'. Give one with "
                    "--shape, with a letter for each length that varies"
                )

    def given_length(self, axis: InputAxis) -> int | None:
        """The length at which the file or --shape fixes an axis."""
        return self.inputs[axis.tensor][axis.axis]

    def is_fixed(self, axis: InputAxis) -> bool:
        """Whether the file fixes it."""
        declared = self.inputs[axis.tensor] if self._pins_hold else axis.tensor.declared_size
        return declared is not None and declared[axis.axis] is not None

    def walk(self, axis: InputAxis) -> Walk:
        """The walk of a slid axis, and of all that share it."""
        return self._walks[next(iter(self.family(axis)))]

    @cached_property
    def _walks(self) -> dict[InputAxis, Walk]:
        families = {next(iter(rates)): rates for rates in map(self.family, self.titles)}
        walks = {first: Walk(self.graph, rates).to_the_end() for first, rates in families.items()}
        # An output that has height and width along one of its axes keeps neither.
        axes_of = defaultdict[Tensor, dict[Walk, int]](dict)
        for walk in walks.values():
            for port, origin in self.graph.outputs_in(walk.tracks):
                axes_of[port][walk] = walk.tracks[origin].place.axis
        for port, axes in axes_of.items():
            counts = Counter(axes.values())
            for walk in (walk for walk, axis in axes.items() if counts[axis] > 1):
                walk.outputs.pop(port, None)
        return walks

    def freed_walk(self, axis: InputAxis) -> Walk:
        """Follows a fixed axis as if the file left its length open."""
        rates = self.family(axis)
        length = _variable(next(iter(rates)))
        dims = {each: self._dim(each) for each in self._axes()}
        dims |= {each: scaled_up(length, rate) for each, rate in rates.items()}
        return Walk(self._with_lengths(dims), rates).to_the_end()

    @cached_property
    def slid(self) -> list[SlidAxis]:
        return [SlidAxis(each, title, self.walk(each)) for each, title in self.titles.items()]

    def sizes(self, axis: InputAxis) -> Sizes | None:
        """The lengths that work, unless the axis is fixed or padtool cannot tell."""
        found = self._solution(axis)
        return found if isinstance(found, Sizes) else None

    def periodic_sizes(self, axis: InputAxis) -> Sizes | None:
        """The lengths that work, if some remainder does not. Only then are short ones tried."""
        possible = self.possible_sizes(axis)
        return self.sizes(axis) if possible and possible.period > 1 else None

    def in_doubt(self, axis: InputAxis) -> Node | None:
        """A node because of which padtool cannot tell the sizes."""
        found = self._solution(axis)
        return found if isinstance(found, Node) else None

    def table(self, axis: InputAxis) -> Node | None:
        """A node that is followed only up to some length, as a table of positions is."""
        length = self._dim(axis)
        return self._conditions.tables.get(length.variable) if isinstance(length, Length) else None

    def possible_sizes(self, axis: InputAxis) -> Sizes | None:
        """The lengths that meet all needs which padtool can solve. Some may still not work."""
        length = self._dim(axis)
        if not isinstance(length, Length):
            return None
        return self._conditions.sizes(self._conditions.narrowed.get(length, length))

    def _solution(self, axis: InputAxis) -> Sizes | Node | None:
        if isinstance(length := self._dim(axis), Length) and axis not in self._solved:
            doubt = self._conditions.in_doubt.get(length.variable)
            sizes = None if doubt else self.possible_sizes(axis)
            if sizes and sizes.max:
                # The model may run on with the cells that a table has. One of them is broadcast.
                tried = (sizes.at_least(n) for n in (sizes.max + 1, 2 * sizes.max))
                is_longest = any(self._failure_at(axis, n) for n in tried)
                doubt = None if is_longest else self.table(axis)
            elif not sizes:
                doubt = doubt or self.table(axis)
            self._solved[axis] = doubt or (sizes and self._with_short_ones(axis, length, sizes))
        return self._solved.get(axis)

    def _with_short_ones(self, axis: InputAxis, length: Length, sizes: Sizes) -> Sizes | Node:
        """Finds the least size of a model that does otherwise on short inputs than on long.

        Gives a node that fails instead, if the short lengths that work follow another pattern.
        """
        legal = replace(sizes, min=1)
        turns = {length.formula(turn_of(lead, length.variable)) for lead in self._leads}
        turns = {*sorted(turns)[-_MOST_TURNS:], sizes.min}

        @cache
        def failure(n: int) -> Node | None:
            return self._failure_at(axis, n) if n < max(turns) and n in legal else None

        def runs(n: int) -> bool:
            return not failure(legal.at_least(n))

        least = legal.at_least(1)
        if least < sizes.min and not self._spares_short_ones:
            least = sizes.min
        # The shortest may run by accident, where a single cell is broadcast.
        if not (runs(least) and runs(least + 1)):
            least = legal.at_least(bisect_left(range(max(turns)), True, least + 1, key=runs))
        second = legal.at_least(least + 1)
        tried = [second, legal.at_least(second + 1)]
        tried += (n for turn in sorted(turns) for n in nearest(legal, turn) if n > least)
        return next(filter(None, map(failure, tried)), None) or replace(sizes, min=least)

    @cached_property
    def _leads(self) -> set[Dim]:
        return set(leads_in(self.graph, self.graph.inputs_of))

    def _failure_at(self, axis: InputAxis, length: int) -> Node | None:
        rates = self.family(axis)
        dims: dict[InputAxis, Dim] = {each: self._dim(each) for each in self._axes()}
        dims |= {each: math.ceil(length / rates[axis] * rate) for each, rate in rates.items()}
        return failing_node(self._with_lengths(dims))

    @cached_property
    def _spares_short_ones(self) -> bool:
        """Whether it clamps a length, cuts an axis to one, or assigns to slices, even to none."""
        graph = self.graph

        def spares(node: Node) -> bool:
            op, output = node.op, graph.analysis.values[node.output]
            if isinstance(op, ops.Clip) or (isinstance(op, ops.Elementwise) and op.clamps):
                return output.data is not None
            if not isinstance(op, ops.Slice) or not node.output:
                return _scatters(node)
            pairs = zip(graph.operands(node)[0].size or (), output.size or (), strict=False)
            # A block that is joined to the axis pads or rolls it, and is meant to be whole.
            return any(old is None and (new or 0) > 1 for old, new in pairs) and not any(
                isinstance(reader.op, ops.Concat) for reader in graph.readers(node.output)
            )

        return any(map(spares, graph.inputs_of))

    def family(self, axis: InputAxis) -> _Rates:
        """Lists the axes that share one, the longest first, each with its share of that length."""
        return self._family_of.get(axis, {axis: Fraction(1)})

    @cached_property
    def slid_sizes(self) -> dict[InputAxis, Sizes]:
        """The known sizes of the slid axes. It saves following the axes to the end."""
        return {each: sizes for each in self.titles if (sizes := self.sizes(each))}

    @cached_property
    def _conditions(self) -> _Conditions:
        dims = {axis: self._dim(axis) for axis in self._axes()}
        dynamic = {dim for dim in dims.values() if isinstance(dim, Length)}
        variables = {length.variable for length in dynamic}
        found = _Conditions(self.graph, variables)
        # A quotient such as h * w / (h // 4) is simple once h is known to be a multiple of 4.
        narrowed = {length: found.on_legal_ones(length) for length in dynamic if found.in_doubt}
        if all(length == narrow for length, narrow in narrowed.items()):
            return found
        dims |= {axis: narrowed[dim] for axis, dim in dims.items() if isinstance(dim, Length)}
        again = _Conditions(self._with_lengths(dims), variables)
        again.narrowed = narrowed
        return found if again.in_doubt else again

    @cached_property
    def _family_of(self) -> dict[InputAxis, _Rates]:
        return {each: rates for rates in self._families for each in rates}

    def _dim(self, axis: InputAxis) -> Dim:
        return self.graph.analysis.values[axis.tensor].dims[axis.axis]

    def _axes(self) -> Iterator[InputAxis]:
        for tensor, size in self.inputs.items():
            yield from (InputAxis(tensor, axis) for axis in range(len(size)))

    def _is_pinned(self, axis: InputAxis) -> bool:
        return self.given_length(axis) is not None and not self.is_fixed(axis)

    def _with_lengths(self, dims: Mapping[InputAxis, Dim]) -> View:
        if not dims:
            return self.given.view
        shapes = {
            tensor: tuple(dims.get(InputAxis(tensor, at), n or 0) for at, n in enumerate(size))
            for tensor, size in self.inputs.items()
        }
        return Analysis(self.given.graph, {}, shapes=shapes, assumed=LONG_INPUTS).view

    def _quick_walk(self, axis: InputAxis) -> Walk:
        walk = Walk(self.graph, {axis: Fraction(1)})
        if walk.length == 1:
            return walk
        return walk.while_it_lasts(stops_at_window=len(self.inputs) == 1)

    def _tie(self, free: list[InputAxis], pinned: list[InputAxis]) -> None:
        """Follows the model again if lengths that were fixed or apart turn out not to be."""
        families = [rates for rates in self._families if not any(map(self.is_fixed, rates))]
        freed = [each for each in pinned if each in self.titles]
        is_free = set(free).issuperset
        tied = [r for r in families if is_free(r) or not self.titles.keys().isdisjoint(r)]
        if freed == pinned and not tied:
            return
        dims: dict[InputAxis, Dim] = {each: _variable(each) for each in (*free, *freed)}
        for rates in tied:
            length = _variable(next(iter(rates)))
            dims |= {each: scaled_up(length, rate) for each, rate in rates.items()}
        self.graph = self._with_lengths(dims)

    @cached_property
    def titles(self) -> dict[InputAxis, str]:
        """A word for each axis along which a window slides."""
        titles = dict.fromkeys(self._shared, "length")
        slid = {each.tensor for each, walk in self._quick_walks.items() if walk.title}
        for each, walk in self._quick_walks.items():
            if title := walk.title or self._title_behind_a_move(each, walk):
                titles[each] = title
            elif each.tensor not in slid and self._may_be_slid_unseen(each, walk):
                titles[each] = "length"
        return titles

    def _title_behind_a_move(self, axis: InputAxis, quick: Walk) -> str | None:
        """Names an axis by the first window behind a flip or a roll, which ends the quick look."""
        is_moved = not {REARRANGES, FIXED_PLACES}.isdisjoint(quick.blocked_by.values())
        if not is_moved or not isinstance(quick.length, Length):
            return None
        return Walk(self.graph, {axis: Fraction(1)}).to_the_end().title

    def _may_be_slid_unseen(self, axis: InputAxis, quick: Walk) -> bool:
        """Whether an unknown operator or a lookup hides a window, on an axis that may be slid.

        The batch and the channels are not, nor is a list of integers with one for each item.
        """
        size = self.inputs[axis.tensor]
        holds_indices = self.graph.analysis.values[axis.tensor].dtype in INDEX_TYPES
        channels = min((1, len(size) - 1), key=lambda at: size[at] or LONG) if size[2:] else None
        is_per_item = holds_indices and any(each[1:] for each in self.inputs.values())
        if axis.axis == channels or (axis.axis == 0 and (size[1:] or is_per_item)):
            return False
        is_text = holds_indices and isinstance(quick.length, Length)

        def hides(node: Node, why: Reason) -> bool:
            if why is AS_PARAMETER and is_text:
                return True
            # A fixed axis that is read whole holds features, whatever becomes of other lengths.
            is_used_up = why.kind == "whole" and isinstance(quick.length, int)
            return why.kind == "unknown" or (not is_used_up and self._loses_lengths(node))

        if not any(hides(*each) for each in quick.blocked_by.items()):
            return False
        dependent = Walk(self.graph, {axis: Fraction(1)}).to_the_end().dependent
        windows = (site for site in self.graph.analysis.sites if not isinstance(site, PadSite))
        return any(
            site.node.data in dependent or site.node not in self.graph.inputs_of for site in windows
        )

    def _loses_lengths(self, node: Node) -> bool:
        """Whether a node gives a length that is no formula in those of the inputs."""
        dims = self.graph.analysis.values[node.output].shape or ()
        return not all(lengths.is_long(n) or is_compound(n) for n in lengths.factors_of(*dims)[1])


def scaled_up(length: Dim, rate: Fraction) -> Dim:
    """The length times the rate, rounded up."""
    return (length * rate.numerator + rate.denominator - 1) // rate.denominator


def _holds_weights(tensor: Tensor) -> bool:
    return any(isinstance(n.op, ops.WindowOp) and n.data is not tensor for n in tensor.readers)


def _variable(axis: InputAxis) -> Length:
    return lengths.unknown(Cause.dynamic_input(axis.tensor.name), LONG)


def _add_missed_joins(graph: View, walks: Collection[Walk]) -> None:
    """Adds the joins behind the node that blocks a walk, from the lengths that must be equal.

    An attention mask that is an input meets the data only at the scores.
    """
    if not any(walk.blocked_by for walk in walks):
        return
    owners = {walk.length.variable: walk for walk in walks if isinstance(walk.length, Length)}
    for node in graph.inputs_of:
        with suppress(Unknown):
            for index, need in enumerate(graph.analysis.needs(node)):
                dims = [n for n in need.dims if isinstance(n, Length) and slope(n) > 0]
                sides = {owners[n.variable]: n for n in dims if n.variable in owners}
                if isinstance(need, Equal) and len(sides) == 2:
                    for walk, dim in sides.items():
                        # A negative key is no axis, and so is apart from the walk's own joins.
                        walk.joins[node, -1 - index] = slope(dim) / slope(walk.length)


def _families(walks: Mapping[InputAxis, Walk]) -> Iterable[_Rates]:
    """The axes of different inputs that meet in a join, the longest of each first."""
    family_of: dict[InputAxis, _Rates] = {each: {each: Fraction(1)} for each in walks}
    first_at: dict[tuple[Node, int], tuple[InputAxis, Fraction]] = {}
    for axis, walk in walks.items():
        for join, rate in walk.joins.items():
            other, others_rate = first_at.setdefault(join, (axis, rate))
            family, joining = family_of[other], family_of[axis]
            is_alike = isinstance(walk.length, int) == isinstance(walks[other].length, int)
            if family is joining:
                continue
            tensors = {each.tensor for each in family}
            if is_alike and tensors.isdisjoint(each.tensor for each in joining):
                factor = family[other] * others_rate / rate / joining[axis]
                family |= {each: own * factor for each, own in joining.items()}
                family_of |= dict.fromkeys(joining, family)
    for family in {id(each): each for each in family_of.values() if len(each) > 1}.values():
        by_length = sorted(family, key=lambda each: -family[each])
        yield {each: family[each] / family[by_length[0]] for each in by_length}


def failing_node(graph: View) -> Node | None:
    """Finds the first node that cannot run, or gives no cells, because of a fixed length."""
    analysis, filled = graph.analysis, cache(partial(_must_have_cells, graph))
    for node in (node for node, inputs in graph.inputs_of.items() if inputs):
        site = analysis.site_of.get(node)
        if site and isinstance(site.obstacle, InputTooSmall):
            return node
        try:
            for need in (need for need in analysis.needs(node) if need.fails):
                is_only_empty = need == AtLeast(0, 1) and isinstance(node.op, _MAY_GIVE_NOTHING)
                if not is_only_empty or not filled().isdisjoint(node.outputs):
                    return node
        except Unknown:
            if not site and is_misfit(graph.operands(node)):
                return node
    return None


def size_problem(analysis: Analysis) -> str | None:
    """Names a node that cannot run on the sizes that it gets, or a stored shape that is untrue."""
    if node := failing_node(analysis.view):
        return f"{node.op_name} '{node.name}' cannot run"
    for tensor in (each for node in analysis.view.inputs_of for each in node.outputs if each):
        stored, true = tensor.declared_size or (), analysis.values[tensor].size or ()
        if len(stored) == len(true) and contradict(stored, true):
            return f"the file stores a wrong shape for '{tensor.name}'"
    return None


def _must_have_cells(graph: View) -> set[Tensor | None]:
    """Lists the tensors that must not be empty. What is only joined or assigned somewhere may."""
    values = graph.analysis.values
    found = set[Tensor | None](origin for _, origin in graph.outputs)
    for node in reversed(graph.live):
        inputs, is_wanted = graph.inputs_of[node], not found.isdisjoint(node.outputs)
        if isinstance(node.op, ops.Concat) and 0 not in (values[node.output].shape or (0,)):
            continue
        if _scatters(node):
            inputs = inputs[:1]
        takes_empty = isinstance(node.op, ops.CellByCell | ops.Copying) or _scatters(node)
        if not isinstance(node.op, ops.ShapeOf) and (is_wanted or not takes_empty):
            found.update(filter(None, inputs))
    return found


def _scatters(node: Node) -> bool:
    return isinstance(node.op, ops.Opaque) and node.op.sizes == "scatter_nd"


def check_runs(graph: View) -> None:
    """Blames the model for a failed proof, if one of its nodes runs at no size."""
    if node := failing_node(graph):
        raise PadtoolError(
            f"the model is invalid, so nothing was written: {node.op_name} '{node.name}' cannot "
            "run on the sizes that it gets. Correct it and export again"
        )


class _Conditions:
    """The needs of a whole model, sorted by the input length that each is about."""

    def __init__(self, graph: View, variables: Set[Variable]) -> None:
        self._variables = variables
        self._found = defaultdict[Variable, set[Need]](set)
        self.in_doubt: dict[Variable, Node] = {}
        """The first node that needs something of each length which padtool cannot solve."""
        self.narrowed: Mapping[Length, Length] = {}
        """The lengths that stand for those of the inputs, if only some were followed."""
        self.tables: dict[Variable, Node] = {}
        """The first node that lets each length be only so long, as a table of positions does."""
        may_fail = False
        for node in graph.inputs_of if variables else ():
            try:
                if isinstance(node.op, ops.ListedWindow):
                    raise Unknown("its own kernel decides")
                for need in graph.analysis.needs(node):
                    may_fail = may_fail or (Length not in map(type, need.dims) and need.fails)
                    # Two flattened maps are equal where their heights and their widths are.
                    is_flat = isinstance(need, Equal) and any(map(is_compound, need.dims))
                    for each in same_cells(need.dims[:1], need.dims[1:]) if is_flat else [need]:
                        self._add(node, each)
            except Unknown:
                may_fail, inputs = True, graph.operands(node).inputs
                self._doubt(node, (dim for value in inputs for dim in value.shape or ()))
                # A length may also come as a number, such as the k of a TopK.
                held = (v.data for v in inputs if v.data is not None and not node.subgraphs)
                self._doubt(node, (n for data in held for n in data.flat if isinstance(n, Length)))
            if node.subgraphs and not node.subgraphs[0].is_shared:
                inner = lengths.factors_of(*_restricted_inside(graph.analysis, node))[1]
                self._doubt(node, (each for each in inner if each.variable in variables))
        # On long inputs, a need can come down to fixed numbers, and still hold on short ones.
        if may_fail and len(self.in_doubt) < len(variables) and (failing := failing_node(graph)):
            self.in_doubt = dict.fromkeys(variables, failing) | self.in_doubt

    def _add(self, node: Node, need: Need) -> None:
        found = [dim for dim in need.dims if isinstance(dim, Length)]
        if not found or _always_holds(need):
            return
        variable = found[0].variable
        is_solvable = variable in self._variables and abs(found[0].formula.step) < LONG
        if isinstance(need, Equal):
            is_solvable &= slope(need.a) == slope(need.b) and found[-1].variable is variable
        elif is_solvable and found[0].formula.step < 0:
            self.tables.setdefault(variable, node)
        if is_solvable:
            self._found[variable].add(need)
        else:
            self._doubt(node, found)

    def _doubt(self, node: Node, dims: Iterable[Dim]) -> None:
        for length in lengths.factors_of(*dims)[1]:
            is_input = length.variable in self._variables
            # A length that padtool lost track of may come from any input.
            if len(self.in_doubt) < len(self._variables):
                for variable in [length.variable] if is_input else self._variables:
                    self.in_doubt.setdefault(variable, node)

    def on_legal_ones(self, length: Length) -> Length:
        """Restates an input's length, so that its variable counts the lengths that may work."""
        sizes = self.sizes(replace(length, formula=IDENTITY))
        if not sizes or (period := len(sizes.residues) * length.formula.period) > LONGEST_PERIOD:
            return length
        legal = Periodic(sizes.period, sizes.residues)
        return replace(length, formula=Periodic.of(lambda n: length.formula(legal(n)), period))

    def sizes(self, length: Length) -> Sizes | None:
        """Finds the values of an input's length that meet the solved needs, if any do."""
        found = self._found[length.variable]
        period = math.lcm(
            common_period(dim for each in found for dim in each.dims), length.formula.period
        )
        if period > LARGEST_TABLE:
            return None
        residues = np.arange(period)
        for each in found:
            if isinstance(each, Equal):
                residues = residues[at(each.a, residues) == at(each.b, residues)]
            elif lengths.is_bounded(each.length):
                residues = residues[at(each.length, residues) >= each.bound]
        if not len(residues):
            return None
        bounds = [each for each in (*found, AtLeast(length, 1)) if isinstance(each, AtLeast)]
        below = max(_failures(e, residues, period).max() for e in bounds if slope(e.length) > 0)
        least = int(below + 1 + ((residues - below - 1) % period).min())
        own_period = int(period * slope(length))
        own = set((at(length, residues) % own_period).tolist())
        sizes = with_least_period(length.formula(least), own_period, own)
        if too_long := [
            _failures(e, residues, period).min() for e in bounds if slope(e.length) < 0
        ]:
            above = min(too_long)
            most = int(above - 1 - ((above - 1 - residues) % period).min())
            return replace(sizes, max=length.formula(most)) if least <= most else None
        return sizes


def _restricted_inside(analysis: Analysis, node: Node) -> set[Dim]:
    """Lists the lengths of which a branch or a body may need something. It may also not run."""
    found = set[Dim]()
    for inner in node.with_inner_nodes():
        try:
            for need in analysis.needs(inner):
                shortest = lengths.at_any_length(need.dims[0])
                is_met = isinstance(need, AtLeast) and lengths.is_at_least(shortest, need.bound)
                if not is_met and not _always_holds(need):
                    found.update(need.dims)
        except Unknown:
            found.update(n for v in analysis.values.operands(inner).inputs for n in v.shape or ())
    return found


def _always_holds(need: Need) -> bool:
    if isinstance(need, Equal):
        return need.a == need.b
    # A product of lengths is never empty, nor is a sum of products.
    rest = lengths.factored(need.length)[1]
    return need.bound <= 1 and rest is not None and rest.formula == IDENTITY and is_compound(rest)


def _failures(need: AtLeast, residues: Numbers, period: int) -> Numbers:
    """Finds for each remainder the length next to those at which a need holds."""
    assert isinstance(need.length, Length)
    formula = need.length.formula
    gain = formula.step * period // formula.period
    periods = (need.bound - 1 - at(need.length, residues)) // abs(gain)
    return residues + periods * (period if gain > 0 else -period)


def restricted_axes(analysis: Analysis) -> list[InputSizes]:
    """Lists the axes along which some lengths do not work, however long they are."""
    given = (each.tensor.declared_size for each in analysis.graph.inputs if not each.has_default)
    if not any(size is None or None in size for size in given):
        return []
    if not analysis.pinned and not any(_may_restrict(analysis, n) for n in analysis.graph.nodes):
        return []
    if not can_be_surveyed(analysis):
        return []
    survey = Survey(analysis)
    return [
        InputSizes(axis.tensor.name, axis.axis, title, sizes)
        for axis, title in survey.titles.items()
        if (sizes := survey.periodic_sizes(axis))
    ]


def _may_restrict(analysis: Analysis, node: Node) -> bool:
    """Whether a node may rule out some remainders. That spares most models a second analysis."""
    site = analysis.site_of.get(node)
    if isinstance(site, WindowSite) and node.size_input is None:
        return False
    has_open_pads = isinstance(site, PadSite) and None in (site.pads or [None])
    try:
        return any(
            (need.a != need.b and Length in map(type, need.dims))
            if isinstance(need, Equal)
            else has_open_pads
            for need in analysis.needs(node)
        )
    except Unknown:
        return False


def can_be_surveyed(analysis: Analysis) -> bool:
    """Whether the table of input axes by the operands that they lead to is within its limit."""
    view, cells, first = analysis.view, 0, 0
    # Each tensor has a bit for each input axis that leads to it.
    bits: dict[Tensor | None, int] = {}
    for tensor in (each.tensor for each in analysis.graph.inputs if not each.has_default):
        rank = len(analysis.values[tensor].shape or ())
        bits[tensor], first = (1 << rank) - 1 << first, first + rank
    for node in view.live if first > MOST_AXES else ():
        reached = reduce(operator.or_, (bits.get(t, 0) for t in view.inputs_of[node]), 0)
        bits |= dict.fromkeys(filter(None, node.outputs), reached)
        cells += reached.bit_count() * len(view.inputs_of[node])
    return cells <= LARGEST_TABLE


def working_shapes(survey: Survey, guesses: Shapes, other: Survey | None) -> Shapes:
    """Rounds guessed shapes up until the model works, and if possible the other model too."""
    others = dict(zip(survey.titles, map(other.sizes, other.titles), strict=False)) if other else {}
    found = {t: list(guesses[t.name]) for t in survey.inputs if t.name in guesses}
    for axis in survey.titles:
        longest = next(iter(survey.family(axis)))
        length = guesses[longest.tensor.name][longest.axis] if longest.tensor in found else None
        if not length or not (sizes := survey.sizes(longest)):
            continue
        if not survey.given_length(axis):
            also = others.get(axis) or sizes
            first = sizes.at_least(max(length, also.min))
            tried = range(first, first + min(math.lcm(sizes.period, also.period), LARGEST_TABLE))
            length = next((n for n in tried if n in sizes and n in also), sizes.at_least(length))
            length = min(length, sizes.max or length)
        for each, rate in survey.family(axis).items():
            if each.tensor in found:
                found[each.tensor][each.axis] = math.ceil(length * rate)
    return {tensor.name: tuple(size) for tensor, size in found.items()}
