"""Each rule of each built-in target, on a model that breaks it and a near one that does not."""

import subprocess
import sys
from dataclasses import fields, replace
from random import Random

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.atrous import Axis, atrous
from support.judges import noise, run_onnx
from support.onnx_models import conv, model, node, port, resize
from support.paths import ROOT
from support.real_targets import cases, micro, runners, sweep
from support.tflite_models import window_model
from tflite_builder import Model

import padtool
from padtool._core.words import FORMS
from padtool._targets import predicates
from padtool._targets.catalogue import TARGETS
from padtool._targets.records import SiteInfo

UPPER, LOWER = "SAME_UPPER", "SAME_LOWER"


def window(op, auto_pad="NOTSET", *, n=8, k=3, s=1, d=1, pads=None, rank=2, dynamic=False, **rest):
    """Every axis alike. `pads` is one (begin, end) pair."""
    rest |= {key: (rest[key],) * rank for key in ("output_padding", "output_shape") if key in rest}
    numbers = [(number,) * rank for number in (n, k, s, d)]
    case = cases.WindowCase(op, *numbers, auto_pad, pads and (pads,) * rank, opset=19, **rest)
    return case.model(dynamic)


def pad(mode="constant", last=(1, 1), *, batch=0, channels=0, opset=19, **rest):
    pads = ((batch, 0), (channels, 0), (1, 1), last)
    return cases.PadCase((2, 3, 4, 4), pads, mode, opset=opset, **rest).model()


def pad_given(name):
    """A Pad that gets its amounts, its fill or its axes as an input of the model."""
    stored = {"amounts": np.array([0, 0, 1, 1] * 2), "fill": np.float32(0)}
    if name == "axes":
        stored["axes"] = np.arange(4)
    nodes = [node("Pad", ["x", *stored], ["y"])]
    value = stored.pop(name)
    return model(nodes, [1, 1, 4, 4], stored, inputs=[port(name, value.shape, value.dtype)])


def pad_concatenated():
    nodes = [node("Concat", ["half", "half"], ["all"], axis=0), node("Pad", ["x", "all"], ["y"])]
    return model(nodes, [1, 1, 4, 4], {"half": np.array([0, 0, 1, 1])})


def conv_integer(**attributes):
    nodes = [node("ConvInteger", ["x", "w"], ["y"], **attributes)]
    stored = {"w": noise((1, 1, 3, 3), "uint8")}
    return model(nodes, [1, 1, 8, 8], stored, dtype="uint8", out="int32")


def lite(op, n=12, k=3, s=1, **rest):
    return micro.WindowCase(op, (n, n), (k, k), (s, s), **rest).model()


def lite_pad(op="PAD", batch=0, **rest):
    return micro.PadCase(op, (1, 4, 4, 2), ((batch, 0), (1, 1), (1, 1), (0, 0)), **rest).model()


def pad_then(op):
    built = Model()
    graph = built.subgraph()
    inputs = graph.input("x", [1, 4, 4, 1]), graph.constant("amounts", [[0, 0]] * 3 + [[0, 1]])
    padded = graph.operator("PAD", inputs, graph.tensor("padded", [1, 4, 4, 2]))
    graph.output(graph.operator(op, [padded, padded], graph.tensor("y", [1, 4, 4, 2])))
    return built.pack()


def half_pad(fill):
    stored = {"amounts": np.array([0, 0, 1, 1] * 2), "fill": np.float16(fill)}
    return model([node("Pad", ["x", *stored], ["y"])], [1, 1, 4, 4], stored, dtype="float16")


def dilated(dtype="float32", pads=(2, 2), batch=1):
    return atrous([Axis(9, 3, 2, pads)] * 2, dtype=dtype, batch=batch)


def without_kernel_shape(op):
    return model([node(op, ["x", "w"], ["y"])], [1, 1, 8, 8], {"w": noise((1, 1, 3, 3))})


