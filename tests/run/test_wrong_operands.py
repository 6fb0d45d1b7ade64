"""Operands of a wrong type, rank or number give a result or a PadtoolError, and no traceback."""

from contextlib import suppress

import numpy as np
import pytest
from support import operator_cases, tflite_cases

import padtool


def fullest(cases, kind):
    """Picks the case with the most operands of each kind."""
    return list(
        {kind(case): case for case in sorted(cases, key=lambda c: len(c.operands))}.values()
    )


def wrong_lists(operands, types):
    yield operands[:-1]
    yield [*operands, operands[-1]]
    for at, operand in enumerate(operands):
        if operand is None:
            continue
        x = np.asarray(getattr(operand, "values", operand))
        with np.errstate(all="ignore"):
            others = [x.astype(dtype) for dtype in types if x.dtype.kind in "biuf"]
        for wrong in (None, x[np.newaxis], np.ones((), x.dtype), *others):
            yield [*operands[:at], wrong, *operands[at + 1 :]]


def run(model, feeds):
    with suppress(padtool.PadtoolError):
        padtool.run(model, feeds)


@pytest.mark.parametrize(
    "case", fullest([c for c in operator_cases.CASES if c.operands], lambda c: c.op), ids=str
)
def test_onnx(case):
    for operands in wrong_lists(case.operands, ("bool", "float32", "int64")):
        run(*case._replace(operands=operands).built())


def tflite_kind(case):
    return case.op, isinstance(case.operands[0], tflite_cases.Quantised)


@pytest.mark.parametrize("case", fullest(tflite_cases.CASES, tflite_kind), ids=str)
def test_tflite(case):
    for operands in wrong_lists(case.operands, ("bool", "float32", "int32")):
        # The first array becomes the model's input.
        if any(hasattr(x, "dtype") for x in operands):
            run(*case._replace(operands=operands).built())
