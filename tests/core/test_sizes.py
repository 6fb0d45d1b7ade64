"""Legal sizes and the tiles of one axis, against counting."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padtool import PadtoolError, Sizes
from padtool._core.sizes import nearest, with_least_period
from padtool._core.tiling import Margins, Tiling


@given(st.integers(1, 30), st.sets(st.integers(0, 11), min_size=1), st.integers(1, 80))
def test_the_nearest_lengths(start, residues, length):
    working = [n for n in range(start, 200) if n % 12 in residues]
    sizes = with_least_period(working[0], 12, residues)
    assert [n for n in range(200) if n in sizes] == working
    assert 12 % sizes.period == 0
    below, above = [n for n in working if n < length], [n for n in working if n >= length]
    assert nearest(sizes, length) == [*below[-1:], above[0]]


@given(*(st.integers(1, n) for n in (4, 60, 20)), st.integers(0, 9), st.integers(0, 9))
def test_cuts_are_the_fewest_that_keep_only_unspoilt_cells(grid, blocks, room, before, after):
    halo = -(-before // grid) * grid, -(-after // grid) * grid
    margins = {0: Margins(halo, (before, after), 0, 0)}
    tiling = Tiling(grid, Fraction(1), Sizes(grid, grid, (0,)), grid, margins.get, None)
    size, tile = blocks * grid, sum(halo) + room * grid
    cuts = tiling.cuts(size, tile, "x")
    assert [n for cut in cuts for n in range(size)[cut.read][cut.keep]] == list(range(size))
    for read, keep, write in cuts:
        assert range(size)[read][keep] == range(size)[write]
        assert read.start == 0 or keep.start >= before
        assert read.stop == size or write.stop <= read.stop - after
    covered, count = 0, 0
    while covered < size:
        start = max(n for n in range(0, size, grid) if n == 0 or n + before <= covered)
        covered, count = size if start + tile >= size else start + tile - after, count + 1
    assert len(cuts) == count


@pytest.mark.parametrize(
    ("size", "tile", "message"),
    [
        (250, 128, "250 cells along x; the nearest that work are 248 and 256"),
        (256, 100, "halo of 48 before and 48 after, and a grid of 8, it needs at least 104"),
        (1 << 40, 128, "more than 1,048,576 tiles"),
    ],
)
def test_refusals_give_the_numbers(size, tile, message):
    margins = {0: Margins((48, 48), (45, 45), 0, 0)}
    with pytest.raises(PadtoolError, match=message):
        Tiling(8, Fraction(1), Sizes(8, 8, (0,)), 8, margins.get, None).cuts(size, tile, "x")
