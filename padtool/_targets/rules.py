"""A target is a list of rules, and a rule is data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from padtool._core.errors import PadtoolError
from padtool._core.words import FORMATS, FORMS
from padtool._targets.records import SiteInfo

if TYPE_CHECKING:
    from padtool._graph.graph import Node
    from padtool._graph.operators import Resize


@dataclass(frozen=True)
class Rule:
    """One restriction on padding. `broken_by` is asked of every site, Pads included."""

    name: str
    sentence: str
    broken_by: Callable[[SiteInfo], bool]
    fix: str | None = None
    """The form to try first. A finding names it only where it clears the rule."""
    source: str = ""
    warning: bool = False
    """A warning is reported, but fails no check and causes no rewrite."""
    no_cure: str = ""
    """Why no rewrite cures the rule, or where none does."""

    def __post_init__(self) -> None:
        if not callable(self.broken_by):
            raise PadtoolError(f"rule {self.name!r} needs a function of a site as broken_by")
        if self.fix not in (None, *FORMS):
            raise PadtoolError(
                f"rule {self.name!r} has the unknown fix {self.fix!r}; use {', '.join(FORMS)}"
            )


@dataclass(frozen=True)
class OperatorRule(Rule):
    """A rule on a Resize or a SPACE_TO_BATCH_ND. Those are no sites, so other rules skip them."""

    broken_by: Callable[[object], bool] = lambda _: False
    resize: Callable[[Resize], bool] = lambda _: False
    space_to_batch: Callable[[Node], bool] = lambda _: False


class Lack(StrEnum):
    """An operator that a target lacks, so that a rewrite for it must not add one."""

    STEPS = "slice_steps"
    GATHER = "gather"
    FACTORS = "mul_factors"
    BATCH_CONCAT = "batch_concat"


@dataclass(frozen=True)
class Target:
    """A runtime or converter, as far as padding goes."""

    name: str
    rules: Sequence[Rule]
    formats: Sequence[str] = ("onnx", "tflite")
    about: str = ""
    run: bool = False
    """Whether its rules were tried on the real thing, or only read in its source."""
    lacks: Sequence[str] = ()
    """What a rewrite must not add: slice_steps, gather, mul_factors or batch_concat."""

    def __post_init__(self) -> None:
        for field in ("rules", "formats", "lacks"):
            given = getattr(self, field)
            object.__setattr__(self, field, (given,) if isinstance(given, str) else tuple(given))
        if not all(isinstance(rule, Rule) for rule in self.rules):
            raise PadtoolError(f"the rules of target {self.name!r} must be padtool.Rule objects")
        if not self.formats or not set(self.formats) <= set(FORMATS):
            raise PadtoolError(f"target {self.name!r} must read onnx, tflite or both")
        if not all(lack in tuple(Lack) for lack in self.lacks):
            raise PadtoolError(f"target {self.name!r} can lack only {', '.join(Lack)}")
