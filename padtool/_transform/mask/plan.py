"""Plans the masked model: the original's nodes on a padded batch, with fills where they matter.

One analysis with symbolic lengths tells how long each tensor is, both for each item and in the
padded batch. Every size is written from that, so the original's shape arithmetic drops out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from padtool._analysis.rules import facts
from padtool._analysis.signs import ValueRanges
from padtool._analysis.sites import PadSite, UnreadSite, WindowSite
from padtool._analysis.uniform import leads_in, turn_of
from padtool._analysis.view import View
from padtool._core.batches import MaskedPort, Masking, mask_metadata
from padtool._core.errors import PadtoolError, Unknown
from padtool._core.geometry import Size
from padtool._core.lengths import Length, Variable
from padtool._core.notes import UNKNOWN_TYPE, Refusal
from padtool._core.parsing import Shapes
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._graph.patch import Data, NewNode, NewTensor, Patch, Stored
from padtool._graph.values import FLOATS, INDEX_TYPES, cells_of, is_fixed
from padtool._rewrite.builder import Builder, Names, length_of
from padtool._transform.mask import cells, moves, sums
from padtool._transform.mask.axes import FreeAxis, MaskedAxes, NamedAxes
from padtool._transform.mask.batch import MIXES_ITEMS, Batch, Padded, unsupported
from padtool._transform.mask.item_lengths import ItemLengths
from padtool._transform.mask.resize import MaskedResize
from padtool._transform.mask.symbolic import view_for_all_items
from padtool._transform.mask.windows import MaskedWindow, folded, spectrum
from padtool._transform.masks import Masks
from padtool._transform.reemit import check_main_graph, refusal
from padtool._transform.terms import Term

_BY_POSITION = ("Trilu",)
"""These have no rule. Each cell of theirs follows from its place and the cell that is there."""
_READ_WEIGHTS = ops.Combining | ops.Quantize | ops.Gather
_CONVERTS = ops.Quantize | ops.Cast | ops.Identity
_MOST_CELLS_READ = 1 << 22
_NO_LENGTH = "padtool cannot tell how long its output is for each item."


def plan_mask(model: Model, axes: NamedAxes, shapes: Shapes) -> tuple[Patch, Masking]:
    """Gives the changes that make a model take a padded batch, and how to feed the result."""
    check_main_graph(model.analysis.graph)
    has_nodes = bool(model.analysis.graph.roots[0].nodes)
    if fault := next(model.faults(), None if has_nodes else "it has no nodes"):
        raise PadtoolError(f"the model is invalid: {fault}. Correct it and export again")
    chosen = MaskedAxes(model, axes, shapes)
    view = view_for_all_items(chosen)
    planner = _MaskPlanner(model, chosen, view, clears_inputs=False)
    # Once the inputs are cleared of NaN, most other masks can be products.
    if planner.selections > 1:
        planner = _MaskPlanner(model, chosen, view, clears_inputs=True)
    return planner.plan()


class _MaskPlanner:
    def __init__(self, model: Model, axes: MaskedAxes, view: View, clears_inputs: bool) -> None:
        self._model, self._axes, self._view = model, axes, view
        self._values, self._ranges = view.analysis.values, ValueRanges(view.analysis)
        self._build = build = Builder(model, values=self._values)
        masks = Masks(build)
        self._terms, self._names = masks.terms, Names(model.analysis.graph)
        self._sizes: dict[Tensor, Size] = dict(axes.inputs)
        self._ports: list[MaskedPort] = []
        self._new_inputs: dict[tuple[FreeAxis, ...], NewTensor] = {}
        self._batch = batch = Batch(view, build, masks, self._item_lengths(), self._names)
        for tensor, size in axes.inputs.items():
            build.assume(tensor, size)
            x = Padded(tensor, batch.lengths.layout(self._values[tensor].dims))
            if self._values[tensor].dtype not in FLOATS or not batch.masked_axes(x):
                x = replace(x, is_finite=True)
            if self._values[tensor].dtype in INDEX_TYPES and batch.has_items(x):
                # Such integers can be so large that floats overflow, as in (1 - mask) * -3.4e38.
                x = batch.zeroed(x)
            batch.tensors[tensor] = batch.finite(x) if clears_inputs else x
        self._named: dict[Tensor, NewNode] = {}
        """The new nodes that can write the tensor which their original wrote."""
        self._check_steady()
        for node in self._needed():
            self._add(node)
        self.selections = batch.selections

    def _check_steady(self) -> None:
        """Refuses what differs in each run. The state of a recurrent layer can be reset."""
        for node in self._view.unsteady.values():
            if not isinstance(node.op, ops.Recurrent):
                reason = facts.RANDOM if self._view.draws(node) else facts.KEEPS_STATE
                raise refusal(node, reason.text)

    def _item_lengths(self) -> ItemLengths:
        """Adds the inputs that hold the lengths, and reads the variables from them."""
        axes, terms = self._axes, self._terms
        real, padded = dict[Variable, Term](), dict[Variable, Term]()
        for free in axes.free:
            tensor, axis = free.first
            data = length_of(tensor, len(axes.inputs[tensor]), axis)
            length = terms.constant(free.padded) if free.padded else Term(terms, data, (1,))
            padded[free.length.variable] = length // free.length.formula.step
        count = padded[axes.batch.variable].number if isinstance(axes.batch, Length) else 1
        owners = {each: free for free in axes.free if free.is_masked for each in free.rates}
        longest = {free.first.tensor for free in axes.free if free.is_masked}
        for tensor in sorted(axes.inputs, key=lambda each: each not in longest):
            own = dict(sorted((at, free) for (t, at), free in owners.items() if t is tensor))
            if not (key := tuple(own.values())):
                continue
            if key not in self._new_inputs:
                name = self._names.unused(f"{tensor.name}_lengths")
                self._new_inputs[key] = NewTensor(name, (count, len(key)), None)
            table = Term(terms, self._new_inputs[key], (count, len(key)))
            self._ports.append(MaskedPort(tensor.name, tuple(own), self._new_inputs[key].name))
            for column, free in enumerate(key):
                if free.first.tensor is tensor:
                    place = terms.constant(np.array(column))
                    lengths = table.picked(place, 1) if key[1:] else table.reshaped(count)
                    real[free.length.variable] = lengths // free.length.formula.step
        return ItemLengths(terms, axes.batch, real, padded, axes.examples())

    def _needed(self) -> list[Node]:
        """Lists the nodes whose values get into an output, in running order."""
        view, found = self._view, []
        wanted = {origin for _, origin in view.outputs}
        for node in reversed(list(view.nodes_of(view.main))):
            outputs = [tensor for tensor in node.outputs if tensor in wanted]
            if not all(tensor and self._is_at_hand(tensor) for tensor in outputs):
                found.append(node)
                wanted.update(self._operands(node))
        return found[::-1]

    def _operands(self, node: Node) -> Iterator[Tensor]:
        """Lists the inputs that a node's copy reads. The sizes among them are written anew."""
        places = set(node.data_inputs)
        if isinstance(node.op, ops.Range | ops.Cast):
            places.discard(1)
        for at, tensor in enumerate(map(self._view.origin, node.inputs)):
            if tensor and (at in places or self._values[tensor].constant is not None):
                yield tensor

    def _is_at_hand(self, tensor: Tensor) -> bool:
        """Whether it stays as it is, or can be written without the nodes that compute it."""
        if tensor in self._unchanged or is_fixed(tensor):
            return True
        content = self._values[tensor].data
        if content is None or tensor in self._clamped:
            return False
        try:
            cells = content.ravel().tolist() if content.dtype == object else []
            return all(isinstance(n, int | Length) and self._batch.lengths.real(n) for n in cells)
        except Unknown:
            return False

    @cached_property
    def _unchanged(self) -> set[Tensor | None]:
        """The tensors of the main graph that follow from no input and no shape."""
        main = self._view.main
        found: set[Tensor | None] = {None, *(t for t in main.tensors.values() if not t.producer)}
        found.difference_update(self._axes.inputs)
        for node in main.order:
            is_plain = not node.subgraphs and not isinstance(node.op, ops.ShapeOf)
            # Shape inference needs a short constant stored, and not computed.
            is_short = node.inputs and self._values[node.output].constant is not None
            if is_plain and not is_short and found.issuperset(node.inputs):
                found.update(node.outputs)
        return found

    @cached_property
    def _clamped(self) -> set[Tensor | None]:
        """The tensors whose symbolic content holds only for long items, as min(length, 9) is 9."""
        view, found = self._view, set[Tensor | None]()
        least = {free.length.variable: free.variable_at(free.sizes.min) for free in self._axes.free}
        for node in view.nodes_of(view.main):
            if isinstance(node.op, ops.ShapeOf) or self._values[node.output].data is None:
                continue
            leads = leads_in(view, [node])
            turns = any(turn_of(lead, each) > least[each] for lead in leads for each in least)
            if turns or not found.isdisjoint(view.inputs(node)):
                found.update(filter(None, node.outputs))
        return found

    def _fetch(self, tensor: Tensor, reader: Node | None) -> None:
        """Adds a tensor that is at hand."""
        batch, value = self._batch, self._values[tensor]
        if tensor in batch.tensors or not self._is_at_hand(tensor):
            return
        if value.data is not None and value.constant is None:
            batch.tensors[tensor] = cells.of_lengths(batch, tensor)
            return
        content, data = value.constant, None
        if tensor not in self._unchanged:
            if (content := self._model.content(tensor) if content is None else content) is None:
                raise unsupported("padtool cannot read a constant inside its function or branch.")
            data = Stored(content, tensor)
        # Weights stay on disk. A table that is added or selected from may hold -inf.
        is_weights = isinstance(reader and reader.op, _READ_WEIGHTS)
        if content is None and not is_weights and cells_of(value.size or ()) <= _MOST_CELLS_READ:
            content = self._model.content(tensor)
        is_finite = is_weights or isinstance(tensor.producer and tensor.producer.op, _CONVERTS)
        least = -math.inf
        if content is not None and content.size and content.dtype.kind in "biuf":
            is_finite = bool(np.isfinite(content).all())
            least = float(content.min()) if is_finite else least
        layout = batch.lengths.layout(value.shape or ())
        batch.tensors[tensor] = Padded(data or tensor, layout, is_finite=is_finite, least=least)

    def _add(self, node: Node) -> None:
        batch = self._batch
        try:
            for tensor in self._operands(node):
                self._fetch(tensor, node)
            results = self._masked(node)
            for output, x in zip(node.outputs, results, strict=False):
                if output:
                    batch.tensors[output] = self._checked(output, x)
        except Unknown:
            raise refusal(node, _NO_LENGTH) from None
        except Refusal as error:
            raise Refusal(error.note, error.node or node) from None
        for tensor in filter(None, node.outputs[len(results) :]):
            if self._view.is_read(tensor) or self._view.is_output(tensor):
                raise refusal(node, facts.FURTHER_OUTPUT.text)
        if node.output and isinstance(data := batch.tensors[node.output].data, NewNode):
            batch.nodes.append(data)
            is_alike = len(data.size) == len(self._values[node.output].dims)
            if data.original is node and node.graph is self._view.main and is_alike:
                self._named[node.output] = data

    def _checked(self, tensor: Tensor, x: Padded) -> Padded:
        """Lifts a result again whose first axis has held the items."""
        batch, dims = self._batch, self._values[tensor].dims
        batch.lengths.size(x.layout)
        if not self._values[tensor].dtype:
            raise Refusal(UNKNOWN_TYPE)
        has_batch = batch.batch_axis(x.layout) is not None
        if has_batch and not x.is_lifted and not batch.lengths.has_batch(*dims):
            if dims[:1] != (1,) or x.layout[0] != (batch.lengths.batch,):
                raise unsupported(MIXES_ITEMS)
            x = replace(batch.reshaped(x, (x.layout[0], (1,), *x.layout[1:])), is_lifted=True)
        if self._values[tensor].dtype not in (*FLOATS, "bfloat16", "complex64"):
            return x if x.is_finite else replace(x, is_finite=True)
        return x if x.is_finite or batch.masked_axes(x) else replace(x, is_finite=True)

    def _masked(self, node: Node) -> Sequence[Padded]:
        batch, site = self._batch, self._view.analysis.site_of.get(node)
        if node.subgraphs:
            raise unsupported("padtool masks no loop, and no branch that the data decides.")
        match op := node.op:
            case _ if isinstance(site, UnreadSite):
                raise unsupported(site.obstacle.message)
            case _ if isinstance(site, WindowSite):
                return [MaskedWindow(batch, site, self._ranges).result()]
            case ops.Pad() if isinstance(site, PadSite):
                return [moves.padded(batch, site, op)]
            case ops.Elementwise() if op.quantizes:
                return cells.quantised(batch, node)
            case _ if isinstance(op, ops.CellByCell):
                return [cells.cell_by_cell(batch, node)]
            case _ if isinstance(op, ops.Reshaping):
                dims = self._values[node.output].dims
                return [moves.reshaped(batch, batch.input(node, 0), dims)]
            case ops.Permute():
                return [moves.permuted(batch, node, op)]
            case ops.Slice():
                return [moves.sliced(batch, node, op)]
            case ops.Split():
                return moves.split(batch, node, op)
            case ops.Concat() | ops.Stack():
                return [moves.joined(batch, node, op)]
            case ops.Gather() | ops.GatherND():
                return [moves.gathered(batch, node, op)]
            case ops.Expand() | ops.TileOp():
                return [moves.repeated(batch, node)]
            case ops.Full():
                return [moves.full(batch, node, op)]
            case ops.Range():
                return [moves.counted(batch, node)]
            case ops.Resize():
                return [MaskedResize(batch, node, op).result()]
            case ops.Stft():
                return [spectrum(batch, node)]
            case ops.Fold():
                return [folded(batch, node, op)]
            case ops.Reduce():
                return [sums.reduced(batch, node, op)]
            case ops.Normalize() if not isinstance(op, ops.RunningSum):
                return [sums.normalised(batch, node, op)]
            case ops.Product():
                return [sums.multiplied(batch, node, op)]
            case ops.Recurrent():
                return sums.recurrent(batch, node, op)
            case ops.SpaceToBatch():
                raise unsupported(
                    "Make a dilated convolution of it with `padtool rewrite --to folded`."
                )
            case ops.ShapeOf():
                raise unsupported(_NO_LENGTH)
            case _ if type(op) is ops.Opaque:
                return self._unknown(node)
        return [cells.as_it_is(batch, node)]

    def _unknown(self, node: Node) -> list[Padded]:
        """Copies an operator without a rule, if it sees no padding and only one item."""
        batch = self._batch
        if node.op_name in _BY_POSITION:
            x = batch.without_gaps(batch.input(node, 0), -2, -1)
            data = batch.again(node, {0: x}, x.layout)
            return [Padded(data, x.layout, x.is_lifted, x.is_finite)]
        if node.op_name == "GatherElements":
            return [moves.looked_up(batch, node)]
        for x in (batch.input(node, at) for at, tensor in enumerate(node.inputs) if tensor):
            if batch.masked_axes(x) or batch.batch_axis(x.layout) is not None:
                raise unsupported(facts.NOT_KNOWN.text)
        layouts = [batch.lengths.layout(self._values[t].dims if t else ()) for t in node.outputs]
        parts = batch.outputs(batch.again(node, {}, layouts[0]), layouts)
        return list(map(Padded, parts, layouts))

    def plan(self) -> tuple[Patch, Masking]:
        batch, ports, new_outputs = self._batch, {}, list[NewTensor]()
        for port, origin in self._view.outputs:
            if port not in ports:
                try:
                    ports[port] = self._output(port, origin, new_outputs)
                except Refusal as error:
                    raise Refusal(error.note, error.node or origin.producer) from None
        for tensor, new in self._named.items():
            if not new.outputs and not tensor.is_output:
                new.outputs, self._sizes[tensor] = (tensor,), new.size
        if why := self._build.refusal(*batch.nodes):
            raise PadtoolError(why.message)
        masking = Masking(self._ports, list(ports.values()))
        patch = Patch(
            back=batch.nodes,
            inputs=list(self._new_inputs.values()),
            outputs=new_outputs,
            sizes=self._sizes,
            metadata=mask_metadata(masking),
            prunes=True,
        )
        return patch, masking

    def _output(self, port: Tensor, origin: Tensor, new_outputs: list[NewTensor]) -> MaskedPort:
        """Writes an output with each item at the start and zeros behind it, and its lengths."""
        batch, item_lengths = self._batch, self._batch.lengths
        if port in self._unchanged:
            return MaskedPort(port.name, (), None)
        if not port.producer:
            raise PadtoolError(
                f"the input '{port.name}' is an output too, so its padding cannot be cleared. "
                "Remove it from the model's outputs"
            )
        self._fetch(origin, None)
        x = batch.tensors[origin]
        axes = batch.masked_axes(x)
        if any(item_lengths.has_batch(*x.layout[axis]) for axis in axes):
            raise unsupported("Its output has the batch and a padded axis merged into one.")
        if axes:
            # It selects, since a NaN among an item's own cells may have got past its end.
            x = replace(batch.with_items(batch.without_gaps(x, *axes)), is_finite=False)
            x = batch.filled_outside(x, batch.inside(x.layout, axes), self._build.zero(x.data))
        if x.is_lifted:
            x = batch.unlifted(x)
        self._write(x.data, port, item_lengths.size(x.layout))
        if not axes:
            return MaskedPort(port.name, (), None)
        count = item_lengths.padded(item_lengths.batch).number
        columns = [item_lengths.real(x.layout[axis][0]).reshaped(count, 1) for axis in axes]
        new = NewTensor(self._names.unused(f"{port.name}_lengths"), (count, len(axes)), None)
        new_outputs.append(new)
        self._write(self._terms.joined(columns, 1).data, new, new.size)
        return MaskedPort(port.name, tuple(axis % len(x.layout) for axis in axes), new.name)

    def _write(self, data: Data, port: Tensor | NewTensor, size: Size) -> None:
        like = port if isinstance(port, Tensor) else None
        if not isinstance(data, NewNode) or data.outputs:
            data = NewNode(ops.Identity(), (data,), size, like)
        data.outputs = (port,)
        self._batch.nodes.append(data)
        if like:
            self._sizes[like] = size
