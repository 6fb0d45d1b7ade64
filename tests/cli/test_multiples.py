"""`fit --multiple`, and how the lengths that work are worded."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import judges
from support.onnx_text import parsed

from padtool._core.sizes import Sizes, nearest

STORED = {"pairs": np.array([1, 4, -1, 4]), "flat": np.array([1, 4, -1])}
# Nothing but a run tells that the branch needs a multiple of 4.
HIDDEN = """
    a = Conv<pads=[1,1]>(x, k1) top = ReduceMax<keepdims=0>(a) is_set = Equal(top, top)
    y = If(is_set)<
        then_branch = yes () => (float[] p) { q = Reshape(a, pairs) p = Reshape(q, flat) },
        else_branch = no () => (float[] r) { r = Identity(a) }>
"""


@pytest.fixture
def hidden(cli):
    onnx.save(parsed(HIDDEN, (1, 4, "T"), stored=STORED), "hidden.onnx")
    return Path("hidden.onnx").read_bytes()


def test_a_multiple_covers_what_padtool_cannot_know(cli, hidden):
    text = cli("fit hidden.onnx -o out.onnx --multiple 4 --html page.html").stdout
    assert "multiples of 4" in " ".join(text.split())
    assert "--multiple 4" in Path("page.html").read_text()
    for length in range(1, 14):
        x = judges.noise((1, 4, length))
        (expected,) = judges.run_onnx(hidden, {"x": np.pad(x, [(0, 0), (0, 0), (0, -length % 4)])})
        (found,) = judges.run_onnx(Path("out.onnx").read_bytes(), {"x": x})
        judges.assert_same([found[..., :length]], [expected[..., :length]], 1e-6)
    report = json.loads(cli("fit hidden.onnx -o out.onnx --multiple 8 --json").stdout)
    assert (report["multiple"], report["axes"][0]["padded_to"]["period"]) == (8, 8)


def test_the_multiple_that_a_refusal_asks_for_works(cli):
    """The executor lacks the operator, so onnxruntime runs the proof."""
    body = "a = Conv<pads=[1,1]>(x, k1) t = com.microsoft.Trilu(a) y = Reshape(t, pairs)"
    model = parsed(body, (1, 4, "T"), stored=STORED)
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, "unknown.onnx")
    assert "--multiple N" in cli("fit unknown.onnx -o out.onnx", 2).stderr
    cli("fit unknown.onnx -o out.onnx --multiple 3", 2)
    report = json.loads(cli("fit unknown.onnx -o out.onnx --multiple 4 --json").stdout)
    assert report["axes"][0]["sizes"] is None
    (y,) = judges.run_onnx(Path("out.onnx").read_bytes(), {"x": judges.noise((1, 4, 7))})
    assert y.shape == (1, 4, 2, 4)


@pytest.mark.parametrize("multiple", [2, 3, 6])
def test_a_multiple_that_does_not_work_is_refused(cli, hidden, multiple):
    error = cli(f"fit hidden.onnx -o out.onnx --multiple {multiple}", 2).stderr
    assert f"no run shows that multiples of {multiple} work" in error
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("multiple", [0, -4])
def test_a_multiple_must_be_positive(cli, hidden, multiple):
    assert "--multiple must be" in cli(f"fit hidden.onnx -o o.onnx --multiple {multiple}", 2).stderr


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        (Sizes(16, 16, (0,)), "multiples of 16"),
        (Sizes(13, 16, (0, 13, 14, 15)), "use multiples of 16. In full: those from 13 that"),
        (Sizes(7, 8, (0, 4, 7)), "use multiples of 4, from 8. In full"),
        (Sizes(5, 8, (5, 6)), "use 5, 13, 21 and so on. In full"),
        (Sizes(1, 1, (0,), 3000), "from 1 to 3000"),
        (Sizes(2, 2, (0,), 3000), "multiples of 2, up to 3000"),
    ],
)
def test_sizes_start_with_the_simple_answer(sizes, words):
    assert sizes.simple_first().startswith(words)


def test_the_nearest_sizes_keep_to_the_longest():
    sizes = Sizes(4, 4, (0,), 16)
    assert [nearest(sizes, n) for n in (1, 5, 15, 17, 99)] == [[4], [4, 8], [12, 16], [16], [16]]


def test_field_tells_at_which_sizes_tiles_are_exact(cli):
    body = """
        d = Conv<strides=[2,2], pads=[1,1,1,1]>(x, k) s = Shape(x)
        u = Resize<mode="linear">(d, , , s) y = Add(u, x)
    """
    onnx.save(parsed(body, (1, 4, "H", "W")), "skip.onnx")
    text = " ".join(cli("field skip.onnx --html page.html").stdout.split())
    assert re.search("Heights that work: any.*exact only at some heights: multiples of 2", text)
    assert "Heights for exact tiles" in Path("page.html").read_text()
    axis = json.loads(cli("field skip.onnx --json").stdout)["axes"][0]
    assert (axis["sizes"]["period"], axis["tile_sizes"]["period"]) == (1, 2)
