"""Defines the errors that the compiler raises for a user's mistake."""


class CompileError(Exception):
    """Reports that a program cannot be compiled or called as given. The compiler's other errors derive from it.

    `cause` says what is wrong. `where` is the place in the user's source or text file, as `file:line`, or None.
    """

    def __init__(self, cause: str, where: str | None = None) -> None:
        super().__init__(f"{where}: {cause}" if where else cause)
        self.cause = cause
        self.where = where


class GraphError(CompileError):
    """Reports that a graph or its text is malformed."""


class UnsupportedError(CompileError):
    """Reports that the program uses something that the compiler does not support."""


class TargetUnavailableError(CompileError):
    """Reports that this machine cannot compile for the target, or cannot run its code."""


class ScheduleError(CompileError):
    """Reports that a schedule step does not apply to its loop nest."""


class StaticSizeError(UnsupportedError):
    """Reports that a size is symbolic where its value is needed. The program then compiles for each shape instead."""


class StorageError(UnsupportedError):
    """Reports that a tensor reaches past the end of its storage, so that not even eager torch could read it."""


def with_location(error: CompileError, where: str | None) -> CompileError:
    """Returns a copy of the error with `where` as its place, unless it has a place already."""
    return type(error)(error.cause, error.where or where)
