"""Small models for the pages' tests, and ways to read a page."""

import html
import re
from pathlib import Path

from support.onnx_models import model, node, weights


def names(page):
    return page.locator(".site:visible .name").all_inner_texts()


def opened(page, name):
    page.locator(".site", has=page.get_by_text(name, exact=True)).click()
    return page.locator(".detail")


def cells(part, style):
    """The number of cells that the strips in this part of the page draw in a style."""
    paths = part.locator(f'.strip path[class="{style}"]').all()
    return sum(path.get_attribute("d").count("M") for path in paths)


def next_lines(path="page.html"):
    """The commands under "What to do next", for tests that need no browser."""
    found = re.findall("<pre><code>(.*?)</code>", Path(path).read_text())
    return [html.unescape(line).removeprefix("padtool ") for line in found]


def chain(labels, size=8):
    tensors = ["x", *(f"t{at}" for at in range(len(labels) - 1)), "y"]
    nodes = [
        node("Conv", [source, "w"], [target], label, auto_pad="SAME_UPPER")
        for label, source, target in zip(labels, tensors, tensors[1:], strict=False)
    ]
    return model(nodes, [1, 1, size, size], {"w": weights(2, 2)})


def single(op, shape, stored=None, **attributes):
    return model([node(op, ["x", *(stored or {})], ["y"], "it", **attributes)], shape, stored)
