"""Just past each limit in docs/limits.md, the command's message gives that limit's number."""

import shlex
import struct
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.extreme_models import (
    GROWING,
    IMAGE,
    LINE,
    OPEN,
    SAME,
    SMALL_FILES,
    beside_conv,
    endless,
    filled,
    function_tower,
    packed,
    pool,
    tflite_before_conv,
)
from support.judges import assert_same, noise, run_onnx
from support.onnx_models import conv, node, resize, weights
from support.onnx_text import parsed
from support.stored import is_tflite
from support.tflite_models import add_window, window_model
from tflite_builder import VALID, Model, options

import padtool
from padtool._cli import main
from padtool._rewrite import repair as like

STORED = {"w": weights(3), "w1": weights(1), "zero": np.int64(0), "p": [0, 0, 1] * 2}
STRIDED = 'y = Conv<auto_pad="SAME_UPPER", strides=[2]>(a, w)'


def line(body, shape=LINE, **stored):
    return parsed(body, shape, stored=STORED | stored)


def repeated(count, step, source, target):
    """`step` has {x} and {y} for its input and output."""
    names = [source, *(f"{target}_{at}" for at in range(count - 1)), target]
    return " ".join(step.format(x=x, y=y) for x, y in pairwise(names))


def shape_from_table(cells):
    body = f"s = Slice(table, i0, i3) a = Reshape(x, s) {STRIDED}"
    return line(body, [1, 1, 8], table=np.resize([1, 1, 8], cells))


def amounts_from_table(cells):
    body = "s = Slice(table, i0, six) a = Pad(x, s) y = Conv(a, w)"
    return line(body, [1, 1, 8], table=np.resize([0, 0, 1], cells), six=[6])


def amounts_from_computed_table(cells):
    body = (
        "t = Expand(zero, cells) s = Slice(t, i0, six) u = Add(s, p) a = Pad(x, u) y = Conv(a, w)"
    )
    return line(body, cells=[cells], six=[6])


def shape_from_external_floats(cells):
    body = f"s = Slice(table, i0, i3) t = Cast<to=7>(s) a = Reshape(x, t) {STRIDED}"
    built = line(body, [1, 1, 8], table=np.resize(np.float32([1, 1, 8]), cells))
    onnx.save(built, "model.onnx", save_as_external_data=True, size_threshold=0)
    return Path("model.onnx").read_bytes()


def shape_among_others(cells):
    body = "s = Shape(x) t = Concat<axis=0>(s, more) u = Slice(t, i0, i3) a = Reshape(x, u)"
    return line(f"{body} {STRIDED}", more=[1] * (cells - 3))


def merged_and_parted(count):
    """The last length is even, which would fix the pads."""
    ones = [1] * (count - 3)
    body = (
        "d = Concat<axis=-1>(x, x) s = Shape<end=-1>(d) f = Reshape(d, minus) "
        "t = Concat<axis=0>(s, minus) b = Reshape(f, t) "
        f'y = MaxPool<auto_pad="SAME_UPPER", kernel_shape={[*ones, 3]}, strides={[*ones, 2]}>(b)'
    )
    return line(body, [f"n{at}" for at in range(count)])


def strides(*each):
    steps = (f"t{at + 1} = Conv<strides=[{n}]>(t{at}, w1)" for at, n in enumerate(each))
    return line(f"t0 = Relu(x) {' '.join(steps)} y = Relu(t{len(each)})")


def padded_to_multiple(number):
    body = (
        "s = Shape<start=2>(x) n = Neg(s) e = Mod(n, m) q = Concat<axis=0>(five, e) "
        "a = Pad(x, q) y = Conv(a, w)"
    )
    return line(body, m=[number], five=[0] * 5)


def ones_behind(count, last="y = Add(a, u)"):
    steps = repeated(count, "{y} = Abs({x})", "e", "u")
    return line(f"a = Conv(x, w) s = Shape(a) e = Expand(step, s) {steps} {last}")


def cropped(count):
    crops = repeated(count, "{y} = Slice({x}, i0, minus, i2)", "a", "y")
    return line(f"a = Conv<pads=[0, 40]>(x, w) {crops}")


def joined_blocks(count):
    blocks = ", ".join(["b"] * (count - 1))
    body = f"b = ConstantOfShape(one) a = Concat<axis=2>(x, {blocks}) y = Conv(a, w)"
    return line(body, [1, 1, 8], one=[1, 1, 1])


