"""New files, additions to users' files and new branches, planned first and then written whole or not at all."""

import codecs
import difflib
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from perfboard.errors import PerfboardError
from perfboard.runner.git.commands import run_git

_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_BOM = "\ufeff"


@dataclass(frozen=True)
class TextFile:
    """A file as it is. `text` has its own line endings, and is None if there is no file."""

    path: Path
    text: str | None
    encoding: str = "utf-8"
    bom: str = ""

    @classmethod
    def read(cls, path: Path) -> "TextFile":
        if not os.path.lexists(path):
            return cls(path, None)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise PerfboardError(f"{path} cannot be read: {error.strerror}; mend that, or move it away") from None
        encoding = _UTF16.get(data[:2], "utf-8")
        try:
            text = data.decode(encoding)
        except UnicodeError:
            raise PerfboardError(f"{path} is not text in UTF-8; save it as that") from None
        return cls(path, text.removeprefix(_BOM), encoding, _BOM if text.startswith(_BOM) else "")

    @property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in (self.text or "") else "\n"

    def with_paragraph(self, paragraph: str) -> str:
        """The text, a blank line, and the paragraph with the file's own line endings."""
        text = self.text or ""
        while text and not text.endswith(("\n\n", "\n\r\n")):
            text += self.newline
        return text + paragraph.replace("\n", self.newline)


@dataclass(frozen=True)
class FileChange:
    file: TextFile
    text: str
    what: str

    def diff(self, name: str) -> str:
        before = self.file.text
        old_name = "/dev/null" if before is None else name
        lines = difflib.unified_diff((before or "").splitlines(), self.text.splitlines(), old_name, name, lineterm="")
        return "\n".join(lines)

    def check(self) -> None:
        """Before anything is written, so that a project is not left half set up."""
        path = self.file.path
        nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
        if nearest != path and not nearest.is_dir():
            raise PerfboardError(f"{path} cannot be written, because {nearest} is not a folder; move it away")
        if not os.access(nearest, os.W_OK):
            raise PerfboardError(f"{nearest} is read-only; make it writable, or see the changes with --dry-run")

    def write(self) -> None:
        path = self.file.path.resolve()  # a link stays a link
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".perfboard-", dir=path.parent) as folder:
                draft = Path(folder, path.name)
                draft.write_bytes((self.file.bom + self.text).encode(self.file.encoding))
                if self.file.text is not None:
                    shutil.copymode(path, draft)
                draft.replace(path)
        except OSError as error:
            raise PerfboardError(f"{path} cannot be written: {error.strerror}; mend that and run this again") from None


@dataclass(frozen=True)
class NewBranch:
    """A local branch that holds one file, and shares no commit with the others."""

    repository: Path
    name: str
    file: str
    text: str
    what: str

    def diff(self) -> str:
        return FileChange(TextFile(Path(self.file), None), self.text, self.what).diff(f"{self.name}:{self.file}")

    def write(self) -> None:
        """Makes the branch without touching the user's files, index or HEAD, and without needing an identity."""

        def git(*arguments: str, stdin: str = "") -> str:
            identity = "user.name=perfboard", "user.email="
            return run_git(self.repository, *arguments, stdin=stdin.encode(), settings=identity).decode().strip()

        blob = git("hash-object", "-w", "--stdin", stdin=self.text)
        tree = git("mktree", stdin=f"100644 blob {blob}\t{self.file}\n")
        git("branch", self.name, git("commit-tree", "-m", f"Add {self.what}", tree))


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
