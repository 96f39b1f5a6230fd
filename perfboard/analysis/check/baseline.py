"""Finds stored results for a check whose base cannot be built, in the local store or on a server.

A check compares a pull request's *head* with its *base*. Stored results stand in for the base only if they have the
head's *variant* (the user's label for a configuration) and its *toolchain* (the same versions of the packages). Only
their exact metrics are used, since times from another job are not comparable.
"""

import abc
from collections.abc import Iterator, Sequence
from pathlib import Path

from perfboard.analysis.check.judging import by_subject, without_noisy_metrics
from perfboard.analysis.series import Subject
from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.results import Result, Status
from perfboard.results.protocol import MAX_COMMITS
from perfboard.results.run import Run, is_same_toolchain
from perfboard.results.runfile import RunFileError, from_document
from perfboard.store import ResultStore


class BaselineRuns(abc.ABC):
    """Gives the runs without local edits of one project and variant, by commit."""

    source: str  # where they are, for the report
    _config: Config

    @abc.abstractmethod
    def has(self, commit: str) -> bool:
        """Returns whether the commit has any such run."""

    @abc.abstractmethod
    def _runs(self, commit: str, head: Run) -> Iterator[Run]:
        """Yields the commit's runs that have the head's toolchain, oldest first."""

    def exact_results(self, commit: str, head: Run) -> dict[Subject, Result]:
        """Returns each benchmark's latest ok result with the head's toolchain, without its noisy metrics."""
        found: dict[Subject, Result] = {}
        for run in self._runs(commit, head) if self.has(commit) else ():
            found |= by_subject(run.with_status(Status.OK), self._config.policy)
        return without_noisy_metrics(found)

    def nearest(self, ancestors: Sequence[str], head: Run) -> tuple[int, dict[Subject, Result]] | None:
        """Returns the index and the results of the first of the commits that has exact metrics, or None."""
        for index, commit in enumerate(ancestors):
            results = self.exact_results(commit, head)
            if any(result.metrics for result in results.values()):
                return index, results
        return None


class StoredRuns(BaselineRuns):
    """Reads the runs from the configured store. A store that does not exist has none, and is not created."""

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

    def _runs(self, commit: str, head: Run) -> Iterator[Run]:
        with ResultStore(self._config.db, create=False) as store:
            for uid in self._by_commit[commit]:
                if is_same_toolchain(store.environment(uid)[1], head.packages, self._config.project):
                    yield store.run(uid)


class ServerRuns(BaselineRuns):
    """Fetches the runs from the configured server, for the commits in `line`: the base and its ancestors.

    A failure of the first request is raised. Later ones are added to `notes`, and end the use of the server.
    """

    source = "the server"

    def __init__(self, config: Config, variant: str, line: Sequence[str], notes: list[str]) -> None:
        from perfboard.client.server import ServerClient

        self._config, self._variant, self._notes = config, variant, notes
        self._client = ServerClient(config.server, retries=1)  # a check should not wait long for a fallback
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
        """Keeps the runs of the first of the commits that has any, and returns all the commits that have some."""
        query = {"project": self._config.project, "variant": self._variant, "commit": ",".join(commits)}
        answer = self._client.call("/baseline", query)
        try:
            self._fetched[answer["commit"]] = [from_document(document, "a run") for document in answer["runs"]]
            return set(answer["measured"])
        except RunFileError as error:
            raise PerfboardError(f"it sent {error}") from None
        except (KeyError, TypeError):
            raise PerfboardError(f"{self._client.url} did not answer as perfboard does") from None


def baseline_runs(config: Config, variant: str, line: Sequence[str], notes: list[str]) -> BaselineRuns | None:
    """Returns the server's runs or the store's, whichever have the nearer commit of `line`, or None if neither has one.

    Whatever goes wrong is added to `notes`.
    """
    found: list[BaselineRuns] = []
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
