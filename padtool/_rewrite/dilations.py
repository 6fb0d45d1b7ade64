"""Turns SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND around a convolution back into its dilation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from padtool._analysis.chains import only_data
from padtool._analysis.rules.products import is_hybrid
from padtool._analysis.sites import WindowSite
from padtool._core.errors import Unknown
from padtool._core.geometry import Pair, Pairs, Size, Window, any_pad
from padtool._core.limits import LARGEST_WINDOW
from padtool._core.notes import NeedsShape, Note, Refusal
from padtool._core.spelling import NO_PADS
from padtool._formats.model import Model
from padtool._graph import operators as ops
from padtool._graph.graph import Node
from padtool._graph.patch import Data
from padtool._graph.values import Values
from padtool._rewrite.builder import Builder, on_all_axes
from padtool._rewrite.folds import constant_shape, depends_on_size
from padtool._rewrite.plan import Only, Plan, Replacement, check_provable, plan_each, windows_of
from padtool._rewrite.records import Change
from padtool._rewrite.spellings import TOO_LARGE, obstacle
from padtool._targets.judging import broken_at_blocks
from padtool._targets.records import public_pads
from padtool._targets.rules import Target

_NO_DILATION = Note(
    "space_to_batch",
    "It does not stand between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND as a dilated convolution "
    "does: with one block size, at stride 1, and with nothing else reading the tensors between.",
)
_HYBRID = Note(
    "space_to_batch",
    "It quantises each batch of its float input by itself, so without SPACE_TO_BATCH_ND it would "
    "round differently.",
)
_RUN_TIME_AMOUNTS = NeedsShape(
    "dynamic_size",
    "The paddings of its SPACE_TO_BATCH_ND or the crops behind it are computed at run time. If "
    "they follow from an input's size, give that with --shape.",
)


def plan_dilations(model: Model, only: Only, target: Target | None = None) -> Plan:
    """Plans each such convolution, or with a target those whose SPACE_TO_BATCH_ND it refuses."""
    blocked = [site for site in windows_of(model) if site.is_behind_space_to_batch]
    if target:
        found = broken_at_blocks(model.analysis, target)
        refused = {node for node, rules in found if not all(rule.warning for rule in rules)}
        blocked = [site for site in blocked if site.node in refused]
    return plan_each(model, blocked, only, partial(_dilated, model))


def _dilated(model: Model, site: WindowSite) -> Replacement:
    values, weights = model.analysis.values, site.layer.op.weights
    if reason := obstacle(site):
        raise Refusal(reason)
    if site.kind != "conv" or not weights or max(site.window.strides) > 1:
        raise Refusal(_NO_DILATION)
    if is_hybrid(values.operands(site.node)):
        raise Refusal(_HYBRID)
    split, *reshapes = _in_front(site)
    *behind, join = _behind(site, values)
    moved = (node for node in (split, *reshapes, *behind, join) if not _is_function(node))
    if not (split.data and all(node.keeps_encoding for node in moved)):
        raise Refusal(_NO_DILATION)
    idle = _added_axis(site, split, values)
    blocks, pads = _blocks_and_pads(site, split, join, idle, values)

    build = Builder.at(model, site)
    data: Data = split.data
    check_provable(build.size(data), site.window)
    for node in reshapes:
        size = build.size(data)
        data = _reshaped(
            build, node, data, size if idle is None else (*size[:idle], 1, *size[idle:])
        )
    data, window = _padded(build, site, data, blocks, pads)
    data = build.window(site, data, window)
    for node in behind:
        size = build.size(data)
        if _is_function(node):
            data = build.again(node, only_data(node, len(size) - 1, values), data, size)
        elif idle is not None and len(size) == len(site.layer.input_shape):
            data = _reshaped(build, node, data, (*size[:idle], *size[idle + 1 :]))
    if len(build.size(data)) != len(build.size(split.data)):
        raise Refusal(_NO_DILATION)
    change = Change(site.name, "space_to_batch", "dilated", public_pads(pads), ())
    assert join.output
    return Replacement(split.data, {join.output: data}, change, [site.node])


def _is_function(node: Node) -> bool:
    return isinstance(node.op, ops.Elementwise)


def _in_front(site: WindowSite) -> list[Node]:
    """Gives the SPACE_TO_BATCH_ND, and the reshape behind it if there is one."""
    nodes = [site.node]
    while not isinstance(nodes[0].op, ops.SpaceToBatch):
        assert nodes[0].data
        assert nodes[0].data.producer
        nodes.insert(0, nodes[0].data.producer)
    return nodes[:-1]


def _behind(site: WindowSite, values: Values) -> Iterator[Node]:
    """Lists the nodes up to the BATCH_TO_SPACE_ND: biases, activations or a reshape."""
    tensor, node = site.output, site.node
    while len(tensor.readers) == 1 and not tensor.is_output:
        if tensor.readers[0].position <= node.position:
            break
        yield (node := tensor.readers[0])
        before, after = values[tensor].shape, values[node.output].shape
        if not node.output or before is None:
            break
        if isinstance(node.op, ops.SpaceToBatch) and node.op.is_inverse and node.data is tensor:
            return
        if after is None:
            break
        if _is_function(node):
            is_passed = (
                len(node.outputs) == 1 and only_data(node, len(before) - 1, values) is tensor
            )
        else:
            has_same_axes = [n for n in before if n != 1] == [n for n in after if n != 1]
            keeps_channels = len(after) == len(before) - 1 and after[-1:] == before[-1:]
            is_passed = isinstance(node.op, ops.Reshaping) and has_same_axes and keeps_channels
        if not is_passed:
            break
        tensor = node.output
    raise Refusal(_NO_DILATION)


def _added_axis(site: WindowSite, split: Node, values: Values) -> int | None:
    """Finds the axis of length 1 that makes a convolution along one axis into one along two."""
    blocked, shape = values[split.output].shape, values[site.data].shape
    if blocked is None or shape is None:
        raise Refusal(_RUN_TIME_AMOUNTS)
    if blocked == shape:
        return None
    for axis, at in site.window.over(site.layer.axes):
        if axis.kernel == shape[at] == 1 and (*shape[:at], *shape[at + 1 :]) == blocked:
            return at
    raise Refusal(_NO_DILATION)


def _blocks_and_pads(
    site: WindowSite, split: Node, join: Node, idle: int | None, values: Values
) -> tuple[list[int], Pairs]:
    """Gives each axis's block and pads. A negative pad leaves out cells of the input."""
    first, last = values.operands(split), values.operands(join)
    try:
        blocks, joined_blocks = first.integers(ops.Input(1)), last.integers(ops.Input(1))
        paddings, crops = first.cells(ops.Input(2)), last.cells(ops.Input(2))
    except Unknown:
        raise Refusal(_RUN_TIME_AMOUNTS) from None
    left = [padding - crop for padding, crop in zip(paddings, crops, strict=False)]
    fixed = [amount for amount in left if isinstance(amount, int)]
    if not len(fixed) == len(paddings) == len(crops):
        raise Refusal(_RUN_TIME_AMOUNTS)
    outer = list(zip(fixed[::2], fixed[1::2], strict=False))
    if blocks != joined_blocks:
        raise Refusal(_NO_DILATION)
    if idle is not None:
        blocks.insert(idle - 1, 1)
        outer.insert(idle - 1, NO_PADS)
    inner = [pair for pair in site.pads if pair]
    if not len(blocks) == len(outer) == len(inner):
        raise Refusal(_NO_DILATION)
    rows = zip(outer, inner, blocks, strict=True)
    return blocks, tuple((a[0] + b[0] * block, a[1] + b[1] * block) for a, b, block in rows)


def _padded(
    build: Builder, site: WindowSite, data: Data, blocks: list[int], pads: Pairs
) -> tuple[Data, Window]:
    """Gives the dilated window, and its data with whatever of these pads SAME does not do."""
    axes = site.window.over(blocks)
    window = Window(tuple(replace(a.with_pads(NO_PADS), dilation=a.dilation * n) for a, n in axes))
    if window.longest + max(abs(amount) for pair in pads for amount in pair) > LARGEST_WINDOW:
        raise Refusal(TOO_LARGE)
    if any_pad(pads) and window.as_same().pads_at((None,) * len(pads)) == pads:
        return data, window.as_same()
    data = build.crop(data, site.layer.axes, [_clamped(-begin, -end) for begin, end in pads])
    if any_pad(added := [_clamped(*pair) for pair in pads]):
        data = build.pad(data, on_all_axes(site, tuple(added)), "constant", None)
    return data, window


def _clamped(begin: int, end: int) -> Pair:
    return max(begin, 0), max(end, 0)


def _reshaped(build: Builder, node: Node, data: Data, size: Size) -> Data:
    if size.count(None) > 1 and not depends_on_size(node):
        return build.again(node, node.data, data, size)
    return build.reshape(data, constant_shape(size), size)
