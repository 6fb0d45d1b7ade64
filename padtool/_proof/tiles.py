"""Proves that a model with tiles inside computes each cell as its original does."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from padtool._core.geometry import size_text
from padtool._formats.model import Model
from padtool._proof.fingerprints import Fingerprints
from padtool._proof.records import Remark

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
