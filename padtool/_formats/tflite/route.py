"""Finds the padding in front of a window operator, and the crop behind a transposed one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace

from padtool._errors import PadtoolError
from padtool._formats.structure import LONGEST_ROUTE
from padtool._formats.tflite import levels
from padtool._formats.tflite.graph import Graph, Node
from padtool._formats.tflite.schema import OPTION_LAYOUTS, PADDING_SLOT
from padtool._formats.tflite.windows import OPERATORS
from padtool._formats.values import RULE_FAILURES, known
from padtool._geometry import Pairs, summed_pads
from padtool._sites import Border, Route, spatial_border


def ends(node: Node) -> tuple[int, int]:
    return node.inputs[OPERATORS[node.op].data if node.op in OPERATORS else 0], node.outputs[0]


def find_route(node: Node, source: Hashable, sink: Hashable) -> Route:
    """As far as it goes, or from `source` to `sink`. Stored shapes between those must be true."""
    site, graph = node.site, node.graph
    assert site and site.window and site.input_size
    axes = range(1, len(site.window.axes) + 1)
    data, last = ends(node)
    first, size = data, site.input_size
    links: list[Node] = []
    borders: list[Border] = []
    is_partial = False
    for pad, order in _pads_before(node, source) if site.kind != "conv_transpose" else ():
        if not (border := _border(pad, axes, order)):
            is_partial = True
            break
        if source is not None:
            _check_stored_shape(graph, pad.outputs[0])
        fill = levels.fill_at(site, graph.stored.tensors[data], pad.output_tensor(), border.fill)
        links.append(pad)
        borders.insert(0, replace(border, fill=fill))
        first, shape = pad.inputs[0], known(pad.input(0).with_rank(len(order)))
        size = tuple(shape[order[at]] for at in axes)
    absorbed = frozenset(link.key for link in links)
    crops: list[Pairs] = []
    while site.kind == "conv_transpose" and last != sink and len(crops) < LONGEST_ROUTE:
        readers = graph.readers[last]
        is_private = len(readers) == 1 and last not in graph.stored.outputs
        if not is_private or not (crop := _crop(readers[0], last, axes)):
            break
        if sink is not None:
            _check_stored_shape(graph, last)
            _check_stored_shape(graph, readers[0].outputs[0])
        crops.append(crop)
        last = readers[0].outputs[0]
    return Route(
        site,
        first,
        last,
        size,
        _settings(node),
        borders=lambda _: tuple(borders),
        pattern=tuple(borders),
        crop=tuple(summed_pads(pairs) for pairs in zip(*crops, strict=True)),
        absorbed=absorbed,
        is_partial=is_partial or any(reader.op.endswith("SLICE") for reader in graph.readers[last]),
        never_negative=site.kind == "max_pool" and levels.never_negative(graph, data, absorbed),
    )


def _pads_before(window: Node, source: Hashable) -> Iterator[tuple[Node, list[int]]]:
    """Each Pad on the way back, with the order in which its axes reach the window."""
    assert window.site and window.site.window
    tensor, order = window.inputs[0], list(range(len(window.site.window.axes) + 2))
    for _ in range(LONGEST_ROUTE):
        node = window.graph.producers.get(tensor)
        if tensor == source or not node or not node.has_input(0):
            return
        if node.site and node.site.kind == "pad":
            yield node, order
        elif node.op == "TRANSPOSE" and node.input(1).constant is not None:
            turn = [axis % len(order) for axis in node.input(1).integers()]
            if sorted(turn) != sorted(order):
                return
            order = [turn[axis] for axis in order]
        elif node.op not in ("QUANTIZE", "DEQUANTIZE"):
            return
        tensor = node.inputs[0]


def _passes_values_on(node: Node) -> bool:
    """Whether it keeps the bytes' meaning, and runs after its producer and before its readers."""
    graph = node.graph
    if node.input_tensor(0).encoding != node.output_tensor().encoding:
        return False
    producers = (graph.producers.get(tensor) for tensor in node.inputs)
    return all(not producer or producer.index < node.index for producer in producers) and all(
        reader.index > node.index for reader in graph.readers[node.outputs[0]]
    )


def _border(node: Node, axes: range, order: list[int]) -> Border | None:
    try:
        if node.site and _passes_values_on(node):
            return spatial_border(node.site, axes, order)
    except PadtoolError:
        pass
    return None


def _crop(node: Node, tensor: int, axes: range) -> Pairs | None:
    """What a SLICE cuts from each spatial axis, if it leaves batch and channels whole."""
    try:
        if node.op != "SLICE" or node.inputs[0] != tensor or not _passes_values_on(node):
            return None
        operands = known(node.input(0).dims), node.input(1).integers(), node.input(2).integers()
        pairs = []
        for length, begin, size in zip(*operands, strict=True):
            if size != -1 and length is None:
                return None
            pairs.append((begin, 0 if length is None or size == -1 else length - begin - size))
    except RULE_FAILURES:
        return None
    is_whole = pairs[0] == pairs[-1] == (0, 0) and len(pairs) == len(axes) + 2
    return tuple(pairs[1:-1]) if is_whole and min(map(min, pairs)) >= 0 else None


def _check_stored_shape(graph: Graph, tensor: int) -> None:
    """TFLite Micro takes the file's word for it, and so does LiteRT's SLICE."""
    if not graph.is_stored_truly(tensor):
        raise PadtoolError(f"the shape stored for '{graph.stored.tensors[tensor].name}' is wrong")


def _settings(node: Node) -> Hashable:
    operator, options = OPERATORS.get(node.op), node.operator.options
    if not operator or not options:
        return None
    padding_inputs = (0, operator.data)
    return (
        (node.op, node.operator.code.version),
        tuple(tensor for at, tensor in enumerate(node.inputs) if at not in padding_inputs),
        (node.input_tensor(operator.data).encoding, node.output_tensor().encoding),
        tuple(
            options.number(slot, letter, default=-1)
            for slot, letter in enumerate(OPTION_LAYOUTS[operator.options])
            if slot != PADDING_SLOT
        ),
    )
