"""A damaged model gets a result or a PadtoolError from every command."""

import contextlib
from collections import Counter

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st
from support.damage import commands, damaged, fixed_models, outcome, whole_model_commands
from support.extreme_models import IMAGE, tflite_before_conv
from support.judges import assert_same, noise, run_onnx, run_tflite
from support.onnx_models import conv, model, node, port, strided_conv, weights
from support.onnx_text import parsed
from support.paths import ROOT
from support.tflite_models import add_window, window_model
from tflite_builder import Model

import padtool

EXAMPLES = sorted((ROOT / "models").glob("stem_*"))


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_damaged_models(first, tmp_path):
    tally = Counter()
    for seed in range(first, first + 20):
        _, sound, content = damaged(seed)
        tally.update(map(outcome, commands(content, sound, tmp_path / "page.html", seed).values()))
    # Damage that the readers always refused would test nothing behind them.
    assert tally["result"] > tally["refusal"]


def test_damaged_models_that_need_sizes_or_data():
    tally = Counter()
    for seed in range(80):
        _, sound, content = damaged(seed)
        calls = whole_model_commands(content, sound, seed)
        tally.update((name, outcome(call)) for name, call in calls.items())
    assert all(tally[name, "result"] for name in calls)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = InstanceNormalization(x, three, three)", "InstanceNormalization"),
        ("p = Pad(x, endless)  y = ReduceMax(p)", "1,048,576 tiles, which is padtool's limit"),
    ],
)
def test_a_run_in_stages_refuses(body, words):
    stored = {"three": np.ones(3, "float32"), "endless": np.array([0] * 7 + [2**49])}
    built = parsed(body, [1, 4, 64, 64], opset=23, stored=stored)
    with pytest.raises(padtool.PadtoolError, match=words):
        padtool.run(built, {"x": noise([1, 4, 64, 64])}, memory="32K")


