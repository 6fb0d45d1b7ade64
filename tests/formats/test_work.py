"""The limit on the work of one command, and the reasons that name a limit."""

from pathlib import Path

import numpy as np
import pytest
from support.damage import commands
from support.extreme_models import COSTLY, IMAGE, OPEN, before_conv, in_turn, packed
from support.onnx_models import conv, model, node, weights
from support.tflite_models import window_model

import padtool
from padtool._core import work

LIMIT = "steps of work, padtool's limit"


def steps_of(command):
    with work.counting(0) as counted:
        command()
    return counted.steps


def test_every_command_names_the_limit_and_writes_nothing(monkeypatch, tmp_path):
    content = packed(conv(IMAGE))
    calls = commands(content, content, tmp_path / "page.html", 0)
    calls["to a file"] = lambda: padtool.rewrite(content, output=tmp_path / "out.onnx")
    monkeypatch.setenv(work.FACTOR_VARIABLE, "1e-6")
    for call in calls.values():
        with pytest.raises(padtool.PadtoolError, match=f"more than 20 {LIMIT}"):
            call()
    assert not list(tmp_path.iterdir())


def test_the_limit_inside_a_proof_is_no_failed_proof(monkeypatch, tmp_path):
    content, output = packed(COSTLY["unlike kernels"](3)), tmp_path / "out.onnx"
    # Reading and planning take some thousand steps, and the proof over a million.
    monkeypatch.setenv(work.FACTOR_VARIABLE, "0.01")
    with pytest.raises(padtool.PadtoolError, match=f"^this needs more than .* {LIMIT}"):
        padtool.rewrite(content, output=output)
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv(work.FACTOR_VARIABLE, "1")
    assert len(padtool.rewrite(content, output=output).changed) == 3


@pytest.mark.parametrize(
    ("name", "count", "command"),
    [
        ("unlike kernels", 400, "explicit"),
        ("unlike kernels", 30, "stream"),
        ("unlike strides", 400, "inspect"),
        ("unfolding", 3000, "inspect"),
        ("inputs and outputs", 3000, "field"),
        ("joined inputs", 1000, "fit"),
        ("centred chain", 1000, "stream"),
    ],
)
def test_costly_models_reach_a_fiftieth_of_the_limit(name, count, command, monkeypatch, tmp_path):
    content = packed(COSTLY[name](count))
    monkeypatch.setenv(work.FACTOR_VARIABLE, "0.02")
    with pytest.raises(padtool.PadtoolError, match=LIMIT):
        commands(content, content, tmp_path / "page.html", 0)[command]()


