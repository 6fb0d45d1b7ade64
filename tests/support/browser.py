"""The system's Chromium and Firefox, headless, for the pages' tests and the README's picture."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

BROWSERS = {
    "chromium": shutil.which("chromium"),
    "firefox": shutil.which("firefox-esr") or shutil.which("firefox"),
}


@contextmanager
def launched(name):
    with sync_playwright() as driver:
        if name == "firefox":
            # Playwright loses track of a page that Back takes from Firefox's memory.
            prefs = {"browser.sessionhistory.max_total_viewers": 0}
            # This channel drives an ordinary Firefox, not the one that Playwright builds.
            browser = driver.firefox.launch(
                channel="moz-firefox", executable_path=BROWSERS[name], firefox_user_prefs=prefs
            )
        else:
            flags = ["--disable-gpu", "--disable-quic"]
            browser = driver.chromium.launch(executable_path=BROWSERS[name], args=flags)
        yield browser
        browser.close()
