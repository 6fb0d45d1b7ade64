"""Runs tiled models in TFLite Micro itself: real ones, and seeded random ones.

`python -m support.real_targets.tiles [COUNT]` records the figures, and stops at the first fault.
"""

from __future__ import annotations

import sys
from collections import Counter
from itertools import cycle

from support.judges import assert_same
from support.micro_nets import random_micro_net
from support.real_targets import micro
from support.real_targets.measure import record
from support.shared_models import SHARED
from support.tiled import with_any_stage

import padtool

MOST = {
    "tinynn_mobilenet_v2_pad_valid": 650_000,
    "tinynn_himax_pad_and_same": 500_000,
    "mlperf_tiny_vww_int8": 80_000,
    "tflm_person_detect": 73_000,
    "mlperf_tiny_resnet_int8": 50_000,
}
"""The arena that each real model must reach."""
_TYPES = ("int8",) * 4 + ("int16", "float32")


def check_bits(content: bytes, new: bytes, seeds: int = 2) -> None:
    """The new model must load in exactly the arena that padtool predicts."""
    predicted = padtool.inspect(new).arena.bytes
    for seed in range(seeds):
        feeds = micro.feeds_in_micro(content, seed)
        assert_same(micro.tflite_micro(new, feeds, predicted), micro.tflite_micro(content, feeds))


def measured(content: bytes) -> dict[str, int]:
    result = padtool.tile(content)
    check_bits(content, result.model)
    before, after = micro.arena(content), micro.arena(result.model)
    assert after <= before
    assert after <= result.arena.after <= 1.02 * after
    assert before <= result.arena.before <= 1.02 * before
    assert result.multiply_adds.after <= 1.1 * result.multiply_adds.before
    return {"before": before, "after": after, "predicted": result.arena.after}


def random_graphs(count: int) -> Counter[str]:
    """Each graph is tiled by the search, and in two more ways that no search has chosen."""
    counts = Counter[str]()
    for seed, dtype in zip(range(count), cycle(_TYPES)):
        figures = measured(content := random_micro_net(seed, dtype))
        counts.update([dtype, "smaller" if figures["after"] < figures["before"] else "copied"])
        excess = figures["predicted"] - figures["after"]
        counts["largest_excess"] = max(counts["largest_excess"], excess)
        for new in with_any_stage(content, seed, count=2):
            check_bits(content, new, seeds=1)
            counts["other_stages"] += 1
    return counts


def main(count: int) -> None:
    for name, most in MOST.items():
        if (path := SHARED / "corpus" / "tflite" / f"{name}.tflite").exists():
            record("tiles", name, figures := measured(path.read_bytes()))
            assert figures["after"] <= most
    record("tiles", "random", random_graphs(count))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 60)
