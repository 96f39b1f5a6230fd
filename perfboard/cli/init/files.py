"""Holds planned changes to files and branches, which can be shown as diffs and are written whole or not at all."""

import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from perfboard.analysis.why.text_diff import unified_diff
from perfboard.errors import PerfboardError
from perfboard.runner.git.commands import run_git


@dataclass(frozen=True)
class TextFile:
    """Holds a file as it is now. `text` keeps the file's line endings, and is None if there is no file."""

    path: Path
    text: str | None
    encoding: str = "utf-8"

    @classmethod
    def read(cls, path: Path) -> "TextFile":
        """Reads a file that may be missing. It may be UTF-16, as PowerShell writes it."""
        if not os.path.lexists(path):
            return cls(path, None)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise PerfboardError(f"{path} cannot be read: {error.strerror}; mend that, or move it away") from None
        encoding = json.detect_encoding(data)  # the codec that it names also writes any byte-order mark back
        try:
            return cls(path, data.decode(encoding), encoding)
        except UnicodeError:
            raise PerfboardError(f"{path} is not text in UTF-8; save it as that") from None

    @property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in (self.text or "") else "\n"

    def with_paragraph(self, paragraph: str) -> str:
        """Returns the text followed by a blank line and the paragraph, in the file's own line endings."""
        text = self.text or ""
        while text and not text.endswith(("\n\n", "\n\r\n")):
            text += self.newline
        return text + paragraph.replace("\n", self.newline)


@dataclass(frozen=True)
class FileChange:
    """Holds the new text for a file, which is written in the file's own encoding and with its permissions."""

    file: TextFile
    text: str
    description: str

    def diff(self, name: str) -> str:
        before = self.file.text
        old_name = "/dev/null" if before is None else name
        lines = list(unified_diff((before or "").splitlines(), self.text.splitlines()))
        return "\n".join([f"--- {old_name}", f"+++ {name}", *lines]) if lines else ""

    def check(self) -> None:
        """Raises PerfboardError if the file cannot be written. All are checked first, so none is left half set up."""
        path = self.file.path
        nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
        if nearest != path and not nearest.is_dir():
            raise PerfboardError(f"{path} cannot be written, because {nearest} is not a folder; move it away")
        if not os.access(nearest, os.W_OK):
            raise PerfboardError(f"{nearest} is read-only; make it writable, or see the changes with --dry-run")

    def write(self) -> None:
        """Writes a draft beside the file and renames it, so that a failure leaves the old text."""
        path = self.file.path.resolve()  # a link stays a link
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".perfboard-", dir=path.parent) as folder:
                draft = Path(folder, path.name)
                draft.write_bytes(self.text.encode(self.file.encoding))
                if self.file.text is not None:
                    shutil.copymode(path, draft)
                draft.replace(path)
        except OSError as error:
            raise PerfboardError(f"{path} cannot be written: {error.strerror}; mend that and run this again") from None


@dataclass(frozen=True)
class NewBranch:
    """Describes a local branch to make, which holds one file and shares no commit with the others."""

    repository: Path
    name: str
    file: str
    text: str
    description: str

    def diff(self) -> str:
        return FileChange(TextFile(Path(self.file), None), self.text, self.description).diff(f"{self.name}:{self.file}")

    def write(self) -> None:
        """Makes the branch without touching the user's files, index or HEAD, and without needing an identity."""

        def git(*arguments: str, stdin: str = "") -> str:
            identity = "user.name=perfboard", "user.email="
            return run_git(self.repository, *arguments, stdin=stdin.encode(), settings=identity).decode().strip()

        blob = git("hash-object", "-w", "--stdin", stdin=self.text)
        tree = git("mktree", stdin=f"100644 blob {blob}\t{self.file}\n")
        git("branch", self.name, git("commit-tree", "-m", f"Add {self.description}", tree))


def load_yaml(text: str) -> dict[str, Any] | None:
    """Returns the mapping in a CI file, or None if it holds something else.

    That is the last document, since a header may come before it. This loader takes any tag, such as !reference.
    """
    try:
        documents = list(yaml.load_all(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        return None
    if not documents or not documents[-1]:
        return {}
    return documents[-1] if isinstance(documents[-1], dict) else None
