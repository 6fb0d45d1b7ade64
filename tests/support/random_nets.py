"""Seeded networks with branches, for fields, tiles, `fit` and `stream`."""

import random
from fractions import Fraction

from support.nets import Geometry, Net

PROBE = 480
"""Branches are cropped to meet at a length near this."""


class Drawing:
    """Draws the same network for a seed, whatever its size."""

    def __init__(self, seed, net, is_streamed=False):
        self._random, self._net, self._is_streamed = random.Random(seed), net, is_streamed
        self._rank = len(net.size)
        self.probes = [PROBE + self._random.randrange(12) * (not is_streamed) for _ in net.size]
        self._rates = [Fraction(1)] * self._rank

    def draw(self, outputs=1):
        flow = self._chain(
            self._net.conv(self._net.x, self._geometry()), self._random.randint(1, 3), 2
        )
        self._net.outputs.append(flow)
        for _ in range(outputs - 1):
            self._net.outputs.append(self._step(flow, self._scales()))
        return self._net

    def _scales(self):
        """A factor for each axis, which keeps the total between 1/6 and 4."""
        choices = self._random.choice(
            [[1], [1, 2, 2, 3], [1, Fraction(1, 2), Fraction(1, 2), Fraction(1, 3)]]
        )
        if self._rank == 3 and not self._net.is_onnx:
            choices = [1]
        found = [self._random.choice(choices) for _ in self._rates]
        found = [
            f if Fraction(1, 6) <= f * r <= 4 and (f * r).denominator <= 6 else 1
            for f, r in zip(found, self._rates, strict=True)
        ]
        self._rates = [f * r for f, r in zip(found, self._rates, strict=True)]
        return found

    def _chain(self, flow, count, depth):
        for _ in range(count):
            is_branch = depth and self._random.random() < 0.45
            flow = self._branches(flow, depth) if is_branch else self._step(flow, self._scales())
        return flow

    def _branches(self, flow, depth):
        rates = self._rates
        a = self._chain(flow, self._random.randint(1, 2), depth - 1)
        for is_wanted in (lambda f: f > 1, lambda f: f < 1):
            factors = [old / new for old, new in zip(rates, self._rates, strict=True)]
            parts = [f.numerator if is_wanted(2) else Fraction(1, f.denominator) for f in factors]
            if any(map(is_wanted, parts)):
                a = self._step(a, parts)
                self._rates = [r * part for r, part in zip(self._rates, parts, strict=True)]
        b = self._step(flow, [1] * self._rank) if self._random.random() < 0.5 else flow
        gaps = [
            (f(n) or 0) - (g(n) or 0)
            for f, g, n in zip(a.lengths, b.lengths, self.probes, strict=True)
        ]
        a, b = self._cut(a, gaps), self._cut(b, [-gap for gap in gaps])
        return self._net.join(a, b, self._random.choice(["add", "concat"]))

    def _cut(self, flow, gaps):
        begins = [self._random.randint(0, gap) if gap > 0 else 0 for gap in gaps]
        pairs = [(begin, max(gap, 0) - begin) for begin, gap in zip(begins, gaps, strict=True)]
        return self._net.crop(flow, pairs) if max(gaps) > 0 else flow

    def _pairs(self, most):
        return [(self._random.randint(0, most), self._random.randint(0, most)) for _ in self._rates]

    def _geometry(self, strides=None, dilates=True, pads=True, is_pool=False, covers=False):
        found = []
        for stride in strides or [1] * self._rank:
            kernel = self._random.randint(stride if covers else 1, max(4, stride + 1))
            dilation = self._random.choice([1, 1, 2, 3]) if dilates else 1
            most = (kernel - 1 if is_pool else (kernel - 1) * dilation + 1) * pads
            pair = self._random.randint(0, most), self._random.randint(0, most)
            found.append(Geometry(kernel, stride, dilation, pair))
        return found

    def _step(self, flow, factors):
        if max(factors) > 1:
            return self._up(flow, [int(f) for f in factors])
        net, draw, strides = self._net, self._random, [int(1 / Fraction(f)) for f in factors]
        kinds = ["conv", "conv", "same", "crop"] + ["pool", "pool"] * (
            net.is_onnx or self._rank < 3
        )
        kinds += ["pad", "pad", "relu"] if max(strides) == 1 else ["blocks"] * (strides == [2, 2])
        same = draw.choice([True, "lower"]) if net.is_onnx else True
        match draw.choice(kinds):
            case "conv":
                return net.conv(flow, self._geometry(strides))
            case "same":
                return net.conv(
                    flow, self._geometry(strides, not net.is_onnx, False, covers=True), same
                )
            case "crop":
                return net.crop(flow, self._pairs(3), strides)
            case "pool":
                kind, is_same = draw.choice(["max", "average"]), draw.random() < 0.4
                has_pads = net.is_onnx and not is_same
                geometry = self._geometry(strides, False, has_pads, is_pool=True, covers=is_same)
                ceil_mode, counts = (has_pads and draw.random() < 0.4 for _ in range(2))
                return net.pool(flow, kind, geometry, is_same and same, ceil_mode, counts)
            case "pad":
                modes = ["constant", "constant", "reflect", *["edge"] * net.is_onnx]
                mode = "constant" if self._is_streamed else draw.choice(modes)
                fill = draw.choice([None, 3]) if mode == "constant" else None
                return net.pad(flow, self._pairs(3), mode, fill)
            case "blocks":
                return net.space_to_depth(flow)
        return net.relu(flow)

    def _up(self, flow, factors):
        net, draw = self._net, self._random
        match draw.choice(
            ["transposed", "transposed", "nearest", "linear", *["blocks"] * (factors == [2, 2])]
        ):
            case "transposed":
                is_same = draw.random() < 0.3
                is_free = net.is_onnx and not is_same
                # Cells that read nothing along one axis would hide the field along the others.
                has_gaps = is_free and (self._rank == 1 or net.signed)
                geometry = self._geometry(
                    factors, has_gaps, is_free, is_pool=True, covers=not has_gaps
                )
                return net.transposed(flow, geometry, is_same)
            case "blocks":
                return net.depth_to_space(flow)
            case mode:
                # Thirds are not exact in floats, and far from it in LiteRT's integer kernel.
                if (net.dtype == "int8" or not net.signed) and not set(factors) <= {1, 2, 4}:
                    mode = "nearest"
                rounding = draw.choice([None, None, "round_prefer_floor", "ceil"])
                return net.resize(
                    flow, factors, mode, draw.choice(["asymmetric", "half_pixel"]), rounding
                )


