"""Reads and words amounts of memory, such as 512M."""

from __future__ import annotations

import re
from fractions import Fraction
from numbers import Real

from padtool._core.errors import PadtoolError

_PREFIXES = "KMGT"
_AMOUNT = re.compile(
    r"(?P<number>\d{1,20}\.?\d{0,20}|\.\d{1,20})\s*(?:(?P<prefix>[KMGT])(?P<suffix>I|IB|B)?|B)?"
)


def as_bytes(amount: int | str, what: str) -> int:
    """Reads a number of bytes. As in GNU tools, 1K and 1KiB are 1,024, and 1KB is 1,000."""
    count = 0
    if isinstance(amount, str) and (match := _AMOUNT.fullmatch(amount.strip().upper())):
        base = 1000 if match["suffix"] == "B" else 1024
        power = _PREFIXES.index(match["prefix"]) + 1 if match["prefix"] else 0
        count = int(Fraction(match["number"]) * base**power)
    elif isinstance(amount, Real) and not isinstance(amount, bool) and 1 <= amount < 1 << 64:
        count = int(amount)
    if count < 1:
        raise PadtoolError(
            f"{what} takes a number of bytes above 0, or a size such as 512M, 1.5G or 64MiB, "
            f"not {amount!r}"
        )
    return count


def bytes_text(count: int) -> str:
    """Words a number of bytes. It rounds up, so `as_bytes` reads it as that many or more."""
    power = min((max(count, 1).bit_length() - 1) // 10, len(_PREFIXES))
    if not power:
        return f"{count} B"
    tenths = -(-10 * count // 1024**power)
    number = f"{tenths / 10:g}" if tenths < 1000 else str(-(-tenths // 10))
    return f"{number} {_PREFIXES[power - 1]}iB"
