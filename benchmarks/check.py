"""Fails unless a contender did its work: `python -m benchmarks.check WORK MODEL OUTPUT`.

WORK is "explicit" or "unchanged". Only the formats' own libraries read the files.
"""

from __future__ import annotations

import filecmp
import sys
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from ai_edge_litert import schema_py_generated as schema

# By kernel and stride, on the even sizes that the benchmark's strided layers meet.
_SAME_PADS = {(1, 1): [0, 0, 0, 0], (3, 1): [1, 1, 1, 1], (3, 2): [0, 0, 1, 1]}


class Conv(NamedTuple):
    is_same: bool
    pads: list[int]
    """Top, left, bottom, right."""
    weights: object


def _onnx_convs(path: Path) -> list[Conv]:
    graph = onnx.load(path, load_external_data=False).graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    convs = []
    for node in (node for node in graph.node if node.op_type == "Conv"):
        given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        is_same = given.get("auto_pad") == b"SAME_UPPER"
        window = given["kernel_shape"][0], given["strides"][0]
        pads = _SAME_PADS[window] if is_same else given.get("pads", [0] * 4)
        w = stored[node.input[1]]
        convs.append(Conv(is_same, pads, (w.raw_data, [e.value for e in w.external_data])))
    return convs


def _tflite_convs(path: Path) -> list[Conv]:
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    graph = model.subgraphs[0]

    def content(tensor: int) -> Any:
        return model.buffers[graph.tensors[tensor].buffer].data

    convs, padded = [], {}
    for operator in graph.operators:
        if model.operatorCodes[operator.opcodeIndex].builtinCode == schema.BuiltinOperator.PAD:
            spatial = content(operator.inputs[1]).view("<i4").reshape(4, 2)[1:3]
            padded[operator.outputs[0]] = spatial.T.ravel().tolist()
            continue
        is_same = operator.builtinOptions.padding == schema.Padding.SAME
        pads = _SAME_PADS[3, 1] if is_same else padded.get(operator.inputs[0], [0] * 4)
        convs.append(Conv(is_same, pads, content(operator.inputs[1]).tobytes()))
    return convs


def main(work: str, model: Path, output: Path) -> None:
    read = _onnx_convs if model.suffix == ".onnx" else _tflite_convs
    expected = [conv._replace(is_same=work == "unchanged") for conv in read(model)]
    if not expected or read(output) != expected:
        sys.exit(f"the convolutions of {output} are not those of {model}, {work}")
    data = model.with_suffix(".data")
    if data.exists() and not filecmp.cmp(data, output.with_name(data.name), shallow=False):
        sys.exit(f"the external data beside {output} differs")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
