"""Takes a check to wherever it was asked for: files and, in GitHub Actions, the job and the pull request."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from perfboard.analysis.compare.model import CheckResult
from perfboard.errors import PerfboardError
from perfboard.report.check_file import check_json
from perfboard.report.escaping import escape_ci_commands, escape_for_terminal
from perfboard.report.github import job
from perfboard.report.github.api import GitHubError
from perfboard.report.github.comment import KEY_VARIABLE, comment_on_event, without_token
from perfboard.report.junit import to_junit
from perfboard.report.markdown import to_markdown


def render(check: CheckResult, format: str) -> str:
    """As "json", "junit" or "markdown". It ends with a line break, and is safe to print to a CI log."""
    if format == "markdown":
        return escape_ci_commands(to_markdown(check))
    return {"json": check_json, "junit": to_junit}[format](check)


def deliver(
    check: CheckResult,
    *,
    json: Path | str | None = None,
    junit: Path | str | None = None,
    markdown: Path | str | None = None,
    comment: bool = True,
    environ: Mapping[str, str] = os.environ,
) -> list[str]:
    """Returns lines to tell the user. Only a file that cannot be written is an error, raised after the rest is done."""
    unwritten = []
    for path, write in (json, check_json), (junit, to_junit), (markdown, to_markdown):
        if path:
            try:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_bytes(without_token(write(check), environ).encode())
            except OSError as error:
                unwritten.append(f"{path}: cannot be written: {error.strerror}")
    told = _tell_github(check, comment, environ) if environ.get("GITHUB_ACTIONS") == "true" else []
    if unwritten:
        raise PerfboardError("; ".join(unwritten))
    return list(map(escape_for_terminal, told))


def _tell_github(check: CheckResult, comment: bool, environ: Mapping[str, str]) -> list[str]:
    key = environ.get(KEY_VARIABLE, "")
    told = []
    # The runner reads commands from both streams, and standard output may be carrying JSON.
    # A command must start its line, even where both streams go to one pipe and pytest has left a line open.
    if commands := list(job.annotations(check)):
        sys.stdout.flush()
        print(without_token("\n".join(["", *commands]), environ), file=sys.stderr, flush=True)
    if path := environ.get("GITHUB_STEP_SUMMARY"):
        try:
            summary = job.summary(check, Path(path), key)
            with open(path, "ab") as file:
                file.write(without_token(summary, environ).encode())
            if not summary:
                told.append("No job summary: this step's is full.")
        except OSError as error:
            told.append(f"No job summary: {path} cannot be written: {error.strerror}.")
    try:
        return told + (comment_on_event(check, environ, key) if comment else [])
    except GitHubError as error:
        return [*told, f"No comment: {error}."]
