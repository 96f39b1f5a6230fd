"""Turns the hashes, tags and labels in result files into commits, with the parents that git or the store knows."""

import bisect
import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime

from perfboard.config import Config
from perfboard.plugins.importers.interface import Reading
from perfboard.results import Commit
from perfboard.results.json import digest
from perfboard.results.model import UNKNOWN_PARENTS
from perfboard.results.run import Run
from perfboard.runner.git import commands, history
from perfboard.runner.git.checkout import read_checkout

MIN_PREFIX = 7  # a shorter hash may well start some commit of another project
_NONE = {"", "-", "head", "unknown", "unversioned", "none", "null", "n/a", "na", "nan"}
_DESCRIBED = re.compile(r"(?:.*-\d+-g)?([0-9a-f]{4,64})(?:-dirty|\+)?")  # as git describe and Mercurial print them
_AT_ONCE = 500  # hashes in one git command


def commit_name(given: str | None) -> str | None:
    """Returns the hash in a file's commit field, in lower case, or else the field as a label, such as a tag.

    Returns None for the words that tools write when there is no commit, such as "unversioned".
    """
    text = (given or "").strip()
    if text.lower() in _NONE or re.fullmatch(r"0{7,}", text):
        return None
    return found[1] if (found := _DESCRIBED.fullmatch(text.lower())) else text


def is_hash(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{4,64}", name))


class LocalRepository:
    """Looks commits up in the git repository of the current folder, if there is one.

    It resolves only hashes and tags. HEAD or a branch in a file meant some other commit when the file was written.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._root = config, config.root
        self.commits: dict[str, Commit] = {}

    def resolve(self, names: Collection[str]) -> dict[str, str]:
        """Returns the full hash of each name that git knows, and adds its commit and ancestors to `commits`."""
        if not self._exists:
            return {}
        hashes = [name for name in names if is_hash(name) and len(name) >= MIN_PREFIX]
        found = {name: self._tags[name] for name in names if name in self._tags}
        for start in range(0, len(hashes), _AT_ONCE):
            part = hashes[start : start + _AT_ONCE]
            listed = sorted(commands.rev_list(self._root, "--no-walk", "--ignore-missing", *part))
            found |= {name: sha for name in part if (sha := _unique_with_prefix(listed, name))}
        # The newest are read first, since reading a commit also reads its ancestors.
        for sha in sorted(set(found.values()), key=lambda sha: -self._first_parent_line.get(sha, 0)):
            if sha not in self.commits and (checkout := read_checkout(self._root, sha=sha)).commit:
                self.commits |= {commit.sha: commit for commit in (checkout.commit, *checkout.ancestors)}
        return {name: sha for name, sha in found.items() if sha in self.commits}

    def branch_of(self, sha: str) -> str | None:
        """Returns the tracked branch if the commit is on its first-parent line, else None."""
        return self._tracked_branch if sha in self._first_parent_line else None

    @functools.cached_property
    def _exists(self) -> bool:
        return commands.resolve(self._root, "HEAD") is not None

    @functools.cached_property
    def _tracked_branch(self) -> str | None:
        return history.tracked_branch(self._config, None)

    @functools.cached_property
    def _first_parent_line(self) -> dict[str, int]:
        tip = history.tip_of(self._root, self._tracked_branch) if self._tracked_branch else None
        line = commands.rev_list(self._root, "--first-parent", "--reverse", tip) if tip else []
        return {sha: place for place, sha in enumerate(line)}

    @functools.cached_property
    def _tags(self) -> dict[str, str]:
        """Returns each tag's commit. git lists an annotated tag twice, the second time with its commit."""
        lines = (commands.try_git(self._root, "show-ref", "--tags", "--dereference") or "").splitlines()
        return {name.removeprefix("refs/tags/").removesuffix("^{}"): sha for sha, name in map(str.split, lines)}


class FileCommits:
    """Finds the commits that one file names: in git, else in the store, else as stand-ins without parents."""

    def __init__(self, repository: LocalRepository, stored: Mapping[str, Commit], names: Collection[str]) -> None:
        self._repository, self._stored, self._git_hashes = repository, stored, repository.resolve(names)
        self._names, self._returned = names, set[str]()

    @functools.cached_property
    def _full_hashes(self) -> dict[str, str]:
        """Maps short hashes to full ones. It is computed late, once earlier files have added to `stored`."""
        short = [name for name in self._names if MIN_PREFIX <= len(name) < 40 and is_hash(name)]
        known = sorted({sha for sha in (*self._stored, *self._names) if len(sha) >= 40}) if short else []
        return {name: _unique_with_prefix(known, name) or name for name in short}

    def find(self, name: str, reading: Reading, date: datetime) -> tuple[Commit, tuple[Commit, ...], str | None]:
        """Returns the commit, its ancestors that the store lacks, and the tracked branch if it is on that."""
        if sha := self._git_hashes.get(name):
            commit = self._repository.commits[sha]
            ancestors = tuple(itertools.islice(self._new_ancestors(commit), commands.ANCESTORS))
            self._returned.update(known.sha for known in (commit, *ancestors))
            return commit, ancestors, self._repository.branch_of(sha)
        if is_hash(name):
            sha, subject = self._full_hashes.get(name, name), reading.subject
        else:  # a release or a revision number has a place in the history too
            sha, subject = digest(name)[:40], f"{name}: {reading.subject}".removesuffix(": ")
        return self._stored.get(sha) or Commit(sha, UNKNOWN_PARENTS, date, reading.author, subject), (), None

    def with_history(self, run: Run) -> Run:
        """Adds the ancestors and trailers of a run's commit, if the repository has that commit."""
        if run.commit is None or self._git_hashes.get(run.commit.sha) != run.commit.sha:
            return run
        known, ancestors, _ = self.find(run.commit.sha, Reading([]), run.started)
        commit = dataclasses.replace(run.commit, accepts=tuple(dict.fromkeys(run.commit.accepts + known.accepts)))
        return dataclasses.replace(run, commit=commit, ancestors=ancestors)

    def _new_ancestors(self, commit: Commit) -> Iterator[Commit]:
        while commit.parents and (parent := self._repository.commits.get(commit.parents[0])):
            if parent.sha in self._returned or (parent.sha in self._stored and self._stored[parent.sha].is_placed):
                return
            yield parent
            commit = parent


def _unique_with_prefix(ordered: list[str], prefix: str) -> str | None:
    """Returns the only item of a sorted list that starts with `prefix`, or None."""
    place = bisect.bisect_left(ordered, prefix)
    found = [sha for sha in ordered[place : place + 2] if sha.startswith(prefix)]
    return found[0] if len(found) == 1 else None
