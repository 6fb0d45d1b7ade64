"""Drives streamed models in the real runtimes: `python -m support.streaming COUNT [FIRST_SEED]`."""

import itertools
import json
import math
import re
import sys
from collections import Counter

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

import padtool
from support import judges
from support.nets import CHANNELS
from support.random_nets import PaddedDrawing, least_working, random_net, works
from support.stored import operator_names

FIRST_PADDED_SEED = 100_000
_FIRST_RUNS = 40


def metadata(content, key="padtool.stream"):
    """The report that the file carries, read by the format's own library."""
    if content[4:8] != b"TFL3":
        entries = {each.key: each.value for each in onnx.load_from_string(content).metadata_props}
        return json.loads(entries[key])
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    (entry,) = (each for each in model.metadata if each.name == key.encode())
    return json.loads(model.buffers[entry.buffer].data.tobytes())


def by_name(content):
    """A function from feeds to outputs, both by name."""
    if content[4:8] != b"TFL3":
        session = judges.session(content)
        names = [port.name for port in session.get_outputs()]
        return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))

    def run(feeds, runtime=judges.interpreter(content)):  # noqa: B008
        names = [port["name"] for port in runtime.get_output_details()]
        return dict(zip(names, judges.invoke(runtime, feeds), strict=True))

    return run


def in_tflite_micro(content):
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    lite, micro = judges.interpreter(content), Interpreter.from_bytes(content, arena_size=1 << 22)
    ports = lite.get_input_details(), lite.get_output_details()
    inputs, outputs = ([port["name"] for port in each] for each in ports)

    def run(feeds):
        for at, name in enumerate(inputs):
            micro.set_input(feeds[name], at)
        micro.invoke()
        return {name: micro.get_output(at).copy() for at, name in enumerate(outputs)}

    return run


def streamed(content, feeds, run=None, zero=0):
    """The outputs by name, as the design of `stream` says to get them."""
    report, run = metadata(content), run or by_name(content)
    chunk, first = report["chunk"], report["inputs"][0]
    total = feeds[first["name"]].shape[first["axis"]]
    steps, rest = divmod(total, report["grid"])
    ends = [
        o["delay"] + steps * report["grid"] * o["chunk"] // chunk + o["tail"][rest]
        for o in report["outputs"]
    ]
    given = {s["input"]: np.full(s["shape"], s["initial"], s["dtype"]) for s in report["states"]}
    results = []
    for start in itertools.count(0, chunk):
        if all(
            len(results) * o["chunk"] >= n for o, n in zip(report["outputs"], ends, strict=True)
        ):
            break
        real = min(max(total - start, 0), chunk)
        given = feeds | given
        for port in report["inputs"]:
            x = np.moveaxis(feeds[port["name"]], port["axis"], 0)
            junk = (np.nan if x.dtype.kind == "f" else 99) if report["valid"] else zero
            part = np.full((chunk, *x.shape[1:]), junk, x.dtype)
            part[:real] = x[start : start + real]
            given[port["name"]] = np.ascontiguousarray(np.moveaxis(part, 0, port["axis"]))
        if report["valid"]:
            given[report["valid"]] = np.array(
                [real], "int32" if content[4:8] == b"TFL3" else "int64"
            )
        results.append(run(given))
        given = {state["input"]: results[-1][state["output"]] for state in report["states"]}
    return {
        o["name"]: np.concatenate([each[o["name"]] for each in results], o["axis"]).take(
            range(o["delay"], end), o["axis"]
        )
        for o, end in zip(report["outputs"], ends, strict=True)
    }


def assert_streams(original, content, all_feeds, run=None):
    whole, run = by_name(original), run or by_name(content)
    for feeds in all_feeds:
        expected, found = whole(feeds), streamed(content, feeds, run)
        judges.assert_same([found[name] for name in expected], list(expected.values()), 1e-4)


def multiplications(content):
    """Those in the convolutions of one run of a streamed ONNX model."""
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(content)).graph
    ports = *graph.value_info, *graph.output
    cells = {p.name: math.prod(d.dim_value for d in p.type.tensor_type.shape.dim) for p in ports}
    taps = {each.name: math.prod(each.dims[1:]) for each in graph.initializer}
    return sum(cells[n.output[0]] * taps[n.input[1]] for n in graph.node if n.op_type == "Conv")


def drawn(seed):
    """A network, which of its axes is time, and a length for each other."""
    format, dtype = (("onnx", "float32"), ("tflite", "float32"), ("tflite", "int8"))[seed % 4 % 3]
    rank = (1, 1, 2, 2, 1 if dtype == "int8" else 3)[seed % 5]
    keywords = {"outputs": 1 + (seed % 7 == 0), "is_streamed": True, "dtype": dtype}
    if seed >= FIRST_PADDED_SEED:
        keywords["kind"] = PaddedDrawing
    net, probes = random_net(seed, format, [None] * rank, **keywords)
    if not probes:
        return None
    time = seed // 20 % rank
    size = [None if at == time else least_working(net, at, 7) for at in range(rank)]
    return random_net(seed, format, size, **keywords)[0], time, size


