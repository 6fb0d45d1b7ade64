"""The page, in Chromium and Firefox; how it is written; and the tables for notebooks."""

import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from support.onnx_models import conv, model, node, weights
from support.pages import cells, chain, names, opened, single
from support.paths import ROOT
from support.tflite_models import window_model

import padtool

HOSTILE = '<script>document.title="ran"</script><img src=missing.png>'
OUTSIDE = {"save_as_external_data": True, "location": "weights", "size_threshold": 100}
NO_SAME = padtool.Target(
    name="no-same",
    about="Takes no SAME.",
    formats=("onnx", "tflite"),
    rules=(
        padtool.Rule(
            name="no_same",
            sentence="SAME is refused.",
            broken_by=lambda site: site.spelling.startswith("same"),
            fix="explicit",
            source="This test.",
        ),
    ),
)


def test_filter_sort_and_open(cli, show):
    cli("inspect stem_same.onnx --html page.html")
    page = show()
    assert page.inner_text("h1") == "6 sites, 3 uneven"
    page.fill("#filter", "DEPTH")
    assert names(page) == ["depthwise_1", "depthwise_2"]
    page.fill("#filter", "(0,1) maxpool")
    assert names(page) == ["pool"]
    page.fill("#filter", "")
    page.click(".counts [data-status=uneven]")
    assert names(page) == ["conv", "depthwise_2", "pool"]
    page.click("th:has-text('Input')")
    assert names(page) == ["pool", "depthwise_2", "conv"]
    page.click("th:has-text('Input')")
    assert names(page) == ["conv", "depthwise_2", "pool"]
    detail = opened(page, "pool")
    assert detail.locator(".strip .fill").all_text_contents() == ["-\N{INFINITY}"]
    assert "(+3.5, +3.5)" in detail.inner_text()
    assert opened(page, "pool").count() == 0


@pytest.mark.parametrize("command", ["inspect", "rewrite", "verify", "check"])
def test_names_stay_text(show, command):
    proto = chain([HOSTILE, "<script>", "bell\a\N{RIGHT-TO-LEFT OVERRIDE}", "latin@"])
    content = proto.SerializeToString().replace(b"latin@", b"latin\xe9")
    more = {"verify": [content], "check": [NO_SAME]}.get(command, [])
    page = show(getattr(padtool, command), content, *more)
    listed = opened(page, HOSTILE).locator(".members td:nth-child(2)").all_inner_texts()
    assert listed == [HOSTILE, "<script>", "bell\\x07\\u202e", "latin\\xe9"]
    assert page.title().startswith("padtool")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_twenty_thousand_equal_sites_are_one_row(show):
    page = show(padtool.inspect, chain([f"layer{at}" for at in range(20_000)]))
    assert names(page) == ["layer0"]
    assert "and 19950 more" in opened(page, "layer0").inner_text()
    assert page.locator("*").count() < 1000
    page.fill("#filter", "layer19998")
    assert names(page) == ["layer19998"]
    assert page.locator(".members td").all_inner_texts() == [
        "19999",
        "layer19998",
        "(+9999.5, +9999.5)",
    ]


def test_many_different_sites_come_in_parts(show):
    tensors = ["x", *(f"t{at}" for at in range(2009)), "y"]
    nodes = [node("Pad", [a, "one"], [b]) for a, b in pairwise(tensors)]
    page = show(padtool.inspect, model(nodes, [3], {"one": [0, 1]}))
    assert len(names(page)) == 500
    page.click("#rest")
    assert len(names(page)) == 2010
    assert "not among them" in opened(page, "y").inner_text()


