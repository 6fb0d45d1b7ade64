"""What `onnx.reference` lacks or gets wrong, and the operands that it should refuse.

A correction gives the outputs, or None to let the reference compute them. Before that it may put
the operands into a form that the reference gets right.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from padtool import ops
from padtool._core.errors import Unsupported
from padtool._formats.onnx.graph import OnnxNode
from padtool._graph.values import Array
from padtool._run.onnx import recurrent_kernels, resize_kernels

Outputs = list[Array] | None
_ENDLESS = (1 << 31) - 1, (1 << 63) - 1


def _require(condition: object, text: str) -> None:
    """numpy broadcasts, clamps and wraps around where a runtime fails."""
    if not condition:
        raise ValueError(text)


def _stretches(operand: Array, shape: tuple[int, ...]) -> bool:
    return np.broadcast_shapes(operand.shape, shape) == shape


def _batch_normalization(node: OnnxNode, operands: list[Array]) -> Outputs:
    """Before opset 14 the reference mixes in the batch's own statistics."""
    x, given = operands[0], node.attributes
    shape = (x.shape[1:2] or (1,)) if given.integer("spatial", 1) else x.shape[1:]
    _require(all(each.shape == shape for each in operands[1:]), f"its parameters must be {shape}")
    if given.integer("training_mode"):
        return None
    if any(node.outputs[1:]) or (node.opset < 7 and not given.integer("is_test")):
        raise Unsupported("the training mode of BatchNormalization as it was before opset 14")
    scale, bias, mean, variance = (
        numbers.reshape(*shape, *[1] * (x.ndim - 1 - len(shape))) for numbers in operands[1:]
    )
    return [(x - mean) * (scale / np.sqrt(variance + given.number("epsilon", 1e-5))) + bias]


def _instance_normalization(node: OnnxNode, operands: list[Array]) -> None:
    x, scale, bias = operands
    _require(x.ndim > 2, "its data need a spatial axis")
    _require(scale.shape == bias.shape == x.shape[1:2], "it needs parameters for each channel")


def _layer_normalization(node: OnnxNode, operands: list[Array]) -> None:
    x, *parameters = operands
    _require(-x.ndim <= node.attributes.integer("axis", -1) < x.ndim, "it has no such axis")
    fits = all(_stretches(each, x.shape) for each in parameters if each is not None)
    _require(fits, "its parameters are larger than its data")


def _softmax(node: OnnxNode, operands: list[Array]) -> Outputs:
    """Before opset 13 these work on all axes from `axis` on together."""
    if node.opset >= 13 or not operands[0].size:
        return None
    (x,) = operands
    rows = x.reshape(*x.shape[: range(x.ndim)[node.attributes.integer("axis", 1)]], -1)
    if node.op_name == "Hardmax":
        return [(np.arange(rows.shape[-1]) == rows.argmax(-1, keepdims=True)).reshape(x.shape)]
    below = rows - rows.max(-1, keepdims=True)
    total = np.exp(below).sum(-1, keepdims=True)
    y = np.exp(below) / total if node.op_name == "Softmax" else below - np.log(total)
    return [y.reshape(x.shape)]


def _stft(node: OnnxNode, operands: list[Array]) -> Outputs:
    """The reference refuses the signal without a last axis that PyTorch exports."""
    signal, step = operands[:2]
    window = operands[2] if node.input(2) else None
    if signal.ndim == 3:
        signal = signal[..., 0] if signal.shape[2] == 1 else signal[..., 0] + 1j * signal[..., 1]
    frame = operands[3].item() if node.input(3) else len(operands[2])
    _require(step.item() > 0, "its step must be above 0")
    _require(window is None or window.shape == (frame,), "its window must be as long as a frame")
    frames = np.lib.stride_tricks.sliding_window_view(signal, frame, 1)[:, :: step.item()]
    spectrum = np.fft.fft(frames if window is None else frames * window)
    if node.attributes.integer("onesided", 1):
        spectrum = spectrum[..., : frame // 2 + 1]
    return [np.stack([spectrum.real, spectrum.imag], -1)]


def _lrn(node: OnnxNode, operands: list[Array]) -> Outputs:
    (x,) = operands
    alpha, beta, bias = (
        node.attributes.number(name, default)
        for name, default in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1))
    )
    squares = np.square(x, dtype=np.float64).reshape(*x.shape[:2], -1)
    size = node.attributes.integer("size")
    mean = ops.average_pool(
        squares, size, padding="same", count_include_pad=True, layout="channels_last"
    ).reshape(x.shape)
    return [x / (bias + alpha * mean) ** beta]


