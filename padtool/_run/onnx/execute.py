"""Runs an ONNX model: sites on padtool's operators, and the rest on `onnx.reference`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from padtool._analysis.analysis import Analysis
from padtool._analysis.sites import WindowSite
from padtool._core.errors import PadtoolError, Unsupported
from padtool._formats.onnx.content import TENSOR_ATTRIBUTES, Contents
from padtool._formats.onnx.graph import OnnxNode, OnnxTensor, onnx_node
from padtool._formats.onnx.opset_rules import opset_faults
from padtool._formats.onnx.tensors import declared_size
from padtool._graph import operators
from padtool._graph.graph import Node, Tensor, as_text
from padtool._graph.operands import Operands
from padtool._graph.values import Array, Encoding, Value, cells_of
from padtool._run.executor import Arrays, Executor
from padtool._run.onnx import kernels, quantized_kernels, random_kernels, site_kernels
from padtool._run.runs import Port, SiteRun, Trace

_Body = Callable[[Arrays], list[Array]]


class OnnxExecutor(Executor):
    harmless_obstacles = ("runtimes_disagree",)

    def __init__(
        self, model: ModelProto, analysis: Analysis, contents: Contents, size: int
    ) -> None:
        """The model lacks its large tensors, which `contents` reads when they are needed."""
        super().__init__(analysis, analysis.graph.roots[0], size)
        self._contents, self._kernels = contents, kernels.Kernels()
        self._ports = model.graph.input
        self._whole_nodes: dict[OnnxNode, OnnxNode] = {}
        self.inputs = [
            _port(info, tensor, optional=tensor.stored is not None)
            for info, tensor in zip(model.graph.input, self.main.inputs, strict=True)
            if isinstance(tensor, OnnxTensor)
        ]
        self.outputs = list(map(_port, model.graph.output, self.main.outputs))

    def encoding(self, tensor: Tensor) -> Encoding:
        return quantized_kernels.encoding_of(tensor, self.analysis.values)

    def version_faults(self, node: Node, dtype: str) -> list[str]:
        return list(opset_faults(onnx_node(node), dtype))

    def for_runtime(self) -> bytes:
        model = self._contents.whole_model()
        # A runtime's errors name the node.
        for node, proto in zip(self.main.nodes, model.graph.node, strict=True):
            if not proto.name and node in self.analysis.site_of:
                proto.name = node.name
        made = {t.key for t in self.main.tensors.values() if t.producer and not t.is_output}
        for name in sorted(
            {name for pair in self.probes().values() for name in pair if name in made}
        ):
            model.graph.output.add(name=name)
        return bytes(model.SerializeToString())

    def _title(self, node: Node) -> str:
        return onnx_node(node).type.name

    def _main_inputs(self, feeds: Mapping[str, Array], trace: Trace) -> Arrays:
        # Runtimes refuse a damaged tensor even if nothing reads it.
        for unread in self.main.tensors.values():
            if not unread.readers:
                self._stored(unread, trace)
        for info in self._ports:
            if info.type.WhichOneof("value") not in ("tensor_type", None):
                with trace.running("an input", as_text(info.name)):
                    raise Unsupported("inputs that are not tensors")
                return []
        return [
            feeds[tensor.name] if tensor and tensor.name in feeds else self._stored(tensor, trace)
            for tensor in self.main.inputs
        ]

    def _load(self, tensor: Tensor, trace: Trace) -> Array | None:
        assert isinstance(tensor, OnnxTensor)
        if tensor.stored is None and tensor.readers:
            raise PadtoolError(f"nothing produces its input '{tensor.name}'")
        return self._stored(tensor, trace)

    def _stored(self, tensor: Tensor | None, trace: Trace) -> Array | None:
        if isinstance(tensor, OnnxTensor) and isinstance(tensor.stored, TensorProto):
            with trace.running("a stored tensor", tensor.name):
                content = self._contents.array(tensor, tensor.stored)
                trace.budget.work += content.size
                return content
        return None

    def _parameters(self, node: Node, op: operators.Window, operands: Arrays) -> SiteRun:
        return site_kernels.parameters(node.op_name, op, operands)

    def _run_window(self, site: WindowSite, x: Array, operands: Arrays, trace: Trace) -> Arrays:
        return site_kernels.run(site, x, operands, trace)

    def _run_other(
        self, x: Operands, outputs: list[Value], operands: Arrays, trace: Trace
    ) -> Arrays:
        node = onnx_node(x.node)
        if node.type.name == "Constant" and "value" in node.attributes and node.output:
            return [self._contents.array(node.output, node.attributes["value"].t)]
        cells = sum(cells_of(value.size or ()) for value in outputs)
        kernels.admit(node, cells, operands, trace.budget)
        if random_kernels.is_random(node, operands):
            return random_kernels.run(node, operands, trace)
        if node.type.name in quantized_kernels.KERNELS:
            return [quantized_kernels.run(node, operands, trace.budget)]
        return self._kernels.run(self._with_tensors(node), operands)

    def _with_tensors(self, node: OnnxNode) -> OnnxNode:
        """The node with the large tensors in its attributes, which the graph leaves out."""
        names = [name for name, each in node.attributes.items() if each.type in TENSOR_ATTRIBUTES]
        if names and node not in self._whole_nodes:
            attributes = copy(node.attributes)
            attributes.update({name: self._contents.attribute(node, name) for name in names})
            self._whole_nodes[node] = whole = copy(node)
            whole.type = replace(node.type, attributes=attributes)
        return self._whole_nodes.get(node, node)

    def _run_loop(self, node: Node, operands: Arrays, body: _Body, trace: Trace) -> Arrays:
        run = _loop if isinstance(node.op, operators.Loop) else _scan
        return run(onnx_node(node), operands, body, trace)


def _loop(node: OnnxNode, operands: Arrays, body: _Body, trace: Trace) -> Arrays:
    count, condition, *state = operands
    go = np.array(True) if condition is None else condition
    rows: list[list[Array]] = []
    # The body gets its round as a vector if it declares one.
    counter = node.subgraphs[0].inputs[0]
    shape = [1] * len(counter.declared_size or ()) if counter else []
    while (count is None or len(rows) < count.item()) and go.item():
        trace.budget.iterate()
        go, *results = body([np.full(shape, len(rows), np.int64), go, *state])
        state[:] = results[: len(state)]
        rows.append(results[len(state) :])
    if not rows and len(node.outputs) > len(state):
        raise Unsupported("the outputs of a Loop that never runs")
    return [*state, *map(np.stack, zip(*rows, strict=True))]


def _scan(node: OnnxNode, operands: Arrays, body: _Body, trace: Trace) -> Arrays:
    given = node.attributes
    first = len(operands) - given.integer("num_scan_inputs")

    def setting(name: str, at: int) -> int:
        return (given.integers(f"scan_{name}") or [0] * (at + 1))[at]

    if not {
        *given.integers("scan_input_directions"),
        *given.integers("scan_output_directions"),
    } <= {0, 1}:
        raise PadtoolError("the directions of a Scan must be 0 or 1")
    state, rows = operands[:first], []
    scanned = [
        np.moveaxis(np.asarray(x), setting("input_axes", at), 0)[
            :: 1 - 2 * setting("input_directions", at)
        ]
        for at, x in enumerate(operands[first:])
    ]
    for frames in zip(*scanned, strict=True):
        trace.budget.iterate()
        results = body([*state, *map(np.asarray, frames)])
        state = results[:first]
        rows.append(results[first:])
    if not rows and len(node.outputs) > first:
        raise Unsupported("the outputs of a Scan that never runs")
    stacked = (
        np.stack(column[:: 1 - 2 * setting("output_directions", at)], setting("output_axes", at))
        for at, column in enumerate(zip(*rows, strict=True))
    )
    return [*state, *stacked]


def _port(info: ValueInfoProto, tensor: Tensor | None, optional: bool = False) -> Port:
    code = info.type.tensor_type.elem_type
    is_known = code in helper.get_all_tensor_dtypes() and code != TensorProto.STRING
    dtype = helper.tensor_dtype_to_np_dtype(code) if is_known else None
    return Port(as_text(info.name), tensor, declared_size(info.type), dtype, optional=optional)
