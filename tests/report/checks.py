"""Checks made for the tests of their reports."""

from dataclasses import replace

from perfboard.analysis.compare.model import (
    BenchmarkEvent,
    Cause,
    CheckResult,
    Comparison,
    ComparisonSide,
    EventKind,
    MetricRow,
)
from perfboard.analysis.series import Verdict
from perfboard.analysis.why.artifacts import ArtifactDiff, Difference
from perfboard.analysis.why.suspects import Suspects
from perfboard.detect.two_sample import Ratio
from perfboard.report.check_file import saved_series
from perfboard.results import Machine
from perfboard.results.blame import CallChange, Hunk
from tests.made import commit
from tests.report.profiles import blame_of

AWKWARD = [
    "a|b \\| c\\",
    "`tick` ``` `` `",
    "<img src=x> </details> </code> <!-- &amp; ]]>",
    "@team #123 GH-7 a/b#1 :tada: www.example.test https://example.test a@example.test",
    "**bold** _it_ ~~no~~ [link](x) ![image](x) $x$ [bold red]",
    "one\n\n# two\r\n```\n::error::three\n  ::stop-commands::x",
    "::error::first ##[error]second 50%25, a:b",
    "\x00\x1b[2J\x85\u202e\ufffe\udcff é 日本 🙂",
    "1. item",
    "---",
]


def count(name, base=1, head=2, verdict=Verdict.WORSE, metric="dispatches", target="", **fields):
    return MetricRow(saved_series(name, target, metric, "count", True), base, head, verdict, **fields)


def time(name, ratio, verdict, margin=0.03, **fields):
    interval = Ratio(ratio, ratio - margin, ratio + margin)
    return MetricRow(
        saved_series(name, "", "time", "s", False), 0.002, 0.002 * ratio, verdict, interval, pairs=12, **fields
    )


def comparison(*rows, events=(), problem="", project="shop"):
    return Comparison(project, ComparisonSide(commit(1)), ComparisonSide(commit(2)), list(rows), list(events), problem)


def check(*rows, events=(), problem="", **fields):
    return CheckResult(comparison(*rows, events=events, problem=problem), "measured in a temporary worktree", **fields)


def cause(name, lines, target=""):
    return Cause(name, target, Difference([ArtifactDiff("plan", lines)], None, [], None, True))


def typical():
    loops = ["@@ -1,2 +1,3 @@", " kernel 0: pad", "-  add", "+kernel 1:", "+  add"]
    diffs = [ArtifactDiff("loops", loops), ArtifactDiff("schedule", loops), ArtifactDiff("ptx", ["-ld.v4", "+ld"])]
    difference = Difference(diffs, "loops", ["pad_1 is no longer fused into add: it has 2 users"], False, True)
    return check(
        count("test_model.py::test_block[64]", target="sm_90"),
        time("test_sort.py::test_merge", 1.25, Verdict.WORSE, accepted="Perf-Accept: *merge"),
        time("test_sort.py::test_quick", 1.12, Verdict.WORSE),
        time("test_sort.py::test_heap", 0.8, Verdict.BETTER),
        count("test_sort.py::test_radix", None, 3, Verdict.NEW),
        time("test_sort.py::test_shell", 1.04, Verdict.UNDECIDED, margin=0.08),
        time("test_sort.py::test_tim", 1.0, Verdict.SAME),
        events=[
            BenchmarkEvent("test_sort.py::test_heap", EventKind.CHANGED, "its source was edited"),
            BenchmarkEvent("test_sort.py::test_radix", EventKind.NEW),
            BenchmarkEvent("test_sort.py::test_bubble", EventKind.REMOVED),
        ],
        causes=[Cause("test_model.py::test_block[64]", "sm_90", difference)],
        suspects=Suspects({"numpy": ("2.3", "2.4")}, []),
        notes=["The machine was busy; `--budget 120` gives more pairs."],
        places={"test_sort.py::test_quick": ("bench/test_sort.py", 14)},
        seconds=41.5,
    )


def filled_with(text, with_blames=True):
    """With `text` in every field that users' code or commits can reach."""
    machine = Machine(text, 1, text, text, text)
    lines = [f" {text}", text, "```", "````"]
    named = dict.fromkeys(["function", "file", "formerly", "spent_in"], text)
    blame = blame_of(**named, hunk=Hunk(text, 3, lines), calls=[CallChange(text, 1, 2)], package=(text, text, text))
    blames = [blame, replace(blame, problem=text)] if with_blames else []
    difference = Difference([ArtifactDiff(text, lines)], text, [text], False, True, blames)
    rows = [
        MetricRow(saved_series(text, text, text, text, True), 1, 2, Verdict.WORSE, note=text),
        count("accepted", accepted=text),
        count(text, 1, 1, Verdict.SAME),
    ]
    sides = ComparisonSide(commit(1, subject=text)), ComparisonSide(commit(2, subject=text), dirty=True)
    events = [BenchmarkEvent(text, kind, f"{text}\n{text}") for kind in EventKind]
    return CheckResult(
        Comparison(text, *sides, rows, events, problem=f"{text}\n{text}"),
        text,
        causes=[Cause(text, text, difference), Cause(text, "", replace(difference, decisions=[]))],
        suspects=Suspects({text: (text, None)}, [(machine, machine)]),
        notes=[f"{text}\n{text}"],
        places={text: (text, 3)},
    )
