"""Looks in the store, or on a server, for a check's baseline."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from perfboard.analysis.check.judging import by_subject
from perfboard.analysis.series import Subject
from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.results import Result, Status
from perfboard.results.protocol import MAX_COMMITS
from perfboard.results.run import Run, is_same_toolchain
from perfboard.results.runfile import RunFileError, from_document
from perfboard.store import ResultStore


class StoredRuns:
    """The clean runs of a project, where there is a store at all."""

    source = "the store"

    def __init__(self, config: Config, variant: str = "") -> None:
        self._config = config
        self._by_commit: dict[str, list[str]] = {}
        if "://" in config.db or Path(config.db).exists():
            with ResultStore(config.db, create=False) as store:
                runs = store.runs(config.project)
            for run in runs[~runs["dirty"].astype(bool) & (runs["variant"] == variant)].itertuples():
                self._by_commit.setdefault(str(run.commit), []).append(str(run.run))

    def has(self, commit: str) -> bool:
        return commit in self._by_commit

    def exact_results(self, commit: str, head: Run) -> dict[Subject, Result]:
        """Of the runs with the head's toolchain, the latest result that is ok, less its noisy metrics."""
        found: dict[Subject, Result] = {}
        for run in self._runs(commit, head) if self.has(commit) else ():
            found |= by_subject(map(_exact, run.with_status(Status.OK)), self._config.policy)
        return found

    def nearest(self, ancestors: Sequence[str], head: Run) -> tuple[int, dict[Subject, Result]] | None:
        """The first of them that has exact results, by its index."""
        for index, commit in enumerate(ancestors):
            results = self.exact_results(commit, head)
            if any(result.metrics for result in results.values()):
                return index, results
        return None

    def _runs(self, commit: str, head: Run) -> Iterator[Run]:
        with ResultStore(self._config.db, create=False) as store:
            for uid in self._by_commit[commit]:
                if is_same_toolchain(store.environment(uid)[1], head.packages, self._config.project):
                    yield store.run(uid)


class ServerRuns(StoredRuns):
    """Those that a server has of `line`: a commit and its ancestors. Trouble after the first answer goes to `notes`."""

    source = "the server"

    def __init__(self, config: Config, variant: str, line: Sequence[str], notes: list[str]) -> None:
        from perfboard.client.server import ServerClient

        self._config, self._variant, self._notes = config, variant, notes
        self._connection = ServerClient(config.server, retries=1)  # measuring the base is quicker than waiting
        self._fetched: dict[str, list[Run]] = {}
        self.measured = self._fetch(line[:MAX_COMMITS])

    def has(self, commit: str) -> bool:
        return commit in self.measured

    def _runs(self, commit: str, head: Run) -> Iterator[Run]:
        try:
            if commit not in self._fetched:
                self._fetch([commit])
        except PerfboardError as error:
            self._notes.append(f"The server was not used for {commit[:8]}: {error}.")
            self.measured = set()
        runs = self._fetched.get(commit, ())
        return (run for run in runs if is_same_toolchain(run.packages, head.packages, self._config.project))

    def _fetch(self, commits: Sequence[str]) -> set[str]:
        """Keeps the runs of the first that has any, and returns all that have."""
        query = {"project": self._config.project, "variant": self._variant, "commit": ",".join(commits)}
        answer = self._connection.call("/baseline", query)
        try:
            self._fetched[answer["commit"]] = [from_document(document, "a run") for document in answer["runs"]]
            return set(answer["measured"])
        except RunFileError as error:
            raise PerfboardError(f"it sent {error}") from None
        except (KeyError, TypeError):
            raise PerfboardError(f"{self._connection.url} did not answer as perfboard does") from None


def baseline_runs(config: Config, variant: str, line: Sequence[str], notes: list[str]) -> StoredRuns | None:
    """The server's or the store's, whichever has the nearer commit of `line`. What went wrong is added to `notes`."""
    found: list[StoredRuns] = []
    try:
        if config.server:
            found.append(ServerRuns(config, variant, line, notes))
            if not found[0].has(line[0]):
                notes.append(f"The server has no run of {line[0][:8]}.")
    except PerfboardError as error:
        notes.append(f"The server was not used: {error}.")
    try:
        found.append(StoredRuns(config, variant))
    except PerfboardError as error:
        notes.append(f"The store was not used: {error}.")
    return next((runs for commit in line for runs in found if runs.has(commit)), None)


def _exact(result: Result) -> Result:
    return dataclasses.replace(result, metrics=tuple(metric for metric in result.metrics if metric.exact))