CONV, BACK, MAX, AVERAGE, LP = cases.WINDOWS
# Each entry is a model that breaks the rule, then one that does not.
SHARED = {
    "illegal": (conv([1, 1, 8, 8], auto_pad="SAME"), conv([1, 1, 8, 8])),
    "pool_dilation": (window(MAX, d=2), window(CONV, d=2)),
    "pool_pads_reach_kernel": (window(MAX, d=2, pads=(0, 3)), window(MAX, d=2, pads=(2, 2))),
    "valid_ceil_mode": (
        window(MAX, "VALID", s=2, ceil_mode=True),
        window(MAX, "VALID", n=9, s=2, ceil_mode=True),
    ),
    "auto_pad_with_pads": (
        window(CONV, "VALID", pads=(0, 0)),
        window(MAX, "VALID", pads=(0, 0)),
    ),
    "transpose_auto_pad": (window(BACK, "VALID"), window(BACK)),
    "transpose_asymmetric": (window(BACK, pads=(0, 1)), window(BACK, pads=(1, 1))),
    "transpose_same_short": (window(BACK, UPPER, s=4), window(BACK, UPPER, s=3)),
    "transpose_adds_stride": (
        window(BACK, s=2, d=3, output_padding=2),
        window(BACK, s=2, d=3, output_padding=1),
    ),
    "output_shape_ignored": (window(BACK, output_shape=8), window(BACK, output_shape=10)),
    "output_shape": (window(BACK, output_shape=10), window(BACK)),
    "pad_run_time_amounts": (pad_given("amounts"), pad_concatenated()),
    "pad_run_time_fill": (pad_given("fill"), pad(fill=1.5)),
    "pad_run_time_axes": (pad_given("axes"), pad(with_axes=True)),
    "pad_attributes": (pad(opset=10), pad(opset=11)),
    "transpose_dilation": (window(BACK, d=2), window(CONV, d=2)),
    "old_pad_crops": (pad(last=(1, -1)), pad()),
    "pad_infinite_fill": (pad(fill=-np.inf), pad(fill=1.5)),
    "pad_crops": (pad(last=(1, -1)), pad()),
    "pad_axes": (pad(with_axes=True), pad(fill=0)),
    "pad_wrap": (pad("wrap"), pad("edge")),
    "pad_reflects_twice": (pad("reflect", (0, 4)), pad("reflect", (3, 3))),
    "pad_batch": (pad(batch=1), pad(channels=1)),
    "average_kernel": (lite("AVERAGE_POOL_2D", k=9), lite("AVERAGE_POOL_2D", k=9, same=False)),
    "transpose_output_size": (lite("TRANSPOSE_CONV", 11, s=2), lite("TRANSPOSE_CONV", 12, s=2)),
    "pad_computed_amounts": (lite_pad(computed=True), lite_pad()),
    "pad_int64_amounts": (
        lite_pad(amounts_type="int64"),
        lite_pad("MIRROR_PAD", amounts_type="int64"),
    ),
}
_COUNTS_PADS = window(AVERAGE, count_include_pad=True), window(AVERAGE)
_CEIL_MODE = window(MAX, ceil_mode=True), window(MAX)
_DROPS_LAST = (
    window(MAX, n=6, k=2, s=3, ceil_mode=True),
    window(MAX, n=7, k=2, s=3, ceil_mode=True),
)
OWN = {
    "onnxruntime": {
        "dilated_same_conv": (window(CONV, UPPER, d=2), window(CONV, d=2, pads=(2, 2))),
        "dilated_same_pool": (window(MAX, UPPER, d=2), window(MAX, UPPER, k=1, d=2)),
        "same_negative_total": (window(MAX, UPPER, k=1, s=2), window(CONV, UPPER, k=1, s=2)),
    },
    "coreml": {
        "transpose_same": (window(BACK, UPPER), window(BACK, "VALID")),
        "transpose_unequal_pads": (
            cases.WindowCase(BACK, (8, 8), (3, 3), (1, 1), (1, 1), pads=((1, 1), (0, 0))).model(),
            window(BACK, pads=(1, 1)),
        ),
        "output_padding": (window(BACK, s=2, output_padding=1), window(BACK, output_padding=0)),
        "pad_mode": (pad("reflect", channels=1), pad("reflect")),
        "ceil_mode": (
            window(MAX, pads=(0, 1), ceil_mode=True),
            window(MAX, pads=(1, 1), ceil_mode=True),
        ),
        "neural_network_pad": (pad(), pad(fill=0)),
        "neural_network_ceil_mode": _CEIL_MODE,
    },
    "nnapi": {
        "count_include_pad": _COUNTS_PADS,
        "ceil_mode": _CEIL_MODE,
        "pad_mode": (pad("reflect"), pad()),
        "resize_nearest": (resize("nearest"), resize("nearest", "asymmetric", "floor")),
        "resize_linear": (resize("linear", "pytorch_half_pixel"), resize("linear")),
    },
    "qnn": {
        "pad_reflect_crops": (pad("reflect", (1, -1)), pad("edge", (1, -1))),
        "pad_float16_fill": (half_pad(1.5), half_pad(0)),
        "pool_1d_size": (
            window(MAX, s=2, rank=1, ceil_mode=True),
            window(MAX, n=9, s=2, rank=1, ceil_mode=True),
        ),
        "old_pad_attributes": SHARED["pad_attributes"],
        "old_valid_max_pool": (window(MAX, "VALID"), window(MAX)),
        "old_valid_conv": (window(CONV, "VALID"), window(CONV)),
    },
    "webnn": {"old_count_include_pad": _COUNTS_PADS},
    "tensorrt": {
        "same_with_pads": (window(CONV, UPPER, k=1, pads=(0, 0)), window(CONV, UPPER, k=1)),
        "transpose_auto_pad_alone": (
            window(BACK, UPPER, s=2, output_shape=15),
            window(BACK, UPPER, s=2, output_shape=16),
        ),
        "old_pad_axes": (pad_given("axes"), pad()),
        "old_pad_wrap": (pad("wrap"), pad("edge")),
        "old_pad_fill": (pad(fill=1.5), pad(fill=0)),
        "old_pad_amounts": (pad_concatenated(), pad()),
    },
    "opencv": {
        "same_misread": (window(CONV, LOWER, s=2), window(CONV, LOWER, n=9, s=2)),
        "same_pool_1d": (window(MAX, UPPER, rank=1), window(MAX, UPPER)),
        "end_pad_1d": (window(CONV, pads=(2, 0), rank=1), window(CONV, pads=(2, 0))),
        "dilation_ignored": (window(BACK, d=2), window(BACK, k=1, d=2)),
        "average_divisor": (
            window(AVERAGE, pads=(1, 1), count_include_pad=True),
            window(AVERAGE, count_include_pad=True),
        ),
        "ceil_mode_last_window": _DROPS_LAST,
        "pointwise_pads": (window(CONV, k=1, pads=(0, 1)), window(CONV, k=1, pads=(1, 1))),
        "transpose_same": (window(BACK, UPPER, s=2), window(BACK, UPPER)),
        "output_shape": (window(BACK, UPPER, output_shape=8), window(BACK, output_shape=10)),
        "pad_border": (pad("edge", (5, 0)), pad("edge", (4, 0))),
    },
    "openvino": {
        "ceil_mode_last_window": _DROPS_LAST,
        "average_pads_reach_kernel": (
            window(AVERAGE, n=9, k=1, s=4, pads=(0, 1)),
            window(AVERAGE, pads=(2, 2)),
        ),
        "average_overhang": (
            window(AVERAGE, s=2, ceil_mode=True, count_include_pad=True),
            window(AVERAGE, s=2, ceil_mode=True),
        ),
        "transpose_output_shape": (
            window(BACK, UPPER, s=2, output_shape=16),
            window(BACK, UPPER, s=2, output_shape=15),
        ),
        "pad_infinite_fill": (pad(fill=-np.inf, opset=10), pad(fill=-np.inf)),
    },
    "rknn": {
        "pool_auto_pad": (window(MAX, "VALID"), window(CONV, "VALID")),
        "ceil_mode": _CEIL_MODE,
        "average_divisor": _COUNTS_PADS[::-1],
        "large_pads": (window(MAX, k=9, pads=(8, 0)), window(CONV, k=9, pads=(8, 0))),
        "pad_mode": (pad("reflect", batch=1), pad("reflect")),
        "pad_on_cpu": (pad(), window(CONV, pads=(1, 1))),
    },
    "xnnpack": {
        "pad_operator": (lite_pad("PADV2"), lite_pad()),
        "pad_amounts": (lite_pad(amounts_type="int64"), lite_pad()),
        "pool_stride": (lite("MAX_POOL_2D", s=4), lite("MAX_POOL_2D", s=3)),
        "average_tall_kernel": (lite("AVERAGE_POOL_2D", 5, 7, 2), lite("AVERAGE_POOL_2D", 5, 6, 2)),
        "transpose_same_stride": (
            lite("TRANSPOSE_CONV", k=1, s=2),
            lite("TRANSPOSE_CONV", k=2, s=2),
        ),
    },
    "onnx2torch": {
        "same": (window(CONV, UPPER), window(CONV, "VALID")),
        "average_asymmetric": (window(AVERAGE, pads=(0, 1)), window(MAX, pads=(0, 1))),
        "average_3d_small_input": (
            window(AVERAGE, n=2, pads=(1, 1), rank=3),
            window(AVERAGE, n=2, pads=(1, 1)),
        ),
        "pool_pads_over_half": (window(MAX, pads=(2, 2)), window(MAX, pads=(2, 1))),
        "ceil_mode_last_window": (
            window(MAX, n=6, s=3, pads=(0, 2), ceil_mode=True),
            window(MAX, n=7, s=3, pads=(0, 2), ceil_mode=True),
        ),
        "pad_opset": (pad(opset=18), pad(opset=17)),
        "pad_value_attribute": (pad(fill=1.5, opset=10), pad(fill=1.5, opset=11)),
        "pad_border": (pad("edge", channels=1), pad(channels=1)),
    },
    "onnx2tf": {
        "conv_same_lower": (window(CONV, LOWER), window(MAX, LOWER)),
        "pool_same_lower": (window(MAX, LOWER, s=2), window(MAX, LOWER)),
        "average_divisor": (window(AVERAGE, UPPER, count_include_pad=True), window(AVERAGE, UPPER)),
        "average_1d_small_input": (
            window(AVERAGE, n=2, pads=(1, 1), rank=1),
            window(AVERAGE, n=3, pads=(1, 1), rank=1),
        ),
        "average_uniform_windows": (
            window(AVERAGE, n=2, pads=(1, 1), count_include_pad=True),
            window(AVERAGE, n=2, pads=(1, 1)),
        ),
        "ceil_mode_last_window": (
            window(MAX, n=7, k=2, s=2, pads=(1, 2), ceil_mode=True),
            window(MAX, n=7, k=2, s=2, pads=(1, 1), ceil_mode=True),
        ),
        "conv_dilation_with_stride": (window(CONV, d=2, s=2), window(CONV, d=2)),
        "transpose_same": (window(BACK, UPPER, s=2), window(BACK, UPPER, s=3)),
        "transpose_auto_pad_with_pads": (
            window(BACK, "VALID", pads=(0, 0)),
            window(CONV, "VALID", pads=(0, 0)),
        ),
        "no_kernel_shape": (without_kernel_shape(BACK), without_kernel_shape(CONV)),
    },
    "ncnn": {
        "conv_same": (window(CONV, LOWER), window(CONV, UPPER)),
        "pool_same": (window(MAX, UPPER, s=2), window(MAX, UPPER, n=9, s=2)),
        "average_divisor": (window(AVERAGE, UPPER), window(AVERAGE, pads=(1, 1))),
        "pool_asymmetric": (window(MAX, pads=(1, 0)), window(CONV, pads=(1, 0))),
        "ceil_mode_last_window": _DROPS_LAST,
    },
    "tvm": {
        "same_dynamic": (window(CONV, UPPER, dynamic=True), window(CONV, UPPER)),
        "pool_same": (window(MAX, LOWER, n=9, s=2), window(MAX, LOWER, s=2)),
        "lp_pool_overhang": (window(LP, s=2, ceil_mode=True), window(LP, n=9, s=2, ceil_mode=True)),
        "pad_wrap_crops": (pad("wrap", (1, -1)), pad("wrap")),
    },
    "torch-mlir": {
        "transpose_same_grows": (window(BACK, UPPER, s=4), window(BACK, UPPER, s=3)),
        "output_shape_crops": (window(BACK, output_shape=8), window(BACK, UPPER, output_shape=8)),
        "conv_integer": (conv_integer(pads=[0, 0, 1, 1]), conv_integer(pads=[1, 1, 1, 1])),
        "lp_pool": (window(LP, "VALID"), window(LP)),
    },
    "candle": {
        "auto_pad": (window(CONV, "VALID"), window(CONV)),
        "pool_pads": (window(MAX, pads=(1, 1)), window(MAX, pads=(0, 0))),
        "ceil_mode_ignored": (
            window(MAX, s=2, ceil_mode=True),
            window(MAX, n=9, s=2, ceil_mode=True),
        ),
        "pad_mode": (pad(), pad("reflect")),
    },
    "burn": {
        "same_dynamic": (window(CONV, LOWER, dynamic=True), window(CONV, UPPER, dynamic=True)),
        "asymmetric_3d": (window(CONV, UPPER, s=2, rank=3), window(CONV, UPPER, rank=3)),
        "old_pad_computed": (pad_given("amounts"), pad(with_axes=True)),
        "old_same_dynamic": (window(CONV, UPPER, dynamic=True), window(CONV, UPPER)),
    },
    "caffe": {
        "asymmetric": (window(CONV, UPPER, s=2, dynamic=True), window(CONV, UPPER, dynamic=True)),
        "average_divisor": (
            window(AVERAGE, pads=(1, 1)),
            window(AVERAGE, pads=(1, 1), count_include_pad=True),
        ),
        "output_padding": (window(BACK, s=2, output_padding=1), window(BACK, s=2, output_shape=15)),
        "pad_operator": (pad(), window(CONV, pads=(1, 1))),
        "old_pool_rounding": (window(MAX, s=2), window(MAX, s=2, ceil_mode=True)),
    },
    "tflite-micro": {
        "pad_costs_arena": (micro.pad_then_conv(), lite("CONV_2D")),
        "space_to_batch_fill": (dilated("int8"), dilated("int8", pads=(0, 0))),
        "space_to_batch_shape": (dilated(batch=None), dilated(batch=2)),
        "space_to_batch_type": (dilated("int16"), dilated("int8")),
    },
    "vela": {
        "long_stride": (lite("CONV_2D", k=5, s=4), lite("CONV_2D", k=4, s=4)),
        "long_stride_behind_pad": (micro.pad_then_conv(4), micro.pad_then_conv(3)),
    },
    "edgetpu": {
        "pad_batch": (lite_pad(batch=1), lite_pad()),
        "resize_version": (micro.resize(halfPixelCenters=True), micro.resize()),
        "pad_before_add": (pad_then("ADD"), pad_then("MUL")),
    },
}
ILLEGAL_TFLITE = window_model("CONV_2D", (8, 8), padding=7).pack(), lite("CONV_2D")
RULES = [(target.name, rule.name) for target in TARGETS.values() for rule in target.rules]


