"""Random chains of Pad, Transpose, Q/DQ, convolutions and pools, and what a runtime makes of them.

`python -m support.random_chains COUNT [FIRST_SEED]` tries that many and prints a tally.
"""

import random
import sys
import traceback
from collections import Counter

import numpy as np
import onnx
from tflite_builder import SAME, VALID, Model

import padtool
from support.brute_force import same_pads
from support.judges import assert_same, noise, run_onnx, run_tflite
from support.onnx_models import graph, node, port
from support.stored import is_tflite, unused_parts
from support.target_names import ONNX_TARGETS, TFLITE_TARGETS
from support.tflite_models import CHANNELS, ENCODINGS, add_window

FORMS = ["explicit", "same", "folded", "split", "symmetric", "constant", "concat"]


def random_window(rng, size):
    kernel = [rng.choice([1, 2, 3, 3, 3, 4, 5]) for _ in size]
    strides = [rng.choice([1, 1, 2, 2, 3]) for _ in size]
    dilations = [rng.choice([1, 2]) if rng.random() < 0.2 else 1 for _ in size]
    return kernel, strides, dilations


def random_pads(rng, size, kernel, strides, dilations):
    """Often those of SAME, which chance alone would seldom hit."""
    if rng.random() < 0.45:
        lower = rng.random() < 0.2
        axes = zip(size, kernel, strides, dilations, strict=True)
        return [same_pads(*axis, lower=lower) for axis in axes]
    return [(rng.randrange(min(k, 3)), rng.randrange(min(k + 1, 4))) for k in kernel]


def in_layers(rng, pads):
    """The same pads in one or two Pads."""
    if rng.random() < 0.75:
        return [pads]
    first = [tuple(rng.randint(0, amount) for amount in pair) for pair in pads]
    return [first, (np.array(pads) - first).tolist()]


