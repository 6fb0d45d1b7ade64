"""Runs all node cases of the onnx package through `padtool.run`.

Exits 1 if any is wrong, or if the executor covers an attribute that no case of any kind sets.
"""

import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import padtool
from padtool._run.onnx_coverage import COVERED
from support.judges import run_onnx
from support.operator_cases import CASES

RIGHT, REFUSED, RANDOM, WRONG = "right", "says that it cannot", "random", "wrong"
AS_ONNXRUNTIME = "right by onnxruntime, which the case contradicts"
ROUNDED = "right but for the rounding between its operators"
# It counts taps that are neither input nor padding, against the operator's text.
CONTRADICTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# These expect of a chain of operators, each of which rounds, the digits of a single one.
# They get an absolute tolerance of one step of their type at 1.
CHAINS = re.compile(r"test_(logsoftmax_small_log_probability_.*|attention_4d_causal_fp16)_expanded")
# These record the draws of numpy's generator, so only shapes and types can be compared.
DRAWN = re.compile(r"test_bernoulli|test_training_dropout(?!_zero_ratio)")
# tests/formats/onnx has these: onnxruntime lacks them, or they need more than one comparison.
IN_OTHER_TESTS = re.compile(r"auto_pad|broadcast|is_test|value_string|Sequence|Random|Multinomial")


def _value(stored):
    if isinstance(stored, onnx.TensorProto):
        return onnx.numpy_helper.to_array(stored)
    return stored


def _assert_close(got, wanted, case):
    """With the tolerances of onnx's own backend runner."""
    if wanted is None:
        assert got is None
    elif isinstance(wanted, list):
        assert isinstance(got, list)
        for pair in zip(got, wanted, strict=True):
            _assert_close(*pair, case)
    elif (wanted := np.asarray(wanted)).dtype.kind in "OU":
        np.testing.assert_array_equal(got.astype(str), wanted.astype(str), strict=False)
    else:
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), (got.shape, got.dtype)
        if wanted.dtype.kind in "biu":
            assert DRAWN.match(case.name) or np.array_equal(got, wanted), "other integers"
        elif not DRAWN.match(case.name):
            rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
            atol = np.finfo(wanted.dtype).eps if CHAINS.match(case.name) else case.atol
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, atol)


def judged(case):
    """The verdict, and its reason."""
    for inputs, outputs in case.data_sets:
        names = (port.name for port in case.model.graph.input)
        feeds = dict(zip(names, map(_value, inputs), strict=False))
        expected = run_onnx(case.model, feeds) if case.name == CONTRADICTED else outputs
        try:
            found = padtool.run(case.model, feeds)
            for port, wanted in zip(case.model.graph.output, expected, strict=True):
                _assert_close(found[port.name], _value(wanted), case)
        except padtool.PadtoolError as error:
            return REFUSED, str(error)
        except Exception as error:
            return WRONG, repr(error)
    if case.name == CONTRADICTED:
        return AS_ONNXRUNTIME, ""
    if CHAINS.match(case.name):
        return ROUNDED, ""
    return RANDOM if DRAWN.match(case.name) else RIGHT, ""


def untried(cases):
    """The covered attributes that neither these cases nor those against onnxruntime set."""
    seen = {(case.op, name) for case in CASES for name in case.attributes}
    for node in (node for case in cases for node in case.model.graph.node):
        op = f"{node.domain}.{node.op_type}".lstrip(".")
        seen |= {(op, attribute.name) for attribute in node.attribute}
    left = {(op, name) for op in COVERED for name in COVERED[op]} - seen
    return sorted(pair for pair in left if not IN_OTHER_TESTS.search(" ".join(pair)))


def main():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    counts, passed = Counter(), []
    for case in cases:
        verdict, reason = judged(case)
        counts[verdict] += 1
        if verdict not in (WRONG, REFUSED):
            passed.append(case)
        if reason:
            print(f"{case.name}: {verdict}: {reason[:300]}")
    print(f"\n{len(cases)} cases of onnx {onnx.__version__}")
    for verdict in (RIGHT, ROUNDED, AS_ONNXRUNTIME, RANDOM, REFUSED, WRONG):
        print(f"{counts[verdict]:6} {verdict}")
    for op, name in (missing := untried(passed)):
        print(f"no case sets the attribute {name} of {op}")
    return 1 if counts[WRONG] or missing else 0


if __name__ == "__main__":
    sys.exit(main())
