"""Imports files and folders, each file whole or not at all: a bad one stores nothing, and the others go on."""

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

_SUFFIXES = {".json", ".js", ".csv", ".tsv"}  # in a folder, only such a file can be at fault for not being read
_HIDDEN_RESULTS = {".benchmarks", ".asv"}
_ENVIRONMENT_SIGNS = "pyvenv.cfg", "conda-meta"
# Files share a transaction up to these limits: a commit writes a page for each series, however few its new points.
_FILES_AT_ONCE, _CHARACTERS_AT_ONCE, _MEMORY_AT_ONCE = 200, 16 << 20, 256 << 20


class ImportOutcome(enum.StrEnum):
    STORED = "stored"
    WOULD_BE_STORED = "would be stored"
    ALREADY_STORED = "already stored"
    PASSED_OVER = "passed over"
    REFUSED = "refused"


@dataclass
class FileReport:
    """On one file. `runs` and `values` count what was new."""

    file: str
    outcome: ImportOutcome
    format: str | None = None
    runs: int = 0
    values: int = 0
    error: str | None = None
    notes: list[str] = field(default_factory=list)


class ImportBatch:
    """A dry run stores nothing, and needs no store."""

    def __init__(self, store: ResultStore | None, config: Config, flags: ImportFlags, is_dry: bool = False) -> None:
        self._store, self._flags, self._project = store, flags, flags.project or config.project
        self._repository, self._imported = LocalRepository(config), StoredIds(store)
        self._commits: dict[str, Commit] = store.commits(self._project) if store else {}
        self._is_dry, self._layouts = is_dry, LayoutCache()
        self._held: list[tuple[ResultFile, FileReport]] = []  # read, and not yet stored; the reports are filled in then
        self.projects = set[str]()
        self.unstored: list[Run] = []  # of a dry run

    def add(self, paths: Iterable[Path]) -> Iterator[tuple[Path, list[FileReport]]]:
        """Each path with its reports, once its files are safely stored."""
        waiting = []
        for path in paths:
            waiting.append((path, self._path(path)))
            if not self._held:
                yield from waiting
                waiting = []
        self._store_held()
        yield from waiting

    def _path(self, path: Path) -> list[FileReport]:
        if not os.path.isdir(path):
            return [self._file(path, False)]
        faults: list[OSError] = []
        reports = [self._file(file, True) for file in _walk_files(path, faults)]
        reports += [_refusal(fault.filename, f"{fault.filename}: cannot be read: {fault.strerror}") for fault in faults]
        if all(report.outcome is ImportOutcome.PASSED_OVER for report in reports):
            return [_refusal(path, f"{path}: there is no result file in this folder")]
        return reports

    def _file(self, path: Path, was_found: bool) -> FileReport:
        """A file that was found in a folder, and not named, may be anything."""
        may_be_other = was_found and Path(path.name.lower().removesuffix(".gz")).suffix not in _SUFFIXES
        try:
            contents = read_file(path, self._flags.hints)
        except RunFileError as error:
            is_other = may_be_other or (was_found and isinstance(error, UnknownFormatError) and error.is_readable)
            return FileReport(str(path), ImportOutcome.PASSED_OVER) if is_other else _refusal(path, str(error))
        if asv.is_companion(contents.source) or (may_be_other and contents.format == "csv"):
            return FileReport(str(path), ImportOutcome.PASSED_OVER)
        if not any(isinstance(run, Run) or run.results for run in contents.runs):
            return _refusal(path, f"{path}: it holds no results")
        self._held.append((contents, report := FileReport(str(path), ImportOutcome.REFUSED)))
        size = sum(len(held.source.verbatim) for held, _ in self._held)
        memory = sum(held.source._budget.spent for held, _ in self._held)  # a short text can stand for many results
        if len(self._held) == _FILES_AT_ONCE or size >= _CHARACTERS_AT_ONCE or memory >= _MEMORY_AT_ONCE:
            self._store_held()
        return report

    def _store_held(self) -> None:
        held, self._held = self._held, []
        if len(held) > 1:
            with contextlib.suppress(RunFileError, PerfboardError):  # then one by one, to see which is at fault
                return self._store_together(held)
        for contents, report in held:
            try:
                self._store_together([(contents, report)])
            except (RunFileError, PerfboardError) as error:
                report.error = str(error) if isinstance(error, RunFileError) else f"{report.file}: {error}"
        return None

    def _store_together(self, held: list[tuple[ResultFile, FileReport]]) -> None:
        """In one transaction. If it fails, nothing has changed."""
        commits, files, ids, unstored = ChainMap({}, self._commits), [], list[str](), len(self.unstored)
        for contents, _ in held:  # git is asked here, while no other writer has to wait
            with as_file_errors(contents.source.path, contents.format):
                files.append(FileRuns(contents, self._flags, self._project, self._repository, commits, self._imported))
        try:
            with self._store.writer() if self._store and not self._is_dry else contextlib.nullcontext() as writer:
                done = [self._write(made, writer, commits, ids) for made in files]
        except BaseException:
            self._imported.forget(ids)
            del self.unstored[unstored:]
            raise
        self._commits |= commits.maps[0]
        for (_, report), (found, projects) in zip(held, done, strict=True):
            vars(report).update(vars(found))
            self.projects |= projects

    def _write(
        self, made: FileRuns, writer: RunWriter | None, commits: ChainMap[str, Commit], ids: list[str]
    ) -> tuple[FileReport, set[str]]:
        """With the file's projects. `commits` and `ids` gain what the files after it must know of."""
        contents, new, projects, placed = made.contents, list[str](), set[str](), dict[str, Commit]()
        report = FileReport(str(contents.source.path), ImportOutcome.ALREADY_STORED, contents.format)
        with as_file_errors(contents.source.path, contents.format):
            for run, sheet in made.new(writer.run if writer else self._stored_run, self._layouts):
                projects.add(run.project)
                if not (writer.add(run, sheet) if writer else not self._imported.has(run.id)):
                    continue
                report.runs += 1
                report.values += len(sheet.values)
                if not writer:
                    self.unstored.append(replace(run, results=tuple(sheet)))
                    continue
                new.append(run.id)
                if run.commit and run.project == self._project:
                    placed |= {commit.sha: commit for commit in (run.commit, *run.ancestors)}
        self._imported.remember(new)
        ids += new
        commits.update(placed)
        if report.runs:
            report.outcome, report.notes = (
                ImportOutcome.STORED if writer else ImportOutcome.WOULD_BE_STORED,
                list(made.notes()),
            )
        elif self._flags.better:
            report.notes = ["--better does not change what is stored already"]
        return report, projects or {run.project if isinstance(run, Run) else self._project for run in contents.runs}

    def _stored_run(self, uid: str) -> Run:
        assert self._store is not None
        return self._store.run(uid, artifacts=False)


def _refusal(path: Path | str, error: str) -> FileReport:
    return FileReport(str(path), ImportOutcome.REFUSED, error=error)


def _walk_files(top: Path, faults: list[OSError]) -> Iterator[Path]:
    """In order of name. Not those that are hidden or installed, nor the site that asv makes."""
    for folder, inner, names in os.walk(top, onerror=faults.append):
        inner[:] = sorted(name for name in inner if _is_searched(Path(folder, name)))
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, files)


def _is_searched(folder: Path) -> bool:
    is_hidden = folder.name.startswith(".") and folder.name not in _HIDDEN_RESULTS
    is_made = folder.name == "node_modules" or (folder.parent.name == ".asv" and folder.name in ("env", "html"))
    return not (is_hidden or is_made or any(os.path.exists(folder / sign) for sign in _ENVIRONMENT_SIGNS))
