"""Describes a run's scope: where the run looked for benchmarks.

The scope decides what it means when a run lacks a benchmark. If the run looked where the benchmark used to be, the
benchmark is gone. If it looked elsewhere, or ran only some of what it found, the absence means nothing.

Run files and the database hold a scope as a list of strings, which only `Scope.from_entries` and `Scope.to_entries`
interpret. For example, `[":suites", "bench", "--markexpr=fast", "--shard=1/2"]` is the first of two shards of the
configured suites, which were then the folder `bench`, under pytest's `-m fast`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

_CONFIGURED_SUITES = ":suites"
_EXACT_ONLY = "--exact-only"
_PROFILES_ONLY = "--profiles-only"
_SHARD = re.compile(r"--shard=(\d{1,9})/(\d{1,9})")


@dataclass(frozen=True)
class Shard:
    """Names one of several CI jobs that divide a suite's benchmarks between them."""

    number: int  # from 1
    count: int

    @property
    def flag(self) -> str:
        """Returns the command-line flag that selects this shard, such as `--shard=2/4`."""
        return f"--shard={self.number}/{self.count}"


@dataclass(frozen=True)
class Scope:
    """Says where a run looked for benchmarks, and what narrowed the search.

    A scope is of one of three kinds. An *unknown* scope belongs to an imported run, which does not say where it
    looked. A *partial* scope names no place, because the run stopped early or left out some benchmarks that it found,
    as a bisection does. Any other scope promises that the run has every benchmark under `paths` that passes `filters`,
    or its shard's share of them.
    """

    paths: tuple[str, ...] = ()  # files, folders and pytest ids, from the project's root
    filters: tuple[str, ...] = ()  # pytest's options that were in force, such as "--keyword=parse"
    configured_suites: bool = False  # the paths were the `suites` setting at the time
    exact_only: bool = False  # nothing was timed
    shard: Shard | None = None
    is_known: bool = True
    profiles_only: bool = False  # the run holds profiles and measured nothing, so it is no part of any history

    @property
    def is_partial(self) -> bool:
        """Says whether the run left out some benchmarks that it should have had. A shard need have only its share."""
        return self.is_known and not self.paths and not self.configured_suites

    def covers(self, earlier: Scope) -> bool:
        """Says whether a run of this scope must find every benchmark that a run of the `earlier` scope found.

        A wider path is not enough, because pytest collects a file that it is given by name even if it would pass
        over that file in a folder. Two unknown scopes are presumed to be the same.
        """
        if not (self.is_known and earlier.is_known):
            return self.is_known == earlier.is_known
        is_narrower = (
            not set(self.filters) <= set(earlier.filters)
            or (self.exact_only and not earlier.exact_only)
            or self.shard not in (None, earlier.shard)
        )
        if self.is_partial or is_narrower:
            return False
        return set(earlier.paths) <= set(self.paths) or (self.configured_suites and earlier.configured_suites)

    def includes_path(self, path: str) -> bool:
        """Says whether a path from the project's root is one of `paths`, or lies inside one."""
        return any(PurePosixPath(path).is_relative_to(own) for own in self.paths)

    @staticmethod
    def from_entries(entries: Iterable[str] | None) -> Scope:
        """Reads the stored form. None is the unknown scope, and an empty list the partial one."""
        return UNKNOWN_SCOPE if entries is None else _parse(tuple(entries))

    def to_entries(self) -> list[str] | None:
        """Returns the stored form, in which an entry that starts with a dash is a flag."""
        if not self.is_known:
            return None
        entries = [_CONFIGURED_SUITES] if self.configured_suites else []
        entries += [f"./{path}" if path.startswith("-") else path for path in self.paths]
        entries += self.filters
        if self.shard:
            entries.append(self.shard.flag)
        if self.exact_only:
            entries.append(_EXACT_ONLY)
        if self.profiles_only:
            entries.append(_PROFILES_ONLY)
        return entries

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, handler: Any) -> Any:
        """Tells pydantic to read a scope from its stored form."""
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(cls.from_entries, handler(tuple[str, ...] | None))


UNKNOWN_SCOPE = Scope(is_known=False)
PARTIAL_SCOPE = Scope()
PROFILES_SCOPE = Scope(profiles_only=True)


def join_shards(scopes: Collection[Scope]) -> list[Scope]:
    """Returns the scope that each of a commit's runs stands for when all of them are read together.

    A shard stands for the whole search once every other shard is there too and none of them is partial. Until then
    it counts as partial. A run that is not a shard keeps its scope.
    """
    present = {scope.shard for scope in scopes if not scope.is_partial}

    def join(scope: Scope) -> Scope:
        if scope.shard is None:
            return scope
        count = scope.shard.count
        is_complete = all(Shard(number, count) in present for number in range(1, count + 1))
        return replace(scope, shard=None) if is_complete else PARTIAL_SCOPE

    return [join(scope) for scope in scopes]


def are_partial(scopes: Collection[Scope]) -> bool:
    """Says whether runs with these scopes left benchmarks out even when they are read together."""
    return all(scope.is_partial for scope in join_shards(scopes))


@functools.lru_cache(256)  # a store has thousands of runs, but few different scopes
def _parse(entries: tuple[str, ...]) -> Scope:
    paths, filters, shard = [], [], None
    for entry in entries:
        if entry in (_CONFIGURED_SUITES, _EXACT_ONLY, _PROFILES_ONLY):
            continue
        if shard is None and (match := _SHARD.fullmatch(entry)):
            shard = Shard(int(match[1]), int(match[2]))
        elif entry.startswith("-"):
            filters.append(entry)
        else:
            paths.append(entry.removeprefix("./") if entry.startswith("./-") else entry)
    scope = Scope(tuple(paths), tuple(filters), _CONFIGURED_SUITES in entries, _EXACT_ONLY in entries, shard)
    return replace(scope, profiles_only=_PROFILES_ONLY in entries)