def _squeezing(node: OnnxNode, operands: list[Array]) -> Outputs:
    """The reference takes the axes one after the other, and squeezes nothing if they are empty."""
    listed = operands[1].ravel().tolist() if node.input(1) else node.attributes.integers("axes")
    if node.op_name == "Squeeze":
        return [operands[0].squeeze(tuple(listed) or None)]
    return [np.expand_dims(operands[0], tuple(listed))]


def _slice(node: OnnxNode, operands: list[Array]) -> Outputs:
    x = operands[0]
    starts, ends, axes, steps = (
        operands[at].ravel().tolist() if node.input(at) else node.attributes.integers(name)
        for at, name in enumerate(("starts", "ends", "axes", "steps"), start=1)
    )
    axes = [range(x.ndim)[axis] for axis in axes or range(len(starts))]
    _require(len(set(axes)) == len(axes), "it names an axis twice")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        # Going backwards, a start in front of the axis means its first cell, unlike in Python.
        # onnxruntime reads the largest integer as "to the end" in either direction.
        index[axis] = slice(max(start, -x.shape[axis]), None if end in _ENDLESS else end, step)
    return [x[tuple(index)]]


def _split(node: OnnxNode, operands: list[Array]) -> None:
    length, count = operands[0].shape[node.attributes.integer("axis")], len(node.outputs)
    parts = operands[1].tolist() if node.input(1) else node.attributes.integers("split")
    if node.op_name == "SplitToSequence" and (not parts or isinstance(parts, int)):
        return
    if parts:
        _require(sum(parts) == length and min(parts) >= 0, f"its parts must add up to {length}")
    elif "num_outputs" in node.attributes:
        _require(-(-length // count) * (count - 1) < length, f"{length} cells are too few")
    else:
        _require(length % count == 0, f"{length} cells give no {count} equal parts")
    if node.op_name == "Split":
        wanted = len(parts) or node.attributes.integer("num_outputs", count)
        _require(wanted == count, f"it needs {wanted} outputs")
        del operands[2 if parts else 1 :]


def _reshape(node: OnnxNode, operands: list[Array]) -> None:
    _require(operands[1].ndim == 1 and np.all(operands[1] >= -1), "its shape is no list of lengths")


def _flatten(node: OnnxNode, operands: list[Array]) -> Outputs:
    (x,), axis = operands, node.attributes.integer("axis", 1)
    _require(abs(axis) <= x.ndim, "it has no such axis")
    return [x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))]


def _tile(node: OnnxNode, operands: list[Array]) -> None:
    _require(operands[1].shape == (operands[0].ndim,), "it needs a count for each axis")


def _trilu(node: OnnxNode, operands: list[Array]) -> None:
    _require(operands[0].ndim >= 2, "it needs matrices")


def _gemm(node: OnnxNode, operands: list[Array]) -> None:
    _require(node.opset >= 29 or operands[0].ndim == operands[1].ndim == 2, "it needs matrices")


def _clip(node: OnnxNode, operands: list[Array]) -> None:
    for at in filter(node.input, (1, 2)):
        _require(operands[at].size == 1, "each bound must be one number")
        operands[at] = operands[at].reshape(())


def _division(node: OnnxNode, operands: list[Array]) -> None:
    if operands[1].dtype.kind in "iu" and operands[0].size and not operands[1].all():
        raise ZeroDivisionError("it divides an integer by zero")


def _prelu(node: OnnxNode, operands: list[Array]) -> Outputs:
    """The reference guesses the slope's axis. Before opset 7 that is the channels."""
    x, slope = operands
    if node.opset < 7 and slope.ndim == 1:
        slope = slope.reshape(-1, *[1] * (x.ndim - 2))
    return [np.where(x > 0, x, x * slope)]


def _cumulative(node: OnnxNode, operands: list[Array]) -> None:
    operands[1] = operands[1].reshape(())


def _one_hot(node: OnnxNode, operands: list[Array]) -> None:
    operands[:2] = operands[0].astype(np.int64), operands[1].astype(np.int64).reshape(())


def _cast(node: OnnxNode, operands: list[Array]) -> None:
    is_text = any(each.dtype.kind in "OSU" for each in operands)
    if is_text or node.attributes.integer("to") == TensorProto.STRING:
        raise Unsupported(f"{node.op_name} to or from text")


def _dropout(node: OnnxNode, operands: list[Array]) -> None:
    masks = [mask for mask in node.outputs[1:] if mask and (mask.readers or mask.is_output)]
    if masks and node.opset < 12:
        raise Unsupported("the mask of Dropout before opset 12")


