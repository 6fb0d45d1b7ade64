"""A page shows all that the JSON of its command has, in Chromium and Firefox."""

import numpy as np
import onnx
import pytest
from support.onnx_models import model, node, resize, weights
from support.page_agreement import AGREES, in_browser, sweep
from support.pages import chain, single
from support.paths import ROOT
from support.tflite_models import window_model

import padtool

SHAPE, W = [1, 1, 8, 8], {"w": weights(3, 3)}
AMOUNTS = {"amounts": [0, 0, 1, 2, 0, 0, 2, 1]}
REFLECT = single("Pad", SHAPE, AMOUNTS, mode="reflect")
COMPUTED = model(
    [
        node("Add", ["half", "half"], ["amounts"]),
        node("Pad", ["x", "amounts"], ["y"], "computed"),
    ],
    SHAPE,
    {"half": [0, 0, 1, 1, 0, 0, 1, 1]},
)
NAMESAKES = model(
    [
        node("Conv", ["x", "w"], ["a"], "twin", auto_pad="SAME_UPPER"),
        node("Conv", ["a", "w"], ["b"], "twin", auto_pad="SAME_UPPER", strides=[2, 2]),
        node("Conv", ["b", "w"], ["y"], "twin", pads=[1, 1, 1, 1]),
    ],
    [1, 1, "h", "w"],
    W,
)
HALF_FOLDED = model(
    [
        node("Pad", ["x", "amounts"], ["a"], "mirror", mode="reflect"),
        node("Pad", ["a", "amounts"], ["b"], "zeros"),
        node("Conv", ["b", "w"], ["y"], "conv"),
    ],
    SHAPE,
    AMOUNTS | W,
)
DEFORMABLE = model(
    [node("DeformConv", ["x", "w", "offsets"], ["y"], "other", pads=[1, 1, 1, 1])],
    SHAPE,
    W | {"offsets": np.zeros((1, 18, 8, 8), np.float32)},
)
DOUBLED = resize("nearest", "half_pixel", "round_prefer_floor")


def refusing(broken_by, warning=False):
    rule = padtool.Rule(
        name="own_rule",
        sentence="It is refused.",
        broken_by=broken_by,
        fix="explicit",
        source="This test.",
        warning=warning,
    )
    return padtool.Target(name="own", about="Own.", formats=("onnx", "tflite"), rules=(rule,))


def shifted():
    proto = chain(["first", "second"])
    proto.graph.node[1].attribute[0].s = b"SAME_LOWER"
    return proto


REWRITES = {
    "a Pad that looks the same": (COMPUTED, {"to": "constant"}, {"rewritten": 1}),
    "a Pad that becomes slices": (REFLECT, {"to": "concat"}, {"rewritten": 1}),
    "namesakes": (NAMESAKES, {"static": True}, {"rewritten": 1, "kept": 1, "unchanged": 1}),
    "half a fold": (HALF_FOLDED, {"to": "folded"}, {"rewritten": 1, "kept": 1, "removed": 1}),
    "a Resize": (DOUBLED, {"target": "nnapi"}, {"rewritten": 1}),
    "an operator that is no site": (DEFORMABLE, {"to": "split"}, {"kept": 1}),
    "not selected": (chain(["a", "b"]), {"only": "b"}, {"rewritten": 1, "kept": 1}),
    "still refused": (chain(["a", "b"]), {"target": refusing(lambda _: True)}, {"kept": 2}),
    "a warning": (chain(["a"]), {"target": refusing(lambda _: True, True)}, {"unchanged": 1}),
    "a port": (shifted(), {"like": chain(["first", "second"])}, {"rewritten": 1, "unchanged": 1}),
    "a port's Resize": (
        resize("linear", "asymmetric"),
        {"like": resize("linear")},
        {"rewritten": 1},
    ),
    "TFLite": (window_model("CONV_2D", (6, 6), dtype="int8").pack(), {}, {"rewritten": 1}),
}


@pytest.fixture
def agreeing(show, tmp_path):
    def run(command, *arguments, **keywords):
        result = getattr(padtool, command)(*arguments, html=tmp_path / "page.html", **keywords)
        page = in_browser(show())
        AGREES[command](page, result.to_dict())
        return page

    return run


