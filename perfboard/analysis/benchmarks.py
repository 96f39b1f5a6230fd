"""Decides which stored benchmarks are the same benchmark, under an old name or with other parameters."""

import fnmatch
import glob
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping

import pandas as pd

from perfboard.policy import Policy
from perfboard.results.model import MASKED
from perfboard.results.scope import UNKNOWN_SCOPE
from perfboard.store import ResultStore

NO_PARAMETERS = "{}"


class BenchmarkIdentities:
    """Maps each of a project's stored benchmarks to its identity today: a name, and parameters as JSON.

    A pytest id is one benchmark, whatever its parameters are. Other tools may give one name to several sets of
    parameters that are measured together. Such a name is in `shared_names`, and each of its sets is a benchmark of its
    own.

    Two dicts are keyed by the store's number for a benchmark: `name` gives its current name, and `number` the oldest
    number with the same identity. `recency` ranks a run by its number, since the newest run's parameters are the
    current ones.
    """

    def __init__(
        self, store: ResultStore, project: str, policy: Policy, runs: pd.DataFrame, recency: Callable[[int], int]
    ) -> None:
        self._policy, self._stored = policy, store.benchmarks(project)
        self.name = {number: policy.current_name(name) for number, (name, _) in self._stored.items()}
        # The first run of each benchmark reveals most shared names, which saves reading all their results.
        varying = self._names_with_several_sets((number, None) for number in self._stored)
        log = store.run_log()
        self.shared_names = self._names_with_several_sets(log.first_runs(self._numbers_of(varying)))
        appearances = log.appearances(self._numbers_of(varying - self.shared_names))
        commits = _commits_of_imported_runs(runs) if appearances else {}
        self.shared_names |= self._names_with_several_sets((n, commits.get(run, run)) for n, run in appearances)

        def preference(appearance: tuple[int, int]) -> tuple[bool, int]:
            """Prefers results with parameters, which a crash may be recorded without, and then the newest."""
            return self._stored[appearance[0]][1] != NO_PARAMETERS, recency(appearance[1])

        self._params = {self.name[number]: params for number, (_, params) in self._stored.items()}
        self._params |= {self.name[n]: self._stored[n][1] for n, _ in sorted(appearances, key=preference)}
        # The stored benchmarks that are the same one all map to the oldest's number.
        oldest: dict[tuple[str, str], int] = {}
        self.number = {n: oldest.setdefault(self.identity(*stored), n) for n, stored in self._stored.items()}

    def identity(self, name: str, params: str) -> tuple[str, str]:
        """Returns today's name and parameters of a benchmark that was stored with these."""
        name = self._policy.current_name(name)
        return name, self.params(name, params)

    def params(self, name: str, stored: str) -> str:
        """Returns today's parameters of the benchmark that has this name today."""
        return stored if name in self.shared_names else self._params.get(name, stored)

    def identities(self) -> dict[int, tuple[str, str]]:
        """Returns today's name and parameters for each stored number."""
        return {number: self.identity(*stored) for number, stored in self._stored.items()}

    def is_retired(self, number: int) -> bool:
        return self._policy.is_retired(self.name[number])

    def _numbers_of(self, names: set[str]) -> list[int]:
        return [number for number, name in self.name.items() if name in names]

    def _names_with_several_sets(self, appearances: Iterable[tuple[int, Hashable]]) -> set[str]:
        """Returns the names that appear with several sets of parameters on one occasion, such as a run or a commit.

        `appearances` are pairs of a benchmark's number and an occasion.
        """
        sets = defaultdict[tuple[str, Hashable], set[str]](set)
        for number, occasion in appearances:
            sets[self.name[number], occasion].add(self._stored[number][1])
        return {name for (name, _), params in sets.items() if len(params) > 1}


def names_before_masking(store: ResultStore, project: str, runs: pd.DataFrame) -> dict[str, str]:
    """Returns an alias for each name that was stored with a secret in it, and is now recorded with that masked.

    The old name matches the masked one, with the mask as a wildcard. Of all the names that do, it is the last to have
    ended before the masked one began.
    """
    names = {number: name for number, (name, _) in store.benchmarks(project).items()}
    masked = set(filter(MASKED.search, names.values()))
    others = set(names.values()) - masked
    fitting = {new: fnmatch.filter(others, "*".join(map(glob.escape, MASKED.split(new)))) for new in sorted(masked)}
    wanted = {name for new, olds in fitting.items() if olds for name in (new, *olds)}
    order = {run: place for place, run in enumerate(runs["number"].tolist())}
    places = defaultdict[str, list[int]](list)
    for number, run in store.run_log().appearances([n for n, name in names.items() if name in wanted]):
        places[names[number]].append(order.get(run, len(order)))
    aliases = {}
    for new, olds in fitting.items():
        start = min(places[new], default=0)
        ends = {old: max(places[old], default=start) for old in olds}
        latest = max((end for end in ends.values() if end < start), default=None)
        last = [old for old, end in ends.items() if end == latest]
        if len(last) == 1:
            aliases[last[0]] = new
    return aliases


def _commits_of_imported_runs(runs: pd.DataFrame) -> Mapping[int, Hashable]:
    """Returns the commit of each imported run. A tool may write a file, and so a run, for each set of parameters."""
    imported = runs[runs["scope"].isin([UNKNOWN_SCOPE]) & runs["commit"].notna() & ~runs["dirty"].astype(bool)]
    return dict(zip(imported["number"].tolist(), imported["commit"].tolist(), strict=True))
