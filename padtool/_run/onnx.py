"""Runs an ONNX model: sites on `padtool.ops`, and most other operators on `onnx.reference`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper
from onnx.reference import ReferenceEvaluator

from padtool import ops
from padtool._analysis.sites import WindowSite
from padtool._core.errors import PadtoolError, Unknown, Unsupported
from padtool._core.geometry import PadDim, Window
from padtool._formats.model import Model
from padtool._formats.onnx.content import TENSOR_ATTRIBUTES
from padtool._formats.onnx.faults import opset_faults
from padtool._formats.onnx.graph import OnnxNode, OnnxTensor, onnx_node
from padtool._formats.onnx.model import OnnxModel
from padtool._formats.onnx.tensors import NUMPY_TYPES, declared_size
from padtool._graph import operators
from padtool._graph.graph import Node, Tensor, as_text
from padtool._graph.values import Array, Encoding, Operands, Value, Values, cells_of
from padtool._run import onnx_kernels
from padtool._run.executor import Arrays, Body, Executor, Given, cells_in, window_keywords
from padtool._run.onnx_coverage import CORRECTIONS, check_covered, output_types
from padtool._run.onnx_kernels import OUTPUT_SCALES
from padtool._run.trace import CELL_READ, FAILURES, PYTHON_STEP, Cost, Port, SiteRun, Trace

# onnx.reference has these only from a later opset on, in which they mean the same.
_LEAST_OPSETS = {"Constant": 12, "QuantizeLinear": 19, "DequantizeLinear": 19}
# Most nodes between convolutions. An evaluator takes longer to call than these take to run.
_PLAIN: dict[str, tuple[int, Callable[..., Array]]] = {
    "Add": (2, np.add),
    "Clip": (3, np.clip),
    "Mul": (2, np.multiply),
    "Relu": (1, lambda x: np.maximum(x, 0)),
}
_HALF_PRECISION = NUMPY_TYPES[TensorProto.FLOAT16], NUMPY_TYPES[TensorProto.BFLOAT16]
# The reference runs these cell by cell in Python.
_CELL_BY_CELL = (
    *("Col2Im", "DeformConv", "MaxUnpool"),
    *("NonMaxSuppression", "RoiAlign", "ScatterElements"),
)
_NO_ZERO_POINT = np.zeros((), np.uint8)


class OnnxExecutor(Executor):
    harmless_obstacles = ("runtimes_disagree",)

    def __init__(self, model: Model) -> None:
        assert isinstance(model, OnnxModel)
        size = len(model.data) + sum(model.data_files.values())
        super().__init__(model, model.analysis.graph.roots[0], size)
        graph, self._contents = model.proto.graph, model.contents
        self._ports = graph.input
        self.inputs = [
            _port(info, tensor, optional=tensor.stored is not None)
            for info, tensor in zip(graph.input, self.main.inputs, strict=True)
            if isinstance(tensor, OnnxTensor)
        ]
        self.outputs = list(map(_port, graph.output, self.main.outputs))
        # Nodes of one form share these, which cost more to work out than most nodes to run.
        self._output_types: dict[Hashable, list[np.dtype[np.generic] | None]] = {}
        self._covered_sites: set[Hashable] = set()
        self._evaluators: dict[Hashable, ReferenceEvaluator] = {}

    def encoding(self, tensor: Tensor) -> Encoding:
        """Asks the operators that make or read it, since an ONNX tensor has no scale."""
        source, values = tensor, self.analysis.values
        while (maker := source.producer) and _copies_cells(maker) and maker.data:
            source = maker.data
        if maker and maker.op_name in OUTPUT_SCALES:
            return _encoding_at(maker, OUTPUT_SCALES[maker.op_name], values)
        while tensor.readers:
            reader = tensor.readers[0]
            if reader.op_name.startswith(("DequantizeLinear", "QLinear", "QGemm")):
                return _encoding_at(reader, reader.inputs.index(tensor) + 1, values)
            if not _copies_cells(reader) or not reader.output:
                break
            tensor = reader.output
        return Encoding()

    def version_faults(self, node: Node, dtype: str) -> list[str]:
        return list(opset_faults(onnx_node(node), dtype))

    def for_runtime(self) -> bytes:
        model = self._contents.whole_model()
        # A runtime's errors name the node.
        for node, proto in zip(self.main.nodes, model.graph.node, strict=True):
            if not proto.name and node in self.analysis.site_of:
                proto.name = node.name
        made = {t.key for t in self.main.tensors.values() if t.producer and not t.is_output}
        probes = {name for pair in self.probes().values() for name in pair}
        for name in sorted(probes & made):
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
            try:
                return self._contents.array(tensor, tensor.stored)
            except FAILURES as error:
                trace.note_failure("a stored tensor", tensor.name, error)
        return None

    def _parameters(self, node: Node, op: operators.WindowOp, given: Given) -> SiteRun:
        if not op.weights or op.weights.at not in given:
            return SiteRun()
        onnx_kernels.check_numbers(given)
        w = given[op.weights.at]
        if node.op_name == "ConvInteger":
            return SiteRun(_centred(w, given.get(3)))
        if node.op_name != "QLinearConv":
            return SiteRun(w, given.get(2))
        x_scale, w_scale, bias = given[1], given[4], given.get(8)
        weights = _centred(w, given.get(5)) * _by_channel(w_scale, w)
        return SiteRun(weights, None if bias is None else bias * (x_scale * w_scale).ravel())

    def _run_window(self, site: WindowSite, window: Window, given: Given, trace: Trace) -> Arrays:
        node = onnx_node(site.node)
        if node.type not in self._covered_sites:
            check_covered(node, is_site=True)
            self._covered_sites.add(node.type)
        onnx_kernels.check_numbers(given)
        dtype = given[0].dtype
        # Half precision is computed in float32 and rounded once, so that no sum overflows.
        if dtype.kind == "V" or dtype == np.float16:
            given[0] = given[0].astype(np.float32)
        y, *more = (_conv if site.layer.op.weights else _pool)(site, window, given)
        y = trace.record_output(node.key, y, lambda: _output_encoding(node, given))
        if node.op_name == "FusedConv":
            y = onnx_kernels.fused_activation(node, y + given[3] if 3 in given else y)
        return [y.astype(dtype, copy=False) if y.dtype.kind == "f" else y, *more]

    def _run_other(self, x: Operands, outputs: list[Value], given: Given, trace: Trace) -> Arrays:
        node = onnx_node(x.node)
        name = node.type.name
        if name == "Constant" and "value" in node.attributes and node.output:
            return [self._contents.array(node.output, node.attributes["value"].t)]
        if (form := _form(node, given)) not in self._output_types:
            check_covered(node)
            self._output_types[form] = output_types(node, given)
        if name in _CELL_BY_CELL:
            cells = sum(cells_of(value.size or ()) for value in outputs)
            trace.cost.admit(multiply_adds=PYTHON_STEP * max(cells, cells_in([*given.values()])))
        elif isinstance(node.op, operators.Resize):
            # The analysis cannot tell the size that every scale gives.
            trace.cost.admit(onnx_kernels.resized_cells(node, given))
        elif name in ("Erf", "Gelu"):
            # The reference calls Python for each cell.
            trace.cost.admit(multiply_adds=PYTHON_STEP // 16 * cells_in([*given.values()]))
        elif name == "LRN":
            taps = max(node.attributes.integer("size"), 0)
            trace.cost.admit(multiply_adds=CELL_READ * taps * given[0].size)
        elif onnx_kernels.is_random(node, given):
            return onnx_kernels.random(node, given, trace)
        elif name in onnx_kernels.QUANTIZED:
            return [onnx_kernels.quantized(node, given, trace.cost)]
        dtypes = self._output_types[form]
        if dtypes and all(dtype is not None and dtype in _HALF_PRECISION for dtype in dtypes):
            halves = {at: x for at, x in given.items() if x.dtype in _HALF_PRECISION}
            given.update({at: x.astype(np.float32) for at, x in halves.items()})
        return [
            np.asarray(y, dtype) if isinstance(y, np.ndarray | np.generic) else y
            for dtype, y in zip(dtypes, self._standard(node, given), strict=False)
        ]

    def _standard(self, node: OnnxNode, given: Given) -> Arrays:
        name = node.type.name
        if name in CORRECTIONS and (outputs := CORRECTIONS[name](node, given)):
            return outputs
        if name in _PLAIN and not node.attributes:
            count, function = _PLAIN[name]
            if [x.dtype for x in given.values()] == [np.float32] * count:
                return [function(*given.values())]
        if (form := _form(node, given)) not in self._evaluators:
            self._evaluators[form] = self._evaluator(node, given)
        feeds = {f"in{at}": x for at, x in given.items()}
        try:
            found = iter(self._evaluators[form].run(None, feeds))
        except NotImplementedError as error:
            raise Unsupported(f"this form of {name} ({error})") from None
        except MemoryError:
            raise
        # The reference raises all manner of things on operands that do not fit.
        except Exception as error:
            raise Unknown from error.__cause__ or error
        return [next(found) if tensor else None for tensor in node.outputs]

    def _evaluator(self, node: OnnxNode, given: Given) -> ReferenceEvaluator:
        proto = node.type.standalone(node)
        count = max(given, default=-1) + 1
        proto.input[:] = [f"in{at}" if at in given else "" for at in range(count)]
        for attribute in proto.attribute:
            # The graph leaves large tensors out.
            if attribute.type in TENSOR_ATTRIBUTES:
                name = attribute.name
                attribute.CopyFrom(self._contents.attribute(node, name))
                attribute.name = name
        # The reference takes its defaults from the newest opset.
        if node.type.name == "RoiAlign" and node.opset < 16:
            mode = helper.make_attribute("coordinate_transformation_mode", "output_half_pixel")
            proto.attribute.append(mode)
        ports = [
            helper.make_tensor_value_info(f"in{at}", helper.np_dtype_to_tensor_dtype(x.dtype), None)
            if isinstance(x, np.ndarray)
            else helper.make_empty_tensor_value_info(f"in{at}")
            for at, x in given.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
        opsets = {**node.graph.opsets, "": max(node.opset, _LEAST_OPSETS.get(node.type.name, 1))}
        try:
            return ReferenceEvaluator(helper.make_graph([proto], "node", ports, results), opsets)
        except RuntimeError:
            raise Unsupported from None
        except Exception as error:
            raise Unknown from error

    def resized_part(self, node: Node, operands: Arrays, part: Sequence[slice]) -> Array:
        return onnx_kernels.resize(onnx_node(node), Given.of(operands), part)[0]

    def _run_loop(self, node: Node, operands: Arrays, body: Body, cost: Cost) -> Arrays:
        run = _loop if isinstance(node.op, operators.Loop) else _scan
        return run(onnx_node(node), operands, body, cost)


def _form(node: OnnxNode, given: Given) -> Hashable:
    """Gives a key that is equal on nodes which compute the same from the same types."""
    has_tensors = any(each.type in TENSOR_ATTRIBUTES for each in node.attributes.values())
    types = tuple((at, getattr(x, "dtype", "")) for at, x in given.items())
    return node if has_tensors else node.type, types, len(node.inputs), *map(bool, node.outputs)


def _port(info: ValueInfoProto, tensor: Tensor | None, optional: bool = False) -> Port:
    code = info.type.tensor_type.elem_type
    dtype = None if code == TensorProto.STRING else NUMPY_TYPES.get(code)
    return Port(as_text(info.name), tensor, declared_size(info.type), dtype, optional=optional)


def _conv(site: WindowSite, resolved: Window, given: Given) -> list[Array]:
    x, window = given[0], window_keywords(resolved)
    window["groups"] = onnx_node(site.node).attributes.integer("group", 1)
    if site.op_name == "ConvInteger":
        x_zero, w_zero = (given.get(at, _NO_ZERO_POINT) for at in (2, 3))
        sums = ops.conv_integer(x, given[1], x_zero_point=x_zero, w_zero_point=w_zero, **window)
        return [sums.astype(np.int32)]
    if site.op_name == "QLinearConv":
        y = ops.quantized_conv(
            x,
            given[3],
            given.get(8),
            scales=(given[1], given[4], given[6]),
            zero_points=(given[2], given[5], given[7]),
            dtype=given[7].dtype,
            **window,
        )
        return [y]
    w = given[1].astype(x.dtype, copy=False)
    bias = given[2].astype(x.dtype, copy=False) if 2 in given else None
    function = ops.conv_transpose if site.kind == "conv_transpose" else ops.conv
    return [function(x, w, bias, **window)]


def _pool(site: WindowSite, resolved: Window, given: Given) -> list[Array]:
    node, x = onnx_node(site.node), given[0]
    kernel, window = resolved.kernel, window_keywords(resolved)
    if site.spelling == "valid":
        window.pop("ceil_mode", None)
    if site.kind == "lp_pool":
        p = node.attributes.get("p")
        return [ops.lp_pool(x, kernel, p=helper.get_attribute_value(p) if p else 2, **window)]
    if site.kind == "average_pool":
        average = partial(ops.average_pool)
        if site.layer.op.zero_point:
            zero_points = given.get(2, _NO_ZERO_POINT), given.get(4, _NO_ZERO_POINT)
            scales = given[1], given[3]
            # onnxruntime's own pool also counts what `ceil_mode` adds behind the end pad.
            if window.pop("ceil_mode", None):
                pads = [(a.span(n).begin, a.reach(n)) for a, n in resolved.over(x.shape[2:])]
                window["padding"] = PadDim.from_pairs(pads)
            average = partial(ops.quantized_average_pool, scales=scales, zero_points=zero_points)
        return [average(x, kernel, count_include_pad=site.layer.op.counts_pads, **window)]
    if not any(node.outputs[1:]):
        return [ops.max_pool(x, kernel, **window)]
    y, indices = ops.max_pool(x, kernel, return_indices=True, **window)
    if node.attributes.integer("storage_order"):
        image, channel, *cell = np.unravel_index(np.maximum(indices, 0), x.shape)
        indices = np.ravel_multi_index((image, channel, *cell[::-1]), x.shape[:2] + x.shape[:1:-1])
    return [y, indices]


def _by_channel(numbers: Array, w: Array) -> Array:
    return numbers.reshape(-1, *[1] * (w.ndim - 1))


def _centred(w: Array, zero_point: Array | None) -> Array:
    return w.astype(np.float32) - (0 if zero_point is None else _by_channel(zero_point, w))


def _output_encoding(node: Node, given: Given) -> Encoding:
    if (at := OUTPUT_SCALES.get(node.op_name)) is None:
        return Encoding()
    return Encoding(given[at].item(), given.get(at + 1, _NO_ZERO_POINT).item())


def _copies_cells(node: Node) -> bool:
    if isinstance(node.op, operators.WindowOp):
        return node.op.kind == "max_pool"
    return isinstance(node.op, operators.Rearrange | operators.Pad | operators.Resize)


def _encoding_at(node: Node, at: int, values: Values) -> Encoding:
    scale = values[node.input(at)].constant
    zero_point = values[node.input(at + 1)].constant if node.input(at + 1) else np.zeros(())
    if scale is None or zero_point is None or not scale.size == zero_point.size == 1:
        return Encoding()
    return Encoding(float(scale.item()), int(zero_point.item()))


def _loop(node: OnnxNode, operands: Arrays, body: Body, cost: Cost) -> Arrays:
    count, condition, *state = operands
    go = np.array(True) if condition is None else condition
    rows: list[list[Array]] = []
    # The body gets its round as a vector if it declares one.
    counter = node.subgraphs[0].inputs[0]
    shape = [1] * len(counter.declared_size or ()) if counter else []
    while (count is None or len(rows) < np.asarray(count, int).item()) and np.asarray(go).item():
        go, *results = body([np.full(shape, len(rows), np.int64), go, *state])
        state[:] = results[: len(state)]
        rows.append(results[len(state) :])
    if not rows and len(node.outputs) > len(state):
        raise Unsupported("the outputs of a Loop that never runs")
    cost.admit(cells_in(rows))
    return [*state, *map(np.stack, zip(*rows, strict=True))]


def _scan(node: OnnxNode, operands: Arrays, body: Body, cost: Cost) -> Arrays:
    options = node.attributes
    first = len(operands) - options.integer("num_scan_inputs")

    def layout(side: str, at: int) -> tuple[int, int]:
        """Gives the axis along which a scanned input or output goes, and its step."""
        lists = (options.integers(f"scan_{side}_{what}") for what in ("axes", "directions"))
        axis, direction = (numbers[at] if numbers else 0 for numbers in lists)
        if direction not in (0, 1):
            raise PadtoolError("the directions of a Scan must be 0 or 1")
        return axis, -1 if direction else 1

    state, scanned, rows = operands[:first], [], []
    for at, x in enumerate(operands[first:]):
        axis, step = layout("input", at)
        scanned.append(np.moveaxis(np.asarray(x), axis, 0)[::step])
    for frames in zip(*scanned, strict=True):
        results = body([*state, *map(np.asarray, frames)])
        state = results[:first]
        rows.append(results[first:])
    if not rows and len(node.outputs) > first:
        raise Unsupported("the outputs of a Scan that never runs")
    cost.admit(cells_in(rows))
    outputs = list(state)
    for at, column in enumerate(zip(*rows, strict=True)):
        axis, step = layout("output", at)
        outputs.append(np.stack(column[::step], axis))
    return outputs
