"""Reads a convolution or pool node into a site."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from padtool._errors import PadtoolError
from padtool._formats.onnx import runtimes
from padtool._formats.onnx.scope import Node
from padtool._formats.onnx.shapes import schema_of
from padtool._formats.onnx.tensors import PLAIN_TYPES
from padtool._formats.structure import traits
from padtool._formats.values import Dim, Unknown, Value, cause_of, known, text, with_unknowns
from padtool._geometry import PadDim, Size, Window, onnx_mode, pairs_from_onnx, size_text
from padtool._sites import Fill, Kind, Note, Site, illegal, stale_shape


@dataclass(frozen=True)
class Operator:
    kind: Kind
    weights: int | None = None
    zero_point: int | None = None
    """Positions among the node's inputs."""
    followed: bool = True
    """False where the operator is only listed."""


_QLINEAR_CONV = Operator("conv", weights=3, zero_point=2)
_ONLY_LISTED: dict[str, Kind] = {
    "com.microsoft.NhwcConv": "conv",
    "com.microsoft.NhwcFusedConv": "conv",
    "com.microsoft.MaxpoolWithMask": "max_pool",
    "com.microsoft.ConvTransposeWithDynamicPads": "conv_transpose",
    "com.microsoft.nchwc.Conv": "conv",
    "com.microsoft.nchwc.MaxPool": "max_pool",
    "com.microsoft.nchwc.AveragePool": "average_pool",
}
OPERATORS = {
    "Conv": Operator("conv", weights=1),
    "ConvInteger": Operator("conv", weights=1, zero_point=2),
    "QLinearConv": _QLINEAR_CONV,
    "ConvTranspose": Operator("conv_transpose", weights=1),
    "MaxPool": Operator("max_pool"),
    "AveragePool": Operator("average_pool"),
    "LpPool": Operator("lp_pool"),
    "com.microsoft.FusedConv": Operator("conv", weights=1),
    "com.microsoft.QLinearConv": _QLINEAR_CONV,
    "com.microsoft.QLinearAveragePool": Operator("average_pool", zero_point=2),
    "com.microsoft.NhwcMaxPool": Operator("max_pool"),
    **{op: Operator(kind, followed=False) for op, kind in _ONLY_LISTED.items()},
}
_GEOMETRY_ATTRIBUTES = ("dilations", "ceil_mode", "output_shape", "output_padding")


def is_channels_last(node: Node) -> bool:
    return node.op == "com.microsoft.NhwcMaxPool" or bool(node.integer("channels_last"))


def spatial_axes(node: Node, count: int) -> range:
    first = 1 if is_channels_last(node) else 2
    return range(first, first + count)


def data_type(node: Node) -> int:
    """The data's element type, which its zero point, float weights or a pool's output share."""
    operator = OPERATORS[node.op]
    twin = operator.weights if operator.zero_point is None else operator.zero_point
    known_type = node.input(0).dtype or (0 if twin is None else node.input(twin).dtype)
    if (
        known_type
        or not operator.kind.endswith("pool")
        or node.outputs[0] not in node.scope.declared
    ):
        return known_type
    return node.scope.declared[node.outputs[0]].tensor_type.elem_type


def zero_point_name(node: Node) -> str:
    at = OPERATORS[node.op].zero_point
    return "" if at is None else node.input_name(at)


def uses_indices(node: Node) -> bool:
    return any(name in node.scope.readers for name in node.outputs[1:])


def read_window(node: Node, unsettled: bool) -> tuple[Site, list[Value]]:
    """The site, and the node's outputs."""
    kind = OPERATORS[node.op].kind
    site = Site(node.key, node.name, node.scope.label, text(node.proto.op_type), kind, "invalid")
    try:
        mode = onnx_mode(node.string("auto_pad"))
        site = replace(site, spelling=mode, implicit=mode != "explicit")
        kernel = _kernel(node)
        if isinstance(kernel, Note):
            site = replace(site, obstacle=kernel)
        else:
            return _read(node, site, kernel, unsettled)
    except PadtoolError as error:
        site = replace(site, implicit=True, obstacle=illegal(error))
    site = replace(site, input_size=_size_for_display(node))
    return site, [Value(cause=f"the size after '{node.name}' cannot be worked out")]


def _size_for_display(node: Node) -> Size | None:
    shape = node.input(0).shape
    return known(shape[2:]) if shape and not node.domain else None


def _kernel(node: Node) -> tuple[int, ...] | Note:
    operator = OPERATORS[node.op]
    if not operator.followed:
        return Note(
            "unsupported_operator",
            "padtool only lists this operator. Rewrite the model before onnxruntime optimises it.",
        )
    if node.unbound:
        return Note(
            "unknown_geometry",
            "Its attributes come from a caller, and nothing calls this function. Remove it.",
        )
    if not node.input_name(0) or not any(node.outputs[:1]):
        raise PadtoolError("the node has no input or no output")
    written = node.integers("kernel_shape")
    if operator.weights is None:
        if written is None:
            raise PadtoolError("a pool needs kernel_shape")
        return tuple(written)
    shape = node.input(operator.weights).shape
    taps = tuple(dim for dim in (shape or ())[2:] if isinstance(dim, int))
    is_whole = shape is not None and len(taps) == len(shape[2:])
    if written and is_whole and tuple(written) != taps:
        raise PadtoolError(f"kernel_shape {written} contradicts weights of {size_text(taps)}")
    if written or is_whole:
        return tuple(written or taps)
    return Note(
        "unknown_geometry",
        "The size of its weights is not fixed. Add kernel_shape, or give that size with --shape.",
    )


