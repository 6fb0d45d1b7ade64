"""Small files that claim something huge, and models that grow in one way.

As a script, it runs every command on the named small files, or on all, under a 2 GB cap.
A name from COSTLY, or `costly` for all of them, stands for a file of just under 1 MB.
"""

import json
import resource
import struct
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper
from tflite_builder import VALID, Model, options

import padtool
from support.damage import MEMORY_CAP, commands, whole_model_commands
from support.onnx_models import conv, graph, model, node, port, strided_conv, weights
from support.tflite_models import ENCODINGS, add_strided_conv, add_window, window_model

# The places of Model.subgraphs, SubGraph.tensors and SubGraph.operators in TFLite's schema.
SUBGRAPHS, TENSORS, OPERATORS = 2, 0, 3

HUGE = 2**31 - 1
IMAGE, OPEN = [1, 1, 8, 8], [1, 1, "h", "w"]
OPSETS = [helper.make_opsetid("", 19), helper.make_opsetid("local", 1)]


def pool(shape, kernel, op="MaxPool", **attributes):
    return model([node(op, ["x"], ["y"], "pool", kernel_shape=kernel, **attributes)], shape)


def before_conv(nodes, shape=IMAGE, stored=None, **keywords):
    """The nodes lead from x to a."""
    stored = {"w": weights(3, 3), **(stored or {})}
    return model([*nodes, strided_conv("a")], shape, stored, **keywords)


def beside_conv(nodes, stored):
    """The nodes compute z from constants."""
    first = node("Relu", ["x"], ["a"])
    return before_conv([first, *nodes], stored=stored, outputs=[port("z", None)])


def in_turn(count, step, source="x", target="a"):
    """`step(source, target)` gives the nodes of one round."""
    names = [source, *(f"t{at}" for at in range(count - 1)), target]
    return [each for at in range(count) for each in step(names[at], names[at + 1])]


def filled(name, *shape):
    sizes = node("Constant", [], [f"{name}_shape"], value_ints=shape)
    return [sizes, node("ConstantOfShape", sizes.output, [name])]


def call(name, source, target):
    return node(name, [source], [target], domain="local")


def function(name, nodes):
    return helper.make_function("local", name, ["x"], ["a"], nodes, OPSETS)


def function_tower(depth, calls, bottom=None):
    """Each function calls the next one `calls` times."""
    bodies = [
        in_turn(calls, lambda x, y, at=at: [call(f"F{at + 1}", x, y)]) for at in range(depth - 1)
    ]
    bodies.append(bottom or [node("Relu", ["x"], ["a"])])
    functions = [function(f"F{at}", body) for at, body in enumerate(bodies)]
    return before_conv([call("F0", "x", "a")], functions=functions)


def loop(source, target, inner):
    ports = [port(f"go_{target}", [], "bool"), port(inner[0].input[-1], None)]
    results = [ports[0], port(inner[-1].output[0], None)]
    body = graph(inner, [port(f"i_{target}", [], "int64"), *ports], results)
    return node("Loop", ["count", "true", source], [target], body=body)


def endless(inner, **stored):
    stored |= {"count": 2**62, "true": True}
    return before_conv([loop("x", "a", inner)], stored=stored)


def nested_branches(depth):
    inner = [node("MaxPool", ["x"], ["b0"], kernel_shape=[2, 2], auto_pad="SAME_UPPER")]
    for at in range(depth):
        taken, other = graph(inner, [], [port(f"b{at}", None)]), graph([], [], [port("x", None)])
        target = "a" if at == depth - 1 else f"b{at + 1}"
        inner = [node("If", ["true"], [target], then_branch=taken, else_branch=other)]
    return before_conv(inner, stored={"true": True})


def claimed_weights(*dims):
    proto = conv(IMAGE)
    proto.graph.initializer[0].dims[:] = dims
    return proto


