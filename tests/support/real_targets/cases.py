"""One-node ONNX models, and what the operator text says they give. Uses nothing of padtool."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import ClassVar, NamedTuple

import numpy as np
import onnx
from support.judges import noise
from support.onnx_models import model, node, weights

CHANNELS = 2
POOLS = ("MaxPool", "AveragePool", "LpPool")
WINDOWS = ("Conv", "ConvTranspose", *POOLS)
Numbers = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]


def flat(pairs: Pairs) -> list[int]:
    return [begin for begin, _ in pairs] + [end for _, end in pairs]


@dataclass(frozen=True)
class WindowCase:
    op: str
    size: Numbers
    kernel: Numbers
    strides: Numbers
    dilations: Numbers
    auto_pad: str = "NOTSET"
    pads: Pairs | None = None
    ceil_mode: bool = False
    count_include_pad: bool = False
    output_padding: Numbers | None = None
    output_shape: Numbers | None = None
    opset: int = 17

    @property
    def x(self) -> np.ndarray:
        # A max pool shows a wrong fill only on negative input.
        x = noise((1, CHANNELS, *self.size)) * 20 + noise((1, CHANNELS, *self.size), seed=2)
        return np.stack([-np.abs(x[:, 0]) - 1, x[:, 1]], axis=1)

    @property
    def w(self) -> np.ndarray:
        return weights(*self.kernel, channels=CHANNELS) + 0.5

    def model(self, dynamic: bool = False) -> onnx.ModelProto:
        attributes = {
            "kernel_shape": self.kernel,
            "strides": self.strides,
            "dilations": max(self.dilations) > 1 and self.dilations,
            "auto_pad": self.auto_pad != "NOTSET" and self.auto_pad,
            "pads": self.pads and flat(self.pads),
            "ceil_mode": int(self.ceil_mode),
            "count_include_pad": int(self.count_include_pad),
            "output_padding": self.output_padding,
            "output_shape": self.output_shape,
        }
        stored = {} if self.op in POOLS else {"w": self.w}
        written = {name: value for name, value in attributes.items() if value}
        size = [f"n{at}" for at in range(len(self.size))] if dynamic else self.size
        nodes = [node(self.op, ["x", *stored], ["y"], "site", **written)]
        return model(nodes, [1, CHANNELS, *size], stored, opset=self.opset)

    def _axis(self, at: int) -> tuple[int, int, int]:
        """Begin pad, end pad and output length."""
        size, stride = self.size[at], self.strides[at]
        extent = (self.kernel[at] - 1) * self.dilations[at] + 1
        begin, end = self.pads[at] if self.pads and self.auto_pad == "NOTSET" else (0, 0)
        is_same = self.auto_pad.startswith("SAME")
        if self.op == "ConvTranspose":
            extra = self.output_padding[at] if self.output_padding else 0
            whole = stride * (size - 1) + extra + extent
            if not is_same and not self.output_shape:
                return begin, end, whole - begin - end
            length = self.output_shape[at] if self.output_shape else size * stride
            total = whole - length
        elif is_same:
            length = math.ceil(size / stride)
            total = (length - 1) * stride + extent - size
        else:
            rounded = math.ceil if self.ceil_mode and self.auto_pad == "NOTSET" else math.floor
            length = rounded((size + begin + end - extent) / stride) + 1
            if rounded is math.ceil and (length - 1) * stride >= size + begin:
                length -= 1
            return begin, end, length if size + begin + end >= extent else 0
        total = max(total, 0)
        begin = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return begin, total - begin, length

    def _cells(self, at: int, position: int) -> list[int]:
        """The cells under one window, counted from the first that is not padding."""
        first = position * self.strides[at] - self._axis(at)[0]
        return [first + tap * self.dilations[at] for tap in range(self.kernel[at])]

    def expected(self) -> np.ndarray | None:
        """None where there is no output, or a pool's window holds nothing but padding."""
        axes = range(len(self.size))
        lengths = [self._axis(at)[2] for at in axes]
        if min(lengths) < 1:
            return None
        x, w, y = self.x[0], self.w, np.zeros((CHANNELS, *lengths))
        transposed = self.op == "ConvTranspose"
        walked, reached = (self.size, lengths) if transposed else (lengths, self.size)
        for position in np.ndindex(*walked):
            rows = [self._cells(at, position[at]) for at in axes]
            inside = [
                ((..., *tap), (..., *cell))
                for tap, cell in zip(np.ndindex(self.kernel), itertools.product(*rows), strict=True)
                if all(0 <= cell[at] < reached[at] for at in axes)
            ]
            here = (..., *position)
            if transposed:
                for tap, cell in inside:
                    y[cell] += x[here] @ w[tap]
            elif self.op == "Conv":
                y[here] = sum(w[tap] @ x[cell] for tap, cell in inside)
            elif not inside:
                return None
            else:
                y[here] = self._pooled(np.array([x[cell] for _, cell in inside]), rows)
        return y[None]

    def _pooled(self, values: np.ndarray, rows: list[list[int]]) -> np.ndarray:
        if self.op == "MaxPool":
            return values.max(axis=0)
        if self.op == "LpPool":
            return np.sqrt((values**2).sum(axis=0))
        with_pads = math.prod(
            sum(cell < self.size[at] + self._axis(at)[1] for cell in row)
            for at, row in enumerate(rows)
        )
        return values.sum(axis=0) / (with_pads if self.count_include_pad else len(values))