def examples(target, rule):
    if rule == "illegal" and "tflite" in TARGETS[target].formats:
        return ILLEGAL_TFLITE
    return OWN.get(target, {}).get(rule) or SHARED[rule]


def broken(source, target):
    checked = padtool.check(source, target)
    return {finding.rule for finding in checked.findings + checked.warnings}


@pytest.mark.parametrize(("target", "rule"), RULES)
def test_a_rule_tells_a_model_that_breaks_it_from_a_near_one(target, rule):
    bad, good = examples(target, rule)
    assert rule in broken(bad, target)
    assert rule not in broken(good, target)


@pytest.mark.parametrize(("target", "rule"), RULES)
def test_a_rule_is_cured_or_says_why_not(target, rule):
    bad = examples(target, rule)[0]
    if rule in {finding.rule for finding in padtool.rewrite(bad, target=target).findings}:
        assert next(each for each in TARGETS[target].rules if each.name == rule).no_cure


@pytest.mark.parametrize(("target", "rule"), RULES)
def test_a_form_is_named_wherever_one_clears_a_rule(target, rule):
    def failures(source):
        return {finding.rule for finding in padtool.check(source, target).findings}

    bad = examples(target, rule)[0]
    checked = padtool.check(bad, target)
    (fix,) = {found.fix for found in checked.findings + checked.warnings if found.rule == rule}
    rewritten = {form: padtool.rewrite(bad, form).model for form in FORMS}
    clearing = [form for form in FORMS if rule not in broken(rewritten[form], target)]
    curing = [form for form in clearing if failures(rewritten[form]) <= failures(bad)]
    assert fix in (curing or [None, *clearing])
    if curing:
        assert rule not in failures(padtool.rewrite(bad, target=target).model)


