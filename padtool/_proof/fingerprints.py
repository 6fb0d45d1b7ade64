"""Proves that a model with tiles inside computes each cell as its original does.

Each cell gets a fingerprint of all that it is computed from. A cell that is only moved keeps its
fingerprint, and a computed one gets a hash of its operator, its weights and the cells that it
reads. So two cells with one fingerprint hold the same number on every input, also where no run
would show a difference. Windows are placed by `reference`.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from padtool._analysis.analysis import Analysis
from padtool._analysis.constants import moved
from padtool._analysis.fills import FixedFill
from padtool._analysis.rules.facts import AxisMap, Route
from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import size_text
from padtool._core.limits import LARGEST_TILED_TENSOR
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Graph, Node, Tensor
from padtool._graph.values import Array
from padtool._proof import reference
from padtool._proof.records import Remark

Prints = NDArray[np.uint64]
"""One for each cell of a tensor, or a single one for a tensor whose size is not known."""
_MOVERS = ops.Rearrange | ops.Concat | ops.Stack
_OPEN_BATCH = 2
"""A dynamic batch gets this length, since 1 would hide a node that keeps only the first item."""
TILE_KEY = "padtool.tile"
"""Under this key, a tiled file names the tensors that are joined from tiles."""


def joined_in(model: Model) -> list[str]:
    """Reads those names. They only say where to look, so damaged ones count as none."""
    try:
        return [str(name) for name in json.loads(model.metadata(TILE_KEY) or "")["joined"]]
    except (ValueError, TypeError, KeyError, RecursionError):
        return []


def as_metadata(joined: Iterable[str]) -> dict[str, str]:
    return {TILE_KEY: json.dumps({"schema": 1, "joined": list(dict.fromkeys(joined))})}


class TileProof:
    def __init__(self, a: Model, b: Model) -> None:
        """Either model, or both, may have tiles."""
        named = {*joined_in(a), *joined_in(b)}
        outputs = {tensor.name for tensor in a.analysis.graph.roots[0].outputs if tensor}
        self._a, self._b = (Fingerprints(model, named | outputs) for model in (a, b))
        self._both = [name for name in self._a.of if name in self._b.of]
        self.joined = [name for name in self._both if name in named]
        """The joined tensors that both have, in running order."""
        self.unread = [*self._a.unread, *self._b.unread]

    @cached_property
    def problem(self) -> Remark | None:
        """Names the first joined tensor or output with a cell that is computed in another way."""
        for name in self._both:
            ours, theirs = self._a.of[name], self._b.of[name]
            if ours.shape != theirs.shape:
                return Remark(name, f"it is {size_text(ours.shape)} and {size_text(theirs.shape)}")
            if (differs := ours != theirs).any():
                first = list(map(int, np.unravel_index(differs.argmax(), differs.shape)))
                share = f"{differs.mean():.1%} of its cells"
                return Remark(name, f"{share} are computed in another way, the first at {first}")
        if self._a.summary != self._b.summary:
            return Remark(
                "", "the two differ in their ports, their variables or a further subgraph"
            )
        return None


class Fingerprints:
    def __init__(self, model: Model, watched: Container[str]) -> None:
        """Goes through a model, and keeps the fingerprints of the tensors with these names."""
        graph = model.analysis.graph
        sizes = {each.tensor: model.analysis.true_size(each.tensor) for each in graph.inputs}
        pinned = {t: (size[0] or _OPEN_BATCH, *size[1:]) for t, size in sizes.items() if size}
        self._model, self._analysis, self._watched = model, Analysis(graph, pinned), watched
        self._summaries: dict[Graph, int] = {}
        self.of: dict[str, Prints] = {}
        self.unread: list[Tensor] = []
        """Stored tensors whose numbers are not in the file, and count by their names alone."""
        aliases = [each.aliases for each in graph.inputs], graph.output_aliases
        with np.errstate(over="ignore"):
            self.summary = _salt(*map(self._graph, graph.roots), aliases)
            """One number for all outputs of all signatures, and for all that they store."""

    def _graph(self, graph: Graph) -> int:
        if graph in self._summaries:
            return self._summaries[graph]
        self._summaries[graph], history = 0, 0
        known = {
            tensor: self._spread(tensor, _salt("input", at, tensor.declared_size, tensor.encoding))
            for at, tensor in enumerate(graph.inputs)
            if tensor
        }
        reads_left = Counter(tensor for node in graph.nodes for tensor in node.inputs)
        for node in graph.nodes:
            has_state = node.subgraphs or (
                isinstance(node.op, ops.Opaque) and node.op.state != "none"
            )
            inner = (history, *map(self._graph, node.subgraphs)) if has_state else ()
            results = self._node(node, known, inner)
            if has_state or not node.outputs:
                history = _salt(history, *map(_total, results))
            for tensor, prints in zip(node.outputs, results, strict=False):
                if tensor:
                    known[tensor] = self._noted(tensor, prints)
            reads_left.subtract(node.inputs)
            for tensor in node.inputs:
                if tensor and not (reads_left[tensor] or tensor.is_output):
                    known.pop(tensor, None)
        outputs = [(_total(self._cells(t, known)), t.encoding) for t in graph.outputs if t]
        self._summaries[graph] = _salt(history, outputs)
        return self._summaries[graph]

    def _noted(self, tensor: Tensor, prints: Prints) -> Prints:
        # TFLite Micro takes the file's word for a shape.
        if not self._analysis.is_stored_truly(tensor):
            prints = _mixed(prints, _salt(tensor.declared_size))
        if tensor.name in self._watched:
            self.of[tensor.name] = prints
        return prints

    def _shape(self, tensor: Tensor | None) -> tuple[int, ...]:
        """Gives a tensor's shape, or no axes if that is not known."""
        size = self._analysis.values[tensor].size or ()
        shape = tuple(length for length in size if length is not None)
        if math.prod(shape) > LARGEST_TILED_TENSOR:
            raise PadtoolError(
                f"a tensor has more than {LARGEST_TILED_TENSOR:,} cells, padtool's limit for tiles"
            )
        return shape if shape == size else ()

    def _spread(
        self, tensor: Tensor | None, prints: Prints | int, kept: Container[int] = ()
    ) -> Prints:
        """Tells the cells of a tensor apart along all axes but those on which `prints` do."""
        shape, result = self._shape(tensor), np.asarray(prints, np.uint64)
        for axis, length in enumerate(shape):
            if axis not in kept and length != 1:
                result = _mixed(result, axis) * _factors(length, axis, len(shape))
        return np.broadcast_to(result, shape)

    def _cells(self, tensor: Tensor, known: dict[Tensor, Prints]) -> Prints:
        if tensor in known:
            return known[tensor]
        has_one_scale = tensor.scale is not None or tensor.zero_point is None
        content = self._model.content(tensor) if has_one_scale else None
        if content is None or content.dtype.kind not in "biuf":
            return self._spread(tensor, self._whole(tensor, known))
        return _numbers(content, tensor)

    def _whole(self, tensor: Tensor | None, known: dict[Tensor, Prints]) -> int:
        if not tensor or tensor in known:
            return _total(known[tensor]) if tensor else 0
        digest = self._model.digest(tensor)
        if digest is None and tensor.is_stored:
            self.unread.append(tensor)
        return _salt(digest or (tensor.name, tensor.declared_size, tensor.encoding))

    def _node(self, node: Node, known: dict[Tensor, Prints], inner: object) -> list[Prints]:
        op, site = node.op, self._analysis.site_of.get(node)
        encodings = [tensor and tensor.encoding for tensor in (*node.inputs, *node.outputs)]
        sampling = (op.mode, op.alignment) if isinstance(op, ops.Resize) else ()
        salt = _salt(self._model.definition(node), encodings, sampling, inner)
        try:
            routes = self._analysis.routes(node)
        except Unknown:
            routes = {}
        # Whatever does not suit these gets the general treatment, which is only less exact.
        with suppress(Unknown, ValueError, IndexError):
            if routes and node.data and all(map(self._shape, node.outputs)):
                if isinstance(op, _MOVERS):
                    return self._moved(node, known, salt)
                x = self._cells(node.data, known)
                if isinstance(site, PadSite):
                    return [_padded(site, x)]
                reasons = [route.reason for own in routes.values() for route in own]
                if isinstance(op, ops.Resize):
                    return [_resized(_mixed(x, salt), op, self._shape(node.output), routes[0])]
                if isinstance(site, WindowSite) and not any(reasons[1:-1]):
                    weights = (
                        node.input(at) for at in node.data_inputs if at != site.layer.op.data
                    )
                    sums = _window(site, x, _salt(salt, [self._whole(t, known) for t in weights]))
                    return [self._spread(node.output, sums, range(x.ndim - 1))]
        geometry = site.window if isinstance(site, WindowSite) else None
        return self._computed(node, known, routes if not site else {}, _salt(salt, geometry))

    def _moved(self, node: Node, known: dict[Tensor, Prints], salt: int) -> list[Prints]:
        encodings = {tensor.encoding for tensor in node.outputs if tensor}

        def data(at: int) -> Array:
            if not (tensor := node.inputs[at]):
                raise Unknown
            prints = self._cells(tensor, known)
            is_copied = encodings == {tensor.encoding}
            return (
                prints
                if is_copied
                else _mixed(prints, _salt(tensor.encoding, [*map(str, encodings)]))
            )

        shapes = list(map(self._shape, node.outputs))
        results = moved(self._analysis.values.operands(node), shapes, data) or []
        is_plain = not isinstance(node.op, ops.Concat) or node.op.activation == "none"
        return [each if is_plain else _mixed(each, salt) for each in results]

    def _computed(
        self, node: Node, known: dict[Tensor, Prints], routes: AxisMap, salt: int
    ) -> list[Prints]:
        """Computes each cell from all of its operands, but for the axes that stay in place."""
        shape = self._shape(node.output) if len(node.outputs) == 1 else ()
        result, kept = np.full([1] * len(shape), salt, np.uint64), set[int]()
        for at, tensor in enumerate(node.inputs):
            is_weight = isinstance(node.op, ops.Product) and tensor not in known
            if not (tensor and shape and self._shape(tensor) and at in routes) or is_weight:
                result = _mixed(result, self._whole(tensor, known))
                continue
            x = self._cells(tensor, known)
            places = _places(routes[at], x.shape, shape)
            for axis in range(x.ndim):
                x = x if axis in places else _summed(x, axis)
            aligned = [1] * len(shape)
            for axis, place in places.items():
                aligned[place] = x.shape[axis]
            order = sorted(range(x.ndim), key=lambda axis: places.get(axis, -1))
            result = _mixed(result, x.transpose(order).reshape(aligned))
            kept.update(places.values())
        outputs = node.outputs or [None]
        return [self._spread(t, _mixed(result, at), kept) for at, t in enumerate(outputs)]


