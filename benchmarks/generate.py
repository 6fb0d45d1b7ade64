"""Writes a benchmark model with seeded weights: `python -m benchmarks.generate PATH`.

The file name says which. N is a number of layers, and C of channels.

    chain-N-C.onnx, .tflite   3x3 SAME convolutions on 14x14
    external-N-C.onnx         the same, with external data
    open-N-C.onnx             the same, at any size
    strided-N-C.onnx          the same, at any size and with a stride of 2
    branches-N-C.onnx         those side by side
    pools-N-C.onnx            max pools behind Pads of zeros
    blocks-N-C.onnx           residual blocks of any height
    mobilenet.onnx            MobileNetV2
    volume.onnx               a 3-D U-Net with a grid of 256
    deep.onnx                 122 convolutions of 32 channels, with a skip over all
    gated.onnx                a U-Net with InstanceNorm behind each convolution, and a gate
    vocoder.onnx              a HiFi-GAN decoder
    wav2vec2.onnx             the feature encoder of wav2vec2, at full width
    nam_padded.onnx           twenty dilated layers behind one Pad
    nam_layers.onnx           the same, with a Pad at each layer
    piper.onnx                the decoder of a Piper voice, downloaded
"""

from __future__ import annotations

import importlib
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data

_CHAIN_SIZE = 14
Shape = Sequence[int | str | None]
# Table 2 of Sandler et al., 2018: expansion, channels, repeats and first stride of each stage.
_MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]
_random = np.random.default_rng(0)


def _weights(*shape: int) -> NDArray[Any]:
    """Scaled so that activations neither vanish nor saturate."""
    return (_random.random(shape, np.float32) - 0.5) * math.sqrt(24 / math.prod(shape[1:]))


class _Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self.stored: list[TensorProto] = []

    def constant(self, values: NDArray[Any]) -> str:
        self.stored.append(numpy_helper.from_array(values, f"stored_{len(self.stored)}"))
        return self.stored[-1].name

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"{op.lower()}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name))
        self._nodes[-1].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
        return f"{name}_out"

    def conv(self, x: str, w: NDArray[Any], *bias: str, stride: int = 1, group: int = 1) -> str:
        return self.node(
            "Conv",
            x,
            self.constant(w),
            *bias,
            auto_pad="SAME_UPPER",
            kernel_shape=w.shape[2:],
            strides=[stride] * (w.ndim - 2),
            group=group,
        )

    def save(self, path: Path, x_shape: Shape, y_shape: Shape) -> None:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, x_shape)
        y = helper.make_tensor_value_info(self._nodes[-1].output[0], TensorProto.FLOAT, y_shape)
        graph = helper.make_graph(self._nodes, path.stem, [x], [y], self.stored)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def mobilenet(path: Path) -> None:
    """MobileNetV2 1.0 at 224x224, with batch normalisation folded in, as exporters write it."""
    graph = _Graph()
    limits = [graph.constant(np.array(limit, np.float32)) for limit in (0, 6)]

    def conv(x: str, shape: tuple[int, ...], stride: int = 1, group: int = 1) -> str:
        bias = graph.constant(_weights(shape[0]) / 50)
        return graph.conv(x, _weights(*shape), bias, stride=stride, group=group)

    def relu6(x: str) -> str:
        return graph.node("Clip", x, *limits)

    x, width = relu6(conv("x", (32, 3, 3, 3), stride=2)), 32
    for expansion, channels, repeats, first_stride in _MOBILENET_STAGES:
        for stride in [first_stride] + [1] * (repeats - 1):
            hidden = width * expansion
            y = x if expansion == 1 else relu6(conv(x, (hidden, width, 1, 1)))
            y = relu6(conv(y, (hidden, 1, 3, 3), stride, group=hidden))
            y = conv(y, (channels, hidden, 1, 1))
            x = graph.node("Add", x, y) if (stride, width) == (1, channels) else y
            width = channels
    x = graph.node("GlobalAveragePool", relu6(conv(x, (1280, width, 1, 1))))
    classifier = graph.constant(_weights(1000, 1280)), graph.constant(_weights(1000) / 50)
    graph.node("Gemm", graph.node("Flatten", x), *classifier, transB=1)
    graph.save(path, [1, 3, 224, 224], [1, 1000])