def every_size(axis):
    first = (axis.extent + 1) * axis.stride
    short = 1, max(axis.extent - sum(axis.pads), 1)
    return [*(n for n in short if axis.span(n).length > 0), *range(first, first + axis.stride)]


@pytest.mark.parametrize("op", cases.WINDOWS)
@pytest.mark.parametrize("auto_pad", ["NOTSET", "VALID", UPPER, LOWER])
def test_the_telling_sizes_break_the_same_rules_as_every_remainder(op, auto_pad, monkeypatch):
    random, rules = Random(0), [rule for target in TARGETS.values() for rule in target.rules]
    for _ in range(12):
        k, s, d = random.choice([1, 3, 20, 45]), random.randint(20, 60), random.choice([1, 1, 3])
        pads = (random.randrange(k + 9), random.randrange(k + 9)) if auto_pad == "NOTSET" else None
        more = {"ceil_mode": random.randint(0, 1)} if "Pool" in op else {}
        source = window(op, auto_pad, n=200, k=k, s=s, d=d, pads=pads, rank=1, dynamic=True, **more)
        (site,) = padtool.inspect(source).sites
        sampled = [rule for rule in rules if rule.broken_by(site)]
        with monkeypatch.context() as patch:
            patch.setattr(predicates, "telling_sizes", every_size)
            assert [rule for rule in rules if rule.broken_by(site)] == sampled, site


