"""Reads the pages of the manual: their text, their code blocks and the lines of their shell blocks."""

import re
import shlex
from typing import NamedTuple

from tests.paths import ROOT

FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.S | re.M)
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for pattern in ("README.md", "CONTRIBUTING.md", "docs/**/*.md", "examples/*/README.md")
    for path in sorted(ROOT.glob(pattern))
}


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
