"""The sizes and the fit of each real export, against onnxruntime."""

import math

import numpy as np
import pytest
from support.judges import assert_same, noise, session
from support.shared_models import SHARED, entries

import padtool

EXPORTS = entries("exports/index.json")


def feeds_at(export, lengths):
    """Makes inputs with these lengths along the dynamic axes."""
    feeds = {}
    for name, shape in export["inputs"].items():
        is_timed = name in export.get("timed", export["inputs"])
        feeds[name] = noise([lengths.get(at, n) if is_timed else n for at, n in enumerate(shape)])
    return feeds


def runs(runtime, feeds):
    try:
        return all(y.size for y in runtime.run(None, feeds))
    except Exception:
        return False


@pytest.mark.parametrize("export", EXPORTS, ids=lambda export: export["model"])
def test_an_export_gets_its_sizes_and_a_fit(export):
    path = SHARED / "exports" / export["model"]
    original, first = session(str(path)), export.get("timed", ["x"])[0]
    found = {axis.axis: axis for axis in padtool.field(path).axes if axis.input == first}
    least = {at: found[at].sizes.min for at in export["axes"]}
    for at in export["axes"]:
        sizes = found[at].sizes
        start = sizes.at_least(sizes.min + 16)
        limits = [sizes.max, sizes.max + 1] if sizes.max else []
        for length in (sizes.min, start, start + 1, start + sizes.period // 2, *limits):
            assert runs(original, feeds_at(export, least | {at: length})) == (length in sizes)

    result = padtool.fit(path)
    lengths = {at: length + 3 for at, length in least.items()}
    feeds = feeds_at(export, lengths)
    padded = dict(feeds)
    for axis in result.axes:
        widths = [(0, 0)] * feeds[axis.input].ndim
        widths[axis.axis] = 0, axis.padded_to.at_least(lengths[axis.axis]) - lengths[axis.axis]
        padded[axis.input] = np.pad(padded[axis.input], widths)
    names = [output.name for output in original.get_outputs()]
    expected = dict(zip(names, original.run(None, padded), strict=True))
    for axis in (axis for axis in result.axes if axis.input == first):
        for output in (each for each in found[axis.axis].outputs if each.name in axis.cropped):
            kept = math.ceil(lengths[axis.axis] * output.scale[0] / output.scale[1])
            cells = range(min(kept, expected[output.name].shape[output.axis]))
            expected[output.name] = expected[output.name].take(cells, output.axis)
    assert_same(session(result.model).run(None, feeds), list(expected.values()), 1e-5)
