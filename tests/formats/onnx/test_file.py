"""What an ONNX rewrite must leave alone, with the protobuf library as the oracle."""

import random

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from support.damage import fixed_models, messages
from support.judges import assert_same, noise, run_onnx
from support.onnx_models import conv, graph, model, node, strided_conv, weights
from support.protobuf import group, record, scrambled
from support.random_chains import FORMS, OnnxChain

import padtool
from padtool._formats.onnx import wire


def test_only_the_padding_attribute_changes():
    original = conv([1, 16, 8, 7], doc_string="about the node")
    original.producer_name, original.doc_string = "someone", "about the model"
    helper.set_model_props(original, {"labels": "cat, dog"})
    field_of_a_newer_onnx = b"\xfa\x07\x03new"
    content = original.SerializeToString() + field_of_a_newer_onnx
    expected = onnx.load_from_string(content)
    expected.graph.node[0].attribute[0].CopyFrom(helper.make_attribute("pads", [0, 1, 1, 1]))
    assert padtool.rewrite(content).model == expected.SerializeToString()


@given(st.lists(st.tuples(st.integers(0, 3000), st.booleans(), st.integers(0, 2)), max_size=5))
def test_skipping_weights_loses_nothing_else(tensors):
    def build(keep):
        built = conv([1, 1, 8, 8])
        for at, (cells, raw, place) in enumerate(tensors):
            values = np.arange(cells, dtype=np.float32)
            tensor = helper.make_tensor(
                f"t{at}", 1, [cells], values.tobytes() if raw else values, raw
            )
            if not keep and values.nbytes > wire.LARGEST_KEPT_PAYLOAD:
                tensor.ClearField("raw_data" if raw else "float_data")
            constant = node("Constant", [], [f"t{at}"], value=tensor)
            nested = node("Custom", [], [f"u{at}"], body=graph([constant], [], []))
            if place:
                built.graph.node.append([constant, nested][place - 1])
            else:
                built.graph.initializer.append(tensor)
        return built

    whole = build(keep=True)
    assert onnx.load_from_string(wire.without_weights(whole.SerializeToString())) == build(False)
    result = padtool.rewrite(whole).model
    assert result.graph.initializer == whole.graph.initializer
    assert result.graph.node[1:] == whole.graph.node[1:]


