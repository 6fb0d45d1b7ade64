"""A quick slice of `random_chains`."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.random_chains import try_seed


def test_any_sequence_of_forms_and_targets_computes_the_same():
    tally = Counter()
    given(st.integers(0, 2**32))(lambda seed: try_seed(seed, tally))()
    for change in ("pad to explicit", "pad to same_upper", "explicit to pad", "explicit to slice"):
        assert tally[change]


def test_stored_shapes_behind_a_disputed_site_and_a_transposed_convolution():
    tally = Counter()
    try_seed(54697, tally, [{"to": "split"}, {"target": "ncnn"}, {"target": "onnx2tf"}])
    assert tally["same_lower to explicit"]


@pytest.mark.parametrize("seed", [50773, 53597], ids=["stale shape", "amounts at run time"])
def test_a_graph_that_once_failed(seed):
    tally = Counter()
    try_seed(seed, tally)
    assert tally["rewrites"] > 1