def _window(node: Node, kernel: tuple[int, ...]) -> Window:
    transposed = OPERATORS[node.op].kind == "conv_transpose"
    schema = schema_of(node)
    for name in _GEOMETRY_ATTRIBUTES:
        if name in node.attributes and schema and name not in schema.attributes:
            raise PadtoolError(f"{node.op} has no attribute {name} in opset {node.scope.opset}")
    auto_pad = node.string("auto_pad")
    pads = node.integers("pads") if onnx_mode(auto_pad) == "explicit" else None
    wanted = node.integers("output_shape") if transposed else None
    if wanted and len(wanted) == len(kernel) + 2:
        # Older exporters list batch and channels too.
        wanted = wanted[2:]
    return Window.of(
        kernel,
        PadDim.from_onnx(auto_pad, pads),
        node.integers("strides") or 1,
        node.integers("dilations") or 1,
        ceil_mode=bool(node.integer("ceil_mode")),
        transposed=transposed,
        output_padding=node.integers("output_padding") or 0,
        wanted=wanted,
    )


def _read(
    node: Node, site: Site, kernel: tuple[int, ...], unsettled: bool
) -> tuple[Site, list[Value]]:
    window = _window(node, kernel)
    shape = node.input(0).with_rank(len(kernel) + 2)
    if len(shape) != len(kernel) + 2:
        raise PadtoolError(
            f"a kernel of {size_text(kernel)} does not suit an input of {size_text(known(shape))}"
        )
    axes = spatial_axes(node, len(kernel))
    size = known(shape[at] for at in axes)
    size_cause = cause_of(shape[at] for at in axes)
    pads, output_size = window.pads_at(size), window.output_size(size)
    attribute = node.integers("pads")
    written = pairs_from_onnx(attribute) if attribute else None
    hides_pads = window.axes[0].wanted is not None and pads != (written or ((0, 0),) * len(kernel))
    on_size = runtimes.disagreement_on_size(window, size, written) if site.implicit else None
    implicit = site.implicit or hides_pads
    on_values = runtimes.disagreement_on_values(site.kind, window, size) if implicit else None
    stored, stored_output = map(node.scope.stored_size, (node.inputs[0], node.outputs[0]))
    notes = runtimes.refused_pads(site.kind, window), stale_shape(stored, known(shape), axes)
    zero = node.scope.fill(zero_point_name(node)) if zero_point_name(node) else 0
    site = replace(
        site,
        input_size=size,
        window=window,
        pads=pads,
        output_size=output_size,
        stored_output_size=stored_output
        and stored_output[axes.start : axes.start + len(stored_output) - 2],
        fill=_fill(node, site.kind, zero),
        zero=zero,
        size_cause=size_cause,
        notes=tuple(filter(None, notes)),
        traits=traits(
            pads_attribute=attribute,
            output_shape=window.axes[0].wanted,
            indices=any(node.outputs[1:]),
            behind_pad=getattr(node.scope.producer(node.inputs[0]), "op", "") == "Pad",
        ),
        implicit=implicit,
        obstacle=on_size or on_values or runtimes.rounding_by_size(node.op, window, size),
        caveat=runtimes.dilated_same(site.kind, window),
        size_in_dispute=runtimes.is_dilated_same_pool(site.kind, window),
    )
    if on_size or unsettled:
        output_size = (None,) * len(kernel)
        size_cause = f"runtimes disagree on the size that '{node.name}' gives"
    return site, _outputs(node, shape, with_unknowns(output_size, size_cause))


def _fill(node: Node, kind: Kind, zero: Fill) -> Fill:
    if kind == "max_pool":
        dtype = PLAIN_TYPES.get(data_type(node))
        return int(np.iinfo(dtype).min) if dtype is not None and dtype.kind in "iu" else -np.inf
    skips_pads = kind == "average_pool" and not node.integer("count_include_pad")
    return None if skips_pads or kind == "conv_transpose" else zero


def _outputs(node: Node, shape: tuple[Dim, ...], size: tuple[Dim, ...]) -> list[Value]:
    operator = OPERATORS[node.op]
    last = is_channels_last(node)
    channels = shape[-1 if last else 1]
    if operator.weights is not None:
        filters = node.input(operator.weights).with_rank(2) or (Unknown("it has no weights"),) * 2
        channels = filters[0]
        if operator.kind == "conv_transpose":
            per_group = filters[min(1, len(filters) - 1)]
            groups = max(node.integer("group", 1), 1)
            channels = (
                per_group * groups if isinstance(per_group, int) else Unknown(per_group.cause)
            )
    dtype = data_type(node)
    if node.op == "ConvInteger":
        dtype = TensorProto.INT32
    elif operator is _QLINEAR_CONV:
        dtype = node.input(7).dtype
    result = (shape[0], *size, channels) if last else (shape[0], channels, *size)
    return [Value(dtype, result), Value(TensorProto.INT64, result)]