@pytest.fixture
def external(tmp_path):
    """Even the amounts of its Pad are external."""
    stored = {"w": weights(3, 3, channels=4), "amounts": np.array([0, 0, 1, 0, 0, 0, 0, 0])}
    built = model([node("Pad", ["x", "amounts"], ["z"]), strided_conv("z")], [1, 4, 8, 8], stored)
    expected = run_onnx(built, {"x": noise([1, 4, 8, 8])})
    path = tmp_path / "in" / "model.onnx"
    path.parent.mkdir()
    onnx.save(built, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path, expected


@pytest.mark.parametrize("folder", ["in", "."])
@pytest.mark.parametrize("saved_later", [False, True])
def test_external_data_stays_external_and_follows_the_output(
    external, tmp_path, folder, saved_later
):
    (path, expected), output = external, tmp_path / folder / "out.onnx"
    data = path.with_name("weights.bin").read_bytes()
    result = padtool.rewrite(path, output=None if saved_later else output)
    if saved_later:
        result.save(output)
    assert result.changed[0].pads == ((1, 1), (0, 1))
    for place in (path, output):
        assert place.with_name("weights.bin").read_bytes() == data
    assert_same(run_onnx(onnx.load(output), {"x": noise([1, 4, 8, 8])}), expected)
    assert onnx.load(output, load_external_data=False).graph.initializer[0].external_data


def test_other_data_of_the_same_name_is_not_overwritten(external, tmp_path):
    (tmp_path / "weights.bin").write_bytes(b"another model's")
    with pytest.raises(padtool.PadtoolError, match="holds other data"):
        padtool.rewrite(external[0], output=tmp_path / "out.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "weights.bin"]
    assert (tmp_path / "weights.bin").read_bytes() == b"another model's"


@pytest.mark.parametrize(("content", "words"), [(None, "missing"), (b"short", "truncated")])
def test_lost_external_data_is_named(external, content, words):
    data = external[0].with_name("weights.bin")
    data.write_bytes(content) if content else data.unlink()
    with pytest.raises(padtool.PadtoolError, match=f"weights.bin.*{words}"):
        padtool.inspect(external[0])


def test_external_data_outside_the_folder_is_refused(tmp_path):
    built = conv([1, 1, 8, 8])
    onnx.external_data_helper.set_external_data(built.graph.initializer[0], "../weights.bin")
    (tmp_path / "weights.bin").write_bytes(numpy_helper.from_array(weights(3, 3)).raw_data)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/model.onnx").write_bytes(built.SerializeToString())
    with pytest.raises(padtool.PadtoolError, match="outside the model's folder"):
        padtool.inspect(tmp_path / "in/model.onnx")


def without_unknown_fields(content):
    built = onnx.load_from_string(content)
    built.DiscardUnknownFields()
    return built


@pytest.mark.parametrize("seed", range(60))
def test_any_encoding_of_a_model_is_rewritten_as_the_library_reads_it(seed):
    rng = random.Random(seed)
    plain = fixed_models()[seed % 2] if seed % 3 else OnnxChain(rng).model()
    content = scrambled(onnx.load_from_string(plain), rng)
    assert without_unknown_fields(content) == onnx.load_from_string(plain)
    form = rng.choice(FORMS)
    result = padtool.rewrite(content, form).model
    assert without_unknown_fields(result) == without_unknown_fields(
        padtool.rewrite(plain, form).model
    )
    usual = onnx.load_from_string(content).SerializeToString()
    assert onnx.load_from_string(result) == onnx.load_from_string(
        padtool.rewrite(usual, form).model
    )


def test_an_unknown_group_survives_in_every_message_that_a_fixed_shape_changes():
    built = model([strided_conv("x")], [None, 1, None, None], {"w": weights(3, 3)})
    marks = []
    for at, message in enumerate(list(messages(built))):
        if getattr(message, "name", "") != "auto_pad":
            marks.append(group(999, record(1, b"mark %d" % at)))
            message.MergeFromString(marks[-1])
    content = built.SerializeToString()
    result = padtool.rewrite(content, shapes=[1, 1, 8, 7]).model
    assert [result.count(mark) for mark in marks] == [1] * len(marks)
    feeds = {"x": noise([1, 1, 8, 7])}
    assert_same(run_onnx(result, feeds), run_onnx(content, feeds))


@pytest.mark.parametrize("seed", range(10))
def test_a_shape_is_fixed_in_a_type_that_is_split_into_records(seed):
    built = model([strided_conv("x")], [None, 1, None, None], {"w": weights(3, 3)})
    content = scrambled(built, random.Random(seed))
    result = onnx.load_from_string(padtool.rewrite(content, shapes=[1, 1, 8, 7]).model)
    assert [dim.dim_value for dim in result.graph.input[0].type.tensor_type.shape.dim] == [
        1,
        1,
        8,
        7,
    ]
    feeds = {"x": noise([1, 1, 8, 7])}
    assert_same(run_onnx(result, feeds), run_onnx(built, feeds))


@pytest.mark.parametrize("front", [b"\x80\x02\x01", b"PK", group(15, b"")])
def test_a_model_may_start_as_another_kind_of_file_does(front):
    content = front + conv([1, 1, 8, 8]).SerializeToString()
    assert onnx.load_from_string(content).graph.node
    assert padtool.rewrite(content).model.startswith(front)


@pytest.mark.parametrize("end", [b"\x7b", b"\x7c", b"\x7b\x74", b"\x7b" * 200 + b"\x7c" * 200])
def test_a_group_without_its_partner_or_too_deep_is_damage(end):
    with pytest.raises(padtool.PadtoolError, match="truncated or damaged"):
        padtool.inspect(conv([1, 1, 8, 8]).SerializeToString() + end)


@pytest.mark.parametrize(("embed_mode", "copied"), [(0, ["npu.bin"]), (1, [])])
def test_the_file_of_a_compiled_partition_follows_the_output(tmp_path, embed_mode, copied):
    context = {"embed_mode": embed_mode, "ep_cache_context": "npu.bin"}
    nodes = [
        strided_conv("x", "z"),
        node("EPContext", ["z"], ["y"], domain="com.microsoft", **context),
    ]
    (path := tmp_path / "in/m.onnx").parent.mkdir()
    onnx.save(model(nodes, [1, 1, 8, 8], {"w": weights(3, 3)}), path)
    assert padtool.inspect(path).sites
    path.with_name("npu.bin").write_bytes(b"compiled")
    assert padtool.rewrite(path, output=tmp_path / "m.onnx").changed
    assert [file.name for file in tmp_path.glob("*.bin")] == copied


def test_amounts_are_read_from_external_floats_of_any_rank(tmp_path):
    nodes = [
        node("Reshape", ["table", "flat"], ["listed"]),
        node("Slice", ["listed", "first", "last"], ["floats"]),
        node("Cast", ["floats"], ["amounts"], to=onnx.TensorProto.INT64),
        node("Pad", ["x", "amounts"], ["y"]),
    ]
    table = np.float32([0, 0, 1, 2, 0, 0, 3, 4, 9, 9, 9, 9]).reshape(3, 2, 2)
    built = model(nodes, [1, 1, 8, 8], {"table": table, "flat": [-1], "first": [0], "last": [8]})
    onnx.save(built, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert padtool.inspect(tmp_path / "m.onnx").sites[0].pads[-2:] == ((1, 3), (2, 4))
