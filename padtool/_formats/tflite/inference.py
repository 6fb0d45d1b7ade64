"""Output shapes of the TFLite operators that the graph has no operator for."""

from __future__ import annotations

from padtool._analysis.misfits import is_misfit
from padtool._analysis.shapes import broadcast, quotient
from padtool._core.geometry import admits, contradict
from padtool._core.lengths import Dim, Misfit, Shape, known, with_unknowns
from padtool._formats.tflite.file import Operator
from padtool._graph import operators
from padtool._graph.operands import Operands
from padtool._graph.values import INDEX_TYPES, RULE_FAILURES, Value

_SAME_SHAPE = ("DYNAMIC_UPDATE_SLICE", "DENSIFY", "REVERSE_SEQUENCE")
_SIZED_BY_DATA = ("UNIQUE", "WHERE")


def outputs(operator: Operator, x: Operands) -> list[Value]:
    name = operator.code.name
    if (
        not isinstance(x.node.op, operators.Inferred | operators.ListedWindow)
        or name in _SIZED_BY_DATA
    ):
        return []
    try:
        shape = _shape(operator, x)
    except RULE_FAILURES:
        return []
    return _as_stored(x) if shape is None else [Value(shape=shape)]


def is_refused(operator: Operator, x: Operands) -> bool:
    """LiteRT checks the sizes of every operator, in branches too, before it runs any."""
    try:
        _shape(operator, x)
    except Misfit:
        return True
    except RULE_FAILURES:
        return False
    return is_misfit(x)


def _shape(operator: Operator, x: Operands) -> Shape | None:
    name = operator.code.name
    if name == "FULLY_CONNECTED":
        units, depth = x[1].dims
        if operator.accessor("FullyConnectedOptions").KeepNumDims():
            _check_equal(x[0].dims[-1], depth)
            return *x[0].dims[:-1], units
        return quotient(x[0].with_rank(1), (depth,)), units
    if name == "BATCH_MATMUL":
        options, a, b = operator.accessor("BatchMatMulOptions"), x[0].dims, x[1].dims
        rows, columns = a[-1 if options.AdjX() else -2], b[-2 if options.AdjY() else -1]
        _check_equal(a[-2 if options.AdjX() else -1], b[-1 if options.AdjY() else -2])
        return *broadcast(a[:-2], b[:-2]), rows, columns
    if isinstance(x.node.op, operators.Recurrent):
        # The recurrent weights have one column for each output channel.
        return *x[0].dims[:-1], x[2 if name.endswith("RNN") else 6].dims[-1]
    if name == "STRIDED_SLICE":
        raise ValueError("its ends count from its starts")
    return x[0].dims if name in _SAME_SHAPE else None


def _check_equal(a: Dim, b: Dim) -> None:
    if contradict(known([a]), known([b])):
        raise Misfit("the matrices do not fit each other")


def _as_stored(x: Operands) -> list[Value]:
    """With no rule, the file is believed only where it is right about the operator's inputs."""
    inputs = [
        (tensor, value) for tensor, value in zip(x.node.inputs, x.inputs, strict=True) if tensor
    ]
    stored = [tensor.declared_size or () for tensor, _ in inputs]
    for (tensor, value), size in zip(inputs, stored, strict=True):
        may_hold_a_size = tensor.declared_type in INDEX_TYPES and len(size) < 2
        if may_hold_a_size and not tensor.is_stored:
            return []
        if size and not admits(size, known(value.with_rank(len(size)))):
            return []
    sizes = [tensor.declared_size if tensor else None for tensor in x.node.outputs]
    if any(None in size[1:] for size in stored):
        # An output with no open length then shows only that the file's signatures stop here.
        sizes = [size if size and None in size[1:] else None for size in sizes]
    cause = x.cause()
    return [Value(shape=None if s is None else with_unknowns(s, cause), cause=cause) for s in sizes]
