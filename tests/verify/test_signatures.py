"""verify on TFLite files: every signature counts, and so does every option."""

import numpy as np
import pytest
from support.judges import interpreter, noise
from support.tflite_models import add_window
from tflite_builder import Model, options

import padtool

SHAPE = [1, 8, 8, 2]


def signed(order=("first", "second"), last="RELU", names=("y", "z"), custom=None):
    """Two signatures, each with two outputs. Only the second takes the arguments."""
    built = Model()
    for at, key in enumerate(order):
        is_second = key == "second"
        graph = built.subgraph(key)
        x = data = graph.input("x", SHAPE)
        if is_second and custom is not None:
            data = graph.operator("Odd", [x], graph.tensor("odd", SHAPE), options=custom)
        y = add_window(graph, "CONV_2D", data, [1, 4, 4, 2], (3, 3), (2, 2), name="y")
        z = graph.operator(last if is_second else "TANH", [y], graph.tensor("z", [1, 4, 4, 2]))
        graph.output(y, z)
        outputs = dict(zip(names if is_second else "yz", (y, z), strict=True))
        built.signature(key, {"x": x}, outputs, at)
    return built.pack()


def second_results(content):
    return interpreter(content).get_signature_runner("second")(x=noise(SHAPE))


@pytest.mark.parametrize("change", [{"last": "RELU6"}, {"last": "ABS"}, {"names": ("z", "y")}])
def test_a_change_in_the_second_signature(change):
    a, b = signed(), signed(**change)
    assert not np.array_equal(second_results(a)["z"], second_results(b)["z"])
    verdict = padtool.verify(a, b)
    assert verdict.answer == "not_equal" and verdict.differences[-1].name.startswith("second/")


def test_the_order_of_the_subgraphs_does_not_count():
    assert padtool.verify(signed(), signed(order=("second", "first"))).equal


def test_a_signature_that_one_model_lacks():
    for pair, label in (((signed(), signed(["first"])), "A"), ((signed(["first"]), signed()), "B")):
        first = padtool.verify(*pair).differences[0]
        assert (first.name, first.message) == ("second", f"this signature is only in {label}")


def test_one_model_runs_each_signature():
    assert any("signature second" in text for text in padtool.verify(signed()).checked)


def test_a_rewrite_behind_a_custom_operator_is_equal_and_its_options_count():
    result = padtool.rewrite(signed(custom=b"one"))
    assert len(result.changed) == 2 and padtool.verify(signed(custom=b"one"), result.model).equal
    assert padtool.verify(signed(custom=b"two"), result.model).answer == "undecided"


@pytest.mark.parametrize(
    ("name", "tables"),
    [
        ("LEAKY_RELU", [options("LeakyRelu", alpha=alpha) for alpha in (0.1, 0.2)]),
        ("SOFTMAX", [options("Softmax", beta=beta) for beta in (1.0, 2.0)]),
        ("SQUEEZE", [options("Squeeze", squeezeDims=axes) for axes in ([0], [-4])]),
    ],
)
def test_options_count_where_nothing_runs(name, tables):
    def behind_custom(table, description):
        built = Model()
        built.table.description, graph = description, built.subgraph()
        odd = graph.operator(
            "Odd", [graph.input("x", SHAPE)], graph.tensor("o", SHAPE), options=b""
        )
        graph.output(graph.operator(name, [odd], graph.tensor("y", SHAPE), options=table))
        return built.pack()

    assert padtool.verify(behind_custom(tables[0], "A"), behind_custom(tables[0], "B")).equal
    assert not padtool.verify(*map(behind_custom, tables, "AB")).equal


def test_what_is_stored_for_the_next_run_counts():
    def remembering(name, description=""):
        built = Model()
        built.table.description, graph = description, built.subgraph()
        x, handle = graph.input("x", SHAPE), graph.tensor("handle", [], "int32")
        graph.operator("VAR_HANDLE", [], handle, options=options("VarHandle", sharedName="v"))
        kept = graph.operator(name, [x], graph.tensor("kept", SHAPE))
        graph.operator("ASSIGN_VARIABLE", [handle, kept], 0)
        graph.table.operators[-1].outputs = []
        graph.output(graph.operator("NEG", [x], graph.tensor("y", SHAPE)))
        return built.pack()

    assert padtool.verify(remembering("TANH"), remembering("TANH", "B")).equal
    assert not padtool.verify(remembering("TANH"), remembering("ABS")).equal
