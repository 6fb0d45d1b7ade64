"""One-operator TFLite models, and TFLite Micro, XNNPACK and Vela to try them on."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from support.judges import interpreter, noise, run_tflite
from support.stored import operator_names
from support.tflite_models import ENCODINGS, add_window, window_model
from tflite_builder import SAME, VALID, Model, options

WINDOWS = ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D", "TRANSPOSE_CONV")
PADS = ("PAD", "PADV2", "MIRROR_PAD")
_ROOMY_ARENA = 64 << 20


@dataclass(frozen=True)
class WindowCase:
    op: str
    size: tuple[int, ...]
    """Of the output, if the operator is transposed."""
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...] | None = None
    same: bool = True
    dtype: str = "int8"

    def model(self) -> bytes | None:
        """None if the window does not fit."""
        columns = zip(self.size, self.kernel, self.strides, self.dilations or (1, 1), strict=True)
        small = [len(range(0, n if self.same else n - (k - 1) * d, s)) for n, k, s, d in columns]
        if not all(small):
            return None
        size, out = (small, self.size) if self.op == "TRANSPOSE_CONV" else (self.size, small)
        settings = {"out": out, "dtype": self.dtype, "padding": SAME if self.same else VALID}
        model = window_model(self.op, size, self.kernel, self.strides, self.dilations, **settings)
        return model.pack()


@dataclass(frozen=True)
class PadCase:
    op: str
    size: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    amounts_type: str = "int32"
    computed: bool = False
    mirror_mode: int = 0
    dtype: str = "int8"

    def model(self) -> bytes:
        model, encoding = Model(), ENCODINGS[self.dtype]
        graph = model.subgraph()
        x = graph.input("x", self.size, *encoding)
        amounts = graph.constant("amounts", self.pads, self.amounts_type)
        if self.computed:
            zeros = graph.constant("zeros", np.zeros_like(self.pads), self.amounts_type)
            total = graph.tensor("total", np.shape(self.pads), self.amounts_type)
            amounts = graph.operator("ADD", [amounts, zeros], total, options=options("Add"))
        fill = [graph.constant("fill", [5], *encoding)] if self.op == "PADV2" else []
        y = graph.tensor("y", (np.sum(self.pads, axis=1) + self.size).tolist(), *encoding)
        mode = options("MirrorPad", mode=self.mirror_mode) if self.op == "MIRROR_PAD" else None
        graph.output(graph.operator(self.op, [x, amounts, *fill], y, options=mode))
        return model.pack()


def pad_then_conv(stride: int = 1, amounts_type: str = "int32", length: int = 13) -> bytes:
    """The same as a SAME 3x3 convolution, if the stride divides the length less 1."""
    model, encoding = Model(), ENCODINGS["int8"]
    graph = model.subgraph()
    x = graph.input("x", [1, length, length, 2], *encoding)
    amounts = graph.constant("amounts", [[0, 0], [1, 1], [1, 1], [0, 0]], amounts_type)
    padded = graph.tensor("padded", [1, length + 2, length + 2, 2], *encoding)
    graph.operator("PAD", [x, amounts], padded)
    shape = [1, *[(length - 1) // stride + 1] * 2, 2]
    window = shape, (3, 3), (stride, stride)
    graph.output(add_window(graph, "CONV_2D", padded, *window, dtype="int8", padding=VALID))
    return model.pack()


def resize(factor: int = 2, length: int = 4, linear: bool = False, **flags: bool) -> bytes:
    """Of int8 data. Its operator has the version that the converter would give it."""
    model, encoding = Model(), ENCODINGS["int8"]
    graph, size = model.subgraph(), [2 * factor, length * factor]
    inputs = graph.input("x", [1, 2, length, 1], *encoding), graph.constant("size", size)
    y = graph.tensor("y", [1, *size, 1], *encoding)
    op = "RESIZE_BILINEAR" if linear else "RESIZE_NEAREST_NEIGHBOR"
    table = options("ResizeBilinear" if linear else "ResizeNearestNeighbor", **flags)
    is_new = flags.get("halfPixelCenters") or (flags.get("alignCorners") and not linear)
    graph.output(graph.operator(op, inputs, y, options=table))
    model.table.operatorCodes[0].version = 3 if is_new else 2
    return model.pack()


class Ranges(NamedTuple):
    """The numbers that a sweep draws from."""

    sizes: Sequence[int] = range(4, 17)
    kernels: Sequence[int] = (1, 2, 3, 3, 4, 5, 8, 9)
    strides: Sequence[int] = (1, 1, 2, 2, 3, 4, 5)
    dilations: Sequence[int] = (1, 2, 3)
    amounts: int = 3
    padded_size: tuple[int, ...] = (5, 6, 4)


USUAL = Ranges()
HELD_OUT = Ranges(
    range(9, 29), (1, 2, 3, 5, 6, 7, 10), (1, 1, 2, 2, 3, 4, 6), (1, 2, 4), 4, (9, 7, 5)
)


def random_case(random: Random, op: str, ranges: Ranges = USUAL) -> WindowCase | PadCase:
    if op in PADS:
        first = random.choice([0, 1, 1, 1])
        last = random.choice([3, 3, 4])
        pads = [
            (random.randrange(ranges.amounts), random.randrange(ranges.amounts)) for _ in range(4)
        ]
        # TFLite Micro cannot add int64, so those amounts are never computed.
        amounts_type, computed = random.choice(
            [("int32", False)] * 3 + [("int32", True), ("int64", False)]
        )
        return PadCase(
            op,
            (3 if first == 0 else 1, *ranges.padded_size),
            tuple(pair if first <= at < last else (0, 0) for at, pair in enumerate(pads)),
            amounts_type,
            computed,
            mirror_mode=random.randrange(2),
        )
    alike = random.random() < 0.6

    def each(*choices):
        drawn = random.choice(choices), random.choice(choices)
        return drawn[:1] * 2 if alike else drawn

    can_dilate = op.endswith("CONV_2D") and random.random() < 0.3
    return WindowCase(
        op,
        each(*ranges.sizes),
        each(*ranges.kernels),
        each(1, 2) if op == "TRANSPOSE_CONV" else each(*ranges.strides),
        each(*ranges.dilations) if can_dilate else None,
        same=random.random() < 0.6,
    )


def feeds_for(content: bytes) -> dict[str, np.ndarray]:
    ports = interpreter(content).get_input_details()
    return {port["name"]: noise(port["shape"], port["dtype"]) for port in ports}


def litert(content: bytes) -> list[np.ndarray]:
    return run_tflite(content, feeds_for(content))


def xnnpack(content: bytes) -> list[np.ndarray] | None:
    """None unless LiteRT's default delegate takes the model from its input to its output."""
    runtime = Interpreter(model_content=content, num_threads=1)
    runtime.allocate_tensors()
    inputs, outputs = runtime.get_input_details(), runtime.get_output_details()
    parts = [op for op in runtime._get_ops_details() if op["op_name"] == "DELEGATE"]
    ports = {port["index"] for port in inputs + outputs}
    is_whole = len(parts) == 1 and ports <= {*parts[0]["inputs"], *parts[0]["outputs"]}
    # A model that only passes its input on has nothing to delegate.
    if not is_whole and operator_names(content) != ["CONCATENATION"]:
        return None
    for port, x in zip(inputs, feeds_for(content).values(), strict=True):
        runtime.set_tensor(port["index"], x)
    runtime.invoke()
    return [runtime.get_tensor(port["index"]) for port in outputs]


