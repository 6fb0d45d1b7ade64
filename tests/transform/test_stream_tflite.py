"""What a TFLite file holds beside its operators stays true when it is streamed."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers.table import Table
from support import judges
from support.streaming import assert_streams, streamed
from tflite_builder import SAME, Model, options

import padtool

SHAPE = [1, 8, 1, 2]
FEEDS = {"x": judges.noise(SHAPE)}


def add_conv(graph, data, name):
    weights = graph.constant(f"{name}/weights", judges.noise((2, 3, 1, 2)), "float32")
    bias = graph.constant(f"{name}/bias", [1, 2], "float32")
    table = options("Conv2D", padding=SAME, strideH=1, strideW=1)
    return graph.operator(
        "CONV_2D", [data, weights, bias], graph.tensor(name, SHAPE), options=table
    )


def two_convs(beside=lambda model, graph: None):
    """`beside` may give a tensor, which is added to the input."""
    model = Model()
    graph = model.subgraph()
    data = x = graph.input("x", SHAPE)
    if (offset := beside(model, graph)) is not None:
        data = graph.operator("ADD", [x, offset], graph.tensor("z", SHAPE), options=options("Add"))
    inner = add_conv(graph, data, "inner")
    graph.output(y := add_conv(graph, inner, "y"))
    return model, x, inner, y


@pytest.mark.parametrize(
    ("taken_input", "taken_output"), [("state_0", "next_state_0"), ("a", "valid")]
)
def test_new_ports_keep_clear_of_the_names_in_a_signature(taken_input, taken_output):
    model, x, _, y = two_convs()
    model.signature("serve", {taken_input: x}, {taken_output: y})
    content = padtool.stream(model.pack(), 4, 1).model
    (signature,) = schema.ModelT.InitFromPackedBuf(content, 0).signatureDefs
    names = [port.name for port in (*signature.inputs, *signature.outputs)]
    assert len(set(names)) == len(names)
    runner = judges.interpreter(content).get_signature_runner()

    def run(feeds):
        results = runner(**{taken_input if k == "x" else k: v for k, v in feeds.items()})
        return results | {"y": results[taken_output]}

    judges.assert_same([streamed(content, FEEDS, run)["y"]], judges.run_tflite(model.pack(), FEEDS))


def test_another_signature_stays_and_is_named():
    model, x, _, y = two_convs()
    other = model.subgraph("other")
    other.output(result := add_conv(other, data := other.input("x", SHAPE), "y"))
    model.signature("first", {"x": x}, {"y": y})
    model.signature("second", {"x": data}, {"y": result}, 1)
    new = padtool.stream(model.pack(), 4, "x=1")
    assert [note.code for note in new.notes] == ["other_signatures"]
    assert_streams(model.pack(), new.model, [FEEDS])
    before, after = (
        judges.interpreter(each).get_signature_runner("second")(**FEEDS)["y"]
        for each in (model.pack(), new.model)
    )
    assert np.array_equal(before, after)


def test_a_signature_that_returns_an_inner_tensor_is_refused():
    model, x, inner, y = two_convs()
    model.signature("serve", {"x": x}, {"y": y, "features": inner})
    with pytest.raises(padtool.PadtoolError, match="a signature returns 'inner'"):
        padtool.stream(model.pack(), 4, 1)


def test_a_subgraph_that_another_calls_is_refused():
    model, *_ = two_convs()
    other = model.subgraph("other")
    inputs = other.input("go", [1], "bool"), other.input("v", SHAPE)
    other.output(other.operator("IF", inputs, other.tensor("w", SHAPE), options=options("If")))
    model.signature("second", {"go": 0, "v": 1}, {"w": 2}, 1)
    with pytest.raises(padtool.PadtoolError, match="cannot stream IF 'w'"):
        padtool.stream(model.pack(), 4, 1)


def add_variable(graph):
    handle = graph.tensor("handle", [])
    graph.table.tensors[handle].type = schema.TensorType.RESOURCE
    return graph.operator("VAR_HANDLE", [], handle, options=options("VarHandle", sharedName="v"))


def add_without_output(graph, name, inputs, table=None):
    graph.operator(name, inputs, 0, options=table)
    graph.table.operators[-1].outputs = []


def variable(model, graph, is_written=False):
    first = model.subgraph("set_up")
    start = first.constant("start", [3, 4], "float32")
    add_without_output(first, "ASSIGN_VARIABLE", [add_variable(first), start])
    add_without_output(graph, "CALL_ONCE", [], options("CallOnce", initSubgraphIndex=1))
    value = graph.operator("READ_VARIABLE", [handle := add_variable(graph)], graph.tensor("v", [2]))
    if is_written:
        negated = graph.operator("NEG", [value], graph.tensor("negated", [2]))
        add_without_output(graph, "ASSIGN_VARIABLE", [handle, negated])
    return value


def test_a_variable_that_is_only_read_keeps_its_value():
    model = two_convs(variable)[0].pack()
    assert_streams(model, padtool.stream(model, 4, 1).model, [FEEDS])


def drawn(model, graph):
    shape = graph.constant("shape", [2])
    return graph.operator("RANDOM_UNIFORM", [shape], graph.tensor("drawn", [2]))


@pytest.mark.parametrize(
    ("beside", "reason"),
    [
        (drawn, "RANDOM_UNIFORM 'drawn', which differs"),
        (lambda model, graph: variable(model, graph, True), "READ_VARIABLE 'v', which differs"),
    ],
)
def test_what_would_change_from_chunk_to_chunk_is_refused(beside, reason):
    with pytest.raises(padtool.PadtoolError, match=reason):
        padtool.stream(two_convs(beside)[0].pack(), 4, 1)


def test_a_write_that_no_output_needs_is_not_dropped():
    def written(model, graph):
        variable(model, graph, is_written=True)

    with pytest.raises(padtool.PadtoolError, match=r"ASSIGN_VARIABLE.*state"):
        padtool.stream(two_convs(written)[0].pack(), 4, 1)


def test_an_arena_plan_is_reset_with_a_note():
    model, *_ = two_convs()
    assert padtool.stream(model.pack(), 4, 1).notes == []
    name, offsets = "OfflineMemoryAllocation", [0, -1, -1, 64, -1, -1, 0]
    model.metadata(name, np.int32([1, 0, len(offsets), *offsets]).tobytes())
    result = padtool.stream(model.pack(), 4, 1)
    assert [note.code for note in result.notes] == ["arena_plan_reset"]
    plan = np.frombuffer(stored_metadata(result.model, name.encode()), "int32").tolist()
    count = len(schema.ModelT.InitFromPackedBuf(result.model, 0).subgraphs[0].tensors)
    assert plan == [1, 0, count, *[-1] * count]


def descriptions():
    """TFLITE_METADATA for one input and one output, laid out as metadata_schema.fbs says."""
    builder = flatbuffers.Builder()

    def table(fields):
        builder.StartObject(max(fields) + 1)
        for slot, offset in fields.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    def one(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    ports = [one(table({0: builder.CreateString(name)})) for name in ("sound", "clean")]
    subgraphs = one(table({2: ports[0], 3: ports[1]}))
    builder.Finish(table({0: builder.CreateString("denoiser"), 3: subgraphs}), b"M001")
    return bytes(builder.Output())


def stored_metadata(content, name):
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    (entry,) = (each for each in model.metadata if each.name == name)
    return model.buffers[entry.buffer].data.tobytes()


def test_the_descriptions_cover_every_input_and_output():
    def name(table):
        return table.String(table.Pos + table.Offset(4)).decode()

    def tables(table, slot):
        field = table.Offset(4 + 2 * slot)
        places = (table.Vector(field) + 4 * at for at in range(table.VectorLen(field)))
        return [Table(table.Bytes, table.Indirect(place)) for place in places]

    model = two_convs()[0]
    model.metadata("TFLITE_METADATA", descriptions())
    content = padtool.stream(model.pack(), 4, 1).model
    stored, runtime = stored_metadata(content, b"TFLITE_METADATA"), judges.interpreter(content)
    root = Table(stored, int.from_bytes(stored[:4], "little"))
    (subgraph,) = tables(root, 3)
    inputs, outputs = (
        [port["name"] for port in ports[1:]]
        for ports in (runtime.get_input_details(), runtime.get_output_details())
    )
    assert (stored[4:8], name(root)) == (b"M001", "denoiser")
    assert list(map(name, tables(subgraph, 2))) == ["sound", *inputs]
    assert list(map(name, tables(subgraph, 3))) == ["clean", *outputs]


@pytest.mark.parametrize("stored", [b"no", descriptions()[:30]])
def test_unreadable_descriptions_stay_as_they_are(stored):
    model = two_convs()[0]
    model.metadata("TFLITE_METADATA", stored)
    assert stored_metadata(padtool.stream(model.pack(), 4, 1).model, b"TFLITE_METADATA") == stored


@pytest.mark.parametrize(("across", "fill"), [(0, None), (1, None), (1, 90)])
@pytest.mark.parametrize("padded", [(0.5, -7), (0.25, 5)])
def test_a_pad_that_changes_the_quantisation_copies_its_bytes(padded, across, fill):
    model = Model()
    graph = model.subgraph()
    x = graph.input("x", [1, None, 2, 2], "int8", 0.5, 5)
    amounts = graph.constant("amounts", [[0, 0], [2, 1], [across, 0], [0, 0]])
    wide = graph.tensor("wide", [1, None, 2 + across, 2], "int8", *padded)
    if fill:
        graph.operator("PADV2", [x, amounts, graph.constant("fill", fill, "int8", *padded)], wide)
    else:
        graph.operator("PAD", [x, amounts], wide)
    table = options("Pool2D", padding=SAME, strideH=1, strideW=1, filterHeight=3, filterWidth=1)
    y = graph.tensor("y", [1, None, 2 + across, 2], "int8", *padded)
    graph.output(graph.operator("MAX_POOL_2D", [wide], y, options=table))
    feeds = [{"x": judges.noise((1, total, 2, 2), "int8")} for total in range(1, 8)]
    content = padtool.stream(model.pack(), 2, 1).model
    assert_streams(model.pack(), content, feeds)
    assert not padtool.verify(content).differences


@pytest.mark.parametrize("is_exclusive", [False, True])
def test_a_running_sum(is_exclusive):
    model = Model()
    graph = model.subgraph()
    inner = add_conv(graph, graph.input("x", SHAPE), "inner")
    inputs, table = [inner, graph.constant("axis", 1)], options("Cumsum", exclusive=is_exclusive)
    sums = graph.operator("CUMSUM", inputs, graph.tensor("sums", SHAPE), options=table)
    graph.output(add_conv(graph, sums, "y"))
    content = model.pack()
    assert_streams(content, padtool.stream(content, 3, 1).model, [FEEDS])