def _quantize(node: OnnxNode, operands: list[Array]) -> None:
    """The reference goes through int32, so a huge value such as a mask's would wrap around."""
    x, scale = operands[:2]
    if node.input(2) and "float" in operands[2].dtype.name:
        return
    if block := node.attributes.integer("block_size"):
        axis = node.attributes.integer("axis", 1)
        scale = scale.take(np.arange(x.shape[axis]) // block, axis)
    elif scale.size > 1:
        axis = range(x.ndim)[node.attributes.integer("axis", 1)]
        _require(scale.shape == (x.shape[axis],), "it needs a scale for each channel")
        scale = scale.reshape(-1, *[1] * (x.ndim - 1 - axis))
    # onnxruntime divides half precision in float32.
    dtype = np.promote_types(x.dtype, np.float32)
    bound = np.abs(scale, dtype=dtype) * (1 << 24)
    operands[0] = np.asarray(np.clip(x.astype(dtype, copy=False), -bound, bound)).reshape(x.shape)


def _integer_product(node: OnnxNode, operands: list[Array]) -> None:
    """A vector of scales or zero points of the left matrix has one for each row."""
    for at in filter(node.input, (2,) if node.op_name == "MatMulInteger" else (1, 2, 6, 7)):
        if operands[at].ndim == 1 and operands[at].size > 1:
            operands[at] = operands[at][:, np.newaxis]


def _sequence_insert(node: OnnxNode, operands: list[Array]) -> Outputs:
    """The reference takes the position behind the last tensor for the first."""
    sequence = list(operands[0])
    at = operands[2].item() if node.input(2) else len(sequence)
    _require(abs(at) <= len(sequence), "the sequence has no such position")
    return [[*sequence[:at], operands[1], *sequence[at:]]]  # type: ignore[list-item]


def _reverse_sequence(node: OnnxNode, operands: list[Array]) -> None:
    (x, lengths), given = operands, node.attributes
    time, batch = x.shape[given.integer("time_axis")], x.shape[given.integer("batch_axis", 1)]
    fits = lengths.shape == (batch,) and np.all((lengths >= 0) & (lengths <= time))
    _require(fits, f"it needs {batch} lengths from 0 to {time}")


def _scatter(node: OnnxNode, operands: list[Array]) -> None:
    x, indices, updates = operands
    shape = indices.shape
    if node.op_name == "ScatterND":
        shape = shape[:-1] + x.shape[shape[-1] :]
    _require(updates.shape == shape, f"its updates must be {shape}")


def _deform_conv(node: OnnxNode, operands: list[Array]) -> None:
    if operands[0].ndim != 4 or 1 in operands[0].shape[2:]:
        raise Unsupported("DeformConv on other than two spatial axes of several cells")


def _attention(node: OnnxNode, operands: list[Array]) -> None:
    given = node.attributes
    is_raw = any(node.outputs[3:]) and not given.integer("qk_matmul_output_mode")
    if is_raw and given.number("softcap", 0):
        raise Unsupported("the scores of Attention in front of its softcap")


def _dft(node: OnnxNode, operands: list[Array]) -> None:
    x, given = operands[0], node.attributes
    _require(x.shape[-1] in (1, 2), "its last axis must hold a real or a complex number")
    if given.integer("inverse") and given.integer("onesided") and node.input(1):
        axis = (
            operands[2].item()
            if node.input(2)
            else given.integer("axis", -2 if node.opset >= 20 else 1)
        )
        if x.shape[axis] != operands[1].item() // 2 + 1:
            raise Unsupported("an inverse DFT whose length has another number of bins")


def _scaler(node: OnnxNode, operands: list[Array]) -> None:
    operands[0] = operands[0].astype(np.float32)


CORRECTIONS: dict[str, Callable[[OnnxNode, list[Array]], Outputs]] = {
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("CumProd", "CumSum"), _cumulative),
    **dict.fromkeys(("Div", "Mod"), _division),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), recurrent_kernels.run),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_normalization),
    **dict.fromkeys(("MatMulInteger", "QLinearMatMul"), _integer_product),
    **dict.fromkeys(("Resize", "Upsample"), resize_kernels.resize),
    **dict.fromkeys(("ScatterElements", "ScatterND"), _scatter),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **dict.fromkeys(("Split", "SplitToSequence"), _split),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), _squeezing),
    "Attention": _attention,
    "BatchNormalization": _batch_normalization,
    "Clip": _clip,
    "DFT": _dft,
    "DeformConv": _deform_conv,
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Gemm": _gemm,
    "GlobalMaxPool": lambda _, x: [x[0].max(tuple(range(2, x[0].ndim)), keepdims=True)],
    "GridSample": resize_kernels.grid_sample,
    "InstanceNormalization": _instance_normalization,
    "LRN": _lrn,
    "OneHot": _one_hot,
    "PRelu": _prelu,
    "QuantizeLinear": _quantize,
    "Reshape": _reshape,
    "ReverseSequence": _reverse_sequence,
    "STFT": _stft,
    "SequenceInsert": _sequence_insert,
    "Slice": _slice,
    "Tile": _tile,
    "Trilu": _trilu,
    "ai.onnx.ml.Scaler": _scaler,
}