def _micro(content: bytes, arena_size: int = _ROOMY_ARENA):
    from tflite_micro.python.tflite_micro import runtime

    return runtime.Interpreter.from_bytes(content, arena_size=arena_size)


def _main_graph(content: bytes):
    return schema.Model.GetRootAs(content).Subgraphs(0)


def feeds_in_micro(content: bytes, seed: int) -> list[np.ndarray]:
    """Gives noise for a model that LiteRT need not take."""
    runtime, count = _micro(content), _main_graph(content).InputsLength()
    ports = map(runtime.get_input_details, range(count))
    return [noise(port["shape"], port["dtype"], seed=seed) for port in ports]


def tflite_micro(content: bytes, feeds=None, arena_size: int = _ROOMY_ARENA) -> list[np.ndarray]:
    runtime = _micro(content, arena_size)
    for at, x in enumerate(feeds or feeds_for(content).values()):
        runtime.set_input(x, at)
    runtime.invoke()
    return list(map(runtime.get_output, range(_main_graph(content).OutputsLength())))


def arena(content: bytes) -> int:
    """The bytes that TFLite Micro's recording allocator uses. It prints them from C++."""
    runtime, stderr = _micro(content), os.dup(2)
    with TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        runtime.print_allocations()
        os.dup2(stderr, 2)
        os.close(stderr)
        file.seek(0)
        return int(re.search(rb"Arena allocation total (\d+) bytes", file.read())[1])


def left_on_cpu(content: bytes, accelerator: str = "ethos-u55-256") -> list[str]:
    """The operators that Vela does not hand to the NPU."""
    from ethosu.vela import vela

    with TemporaryDirectory() as folder:
        path = Path(folder, "m.tflite")
        path.write_bytes(content)
        if vela.main([str(path), "--output-dir", folder, "--accelerator-config", accelerator]):
            raise RuntimeError("Vela refuses the model")
        compiled = schema.ModelT.InitFromPackedBuf(Path(folder, "m_vela.tflite").read_bytes())
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    codes = [compiled.operatorCodes[op.opcodeIndex] for op in compiled.subgraphs[0].operators or ()]
    found = [names[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in codes]
    return [name for name in found if name != "CUSTOM"]
