"""Lists what `reshape` has changed, and what a user must hear of."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from padtool._analysis.sites import WindowSite
from padtool._core.lengths import Dim, known
from padtool._core.notes import Note
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node, Tensor
from padtool._transform.reshape.changes import OldSize
from padtool._transform.reshape.formulas import Plan, Reading
from padtool._transform.reshape.records import NamedSize, ReshapedPort, SizeChange
from padtool._transform.reshape.restated import RestatedAnalysis


def ports_of(
    model: Model, new: RestatedAnalysis, letters: Mapping[tuple[Tensor, int], str]
) -> tuple[list[ReshapedPort], list[ReshapedPort]]:
    def port(tensor: Tensor) -> ReshapedPort:
        before = tensor.declared_size or model.analysis.values[tensor].size
        size = new.values[tensor].size
        after = size and [letters.get((tensor, at), length) for at, length in enumerate(size)]
        return ReshapedPort(
            tensor.name, None if before is None else [*before], None if after is None else [*after]
        )

    main = new.graph.roots[0]
    inputs = (each.tensor for each in new.graph.inputs if not each.has_default)
    return [port(t) for t in inputs if t.graph is main], [port(t) for t in main.outputs if t]


def changed_sizes(old: OldSize, new: RestatedAnalysis) -> list[SizeChange]:
    return [
        SizeChange(node.name, node.op_name, what, before, after, new.plan[node].word)
        for node, copy in new.copies.items()
        for what, before, after in _sizes(node, copy, new.plan[node], old, new)
        if before != after
    ]


def _sizes(
    node: Node, copy: Node, reading: Reading, old: OldSize, new: RestatedAnalysis
) -> Iterator[tuple[str, NamedSize, NamedSize]]:
    def named(dims: Iterable[Dim]) -> NamedSize:
        return [*known(dims)]

    before, after = old.declared.operands(node), new.values.operands(copy)
    for each in (each for each in reading.operands if each.cells):
        operand = (
            each.operand if isinstance(each.operand, ops.Input) else getattr(copy.op, each.name)
        )
        yield each.name, named(before.cells(each.operand)), named(after.cells(operand))
    for at in reading.stretched:
        if tensor := node.inputs[at]:
            yield tensor.name, named(before[at].dims), named(after[at].dims)
    if isinstance(site := old.analysis.site_of.get(node), WindowSite) and not reading.operands:
        axes = slice(site.layer.axes.start, site.layer.axes.stop)
        if reading.whole_axes:
            kernel = zip(site.layer.axes, site.window.kernel, strict=True)
            taps = (after[0].dims[at] if at in reading.whole_axes else n for at, n in kernel)
            yield "kernel", named(site.window.kernel), named(taps)
        elif reading.op:
            yield "output_shape", [*site.output_size], named(new.values[node.output].dims[axes])


def notes_on(plan: Plan) -> Iterator[Note]:
    """Tells of the sizes at which a model with a dynamic axis is made to fail."""
    if guarded := [node for node, reading in plan.items() if reading.rivals]:
        first, other = plan[guarded[0]], plan[guarded[0]].rivals[0]
        yield Note(
            "two_readings",
            f"The size in {_names(guarded)} can be {first.text}, or {other.text}. The new model "
            f"fails where the two differ. With --read {first.word} or --read {other.word} it takes "
            "one meaning at every size.",
        )
    if padded := [node for node, reading in plan.items() if reading.data_lengths]:
        yield Note(
            "stored_pads",
            f"The uneven pads of {_names(padded)} can be fixed, or worked out from the old size as "
            "SAME's are. The new model fails where the two differ. With --read fixed it keeps "
            "them at every size; for SAME, run `padtool rewrite --to same` first.",
        )


def _names(nodes: list[Node]) -> str:
    first = f"{nodes[0].op_name} '{nodes[0].name}'"
    return f"{first} and {len(nodes) - 1} more" if nodes[1:] else first
