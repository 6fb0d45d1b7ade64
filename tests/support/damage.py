"""Seeded damage to generated models, and every command on the result.

As a script, `python -m support.damage COUNT [FIRST_SEED]` tries that many under a 2 GB cap.
"""

import random
import re
import resource
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from functools import cache, partial
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper
from tflite_builder import Model, options

import padtool
from padtool._formats import read
from padtool._io.files import Source
from padtool._run.executor import executor_for
from support.onnx_models import graph, model, node, port, strided_conv, weights
from support.random_chains import FORMS, OnnxChain, TfliteChain
from support.stored import is_tflite
from support.stray_operators import FLOATS, INT32, INT64, WORDS, stray_onnx, stray_tflite
from support.streaming import promising
from support.target_names import ONNX_TARGETS, TFLITE_TARGETS
from support.tflite_models import add_strided_conv, window_model

MEMORY_CAP = 2 << 30
ATTRIBUTES = """
    auto_pad axes axis ceil_mode channels_last count_include_pad dilations group kernel_shape mode
    output_padding output_shape p pads perm storage_order strides to value
""".split()  # noqa: SIM905
# Windows, Pad, control flow, and what exporters compute shapes with.
LIKELY_OPERATORS = """
    Abs Add And AveragePool Cast CastLike Ceil Clip Concat Constant ConstantOfShape Conv
    ConvInteger ConvTranspose Div Equal Expand Floor Gather Greater GreaterOrEqual Identity If Less
    LessOrEqual Loop LpPool Max MaxPool Min Mod Mul Neg Not Or Pad QLinearConv Range ReduceMax
    ReduceMin ReduceProd ReduceSum Reshape Round Scan Shape Sign Size Slice Squeeze Sub Tile
    Transpose Unsqueeze Where Xor com.microsoft.ConvTransposeWithDynamicPads
    com.microsoft.FusedConv com.microsoft.MaxpoolWithMask com.microsoft.NhwcConv
    com.microsoft.NhwcFusedConv com.microsoft.NhwcMaxPool com.microsoft.QLinearAveragePool
    com.microsoft.QLinearConv com.microsoft.nchwc.AveragePool com.microsoft.nchwc.Conv
    com.microsoft.nchwc.MaxPool
""".split()  # noqa: SIM905
ALL_OPERATORS = sorted({each.name for each in onnx.defs.get_all_schemas()})


def _onnx_with_bodies():
    def branch(name):
        return graph([strided_conv("b", name, name)], [], [port(name, None)])

    inner = [node("Pad", ["in", "amounts"], ["padded"]), node("Conv", ["padded", "w"], ["out"])]
    inner[1].attribute.append(helper.make_attribute_ref("strides", onnx.AttributeProto.INTS))
    inner[1].attribute[0].ref_attr_name = "strides"
    opsets = [helper.make_opsetid("", 19)]
    function = helper.make_function(
        "local", "F", ["in", "w", "amounts"], ["out"], inner, opsets, ["strides"]
    )
    body = graph(
        [node("Conv", ["state", "w"], ["next"], auto_pad="SAME_LOWER")],
        [port("i", [], "int64"), port("go", [], "bool"), port("state", None)],
        [port("go", [], "bool"), port("next", None)],
    )
    nodes = [
        node("F", ["x", "w", "amounts"], ["a"], domain="local", strides=[1, 1]),
        node("Loop", ["count", "true", "a"], ["b"], body=body),
        node("If", ["true"], ["y"], then_branch=branch("t"), else_branch=branch("e")),
    ]
    stored = {"w": weights(3, 3), "amounts": [0, 0, 1, 1] * 2, "count": 2, "true": True}
    return model(nodes, [1, 1, 8, 9], stored, functions=[function])


