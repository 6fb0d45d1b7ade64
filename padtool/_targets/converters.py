"""Tools that turn an ONNX model into another framework's."""

from __future__ import annotations

import math
from dataclasses import replace

from padtool._core.geometry import Axis, Span
from padtool._targets import common
from padtool._targets import predicates as ask
from padtool._targets.lacks import Lack
from padtool._targets.records import SiteInfo
from padtool._targets.rules import Rule

_TORCH_RUN = "Run on 1.5.15 with torch 2.13"


def _is_explicit_asymmetric(site: SiteInfo) -> bool:
    return site.spelling == "explicit" and ask.is_asymmetric(site)


def _behind_own_pad(axis: Axis, size: int) -> Span:
    """The pads have become cells, so `ceil_mode` no longer drops a window that starts in them."""
    inner = axis.with_pads((0, 0), axis.ceil_mode)
    return Span(*axis.pads, inner.span(size + sum(axis.pads)).length)


ONNX2TORCH = common.target(
    "onnx2torch",
    "onnx2torch 1.5.15.",
    Rule(
        "same",
        "SAME is refused.",
        ask.is_same,
        "explicit",
        f"{_TORCH_RUN}; onnx2torch/utils/padding.py",
    ),
    Rule(
        "average_asymmetric",
        "AveragePool needs equal begin and end pads.",
        lambda site: site.kind == "average_pool" and _is_explicit_asymmetric(site),
        "symmetric",
        f"{_TORCH_RUN}; onnx2torch/node_converters/average_pool.py",
    ),
    Rule(
        "pool_pads_over_half",
        "Where all pads of a pool are symmetric, each must be at most half its kernel.",
        lambda site: (
            ask.is_pool(site)
            and not ask.is_asymmetric(site)
            and ask.on_some_axis(site, lambda axis, _: sum(axis.pads) > axis.kernel)
        ),
        "split",
        _TORCH_RUN,
    ),
    Rule(
        "average_3d_small_input",
        "A 3-D AveragePool needs an input as large as its kernel, whatever its pads.",
        lambda site: (
            site.kind == "average_pool"
            and len(site.kernel or ()) == 3
            and ask.on_some_axis(site, lambda axis, size: size < axis.kernel)
        ),
        "split",
        _TORCH_RUN,
    ),
    Rule(
        "ceil_mode_last_window",
        "A MaxPool with asymmetric pads and ceil_mode keeps a last window that ONNX drops.",
        lambda site: (
            site.kind == "max_pool"
            and _is_explicit_asymmetric(site)
            and ask.misread(site, _behind_own_pad)
        ),
        "split",
        _TORCH_RUN,
    ),
    common.valid_ceil_mode(_TORCH_RUN),
    common.transpose_asymmetric(f"{_TORCH_RUN}; onnx2torch/node_converters/conv.py"),
    common.output_shape_ignored(_TORCH_RUN),
    Rule(
        "pad_value_attribute",
        "Before opset 11, a Pad fills with 0 whatever its value attribute says.",
        lambda site: site.kind == "pad" and "fill_input" not in site.traits and bool(site.fill),
        "folded",
        f"{_TORCH_RUN}; onnx2torch/node_converters/pad.py",
    ),
    Rule(
        "pad_border",
        "A reflect or edge Pad cannot touch the batch or the channels.",
        lambda site: site.mode in ("reflect", "edge") and ask.pads_axes(site, slice(2)),
        fix="concat",
        source=f"{_TORCH_RUN}; onnx2torch/node_converters/pad.py",
    ),
    common.pad_reflects_twice(_TORCH_RUN),
    common.pad_axes("1.5.15, onnx2torch/node_converters/pad.py"),
    common.pad_wrap("1.5.15, onnx2torch/node_converters/pad.py"),
    Rule(
        "pad_opset",
        "A Pad is converted up to opset 17 only.",
        lambda site: site.kind == "pad" and (site.opset or 0) > 17,
        "folded",
        f"{_TORCH_RUN}; onnx2torch/node_converters/pad.py",
    ),
    run=True,
)

_PNNX_RUN = "Run on pnnx and ncnn 20261020"


def _pnnx_misreads_same(site: SiteInfo) -> bool:
    """It pads as much as any size could need."""
    if ask.on_some_axis(site, lambda axis, size: axis.same_total(size) < 0):
        return True

    def reading(axis: Axis, size: int) -> Span:
        padded = axis.with_pads(axis.span(1).pads)
        return ask.rounded_up(padded, size) if site.ceil_mode else padded.span(size)

    return ask.misread(site, reading)