def test_a_rewrite_adds_nothing_that_a_users_target_lacks():
    source = window(MAX, n=12, k=2, s=3)
    rule = padtool.Rule("stride", "A stride is at most 2.", lambda s: max(s.strides or [1]) > 2)

    def has_steps(**lacks):
        result = padtool.rewrite(source, target=padtool.Target("own", [rule], **lacks))
        nodes = result.model.graph.node
        return any(n.op_type == "Gather" or (n.op_type == "Slice" and n.input[4:]) for n in nodes)

    assert has_steps()
    assert not has_steps(lacks=["slice_steps", "gather"])
    with pytest.raises(padtool.PadtoolError, match="can lack only slice_steps, gather"):
        padtool.Target("own", [rule], lacks="Conv")


def test_rules_have_distinct_names_and_a_source_and_warnings_say_how_far_they_reach():
    assert len(set(RULES)) == len(RULES)
    for rule in (rule for target in TARGETS.values() for rule in target.rules):
        assert rule.source and rule.sentence.endswith(".")
        assert not rule.warning or "only" in rule.sentence.lower()


@pytest.mark.parametrize("target", TARGETS)
def test_an_ordinary_convolution_passes(target):
    is_onnx = "onnx" in TARGETS[target].formats
    assert not broken(window(CONV, s=2, pads=(1, 1)) if is_onnx else lite("CONV_2D", s=2), target)


