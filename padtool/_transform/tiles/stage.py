"""Emits a run of operators tile by tile, and joins the tiles of its output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

from padtool._analysis.sites import PadSite, WindowSite
from padtool._core.geometry import any_pad, summed_pads
from padtool._core.spelling import NO_PADS
from padtool._formats.tflite.arena import entry_of
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, new_nodes
from padtool._rewrite.builder import Builder
from padtool._transform.boxes import (
    Block,
    Box,
    Boxes,
    OperandAxis,
    Work,
    contains,
    drifts,
    hull,
    windows_on,
)
from padtool._transform.reemit import refusal

ROWS, COLUMNS = 1, 2
"""The axes of a stage's output along which it is cut."""
Border = Literal["pad", "same", "same, cropped late"]
"""How a convolution gets its padding in a tile. SAME spares the copy that a PAD makes, and computes
cells that a SLICE must drop: at once, or behind as many operators as can carry them along."""
BORDERS: tuple[Border, ...] = get_args(Border)


class TilePlan(NamedTuple):
    """Operators that run tile by tile. Only the output of the last is needed behind them."""

    first: int
    last: int
    cuts: tuple[tuple[int, ...], tuple[int, ...]]
    """Where the tiles of that output start, along its rows and its columns, and where they end."""
    border: Border
    release: int = 0
    """Unless it is 0, the rows of tiles from this one on read a copy of what is left of the input,
    so that the whole input can go."""

    @property
    def grid(self) -> tuple[int, int]:
        return len(self.cuts[0]) - 1, len(self.cuts[1]) - 1