W = {"w": weights(3)}
DRAWN = {
    "ceil_mode": (
        single("MaxPool", [1, 1, 6], kernel_shape=[3], strides=[2], ceil_mode=1),
        {"data": 6, "overhang": 1},
    ),
    "unread": (
        single("Conv", [1, 1, 6], W, strides=[2]),
        {"data": 5, "data unread": 1, "pad": 0},
    ),
    "dilated": (
        single("Conv", [1, 1, 6], W, dilations=[3], pads=[3, 2]),
        {"pad": 5, "first tap": 3, "last tap": 3},
    ),
    "transposed": (
        single("ConvTranspose", [1, 1, 3], W, strides=[2], pads=[1, 0], output_padding=[1]),
        {"cropped": 1, "data": 6, "data unread": 1},
    ),
    "three axes": (conv([1, 1, 4, 5, 6], (3, 3, 3)), {"data": 15, "pad": 4}),
    "dynamic": (conv([1, 1, None], (3,)), {"pad": 3, "first tap": 6}),
    "Pad": (
        single("Pad", [1, 6], {"amounts": [0, 2, 0, -1]}),
        {"border": 2, "data": 5, "sliced": 1},
    ),
    "illegal": (conv([1, 1, 4, 4], auto_pad="SAME"), {"data": 4, "unknown": 2, "first tap": 0}),
}


@pytest.mark.parametrize("case", DRAWN)
def test_each_kind_of_site_is_drawn(show, case):
    proto, expected = DRAWN[case]
    detail = opened(show(padtool.inspect, proto), proto.graph.node[0].name)
    assert {style: cells(detail, style) for style in expected} == expected


def test_rewrite_shows_who_pads_before_and_after(cli, show):
    Path("m.tflite").write_bytes(window_model("CONV_2D", (6, 6), dtype="int8").pack())
    cli("rewrite m.tflite --in-place --html page.html")
    before, after = opened(show(), "y").locator("section").all()
    assert [(cells(side, "pad"), cells(side, "border")) for side in (before, after)] == [
        (1, 0),
        (0, 1),
    ]
    assert after.locator(".strip .fill").all_text_contents() == ["-7"]
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    assert cells(before, "mark") == cells(after, "mark") == 1


def test_rewrite_shows_the_crop_behind(show):
    content = window_model("TRANSPOSE_CONV", (3, 3), out=(6, 6)).pack()
    page = show(padtool.rewrite, content)
    assert page.inner_text(".site td:nth-child(8)") == "-0.25", "one drift for both sides"
    page.click(".site")
    sides = page.locator(".detail section").all()
    assert [(cells(side, "cropped"), cells(side, "sliced")) for side in sides] == [(1, 0), (0, 1)]


def test_verify_marks_the_site_that_differs_among_namesakes(cli, show):
    proto = chain(["twin", "twin"])
    onnx.save(proto, "a.onnx")
    proto.graph.node[1].attribute[0].s = b"SAME_LOWER"
    onnx.save(proto, "b.onnx")
    cli("verify a.onnx b.onnx --html page.html", exit_code=1)
    page = show()
    assert page.inner_text("h1") == "Not equal, first at twin"
    assert page.locator(".site .status").all_inner_texts() == ["different", "equal"]
    assert page.locator(".site td:nth-child(8)").first.inner_text() == "+1 \N{RIGHTWARDS ARROW} 0"
    for row, is_marked in zip(page.locator("#sites > tbody").all(), (True, False), strict=True):
        row.locator(".site").click()
        assert bool(cells(row, "mark")) == is_marked


def test_an_output_is_not_taken_for_the_site_of_its_name(show):
    proto = chain(["first", "y"])
    other = onnx.ModelProto.FromString(proto.SerializeToString())
    other.graph.node[0].attribute[0].s = b"SAME_LOWER"
    page = show(padtool.verify, proto, other)
    assert page.locator(".site .status").all_inner_texts() == ["different", "equal"]


def test_check_shows_each_broken_rule(cli, show):
    page = show(padtool.check, "stem_same.onnx", NO_SAME)
    assert page.inner_text("h1") == "no-same does not take this padding: 6 findings"
    assert "SAME is refused. rewrite --target fixes this." in opened(page, "conv").inner_text()


def test_a_folder_is_one_page_that_names_what_is_broken(cli, show):
    Path("broken.onnx").write_bytes(b"not a model")
    cli("inspect . --html page.html", exit_code=2)
    page = show()
    assert page.inner_text("h1").startswith("4 models")
    assert "broken.onnx" in page.inner_text(".failure")
    page.select_option("#model", label="stem_pad_conv.onnx (ONNX)")
    page.fill("#filter", "conv_pad")
    assert names(page) == ["conv_pad", "conv"]


