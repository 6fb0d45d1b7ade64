"""The executor computes an ONNX operator as onnxruntime does, or says that it cannot."""

import numpy as np
import pytest
from onnx import TensorProto
from support.judges import assert_same, run_onnx
from support.onnx_text import parsed
from support.operator_cases import CASES, ONE, C, Case, M, N, X, Y, assert_agrees, f, i

import padtool


@pytest.mark.parametrize("op", sorted({case.op for case in CASES}))
def test_an_operator_agrees_with_onnxruntime(op):
    for case in (case for case in CASES if case.op == op):
        try:
            assert_agrees(case)
        except AssertionError as error:
            raise AssertionError(str(case)) from error


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_a_recurrent_layer_with_the_batch_first(op):
    """onnxruntime lacks this layout, so it runs the other one."""
    case = [case for case in CASES if case.op == op][-1]
    y, *states = run_onnx(*case.built())
    operands = [x.swapaxes(0, 1) if at in (0, 5, 6) else x for at, x in enumerate(case.operands)]
    assert_agrees(
        case._replace(operands=operands, attributes=case.attributes | {"layout": 1}),
        [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)],
    )


LARGE = np.full((1, 4, 30, 30), 300, np.float16)


@pytest.mark.parametrize(
    "case",
    [
        Case("LRN", 13, [LARGE], {"size": 3}),
        Case("ReduceL2", 13, [LARGE], {}),
        Case("ReduceLogSum", 13, [LARGE], {}),
        Case("ReduceSum", 11, [LARGE.reshape(-1, 2) / 300 * 3], {"axes": [0]}),
        Case("CumSum", 14, [np.ones(5000, np.float16), np.int64(0)], {}),
        Case("Mean", 13, [LARGE * 200, LARGE * 200], {}),
        Case("MeanVarianceNormalization", 13, [(X * 300).astype("float16")], {}),
        Case("Softmax", 13, [np.zeros(70000, np.float16)], {}),
        Case("Gemm", 13, [LARGE[0, 0], LARGE[0, 0]], {"alpha": 0.001}),
        Case("Conv", 13, [LARGE, LARGE[:, :, :1, :1] / 4, np.float16([-60000])], {}),
    ],
    ids=str,
)
def test_half_precision_neither_overflows_nor_stalls_inside_an_operator(case):
    (wide,) = run_onnx(
        *case._replace(
            operands=[x.astype("float32") if x.dtype == "float16" else x for x in case.operands]
        ).built()
    )
    assert_agrees(case, [wide.astype("float16")])


WEIGHTS = [f(5, 1, 2), f(1, 3, 2), f(1, 3, 3)]


@pytest.mark.parametrize(
    "case",
    [
        Case("Add", 13, [X, M], {}),
        Case("BatchNormalization", 15, [X, C, C, C, f(1)], {}),
        Case("Clip", 13, [X, Y], {}),
        Case("Concat", 13, [X, N], {"axis": 0}),
        Case("DepthToSpace", 13, [X], {"blocksize": 2, "mode": "RCD"}),
        Case("Div", 14, [N, 0 * M], {}),
        Case("Flatten", 13, [X], {"axis": 5}),
        Case("Gather", 13, [X, i(2)], {}),
        Case("Gemm", 13, [X, f(6, 2)], {}),
        Case("Gemm", 13, [f(1, 6), f(6, 2), f(3, 2)], {}),
        Case("GridSample", 20, [X, f(1, 3, 3, 2)], {}),
        Case("InstanceNormalization", 13, [X, f(1), f(1)], {}),
        Case("LayerNormalization", 17, [Y, X], {}),
        Case("MatMul", 13, [X, ONE], {}),
        Case("Mod", 13, [N, 0 * M], {}),
        Case("PRelu", 16, [X, C], {}),
        Case("Pad", 19, [Y, i(0, -7, 0, 0)], {}),
        Case("Pad", 19, [Y, i(0, -6, 0, 1)], {"mode": "edge"}),
        Case("QuantizeLinear", 13, [f(2, 1), C], {}),
        Case("RNN", 14, [*WEIGHTS, None, np.int32([6])], {"hidden_size": 3}),
        Case("RNN", 14, [*WEIGHTS, None, None, f(1, 1, 1)], {"hidden_size": 3}),
        Case("RNN", 14, WEIGHTS, {"hidden_size": 3, "direction": "bidirectional"}),
        Case("ReduceMean", 18, [X], {"axes": [1]}),
        Case("Relu", 14, [X], {"alpha": 0.1}),
        Case("Reshape", 14, [X, i(2, -2)], {}),
        Case("Resize", 13, [Y, None, np.float32([1, -1])], {}),
        Case("Resize", 13, [Y, None, np.float32([2])], {}),
        Case("ReverseSequence", 13, [X, i(3, 1, 1, 1)], {}),
        Case("STFT", 17, [f(1, 9, 1), np.int64(2), f(1), np.int64(4)], {}),
        Case("ScatterND", 16, [Y, i([1]), f(1, 1)], {}),
        Case("Slice", 13, [Y, i(0, 1), i(2, 3), i(0, 0)], {}),
        Case("Slice", 13, [Y, i(0, 1), i(2)], {}),
        Case("Softmax", 11, [Y], {"axis": 3}),
        Case("Split", 13, [Y, i(2, 2)], {}, 2),
        Case("Split", 13, [Y], {}, 2),
        Case("Split", 18, [Y], {"num_outputs": 4}, 4),
        Case("Tile", 13, [Y, i(2)], {}),
        Case("TopK", 11, [Y, i(7)], {}, 2),
        Case("Trilu", 14, [C], {}),
    ],
    ids=str,
)
def test_what_fails_in_onnxruntime_gives_no_numbers(case):
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_onnx(*case.built())
    with pytest.raises(padtool.PadtoolError):
        padtool.run(*case.built())


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("CastLike", 24, [X, X], {"round_mode": "down"}), "attribute round_mode of CastLike"),
        (Case("Cast", 13, [X], {"to": TensorProto.STRING}), "Cast to or from text"),
        (Case("LpNormalization", 13, [X], {"p": 3}), "LpNormalization with p = 3"),
        (Case("RNN", 14, WEIGHTS, {"activations": ["Gelu"]}), "activation Gelu of RNN"),
        (Case("RNN", 14, WEIGHTS, {"activations": ["Affine"]}), "without its parameters"),
        (Case("BatchNormalization", 9, [X, C, C, C, C], {}, 5), "training mode"),
        (Case("Dropout", 10, [X], {}, 2), "mask of Dropout"),
        (Case("MaxPool", 13, [X], {"kernel_shape": [1, 1], "p": 2}), "attribute p of MaxPool"),
        (Case("Relu", 99, [X], {}), "Relu in opset 99"),
        (Case("Relu", 13, [X, X], {}), "so many inputs"),
    ],
    ids=str,
)
def test_what_is_not_covered_is_named(case, words):
    with pytest.raises(padtool.PadtoolError, match=f"lacks .*{words}"):
        padtool.run(*case.built())