def onnx_chain(path: Path, layers: int, channels: int, kind: str) -> None:
    graph, x = _Graph(), "x"
    for _ in range(layers):
        x = graph.conv(x, _weights(channels, channels, 3, 3), stride=2 if kind == "strided" else 1)
        if kind == "external":
            graph.stored[-1] = _moved_out(graph.stored[-1], path.with_suffix(".data"))
    size: Shape = (None, None) if kind in ("open", "strided") else (_CHAIN_SIZE, _CHAIN_SIZE)
    graph.save(path, [1, channels, *size], [1, channels, *size])


def branches(path: Path, count: int, channels: int) -> None:
    graph = _Graph()
    convs = (graph.conv("x", _weights(channels, channels, 3, 3), stride=2) for _ in range(count))
    graph.node("Sum", *convs)
    graph.save(path, [1, channels, None, None], [1, channels, None, None])


def pools(path: Path, layers: int, channels: int) -> None:
    """Each Pad folds only because the Relu in front of them all leaves nothing below 0."""
    graph = _Graph()
    x, amounts = graph.node("Relu", "x"), np.array([0, 0, 1, 1] * 2)
    for _ in range(layers):
        x = graph.node("Pad", x, graph.constant(amounts))
        x = graph.node("MaxPool", x, kernel_shape=[3, 3])
    shape = 1, channels, _CHAIN_SIZE, _CHAIN_SIZE
    graph.save(path, shape, shape)