def tflite_tower(depth, calls):
    built = Model()
    for at in range(depth):
        body = built.subgraph(f"level {at}")
        x, flag = body.input("x", [1, 8, 8, 2]), body.constant("flag", [True], "bool")
        for _ in range(calls if at < depth - 1 else 0):
            branches = options("If", thenSubgraphIndex=at + 1, elseSubgraphIndex=at + 1)
            x = body.operator("IF", [flag, x], body.tensor("t", [1, 8, 8, 2]), options=branches)
        body.output(x if at else add_strided_conv(body, x))
    return built


def tflite_before_conv(build, shape=(1, 8, 8, 2)):
    built = Model()
    main = built.subgraph()
    main.output(add_strided_conv(main, build(main, main.input("x", list(shape)))))
    return built


def tflite_op(op, *constants, **keywords):
    def build(main, x):
        inputs = [main.constant(f"c{at}", values) for at, values in enumerate(constants)]
        return main.operator(op, [x, *inputs], main.tensor("a", [1, None, None, 2]), **keywords)

    return tflite_before_conv(build)


def tflite_cycle():
    built = tflite_op("PAD", [[0, 0], [1, 1], [1, 1], [0, 0]])
    operator = built.table.subgraphs[0].operators[0]
    operator.inputs[0] = operator.outputs[0]
    return built


def tflite_recursion():
    built = tflite_tower(2, 1)
    built.table.subgraphs[0].operators[0].builtinOptions.thenSubgraphIndex = 0
    return built


def tflite_sparse():
    built = window_model("CONV_2D", (8, 8))
    tensor = built.table.subgraphs[0].tensors[1]
    levels = [schema.DimensionMetadataT(denseSize=n) for n in (20_000, 3, 3, 2_000)]
    tensor.sparsity = schema.SparsityParametersT([0, 1, 2, 3], [], levels)
    return built


def tflite_shared(count, *slots):
    """Every entry of each of these vectors, outermost first, becomes its first entry."""
    built = window_model("CONV_2D", (8, 8))
    main = built.table.subgraphs[0]
    if len(slots) > 1:
        built.table.subgraphs += [schema.SubGraphT()] * count
    main.tensors += [schema.TensorT()] * count
    main.operators += [schema.OperatorT()] * count
    main.tensors[0].name, main.operators[0].inputs = "n" * count * 30, [0] * count * 10
    content = bytearray(built.pack())
    root = schema.Model.GetRootAs(bytes(content))
    for table, slot in zip((root.Subgraphs(0)._tab, root._tab), slots[::-1], strict=False):
        field = table.Offset(4 + 2 * slot)
        start = table.Vector(field)
        first = table.Indirect(start)
        for at in range(start, start + 4 * table.VectorLen(field), 4):
            struct.pack_into("<I", content, at, first - at)
    return bytes(content)


def doubled(x, y, axis=2):
    return [node("Concat", [x, x], [y], axis=axis)]