def long_pad(cells, mode, length):
    return line(f'y = Pad<mode="{mode}">(x, p)', [1, 1, length], p=[0, 0, cells, 0, 0, 0])


def dilated_with_activations(count):
    def build(main, x):
        def add(op, x, operands, shape):
            stored = [main.constant(f"c{x}_{at}", each) for at, each in enumerate(operands)]
            return main.operator(op, [x, *stored], main.tensor(f"t{x}", shape))

        x = add("SPACE_TO_BATCH_ND", x, [[2, 2], [[0, 0]] * 2], [4, 4, 4, 2])
        x = add_window(main, "CONV_2D", x, [4, 2, 2, 2], (3, 3), (1, 1), padding=VALID, name="c")
        for _ in range(count):
            x = add("RELU", x, [], [4, 2, 2, 2])
        return add("BATCH_TO_SPACE_ND", x, [[2, 2], [[0, 0]] * 2], [1, 4, 4, 2])

    return tflite_before_conv(build)


def mirrored_in_tflite(rank):
    built = Model()
    main = built.subgraph()
    x, amounts = main.input("x", [3] * rank), main.constant("p", [[1, 0]] + [[0, 0]] * (rank - 1))
    y = main.tensor("y", [4] + [3] * (rank - 1))
    main.output(main.operator("MIRROR_PAD", [x, amounts], y, options=options("MirrorPad")))
    return built


def upsampled(*each, shape=LINE):
    steps = (f"t{at + 1} = ConvTranspose<strides=[{n}]>(t{at}, w1)" for at, n in enumerate(each))
    return line(f"t0 = Conv(x, w) {' '.join(steps)} y = Relu(t{len(each)})", shape)


def with_unlike_periods(*periods):
    """Each branch runs only at multiples of its own stride."""
    branches = (
        f"d{n} = MaxPool<kernel_shape=[{n}], strides=[{n}]>(x) "
        f"u{n} = Resize(d{n}, , by{n}) y{n} = Concat<axis=1>(u{n}, x)"
        for n in periods
    )
    stored = {f"by{n}": np.float32([1, 1, n]) for n in periods}
    outputs = " ".join(f"y{n}" for n in periods)
    return parsed(" ".join(branches), LINE, outputs=outputs, stored=stored)


def dilated(dilation, shape=LINE):
    return line(f"y = Conv<dilations=[{dilation}], pads=[0, {2 * dilation}]>(x, w)", shape)


def many_ports(count):
    body = [node("Sum", ["x"] * count, ["a"])]
    return function_tower(5, 4, body)


def behind_sines(count):
    """An operand that does not lie along time, and is computed from the shape."""
    sines = repeated(count, "{y} = Sin({x})", "e", "v")
    return line(f"a = Conv(x, w) s = Shape<end=1>(a) e = Cast<to=1>(s) {sines} y = Add(a, v)")


def far_ahead(dilation):
    ahead = f"b = Conv<dilations=[{dilation}], pads=[0, {2 * dilation}]>(a, w)"
    return line(f"a = Conv<strides=[1024]>(x, w1) {ahead} y = Conv<pads=[1, 1]>(b, w)")


def one_of_many_rates(count, last):
    """Only the last rate leads into the branch."""
    tests = " ".join(f"is{n} = Equal(rate, rate{n})" for n in range(count))
    branches = (
        f"then_branch = then () => (float[] t) {{ c = Conv(x, w) t = {last}(c) }}, "
        "else_branch = else () => (float[] e) { e = Relu(x) }"
    )
    rates = {f"rate{n}": np.float32(1000 * n + 1000) for n in range(count)}
    body = f"{tests} y = If<{branches}>(is{count - 1})"
    return parsed(body, [1, 1, 8], stored=STORED | rates, rate=[1])


def dilated_pool(kernel):
    return pool(LINE, [kernel], dilations=[2])


