"""Tables and diffs for a terminal. Users' text goes in as `Text`, so it is never read as markup."""

from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from perfboard.analysis.series import Verdict
from perfboard.analysis.why.artifacts import ArtifactDiff
from perfboard.report import text
from perfboard.report.escaping import printable

VERDICT_STYLES = {Verdict.WORSE: "bold red", Verdict.BETTER: "green", Verdict.UNDECIDED: "yellow"}
DIFF_LINES = 40  # of a diff that is not asked for whole

_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


def plain_text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def print_table(console: Console, headers: Iterable[str], rows: list[list[Text]]) -> None:
    if rows:
        console.print(table_of(headers, rows))


def table_of(headers: Iterable[str], rows: list[list[Text]]) -> Padding:
    """Without the columns that are empty."""
    kept = [(header, cells) for header, *cells in zip(headers, *rows, strict=True) if any(cells)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header, _ in kept:
        is_number = header in ("base", "head", "before", "after", "change")
        table.add_column(header, justify="right" if is_number else "left", overflow="fold")
    for row in zip(*(cells for _, cells in kept), strict=True):
        table.add_row(*row)
    return Padding(table, (1, 0, 1, 2), expand=False)


def indented(content: Text, by: int = 2) -> Padding:
    """Also where it wraps, so that a line break in a user's text cannot pass for the start of another entry."""
    return Padding(content, (0, 0, 0, by), expand=False)


def diff_lines(diff: ArtifactDiff, limit: int | None) -> Iterator[Text]:
    shown = diff.lines[:limit]
    yield from (plain_text(line, _DIFF_STYLES.get(line[:1], "")) for line in shown)
    if left_out := len(diff.lines) - len(shown):
        yield Text(f"and {text.plural(left_out, 'more line')}", "dim")


def print_diff(console: Console, diff: ArtifactDiff, limit: int | None = DIFF_LINES) -> None:
    console.print(indented(plain_text(diff.name, "bold")))
    for line in diff_lines(diff, limit):
        console.print(Text("    ") + line, soft_wrap=True)
