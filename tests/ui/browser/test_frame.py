"""The frame around the pages: themes, titles, history and the keyboard."""

import pytest
from playwright.sync_api import expect

from tests.made import exact, result, run
from tests.ui.browser.support import AWKWARD, fits, settled

pytestmark = pytest.mark.browser
LIGHT, DARK = "rgb(246, 247, 249)", "rgb(13, 15, 20)"


@pytest.fixture
def site(store, serve):
    for number, count in enumerate([1, 1, 3]):
        store.add(run(number, result(exact(count), name=AWKWARD)))
    return serve(store)


def test_the_theme_follows_the_system_until_it_is_chosen(site, page):
    page.goto(f"{site}/nowhere")
    body, switch = page.locator("body"), page.get_by_role("button", name="light and dark")
    expect(body).to_have_css("background-color", LIGHT)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", DARK)
    switch.click()
    expect(body).to_have_css("background-color", LIGHT)
    expect(page.locator("html")).to_have_attribute("data-mantine-color-scheme", "light")

    # The choice holds from the moment that there is a body to paint.
    page.add_init_script("""new MutationObserver((_, observer) => {
        if (document.body) { window.firstTheme = document.documentElement.dataset.theme; observer.disconnect(); }
    }).observe(document, {childList: true, subtree: true})""")
    page.reload()
    assert page.evaluate("firstTheme") == "light"
    switch.click()
    expect(body).to_have_css("background-color", DARK)
    page.emulate_media(color_scheme="light")
    expect(body).to_have_css("background-color", LIGHT)


def test_links_and_the_back_button_need_no_reload(site, page):
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto(f"{site}/compare")
    settled(page, "Compare")
    page.evaluate("window.sameDocument = true")
    page.get_by_role("link", name=AWKWARD).first.click()
    settled(page, AWKWARD)
    fits(page)
    expect(page).to_have_title(f"{AWKWARD} · perfboard")
    page.go_back()
    settled(page, "Compare")
    expect(page.locator("#tabs [aria-current]")).to_have_text("Compare")
    assert page.evaluate("window.sameDocument")
