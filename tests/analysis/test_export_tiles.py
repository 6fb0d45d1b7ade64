"""The halos of real exports: tiles, stitched in onnxruntime, equal one whole run."""

import math
from functools import cache

import numpy as np
import onnx
import pytest
from support.judges import session
from support.shared_models import SHARED, entries

import padtool

EXPORTS = {each["model"]: each for each in entries("exports/index.json") if each.get("halo")}


@cache
def report_of(name):
    return padtool.field(SHARED / "exports" / name)


@pytest.mark.parametrize("name", EXPORTS)
def test_a_block_with_its_halo_equals_the_whole_run(name):
    entry, model = EXPORTS[name], onnx.load(SHARED / "exports" / name)
    run, first = session(model).run, model.graph.input[0].name
    axes = [axis for axis in report_of(name).axes if axis.input == first]
    assert [axis.axis for axis in axes if axis.halo] == entry["axes"]
    # Only the last axis is cut, so that the others can stay short.
    *others, axis = axes
    start = axis.halo[0] + axis.grid
    stop = start + axis.grid * math.ceil(8 / axis.grid)
    read = slice(axis.grid, stop + axis.halo[1])
    size = [each.tile_sizes.at_least(8) for each in others] + [read.stop + axis.grid]
    assert size[-1] in axis.tile_sizes
    random = np.random.default_rng(0)
    feeds = {
        port: random.random((*shape[:2], *size), "float32")
        for port, shape in entry["inputs"].items()
    }
    parts = {port: np.ascontiguousarray(x[..., read]) for port, x in feeds.items()}
    names = [output.name for output in axis.outputs]
    for output, whole, tile in zip(axis.outputs, run(names, feeds), run(names, parts), strict=True):
        gain, step = output.scale
        cells = np.arange(start * gain // step, stop * gain // step)
        kept = tile.take(cells - read.start * gain // step, output.axis)
        tolerance = 1e-5 * np.abs(whole).max()
        np.testing.assert_allclose(kept, whole.take(cells, output.axis), rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", [n for n in EXPORTS if "dynamo" in n])
def test_both_exporters_get_the_same_figures(name):
    def figures(model):
        axes = report_of(model).axes
        return [(a.axis, a.field, a.context, a.grid, a.halo, a.sizes, a.tile_sizes) for a in axes]

    assert figures(name) == figures(name.replace("dynamo", "script"))


@pytest.mark.parametrize("exporter", ["dynamo", "script"])
def test_tiles_are_cut_only_where_each_resize_to_a_skip_doubles(exporter):
    name = f"vision/unet_interp_size.{exporter}.onnx"
    report, run = report_of(name), session(onnx.load(SHARED / "exports" / name)).run
    assert {str(axis.tile_sizes) for axis in report.axes} == {"multiples of 8"}
    x = np.random.default_rng(0).random((1, 3, 16, 320), "float32")
    (whole,), tiles = run(None, {"x": x}), report.tiles((16, 320), 157)
    assert len(tiles) > 2
    for tile in tiles:
        (part,) = run(None, {"x": np.ascontiguousarray(x[tile.read])})
        np.testing.assert_allclose(part[tile.keep], whole[tile.write], atol=1e-6)
    with pytest.raises(padtool.PadtoolError, match="320 and 328"):
        report.tiles((16, 321), 160)
