"""The Why page, the comparison's file and the static site, in a browser."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from perfboard.cli.main import app
from perfboard.ui import urls
from tests.made import sha
from tests.ui.browser.support import fits, settled
from tests.ui.files import NAME, SUBJECT, fill

pytestmark = pytest.mark.browser


@pytest.fixture
def perfboard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fill(tmp_path / "db")
    return lambda *arguments: CliRunner().invoke(app, [*arguments, "--db", "db"], catch_exceptions=False)


def test_a_listing_and_its_folds_are_in_the_address(page, serve, store, tmp_path):
    fill(tmp_path / "db")
    page.goto(serve(store) + urls.why(sha(1), sha(2), 1))
    settled(page, NAME)
    expect(page.locator("svg.graph .box")).to_have_count(3)
    page.get_by_role("link", name="triton").press("Enter")
    page.get_by_role("link", name="Show 18 unchanged lines").click()
    expect(page.locator(".sides")).to_contain_text("secret_kernel")
    page.reload()
    expect(page.locator(".sides")).to_contain_text("secret_kernel")
    page.go_back()
    expect(page.locator(".sides")).not_to_contain_text("secret_kernel")
    expect(page.locator(".sides mark")).to_have_text(["0", "3"])
    page.set_viewport_size({"width": 400, "height": 800})
    fits(page)


def test_a_comparisons_file_sorts_and_searches(page, perfboard, tmp_path):
    perfboard("compare", sha(1), sha(2), "--format", "html", "-o", "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    names = page.locator(".searchable tbody tr:visible td:first-child")
    expect(names).to_have_text([NAME, "b.py::Case", "b.py::case"])
    page.get_by_role("button", name="Dispatches").click()
    expect(names).to_have_text(["b.py::Case", "b.py::case", NAME])
    page.get_by_role("searchbox").fill("WORSE 50%")
    page.reload()
    expect(names).to_have_text([NAME])
    page.get_by_role("searchbox").fill("nothing like it")
    expect(page.get_by_role("status")).to_contain_text("Nothing matches")
    page.set_viewport_size({"width": 400, "height": 800})
    fits(page)


def test_a_site_works_under_a_prefix_and_from_the_disk(page, perfboard, tmp_path):
    perfboard("publish", "pages/project")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/pages/project/")
            settled(page, "Overview")
            page.locator(".alerts a.title").click()
            settled(page, SUBJECT)
            page.get_by_role("link", name="See why").click()
            expect(page.locator("svg.graph .box")).to_have_count(3)
            # While the server is up, since the last page may still be asking it for its icon.
            page.goto((tmp_path / "pages/project/benchmarks.html").as_uri())
        finally:
            server.shutdown()
    page.get_by_role("link", name=NAME).click()
    settled(page, NAME)
    expect(page.locator(".js-plotly-plot")).to_have_count(3)
    page.set_viewport_size({"width": 400, "height": 800})
    fits(page)
