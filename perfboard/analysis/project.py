"""Loads a project's runs from a store, and works out its series and its trend line.

The *trend line* is the list of measured commits along the tracked branch's first parents, oldest first. A commit's
*position* is its index in that list. A *series* is one metric of one benchmark over time, and the *policy* is the
project's thresholds, aliases and retired benchmarks.
"""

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
from perfboard.store.store import split_profile_runs

MIN_PREFIX = 4  # characters of a hash or of a run's id that can stand for it

# Returns the hashes along a branch's first parents in the repository, newest first; none without a repository.
FirstParents = Callable[[str], Sequence[str]]


def choose_project(store: ResultStore, asked: str | None, configured: str) -> str:
    """Returns the project that was asked for, else the configured one if it has runs, else the store's only one."""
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
    """Returns whether `config` comes from a checkout of the project `name`.

    If it does not, its settings and its git history must not be used to recompute that project's alerts.
    """
    return name == config.project and find_root(config.root) is not None


class Project:
    """Holds a project's runs and commits as of one moment: it does not see runs that are added later.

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
        self.runs, self.profile_runs = split_profile_runs(store.all_runs(name))
        self.commits: dict[str, Commit] = store.commits(name)
        self.machine_names = list(store.machines().values())

    def reloaded(self) -> Project:
        """Returns the project as the store now has it, with the same settings."""
        return Project(self.store, self.name, self.configured_branch, self._in_git, self._policy, self._find_detectors)

    @cached_property
    def masked_names(self) -> dict[str, str]:
        """Maps each benchmark name that was stored with a secret in it to today's name, which has the secret masked."""
        return names_before_masking(self.store, self.name, self.runs)

    @cached_property
    def policy(self) -> Policy:
        """Returns the policy, with `masked_names` added as aliases.

        Users cannot write those aliases in their settings, since the old names hold secrets.
        """
        return dataclasses.replace(self._policy, aliases=self.masked_names | self._policy.aliases)

    @cached_property
    def benchmarks(self) -> BenchmarkIdentities:
        return BenchmarkIdentities(
            self.store, self.name, self.policy, self.runs, lambda run: self._recency.get(run, -1)
        )

    @cached_property
    def stored_series(self) -> dict[int, Series]:
        """Returns the series as they are stored, before the property `series` joins those that continue each other."""
        return stored_series(self.store, self.name, self.policy)

    @cached_property
    def series(self) -> dict[int, Series]:
        """Returns the series by each stored id. Ids that differ only by an alias, parameters or gating share one."""

        def latest(parts: Sequence[Series]) -> Series:
            pieces = self.store.values([part.id for part in parts], self._recency)
            points = ((self._recency[run], number) for piece in pieces for number, run, _ in piece.to_numpy().tolist())
            return self.stored_series[max(points, default=(0, parts[-1].id))[1]]

        def params_of(series: Series) -> str:
            return self.benchmarks.params(series.benchmark, series.params)

        return joined_series(self.stored_series.values(), params_of, latest)

    @cached_property
    def _recency(self) -> dict[int, int]:
        """Maps each run's number to a rank that is higher for more recent runs.

        The trend line's runs rank above all others, so a run on another branch never counts as the latest.
        """
        ordered = [*self.runs["number"].tolist(), *self.trend_runs["number"].tolist()]
        return {number: rank for rank, number in enumerate(ordered)}

    def stored_ids(self, of_series: Collection[int]) -> list[int]:
        """Returns all the stored ids of these series, under every name that they have had."""
        wanted = {self.series[number].id for number in of_series if number in self.series}
        return sorted(number for number, series in self.series.items() if series.id in wanted)

    @cached_property
    def clean_runs(self) -> pd.DataFrame:
        """Returns the runs that measured a commit without local edits."""
        runs = self.runs
        return runs[runs["commit"].notna() & ~runs["dirty"].astype(bool) & (runs["problem"] == "")]

    def scopes(self, runs: Collection[str]) -> list[Scope]:
        """Returns the scopes of the runs that have these ids."""
        return self.runs[self.runs["run"].isin(runs)]["scope"].tolist()

    @cached_property
    def branch(self) -> str | None:
        """Returns the tracked branch: the configured one, else main or master, else the one with the most runs."""
        used = self.clean_runs["branch"].dropna().value_counts()
        return self.configured_branch or next((name for name in ("main", "master", *used.index) if name in used), None)

    @cached_property
    def trend(self) -> list[Commit]:
        """Returns the trend line: the measured commits among the tracked branch's first parents, oldest first."""
        measured = set(self.clean_runs["commit"].tolist())
        return [commit for commit in self.first_parents if commit.sha in measured]

    @cached_property
    def first_parents(self) -> list[Commit]:
        """Returns the trend line together with the commits that were not measured, as far as they are known."""
        return self.branch_history(self.branch)

    @cached_property
    def positions(self) -> dict[str, int]:
        """Returns each commit's index in `trend`, by its hash."""
        return {commit.sha: position for position, commit in enumerate(self.trend)}

    @cached_property
    def trend_runs(self) -> pd.DataFrame:
        """Returns the runs on the trend line with a column `position`, in order of that and then of time."""
        runs = self.clean_runs.assign(position=self.clean_runs["commit"].map(self.positions)).dropna(subset="position")
        return runs.astype({"position": int}).sort_values("position", kind="stable")

    @cached_property
    def has_several_machines(self) -> bool:
        """Returns whether the trend line's runs come from more than one machine."""
        return self.trend_runs["machine"].nunique() > 1

    def between(self, since: str | None, until: str) -> list[Commit]:
        """Returns the known first parents after `since`, up to and including `until`, oldest first."""
        if until not in self._first_parent_indices or since not in self._first_parent_indices:
            return [self.commits[until]]
        return self.first_parents[self._first_parent_indices[since] + 1 : self._first_parent_indices[until] + 1]

    def former_position(self, sha: str) -> int | None:
        """Returns the position that a commit had before it left the trend line, if its ancestors join the line."""
        measured, behind = set(self.clean_runs["commit"]), 0
        for commit in self.ancestry(sha):
            if commit.sha in self.positions:
                return self.positions[commit.sha] + behind
            behind += commit.sha in measured
        return None

    @cached_property
    def _first_parent_indices(self) -> dict[str | None, int]:
        return {commit.sha: place for place, commit in enumerate(self.first_parents)}

    def branch_history(self, branch: str | None) -> list[Commit]:
        """Returns a branch's known first parents, oldest first, without the commits that a rebase left behind."""
        runs = self.clean_runs
        # A commit that was measured on another branch and then merged by fast-forward belongs here too.
        measured = set(runs["commit"].tolist())
        in_git = [sha for sha in self._in_git(branch) if sha in measured] if branch else []
        own = runs["commit"][runs["branch"] == branch] if branch else runs["commit"]
        placed = self._join_histories(self._tips(in_git, own.tolist()))
        # Imported commits without known parents go in by date. Where their files name no branch, it is the tracked one.
        named = runs["commit"][runs["branch"].fillna(self.branch or "") == branch] if branch else runs["commit"]
        on_line = {commit.sha for commit in placed}
        others = (self.commits[sha] for sha in dict.fromkeys([*named.tolist(), *in_git]) if sha not in on_line)
        loose = sorted((commit for commit in others if not commit.is_placed), key=_date)
        return list(heapq.merge(placed, loose, key=_date))

    def _tips(self, in_git: list[str], measured: list[str]) -> list[Commit]:
        """Returns the commits that none of the others descends from: git's first, then the one measured last."""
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

    def _join_histories(self, tips: list[Commit]) -> list[Commit]:
        """Returns the tips' histories as one, oldest first.

        Of histories that share a commit or a span of time, only that of the tip that is listed first is kept. The
        others are pieces of one history with gaps, as shallow clones leave, and follow each other by date.
        """
        pieces: list[list[Commit]] = []
        for piece in (list(self.ancestry(tip.sha)) for tip in tips):
            if not any(_overlap(piece, other) for other in pieces):
                pieces.append(piece)
        pieces.reverse()  # of two with one date, the one measured first comes first
        return [commit for piece in sorted(pieces, key=_chain_order) for commit in reversed(piece)]

    def ancestry(self, sha: str) -> Iterator[Commit]:
        """Yields a commit and then its first parents, as far as they are known."""
        seen = set()
        while sha in self.commits and sha not in seen:
            seen.add(sha)
            yield self.commits[sha]
            sha = next(iter(self.commits[sha].parents), "")


def _date(commit: Commit) -> datetime:
    return commit.date


def _chain_order(piece: list[Commit]) -> tuple[bool, datetime]:
    """Sorts the piece of history that has the root commit first, and the others by their tips' dates."""
    return bool(piece[-1].parents), piece[0].date


def _overlap(one: list[Commit], other: list[Commit]) -> bool:
    """Returns whether two pieces of history, each newest first, have the same start or overlap in time."""
    same_start = one[-1].parents[:1] == other[-1].parents[:1] if one[-1].is_placed else one[-1].sha == other[-1].sha
    return same_start or (one[-1].date < other[0].date and other[-1].date < one[0].date)
