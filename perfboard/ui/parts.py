"""Makes the components that several pages use. Users' text only ever becomes a component's text, never markup.

A parameter `kind` is a further CSS class.
"""

import itertools
import math
import re
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import Any, TypeVar

from dash import dcc, html

from perfboard.analysis.project import Project
from perfboard.analysis.series import Verdict
from perfboard.report import alert_text, text
from perfboard.results.alerts import Alert, Finding, State
from perfboard.ui import urls
from perfboard.ui.charts import theme
from perfboard.ui.urls import Address, Query

Item = TypeVar("Item")

NO_RUNS = "Record one with `perfboard run` or `pytest --perfboard` on a clean checkout, then reload this page."
_LINE_KINDS = {"+": "added", "-": "removed", "@": "muted"}  # by the first character of a unified diff's line
_STATE_KINDS = {State.OPEN: "worse", State.ACKNOWLEDGED: "info", State.FIXED: "better"}  # the others are grey


def link(label: Any, href: str, kind: str = "", *, current: bool = False) -> Any:
    """Returns a link to a page of the dashboard, which opens without a reload.

    The `kind` "button" makes it look like a button.
    """
    state: dict[str, Any] = {"aria-current": "page"} if current else {}
    return html.A(label, href=href, className=kind, **state)


def external_link(label: Any, href: str, kind: str = "") -> Any:
    """Returns a link to another site. `href` must be known to be http(s)."""
    return html.A(label, href=href, className=kind, target="_blank", rel="noreferrer")


def sign_in(label: str, href: str, kind: str = "") -> Any:
    """Returns a link to the sign-in form, to which frame.js adds the page to come back to."""
    return html.A(label, href=href, className=f"signs-in {kind}", target="_self")