class OnnxChain:
    def __init__(self, rng):
        self.rng, self.nodes, self.stored, self.outputs = rng, [], {}, []
        self.opset = rng.choice([9, 10, 11, 13, 13, 17, 18, 19, 22])
        self.axes = rng.choice([1, 2, 2, 2, 3])
        self.size = [rng.randint(9, 20 if self.axes < 3 else 11) for _ in range(self.axes)]
        self.is_open = [rng.random() < 0.6 for _ in self.size] if rng.random() < 0.4 else []
        self.x, self.zero = "x", None
        """`zero` names the zero point while the data is quantised."""
        for _ in range(rng.randint(1, 3)):
            self.block()
        self.outputs.append((self.x, "float32"))

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{at}" for at in range(outputs)]
        self.nodes.append(node(op, [self.x, *inputs], names, f"n{len(self.nodes)}", **attributes))
        self.x = names[0]
        return names

    def constant(self, value, dtype="float32"):
        name = f"c{len(self.stored)}"
        self.stored[name] = np.asarray(value, dtype)
        return name

    def tap(self):
        """Now and then something else reads the tensor too."""
        if self.rng.random() < 0.1:
            self.outputs.append((self.x, "uint8" if self.zero else "float32"))

    def pad(self, pads, fill, channels_last):
        rng = self.rng
        channels = (0, 0)
        pairs = [(0, 0), *pads, channels] if channels_last else [(0, 0), channels, *pads]
        amounts = [pair[side] for side in (0, 1) for pair in pairs]
        if rng.random() < 0.04:
            amounts[-2 if channels_last else -1] = -1
        mode = "constant" if rng.random() < 0.93 else rng.choice(["reflect", "edge"])
        fill = fill if rng.random() < 0.8 else rng.choice([0, 1])
        if self.opset < 11:
            self.add("Pad", pads=amounts, mode=mode, value=float(fill))
        else:
            stored = self.constant(fill, "uint8" if self.zero else "float32")
            value = [stored] if fill != 0 else []
            self.add("Pad", self.constant(amounts, "int64"), *value, mode=mode)
        self.tap()

    def quantise(self, zero):
        self.scale, self.zero = self.constant(0.5), self.constant(zero, "uint8")
        self.add("QuantizeLinear", self.scale, self.zero)

    def dequantise(self):
        self.add("DequantizeLinear", self.scale, self.zero)
        self.zero = None
        self.tap()

    def block(self):
        rng, rank = self.rng, self.axes + 2
        ops = ["Conv", "Conv", "ConvTranspose", "MaxPool", "MaxPool", "AveragePool", "AveragePool"]
        quantised = ["QLinearConv", "ConvInteger"] if self.opset > 9 else []
        op = rng.choice([*ops, "LpPool", *quantised])
        kernel, strides, dilations = random_window(rng, self.size)
        if self.opset < {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}.get(op, 0):
            dilations = [1] * self.axes
        pads = random_pads(rng, [16 + n % 2 for n in self.size], kernel, strides, dilations)
        if not self.nodes:
            pads = random_pads(rng, self.size, kernel, strides, dilations)
        is_integer, zero = op in ("QLinearConv", "ConvInteger"), rng.choice([0, 100, 128])
        if rng.random() < 0.4:
            self.add("Relu")
        has_pad = rng.random() < 0.55
        if has_pad:
            self.front(pads, op == "MaxPool", zero, rank)
        if is_integer and not self.zero:
            self.quantise(zero)
        elif self.zero and not is_integer:
            self.dequantise()
        for _ in range(2 if rng.random() < 0.1 and not is_integer else 1):
            own = None if has_pad and rng.random() < 0.7 else pads
            source = self.x
            self.window(op, kernel, strides, dilations, own)
            self.outputs.append((self.x, "float32"))
            result, self.x = self.x, source
            strides = [1] * self.axes
        self.x = result
        self.outputs.pop()

    def front(self, pads, is_max, zero, rank):
        rng = self.rng
        channels_last = rng.random() < 0.3
        if channels_last:
            self.add("Transpose", perm=[0, *range(2, rank), 1])
        where = rng.choice(["none", "none", "before", "after"]) if self.opset > 10 else "none"
        if where == "before":
            self.quantise(zero)
        fill = zero if self.zero else 0
        if is_max and rng.random() < 0.6:
            fill = 0 if self.zero else -np.inf
        for layer in in_layers(rng, pads):
            self.pad(layer, fill, channels_last)
        if where == "after":
            self.quantise(zero)
        if channels_last:
            self.add("Transpose", perm=[0, rank - 1, *range(1, rank - 1)])
            self.tap()

    def window(self, op, kernel, strides, dilations, pads):
        rng, options = self.rng, {"kernel_shape": kernel, "strides": strides}
        if max(dilations) > 1:
            options["dilations"] = dilations
        elif pads and rng.random() < 0.4:
            options["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_UPPER", "SAME_LOWER", "VALID"])
        if pads and "auto_pad" not in options:
            options["pads"] = [pair[side] for side in (0, 1) for pair in pads]
        if "Pool" in op and self.opset >= (18 if op == "LpPool" else 10) and rng.random() < 0.3:
            options["ceil_mode"] = 1
        if op == "AveragePool":
            options["count_include_pad"] = rng.randint(0, 1)
        if op == "ConvTranspose" and rng.random() < 0.4:
            options["output_padding"] = [rng.randrange(stride) for stride in strides]
        elif op == "ConvTranspose" and self.x == "x" and not any(self.is_open):
            options.pop("pads", None)
            axes = zip(self.size, kernel, strides, strict=True)
            options["output_shape"] = [(n - 1) * s + k - rng.randrange(3) for n, k, s in axes]
        w = noise((2, 2, *kernel), seed=len(self.nodes)) // 4
        if op == "ConvInteger":
            self.add(op, self.constant(w + 3, "uint8"), self.zero, **options)
            self.add("Cast", to=onnx.TensorProto.FLOAT)
            self.zero = None
        elif op == "QLinearConv":
            filters = self.constant(w + 3, "uint8"), self.constant(0.25), self.constant(3, "uint8")
            self.add(op, self.scale, self.zero, *filters, self.scale, self.zero, **options)
            self.dequantise()
        elif op == "MaxPool" and rng.random() < 0.2:
            self.outputs.append((self.add(op, outputs=2, **options)[1], "int64"))
        else:
            kernel_name = self.constant(w)
            operands = [kernel_name] if op.startswith("Conv") else []
            self.add(op, *operands, **options)

    def model(self):
        is_open = self.is_open or [False] * self.axes
        size = [f"n{at}" if is_open[at] else n for at, n in enumerate(self.size)]
        rank = self.axes + 2
        outputs = [port(name, [None] * rank, dtype) for name, dtype in dict(self.outputs).items()]
        body = graph(self.nodes, [port("x", [1, 2, *size])], outputs, self.stored)
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        proto = onnx.helper.make_model(body, opset_imports=opsets, ir_version=9)
        if self.rng.random() < 0.5:
            proto = onnx.shape_inference.infer_shapes(proto)
        return proto.SerializeToString()

    def runs_dry(self):
        """Whether some window outgrows its input. onnxruntime can crash on the empty result."""
        body = graph(self.nodes, [port("x", [1, 2, *self.size])], [], self.stored)
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        inferred = onnx.shape_inference.infer_shapes(
            onnx.helper.make_model(body, opset_imports=opsets)
        )
        dims = (d for info in inferred.graph.value_info for d in info.type.tensor_type.shape.dim)
        return any(dim.dim_value < 1 for dim in dims)

    def inputs(self):
        for step in range(4 if any(self.is_open) else 1):
            grown = (step * (at + 1) if is_open else 0 for at, is_open in enumerate(self.is_open))
            size = [n + next(grown, 0) for n in self.size]
            yield {"x": noise((1, 2, *size), seed=step)}
        yield {"x": noise((1, 2, *self.size), negative=True)}


