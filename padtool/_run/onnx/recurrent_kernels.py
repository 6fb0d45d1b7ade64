"""RNN, GRU and LSTM. Where the operator text is silent, they do what onnxruntime does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from padtool._core.errors import Unsupported
from padtool._formats.onnx.graph import OnnxNode
from padtool._graph.graph import as_text
from padtool._graph.values import Array
from padtool._run.executor import Arrays

_Activation = Callable[[Array], Array]
# Each with the defaults of the parameters that it takes: alpha, or alpha and beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float | None, ...]]] = {
    "affine": (lambda alpha, beta, x: alpha * x + beta, (None, None)),
    "elu": (lambda alpha, x: np.where(x < 0, alpha * np.expm1(x), x), (1.0,)),
    "hardsigmoid": (lambda alpha, beta, x: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "leakyrelu": (lambda alpha, x: np.where(x < 0, alpha * x, x), (0.01,)),
    "relu": (lambda x: np.maximum(x, 0), ()),
    "scaledtanh": (lambda alpha, beta, x: alpha * np.tanh(beta * x), (None, None)),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "tanh": (np.tanh, ()),
    "thresholdedrelu": (lambda alpha, x: np.where(x > alpha, x, 0), (None,)),
}


class _Cell(NamedTuple):
    """One direction of a layer."""

    node: OnnxNode
    r: Array
    """The recurrent weights, with a column for each unit of each gate."""
    r_bias: Array
    peepholes: Array | None
    activations: Sequence[_Activation]
    clip: float | None

    def gate(self, which: int, x: Array) -> Array:
        return self.activations[which](x if self.clip is None else x.clip(-self.clip, self.clip))


def _rnn(cell: _Cell, x: Array, h: Array) -> list[Array]:
    return [cell.gate(0, x + h @ cell.r + cell.r_bias)]


def _gru(cell: _Cell, x: Array, h: Array) -> list[Array]:
    size = h.shape[1]
    gates, new = slice(2 * size), slice(2 * size, None)
    both = cell.gate(0, x[:, gates] + h @ cell.r[:, gates] + cell.r_bias[gates])
    update, reset = both[:, :size], both[:, size:]
    if cell.node.attributes.integer("linear_before_reset"):
        past = reset * (h @ cell.r[:, new] + cell.r_bias[new])
    else:
        past = (reset * h) @ cell.r[:, new] + cell.r_bias[new]
    return [(1 - update) * cell.gate(1, x[:, new] + past) + update * h]


def _lstm(cell: _Cell, x: Array, h: Array, c: Array) -> list[Array]:
    i, o, f, new = (x + h @ cell.r + cell.r_bias).reshape(len(h), 4, -1).swapaxes(0, 1)
    if cell.peepholes is not None:
        i, f = i + cell.peepholes[0] * c, f + cell.peepholes[2] * c
    i = cell.gate(0, i)
    f = 1 - i if cell.node.attributes.integer("input_forget") else cell.gate(0, f)
    c = f * c + i * cell.gate(1, new)
    if cell.peepholes is not None:
        o = o + cell.peepholes[1] * c
    return [cell.gate(0, o) * cell.activations[2](c), c]


# A step, the number of gates, and the default activations.
_KINDS: dict[str, tuple[Callable[..., list[Array]], int, list[str]]] = {
    "RNN": (_rnn, 1, ["tanh"]),
    "GRU": (_gru, 3, ["sigmoid", "tanh"]),
    "LSTM": (_lstm, 4, ["sigmoid", "tanh", "tanh"]),
}


def _activations(node: OnnxNode, defaults: list[str]) -> Iterator[_Activation]:
    """Each takes the next alpha and beta, if it has such parameters."""
    given = node.attributes
    names = (
        [as_text(name) for name in given["activations"].strings] if "activations" in given else []
    )
    numbers = [iter(given.numbers(f"activation_{name}")) for name in ("alpha", "beta")]
    for name in names or defaults:
        if name.lower() not in _ACTIVATIONS:
            raise Unsupported(f"the activation {name} of {node.op_name}")
        function, fallbacks = _ACTIVATIONS[name.lower()]
        parameters = [next(*pair) for pair in zip(numbers, fallbacks, strict=False)]
        if None in parameters:
            raise Unsupported(f"the activation {name} of {node.op_name} without its parameters")
        yield partial(function, *parameters)


def run(node: OnnxNode, operands: Arrays) -> list[Array]:
    step, gates, defaults = _KINDS[node.op_name]
    given, (x, w, r) = node.attributes, map(np.asarray, operands[:3])
    optional: Arrays = [*operands[3:], *[None] * (8 - len(operands))]
    bias, lengths, *first, peepholes = optional
    if is_batch_first := given.integer("layout"):
        x, first = x.swapaxes(0, 1), [s if s is None else s.swapaxes(0, 1) for s in first]
    direction = given.string("direction", "forward")
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    (time, batch, width), ways = x.shape, len(backwards)
    size = given.integer("hidden_size", r.shape[-1])

    def shaped(name: str, operand: Array | None, *shape: int) -> Array:
        if operand is not None and operand.shape != shape:
            raise ValueError(f"{name} has the shape {operand.shape}, not {shape}")
        return np.zeros(shape, x.dtype) if operand is None else operand

    w, r = shaped("W", w, ways, gates * size, width), shaped("R", r, ways, gates * size, size)
    bias = shaped("B", bias, ways, 2 * gates * size).reshape(ways, 2, -1)
    first = first[: 2 if node.op_name == "LSTM" else 1]
    last = [shaped("an initial state", each, ways, batch, size).copy() for each in first]
    lengths = np.full(batch, time) if lengths is None else shaped("sequence_lens", lengths, batch)
    if np.any((lengths < 0) | (lengths > time)):
        raise ValueError(f"sequence_lens must lie between 0 and {time}")
    activations, count = list(_activations(node, defaults * ways)), len(defaults)
    # An RNN's default names two activations, whatever its direction.
    if len(activations) not in (count * ways, 2 if node.op_name == "RNN" else count * ways):
        raise ValueError(f"it needs {count * ways} activations")
    clip = given.number("clip", 0) if "clip" in given else None
    y, shortest = np.zeros((time, ways, batch, size), x.dtype), lengths.min(initial=time)
    for way, is_backward in enumerate(backwards):
        holes = None if peepholes is None else shaped("P", peepholes, ways, 3 * size)[way]
        cell = _Cell(
            *(node, r[way].T, bias[way, 1], None if holes is None else holes.reshape(3, size)),
            *(activations[way * count :], clip),
        )
        inputs, states = x @ w[way].T + bias[way, 0], [each[way] for each in last]
        for t in reversed(range(time)) if is_backward else range(time):
            # A sequence that has ended keeps its states, and gives zeros.
            rows = slice(None) if t < shortest else t < lengths
            for state, value in zip(states, step(cell, inputs[t], *states), strict=True):
                state[rows] = value[rows]
            y[t, way, rows] = states[0][rows]
    for state in last:
        state[:, lengths == 0] = 0
    if is_batch_first:
        return [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
    return [y, *last]
