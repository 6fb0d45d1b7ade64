"""--geometry-only passes no difference in what moves cells, traced or not."""

import numpy as np
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16
from support.judges import noise, run_onnx
from support.onnx_text import parsed

import padtool

SHAPE = [1, 4, 8, 8]
STORED = {
    "end": np.array([99]),
    "offsets": np.zeros((1, 18, 3, 3), np.float32),
    "grid": np.float32(noise([1, 8, 8, 2]) / 7),
    "indices": np.array([1, 0, 1, 2]),
    "repeated": np.array([0, 0, 1, 2]),
    "block": np.zeros((1, 4, 1, 8), np.float32),
    "other_block": np.ones((1, 4, 1, 8), np.float32),
    "wider": np.float32([1, 1, 1.55, 1.55]),
}
# A body with a gap, and what A and B have there.
MOVERS = {
    "a crop": ("m = Slice(r, {}, i2)", "i1, end", "i0, minus"),
    "slices that pad": ("s = Slice(r, {}, i2) m = Concat<axis=2>(s, r)", "i1, i2", "i0, i1"),
    "the side of a block": ("m = Concat<axis=2>({})", "block, r", "r, block"),
    "the value of a block": ("m = Concat<axis=2>({}, r)", "block", "other_block"),
    "a Gather": ("m = Gather<axis=2>(r, {})", "indices", "repeated"),
    "a Transpose": ("m = Transpose<perm=[0, 1, {}]>(r)", "2, 3", "3, 2"),
    "DeformConv": (
        "m = DeformConv<pads=[{}], strides=[3, 3]>(r, k, offsets)",
        "1, 1, 1, 1",
        "0, 0, 2, 2",
    ),
    "GridSample": ('m = GridSample<padding_mode="{}">(r, grid)', "zeros", "border"),
    "a cubic border": ('m = Resize<mode="cubic", exclude_outside={}>(r, , twice)', "0", "1"),
    "an uneven scale": ('m = Resize<mode="linear">(r, , {})', "sesqui", "wider"),
    "DepthToSpace": (
        'j = Concat<axis=1>(r, r, x, x) m = DepthToSpace<blocksize=2, mode="{}">(j)',
        *("DCR", "CRD"),
    ),
}


def net(body, part, **stored):
    whole = f"c = Conv<pads=[1, 1, 1, 1]>(x, w) r = Relu(c) {body.format(part)} y = Conv(m, w)"
    return parsed(whole, SHAPE, stored=STORED | {"w": noise([4, 4, 3, 3]) / 16} | stored)


@pytest.mark.parametrize("case", MOVERS.values(), ids=MOVERS)
def test_other_moves_are_never_equal_and_the_same_ones_are(case):
    body, one, other = case
    a, b, feeds = net(body, one), net(body, other), {"x": noise(SHAPE)}
    assert not np.allclose(run_onnx(a, feeds)[0], run_onnx(b, feeds)[0], atol=1e-3)
    for copy in (b, convert_float_to_float16(net(body, other), keep_io_types=True)):
        assert not padtool.verify(a, copy, geometry_only=True).equal
        assert not padtool.verify(a, copy).suggestions
    retrained = net(body, one, w=noise([4, 4, 3, 3], seed=1))
    for copy in (retrained, convert_float_to_float16(net(body, one), keep_io_types=True)):
        assert padtool.verify(a, copy, geometry_only=True).equal


def test_moves_that_are_spelled_otherwise_pass_where_the_models_are_equal():
    a = net("m = Slice(r, {}, i2)", "i1, i4")
    b = net("m = Gather<axis=2>(r, {})", "rows", rows=np.array([1, 2, 3]))
    assert padtool.verify(a, b, geometry_only=True).equal
    halved = convert_float_to_float16(b, keep_io_types=True)
    assert padtool.verify(a, halved, geometry_only=True).answer == "undecided"