@pytest.mark.parametrize("target", TARGETS)
def test_rules_cope_with_whatever_is_unknown(target):
    optional = [field.name for field in fields(SiteInfo) if "None" in str(field.type)]
    pairs = (examples(*rule) for rule in RULES if rule[0] == target)
    for site in (site for pair in pairs for site in padtool.inspect(pair[0]).sites):
        for unknown in (*([name] for name in optional), optional):
            vague = replace(site, **dict.fromkeys(unknown))
            assert {type(rule.broken_by(vague)) for rule in TARGETS[target].rules} == {bool}


def test_opencv_counts_the_pads_of_an_average_that_pytorch_wrote():
    (rule,) = (rule for rule in TARGETS["opencv"].rules if rule.name == "average_divisor")
    for counts_pads in (False, True):
        (site,) = padtool.inspect(window(AVERAGE, pads=(1, 1), count_include_pad=counts_pads)).sites
        assert rule.broken_by(replace(site, traits=("from_pytorch",))) is not counts_pads


def test_no_output_padding_is_added_for_caffe():
    uneven = window(BACK, s=2, pads=(1, 0))
    result = padtool.rewrite(uneven, target="caffe")
    assert result.changed and not result.kept
    assert "output_padding" not in {a.name for n in result.model.graph.node for a in n.attribute}
    feeds = {"x": noise((1, 2, 8, 8))}
    assert np.array_equal(run_onnx(result.model, feeds), run_onnx(uneven, feeds))


