"""SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND back into a dilation, judged by LiteRT."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.atrous import Axis, atrous
from support.judges import assert_same, noise, run_tflite
from support.outcomes import reasons
from support.stored import operator_names, unused_parts

import padtool

BLOCKED = {"SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"}


@st.composite
def axes(draw):
    length, kernel, block = (
        draw(st.integers(4, 11)),
        draw(st.integers(1, 3)),
        draw(st.integers(1, 3)),
    )
    total = (kernel - 1) * block
    any_pads = st.tuples(st.integers(0, 4), st.integers(0, 4))
    pads = draw(st.sampled_from([(0, 0), (total // 2, total - total // 2), (total, 0)]) | any_pads)
    axis = Axis(length, kernel, block, pads, draw(st.sampled_from([0, 0, 0, 1])))
    assume(axis.output > 0)
    return axis


@given(
    st.lists(axes(), min_size=1, max_size=2),
    st.sampled_from(["CONV_2D", "DEPTHWISE_CONV_2D"]),
    st.sampled_from(["float32", "int8", "uint8"]),
    st.sampled_from([1, 2, None]),
    st.booleans(),
)
def test_the_three_become_one_convolution(geometry, op, dtype, batch, by_reshape):
    original = atrous(geometry, op, dtype, batch, by_reshape=by_reshape)
    result = padtool.rewrite(original, "folded")
    assert not BLOCKED & set(operator_names(result.model))
    assert not unused_parts(result.model)
    feeds = {"x": noise((batch or 3, *(axis.length for axis in geometry), 2), dtype)}
    assert_same(run_tflite(result.model, feeds), run_tflite(original, feeds))
    assert padtool.verify(original, result.model).equal


@pytest.mark.parametrize("pads", [(2, 2), (0, 0)])
def test_same_and_valid_need_no_other_operator(pads):
    result = padtool.rewrite(atrous([Axis(9, 3, 2, pads)] * 2), "folded")
    assert (operator_names(result.model), result.kept) == (["CONV_2D"], [])


def test_a_bias_in_front_of_the_join_is_kept():
    original = atrous([Axis(9, 3, 2, (2, 2))], adds_bias=True)
    result, feeds = padtool.rewrite(original, "folded"), {"x": noise((1, 9, 2))}
    assert not BLOCKED & set(operator_names(result.model))
    assert_same(run_tflite(result.model, feeds), run_tflite(original, feeds))


@pytest.mark.parametrize("options", [{"dtype": "hybrid"}, {"shows_inner": True}])
def test_what_would_change_stays(options):
    original = atrous([Axis(9, 3, 2, (2, 2))] * 2, **options)
    result = padtool.rewrite(original, "folded")
    assert (reasons(result), result.model) == ([("conv", "space_to_batch")], original)
