"""Fits typer to perfboard: plain help, and one line and a fixed exit status for whatever goes wrong."""

import atexit
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import typer
from typer.core import TyperCommand, TyperGroup

from perfboard.cli.output import warn
from perfboard.errors import PerfboardError
from perfboard.exit_status import INTERRUPTED, Exit, interrupt_handler, is_interrupt
from perfboard.results.runfile import RunFileError

CLOSED_PIPE = 141  # as a shell reports SIGPIPE; typer's own 1 would read as a regression
_FINALIZER_SECONDS = 0.05  # how long to wait for a finalizer to return, before an interrupt is raised again
# click's UsageError, which typer does not export. Some of its releases take click from outside, and others have a copy.
_UsageError: Any = typer.BadParameter.__base__


def command_group(text: str, *commands: Callable[..., None], epilog: str | None = None) -> typer.Typer:
    """Returns a group of commands. Each is named after its function, whose docstring is its help."""
    group = typer.Typer(
        cls=_PerfboardGroup,
        help=text,
        epilog=epilog,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for command in commands:
        group.command(command.__name__.rstrip("_"), cls=_PerfboardCommand)(command)
    return group


class _PerfboardGroup(TyperGroup):
    """Shows the help when there are no arguments, and reports any error in one line."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _report_errors(ctx):
            return super().parse_args(ctx, args or ["--help"])

    def invoke(self, ctx: Any) -> Any:
        with _report_errors(ctx):
            return super().invoke(ctx)


class _PerfboardCommand(TyperCommand):
    """Shows an argument by its metavar alone, where typer would add brackets and its Python type."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _report_errors(ctx):
            return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(argument.metavar for argument in self._of_kind("argument", ctx))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = [(argument.metavar, argument.help) for argument in self._of_kind("argument", ctx)]
        options = [option.get_help_record(ctx) for option in self._of_kind("option", ctx)]
        for title, rows in ("Arguments", arguments), ("Options", options):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _of_kind(self, kind: str, ctx: Any) -> list[Any]:
        return [parameter for parameter in self.get_params(ctx) if parameter.param_type_name == kind]


@contextlib.contextmanager
def _report_errors(context: Any) -> Iterator[None]:
    """Turns an expected error in the block into one line on standard error and the exit status for its kind."""
    try:
        try:
            yield
        except BaseException as error:
            if is_interrupt(error):
                raise typer.Exit(INTERRUPTED) from None
            raise
        finally:
            _flush_output()
    except BrokenPipeError:  # `| head` has read enough
        _discard(sys.stderr)  # it may be the same pipe
        raise typer.Exit(CLOSED_PIPE) from None
    except _UsageError as error:
        problem = " ".join(error.format_message().split()).rstrip(".")
        warn(f"error: {problem[0].lower()}{problem[1:]} (see `{context.command_path} --help`)")
        raise typer.Exit(Exit.USAGE) from None
    except (PerfboardError, RunFileError) as error:
        warn(f"error: {error}")
        raise typer.Exit(getattr(error, "status", Exit.USAGE)) from None
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        warn(f"error: {place}{error.strerror or error}; mend that, and run this again")
        raise typer.Exit(Exit.USAGE) from None
    except MemoryError:
        warn("error: there is not enough memory; give this command more, or less to do at once")
        raise typer.Exit(Exit.FAILED) from None


@contextlib.contextmanager
def quiet_interrupts() -> Iterator[None]:
    """Makes an interrupt end the process with status 130 and no traceback, wherever in a library it strikes.

    That is Ctrl-C, and SIGTERM while a command measures.
    """
    received: int | None = None
    report = sys.unraisablehook

    def interrupt(number: int, frame: object) -> None:
        nonlocal received
        received = number
        if disable := getattr(sys.modules.get("logging"), "disable", None):
            disable()  # SQLAlchemy and psycopg log what they then fail to clean up, with its traceback
        raise KeyboardInterrupt

    def on_unraisable(unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:  # Python drops one that strikes in a finalizer
            again = threading.Timer(_FINALIZER_SECONDS, signal.raise_signal, [received or signal.SIGINT])
            again.daemon = True
            again.start()
        elif not received:
            report(unraisable)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a shell's background job ignores it
        signal.signal(signal.SIGINT, interrupt)
    interrupt_handler.set(interrupt)
    sys.unraisablehook = on_unraisable
    try:
        yield
    except (Exception, KeyboardInterrupt):
        if not received:
            raise
        sys.exit(INTERRUPTED)  # an extension module may have put an error of its own in the interrupt's place
    finally:
        if signal.getsignal(signal.SIGINT) is interrupt:  # at exit, a handler could only print a traceback
            atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)


def _flush_output() -> None:
    """Flushes standard output now, since a failure while Python exits could not be reported in one line."""
    try:
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout)
        raise


def _discard(stream: TextIO) -> None:
    """Points a broken stream at the null device, or what is left in its buffer would fail again when Python exits."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