def _places(routes: Sequence[Route], shape: Sequence[int], result: Sequence[int]) -> dict[int, int]:
    """Finds the axes of an operand along which each output cell reads only its own place."""
    return {
        axis: route.axis
        for axis, route in enumerate(routes)
        if route.axis is not None and shape[axis] == result[route.axis] and route.order == "kept"
        if not (route.move or route.rate or route.is_lost)
        if route.is_parameter or not route.reason
    }


def _salt(*facts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=8).digest(), "little")


def _mixed(prints: Prints, other: Prints | int) -> Prints:
    """Hashes two fingerprints into one, with the finaliser of SplitMix64."""
    x = np.asarray(prints * np.uint64(0x9E3779B97F4A7C15) + np.asarray(other, np.uint64))
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    x ^= x >> np.uint64(31)
    return x


@lru_cache(maxsize=64)
def _factors(length: int, axis: int, rank: int) -> Prints:
    """Gives an odd number for each place on an axis."""
    factors = _mixed(np.arange(length, dtype=np.uint64), length) | np.uint64(1)
    return factors.reshape(-1, *[1] * (rank - 1 - axis))


def _summed(x: Prints, axis: int) -> Prints:
    """Makes one fingerprint of all along an axis."""
    if x.shape[axis] == 1:
        return x
    weighted = x * _factors(x.shape[axis], axis, x.ndim)
    return _mixed(weighted.sum(axis, keepdims=True, dtype=np.uint64), axis)


