"""Cuts a model in two, as early as it can, so that the back part streams.

The front part is a set of nodes that holds all that they read. It starts with the known blockers.
The rest is written out and given to the planner, and whatever that refuses joins the front.
"""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from padtool._analysis.analysis import Analysis
from padtool._analysis.rules.facts import NOT_KNOWN, RANDOM
from padtool._analysis.sites import WindowSite
from padtool._analysis.survey import Survey
from padtool._analysis.walk import InputAxis, Walk
from padtool._core import lengths
from padtool._core.errors import PadtoolError
from padtool._core.geometry import Size
from padtool._core.lengths import LONG, LONG_INPUTS, Assumptions, Dim, Length
from padtool._core.notes import Refusal
from padtool._core.parsing import shape_words
from padtool._core.words import counted, listed
from padtool._formats import read_model
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode, Part, Patch, Stored
from padtool._graph.values import PLAIN_TYPES
from padtool._io.files import Piece, Source, Spliced, beside
from padtool._rewrite.builder import with_length
from padtool._transform.stream_axis import TimeAxis, time_axis
from padtool._transform.stream_blockers import Blocked, Grievance, blockers_text
from padtool._transform.stream_plan import plan_stream

_FEWEST_CONVOLUTIONS = 3
"""A back part with fewer is not worth a second file."""
_MOST_TRIALS, _NODES_IN_TRIALS, _MOST_LENGTHS = 24, 60_000, 24
"""Samples: the back parts that are planned, their nodes, and the lengths at which to cut."""
_MOST_NAMED = 4
_MAKES_TIME = Grievance(
    "It starts the axis of time, whose length the model works out from its data"
)


class FrontCut(NamedTuple):
    front: list[Piece]
    pieces: list[Piece]
    """Those of the back part, before it is streamed."""
    back: Model
    axis: TimeAxis
    names: list[str]
    """The tensors that the front hands to the back."""
    convolutions: int