NCNN = common.target(
    "ncnn",
    "ncnn 20261020 through pnnx, its recommended converter, on 2-D operators. pnnx also needs a "
    "Pad to name its mode, which padtool does not check.",
    Rule(
        "conv_same",
        "A SAME Conv must be SAME_UPPER and undilated.",
        lambda site: (
            site.kind == "conv"
            and ask.is_same(site)
            and (site.spelling == "same_lower" or ask.has_dilation(site))
        ),
        "explicit",
        _PNNX_RUN,
    ),
    Rule(
        "pool_same",
        "A SAME pool is padded as if its stride were 1, still obeys ceil_mode, and can crash pnnx "
        "if cells are left over.",
        lambda site: ask.is_pool(site) and ask.is_same(site) and _pnnx_misreads_same(site),
        "explicit",
        _PNNX_RUN,
    ),
    Rule(
        "average_divisor",
        "AveragePool always counts the pads of SAME, and with count_include_pad the overhang of "
        "ceil_mode.",
        lambda site: (
            ask.overhangs(site)
            if site.count_include_pad
            else site.kind == "average_pool" and ask.is_same(site) and ask.is_padded(site)
        ),
        "explicit",
        _PNNX_RUN,
    ),
    Rule(
        "pool_asymmetric",
        "The pads attribute of a pool needs equal begins and ends.",
        lambda site: ask.is_pool(site) and _is_explicit_asymmetric(site),
        "symmetric",
        _PNNX_RUN,
    ),
    Rule(
        "ceil_mode_last_window",
        "With ceil_mode, a pool keeps a last window that ONNX drops, even if it is VALID.",
        lambda site: (
            bool(site.ceil_mode) and not ask.is_same(site) and ask.misread(site, ask.rounded_up)
        ),
        "explicit",
        _PNNX_RUN,
    ),
    common.pool_pads_reach_kernel(_PNNX_RUN),
    common.pool_dilation(_PNNX_RUN),
    common.auto_pad_with_pads(_PNNX_RUN),
    common.transpose_auto_pad(_PNNX_RUN),
    common.transpose_adds_stride(_PNNX_RUN),
    common.transpose_asymmetric(_PNNX_RUN),
    common.output_shape_ignored(_PNNX_RUN),
    Rule(
        "pad_infinite_fill",
        "The fill of a Pad must be finite.",
        lambda site: site.kind == "pad" and not math.isfinite(site.fill or 0),
        "folded",
        _PNNX_RUN,
    ),
    common.pad_axes(_PNNX_RUN),
    common.pad_crops(_PNNX_RUN),
    common.pad_wrap(_PNNX_RUN),
    common.pad_batch(_PNNX_RUN),
    common.pad_reflects_twice(_PNNX_RUN),
    run=True,
    lacks=(Lack.STEPS, Lack.GATHER),
)

_TVM_RUN = "Run on 0.27.0; tvm/relax/frontend/onnx/onnx_frontend.py"


def _tvm_misreads_same(site: SiteInfo) -> bool:
    def reading(axis: Axis, size: int) -> Span:
        if site.kind != "max_pool":
            pads = replace(axis, dilation=1).span(size).pads
            return axis.with_pads(pads, bool(site.ceil_mode)).span(size)
        if axis.mode == "same_lower" and size % axis.stride:
            return Span(0, 0, size // axis.stride)
        total = axis.same_total(size)
        begin = (total + (axis.mode == "same_lower")) // 2
        return axis.span(size)._replace(begin=begin)

    return ask.is_pool(site) and ask.is_same(site) and ask.misread(site, reading)


TVM = common.target(
    "tvm",
    "The Relax ONNX importer of Apache TVM 0.27.",
    Rule(
        "same_dynamic",
        "A SAME convolution or pool needs a fixed input size.",
        lambda site: ask.is_same(site) and not ask.is_transposed(site) and ask.is_dynamic(site),
        "explicit",
        _TVM_RUN,
    ),
    Rule(
        "pool_same",
        "SAME is misread on a dilated AveragePool or LpPool, and on a MaxPool that has cells left "
        "over or is SAME_LOWER on a size that its stride does not divide.",
        _tvm_misreads_same,
        "explicit",
        _TVM_RUN,
    ),
    common.valid_ceil_mode(_TVM_RUN),
    Rule(
        "lp_pool_overhang",
        "An LpPool window that ceil_mode lets overhang gives too large a value.",
        lambda site: site.kind == "lp_pool" and ask.overhangs(site),
        "split",
        _TVM_RUN,
    ),
    replace(common.transpose_same_short(_TVM_RUN), broken_by=ask.same_outgrows),
    common.transpose_adds_stride(_TVM_RUN),
    common.output_shape_ignored(_TVM_RUN),
    common.pad_run_time_amounts(_TVM_RUN),
    common.pad_run_time_axes("tvm/relax/frontend/onnx/onnx_frontend.py"),
    common.pad_reflects_twice(_TVM_RUN),
    Rule(
        "pad_wrap_crops",
        "A wrap Pad that also crops takes its cells from the uncropped input.",
        lambda site: site.mode == "wrap" and any(b * e < 0 for _, (b, e) in ask.known_pads(site)),
        fix="concat",
        source=_TVM_RUN,
    ),
    run=True,
)

_MLIR_RUN = "Converted with 20261001"
_MLIR = "llvm/torch-mlir at 00d4de1, lib/Conversion/TorchOnnxToTorch/DefaultDomainAtoF.cpp"

TORCH_MLIR = common.target(
    "torch-mlir",
    "The ONNX importer of torch-mlir 20261001. Only the conversion was run, not its result.",
    common.transpose_asymmetric(f"{_MLIR_RUN}; {_MLIR}"),
    Rule(
        "transpose_same_grows",
        "A SAME ConvTranspose cannot ask for more output than its windows cover.",
        ask.same_outgrows,
        source=_MLIR_RUN,
    ),
    Rule(
        "output_shape_crops",
        "Without SAME, the output_shape of a ConvTranspose does not set its pads.",
        lambda site: not ask.is_same(site) and ask.needs_output_shape(site),
        "explicit",
        f"{_MLIR_RUN}; {_MLIR}",
    ),
    Rule(
        "conv_integer",
        "ConvInteger takes no auto_pad, and needs equal begin and end pads.",
        lambda site: (
            site.op == "ConvInteger" and (ask.has_auto_pad(site) or ask.is_asymmetric(site))
        ),
        "symmetric",
        _MLIR,
    ),
    Rule(
        "lp_pool",
        "LpPool takes neither auto_pad nor a dilation.",
        lambda site: site.kind == "lp_pool" and (ask.has_auto_pad(site) or ask.has_dilation(site)),
        "explicit",
        _MLIR_RUN,
    ),
    run=True,
)
