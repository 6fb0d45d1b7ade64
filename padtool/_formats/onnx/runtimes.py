"""Where ONNX runtimes part from the operator text, or from each other."""

from __future__ import annotations

from typing import TYPE_CHECKING

from padtool._analysis.sites import traits
from padtool._core.geometry import (
    Axis,
    AxisSize,
    AxisSizes,
    Pairs,
    Window,
    pads_text,
    pairs_from_onnx,
)
from padtool._core.notes import NeedsShape, Note, OnlyRefused
from padtool._core.spelling import Geometry
from padtool._core.words import WindowKind
from padtool._formats.model import Edit
from padtool._graph import operators
from padtool._graph.graph import Review

if TYPE_CHECKING:
    from padtool._formats.onnx.graph import NodeType

_CODE = "runtimes_disagree"
# The SAME total at which onnxruntime starts the first window inside the input.
_FIRST_SHIFT = {
    ("conv", "same_upper"): -3,
    ("conv", "same_lower"): -4,
    ("average_pool", "same_upper"): -2,
    ("average_pool", "same_lower"): -3,
    ("lp_pool", "same_upper"): -2,
    ("lp_pool", "same_lower"): -3,
}
_OUTGROWN = Note(
    _CODE,
    "It asks for more output than its windows cover, and runtimes differ on whether and where "
    "they add cells. Write what is meant with pads and output_padding.",
)


def review(node: NodeType, op: operators.WindowOp, window: Window, size: AxisSizes) -> Review:
    attribute, wanted = node.attributes.integers("pads"), window.axes[0].wanted
    written = pairs_from_onnx(attribute) if attribute else None
    hides_pads = wanted is not None and window.pads_at(size) != (written or ((0, 0),) * len(size))
    on_size = _disagreement_on_size(window, size, written) if op.implicit else None
    by_columns = bool(node.attributes.integer("storage_order"))
    on_values = None
    if op.implicit or hides_pads:
        on_values = _disagreement_on_values(op.kind, window, size, by_columns)
    review = Review(
        on_size or on_values or _rounding_by_size(node.name, window, size),
        _dilated_same(op.kind, window),
        tuple(filter(None, [_refused_pads(op.kind, window)])),
        traits(
            pads_attribute=attribute,
            output_shape=wanted,
            pads_agree=wanted and written and not hides_pads,
            from_pytorch=op.kind == "average_pool" and node.is_from_pytorch,
            no_kernel_shape=not op.kernel and (op.kind == "conv_transpose" or op.zero_point),
        ),
        hides_pads,
    )
    if on_size:
        return review._replace(output_size="disputed")
    if _is_dilated_same_pool(op.kind, window):
        return review._replace(output_size="disputed until rewritten")
    return review


def _disagreement_on_size(window: Window, size: AxisSizes, written: Pairs | None) -> Note | None:
    """Finds a dispute on auto_pad that reaches the output size, and so every later node."""
    if written is not None and written != window.pads_at(size):
        return Note(
            _CODE,
            f"It has both auto_pad and pads {pads_text(written)}, which ONNX forbids; some "
            "runtimes follow one and some the other. Remove the one that is not meant.",
        )
    for axis, length in window.over(size):
        if axis.mode == "valid" and axis.ceil_mode and _ceil_can_matter(axis, length):
            return Note(
                _CODE,
                "With VALID and ceil_mode, onnxruntime rounds the output size up and the operator "
                "text rounds it down. Remove auto_pad to round up, or ceil_mode to round down.",
            )
        if axis.wanted is None and _outgrows_its_input(axis, length):
            return _OUTGROWN
    return None


def _ceil_can_matter(axis: Axis, length: AxisSize) -> bool:
    return any((sample - axis.extent) % axis.stride for sample in axis.sample_lengths(length))


def _outgrows_its_input(axis: Axis, length: AxisSize) -> bool:
    if axis.wanted is not None:
        return isinstance(length, int) and axis.same_total(length) < 0
    return axis.transposed and axis.is_same and axis.least_same_total(length) < 0


def _disagreement_on_values(
    kind: WindowKind, window: Window, size: AxisSizes, by_columns: bool = False
) -> Note | None:
    """Implicit pads whose total is below zero, so that cells are left over."""
    if kind == "conv_transpose":
        return _OUTGROWN if any(_outgrows_its_input(*axis) for axis in window.over(size)) else None
    if not window.axes[0].is_same:
        return None
    total = min(axis.least_same_total(length) for axis, length in window.over(size))
    if total > _FIRST_SHIFT.get((kind, window.mode), -1):
        return None
    # Only the plain kernel of a MaxPool refuses. The other shifts as an average's does.
    is_plain = max(window.dilations) == 1 and not by_columns
    shifts = kind != "max_pool" or not (is_plain or total > _FIRST_SHIFT["lp_pool", window.mode])
    effect = "shifts the windows" if shifts else "refuses the node or shifts the windows"
    return (Note if shifts else OnlyRefused)(
        _CODE,
        f"The stride is longer than the window, so SAME can ask for {total} cells: onnxruntime "
        f"then {effect}, and other runtimes pad by 0. If 0 is meant, remove auto_pad.",
    )