def blocks(path: Path, count: int, channels: int) -> None:
    """A stride, then residual blocks with SAME, a Pad, uneven pads and a max pool in each."""
    graph = _Graph()

    def weights(*kernel: int) -> str:
        return graph.constant(_weights(channels, channels, *kernel) / 4)

    x = graph.node("Conv", "x", weights(2, 2), strides=[2, 2])
    for _ in range(count):
        y = graph.node("Relu", graph.conv(x, _weights(channels, channels, 3, 3)))
        y = graph.node("Pad", y, graph.constant(np.array([0, 0, 1, 1] * 2)))
        y = graph.node(
            "Conv", graph.node("Conv", y, weights(3, 3)), weights(2, 2), pads=[1, 1, 0, 0]
        )
        y = graph.node("MaxPool", y, kernel_shape=[1, 3], pads=[0, 1, 0, 1])
        x = graph.node("Tanh", graph.node("Add", x, y))
    graph.save(path, [1, channels, "height", _CHAIN_SIZE], [1, channels, None, _CHAIN_SIZE // 2])


def volume(path: Path) -> None:
    """Eight levels of strided SAME, whose pads differ at each remainder of each length."""
    graph, x, skips = _Graph(), "x", []
    for _ in range(8):
        skips.append(graph.node("Relu", graph.conv(x, _weights(2, 2, 3, 3, 3))))
        x = graph.conv(skips[-1], _weights(2, 2, 3, 3, 3), stride=2)
    for skip in reversed(skips):
        w = graph.constant(_weights(2, 2, 2, 2, 2))
        x = graph.node("ConvTranspose", x, w, strides=[2] * 3)
        x = graph.node("Slice", x, graph.constant(np.zeros(5, int)), graph.node("Shape", skip))
        x = graph.conv(graph.node("Concat", x, skip, axis=1), _weights(2, 4, 3, 3, 3))
    shape: Shape = [1, 2, "depth", "height", "width"]
    graph.save(path, shape, shape)


def _padded_conv(graph: _Graph, x: str, channels: int, inputs: int, gain: float = 1) -> str:
    stored = _weights(channels, inputs, 3, 3) * gain, _weights(channels) / 50
    return graph.node("Conv", x, *map(graph.constant, stored), pads=[1] * 4)


def deep(path: Path) -> None:
    """Sixty residual blocks between two convolutions, as in EDSR (Lim et al., 2017)."""
    graph = _Graph()
    x = head = _padded_conv(graph, "x", 32, 3)
    for _ in range(60):
        y = graph.node("Relu", _padded_conv(graph, x, 32, 32))
        x = graph.node("Add", x, _padded_conv(graph, y, 32, 32, gain=0.2))
    _padded_conv(graph, graph.node("Add", x, head), 3, 32)
    graph.save(path, [1, 3, "height", "width"], [1, 3, "height", "width"])


def gated(path: Path) -> None:
    """Three levels of 32 to 128 channels, with squeeze-and-excitation at the bottom."""
    graph, x, inputs, skips = _Graph(), "x", 3, []

    def block(x: str, channels: int, inputs: int) -> str:
        for width in (inputs, channels):
            stored = map(graph.constant, (1 + _weights(channels) / 25, _weights(channels) / 25))
            x = graph.node(
                "InstanceNormalization", _padded_conv(graph, x, channels, width), *stored
            )
            x = graph.node("Relu", x)
        return x

    for channels in (32, 64):
        skips.append(block(x, channels, inputs))
        x, inputs = graph.node("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2]), channels
    x = block(x, 128, inputs)
    gate = graph.conv(graph.node("GlobalAveragePool", x), _weights(128, 128, 1, 1))
    x = graph.node("Mul", x, graph.node("Sigmoid", gate))
    for channels in (64, 32):
        w = graph.constant(_weights(2 * channels, channels, 2, 2))
        x = graph.node("ConvTranspose", x, w, strides=[2, 2])
        x = block(graph.node("Concat", x, skips.pop(), axis=1), channels, 2 * channels)
    graph.conv(x, _weights(3, 32, 1, 1))
    graph.save(path, [1, 3, "height", "width"], [1, 3, "height", "width"])


def vocoder(path: Path) -> None:
    """HiFi-GAN V3 (Kong et al., 2020): 80 channels in, and 256 samples for each frame."""
    graph, width = _Graph(), 256

    def conv(x: str, channels: int, inputs: int, kernel: int, dilation: int = 1) -> str:
        stored = _weights(channels, inputs, kernel) / 2, _weights(channels) / 50
        pads = [kernel // 2 * dilation] * 2
        return graph.node("Conv", x, *map(graph.constant, stored), dilations=[dilation], pads=pads)

    x = conv("x", width, 80, 7)
    for stride in (8, 8, 4):
        w, x = _weights(width, width // 2, 2 * stride), graph.node("LeakyRelu", x, alpha=0.1)
        x = graph.node(
            "ConvTranspose", x, graph.constant(w), strides=[stride], pads=[stride // 2] * 2
        )
        width, blocks = width // 2, []
        for kernel, dilations in ((3, (1, 2)), (5, (2, 6)), (7, (3, 12))):
            y = x
            for dilation in dilations:
                inner = conv(graph.node("LeakyRelu", y, alpha=0.1), width, width, kernel, dilation)
                y = graph.node("Add", inner, y)
            blocks.append(y)
        total = graph.node("Add", graph.node("Add", *blocks[:2]), blocks[2])
        x = graph.node("Div", total, graph.constant(np.array(3, np.float32)))
    graph.node("Tanh", conv(graph.node("LeakyRelu", x), 1, width, 7))
    graph.save(path, [1, 80, "frames"], [1, 1, None])


def wav2vec2(path: Path) -> None:
    """The feature encoder of wav2vec 2.0 LARGE (Baevski et al., 2020): a frame for 320 samples."""
    graph, x, width = _Graph(), "x", 1
    root, one, half = (graph.constant(np.array(n, np.float32)) for n in (math.sqrt(2), 1, 0.5))
    for kernel, stride in [(10, 5), *[(3, 2)] * 4, *[(2, 2)] * 2]:
        stored = _weights(512, width, kernel), _weights(512) / 50
        x = graph.node("Conv", x, *map(graph.constant, stored), strides=[stride])
        x = graph.node("Transpose", x, perm=[0, 2, 1])
        stored = 1 + _weights(512) / 50, _weights(512) / 50
        x = graph.node("LayerNormalization", x, *map(graph.constant, stored))
        x, width = graph.node("Transpose", x, perm=[0, 2, 1]), 512
        gate = graph.node("Add", graph.node("Erf", graph.node("Div", x, root)), one)
        x = graph.node("Mul", graph.node("Mul", x, gate), half)
    graph.save(path, [1, 1, "samples"], [1, 512, None])


def amplifier(path: Path) -> None:
    """A WaveNet of 16 channels, as in Neural Amp Modeler, with dilations from 1 to 512 twice."""
    graph, dilations = _Graph(), [1 << n for n in range(10)] * 2
    is_padded_once = path.stem == "nam_padded"

    def delayed(x: str, cells: int) -> str:
        return graph.node("Pad", x, graph.constant(np.array([0, 0, cells, 0, 0, 0])))

    x = delayed("x", 2 * sum(dilations)) if is_padded_once else "x"
    x = graph.node("Conv", x, graph.constant(_weights(16, 1, 1)))
    for dilation in dilations:
        y = x if is_padded_once else delayed(x, 2 * dilation)
        y = graph.node("Conv", y, graph.constant(_weights(16, 16, 3) / 2), dilations=[dilation])
        y = graph.node("Conv", graph.node("Tanh", y), graph.constant(_weights(16, 16, 1) / 4))
        if is_padded_once:
            bounds = (np.array([n]) for n in (2 * dilation, sys.maxsize, 2))
            x = graph.node("Slice", x, *map(graph.constant, bounds))
        x = graph.node("Add", x, y)
    graph.node("Conv", x, graph.constant(_weights(1, 16, 1)))
    graph.save(path, [1, 1, "samples"], [1, 1, None])


def piper(path: Path) -> None:
    """The decoder of the voice en_US-ljspeech-medium, from rhasspy/piper-voices."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = onnx.load(hf_hub_download("rhasspy/piper-voices", voice))
    ends: dict[str, Shape] = {
        "/Mul_7_output_0": [1, 192, "frames"],
        "/dec/Tanh_output_0": [1, 1, None],
    }
    infos = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ends[name]) for name in ends)
    model.graph.value_info.extend(infos)
    first, last = ends
    onnx.save(onnx.utils.Extractor(model).extract_model([first], [last]), path)


def wav2vec2_base(path: Path) -> None:
    """The trained facebook/wav2vec2-base-960h. Its export needs torch and transformers."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()
    axes = {"x": {0: "batch", 1: "samples"}, "y": {0: "batch", 1: "frames"}}
    ports = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
    torch.onnx.export(model, (torch.randn(2, 16000),), path, dynamo=False, **ports)


def _moved_out(tensor: TensorProto, data: Path) -> TensorProto:
    with data.open("ab") as file:
        start = file.tell()
        set_external_data(tensor, data.name, start, file.write(tensor.raw_data))
    tensor.ClearField("raw_data")
    # Only a new message lets go of the cleared field's memory.
    moved: TensorProto = TensorProto.FromString(tensor.SerializeToString())
    return moved


def tflite_chain(path: Path, layers: int, channels: int) -> None:
    from models import tflite_builder

    model = tflite_builder.Model()
    graph = model.subgraph()
    shape = [1, _CHAIN_SIZE, _CHAIN_SIZE, channels]
    x = graph.input("x", shape)
    for at in range(layers):
        # No ReLU halves the variance here, so a long chain would overflow.
        weights = _weights(channels, 3, 3, channels) / math.sqrt(2)
        w = graph.constant(f"w_{at}", weights, "float32")
        bias = graph.constant(f"bias_{at}", np.zeros(channels), "float32")
        same = tflite_builder.options("Conv2D", padding=tflite_builder.SAME, strideH=1, strideW=1)
        x = graph.operator("CONV_2D", [x, w, bias], graph.tensor(f"conv_{at}", shape), options=same)
    graph.output(x)
    path.write_bytes(model.pack())


def main(path: Path) -> None:
    kind, *numbers = path.stem.split("-")
    for build in (mobilenet, volume, deep, gated, vocoder, wav2vec2, wav2vec2_base, piper):
        if kind == build.__name__:
            return build(path)
    if kind in ("nam_padded", "nam_layers"):
        return amplifier(path)
    layers, channels = map(int, numbers)
    if path.suffix == ".tflite":
        return tflite_chain(path, layers, channels)
    for repeat in (branches, pools, blocks):
        if kind == repeat.__name__:
            return repeat(path, layers, channels)
    path.with_suffix(".data").unlink(missing_ok=True)
    onnx_chain(path, layers, channels, kind)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
