"""Small ONNX models for tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.judges import noise

node = helper.make_node


def port(name, shape, dtype="float32"):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def graph(nodes, inputs, outputs, stored=None, name="graph"):
    tensors = [numpy_helper.from_array(np.asarray(v), key) for key, v in (stored or {}).items()]
    return helper.make_graph(nodes, name, inputs, outputs, tensors)


def model(nodes, shape, stored=None, *, dtype="float32", out=None, opset=19, ir=9, **options):
    """From x to y, which has the rank of x."""
    inputs = [port("x", shape, dtype), *options.pop("inputs", [])]
    outputs = [port("y", [None] * len(shape), out or dtype), *options.pop("outputs", [])]
    body = graph(nodes, inputs, outputs, stored)
    if ir < 4:
        body.input.extend(
            helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in body.initializer
        )
    domains = {n.domain for n in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in sorted(domains))]
    return helper.make_model(body, opset_imports=opsets, ir_version=ir, **options)


def weights(*kernel, channels=1):
    return noise((channels, channels, *kernel), seed=1)


def conv(shape, kernel=(3, 3), **attributes):
    """One Conv called conv, by default SAME_UPPER with stride 2."""
    if "pads" not in attributes:
        attributes.setdefault("auto_pad", "SAME_UPPER")
    attributes.setdefault("strides", [2] * len(kernel))
    nodes = [node("Conv", ["x", "w"], ["y"], "conv", **attributes)]
    return model(nodes, shape, {"w": weights(*kernel, channels=shape[1])})


def strided_conv(source, target="y", name="conv"):
    """A 3x3 Conv whose begin pads tell the parity of its input: 0 if even, 1 if odd."""
    return node("Conv", [source, "w"], [target], name, auto_pad="SAME_UPPER", strides=[2, 2])


def resize(
    mode, alignment="half_pixel", rounding="round_prefer_floor", scale=2, shape=(1, 1, 5, 7)
):
    """One Resize called up."""
    sampling = {"coordinate_transformation_mode": alignment, "nearest_mode": rounding}
    up = node("Resize", ["x", "", "scales"], ["y"], "up", mode=mode, **sampling)
    return model([up], shape, {"scales": np.float32([1, 1, scale, scale])})


def check(proto):
    onnx.checker.check_model(proto, full_check=True)