EXPLICIT, FOLDED = "rewrite --to explicit --static -o out", "rewrite --to folded -o out"
CONCAT, FIT, STREAM = "rewrite --to concat -o out", "fit -o out", "stream --axis 2 -o out --chunk"
PAST = {
    "factors": (lambda: merged_and_parted(9), [EXPLICIT], "8 dynamic lengths"),
    "pads in verify": (lambda: line("y = Conv<pads=[140000, 0]>(x, w)"), ["verify"], "131072"),
    "behind a Pad": (
        lambda: line(f"s = Slice(t, i0, six) a = Pad(x, s) {STRIDED}", t=[0] * 257, six=[6]),
        [EXPLICIT],
        "256 cells",
    ),
    "nesting": (lambda: function_tower(65, 1), ["inspect"], "64 deep"),
    "nodes": (lambda: function_tower(13, 2), ["inspect"], "nodes, which is padtool's limit"),
    "ports": (lambda: many_ports(1000), ["inspect"], "inputs and outputs"),
    "axes": (lambda: pool([1] * 65, [1] * 63), ["inspect"], "limit is 64"),
    "table reads": (SMALL_FILES["tflite shared tensors"], ["inspect"], "8 reads for each byte"),
    "--shape": (lambda: conv(OPEN), [f"inspect --shape 1x1x8x{2**31}"], "to 2147483647"),
    "length": (
        lambda: line(f"a = Tile(x, n) {STRIDED}", [1, 1, 2], n=[1, 1, 2**62]),
        ["inspect", EXPLICIT],
        "64 bits",
    ),
    "stored shape": (
        lambda: shape_from_table(257),
        ["inspect", EXPLICIT, "field", FIT, f"{STREAM} 2"],
        "256 cells",
    ),
    "stored amounts": (
        lambda: amounts_from_table(257),
        [FOLDED, CONCAT, "rewrite --to constant -o out", "field"],
        "256 cells",
    ),
    "computed amounts": (
        lambda: amounts_from_computed_table(257),
        [FOLDED, CONCAT, "field", FIT, f"{STREAM} 2"],
        "256 cells",
    ),
    "external floats": (lambda: shape_from_external_floats(9), [EXPLICIT], "8 cells"),
    "dynamic cells": (
        lambda: shape_among_others(33),
        ["inspect", EXPLICIT, "field", FIT, f"{STREAM} 2"],
        "32 cells",
    ),
    "axes of a constant": (
        lambda: line(
            f"s = Reshape(table, minus) a = Reshape(x, s) {STRIDED}", [1, 1, 8], table=[[[1, 1, 8]]]
        ),
        [EXPLICIT],
        "more than 2 axes",
    ),
    "window": (lambda: pool(IMAGE, [16385, 1], **SAME), [EXPLICIT, "verify"], "16384 cells"),
    "pad": (
        lambda: line("a = Pad(x, p) y = Conv(a, w)", p=[0, 0, 16385] * 2),
        [FOLDED],
        "16384 cells",
    ),
    "stride": (
        lambda: pool(LINE, [1025], strides=[1025], **SAME),
        ["rewrite --to explicit -o out", "verify"],
        "over 1024",
    ),
    "crops": (lambda: cropped(33), [FOLDED], "32 Slices"),
    "dilation": (lambda: dilated_with_activations(4), [FOLDED], "3 operators"),
    "Concat": (lambda: joined_blocks(33), [FOLDED], "32 inputs"),
    "copies": (lambda: long_pad(16385, "reflect", 20_000), [CONCAT], "16384 cells"),
    "replaced axis": (lambda: long_pad(1, "edge", 2**24), [CONCAT], "16,777,216"),
    "TFLite slice": (lambda: mirrored_in_tflite(6), [CONCAT], "at most 5 axes"),
    "grid": (lambda: strides(32, 33), ["field", FIT, f"{STREAM} 1056"], "1,024"),
    "grid by SAME": (
        lambda: line(f"a = Conv<strides=[1024]>(x, w) {STRIDED}"),
        ["field", FIT],
        "1,024",
    ),
    "grid by a Pad": (lambda: padded_to_multiple(1025), ["field", FIT, f"{STREAM} 1025"], "1,024"),
    "ratio": (
        lambda: line("a = Conv(x, w) y = Resize(a, , s)", s=np.float32([1, 1, 1025])),
        ["field", FIT, f"{STREAM} 1"],
        "1,024",
    ),
    "fixed ratio": (
        lambda: line("a = Conv(x, w) y = Resize(a, , s)", [1, 1, 8], s=np.float32([1, 1, 1025])),
        ["field"],
        "1,024",
    ),
    "field": (lambda: dilated(2**39), ["field"], "1,099,511,627,776"),
    "stretch": (lambda: upsampled(2**21, 2**20), ["field", FIT], "1,099,511,627,776"),
    "field table": (lambda: upsampled(2**22 + 1), ["field"], "4,194,304"),
    "period": (
        lambda: with_unlike_periods(163, 167, 173),
        ["field", FIT, f"{STREAM} 1"],
        "4,194,304",
    ),
    "uniform": (lambda: ones_behind(32), ["field", f"{STREAM} 1"], "32 operators"),
    "chunk": (lambda: dilated(1), [f"{STREAM} {2**22 + 1}"], "4,194,304"),
    "later chunk": (lambda: upsampled(4), [f"{STREAM} {2**20 + 1}"], "4,194,304"),
    "stream grid": (
        lambda: line(f"y = Conv<strides=[{2**22 + 1}]>(x, w)", [1, 1, 2**24]),
        [f"{STREAM} 1"],
        "grid is more than 4,194,304",
    ),
    "delay": (lambda: far_ahead(2**18 + 1), [f"{STREAM} 1024"], "536,870,912"),
    "chunk in the proof": (
        lambda: dilated(2**24),
        [f"{STREAM} 1"],
        "proof would need chunks of more than 4,194,304",
    ),
    "Slices for a pool": (
        lambda: dilated_pool(65),
        ["rewrite --target tensorrt -o out"],
        "more than 64 Slices",
    ),
    "Slices along an axis": (
        lambda: window_model("MAX_POOL_2D", (8, 260), (1, 2), (1, 4)),
        ["rewrite --target xnnpack -o out"],
        "more than 64 Slices",
    ),
    "factors of a Mul": (
        lambda: pool([1, 1, 2049, 2048], [3, 3], "AveragePool", pads=[1] * 4),
        ["rewrite --target rknn -o out"],
        "4,194,304 factors",
    ),
    "Resize for a target": (
        lambda: resize("nearest", scale=9),
        ["rewrite --target nnapi -o out"],
        "by more than 8",
    ),
    "axes in a table": (lambda: GROWING["inputs and outputs"](16), ["field"], "first 32 axes"),
    "states": (
        lambda: line("y = MaxPool<kernel_shape=[3]>(x)", [1, 2**25 + 1, "t"]),
        [f"{STREAM} 1"],
        "67,108,864",
    ),
    "outputs": (
        lambda: line("a = Conv(x, w) y = Tile(a, n)", n=[1, 2**25, 1]),
        [f"{STREAM} 1"],
        "outputs would have more than 134,217,728",
    ),
    "operand": (lambda: behind_sines(33), [f"{STREAM} 1"], "more than 32 operators in a row"),
    "quantised average": (
        lambda: window_model("AVERAGE_POOL_2D", (None, 1), (1025, 1), (1, 1), dtype="int8"),
        ["stream --axis 1 -o out --chunk 1"],
        "1,024 cells",
    ),
    "tensor": (lambda: beside_conv(filled("z", 2**28 + 1), {}), ["verify"], "268,435,456"),
    "all tensors": (
        lambda: beside_conv(filled("z", 2**26), {}),
        ["verify"],
        "room for more than 33,",
    ),
    "made-up input": (lambda: conv([1, 1, 2**13, 2**13]), ["verify"], "have more than 33,"),
    "multiply-adds": (SMALL_FILES["wide kernel"], ["verify"], "time for more than 8,"),
    "iterations": (lambda: endless([node("Neg", ["s"], ["r"])]), ["verify"], "10,000 loop"),
}


