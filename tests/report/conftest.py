import os

import pytest
from support.browser import BROWSERS, launched


@pytest.fixture(scope="module", params=BROWSERS)
def tab(request):
    """The tests of a file share it, since Firefox is slow to open one."""
    if not BROWSERS[request.param] and not os.environ.get("CI"):
        pytest.skip(f"{request.param} is not on PATH")
    with launched(request.param) as browser:
        yield browser.new_page(offline=True)


@pytest.fixture
def show(tab, tmp_path):
    """Opens page.html, after calling a function with it. No error or request may follow."""
    problems, path = [], tmp_path / "page.html"
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: problems.append(message.text),
        "request": lambda r: r.url.endswith(".html") or problems.append(r.url),
    }

    def show(function=None, *arguments, width=1280, **keywords):
        if function:
            function(*arguments, html=path, **keywords)
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(path.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert problems == []