def _rounding_by_size(op: str, window: Window, size: AxisSizes) -> Note | None:
    """onnxruntime rounds ties its own way where this pool has no pads and covers its input."""
    if op != "com.microsoft.QLinearAveragePool":
        return None
    samples = ((axis, axis.sample_lengths(length)) for axis, length in window.over(size))
    if all(axis.span(found[0]).pads == axis.span(found[-1]).pads for axis, found in samples):
        return None
    return NeedsShape(
        _CODE,
        "Its size is dynamic, and on an input as small as its window onnxruntime would round an "
        "explicit form differently, by one step. Give the input size with --shape.",
    )


def _is_dilated_same_pool(kind: WindowKind, window: Window) -> bool:
    return kind.endswith("_pool") and window.axes[0].is_same and window.extents != window.kernel


def _dilated_same(kind: WindowKind, window: Window) -> Note | None:
    if kind == "conv" and window.axes[0].is_same and max(window.dilations) > 1:
        return Note(
            "dilated_same",
            "onnxruntime refuses a dilated SAME convolution; it runs one with explicit pads.",
        )
    if not _is_dilated_same_pool(kind, window):
        return None
    return Note(
        "dilated_same_pool",
        "onnxruntime leaves the dilation out of a SAME pool's pads. padtool follows the operator "
        "text, so with these pads onnxruntime can give other values and sizes than with SAME.",
    )


def _refused_pads(kind: WindowKind, window: Window) -> Note | None:
    """onnxruntime wants a pool's pads below its kernel size, however it is dilated."""
    if kind.endswith("_pool") and any(max(axis.pads) >= axis.kernel for axis in window.axes):
        return Note(_CODE, "onnxruntime refuses a pool whose pads are as large as its kernel.")
    return None


def refusal(op: str, edit: Edit) -> Note | None:
    """A new spelling on which runtimes differ, or that they read differently from the old."""
    site, spelling, window = edit.site, edit.spelling, edit.spelling.window
    keeps_divisor = spelling.counts_pads == site.layer.written.counts_pads
    if window == site.window and not edit.absorbs and keeps_divisor:
        return None
    if _refused_pads(site.kind, window):
        return Note(
            "pads_too_large",
            "onnxruntime refuses a pool's own pads if they are as large as the kernel.",
        )
    size = edit.size
    if edit.keeps_operator and site.implicit and (reason := _at_new_size(edit)):
        return reason
    if not site.implicit and site.window.axes[0].wanted is not None:
        return _disagreement_on_values(site.kind, site.window, size) or _to_same(edit, size)
    if op == "com.microsoft.QLinearAveragePool" and (reason := _to_rounding(edit, size)):
        return reason
    return _to_overhang(edit, size) or _to_same(edit, size)


def _at_new_size(edit: Edit) -> Note | None:
    """The same auto_pad can be disputed on the shorter input that it gets without its Pad."""
    site, size = edit.site, edit.size
    written = tuple(filter(None, site.pads)) if "pads_attribute" in site.traits else None
    return _disagreement_on_size(site.window, size, written) or _disagreement_on_values(
        site.kind, site.window, size
    )


def _to_same(edit: Edit, size: AxisSizes) -> Note | None:
    kind, window = edit.site.kind, edit.spelling.window
    if not window.axes[0].is_same or window == edit.site.window:
        return None
    if max(window.dilations) > 1 and kind != "conv_transpose":
        return Note(_CODE, "onnxruntime refuses or miscomputes SAME together with a dilation.")
    if any(axis.output_padding for axis in window.axes):
        return Note(_CODE, "onnx infers a wrong size for SAME together with output_padding.")
    total = min(axis.least_same_total(length) for axis, length in window.over(size))
    if total > (_FIRST_SHIFT[kind, window.mode] if kind == "conv" else -1):
        return None
    return Note(
        _CODE,
        "The stride is longer than the window, so SAME can ask for fewer than 0 cells, and "
        "runtimes differ on what that means.",
    )


def _to_overhang(edit: Edit, size: AxisSizes) -> Note | None:
    spelling = edit.spelling
    if spelling.counts_pads == edit.site.layer.written.counts_pads:
        return None
    if not any(axis.leaves_cells_uncounted for axis in Geometry.of(spelling, size).axes):
        return None
    return Note(
        _CODE,
        "It would need count_include_pad beside ceil_mode, and runtimes differ on whether a "
        "window's overhang then counts.",
    )


def _to_rounding(edit: Edit, size: AxisSizes) -> Note | None:
    """Objects where a pool without pads covers its input, which onnxruntime rounds otherwise."""
    site, spelling = edit.site, edit.spelling
    if site.implicit and not (edit.absorbs or spelling.adds_pad):
        return None
    new_size = spelling.bordered(size)
    covers = any(
        all(not isinstance(n, int) or n == axis.kernel for axis, n in window.over(lengths))
        and not any(any(axis.pads) for axis in window.axes)
        for window, lengths in ((site.window, site.layer.size), (spelling.window, new_size))
    )
    if not covers and not site.window.axes[0].ceil_mode:
        return None
    return Note(_CODE, "onnxruntime could round another spelling of this pool differently.")