SAME = {"auto_pad": "SAME_UPPER"}
WIDE_PADS = [[0, 0], [4000, 4000], [4000, 4000], [0, 0]]
SMALL_FILES = {
    "input": lambda: conv([1, 1, 2**62, 2**62]),
    "weights": lambda: claimed_weights(HUGE, 1, 3, 3),
    "kernel": lambda: pool(IMAGE, [HUGE, HUGE], **SAME),
    "wide kernel": lambda: pool([1, 1, 500, 500], [2000, 2000], "AveragePool", **SAME),
    "widest kernel": lambda: pool(OPEN, [16000, 16000], strides=[3, 3], **SAME),
    "stride": lambda: conv(OPEN, strides=[HUGE, HUGE]),
    "wide stride": lambda: conv(OPEN, strides=[16000, 16000]),
    "wide stride and kernel": lambda: pool(OPEN, [16000] * 2, strides=[16000] * 2, **SAME),
    "transposed stride": lambda: model(
        [node("ConvTranspose", ["x", "w"], ["y"], strides=[16000] * 2, **SAME)],
        OPEN,
        {"w": weights(3, 3)},
    ),
    "dilation": lambda: conv(IMAGE, dilations=[HUGE, HUGE]),
    "pads": lambda: conv(IMAGE, pads=[HUGE, 0, 0, HUGE]),
    "wide pads": lambda: conv(IMAGE, strides=[1, 1], pads=[8000, 8000, 8001, 8001]),
    "Pad": lambda: before_conv(
        [node("Pad", ["x", "p"], ["a"])], stored={"p": [0, 0, 2**62, 2**62] * 2}
    ),
    "wide Pad": lambda: before_conv(
        [node("Pad", ["x", "p"], ["a"], mode="wrap")], stored={"p": [0, 0, 8000, 8000] * 2}
    ),
    "rank": lambda: pool([1] * 5002, [2] * 5000, **SAME),
    "rank 30": lambda: pool([1, 1, *"n" * 28], [2] * 28, strides=[2] * 28, **SAME),
    "rank on many nodes": lambda: before_conv(
        in_turn(3000, lambda x, y: [node("Add", [x, x], [y])]), [HUGE] * 20_000
    ),
    "doubling rank": lambda: before_conv(
        in_turn(40, lambda x, y: [node("Gather", [x, x], [y])]), dtype="int64"
    ),
    "doubling size": lambda: before_conv(in_turn(2000, doubled)),
    "squaring size": lambda: before_conv(
        in_turn(400, lambda x, y: [node("Tile", [x, "n"], [y])]), stored={"n": [1, 1, 2**62, 1]}
    ),
    "constant": lambda: beside_conv(filled("z", HUGE, HUGE), {}),
    "many constants": lambda: beside_conv(
        [
            *(each for at in range(40) for each in filled(f"c{at}", 5000, 5000)),
            node("Sum", [f"c{at}" for at in range(40)], ["z"]),
        ],
        {},
    ),
    "range": lambda: beside_conv(
        [node("Range", ["from", "to", "by"], ["z"])], {"from": 0, "to": 2**40, "by": 1}
    ),
    "broadcast": lambda: beside_conv(
        [*filled("p", 50000, 1), *filled("q", 1, 50000), node("Add", ["p", "q"], ["z"])], {}
    ),
    "product": lambda: beside_conv(
        [
            *filled("t", 4000, 4000),
            *in_turn(50, lambda x, y: [node("MatMul", [x, x], [y])], "t", "z"),
        ],
        {},
    ),
    "random": lambda: beside_conv([node("RandomNormal", [], ["z"], shape=[40000, 40000])], {}),
    "resize": lambda: before_conv(
        [node("Resize", ["x", "", "s"], ["a"], mode="cubic")],
        stored={"s": np.float32([1, 1, 2000, 2000])},
    ),
    "cycle": lambda: before_conv([node("Add", ["x", "y"], ["a"])]),
    "recursion": lambda: function_tower(2, 1, [call("F0", "x", "a")]),
    "deep functions": lambda: function_tower(500, 1),
    "deepest functions": lambda: function_tower(63, 1),
    "unfolding functions": lambda: function_tower(7, 10),
    "unfolding names": lambda: function_tower(6, 8, [node("Relu", ["x"], ["a"], "n" * 50_000)]),
    "nested branches": lambda: nested_branches(30),
    "endless loop": lambda: endless(in_turn(200, lambda x, y: [node("Neg", [x], [y])], "s", "r")),
    "doubling loop": lambda: endless(doubled("s", "r")),
    "longest open stride": lambda: pool(OPEN, [1024] * 2, strides=[1024] * 2, **SAME),
    "widest average": lambda: pool(IMAGE, [16384, 16384], "AveragePool", **SAME),
    "tflite input": lambda: window_model("CONV_2D", (HUGE, HUGE)),
    "tflite kernel": lambda: window_model("AVERAGE_POOL_2D", (8, 8), (HUGE, HUGE)),
    "tflite wide kernel": lambda: window_model("MAX_POOL_2D", (500, 500), (2000, 2000), (1, 1)),
    "tflite stride": lambda: window_model("CONV_2D", (None, None), strides=(HUGE, HUGE)),
    "tflite dilation": lambda: window_model("CONV_2D", (8, 8), dilations=(HUGE, HUGE)),
    "tflite output_shape": lambda: window_model(
        "TRANSPOSE_CONV", (8, 8), strides=(1000, 1000), out=(8000, 8000), dtype="int8"
    ),
    "tflite PAD": lambda: tflite_op("PAD", [[0, 0], [HUGE, 1], [1, HUGE], [0, 0]]),
    "tflite wide PAD": lambda: tflite_op("PAD", WIDE_PADS),
    "tflite TILE": lambda: tflite_op("TILE", [1, 1200, 1200, 1]),
    "tflite resize": lambda: tflite_op("RESIZE_BILINEAR", [11000, 11000]),
    "tflite rank": lambda: tflite_before_conv(lambda main, x: x, [HUGE] * 50_000),
    "tflite sparse": tflite_sparse,
    "tflite cycle": tflite_cycle,
    "tflite recursion": tflite_recursion,
    "tflite deep subgraphs": lambda: tflite_tower(300, 1),
    "tflite unfolding subgraphs": lambda: tflite_tower(8, 10),
    "tflite shared tensors": lambda: tflite_shared(10_000, TENSORS),
    "tflite shared operators": lambda: tflite_shared(10_000, OPERATORS),
    "tflite shared subgraphs": lambda: tflite_shared(5000, SUBGRAPHS, OPERATORS),
}


