"""The inlined view, and the Pad chains that are found through it."""

import numpy as np
import pytest
from support.onnx_text import parsed

import padtool
from padtool._analysis.chains import CELL_BY_CELL, FOLDABLE, find_chain
from padtool._formats import read_model

FUNCTIONS = """<domain: "local", opset_import: ["" : 19]>
    padded (p, n) => (r) { [pad] r = Pad(p, n) }"""
BRANCHES = """b = If (yes) <then_branch = t () => (float[] p) { [taken] p = Identity(a) },
    else_branch = e () => (float[] q) { [skipped] q = Neg(x) }>"""


def analysed(body, **inputs):
    stored = {"yes": np.array(True)}
    model = parsed(body, [1, 4, 8, 8], FUNCTIONS, stored=stored, **inputs)
    return read_model(model.SerializeToString(), None, {}).analysis


def through_both():
    return analysed(f"a = local.padded(x, ones)  {BRANCHES}  [conv] y = Conv(b, k)")


def test_calls_and_decided_branches_are_opened():
    view = through_both().view
    pad, taken, conv = view.live
    assert [node.name for node in view.live] == ["pad", "taken", "conv"]
    assert [tensor.name for tensor in view.inputs(pad)] == ["x", "ones"]
    assert (view.producer(conv.data), view.producer(taken.data)) == (taken, pad)
    assert (view.readers(pad.output), view.readers(taken.output)) == ([taken], [conv])
    assert [view.is_output(node.output) for node in view.live] == [False, False, True]


def test_a_chain_crosses_calls_only_on_request():
    analysis = through_both()
    conv = analysis.sites[-1]
    assert not find_chain(analysis, conv).links
    chain = find_chain(analysis, conv, through_calls=True)
    assert chain.source.name == "x"
    assert [border.pads for border in chain.example_borders()] == [((1, 1), (1, 1))]


@pytest.mark.parametrize(("crossing", "found"), [(FOLDABLE, 0), (CELL_BY_CELL, 1)])
def test_the_crossing_says_whether_a_chain_passes_an_activation(crossing, found):
    analysis = analysed("""p = Pad(x, ones)  a = Relu(p)  c = Conv(a, k)  b = Relu(c)
        y = Slice(b, i1, minus, i2)""")
    chain = find_chain(analysis, analysis.sites[-1], crossing)
    assert (len(chain.pads), len(chain.crop.slices)) == (found, found)


def test_a_chain_has_any_length():
    steps = "  ".join(f"t{n + 1} = Identity(t{n})" for n in range(2000))
    analysis = analysed(f"t0 = Pad(x, ones)  {steps}  y = Conv(t2000, k)")
    assert find_chain(analysis, analysis.sites[-1]).source.name == "x"


def test_drift_passes_a_decided_branch():
    body = f"a = Conv <pads = [2, 0, 0, 2]> (x, k)  {BRANCHES}  y = Conv(b, k)"
    model = parsed(body, [1, 4, 8, 8], stored={"yes": np.array(True)})
    assert [site.drift for site in padtool.inspect(model).sites] == [(-1, 1), (-1, 1)]
