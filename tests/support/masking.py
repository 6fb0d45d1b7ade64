"""Runs masked models in the real runtimes, against the original on each item alone.

`python -m support.masking COUNT [FIRST_SEED]` tries random networks. With `exports` or `operators`
in place of the count it tries the shared exports, or a case of each operator.
"""

import json
import math
import random
import re
import sys
from collections import Counter
from contextlib import suppress

import numpy as np
import onnx

import padtool
from support import judges
from support.nets import CHANNELS
from support.random_nets import Drawing, PaddedDrawing, least_working, random_net, works
from support.stored import is_tflite, operator_names
from support.streaming import by_name, metadata
from support.whole_axis_nets import WholeAxisDrawing

_RUN_TIME_OPERATORS = {"If", "Loop", "Shape", "IF", "WHILE", "SHAPE"}


def first(shape):
    return tuple(map(slice, shape))


def batch_of(content, items, shapes):
    """The masked model's inputs, as its metadata says. Each item has the original's inputs."""
    feeds = {}
    for name, shape in shapes.items():
        dtype = items[0][name].dtype
        junk = (np.nan, 3e4, -3e4) if dtype.kind == "f" else (127, -128, 99)
        feeds[name] = x = np.empty((len(items), *shape[1:]), dtype)
        for row, item in enumerate(items):
            x[row] = np.array(junk[(row + item[name].size) % 3]).astype(dtype)
            x[row][first(item[name].shape[1:])] = item[name][0]
    for port in reversed(metadata(content, "padtool.mask")["inputs"]):
        lengths = [[item[port["name"]].shape[axis] for axis in port["axes"]] for item in items]
        feeds[port["lengths"]] = np.array(lengths, "int32" if is_tflite(content) else "int64")
    return feeds


def _zero_points(content):
    if not is_tflite(content):
        return {}
    ports = judges.interpreter(content).get_output_details()
    return {port["name"]: port["quantization"][1] for port in ports}


def _stateless(content):
    """A TFLite LSTM keeps its state, so each run gets a new interpreter."""
    return (lambda feeds: by_name(content)(feeds)) if is_tflite(content) else by_name(content)


def assert_masks(original, content, batches, tolerance=1e-4):
    """Each batch has the padded shapes by input, and items. Gives the largest relative error."""
    alone, run, worst = _stateless(original), _stateless(content), 0
    report, zeros = metadata(content, "padtool.mask"), _zero_points(content)
    for shapes, items in batches:
        results = run(batch_of(content, items, shapes))
        for row, item in enumerate(items):
            expected = alone(item)
            assert [port["name"] for port in report["outputs"]] == list(expected)
            for port in report["outputs"]:
                x, y = expected[port["name"]], results[port["name"]]
                if port["axes"]:
                    assert results[port["lengths"]][row].tolist() == [
                        x.shape[a] for a in port["axes"]
                    ]
                for axis in set(range(x.ndim)) - set(port["axes"]):
                    if y.shape[axis] != x.shape[axis]:
                        y = np.split(y, len(items), axis)[row]
                real, past = y[(*first(x.shape), ...)], y.copy()
                past[first(x.shape)] = zero = zeros.get(port["name"], 0)
                judges.assert_same([real], [x], tolerance, floor=1e-6)
                # An ONNX file does not say which integer of an output stands for 0.
                assert np.all(past == zero) or (y.dtype.itemsize == 1 and not zeros)
                if x.dtype.kind == "f" and np.isfinite(x).all() and x.any():
                    worst = max(worst, np.abs(real - x).max() / np.abs(x).max())
    return worst


def assert_fixed(content):
    """What an NPU's compiler needs."""
    assert not _RUN_TIME_OPERATORS & set(operator_names(content))
    if is_tflite(content):
        tensors = judges.interpreter(content).get_tensor_details()
        assert not [each["name"] for each in tensors if -1 in each["shape_signature"]]
        return
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model)
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    types = {port.name: port.type.tensor_type for port in (*graph.value_info, *graph.output)}
    for name in (name for node in graph.node for name in node.output if name):
        assert name in types and types[name].HasField("shape"), f"{name} has no shape"
        assert all(d.HasField("dim_value") for d in types[name].shape.dim), f"{name} is not fixed"


def noise(shape, dtype="float32"):
    if dtype != "float32":
        return judges.noise(shape, dtype, seed=math.prod(shape))
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def in_batches(items, size):
    return [(items * size)[start : start + size] for start in range(0, len(items), size)]


def refusal_of(error):
    """A refusal must name an operator. A failed proof is a fault of the planner."""
    if "was the same on every input" in str(error) and "proof failed" not in str(error):
        return "never follows its input"
    if "needs opset 9" in str(error):
        return "refused for its opset"
    if not (named := re.search(r"cannot mask (\S+) '", str(error))):
        raise error
    return f"refused at {named[1]}"


