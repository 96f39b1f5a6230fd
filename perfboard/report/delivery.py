"""Sends a finished check to the files that were asked for and, in GitHub Actions, to the job and the pull request.

`perfboard check` and the pytest plugin both end here.
"""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from perfboard.analysis.compare.model import CheckResult
from perfboard.errors import PerfboardError
from perfboard.report.escaping import escape_for_terminal
from perfboard.report.formats import render
from perfboard.report.github import job
from perfboard.report.github.api import GitHubError
from perfboard.report.github.comment import KEY_VARIABLE, comment_on_event, without_token


def deliver(
    check: CheckResult,
    files: Mapping[str, Path | str | None] | None = None,
    *,
    comment: bool = True,
    environ: Mapping[str, str] = os.environ,
) -> list[str]:
    """Delivers a check, and returns lines that tell the user what happened.

    `files` maps the name of a format to the file for it, or to None for no file. A file that cannot be written is the
    only error, and it is raised after everything else has been delivered.
    """
    unwritten = []
    for name, path in (files or {}).items():
        if path:
            try:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_bytes(without_token(render(check, name), environ).encode())
            except OSError as error:
                unwritten.append(f"{path}: cannot be written: {error.strerror}")
    messages = _deliver_to_github(check, comment, environ) if environ.get("GITHUB_ACTIONS") == "true" else []
    if unwritten:
        raise PerfboardError("; ".join(unwritten))
    return list(map(escape_for_terminal, messages))


def _deliver_to_github(check: CheckResult, comment: bool, environ: Mapping[str, str]) -> list[str]:
    """Writes the annotations, the job summary and the comment. A failure becomes a message, and is never raised."""
    key = environ.get(KEY_VARIABLE, "")
    messages = []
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
                messages.append("No job summary: this step's is full.")
        except OSError as error:
            messages.append(f"No job summary: {path} cannot be written: {error.strerror}.")
    try:
        return messages + (comment_on_event(check, environ, key) if comment else [])
    except GitHubError as error:
        return [*messages, f"No comment: {error}."]