class TfliteChain:
    def __init__(self, rng):
        self.rng, self.built = rng, Model()
        self.graph = self.built.subgraph()
        self.first_type = self.dtype = rng.choice(["float32", "float32", "int8", "uint8", "int16"])
        self.first_size = self.size = [rng.randint(9, 20), rng.randint(9, 20)]
        self.is_open = rng.random() < 0.3
        self.x = self.graph.input("x", self.shape(), *ENCODINGS[self.dtype])
        for _ in range(rng.randint(1, 3)):
            self.block()
        self.graph.output(*{self.x} - set(self.graph.table.outputs))

    def shape(self):
        return [1, *([None, None] if self.is_open else self.size), CHANNELS]

    def name(self):
        return f"t{len(self.graph.table.tensors)}"

    def add(self, op, *inputs):
        result = self.graph.tensor(self.name(), self.shape(), *ENCODINGS[self.dtype])
        self.x = self.graph.operator(op, [self.x, *inputs], result)
        if self.rng.random() < 0.1:
            self.graph.output(self.x)

    def pad(self, pads, is_max):
        rng, encoding = self.rng, ENCODINGS[self.dtype]
        self.size = [n + sum(pair) for n, pair in zip(self.size, pads, strict=True)]
        index_type = rng.choice(["int32", "int32", "int64"])
        amounts = self.graph.constant(self.name(), [(0, 0), *pads, (0, 0)], index_type)
        if rng.random() < (0.4 if is_max else 0.9):
            return self.add("PAD", amounts)
        lowest = -np.inf if self.dtype == "float32" else np.iinfo(self.dtype).min
        fill = self.graph.constant(self.name(), lowest if is_max else 1, *encoding)
        self.add("PADV2", amounts, fill)

    def swap_axes(self):
        self.size = self.size[::-1]
        self.add("TRANSPOSE", self.graph.constant(self.name(), [0, 2, 1, 3]))

    def block(self):
        rng = self.rng
        ops = ["CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"]
        can_transpose = not self.is_open and self.dtype != "int16"
        op = rng.choice([*ops, "TRANSPOSE_CONV"] if can_transpose else ops)
        kernel, strides, dilations = random_window(rng, self.size)
        if not op.endswith("CONV_2D"):
            dilations = [1, 1]
        if rng.random() < 0.3:
            self.add("RELU")
        has_pad = rng.random() < 0.6
        if has_pad:
            pads, is_swapped = random_pads(rng, self.size, kernel, strides, dilations), False
            if rng.random() < 0.25:
                pads, is_swapped = pads[::-1], True
                self.swap_axes()
            for layer in in_layers(rng, pads):
                self.pad(layer, op == "MAX_POOL_2D")
            if is_swapped:
                self.swap_axes()
            if self.dtype in ("float32", "int8") and rng.random() < 0.25:
                self.dtype = "int8" if self.dtype == "float32" else "float32"
                self.add("QUANTIZE" if self.dtype == "int8" else "DEQUANTIZE")
        self.window(op, kernel, strides, dilations, rng.random() < (0.15 if has_pad else 0.8))

    def window(self, op, kernel, strides, dilations, is_same):
        axes = list(zip(self.size, kernel, strides, dilations, strict=True))
        if op == "TRANSPOSE_CONV":
            odd = self.rng.random() < 0.3
            same = [n * s - odd if s > 1 else n for n, _, s, _ in axes]
            valid = [(n - 1) * s + k for n, k, s, _ in axes]
        else:
            same = [-(-n // s) for n, _, s, _ in axes]
            valid = [len(range(0, n - (k - 1) * d, s)) for n, k, s, d in axes]
        is_same = is_same or min(valid) < 1
        self.size = same if is_same else valid
        self.x = add_window(
            *(self.graph, op, self.x, self.shape(), kernel, strides),
            dilations if op.endswith("CONV_2D") else None,
            dtype=self.dtype,
            padding=SAME if is_same else VALID,
            name=self.name(),
        )
        # The helper's bias suits one input scale only.
        if self.dtype != "float32":
            self.graph.table.tensors[self.x].quantization.scale = [0.5]

    def model(self):
        return self.built.pack()

    def inputs(self):
        for step in range(4 if self.is_open else 1):
            size = self.first_size[0] + step, self.first_size[1] + 2 * step
            yield {"x": noise((1, *size, CHANNELS), self.first_type, seed=step)}
        yield {"x": noise((1, *self.first_size, CHANNELS), self.first_type, negative=True)}


def passes_full_check(content):
    try:
        onnx.checker.check_model(content, full_check=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def samples(chain, content, run):
    """Inputs on which the runtime works and gives no infinity, whose maximum runtimes dispute."""
    for feeds in chain.inputs():
        try:
            outputs = run(content, feeds)
        except Exception:
            continue
        inner = [] if is_tflite(content) else before_quantisers(content, feeds)
        is_finite = all(y.size and np.all(np.abs(y.astype(float)) < 1e30) for y in outputs + inner)
        if is_finite and not any(map(may_round_either_way, inner)):
            yield feeds, outputs


def before_quantisers(content, feeds):
    """The floats that each QuantizeLinear reads, in steps of its scale."""
    proto = onnx.ModelProto.FromString(content)
    operands = [each.input[:2] for each in proto.graph.node if each.op_type == "QuantizeLinear"]
    if not operands:
        return []
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer}
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=data) for data, _ in operands)
    floats = run_onnx(proto.SerializeToString(), feeds)
    return [x.astype(float) / stored[scale] for x, (_, scale) in zip(floats, operands, strict=True)]


