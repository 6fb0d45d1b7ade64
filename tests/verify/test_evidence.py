"""Equal needs evidence: the same structure, or runs that could have shown a difference."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from support.judges import noise, run_onnx
from support.onnx_models import model, node, port, weights
from support.onnx_text import parsed

import padtool

SHAPE = [1, 4, 8, 8]
NUMBERS = {
    name: np.float32(value)
    for name, value in {"zero": 0, "six": 6, "far": 1e6, "low": -1e9, "tiny": 1e-5}.items()
}
MASK = {"mask": np.reshape([True, False, False, False], (4, 1, 1))}


def net(body, shape=SHAPE, **keywords):
    return parsed(body, shape, stored=NUMBERS | MASK | keywords.pop("stored", {}), **keywords)


def differ_in_onnxruntime(a, b, x):
    ya, yb = (run_onnx(each, {"x": np.float32(x)})[0] for each in (a, b))
    return not np.allclose(ya, yb, rtol=1e-4, atol=1e-6, equal_nan=True)


PIXELS = np.abs(noise(SHAPE)) * 28 + 1
# A body with a gap, what A and B have there, and an input on which they differ.
SHOWN = {
    "behind a Log": ("l = Log(x) c = Conv(l, k) y = {}", "Sigmoid(c)", "Tanh(c)", PIXELS / 99),
    "above 6": ("c = Conv(x, k) y = {}", "Relu(c)", "Clip(c, zero, six)", PIXELS),
    "beside a mask": ("r = {} y = Where(mask, r, low)", "Relu(x)", "Tanh(x)", PIXELS),
    "under an added mask": (
        "r = {} m = Where(mask, zero, low) y = Add(r, m)",
        *("Relu(x)", "Tanh(x)", PIXELS),
    ),
}
HIDDEN = {
    "a threshold in front": (
        "s = Sub(x, far) r = Relu(s) a = {} y = Add(a, x)",
        *("Sqrt(r)", "Abs(r)", PIXELS * 1e6),
    ),
    "a threshold behind": (
        "a = {} s = Sub(a, far) r = Relu(s) y = Add(r, x)",
        *("Abs(x)", "Neg(x)", PIXELS * 1e6),
    ),
    "a mask that is never set": (
        "g = Greater(x, far) a = {} y = Where(g, a, x)",
        *("Tanh(x)", "Mul(x, x)", PIXELS * 1e6),
    ),
    "NaN on all noise": (
        "s = Sub(x, far) l = Log(s) y = {}",
        *("Abs(l)", "Neg(l)", PIXELS * 1e4 + 2e6),
    ),
    "a bound that is not reached": (
        "s = Mul(x, tiny) y = {}",
        *("Relu(s)", "Clip(s, zero, six)", PIXELS * 1e6),
    ),
    "an offset that drowns it": (
        "a = {} y = Add(a, far)",
        *("Sigmoid(x)", "Tanh(x)", None),
    ),
}


@pytest.mark.parametrize("case", SHOWN.values(), ids=SHOWN)
def test_a_difference_that_signed_noise_hides_is_found(case):
    body, one, other, x = case
    a, b = net(body.format(one)), net(body.format(other))
    assert differ_in_onnxruntime(a, b, x)
    assert padtool.verify(a, b).answer == padtool.verify(b, a).answer == "not_equal"


@pytest.mark.parametrize("case", HIDDEN.values(), ids=HIDDEN)
def test_a_difference_that_no_noise_shows_is_undecided_until_the_input_is_given(case):
    body, one, other, x = case
    a, b = net(body.format(one)), net(body.format(other))
    verdict = padtool.verify(a, b)
    assert (verdict.answer, bool(verdict), verdict.differences) == ("undecided", False, [])
    assert "--input" in verdict.unchecked[0].message
    if x is not None:
        assert differ_in_onnxruntime(a, b, x)
        assert padtool.verify(a, b, inputs={"x": x}).answer == "not_equal"


@pytest.mark.parametrize("body", [case[0] for case in (*SHOWN.values(), *HIDDEN.values())])
def test_the_same_operators_are_equal_whatever_the_runs_give(body):
    body = body.format("Neg(x)")
    assert padtool.verify(net(body), net(body)).equal


def test_two_spellings_are_equal_on_the_input_that_they_need():
    body = "s = Sub(x, far) l = Log(s) {}"
    a, b = net(body.format("y = Add(l, l)")), net(body.format("n = Neg(l) y = Sub(l, n)"))
    assert padtool.verify(a, b).answer == "undecided"
    assert padtool.verify(a, b, inputs={"x": PIXELS * 1e4 + 2e6}).equal
    assert padtool.verify(a, b, inputs={"x": PIXELS * 0}).answer == "undecided"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("l = Log(x) y = Add(l, l)", "l = Log(x) n = Neg(l) y = Sub(l, n)"),
        ("y = Relu(x)", "y = Max(x, zero)"),
        ("y = Softmax<axis=-1>(x)", "s = Add(x, six) y = Softmax<axis=3>(s)"),
        ("r = Relu(x) y = Relu(r)", "y = Relu(x)"),
        ("t = Tanh(x) y = Add(t, x)", "t = Tanh(x) y = Add(x, t)"),
        # On large data these two magnify each other's rounding far past the tolerance.
        (
            "a = Mul(x, six) b = Mul(a, step) y = Sin(b)",
            "a = Mul(x, step) b = Mul(a, six) y = Sin(b)",
        ),
    ],
)
def test_other_spellings_of_one_function_are_equal(a, b):
    assert padtool.verify(net(a), net(b)).equal and padtool.verify(net(b), net(a)).equal


@given(st.integers(3, 30), st.floats(0.05, 0.999), st.booleans())
def test_no_huge_value_inflates_the_tolerance(exponent, share, is_given):
    mask = np.linspace(0, 1, 256).reshape(SHAPE) > share
    stored = {"mask": mask, "low": np.float32(-(10.0**exponent)), "near": np.float32(1.02)}
    a = net("y = Where(mask, x, low)", stored=stored)
    b = net("s = Mul(x, near) y = Where(mask, s, low)", stored=stored)
    assert padtool.verify(a, b, tolerance=1e-3 if is_given else None).answer == "not_equal"


def test_a_row_of_a_table_that_no_run_reads():
    def lookup(name, last):
        table = np.float32([[1, 2], [3, 4], [5, last]])
        built = model([node("Gather", [name, "x"], ["y"])], [40], {name: table}, dtype="int64")
        built.graph.output[0].CopyFrom(port("y", [40, 2]))
        return built

    assert padtool.verify(lookup("p", 6), lookup("q", 6)).equal
    assert padtool.verify(lookup("p", 6), lookup("q", 7)).answer == "undecided"
    assert padtool.verify(lookup("p", 6), lookup("p", 7)).answer == "not_equal"


def test_a_bias_that_two_exporters_fold_in_another_order():
    def biased(small):
        return net("y = Conv(x, k, b)", stored={"b": np.float32([0.3, -0.2, 0.1, small])})

    assert padtool.verify(biased(1e-4), biased(1e-4 + 1.5e-8)).equal
    assert padtool.verify(biased(1e-4), biased(1e-3)).answer == "not_equal"


def around_custom(before="Relu(x)", after="Relu(c)", **attributes):
    built = net(f"r = {before} c = other.Odd(r) y = {after}")
    built.graph.node[1].attribute.extend(
        map(helper.make_attribute, attributes, attributes.values())
    )
    return built


def table(last):
    return numpy_helper.from_array(np.float32([*range(5000), last]))


@pytest.mark.parametrize(
    ("a", "b", "answer"),
    [
        (around_custom(), around_custom(), "equal"),
        (around_custom(), around_custom(before="Max(x, zero)"), "equal"),
        (around_custom(), around_custom(before="Tanh(x)"), "undecided"),
        (around_custom(), around_custom(after="Tanh(c)"), "undecided"),
        (around_custom(gain=1), around_custom(gain=2), "undecided"),
        (around_custom(table=table(1)), around_custom(table=table(1)), "equal"),
        (around_custom(table=table(1)), around_custom(table=table(2)), "undecided"),
    ],
)
def test_around_an_operator_that_cannot_run(a, b, answer):
    # No byte of the two files is to decide it.
    b.doc_string = "B"
    assert padtool.verify(a, b).answer == answer


def test_one_draw_is_not_two():
    body = "p = RandomNormalLike(x) q = RandomNormalLike(x) d = Sub(p, {}) y = Add(x, d)"
    twice, once = net(body.format("q")), net(body.format("p"))
    del once.graph.node[1]
    assert not padtool.verify(twice, once).equal and not padtool.verify(once, twice).equal


def too_large(mode, last="Relu"):
    """A small file whose tensors are too large to run on made-up input."""
    nodes = [
        node("Conv", ["x", "w"], ["c"]),
        node(last, ["c"], ["r"]),
        node("Pad", ["r", "amounts"], ["p"], mode=mode),
        node("Conv", ["p", "v"], ["y"], auto_pad="SAME_UPPER", strides=[3, 3]),
    ]
    stored = {"w": noise([48, 1, 1, 1]), "v": noise([1, 48, 3, 3]), "amounts": [0, 0, 1, 1] * 2}
    return model(nodes, [1, 1, 540, 960], stored)


@pytest.mark.parametrize("form", ["explicit", "concat", "split"])
def test_a_rewrite_that_is_too_large_to_run_is_equal(form):
    result = padtool.rewrite(too_large("reflect"), form)
    verdict = padtool.verify(too_large("reflect"), result.model)
    assert result.changed and verdict.equal and not verdict.outputs


def test_what_is_too_large_to_run_is_undecided_and_no_exact_copy(cli):
    for name, mode in (("a", "reflect"), ("b", "edge")):
        onnx.save(padtool.rewrite(too_large(mode), "concat").model, f"{name}.onnx")
    printed = cli("verify a.onnx b.onnx", 1).stdout
    assert "Undecided" in printed and "--input" in printed and "Equal" not in printed
    report = json.loads(cli("verify a.onnx b.onnx --json", 1).stdout)
    assert (report["answer"], report["equal"], report["differences"]) == ("undecided", False, [])
    assert "cannot show" in cli("rewrite b.onnx --like a.onnx -o c.onnx", 2).stderr
    assert not Path("c.onnx").exists()
    np.savez("x.npz", x=noise([1, 1, 540, 960]))
    assert "Not equal" in cli("verify a.onnx b.onnx --input x.npz", 1).stdout


@pytest.mark.parametrize(("last", "answer"), [("Max(g, zero)", "equal"), ("Abs(g)", "not_equal")])
def test_the_runtime_decides_where_the_executor_lacks_an_operator(last, answer):
    a, b = (net(f"g = Relu(x) y = {each}") for each in ("Relu(g)", last))
    for each in (a, b):
        each.graph.node[0].op_type, each.graph.node[0].domain = "FastGelu", "com.microsoft"
        each.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    verdict = padtool.verify(a, b)
    assert verdict.answer == "undecided" and "--runtime" in verdict.unchecked[0].message
    assert padtool.verify(a, b, runtime=True).answer == answer


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap", "constant"])
@pytest.mark.parametrize("last", ["Relu(c)", "Max(c, zero)"])
def test_a_pad_that_crops_against_its_slices(mode, last):
    body = f'a = Conv<pads=[1, 1]>(x, k1) p = Pad<mode="{mode}">(a, m) c = Conv(p, k1) y = {{}}'
    a, b = (
        net(body.format(each), [1, 4, "t"], stored={"m": [0, 0, -2, 0, 0, 1]})
        for each in ("Relu(c)", last)
    )
    result = padtool.rewrite(b, "concat")
    assert result.changed and padtool.verify(a, result.model).equal


def test_a_model_equals_its_fit_at_the_sizes_that_it_takes(pytestconfig):
    path = pytestconfig.rootpath / "models/unet.onnx"
    fitted = onnx.load_from_string(padtool.fit(path).model)
    assert padtool.verify(path, fitted).equal and padtool.verify(fitted, path).equal
    assert not padtool.rewrite(fitted, like=path).changed
    first = next(each for each in fitted.graph.node if each.op_type == "Conv")
    next(each for each in first.attribute if each.name == "pads").ints[:] = [0, 0, 2, 2]
    assert padtool.verify(path, fitted).differences[0].name == first.name


def test_unrelated_weights_are_no_matter_of_precision():
    def halved(w):
        nodes = [
            node("Cast", ["x"], ["h"], to=onnx.TensorProto.FLOAT16),
            node("Conv", ["h", "w"], ["c"]),
            node("Cast", ["c"], ["y"], to=onnx.TensorProto.FLOAT),
        ]
        return model(nodes, SHAPE, {"w": np.float16(w)})

    w = weights(3, 3, channels=4) / 7
    original = model([node("Conv", ["x", "w"], ["y"])], SHAPE, {"w": w})
    assert padtool.verify(original, halved(w)).suggestions
    assert padtool.verify(original, halved(w[::-1])).suggestions == []


@pytest.mark.parametrize("at", [0.1, 0.2, 0.5, 0.9, 0.97])
def test_a_damaged_compressed_input_is_one_error(cli, at):
    np.savez_compressed("x.npz", image=noise([1, 3, 9, 10]))
    with zipfile.ZipFile("x.npz") as archive:
        size = archive.infolist()[0].compress_size
    content = bytearray(Path("x.npz").read_bytes())
    start = 60 + int(at * (size - 20))
    content[start : start + 8] = b"\xff" * 8
    Path("x.npz").write_bytes(content)
    (line,) = cli("verify stem_dynamic.onnx --input x.npz", 2).stderr.splitlines()
    assert "x.npz is damaged" in line
