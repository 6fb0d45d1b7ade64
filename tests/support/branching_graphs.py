"""Random chains, put together with joins, Ifs, Loops and functions."""

import numpy as np
import onnx
from onnx import helper
from tflite_builder import Model, options

from support.judges import noise
from support.onnx_models import graph, node, port
from support.random_chains import OnnxChain, TfliteChain
from support.tflite_models import CHANNELS, ENCODINGS

_SWITCHES = [{"flag": flag, "mode": mode} for flag in (True, False) for mode in (1, 7)]

ACTIVATIONS = [
    *((op, {}) for op in ("Relu", "Clip", "Sigmoid", "Tanh", "Softsign", "Abs")),
    ("LeakyRelu", {"alpha": 0.1}),
    ("Elu", {"alpha": 1.0}),
    ("HardSigmoid", {"alpha": 0.2}),
    ("ThresholdedRelu", {"alpha": 12.0}),
]
TFLITE_ACTIVATIONS = "RELU", "RELU6", "TANH", "LOGISTIC", "HARD_SWISH"
CROPS = (1, 2**62), (0, -1)


def _levels(x):
    """The data as they are, to either side of every fill, small, and as large as pixels."""
    if x.dtype.kind != "f":
        return [x, np.minimum(x, np.median(x).astype(x.dtype))]
    return [x, -np.abs(x) - 2, np.abs(x) + 2, x / 8, np.abs(x) * 28 + 1]


class _OnnxPart(OnnxChain):
    """A chain whose names differ from those of the other parts."""

    def __init__(self, whole):
        self.rng, self.opset, self.size = whole.rng, whole.opset, whole.size
        self.axes, self.is_open = len(self.size), whole.is_open
        self.nodes, self.stored, self.outputs, self.x, self.zero = [], {}, [], "x", None
        self.start(whole)
        for _ in range(self.rng.randint(1, 2)):
            self.block()
        whole.runs_dry |= self.runs_dry()
        self.activate()
        self.crop()
        self.end()
        self.hide()
        prefix = whole.name()
        for each in self.nodes:
            each.name = prefix + each.name
            for names in (each.input, each.output):
                names[:] = [name if name == "x" else prefix + name for name in names]
        self.stored = {prefix + name: value for name, value in self.stored.items()}
        self.x = prefix + self.x

    def start(self, whole):
        """Some beginnings leave nothing of noise around zero."""
        beginning = self.rng.choice(["", "", "", "Log", "threshold"])
        if beginning == "Log":
            self.add("Log")
            whole.has_log = True
        elif beginning:
            self.add("Sub", self.constant(self.rng.choice([5, 20, 100])))
            self.add("Relu")

    def activate(self):
        if self.rng.random() < 0.6:
            op, attributes = self.rng.choice(ACTIVATIONS)
            bounds = [self.constant(0), self.constant(6)] if op == "Clip" else []
            self.add(op, *bounds, **attributes)

    def crop(self):
        """Of one cell, at either end of the last axis."""
        if self.rng.random() < 0.3:
            self.add("Concat", self.x, axis=-1)
            bounds = self.rng.choice(CROPS)
            self.add("Slice", *(self.constant([n], "int64") for n in (*bounds, -1)))

    def hide(self):
        """Masks and thresholds keep a change from the output, or drown it there."""
        veil, data = self.rng.choice(["", "", "", "mask", "threshold", "gate"]), self.x
        by_channel = np.reshape([True, False], [2] + [1] * self.axes)
        if veil == "mask":
            self.x = self.constant(by_channel, "bool")
            self.add("Where", data, self.constant(-1e9))
        elif veil == "threshold":
            self.add("Max", self.constant(self.rng.choice([3, 50, 1000])))
        elif veil == "gate":
            self.add("Greater", self.constant(self.rng.choice([3, 50, 1000])))
            self.add("Where", data, self.constant(0))

    def end(self):
        """Some endings hide what a fill does."""
        ending = self.rng.choice(["", "", "Relu", "GlobalMaxPool", "Pad", "join"])
        if ending == "Pad":
            self.pad([(1, self.rng.randint(0, 2))] * self.axes, 0, channels_last=False)
            self.add(self.rng.choice(["GlobalMaxPool", "Abs"]))
        elif ending == "join":
            skip, kernel = self.x, [self.rng.choice([2, 3])] * self.axes
            self.add("MaxPool", kernel_shape=kernel, auto_pad="SAME_UPPER")
            self.add("Add", skip)
        elif ending:
            self.add(ending)


