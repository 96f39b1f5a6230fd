"""Gives an imported run an id from what it measured, so that it is stored once however its file was saved or named.

Stores hold these ids, so nothing that goes into them may change: files would be stored a second time.
"""

import dataclasses
import functools
import hashlib
import itertools
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from perfboard.results import Result
from perfboard.results.columnar import LAYOUTS_KEPT, ResultColumns, ResultLayout
from perfboard.results.json import digest
from perfboard.results.run import Run
from perfboard.store import ResultStore

_ID = re.compile(r"([0-9a-f]{24})-([0-9a-f]{8})")


def run_id(facts: object, columns: ResultColumns, unnamed: str) -> str:
    """Returns a run's id, which is two hashes with a dash between them.

    The first covers `facts` and all that the run measured. The second covers `facts` and only the first value, so it
    stays the same when a file grows. Left out is what can differ for the same measurements: order, letter case, the
    file's name (`unnamed`), directions, samples, and names of parameters, which asv keeps in another file.
    """
    names, order, first_name = _canonical_order(columns.layout, unnamed)
    values = hashlib.sha256(array("d", map(columns.values.__getitem__, order))).hexdigest()
    first_value = columns.values[:1] if columns.layout.results[0].metrics else []
    beginning = first_name, list(map(float, first_value))
    return f"{digest([facts, names, values])[:24]}-{digest([facts, beginning])[:8]}"


@functools.lru_cache(LAYOUTS_KEPT)
def _canonical_order(layout: ResultLayout, unnamed: str) -> tuple[str, list[int], str]:
    """Returns a hash of the layout's sorted names, its values' indices in that order, and its first benchmark."""
    places, described = itertools.count(), []
    for r in layout.results:
        name = r.benchmark.removeprefix(unnamed) if f"{r.benchmark}[".startswith(f"{unnamed}[") else r.benchmark
        metrics = sorted([(metric.name.lower(), next(places)) for metric in r.metrics])
        about = name.lower(), sorted(map(str, r.params.values())), r.compiler, r.target, r.status
        described.append((about, [name for name, _ in metrics], [place for _, place in metrics]))
    ordered = sorted(described)
    return digest([entry[:2] for entry in ordered]), [p for entry in ordered for p in entry[2]], described[0][0][0]


def number_duplicates(results: Sequence[Result]) -> Iterator[Result]:
    """Yields the results, with the second of one name renamed to `name #2`, and so on."""
    names = Counter([result.benchmark for result in results])
    seen = Counter[object]()
    for result in results:
        if names[result.benchmark] > 1:
            seen[result.identity] += 1
            if (count := seen[result.identity]) > 1:
                result = dataclasses.replace(result, benchmark=f"{result.benchmark} #{count}")
        yield result


class StoredIds:
    """Indexes the ids of a store's runs, to recognise a run that was imported before, whole or in part."""

    def __init__(self, store: ResultStore | None) -> None:
        self._contents, self._by_beginning = set[str](), defaultdict[str, list[str]](list)
        self.remember(store.run_ids() if store else ())

    def remember(self, ids: Iterable[str]) -> None:
        for uid in ids:
            parts = _ID.fullmatch(uid)
            self._contents.add(parts[1] if parts else uid)
            if parts:
                self._by_beginning[parts[2]].append(uid)

    def forget(self, ids: Iterable[str]) -> None:
        """Removes ids whose transaction was rolled back."""
        for uid in ids:
            parts = _ID.fullmatch(uid)
            self._contents.discard(parts[1] if parts else uid)
            if parts:
                self._by_beginning[parts[2]].remove(uid)

    def has(self, uid: str) -> bool:
        return (parts[1] if (parts := _ID.fullmatch(uid)) else uid) in self._contents

    def new_results(self, uid: str, results: Iterable[Result], load: Callable[[str], Run]) -> list[Result] | None:
        """Returns what a run adds to the stored runs that begin like it, or None if there is no such run.

        A run grows when its file gains a column, a row or one of asv's benchmarks.
        """
        if not (earlier := self._by_beginning.get(uid.partition("-")[2])):
            return None
        stored = [result for other in earlier for result in load(other).results]
        outcomes = {(result.identity, result.status) for result in stored}
        values = {(result.identity, metric.name, metric.value) for result in stored for metric in result.metrics}
        kept = []
        for result in results:
            if ((identity := result.identity), result.status) in outcomes:
                metrics = tuple(m for m in result.metrics if (identity, m.name, m.value) not in values)
                kept += [dataclasses.replace(result, metrics=metrics)] if metrics else []
            else:
                kept.append(result)
        return kept
