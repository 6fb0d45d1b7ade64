# forwards
# ruff: noqa
from padtool._core.notes import Refusal as Stays

__all__ = ["Stays"]
