"""`padtool calc`: the pads of one window from typed numbers, drawn and spelled out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from padtool._cli.options import json_option
from padtool._cli.output import show
from padtool._core import parsing
from padtool._core.geometry import Axis, PadDim, Pair, Size, Window, pads_text, per_axis, size_text
from padtool._core.notes import Cause, Note, geometry_notes
from padtool._core.words import counted
from padtool._report.json import json_report
from padtool._report.site_answers import axis_names
from padtool._report.strip import LEGEND, example_lengths, sketch, window_strip
from padtool._report.text import Terminal
from padtool._targets.records import public_pads


@click.command()
@click.option("--size", required=True, metavar="224[x224]", help="Input size; ? for any length.")
@click.option("--kernel", required=True, metavar="3[x3]", help="Kernel size.")
@click.option("--stride", default="1", show_default=True, metavar="N[xN]")
@click.option("--dilation", default="1", show_default=True, metavar="N[xN]")
@click.option(
    "--padding",
    default="same_upper",
    show_default=True,
    help="same_upper (TFLite's SAME), same_lower, valid, or amounts such as 1 or 0,1,0,1.",
)
@json_option
def calc(size: str, kernel: str, stride: str, dilation: str, padding: str, as_json: bool) -> None:
    """Work out the pads and output size of one window.

    \b
    Example:
      padtool calc --size 224 --kernel 3 --stride 2
    """
    window, lengths = _parsed(size, kernel, stride, dilation, padding)
    pads = window.pads_at(lengths)
    notes = [*geometry_notes(pads, Cause("--size has a ?")), *_on_same(window, lengths)]
    report = json_report(
        spelling=window.mode,
        input_size=lengths,
        kernel=window.kernel,
        strides=window.strides,
        dilations=window.dilations,
        pads=public_pads(pads),
        output_size=window.output_size(lengths),
        notes=notes,
    )
    show(report if as_json else _lines(Terminal.of_stdout(), window, lengths, notes))


def _parsed(
    size: str, kernel: str, stride: str, dilation: str, padding: str
) -> tuple[Window, Size]:
    """Parses the flags. A single number serves every axis."""
    lengths = parsing.lengths(size, "--size", open_allowed=True)
    options = {"--kernel": kernel, "--stride": stride, "--dilation": dilation}
    typed = {flag: parsing.numbers(text, flag) for flag, text in options.items()}
    axes = max(len(numbers) for numbers in (lengths, *typed.values()))
    if len(lengths) == 1:
        lengths *= axes
    per_axis([1 if length is None else length for length in lengths], axes, "--size")
    taps, strides, dilations = (
        per_axis(numbers[0] if len(numbers) == 1 else numbers, axes, flag)
        for flag, numbers in typed.items()
    )
    return Window.of(taps, parsing.padding(padding, axes), strides, dilations), lengths


def _on_same(window: Window, size: Size) -> Iterator[Note]:
    """Notes where auto_pad does not give these pads in onnxruntime."""
    if not window.axes[0].is_same:
        return
    if max(window.dilations) > 1:
        yield Note(
            "dilated_same",
            "With a dilation, onnxruntime refuses auto_pad on a convolution, and gives a pool "
            "other pads than these.",
        )
    elif min(axis.least_same_total(length) for axis, length in window.over(size)) < -1:
        yield Note(
            "runtimes_disagree",
            "The stride is well above the window. With auto_pad, onnxruntime may then shift the "
            "windows or refuse the operator.",
        )


def _lines(terminal: Terminal, window: Window, size: Size, notes: list[Note]) -> Iterator[str]:
    """Gives the numbers, draws each distinct axis, and spells the pads for three frameworks."""
    pads = window.pads_at(size)
    yield f"pads    {pads_text(pads)}  (begin, end) of each axis"
    yield f"output  {size_text(window.output_size(size))}"
    for note in notes:
        yield from terminal.paragraph(note.message)
    yield from _drawings(terminal, window, size)
    yield ""
    for framework, lines in _spellings(window, pads).items():
        for at, line in enumerate(lines):
            first, *rest = Terminal(terminal.width - 9, terminal.bounded).paragraph(line)
            yield f"{'' if at else framework:9}{first}"
            yield from (" " * 9 + more for more in rest)
    if any(pair and any(pair) for pair in pads):
        yield ""
        yield from terminal.paragraph(
            "F.pad and ZeroPadding add zeros, which suits a convolution. A max pool needs -inf, "
            "and an average would count them."
        )


def _drawings(terminal: Terminal, window: Window, sizes: Size) -> Iterator[str]:
    names: dict[tuple[Axis, int | None], list[str]] = {}
    for key, name in zip(window.over(sizes), axis_names(len(sizes)), strict=True):
        names.setdefault(key, []).append(name)
    symbols: set[str] = set()
    for (axis, size), alike in names.items():
        for length in [size] if size else example_lengths(axis)[: axis.stride]:
            span = axis.span(length)
            yield ""
            yield from terminal.paragraph(
                f"{' and '.join(alike)} {size or f'?, for example {length}'}: "
                f"pads ({span.begin},{span.end}), {counted(span.length, 'window')}"
            )
            lines, drawn = sketch(window_strip(axis, length, "0"), terminal.width)
            symbols |= drawn
            yield from lines
    yield ""
    used = (f"{symbol} {meaning}" for symbol, meaning in LEGEND.items() if symbol in symbols)
    yield from terminal.paragraph(", ".join(used), indent=2)


def _spellings(window: Window, pads: Sequence[Pair | None]) -> dict[str, list[str]]:
    pairs = [pair for pair in pads if pair]
    is_same = window.mode.startswith("same")
    onnx = [f'auto_pad="{window.mode.upper()}"'] if is_same else []
    keras = ['padding="same"'] if window.mode == "same_upper" else []
    if len(pairs) < len(pads):
        none = ["no constant pads suit every size"]
        return {"ONNX": onnx, "PyTorch": none, "Keras": keras or none}
    padding = PadDim.from_pairs(pairs)
    torch = [f"F.pad(x, {padding.to_torch()}), then padding=0"]
    if all(begin == end for begin, end in pairs):
        torch.insert(0, f"padding={tuple(begin for begin, _ in pairs)}")
    amounts = padding.pairs if len(pairs) > 1 else pairs[0]
    found = {"ONNX": [f"pads={padding.to_onnx()}", *onnx], "PyTorch": torch}
    if len(pairs) <= 3:
        found["Keras"] = [f'ZeroPadding{len(pairs)}D({amounts}), then padding="valid"', *keras]
    return {name: [first, *(f"or {x}" for x in rest)] for name, (first, *rest) in found.items()}
