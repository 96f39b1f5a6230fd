"""Writes a comparison or a check as JUnit XML, with a test case for each benchmark.

A case is a failure if its benchmark regressed. It is an error if the benchmark fails, or if it could not be compared
and so may hide a regression.
"""

import re
from collections import defaultdict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from perfboard.analysis.compare.model import BenchmarkEvent, EventKind, MetricRow, Reportable, unwrap
from perfboard.report import comparison_text, explanations, text
from perfboard.report.escaping import escape_controls

_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}  # each attribute, and the tag that it counts
_UNMEASURED = EventKind.UNCOMPARED, EventKind.REMOVED, EventKind.SKIPPED


def to_junit(found: Reportable) -> str:
    comparison, check = unwrap(found)
    rows = comparison_text.by_benchmark(comparison.rows)
    events = comparison_text.by_benchmark(comparison.events)
    reasons = defaultdict[str, list[str]](list)
    for cause, lines in comparison_text.explained_causes(check) if check else ():
        reasons[cause.benchmark] += lines
        for hunk in explanations.hunk_diffs(cause.difference.blames)[:1]:
            reasons[cause.benchmark] += [hunk.name, *hunk.lines]

    cases = []
    for name in dict.fromkeys([*rows, *events]):
        case = _element("testcase", classname=comparison.project, name=name)
        if check and name in check.places:
            file, line = check.places[name]
            case.attrib |= {"file": escape_controls(file), "line": str(line)}
        case.extend(_case_content(rows.get(name, []), events.get(name, []), reasons[name]))
        cases.append(case)
    if problem := comparison.problem:
        case = _element("testcase", classname=comparison.project, name=f"perfboard {'check' if check else 'compare'}")
        case.append(_element("error", problem, message=text.summary_line(problem), type="problem"))
        cases.append(case)

    totals = {name: str(sum(case.find(tag) is not None for case in cases)) for name, tag in _TOTALS.items()}
    totals |= {"name": "perfboard", "tests": str(len(cases)), "time": f"{check.seconds if check else 0:.3f}"}
    root, suite = Element("testsuites", totals), Element("testsuite", totals)
    suite.extend(cases)
    if notes := comparison_text.notes(found):
        suite.append(_element("system-out", "\n".join(notes)))
    root.append(suite)
    return _serialize(root)


def _case_content(rows: list[MetricRow], events: list[BenchmarkEvent], reasons: list[str]) -> list[Element]:
    """Returns the children of a benchmark's test case: its outcome unless it passed, and its metrics as output."""
    happened = {event.kind: comparison_text.event_reason(event) for event in events}
    regressions = [comparison_text.sentence(row) for row in rows if row.fails]
    doubts = [f"{event.kind}: {event.reason}" for event in events if event.blocks]
    unmeasured = [kind for kind in _UNMEASURED if kind in happened]

    content = []
    if EventKind.FAILING in happened:
        reason = happened.pop(EventKind.FAILING)
        content.append(_element("error", reason, message=text.summary_line(reason) or "failed", type="failing"))
    elif regressions:
        body = "\n".join(regressions + reasons)
        content.append(_element("failure", body, message="; ".join(regressions), type="regression"))
    elif doubts:
        content.append(_element("error", "\n".join(doubts), message=text.summary_line(doubts[0]), type="unproven"))
    elif unmeasured and all(row.head is None for row in rows):
        content.append(_element("skipped", message=text.summary_line(happened[unmeasured[0]]) or unmeasured[0]))
    output = [text.join(kind, reason, by=": ") for kind, reason in happened.items()]
    output += map(comparison_text.sentence, rows)
    if output:
        content.append(_element("system-out", "\n".join(output)))
    return content


def _element(tag: str, content: str = "", **attributes: str) -> Element:
    """Returns an element whose control characters are spelled out, since XML cannot hold most of them in any form."""
    element = Element(tag, {name: escape_controls(value) for name, value in attributes.items()})
    element.text = escape_controls(content) or None
    return element


def _serialize(root: Element) -> str:
    """Returns the XML in ASCII, which suits any terminal, with nothing that a CI runner would take for a command."""
    ElementTree.indent(root)
    xml = ElementTree.tostring(root, "us-ascii").decode().replace("##[", "##&#91;")
    return '<?xml version="1.0" encoding="utf-8"?>\n' + re.sub(r"(?m)^([ \t]*)::", r"\1&#58;:", xml) + "\n"
