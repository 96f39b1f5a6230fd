"""Imports files and folders. Each file is stored whole or not at all, and a bad one does not stop the others."""

import contextlib
import enum
import os
from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.plugins.importers.commits import LocalRepository
from perfboard.plugins.importers.flags import ImportFlags
from perfboard.plugins.importers.formats import asv
from perfboard.plugins.importers.reading import ResultFile, UnknownFormatError, as_file_errors, read_file
from perfboard.plugins.importers.run_ids import StoredIds
from perfboard.plugins.importers.runs import FileRuns
from perfboard.results import Commit
from perfboard.results.columnar import LayoutCache
from perfboard.results.run import Run
from perfboard.results.runfile import RunFileError
from perfboard.store import ResultStore
from perfboard.store.writer import RunWriter

_SUFFIXES = {".json", ".js", ".csv", ".tsv"}  # in a folder, an unreadable file with another suffix is no error
_HIDDEN_RESULTS = {".benchmarks", ".asv"}
_ENVIRONMENT_SIGNS = "pyvenv.cfg", "conda-meta"
# Files share a transaction up to these limits: a commit writes a page for each series, however few its new points.
_FILES_AT_ONCE, _CHARACTERS_AT_ONCE, _MEMORY_AT_ONCE = 200, 16 << 20, 256 << 20


class ImportOutcome(enum.StrEnum):
    """Says what became of a file. One that is passed over is no result file, which is not an error."""

    STORED = "stored"
    WOULD_BE_STORED = "would be stored"
    ALREADY_STORED = "already stored"
    PASSED_OVER = "passed over"
    REFUSED = "refused"


@dataclass
class FileReport:
    """Reports on one file, as `--format json` prints it. `runs` and `values` count only what was new."""

    file: str
    outcome: ImportOutcome
    format: str | None = None
    runs: int = 0
    values: int = 0
    error: str | None = None
    notes: list[str] = field(default_factory=list)


