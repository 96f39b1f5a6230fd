"""A check in the terminal and in each report format."""

import csv
import dataclasses
import io
import json
import math
import re
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from perfboard.analysis.compare.model import BenchmarkEvent, ComparisonSide, EventKind
from perfboard.analysis.series import Verdict
from perfboard.detect.two_sample import Ratio
from perfboard.errors import PerfboardError
from perfboard.policy import accepts
from perfboard.report import check_file, comparison_text, formats
from perfboard.report.check_file import check_document, read_check
from perfboard.report.formats import render, render_for_log
from perfboard.report.github.job import annotations
from perfboard.report.markdown import to_markdown
from perfboard.report.terminal import print_comparison
from perfboard.runner.git.checkout import accepted_patterns
from tests.made import commit, sha
from tests.paths import FORMATS
from tests.report.checks import AWKWARD, cause, check, count, filled_with, time, typical

awkward = pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))


class Page(HTMLParser):
    """Markdown as a browser gets it."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.open, self.code, self.prose, self.rows = [], [], [], "", []
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))
        assert self.open == []

    def handle_starttag(self, tag, attributes):
        self.tags += [tag] * (tag != "code")
        self.open.append(tag)
        self.rows += [[]] * (tag == "tr")
        if tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if "code" in self.open:
            self.code.append(data)
        else:
            self.prose += data
        if {"td", "th"} & set(self.open):
            self.rows[-1][-1] += data.replace("\xa0", " ")


def terminal(found, width=200, everything=False):
    console = Console(file=io.StringIO(), width=width)
    print_comparison(console, found, everything)
    return console.file.getvalue()


def commands_in(log):
    return [line for line in re.split("[\r\n]", log) if line.lstrip().startswith("::") or "##[" in line]


@pytest.mark.parametrize(
    ("found", "headline"),
    [
        (check(time("a", 1.04, Verdict.UNDECIDED)), "✅ perfboard: no regressions, 1 undecided"),
        (check(count("a"), count("a", metric="spills")), "❌ perfboard: 1 benchmark regressed"),
        (check(count("a", accepted="--accept a")), "✅ perfboard: 1 accepted regression, no others"),
        (check(events=[BenchmarkEvent("a", EventKind.FAILING)]), "❌ perfboard: 1 benchmark failed"),
        (check(problem="nothing was measured"), "❌ perfboard: the check proves nothing"),
    ],
)
def test_the_headline_gives_the_outcome(found, headline):
    assert to_markdown(found).startswith(f"## {headline}\n")
    assert headline.partition(": ")[2] in terminal(found).splitlines()[-1]


def test_a_benchmark_that_was_not_compared_is_no_silent_pass():
    entry = BenchmarkEvent("test_b", EventKind.UNCOMPARED, "no baseline: failed at the base: OSError\nno such file")
    found = check(count("test_a", 1, 1, Verdict.SAME), events=[entry])
    markdown = to_markdown(found)
    assert markdown.startswith("## ✅ perfboard: no regressions, 1 benchmark not compared\n")
    assert "no such file" in markdown.partition("failed at the base</summary>")[2]
    assert "not compared: test_b: no baseline: failed at the base: OSError\n    no such file\n" in terminal(found)
    assert [case.get("name") for case in ElementTree.fromstring(render(found, "junit")).findall(".//*[skipped]")] == [
        "test_b"
    ]
    assert [line.partition("::test_b")[0] for line in annotations(found)] == ["::warning title=Benchmark not compared"]


def test_a_log_keeps_its_lines_and_loses_its_start_first():
    log = "".join(f"\n  line {number}" for number in range(300))
    found = check(problem=f"it does not build:{log}", notes=["At the base:\n  a.c:1\n\nno.", "A second note."])
    page = Page(to_markdown(found))
    assert page.code == [log[1:] + "\n", "  a.c:1\n\nno.\n"]
    assert page.tags.count("li") == 2
    assert f"it does not build:{log}\n" in terminal(found)
    short = Page(to_markdown(found, 2000))
    assert ("Not shown: the first 240 lines." in short.prose, short.code[0].endswith("line 299\n")) == (True, True)


def test_markdown_puts_what_fails_first_and_folds_the_rest():
    markdown = to_markdown(typical())
    page = Page(markdown)
    assert [row[0][2:] for row in page.rows[1:6]] == ["worse", "slower", "slower, accepted", "faster", "undecided"]
    assert page.rows[2][1:7] == ["test_sort.py::test_quick", "", "time", "2 ms", "2.24 ms", "1.12x (1.09x to 1.15x)"]
    assert page.rows[3][-1] == "Perf-Accept: *merge"
    assert "test_tim" in markdown.partition("<summary>2 other metrics")[2]
    assert "### Removed benchmarks\n\n- `test_sort.py::test_bubble`" in markdown
    for said in "is no longer fused", "numpy 2.3 → 2.4", "The machine was busy":
        assert said in page.prose
    # The schedule repeats the loops' diff, and the PTX follows from it.
    assert re.findall("<summary>Diff of (.*)</summary>\n\n```diff\n", markdown) == ["<code>loops</code> (+2 -1)"]


@pytest.mark.parametrize("name", ["dir/test_a.py::test_b[x-1]", "test_a.py::test_b[two\nlines]"])
def test_the_trailer_that_a_report_offers_accepts_the_regression(name):
    for report in to_markdown(check(count(name))), terminal(check(count(name))):
        (pattern,) = accepted_patterns(report)
        assert accepts(pattern, name)
        assert not accepts(pattern, "test_a.py::test_b[other]")


@awkward
def test_users_text_stays_text_in_markdown(text):
    page, harmless = Page(to_markdown(filled_with(text))), Page(to_markdown(filled_with("word")))
    assert page.tags == harmless.tags
    assert not re.search(r"[@#$<>*_~\[\\]|:\w+:|//|www\.|GH-", page.prose)
    if text.isprintable():
        assert page.rows[1][1] == text
        if "`" in text:  # it cannot stay in one piece between the backticks of a blame's sentence
            page, harmless = (Page(to_markdown(filled_with(each, with_blames=False))) for each in (text, "word"))
        assert page.code.count(text) >= harmless.code.count("word")


@pytest.mark.parametrize("limit", [65_536, 20_000, 3_000, 1_000])
@pytest.mark.parametrize("name", ["test_{}", "日本" * 400 + "{}"], ids=["short", "long"])
def test_markdown_shrinks_to_fit_and_says_so(name, limit):
    names = [name.format(number) for number in range(1200)]
    found = check(
        *(count(name, 1, 1, Verdict.SAME) for name in names),
        *(count(name) for name in names),
        events=[BenchmarkEvent(name, kind, "error\n```\n" * 50) for name in names[:30] for kind in EventKind],
        causes=[cause(name, ["+```"] * 500) for name in names[:30]],
    )
    markdown = to_markdown(found, limit)
    page = Page(markdown)
    assert len(markdown.encode()) <= limit
    assert "1200 benchmarks regressed" in page.prose
    assert page.prose.strip().endswith("The JSON report has everything.")
    assert f"Not shown: {1200 - len(page.rows[1:])} more rows." in page.prose


def test_a_long_diff_gives_way_before_any_row():
    found = check(*(count(f"test_{n}") for n in range(100)), causes=[cause("test_0", ["+" + "x" * 500] * 5000)])
    page = Page(to_markdown(found, 65_536))
    assert len(page.rows) == 101
    assert "Not shown: 4940 more lines." in page.prose


@pytest.mark.parametrize("width", [80, 200])
def test_the_terminal_keeps_names_whole(width):
    printed = terminal(typical(), width)
    assert re.search(r"✗ slower +test_sort.py::test_quick\s+time +2 ms\W+2.24 ms +1.12x \(1.09x to 1.15x\)", printed)
    assert "removed: test_sort.py::test_bubble\n" in printed
    assert "    +kernel 1:\n" in printed
    assert "test_tim" not in printed
    assert "test_tim" in terminal(typical(), width, everything=True)


@awkward
def test_no_output_steers_a_terminal_or_a_ci_runner(text):
    found = filled_with(text)
    for output in terminal(found, everything=True), *(render_for_log(found, name) for name in formats.FORMATS):
        assert commands_in(output) == []
        assert not re.search("[\0\x1b\x85\u202e]", output.encode().decode())


def test_wrapping_does_not_make_a_command_of_a_name():
    printed = terminal(check(notes=["x" * 38 + " ::error::wrapped"]), width=40)
    assert "::error::wrapped" in printed
    assert commands_in(printed) == []


def test_junit_fails_regressions_and_errs_on_failures():
    broken = BenchmarkEvent("test_broken", EventKind.FAILING, "ValueError: no\n  at line 3")
    found = typical().with_comparison(events=[*typical().comparison.events, broken], problem="the base did not build")
    suite = ElementTree.fromstring(render(found, "junit")).find("testsuite")
    having = {
        tag: [case.get("name").rpartition("::")[2] for case in suite.findall(f"testcase[{tag}]")]
        for tag in ("failure", "error", "skipped")
    }
    assert having == {
        "failure": ["test_block[64]", "test_quick"],
        "error": ["test_broken", "perfboard check"],
        "skipped": ["test_bubble"],
    }
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["10", "2", "2", "1"]
    assert suite.find("testcase/error").text == broken.reason
    assert "no longer fused" in suite.find("testcase/failure").text
    assert suite.find("testcase[@line='14']").get("file") == "bench/test_sort.py"


@awkward
def test_junit_is_xml_whatever_the_names_hold(text):
    name = ElementTree.fromstring(render(filled_with(text), "junit").encode()).find(".//testcase").get("name")
    assert name == text or (not text.isprintable() and name.endswith(text[-5:]))


def test_csv_has_the_events_and_what_accepts_a_regression():
    records = list(csv.DictReader(io.StringIO(render(typical(), "csv"))))
    assert [record["verdict"] for record in records[:5]] == ["changed", "new", "removed", "worse", "worse"]
    merge = records[4]
    assert (merge["ratio"], merge["ratio_low"], merge["note"]) == ("1.25", "1.22", "Perf-Accept: *merge")


def test_githubs_merge_commit_is_named_by_the_commit_that_was_pushed():
    def head_name(subject):
        merge = dataclasses.replace(commit(3, subject=subject), parents=(sha(1), sha(2)))
        return comparison_text.side_names(check().with_comparison(head=ComparisonSide(merge)).comparison)[1]

    assert head_name(f"Merge {sha(2)} into {sha(1)}") == f"{sha(2)[:8]} (merged as {sha(3)[:8]})"
    assert head_name("Merge branch 'main' into topic") == sha(3)[:8]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "report.json").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "report.json"

    return save


@pytest.mark.parametrize(
    "found", [typical(), filled_with(AWKWARD[6]), check().with_comparison(base=ComparisonSide(None))]
)
def test_json_reads_back(found, saved):
    assert read_check(saved(render(found, "json"))) == found
    assert read_check(saved(render(found, "json").replace("\n", "\r\n").encode("utf-8-sig"))) == found


def test_json_gives_the_outcome_and_the_words():
    document = json.loads(render(typical(), "json"))
    assert (document["status"], document["counts"]["slower"], document["counts"]["accepted"]) == (1, 1, 1)
    assert [(m["word"], m["fails"]) for m in document["measures"][1:3]] == [("slower", False), ("slower", True)]
    assert "no longer fused" in document["causes"][0]["reasons"][0]


def test_a_report_of_version_1_still_opens():
    assert read_check(FORMATS / "check-v1.json") == typical()


def test_an_interval_without_an_end_is_still_json(saved):
    found = check(dataclasses.replace(time("a", 1, Verdict.UNDECIDED), ratio=Ratio(1.5, 0, math.inf)))
    (row,) = read_check(saved(render(found, "json"))).comparison.rows
    assert row.ratio == Ratio(1.5, 0, sys.float_info.max)
    assert comparison_text.cells(row).change == "1.50x (too noisy to tell)"


def edited(**fields):
    return json.dumps(check_document(typical()) | fields)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "line 1: not valid JSON"),
        (b"\xff\x00\xfe", "not JSON text"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", 'lacks "format"'),
        (edited(version=2), "version 2 needs a newer perfboard"),
        (edited(version="\n::error::" * 999), "is unknown"),
        (edited(seconds=math.nan), "holds NaN"),
        (edited(measures=[{"benchmark": 1}]), "measures.0.benchmark: Input should be a valid string"),
        (edited(places={"a\n::error::b": 1}), r"places.a\n::error::b: "),
        (edited(head={"sha": "@team", "parents": [], "date": "2026-01-01T00:00Z"}), "is not a commit hash"),
    ],
    ids=range(10),
)
def test_a_bad_report_is_refused_in_one_line(content, problem, saved):
    with pytest.raises(PerfboardError, match=re.escape(problem)) as refusal:
        read_check(saved(content))
    assert "\n" not in str(refusal.value)
    assert len(str(refusal.value)) < 500


def test_a_report_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(check_file, "MAX_BYTES", 1 << 20)
    with pytest.raises(PerfboardError, match="more than 1 MiB"):
        read_check(saved(edited(notes=["x" * (1 << 20)])))