def test_an_average_that_counts_its_pads_in_ceil_mode_may_leave_cells_over():
    numbers = (7, 3), (3, 2), (2, 4), (1, 1)
    case = cases.WindowCase(AVERAGE, *numbers, UPPER, ceil_mode=True, count_include_pad=True)
    assert onnxruntime_gets_it_right(case) and not broken(case.model(), "onnxruntime")


def test_a_huge_stride_on_a_dynamic_size_is_judged_without_trying_every_residue():
    assert "same_negative_total" in broken(
        window(CONV, UPPER, s=2**40, dynamic=True), "onnxruntime"
    )


def onnxruntime_gets_it_right(case, **options):
    try:
        return cases.agrees(runners.onnxruntime(case.model(**options), case.x), case.expected())
    except Exception as error:
        if "ONNXRuntimeError" not in str(error):
            raise
        return False


@pytest.mark.parametrize("op", cases.WINDOWS)
@given(seed=st.integers(0, 2**32), opset=st.sampled_from([11, 18, 19]), rank=st.integers(1, 2))
def test_window_rules_agree_with_onnxruntime(op, seed, opset, rank):
    case = cases.random_window(Random(seed), op, opset, rank)
    assume(case.expected() is not None)
    found = broken(case.model(), "onnxruntime")
    if op == AVERAGE and opset == 19 and found == {"same_negative_total"}:
        # A site does not tell its opset, so this rule speaks for the older kernel too.
        case = replace(case, opset=18) if max(case.dilations) == 1 else case
    assert onnxruntime_gets_it_right(case) == (not found)


@given(seed=st.integers(0, 2**32))
def test_pad_rules_agree_with_onnxruntime(seed):
    case = cases.random_pad(Random(seed), opset=19)
    assume(case.expected() is not None)
    assert onnxruntime_gets_it_right(case) == (not broken(case.model(), "onnxruntime"))


@given(seed=st.integers(0, 2**32), op=st.sampled_from([*micro.WINDOWS, *micro.PADS]))
def test_what_passes_for_xnnpack_runs_there_in_one_part(seed, op):
    case = replace(micro.random_case(Random(seed), op), dtype="float32")
    assume(case.model())
    result = padtool.rewrite(case.model(), target="xnnpack")
    assume(not result.findings)
    assert sweep.works("xnnpack", result.model, case)


@pytest.mark.parametrize("op", [CONV, MAX, AVERAGE])
@pytest.mark.parametrize("auto_pad", [UPPER, LOWER])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 2), (1, 4), (1, 5), (2, 2), (2, 3), (3, 2)])
def test_a_dynamic_site_fails_if_onnxruntime_fails_at_some_size(op, auto_pad, kernel, stride):
    sized = [cases.WindowCase(op, (n,), (kernel,), (stride,), (1,), auto_pad) for n in range(3, 13)]
    always_right = all(onnxruntime_gets_it_right(case, dynamic=True) for case in sized)
    assert padtool.check(sized[0].model(dynamic=True), "onnxruntime").ok == always_right


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("indices", [False, True])
def test_only_the_plain_float_max_pool_refuses_one_cell_left_over(dtype, indices):
    outputs = [port("at", [None] * 4, "int64")] if indices else []
    attributes = {"kernel_shape": [1, 1], "strides": [2, 2], "auto_pad": UPPER}
    pool = node("MaxPool", ["x"], ["y", "at"][: 1 + indices], **attributes)
    source = model([pool], [1, 1, 4, 4], dtype=dtype, outputs=outputs)
    x = noise((1, 1, 4, 4), dtype)
    if padtool.check(source, "onnxruntime").ok:
        np.testing.assert_array_equal(run_onnx(source, {"x": x})[0], x[:, :, ::2, ::2])
    else:
        with pytest.raises(Exception, match="non-negative"):
            run_onnx(source, {"x": x})


def test_the_catalogue_needs_neither_numpy_nor_onnx():
    script = "import sys, padtool._targets.catalogue; print({'numpy', 'onnx'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "set()\n"
