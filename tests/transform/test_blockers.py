"""A refusal of `stream` names every blocker in the user's terms, and its advice works."""

import numpy as np
import pytest
from support.onnx_text import parsed
from support.streaming import assert_streams

import padtool

STORED = {
    "k0": np.full((4, 4, 1), 0.2, "float32"),
    "groups": np.array([0, 2, -1]),
    "two": np.float32([1, 2]),
    "k4": np.full((4, 4, 4), 0.1, "float32"),
}
CONV = "a = Conv<pads=[1,1]>(x, k1)"
GATE = "[squeeze] g = GlobalAveragePool(a) h = Conv(g, k0) s = Sigmoid(h) b = Mul(a, s)"
GROUP_NORM = (
    "z = Shape(b) q = Reshape(b, groups) [norm] n = InstanceNormalization(q, two, two) "
    "y = Reshape(n, z)"
)


def built(body, **inputs):
    return parsed(body, (1, 4, "T"), stored=STORED, **inputs)


def refusal(body, **inputs):
    with pytest.raises(padtool.PadtoolError) as error:
        padtool.stream(built(body, **inputs), 4)
    return str(error.value)


def test_each_cause_is_named_once():
    text = refusal(f"{CONV} {GATE} {GROUP_NORM}")
    first, second = text.split("Nor can it stream")
    assert all(words in first for words in ("'squeeze'", "a squeeze-and-excite gate"))
    assert all(words in second for words in ("'norm'", "a GroupNorm"))


@pytest.mark.parametrize(("count", "words"), [(3, "'m0', 'm1' and 'm2'"), (20, "'m2' and 17 more")])
def test_blockers_of_one_cause_are_grouped(count, words):
    layers = (
        f"[m{at}] m{at} = ReduceMean(t{at}, i2) t{at + 1} = Sub(t{at}, m{at})"
        for at in range(count)
    )
    text = refusal(f"t0 = Conv(x, k1) {' '.join(layers)} y = Relu(t{count})")
    assert words in text
    assert "a norm over time" in text
    assert text.count("Means over time rule a stream out") == 1


def test_means_are_blamed_and_not_the_rate_of_an_input():
    body = (
        "p = Conv<strides=[2], pads=[1,1]>(pitch, k4) j = Add(x, p) a = Conv<pads=[1,1]>(j, k1) "
        "m = ReduceMean(a, i2) y = Sub(a, m)"
    )
    text = refusal(body, pitch=(1, 4, "U"))
    assert "Means over time" in text
    assert "rate" not in text


LSTM = 't = Transpose<perm=[2,0,1]>(a) y = LSTM<hidden_size=4, direction="{}">(t, cell4, cell4)'
ADVICE = {
    "with a BatchNorm": (
        "y = InstanceNormalization(a, v4, v4)",
        "y = BatchNormalization(a, v4, v4, v4, v4)",
    ),
    "a norm over the channels alone": (
        "m = ReduceMean(a, i2) y = Sub(a, m)",
        "m = ReduceMean(a, i1) y = Sub(a, m)",
    ),
    "up to the pooling": ("y = GlobalAveragePool(a)", "y = Identity(a)"),
    "a forward layer": (LSTM.format("reverse"), LSTM.format("forward")),
    "Make the noise an input": ("r = RandomNormalLike(a) y = Add(a, r)", "y = Add(a, r)"),
}


@pytest.mark.parametrize("advice", ADVICE)
def test_a_model_that_follows_the_advice_streams(advice):
    before, after = ADVICE[advice]
    assert advice in refusal(f"{CONV} {before}")
    inputs = {"r": (1, 4, "T")} if "noise" in advice else {}
    content = built(f"{CONV} {after}", **inputs).SerializeToString()
    x = np.random.default_rng(0).normal(size=(1, 4, 11)).astype("float32")
    assert_streams(content, padtool.stream(content, 4).model, [dict.fromkeys(["x", *inputs], x)])