class ImportBatch:
    """Imports the files of one command, several to a transaction. A dry run stores nothing, and needs no store."""

    def __init__(self, store: ResultStore | None, config: Config, flags: ImportFlags, is_dry_run: bool = False) -> None:
        self._store, self._flags, self._project = store, flags, flags.project or config.project
        self._repository, self._stored_ids = LocalRepository(config), StoredIds(store)
        self._commits: dict[str, Commit] = store.commits(self._project) if store else {}
        self._is_dry_run, self._layouts = is_dry_run, LayoutCache()
        # The files that are read but not stored yet. Storing them fills in their reports.
        self._pending: list[tuple[ResultFile, FileReport]] = []
        self.projects = set[str]()
        self.unstored: list[Run] = []  # the runs that a dry run would have stored

    def add(self, paths: Iterable[Path]) -> Iterator[tuple[Path, list[FileReport]]]:
        """Imports each path, and yields it with its files' reports once those are safely stored."""
        waiting = []
        for path in paths:
            waiting.append((path, self._add_path(path)))
            if not self._pending:
                yield from waiting
                waiting = []
        self._store_pending()
        yield from waiting

    def _add_path(self, path: Path) -> list[FileReport]:
        if not os.path.isdir(path):
            return [self._add_file(path, False)]
        faults: list[OSError] = []
        reports = [self._add_file(file, True) for file in _walk_files(path, faults)]
        reports += [
            _refused_report(fault.filename, f"{fault.filename}: cannot be read: {fault.strerror}") for fault in faults
        ]
        if all(report.outcome is ImportOutcome.PASSED_OVER for report in reports):
            return [_refused_report(path, f"{path}: there is no result file in this folder")]
        return reports

    def _add_file(self, path: Path, was_found: bool) -> FileReport:
        """Reads a file and queues it for storing, which fills in its report.

        A file that `was_found` in a folder, and not named by the user, need not be a result file.
        """
        may_be_other = was_found and Path(path.name.lower().removesuffix(".gz")).suffix not in _SUFFIXES
        try:
            result_file = read_file(path, self._flags.hints)
        except RunFileError as error:
            is_other = may_be_other or (was_found and isinstance(error, UnknownFormatError) and error.is_other_file)
            return FileReport(str(path), ImportOutcome.PASSED_OVER) if is_other else _refused_report(path, str(error))
        if asv.is_companion(result_file.source) or (may_be_other and result_file.format == "csv"):
            return FileReport(str(path), ImportOutcome.PASSED_OVER)
        if not any(isinstance(run, Run) or run.results for run in result_file.runs):
            return _refused_report(path, f"{path}: it holds no results")
        self._pending.append((result_file, report := FileReport(str(path), ImportOutcome.REFUSED)))
        size = sum(len(pending.source.verbatim) for pending, _ in self._pending)
        # Memory is counted as well as size, since a short text can stand for many results.
        memory = sum(pending.source._budget.spent for pending, _ in self._pending)
        if len(self._pending) == _FILES_AT_ONCE or size >= _CHARACTERS_AT_ONCE or memory >= _MEMORY_AT_ONCE:
            self._store_pending()
        return report

    def _store_pending(self) -> None:
        pending, self._pending = self._pending, []
        if len(pending) > 1:
            with contextlib.suppress(RunFileError, PerfboardError):  # then one by one, to see which is at fault
                return self._store_together(pending)
        for result_file, report in pending:
            try:
                self._store_together([(result_file, report)])
            except (RunFileError, PerfboardError) as error:
                report.error = str(error) if isinstance(error, RunFileError) else f"{report.file}: {error}"
        return None

    def _store_together(self, pending: list[tuple[ResultFile, FileReport]]) -> None:
        """Stores the files in one transaction. If that fails, nothing has changed."""
        commits, files, ids, unstored = ChainMap({}, self._commits), [], list[str](), len(self.unstored)
        for result_file, _ in pending:  # git is asked here, while no other writer has to wait
            with as_file_errors(result_file.source.path, result_file.format):
                files.append(
                    FileRuns(result_file, self._flags, self._project, self._repository, commits, self._stored_ids)
                )
        try:
            with self._store.writer() if self._store and not self._is_dry_run else contextlib.nullcontext() as writer:
                done = [self._write(file_runs, writer, commits, ids) for file_runs in files]
        except BaseException:
            self._stored_ids.forget(ids)
            del self.unstored[unstored:]
            raise
        self._commits |= commits.maps[0]
        for (_, report), (found, projects) in zip(pending, done, strict=True):
            vars(report).update(vars(found))
            self.projects |= projects

    def _write(
        self, file_runs: FileRuns, writer: RunWriter | None, commits: ChainMap[str, Commit], ids: list[str]
    ) -> tuple[FileReport, set[str]]:
        """Writes one file's new runs, and returns its report and its projects.

        The runs' commits and ids are added to `commits` and `ids`, for the later files of the transaction.
        """
        result_file, new, projects, placed = file_runs.result_file, list[str](), set[str](), dict[str, Commit]()
        report = FileReport(str(result_file.source.path), ImportOutcome.ALREADY_STORED, result_file.format)
        with as_file_errors(result_file.source.path, result_file.format):
            for run, columns in file_runs.new_runs(writer.run if writer else self._stored_run, self._layouts):
                projects.add(run.project)
                is_new = writer.add(run, columns) if writer else not self._stored_ids.has(run.id)
                if not is_new:
                    continue
                report.runs += 1
                report.values += len(columns.values)
                if not writer:
                    self.unstored.append(replace(run, results=tuple(columns)))
                    continue
                new.append(run.id)
                if run.commit and run.project == self._project:
                    placed |= {commit.sha: commit for commit in (run.commit, *run.ancestors)}
        self._stored_ids.remember(new)
        ids += new
        commits.update(placed)
        if report.runs:
            report.outcome = ImportOutcome.STORED if writer else ImportOutcome.WOULD_BE_STORED
            report.notes = list(file_runs.notes())
        elif self._flags.better:
            report.notes = ["--better does not change what is stored already"]
        return report, projects or {run.project if isinstance(run, Run) else self._project for run in result_file.runs}

    def _stored_run(self, uid: str) -> Run:
        assert self._store is not None
        return self._store.run(uid, artifacts=False)


def _refused_report(path: Path | str, error: str) -> FileReport:
    return FileReport(str(path), ImportOutcome.REFUSED, error=error)


def _walk_files(top: Path, faults: list[OSError]) -> Iterator[Path]:
    """Yields a folder's files in order of name, without hidden ones, installed packages and asv's generated site."""
    for folder, inner, names in os.walk(top, onerror=faults.append):
        inner[:] = sorted(name for name in inner if _is_searched(Path(folder, name)))
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, files)


def _is_searched(folder: Path) -> bool:
    is_hidden = folder.name.startswith(".") and folder.name not in _HIDDEN_RESULTS
    is_made = folder.name == "node_modules" or (folder.parent.name == ".asv" and folder.name in ("env", "html"))
    return not (is_hidden or is_made or any(os.path.exists(folder / sign) for sign in _ENVIRONMENT_SIGNS))
