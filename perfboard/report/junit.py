"""A check as JUnit XML: a test case for each benchmark, which fails if it regressed and is an error if it may have."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from perfboard.analysis.compare.model import BenchmarkEvent, CheckResult, EventKind, MetricRow
from perfboard.report import comparison_text, text
from perfboard.report.escaping import escape_controls

_OUTCOMES = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def to_junit(check: CheckResult) -> str:
    measures = comparison_text.by_benchmark(check.measures)
    listed: dict[str, list[BenchmarkEvent]] = {}
    for entry in check.listed:
        listed.setdefault(entry.benchmark, []).append(entry)
    reasons: dict[str, list[str]] = {}
    for cause, lines in comparison_text.explained(check):
        reasons.setdefault(cause.benchmark, []).extend(lines)

    names = measures | listed
    cases = [_case(check, name, measures.get(name, []), listed.get(name, []), reasons.get(name, [])) for name in names]
    if check.problem:
        cases.append(_element("testcase", classname=check.project, name="perfboard check"))
        cases[-1].append(_element("error", check.problem, message=text.summary_line(check.problem), type="problem"))
    totals = {name: str(sum(case.find(tag) is not None for case in cases)) for name, tag in _OUTCOMES.items()}
    totals |= {"name": "perfboard", "tests": str(len(cases)), "time": f"{check.seconds:.3f}"}
    root, suite = Element("testsuites", totals), Element("testsuite", totals)
    suite.extend(cases)
    if check.notes:
        suite.append(_element("system-out", "\n".join(check.notes)))
    root.append(suite)
    ElementTree.indent(root)
    # In ASCII, whatever the terminal's encoding; and with nothing that a CI runner would take for a command.
    xml = ElementTree.tostring(root, "us-ascii").decode().replace("##[", "##&#91;")
    return '<?xml version="1.0" encoding="utf-8"?>\n' + re.sub(r"(?m)^([ \t]*)::", r"\1&#58;:", xml) + "\n"


def _case(
    check: CheckResult, name: str, measures: list[MetricRow], listed: list[BenchmarkEvent], reasons: list[str]
) -> Element:
    case = _element("testcase", classname=check.project, name=name)
    if place := check.places.get(name):
        case.attrib |= {"file": escape_controls(place[0]), "line": str(place[1])}
    happened = {entry.happening: comparison_text.reason(entry) for entry in listed}
    if (reason := happened.pop(EventKind.FAILING, None)) is not None:
        case.append(_element("error", reason, message=text.summary_line(reason) or "failed", type="failing"))
    elif worse := [comparison_text.sentence(measure) for measure in measures if measure.fails]:
        case.append(_element("failure", "\n".join(worse + reasons), message="; ".join(worse), type="regression"))
    elif doubts := [f"{entry.happening}: {entry.reason}" for entry in listed if entry.blocks]:
        case.append(_element("error", "\n".join(doubts), message=text.summary_line(doubts[0]), type="unproven"))
    elif all(measure.head is None for measure in measures):
        gone = [kind for kind in (EventKind.UNCOMPARED, EventKind.REMOVED, EventKind.SKIPPED) if kind in happened]
        case.extend(_element("skipped", message=text.summary_line(happened[kind]) or kind) for kind in gone[:1])
    lines = [f"{kind}: {reason}" if reason else kind for kind, reason in happened.items()]
    if lines := lines + [comparison_text.sentence(measure) for measure in measures]:
        case.append(_element("system-out", "\n".join(lines)))
    return case


def _element(tag: str, content: str = "", **attributes: str) -> Element:
    """XML cannot hold most control characters, even as references."""
    element = Element(tag, {name: escape_controls(value) for name, value in attributes.items()})
    element.text = escape_controls(content) or None
    return element
