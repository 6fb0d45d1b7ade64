"""Faults planted in the planner and the writers. The proof must catch each, and write nothing."""

from dataclasses import replace

import numpy as np
import pytest
from support import atrous
from support.brute_force import same_pads
from support.onnx_models import conv, model, node, port, resize, weights
from support.tflite_models import window_model
from support.twins import Twin

import padtool
from padtool._analysis import signs
from padtool._core import lengths
from padtool._core.geometry import Axis, Remainders, Span, Window
from padtool._formats import elementwise
from padtool._formats.onnx import new_nodes
from padtool._formats.tflite import write
from padtool._formats.tflite.draft import SubgraphDraft
from padtool._graph import patch as patches
from padtool._graph.operators import Sign
from padtool._rewrite import (
    builder,
    cures,
    dilations,
    driver,
    folds,
    forms,
    grow_kernels,
    pads,
    resizes,
    spellings,
)
from padtool._rewrite.builder import Builder

DYNAMIC = [1, 1, "h", "w"]
POOL = node("MaxPool", ["x"], ["y"], kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER")


@pytest.fixture
def caught(tmp_path, monkeypatch):
    def check(original, owner, name, fault, words, form="explicit", **options):
        """`fault` gets the real function and then that function's arguments."""
        padtool.rewrite(original, form, **options)
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **named: fault(real, *args, **named))
        with pytest.raises(padtool.PadtoolError, match=f"the proof failed.*{words}"):
            padtool.rewrite(original, form, output=tmp_path / "out", **options)
        assert not list(tmp_path.iterdir())

    return check


def with_pads(pads_for):
    def fault(real, model, edit):
        spelling, pairs = edit.spelling, pads_for(edit)
        if spelling.border or spelling.crop:
            wrong = replace(spelling, **{"border" if spelling.border else "crop": pairs})
        else:
            axes = (
                replace(a, pads=pair) for a, pair in zip(spelling.window.axes, pairs, strict=True)
            )
            wrong = replace(spelling, window=Window(tuple(axes)))
        return real(model, edit._replace(spelling=wrong))

    return fault


@pytest.mark.parametrize(
    "original",
    [
        conv([1, 1, 8, 8]),
        model([POOL], [1, 1, 8, 8]),
        window_model("CONV_2D", [8, 8], dtype="int8").pack(),
        window_model("TRANSPOSE_CONV", [4, 4], out=[8, 8]).pack(),
    ],
    ids=["Conv", "MaxPool", "CONV_2D", "TRANSPOSE_CONV"],
)
def test_swapped_begin_and_end(caught, original):
    swapped = with_pads(lambda edit: tuple(pair[::-1] for pair in edit.site.pads))
    caught(
        original, forms, "respelled", swapped, "top 0, bottom 1 in the original; top 1, bottom 0"
    )


@pytest.mark.parametrize(
    "original",
    [
        conv([1, 1, 8, 8], strides=[1, 1], dilations=[2, 2]),
        window_model("CONV_2D", [8, 8], strides=[1, 1], dilations=[2, 2]).pack(),
    ],
    ids=["onnx", "tflite"],
)
def test_ignored_dilation(caught, original):
    undilated = with_pads(lambda edit: (same_pads(8, 3),) * 2)
    caught(original, forms, "respelled", undilated, "top 2, bottom 2 in the original")


@pytest.mark.parametrize("opset", [8, 19])
def test_zero_fill_before_an_onnx_max_pool(caught, opset):
    caught(model([POOL], DYNAMIC, opset=opset), Builder, "_lowest", lambda *_: 0, "fill")


def test_zero_fill_where_the_zero_point_is_not_zero(caught):
    nodes = [node("ConvInteger", ["x", "w", "z"], ["y"], strides=[2, 2], auto_pad="SAME_UPPER")]
    stored = {"w": np.ones((1, 1, 3, 3), np.uint8), "z": np.uint8(7)}
    original = model(nodes, DYNAMIC, stored, dtype="uint8", out="int32")
    caught(original, Builder, "real_zero", lambda *_: 0, "fill")


@pytest.mark.parametrize(("dtype", "fill"), [("float32", 0), ("int8", -7), ("int8", -127)])
def test_wrong_fill_before_a_tflite_max_pool(caught, dtype, fill):
    def wrong(real, self, name, values, like=None, dtype=""):
        return real(self, name, fill if like else values, like, dtype)

    original = window_model("MAX_POOL_2D", [8, 8], dtype=dtype).pack()
    caught(original, SubgraphDraft, "constant", wrong, "fill")


