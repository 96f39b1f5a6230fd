"""Lists the subcommands of `perfboard`, and starts the one that is asked for."""

import gc
import io
import sys
import traceback
from typing import Annotated

import typer

from perfboard import __version__
from perfboard.cli.commands import (
    alerts,
    bisect,
    check,
    comment,
    compare,
    db,
    demo,
    explain,
    export,
    import_,
    init,
    plugins,
    profile,
    publish,
    push,
    run,
    serve,
    sync,
    token,
)
from perfboard.cli.framework import command_group, quiet_interrupts
from perfboard.exit_status import Exit

_HELP = """Tells a team which commit made things slower, and why.

\b
Examples:
  perfboard init
  perfboard run
  perfboard check --base main
"""
_DB_HELP = """Copy, back up, check and prune the store.

\b
Example:
  perfboard db backup backups/
"""
_TOKEN_HELP = """Make, list and revoke the tokens of a server.

\b
Example:
  perfboard token create --project shop --write
"""
_STATUSES = "Exit status: 0 clean, 1 regression, 2 wrong usage or input, 3 a benchmark failed or nothing was measured."

app = command_group(
    _HELP,
    demo.demo,
    init.init,
    run.run,
    compare.compare,
    check.check,
    bisect.bisect,
    profile.profile,
    alerts.alerts,
    explain.explain,
    import_.import_,
    export.export,
    sync.sync,
    comment.comment,
    publish.publish,
    push.push,
    serve.serve,
    plugins.plugins,
    epilog=_STATUSES,
)
app.add_typer(command_group(_DB_HELP, db.copy, db.backup, db.check, db.prune), name="db")
app.add_typer(command_group(_TOKEN_HELP, token.create, token.list_, token.revoke), name="token")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"perfboard {__version__}")
        raise typer.Exit


@app.callback()
def _own_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Runs the command line, as the `perfboard` script and `python -m perfboard` do."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has every character
    gc.set_threshold(100_000)  # at Python's 700, collecting takes a third of a large import
    try:
        with quiet_interrupts():
            app(prog_name="perfboard")
    except Exception:
        traceback.print_exc()
        sys.exit(Exit.FAILED)  # Python's own 1 would make a fault in perfboard read as a regression
