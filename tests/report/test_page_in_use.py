"""What a reader does with a page, in Chromium and Firefox: filter, type, scroll, and act on it."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import conv, model, node, resize, weights
from support.pages import chain, names, opened, single
from support.paths import ROOT
from support.tflite_models import window_model

import padtool

LONG = "/backbone/stage_3/block_12/" * 4 + "Conv"
SMALLEST_LABEL = """() => Math.min(...[...document.querySelectorAll("svg text")]
    .filter(text => text.checkVisibility())
    .map(text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"""


def scrolls_sideways(page):
    return page.locator("html").evaluate("root => root.scrollWidth > root.clientWidth")


def follow(cli, part):
    """Runs each command that this part of a page shows, and gives their names."""
    lines = [line.removeprefix("padtool ") for line in part.locator(".next pre").all_inner_texts()]
    lines = [line for line in lines if not line.startswith("padtool.")]
    for line in lines:
        cli(line)
    return [line.split()[0] for line in lines]


def test_the_fix_on_a_check_page_makes_the_check_pass(cli, show):
    cli("check stem_same.onnx --target onnx2torch --html page.html", exit_code=1)
    page = show()
    assert "rewrite --target fixes this." in opened(page, "conv").inner_text()
    assert follow(cli, page) == ["rewrite", "check"]


def test_a_check_page_says_when_no_rewrite_helps(show):
    rule = padtool.Rule(
        name="no_conv",
        sentence="No Conv.",
        broken_by=lambda site: True,
        fix="explicit",
        source="Here.",
    )
    target = padtool.Target(name="none", about="Takes nothing.", formats=("onnx",), rules=(rule,))
    page = show(padtool.check, chain(["a"]), target)
    assert "No Conv. No rewrite helps." in opened(page, "a").inner_text()
    assert "No rewrite helps" in page.inner_text(".next")


def test_a_folder_page_shows_the_target_and_the_findings_unopened(cli, show):
    cli("check . --target onnx2torch --html page.html", exit_code=1)
    page = show()
    assert page.inner_text(".command") == "padtool check . --target onnx2torch"
    assert page.inner_text("h1").startswith("onnx2torch takes the padding of")
    entry = page.locator(".model", has_text="stem_same.onnx")
    for finding in padtool.check("stem_same.onnx", "onnx2torch").findings:
        assert finding.message in entry.inner_text()
    entry.locator("summary").first.click()
    assert follow(cli, entry) == ["rewrite", "check"]


def test_a_row_opens_and_closes_by_keyboard(cli, show):
    page = show(padtool.inspect, "stem_same.onnx")
    page.click("#filter")
    page.keyboard.type("maxpool")
    page.keyboard.press("ControlOrMeta+a")
    for _ in range(page.locator("#sites th").count() + 1):
        page.keyboard.press("Tab")
    for key, details in ("Enter", 1), ("Enter", 0), ("Space", 1):
        page.keyboard.press(key)
        assert page.locator(".detail").count() == details
        assert page.inner_text(":focus .name") == "pool"


def test_selected_text_and_clicks_leave_the_keyboard_working(cli, show):
    page = show(padtool.inspect, "stem_same.onnx")
    page.locator("h1").select_text()
    for details in 1, 0:
        page.locator(".site .status").first.click()
        assert page.locator(".detail").count() == details
        assert page.inner_text(":focus .name") == "conv"
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.site .name'))")
    page.keyboard.press("Enter")
    assert page.locator(".detail").count() == 1


def test_going_back_restores_filter_model_count_and_order(cli, show):
    cli("inspect . --html page.html")
    Path("other.html").write_text("<!DOCTYPE html><meta charset=utf-8><p id=other>Elsewhere")
    page = show()
    page.fill("#filter", "3x3 conv")
    page.select_option("#model", label="stem_same.onnx (ONNX)")
    page.click(".counts [data-status=uneven]")
    page.click("th:has-text('Input')")
    assert names(page) == ["depthwise_2", "conv"]
    page.goto(Path("other.html").resolve().as_uri())
    page.go_back()
    assert (page.input_value("#filter"), names(page)) == ("3x3 conv", ["depthwise_2", "conv"])


def test_a_status_in_the_filter_finds_that_status_alone(cli, show):
    page = show(padtool.inspect, "stem_same.onnx")
    for text, found in {
        "even": ["depthwise_1"],
        "Uneven depth": ["depthwise_2"],
        "wise_1": ["depthwise_1", "pointwise_1"],
    }.items():
        page.fill("#filter", text)
        assert names(page) == found


@pytest.mark.parametrize(("text", "found"), [("even", []), ("seven", ["seven"])])
def test_a_status_that_no_site_has_finds_nothing(show, text, found):
    page = show(padtool.inspect, chain(["seven"]))
    page.fill("#filter", text)
    assert names(page) == found


def test_a_model_of_a_folder_is_readable_on_a_phone(cli, show):
    folder = Path("exports_of_the_last_training_run/with_a_long_name")
    folder.mkdir(parents=True)
    onnx.save(chain([LONG, "b"], size=64), folder / "first.onnx")
    onnx.save(conv([1, 1, 99, 99], (7, 7), dilations=[3, 3], pads=[9] * 4), folder / "wide.onnx")
    onnx.save(resize("linear"), folder / "up.onnx")
    cli(f"inspect {folder} --html page.html")
    page = show(width=390)
    for part in page.locator(".model > summary, .site").all():
        part.click()
    assert page.evaluate(SMALLEST_LABEL) >= 10
    assert not scrolls_sideways(page)
    boxes = page.locator(".model .card, .members td:nth-child(2)").all()
    assert min(part.bounding_box()["width"] for part in boxes) >= 130


def test_no_width_scrolls_sideways(cli, show):
    pad = node("Pad", ["x", "amounts"], ["t"], LONG)
    last = node("Conv", ["t", "w"], ["y"], "conv", strides=[2, 3, 2], dilations=[2, 1, 2])
    stored = {"amounts": [0, 0, 10, 10, 10, 0, 0, 11, 11, 11], "w": weights(3, 3, 3)}
    proto = model([pad, last], [1, 1, 1000, 1000, 1000], stored)
    page = show(padtool.rewrite, proto, "folded")
    opened(page, "conv")
    for width in 1280, 1100, 1050, 1001, 900, 801, 390:
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("new Promise(requestAnimationFrame)")
        assert not scrolls_sideways(page), width


def test_rows_scroll_under_the_header(show):
    nodes = [node("Pad", [f"t{at}" if at else "x", "one"], [f"t{at + 1}"]) for at in range(80)]
    proto = model([*nodes, node("Relu", ["t80"], ["y"])], [3], {"one": [0, 1]})
    page = show(padtool.inspect, proto)
    page.evaluate("scrollTo(0, 900)")
    box = page.locator("#sites th").nth(1).bounding_box()
    assert abs(box["y"]) < 2
    on_top = "([x, y]) => document.elementFromPoint(x, y).closest('th, td').textContent"
    assert page.evaluate(on_top, [box["x"] + 40, 15]) == "Name"


W = {"w": weights(3)}
EXPLAINED = {
    "transposed": single("ConvTranspose", [1, 1, 3], W, strides=[2], pads=[1, 0]),
    "dilated": single("Conv", [1, 1, 9], W, dilations=[2]),
    "ceil_mode": single("MaxPool", [1, 1, 6], kernel_shape=[3], strides=[2], ceil_mode=1),
    "reflect": single("Pad", [1, 6], {"amounts": [0, 2, 0, 1]}, mode="reflect"),
    "is edge": single("Pad", [1, 6], {"amounts": [0, 2, 0, 1]}, mode="edge"),
    "its average": single("AveragePool", [1, 1, 6], kernel_shape=[3], pads=[1, 1]),
    "zero point": window_model("CONV_2D", (6, 6), dtype="int8").pack(),
}


@pytest.mark.parametrize("word", EXPLAINED)
def test_the_legend_explains_what_is_drawn_and_nothing_else(show, word):
    page = show(padtool.inspect, EXPLAINED[word])
    page.click(".site")
    text = page.inner_text(".explanation")
    assert [each for each in EXPLAINED if each in text] == [word]


@pytest.mark.parametrize(
    ("in_front", "own", "pads", "status"),
    [
        ((0, 1), (0, 0), "(0,1)", "uneven"),
        ((0, 1), (1, 1), "(1,2)", "uneven"),
        ((1, 1), (0, 0), "(1,1)", "even"),
        ((1, 0), (0, 1), "(1,1)", "even"),
    ],
)
def test_the_status_behind_a_pad_agrees_with_the_pads(show, in_front, own, pads, status):
    nodes = [node("Pad", ["x", "amounts"], ["t"]), node("Conv", ["t", "w"], ["y"], pads=own)]
    stored = W | {"amounts": [0, 0, in_front[0], 0, 0, in_front[1]]}
    row = show(padtool.inspect, model(nodes, [1, 1, 8], stored)).locator(".site").last
    assert row.locator("[data-label=pads], .status").all_inner_texts() == [pads, status]


def test_a_verify_page_opens_on_the_differences_and_their_repair(cli, show):
    proto = chain(["first", "second"])
    onnx.save(proto, "a.onnx")
    proto.graph.node[1].attribute[0].s = b"SAME_LOWER"
    onnx.save(proto, "b.onnx")
    cli("verify a.onnx b.onnx --html page.html", exit_code=1)
    page = show()
    assert page.locator(".section summary").first.inner_text().startswith("Different")
    assert page.locator(".section li:visible code").first.inner_text() == "second"
    assert names(page) == ["second", "first"]
    assert follow(cli, page) == ["rewrite", "verify"]


@pytest.mark.parametrize(
    ("line", "headline", "following"),
    [
        ("inspect stem_dynamic.onnx --shape 1x3x32x32", "6 sites", "rewrite check"),
        ("rewrite stem_same.onnx --target onnx2torch -o out.onnx", "rewritten", "check verify"),
        ("rewrite stem_same.onnx --to split --only conv --dry-run", "1 site rewritten", "rewrite"),
        ("rewrite stem_same.onnx --in-place", "6 sites rewritten", "verify"),
        ("field unet.onnx", "54x54", "fit"),
        ("fit unet.onnx -o out.onnx --mode edge", "2 axes fitted", "inspect"),
        ("stream vocoder.onnx -o out.onnx --chunk 8", "chunks of 8", "verify"),
    ],
)
def test_a_page_says_what_was_run_and_found_and_what_is_next(cli, show, line, headline, following):
    for name in "unet.onnx", "vocoder.onnx":
        shutil.copy(ROOT / "models" / name, name)
    cli(f"{line} --html page.html")
    page = show(width=390)
    assert page.inner_text(".command") == f"padtool {line}"
    assert headline in page.inner_text("h1")
    assert follow(cli, page) == following.split()
    assert page.evaluate(SMALLEST_LABEL) >= 10
    assert not scrolls_sideways(page)


def test_a_field_page_shows_lengths_that_work_however_far_apart(show):
    pool = node("MaxPool", ["x"], ["t"], kernel_shape=[32], strides=[32])
    grow = node("Resize", ["t", "", "scales"], ["u"])
    stored = {"scales": np.float32([1, 1, 32])}
    proto = model([pool, grow, node("Add", ["x", "u"], ["y"])], [1, 1, "n"], stored)
    figure = show(padtool.field, proto).locator("figure", has_text="that work")
    assert figure.locator("text.fill").all_text_contents() == ["32", "64", "96", "128"]


def test_a_time_line_shows_runs_states_and_delay(show):
    page = show(padtool.stream, ROOT / "models" / "vocoder.onnx", 8)
    figure = page.locator("figure").first
    assert "8 cells in, 128 out; drop the first 76" in figure.locator("text").all_text_contents()
    assert figure.locator("path.arrow").get_attribute("d").count("M") == 3, "between four runs"


def test_resizes_that_differ_are_both_drawn(show):
    page = show(padtool.verify, resize("linear"), resize("linear", "asymmetric"))
    sides = page.locator(".samplings section").all()
    places = [side.locator(".place").all_text_contents()[:3] for side in sides]
    assert places == [["-0.25", "0.25", "0.75"], ["0", "0.5", "1"]]
    assert not page.is_visible("#sites"), "no empty table"


def test_the_header_never_hides_the_row_that_has_the_focus(show):
    nodes = [node("Pad", [f"t{at}" if at else "x", "one"], [f"t{at + 1}"]) for at in range(60)]
    page = show(
        padtool.inspect, model([*nodes, node("Relu", ["t60"], ["y"])], [3], {"one": [0, 1]})
    )
    page.locator(".site button").last.focus()
    clearance = """() => document.activeElement.getBoundingClientRect().top
        - document.querySelector("#sites th").getBoundingClientRect().bottom"""
    for _ in range(45):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(clearance) >= 0
    assert page.inner_text(":focus .name") == "t15"


BROKEN_FLAGS = """() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), lines = [];
    while (texts.nextNode()) {
        for (const { 0: flag, index } of texts.currentNode.data.matchAll(/(?<!\\S)--?[a-z]\\S*/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, index);
            range.setEnd(texts.currentNode, index + flag.length);
            lines.push(new Set([...range.getClientRects()].map(box => box.top)).size);
        }
    }
    return Math.max(...lines);
}"""


@pytest.mark.parametrize(
    "line",
    [
        "rewrite stem_dynamic.onnx --to same --grow-kernels --static --dry-run",
        "fit stem_same.onnx --shape 1x3x200x200 --mode edge --in-place",
    ],
)
def test_no_flag_breaks_across_lines(cli, show, line):
    cli(f"{line} --html page.html")
    page = show(width=390)
    for row in page.locator(".site").all():
        row.click()
    for width in range(300, 420, 7):
        page.evaluate(f"document.body.style.width = '{width}px'")
        assert page.evaluate(BROKEN_FLAGS) == 1, width


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_the_legend_has_every_style_of_the_plane(show, op):
    page = show(padtool.inspect, single(op, [1, 1, 6, 6], {"w": weights(3, 3)}, pads=[1, 1, 1, 1]))
    page.click(".site")
    drawn, explained = (
        {path.get_attribute("class") for path in page.locator(f".detail {part} path").all()}
        for part in (".plane", ".legend")
    )
    assert {"first window", "last window"} <= drawn - {"gap", "cross"} <= explained
    assert page.inner_text(".legend").count("frame") == 2
