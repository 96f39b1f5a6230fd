"""Plugins' detectors, notifiers and pages, and machine facts among an alert's suspects."""

import pytest

from perfboard.plugins.projects import detectors_for
from perfboard.store import ResultStore
from tests.analysis.support import NUMBERS, at, counts, noisy, timings
from tests.cli.histories import as_json
from tests.made import exact, result
from tests.ui.support import Page, dashboard

DETECTOR = """
from perfboard.detect import ChangePoint
def ceiling(values, least_change):
    print("which must not end up in the JSON")
    return [ChangePoint(int(index), 1, 9) for index in (values > 1.005).nonzero()[0][:1]]
"""


@pytest.fixture
def store(tmp_path):
    with ResultStore(tmp_path / ".perfboard" / "results.db") as store:
        yield store


@pytest.fixture
def settle(tmp_path):
    return lambda text: (tmp_path / "pyproject.toml").write_text(f'[tool.perfboard]\nproject = "p"\n{text}')


def fill(store, runs):
    for one in runs:
        store.add(one)


def culprits(perfboard, status):
    return [NUMBERS[alert["commit"]["sha"]] for alert in as_json(perfboard, "alerts", status=status)["alerts"]]


def test_settings_choose_a_detector_for_all_series_or_some(perfboard, site, store, settle):
    fill(store, timings(noisy([1, 1, 1.2])))
    settle("")
    assert culprits(perfboard, 0) == []
    settle('detector = "threshold"')
    assert culprits(perfboard, 1) == [2]
    settle('detector = "threshold"\nthresholds = [{ benchmark = "b0", detector = "statistical" }]')
    assert culprits(perfboard, 0) == []
    settle('detector = "treshold"')
    assert "there is no detector treshold; there are statistical" in perfboard("alerts", status=2).stderr


def test_a_plugins_detector_sees_what_the_screen_lets_pass(perfboard, install, store, settle, tmp_path, monkeypatch):
    install("mine", DETECTOR, detectors="[Offer('ceiling', ceiling)]")
    settle('detector = "ceiling"')
    values = noisy([1] * 21, noise=0.005)
    values[0, -1] = 1.0051
    *earlier, last = timings(values)
    fill(store, earlier)
    assert culprits(perfboard, 0) == []
    store.add(last)
    assert culprits(perfboard, 1) == [20]
    (tmp_path / "pyproject.toml").unlink()  # the store remembers the settings
    store.add(at(21, *last.results))
    assert "1 open" in Page(dashboard(store, detectors=detectors_for), "/").text


@pytest.mark.parametrize("answer", ["sys.exit()", "[7]", "[ChangePoint(99, 1, 2)]", "[ChangePoint(1, 1, 1e999)]"])
def test_the_default_stands_in_for_a_broken_detector(perfboard, install, store, settle, answer):
    install("mine", DETECTOR, detectors=f"[Offer('odd', lambda values, least_change: {answer})]")
    settle('detector = "odd"')
    fill(store, timings(noisy([1] * 10 + [2] * 6)))
    assert perfboard("alerts", status=1).stderr.count("plugin mine") == 1
    assert culprits(perfboard, 1) == [10]


NOTIFIERS = """
class Diary:
    def message(notification): return f"{notification.project} {notification.alerts[0]['id']}\\n"
    def send(url, message):
        with open(url, "a") as file: file.write(message)
"""


def test_a_plugins_notifier_tells_once_and_its_errors_keep_the_address_secret(
    perfboard, install, store, settle, tmp_path, monkeypatch
):
    install("mine", NOTIFIERS, notifiers="[Offer('team-diary', Diary)]")
    settle('sync = { folder = "history" }')
    fill(store, counts(1, 2))
    monkeypatch.setenv("PERFBOARD_TEAM_DIARY_URL", "s3cret/absent")
    monkeypatch.setenv("PERFBOARD_TEAM_DIARY_URL_TWO", "diary")
    said = perfboard("sync", "--notify", "--init").output + perfboard("sync", "--notify").output
    assert (tmp_path / "diary").read_text() == "p 1\n"
    assert said.count("PERFBOARD_TEAM_DIARY_URL was not told of 1 alert: plugin mine is broken") == 2
    assert "s3cret" not in said


@pytest.mark.parametrize("body", ["sys.exit()", "{'a': 1}", "html.P(object())"])
def test_a_broken_page_shows_a_notice_and_the_others_work(install, store, capsys, body):
    source = f"""
        from dash import html
        class Good:
            def layout(snapshot, query): return html.P(f"{{query['a']}} {{len(snapshot.runs())}}")
            def register(app, current): app.server.route("/extra")(lambda: current().alerts()["state"][0])
        class Bad:
            def layout(snapshot, query): return {body}
            def register(app, current): 1 / 0
    """
    install("mine", source, pages="[Offer('bad', Bad), Offer('good', Good)]")
    fill(store, counts(1, 2))
    app = dashboard(store)
    assert "Plugin mine is broken" in Page(app, "/bad").text
    assert "b 2" in Page(app, "/good?a=b").text
    assert "1 open" in Page(app, "/").text
    assert app.server.test_client().get("/extra").text == "open"
    assert capsys.readouterr().err.count("plugin mine") == 1


def test_a_fact_that_changed_with_an_alert_is_a_suspect(perfboard, store, settle):
    settle("")
    first = at(0, result(exact(1)), facts={"governor": "performance", "kernel": "6", "gone": "x"})
    second = at(1, result(exact(2)), facts={"governor": "powersave", "kernel": "6", "new": "y"})
    fill(store, [first, second])
    assert (
        "set-up changed at the same point: governor performance → powersave." in perfboard("alerts", 1, status=1).stdout
    )
    page = Page(dashboard(store), f"/run?id={second.id}")
    assert [cell["children"] for cell in page.all("Td")] == ["governor", "performance", "powersave"]
    assert "kernel: 6" in page.text