def _onnx_with_arithmetic():
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "axes"], ["size"]),
        node("Mod", ["size", "two"], ["odd"]),
        node("ConstantOfShape", ["six"], ["floats"]),
        node("Cast", ["floats"], ["zeros"], to=onnx.TensorProto.INT64),
        node("Concat", ["zeros", "odd"], ["amounts"], axis=0),
        node("Pad", ["x", "amounts"], ["padded"]),
        node("Conv", ["padded", "w"], ["a"], strides=[2, 2]),
        node("Resize", ["a", "", "scales"], ["b"]),
        node("ConvTranspose", ["b", "w"], ["c"], strides=[2, 2]),
        node("Slice", ["c", "starts", "ends", "axes"], ["y"]),
    ]
    stored = {"w": weights(3, 3), "axes": [2, 3], "two": 2, "six": [6], "starts": [0, 0]}
    stored |= {"ends": [-1, -1], "scales": np.float32([1, 1, 2, 2])}
    return model(nodes, [1, 1, 9, 8], stored)


def _tflite_with_subgraphs():
    built = Model()
    main, test, body = built.subgraph(), built.subgraph("test"), built.subgraph("body")
    x, flag = main.input("x", [1, 8, 8, 2]), main.constant("flag", [False], "bool")
    a, b = (main.tensor(name, [1, None, None, 2]) for name in "ab")
    main.operator(
        "WHILE", [x], a, options=options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    )
    branches = options("If", thenSubgraphIndex=2, elseSubgraphIndex=2)
    main.operator("IF", [flag, a], b, options=branches)
    shape = main.operator("SHAPE", [b], main.tensor("shape", [4], "int32"))
    main.output(main.operator("RESHAPE", [b, shape], main.tensor("y", [1, None, None, 2])))
    test.input("x", [1, None, None, 2])
    test.output(test.constant("go", [False], "bool"))
    body.output(add_strided_conv(body, body.input("x", [1, None, None, 2])))
    built.signature("serve", {"image": x}, {"y": main.table.outputs[0]})
    built.metadata("note", b"text")
    return built


@cache
def fixed_models():
    """What the chains lack: functions, subgraphs, computed sizes and the rarer operators."""
    windows = [
        window_model("CONV_3D", (4, 5, 6), (2, 3, 3), (1, 2, 2)),
        window_model("L2_POOL_2D", (6, 7)),
        window_model("CONV_2D", (6, 7), dtype="hybrid"),
    ]
    return [
        *(proto.SerializeToString() for proto in (_onnx_with_bodies(), _onnx_with_arithmetic())),
        *(built.pack() for built in (_tflite_with_subgraphs(), *windows)),
    ]


def sound_model(rng):
    """A rewrite adds run-time pads, crops and a second header, which are worth damaging too."""
    if rng.random() < 0.25:
        content = rng.choices(fixed_models(), [5, 5, 4, 1, 1, 1])[0]
    else:
        content = (OnnxChain if rng.random() < 0.6 else TfliteChain)(rng).model()
    return padtool.rewrite(content, rng.choice(FORMS)).model if rng.random() < 0.3 else content


def damaged_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, way = rng.randrange(len(content)), rng.random()
        if way < 0.05:
            return bytes(content[:at])
        if way > 0.8 and (words := re.findall(rb"[A-Za-z_]{3,}", content)):
            word = rng.choice(words)
            content = content.replace(word, b"\xff" + word[1:])
        elif way < 0.1:
            content[at : at + rng.randint(0, 8)] = rng.randbytes(rng.randint(1, 8))
        elif way < 0.4 and is_tflite(content):
            content[at & ~3 : (at & ~3) + 4] = np.int32(rng.choice(INT32)).tobytes()
        else:
            content[at] = rng.choice([0, 1, 127, 255, content[at] ^ 1 << rng.randrange(8)])
    return bytes(content)


def _changed_list(items, rng, pool):
    items, way = list(items), rng.random()
    if way < 0.65 and items:
        items[rng.randrange(len(items))] = rng.choice(pool)
    elif way < 0.75:
        items = [rng.choice(pool)] * len(items)
    elif way < 0.88:
        del items[rng.randrange(len(items) + 1) :]
    else:
        items += rng.choices(pool, k=rng.choice([1, 1, 2, 70]))
    return items


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from messages(inner)


