"""Measures the checkout or a list of commits for `perfboard run`, and stores the runs.

`backlog.py` chooses the commits. Each becomes a job (`jobs.py`), which an executor runs, and its run is stored as soon
as it is done. The command then updates the alerts, and `follow_up.py` confirms and bisects them. Every finished
benchmark is on disk at once, so an interrupted command can be resumed.
"""

import dataclasses
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

from perfboard.results import Status
from perfboard.results.run import Run
from perfboard.results.runfile import write_run
from perfboard.results.scope import Shard
from perfboard.runner.errors import Interrupted
from perfboard.runner.git.commands import resolve
from perfboard.runner.nightly.backlog import record_partial_run
from perfboard.runner.nightly.jobs import CommitJob, Executor, run_locally
from perfboard.runner.sessions.journal import Progress
from perfboard.runner.sessions.measure import new_run_file
from perfboard.runner.sides.side import Side
from perfboard.runner.task import MeasurementTask


@dataclasses.dataclass(frozen=True)
class Nightly:
    """Measures and stores runs for one command. `output` is the run file to write, if the user has named one."""

    task: MeasurementTask
    shard: Shard | None
    output: Path | None
    again: bool  # whether to discard what an interrupted run had finished
    on_progress: Callable[[Progress], None]

    def measure_checkout(self) -> tuple[Run, Path]:
        """Measures the checkout in place, and returns the run and its file.

        Outside a repository nothing shows that the code is unchanged later, so an interrupted run is stored, not
        resumed.
        """
        config = self.task.config
        sha = resolve(config.root, "HEAD")
        job = self._job(sha or "")
        resume = job.resume_file(sha, "in place", with_edits=True) if sha else None
        try:
            run = self.task.measure(Side(config.root), options=job.options(resume))
            return self._save(run, resume.path if resume else None)
        except Interrupted as interruption:
            partial = dataclasses.replace(interruption.run, results=tuple(interruption.run.with_status(Status.OK)))
            if partial.results and resume:  # not stored, or the resumed run would store its samples twice
                write_run(partial, path := self.output or new_run_file(config))
                self.task.log(f"If you will not resume, `perfboard import` stores what was finished, from {path}")
            elif partial.results:
                self.task.save(partial, self.output)
            raise

    def measure_commits(
        self, shas: Sequence[str], executor: Executor = run_locally, on_start: Callable[[str], None] | None = None
    ) -> Generator[tuple[Run, Path], None, None]:
        """Yields each commit's run and its file. A run is stored as soon as the executor has finished it."""
        results = iter(executor([self._job(sha, on_start) for sha in shas]))
        try:
            for result in results:
                for run in result.other_runs:  # first, since the commit counts as measured once its own run is stored
                    yield run, self.task.save(run)
                yield self._save(result.run, result.resume_file)
        finally:
            if isinstance(results, Generator):  # so that it stops its processes now
                results.close()

    def _job(self, sha: str, on_start: Callable[[str], None] | None = None) -> CommitJob:
        return CommitJob(self.task, sha, self.shard, self.again, on_start, self.on_progress)

    def _save(self, run: Run, resume_file: Path | None) -> tuple[Run, Path]:
        path = self.task.save(run, self.output)
        if run.results and run.scope.is_partial:
            record_partial_run(self.task, self.shard, run.id)
        if resume_file:
            resume_file.unlink(missing_ok=True)
        return run, path
