"""Implements `perfboard comment`, which posts a saved check on its pull request."""

import os
from pathlib import Path
from typing import Annotated

import typer

from perfboard.cli.output import warn


def comment(
    report: Annotated[Path, typer.Argument(metavar="REPORT", help="A file that `perfboard check --json` wrote.")],
    key: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Each key has its own comment. Default: PERFBOARD_COMMENT_KEY."),
    ] = None,
) -> None:
    """Post a saved check on its pull request, in GitHub Actions.

    This is for a check whose own job cannot write. It runs none of the pull request's code, and takes the pull request
    from the job's event. Exits with 0 whatever the check found.

    \b
    Example:
      perfboard comment report.json
    """
    from perfboard.report.check_file import read_check
    from perfboard.report.github.comment import KEY_VARIABLE, comment_saved

    chosen = os.environ.get(KEY_VARIABLE, "") if key is None else key
    for line in comment_saved(read_check(report), os.environ, chosen):
        warn(line)
