"""Shape arithmetic that repeats, on the same lengths and on others. onnxruntime judges it."""

import itertools

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from support.judges import noise, session
from support.onnx_models import graph, node, port, weights

from padtool._core.lengths import LONG_INPUTS, Length
from padtool._formats import read_model

SOURCES = [
    node("ReduceMax", ["input", "spatial"], ["rows"]),
    node("Transpose", ["rows"], ["x"], perm=[2, 3, 0, 1]),
    node("ReduceMax", ["input", "swapped"], ["z"]),
]
"""Two images whose sizes are tied to different axes of the input."""
SIZES = [(5, 6, 9, 4), (2051, 3, 2, 5), (3, 4, 1, 1100), (7, 7, 4, 4)]
STORED = {
    "spatial": np.array([2, 3]),
    "swapped": np.array([1, 0]),
    "zeros": np.array([0, 0]),
    "three": np.float32(3),
    "w": weights(3, 3),
    **{f"by_{n}": np.array([n, n]) for n in (1, 2, 3, 600)},
}
STEPS = st.tuples(
    st.sampled_from(["Add", "Sub", "Mul", "Div", "Max", "Gather", "thirds", "conv", "pad"]),
    st.integers(0, 9),
    st.integers(0, 9) | st.sampled_from([name for name in STORED if name.startswith("by_")]),
)


class Block:
    """Computes pairs of numbers from the sizes of two images."""

    def __init__(self, first, second):
        self.nodes, self._name, self._data = [], first + second, first
        self.pairs = [self._size(first), self._size(second)]

    def _add(self, op, *inputs, **attributes):
        name = f"{self._name}_{len(self.nodes)}"
        self.nodes.append(node(op, inputs, [name], **attributes))
        return name

    def _size(self, data):
        return self._add("Gather", self._add("Shape", data), "spatial")

    def step(self, op, a, b):
        a, b = (self.pairs[n % len(self.pairs)] if isinstance(n, int) else n for n in (a, b))
        if op == "conv":
            self._data = self._add("Conv", self._data, "w", auto_pad="SAME_UPPER", strides=[2, 2])
            result = self._size(self._data)
        elif op == "pad":
            odd = self._add("Mod", a, "by_2")
            amounts = self._add("Concat", "zeros", odd, "zeros", "by_1", axis=0)
            self._data = self._add("Pad", self._data, amounts)
            result = self._size(self._data)
        elif op == "thirds":
            third = self._add("Div", self._add("Cast", a, to=TensorProto.FLOAT), "three")
            result = self._add("Cast", third, to=TensorProto.INT64)
        else:
            divisor = b if b in STORED else "by_600"
            result = self._add(op, a, {"Gather": "swapped", "Div": divisor}.get(op, b))
        self.pairs.append(result)


def repeated(steps):
    blocks = [Block(*names) for names in itertools.product("xz", repeat=2)]
    for block, step in itertools.product(blocks, steps):
        block.step(*step)
    names = [name for block in blocks for name in block.pairs]
    body = graph(
        SOURCES + [each for block in blocks for each in block.nodes],
        [port("input", ["h", "w", "a", "b"])],
        [port(name, [2], "int64") for name in names],
        STORED,
    )
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 19)], ir_version=9), names


@given(st.lists(STEPS, min_size=1, max_size=6).filter(lambda s: str(s).count("Mul") < 3))
@example([("Add", 0, 1)])
@example([("Div", 0, "by_600"), ("Div", 2, "by_600"), ("Add", 3, "by_1")])
@example([("thirds", 0, 0), ("Gather", 2, 0), ("Sub", 2, 3)])
@example([("Gather", 1, 0), ("Mul", 0, 2), ("Div", 3, "by_2")])
@example([("pad", 1, 0), ("conv", 0, 0), ("pad", 3, 0), ("conv", 0, 0)])
def test_every_claim_about_a_computed_length_holds(steps):
    model, names = repeated(steps)
    analysis, runtime = read_model(model.SerializeToString(), None, {}).analysis, session(model)
    values = {
        key: analysis.values[tensor] for key, tensor in analysis.graph.roots[0].tensors.items()
    }
    for size in SIZES:
        feeds = {"input": noise(size)}
        given_lengths = {
            dim.variable: n for dim, n in zip(values["input"].shape, size, strict=True)
        }
        seen = {}
        for name, numbers in zip(names, runtime.run(names, feeds), strict=True):
            claims = () if values[name].data is None else values[name].data.tolist()
            for claim, number in zip(claims, numbers.tolist(), strict=False):
                if not isinstance(claim, Length):
                    assert claim == number
                elif claim.variable in given_lengths:
                    assert claim.formula(given_lengths[claim.variable]) == number
                else:
                    assert seen.setdefault(claim, number) == number


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("Add", 0, "by_1"), ("Div", 2, "by_2")], lambda h, w: [(h + 1) // 2, (w + 1) // 2]),
        ([("Gather", 0, 0), ("Mul", 0, 2)], lambda h, w: [h * w, h * w]),
    ],
)
def test_each_use_stays_tied_to_its_own_image(steps, expected):
    model, _ = repeated(steps)
    analysis = read_model(model.SerializeToString(), None, {}, assumed=LONG_INPUTS).analysis
    tensors = analysis.graph.roots[0].tensors
    for first, second in itertools.product("xz", repeat=2):
        result = analysis.values[tensors[f"{first}{second}_5"]].data.tolist()
        assert result == expected(*analysis.values[tensors[first]].shape[2:])
