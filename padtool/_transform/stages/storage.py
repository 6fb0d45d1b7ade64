"""Gives a place in a scratch file to each array that a later stage reads."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from padtool._graph.graph import Tensor
from padtool._graph.values import Array
from padtool._io.scratch import Scratch
from padtool._transform.stages.plan import Schedule
from padtool._transform.stages.steps import Slot, Steps

_ALIGNMENT = 64


class Storage:
    """The arrays of a run. Each output has a file, and all others share one and reuse its space."""

    def __init__(
        self, schedule: Schedule, steps: Steps, fed: Mapping[Tensor, Array], scratch: Scratch
    ) -> None:
        self._views = schedule.views
        self._arrays = {slot: fed[slot.tensor] for slot in steps.slots(list(fed))}
        # numpy would make its own copy, in memory, to reshape an array that has gaps.
        viewed = set(map(self._base, schedule.views))
        copied = [s for s, x in self._arrays.items() if s in viewed and not x.flags.c_contiguous]
        results = set(map(self._base, steps.results)).difference(self._arrays)
        offsets, size = self._layout(schedule, results)
        self.nbytes = size + sum(slot.nbytes for slot in (*results, *copied))
        scratch.require(self.nbytes)
        for slot in (*results, *copied):
            array = scratch.array(slot.shape, slot.dtype)
            if slot in copied:
                array[...] = self._arrays[slot]
            self._arrays[slot] = array
        shared = scratch.array([size], np.uint8)
        for slot, offset in offsets.items():
            self._arrays[slot] = np.ndarray(slot.shape, slot.dtype, shared, offset)

    def __getitem__(self, slot: Slot) -> Array:
        return self._arrays[self._base(slot)].reshape(slot.shape)

    def _base(self, slot: Slot) -> Slot:
        while slot in self._views:
            slot = self._views[slot]
        return slot

    def _layout(self, schedule: Schedule, results: set[Slot]) -> tuple[dict[Slot, int], int]:
        """Puts each array in the first gap that is free for as long as it is needed."""
        stages = list(enumerate(schedule.stages))
        last_use = {self._base(slot): at for at, stage in stages for slot in stage.inputs}
        offsets, alive, size = dict[Slot, int](), list[Slot](), 0
        for at, stage in stages:
            alive = [slot for slot in alive if last_use.get(slot, 0) >= at]
            for slot in (each for each in stage.last.outputs if each not in results):
                offset = 0
                for other in sorted(alive, key=lambda each: (offsets[each], each.nbytes)):
                    if offset + slot.nbytes <= offsets[other]:
                        break
                    end = -(-(offsets[other] + other.nbytes) // _ALIGNMENT) * _ALIGNMENT
                    offset = max(offset, end)
                offsets[slot], size = offset, max(size, offset + slot.nbytes)
                alive.append(slot)
        return offsets, size