@dataclass(frozen=True)
class PadCase:
    op: ClassVar[str] = "Pad"
    size: Numbers
    pads: Pairs
    mode: str = "constant"
    fill: float | None = None
    with_axes: bool = False
    opset: int = 17

    @property
    def x(self) -> np.ndarray:
        return np.arange(1, math.prod(self.size) + 1, dtype="float32").reshape(self.size)

    def model(self) -> onnx.ModelProto:
        if self.opset < 11:
            attributes = {"pads": flat(self.pads), "mode": self.mode, "value": self.fill or 0.0}
            return model([node("Pad", ["x"], ["y"], "site", **attributes)], self.size, opset=10)
        stored = {"amounts": np.array(flat(self.pads))}
        if self.fill is not None or self.with_axes:
            stored["fill"] = np.float32(self.fill or 0)
        if self.with_axes:
            stored["amounts"] = np.array(flat(self.pads[::-1]))
            stored["axes"] = np.arange(len(self.size))[::-1]
        nodes = [node("Pad", ["x", *stored], ["y"], "site", mode=self.mode)]
        return model(nodes, self.size, stored, opset=self.opset)

    def expected(self) -> np.ndarray | None:
        """None where a crop leaves nothing."""
        kept = [
            slice(max(-begin, 0), max(length + min(end, 0), 0))
            for length, (begin, end) in zip(self.size, self.pads, strict=True)
        ]
        x = self.x[tuple(kept)]
        if not x.size:
            return None
        fill = {"constant_values": self.fill or 0} if self.mode == "constant" else {}
        return np.pad(x, np.maximum(self.pads, 0), self.mode, **fill)


class Ranges(NamedTuple):
    """The numbers that a sweep draws from."""

    sizes: Sequence[int] = range(3, 10)
    kernels: Sequence[int] = (1, 2, 2, 3, 3, 4, 5)
    strides: Sequence[int] = (1, 1, 2, 2, 3, 4)
    dilations: Sequence[int] = (1, 2, 3)
    window_pads: Sequence[int] = range(4)
    amounts: Sequence[int] = (0, 1, 1, 2, 3)
    crop: int = -1
    padded_sizes: tuple[int, int] = (2, 6)


USUAL = Ranges()
HELD_OUT = Ranges(
    sizes=range(6, 17),
    kernels=(1, 2, 3, 3, 4, 5, 6, 7),
    strides=(1, 1, 2, 2, 3, 4, 5),
    dilations=(1, 2, 3, 4),
    window_pads=range(5),
    amounts=(0, 1, 2, 4, 5),
    crop=-2,
    padded_sizes=(4, 11),
)


def random_window(
    random: Random, op: str, opset: int = 17, rank: int = 2, ranges: Ranges = USUAL
) -> WindowCase:
    """Half of the cases treat every axis alike, so that one axis's fault hides no other's."""
    alike = random.random() < 0.5

    def each(*choices):
        drawn = [random.choice(choices) for _ in range(rank)]
        return tuple(drawn[:1] * rank if alike else drawn)

    is_pool, transposed = op in POOLS, op == "ConvTranspose"
    can_dilate = opset >= {"AveragePool": 19, "LpPool": 18}.get(op, 0)
    auto_pad = random.choice(["NOTSET"] * 3 + ["SAME_UPPER", "SAME_LOWER"] * 2 + ["VALID"])
    size, strides = each(*ranges.sizes), each(*ranges.strides)
    pairs = [(n, n) for n in (0, 0, 1, 1, 1, 2)] * 2 + list(
        itertools.product(ranges.window_pads, repeat=2)
    )
    dilations = each(*ranges.dilations) if can_dilate and random.random() < 0.3 else (1,) * rank
    pads = each(*pairs) if auto_pad == "NOTSET" and random.random() < 0.9 else None
    if auto_pad == "VALID" and random.random() < 0.2:
        pads = ((0, 0),) * rank
    slack = random.randrange(-2, 2)
    return WindowCase(
        op,
        size,
        each(*ranges.kernels),
        strides,
        dilations,
        auto_pad,
        pads,
        ceil_mode=is_pool and (op != "LpPool" or opset >= 18) and random.random() < 0.3,
        count_include_pad=op == "AveragePool" and random.random() < 0.5,
        output_padding=tuple(map(random.randrange, map(max, strides, dilations)))
        if transposed and random.random() < 0.3
        else None,
        output_shape=tuple(n * stride + slack for n, stride in zip(size, strides, strict=True))
        if transposed and auto_pad != "VALID" and random.random() < 0.2
        else None,
        opset=opset,
    )


def random_pad(random: Random, opset: int = 17, ranges: Ranges = USUAL) -> PadCase:
    modes = ["constant", "constant", "reflect", "edge"]
    mode = random.choice([*modes, "wrap"] if opset >= 19 else modes)
    amounts = list(ranges.amounts)
    if random.random() < 0.2:
        amounts.append(ranges.crop)
    first = random.choice([0, 1, 1, 2, 2, 2, 2, 2])
    return PadCase(
        (1, 3, random.randint(*ranges.padded_sizes), random.randint(*ranges.padded_sizes)),
        tuple(
            (random.choice(amounts), random.choice(amounts)) if at >= first else (0, 0)
            for at in range(4)
        ),
        mode,
        random.choice([None, 0, 1.5, -np.inf]) if mode == "constant" else None,
        with_axes=opset >= 18 and random.random() < 0.2,
        opset=opset,
    )


def agrees(actual: np.ndarray | None, expected: np.ndarray) -> bool:
    return (
        actual is not None
        and actual.shape == expected.shape
        and np.allclose(actual, expected, rtol=1e-4, atol=1e-2)
    )