def test_a_run_in_stages_refuses_a_part_that_has_no_output_of_a_known_size():
    built = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 23]>
        g (float[1,2,64,64] x, int32[2] q) => (float[?,?,?,?] y)
        <float[0] none = {}, float[1,1,1,1] w = {1}> {
            a = DequantizeLinear <output_dtype = 99> (q, none)
            y = Conv(a, w)
        }""")
    feeds = {"x": noise([1, 2, 64, 64]), "q": np.ones(2, "int32")}
    with pytest.raises(padtool.PadtoolError, match="DequantizeLinear"):
        padtool.run(built, feeds, memory="32K")


def test_reshape_refuses_a_resize_with_more_scales_than_axes():
    stored = {"scales": np.float32([1, 1, 2, 2])}
    body = 's = Shape(x)  r = Resize(s, "", scales)  f = Cast <to = 1> (r)  y = Mul(x, f)'
    with pytest.raises(padtool.PadtoolError):
        padtool.reshape(parsed(body, [1, 4, 8, 8], stored=stored), "1x4x16x8")


@pytest.mark.parametrize(
    ("seed", "words"),
    [
        (1390, "cannot stream Sum"),
        (3383, "one zero point for each scale"),
        (3425, "size of its part"),
        (2595, "not a tensor of numbers"),
    ],
)
def test_damage_that_only_stream_and_field_trip_over(seed, words):
    """Operands that do not broadcast, a zero point of -2^31, a Split with too few sizes, uint16."""
    _, sound, content = damaged(seed)
    with pytest.raises(padtool.PadtoolError, match=words):
        commands(content, sound, None, seed)["stream"]()


def test_an_attribute_name_that_is_not_utf8_in_a_function(tmp_path):
    sound = fixed_models()[0]
    content = sound.replace(b"strides", b"stride\xff")
    calls = commands(content, sound, tmp_path / "page.html", 0)
    # Without their names the strides are 1, which no padding repairs.
    assert outcome(calls.pop("like")) == "refusal"
    # Nor do these two follow an axis through a Loop.
    assert outcome(calls.pop("fit")) == outcome(calls.pop("stream")) == "refusal"
    assert set(map(outcome, calls.values())) == {"result"}


def test_a_branch_whose_name_is_not_utf8():
    content = fixed_models()[0].replace(b"then_branch", b"then_branc\xff")
    assert padtool.inspect(content).sites


def test_a_padding_type_from_a_caller_that_is_not_there():
    built = conv([1, 1, 8, 8])
    built.graph.node[0].attribute[0].ref_attr_name = "auto_pad"
    (site,) = padtool.inspect(built).sites
    assert [note.code for note in site.notes] == ["unknown_geometry"]


@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_a_transpose_by_floats_is_not_followed(number):
    def build(main, x):
        order = main.constant("order", [0, 1, 2, number], "float32")
        return main.operator("TRANSPOSE", [x, order], main.tensor("a", [1, 8, 8, 2]))

    content = tflite_before_conv(build).pack()
    assert not padtool.rewrite(content, "folded").changed
    assert padtool.inspect(content).sites[0].input_size == (None, None)


@given(st.sampled_from(EXAMPLES), st.data())
def test_every_truncation_is_refused(path, data):
    content = path.read_bytes()
    # The last three bytes of a flatbuffer may be alignment that nothing reads.
    with pytest.raises(padtool.PadtoolError):
        padtool.inspect(content[: data.draw(st.integers(0, len(content) - 4))])


@given(st.sampled_from(EXAMPLES), st.randoms(use_true_random=False))
def test_damage_gives_a_result_or_a_padtool_error_and_never_a_failed_proof(path, random):
    content = bytearray(path.read_bytes())
    for _ in range(4):
        content[random.randrange(len(content))] = random.choice([0, 1, 2, 127, 128, 255])
    message = ""
    with contextlib.suppress(padtool.PadtoolError):
        padtool.inspect(content)
        try:
            padtool.rewrite(content)
        except padtool.PadtoolError as error:
            message = str(error)
    assert "proof" not in message


def test_a_dynamic_length_in_arithmetic_on_floats():
    nodes = [node("Shape", ["x"], ["s"]), node("Mul", ["factors", "s"], ["z"]), strided_conv("x")]
    built = model(nodes, [1, 1, "h", "w"], {"w": weights(3, 3), "factors": np.ones(4, "float32")})
    assert len(padtool.inspect(built).sites) == 1


@pytest.mark.parametrize(
    ("seed", "command", "words"),
    [
        (8, "fit", "DepthToSpace 'a' cannot run"),
        (8, "stream", "DepthToSpace 'a' cannot run"),
        (163, "fit", "Pad 'n2' cannot run"),
        (1344, "fit", "Conv 'n9' cannot run"),
        (406, "stream", "MaxPool 'n3' has a pad as large as its window"),
        (7233, "stream", "AveragePool 'n1' has a pad as large as its window"),
        (1194, "explicit", "opset 2147483648, which does not exist"),
        (1194, "fit", "opset 2147483648, which does not exist"),
    ],
)
def test_a_proof_that_fails_on_an_invalid_model_names_its_fault(seed, command, words):
    _, sound, content = damaged(seed)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_onnx(content, {"x": noise([n or 8 for n in input_size(content)])})
    with pytest.raises(padtool.PadtoolError, match=f"the model is invalid.*{words}"):
        commands(content, sound, None, seed)[command]()


def input_size(content):
    (port,) = onnx.ModelProto.FromString(content).graph.input
    return [dim.dim_value for dim in port.type.tensor_type.shape.dim]


def test_stream_names_a_fill_of_minus_infinity_that_reaches_the_output():
    def built(fill):
        nodes = [
            node("Pad", ["x", "p", "f"], ["a"]),
            node("MaxPool", ["a"], ["y"], kernel_shape=[2]),
        ]
        return model(nodes, [1, 1, "t"], {"p": [0, 0, 0, 0, 0, 2], "f": np.float32(fill)})

    assert run_onnx(built(-np.inf), {"x": noise((1, 1, 4))})[0].min() < -1e38
    with pytest.raises(padtool.PadtoolError, match=r"Pad 'a'\. Its fill of -inf.*finite fill"):
        padtool.stream(built(-np.inf), 2)
    assert padtool.stream(built(-1e30), 2).states


def test_a_length_is_not_computed_with_a_float():
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Mod", ["shape", "floats"], ["half"]),
        node("Concat", ["half", "half"], ["amounts"], axis=0),
        node("Pad", ["x", "amounts"], ["y"]),
    ]
    (site,) = padtool.inspect(
        model(nodes, [1, 1, 8, 8], {"floats": np.float32([np.inf] * 4)})
    ).sites
    assert site.pads == ((None, None),) * 4


def test_stream_refuses_a_max_pool_of_bools():
    nodes = [node("Less", ["x", "x"], ["a"]), node("MaxPool", ["a"], ["y"], kernel_shape=[3])]
    with pytest.raises(padtool.PadtoolError, match=r"cannot stream MaxPool.*bool"):
        padtool.stream(model(nodes, [1, 1, "t"], out="bool"), 4)


def test_stream_asks_for_constant_bounds_on_the_other_axes():
    nodes = [node("Slice", ["x", "zero", "end"], ["a"]), node("Conv", ["a", "w"], ["y"])]
    stored = {"zero": [0], "w": weights(3)}
    given_end = model(nodes, [2, 1, 8], stored, inputs=[port("end", [1], "int64")])
    with pytest.raises(padtool.PadtoolError, match=r"cannot stream Slice.*Make them constants"):
        padtool.stream(given_end, 4, axis=2)
    assert padtool.stream(model(nodes, [2, 1, 8], stored | {"end": [1]}), 4, axis=2).states


def test_stream_refuses_a_very_long_pad_before_it_builds_masks():
    nodes = [
        node("Pad", ["x", "long"], ["a"]),
        node("Pad", ["a", "short", "one"], ["b"]),
        node("Conv", ["b", "w"], ["y"]),
    ]
    stored = {"long": [0, 0, 1 << 28, 0, 0, 0], "short": [0, 0, 0, 0, 0, 1], "one": np.float32(1)}
    with pytest.raises(padtool.PadtoolError, match="more than 16,777,216 cells of 'a'"):
        padtool.stream(model(nodes, [1, 1, "t"], stored | {"w": weights(3)}), 4)


def test_a_context_past_the_limit_blocks_the_axis():
    far = node("Conv", ["x", "w"], ["y"], "far", pads=[1 << 50, 0], strides=[2])
    (axis,) = padtool.field(model([far], [1, 1, "t"], {"w": weights(3)})).axes
    assert axis.context is None
    assert [each.name for each in axis.blocked_by if "limit" in each.reason] == ["far"]


def test_stream_refuses_a_slice_that_leaves_nothing():
    nodes = [node("Conv", ["x", "w"], ["a"]), node("Slice", ["a", "far", "end", "time"], ["y"])]
    stored = {"w": weights(3), "far": [63], "end": [-1], "time": [2]}
    with pytest.raises(padtool.PadtoolError, match=r"cannot stream Slice.*no cell"):
        padtool.stream(model(nodes, [1, 1, 9], stored), 4, axis=2)


def test_stream_refuses_an_average_with_too_many_divisors():
    pool = window_model("AVERAGE_POOL_2D", [None, 1 << 27], strides=(1, 1)).pack()
    with pytest.raises(padtool.PadtoolError, match="more than 16,777,216 divisors"):
        padtool.stream(pool, 4)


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
        (with_a_huge_state, "cannot be proved.*would have more than 268,435,456"),
    ],
)
def test_stream_names_what_is_wrong(build, words):
    with pytest.raises(padtool.PadtoolError, match=words):
        padtool.stream(build(), 2, axis=2)


def test_a_tensor_that_is_written_twice_runs_whole_or_not_at_all():
    built, size = Model(), [1, 64, 64, 2]
    main = built.subgraph()
    a = add_window(main, "CONV_2D", main.input("x", size), size, (3, 3), (1, 1), name="a")
    main.operator("NEG", [add_window(main, "MAX_POOL_2D", a, size, (3, 3), (1, 1), name="b")], a)
    main.output(add_window(main, "CONV_2D", a, size, (3, 3), (1, 1)))
    content, feeds = built.pack(), {"x": noise(size)}
    found = padtool.run(content, feeds, memory="32M")
    assert_same([found["y"]], run_tflite(content, feeds), tolerance=1e-5)
    with pytest.raises(padtool.PadtoolError, match="'a' gets a value twice"):
        padtool.run(content, feeds, memory="32K")


def test_an_operator_that_overwrites_its_weights_is_a_fault():
    sound, built = (window_model("CONV_2D", (8, 8)) for _ in range(2))
    main = built.table.subgraphs[0]
    main.operators[0].outputs = main.outputs = [main.operators[0].inputs[1]]
    with pytest.raises(Exception, match="both input 1 and output 0"):
        Interpreter(model_content=built.pack()).allocate_tensors()
    assert "its own constant" in padtool.verify(built.pack()).differences[0].message
    assert padtool.verify(sound.pack(), built.pack()).answer == "not_equal"