def _damage_node(target, rng, names):
    way = rng.random()
    if way < 0.4:
        ports = rng.choice([target.input, target.input, target.output])
        ports[:] = _changed_list(ports, rng, names)
    elif way < 0.65:
        op = rng.choice(LIKELY_OPERATORS if rng.random() < 0.6 else ALL_OPERATORS)
        target.domain, _, target.op_type = op.rpartition(".")
        if rng.random() < 0.6:
            del target.attribute[:]
    elif way < 0.75 and target.attribute:
        del target.attribute[rng.randrange(len(target.attribute))]
    else:
        value = rng.choice([rng.choices(INT64, k=rng.randint(1, 4)), *_scalars(rng)])
        target.attribute.append(helper.make_attribute(rng.choice(ATTRIBUTES), value))


def _scalars(rng):
    return [rng.choice(pool) for pool in (INT64, FLOATS, WORDS)]


def _damage_attribute(target, rng, names):
    if rng.random() < 0.1:
        target.type = rng.randrange(15)
    elif rng.random() < 0.05:
        target.ref_attr_name = rng.choice(ATTRIBUTES)
    elif target.ints:
        target.ints[:] = _changed_list(target.ints, rng, INT64)
    else:
        target.i, target.f, word = _scalars(rng)
        target.s = word.encode()


def _damage_tensor(target, rng, names):
    way = rng.random()
    if way < 0.15:
        target.data_type = rng.randrange(28)
    elif way < 0.35:
        target.dims[:] = _changed_list(target.dims, rng, INT64)
    elif way < 0.4:
        target.name = rng.choice(names)
    else:
        dtype = rng.choice([np.int64, np.int64, np.float32])
        is_kept = target.data_type == onnx.TensorProto.INT64 and len(target.raw_data) % 8 == 0
        cells = np.frombuffer(target.raw_data, np.int64) if is_kept else [1]
        array = np.array(_changed_list(cells, rng, INT64 if dtype is np.int64 else FLOATS), dtype)
        array = rng.choice([array, array, array, array[None], array[:1].sum(), array > 0])
        target.CopyFrom(numpy_helper.from_array(np.asarray(array), target.name))


def _damage_port(target, rng, names):
    declared, way = target.type.tensor_type, rng.random()
    if way < 0.15:
        target.name = rng.choice(names)
    elif way < 0.35:
        declared.elem_type = rng.randrange(28)
    elif way < 0.45:
        declared.ClearField(rng.choice(["shape", "elem_type"]))
    else:
        dims = _changed_list([dim.dim_value for dim in declared.shape.dim], rng, INT64)
        target.type.CopyFrom(helper.make_tensor_type_proto(declared.elem_type, dims))


def _damage_body(target, rng, names):
    items = rng.choice([target.node, target.node, target.input, target.output])
    if items and rng.random() < 0.4:
        items.append(rng.choice(items))
    elif items:
        del items[rng.randrange(len(items))]


def _damage_opset(target, rng, names):
    target.version = rng.choice([*range(1, 26), *INT64])


_ONNX_DAMAGE = {
    onnx.NodeProto: (_damage_node, 6),
    onnx.AttributeProto: (_damage_attribute, 5),
    onnx.TensorProto: (_damage_tensor, 4),
    onnx.ValueInfoProto: (_damage_port, 3),
    onnx.GraphProto: (_damage_body, 1),
    onnx.FunctionProto: (_damage_body, 1),
    onnx.OperatorSetIdProto: (_damage_opset, 1),
}


def damaged_onnx(content, rng):
    proto = onnx.ModelProto.FromString(content)
    for _ in range(rng.choice([1, 1, 2, 3])):
        parts = [part for part in messages(proto) if type(part) in _ONNX_DAMAGE]
        nodes = [part for part in parts if isinstance(part, onnx.NodeProto)]
        names = ["", "missing", *(name for each in nodes for name in (*each.input, *each.output))]
        counts = Counter(map(type, parts))
        odds = [_ONNX_DAMAGE[type(part)][1] / counts[type(part)] for part in parts]
        (target,) = rng.choices(parts, odds)
        _ONNX_DAMAGE[type(target)][0](target, rng, names)
    return proto.SerializeToString()


