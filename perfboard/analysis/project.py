"""A project's runs in a store, and the commits that its trend line follows."""

from __future__ import annotations

import dataclasses
import heapq
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from functools import cached_property

import pandas as pd

from perfboard.analysis.benchmarks import BenchmarkIdentities, names_before_masking
from perfboard.analysis.detectors import DetectorLookup, no_detectors
from perfboard.analysis.series import Series, joined_series, stored_series
from perfboard.config import Config, find_root
from perfboard.errors import PerfboardError
from perfboard.policy import Policy, read_policy
from perfboard.results import Commit
from perfboard.results.scope import Scope
from perfboard.store import ResultStore

MIN_PREFIX = 4  # characters of a hash or of a run's id that can stand for it

# The hashes along a branch's first parents in the repository, newest first; none where there is no repository.
FirstParents = Callable[[str], Sequence[str]]


def choose_project(store: ResultStore, asked: str | None, configured: str) -> str:
    """The one asked for, else the configured one if it has runs, else the only one."""
    known = store.projects()
    if not known:
        raise PerfboardError(f"the store {store.name} has no runs yet; record one with `perfboard run`")
    if asked is None and configured not in known and len(known) == 1:
        return known[0]
    if (asked or configured) not in known:
        raise PerfboardError(
            f"the store has no project {asked or configured}; give --project one of {', '.join(known)}"
        )
    return asked or configured


def is_configured(name: str, config: Config) -> bool:
    """Whether the folder is this project's. Another project's settings and git history must not redo its alerts."""
    return name == config.project and find_root(config.root) is not None


