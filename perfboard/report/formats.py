"""Lists the file formats in which a comparison or a check can be reported.

To add a format, write a module with a function from a `Reportable` to text, and add a row to `FORMATS`. The format is
then a choice of `--format` in `perfboard compare` and `perfboard check`, and gets the flags `--NAME FILE` in
`perfboard check` and `--perfboard-NAME PATH` in pytest.

`perfboard --help` and every pytest session import this module, so the writers are named here and imported when used.
"""

import pkgutil
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from perfboard.analysis.compare.model import Reportable

TEXT = "text"  # the commands' default. It is not in the table, since `terminal` prints it to a console, in colour


class ReportFormat(NamedTuple):
    """Describes one format: what help texts call it, and where its writer is."""

    title: str
    writer: str  # as "module:function"


FORMATS = {
    "json": ReportFormat("JSON", "perfboard.report.json:to_json"),
    "markdown": ReportFormat("Markdown", "perfboard.report.markdown:to_markdown"),
    "junit": ReportFormat("JUnit XML", "perfboard.report.junit:to_junit"),
    "csv": ReportFormat("CSV", "perfboard.report.csv:to_csv"),
}


def render(found: "Reportable", name: str) -> str:
    """Returns the report in the format of that name. It ends with a line break."""
    report: str = pkgutil.resolve_name(FORMATS[name].writer)(found)
    return report


def render_for_log(found: "Reportable", name: str) -> str:
    """Returns the report for standard output, with nothing in it that a CI runner would take for a command."""
    from perfboard.report.escaping import escape_ci_commands

    return escape_ci_commands(render(found, name))


def file_flag_help(name: str) -> str:
    """Returns the help of the flag that saves a check's report in a format."""
    return f"Also write the report to this file, as {FORMATS[name].title}."
