"""Opens a page in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@contextmanager
def opened(path):
    """The page, which may neither raise an error nor ask for another file."""
    api = pytest.importorskip("playwright.sync_api", reason="the dev extra is not installed")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=_FLAGS).new_page()
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert (errors, requests) == ([], [path.as_uri()])