class Project:
    """A snapshot: it does not see runs that are added after it has looked.

    Without a policy, it takes the settings under which the project was last analysed.
    """

    def __init__(
        self,
        store: ResultStore,
        name: str,
        branch: str | None = None,
        in_git: FirstParents = lambda branch: (),
        policy: Policy | None = None,
        detectors: DetectorLookup = no_detectors,
    ) -> None:
        self._in_git, self._find_detectors = in_git, detectors
        self.checkpoint = store.alerts(name).checkpoint()  # before the runs, so that it cannot be ahead of them
        if policy is None:
            policy = read_policy(self.checkpoint.settings.get("policy", {}))
            branch = branch or self.checkpoint.settings.get("branch")
        self.store, self.name, self.configured_branch, self._policy = store, name, branch, policy
        self.detectors = detectors(policy)
        # Runs first: whatever they refer to was stored with them, and so is found by every later query.
        self.runs: pd.DataFrame = store.runs(name)
        self.commits: dict[str, Commit] = store.commits(name)

    def reloaded(self) -> Project:
        return Project(self.store, self.name, self.configured_branch, self._in_git, self._policy, self._find_detectors)

    @cached_property
    def masked_names(self) -> dict[str, str]:
        """Today's masked names, by the names that were stored before masking."""
        return names_before_masking(self.store, self.name, self.runs)

    @cached_property
    def policy(self) -> Policy:
        """The settings, with the aliases that nobody could write down without giving a secret away."""
        return dataclasses.replace(self._policy, aliases=self.masked_names | self._policy.aliases)

    @cached_property
    def benchmarks(self) -> BenchmarkIdentities:
        return BenchmarkIdentities(
            self.store, self.name, self.policy, self.runs, lambda run: self._recency.get(run, -1)
        )

    @cached_property
    def stored_series(self) -> dict[int, Series]:
        """The series before they are joined: each has the parameters and the gating that its own values had."""
        return stored_series(self.store, self.name, self.policy)

    @cached_property
    def series(self) -> dict[int, Series]:
        """By each stored id. Ids that an alias, a change of parameters or one of gating joins give the same series."""

        def latest(parts: Sequence[Series]) -> Series:
            pieces = self.store.values([part.id for part in parts], self._recency)
            points = ((self._recency[run], number) for piece in pieces for number, run, _ in piece.to_numpy().tolist())
            return self.stored_series[max(points, default=(0, parts[-1].id))[1]]

        def params_of(series: Series) -> str:
            return self.benchmarks.params(series.benchmark, series.params)

        return joined_series(self.stored_series.values(), params_of, latest)

    @cached_property
    def _recency(self) -> dict[int, int]:
        """Ranks the runs by their numbers. The trend line comes last, so that no other branch speaks for it."""
        ordered = [*self.runs["number"].tolist(), *self.trend_runs["number"].tolist()]
        return {number: rank for rank, number in enumerate(ordered)}

    def stored_ids(self, of_series: Collection[int]) -> list[int]:
        """Under all the names that these series have had."""
        wanted = {self.series[number].id for number in of_series if number in self.series}
        return sorted(number for number, series in self.series.items() if series.id in wanted)

    @cached_property
    def clean_runs(self) -> pd.DataFrame:
        runs = self.runs
        return runs[runs["commit"].notna() & ~runs["dirty"].astype(bool) & (runs["problem"] == "")]

    def scopes(self, runs: Collection[str]) -> list[Scope]:
        """Returns the scopes of the runs that have these ids."""
        return self.runs[self.runs["run"].isin(runs)]["scope"].tolist()

    @cached_property
    def branch(self) -> str | None:
        """The tracked branch: the configured one, else main or master, else the one with the most runs."""
        used = self.clean_runs["branch"].dropna().value_counts()
        return self.configured_branch or next((name for name in ("main", "master", *used.index) if name in used), None)

    @cached_property
    def trend(self) -> list[Commit]:
        """The measured commits on the tracked branch's first-parent line, oldest first."""
        measured = set(self.clean_runs["commit"].tolist())
        return [commit for commit in self.first_parents if commit.sha in measured]

    @cached_property
    def first_parents(self) -> list[Commit]:
        """The trend line with the commits that were not measured, as far as they are known."""
        return self.line(self.branch)

    @cached_property
    def positions(self) -> dict[str, int]:
        """Of each commit in `trend`."""
        return {commit.sha: position for position, commit in enumerate(self.trend)}

    @cached_property
    def trend_runs(self) -> pd.DataFrame:
        """The runs on the trend line, with each one's `position`, in order of that and then of time."""
        runs = self.clean_runs.assign(position=self.clean_runs["commit"].map(self.positions)).dropna(subset="position")
        return runs.astype({"position": int}).sort_values("position", kind="stable")

    @cached_property
    def has_several_machines(self) -> bool:
        """On the trend line."""
        return self.trend_runs["machine"].nunique() > 1

    def between(self, since: str | None, until: str) -> list[Commit]:
        """The known first parents after `since`, up to and including `until`, oldest first."""
        if until not in self._places or since not in self._places:
            return [self.commits[until]]
        return self.first_parents[self._places[since] + 1 : self._places[until] + 1]

    def former_position(self, sha: str) -> int | None:
        """Where a commit that has left the trend line was on it, if its history is known to join the line."""
        measured, behind = set(self.clean_runs["commit"]), 0
        for commit in self.ancestry(sha):
            if commit.sha in self.positions:
                return self.positions[commit.sha] + behind
            behind += commit.sha in measured
        return None

    @cached_property
    def _places(self) -> dict[str | None, int]:
        return {commit.sha: place for place, commit in enumerate(self.first_parents)}

    def line(self, branch: str | None) -> list[Commit]:
        """The known first-parent history of a branch, oldest first. What a rebase left behind is not on it."""
        runs = self.clean_runs
        # A commit that was measured on another branch and then merged by fast-forward belongs here too.
        measured = set(runs["commit"].tolist())
        in_git = [sha for sha in self._in_git(branch) if sha in measured] if branch else []
        own = runs["commit"][runs["branch"] == branch] if branch else runs["commit"]
        placed = self._joined(self._tips(in_git, own.tolist()))
        # Imported commits without known parents go in by date. Where their files name no branch, it is the tracked one.
        named = runs["commit"][runs["branch"].fillna(self.branch or "") == branch] if branch else runs["commit"]
        on_line = {commit.sha for commit in placed}
        others = (self.commits[sha] for sha in dict.fromkeys([*named.tolist(), *in_git]) if sha not in on_line)
        loose = sorted((commit for commit in others if not commit.is_placed), key=_date)
        return list(heapq.merge(placed, loose, key=_date))

    def _tips(self, in_git: list[str], measured: list[str]) -> list[Commit]:
        """The commits that none of the others descends from: git's first, then the one that was measured last."""
        newest_first = in_git + measured[::-1]
        behind: set[str] = set()
        for sha in newest_first:
            for commit in itertools.islice(self.ancestry(sha), 1, None):
                if commit.sha in behind:
                    break
                behind.add(commit.sha)
        tips = [self.commits[sha] for sha in dict.fromkeys(newest_first) if sha not in behind]
        tips = [tip for tip in tips if tip.is_placed]
        if in_git and in_git[0] in behind:
            # The clone is behind the store. A history that carries on from it is still likelier than one that does not.
            tips.sort(key=lambda tip: all(commit.sha != in_git[0] for commit in self.ancestry(tip.sha)))
        return tips

    def _joined(self, tips: list[Commit]) -> list[Commit]:
        """Their histories as one, oldest first.

        Histories that share a commit or a span of time are rivals, and the earlier tip wins. The others are pieces of
        one history with gaps, as shallow clones leave, and follow each other by date.
        """
        pieces: list[list[Commit]] = []
        for piece in (list(self.ancestry(tip.sha)) for tip in tips):
            if not any(_overlap(piece, other) for other in pieces):
                pieces.append(piece)
        pieces.reverse()  # of two with one date, the one measured first comes first
        return [commit for piece in sorted(pieces, key=_chain_order) for commit in reversed(piece)]

    def ancestry(self, sha: str) -> Iterator[Commit]:
        """A commit and its first parents, as far as they are known."""
        seen = set()
        while sha in self.commits and sha not in seen:
            seen.add(sha)
            yield self.commits[sha]
            sha = next(iter(self.commits[sha].parents), "")


def _date(commit: Commit) -> datetime:
    return commit.date


def _chain_order(piece: list[Commit]) -> tuple[bool, datetime]:
    return bool(piece[-1].parents), piece[0].date


def _overlap(one: list[Commit], other: list[Commit]) -> bool:
    same_start = one[-1].parents[:1] == other[-1].parents[:1] if one[-1].is_placed else one[-1].sha == other[-1].sha
    return same_start or (one[-1].date < other[0].date and other[-1].date < one[0].date)
