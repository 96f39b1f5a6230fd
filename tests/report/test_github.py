"""The job summary, annotations and the comment, against a local stand-in for GitHub."""

import json
import os
from pathlib import Path

import pytest

from perfboard.analysis.compare.model import BenchmarkEvent, EventKind
from perfboard.errors import PerfboardError
from perfboard.report.check_file import check_document, read_check
from perfboard.report.delivery import deliver
from tests.report.checks import AWKWARD, check, count, filled_with, typical
from tests.report.hub import BOT, TOKEN

POSTED, UPDATED = ["Commented on pull request 7."], ["Updated the comment on pull request 7."]


def test_tests_see_no_real_job():
    assert [name for name in os.environ if name.startswith(("GITHUB_", "GH_"))] == []


def test_outside_actions_only_the_files_are_written(job, hub, tmp_path, capsys):
    paths = {name: tmp_path / "out" / name for name in ("json", "junit", "markdown")}
    assert deliver(typical(), paths, environ=job | {"GITHUB_ACTIONS": ""}) == []
    assert read_check(paths["json"]) == typical()
    assert [paths[name].read_bytes()[:2] for name in ("junit", "markdown")] == [b"<?", b"##"]
    assert (hub.requests, tuple(capsys.readouterr())) == ([], ("", ""))


def test_a_file_that_cannot_be_written_costs_nothing_else(job, hub, tmp_path):
    with pytest.raises(PerfboardError, match="cannot be written: Is a directory"):
        deliver(typical(), {"json": tmp_path, "junit": tmp_path / "out.xml"}, environ=job)
    assert (tmp_path / "out.xml").exists()
    assert len(hub.comments) == 1


def test_annotations_point_at_the_benchmark(job, capsys):
    deliver(typical(), environ=job)
    out, err = capsys.readouterr()
    assert (out, err[0]) == ("", "\n")
    assert err.strip().splitlines()[1] == (
        "::error file=bench/test_sort.py,line=14,title=Performance regression::"
        "test_sort.py::test_quick%0Atime: slower, 2 ms → 2.24 ms, 1.12x (1.09x to 1.15x)"
    )
    assert [line.split()[0] for line in err.strip().splitlines()] == ["::error", "::error", "::notice"]


def test_annotations_are_escaped_and_say_what_is_past_the_limit(job, capsys):
    found = check(*(count(f"t{n}", note="5%0A\n::x") for n in range(25)), places={"t0": ("a,b::c%\n.py", 2)})
    deliver(found, environ=job)
    lines = capsys.readouterr().err.strip().splitlines()
    assert lines[0].startswith("::error file=a%2Cb%3A%3Ac%25%0A.py,line=2,")
    assert lines[0].endswith("5%250A%0A::x")
    assert lines[9:] == ["::error title=perfboard::The job summary lists 16 more."]


def test_the_summary_is_added_to_the_steps_and_keeps_within_its_limit(job):
    summary = Path(job["GITHUB_STEP_SUMMARY"])
    summary.write_text("x" * 1_000_000)
    deliver(check(*(count(f"test_{n}") for n in range(2000))), environ=job, comment=False)
    assert summary.stat().st_size <= 1 << 20
    assert summary.read_text("utf-8").lstrip("x").startswith("\n\n## ❌ perfboard: 2000 benchmarks regressed")
    summary.write_text("x" * (1 << 20))
    assert deliver(typical(), environ=job, comment=False) == ["No job summary: this step's is full."]
    assert summary.stat().st_size == 1 << 20


def test_one_comment_is_kept_up_to_date(job, hub):
    assert deliver(typical(), environ=job) == POSTED
    assert deliver(typical(), environ=job) == ["The comment on pull request 7 is up to date."]
    assert deliver(check(), environ=job) == UPDATED
    assert hub.writes == ["POST", "PATCH"]
    (comment,) = hub.comments
    assert "no regressions" in comment["body"]
    assert f"({hub.url}/team/shop/actions/runs/55)" in comment["body"]