def drawn(seed):
    """A network, and a length for each axis that is not masked."""
    format, dtype = (("onnx", "float32"), ("tflite", "float32"), ("tflite", "int8"))[seed % 4 % 3]
    rank = (1, 1, 2, 2, 1 if dtype == "int8" else 3)[seed % 5]
    kind = (Drawing, WholeAxisDrawing, PaddedDrawing, WholeAxisDrawing)[seed // 4 % 4]
    batch = None if format == "onnx" else 1
    keywords = {"outputs": 1 + (seed % 7 == 0), "dtype": dtype, "kind": kind, "batch": batch}
    net, probes = random_net(seed, format, [None] * rank, **keywords)
    return net if probes else None


def check_mask(seed):
    if not (net := drawn(seed)):
        return "never runs"
    content, draw, rank = net.content(), random.Random(seed), len(net.size)
    room = (40, 20, 8)[rank - 1]
    padded = [
        least_working(net, a, least_working(net, a) + draw.randint(4, room)) for a in range(rank)
    ]
    legal = [[n for n in range(1, most + 1) if works(net, a, n)] for a, most in enumerate(padded)]
    sizes = [[own[0] for own in legal], padded]
    sizes += ([own[-1 - at % len(own)] for own in legal] for at in range(1, 7))
    sizes += ([draw.choice(own) for own in legal] for _ in range(7))
    items = [{"x": net.to_file(noise((1, CHANNELS, *size), net.dtype))} for size in sizes]
    is_fixed, batch = not net.is_onnx or draw.random() < 0.5, 3 if net.is_onnx else 1
    shape = net.layout([batch, CHANNELS, *padded])
    try:
        result = padtool.mask(content, shapes=shape if is_fixed else None)
    except padtool.PadtoolError as error:
        return refusal_of(error)
    if is_fixed:
        assert_fixed(result.model)
    batches = [({"x": shape}, some) for some in in_batches(items, batch)]
    if not is_fixed:
        longer = [least_working(net, axis, n + 1) for axis, n in enumerate(padded)]
        batches.append(({"x": [2, CHANNELS, *longer]}, items[-2:]))
    assert_masks(content, result.model, batches)
    return f"masked, {'onnx' if net.is_onnx else 'tflite'} {net.dtype}"


def _running(original, candidates):
    """The items that the original takes."""
    run = by_name(original)
    for item in candidates:
        with suppress(Exception):
            if all(y.size for y in run(item).values()):
                yield item


def check_export(path, entry, is_fixed=True):
    """Pads to the shape that the index gives, with items a little and much shorter."""
    content, shapes, axes = path.read_bytes(), entry["inputs"], entry["axes"]
    ports = {port.name: port.shape for port in judges.session(content).get_inputs()}
    is_batched = all(not isinstance(shape[0], int) for shape in ports.values())
    padded = {name: [1 + is_batched, *shape[1:]] for name, shape in shapes.items()}
    try:
        result = padtool.mask(content, shapes=padded if is_fixed else None)
    except padtool.PadtoolError as error:
        return refusal_of(error)
    if is_fixed:
        assert_fixed(result.model)

    def item(lengths):
        own = dict(zip(axes, lengths, strict=True))
        return {
            name: noise(
                [n if isinstance(ports[name][a], int) else own.get(a, n) for a, n in enumerate(s)]
            )
            for name, s in shapes.items()
        }

    full = [shapes["x"][axis] for axis in axes]
    lengths = [[max(n - cut * (1 + at), 1) for at, n in enumerate(full)] for cut in (1, 2, 3, 4, 8)]
    lengths += ([max(n * k // 12, 1) for n in full] for k in (4, 5, 6, 7, 8, 12))
    lengths += ([max(n - 32, 32) for n in full], [full[0], *(n * 2 // 3 for n in full[1:])])
    items = list(_running(content, (item(map(min, own, full)) for own in lengths)))
    assert len(items) > 1, "no shorter item runs"
    assert_masks(
        content, result.model, [(padded, s) for s in in_batches(items, 1 + is_batched)], 3e-4
    )
    return "masked"


def check_case(case, is_fixed, period=1):
    """One operator behind a convolution, which is masked exactly or refused by name."""
    model = case.model(None)
    content = model if isinstance(model, bytes) else model.SerializeToString()
    lengths = 24, *range(4, 14, period), 16
    try:
        items = list(_running(content, ({"x": case.signal(n)} for n in lengths)))
    except Exception:
        return "never runs"
    if len(items) < 2:
        return "never runs"
    shape = max(item["x"].shape for item in items)
    try:
        result = padtool.mask(content, shapes=shape if is_fixed else None)
    except padtool.PadtoolError as error:
        return refusal_of(error).partition(" ")[0]
    assert_masks(content, result.model, [({"x": shape}, [item]) for item in items])
    return "masked"


def _checks(what, first_seed):
    if what in ("exports", "dynamic-exports"):
        from support.shared_models import SHARED

        for entry in json.loads((SHARED / "exports/index.json").read_text())[first_seed:]:
            arguments = SHARED / "exports" / entry["model"], entry, what == "exports"
            kind = "one input, " if len(entry["inputs"]) == 1 else "two inputs, "
            yield entry["model"], kind, check_export, arguments
    elif what == "operators":
        from support import onnx_field_cases, tflite_field_cases

        for cases, ways in (onnx_field_cases, (True, False)), (tflite_field_cases, (True,)):
            for name, case in cases.CASES.items():
                # LiteRT drops half a row in silence. padtool reports that only even lengths work.
                period = 2 if name.startswith("FULLY_CONNECTED of two cells") else 1
                for is_fixed in ways if case.can_be_dynamic else ():
                    yield f"{name} (fixed: {is_fixed})", "", check_case, (case, is_fixed, period)
    else:
        for seed in range(first_seed, first_seed + int(what)):
            yield seed, "", check_mask, (seed,)


def main(what, first_seed=0):
    outcomes, failed = Counter(), False
    for name, kind, check, arguments in _checks(what, int(first_seed)):
        try:
            outcome = check(*arguments)
        except Exception as error:
            outcome, failed = "FAILED", True
            print(name, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
        if kind and outcome.startswith("refused"):
            print(name, outcome, flush=True)
        outcomes[kind + outcome] += 1
    print(*(f"{count:6} {outcome}" for outcome, count in sorted(outcomes.items())), sep="\n")
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
