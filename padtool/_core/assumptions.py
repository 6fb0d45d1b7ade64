"""What an analysis takes for granted of a model's inputs."""

from typing import NamedTuple


class Assumptions(NamedTuple):
    least_length: int = 1
    """Of each dynamic axis."""
    defaults_hold: bool = False
    """Whether no caller replaces a stored tensor that is an input too."""


LONG = 1 << 40
NOTHING = Assumptions()
LONG_INPUTS = Assumptions(LONG, defaults_hold=True)
"""For following axes: no length is 1, and no Slice is cut short."""