class OnnxGraph:
    has_log = False

    def __init__(self, rng):
        self.rng, self.opset, self._count = rng, rng.choice([13, 17, 19, 22]), 0
        self.size = [rng.randint(9, 16) for _ in range(rng.choice([1, 2, 2]))]
        self.is_open = [rng.random() < 0.6 for _ in self.size] if rng.random() < 0.4 else []
        self.functions, self.stored, self.runs_dry = [], {}, False
        self.nodes, self.outputs = [], []
        for _ in range(rng.randint(1, 2)):
            nodes, result = self.piece(self.stored, depth=0)
            self.nodes += nodes
            self.outputs.append(result)

    def name(self):
        self._count += 1
        return f"p{self._count}_"

    def piece(self, stored, depth):
        """Nodes that read x, and the name of their result."""
        kinds = [self.plain, self.called, *([self.branched, self.looped] if depth < 2 else [])]
        return self.rng.choice([*kinds, self.branched] if depth == 0 else kinds)(stored, depth)

    def plain(self, stored, depth):
        part = _OnnxPart(self)
        stored |= part.stored
        return part.nodes, part.x

    def called(self, stored, depth):
        part, name = _OnnxPart(self), self.name()
        constants = [
            node("Constant", [], [key], value=onnx.numpy_helper.from_array(value))
            for key, value in part.stored.items()
        ]
        body, opsets = constants + part.nodes, [helper.make_opsetid("", self.opset)]
        self.functions.append(helper.make_function("local", name, ["x"], [part.x], body, opsets))
        return [
            node("Neg", ["x"], [f"{name}negated"]),
            node(name, ["x"], [f"{name}a"], domain="local"),
            node(name, [f"{name}negated"], [f"{name}b"], domain="local"),
            node("Concat", [f"{name}a", f"{name}b"], [name], axis=1),
        ], name

    def branched(self, stored, depth):
        name, branches = self.name(), {}
        for side in ("then_branch", "else_branch"):
            own = {}
            nodes, result = self.piece(own, depth + 1)
            branches[side] = graph(nodes, [], [port(result, None)], own, name + side)
        if self.rng.random() < 0.6:
            return [node("If", ["flag"], [name], **branches)], name
        stored[f"{name}limit"] = np.int64(5)
        test = node("Greater", ["mode", f"{name}limit"], [f"{name}test"])
        return [test, node("If", [f"{name}test"], [name], **branches)], name

    def looped(self, stored, depth):
        name, own = self.name(), {}
        nodes, result = self.piece(own, depth + 1)
        nodes.append(node("Identity", [f"{name}go"], [f"{name}again"]))
        inputs = [port(f"{name}round", [], "int64"), port(f"{name}go", [], "bool")]
        body = graph(nodes, inputs, [port(f"{name}again", [], "bool"), port(result, None)], own)
        stored |= {f"{name}rounds": np.int64(2), f"{name}axis": np.array([0])}
        return [
            node("Loop", [f"{name}rounds", ""], [f"{name}all"], body=body),
            node("ReduceSum", [f"{name}all", f"{name}axis"], [name], keepdims=0),
        ], name

    def model(self):
        is_open = self.is_open or [False] * len(self.size)
        size = [f"n{at}" if is_open[at] else n for at, n in enumerate(self.size)]
        inputs = [port("x", [1, 2, *size]), port("flag", [], "bool"), port("mode", [], "int64")]
        body = graph(self.nodes, inputs, [port(y, None) for y in self.outputs], self.stored)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        proto = helper.make_model(
            body, opset_imports=opsets, ir_version=9, functions=self.functions
        )
        return proto.SerializeToString()

    def inputs(self):
        for step in range(3 if any(self.is_open) else 1):
            size = np.add(self.size, np.multiply(self.is_open or 0, step))
            for x in _levels(noise((1, 2, *size), seed=step)):
                for switches in _SWITCHES:
                    yield {"x": x} | {name: np.array(value) for name, value in switches.items()}


