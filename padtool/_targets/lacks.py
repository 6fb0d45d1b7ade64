"""Operators that a target lacks, so that a cure for it must not add them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from padtool._targets.rules import Target


class Lack(Enum):
    STEPS = "a Slice with steps"
    GATHER = "a Gather"
    FACTORS = "a Mul by a factor for each place"
    BATCH_CONCAT = "a Concat along the batch of a single channel"


@dataclass(frozen=True)
class BuiltInTarget(Target):
    lacks: tuple[Lack, ...] = ()


def lacks_of(target: Target) -> tuple[Lack, ...]:
    return target.lacks if isinstance(target, BuiltInTarget) else ()
