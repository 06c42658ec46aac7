"""Headless Chromium with no network, for the tests and timings of the report."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
_NO_NETWORK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        options = [*_QUIET, _NO_NETWORK]
        yield playwright.chromium.launch(executable_path=find_chromium(), args=options)


def watched_page(browser: Browser, troubles: list[str], **options: Any) -> Page:
    """Whatever goes wrong on it, a dialog included, is added to `troubles`."""
    page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}, **options})
    page.on("console", lambda said: troubles.append(said.text) if said.type == "error" else None)
    page.on("pageerror", lambda error: troubles.append(str(error)))
    page.on("dialog", lambda dialog: troubles.append(f"dialog: {dialog.message}"))
    page.on("request", lambda r: troubles.append(r.url) if r.url.startswith("https:") else None)
    return page
