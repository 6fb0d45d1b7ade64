"""Checks `field`, `tiles` and `fit` by brute force: `python -m support.measured_fields COUNT`."""

import itertools
import math
import sys
from collections import Counter
from fractions import Fraction

import numpy as np

import padtool
from support.judges import assert_same
from support.nets import CHANNELS
from support.random_nets import PROBE, least_working, random_net, works

_IMPULSE = 1e15
_LONGEST_PERIOD = 72


def drawn(seed, size=None, **keywords):
    format, rank = ("onnx", "tflite")[seed % 2], (1, 1, 2, 2, 3)[seed % 5]
    return random_net(seed, format, size or [None] * rank, outputs=1 + (seed % 7 == 0), **keywords)


class Probe:
    """Raises one input cell at a time along one axis, in a network with positive weights."""

    def __init__(self, net, axis, others=9):
        self._net, self._axis, self._run = net, axis, net.runner()
        self._others = [least_working(net, at, others) for at in range(len(net.size))]
        gains = (f.lengths[axis] for f in net.outputs)
        n = least_working(net, axis, PROBE)
        self.scales = [Fraction(f(n + _LONGEST_PERIOD) - f(n), _LONGEST_PERIOD) for f in gains]

    def responses(self, length):
        """For each output, by raised cell and output cell. The last row is for no raised cell."""
        size = [length if at == self._axis else n for at, n in enumerate(self._others)]
        x = np.zeros((length + 1, CHANNELS, *size), "float32")
        np.moveaxis(x, 2 + self._axis, 1)[range(length), range(length)] = _IMPULSE
        return self._outputs(x)

    def _outputs(self, x):
        outputs = map(self._net.from_file, self._run(x=self._net.to_file(x)))
        moved = (np.moveaxis(y, 2 + self._axis, 1) for y in outputs)
        return [y.reshape(*y.shape[:2], -1) for y in moved]

    def figures(self, length):
        """The field, the context, the grid and the halo, measured in the middle of this length."""
        whole = self.responses(length)
        reads = [(y[:-1] > 1.01 * y[-1] + 1).any(2) for y in whole]
        grid = next(g for g in range(1, 2 * _LONGEST_PERIOD) if self._is_grid(length, g))
        start = length // 2 // grid * grid
        blocks = [slice(int(start * s), int((start + grid) * s)) for s in self.scales]
        spans = [
            (cells[0], cells[-1])
            for found, block in zip(reads, blocks, strict=True)
            for column in found.T[block]
            if len(cells := np.flatnonzero(column))
        ]
        field = max(last - first + 1 for first, last in spans)
        context = (
            max(start - min(spans)[0], 0),
            max(max(last for _, last in spans) + 1 - start - grid, 0),
        )

        def is_exact(first, stop):
            if not works(self._net, self._axis, stop - first):
                return False
            for y, tile, block, scale in zip(
                whole, self.responses(stop - first), blocks, self.scales, strict=True
            ):
                kept = tile[:, block.start - int(first * scale) : block.stop - int(first * scale)]
                wanted = y[[*range(first, stop), -1], block]
                if kept.shape != wanted.shape or not np.allclose(kept, wanted, rtol=3e-6, atol=0):
                    return False
            return True

        before, after = (itertools.count(math.ceil(n / grid) * grid, grid) for n in context)
        halo = (
            next(n for n in before if is_exact(start - n, length)),
            next(n for n in after if is_exact(0, start + grid + n + length % grid)),
        )
        return field, context, grid, halo

    def _is_grid(self, length, shift):
        """Noise, since a max pool can hide how a single raised cell is shifted."""
        if any((shift * scale).denominator > 1 for scale in self.scales):
            return False
        size = [length if at == self._axis else n for at, n in enumerate(self._others)]
        x = np.random.default_rng(0).uniform(0, 100, (4, CHANNELS, *size)).astype("float32")
        plain, shifted = (self._outputs(np.roll(x, n, 2 + self._axis)) for n in (0, shift))
        for y, moved, scale in zip(plain, shifted, self.scales, strict=True):
            cells = np.arange(int((length // 2 - 24) * scale), int(length // 2 * scale))
            if not np.allclose(y[:, cells], moved[:, cells + int(shift * scale)], rtol=2e-5):
                return False
        return True


def check_sizes(net, axis, sizes):
    last_failure = max(
        (
            n
            for n in range(1, PROBE)
            if n % sizes.period in sizes.residues and not works(net, axis, n)
        ),
        default=0,
    )
    legal = (n for n in itertools.count(last_failure + 1) if n % sizes.period in sizes.residues)
    assert sizes.min == next(legal), sizes
    assert all(works(net, axis, n) == (n in sizes) for n in range(sizes.min, PROBE))
    assert all(
        any(
            (n in sizes) != (n + shift in sizes) for n in range(sizes.min, sizes.min + sizes.period)
        )
        for shift in range(1, sizes.period)
    )
    run, others = net.runner(), [least_working(net, at, 4) for at in range(len(net.size))]
    for length in (sizes.min, *range(sizes.min + 40, sizes.min + 40 + min(sizes.period, 12))):
        size = [length if at == axis else n for at, n in enumerate(others)]
        try:
            run(x=net.to_file(np.zeros((1, CHANNELS, *size), "float32")))
        except Exception:
            assert length not in sizes, length
        else:
            assert length in sizes, length


def check_figures(seed):
    net, probes = drawn(seed, batch=None, signed=False)
    if not probes:
        return "never runs"
    content = net.content()
    report = padtool.field(content)
    assert [axis.axis for axis in report.axes] == list(map(net.axis, range(len(net.size))))
    # One axis of each network, to save time.
    axis = seed // 10 % len(net.size)
    found, probe = report.axes[axis], Probe(net, axis)
    assert not found.blocked_by, found.blocked_by
    check_sizes(net, axis, found.sizes)
    assert [Fraction(*output.scale) for output in found.outputs] == probe.scales
    shortest = 4 * max(*found.halo, found.field) + 2 * found.grid + 110
    lengths = [
        n
        for n in range(shortest, shortest + math.lcm(found.grid, found.sizes.period))
        if works(net, axis, n)
    ]
    others = math.prod(least_working(net, at, 9) for at in range(len(net.size)) if at != axis)
    if shortest**2 * others * len(lengths) > 3e7:
        return "too large"
    measured = [probe.figures(length) for length in lengths]
    for longer in {2: (20, 60), 3: (20,)}.get(len(net.size), ()):
        # With short other axes, a branch may read nothing but their padding.
        if found.context != tuple(np.max([each[1] for each in measured], 0)):
            measured = list(map(Probe(net, axis, longer).figures, lengths))
    field, context, grid, halo = (
        np.max(column, 0).tolist() for column in zip(*measured, strict=True)
    )
    if grid < found.grid and found.grid % grid == 0:
        # An upsampling and a later stride can happen to treat two phases alike.
        return "repeats sooner than its strides"
    figures = found.field, list(found.context), found.grid, list(found.halo)
    assert figures == (field, context, grid, halo), (figures, measured)
    size = [lengths[-1] if at == axis else n for at, n in enumerate(probes)]
    fixed = drawn(seed, size, signed=False)[0].content()
    for given in (padtool.field(content, net.layout([1, CHANNELS, *size])), padtool.field(fixed)):
        at = given.axes[axis]
        assert (at.field, at.context, at.grid, at.halo) == measured[-1], at
    return "agreed"


def _noise(net, size):
    return net.to_file(np.random.default_rng(0).normal(size=(1, CHANNELS, *size)).astype("float32"))


def stitched(run, x, tiles, like):
    y = np.full(like.shape, np.nan, like.dtype)
    for tile in tiles:
        assert np.isnan(y[tile.write]).all()
        y[tile.write] = run(np.ascontiguousarray(x[tile.read]))[tile.keep]
    return y


def check_tiles(seed):
    net, probes = drawn(seed)
    if not probes or len(net.outputs) > 1:
        return "has no tiles"
    report, run, random = padtool.field(net.content()), net.runner(), np.random.default_rng(seed)
    tile = [
        max(sum(a.halo) + 2 * a.grid + a.sizes.period, a.sizes.min) + 12 + random.integers(9)
        for a in report.axes
    ]
    most = 4 - len(tile) + 0.5
    size = [least_working(net, at, int(n * random.uniform(0.8, most))) for at, n in enumerate(tile)]
    if math.prod(size) > 1e6:
        return "too large"
    x, tiles = _noise(net, size), report.tiles(size, tile)
    (whole,) = run(x=x)
    assert_same([stitched(lambda part: run(x=part)[0], x, tiles, whole)], [whole], 1e-5)
    for axis, length, longest in zip(report.axes, size, tile, strict=True):
        reads = {(each.read[axis.axis].start, each.read[axis.axis].stop) for each in tiles}
        block = (longest - sum(axis.halo) - length % axis.grid) // axis.grid * axis.grid
        assert len(reads) <= math.ceil(length / block)
        assert all(stop - start <= longest for start, stop in reads)
    return "tiled"


def fitted_by_hand(net, run, x, mode, scales):
    """numpy.pad, the original and a crop."""
    size = [x.shape[net.axis(at)] for at in range(len(net.size))]
    least = [
        max(
            (n for n in range(1, PROBE) if works(net, at, n + 720) and not works(net, at, n)),
            default=0,
        )
        + 1
        for at in range(len(size))
    ]
    exact = [
        [works(net, at, n) and flow.lengths[at](n) == n * scale for at, scale in enumerate(by_axis)]
        for flow, by_axis in zip(net.outputs, scales, strict=True)
        for n in [2 * _LONGEST_PERIOD]
    ]

    def is_long_enough(at, length):
        """An exact output that ever lacks a whole cell must have all its cells."""
        for flow, by_axis, is_exact in zip(net.outputs, scales, exact, strict=True):
            cells, scale = flow.lengths[at], by_axis[at]
            if is_exact[at] and cells(length) < length * scale:
                legal = (n for n in range(720, 720 + _LONGEST_PERIOD) if works(net, at, n))
                if any(cells(n) < math.floor(n * scale) for n in legal):
                    return False
        return True

    padded = [
        next(
            n
            for n in itertools.count(max(length, least[at]))
            if works(net, at, n) and is_long_enough(at, n)
        )
        for at, length in enumerate(size)
    ]
    amounts = [(0, wanted - n) for wanted, n in zip(padded, size, strict=True)]
    outputs = run(x=np.pad(x, net.layout([(0, 0), (0, 0), *amounts], (0, 0)), mode))
    found = []
    for y, by_axis, by_exactness in zip(outputs, scales, exact, strict=True):
        stops = [
            math.ceil(n * scale) if extra or is_exact else None
            for n, scale, (_, extra), is_exact in zip(
                size, by_axis, amounts, by_exactness, strict=True
            )
        ]
        found.append(y[tuple(map(slice, net.layout([None, None, *stops], None)))])
    return found, all(extra < n for n, (_, extra) in zip(size, amounts, strict=True))


def _fitted_at(content, mode, shape):
    """None where onnxruntime would refuse any file of that fixed size."""
    try:
        return padtool.fit(content, mode, shape).model
    except padtool.PadtoolError as error:
        if "onnx infers a wrong size" not in str(error):
            raise
        return None


def check_fit(seed):
    net, probes = drawn(seed)
    if not probes:
        return "never runs"
    content, run, random = net.content(), net.runner(), np.random.default_rng(seed)
    scales = list(zip(*(Probe(net, at).scales for at in range(len(net.size))), strict=True))
    mode = ("constant", "edge", "reflect")[seed % 3]
    any_size = padtool.fit(content, mode).model if net.is_onnx else None
    for longest in (6, 20, 40, 40):
        size = random.integers(1, longest, len(net.size)).tolist()
        x = _noise(net, size)
        expected, can_mirror = fitted_by_hand(net, run, x, mode, scales)
        if can_mirror or mode != "reflect":
            for model in filter(None, [any_size, _fitted_at(content, mode, x.shape)]):
                assert_same(net.runner(model)(x=x), expected, 1e-6)
    if any_size and mode != "reflect":
        # The first crop can make an output exact on the grid, which a second then crops further.
        assert all(str(axis.padded_to) == "any" for axis in padtool.fit(any_size).axes)
    return "fitted"


def main(count, first=0):

    outcomes = Counter()
    for seed, check in itertools.product(
        range(first, first + count), (check_figures, check_tiles, check_fit)
    ):
        try:
            outcomes[f"{check.__name__}: {check(seed)}"] += 1
        except Exception as error:
            outcomes[f"{check.__name__}: FAILED"] += 1
            print(
                check.__name__,
                seed,
                type(error).__name__,
                " ".join(str(error).split())[:300],
                flush=True,
            )
    print(*(f"{count:6} {what}" for what, count in sorted(outcomes.items())), sep="\n")
    return any("FAILED" in what for what in outcomes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
