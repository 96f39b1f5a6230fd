"""What only a browser shows of Compare, Benchmark and Explorer: typing, clicking, dragging and going back."""

import re

import pytest
from playwright.sync_api import expect

from perfboard.ui import urls
from tests.made import exact, result, run, sha, timed
from tests.ui.browser.support import AWKWARD, fits, settled

pytestmark = pytest.mark.browser


@pytest.fixture
def site(store, serve):
    for number in range(10):
        awkward = result(timed(1e-3 + number * 1e-6), exact(1 + (number > 5)), name=AWKWARD)
        store.add(run(number, awkward, result(exact(3), name="plain")))
    return serve(store)


def names(page):
    return page.locator(".ag-row [col-id=benchmark] a")


def test_filter_to_nothing_then_clear(page, site):
    page.goto(f"{site}/series")
    search = page.get_by_label("Search")
    search.fill("nothing like it")
    expect(page.get_by_text("Nothing matches. Clear")).to_be_visible()
    expect(search).to_be_focused()
    search.fill("")
    expect(names(page)).to_have_count(3)
    search.fill(AWKWARD)
    page.get_by_label("Metric", exact=True).first.click()
    page.get_by_role("option", name="time").click()
    expect(names(page)).to_have_text([AWKWARD])
    page.locator(".ag-row [col-id=benchmark]").press("Enter")
    settled(page, AWKWARD)
    page.go_back()
    expect(search).to_have_value(AWKWARD)
    expect(names(page)).to_have_text([AWKWARD])
    expect(page.locator(".sparkline")).to_have_count(1)


def test_a_search_is_kept_when_a_row_is_opened_before_the_typing_pauses(page, site):
    page.goto(f"{site}/series")
    expect(names(page)).to_have_count(3)
    page.get_by_role("link", name="plain").evaluate(
        "link => addEventListener('input', () => link.click(), {once: true})"
    )
    page.get_by_label("Search").fill("plain")
    settled(page, "plain")
    assert "q=" not in page.url
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("plain")
    expect(names(page)).to_have_text(["plain"])


def test_a_click_gives_a_commit_and_a_range_a_comparison(page, site):
    page.goto(site + urls.history(1))
    settled(page, AWKWARD)

    def point(number):
        box = page.locator("#history-chart .trace:has(.js-line) .point").nth(number).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    page.mouse.move(*point(3))
    expect(page.locator(".hovertext")).to_contain_text("commit 3")
    page.mouse.click(*point(3))
    expect(page.locator(".chosen-commit h2")).to_contain_text("commit 3")
    expect(page.locator(".chosen-commit")).to_contain_text("1.003 ms")
    settled(page, AWKWARD)
    (left, y), (right, _) = point(4), point(7)
    page.mouse.move(left - 10, y)
    page.mouse.down()
    page.mouse.move(right + 10, y, steps=4)
    page.mouse.up()
    expect(page.locator(".heading")).to_contain_text(f"From {sha(4)[:8]} to {sha(7)[:8]}")
    page.go_back()
    expect(page.locator(".chosen-commit h2")).to_contain_text("commit 3")
    settled(page, AWKWARD)
    start = page.get_by_label("From", exact=True).first
    start.click()
    start.fill(sha(2))
    expect(page.get_by_role("option")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(start).to_have_value(re.compile("commit 2"))
    page.get_by_role("button", name="Compare this range").press("Enter")
    expect(page.locator(".heading")).to_contain_text(f"From {sha(2)[:8]} to {sha(9)[:8]}")


def test_sort_choose_and_export(page, site):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto(site + urls.compare(sha(0), "main", sort="benchmark"))
    expect(names(page)).to_have_text([AWKWARD, "plain"])
    fits(page)
    page.get_by_role("columnheader", name="Benchmark").click()
    expect(names(page)).to_have_text(["plain", AWKWARD])
    page.get_by_role("button", name="Copy as Markdown").click()
    expect(page.locator(".copies[data-done]")).to_be_visible()
    assert f"**worse** | `{AWKWARD}` | `dispatches` | 1 | 2 |" in page.evaluate("navigator.clipboard.readText()")
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    assert download.value.path().read_text("utf-8").splitlines()[1].startswith("plain,dispatches,same,")
    page.get_by_label("Base", exact=True).first.click()
    page.get_by_role("option", name="commit 8").click()
    expect(page).to_have_url(re.compile(f"base={sha(8)[:12]}&head=main&sort=-benchmark"))
    expect(page.locator(".ag-row [col-id=verdict]").last).to_contain_text("= same")
    page.go_back()
    expect(page.locator(".ag-row [col-id=verdict]").last).to_contain_text("✗ worse")
    expect(page.get_by_label("Base", exact=True).first).to_have_value(re.compile(sha(0)[:8]))
    expect(names(page)).to_have_text(["plain", AWKWARD])
    page.get_by_label("Search").fill("plain")
    expect(names(page)).to_have_text(["plain"])
    page.get_by_role("link", name="Swap").click()
    expect(page.get_by_label("Search")).to_have_value("")
    page.wait_for_timeout(500)  # for the last page's rows to come back, if they would
    expect(names(page)).to_have_text([AWKWARD, "plain"])
    expect(page.get_by_role("columnheader", name="Benchmark")).to_have_attribute("aria-sort", "none")