class PaddedDrawing(Drawing):
    """Draws long Pads of every mode, in front of layers that mostly have no pads of their own."""

    def _geometry(self, strides=None, dilates=True, pads=True, is_pool=False, covers=False):
        pads = pads and self._random.random() < 0.2
        return super()._geometry(strides, dilates, pads, is_pool, covers)

    def _chain(self, flow, count, depth):
        draw = self._random
        if depth == 2 or draw.random() < 0.2:
            other = "edge" if self._net.is_onnx else "symmetric"
            mode = draw.choice(["constant", "constant", "reflect", other])
            most = 20 if mode == "constant" else 5
            pairs = [(draw.randint(0, most), draw.choice([0, 0, 1, 4])) for _ in self._rates]
            fill = draw.choice([None, 3]) if mode == "constant" else None
            flow = self._net.pad(flow, pairs, mode, fill)
        return super()._chain(flow, count, depth)


def random_net(seed, format, size, *, outputs=1, is_streamed=False, kind=Drawing, **keywords):
    """Also gives a length for each axis at which it runs, or None if it runs at no such."""
    drawing = kind(seed, Net(format, size, seed=seed, **keywords), is_streamed)
    net = drawing.draw(outputs)
    runs = all(
        f(n) for flow in net.outputs for f, n in zip(flow.lengths, drawing.probes, strict=True)
    )
    return net, drawing.probes if runs else None


def works(net, axis, length):
    """By the hand calculation."""
    return all(flow.lengths[axis](length) for flow in net.outputs)


def least_working(net, axis, start=1):
    return next(n for n in range(start, start + 2 * PROBE) if works(net, axis, n))
