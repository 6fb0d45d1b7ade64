"""The sizes for which a change to a fixed TFLite model says that it holds, judged by LiteRT."""

import random
from itertools import product

import numpy as np
import pytest
from support.judges import interpreter, noise
from support.random_chains import TfliteChain, random_goal
from support.target_names import TFLITE_TARGETS
from support.tflite_models import add_window, window_model
from support.twins import Twin
from tflite_builder import VALID, Model, options

import padtool


def resized(content, shape):
    """The outputs after resize_tensor_input. None if the model fails or leaves no cells."""
    runtime = interpreter(content)
    (port,) = runtime.get_input_details()
    try:
        runtime.resize_tensor_input(port["index"], shape)
        runtime.allocate_tensors()
        runtime.set_tensor(port["index"], noise(shape, port["dtype"]))
        runtime.invoke()
        outputs = [runtime.get_tensor(each["index"]) for each in runtime.get_output_details()]
    except (RuntimeError, ValueError):
        return None
    return [y.tolist() for y in outputs] if all(y.size for y in outputs) else None


def is_promised(result, shape):
    """From the JSON alone."""
    notes = (note for change in result.to_dict()["changed"] for note in change["notes"])
    for held in (each for note in notes for each in note.get("holds_for", [])):
        length, sizes = shape[held["axis"]], held["sizes"]
        if not (
            length % sizes["period"] in sizes["residues"] if sizes else length == held["length"]
        ):
            return False
    return True


def assert_exactly_as_promised(original, result, shapes):
    assert result.changed
    for shape in shapes:
        is_right = resized(result.model, shape) == resized(original, shape)
        assert is_right == is_promised(result, shape), shape


@pytest.mark.parametrize("op", ["CONV_2D", "MAX_POOL_2D"])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (1, 2), (2, 2), (3, 2), (4, 2), (5, 3)])
@pytest.mark.parametrize("size", [8, 9])
def test_one_window_made_explicit_and_folded_back(op, kernel, stride, size):
    same = window_model(op, [size, 7], (kernel, 2), (stride, 1)).pack()
    shapes = [(batch, n, 9, 2) for batch, n in product([1, 2], range(6, 13))]
    explicit = padtool.rewrite(same)
    assert_exactly_as_promised(same, explicit, shapes)
    assert_exactly_as_promised(explicit.model, padtool.rewrite(explicit.model, "folded"), shapes)


def test_the_sizes_are_those_of_the_models_input(tmp_path, cli):
    twin = Twin("tflite", (12, 9)).conv(stride=2).relu().conv(stride=2)
    (tmp_path / "net.tflite").write_bytes(original := twin.content())
    shapes = [(1, *size, 4) for size in product(range(8, 14), repeat=2)]
    assert_exactly_as_promised(original, padtool.rewrite(original), shapes)
    text = " ".join(cli("rewrite net.tflite --dry-run").output.split())
    assert (
        "axis 1 of 'x' (now 12) is divisible by 4 and axis 2 of 'x' (now 9) is 1 modulo 4" in text
    )


def test_a_size_from_shape_counts_as_fixed_and_a_dynamic_one_needs_no_note():
    original = window_model("CONV_2D", [None, None], (4, 4)).pack()
    assert padtool.rewrite(original).changed[0].notes == ()
    shapes = [(1, n, 8, 2) for n in range(6, 12)]
    assert_exactly_as_promised(original, padtool.rewrite(original, shapes="1x8x8x2"), shapes)


def padded(pairs, mirror=False):
    built = Model()
    graph = built.subgraph()
    inputs = [graph.input("x", [1, 8, 8, 2]), graph.constant("amounts", [(0, 0), *pairs, (0, 0)])]
    y = graph.tensor("y", [1, *(8 + sum(pair) for pair in pairs), 2])
    table = options("MirrorPad") if mirror else None
    return built, graph, graph.operator("MIRROR_PAD" if mirror else "PAD", inputs, y, options=table)


@pytest.mark.parametrize(
    ("pairs", "mirror"), [([(1, 2), (0, 0)], False), ([(1, 2)] * 2, False), ([(1, 2)] * 2, True)]
)
def test_slices_and_blocks_have_the_files_size(pairs, mirror):
    built, graph, y = padded(pairs, mirror)
    graph.output(y)
    shapes = [(batch, *size, 2) for batch, *size in product([1, 2], [7, 8, 10], [8, 9])]
    assert_exactly_as_promised(built.pack(), padtool.rewrite(built.pack(), "concat"), shapes)


def test_a_grown_kernel():
    built, graph, y = padded([(2, 2), (1, 1)])
    graph.output(
        add_window(graph, "CONV_2D", y, [1, 3, 4, 2], (5, 3), (3, 2), padding=VALID, name="z")
    )
    result = padtool.rewrite(built.pack(), "folded", grow_kernels=True)
    shapes = [(1, *size, 2) for size in product(range(7, 11), [8, 9])]
    assert_exactly_as_promised(built.pack(), result, shapes)


def test_amounts_that_were_computed_from_the_size():
    """It pads the width up to a multiple of 4."""
    built = Model()
    graph = built.subgraph()
    x = graph.input("x", [1, 6])
    amounts = graph.operator(
        "SHAPE", [x], graph.tensor("shape", [2], "int32"), options=options("Shape", outType=2)
    )
    for op, operand, shape in [
        ("MUL", [0, 3], [2]),
        ("FLOOR_MOD", [4, 4], [2]),
        ("RESHAPE", [2, 1], [2, 1]),
        ("MUL", [0, 1], [2, 2]),
    ]:
        inputs = [amounts, graph.constant(f"{op}_{shape}", operand)]
        table = options("Mul") if op == "MUL" else None
        amounts = graph.operator(
            op, inputs, graph.tensor(f"after_{op}_{shape}", shape, "int32"), options=table
        )
    graph.output(graph.operator("PAD", [x, amounts], graph.tensor("y", [1, 8])))
    result = padtool.rewrite(built.pack(), "constant")
    assert np.shape(resized(built.pack(), (1, 9))) == (1, 1, 12)
    assert_exactly_as_promised(built.pack(), result, [(1, n) for n in range(3, 12)])


@pytest.mark.parametrize("seed", range(40))
def test_a_random_rewrite_is_right_at_each_size_that_it_promises(seed):
    rng = random.Random(seed)
    chain = TfliteChain(rng)
    original, (height, width) = chain.model(), chain.first_size
    # LiteRT writes out of bounds where the input does not suit a stored output_shape.
    if any(site.kind == "conv_transpose" for site in padtool.inspect(original).sites):
        return
    shapes = [(2, height, width, 2)]
    shapes += [(1, height + a, width + b, 2) for n in range(7) for a, b in ((n, 0), (0, n))]
    for goal in [{}, *(random_goal(rng, TFLITE_TARGETS) for _ in range(3))]:
        result = padtool.rewrite(original, **goal)
        for shape in shapes if result.changed else ():
            if is_promised(result, shape) and (expected := resized(original, shape)):
                assert resized(result.model, shape) == expected, (goal, shape)