@pytest.mark.parametrize("case", REWRITES)
def test_every_changed_and_kept_entry_has_a_row(agreeing, case):
    given, keywords, counts = REWRITES[case]
    assert agreeing("rewrite", given, **keywords).counts == counts


def test_a_site_that_is_changed_and_kept_has_two_rows_and_counts_once(agreeing, tab):
    nodes = [
        node("Pad", ["x", "amounts"], ["a"], "pad"),
        node("ConvTranspose", ["a", "w"], ["b"], "both"),
        node("Slice", ["b", "starts", "ends", "axes"], ["c"]),
        # Once this is gone, a second pass meets the transposed convolution again.
        node("Pad", ["c", "none"], ["y"], "empty"),
    ]
    crop = {"starts": [1], "ends": [-1], "axes": [2], "none": [0] * 8}
    page = agreeing("rewrite", model(nodes, SHAPE, AMOUNTS | W | crop), "folded")
    assert [status for name, status, _ in page.rows if name == "both"] == ["rewritten", "kept"]
    assert tab.locator(".counts button").first.inner_text() == "3 sites"
    assert tab.inner_text("#shown") == "3 of 3 sites, in 4 rows"


def test_a_rewritten_resize_is_drawn_on_both_sides(show):
    page = show(padtool.rewrite, DOUBLED, target="nnapi")
    sides = page.locator(".samplings section").all()
    places = [side.locator(".place").all_text_contents()[:2] for side in sides]
    assert places == [["-0.25", "0.25"], ["0", "0.5"]]


@pytest.mark.parametrize(
    ("given", "target", "counts"),
    [
        (DOUBLED, "nnapi", {"failing": 1}),
        (NAMESAKES, refusing(lambda site: site.strides == (2, 2)), {"failing": 1, "passing": 2}),
        (chain(["a"]), refusing(lambda s: s.spelling != "explicit", True), {"with a warning": 1}),
    ],
    ids=["a Resize", "namesakes", "a warning's fix"],
)
def test_every_finding_and_warning_has_a_row(agreeing, given, target, counts):
    assert agreeing("check", given, target).counts == counts


def test_what_cannot_be_judged_is_not_said_to_fail(agreeing):
    page = agreeing("check", DEFORMABLE, "onnxruntime")
    assert page.counts == {"not judged": 1}
    after = agreeing("rewrite", DEFORMABLE, target="onnxruntime")
    for each in page, after:
        assert "cannot tell" in each.headline
        assert "No rewrite helps" not in each.overview and "refuses" not in each.overview


def test_inspect_shows_sizes_streams_and_other_operators(agreeing):
    assert "that work" in agreeing("inspect", ROOT / "models/unet.onnx").overview
    streamed = padtool.stream(ROOT / "models/vocoder.onnx", 8).model
    assert "chunks of 8" in agreeing("inspect", streamed).overview
    assert "DeformConv" in agreeing("inspect", DEFORMABLE).overview


def test_verify_lists_every_difference(agreeing):
    a, b = (chain([f"layer{at}" for at in range(210)], size=3) for _ in range(2))
    for each in b.graph.node:
        each.attribute[0].s = b"SAME_LOWER"
    page = agreeing("verify", a.SerializeToString(), b, geometry_only=True)
    assert page.counts == {"different": 210}


def test_undecided_is_never_called_equal(agreeing, tab):
    a, b = (
        model(
            [
                node("Conv", ["x", "w"], ["t"], "conv", pads=[1, 1, 1, 1]),
                node(op, ["t"], ["y"], "custom", domain="own"),
            ],
            SHAPE,
            W,
        )
        for op in ("Sharpen", "Blur")
    )
    page = agreeing("verify", a, b)
    assert page.headline.startswith("Undecided")
    assert page.counts == {"without a difference": 1}
    assert tab.locator(".section summary").first.inner_text().startswith("Undecided")
    assert "No change is needed" not in page.overview
    assert "Equal" not in tab.inner_text("body") and not tab.locator(".good").count()


def test_every_form_and_target_agrees(tmp_path):
    onnx.save(HALF_FOLDED, tmp_path / "m.onnx")
    paths = tmp_path / "m.onnx", ROOT / "models/stem_same_int8.tflite"
    assert sweep(paths, tmp_path / "page.html").keys() == {f"{each} agrees" for each in AGREES}