def _total(x: Prints) -> int:
    shape = x.shape
    for axis in reversed(range(x.ndim)):
        x = _summed(x, axis)
    return _salt(shape, x.item())


def _numbers(content: Array | float, like: Tensor) -> Prints:
    """Gives a stored number the same fingerprint as a constant, a fill or a window's padding."""
    wide = np.float64 if like.declared_type.startswith("float") else np.int64
    return _mixed(np.array(content, wide).view(np.uint64), _salt(like.encoding))


def _bordered(x: Prints, pads: Sequence[tuple[int, int]], fill: Prints) -> Prints:
    if not any(map(any, pads)):
        return x
    result = np.full([n + sum(pair) for n, pair in zip(x.shape, pads, strict=True)], fill)
    result[tuple(slice(pair[0], pair[0] + n) for n, pair in zip(x.shape, pads, strict=True))] = x
    return result


def _padded(site: PadSite, x: Prints) -> Prints:
    data, output, pads = (
        site.node.data,
        site.node.output,
        [pair for pair in site.pads or () if pair],
    )
    if not (data and output) or site.obstacle or len(pads) != x.ndim:
        raise Unknown
    x = x if site.node.keeps_encoding else _mixed(x, _salt(data.encoding, output.encoding))
    if site.mode in ("reflect", "symmetric"):
        return np.pad(x, pads, site.mode)
    if not isinstance(site.fill, FixedFill):
        raise Unknown
    return _bordered(x, pads, _numbers(site.fill.value, output))


