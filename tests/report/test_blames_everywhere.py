"""Tests that a blame reaches every report of a check, of an alert and of a bisection."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.check.bisection import Bisection
from perfboard.analysis.compare.model import Cause
from perfboard.analysis.project import Project
from perfboard.analysis.series import Verdict
from perfboard.analysis.why.artifacts import Difference
from perfboard.analysis.why.program_changes import ProgramChange
from perfboard.cli.main import app
from perfboard.plugins.notifiers.notification import notification_of
from perfboard.report import explanations, terminal
from perfboard.report.check_file import read_check
from perfboard.report.formats import render
from perfboard.report.github.job import annotations
from perfboard.report.json import bisection_document
from perfboard.report.markdown import to_markdown
from perfboard.results.blame import CallChange, EditKind, Hunk
from perfboard.results.profile import FrameOrigin
from perfboard.results.programs.locations import SourceLocation
from perfboard.results.protocol import API
from perfboard.server.api.schemas import AlertSchema
from perfboard.store import ResultStore
from perfboard.ui import urls
from tests.made import commit, sha
from tests.report.checks import check, count, time
from tests.report.profiles import BLAME, CULPRIT, FIRST_REASON, HUNK, blame_of, fill_shop
from tests.report.test_blame_text import printed
from tests.server.support import unbound_client
from tests.ui.support import Page, dashboard

PLAIN_REASON = FIRST_REASON.replace("`", "")


def difference(blame=BLAME):
    return Difference([], None, [], None, False, [blame])


def slower(blame=BLAME, names=("test_checkout",), **fields):
    rows = [time(name, 3.1, Verdict.WORSE, **fields) for name in names]
    return check(*rows, causes=[Cause(name, "", difference(blame)) for name in names])


def blamed_lines(found):
    return [command for command in annotations(found) if "title=Cause" in command]


def test_a_check_names_the_function_first_and_shows_its_hunk_in_every_format():
    lines = printed(terminal.print_comparison, slower())
    assert lines[lines.index("test_checkout") + 1] == f"  {PLAIN_REASON}"
    assert f"    {HUNK.lines[-1]}" in lines
    markdown = to_markdown(slower())
    assert f"For `test_checkout`:\n\n- {FIRST_REASON}\n" in markdown
    assert "\n".join(["difference.\n\n```diff", *HUNK.lines, "```"]) in markdown
    failure = ElementTree.fromstring(render(slower(), "junit")).find(".//failure").text.splitlines()
    assert (failure[1], failure[-1]) == (FIRST_REASON, HUNK.lines[-1])
    (cause,) = json.loads(render(slower(), "json"))["causes"]
    assert cause["reasons"][0] == FIRST_REASON
    assert cause["difference"]["blames"][0]["culprits"][0]["hunk"]["line"] == 43


def test_a_saved_report_keeps_its_blames(tmp_path):
    found = slower(blame_of(package=("shop", "1", "2")))
    (tmp_path / "check.json").write_text(render(found, "json"))
    assert read_check(tmp_path / "check.json").causes == found.causes


def test_huge_hunks_and_absurd_numbers_leave_a_comment_within_its_limit():
    blame = blame_of(hunk=Hunk("a.py", -5, ["+" + "x" * 5000] * 2000), before=-1e308, after=1e308, function="f" * 10**5)
    page = to_markdown(slower(replace(blame, explained=1e308), [f"test_{n}" for n in range(10)]), 65_000)
    assert len(page.encode()) <= 65_000
    assert "which this change edited" in page


def test_the_guilty_line_gets_one_annotation_for_all_its_benchmarks():
    (command,) = blamed_lines(slower(names=["test_a", "test_b"]))
    place, message = command.removeprefix("::").split("::")
    assert place == "error file=shop/cart.py,line=43,title=Cause of a performance regression"
    assert message.split("%0A") == [
        "test_a is 3.10x slower (2 ms → 6.2 ms)",
        FIRST_REASON,
        "It now calls `load_prices` 200 times, from 1.",
        "That explains 95%25 of the difference.",
        "test_b is 3.10x slower (2 ms → 6.2 ms)",
    ]


@pytest.mark.parametrize(
    "found",
    [
        slower(replace(BLAME, is_confident=False)),
        slower(blame_of(origin=FrameOrigin.PACKAGE)),
        slower(blame_of(edit=EditKind.NONE, hunk=None)),
        slower(accepted="Perf-Accept: *"),
    ],
    ids=["a guess", "a dependency", "not edited", "accepted"],
)
def test_no_line_is_annotated_without_being_to_blame(found):
    assert blamed_lines(found) == []


def test_a_compilers_decisions_follow_the_slower_dispatch_at_once():
    dispatch = replace(CULPRIT, function="pad_add", origin=FrameOrigin.DISPATCH, edit=EditKind.NONE, hunk=None)
    compiled = Difference([], None, ["pad is no longer fused"], False, True, [replace(BLAME, culprits=[dispatch])])
    assert explanations.reasons(compiled, is_noisy=True, benchmark_edited=False) == [
        "+4 ms of the 4.2 ms are in the dispatch `pad_add` (`shop/cart.py:41`).",
        "pad is no longer fused",
    ]
    unsure = replace(compiled, blames=[replace(BLAME, is_confident=False, culprits=[])])
    assert explanations.reasons(unsure, is_noisy=True, benchmark_edited=False)[0] == "pad is no longer fused"
    assert explanations.reasons(unsure, is_noisy=False, benchmark_edited=False) == ["pad is no longer fused"]


def test_a_compilers_changed_decision_is_annotated_on_its_line():
    change = ProgramChange("pad is no longer fused", SourceLocation("model.py", 12, in_project=True))
    compiled = Difference([], None, [change.sentence], False, True, first_change=change)
    (command,) = blamed_lines(check(count("test_block"), causes=[Cause("test_block", "", compiled)]))
    assert command.startswith("::error file=model.py,line=12,")
    assert command.endswith("::test_block: pad is no longer fused")


def test_a_bisection_names_the_function_and_shows_its_hunk():
    change = time("test_checkout", 3.1, Verdict.WORSE)
    found = Bisection("test_checkout", commit(1), [commit(2)], [], change=change, difference=difference())
    lines = printed(terminal.print_bisection, found)
    assert (lines[3], lines[-1]) == (f"  {PLAIN_REASON}", f"    {HUNK.lines[-1]}")
    assert bisection_document(found)["explanation"][0] == FIRST_REASON


@pytest.fixture
def perfboard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, [*arguments, "--db", "db"], catch_exceptions=False).output


def test_an_alert_names_the_function(perfboard, tmp_path):
    fill_shop(tmp_path / "db")
    assert "All of the +3 ms are in total (shop/cart.py:42)" in perfboard("alerts")
    assert "+    return sum(load_prices()[item] for item in items)" in perfboard("alerts", "1")


def test_the_api_a_notification_and_the_pages_name_the_function(tmp_path):
    fill_shop(tmp_path / "db")
    with ResultStore(tmp_path / "db") as store:
        update = update_alerts(Project(store, "p"))
        assert any("are in `total`" in line for line in notification_of(update.project, update.alerts).lines)
        answer = unbound_client(store, tmp_path).get(f"{API}/alerts/1?project=p").text
        (explained,) = AlertSchema.model_validate_json(answer).why.benchmarks
        assert explained.blames[0].culprits[0].calls == [CallChange("load_prices", 1, 4)]
        pages = dashboard(store)
        for address in urls.overview(), urls.alert(1), urls.history(1):
            assert "shop/cart.py:42" in Page(pages, address).text


def test_an_alert_without_profiles_says_how_to_get_them(perfboard, tmp_path):
    fill_shop(tmp_path / "db", "a.py::test[1 2]", with_profiles=False)
    assert f"`perfboard profile 'a.py::test[1 2]' {sha(19)[:8]} {sha(20)[:8]}`" in perfboard("alerts", "1")


def test_files_show_profiles_unless_code_is_withheld(perfboard, tmp_path):
    fill_shop(tmp_path / "db")
    for folder, flags in ("open", ()), ("closed", ("--no-code",)):
        perfboard("publish", folder, *flags)
        perfboard("compare", sha(19), sha(20), "--format", "html", "-o", f"{folder}/one.html", *flags)
        showing = [path for path in (tmp_path / folder).rglob("*.*") if "load_prices" in path.read_text()]
        assert {path.parent.name for path in showing} == (set() if flags else {"open", "alerts", "why"})
