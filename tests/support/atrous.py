"""A dilated convolution as TensorFlow writes it: between SPACE_TO_BATCH_ND and its inverse."""

import math
from typing import NamedTuple

from tflite_builder import VALID, Model, options

from support.tflite_models import CHANNELS, ENCODINGS, add_window


class Axis(NamedTuple):
    length: int
    kernel: int
    block: int
    pads: tuple[int, int]
    first_crop: int = 0

    @property
    def filler(self):
        """What makes the padded length a multiple of the block."""
        return -(self.length + sum(self.pads)) % self.block

    @property
    def blocked(self):
        return (self.length + sum(self.pads) + self.filler) // self.block

    @property
    def output(self):
        return (self.blocked - self.kernel + 1) * self.block - self.filler - self.first_crop


def atrous(
    axes,
    op="CONV_2D",
    dtype="float32",
    batch=1,
    *,
    by_reshape=False,
    adds_bias=False,
    shows_inner=False,
):
    """Along one axis, the convolution gets a second one by EXPAND_DIMS or by RESHAPE."""
    model, encoding = Model(), ENCODINGS.get(dtype, ("float32",))
    graph, late = model.subgraph(), (*encoding[:1], *([64, encoding[2]] if encoding[1:] else []))
    phases = batch and batch * math.prod(axis.block for axis in axes)
    blocked = [axis.blocked for axis in axes]
    inner = [axis.blocked - axis.kernel + 1 for axis in axes]

    def add(name, x, operands, shape, kind, table=None):
        stored = [graph.constant(f"{name}_{at}_{x}", each) for at, each in enumerate(operands)]
        y = graph.tensor(f"{name}_{x}", [*shape, CHANNELS], *kind)
        return graph.operator(name, [x, *stored], y, options=table)

    def reshaped(x, lengths, kind):
        shape = [phases or -1, *lengths, CHANNELS]
        return add("RESHAPE", x, [shape], [phases, *lengths], kind)

    x = graph.input("x", [batch, *(axis.length for axis in axes), CHANNELS], *encoding)
    blocks = [axis.block for axis in axes]
    paddings = [(axis.pads[0], axis.pads[1] + axis.filler) for axis in axes]
    x = add("SPACE_TO_BATCH_ND", x, [blocks, paddings], [phases, *blocked], encoding)
    idle = [1] * (2 - len(axes))
    if idle and by_reshape:
        x = reshaped(x, [1, *blocked], encoding)
    elif idle:
        x = add("EXPAND_DIMS", x, [-3], [phases, 1, *blocked], encoding)
    window = [phases, *idle, *inner, CHANNELS], [*idle, *(axis.kernel for axis in axes)], (1, 1)
    x = conv = add_window(graph, op, x, *window, dtype=dtype, padding=VALID, name="conv")
    if idle and by_reshape:
        x = reshaped(x, inner, late)
    elif idle:
        x = add("SQUEEZE", x, [], [phases, *inner], late, options("Squeeze", squeezeDims=[-3]))
    if adds_bias:
        inputs = [x, graph.constant("bias", [2, -3], "float32")]
        biased = graph.tensor("biased", [phases, *inner, CHANNELS])
        x = graph.operator("ADD", inputs, biased, options=options("Add"))
    crops = [(axis.first_crop, axis.filler) for axis in axes]
    y = add("BATCH_TO_SPACE_ND", x, [blocks, crops], [batch, *(a.output for a in axes)], late)
    graph.output(y, *[conv] * shows_inner)
    return model.pack()
