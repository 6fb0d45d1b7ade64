"""Reads shapes, lengths and padding from the text that users type."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from padtool._core.errors import PadtoolError
from padtool._core.geometry import PadDim, Size, integers, size_text

Shapes = Mapping[str, Size]
"""Input name to shape. The name is empty where the user left it out, and None keeps a length."""
LetteredSize = tuple[int | str | None, ...]
"""A shape that keeps the letters which stand for dynamic lengths."""
LetteredShapes = Mapping[str, LetteredSize]
ShapeLike = Sequence[int | str | None] | str
ShapesLike = Mapping[str, ShapeLike] | ShapeLike | None
"""Shapes by input name, or the shape of the only input."""
Axes = Mapping[str, int]
"""Input name to its axis of time. The name is empty for every input that has it."""
AxesLike = Axes | Sequence[str] | int | str | None
AxisListLike = Mapping[str, int | Sequence[int]] | Sequence[str | int] | int | str | None
"""Any number of axes for each input."""

LARGEST_LENGTH = (1 << 31) - 1
_SEPARATORS = re.compile(r"\s*[x\N{MULTIPLICATION SIGN},*]\s*|\s+", re.IGNORECASE)
_OPEN = ("?", "-1")
_NAMED_PADDING = {
    "same": PadDim.same(),
    "same_upper": PadDim.same(),
    "same_lower": PadDim.same(lower=True),
    "valid": PadDim.valid(),
}


def lengths(text: str, what: str, *, open_allowed: bool = False) -> Size:
    """Reads 3x3, 3,3, "3 3" or [3, 3]. With `open_allowed`, ? is a length that is not fixed."""
    words = _SEPARATORS.split(_bare(text))
    for word in words:
        if not (word.isdecimal() and len(word) < 20) and not (open_allowed and word == "?"):
            raise PadtoolError(f"{what} {text!r} must be whole numbers with x or a comma between")
    return tuple(None if word == "?" else int(word) for word in words)


def _bare(text: str) -> str:
    return text.strip().strip("[]()").strip().removesuffix(",")


def numbers(text: str, what: str) -> tuple[int, ...]:
    return tuple(length for length in lengths(text, what) if length is not None)


def padding(text: str, axes: int) -> PadDim:
    """A padding type, or amounts: one for all, one for each axis, or begin and end of each."""
    name = text.strip().lower().replace("-", "_")
    if name in _NAMED_PADDING:
        return _NAMED_PADDING[name]
    if not any(character.isdigit() for character in text):
        raise PadtoolError(
            f"unknown padding type {text!r}: use {', '.join(_NAMED_PADDING)}, or amounts as in 0,1"
        )
    amounts = numbers(re.sub(r"[\[\]()]", "", text.replace(")(", ",")), "--padding")
    if len(amounts) == 2 * axes:
        return PadDim.from_pairs(zip(amounts[::2], amounts[1::2], strict=True))
    if len(amounts) in (1, axes):
        return PadDim.from_pairs((amount, amount) for amount in amounts * (axes // len(amounts)))
    raise PadtoolError(
        f"--padding {text!r} must give one amount, one for each of {axes} axes, "
        "or the begin and end of each axis in turn"
    )


def shape_options(texts: Iterable[str]) -> Shapes:
    """The values of --shape, each [NAME=]1x3x224x224."""
    return {name: _shape(written) for name, written in shape_texts(texts).items()}


def shape_texts(texts: Iterable[str]) -> dict[str, str]:
    """Splits the names off the values of --shape."""
    shapes: dict[str, str] = {}
    for text in texts:
        name, _, written = text.rpartition("=")
        if _shape(shapes.setdefault(name.strip(), written)) != _shape(written):
            raise PadtoolError(f"--shape gives {name.strip() or 'the input'} two different shapes")
    return shapes


def shape_words(shapes: LetteredShapes, letter: str = "N") -> list[str]:
    """The flags that give these shapes. A letter stands for an open length, as shells expand ?."""
    texts = ((name, _lettered_text(size, letter)) for name, size in shapes.items())
    return [
        word for name, text in texts for word in ("--shape", f"{name}={text}" if name else text)
    ]


def _lettered_text(size: LetteredSize, letter: str) -> str:
    between = "," if any(isinstance(entry, str) for entry in size) else "x"
    return between.join(letter if entry is None else str(entry) for entry in size) or size_text(())


def as_axes(axes: AxesLike) -> Axes:
    """Reads axes of time, also from the values of --axis, each [NAME=]2."""
    found: dict[str, int] = {}
    for name, axis in as_axis_list(axes):
        if found.setdefault(name, axis) != axis:
            raise PadtoolError(f"--axis gives {name or 'the inputs'} two different axes")
    return found


def as_axis_list(axes: AxisListLike) -> list[tuple[str, int]]:
    """Reads axes, each with the name of its input. The name is empty for every input."""
    if axes is None or isinstance(axes, Mapping):
        return [
            (name, axis)
            for name, own in (axes or {}).items()
            for axis in integers(own if isinstance(own, Sequence) else [own], "an axis")
        ]
    found = []
    for text in map(str, axes if isinstance(axes, list | tuple) else [axes]):
        name, _, number = (part.strip() for part in text.rpartition("="))
        if not re.fullmatch(r"-?\d{1,9}", number):
            raise PadtoolError(f"--axis {text!r} must be a whole number, or INPUT=number")
        found.append((name, int(number)))
    return found


def as_shapes(shapes: ShapesLike) -> Shapes:
    if shapes is None:
        return {}
    if isinstance(shapes, str):
        return shape_options([shapes])
    named = shapes if isinstance(shapes, Mapping) else {"": shapes}
    return {name: _shape(shape) for name, shape in named.items()}


def as_lettered_shapes(shapes: ShapesLike) -> LetteredShapes:
    """Reads shapes as `as_shapes` does, and keeps their letters."""
    given = shape_texts([shapes]) if isinstance(shapes, str) else shapes
    named = {} if given is None else given if isinstance(given, Mapping) else {"": given}
    lettered = {}
    for name, shape in named.items():
        pairs = zip(_shape(shape), _words(shape) if isinstance(shape, str) else shape, strict=True)
        lettered[name] = tuple(
            entry if isinstance(entry, str) and entry.isidentifier() else n for n, entry in pairs
        )
    return lettered


def _shape(shape: ShapeLike) -> Size:
    entries = _words(shape) if isinstance(shape, str) else shape
    if not isinstance(entries, Iterable):
        raise PadtoolError(f"a shape must be whole numbers, not {shape!r}")
    size = tuple(_length(entry, shape) for entry in entries)
    if not all(length is None or 1 <= length <= LARGEST_LENGTH for length in size):
        raise PadtoolError(f"--shape {shape!r} must have lengths from 1 to {LARGEST_LENGTH}")
    return size


def _words(text: str) -> list[str]:
    """Splits a shape into lengths. Between commas, a name such as max_length keeps its x."""
    parts = [part.strip().strip("'\"") for part in _bare(text).split(",")]
    if len(parts) > 1 and all(part.isidentifier() or _is_number(part) for part in parts):
        return parts
    return _SEPARATORS.split(_bare(text))


def _is_number(word: str) -> bool:
    return word in _OPEN or (word.isdecimal() and len(word) < 20)


def _length(entry: int | str | None, shape: ShapeLike) -> int | None:
    if not isinstance(entry, str):
        number = -1 if entry is None else integers([entry], f"the lengths of {shape!r}")[0]
        return None if number == -1 else number
    if entry in _OPEN or entry.isidentifier():
        return None
    if not _is_number(entry):
        raise PadtoolError(
            f"--shape {shape!r} must be whole numbers with x or a comma between; "
            "a name or ? leaves a dimension as it is"
        )
    return int(entry)