def test_a_slope_before_opset_7_lies_along_the_channels():
    x, slope = -np.ones((1, 2, 1, 2), np.float32), np.float32([2, 3])
    assert_agrees(Case("PRelu", 6, [x, slope], {}), [np.float32([[[[-2, -2]], [[-3, -3]]]])])


@pytest.mark.parametrize("at", [0, 2, -1])
def test_sequences(at):
    body = """parts = SplitToSequence<axis=1, keepdims=1>(x) more = SequenceInsert(parts, z, at)
        none = SequenceEmpty<dtype=1>() one = SequenceInsert(none, x)
        a = ConcatFromSequence<axis=1, new_axis=1>(more) b = ConcatFromSequence<axis=0>(one)"""
    built = parsed(body, [3, 2], outputs="a b", stored={"at": np.int64(at), "z": f(3, 1)})
    feeds = {"x": f(3, 2)}
    assert_same(list(padtool.run(built, feeds).values()), run_onnx(built, feeds))


@pytest.mark.parametrize(
    ("op", "operands", "old"),
    [
        *((op, [X, Y], {"broadcast": 1}) for op in ("Add", "Div", "Greater", "Less", "Mul", "Sub")),
        *((op, [X > 0, Y > 0], {"broadcast": 1}) for op in ("And", "Equal", "Or", "Xor")),
        ("Gemm", [Y, f(6, 4), C], {"broadcast": 1}),
        ("BatchNormalization", [X, C, C, C, C**2], {"is_test": 1}),
    ],
)
def test_opset_6_gives_what_onnxruntime_gives_for_opset_7(op, operands, old):
    assert_agrees(Case(op, 6, operands, old), run_onnx(*Case(op, 7, operands, {}).built()))


def test_texts():
    for attributes in ({"value_string": "a"}, {"value_strings": ["a", "b"]}):
        built = Case("Constant", 13, [], attributes).built()
        assert padtool.run(*built)["y0"].tolist() == run_onnx(*built)[0].tolist()


NORMAL, UNIFORM = {"mean": 5.0, "scale": 2.0, "dtype": 11}, {"low": 3.0, "high": 7.0, "dtype": 11}
MANY = np.zeros(9000, np.float32)


@pytest.mark.parametrize(
    "case",
    [
        Case("RandomNormal", 13, [], NORMAL | {"shape": [9000]}),
        Case("RandomNormalLike", 13, [MANY], NORMAL),
        Case("RandomUniform", 13, [], UNIFORM | {"shape": [9000]}),
        Case("RandomUniformLike", 13, [MANY], UNIFORM),
        Case("Multinomial", 13, [np.float32([[0, 1, 2]])], {"sample_size": 9000, "dtype": 7}),
    ],
    ids=str,
)
def test_random_operators_draw_from_the_same_distribution(case):
    one, other = (case._replace(attributes=case.attributes | {"seed": n}) for n in (1.0, 2.0))
    (expected,), actual = run_onnx(*one.built()), padtool.run(*one.built())["y0"]
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.allclose([actual.mean(), actual.std()], [expected.mean(), expected.std()], rtol=0.05)
    assert not np.array_equal(actual, padtool.run(*other.built())["y0"])