@pytest.mark.parametrize("opset", [8, 19])
def test_swapped_run_time_amounts(caught, opset):
    original = conv(DYNAMIC)
    original.opset_import[0].version = opset
    caught(original, builder, "_same_amounts", lambda real, *args: real(*args)[::-1], "pads")


def test_constant_pads_that_hold_at_one_size_only(caught):
    def constant(real, self, site, data, border, padder):
        return real(self, site, data, ((0, 1), (0, 1)), padder)

    caught(conv(DYNAMIC), Builder, "with_border", constant, "at input size")


def test_a_writer_that_leaves_the_old_attributes(caught):
    caught(conv([1, 1, 8, 8]), new_nodes, "_window_attributes", lambda *_: {}, "still implicit")


def test_padded_tensor_without_the_quantisation(caught):
    def bare(real, self, name, code, like, shape, content):
        return real(self, name, code, None, shape, content)

    caught(window_model("CONV_2D", [8, 8], dtype="int8").pack(), SubgraphDraft, "_add", bare, "")


def test_pad_behind_its_reader(caught):
    def reversed_order(real, draft, analysis, patch):
        real(draft, analysis, patch)
        draft.subgraph(0).operators[0].reverse()

    caught(window_model("CONV_2D", [8, 8]).pack(), write, "apply", reversed_order, "")


def test_wrong_stored_shape(caught):
    def unpadded(real, self, name, like, size, *rest):
        return real(self, name, like, like.size, *rest)

    caught(window_model("CONV_2D", [8, 8]).pack(), SubgraphDraft, "activation", unpadded, "shape")


def padded_conv(*extra_outputs, fill=0):
    nodes = [
        node("Pad", ["x", "p", "fill"], ["t"]),
        node("Transpose", ["t"], ["u"], perm=[0, 1, 3, 2]),
        node("Conv", ["u", "w"], ["y"]),
    ]
    stored = {"p": [0, 0, 1, 0, 0, 0, 0, 2], "fill": np.float32(fill), "w": weights(3, 3)}
    return model(nodes, DYNAMIC, stored, outputs=[port(name, None) for name in extra_outputs])


def test_a_fold_that_ignores_the_fill(caught):
    caught(padded_conv(fill=2), folds.Folds, "_check_fill", lambda *_: None, "fill", "folded")


def test_a_fold_that_ignores_a_transpose(caught):
    caught(padded_conv(), folds, "_summed", lambda real, *a: real(*a)[::-1], "pads", "folded")


@pytest.mark.parametrize("output", ["t", "u"])
def test_a_fold_that_overlooks_another_reader(caught, output):
    def never_an_output(real, self, tensor):
        return len(tensor.readers) + self._surplus[tensor] > 0

    original = padded_conv(output)
    caught(original, patches._Unused, "_is_read", never_an_output, "another tensor", "folded")


@pytest.fixture
def planted(monkeypatch):
    """Checks that a fault, once planted, gets past neither the proof nor `verify`."""
    caches = spellings.geometry_of, spellings.spellings, spellings.same_spellings

    def check(original, form, plant):
        for cache in caches:
            cache.cache_clear()
        plant(monkeypatch.setattr)
        with pytest.raises(padtool.PadtoolError, match="the proof failed"):
            padtool.rewrite(original, form)
        monkeypatch.setattr(driver, "prove", lambda *_: None)
        unproved = padtool.rewrite(original, form)
        assert unproved.changed
        assert not padtool.verify(original, unproved.model).equal

    yield check
    for cache in caches:
        cache.cache_clear()


def with_the_odd_cell_in_front(patch):
    split = Axis._split
    patch(Axis, "_split", lambda self, total: split(self, total)[::-1])


def with_a_total_that_ignores_the_stride(patch):
    patch(Axis, "same_total", lambda self, size: self.extent - 1)


def with_an_extent_that_ignores_the_dilation(patch):
    patch(Axis, "extent", property(lambda self: self.kernel))


@pytest.mark.parametrize("format", ["onnx", "tflite"])
@pytest.mark.parametrize(
    ("plant", "window"),
    [
        (with_the_odd_cell_in_front, {"stride": 2}),
        (with_a_total_that_ignores_the_stride, {"stride": 2}),
        (with_an_extent_that_ignores_the_dilation, {"dilation": 2}),
    ],
)
def test_a_fault_in_the_same_formula(planted, format, plant, window):
    planted(Twin(format, (8, 8)).conv(**window).content(), "explicit", plant)


