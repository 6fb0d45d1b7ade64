"""The exceptions that input can cause. Any other exception is a bug in padtool."""

from __future__ import annotations


class PadtoolError(ValueError):
    """A model, file or argument that padtool cannot work with. The message names the cause."""


class Unknown(Exception):
    """A fact cannot be told before the model runs, or from operands that make no sense."""


class Unsupported(Exception):
    """The executor lacks something. The model may well be valid."""