@pytest.mark.parametrize(
    ("name", "count", "form"),
    [
        ("fixed convolutions", 20_000, "explicit"),
        ("run-time pads", 4000, "explicit"),
        ("Pads before max pools", 400, "folded"),
    ],
)
def test_a_fortieth_of_an_ordinary_graph_takes_less_than_its_share(name, count, form):
    content = packed(COSTLY[name](count // 40))
    assert 0 < 40 * steps_of(lambda: padtool.rewrite(content, form)) < 20e6


def test_the_cells_that_a_concat_joins_count_in_the_proof():
    """Without that, one long block takes gigabytes before the limit is reached."""
    built = model([node("Pad", ["x", "p"], ["y"])], [1, 1, 8], {"p": [0, 0, 10**6, 0, 0, 0]})
    assert steps_of(lambda: padtool.rewrite(built, "concat")) > 10**6 // 5


def test_inspect_does_not_follow_each_input_through_the_whole_graph():
    def steps(count):
        built = COSTLY["inputs and outputs"](count)
        return steps_of(lambda: padtool.inspect(built, {"x0": (1, 1, 8, 8)}))

    assert steps(200) < 5 * steps(50)


def test_the_table_of_layers_has_no_column_for_each_of_many_inputs(cli):
    Path("many.onnx").write_bytes(packed(COSTLY["inputs and outputs"](20)))
    text = cli("field many.onnx --html page.html", COLUMNS="1000").stdout
    assert "axis 3 of x19" in text and "x14[3]" in text and "x15[2]" not in text
    assert Path("page.html").read_text().count("The field grows layer by layer") <= 2 * 32


def test_verify_still_compares_the_geometry_when_its_runs_are_over(monkeypatch):
    monkeypatch.setenv(work.FACTOR_VARIABLE, "0.005")
    verdict = padtool.verify(*[COSTLY["large runs"](4)] * 2)
    assert verdict.compared == 1
    assert any(work.FACTOR_VARIABLE in each.message for each in verdict.unchecked)


def test_a_larger_file_may_take_more_and_a_run_is_not_counted(monkeypatch):
    built = conv(IMAGE)
    needed = steps_of(lambda: padtool.inspect(built))
    monkeypatch.setenv(work.FACTOR_VARIABLE, str(needed / 3 / 20e6))
    with pytest.raises(padtool.PadtoolError, match=LIMIT):
        padtool.inspect(built)
    assert padtool.run(built, {"x": np.ones(IMAGE, np.float32)})
    built.doc_string = "." * 4_000_000
    assert padtool.inspect(built).sites


@pytest.mark.parametrize("text", ["many", "0", "-1", "nan"])
def test_a_bad_factor_is_named(text, monkeypatch):
    monkeypatch.setenv(work.FACTOR_VARIABLE, text)
    with pytest.raises(padtool.PadtoolError, match=f"{work.FACTOR_VARIABLE} must be a number"):
        padtool.inspect(conv(IMAGE))


def test_a_lack_of_memory_in_stream_is_an_error(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    built = conv(IMAGE)
    monkeypatch.setattr(np.random, "default_rng", exhausted)
    with pytest.raises(padtool.PadtoolError, match="more memory"):
        padtool.stream(built, 2, axis=2)


def reason_for(name, built):
    return {kept.name: kept.reason for kept in padtool.rewrite(built, "folded").kept}[name]


def test_a_long_pool_in_front_is_the_reason_and_not_the_sign():
    def built(first):
        nodes = [
            node(first, ["x"], ["r"]),
            node("Pad", ["r", "p", "low"], ["a"]),
            node("MaxPool", ["a"], ["b"], kernel_shape=[20_000]),
            node("Pad", ["b", "p"], ["c"]),
            node("MaxPool", ["c"], ["y"], "last", kernel_shape=[3]),
        ]
        return model(nodes, [1, 1, 30_000], {"p": [0, 0, 1] * 2, "low": np.float32(-1)})

    assert "spans more than 16384 cells" in reason_for("last", built("Relu"))
    assert "and the input can be negative" in reason_for("last", built("Neg"))


def test_a_pad_that_lies_too_far_in_front_is_the_reason():
    copies = in_turn(40, lambda x, y: [node("Identity", [x], [y])], "padded")
    built = before_conv([node("Pad", ["x", "p"], ["padded"]), *copies], stored={"p": [0] * 7 + [1]})
    assert "more than 32 operators" in reason_for("conv", built)


def computed_pad(steps, stride):
    nodes = [
        node("Shape", ["x"], ["s"]),
        *in_turn(steps, lambda x, y: [node("Identity", [x], [y])], "s", "size"),
        node("Mod", ["size", "moduli"], ["ends"]),
        node("Concat", ["begins", "ends"], ["p"], axis=0),
        node("Pad", ["x", "p"], ["a"]),
        node("Conv", ["a", "w"], ["y"], "conv", strides=[stride] * 2),
    ]
    return model(nodes, OPEN, {"moduli": [1, 1, 2, 2], "begins": [0] * 4, "w": weights(3, 3)})


@pytest.mark.parametrize(
    ("steps", "stride", "words"), [(300, 2, "more than 256 tensors"), (1, 64, "more than 1024")]
)
def test_a_limit_on_computed_amounts_is_the_reason_and_a_shape_lifts_it(steps, stride, words):
    built = computed_pad(steps, stride)
    assert words in reason_for("conv", built)
    assert padtool.rewrite(built, "folded", {"x": (1, 1, 65, 65)}).changed


def without_outputs():
    built = conv(IMAGE)
    del built.graph.output[:]
    return built


def without_a_type():
    built = conv(IMAGE, pads=[2, 0, 0, 0], strides=[1, 1])
    for each in (*built.graph.input, *built.graph.output):
        each.type.tensor_type.elem_type = 0
    return built


def written_twice():
    built = window_model("CONV_2D", (8, 8), strides=(1, 1))
    main = built.table.subgraphs[0]
    main.operators[0].outputs = main.outputs = main.inputs
    return built.pack()


def with_a_huge_state():
    nodes = [node("Pad", ["x", "p"], ["a"]), node("MaxPool", ["a"], ["y"], kernel_shape=[3, 1])]
    return model(nodes, IMAGE, {"p": [0, 2**31, 0, 0] + [0] * 4})


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (without_outputs, "has no output"),
        (without_a_type, "element type of"),
        (written_twice, "gets a value twice"),
        (with_a_huge_state, "cannot be proved.*the states would have more than"),
    ],
)
def test_stream_names_what_is_wrong(build, words):
    with pytest.raises(padtool.PadtoolError, match=words):
        padtool.stream(build(), 2, axis=2)
