"""Outputs that are joined from boxes, against the whole run in onnxruntime and LiteRT."""

import itertools
import re

import pytest
from support import onnx_field_cases, tflite_field_cases
from support.judges import assert_same, run_onnx, run_tflite
from support.staged_runs import RANDOM_CASES

from padtool._core.notes import Refusal
from padtool._formats import read
from padtool._graph import operators as ops
from padtool._graph.patch import NewNode, Patch
from padtool._io.files import Source, Spliced
from padtool._rewrite.builder import Builder
from padtool._transform.boxes import Boxes

CASES = {
    **{f"onnx: {name}": case for name, case in onnx_field_cases.CASES.items() if not case.twin},
    **{f"tflite: {name}": case for name, case in tflite_field_cases.CASES.items()},
}
LENGTH = 48
NOT_CUT = (
    "(?i)split|unpack|reshape|flatten|space_to_batch|stft|col2im|mask|mean|deviation|scale|last"
)


def in_boxes(content):
    """Computes the output in boxes of one cell at each end, and of odd lengths between."""
    model = read(Source(content, None), {})
    boxes = Boxes(Builder(model))
    ((port, output),) = boxes.view.outputs
    data = {each.tensor for each in model.analysis.graph.inputs}
    nodes = [n for n in boxes.view.behind(data) if model.analysis.values[n.output].data is None]
    whole, parts = boxes.whole(output), []
    axis = whole.index(max(whole, key=len))
    length = len(whole[axis])
    for start, stop in itertools.pairwise(sorted({0, 1, 2, length // 2 | 1, length - 1, length})):
        box = (*whole[:axis], range(start, stop), *whole[axis + 1 :])
        needed, blocks = boxes.needed(nodes, {output: box}), {}
        for node in (each for each in nodes if each.output in needed):
            blocks[node.output] = boxes.emit(node, needed[node.output], blocks)
        parts.append(boxes.crop(blocks[output], box))
    joined = NewNode(ops.Concat(axis), tuple(parts), tuple(map(len, whole)), port)
    return bytes(Spliced(content, model.write(Patch(replaced={port: joined})))[:])


def run(content, case):
    feeds = {"x": case.signal(LENGTH)}
    return run_tflite(content, feeds, case.resolver) if case.axis == 1 else run_onnx(content, feeds)


@pytest.mark.parametrize("name", CASES)
def test_boxes_give_the_whole_output_or_are_refused(name):
    case = CASES[name]
    model = case.model(LENGTH)
    content = model if isinstance(model, bytes) else model.SerializeToString()
    try:
        new = in_boxes(content)
    except Refusal:
        assert case.is_blocked or re.search(NOT_CUT, name)
    else:
        found, wanted = run(new, case), run(content, case)
        if re.search(RANDOM_CASES, name):
            assert [y.shape for y in found] == [y.shape for y in wanted]
        else:
            assert_same(found, wanted, tolerance=1e-4)