def timestamp(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def heading(title: Any, subtitle: Any = "", *actions: Any, above: Any = None) -> Any:
    """Returns the heading that a page opens with, whose title the browser's tab takes.

    `above` is shown over it, and usually holds the breadcrumbs.
    """
    texts = [html.P(above, className="crumbs") if above else None, html.H1(title), html.P(subtitle, className="muted")]
    return html.Div([html.Div(texts), html.Div(list(actions), className="actions")], className="heading")


def card(title: Any, *body: Any, hint: Any = None, actions: Sequence[Any] = (), kind: str = "") -> Any:
    """Returns a titled box. `hint` stands under the title and `actions` beside it; `kind` is a further CSS class."""
    texts = html.Div([html.H2(title), html.P(hint, className="muted") if hint else None])
    top = html.Div([texts, html.Div(list(actions), className="actions")], className="card-top")
    return html.Section([top, *body], className=f"card {kind}")


def notice(title: str, advice: str, *actions: Any) -> Any:
    """Returns a box that stands in for content that is empty or failed. The advice says what to do next."""
    body = [html.H2(title), html.P(with_code(advice), className="muted"), html.Div(list(actions), className="actions")]
    return html.Section(body, className="card notice")


def banner(words: str, kind: str = "unsure") -> Any:
    """Returns a warning to put above a page that can still be shown."""
    return html.P(with_code(words), className=f"banner {kind}", role="status")


def with_code(words: str) -> list[Any]:
    """Splits text into children, in which whatever stands between backticks is set as code."""
    pieces = re.split(r"`([^`]+)`", words)
    return [html.Code(piece) if number % 2 else piece for number, piece in enumerate(pieces) if piece]


def reason_list(reasons: Sequence[str]) -> Any:
    """Returns the sentences of an explanation as a list."""
    return html.Ul([html.Li(with_code(reason)) for reason in reasons], className="reasons")


def badge(label: str, kind: str) -> Any:
    """Returns a label that is coloured if `kind` is worse, better, unsure or info.

    Its text must have the same meaning as its colour, for readers who cannot see that.
    """
    return html.Span(label, className=f"badge {kind}")


def verdict_badge(verdict: Verdict) -> Any:
    return badge(text.verdict_label(verdict), verdict)


def stat(label: str, value: Any, detail: Any = None, kind: str = "") -> Any:
    """Returns a headline figure. Several go in a Div of class `stats`."""
    return html.Div([html.P(label, className="label"), html.P(value, className=f"value {kind}"), html.P(detail)])


def choices(label: str, links: Sequence[Any]) -> Any:
    """Returns a row of links that switch between views of one page."""
    named: dict[str, Any] = {"aria-label": label}
    return html.Nav(list(links), className="choices", **named)


def table(names: Sequence[str], rows: Sequence[Sequence[Any]], numbers: Collection[str] = ()) -> Any:
    """Returns a short table, whose columns named in `numbers` align right. On a narrow screen, rows are blocks."""
    kinds = ["number" if name in numbers else "" for name in names]
    labels: list[dict[str, Any]] = [{"data-label": name} for name in names]
    head = html.Tr([html.Th(name, className=kind, scope="col") for name, kind in zip(names, kinds, strict=True)])
    body = [
        html.Tr([html.Td(cell, className=kind, **label) for cell, kind, label in zip(row, kinds, labels, strict=True)])
        for row in rows
    ]
    return html.Table([html.Thead(head), html.Tbody(body)], className="table")


def paged(items: Sequence[Item], size: int, asked: str | None, url: Callable[[int], str]) -> tuple[Sequence[Item], Any]:
    """Returns the items on the page number that is `asked` for, and links to the other pages if there are any.

    `url` gives the address of a page from its number, which counts from 1.
    """
    pages = max(1, math.ceil(len(items) / size))
    page = min(max(int(asked), 1), pages) if asked and re.fullmatch(r"[0-9]{1,9}", asked) else 1
    start = (page - 1) * size
    near = sorted({1, pages, *range(max(page - 2, 1), min(page + 2, pages) + 1)})
    steps = []
    for number in near:
        if number > 1 and number - 1 not in near:
            steps.append(html.Span("…", className="muted"))
        steps.append(link(str(number), url(number), current=number == page))
    links = choices("Pages of this list", steps)
    count = html.Span(f"{start + 1:,} to {min(start + size, len(items)):,} of {len(items):,}", className="muted")
    return items[start : start + size], html.Div([count, links], className="pager") if pages > 1 else None


def paged_by(name: str, items: Sequence[Item], size: int, query: Query, address: Address) -> tuple[Sequence[Item], Any]:
    """Calls `paged` with the page number in the query's parameter `name`."""
    return paged(items, size, query.get(name), lambda page: address(**{name: page}))


def chart(figure: Any, label: str, name: str | None = None, linked: bool = False) -> Any:
    """Returns a figure's component. A screen reader reads `label` instead.

    If it is `linked`, a click on a point opens the address in that point's `customdata`.
    """
    identity: dict[str, Any] = {"id": {"linked": name} if linked else name} if name else {}
    height = figure["layout"]["height"]  # reserved, so that the page does not jump when the figure comes
    config: Any = theme.CONFIG
    named: dict[str, Any] = {"aria-label": label}
    graph = dcc.Graph(figure=figure, config=config, style={"height": height}, **identity)
    return html.Div(graph, role="img", className="chart", style={"minHeight": height}, **named)


def diff_lines(lines: Sequence[str]) -> Any:
    """Returns a coloured unified diff. Neighbouring lines of one kind share a component, as there can be thousands."""
    runs = itertools.groupby(lines, key=lambda line: _LINE_KINDS.get(line[:1], ""))
    return html.Pre([html.Div("\n".join(run), className=kind) for kind, run in runs], className="diff")


def muted(content: Any) -> Any:
    """Returns a paragraph in a fainter colour."""
    return html.P(content, className="muted")


def folded(summary: Any, *body: Any, is_open: bool = False) -> Any:
    """Returns content that a click on its summary shows or hides."""
    return html.Details([html.Summary(summary), *body], open=is_open)


def more_facts(*facts: str | None) -> str:
    """Returns the facts that are not empty, each after a " · ", to follow a first one."""
    return "".join(f" · {fact}" for fact in facts if fact)


def state_badge(alert: Alert) -> Any:
    kind = "unsure" if alert_text.is_unconfirmed(alert) else _STATE_KINDS.get(alert.state, "")
    return badge(f"{alert_text.mark(alert)} {alert_text.status(alert)}", kind)


def alert_byline(project: Project, alert: Alert) -> list[Any]:
    """Returns the hash, the author and the date of an alert's culprit."""
    commit = project.commits[alert.commit]
    return [html.Code(commit.short), more_facts(commit.author, f"{commit.date:%Y-%m-%d}")]


def why_url(finding: Finding) -> str | None:
    """Returns the address of a finding's Why page, or None unless it is a series' change between two commits."""
    if finding.series is None or finding.since is None:
        return None
    return urls.why(finding.since, finding.until, finding.series)


def movement(cells: alert_text.FindingCells) -> str:
    """Returns "before → after", or nothing for a finding without values, such as a failure."""
    return f"{cells.before} → {cells.after}" if cells.before else ""


def finding_badge(finding: Finding) -> Any:
    return badge(alert_text.size(finding), "" if finding.undone_by else "worse")