def _resized(x: Prints, op: ops.Resize, shape: Sequence[int], routes: Sequence[Route]) -> Prints:
    for axis in op.axes:
        before, after = x.shape[axis], shape[axis]
        # Where floats do not hold the ratio, the rounding depends on the place of a cell.
        is_exact = op.mode == "nearest" or (after // math.gcd(before, after)).bit_count() == 1
        if routes[axis].reason or not is_exact:
            x = _mixed(_summed(x, axis), _factors(after, axis, x.ndim))
            continue
        if before == after:
            continue
        # Each place is counted in steps of 1 / (2 * after) cells.
        centres = 2 * np.arange(after) * before + (before if op.alignment == "half_pixel" else 0)
        if op.mode == "nearest":
            x = x.take(centres // (2 * after), axis, mode="clip")
            continue
        places = centres - (after if op.alignment == "half_pixel" else 0)
        cells, share = places // (2 * after), places % (2 * after)
        low, high = (x.take(each, axis, mode="clip") for each in [cells, cells + (share > 0)])
        shares = (share / (2 * after)).view(np.uint64).reshape(-1, *[1] * (x.ndim - 1 - axis))
        x = _mixed(_mixed(low, high), shares)
    return x


def _window(site: WindowSite, x: Prints, salt: int) -> Prints:
    """Gives one fingerprint for all channels at each place of a window's output."""
    if not site.layer.op.channels_last:
        raise Unknown
    placed = [reference.placed(axis, n) for axis, n in site.window.over(x.shape[1:-1])]
    starts = [reference.starts(axis, n) for axis, n in site.window.over(x.shape[1:-1])]
    taps = list(itertools.product(*map(reference.taps, placed)))
    salt = _salt(salt, site.window.kernel, site.window.dilations)
    if site.kind == "conv_transpose":
        x = _summed(x, x.ndim - 1)
        full = (
            max(s.stop, n * a.stride + reference.taps(a)[-1])
            for s, n, a in zip(starts, x.shape[1:], placed, strict=False)
        )
        sums = np.zeros((len(x), *full, 1), np.uint64)
        for number, tap in enumerate(taps):
            cells = (
                slice(t, t + n * a.stride, a.stride)
                for t, n, a in zip(tap, x.shape[1:], placed, strict=False)
            )
            sums[:, *cells] += _mixed(x, number)
        return _mixed(sums[:, *(slice(each.start, each.stop) for each in starts)], salt)
    # The padding of an average counts for nothing, unlike any number.
    fill = (
        _numbers(site.fill.value, site.data) if isinstance(site.fill, FixedFill) else np.uint64(1)
    )
    column = _summed(np.full((*[1] * (x.ndim - 1), x.shape[-1]), fill), x.ndim - 1)
    x = _bordered(
        _summed(x, x.ndim - 1), [(0, 0), *(a.pads for a in placed), (0, 0)], column.reshape(())
    )
    result = np.asarray(salt, np.uint64)
    for tap in taps:
        cells = (
            slice(s.start + t, s[-1] + t + 1, s.step) for s, t in zip(starts, tap, strict=True)
        )
        result = _mixed(result, x[:, *cells])
    return result