def said(build, command):
    content = packed(build())
    suffix = ".tflite" if is_tflite(content) else ".onnx"
    Path(f"model{suffix}").write_bytes(content)
    words = shlex.split(command.replace("-o out", f"-o out{suffix}"))
    result = CliRunner().invoke(main, [*words, f"model{suffix}"], catch_exceptions=False)
    return " ".join(result.output.split())


@pytest.mark.parametrize(
    ("name", "command"), [(name, each) for name, row in PAST.items() for each in row[1]]
)
def test_the_message_gives_the_limit(name, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build, _, words = PAST[name]
    assert words in said(build, command)


def test_verify_names_its_limit_on_settings():
    verdict = padtool.verify(one_of_many_rates(5, "Neg"), one_of_many_rates(5, "Abs"))
    assert verdict.answer == "undecided"
    assert any("32 settings of the inputs, with 12" in each.message for each in verdict.unchecked)


def test_just_within_the_limits_the_sizes_are_known():
    for built in (shape_from_table(256), shape_among_others(32), ones_behind(31)):
        (axis,) = padtool.field(built).axes
        assert (axis.field, axis.blocked_by) == (3, [])
    assert padtool.stream(behind_sines(32), 1).states


@pytest.mark.parametrize(
    ("built", "options"),
    [
        (dilated_pool(65), {"target": "tensorrt"}),
        (padded_to_multiple(1025), {"to": "constant"}),
    ],
)
def test_a_shape_lifts_the_limit_as_the_reason_says(built, options):
    (kept,) = padtool.rewrite(built, **options).kept
    assert "--shape" in kept.reason
    result, feeds = padtool.rewrite(built, shapes={"x": (1, 1, 140)}, **options), noisy(140)
    assert result.changed and not result.kept
    assert_same(run_onnx(result.model, feeds), run_onnx(built, feeds))


def noisy(length):
    return {"x": noise((1, 1, length))}


def test_a_second_rewrite_folds_the_other_slices():
    twice = padtool.rewrite(padtool.rewrite(cropped(33), "folded").model, "folded").model
    assert [each.op_type for each in twice.graph.node] == ["Conv"]
    assert_same(run_onnx(twice, noisy(9)), run_onnx(cropped(33), noisy(9)))


def test_like_names_its_rounds(monkeypatch):
    monkeypatch.setattr(like, "_MOST_ROUNDS", 0)
    with pytest.raises(padtool.PadtoolError, match="after 0 rounds of repairs, padtool's limit"):
        padtool.rewrite(conv(IMAGE, pads=[1, 1, 0, 0]), like=conv(IMAGE, pads=[0, 0, 1, 1]))


def test_tiles_and_ops_name_their_limits():
    with pytest.raises(padtool.PadtoolError, match="more than 1,000,000 tiles"):
        padtool.field(dilated(1)).tiles(size=(10**8,), tile=(8,))
    with pytest.raises(padtool.PadtoolError, match="is 268,435,456 cells"):
        padtool.ops.pad(np.zeros(1), [(0, 2**28)])


def test_a_zero_point_is_found_behind_any_number_of_operators():
    copies = repeated(40, "{y} = Identity({x})", "x", "q")
    body = f"{copies} a = DequantizeLinear(q, step, point) y = Conv(a, w)"
    built = parsed(body, [1, 1, 8], stored=STORED | {"point": np.uint8(100)}, dtype="uint8")
    x = np.uint8([[[1, 2, 3, 4, 5]]])
    whole = run_onnx(built, {"x": np.pad(x, [(0, 0), (0, 0), (0, 3)], constant_values=100)})
    assert_same(run_onnx(padtool.fit(built).model, {"x": x}), [whole[0][..., :5]])


def test_scales_that_are_cut_from_a_long_constant_name_the_limit():
    body = f"s = Slice(table, i0, i3) a = Resize(x, , s) {STRIDED}"
    built = line(body, [1, 1, 8], table=np.resize(np.float32([1, 1, 2]), 257))
    assert "256 cells" in padtool.rewrite(built, static=True).kept[0].reason


def test_a_tflite_constant_of_nine_axes_names_the_limit():
    file = Model()
    graph = file.subgraph()
    deep = graph.constant("deep", np.reshape([1, 8, 8, 2], (4, *[1] * 8)))
    shape = graph.operator(
        "RESHAPE", [deep, graph.constant("flat", [4])], graph.tensor("s", [4], "int32")
    )
    a = graph.operator(
        "RESHAPE", [graph.input("x", [1, 64, 2]), shape], graph.tensor("a", [1, 8, 8, 2])
    )
    graph.output(add_window(graph, "CONV_2D", a, [1, 4, 4, 2], (3, 3), (2, 2)))
    assert "8 axes" in padtool.rewrite(file.pack()).kept[0].reason


def test_a_long_list_of_tflite_fields_names_the_limit():
    content = bytearray(window_model("CONV_2D", [8, 8]).pack())
    (root,) = struct.unpack_from("<I", content)
    struct.pack_into("<H", content, root - struct.unpack_from("<i", content, root)[0], 514)
    with pytest.raises(padtool.PadtoolError, match="512 bytes"):
        padtool.inspect(bytes(content))
