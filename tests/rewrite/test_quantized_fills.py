"""Pads whose fill has set the scale, or is off it. Judged by LiteRT and onnxruntime."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from support.judges import noise, run_onnx, run_tflite
from support.onnx_models import model, node, weights
from support.outcomes import reasons
from support.tflite_models import window_model
from tflite_builder import VALID, Model, options

import padtool

RUINED = "fill_ruins_scale"
DATA = np.random.default_rng(0).normal(size=(1, 2, 8, 8)).astype("float32")


def codes(content):
    return [note.code for site in padtool.inspect(content).sites for note in site.notes]


def padded(encoding, fill, *fill_encoding):
    """Two Pads in a row, which share their fill."""
    built = Model()
    graph = built.subgraph()
    x, stored = graph.input("x", [1, 4], *encoding), graph.constant("fill", fill, *fill_encoding)
    for name, pair, width in ("t", (1, 0), 5), ("y", (0, 2), 7):
        inputs = [x, graph.constant(f"{name}_amounts", [(0, 0), pair]), stored]
        x = graph.operator("PADV2", inputs, graph.tensor(name, [1, width], *encoding))
    graph.output(x)
    return built.pack()


@pytest.mark.parametrize("goal", [{"to": "constant"}, {"to": "concat"}, {"target": "xnnpack"}])
@pytest.mark.parametrize(
    ("encoding", "fill", "expected"),
    [
        (("int16", 1e-4, 0), (-1.0, "float32"), -10000),
        (("int8", 0.5, -7), (3.2, "float32"), -1),
        (("int8", 0.5, -7), (-np.inf, "float32"), -128),
        (("uint8", 0.5, 100), (1e9, "float32"), 255),
        (("int8", 0.5, -7), (14, "int8", 2.0, 4), 33),
        (("int16", 0.25, 0), (-8, "int8", 0.5, 0), -16),
        (("float32",), (-8, "int8", 0.5, 2), -5.0),
    ],
)
def test_a_fill_of_another_type_or_scale_is_stored_at_the_datas(goal, encoding, fill, expected):
    original, x = padded(encoding, *fill), noise((1, 4), encoding[0])
    with pytest.raises(RuntimeError):
        run_tflite(original, {"x": x})
    assert "--to constant" in padtool.inspect(original).sites[0].notes[0].message
    assert not padtool.verify(original)
    result = padtool.rewrite(original, **goal)
    assert (result.kept, result.changed[0].notes[0].code) == ([], "fill_converted")
    (y,) = run_tflite(result.model, {"x": x})
    assert y.tolist() == [[expected, *x[0], expected, expected]]
    assert padtool.verify(result.model)


@pytest.mark.parametrize("fill", [(np.nan, "float32"), (-128, "int8")])
def test_a_fill_without_a_sure_meaning_stays(fill):
    result = padtool.rewrite(padded(("int8", 0.5, -7), *fill), "constant", only="t")
    assert not result.changed
    (note,) = padtool.inspect(result.model).sites[0].notes
    assert (note.code, "--to constant" in note.message) == ("illegal", False)
    assert reasons(padtool.rewrite(result.model, "concat")) == [("t", "illegal"), ("y", "illegal")]


def pooled(dtype, scale, zero_point):
    """QUANTIZE, a Pad with the lowest level, and a max pool."""
    built, encoding = Model(), (dtype, scale, zero_point)
    graph = built.subgraph()
    x = graph.input("x", DATA.transpose(0, 2, 3, 1).shape)
    x = graph.operator("QUANTIZE", [x], graph.tensor("q", [1, 8, 8, 2], *encoding))
    amounts = graph.constant("amounts", [(0, 0), (1, 1), (1, 1), (0, 0)])
    fill = graph.constant("fill", np.iinfo(dtype).min, *encoding)
    x = graph.operator("PADV2", [x, amounts, fill], graph.tensor("t", [1, 10, 10, 2], *encoding))
    table = options("Pool2D", padding=VALID, strideH=1, strideW=1, filterHeight=3, filterWidth=3)
    y = graph.tensor("y", [1, 8, 8, 2], *encoding)
    graph.output(graph.operator("MAX_POOL_2D", [x], y, options=table))
    return built.pack()


@pytest.mark.parametrize(
    "encoding",
    [
        ("int8", 1.3e36, 127),
        ("int8", 1e4 / 255, 127),
        ("uint8", 1e9 / 255, 255),
        ("int16", 1e9 / 32767, 0),
        ("int8", 0.03, 0),
        ("int8", 0.4, 120),
        ("int16", 1e4 / 32767, 0),
    ],
)
def test_the_note_is_there_where_litert_gives_one_value(encoding):
    content = pooled(*encoding)
    (y,) = run_tflite(content, {"x": DATA.transpose(0, 2, 3, 1)})
    expected = [RUINED] if len(np.unique(y)) == 1 else []
    assert codes(content) == expected
    (change,) = padtool.rewrite(content, "folded").changed
    assert [note.code for note in change.notes] == expected


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float32"])
def test_the_pad_that_a_rewrite_adds_gets_no_note(dtype):
    assert not codes(padtool.rewrite(window_model("MAX_POOL_2D", [7, 7], dtype=dtype).pack()).model)


class Calibration(CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": DATA}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("fill", [-np.inf, -3.4e38, -1e4, -3.0, 0.0])
def test_what_onnxruntimes_quantiser_makes_of_a_fill(fill, tmp_path):
    nodes = [
        node("Conv", ["x", "w"], ["c"]),
        node("Pad", ["c", "p", "fill"], ["t"]),
        node("MaxPool", ["t"], ["y"], kernel_shape=[3, 3]),
    ]
    stored = {"w": weights(1, 1, channels=2) / 9, "p": [0, 0, 1, 1] * 2, "fill": np.float32(fill)}
    onnx.save(original := model(nodes, DATA.shape, stored), tmp_path / "float.onnx")
    quantize_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", Calibration())
    quantised = onnx.load(tmp_path / "int8.onnx")
    is_ruined = len(np.unique(run_onnx(quantised, {"x": DATA})[0])) == 1
    assert is_ruined == (fill < -10)
    assert (codes(original), codes(quantised)) == ([], [RUINED] if is_ruined else [])