def even_cuts(length: int, count: int) -> tuple[int, ...]:
    """Cuts an axis. The outer tiles have a halo on one side only, so they get the odd cells."""
    lengths = [length // count] * count
    for at in range(length % count):
        lengths[at // 2 if at % 2 else -1 - at // 2] += 1
    return tuple(sum(lengths[:at]) for at in range(count + 1))


class TileEmitter(Boxes):
    """Emits stages with one kind of border. It takes a Pad in front of a convolution into that."""

    def __init__(self, build: Builder, border: Border) -> None:
        super().__init__(build)
        self._border = border
        self._works: dict[tuple[Node, Box], Work] = {}
        sites = (site for site in build.model.sites if isinstance(site, WindowSite))
        self._pads = {site.node: pad for site in sites if (pad := self._pad_in_front(site))}
        self._absorbed: dict[Node, Node] = {}

    def _pad_in_front(self, site: WindowSite) -> Node | None:
        node = site.data.producer
        pad = self.view.site(node) if node else None
        if not (node and isinstance(pad, PadSite) and pad.pads and site.kind == "conv"):
            return None
        extents = dict(zip(site.layer.axes, site.window.extents, strict=True))
        is_own = all(pair and max(pair) < extents.get(at, 1) for at, pair in enumerate(pad.pads))
        is_only_reader = site.data.readers == [site.node] and not site.data.is_output
        is_plain = pad.fill == site.fill and node.keeps_encoding and set(site.pads) == {NO_PADS}
        return node if is_own and is_only_reader and is_plain else None

    def whole(self, tensor: Tensor | None) -> Box:
        """Gives the stored shape, in which a dynamic batch has the length that it runs at."""
        if tensor not in self._whole:
            self._whole[tensor] = tuple(map(range, entry_of(tensor).shape))
        return self._whole[tensor]

    def inputs(self, node: Node) -> list[Tensor | None]:
        pad = self._absorbed.get(node)
        return [pad.data, *node.inputs[1:]] if pad else node.inputs

    def _constant(self, reader: Node, tensor: Tensor | None) -> Data | None:
        """Leaves weights that a node computes as they are, so that the file holds no copy."""
        return tensor

    def links(self, node: Node, axis: int) -> list[OperandAxis]:
        """Refuses also where tiles would agree with the whole only up to rounding."""
        links = super().links(node, axis)
        if any(drifts(node.op, link.move) for link in links):
            raise refusal(node, "At this ratio its rounding changes along the axis.")
        return links

    def prefers_same(self, site: WindowSite) -> bool:
        return super().prefers_same(site) or (site.kind == "conv" and self._border != "pad")

    def least_work(self, node: Node, box: Box) -> Work:
        work = super().least_work(node, box)
        if not (pad := self._absorbed.get(node)):
            return work
        padding = super().least_work(pad, work.operands[0])
        pads = tuple(map(summed_pads, zip(work.pads, padding.pads, strict=True)))
        return Work({**work.operands, 0: padding.operands[0]}, work.result, pads)

    def work(self, node: Node, box: Box) -> Work:
        if node in self._pads and node not in self._absorbed:
            return super().work(node, box)
        if (node, box) not in self._works:
            work = super().work(node, box)
            self._works[node, box] = work if self._fits(node, work) else self.least_work(node, box)
        return self._works[node, box]

    def _fits(self, node: Node, work: Work) -> bool:
        """Whether it gives no cell past the end, which a later window would take for padding."""
        return all(map(contains, self.whole(node.output), work.result))

    def stage(self, nodes: Sequence[Node], plan: TilePlan) -> Data:
        """Gives the output of the last node. Each tile is finished before the next starts."""
        output = nodes[-1].output
        assert output
        self._absorb(nodes)
        rows, rest = [], dict[Tensor, Block]()
        grid = [
            [self.needed(nodes, {output: box}) for box in row] for row in self._tiles(output, plan)
        ]
        for at, row in enumerate(grid):
            if at and at == plan.release:
                rest = self._rest_of_inputs(nodes, [tile for later in grid[at:] for tile in later])
            rows.append(self.build.concat([self._tile(nodes, tile, rest) for tile in row], COLUMNS))
        joined = self.build.concat(rows, ROWS)
        # A dynamic batch stays so.
        for new in new_nodes(joined):
            if entry_of(new.like).size[0] is None:
                new.size = (None, *new.size[1:])
        return joined

    def _absorb(self, nodes: Sequence[Node]) -> None:
        self._absorbed = {node: self._pads[node] for node in nodes if self._pads.get(node) in nodes}

    def reads_of(self, nodes: Sequence[Node], wanted: Mapping[Tensor, Box]) -> dict[Tensor, Box]:
        """Gives the box of each tensor that a stage reads for some of its output."""
        self._absorb(nodes)
        return self.needed(nodes, wanted)

    def _tiles(self, output: Tensor, plan: TilePlan) -> Iterator[list[Box]]:
        """Lists the boxes of the output, row by row."""
        batch, _, _, *others = self.whole(output)
        rows, columns = ([range(*pair) for pair in pairwise(cuts)] for cuts in plan.cuts)
        return ([(batch, down, along, *others) for along in columns] for down in rows)

    def _rest_of_inputs(
        self, nodes: Sequence[Node], tiles: Sequence[Mapping[Tensor, Box]]
    ) -> dict[Tensor, Block]:
        """Slices what these tiles read off each input that nothing else needs."""
        rest = {}
        for tensor in tiles[0]:
            is_input = tensor.producer not in nodes and not (tensor.is_stored or tensor.is_output)
            if is_input and all(reader.index <= nodes[-1].index for reader in tensor.readers):
                box = reduce(hull, (tile[tensor] for tile in tiles if tensor in tile))
                rest[tensor] = Block(self.crop(Block(tensor, self.whole(tensor)), box), box)
        return rest

    def _tile(
        self, nodes: Sequence[Node], needed: Mapping[Tensor, Box], inputs: Mapping[Tensor, Block]
    ) -> Data:
        blocks = dict(inputs)
        for node in nodes:
            if node.output and (wanted := needed.get(node.output)):
                is_behind = any(t in blocks and t not in inputs for t in self.inputs(node))
                is_late = is_behind and self._border == "same, cropped late"
                work = self._without_crop(node, wanted, blocks) if is_late else None
                blocks[node.output] = self.emit_work(node, work or self.work(node, wanted), blocks)
        output = nodes[-1].output
        assert output
        return self.crop(blocks[output], needed[output])

    def _without_crop(self, node: Node, box: Box, blocks: Mapping[Tensor, Block]) -> Work | None:
        """Finds a run on all cells that are at hand, if that gives the box too."""
        site, inputs = self.view.site(node), self.inputs(node)
        held = {at: blocks[t].box for at, t in enumerate(inputs) if t and t in blocks}
        if isinstance(site, WindowSite):
            is_plain = site.kind != "conv_transpose" and list(held) == [0]
            return self._window_on(site, box, held[0]) if is_plain else None
        wider = list(box)
        for axis, cells in enumerate(box):
            if cells != self.whole(node.output)[axis]:
                links = self.links(node, axis)
                ranges = [held[link.at][link.axis] for link in links if link.at in held]
                if not ranges or any(link.move for link in links):
                    return None
                wider[axis] = range(max(r.start for r in ranges), min(r.stop for r in ranges))
        return self.work(node, tuple(wider))

    def _window_on(self, site: WindowSite, box: Box, held: Box) -> Work | None:
        least = self.least_work(site.node, box)
        is_same = any_pad(least.pads)
        result = list(least.result)
        for axis, place in site.window.as_same().over(site.layer.axes):
            spelled = axis if is_same else axis.with_pads(NO_PADS)
            if not (given := windows_on(spelled, held[place], least, 0, place)):
                return None
            result[place] = given
        work = Work({**least.operands, 0: held}, tuple(result), least.pads, is_same)
        return work if self._fits(site.node, work) else None
