"""What was seen of two models, before any of it is judged."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from padtool._analysis.sites import Site
from padtool._graph.graph import Node
from padtool._proof.records import Remark
from padtool._proof.tolerance import Gap, OtherShapes
from padtool._run.runs import Stop
from padtool._verify.agreement import Doubt
from padtool._verify.trials import Trial
from padtool._verify.weights import WeightGaps


class Kind(Enum):
    """How sure it is that the geometry differs."""

    CERTAIN = auto()
    DOUBTFUL = auto()
    """It may have no effect, or be made up for elsewhere. Only exact runs can tell."""
    UNFOLLOWED = auto()
    """One model spells it in a way that is not followed. Runs that are close tell enough."""
    INPUT_SIZE = auto()
    """Likewise, and an earlier difference may explain it."""
    OUTPUT_SIZE = auto()
    """Another input size, which nothing around the window makes up for. No run excuses it."""
    UNKNOWN_AMOUNTS = auto()
    """Only a run gives the pads, so without one nothing is known."""
    NOT_COMPARABLE = auto()
    DISPUTED = auto()
    """The format's text makes the two equal, and some runtime does not."""


class Difference(NamedTuple):
    kind: Kind
    message: str


@dataclass(frozen=True)
class Observation:
    """A difference in geometry, at a node of A, or of B if A lacks it."""

    node: Node
    site: Site | None
    difference: Difference
    is_paired: bool = True


@dataclass(frozen=True)
class Measured:
    """A trial, with what its runs showed inside the models."""

    trial: Trial
    sites: dict[Site, Gap]
    """Of the own outputs of paired sites, by the site of A."""
    ran: set[Node]
    """Of both models."""
    entered: set[Hashable]
    """The keys of graphs, each with the number of its model."""
    stops: tuple[Stop | None, Stop | None]
    is_whole: bool
    """Whether every output was compared."""
    signature: str
    """What stands in front of its outputs' names. Empty for the first."""
    is_first: bool
    """Whether it is the first trial of its signature."""
    is_given: bool
    is_guessed: bool


@dataclass
class Evidence:
    stored: Callable[[], dict[str, Gap]]
    """Gives the gaps of the other tensors that both files hold under one name."""
    doubts: Callable[[float | None], dict[str, Doubt]]
    """Gives, under a tolerance, the outputs for which there is no evidence."""
    unmatched: Callable[[], list[Remark]]
    """Gives the operators that move cells and that the other model lacks."""
    has_same_bytes: Callable[[], bool]
    order: dict[Node, int]
    """In which A runs."""
    pairs: list[tuple[Site | None, Site | None]] = field(default_factory=list)
    geometry: list[Observation] = field(default_factory=list)
    weights: dict[Site, WeightGaps | OtherShapes | None] = field(default_factory=dict)
    """None where they could not be computed."""
    trials: list[Measured] = field(default_factory=list)
    unreachable: set[Node] = field(default_factory=set)
    """The nodes that a constant condition keeps from running."""
    not_run: list[Remark] = field(default_factory=list)
    """What may differ and no trial ran, such as a subgraph that some input may reach."""
    lone_signatures: list[Remark] = field(default_factory=list)
    same_outputs: int = 0
    """How many the two compute with the same operators from the same weights."""
    is_same: bool = False
    """Whether that holds for all, so that nothing rests on a run."""
    resizes: int = 0
    joined_pads: int = 0
    """How many Pads equal the slices and Concat that the other model has in their place."""
    lacks_data: bool = False
    """Whether a model that is given in memory has external data."""
    runtime: str | None = None
    """The one that --runtime would add, if that could decide anything."""
    may_be_folded: bool = False
    is_quantised: bool = False
    has_other_precision: bool = False

    def place(self, node: Node) -> int:
        return self.order.get(node, len(self.order))
