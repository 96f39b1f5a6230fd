"""Reads the pages of the manual: their text, their code blocks and the lines of their shell blocks."""

import os
import re
import shlex
from typing import NamedTuple

from tests.made import git
from tests.paths import ROOT

FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.S | re.M)
# A commit whose manual is read instead of the checkout's. `make test-released` runs the last release's examples so.
EARLIER = os.environ.get("PERFBOARD_MANUAL")


def _read_pages():
    if EARLIER:
        names = git(ROOT, "ls-tree", "-r", "--name-only", EARLIER).splitlines()
        return {name: git(ROOT, "show", f"{EARLIER}:{name}") + "\n" for name in names if name.endswith(".md")}
    return {
        path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
        for pattern in ("README.md", "CONTRIBUTING.md", "docs/**/*.md", "examples/*/README.md")
        for path in sorted(ROOT.glob(pattern))
    }


PAGES = _read_pages()


class Line(NamedTuple):
    """A command, the status that its comment says it exits with, and what the page shows of its output."""

    command: str
    status: int
    output: str

    @property
    def words(self):
        """Without the variables that are set in front."""
        words = shlex.split(self.command)
        while re.match(r"[A-Z_]+=", words[0]):
            del words[0]
        return words


def blocks(language):
    return [(page, code) for page, text in PAGES.items() for kind, code in FENCED.findall(text) if kind == language]


def prose(page):
    return FENCED.sub("", PAGES[page])


def shell_lines(page):
    """A text block that directly follows a shell block is part of the output of its last line."""
    found = []
    for code, output in re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", PAGES[page], re.S | re.M):
        lines = code.replace("\\\n", "").splitlines()
        for text in lines:
            command, _, comment = text.partition(" # ")
            status = re.search(r"exits with (\d)", comment)
            found.append(Line(command.strip(), int(status[1]) if status else 0, output if text == lines[-1] else ""))
    return found