def test_a_fault_in_the_same_formula_of_a_transposed_convolution(planted):
    up = node("ConvTranspose", ["x", "w"], ["y"], strides=[2, 2], auto_pad="SAME_UPPER")
    planted(model([up], [1, 1, 4, 4], {"w": weights(3, 3)}), "explicit", with_the_odd_cell_in_front)


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_a_fault_in_the_size_that_same_gives(caught, format):
    def rounded_down(real, self, size):
        span = real(self, size)
        return Span(span.begin, span.end, size // self.stride) if self.is_same else span

    original = Twin(format, (9, 9)).conv(stride=2).conv(stride=2).content()
    caught(original, Axis, "span", rounded_down, "an input of 9 does not give 4 cells")


def with_data_that_is_never_negative(patch):
    patch(signs.ValueRanges, "is_never_below", lambda *_: True)


def with_a_wrong_sign_in_the_table(patch):
    for table, name in ((elementwise.ONNX, "Neg"), (elementwise.TFLITE, "NEG")):
        wrong = table | {name: replace(table[name], sign=Sign.KEPT)}
        patch(elementwise, "ONNX" if table is elementwise.ONNX else "TFLITE", wrong)


@pytest.mark.parametrize("format", ["onnx", "tflite"])
@pytest.mark.parametrize(
    "plant", [with_data_that_is_never_negative, with_a_wrong_sign_in_the_table]
)
def test_a_fault_in_the_sign_analysis(planted, format, plant):
    original = Twin(format, (8, 8)).relu().negate().pad((1, 1)).max_pool().content()
    assert padtool.rewrite(original, "folded").kept
    planted(original, "folded", plant)


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_a_fault_in_the_remainder_of_a_length(caught, format):
    def always_even(real, dim, stride):
        return dim if isinstance(dim, int) else Remainders(2, frozenset([0]))

    original = Twin(format, (None, None)).resize(3).conv(stride=2).content()
    caught(original, lengths, "axis_size", always_even, "the input can have a length of 3075")


def edge_padded(mode="reflect", shape=DYNAMIC):
    pad = node("Pad", ["x", "p", "fill"], ["y"], mode=mode)
    return model([pad], shape, {"p": [0, 0, 2, 1, 0, 0, 1, 2], "fill": np.float32(3)})


@pytest.mark.parametrize("shape", [DYNAMIC, [1, 1, 6, 7]])
def test_a_mirror_that_repeats_the_border(caught, shape):
    def repeating(real, at, length, mode):
        return real(at, length, "symmetric")

    caught(edge_padded(shape=shape), pads, "_copied", repeating, "other cells", "concat")


def test_a_wrap_that_holds_for_long_axes_only(caught):
    def once(real, build, data, axis, cut, amount):
        return build.slice(data, {axis: cut})

    caught(edge_padded("wrap"), pads, "_wrapped", once, "shape", "concat")


@pytest.mark.parametrize("shape", [DYNAMIC, [1, 1, 6, 7]])
def test_a_block_of_another_value(caught, shape):
    def zeros(real, self, beside, axis, length, fill):
        return real(self, beside, axis, length, 0)

    caught(edge_padded("constant", shape), Builder, "block", zeros, "another fill", "concat")


def test_a_dilation_with_its_pads_on_the_wrong_side(caught):
    def swapped(real, *arguments):
        blocks, pads = real(*arguments)
        return blocks, tuple(pair[::-1] for pair in pads)

    original = atrous.atrous([atrous.Axis(9, 3, 2, (4, 0))] * 2)
    caught(original, dilations, "_blocks_and_pads", swapped, "other cells", "folded")


def test_zero_weights_on_the_wrong_side(caught):
    def swapped(real, build, stored, rows):
        return real(build, stored, tuple(pair[::-1] for pair in rows))

    original = Twin("tflite", (8, 8)).pad((1, 1)).conv(stride=2, is_same=False).content()
    caught(
        original,
        grow_kernels,
        "_with_rows",
        swapped,
        "weights changed",
        "folded",
        grow_kernels=True,
    )


def test_a_factor_that_ignores_the_corners(caught):
    def nine(real, site, counts_pads, spelling, size):
        return np.minimum(real(site, counts_pads, spelling, size) + 1, 3)

    original = model([node("AveragePool", ["x"], ["y"], kernel_shape=[3], pads=[2, 2])], [1, 1, 8])
    caught(original, cures, "_axis_divisors", nine, "divide", None, target="rknn")


def test_a_resize_that_takes_other_cells(caught):
    original = resize("nearest", "asymmetric", "ceil")
    caught(original, resizes, "_repeats_cells", lambda *_: True, "", None, target="nnapi")
