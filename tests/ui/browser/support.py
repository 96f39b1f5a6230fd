"""What tests of several pages ask of the browser."""

from playwright.sync_api import expect

AWKWARD = "a.py::test[<b>x</b> & 50% + / é#?=]"


def settled(page, heading):
    """Waits until the page with this heading has drawn its figures."""
    expect(page.locator("main h1")).to_contain_text(heading)
    expect(page.locator(".chart:not(:has(.main-svg)), [data-dash-is-loading=true]")).to_have_count(0)


def fits(page):
    """Waits until the page needs no sideways scrolling; figures follow a new width a moment later."""
    page.wait_for_function("() => document.documentElement.scrollWidth <= document.documentElement.clientWidth")
