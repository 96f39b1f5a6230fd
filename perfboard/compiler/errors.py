"""The errors that the compiler raises for a user's mistake."""


class CompileError(Exception):
    """A program cannot be compiled or called as given. The compiler's other errors derive from it.

    `cause` says what is wrong. `where` is the place in the user's source or text file, as `file:line`, or None.
    """

    def __init__(self, cause: str, where: str | None = None) -> None:
        super().__init__(f"{where}: {cause}" if where else cause)
        self.cause = cause
        self.where = where


class GraphError(CompileError):
    """A graph or its text is malformed."""


class UnsupportedError(CompileError):
    """The program uses something that the compiler does not know."""


class TargetUnavailableError(CompileError):
    """This machine cannot compile for the target, or cannot run its code."""


class ScheduleError(CompileError):
    """A schedule step does not apply to its loop nest."""


class StaticSizeError(UnsupportedError):
    """Something needs a size's value when compiling, but the size is symbolic."""


class StorageError(UnsupportedError):
    """A tensor reaches past the end of its storage, so that not even eager torch could read it."""


def with_location(error: CompileError, where: str | None) -> CompileError:
    """The error, placed at `where` unless it has a place already."""
    return type(error)(error.cause, error.where or where)