def may_round_either_way(steps):
    """Whether sums that were rounded, as an average's are, lie halfway between two steps."""
    is_exact = np.all(steps * 256 % 1 == 0)
    return not is_exact and bool(np.any(np.abs(steps % 1 - 0.5) < 1e-4))


def random_goal(rng, targets):
    goal = {"to": rng.choice(FORMS)} if rng.random() < 0.7 else {"target": rng.choice(targets)}
    can_grow = goal.get("to") in (None, "folded", "same")
    return goal | {"grow_kernels": can_grow and rng.random() < 0.4}


def try_seed(seed, tally):
    """Applies a random sequence of forms and targets to a random chain."""
    rng = random.Random(seed)
    is_onnx = rng.random() < 0.7
    chain, run = (OnnxChain(rng), run_onnx) if is_onnx else (TfliteChain(rng), run_tflite)
    content = chain.model()
    expected = [] if is_onnx and chain.runs_dry() else list(samples(chain, content, run))
    if not expected:
        return tally.update(["refused by the runtime"])
    tally["ONNX graphs" if is_onnx else "TFLite graphs"] += 1
    targets = ONNX_TARGETS if is_onnx else TFLITE_TARGETS
    goals = [random_goal(rng, targets) for _ in range(rng.randint(2, 4))]
    return try_goals(content, goals, expected, tally)


def try_goals(original, goals, expected, tally):
    """Rewrites a model for each goal in turn, and checks each result on (feeds, outputs) pairs."""
    content, is_onnx = original, not is_tflite(original)
    run, is_checked = run_onnx if is_onnx else run_tflite, is_onnx and passes_full_check(original)
    for goal in goals:
        result = padtool.rewrite(content, **goal)
        content = result.model
        tally["rewrites"] += 1
        tally.update(f"{change.from_} to {change.to}" for change in result.changed)
        tally.update(f"kept, {kept.code}" for kept in result.kept)
        if "target" in goal:
            assert padtool.check(content, goal["target"]).ok == (not result.kept)
        if not result.changed:
            continue
        for feeds, outputs in expected:
            assert_same(run(content, feeds), outputs, tolerance=1e-6)
        assert not is_checked or passes_full_check(content), goal
        assert unused_parts(content) == unused_parts(original), goal
        assert padtool.rewrite(content, **goal).model == content, goal


def main(try_seed):
    wanted, seed, tally = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0, Counter()
    while tally["ONNX graphs"] + tally["TFLite graphs"] < wanted:
        try:
            try_seed(seed, tally)
        except Exception:
            tally["FAILED"] += 1
            print(f"seed {seed}", traceback.format_exc(limit=-2)[-700:], sep="\n", flush=True)
        seed += 1
    for what, count in sorted(tally.items()):
        print(f"{count:7} {what}")
    sys.exit(bool(tally["FAILED"]))


if __name__ == "__main__":
    main(try_seed)