class _TflitePart(TfliteChain):
    def __init__(self, whole, graph, x):
        self.rng, self.graph, self.x = whole.rng, graph, x
        self.dtype, self.size, self.is_open = whole.dtype, whole.size, False
        outputs = list(graph.table.outputs)
        if self.dtype == "float32" and self.rng.random() < 0.2:
            self.add("LOG")
            whole.has_log = True
        for _ in range(self.rng.randint(1, 2)):
            self.block()
        if self.rng.random() < 0.3:
            self.size = [n + 2 for n in self.size]
            amounts = graph.constant(self.name(), [(0, 0), (1, 1), (1, 1), (0, 0)])
            y = graph.tensor(self.name(), self.shape(), *ENCODINGS[self.dtype])
            mode = options("MirrorPad", mode=1)
            self.x = graph.operator("MIRROR_PAD", [self.x, amounts], y, options=mode)
        if self.dtype == "float32" and self.rng.random() < 0.5:
            self.add(self.rng.choice(TFLITE_ACTIVATIONS))
        if self.rng.random() < 0.3 and self.size[0] > 1:
            self.size = [self.size[0] - 1, self.size[1]]
            self.add("SLICE", *(graph.constant(self.name(), n) for n in ([0] * 4, self.shape())))
        graph.table.outputs = outputs


def _named(outputs):
    return {f"y{at}": tensor for at, tensor in enumerate(outputs)}


class TfliteGraph:
    runs_dry = has_log = False

    def __init__(self, rng):
        self.rng, self.built = rng, Model()
        self.dtype = rng.choice(["float32", "float32", "int8"])
        self.size = [rng.randint(9, 16), rng.randint(9, 16)]
        main = self.built.subgraph()
        x, flag = self.image(main), main.input("flag", [1], "bool")
        for _ in range(rng.randint(1, 2)):
            is_plain = rng.random() < 0.4
            main.output(_TflitePart(self, main, x).x if is_plain else self.branched(main, x, flag))
        if rng.random() < 0.4:
            self.built.signature("first", {"x": x, "flag": flag}, _named(main.table.outputs))
            second = self.built.subgraph("second")
            x = self.image(second)
            second.output(_TflitePart(self, second, x).x)
            at = len(self.built.table.subgraphs) - 1
            self.built.signature("second", {"x": x}, _named(second.table.outputs), at)

    def image(self, graph):
        return graph.input("x", [1, *self.size, CHANNELS], *ENCODINGS[self.dtype])

    def branched(self, main, x, flag):
        first = len(self.built.table.subgraphs)
        for at in (first, first + 1):
            branch = self.built.subgraph(f"branch{at}")
            part = _TflitePart(self, branch, self.image(branch))
            if part.dtype != "float32":
                part.dtype = "float32"
                part.add("DEQUANTIZE")
            branch.table.outputs = [part.x]
        y = main.tensor(f"if{first}", [1, None, None, CHANNELS])
        chosen = options("If", thenSubgraphIndex=first, elseSubgraphIndex=first + 1)
        return main.operator("IF", [flag, x], y, options=chosen)

    def model(self):
        return self.built.pack()

    def inputs(self):
        for x in _levels(noise((1, *self.size, CHANNELS), self.dtype)):
            for flag in (True, False):
                yield {"x": x, "flag": np.array([flag])}
