"""Makes the README's picture: PYTHONPATH=tests python docs/picture.py. Needs chromium on PATH."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import onnx
from support.browser import launched

import padtool

DOCS = Path(__file__).resolve().parent


def port(source: str, target: str) -> None:
    """The usual mistake: SAME taken for half the kernel on every side."""
    model = onnx.load(source)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "auto_pad":
                half = 0 if node.name.startswith("pointwise") else 1
                attribute.CopyFrom(onnx.helper.make_attribute("pads", [half] * 4))
    onnx.save(model, target)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), launched("chromium") as browser:
        shutil.copy(DOCS.parent / "models" / "stem_same.onnx", folder)
        port("stem_same.onnx", "ported.onnx")
        padtool.verify("stem_same.onnx", "ported.onnx", html="page.html")
        page = browser.new_page(viewport={"width": 1200, "height": 1600})
        page.goto(Path("page.html").resolve().as_uri())
        page.click(".site")
        legend = page.locator(".explanation").bounding_box()
        assert legend
        clip = {"x": 0, "y": 0, "width": 1200, "height": legend["y"] + legend["height"] + 6}
        page.screenshot(path=DOCS / "picture.png", clip=clip)


if __name__ == "__main__":
    main()
