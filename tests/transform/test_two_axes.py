"""Emitting nodes again and masking, along two axes at once, against onnxruntime and LiteRT."""

from dataclasses import replace

import numpy as np
import pytest
from support.judges import assert_same, noise, run_onnx
from support.nets import Geometry, Net
from support.onnx_text import parsed
from support.streaming import by_name

from padtool._analysis.survey import Survey
from padtool._core.lengths import LONG_INPUTS
from padtool._formats import read
from padtool._graph.patch import NewTensor, Patch
from padtool._io.files import Source
from padtool._rewrite.builder import Builder
from padtool._transform.masks import Masks
from padtool._transform.reemit import Reemitter

OPEN = [1, 4, "h", "w"]


class Bench:
    """A model with a dynamic height and width, which is to take one size of input."""

    def __init__(self, content, size):
        self.source = Source(content)
        self.model = read(self.source, {}, assumed=LONG_INPUTS)
        survey = Survey(self.model.analysis)
        self.view = survey.graph
        (self.x,), (self.y,) = self.view.main.inputs, self.view.main.outputs
        self.walks = [each.walk for each in survey.slid]
        self.build = Builder(self.model, values=self.view.analysis.values)
        self.build.assume(self.x, size)
        self.reemit, self.masks = Reemitter(self.build, self.walks), Masks(self.build)

    def extent(self, *cells):
        return dict(zip(self.walks, cells, strict=True))

    def written(self, result, inputs=()):
        sizes = {self.x: self.build.size(self.x), self.y: result.size}
        last = replace(result, outputs=(self.y,))
        patch = Patch(back=[last], inputs=inputs, sizes=sizes, prunes=True)
        return self.source.joined(self.model.write(patch))


BEHIND_A_CONV = {
    "elementwise": "y = Mul(c, step)",
    "spread by the shape": "s = Shape(c)  e = Expand(step, s)  r = Sin(e)  y = Add(c, r)",
    "both axes merged": "r = Reshape(c, flat)  y = Neg(r)",
    "turned": "y = Transpose <perm = [0, 3, 1, 2]> (c)",
    "resized to a computed size": "s = Shape(c)  t = Mul(s, double)  y = Resize(c, , , t)",
}


@pytest.mark.parametrize("name", BEHIND_A_CONV)
def test_nodes_on_a_tile_give_that_part_of_the_output(name):
    stored = {"flat": [1, 4, -1], "double": [1, 1, 2, 2]}
    body = f"c = Conv <pads = [1, 1, 1, 1]> (x, k)  {BEHIND_A_CONV[name]}"
    model = parsed(body, OPEN, stored=stored)
    bench, x = Bench(model.SerializeToString(), (1, 4, 5, 7)), noise((1, 4, 5, 7))
    conv, *others = (node for node in bench.view.live if node.output in bench.walks[0].tracks)
    data = bench.reemit.unpadded(bench.view.analysis.site_of[conv], bench.x, [2, 3], 0)
    for node in others:
        rates = (walk.tracks[node.output].rate for walk in bench.walks)
        cells = bench.extent(*(int(n * rate) for n, rate in zip((3, 5), rates, strict=True)))
        data = bench.reemit.node(node, node.output, {node.data: data}, cells)
    unpadded = parsed(f"c = Conv(x, k)  {BEHIND_A_CONV[name]}", OPEN, stored=stored)
    (expected,) = run_onnx(unpadded, {"x": x})
    assert data.size == expected.shape
    assert_same(run_onnx(bench.written(data), {"x": x}), [expected], 1e-6)


def test_a_transposed_convolution_keeps_the_wanted_cells_of_both_axes():
    model = parsed("y = ConvTranspose <strides = [2, 3]> (x, k)", OPEN)
    bench, x = Bench(model.SerializeToString(), (1, 4, 4, 3)), noise((1, 4, 4, 3))
    (site,), (whole,) = bench.model.sites, run_onnx(model, {"x": x})
    part = bench.reemit.transposed(site, bench.x, {2: range(2, 7), 3: range(1, 9)})
    assert_same(run_onnx(bench.written(part), {"x": x}), [whole[..., 2:7, 1:9]], 1e-6)


@pytest.mark.parametrize("format", ["onnx", "tflite"])
@pytest.mark.parametrize("how", ["where", "product", "edges"])
def test_a_masked_window_gives_what_the_real_cells_give_alone(format, how):
    net, window = Net(format, [None, None]), [Geometry(3)] * 2
    is_pool = how == "edges"
    result = (
        net.pool(net.x, "max", window, True) if is_pool else net.conv(net.x, window, is_same=True)
    )
    net.outputs.append(result)
    canvas = net.to_file(noise((1, net.x.channels, 6, 7)))
    bench, axes = Bench(net.content(), canvas.shape), (net.axis(0), net.axis(1))
    lengths = [NewTensor(name, (1,), None) for name in ("rows", "columns")]

    def inside(at, margin=0):
        least = np.arange(canvas.shape[axes[at]]) + 1 - margin
        return bench.masks.reached(bench.masks.terms.of(lengths[at]), least, axes[at] - 4)

    if is_pool:
        data = bench.x
        for at in (0, 1):
            data = bench.masks.repeat_edge(data, axes[at], lambda n, at=at: inside(at, n), 1, 1)
    else:
        mask = inside(0) & inside(1)
        data = bench.masks.fill_outside(bench.x, mask, 0, is_finite=how == "product")
    (site,) = bench.model.sites
    content = bench.written(bench.reemit.window(site, data, site.window.axes), lengths)
    run, alone, dtype = (
        by_name(content),
        by_name(net.content()),
        "int64" if format == "onnx" else "int32",
    )
    for size in ((6, 7), (4, 5), (1, 6), (5, 1)):
        cells = dict(zip(axes, size, strict=True))
        real = tuple(slice(cells.get(axis)) for axis in range(4))
        x = np.full_like(canvas, 1000 if how == "product" else np.nan)
        x[real] = canvas[real]
        given = {each.name: np.array([n], dtype) for each, n in zip(lengths, size, strict=True)}
        (found,), (expected,) = (
            run({"x": x, **given}).values(),
            alone({"x": x[real].copy()}).values(),
        )
        assert_same([found[real]], [expected], 1e-5)