def readers_of_one_pad(count, shape=IMAGE):
    nodes = [node("Pad", ["x", "p"], ["a"], "pad")]
    nodes += [node("Conv", ["a", "w"], [f"y{at}"], f"conv{at}") for at in range(count)]
    nodes.append(node("Sum", [f"y{at}" for at in range(count)], ["y"]))
    return model(nodes, shape, {"w": weights(3, 3), "p": [0, 0, 1, 1] * 2})


def pad_chain(count):
    def block(x, y):
        names = [x, *(f"{y}_{at}" for at in range(31))]
        pads = [node("Pad", [names[at], "p"], [names[at + 1]]) for at in range(31)]
        return [*pads, node("Conv", [names[-1], "w"], [y])]

    return before_conv(in_turn(count // 12, block), stored={"p": [0, 0, 0, 1] * 2})


def wide_strides(count):
    nodes = [
        node("Conv", ["x", "w"], [f"y{at}"], strides=[16000 - at, 16000], pads=[0, 0, 1, 1])
        for at in range(count)
    ]
    return model([*nodes, node("Relu", ["y0"], ["y"])], OPEN, {"w": weights(3, 3)})


def function_calls(count):
    body = [node("MaxPool", ["x"], ["a"], kernel_shape=[2, 2], **SAME)]
    nodes = in_turn(count, lambda x, y: [call("F", x, y)])
    return before_conv(nodes, functions=[function("F", body)])


def unlike_function_calls(count):
    """Each call needs other pads, and so a copy of the function."""
    inner = node("MaxPool", ["x"], ["a"], **SAME)
    inner.attribute.add(name="kernel_shape", ref_attr_name="k", type=onnx.AttributeProto.INTS)
    nodes = in_turn(count, lambda x, y: [call("F", x, y)])
    for at, each in enumerate(nodes):
        each.attribute.append(helper.make_attribute("k", [1 + at % 8, 1 + at // 8]))
    return before_conv(nodes, functions=[function("F", [inner])])


def many_ports(count):
    nodes = [strided_conv(f"x{at}", f"y{at}", f"conv{at}") for at in range(count)]
    inputs, outputs = ([port(f"{n}{at}", OPEN) for at in range(count)] for n in "xy")
    return before_conv([node("Relu", ["x"], ["a"]), *nodes], inputs=inputs, outputs=outputs)


def readers_of_one_concat(count):
    nodes = [node("Relu", ["x"], ["r"]), node("Concat", ["r"] * count, ["a"], axis=0)]
    nodes += [node("MaxPool", ["a"], [f"y{at}"], kernel_shape=[2, 2]) for at in range(count)]
    return before_conv(nodes)


def tflite_readers_of_one_pad(count):
    built = Model()
    main = built.subgraph()
    x, amounts = main.input("x", [1, 8, 8, 2]), main.constant("p", [[0, 0], [1, 1], [1, 1], [0, 0]])
    a = main.operator("PAD", [x, amounts], main.tensor("a", [1, 10, 10, 2]))
    for at in range(count):
        shape = [1, 8, 8, 2]
        main.output(
            add_window(
                main,
                "MAX_POOL_2D" if at % 2 else "CONV_2D",
                a,
                shape,
                (3, 3),
                (1, 1),
                padding=VALID,
                name=f"y{at}",
            )
        )
    return built


GROWING = {
    "readers of one Pad": readers_of_one_pad,
    "readers of one Concat": readers_of_one_concat,
    "Pad chains": pad_chain,
    "wide strides": wide_strides,
    "function calls": function_calls,
    "unlike function calls": unlike_function_calls,
    "inputs and outputs": many_ports,
    "tflite readers of one PAD": tflite_readers_of_one_pad,
}


def chain(step, shape=IMAGE, **stored):
    """Builds `count` rounds of `step(source, target, number)`."""

    def build(count):
        numbers = iter(range(count))
        nodes = in_turn(count, lambda x, y: step(x, y, next(numbers)), target="y")
        return model(nodes, shape, stored)

    return build


def fan(op, shape, attributes, **stored):
    """Builds `count` readers of the input, each with `attributes(number)`."""

    def build(count):
        names = ["y", *(f"y{at}" for at in range(1, count))]
        nodes = [node(op, ["x", *stored], [y], **attributes(at)) for at, y in enumerate(names)]
        return model(nodes, shape, stored, outputs=[port(y, None) for y in names[1:]])

    return build


def padded_pool(x, y, _):
    return [
        node("Pad", [x, "p"], [f"{y}p"]),
        node("MaxPool", [f"{y}p"], [y], kernel_shape=[3, 3]),
    ]


def relu_before_pools(count):
    pools = in_turn(count, lambda x, y: padded_pool(x, y, 0), "r", "y")
    return model([node("Relu", ["x"], ["r"]), *pools], IMAGE, {"p": [0, 0, 1, 1] * 2})


def joined_inputs(count):
    names = [f"x{at}" for at in range(count)]
    inputs = [port(name, OPEN) for name in names]
    return before_conv([node("Sum", ["x", *names], ["a"])], OPEN, inputs=inputs)


def unfolding(count):
    """Some hundred calls of a long function, in a file that is large enough to allow them."""
    body = in_turn(count, lambda x, y: [node("MaxPool", [x], [y], kernel_shape=[2, 2], **SAME)])
    calls = in_turn(200, lambda x, y: [call("F", x, y)])
    return before_conv(calls, functions=[function("F", body)], doc_string="." * 3200 * count)


def long_period(count):
    first = node("MaxPool", ["x"], ["s"], kernel_shape=[1], strides=[1024])
    up = node("ConvTranspose", ["s", "w"], ["u"], strides=[1024])
    convs = in_turn(count, lambda x, y: [node("Conv", [x, "w"], [y], pads=[1, 2])], "u", "y")
    return model([first, up, *convs], [1, 1, "t"], {"w": weights(3)})


def large_runs(count):
    steps = in_turn(count, lambda x, y: [node("Erf", [x], [y])], target="a")
    return before_conv(steps, [1, 1, 1000, 1000])


def tflite_chain(count, size=8, op="MAX_POOL_2D", dtype="float32"):
    built, shape = Model(), [1, size, 8, 2]
    main = built.subgraph()
    x = main.input("x", shape, *ENCODINGS[dtype])
    for at in range(count):
        x = add_window(main, op, x, shape, (3, 3), (1, 1), dtype=dtype, name=f"t{at}")
    main.output(x)
    return built


def convolution(**attributes):
    return lambda x, y, _: [node("Conv", [x, "w"], [y], **attributes)]


LINE = [1, 1, "t"]
COSTLY = GROWING | {
    "fixed convolutions": chain(convolution(**SAME), w=weights(3, 3)),
    "run-time pads": fan("Conv", OPEN, lambda _: {"strides": [2, 2], **SAME}, w=weights(3, 3)),
    "strided chain": chain(convolution(strides=[2, 2], **SAME), OPEN, w=weights(3, 3)),
    "centred chain": chain(convolution(pads=[1, 1]), LINE, w=weights(3)),
    "Pads before max pools": relu_before_pools,
    "unlike strides": fan(
        "MaxPool",
        OPEN,
        lambda at: {"kernel_shape": [2 + at // 500] * 2, "strides": [1024 - at % 500] * 2, **SAME},
    ),
    "unlike kernels": fan(
        "AveragePool", [1, 1, 16000], lambda at: {"kernel_shape": [16000 - at % 15000], **SAME}
    ),
    "long axes": fan(
        "MaxPool", [1, 1, 4_000_000], lambda at: {"kernel_shape": [3], "pads": [1, at % 3]}
    ),
    "high rank": chain(
        lambda x, y, _: [node("MaxPool", [x], [y], kernel_shape=[2] * 30, **SAME)],
        [1, 1, *(f"n{at}" for at in range(30))],
    ),
    "joined inputs": joined_inputs,
    "unfolding": unfolding,
    "long period": long_period,
    "large runs": large_runs,
    "large windows": fan(
        "AveragePool", [1, 1, 300, 300], lambda _: {"kernel_shape": [9, 9], **SAME}
    ),
    "tflite chain": tflite_chain,
    "tflite large runs": lambda count: tflite_chain(count, 4000, "CONV_2D", "int8"),
}
"""These cost much for each byte, in some command."""


def grown(name, size=1_000_000):
    """One of COSTLY, of just under this many bytes."""
    count = 24
    for share in (0.2, 0.96):
        count = max(int(count * share * size / len(packed(COSTLY[name](count)))), 12)
    while len(content := packed(COSTLY[name](count))) >= size:
        count = int(count * 0.98 * size / len(content))
    return content


def packed(built):
    if isinstance(built, onnx.ModelProto):
        return built.SerializeToString()
    return built if isinstance(built, bytes) else built.pack()


def answer(command):
    try:
        result = command()
    except padtool.PadtoolError as error:
        return f"refused: {error}"
    report = list(result) if isinstance(result, dict) else result.to_dict()
    return json.dumps(report, ensure_ascii=False)[:20_000]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    with tempfile.TemporaryDirectory() as folder:
        for name in COSTLY if sys.argv[1:] == ["costly"] else sys.argv[1:] or SMALL_FILES:
            content = packed(SMALL_FILES[name]()) if name in SMALL_FILES else grown(name)
            answers, seconds = {}, {}
            calls = commands(content, content, Path(folder, "page.html"), 0)
            for title, command in (calls | whole_model_commands(content, content, 0)).items():
                start = time.process_time()
                answers[title] = answer(command)
                seconds[title] = round(time.process_time() - start, 2)
            print(json.dumps({"name": name, "seconds": seconds, "answers": answers}), flush=True)
