"""Lists, reads and adds the files of a synced history, in a folder or on a branch of a git remote.

A *history* is the set of files through which `perfboard sync` shares runs and alerts between stores.
"""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Protocol

from perfboard.atomic_files import write_atomically
from perfboard.errors import PerfboardError
from perfboard.results.json import digest
from perfboard.runner.errors import GitError
from perfboard.runner.git.commands import resolve, run_git, try_git
from perfboard.sync.layout import ALERTS, MARKER, RUNS


class SyncError(PerfboardError):
    """Says that a history cannot be reached, read or written."""


class HistoryStorage(Protocol):
    """Describes where a history is kept. Files are only added, and never change once they are there."""

    name: str  # for messages, so it holds no credentials

    def listing(self) -> list[str]:
        """Looks at the history again, and returns the names of its files; none if there is no history."""

    def files(self, names: Sequence[str]) -> Iterator[tuple[str, Path]]:
        """Yields each name with a path at which the file can be read, until the next one is asked for."""

    def add(self, files: Iterable[tuple[str, bytes]]) -> bool:
        """Adds files in order. Returns False if it collides with what another job has added since `listing`.

        Only some of the files may have been added then.
        """


class FolderStorage:
    """Keeps a history in a folder, such as a shared disk or a CI cache."""

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, f"the folder {path}"

    def listing(self) -> list[str]:
        def raise_unless_absent(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise SyncError(f"{error.filename} cannot be read: {error.strerror}")

        # Alerts are written after their runs and listed before them, so no alert is ever seen without its runs.
        names = [
            Path(folder, name).relative_to(self._path).as_posix()
            for top in (ALERTS, RUNS)
            for folder, _, files in os.walk(self._path / top, onerror=raise_unless_absent)
            for name in files
        ]
        return [*names, MARKER] if (self._path / MARKER).exists() else names

    def files(self, names: Sequence[str]) -> Iterator[tuple[str, Path]]:
        return ((name, self._path / name) for name in names)

    def add(self, files: Iterable[tuple[str, bytes]]) -> bool:
        try:
            return all(write_atomically(self._path / name, data, replace=False) for name, data in files)
        except OSError as error:
            raise SyncError(f"{self.name} cannot be written: {error.strerror}") from None


_TRIES = 3  # another job may hold the lock of a ref, and a network may falter
_PAUSE = 0.3
_CHUNK = 1 << 20
_MESSAGE = b"Add perfboard results [skip ci]\n"
# A transfer that stalls fails, rather than holding the job until its time limit.
_SETTINGS = "http.lowSpeedLimit=1", "http.lowSpeedTime=120"
_FETCH = "--quiet --no-tags --no-write-fetch-head --no-recurse-submodules --no-auto-gc --no-filter --refmap="
# Pre-push hooks are meant for source code, and some stash the user's edits while they run.
_PUSH = "--quiet --no-verify --no-follow-tags --no-signed --recurse-submodules=no"


class BranchStorage:
    """Keeps a history on a branch of a git remote, with one commit for each sync.

    Git runs in the user's repository, whose settings hold the credentials. It adds only objects and a ref under
    refs/perfboard there, and never touches the index or the working tree.
    """

    def __init__(self, repository: Path, remote: str, branch: str) -> None:
        self._repository, self._remote, self._ref = repository, remote, f"refs/heads/{branch}"
        self.name = f"the branch {branch} of {_without_credentials(remote)}"
        self._fetched = f"refs/perfboard/{digest(self.name)[:16]}"
        self._tip: str | None = None
        self._blobs: dict[str, str] = {}
        if try_git(repository, "rev-parse", "--git-dir") is None:
            raise SyncError(f"{repository} is not in a git repository; sync from one, or give --folder")
        if try_git(repository, "check-ref-format", self._ref) is None:
            raise SyncError(f"{branch!r} cannot be the name of a branch")
        if not re.search(r"[:/]|^\.", remote) and try_git(repository, "remote", "get-url", "--", remote) is None:
            raise SyncError(f"the repository has no remote {remote}; give --remote or --folder")

    def listing(self) -> list[str]:
        """Fetches the branch if it has moved, and returns the names of the files at its tip."""
        self._tip, self._blobs = self._remote_tip(), {}
        if self._tip is None:
            return []
        if self._tip != resolve(self._repository, self._fetched):
            self._with_retries("fetch", *_FETCH.split(), "--", self._remote, f"+{self._ref}:{self._fetched}")
            self._tip = self._git("rev-parse", self._fetched)
        for entry in self._git("ls-tree", "-r", "-z", "--full-tree", self._tip).split("\0"):
            about, _, name = entry.partition("\t")
            if " blob " in about:
                self._blobs[name] = about.split()[2]
        if MARKER not in self._blobs:
            raise SyncError(f"{self.name} holds something else, since it has no {MARKER}; give another --branch")
        return list(self._blobs)

    def files(self, names: Sequence[str]) -> Iterator[tuple[str, Path]]:
        """Copies each file in turn to the same temporary path, through one `git cat-file` process."""
        command, pipe = ["git", "cat-file", "--batch"], subprocess.PIPE
        with (
            tempfile.TemporaryDirectory(prefix="perfboard-") as folder,
            subprocess.Popen(command, cwd=self._repository, stdin=pipe, stdout=pipe) as reader,
        ):
            assert reader.stdin and reader.stdout
            path = Path(folder, "file")
            for name in names:
                reader.stdin.write(f"{self._blobs[name]}\n".encode())
                reader.stdin.flush()
                if len(header := reader.stdout.readline().split()) != 3:
                    raise SyncError(f"git cannot read {name} from {self.name}")
                with path.open("wb") as file:
                    for left in range(int(header[2]), 0, -_CHUNK):
                        file.write(reader.stdout.read(min(left, _CHUNK)))
                reader.stdout.readline()
                yield name, path

    def add(self, files: Iterable[tuple[str, bytes]]) -> bool:
        """Pushes one commit with these files. Returns False if the branch has moved since `listing`."""
        commit = self._commit(files)
        for tries_left in reversed(range(_TRIES)):
            try:
                self._git("push", *_PUSH.split(), "--", self._remote, f"{commit}:{self._ref}")
                break
            except SyncError:
                if self._remote_tip() != self._tip:
                    return False
                if not tries_left:
                    raise
                time.sleep(_PAUSE)
        try_git(self._repository, "update-ref", self._fetched, commit)  # spares the next sync a fetch
        return True

    def _commit(self, files: Iterable[tuple[str, bytes]]) -> str:
        """Makes a commit that adds these files to the branch's tip, and returns its hash.

        It uses git fast-import, which needs no index and no identity, and applies no filter to what it is given.
        """
        unused = f"{self._fetched}-new"
        with tempfile.TemporaryFile() as stream:
            stream.write(f"commit {unused}\nmark :1\ncommitter perfboard <> {int(time.time())} +0000\n".encode())
            stream.write(b"data %d\n%s" % (len(_MESSAGE), _MESSAGE))
            stream.write(f"from {self._tip}\n".encode() if self._tip else b"")
            for name, data in files:
                stream.write(b"M 100644 inline %s\ndata %d\n%s\n" % (name.encode(), len(data), data))
            stream.write(f"\nget-mark :1\nreset {unused}\n".encode())  # so that no ref is written
            stream.seek(0)
            return self._git("fast-import", "--quiet", stdin=stream)

    def _remote_tip(self) -> str | None:
        listed = map(str.split, self._with_retries("ls-remote", "--", self._remote, self._ref).splitlines())
        return next((sha for sha, ref in listed if ref == self._ref), None)

    def _with_retries(self, *arguments: str) -> str:
        for _ in range(_TRIES - 1):
            try:
                return self._git(*arguments)
            except SyncError:
                time.sleep(_PAUSE)
        return self._git(*arguments)

    def _git(self, *arguments: str, stdin: IO[bytes] | bytes = b"") -> str:
        """Runs git and returns its output. Raises SyncError, with git's message less any credentials."""
        try:
            output = run_git(self._repository, *arguments, stdin=stdin, settings=_SETTINGS)
            return output.decode(errors="replace").strip()
        except GitError as error:
            lines = (line for line in error.stderr.splitlines() if not line.startswith("hint:"))
            message = " ".join(word for line in lines for word in line.split())
            raise SyncError(f"git {arguments[0]} failed for {self.name}: {_without_credentials(message)}") from None


def _without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
