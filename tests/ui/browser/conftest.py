"""The system's Chromium, a page that fails its test on any error, and servers for it to visit."""

import contextlib
import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from perfboard.cli import demo
from perfboard.store import ResultStore
from tests.server.support import serving

BROWSERS = "chromium", "chromium-browser", "google-chrome", "google-chrome-stable"
FLAGS = "--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"
PATIENCE = 60_000  # milliseconds; only a failing test waits this long


@pytest.fixture(scope="package")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        stop = pytest.fail if os.environ.get("PERFBOARD_REQUIRE_BROWSER") else pytest.skip
        stop("Chromium is not on the PATH; install it to run them")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Its test fails on a console error, an exception, a dialog, or a request to a host other than the page's."""
    problems = []

    def on_request(request):
        url = urlsplit(request.url)
        home = urlsplit(request.url if request.is_navigation_request() else page.url)
        if url.scheme in ("http", "https") and (url.hostname != "127.0.0.1" or url.netloc != home.netloc):
            problems.append(f"request to {request.url}")

    def on_dialog(dialog):
        problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    with browser.new_context(viewport={"width": 1280, "height": 900}, color_scheme="light") as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and problems.append(f"console: {message.text}"))
        page.on("pageerror", lambda error: problems.append(f"exception: {error}"))
        page.on("request", on_request)
        page.on("dialog", on_dialog)
        yield page
    assert problems == []


@pytest.fixture
def serve(tmp_path):
    """serve(store) starts the dashboard and gives its address, without the last slash."""
    with contextlib.ExitStack() as stack:
        yield lambda store, project="p": stack.enter_context(serving(store, tmp_path, project)).removesuffix("/")


@pytest.fixture
def store(tmp_path):
    with ResultStore(tmp_path / "db") as store:
        yield store


@pytest.fixture
def demo_site(browser, demo_folder, tmp_path, serve):
    """The address of a dashboard on a copy of the demo's store."""
    shutil.copytree(demo_folder / ".perfboard", tmp_path / "copy", ignore=shutil.ignore_patterns("demo"))
    with ResultStore(tmp_path / "copy" / "results.db") as store:
        yield serve(store, demo.PROJECT)