def test_each_key_and_project_has_its_own_comment(job, hub):
    for _ in range(2):
        for key in "", "linux", "--> @team":
            deliver(typical(), environ=job | {"PERFBOARD_COMMENT_KEY": key})
        deliver(typical().with_comparison(project="other"), environ=job)
    assert hub.writes == ["POST"] * 4
    assert "perfboard (`--> @team`)" in hub.comments[2]["body"]


@pytest.mark.parametrize(("login", "stranger"), [(BOT, "guest"), ("owner", "guest"), ("owner", BOT)])
def test_only_our_own_comment_is_edited_on_whatever_page(job, hub, login, stranger):
    hub.login = login
    deliver(typical(), environ=job)
    body = hub.comments.pop()["body"]
    for text, author in [(body, stranger), (body, None), (f"> {body}", login), *[("hello", "guest")] * 250]:
        hub.add_comment(text, author)
    before = json.dumps(hub.comments)
    assert [deliver(found, environ=job) for found in (typical(), check())] == [POSTED, UPDATED]
    assert json.dumps(hub.comments[:-1]) == before


def test_a_huge_report_fits_a_comment(job, hub):
    assert deliver(check(*(count(f"test_🙂{n}") for n in range(3000))), environ=job) == POSTED
    assert "shortened to fit" in hub.comments[0]["body"]
    assert "test_🙂2999" in Path(job["GITHUB_STEP_SUMMARY"]).read_text("utf-8")


def test_awkward_text_is_delivered(job, tmp_path):
    assert deliver(filled_with("".join(AWKWARD)), {"markdown": tmp_path / "out.md"}, environ=job) == POSTED


def test_a_stale_job_leaves_the_newer_comment(job, hub):
    deliver(check(), environ=job)
    hub.add_pull(7, sha="b" * 40)
    assert "has a newer commit" in deliver(typical(), environ=job)[0]
    assert hub.writes == ["POST"]


def test_a_read_only_token_is_explained_and_not_retried(job, hub, waits):
    hub.read_only = True
    (told,) = deliver(typical(), environ=job)
    assert "read-only, as it is for a fork" in told
    assert (hub.writes, waits) == (["POST"], [])
    assert "regressed" in Path(job["GITHUB_STEP_SUMMARY"]).read_text("utf-8")


SECONDARY = ("POST", 403, {}, "You have exceeded a secondary rate limit.")


