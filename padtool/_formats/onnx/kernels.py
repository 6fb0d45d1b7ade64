"""The operators that are not sites, from `onnx.reference`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from padtool._formats.onnx.corrections import CORRECTIONS
from padtool._formats.onnx.scope import Node
from padtool._runs import Unsupported

Kernel = Callable[[Sequence[Any]], Sequence[Any]]
# onnx.reference has these only from a later opset on, in which they mean the same.
_LEAST_OPSETS = {"QuantizeLinear": 19, "DequantizeLinear": 19}


def kernel_for(node: Node, operands: Sequence[Any]) -> Kernel:
    standard = partial(_standard, node)
    if node.op not in CORRECTIONS:
        return standard(operands)
    correction = CORRECTIONS[node.op]
    return lambda given: correction(node, list(given)) or standard(given)(given)


def _standard(node: Node, operands: Sequence[Any]) -> Kernel:
    proto = node.standalone()
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        if isinstance(x, np.ndarray)
        else helper.make_empty_tensor_value_info(name)
        for name, x in zip(proto.input, operands, strict=True)
        if name
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    opsets = {**node.scope.opsets, "": max(node.scope.opset, _LEAST_OPSETS.get(node.op, 1))}
    try:
        evaluator = ReferenceEvaluator(helper.make_graph([proto], "node", ports, results), opsets)
    except (NotImplementedError, RuntimeError):
        raise Unsupported from None

    def kernel(given: Sequence[Any]) -> list[Any]:
        feeds = {name: x for name, x in zip(proto.input, given, strict=True) if name}
        try:
            found = iter(evaluator.run(None, feeds))
        except NotImplementedError as error:
            raise Unsupported(f"this form of {node.op} ({error})") from None
        return [next(found) if name else None for name in proto.output]

    return kernel