def test_dark_and_narrow(cli, show, tab):
    if tab.context.browser.browser_type.name == "firefox":
        pytest.skip("Playwright cannot set Firefox's colour scheme")
    cli("verify stem_same.onnx stem_pad_conv.onnx --html page.html")
    backgrounds = []
    for scheme in ("light", "dark"):
        page = show(width=360)
        page.emulate_media(color_scheme=scheme)
        a, b = (side.bounding_box() for side in opened(page, "conv").locator("section").all())
        assert a["y"] + a["height"] <= b["y"]
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        backgrounds.append(np.mean([int(part) for part in colour[4:-1].split(",")]))
    assert backgrounds[0] > 200 and backgrounds[1] < 50


def test_a_refused_rewrite_still_writes_its_page(cli):
    cli("rewrite stem_dynamic.onnx -o out --static --strict --html page.html", exit_code=1)
    assert "nothing written" in Path("page.html").read_text() and not Path("out").exists()


@pytest.mark.parametrize(
    "line",
    [
        "inspect model --html model",
        "inspect stem_same.onnx model --html link",
        "inspect --html stem_same.onnx stem_dynamic.onnx",
        "inspect outside.onnx --html weights",
        "rewrite outside.onnx -o folder/out --html folder/weights",
        "rewrite model -o out --html out",
        "rewrite model --in-place --html missing/page.html",
        "rewrite model -o out --html folder",
        "verify stem_same.onnx model --html ./model",
        "check model --target onnxruntime --html model",
        "fit model -o out --html out",
        "fit model --in-place --html missing/page.html",
        "inspect weights --html page.html",
    ],
)
def test_a_page_that_cannot_be_written_changes_no_file(cli, line):
    Path("model").write_bytes(Path("stem_same.onnx").read_bytes())
    Path("link").symlink_to("model")
    Path("folder").mkdir()
    onnx.save(onnx.load("model", "protobuf"), "outside.onnx", **OUTSIDE)

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    cli(line, exit_code=2)
    assert files() == before


def test_the_template_library_waits_for_a_page(cli):
    code = "import sys, padtool; padtool.verify('stem_same.onnx'); print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("command", ["inspect", "rewrite", "verify", "check"])
def test_a_notebook_table_is_escaped_and_bounded(command):
    proto = chain([HOSTILE, "long" * 9999, *(f"layer{at}" for at in range(148))])
    other = onnx.ModelProto.FromString(proto.SerializeToString())
    for changed in other.graph.node:
        changed.attribute[0].s = b"SAME_LOWER"
    more = {"verify": [other], "check": [NO_SAME]}.get(command, [])
    text = getattr(padtool, command)(proto, *more)._repr_html_()
    shown = ElementTree.fromstring(text)
    rows = shown.find("table/tbody")
    assert (len(rows), rows[0][0].text) == (100, HOSTILE)
    assert shown.findall("p")[1].text.startswith("and 5")
    assert len(rows[1][0].text) <= 300


@pytest.mark.parametrize(
    ("command", "arguments", "texts"),
    [
        ("inspect", ["unet.onnx"], ["drift", "Heights of image that work: multiples of 8."]),
        ("field", ["unet.onnx"], ["54x54", "24 cells of overlap", "The field at each layer"]),
        ("fit", ["unet.onnx"], ["2 axes fitted", "mask is cropped back"]),
        ("stream", ["vocoder.onnx", 8], ["chunks of 8", "Drop the first 76", "next_state_0"]),
        ("verify", ["unet.onnx"], ["Valid", "Checked"]),
    ],
)
def test_a_notebook_says_what_the_terminal_says(command, arguments, texts):
    result = getattr(padtool, command)(ROOT / "models" / arguments[0], *arguments[1:])
    shown = "".join(ElementTree.fromstring(result._repr_html_()).itertext())
    assert [text for text in texts if text not in shown] == []
