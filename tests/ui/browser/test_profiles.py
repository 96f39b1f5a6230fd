"""Tests the flame graph and the table of functions in a browser, on the dashboard and in both kinds of file."""

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from perfboard.cli.main import app
from perfboard.ui import urls
from tests.made import sha
from tests.report.profiles import fill_shop
from tests.ui.browser.support import fits

pytestmark = pytest.mark.browser


@pytest.fixture(params=["dashboard", "site", "comparison"])
def address(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fill_shop(tmp_path / "db")
    if request.param == "dashboard":
        return request.getfixturevalue("serve")(request.getfixturevalue("store")) + urls.why(sha(19), sha(20), 1)
    if request.param == "site":
        CliRunner().invoke(app, ["publish", "site", "--db", "db"])
        return next((tmp_path / "site" / "why").iterdir()).as_uri()
    CliRunner().invoke(app, ["compare", sha(19), sha(20), "--format", "html", "-o", "one.html", "--db", "db"])
    return (tmp_path / "one.html").as_uri()


def test_the_graph_zooms_and_searches_by_keyboard_and_the_table_sorts(page, address):
    page.goto(address)
    graph = page.locator("flame-graph")
    expect(graph.locator("button.blamed")).to_have_text("▲ total +3 ms")
    expect(page.locator(".hunk tr:has(.guilty)")).to_contain_text("load_prices()[item]")

    def percent_wide():
        return graph.locator("button[title^=load_prices]").evaluate("bar => Math.round(parseFloat(bar.style.width))")

    assert percent_wide() == 80
    graph.get_by_role("button", name="Widths from before").click()
    assert percent_wide() == 50
    graph.locator(".bars [tabindex='0']").focus()
    for key in "ArrowDown", "ArrowDown", "ArrowDown", "Enter":
        page.keyboard.press(key)
    assert percent_wide() == 100
    expect(graph.locator(".pointed")).to_have_text("load_prices · shop/prices.py:5 · 1 ms → 4 ms · +3 ms")
    page.keyboard.press("Escape")
    assert percent_wide() == 50
    graph.get_by_role("searchbox").fill("LOAD")
    expect(graph.locator(".match")).to_have_count(2)
    expect(graph.get_by_role("status")).to_contain_text("50.0% matches")
    page.keyboard.press("Enter")
    assert percent_wide() == 100

    names = page.locator(".functions tbody tr:visible td:first-child")
    expect(names).to_contain_text(["total", "loads", "load_prices", "checkout"])
    page.get_by_role("button", name="Total after").click()
    expect(names).to_contain_text(["loads", "load_prices", "total", "checkout"])
    page.set_viewport_size({"width": 400, "height": 800})
    fits(page)
