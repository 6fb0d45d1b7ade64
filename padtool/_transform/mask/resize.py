"""Masks a Resize. One whose ratio differs from item to item becomes gathers and weights."""

from __future__ import annotations

import math
from dataclasses import replace

from padtool._analysis.rules.facts import NOT_KNOWN, Resample, Route
from padtool._analysis.rules.resize import given_scales, resized_axes
from padtool._core import lengths
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data
from padtool._graph.values import FLOATS
from padtool._transform.mask import integers
from padtool._transform.mask.batch import MIXES_ITEMS, Batch, Padded, unsupported, with_axes
from padtool._transform.terms import Term

_MOST_TAPS = 64
_EXACT_PLACES = 2048
"""On an axis up to this long, float32 rounds no such place into another cell."""


class MaskedResize:
    def __init__(self, batch: Batch, node: Node, op: ops.Resize) -> None:
        self._batch, self._node, self._op = batch, node, op
        self._before, self._after = (batch.values[t].dims for t in (node.data, node.output))
        operands, rank = batch.view.operands(node), len(self._before)
        self._routes = batch.view.analysis.routes(node)[0]
        self._named = [at - rank for at in resized_axes(op, operands)]
        self._scales = {at - rank: n for at, n in given_scales(op, operands).items()}
        self._axes = [
            at
            for at in self._named
            if self._routes[at] != Route(at + rank, further=self._routes[at].further)
        ]

    def result(self) -> Padded:
        batch, op = self._batch, self._op
        if batch.lengths.has_batch(
            *(dims[at] for at in self._axes for dims in (self._before, self._after))
        ):
            raise unsupported(MIXES_ITEMS)
        x = batch.without_gaps(batch.input(self._node, 0), *self._axes)
        masked = [
            at for at in self._axes if batch.lengths.is_masked(self._before[at], self._after[at])
        ]
        if masked and (op.mode == "other" or op.alignment in ("tf_crop_and_resize", "other")):
            raise unsupported(NOT_KNOWN.text)
        # Runtimes also read neighbours that have the weight 0.
        x = x if op.mode == "nearest" else batch.finite(x)
        if all(map(self._samples_all_alike, masked)):
            return self._as_before(x, masked)
        if op.mode != "nearest" and batch.build.dtype(x.data) not in FLOATS:
            return integers.bilinear(batch, self._node, op, x)
        # The last axis is the slowest to gather along, so it goes first where the tensor grows.
        for at in reversed(self._axes):
            x = self._nearest(x, at) if op.mode == "nearest" else self._blended(x, at)
        return x

    def _samples_all_alike(self, at: int) -> bool:
        """Whether a cell of the output lies at the same place of the input at every length."""
        route, op = self._routes[at], self._op
        if self._before[at] == 1:
            return op.mode != "cubic" or not op.antialias
        if self._repeats_and_crops(at):
            return True
        if not isinstance(route.move, Resample) or route.move.misfit != 0 or route.reason:
            return False
        reweights = op.mode != "nearest" and (op.antialias or op.excludes_outside)
        if op.alignment == "align_corners" or reweights:
            return False
        if not lengths.slope(self._before[at]):
            return False
        # An output of one cell, or of as many as the input has, is a special case.
        return route.move.rate >= 2 or (
            route.move.rate <= 0.5 and op.alignment != "pytorch_half_pixel"
        )

    def _repeats_and_crops(self, at: int) -> bool:
        """Whether it repeats each cell equally often, but the last perhaps once less.

        That is how a U-Net gets to the size of its skip connection.
        """
        op, factor = self._op, self._factor(at)
        if (op.mode, op.alignment, op.rounding) != (
            "nearest",
            "asymmetric",
            "floor",
        ) or factor != 2:
            return False
        lacking = self._before[at] * factor - self._after[at]
        cells = self._batch.lengths.padded(self._after[at]).number or math.inf
        is_near = lengths.is_at_least(lacking, 0) and lengths.is_at_least(1 - lacking, 0)
        return is_near and cells <= _EXACT_PLACES and not self._scales

    def _as_before(self, x: Padded, masked: list[int]) -> Padded:
        """Repeats each item's last cell past its end, as a Resize does beyond its input."""
        batch, op = self._batch, self._op
        for at in filter(self._reads_past_end, masked):
            places = batch.terms.count(batch.lengths.padded(self._before[at]))
            x = batch.taken(x, at, batch.within(places, self._before[at]), (x.layout[at],))
        x = batch.unlifted(x)
        layout = x.layout
        for at in self._axes:
            layout = with_axes(layout, at, (self._after[at],))
        given: dict[int, Padded | Data] = {0: x}
        if not self._scales and (at_size := self._node.size_input) is not None:
            cells = [batch.lengths.padded(*layout[at]) for at in self._named]
            given[at_size] = batch.terms.joined(cells).data
        data = batch.again(self._node, given, layout)
        is_whole = all(self._after[at] == self._before[at] * self._factor(at) for at in masked)
        if (
            op.mode == "nearest"
            and is_whole
            and batch.has_items(x)
            and not any(map(self._mixes, masked))
        ):
            # Its input has fewer cells to clear.
            batch.early_zeros[data] = lambda: Padded(
                batch.again(self._node, {**given, 0: batch.zeroed(x)}, layout), layout
            )
        least = x.least if op.stays_in_range else -math.inf
        return Padded(data, layout, is_finite=x.is_finite, least=least)

    def _factor(self, at: int) -> int:
        move = self._routes[at].move
        return math.floor(move.rate) if isinstance(move, Resample) else 0

    def _mixes(self, at: int) -> bool:
        """Whether some copies of a cell lie outside its own block of the output."""
        move = self._routes[at].move
        return not isinstance(move, Resample) or (
            move.span(0),
            move.span(self._factor(at) - 1),
        ) != ((0, 0), (0, 0))

    def _reads_past_end(self, at: int) -> bool:
        move = self._routes[at].move
        if self._before[at] == 1 or self._repeats_and_crops(at) or not isinstance(move, Resample):
            return False
        gain, step = move.rate.as_integer_ratio()
        return self._after[at] * step != self._before[at] * gain or move.span(gain - 1)[1] >= step

    def _scale(self, at: int) -> Term:
        if at in self._scales:
            return self._batch.terms.constant(self._scales[at], "float32")
        return self._length(self._after[at]) / self._length(self._before[at])

    def _length(self, dim: lengths.Dim) -> Term:
        return self._batch.lengths.column(dim).at_least(1).cast("float32")

    def _cells(self, at: int) -> Term:
        return self._batch.terms.count(self._batch.lengths.padded(self._after[at])).cast("float32")

    def _places(self, at: int) -> Term:
        """Tells where each cell of the output lies in the input, and rounds as the runtimes do."""
        op, cells = self._op, self._cells(at)
        before, after = self._length(self._before[at]), self._length(self._after[at])
        if op.alignment == "align_corners":
            steps = (after - 1).at_least(1)
            return cells * ((before - 1) / steps) if op.multiplies else cells * (before - 1) / steps
        if op.alignment != "asymmetric":
            cells = cells + 0.5
        places = cells * (before / after) if op.multiplies else cells / self._scale(at)
        if op.alignment in ("asymmetric", "tf_half_pixel_for_nn"):
            return places
        if op.alignment == "half_pixel_symmetric":
            offset = before / 2 * (1 - after / (self._scale(at) * before))
            wide = cells.cast("float64") / self._scale(at).cast("float64")
            return (offset.cast("float64") + wide - 0.5).cast("float32")
        if op.alignment == "pytorch_half_pixel":
            return (places - 0.5) * (after - 1).at_most(1)
        return places - 0.5

    def _nearest(self, x: Padded, at: int) -> Padded:
        places, rounding = self._places(at), self._op.rounding
        low = places.apply("floor")
        rest = places - low
        if rounding is None:
            goes_up = (rest > 0) & (self._scale(at) < 1)
            index = goes_up.chooses(low + 1, low)
        elif rounding == "round_prefer_ceil":
            index = (rest < 0.5).chooses(low, low + 1)
        elif rounding == "floor":
            index = low
        else:
            index = (rest > (0 if rounding == "ceil" else 0.5)).chooses(low + 1, low)
        return self._taken(x, at, index)

    def _taken(self, x: Padded, at: int, index: Term) -> Padded:
        batch = self._batch
        return batch.taken(
            x, at, batch.within(index.cast(), self._before[at]), ((self._after[at],),)
        )

    def _blended(self, x: Padded, at: int) -> Padded:
        batch, op = self._batch, self._op
        places, radius = self._places(at), 2 if op.mode == "cubic" else 1
        stretch = batch.terms.constant(1, "float32")
        if op.antialias:
            stretch = (stretch / self._scale(at)).at_least(1)
            radius = math.ceil(
                radius * batch.lengths.greatest_ratio(self._before[at], self._after[at])
            )
        if 2 * radius > _MOST_TAPS:
            raise unsupported(f"It blends more than {_MOST_TAPS} cells, which is padtool's limit.")
        taps = [places.apply("floor") + n for n in range(1 - radius, radius + 1)]
        weights = [self._filter((tap - places).magnitude() / stretch) for tap in taps]
        if op.excludes_outside:
            length = self._length(self._before[at])
            pairs = zip(taps, weights, strict=True)
            weights = [((tap > -1) & (tap < length)).chooses(weight, 0) for tap, weight in pairs]
        if op.excludes_outside or op.antialias:
            # Past the end all taps may lie outside.
            total = sum(weights[1:], weights[0]).at_least(1e-6)
            weights = [weight / total for weight in weights]
        parts = [self._taken(x, at, tap) for tap in taps]
        first, dtype = parts[0], batch.build.dtype(x.data)
        if len(weights[0].size) > 1 and batch.batch_axis(first.layout) is None:
            parts = list(map(batch.with_items, parts))
        shares = [
            batch.terms.of(part.data) * batch.laid(weight.cast(dtype), part.layout, at)
            for part, weight in zip(parts, weights, strict=True)
        ]
        data = batch.terms.typed(sum(shares[1:], shares[0]), self._node.output)
        return replace(parts[0], data=data, least=-math.inf, is_uniform=False)

    def _filter(self, distance: Term) -> Term:
        if self._op.mode == "linear":
            return (1 - distance).at_least(0)
        a, d = self._op.cubic_coefficient, distance.at_most(2)
        near = (d * (a + 2) - (a + 3)) * d * d + 1
        far = (((d - 5) * d + 8) * d - 4) * a
        return (d < 1).chooses(near, far)
