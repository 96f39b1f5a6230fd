"""Makes the runs of one file, from what it says, the flags, the repository and the store.

A `Reading` is one run as an importer found it in the file. The *flags* are those of `perfboard import`.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from perfboard.plugins.importers.commits import FileCommits, LocalRepository, commit_name, is_hash
from perfboard.plugins.importers.dates import to_utc
from perfboard.plugins.importers.flags import ImportFlags
from perfboard.plugins.importers.interface import LazyResults, Reading
from perfboard.plugins.importers.reading import ResultFile
from perfboard.plugins.importers.run_ids import StoredIds, number_duplicates, run_id
from perfboard.results import Commit, Machine, Result
from perfboard.results.columnar import LayoutCache, ResultColumns
from perfboard.results.json import digest, to_jsonable
from perfboard.results.run import Run
from perfboard.results.runfile import RunFileError

UNKNOWN_MACHINE = Machine("unknown machine", 0, "", "")
_NO_COMMIT = "stored without a commit, and so on no trend line; --commit gives one"
_DIRTY = "measured with uncommitted edits, and so on no trend line; --ignore-dirty overrules that"
_LABEL = "the commit is not a hash or a tag known here, so it is kept as the subject of a stand-in"
_NO_DATE = "a commit has no date, so it is ordered by the time of its import; --date gives one"


class FileRuns:
    """Turns the readings of one file into runs, and collects notes for the user on the way.

    Creating it asks git about the file's commits, so that no transaction has to wait for git later.
    """

    def __init__(
        self,
        result_file: ResultFile,
        flags: ImportFlags,
        project: str,
        repository: LocalRepository,
        stored: Mapping[str, Commit],
        stored_ids: StoredIds,
    ) -> None:
        self.result_file, self._flags, self._project, self._stored_ids = result_file, flags, project, stored_ids
        self._now, self._guessed, self._caveats = datetime.now(UTC), set[str](), Counter[str]()
        own = {self._own_commit(run) for run in result_file.runs}
        if len(own - {None}) > 1 and (flags.commit or flags.date):
            raise RunFileError(
                f"{result_file.source.path}: --commit and --date are for one commit, and it has {len(own)}"
            )
        if flags.commit:
            named = {commit_name(flags.commit)}
        else:
            named = {self._own_commit(r) for r in result_file.runs if isinstance(r, Reading) or _lacks_history(r)}
        self._commits = FileCommits(repository, stored, [name for name in named if name])

    def new_runs(self, load: Callable[[str], Run], layouts: LayoutCache) -> Iterator[tuple[Run, ResultColumns]]:
        """Yields each run that is not known to be stored, with its results apart from it in columns.

        A run with an id of its own, as from a run file, is always yielded, and left to the store to compare.
        """
        for number, found in enumerate(self.result_file.runs):
            if isinstance(found, Run):
                run = self._with_flags(self._commits.with_history(found) if _lacks_history(found) else found)
                columns = layouts.to_columns(run.results)
            elif made := self._from_reading(found, number, load, layouts):
                run, columns = made
            else:
                continue
            if run.commit is None:
                self._caveats[_NO_COMMIT] += 1
            else:
                self._caveats[_DIRTY] += run.dirty
            yield run, columns

    def notes(self) -> Iterator[str]:
        """Yields what the user should know about the runs so far."""
        yield from self.result_file.source.notes
        for caveat, count in self._caveats.items():
            if count:
                yield caveat if len(self.result_file.runs) == 1 else f"{count} of its runs: {caveat}"
        if self._guessed:
            names = ", ".join(sorted(self._guessed)[:8]) + (", ..." if len(self._guessed) > 8 else "")
            yield f"lower is taken to be better for {names}; --better says otherwise"

    @staticmethod
    def _own_commit(run: Reading | Run) -> str | None:
        if isinstance(run, Reading):
            return commit_name(run.commit)
        return run.commit.sha if run.commit else None

    def _from_reading(
        self, reading: Reading, number: int, load: Callable[[str], Run], layouts: LayoutCache
    ) -> tuple[Run, ResultColumns] | None:
        """Returns the run for the file's `number`th reading, or None if all that it measured is stored already."""
        flags, source = self._flags, self.result_file.source
        name = commit_name(flags.commit or reading.commit)
        date, started = (to_utc(time) if time else None for time in (flags.date or reading.date, reading.started))
        machine, branch = flags.machine or reading.machine or UNKNOWN_MACHINE, flags.branch or reading.branch
        dirty = (reading.dirty or (reading.commit or "").endswith("-dirty")) and not flags.ignore_dirty
        columns = self._to_columns(reading.results, layouts)
        label = reading.variant if flags.variant is None else flags.variant
        facts = to_jsonable([self._project, name, date, started, machine.key, branch, dirty, label])
        if not columns.layout.results or self._stored_ids.has(uid := run_id(facts, columns, source.unnamed)):
            return None
        # Without a commit or a date, nothing says that an earlier run is this one.
        if (name or date or started) and (added := self._stored_ids.new_results(uid, columns, load)) is not None:
            if not added:
                return None
            columns = layouts.to_columns(added)
        is_dated = bool(started or date)
        if flags.date and not name:  # without a commit, --date is the run's date
            started = date
        started = started or date or self._now + timedelta(microseconds=number)
        run = Run(
            id=uid,
            project=self._project,
            started=started,
            machine=machine,
            results=(),
            branch=branch,
            dirty=dirty,
            variant=(reading.variant or reading.environment) if flags.variant is None else flags.variant,
            packages=dict(reading.packages),
        )
        if name is None:
            return run, columns
        commit, ancestors, tracked = self._commits.find(name, reading, date or started)
        self._caveats[_LABEL] += not commit.is_placed and not is_hash(name)
        self._caveats[_NO_DATE] += not is_dated and commit.date == started
        return dataclasses.replace(run, commit=commit, ancestors=ancestors, branch=branch or tracked), columns

    def _to_columns(self, results: Sequence[Result], layouts: LayoutCache) -> ResultColumns:
        if not isinstance(results, LazyResults) or self._flags.better or self._flags.units:
            return layouts.to_columns(self._apply_flags(list(number_duplicates([*iter(results)]))))
        columns = results.to_columns()
        if self.result_file.source._guessed:
            self._apply_flags(columns.layout.results)  # which changes nothing, and takes note of the guesses
        return columns

    def _with_flags(self, run: Run) -> Run:
        """Applies the flags to a finished run. If they change it, it is another run and gets another id."""
        flags = self._flags
        given = {name: getattr(flags, name) for name in ("project", "branch", "machine", "variant")}
        changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        changes |= {"results": self._apply_flags(list(run.results)), "dirty": run.dirty and not flags.ignore_dirty}
        if (name := commit_name(flags.commit)) and not (run.commit and run.commit.sha.startswith(name)):
            commit, ancestors, tracked = self._commits.find(name, Reading([]), flags.date or run.started)
            changes |= {"commit": commit, "ancestors": ancestors, "branch": flags.branch or tracked}
        elif flags.date and run.commit:
            changes["commit"] = dataclasses.replace(run.commit, date=flags.date)
        if not (differing := {name: value for name, value in changes.items() if getattr(run, name) != value}):
            return run
        return dataclasses.replace(run, id=digest(to_jsonable([run.id, differing]))[:32], **differing)

    def _apply_flags(self, results: list[Result]) -> tuple[Result, ...]:
        return self._flags.apply(results, self.result_file.source, self._guessed)


def _lacks_history(run: Run) -> bool:
    """Says whether a run names its commit's parents but has no ancestors, as in an export without that column."""
    return bool(run.commit and run.commit.is_placed and not run.ancestors)