class Cutter:
    """Looks for a cut in a model that does not stream as a whole."""

    def __init__(
        self,
        source: Source,
        model: Model,
        pinned: Mapping[Tensor, Size],
        error: PadtoolError | Refusal,
        walk: Walk | None,
    ) -> None:
        """`error` tells why the model does not stream. `walk` follows time, if that was found."""
        self._source, self._model, self._error = source, model, error
        self._walk = error.walk if isinstance(error, Blocked) else walk
        self._pinned = dict(pinned)
        # As in a whole model, a number that --shape gives for time is ignored.
        for (tensor, axis), track in self._walk.inputs.items() if self._walk else ():
            if tensor in pinned and isinstance(track.length, Length):
                self._pinned[tensor] = with_length(self._pinned[tensor], axis, None)
        self._blockers = dict(error.blockers) if isinstance(error, Blocked) else {}
        if isinstance(error, Refusal) and isinstance(error.node, Node):
            self._blockers[error.node] = Grievance(error.note.message)

    def cut(self, chunk: int, multiple: int, is_wanted: bool) -> FrontCut:
        """Gives the earliest cut if one is wanted, or else raises the refusal with its advice."""
        cut, flags = None, list[str]()
        with suppress(PadtoolError):
            parts = self._parts(self._pinned)
            if batched := parts.with_a_batch():
                flags = shape_words({tensor.name: size for tensor, size in batched.items()}, "T")
                parts = self._parts(self._pinned | batched)
            cut = self._earliest(parts, chunk, multiple)
        is_useful = cut is not None and cut.convolutions >= _FEWEST_CONVOLUTIONS
        if cut and is_useful and is_wanted and not flags:
            return cut
        text = blockers_text(self._blockers) if self._blockers else str(self._error)
        if cut and is_useful:
            front = beside(str(self._source.path or f"model.{self._model.format}"), "front")
            flags += [] if is_wanted else ["--front", shlex.quote(front)]
            raise PadtoolError(f"{text}. {_offer(cut, flags, chunk)}")
        if is_wanted and cut and cut.convolutions:
            left = counted(cut.convolutions, "convolution")
            text += f". A cut would leave only {left} to stream, so run the model whole"
        elif is_wanted:
            text += ". No back part of the model can stream either"
        raise PadtoolError(text)

    def _parts(self, pinned: Mapping[Tensor, Size]) -> _Parts:
        """Analyses the model, and finds what blocks the time along which its last windows slide."""
        walk, graph = self._walk, self._model.analysis.graph
        given = Analysis(graph, pinned, assumed=LONG_INPUTS) if pinned else self._model.analysis
        if start := _start_of_time(given):
            self._blockers = _blockers_behind(given, start)
            return _Parts(given, pinned, None)
        if walk and pinned == self._pinned:
            is_fixed = isinstance(walk.length, int)
            return _Parts(walk.graph.analysis, pinned, walk if is_fixed else None)
        return _Parts(Survey(given, pins_hold=True).graph.analysis, pinned, None)

    def _earliest(self, parts: _Parts, chunk: int, multiple: int) -> FrontCut | None:
        main = self._model.analysis.graph.roots[0]
        # Each part keeps only what its outputs need, and so would lose a write to a variable.
        if any(_stores(node) for node in main.nodes):
            return None
        blocked = [*parts.bound_for_front(), *_callers(main.nodes, self._blockers)]
        for _ in range(min(max(_NODES_IN_TRIALS // len(main.nodes or [0]), 2), _MOST_TRIALS)):
            if not (found := parts.best(blocked)) or not found.front:
                return None
            pieces = self._source.with_short_ones_joined(self._model.write(parts.back_patch(found)))
            data = Spliced(self._source.data, pieces)
            back, axis = read_model(data, self._source.path, {}, assumed=LONG_INPUTS), None
            times = {t.name: at for t in found.handed for at in parts.open_axes(t)}
            try:
                axis = time_axis(back.analysis, {}, times, multiple)
                plan_stream(back, axis, -(-chunk // axis.grid) * axis.grid)
            except Blocked as error:
                refused: list[Node] = [*error.blockers]
            except Refusal as error:
                if not isinstance(node := error.node, Node):
                    return None
                refused = [node]
                # The planner names one node at a time, so the trials complete the list.
                if axis and self._blockers and node.name not in {n.name for n in self._blockers}:
                    self._blockers[node] = Grievance(error.note.message)
            else:
                front = self._model.write(parts.front_patch(found))
                names = [tensor.name for tensor in found.handed]
                return FrontCut(front, pieces, back, axis, names, found.convolutions)
            nodes = _callers(back.analysis.graph.roots[0].nodes, refused)
            outputs = (main.tensors.get(t.key) for node in nodes for t in node.outputs if t)
            new = [t.producer for t in outputs if t and t.producer]
            if found.front >= set(new):
                return None
            blocked += new
        return None


def _offer(cut: FrontCut, flags: list[str], chunk: int) -> str:
    names = [f"'{name}'" for name in cut.names]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} other tensors"]
    grid = f", and give a --chunk that is a multiple of {cut.axis.grid}"
    return (
        f"The rest can stream from {listed(names)}, with {cut.convolutions:,} convolutions. To "
        f"write the part in front of that as well, add {' '.join(flags)}"
        f"{grid if chunk % cut.axis.grid else ''}"
    )


def _stores(node: Node) -> bool:
    """Whether it writes a variable in each run. A call without ports only sets first values."""
    inner = node.with_inner_nodes() if node.inputs or node.outputs else ()
    return any(not each.outputs for each in inner)


def _callers(nodes: Iterable[Node], named: Iterable[Node]) -> list[Node]:
    """Picks the nodes that are among the named ones, or that hold one in a subgraph."""
    keys = {node.key for node in named}
    return [node for node in nodes if any(each.key in keys for each in node.with_inner_nodes())]


def _slid_lengths(analysis: Analysis, site: WindowSite) -> list[Length]:
    dims = analysis.values[site.data].shape or ()
    return [dim for at, dim in enumerate(dims) if at in site.layer.axes and isinstance(dim, Length)]


def _start_of_time(analysis: Analysis) -> InputAxis | None:
    """Finds where the axis of the last windows arises, if no input has it, as in text-to-speech."""
    view, values = analysis.view, analysis.values
    sites = (site for site in map(view.site, reversed(view.live)) if isinstance(site, WindowSite))
    slid = next(filter(None, (_slid_lengths(analysis, site) for site in sites)), [])
    if len(slid) != 1:
        return None

    def axes(tensor: Tensor | None) -> list[int]:
        dims = enumerate(values[tensor].shape or ())
        return [at for at, n in dims if isinstance(n, Length) and n.variable is slid[0].variable]

    node = next((node for node in view.live if axes(node.output)), None)
    if not node or not node.output or any(map(axes, view.main.inputs)):
        return None
    # Any other operator makes a length that padtool has lost track of.
    is_start = isinstance(node.op, ops.Range | ops.Full | ops.Expand | ops.TileOp)
    return InputAxis(node.output, axes(node.output)[0]) if is_start else None


def _blockers_behind(given: Analysis, start: InputAxis) -> dict[Node, Grievance]:
    dims = list(given.values[start.tensor].dims)
    dims[start.axis] = lengths.unknown(given.values[start.tensor].cause, LONG)
    shapes = {start.tensor: tuple(dims)}
    analysis = Analysis(given.graph, given.pinned, shapes=shapes, assumed=LONG_INPUTS)
    walk = Walk(analysis.view, {start: Fraction(1)}).to_the_end()
    # The front part makes whatever else has to suit this length, so only reading cells counts.
    reasons = walk.blocked_by.items()
    found = {
        node: why for node, why in reasons if why.kind == "whole" or why in (NOT_KNOWN, RANDOM)
    }
    assert start.tensor.producer
    return {start.tensor.producer: _MAKES_TIME, **Blocked(found, walk).blockers}


class _Division(NamedTuple):
    front: Set[Node]
    back: list[Node]
    """In running order. It shares constants and shape arithmetic with the front."""
    handed: list[Tensor]
    stored: list[Tensor]
    """The constants that follow from the shapes of the front's tensors."""
    outputs: list[Tensor]
    """Those of the model that the back gives."""
    convolutions: int


class _Parts:
    """The ways to divide the main graph such that all tensors of the cut are equally long."""

    def __init__(self, long: Analysis, pinned: Mapping[Tensor, Size], fixed: Walk | None) -> None:
        """`long` has one length for axes that meet. `fixed` follows a time that is not dynamic."""
        self._long, self._pinned, self._fixed = long, pinned, fixed
        self._main, self._values = long.graph.roots[0], long.values
        self._inputs = [t for t, _, default in long.graph.inputs if not default]
        self._inputs = [tensor for tensor in self._inputs if tensor.graph is self._main]
        self._reads = {node: self._tensors_read(node) for node in self._main.order}
        self._readers = defaultdict[Tensor, list[Node]](list)
        for node, tensors in self._reads.items():
            for tensor in tensors:
                self._readers[tensor].append(node)
        self._shared = set[Node]()
        """The nodes that either part can have: constants, and arithmetic on shapes."""
        self._from_shapes = set[Tensor]()
        self._find_shared()
        self._batches = self._batch_lengths()

    def _tensors_read(self, node: Node) -> list[Tensor]:
        inner = list(node.with_inner_nodes())
        tensors = [t for each in inner for t in each.inputs]
        tensors += (t for each in inner for graph in each.subgraphs for t in graph.outputs)
        return [t for t in dict.fromkeys(tensors) if t and t.graph is self._main]

    def _find_shared(self) -> None:
        varying = set(self._inputs)
        for node, tensors in self._reads.items():
            outputs = list(filter(None, node.outputs))
            is_shape = isinstance(node.op, ops.ShapeOf)
            has_shapes = is_shape or not self._from_shapes.isdisjoint(tensors)
            is_short = all(self._values[tensor].data is not None for tensor in outputs)
            is_plain = varying.isdisjoint(tensors) and (is_short or not has_shapes)
            if is_shape or (is_plain and not self._is_unsteady(node)):
                self._shared.add(node)
                self._from_shapes.update(outputs if has_shapes else ())
            else:
                varying.update(outputs)

    def _is_unsteady(self, node: Node) -> bool:
        return any(
            self._long.view.draws(each) or (isinstance(each.op, ops.Opaque) and each.op.has_effects)
            for each in node.with_inner_nodes()
        )

    def _batch_lengths(self) -> set[Dim]:
        """Finds the dynamic lengths on the first axis of windows, along which none slides."""
        sites = [site for site in self._long.sites if isinstance(site, WindowSite)]
        slid = {dim.variable for site in sites for dim in _slid_lengths(self._long, site)}
        firsts = (dim for site in sites for dim in (self._values[site.data].shape or ())[:1])
        return {
            dim
            for dim in firsts
            if isinstance(dim, Length) and dim.variable not in slid and not dim.variable.factors
            if dim.formula == lengths.IDENTITY
        }

    @cached_property
    def _batch(self) -> int | None:
        """The batch that --shape gives, or else the file."""
        given = (size for t, size in self._pinned.items() if (t.declared_size or [None])[0] is None)
        declared = (size for t in self._inputs if len(size := t.declared_size or ()) > 1)
        return next((size[0] for size in (*given, *declared) if size and size[0]), None)

    @cached_property
    def _sure(self) -> Analysis:
        """The analysis that holds for short inputs too."""
        return Analysis(self._long.graph, self._pinned, assumed=Assumptions(defaults_hold=True))

    def with_a_batch(self) -> dict[Tensor, Size]:
        """Gives shapes that fix the batch at 1, if nothing fixes it."""
        dims = ((t, self._values[t].shape or ()) for t in self._inputs if not self._batch)
        return {t: (1, *lengths.known(d[1:])) for t, d in dims if d and d[0] in self._batches}

    def open_axes(self, tensor: Tensor) -> list[int]:
        """Lists the axes of a tensor that may be time."""
        if self._fixed:
            track = self._fixed.tracks.get(tensor)
            return [track.place.axis] if track else []
        dims = enumerate(self._values[tensor].shape or ())
        return [at for at, dim in dims if isinstance(dim, Length) and dim not in self._batches]

    def _length(self, tensor: Tensor) -> Dim | None:
        axes = self.open_axes(tensor)
        return self._values[tensor].dims[axes[0]] if len(axes) == 1 else None

    def _size(self, tensor: Tensor) -> Size:
        """Gives its size as an input of the back part."""
        dims = self._values[tensor].dims
        return tuple(
            self._batch if dim in self._batches else lengths.known([dim])[0] for dim in dims
        )

    def _can_cross(self, tensor: Tensor, length: Dim) -> bool:
        value, sure = self._values[tensor], self._sure.values[tensor].size
        if value.shape is None or value.dtype not in PLAIN_TYPES or sure is None:
            return False
        axes, size = self.open_axes(tensor), self._size(tensor)
        if len(sure) != len(size) or (axes and self._length(tensor) != length):
            return False
        # A table that is cut to a length seems to be of a fixed size, on long inputs alone.
        return all(
            at in axes or (size[at] and (sure[at] or dim in self._batches or at == 0))
            for at, dim in enumerate(value.shape)
        )

    def _is_stored(self, tensor: Tensor) -> bool:
        return tensor in self._from_shapes and self._sure.values[tensor].constant is not None

    def _is_shared(self, tensor: Tensor) -> bool:
        return tensor.producer in self._shared if tensor.producer else tensor not in self._fed

    @cached_property
    def _fed(self) -> set[Tensor]:
        return set(self._inputs)

    def bound_for_front(self) -> Iterator[Node]:
        """Lists the nodes that draw numbers, make a length from data, or give an output no time."""
        for node, tensors in self._reads.items():
            outputs = [t for t in node.outputs if t and self._values[t].shape is not None]
            data = [tensor for tensor in tensors if not self._is_shared(tensor)]
            has_time = any(map(self.open_axes, tensors)) or not self._from_shapes.isdisjoint(
                tensors
            )
            makes_time = data and not has_time and any(map(self.open_axes, outputs))
            lacks_time = any(t.is_output and not self.open_axes(t) for t in outputs)
            if makes_time or lacks_time or (outputs and self._is_unsteady(node)):
                yield node

    def best(self, blocked: list[Node]) -> _Division | None:
        """Finds the division that leaves most convolutions, with these nodes in the front."""
        first = self._divided(self._front(blocked, None))
        tensors = (*first.handed, *(t for node in first.back for t in node.outputs if t))
        candidates = dict.fromkeys(n for n in map(self._length, tensors) if n is not None)
        found: list[tuple[_Division, Dim]] = []
        for length in islice(candidates, _MOST_LENGTHS):
            found.append((division := self._divided(self._front(blocked, length)), length))
            if division.convolutions == first.convolutions:
                break
        found = [each for each in found if each[0].outputs]
        return self._narrowed(*max(found, key=lambda each: each[0].convolutions)) if found else None

    def _front(self, blocked: Iterable[Node], length: Dim | None) -> set[Node]:
        """Adds the nodes that these need, and each that reads what cannot cross at this length."""

        def stuck(tensors: Iterable[Tensor | None]) -> list[Tensor]:
            return [
                t for t in tensors if t and length is not None and not self._can_cross(t, length)
            ]

        front, pending = set[Node](), list(blocked)
        unavailable, seen = stuck(self._inputs), set[Tensor]()
        while pending or unavailable:
            if pending and (node := pending.pop()) not in front:
                front.add(node)
                pending += (tensor.producer for tensor in self._reads[node] if tensor.producer)
                unavailable += [] if node in self._shared else stuck(node.outputs)
            if unavailable and (tensor := unavailable.pop()) not in seen:
                seen.add(tensor)
                for reader in self._readers[tensor]:
                    if reader in self._shared:
                        unavailable += (t for t in reader.outputs if t and not self._is_stored(t))
                    elif reader in self._live:
                        pending.append(reader)
        return front

    @cached_property
    def _live(self) -> set[Node]:
        return self._front((t.producer for t in self._main.outputs if t and t.producer), None)

    def _divided(self, front: Set[Node]) -> _Division:
        ports = dict.fromkeys(filter(None, self._main.outputs))
        outputs = [t for t in ports if t.producer and t.producer not in front]
        outputs = [tensor for tensor in outputs if not self._is_shared(tensor)]
        needed, back, stored = set(outputs), [], []
        for node in reversed(self._main.order):
            results = [tensor for tensor in node.outputs if tensor and tensor in needed]
            if not results or (node in front and node not in self._shared):
                continue
            if len(node.outputs) == 1 and self._is_stored(results[0]):
                stored += results
            else:
                back.append(node)
                needed.update(self._reads[node])
        back.reverse()
        read = dict.fromkeys(
            t for node in back for t in self._reads[node] if not self._is_shared(t)
        )
        handed = [t for t in read if not t.producer or t.producer in front]
        count = sum(self._convolutions(node) for node in back)
        return _Division(front, back, handed, stored, outputs, count)

    def _convolutions(self, node: Node) -> int:
        sites = map(self._long.site_of.get, node.with_inner_nodes())
        windows = (s for s in sites if isinstance(s, WindowSite) and s.layer.op.weights)
        return sum(bool(self.open_axes(site.output)) for site in windows)

    def _narrowed(self, division: _Division, length: Dim) -> _Division:
        """Moves the cut past cheap operators, as far as that saves tensors."""
        readers = Counter(tensor for node in division.back for tensor in self._reads[node])
        handed, moved = set(division.handed), list[Node]()
        fewest, best, shared = len(handed), 0, self._shared.intersection(division.back)
        for node in (node for node in division.back if node not in self._shared):
            given = {tensor for tensor in self._reads[node] if not self._is_shared(tensor)}
            results = [t for t in node.outputs if t and (readers[t] or t.is_output)]
            freed = {tensor for tensor in given if readers[tensor] == 1}
            is_heavy = isinstance(node.op, ops.Combining) and any(map(self.open_axes, results))
            if is_heavy or node.subgraphs or not given <= handed or len(results) > len(freed):
                continue
            if all(self._can_cross(t, length) and not t.is_output for t in results):
                # Shape arithmetic that only this node needed goes too, and frees what it measured.
                released = list(self._reads[node])
                for tensor in released:
                    readers[tensor] -= 1
                    if not readers[tensor]:
                        handed.discard(tensor)
                        if (
                            (source := tensor.producer)
                            and source in shared
                            and len(source.outputs) == 1
                        ):
                            released += self._reads[source]
                handed.update(results)
                moved.append(node)
                if len(handed) < fewest:
                    fewest, best = len(handed), len(moved)
        return self._divided({*division.front, *moved[:best]}) if best else division

    def back_patch(self, division: _Division) -> Patch:
        replaced: dict[Tensor, Data] = {}
        for tensor in division.stored:
            content = self._sure.values[tensor].content()
            replaced[tensor] = NewNode(
                ops.Identity(), (Stored(content, tensor),), content.shape, tensor
            )
        return Patch(
            replaced=replaced,
            sizes={tensor: self._size(tensor) for tensor in division.handed},
            part=Part(division.handed, division.outputs),
            prunes=True,
        )

    def front_patch(self, division: _Division) -> Patch:
        later = set(division.outputs)
        own = [tensor for tensor in self._main.outputs if tensor and tensor not in later]
        sizes = {tensor: self._sure.true_size(tensor) for tensor in division.handed}
        return Patch(
            sizes=sizes | dict(self._pinned),
            part=Part(self._inputs, list(dict.fromkeys([*own, *division.handed]))),
            prunes=True,
        )
