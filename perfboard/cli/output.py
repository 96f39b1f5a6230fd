"""Prints for the commands: results go to standard output, and everything else to standard error."""

from __future__ import annotations

import contextlib
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from perfboard.errors import PerfboardError

if TYPE_CHECKING:
    from rich.console import Console

    from perfboard.analysis.compare.model import Reportable


_PIPE_WIDTH = 400  # rows stay whole for grep


def warn(message: str) -> None:
    """Prints a warning, an error or progress to standard error, with control characters escaped."""
    from perfboard.report.escaping import escape_for_terminal

    print(escape_for_terminal(message), file=sys.stderr)


def echo(text: str) -> None:
    """Prints a result with control characters escaped. It flushes, to keep its place among the warnings in a log."""
    from perfboard.report.escaping import escape_for_terminal

    print(escape_for_terminal(text), flush=True)


def console() -> Console:
    """Returns a rich console for standard output. It prints text literally, without reading markup or emoji codes."""
    from rich.console import Console

    class Output(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # rich would exit with 1, which means a regression

    return Output(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)


def print_report(found: Reportable, format_name: str, everything: bool) -> None:
    """Prints a comparison or a check. `everything` adds the unchanged metrics to the text format."""
    from perfboard.report import formats, terminal

    if format_name == formats.TEXT:
        terminal.print_comparison(console(), found, everything)
    else:
        sys.stdout.write(formats.render_for_log(found, format_name))


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


@contextlib.contextmanager
def open_output(output: Path | None, store_name: str) -> Iterator[TextIO]:
    """Opens the `--output` file, or else standard output, for UTF-8 text. It refuses to overwrite the store."""
    if output and output.exists() and Path(store_name).exists() and output.samefile(store_name):
        raise PerfboardError(f"{output} is the store itself; name another file")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    try:
        with output.open("w", encoding="utf-8", newline="") if output else contextlib.nullcontext(sys.stdout) as file:
            yield file
            file.flush()
    except BrokenPipeError:  # `| head` has read enough
        raise
    except OSError as error:
        raise PerfboardError(f"{output or 'the output'} cannot be written: {error.strerror}") from None
