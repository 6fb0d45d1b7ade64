"""`stream --front`: the two parts, run one after the other, give what the original gives."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import judges
from support.onnx_text import parsed
from support.streaming import by_name, streamed
from tflite_builder import SAME, Model, options

import padtool
from padtool._transform.stream_front import _Parts

SIGNAL = 1, 4, "T"
NORM = "n = InstanceNormalization(x, v4, v4)"
STORED = {
    "table": np.random.default_rng(0).normal(size=(5, 4)).astype("float32"),
    "zero": np.int64(0),
    "one": np.int64(1),
    "three": np.float32(3),
    "middle": np.array([1]),
    "groups": np.array([0, 2, -1]),
    "longer": np.float32([1, 1, 2]),
    "k4": np.random.default_rng(1).normal(size=(4, 4, 4)).astype("float32") / 4,
    "k0": np.random.default_rng(2).normal(size=(4, 4, 1)).astype("float32"),
}


def conv(output, data):
    return f"{output} = Conv<pads=[1,1]>({data}, k1)"


def tail(data, count=3):
    names = [data, *(f"c{at}" for at in range(count - 1)), "y"]
    return " ".join(map(conv, names[1:], names))


def built(body, shape=SIGNAL, **keywords):
    return parsed(body, shape, stored=STORED, **keywords)


def signal(total, channels=4):
    return np.random.default_rng(total).normal(size=(1, channels, total)).astype("float32")


def assert_parts_agree(original, front, back, all_feeds):
    for feeds in all_feeds:
        expected, handed = by_name(original)(feeds), by_name(front)(feeds)
        report = padtool.inspect(back).stream
        own = {report.valid, *(state.input for state in report.states)}
        found = handed | streamed(back, {n: handed[n] for n in input_names(back) if n not in own})
        judges.assert_same([found[name] for name in expected], list(expected.values()), 1e-4)


def input_names(content):
    if content[4:8] == b"TFL3":
        return [port["name"] for port in judges.interpreter(content).get_input_details()]
    return [port.name for port in judges.session(content).get_inputs()]


def cut(model, folder, feeds=lambda total: {"x": signal(total)}, **keywords):
    content, front = model.SerializeToString(), folder / "front.onnx"
    result = padtool.stream(content, 4, front=front, **keywords)
    totals = 2, 4, 6, 18
    assert_parts_agree(content, front.read_bytes(), result.model, map(feeds, totals))
    return result


def convolutions(content):
    return sum(
        node.op_type.startswith("Conv") for node in onnx.load_from_string(content).graph.node
    )


CUTS = {
    "a norm": (f"{NORM} r = Relu(n) {tail('r')}", ["n"]),
    "the last of two norms": (
        f"{NORM} {conv('a', 'n')} m = InstanceNormalization(a, v4, v4) {tail('m')}",
        ["m"],
    ),
    "a skip from the input": (f"{NORM} {conv('a', 'n')} s = Add(a, x) {tail('s')}", ["n", "x"]),
    "a gate": (
        f"g = GlobalAveragePool(x) h = Conv(g, k0) s = Sigmoid(h) m = Mul(x, s) {tail('m')}",
        ["m"],
    ),
    "a mean that is read late": (
        f"g = GlobalAveragePool(x) {conv('a', 'x')} s = Sub(a, g) {tail('s')}",
        ["x", "g"],
    ),
    "a GroupNorm": (
        "s = Shape(x) g = Reshape(x, groups) two = Constant<value=float[2]{1,2}>() "
        f"n = InstanceNormalization(g, two, two) r = Reshape(n, s) {tail('r')}",
        ["r"],
    ),
    "a skip at another rate": (
        "d = Conv<strides=[2], pads=[1,1]>(x, k4) n = InstanceNormalization(d, v4, v4) "
        f"{conv('a', 'n')} u = Resize(a, , longer) s = Add(u, x) {tail('s')}",
        ["s"],
    ),
    "a constant from the front's shape": (
        "d = Conv<strides=[2], pads=[1,1]>(x, k4) n = InstanceNormalization(d, v4, v4) "
        f"s = Shape(x) w = Gather(s, one) f = Cast<to=1>(w) {conv('a', 'n')} q = Div(a, f) "
        f"{tail('q')}",
        ["n"],
    ),
    "a node that only the planner refuses": (
        f"{NORM} u = Concat<axis=2>(n, cell) {tail('u')}",
        ["u"],
    ),
}


@pytest.mark.parametrize("name", CUTS)
def test_the_cut_lies_behind_the_last_blocker(name, tmp_path):
    body, tensors = CUTS[name]
    result = cut(built(body), tmp_path)
    assert result.cut == tensors


def test_an_output_without_time_comes_from_the_front(tmp_path):
    model = built(f"{conv('a', 'x')} g = GlobalAveragePool(a) {tail('a')}", outputs="y g")
    assert [each.name for each in cut(model, tmp_path).outputs] == ["y"]


def test_a_mask_that_is_an_input_is_handed_on(tmp_path):
    body = f"{NORM} {conv('a', 'n')} b = Mul(a, mask) {conv('d', 'b')} e = Mul(d, mask) {tail('e')}"
    model = built(body, mask=(1, 1, "U"))
    result = cut(model, tmp_path, lambda total: {"x": signal(total), "mask": signal(total, 1)})
    assert (result.cut, convolutions(result.model)) == (["n", "mask"], 5)


def voice():
    """Text of N cells becomes as many frames as its numbers say, with a mask and a speaker."""
    model = built(
        f"""{conv("text", "x")} size = Abs(text) total = ReduceSum<keepdims=0>(size)
        more = Add(total, three) count = Cast<to=7>(more) frames = Range(zero, count, one)
        times = Cast<to=1>(frames) early = Less(times, total) row = Cast<to=1>(early)
        mask = Unsqueeze(row, ends) mean = GlobalAveragePool(text) z = Mul(mean, times)
        wave = Sin(z) voice = Gather(table, speaker) g = Unsqueeze(voice, i2)
        {conv("a", "wave")} h1 = Conv(g, k0) b = Add(a, h1) m = Mul(b, mask)
        {conv("d", "m")} h2 = Conv(g, k0) e = Add(d, h2) f = Mul(e, mask) {tail("f")}""",
        ("batch", 4, "N"),
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([0, 1]), "ends"))
    model.graph.input.append(onnx.helper.make_tensor_value_info("speaker", 7, ["batch"]))
    return model


@pytest.mark.parametrize("shapes", [{"x": (1, 4, None)}, {"x": (1, 4, None), "speaker": (1,)}])
def test_a_voice_is_cut_through_its_mask_and_its_speaker(shapes, tmp_path):
    def feeds(total):
        return {"x": signal(total), "speaker": np.array([total % 5])}

    result = cut(voice(), tmp_path, feeds, shapes=shapes)
    assert [each.name for each in result.inputs] == ["z", "mask"]
    assert len(result.cut) == 3


@pytest.mark.parametrize("model", [voice(), built(f"{NORM} {tail('n')}")], ids=["voice", "norm"])
def test_the_flags_that_a_refusal_gives_work(cli, model):
    onnx.save(model, "model.onnx")
    line = "stream model.onnx --chunk 4 -o back.onnx"
    (flags,) = re.findall(r"as well, add (.*)", cli(line, 2).stderr)
    assert not Path("back.onnx").exists()
    text = cli(f"{line} {flags} --html page.html").stdout
    assert "Run model.front.onnx once" in text
    assert "Run model.front.onnx once" in Path("page.html").read_text()
    assert "verify" not in text
    report = json.loads(cli(f"{line} {flags} --json").stdout)
    assert report["front"] == "model.front.onnx"
    assert set(report["cut"]) <= {each.name for each in onnx.load("model.front.onnx").graph.output}
    onnx.checker.check_model(onnx.shape_inference.infer_shapes(onnx.load("model.front.onnx")))


def test_noise_is_drawn_once(tmp_path):
    model = built(f"r = RandomNormalLike(x) s = Add(x, r) {tail('s')}")
    assert padtool.stream(model, 4, front=tmp_path / "front.onnx").cut == ["s"]


def test_two_convolutions_are_not_worth_a_cut(tmp_path):
    model = built(f"{NORM} {tail('n', 2)}")
    with pytest.raises(padtool.PadtoolError) as refusal:
        padtool.stream(model, 4)
    assert "--front" not in str(refusal.value)
    with pytest.raises(padtool.PadtoolError, match="only 2 convolutions"):
        padtool.stream(model, 4, output=tmp_path / "back.onnx", front=tmp_path / "front.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_that_streams_whole_gets_no_front(tmp_path):
    result = padtool.stream(built(tail("x")), 4, front=tmp_path / "front.onnx")
    assert (result.front, [note.code for note in result.notes]) == (None, ["no_front"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("output", "front", "words"),
    [
        ("back.onnx", "model.onnx", "would replace the input"),
        ("back.onnx", "back.onnx", "twice"),
        ("back.onnx", "absent/front.onnx", "folder does not exist"),
        ("absent/back.onnx", "front.onnx", "folder does not exist"),
    ],
)
def test_both_files_are_written_or_neither(output, front, words, tmp_path):
    onnx.save(built(f"{NORM} {tail('n')}"), path := tmp_path / "model.onnx")
    before = path.read_bytes()
    with pytest.raises(padtool.PadtoolError, match=words):
        padtool.stream(path, 4, output=tmp_path / output, front=tmp_path / front)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_each_part_gets_the_external_data(tmp_path):
    model = built(f"{NORM} {tail('n')}")
    content = model.SerializeToString()
    path, front, back = (tmp_path / name / "model.onnx" for name in "abc")
    for each in (path, front, back):
        each.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, location="weights")
    padtool.stream(path, 4, output=back, front=front)
    parts = (onnx.load(each).SerializeToString() for each in (front, back))
    assert_parts_agree(content, *parts, [{"x": signal(9)}])


@pytest.mark.parametrize("fault", ["a wrong constant", "a lost output"])
def test_the_proof_finds_a_wrong_part(fault, monkeypatch, tmp_path):
    back_patch, front_patch = _Parts.back_patch, _Parts.front_patch

    def wrong_constant(parts, division):
        patch = back_patch(parts, division)
        for new in patch.replaced.values():
            new.inputs = (replace(new.inputs[0], content=new.inputs[0].content + 1),)
        return patch

    def lost_output(parts, division):
        patch = front_patch(parts, division)
        return replace(patch, part=replace(patch.part, outputs=[]))

    planted = (
        ("back_patch", wrong_constant) if "constant" in fault else ("front_patch", lost_output)
    )
    monkeypatch.setattr(_Parts, *planted)
    model = built(CUTS["a constant from the front's shape"][0])
    with pytest.raises(padtool.PadtoolError, match="the proof failed"):
        padtool.stream(model, 4, front=tmp_path / "front.onnx")


def centred_tflite(length, stores_the_mean=False):
    model, shape = Model(), [1, 1, length, 4]
    graph, rng = model.subgraph(), np.random.default_rng(0)
    x = graph.input("x", shape)
    mean = graph.tensor("mean", [1, 1, 1, 4])
    table = options("Reducer", keepDims=True)
    graph.operator("MEAN", [x, graph.constant("axes", [2])], mean, options=table)
    if stores_the_mean:
        handle = graph.tensor("handle", [], "int32")
        graph.operator("VAR_HANDLE", [], handle, options=options("VarHandle", sharedName="v"))
        graph.operator("ASSIGN_VARIABLE", [handle, mean], handle)
        graph.table.operators[-1].outputs = []
    y = graph.operator("SUB", [x, mean], graph.tensor("plain", shape), options=options("Sub"))
    for at in range(3):
        w = graph.constant(f"w{at}", rng.normal(size=(4, 1, 3, 4)), "float32")
        bias = graph.constant(f"b{at}", np.ones(4), "float32")
        same = options("Conv2D", padding=SAME, strideH=1, strideW=1)
        y = graph.operator("CONV_2D", [y, w, bias], graph.tensor(f"c{at}", shape), options=same)
    graph.output(y)
    model.signature("run", {"signal": x}, {"result": y})
    return model.pack()


def test_a_model_that_writes_a_variable_is_not_cut(tmp_path):
    with pytest.raises(padtool.PadtoolError, match="No back part"):
        padtool.stream(centred_tflite(12, stores_the_mean=True), 4, 2, front=tmp_path / "f.tflite")


@pytest.mark.parametrize("length", [None, 12])
def test_a_tflite_model_is_cut_with_its_signature(length, tmp_path):
    content, front = centred_tflite(length), tmp_path / "front.tflite"
    result = padtool.stream(content, 4, axis=2, front=front)
    feeds = [{"x": signal(total).transpose(0, 2, 1)[None].copy()} for total in {length or 7, 12}]
    assert_parts_agree(content, front.read_bytes(), result.model, feeds)
    first, second = (
        judges.interpreter(each).get_signature_list()["run"]
        for each in (front.read_bytes(), result.model)
    )
    assert first == {"inputs": ["signal"], "outputs": ["plain"]}
    assert ("plain" in second["inputs"], "result" in second["outputs"]) == (True, True)
