"""Finds the padding in front of a window operator, and the crop behind a transposed one."""

from __future__ import annotations

from collections.abc import Hashable

from padtool._errors import PadtoolError
from padtool._formats.tflite.graph import Graph, Node
from padtool._formats.tflite.schema import OPTION_LAYOUTS, PADDING_SLOT
from padtool._formats.tflite.windows import OPERATORS
from padtool._formats.values import RULE_FAILURES, known
from padtool._geometry import Pair, Pairs
from padtool._sites import Border, Route, spatial_border

_LONGEST_CHAIN = 8


def ends(node: Node) -> tuple[int, int]:
    return node.inputs[OPERATORS[node.op].data if node.op in OPERATORS else 0], node.outputs[0]


def find_route(node: Node, source: Hashable, sink: Hashable) -> Route:
    """As far as it goes, or from `source` to `sink`. Stored shapes between those must be true."""
    site, graph = node.site, node.graph
    assert site and site.window and site.input_size
    axes = range(1, len(site.window.axes) + 1)
    first, last = ends(node)
    links: list[Node] = []
    borders: list[Border] = []
    while site.kind != "conv_transpose" and first != source and len(links) < _LONGEST_CHAIN:
        pad = graph.producers.get(first)
        if not pad or not (border := _border(pad, axes)):
            break
        if source is not None:
            _check_stored_shape(graph, first)
        links.append(pad)
        borders.insert(0, border)
        first = pad.inputs[0]
    crops: list[Pairs] = []
    while site.kind == "conv_transpose" and last != sink and len(crops) < _LONGEST_CHAIN:
        readers = graph.readers[last]
        is_private = len(readers) == 1 and last not in graph.stored.outputs
        if not is_private or not (crop := _crop(readers[0], last, axes)):
            break
        if sink is not None:
            _check_stored_shape(graph, last)
            _check_stored_shape(graph, readers[0].outputs[0])
        crops.append(crop)
        last = readers[0].outputs[0]
    size = known(graph.value(first).with_rank(len(axes) + 2)[1:-1]) if links else site.input_size
    return Route(
        site,
        first,
        last,
        size,
        _settings(node),
        borders=lambda _: tuple(borders),
        pattern=tuple(borders),
        crop=tuple(_summed(pairs) for pairs in zip(*crops, strict=True)),
        absorbed=frozenset(link.key for link in links),
    )


def _summed(pairs: tuple[Pair, ...]) -> Pair:
    return sum(begin for begin, _ in pairs), sum(end for _, end in pairs)


def _passes_values_on(node: Node) -> bool:
    """Whether it keeps the bytes' meaning, and runs after its producer and before its readers."""
    graph = node.graph
    if node.input_tensor(0).encoding != node.output_tensor().encoding:
        return False
    producers = (graph.producers.get(tensor) for tensor in node.inputs)
    return all(not producer or producer.index < node.index for producer in producers) and all(
        reader.index > node.index for reader in graph.readers[node.outputs[0]]
    )


def _border(node: Node, axes: range) -> Border | None:
    try:
        if node.site and node.site.kind == "pad" and _passes_values_on(node):
            return spatial_border(node.site, axes)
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
