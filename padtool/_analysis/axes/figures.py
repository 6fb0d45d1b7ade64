"""Puts together the figures that `field` reports for each axis."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np

from padtool._analysis.axes.measure import TOO_LARGE, Measure, grid_of, period_of
from padtool._analysis.axes.moves import Resample
from padtool._analysis.axes.reach import Cells, TooLarge
from padtool._analysis.axes.records import AxisDetails, AxisField, AxisOutput, Blocker, LayerField
from padtool._analysis.axes.samples import Numbers, at
from padtool._analysis.axes.survey import SlidAxis, Survey
from padtool._analysis.axes.tracks import BY_LENGTH, LONG_PERIOD, OTHER_AXIS, Reason
from padtool._core.geometry import Pair
from padtool._core.limits import LARGEST_FIELD_TABLE, WIDEST_FIELD
from padtool._core.sizes import Sizes, with_least_period
from padtool._core.tiling import Tiling
from padtool._core.work import spend
from padtool._graph import operators as ops
from padtool._graph.graph import Node


def details(survey: Survey) -> list[AxisDetails]:
    found, measure = [], None
    for axis in survey.slid:
        figures = _Figures(survey, axis)
        measure = figures.measure(measure)
        found.append(figures.details(measure))
    return found


class _Figures:
    def __init__(self, survey: Survey, axis: SlidAxis) -> None:
        self._survey, self._axis, self._walk = survey, axis, axis.walk
        self._source, self._outputs = axis.walk.inputs[axis.input], axis.walk.outputs
        self._blocked_by = dict(axis.walk.blocked_by)
        first = next(iter(axis.walk.inputs))
        self._length, self._sizes = survey.given_length(first), survey.sizes(first)
        self._is_fixed = survey.is_fixed(first)
        if self._is_fixed and not self._blocked_by:
            self._blocked_by |= self._use_of_fixed_length()
        self._grid = grid_of(axis.walk, self._source)
        self._period = math.lcm(period_of(axis.walk), self._sizes.period if self._sizes else 1)
        if len(axis.walk.inputs) == 1 and self._grid <= LARGEST_FIELD_TABLE:
            self._period = math.lcm(self._period, self._grid)

    def _use_of_fixed_length(self) -> dict[Node, Reason]:
        """A length that the model reads from a shape is another for a tile than for the whole."""
        graph, dependent = self._walk.graph, self._walk.dependent
        readers = (graph.live[at] for each in dependent for at in graph.live_readers.get(each, ()))
        if not any(isinstance(node.op, ops.ShapeOf) for node in readers):
            return {}
        # Behind a stored size, which suits one length only, that walk says nothing of the model.
        found = self._survey.freed_walk(self._axis.input).blocked_by.items()
        return dict(takewhile(lambda each: each[1] in (BY_LENGTH, OTHER_AXIS), found))

    def measure(self, earlier: Measure | None) -> Measure:
        samples = self._legal_remainders() if self._length is None else np.array([self._length])
        return Measure(self._walk, self._source, samples, earlier)

    def details(self, measure: Measure) -> AxisDetails:
        survey, (tensor, axis), source = self._survey, self._axis.input, self._source
        self._blocked_by |= measure.blocked_by
        layers = list(self._layers(measure))
        numbers = self._numbers(measure)
        field, context, grid, halo = numbers or (None, None, None, None)
        live = self._walk.graph.behind(each.tensor for each in self._walk.inputs)
        order = {node: place for place, node in enumerate(live)}
        figures = AxisField(
            tensor.name,
            axis,
            field,
            context,
            grid,
            halo,
            survey.sizes(self._axis.input),
            [
                AxisOutput(
                    port.name, track.place.axis, (track.rate / source.rate).as_integer_ratio()
                )
                for port, track in self._outputs.items()
            ],
            layers,
            [
                Blocker(node.name, self._blocked_by[node].text)
                for node in sorted(self._blocked_by, key=order.__getitem__)
            ],
        )
        values, doubt = self._walk.graph.analysis.values, survey.in_doubt(self._axis.input)
        at_limit = (node for node, why in self._blocked_by.items() if why == LONG_PERIOD)
        doubt = doubt or next(at_limit, None)
        output = next(iter(self._outputs), tensor)
        return AxisDetails(
            figures,
            self._axis.title,
            (len(values[tensor].dims), len(values[output].dims)),
            survey.given_length(self._axis.input),
            self._is_fixed,
            doubt.name if doubt else None,
            self._tiling(measure) if numbers and len(self._outputs) == 1 else None,
        )

    def _legal_remainders(self) -> Numbers:
        remainders = np.arange(min(self._period, LARGEST_FIELD_TABLE))
        if not self._sizes:
            return remainders
        return remainders[np.isin(remainders % self._sizes.period, self._sizes.residues)]

    def _layers(self, measure: Measure) -> Iterator[LayerField]:
        tracks, graph = self._walk.tracks, self._walk.graph
        spend(400 + 10 * len(tracks))
        places = sorted(graph.site_places[t] for t in tracks if t in graph.site_places)
        for site in map(graph.analysis.sites.__getitem__, places):
            track = tracks.get(site.node.output)
            if track in measure.reads:
                try:
                    yield LayerField(site.name, measure.reads[track].width)
                except TooLarge:
                    self._blocked_by[site.node] = TOO_LARGE
                    return

    def _numbers(self, measure: Measure) -> tuple[int, Pair, int, Pair] | None:
        """The field, the context, the grid and the halo."""
        outputs = [track for track in self._outputs.values() if track in measure.reads]
        if self._blocked_by or not outputs:
            return None
        try:
            field = max(measure.reads[track].width for track in outputs)
        except TooLarge:
            field = WIDEST_FIELD + 1
        if max(field, self._grid) <= WIDEST_FIELD:
            context, halo = (
                np.concatenate([figure(track, self._grid) for track in outputs]).max(0)
                for figure in (measure.context, measure.halo)
            )
            # A long pad moves a narrow field far away from its cell.
            if max(*context, *halo) <= WIDEST_FIELD:
                return field, _as_pair(context), self._grid, _as_pair(halo)
        self._blocked_by |= {track.node: TOO_LARGE for track in outputs if track.node}
        return None

    def _tiling(self, measure: Measure) -> Tiling | None:
        (output,) = self._outputs.values()
        period = math.lcm(self._period, self._grid)
        if self._is_fixed and self._length:
            sizes = Sizes(self._length, period, (self._length % period,))
        elif self._sizes and len(self._walk.inputs) == 1 and period == self._period:
            sizes = self._sizes
            if self._length is not None:
                # Tiles may be asked for at any size, not only at that of --shape.
                samples = self._sampled_alike(self._legal_remainders())
                measure = Measure(self._walk, self._source, samples)
                sizes = with_least_period(sizes.min, period, set(samples.tolist()))
                sizes = replace(sizes, min=sizes.at_least(sizes.min))
        else:
            return None
        if output not in measure.reads:
            return None
        margins = measure.margins(output, self._grid, period)
        fixed = self._length if self._is_fixed else None
        return Tiling(self._grid, output.rate, sizes, period, margins, fixed, self._longest())

    def _longest(self) -> int | None:
        """The greatest length at which each Resize still samples as at the start of the axis."""
        found, zero = [], np.zeros(1, int)
        for track in self._walk.tracks.values():
            if isinstance(track.move, Resample) and track.move.most:
                length, cells = (int(at(each.length, zero)[0]) for each in (self._source, track))
                found.append(length + (track.move.most - cells) // track.rate)
        return min(found, default=None)

    def _sampled_alike(self, samples: Numbers) -> Numbers:
        """Those at which each Resize has its exact ratio."""
        for track in self._walk.tracks.values():
            if isinstance(track.move, Resample):
                samples = samples[at(track.move.misfit, samples) == 0]
        return samples


def _as_pair(cells: Cells) -> Pair:
    return int(cells[0]), int(cells[1])