def _damage_tflite_operator(table, body, rng):
    target, way = rng.choice(body.operators), rng.random()
    if way < 0.35:
        field = rng.choice(["inputs", "inputs", "outputs"])
        pool = [-1, *range(len(body.tensors))]
        setattr(target, field, _changed_list(getattr(target, field), rng, pool))
    elif way < 0.55:
        code = rng.choice([rng.randrange(160), rng.choice([1, 3, 4, 17, 34, 39, 60, 65, 67, 100])])
        target.opcodeIndex = len(table.operatorCodes)
        table.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, 1, code))
    elif way < 0.6 or not vars(target.builtinOptions or schema.PadOptionsT()):
        other = rng.choice(body.operators)
        target.builtinOptionsType = other.builtinOptionsType
        target.builtinOptions = rng.choice([other.builtinOptions, None])
    else:
        field = rng.choice(sorted(vars(target.builtinOptions)))
        is_wide = field.startswith(("stride", "dilation", "filter", "depth")) or "Index" in field
        setattr(target.builtinOptions, field, rng.choice(INT32 if is_wide else [0, 1, 2, 5, -1]))


def _damage_tflite_tensor(table, body, rng):
    target, way = rng.choice(body.tensors), rng.random()
    stored = table.buffers[target.buffer]
    if way < 0.35 and stored.data is not None and len(stored.data) % 4 == 0:
        cells = _changed_list(np.frombuffer(bytes(stored.data), np.int32), rng, INT32)
        stored.data = np.array(cells, np.int32).view(np.uint8)
    elif way < 0.6:
        target.shape = _changed_list(target.shape, rng, INT32)
    elif way < 0.7:
        target.shapeSignature = _changed_list(target.shape, rng, [-1, -1, 0, 5])
    elif way < 0.8:
        target.type = rng.randrange(-1, 21)
    elif way < 0.87:
        target.buffer = rng.randrange(len(table.buffers))
    else:
        target.quantization = schema.QuantizationParametersT(
            scale=rng.choices(FLOATS, k=rng.randrange(4)),
            zeroPoint=rng.choices(INT64, k=rng.randrange(3)),
            quantizedDimension=rng.choice(INT32),
        )


def damaged_tflite(content, rng):
    table = schema.ModelT.InitFromPackedBuf(content, 0)
    for _ in range(rng.choice([1, 1, 2, 3])):
        body, way = rng.choice(table.subgraphs), rng.random()
        if way < 0.45 and body.operators:
            _damage_tflite_operator(table, body, rng)
        elif way < 0.87:
            _damage_tflite_tensor(table, body, rng)
        elif way < 0.93 and body.operators:
            body.operators = _changed_list(body.operators, rng, body.operators)
        else:
            field, pool = rng.choice(["inputs", "outputs"]), [-1, *range(len(body.tensors))]
            setattr(body, field, _changed_list(getattr(body, field), rng, pool))
    return packed_table(table)


