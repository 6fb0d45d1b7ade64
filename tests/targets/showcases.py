"""For each real target, a model that it gets wrong, and gets right after `rewrite --target`.

pytest collects this file only when it is named.
"""

import numpy as np
import pytest
from support.atrous import Axis, atrous
from support.judges import assert_same
from support.paths import ROOT
from support.real_targets import micro, runners
from support.real_targets.cases import WindowCase, agrees
from support.streaming import check_stream, in_tflite_micro

import padtool

STEM = ROOT / "models" / "stem_same_int8.tflite"


def case(op, auto_pad="NOTSET", *, k=3, s=1, d=1, rank=2, **rest):
    return WindowCase(op, *((number,) * rank for number in (8, k, s, d)), auto_pad, **rest)


def run_rewritten(target, example):
    result = padtool.rewrite(example.model(), target=target)
    assert result.changed and not result.kept
    return getattr(runners, target)(result.model, example.x)


@pytest.mark.parametrize(
    ("target", "example", "complaint"),
    [
        ("onnxruntime", case("Conv", "SAME_UPPER", d=2), "Dilation not supported"),
        ("onnxruntime", case("MaxPool", d=3, pads=((3, 3), (3, 3))), "smaller than kernel"),
        ("opencv", case("ConvTranspose", s=2, pads=((0, 1), (0, 1))), "asymmetric padding"),
        ("onnx2torch", case("Conv", "SAME_UPPER", s=2), "auto_pad is not implemented"),
        ("onnx2torch", case("AveragePool", s=2, pads=((0, 1), (0, 1))), "non symmetrical"),
        ("onnx2torch", case("ConvTranspose", s=2, pads=((0, 1), (0, 1))), "non symmetrical"),
        ("ncnn", case("Conv", "SAME_LOWER", s=2), "cannot load"),
    ],
)
def test_a_refused_model_runs_after_the_rewrite(target, example, complaint):
    with pytest.raises(Exception, match=complaint):
        getattr(runners, target)(example.model(), example.x)
    assert agrees(run_rewritten(target, example), example.expected())


@pytest.mark.parametrize(
    ("target", "example"),
    [
        ("onnxruntime", case("MaxPool", "SAME_UPPER", d=2)),
        ("opencv", case("Conv", "SAME_LOWER", s=2)),
        ("opencv", case("Conv", "SAME_UPPER", d=2)),
        ("opencv", case("Conv", rank=1, pads=((2, 0),))),
        ("opencv", case("MaxPool", rank=1, pads=((2, 0),))),
        ("opencv", case("AveragePool", pads=((1, 1), (1, 1)), count_include_pad=True)),
        ("opencv", case("ConvTranspose", "SAME_UPPER", s=2)),
        ("ncnn", case("MaxPool", "SAME_UPPER", s=2)),
        ("tvm", case("MaxPool", "SAME_LOWER", s=3)),
    ],
)
def test_a_miscomputed_model_is_right_after_the_rewrite(target, example):
    assert not agrees(getattr(runners, target)(example.model(), example.x), example.expected())
    assert agrees(run_rewritten(target, example), example.expected())


@pytest.mark.parametrize(
    "example",
    [
        micro.WindowCase("MAX_POOL_2D", (32, 32), (5, 5), (4, 4)),
        micro.WindowCase("TRANSPOSE_CONV", (15, 15), (3, 3), (2, 2)),
    ],
)
def test_vela_moves_an_operator_from_the_cpu_to_the_npu(example):
    rewritten = padtool.rewrite(example.model(), target="vela").model
    assert micro.left_on_cpu(example.model()) == [example.op]
    assert micro.left_on_cpu(rewritten) == []
    assert_same(micro.litert(rewritten), micro.litert(example.model()))


def test_vela_stops_at_int64_amounts_unless_it_fuses_the_pad():
    alone = micro.PadCase("PAD", (1, 13, 13, 2), ((0, 0), (1, 1), (1, 1), (0, 0)), "int64")
    with pytest.raises(RuntimeError, match="Compilation failed"):
        micro.left_on_cpu(alone.model())
    assert micro.left_on_cpu(micro.pad_then_conv(amounts_type="int64")) == []


def test_vela_stops_at_a_pad_before_a_long_stride_so_the_rewrite_adds_a_concat():
    with pytest.raises(RuntimeError, match="could not run on NPU"):
        micro.left_on_cpu(micro.pad_then_conv(stride=4))
    same = micro.WindowCase("CONV_2D", (13, 13), (3, 3), (4, 4)).model()
    result = padtool.rewrite(same, target="vela")
    assert [change.to for change in result.changed] == ["concat"]
    assert micro.left_on_cpu(result.model) == []


def test_tflite_micro_runs_a_model_once_its_int64_pad_is_folded():
    source = micro.pad_then_conv(amounts_type="int64")
    with pytest.raises(RuntimeError, match="failed to allocate"):
        micro.tflite_micro(source)
    rewritten = padtool.rewrite(source, target="tflite-micro").model
    assert_same(micro.tflite_micro(rewritten), micro.litert(source))


@pytest.mark.parametrize(("dtype", "batch"), [("int8", 1), ("float32", None)])
def test_tflite_micro_is_right_once_a_space_to_batch_is_folded(dtype, batch):
    source = atrous([Axis(8, 3, 2, (2, 2))] * 2, dtype=dtype, batch=batch)
    assert not np.allclose(micro.tflite_micro(source), micro.litert(source))
    rewritten = padtool.rewrite(source, target="tflite-micro").model
    assert_same(micro.tflite_micro(rewritten), micro.litert(source))


def test_folding_gives_tflite_micro_its_arena_back():
    same = STEM.read_bytes()
    explicit = padtool.rewrite(same, to="explicit").model
    folded = padtool.rewrite(explicit, to="folded").model
    assert padtool.check(explicit, "tflite-micro").warnings
    assert micro.arena(folded) == micro.arena(same) < micro.arena(explicit)
    assert_same(micro.tflite_micro(folded), micro.tflite_micro(same))


@pytest.mark.parametrize("seed", [n for n in range(200) if n % 4 in (1, 2) and n % 5 != 4])
def test_tflite_micro_runs_a_streamed_model(seed):
    assert check_stream(seed, in_tflite_micro).startswith(("streamed", "never runs"))
