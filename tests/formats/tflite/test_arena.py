"""The predicted arena, against hand calculations and against TFLite Micro where it is installed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.micro_nets import random_micro_net
from support.paths import ROOT
from support.real_targets import micro
from support.shared_models import SHARED
from support.tiled import with_any_stage

import padtool
from padtool._formats.tflite.arena import Allocation, head_size

RECORDED = json.loads((ROOT / "tests/support/real_targets/results.json").read_text())["arenas"]


def test_the_planner_leaves_the_runtimes_gaps():
    # The 3 lies at 0. Of the two 2s the later goes first, to 0, and the earlier behind the 3.
    buffers = [Allocation(3, 0, 1), Allocation(2, 1, 2), Allocation(2, 2, 3)]
    assert head_size(buffers) == 5
    # Here the later 2 goes to 0 and the earlier behind it, so the 1 must go behind both.
    assert head_size([Allocation(2, 0, 1), Allocation(2, 1, 2), Allocation(1, 1, 1)]) == 5
    assert head_size([Allocation(4, 0, 0), Allocation(2, 0, 0, offset=3)]) == 9


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 90), st.integers(0, 40)), max_size=25))
def test_the_planner_against_brute_force(drawn):
    buffers = [Allocation(size, first, first + steps) for size, first, steps in drawn]
    taken = set()
    for at in sorted(range(len(buffers)), key=lambda at: (-buffers[at].size, -at)):
        size, first, last, _ = buffers[at]
        places = (
            {(o + n, s) for n in range(size) for s in range(first, last + 1)} for o in range(999)
        )
        taken |= next(place for place in places if taken.isdisjoint(place))
    assert head_size(buffers) == max((offset + 1 for offset, _ in taken), default=0)


@pytest.mark.parametrize("name", RECORDED)
def test_the_figures_that_the_runtime_has_given(name):
    paths = (
        folder / f"{name}.tflite" for folder in (ROOT / "models", SHARED / "corpus" / "tflite")
    )
    if not (path := next((each for each in paths if each.exists()), None)):
        pytest.skip("../shared is absent")
    explicit = padtool.rewrite(path, "explicit").model
    for form, model in ("original", path), ("explicit", explicit):
        assert 0 <= padtool.inspect(model).arena.bytes - RECORDED[name][form] <= 64


@pytest.mark.parametrize("seed", range(8))
def test_tiles_load_at_the_predicted_size(seed):
    pytest.importorskip("tflite_micro")
    from support.real_targets.tiles import check_bits

    content = random_micro_net(seed, ("int8", "int16", "float32")[seed % 3], sizes=range(24, 40))
    for new in with_any_stage(content, seed, count=1):
        check_bits(content, new, seeds=1)
        assert 0 <= padtool.inspect(new).arena.bytes - micro.arena(new) <= 0.02 * micro.arena(new)


def test_only_a_tflite_model_of_a_fixed_size_has_an_arena():
    for name in "denoiser.tflite", "stem_same.onnx":
        assert "arena" not in padtool.inspect(ROOT / "models" / name).to_dict()
