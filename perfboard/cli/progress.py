"""Shows progress and the time left on standard error: as a bar on a terminal, and as an occasional line in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from perfboard.cli.output import warn
from perfboard.report.escaping import one_line
from perfboard.runner.sessions.journal import Progress

LOG_EVERY = 15.0  # seconds
_MAX_NAME = 200

Show = Callable[[float, str], None]  # takes the share that is done, and a line of text


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


class ProgressMeter:
    """Estimates the time that a run over commits has left. Without `show`, its lines go to the log."""

    def __init__(
        self,
        commits: int,
        show: Show | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._commits, self._show, self._clock = commits, show, clock
        self._began = self._logged = self._commit_began = clock()
        self._done, self._label = 0, ""
        self._first: tuple[float, int] | None = None  # when this commit's first benchmark started, and after how many

    def start_commit(self, done: int, name: str) -> None:
        """Reports that a commit starts, after `done` others."""
        self._done, self._label, self._first = done, f"[{done + 1}/{self._commits}] ", None
        self._commit_began = self._clock()
        self._report(0, name, self._per_commit() * (self._commits - done) if done else None, is_due=True)

    def __call__(self, progress: Progress) -> None:
        """Reports that a benchmark starts. The time left comes from the pace of the benchmarks and commits so far."""
        now, left = self._clock(), None
        self._first = self._first or (now, progress.done)
        since, before = self._first
        if progress.done > before:  # building, starting and what was resumed say nothing about a benchmark's pace
            left = (now - since) / (progress.done - before) * (progress.total - progress.done)
            per_commit = self._per_commit() if self._done else now - self._commit_began + left
            left += per_commit * (self._commits - self._done - 1)
        elif self._done:
            left = self._per_commit() * (self._commits - self._done) - (now - self._commit_began)
        text = f"benchmark {progress.done + 1} of {progress.total}: {progress.benchmark}"
        self._report(progress.done / max(progress.total, 1), text, left, is_due=now - self._logged >= LOG_EVERY)

    def _per_commit(self) -> float:
        return (self._commit_began - self._began) / self._done

    def _report(self, share: float, text: str, left: float | None, is_due: bool) -> None:
        estimate = "" if left is None else f"about {format_duration(left)} left; "
        line = self._label + estimate + one_line(text, _MAX_NAME)
        if self._show:
            self._show((self._done + share) / self._commits, line)
        elif is_due:
            self._logged = self._clock()
            warn(line)


@contextlib.contextmanager
def progress_meter(commits: int) -> Iterator[ProgressMeter]:
    with _bar() as show:
        yield ProgressMeter(commits, show)


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    """Yields a callback that draws a bar without the time left, for work of uneven steps. A log gets nothing."""
    with _bar() as show:

        def on_progress(now: Progress) -> None:
            if show:
                show(now.done / max(now.total, 1), one_line(now.benchmark, _MAX_NAME))

        yield on_progress


@contextlib.contextmanager
def _bar() -> Iterator[Show | None]:
    """Yields a function that draws the bar, or None if standard error is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console
    from rich.table import Column

    columns = bars.BarColumn(24), bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    # Drawn only when something changes, so as not to compete with what is being timed.
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda share, line: bar.update(task, completed=share, description=line, refresh=True)
