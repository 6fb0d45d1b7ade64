"""The operators that are not sites, from `onnx.reference`."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import cache
from typing import cast

import numpy as np
from onnx import TensorProto, helper
from onnx.defs import OpSchema
from onnx.reference import ReferenceEvaluator

from padtool._core.errors import Unsupported
from padtool._formats.onnx.graph import OnnxNode
from padtool._graph.values import Array
from padtool._run.budget import PYTHON_STEP, Budget, cells_in, count_work
from padtool._run.executor import Arrays
from padtool._run.onnx import coverage
from padtool._run.onnx.corrections import CORRECTIONS

Kernel = Callable[[Arrays], Arrays]
# onnx.reference has these only from a later opset on, in which they mean the same.
_LEAST_OPSETS = {"Constant": 12, "QuantizeLinear": 19, "DequantizeLinear": 19}
# Most nodes between convolutions. An evaluator takes longer to call than these take to run.
_PLAIN: dict[str, tuple[int, Callable[..., Array]]] = {
    "Add": (2, np.add),
    "Clip": (3, np.clip),
    "Mul": (2, np.multiply),
    "Relu": (1, lambda x: np.maximum(x, 0)),
}
_HALF_PRECISION = np.dtype("float16"), helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
_PRODUCTS = ("Einsum", "Gemm", "MatMul", "MatMulInteger", "QLinearMatMul")
# The reference runs these cell by cell in Python.
_CELL_BY_CELL = ("Col2Im", "DeformConv", "MaxUnpool", "RoiAlign", "ScatterElements")
# Other slow ones, with the cells that they get through in one step of the command's work.
_CELLS_PER_STEP = {"DFT": 4, "Erf": 8, "GatherND": 1, "Gelu": 8, "Resize": 16, "ScatterND": 1}
_CELLS_PER_STEP |= {"Det": 16, "GridSample": 4, "TopK": 16, "Unique": 8}


def admit(node: OnnxNode, cells: int, operands: Arrays, budget: Budget) -> None:
    """Refuses what is not covered, and charges what takes far longer than its `cells` of output."""
    coverage.check(node)
    if node.type.name in _PRODUCTS:
        budget.admit_product(cells, operands)
    elif node.type.name in _CELL_BY_CELL:
        budget.spend(cells * (PYTHON_STEP // 16))
    elif node.type.name in _CELLS_PER_STEP:
        largest = max([cells, *map(cells_in, operands)])
        count_work(largest // _CELLS_PER_STEP[node.type.name])
    elif node.type.name in ("GRU", "LSTM", "RNN"):
        count_work(_recurrent_steps(operands))
    elif node.type.name == "LRN":
        budget.spend(cells * max(node.attributes.integer("size"), 0))
    elif node.type.name == "NonMaxSuppression":
        budget.spend(cells_in(operands[1]) * PYTHON_STEP)


def _recurrent_steps(operands: Arrays) -> int:
    """The kernel goes through the sequence in Python."""
    *sequence, _ = getattr(operands[0], "shape", None) or (1,)
    return max(sequence, default=1) * 40 + math.prod(sequence) * cells_in([*operands[1:3]]) // 4096


class Kernels:
    """Nodes that are alike share one evaluator, which costs more to build than to run."""

    def __init__(self) -> None:
        self._by_form: dict[Hashable, Kernel] = {}

    def run(self, node: OnnxNode, operands: Arrays) -> Arrays:
        """Half precision is computed in float32 and rounded once, so that no sum overflows."""
        inputs, outputs = _type_variables(node.type.schema, len(operands), len(node.outputs))
        types: dict[str, np.dtype[np.generic]] = {}
        for variable, x in zip(inputs, operands, strict=True):
            if not isinstance(x, np.ndarray) or x.dtype.kind in "OSU":
                continue
            if types.setdefault(variable, x.dtype) != x.dtype:
                raise TypeError(f"it mixes {types[variable]} with {x.dtype}")
        if all(each in types and types[each] in _HALF_PRECISION for each in outputs):
            operands = [
                x.astype(np.float32) if x is not None and x.dtype in _HALF_PRECISION else x
                for x in operands
            ]
        return [
            np.asarray(y, types.get(variable)) if isinstance(y, np.ndarray | np.generic) else y
            for variable, y in zip(outputs, self._run(node, list(operands)), strict=False)
        ]

    def _run(self, node: OnnxNode, operands: list[Array | None]) -> Arrays:
        name = node.type.name
        # A correction reads only the inputs that its node is given.
        if name in CORRECTIONS and (
            outputs := CORRECTIONS[name](node, cast("list[Array]", operands))
        ):
            return outputs
        if name in _PLAIN and _are_floats(operands, _PLAIN[name][0]) and not node.attributes:
            return [_PLAIN[name][1](*operands)]
        form = (
            node.type,
            tuple(x if x is None else getattr(x, "dtype", "") for x in operands),
            tuple(map(bool, node.outputs)),
        )
        if form not in self._by_form:
            self._by_form[form] = _standard(node, operands)
        return self._by_form[form](operands)


@cache
def _type_variables(schema: OpSchema, *counts: int) -> list[list[str]]:
    """For each input, and for each output. Those with the same variable have the same type."""
    return [
        [ports[min(at, len(ports) - 1)].type_str for at in range(count)]
        for ports, count in zip((schema.inputs, schema.outputs), counts, strict=True)
    ]


def _are_floats(operands: Arrays, count: int) -> bool:
    return len(operands) == count and all(getattr(x, "dtype", "") == np.float32 for x in operands)


def _standard(node: OnnxNode, operands: Arrays) -> Kernel:
    proto = node.type.standalone(node)
    proto.input[:] = ["" if x is None else f"in{at}" for at, x in enumerate(operands)]
    # The reference takes its defaults from the newest opset.
    if node.type.name == "RoiAlign" and node.opset < 16:
        proto.attribute.append(
            helper.make_attribute("coordinate_transformation_mode", "output_half_pixel")
        )
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        if isinstance(x, np.ndarray)
        else helper.make_empty_tensor_value_info(name)
        for name, x in zip(proto.input, operands, strict=True)
        if name
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    opsets = {**node.graph.opsets, "": max(node.opset, _LEAST_OPSETS.get(node.type.name, 1))}
    try:
        evaluator = ReferenceEvaluator(helper.make_graph([proto], "node", ports, results), opsets)
    except (NotImplementedError, RuntimeError):
        raise Unsupported from None

    def kernel(given: Arrays) -> Arrays:
        feeds = {name: x for name, x in zip(proto.input, given, strict=True) if name}
        try:
            found = iter(evaluator.run(None, feeds))
        except NotImplementedError as error:
            raise Unsupported(f"this form of {node.type.name} ({error})") from None
        return [next(found) if name else None for name in proto.output]

    return kernel