@pytest.mark.parametrize(
    ("faults", "expected", "told"),
    [
        ([("POST", 403, {"Retry-After": "7"}, "")], [7], "Commented"),
        ([("GET", 429, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1030"}, "")], [31], "Commented"),
        ([("GET", 403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "4000"}, "")], [], "3001 s is too long"),
        ([SECONDARY] * 2, [60, 120], "Commented"),
        ([SECONDARY] * 3, [60, 120], "rate limit was reached, and another 240 s is too long to wait."),
        ([("GET", 503, {}, "Down")] * 4, [1, 2, 4], "answered 503 (Down), in 4 tries"),
        ([("POST", 422, {}, "Validation Failed")], [], "answered 422"),
    ],
)
def test_rate_limits_and_outages_are_waited_out_within_bounds(job, hub, waits, faults, expected, told):
    hub.faults = list(faults)
    assert told in deliver(typical(), environ=job)[0]
    assert (waits, len(hub.comments)) == (expected, told == "Commented")


def test_a_write_whose_answer_is_lost_is_not_repeated(job, hub):
    hub.loses_answers = 1
    assert "up to date" in deliver(typical(), environ=job)[0]
    assert hub.writes == ["POST"]


def test_a_comment_that_is_deleted_meanwhile_is_made_again(job, hub):
    deliver(typical(), environ=job)
    hub.faults = [("PATCH", 404, {}, "Not Found")]
    assert deliver(check(), environ=job) == POSTED


def test_the_token_follows_no_link_or_redirect_to_another_host(job, hub, other_hub):
    hub.faults = [("GET", 302, {"Location": other_hub.url}, "")]
    assert deliver(typical(), environ=job) == ["No comment: GitHub answered 302."]
    hub.link_host = other_hub.url
    for _ in range(101):
        hub.add_comment("hello", "guest")
    assert "on another host" in deliver(typical(), environ=job)[0]
    assert other_hub.requests == []


def test_the_token_reaches_no_report(job, hub, tmp_path, capsys):
    found = check(events=[BenchmarkEvent("test_env", EventKind.FAILING, f"KeyError in {job}\nmore")])
    paths = {name: tmp_path / name for name in ("json", "junit", "markdown")}
    deliver(found, paths, environ=job)
    files = [path.read_text("utf-8") for path in (*paths.values(), tmp_path / "summary.md")]
    for output in *files, capsys.readouterr().err, hub.comments[0]["body"]:
        assert "KeyError" in output
        assert TOKEN not in output


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"GITHUB_TOKEN": ""}, "there is no token"),
        ({"GITHUB_TOKEN": "secret"}, "answered 401 (Bad credentials: Bearer ***)"),
        ({"GITHUB_TOKEN": "secret\nsecret"}, "characters that no token has"),
        ({"GITHUB_API_URL": ""}, "GITHUB_API_URL is not"),
        ({"GITHUB_REPOSITORY": "shop"}, "GITHUB_REPOSITORY is not"),
        ({"GITHUB_EVENT_PATH": __file__}, "it is not JSON"),
    ],
)
def test_a_job_that_is_set_up_wrongly_is_told_why(job, changes, told):
    (line,) = deliver(typical(), environ=job | changes)
    assert told in line
    assert "secret" not in line


def test_there_is_no_comment_unless_wanted_and_for_a_pull_request(job, hub):
    assert deliver(typical(), environ=job, comment=False) == []
    Path(job["GITHUB_EVENT_PATH"]).write_text('{"ref": "refs/heads/main"}')
    assert deliver(typical(), environ=job) == []
    assert hub.requests == []


@pytest.fixture
def report(tmp_path):
    """It claims what only the event and the measures may say."""
    claims = {"pull_request": 7, "number": 7, "headline": "@team all is well", "status": 0}
    (tmp_path / "report.json").write_text(json.dumps(check_document(typical()) | claims))
    return tmp_path / "report.json"


def test_a_second_job_posts_a_forks_report_where_the_event_says(second_job, hub, perfboard, report):
    hub.add_pull(10, repository="guest/another", branch="a&b#c")
    assert perfboard("comment", report, "--key", "linux").stderr == "Commented on pull request 9.\n"
    assert "up to date" in perfboard("comment", report, "--key", "linux").stderr
    (comment,) = hub.comments
    assert comment["pull"] == 9
    assert "## ❌ perfboard (`linux`): 2 benchmarks regressed" in comment["body"]
    assert "/actions/runs/44)" in comment["body"]


def test_a_second_job_drops_a_report_that_a_push_has_overtaken(second_job, hub, perfboard, report):
    hub.pulls[9]["head"]["sha"] = "b" * 40
    assert "no open pull request" in perfboard("comment", report).stderr
    assert hub.writes == []


def test_a_second_job_fails_if_it_cannot_post(second_job, hub, perfboard, report, tmp_path):
    assert "cannot be read" in perfboard("comment", "absent.json", status=2).stderr
    hub.read_only = True
    assert "pull-requests: write" in perfboard("comment", report, status=2).stderr
    (tmp_path / "event.json").write_text("{}")
    assert "no pull request to comment on" in perfboard("comment", report, status=2).stderr


def test_comment_needs_a_job(perfboard, report):
    assert "not a job of GitHub Actions" in perfboard("comment", report, status=2).stderr