def packed_table(table):
    builder = flatbuffers.Builder()
    builder.Finish(table.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def damaged(seed):
    """The method, a model to compare with, and the damaged model."""
    rng = random.Random(seed)
    if rng.random() < 0.3:
        format, stray = rng.choice([("ONNX", stray_onnx)] * 2 + [("TFLite", stray_tflite)])
        return f"{format} operator", *[stray(rng)] * 2
    sound = sound_model(rng)
    format = "TFLite" if is_tflite(sound) else "ONNX"
    if rng.random() < 0.25:
        return f"{format} bytes", sound, damaged_bytes(sound, rng)
    damage = damaged_tflite if is_tflite(sound) else damaged_onnx
    return f"{format} structure", sound, damage(sound, rng)


def _stream(content, page):
    """Along the first axis that `field` finds, with every other open length set."""
    axes = padtool.field(content).axes
    axis = {axes[0].input: axes[0].axis} if axes else None
    grid = (axes and axes[0].grid) or 1
    try:
        return promising(content, grid, axis=axis, html=page)[0]
    except padtool.PadtoolError as error:
        if not (shapes := re.findall(r"--shape (\S+=\S+)", str(error))):
            raise
    shapes = dict(each.rsplit("=", 1) for each in shapes)
    return promising(content, grid, axis=axis, shapes=shapes)[0]


def _inputs(sound):
    """Each input's type and size. A dynamic batch gets 1, and another dynamic length 12."""
    ports = executor_for(read(Source(sound, None), {})).inputs
    return {
        port.name: (port.dtype, [n or (12 if at else 1) for at, n in enumerate(port.size or ())])
        for port in ports
        if not port.optional
    }


def _reshape(content, sound, choice):
    """Frees or doubles the axis behind the second, which is spatial in both formats."""
    shapes = {name: size for name, (_, size) in _inputs(sound).items()}
    for size in shapes.values():
        size[2:3] = ["L" if choice % 2 else 2 * n for n in size[2:3]]
    return padtool.reshape(content, shapes)


def _mask(content, sound, choice):
    shapes = {name: size for name, (_, size) in _inputs(sound).items()}
    return padtool.mask(content, shapes=shapes if choice % 2 or is_tflite(content) else None)


def _run(content, sound, choice):
    feeds = {
        name: np.ones([min(n, 300 if at < 5 else 1) for at, n in enumerate(size[:64])], dtype)
        for name, (dtype, size) in _inputs(sound).items()
    }
    return padtool.run(content, feeds, memory=1024 << choice % 8)


def whole_model_commands(content, sound, choice):
    """The commands that need sizes or data, which are those of the sound model."""
    return {
        "mask": partial(_mask, content, sound, choice),
        "reshape": partial(_reshape, content, sound, choice),
        "run": partial(_run, content, sound, choice),
        "tile": partial(padtool.tile, content),
    }


def commands(content, sound, page, choice):
    """The other commands by name. `choice` picks the target, and the one that draws a page."""
    targets = TFLITE_TARGETS if is_tflite(content) else ONNX_TARGETS
    target = targets[choice % len(targets)]
    calls = {
        "inspect": partial(padtool.inspect, content),
        **{form: partial(padtool.rewrite, content, form) for form in FORMS},
        "grow": partial(padtool.rewrite, content, "same", grow_kernels=True),
        "like": partial(padtool.rewrite, content, like=sound),
        "target": partial(padtool.rewrite, content, target=target),
        "check": partial(padtool.check, content, target),
        "verify": partial(padtool.verify, content),
        "compare": partial(padtool.verify, *(sound, content)[:: 1 if choice % 3 else -1]),
    }
    drawn = list(calls)[choice // len(targets) % len(calls)]
    return calls | {
        drawn: partial(calls[drawn], html=page),
        "field": partial(padtool.field, content, html=page),
        "fit": partial(padtool.fit, content),
        "stream": partial(_stream, content, page),
    }


def outcome(call):
    """Any other exception escapes, and so does a warning, since the library prints nothing."""
    with warnings.catch_warnings(action="error"):
        try:
            result = call()
        except padtool.PadtoolError as error:
            return "failed proof" if "the proof failed" in str(error) else "refusal"
        if not isinstance(result, dict):
            result.to_dict()
        return "result"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    tally, slowest = Counter(), (0.0, 0, "")
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            method, sound, content = damaged(seed)
            tally[method] += 1
            calls = commands(content, sound, Path(folder, "page.html"), seed)
            for name, call in (calls | whole_model_commands(content, sound, seed)).items():
                start = time.process_time()
                try:
                    tally[outcome(call)] += 1
                except Exception:
                    tally["FAILED"] += 1
                    print(f"seed {seed}, {name}", traceback.format_exc(limit=-2), flush=True)
                slowest = max(slowest, (time.process_time() - start, seed, name))
    for what, number in sorted(tally.items()):
        print(f"{number:7} {what}")
    print("slowest: {:.1f} s of CPU, seed {}, {}".format(*slowest))
    sys.exit(bool(tally["FAILED"]))
