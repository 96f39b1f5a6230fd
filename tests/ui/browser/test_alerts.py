"""From the overview to an alert, its cause and its triage; and the runs."""

import re

import pytest
from playwright.sync_api import expect

from perfboard.results import Status
from perfboard.ui import urls
from tests.compiler.support import needs_triton
from tests.made import commit, exact, git, result, run, sha, timed
from tests.ui.browser.support import AWKWARD, fits, settled

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=alert(1)> <b>" + "long" * 25


@pytest.fixture
def site(store, serve, tmp_path):
    """Commit 2 costs a dispatch, and commit 3 breaks a benchmark and brings a new package."""
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "p"')
    git(tmp_path, "init")
    git(tmp_path, "remote", "add", "origin", "https://me:secret@example.org/a/b.git")
    broken = result(name="b.py::test", status=Status.FAILED, reason=MARKUP, artifacts={"log": f"printed {MARKUP}"})
    for number, count in enumerate([1, 1, 2, 2]):
        measured = result(exact(count), timed(2e-6), name=AWKWARD, artifacts={"plan": f"{MARKUP} {count}"})
        other = broken if number == 3 else result(exact(1), name="b.py::test")
        packages = {"torch": "2.1" if number == 3 else "2.0"}
        store.add(run(commit(number, subject=f"{MARKUP} {number}"), measured, other, packages=packages))
    return serve(store)


@needs_triton
def test_from_the_overview_to_why_and_triage_on_the_demo(demo_site, page):
    subject, reason = "Smooth with the previous sample", "offset 3 is not a multiple of 2"
    page.goto(demo_site)
    settled(page, "Overview")
    expect(page.locator(".alerts li", has_text=subject)).to_contain_text("vector_factor 4 → 1")
    page.get_by_role("link", name=subject).click()
    settled(page, subject)
    expect(page.locator(".explanation").first).to_contain_text(reason)
    page.get_by_role("link", name="See why").first.click()
    expect(page).to_have_url(re.compile(r"/why\?base=\w+&head=\w+&series=\d+"))
    settled(page, "test_smooth")
    expect(page.locator("main")).to_contain_text(reason)

    page.go_back()
    page.get_by_label("Note").fill(MARKUP)
    page.get_by_label("Link").fill("javascript:alert(1)")
    page.get_by_role("button", name="Accept").click()
    expect(page.locator("#triage-outcome")).to_contain_text("Not saved: the link must be an http")
    expect(page.get_by_label("Note")).to_have_value(MARKUP)
    page.get_by_label("Link").fill("https://example.org/7")
    page.get_by_role("button", name="Accept").click()
    expect(page.locator("#alert-state")).to_have_text("= accepted")
    expect(page.locator("#triage-history li")).to_contain_text([MARKUP])
    expect(page.locator("#triage-history a")).to_have_attribute("href", "https://example.org/7")

    page.go_back()
    page.get_by_role("link", name=re.compile(r"^Closed \d")).click()
    expect(page.locator(".choices [aria-current]").first).to_contain_text("Closed")
    expect(page.locator(".alerts li", has_text=subject)).to_contain_text("= accepted")


def test_a_decision_is_about_the_alert_on_the_page_and_is_made_once(site, page, store):
    page.goto(site + urls.alert(1))
    page.get_by_role("button", name="Accept").click()
    expect(page.locator("#alert-state")).to_have_text("= accepted")
    page.evaluate("address => perfboard.go(address)", urls.alert(2))
    expect(page.locator("#alert-state")).to_contain_text("open")
    page.wait_for_timeout(500)  # for the last page's decision to be sent again, if it would
    page.get_by_role("button", name="False alarm").click()
    expect(page.locator("#alert-state")).to_contain_text("false alarm")
    decisions = {alert.id: [entry.state for entry in alert.triage] for alert in store.alerts("p").alerts()}
    assert decisions == {1: ["accepted"], 2: ["false-alarm"]}


def test_a_decision_is_refused_if_the_alert_has_grown_since_the_page_was_drawn(site, page, store):
    page.goto(site + urls.alert(1))
    expect(page.locator("#alert-state")).to_contain_text("open")
    alert = store.alerts("p").alerts()[0]
    for end, value in (alert.since, 1), (alert.commit, 100):
        store.add(run(store.commits("p")[end], result(exact(value), name="late")))
    page.get_by_role("button", name="Accept").click()
    expect(page.locator("#triage-outcome")).to_contain_text("Not saved: alert 1 has changed")
    assert store.alerts("p").alerts()[0].triage == ()


def test_an_alert_is_reached_and_triaged_by_keyboard(site, page):
    def tab_to(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("(document.activeElement.labels?.[0] ?? document.activeElement).textContent") == name:
                return
        pytest.fail(f"the Tab key does not reach {name}")

    page.goto(site)
    settled(page, "Overview")
    tab_to("Skip to the content")
    page.keyboard.press("Enter")
    tab_to(f"{MARKUP} 2")
    page.keyboard.press("Enter")
    settled(page, f"{MARKUP} 2")
    expect(page.locator("main")).to_be_focused()
    forge = page.get_by_role("link", name="View the commit")
    expect(forge).to_have_attribute("href", f"https://example.org/a/b/commit/{sha(2)}")
    tab_to("Note")
    page.keyboard.type("on it")
    tab_to("Acknowledge")
    page.keyboard.press("Enter")
    expect(page.locator("#alert-state")).to_have_text("! acknowledged")
    page.reload()
    expect(page.locator("#triage-history")).to_contain_text("on it")


def test_from_the_heat_map_to_a_failures_log_on_a_narrow_dark_screen(site, page):
    page.set_viewport_size({"width": 400, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(site)
    settled(page, "Overview")
    fits(page)
    expect(page.locator(".heat .xtick text").first).to_have_css("fill", "rgb(155, 163, 180)")
    marks = page.locator(".heat .heatmap-label text", has_text="✗")
    marks.last.hover(force=True)
    expect(page.locator(".heat .hovertext")).to_contain_text(MARKUP[:40])
    marks.last.click(force=True)
    settled(page, f"{MARKUP} 3")
    fits(page)
    page.get_by_role("link", name="Log").click()
    settled(page, "Run of")
    expect(page.locator(".log")).to_have_text(f"printed {MARKUP}")
    expect(page.locator(".table td")).to_have_text(["torch", "2.0", "2.1"])
    fits(page)
    page.locator("#tabs").get_by_role("link", name="Runs").click()
    expect(page.locator(".runs tbody tr")).to_have_count(4)
    fits(page)
    page.get_by_role("link", name="With failures").click()
    expect(page.locator(".runs tbody tr")).to_contain_text(["1 failed"])
    expect(page.locator(".runs tbody tr")).to_have_count(1)
