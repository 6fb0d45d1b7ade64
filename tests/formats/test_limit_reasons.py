"""Just past each documented limit, the message names it. Long chains have no limit."""

import shlex
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.extreme_models import (
    COSTLY,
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
from support.onnx_models import conv, node, weights
from support.onnx_text import parsed
from support.stored import is_tflite
from support.tflite_models import add_strided_conv, add_window, window_model
from tflite_builder import VALID, Model, options

import padtool
from padtool._cli import main
from padtool._rewrite import folds, repair
from padtool._run import executor
from padtool._run.trace import OPERATOR_START, Cost
from padtool._transform import stream_plan
from padtool._verify import subject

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


def pool_behind_a_pool(first, kernel):
    body = (
        f"r = {first}(x) a = Pad(r, p, low) b = MaxPool<kernel_shape=[{kernel}]>(a) "
        "c = Pad(b, p) y = MaxPool<kernel_shape=[3]>(c)"
    )
    return line(body, [1, 1, 30_000], low=np.float32(-1))


def computed_pad(steps, stride):
    copies = repeated(steps, "{y} = Identity({x})", "s", "size")
    body = (
        f"s = Shape(x) {copies} ends = Mod(size, doubled) q = Concat<axis=0>(begins, ends) "
        f"a = Pad(x, q) y = Conv<strides=[{stride}, {stride}]>(a, w)"
    )
    return line(body, OPEN, begins=[0] * 4, w=weights(3, 3))


def windows_behind_one_chain(windows, length):
    copies = repeated(length, "{y} = Identity({x})", "a", "b")
    convs = " ".join(f"c{at} = Conv(b, w)" for at in range(windows))
    return line(f"a = Pad(x, p) {copies} {convs} y = Relu(c0)")


EXPLICIT, FOLDED = "rewrite --to explicit --static -o out", "rewrite --to folded -o out"
CONCAT, FIT, STREAM = "rewrite --to concat -o out", "fit -o out", "stream --axis 2 -o out --chunk"
TABLE, TENSOR = "16,777,216", "268,435,456"
PAST = {
    "nesting": (lambda: function_tower(65, 1), ["inspect"], "64 deep"),
    "nodes": (lambda: function_tower(14, 2), ["inspect"], "nodes, which is padtool's limit"),
    "nodes: ports": (lambda: many_ports(1000), ["inspect"], "inputs and outputs"),
    "axes": (lambda: pool([1] * 65, [1] * 63), ["inspect"], "limit is 64"),
    "table reads": (SMALL_FILES["tflite shared tensors"], ["inspect"], "8 reads for each byte"),
    "length": (
        lambda: line(f"a = Tile(x, n) {STRIDED}", [1, 1, 2], n=[1, 1, 2**62]),
        ["inspect", EXPLICIT],
        "64 bits",
    ),
    "length: --shape": (lambda: conv(OPEN), [f"inspect --shape 1x1x8x{2**31}"], "to 2147483647"),
    "length: field": (lambda: dilated(2**39), ["field"], "1,099,511,627,776"),
    "length: scale": (lambda: upsampled(2**21, 2**20), [FIT], "1,099,511,627,776"),
    "constant: shape": (lambda: shape_from_table(257), ["inspect", EXPLICIT], "256 cells"),
    "constant: amounts": (
        lambda: line(f"s = Slice(t, i0, six) a = Pad(x, s) {STRIDED}", t=[0] * 257, six=[6]),
        [EXPLICIT],
        "256 cells",
    ),
    "constant: scales": (
        lambda: line(
            f"s = Slice(table, i0, i3) a = Resize(x, , s) {STRIDED}",
            [1, 1, 8],
            table=np.resize(np.float32([1, 1, 2]), 257),
        ),
        [EXPLICIT],
        "256 cells",
    ),
    "window": (lambda: pool(IMAGE, [16385, 1], **SAME), [EXPLICIT, "verify"], "16384 cells"),
    "window: pad": (
        lambda: line("a = Pad(x, p) y = Conv(a, w)", p=[0, 0, 16385] * 2),
        [FOLDED],
        "16384 cells",
    ),
    "window: pads in verify": (
        lambda: line("y = Conv<pads=[140000, 0]>(x, w)"),
        ["verify"],
        "131072",
    ),
    "window: copies": (lambda: long_pad(16385, "reflect", 20_000), [CONCAT], "16384 cells"),
    "window: sign": (lambda: pool_behind_a_pool("Relu", 16385), [FOLDED], "16384 cells"),
    "period: stride": (
        lambda: pool(LINE, [1025], strides=[1025], **SAME),
        ["rewrite --to explicit -o out", "verify"],
        "over 1024",
    ),
    "period: fold": (lambda: computed_pad(1, 33), [FOLDED], "more than 1024"),
    "period: grid": (lambda: strides(32, 33), ["field", f"{STREAM} 1056"], "1,024"),
    "period: SAME": (
        lambda: line(f"a = Conv<strides=[1024]>(x, w) {STRIDED}"),
        ["field"],
        "1,024",
    ),
    "period: Pad": (lambda: padded_to_multiple(1025), ["field", FIT, f"{STREAM} 1025"], "1,024"),
    "period: ratio": (
        lambda: line("a = Conv(x, w) y = Resize(a, , s)", s=np.float32([1, 1, 1025])),
        ["field", FIT, f"{STREAM} 1"],
        "1,024",
    ),
    "period: fixed ratio": (
        lambda: line("a = Conv(x, w) y = Resize(a, , s)", [1, 1, 8], s=np.float32([1, 1, 1025])),
        ["field"],
        "1,024",
    ),
    "table: replaced axis": (lambda: long_pad(1, "edge", 2**24), [CONCAT], TABLE),
    "table: fields": (lambda: upsampled(2**24 + 1), ["field"], TABLE),
    "table: branches": (
        lambda: with_unlike_periods(251, 257, 263),
        ["field", FIT, f"{STREAM} 1"],
        TABLE,
    ),
    "table: strides": (lambda: COSTLY["unlike strides"](9), [EXPLICIT], TABLE),
    "table: inputs": (lambda: COSTLY["joined inputs"](2048), ["field"], TABLE),
    "table: chunk": (lambda: dilated(1), [f"{STREAM} {2**24 + 1}"], TABLE),
    "table: later chunk": (lambda: upsampled(4), [f"{STREAM} {2**22 + 1}"], TABLE),
    "table: grid": (
        lambda: line(f"y = Conv<strides=[{2**24 + 1}]>(x, w)", [1, 1, 2**26]),
        [f"{STREAM} 1"],
        TABLE,
    ),
    "table: factors": (
        lambda: pool([1, 1, 4097, 4096], [3, 3], "AveragePool", pads=[1] * 4),
        ["rewrite --target rknn -o out"],
        TABLE,
    ),
    "tensor": (lambda: beside_conv(filled("z", 2**28 + 1), {}), ["verify"], TENSOR),
    "tensor: delay": (lambda: far_ahead(2**17 + 1), [f"{STREAM} 1024"], TENSOR),
    "tensor: states": (
        lambda: line("y = MaxPool<kernel_shape=[3]>(x)", [1, 2**27 + 1, "t"]),
        [f"{STREAM} 1"],
        TENSOR,
    ),
    "tensor: outputs": (
        lambda: line("a = Conv(x, w) y = Tile(a, n)", n=[1, 2**25, 1]),
        [f"{STREAM} 1"],
        TENSOR,
    ),
    "run: cells": (lambda: beside_conv(filled("z", 2**26), {}), ["verify"], "more than 33,"),
    "run: input": (lambda: conv([1, 1, 2**13, 2**13]), ["verify"], "have more than 33,"),
    "run: multiply-adds": (SMALL_FILES["wide kernel"], ["verify"], "time for more than 17,"),
    "runs: chunks": (lambda: dilated(2**20), [f"{STREAM} 1"], "padtool's limit"),
    "page": (lambda: GROWING["inputs and outputs"](16), ["field"], "first 32 axes"),
}
FORMATS_LACK = {
    "TFLite slice": (lambda: mirrored_in_tflite(6), [CONCAT], "at most 5 axes"),
    "quantised average": (
        lambda: window_model("AVERAGE_POOL_2D", (None, 1), (1025, 1), (1, 1), dtype="int8"),
        ["stream --axis 1 -o out --chunk 1"],
        "1,024 cells",
    ),
}
"""These bounds are LiteRT's, and not padtool's."""
REFUSED = PAST | FORMATS_LACK


def said(build, command):
    content = packed(build())
    suffix = ".tflite" if is_tflite(content) else ".onnx"
    Path(f"model{suffix}").write_bytes(content)
    words = shlex.split(command.replace("-o out", f"-o out{suffix}"))
    result = CliRunner().invoke(main, [*words, f"model{suffix}"], catch_exceptions=False)
    return " ".join(result.output.split())


@pytest.mark.parametrize(
    ("name", "command"), [(name, each) for name, row in REFUSED.items() for each in row[1]]
)
def test_the_message_gives_the_limit(name, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build, _, words = REFUSED[name]
    assert words in said(build, command)


def test_verify_names_its_limit_on_settings():
    verdict = padtool.verify(one_of_many_rates(5, "Neg"), one_of_many_rates(5, "Abs"))
    assert verdict.answer == "undecided"
    assert any("32 settings of the inputs, with 12" in each.message for each in verdict.unchecked)


def test_just_within_the_limit_a_constant_is_read():
    (axis,) = padtool.field(shape_from_table(256)).axes
    assert (axis.field, axis.blocked_by) == (3, [])


@pytest.mark.parametrize("build", [amounts_from_table, amounts_from_computed_table])
def test_past_it_the_pad_stays_and_the_axis_has_no_field(build):
    assert padtool.rewrite(build(256), "folded").changed
    assert not padtool.rewrite(build(257), "folded").changed
    (axis,) = padtool.field(build(257)).axes
    assert axis.field is None and axis.blocked_by


def test_within_the_limit_on_windows_the_sign_is_the_reason():
    (*_, last) = padtool.rewrite(pool_behind_a_pool("Neg", 16385), "folded").kept
    assert "and the input can be negative" in last.reason


@pytest.mark.parametrize(
    ("built", "form", "shape"),
    [
        (padded_to_multiple(1025), "constant", (1, 1, 140)),
        (computed_pad(1, 33), "folded", (1, 1, 65, 65)),
    ],
)
def test_a_shape_lifts_the_limit_as_the_reason_says(built, form, shape):
    assert "--shape" in padtool.rewrite(built, form).kept[0].reason
    result, feeds = padtool.rewrite(built, form, {"x": shape}), {"x": noise(shape)}
    assert result.changed and not result.kept
    assert_same(run_onnx(result.model, feeds), run_onnx(built, feeds))


def test_the_nodes_in_front_of_a_window_count_for_each_window(monkeypatch):
    monkeypatch.setattr(folds, "MOST_NODES", 100)
    assert padtool.rewrite(windows_behind_one_chain(10, 9), "folded").changed
    with pytest.raises(padtool.PadtoolError, match="more than 100 nodes"):
        padtool.rewrite(windows_behind_one_chain(10, 10), "folded")


def test_a_stream_is_refused_while_it_is_planned(monkeypatch):
    monkeypatch.setattr(stream_plan, "MOST_STREAMED_NODES", 100)
    assert padtool.stream(COSTLY["centred chain"](2), 4).states
    with pytest.raises(padtool.PadtoolError, match="more than 100 nodes, which is padtool's limit"):
        padtool.stream(COSTLY["centred chain"](101), 4)


def test_a_large_file_pays_for_no_endless_loop(monkeypatch):
    monkeypatch.setattr(executor, "MOST_REPEATS", 1000)
    built = endless([node("Neg", ["s"], ["r"])])
    built.doc_string = "." * 10**7
    assert "1,000 steps of loops, padtool's limit" in padtool.verify(built).unchecked[0].message


def test_past_the_limit_on_runs_two_models_are_not_called_equal(monkeypatch):
    a, b = (line(f"a = Conv(x, w) y = {step}", [1, 1, 8]) for step in ("Add(a, a)", "Sum(a, a)"))
    assert padtool.verify(a, b).answer == "equal"
    cost = Cost.allowed_for(a.ByteSize())
    # Each trial starts two operators of each model, and three trials are evidence enough.
    monkeypatch.setattr(subject, "MOST_RUNS", 12 * OPERATOR_START / cost.most_multiply_adds)
    verdict = padtool.verify(a, b)
    assert (verdict.answer, verdict.compared) == ("undecided", 1)
    assert any("8 times as much as one may" in each.message for each in verdict.unchecked)


def test_the_limit_on_runs_holds_for_all_signatures_together(monkeypatch):
    built = Model()
    for name in "ab":
        body = built.subgraph(name)
        x = body.input("x", [1, 8, 8, 2])
        body.output(y := add_strided_conv(body, x))
        built.signature(name, {"x": x}, {"y": y}, "ab".index(name))
    assert not padtool.verify(built.pack()).unchecked
    monkeypatch.setattr(subject, "MOST_RUNS", 1e-9)
    (skipped,) = padtool.verify(built.pack()).unchecked
    assert skipped.name == "b" and "8 times as much" in skipped.message


def far_pad(count):
    copies = repeated(count, "{y} = Identity({x})", "a", "b")
    return line(f"a = Pad(x, p) {copies} y = Conv(b, w)")


@pytest.mark.parametrize(
    ("built", "shape"),
    [
        (cropped(33), (1, 1, 9)),
        (joined_blocks(33), (1, 1, 8)),
        (far_pad(40), (1, 1, 9)),
        (computed_pad(300, 2), (1, 1, 9, 8)),
    ],
    ids=["Slices", "Concat", "operators between", "computed amounts"],
)
def test_a_long_chain_folds(built, shape):
    folded, feeds = padtool.rewrite(built, "folded").model, {"x": noise(shape)}
    assert not {"Pad", "Slice", "Concat"} & {each.op_type for each in folded.graph.node}
    assert_same(run_onnx(folded, feeds), run_onnx(built, feeds))


def deep_constant():
    body = f"s = Reshape(table, minus) a = Reshape(x, s) {STRIDED}"
    return line(body, [1, 1, 8], table=[[[1, 1, 8]]])


@pytest.mark.parametrize(
    ("built", "options", "shape"),
    [
        (deep_constant(), {"static": True}, (1, 1, 8)),
        (dilated_pool(65), {"target": "tensorrt"}, (1, 1, 140)),
    ],
    ids=["a shape with three axes", "65 Slices"],
)
def test_a_large_site_is_rewritten(built, options, shape):
    result, feeds = padtool.rewrite(built, **options), {"x": noise(shape)}
    assert result.changed and not result.kept
    assert_same(run_onnx(result.model, feeds), run_onnx(built, feeds))


def test_nine_dynamic_lengths_are_multiplied_and_taken_apart():
    (change,) = padtool.rewrite(merged_and_parted(9), static=True).changed
    assert change.pads[-1] == (0, 1)


def deep_tflite_constant():
    def build(main, x):
        deep = main.constant("deep", np.reshape([1, 8, 8, 2], (4, *[1] * 8)))
        operands = [deep, main.constant("flat", [4])]
        shape = main.operator("RESHAPE", operands, main.tensor("s", [4], "int32"))
        return main.operator("RESHAPE", [x, shape], main.tensor("a", [1, 8, 8, 2]))

    return tflite_before_conv(build, (1, 64, 2))


@pytest.mark.parametrize(
    ("built", "options"),
    [
        (dilated_with_activations(4), {"to": "folded"}),
        (window_model("MAX_POOL_2D", (8, 260), (1, 2), (1, 4)), {"target": "xnnpack"}),
    ],
    ids=["activations in a dilation", "65 slices"],
)
def test_a_large_tflite_site_is_rewritten(built, options):
    result = padtool.rewrite(built.pack(), **options)
    assert result.changed
    assert padtool.verify(built.pack(), result.model, runtime=True).answer == "equal"


def test_a_tflite_shape_may_come_from_a_constant_with_nine_axes():
    assert padtool.inspect(deep_tflite_constant().pack()).sites[0].input_size == (8, 8)


def test_a_shape_may_come_from_external_floats(tmp_path):
    body = f"s = Slice(table, i0, i3) t = Cast<to=7>(s) a = Reshape(x, t) {STRIDED}"
    built = line(body, [1, 1, 8], table=np.resize(np.float32([1, 1, 8]), 9))
    onnx.save(built, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert padtool.inspect(tmp_path / "model.onnx").sites[0].pads == ((0, 1),)


def test_a_field_is_followed_past_long_arithmetic():
    for built in (shape_among_others(33), ones_behind(40), behind_sines(40)):
        (axis,) = padtool.field(built).axes
        assert (axis.field, axis.blocked_by) == (3, [])
    assert padtool.stream(ones_behind(40), 1).states and padtool.stream(behind_sines(40), 1).states


def test_like_names_its_rounds(monkeypatch):
    monkeypatch.setattr(repair, "_ROUNDS_TRIED", 0)
    with pytest.raises(padtool.PadtoolError, match="after 0 rounds of repairs"):
        padtool.rewrite(conv(IMAGE, pads=[1, 1, 0, 0]), like=conv(IMAGE, pads=[0, 0, 1, 1]))


def test_tiles_and_ops_name_their_limits():
    with pytest.raises(padtool.PadtoolError, match="more than 1,048,576 tiles"):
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