def signal(net, size, total):
    shape = (1, CHANNELS, *(length or total for length in size))
    x = (
        judges.noise(shape, "int8", seed=total)
        if net.dtype == "int8"
        else np.random.default_rng(total).normal(size=shape).astype("float32")
    )
    return {"x": net.to_file(x)}


def _leaves_gaps(site):
    return site.kind == "conv_transpose" and (
        max(site.dilations) > 1 or any(map(int.__gt__, site.strides, site.kernel))
    )


def _copies(site):
    return site.kind == "pad" and site.mode != "constant"


def promising(content, chunk, **keywords):
    """The stream, with the --multiple that a refusal asks for, and that promise or else 1."""
    try:
        return padtool.stream(content, chunk, **keywords), 1
    except padtool.PadtoolError as error:
        if not (advice := re.search(r"promise that with --multiple (\d+)", str(error))):
            raise
    return padtool.stream(content, chunk, multiple=int(advice[1]), **keywords), int(advice[1])


def _ignores_its_input(net, time, size):
    run, feeds = by_name(net.content()), signal(net, size, least_working(net, time, 60))
    first, second = run(feeds), run({"x": ~feeds["x"] if net.dtype == "int8" else -9 * feeds["x"]})
    return any(np.array_equal(first[name], second[name], equal_nan=True) for name in first)


def least_delays(content, result, signals):
    """For each output, a delay that no stream can beat, found by changing the end of each signal.

    A cell that changes with a later chunk cannot be handed out before that chunk has come.
    """
    run, axis, least = by_name(content), result.inputs[0].axis, [0] * len(result.outputs)
    for feeds in signals:
        x, whole = feeds["x"], run(feeds)
        for runs in range(1, min(-(-x.shape[axis] // result.chunk), _FIRST_RUNS)):
            head, tail = np.split(x, [runs * result.chunk], axis)
            for other in (~tail, tail // 2) if x.dtype == "int8" else (tail + 99, tail - 99):
                changed = run({"x": np.concatenate([head, other], axis)})
                for at, output in enumerate(result.outputs):
                    a, b = whole[output.name], changed[output.name]
                    if (cells := np.nonzero((a != b) & (a == a))[output.axis]).size:
                        least[at] = max(least[at], runs * output.chunk - cells.min())
    return least


def check_stream(seed, runner=by_name):
    if not (found := drawn(seed)):
        return "never runs"
    net, time, size = found
    content = net.content()
    try:
        by_name(content)
    except Exception:
        # onnxruntime infers a wrong size behind some pools of a fixed size.
        return "never runs"
    axis = next(each for each in padtool.field(content).axes if each.axis == net.axis(time))
    chunk = axis.grid * (1, 2, 5)[seed % 3]
    try:
        result, promise = promising(content, chunk)
    except padtool.PadtoolError as error:
        if "cannot be proved" in str(error) and _ignores_its_input(net, time, size):
            return "refused, since an output ignores the input"
        raise
    assert result.grid == axis.grid
    assert not {"If", "Loop", "Shape", "IF", "WHILE", "SHAPE"} & set(operator_names(result.model))
    lengths = (
        *range(axis.sizes.min, axis.sizes.min + 2 * max(axis.grid, promise) + 2),
        *range(60, 60 + axis.grid),
    )
    totals = [n for n in lengths if works(net, time, n) and n % promise == 0]
    assert totals
    signals = [signal(net, size, total) for total in totals]
    assert_streams(content, result.model, signals, runner(result.model))
    ahead = max(axis.halo[1], axis.grid * math.ceil(axis.context[1] / axis.grid))
    delays = [output.delay for output in result.outputs]
    needed = [ahead * kept.scale[0] / kept.scale[1] for kept in axis.outputs]
    if np.greater(delays, needed).any():
        # The halo leaves out that the first cells of a mirror copy later ones.
        needed = np.maximum(needed, least_delays(content, result, signals[-1:]))
    if np.greater(delays, needed).any():
        # Behind gaps that a later stride picks out, the delay is only an upper bound.
        # The wait for a copied cell can add to a later layer's delay.
        assert any(_leaves_gaps(s) or _copies(s) for s in padtool.inspect(content).sites)
        return "streamed, later than needed"
    return "streamed, with --multiple" if promise > 1 else "streamed"


def main(count, first=0, runner=by_name):
    outcomes = Counter()
    for seed in range(first, first + count):
        try:
            outcomes[check_stream(seed, runner)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
    print(*(f"{count:6} {what}" for what, count in sorted(outcomes.items())), sep="\n")
    return bool(outcomes["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
