"""Notifiers, against a server of the test's own."""

import dataclasses

import pytest

from perfboard.plugins.notifiers import delivery, slack
from tests.analysis.support import at, counts, noisy, timings
from tests.made import commit, commit_files, exact, result, run

SECRET = "/T0/s3cret"


def told(messages):
    return [[alert["id"] for alert in message["alerts"]] for message in messages]


def test_each_destination_hears_once_and_a_failure_is_retried_by_the_next_runner(job, listener, monkeypatch, tmp_path):
    monkeypatch.setenv("PERFBOARD_SLACK_URL", f"{listener.url}{SECRET}\n")
    monkeypatch.setenv("PERFBOARD_WEBHOOK_URL_TEAM", listener.url.replace("//", "//me:s3cret@") + "/hook")
    monkeypatch.setenv("PERFBOARD_WEBHOOK_URL", "")
    listener.answers = [503]
    first = job().add(*counts(1, None, None, 2)).sync("--notify")
    assert "PERFBOARD_SLACK_URL was not told of 1 alert: the answer was HTTP 503" in first.outcome.stderr
    assert (listener.at(SECRET), told(listener.at("/hook"))) == ([], [[1]])
    assert listener.taken[0][2]["Authorization"] == "Basic bWU6czNjcmV0"
    job().sync("--notify")
    job().sync().add(*counts(2, start=1)).sync("--notify")  # which moves the culprit
    first.sync("--notify")
    ((message,), hooked) = listener.at(SECRET), listener.at("/hook")
    assert (message["text"].splitlines()[1], told(hooked)) == ("• bench: dispatches 1 → 2, +100%", [[1]])
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []


def test_an_alert_that_opens_again_is_announced_once_more(job, listener, monkeypatch):
    monkeypatch.setenv("PERFBOARD_WEBHOOK_URL", listener.url)
    laptop = job().add(*counts(1, 2)).sync("--notify")
    laptop("alerts", 1, "--set=accepted")
    laptop.sync("--notify")
    job().sync().add(*counts(3, start=1, name="other"), *counts(1, name="other")).sync("--notify")
    job().sync("--notify")
    laptop.sync("--notify")
    assert told(listener.at("/")) == [[1], [1]]


def test_a_run_notifies_when_it_ends_unless_it_is_a_shard(job, listener, monkeypatch):
    monkeypatch.setenv("PERFBOARD_WEBHOOK_URL", listener.url)
    nightly = job('commands = [{ name = "broken", run = "false" }]')
    commit_files(nightly.folder, "first", a_txt="1")
    nightly("run", "--shard=1/1", status=3)
    assert listener.taken == []
    nightly("run", status=3)
    assert "broken: fails (the command stopped with status 1)" in listener.at("/")[0]["summary"]


def test_only_what_is_open_and_confirmed_is_sent(job, listener, monkeypatch):
    monkeypatch.setenv("PERFBOARD_WEBHOOK_URL", listener.url)
    trailed = run(dataclasses.replace(commit(1), accepts=("bench",)), result(exact(2)))
    times = timings(noisy([1] * 20 + [2] * 6))
    nightly = job().add(trailed, *counts(1, None, 3, 4, 3), *times[:21])
    nightly("alerts", 2, "--set=acknowledged")
    assert [state for _, (_, state) in sorted(nightly.alerts().items())] == [
        "accepted",
        "acknowledged",
        "fixed",
        "open",
    ]
    nightly.sync("--notify")
    assert listener.taken == []
    nightly.add(*times[21:]).sync("--notify")
    assert told(listener.at("/")) == [[4]]


def test_a_long_history_does_not_flood_and_a_refused_message_holds_up_no_other(job, listener, monkeypatch):
    monkeypatch.setenv("PERFBOARD_WEBHOOK_URL", listener.url)
    listener.answers = [429, 200, 400]
    nightly = job().add(*counts(*range(1, 22))).sync("--notify")
    assert list(map(len, told(listener.at("/")))) == [1, 1, 1, 1, 15]
    nightly.sync("--notify").sync("--notify")
    assert sorted(number for numbers in told(listener.at("/")) for number in numbers) == list(range(1, 21))


def test_names_stay_text_in_slack_and_the_message_fits(job, listener, monkeypatch):
    monkeypatch.setenv("PERFBOARD_SLACK_URL", listener.url)
    names = [f"test[{number}{'&' * 500}]" for number in range(30)]
    shouting = commit(1, subject="<!channel> see <http://example.org|this>\x1b")
    before, after = ([result(exact(value), name=name) for name in names] for value in (1, 2))
    job().add(at(0, *before), run(shouting, *after)).sync("--notify")
    (message,) = listener.at("/")
    assert "&lt;!channel&gt; see &lt;http://example.org|this&gt;\\x1b" in message["text"]
    assert message["text"].endswith("\n…\n`perfboard alerts 1` shows why.")
    assert (message["mrkdwn"], len(message["text"]) <= slack.MAX_TEXT) == (False, True)


@pytest.mark.parametrize(
    ("address", "answer", "problem"),
    [
        ("{}" + SECRET, 302, "the answer was HTTP 302"),
        ("{}" + SECRET, None, "there was no answer in 0.2 s"),
        ("{}" + SECRET + " x", 200, "it is not an http or https address"),
        ("file://" + SECRET, 200, "it is not an http or https address"),
    ],
)
def test_a_failure_says_why_and_not_where(job, listener, monkeypatch, address, answer, problem):
    monkeypatch.setenv("PERFBOARD_WEBHOOK_URL", address.format(listener.url))
    monkeypatch.setattr(delivery, "TIMEOUT", 0.2 if answer is None else 10)
    listener.answers = [answer]
    nightly = job().add(*counts(1, 2)).sync("--notify")
    failure = {"destination": "PERFBOARD_WEBHOOK_URL", "sent": 0, "failed": 1, "problem": problem}
    assert (nightly.tally["notified"], "s3cret" in nightly.outcome.output) == ([failure], False)
