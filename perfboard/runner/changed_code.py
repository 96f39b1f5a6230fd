"""Finds the functions that differ between two sides' files, for `Profile.changed_code`.

A profile knows only the code that ran. These functions tell blame what is new and not merely newly called, and which
edits ran only in a fixture or at import.
"""

import ast
import filecmp
from collections.abc import Iterable
from pathlib import Path

from perfboard.results.profile import ProfiledFunction
from perfboard.results.source_code import MODULE, CodeBlock, SourceFile
from perfboard.runner.errors import GitError
from perfboard.runner.git.commands import git_list, repository_root

MAX_FILES = 300  # with more changed files, or more changed functions, a profile goes without its changed code
MAX_FUNCTIONS = 2000
MAX_SOURCE = 200_000  # characters of one side; the functions past that are listed without their source

ChangedCode = tuple[ProfiledFunction, ...] | None

_Blocks = dict[str, tuple[CodeBlock, object]]  # by name, each with what is compared of it


def changed_code_of_checkouts(base: Path, head: Path) -> tuple[ChangedCode, ChangedCode]:
    """Returns the `changed_code` of the git worktrees around two folders, as their files are now."""
    try:
        tops = repository_root(base), repository_root(head)
        listing = "ls-files", "--cached", "--others", "--exclude-standard", "--", "*.py"
        names = {name for top in tops for name in git_list(top, *listing)}
    except GitError:
        return None, None
    _, differing, on_one_side = filecmp.cmpfiles(*tops, names, shallow=False)
    return changed_code(*tops, differing + on_one_side)


def changed_code(base: Path, head: Path, files: Iterable[str]) -> tuple[ChangedCode, ChangedCode]:
    """Returns each side's version of the functions that differ. `files` names the changed files, as git does."""
    names = sorted(name for name in set(files) if name.endswith(".py"))
    if len(names) > MAX_FILES:
        return None, None
    found: list[list[tuple[SourceFile, CodeBlock]]] = [[], []]
    for name in names:
        sources = [_read(top, name) for top in (base, head)]
        blocks = [_blocks_of(source) if source else {} for source in sources]
        for side, source in enumerate(sources):
            others = {key: compared for key, (_, compared) in blocks[1 - side].items()}
            if source:
                found[side] += [(source, block) for key, (block, own) in blocks[side].items() if others.get(key) != own]
    if max(map(len, found)) > MAX_FUNCTIONS:
        return None, None
    return _described(found[0]), _described(found[1])


def _read(top: Path, name: str) -> SourceFile | None:
    path = top / name
    if not path.resolve().is_relative_to(top.resolve()):  # a link must not bring another file into a report
        return None
    try:
        return SourceFile(path, name, lambda _: None)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):  # this side lacks it, or cannot import it
        return None


def _blocks_of(source: SourceFile) -> _Blocks:
    """Returns a file's functions, which are compared by their text, and the module, by its other statements."""
    blocks: _Blocks = {}
    outside = []
    for block in source.blocks:
        if isinstance(block.node, ast.FunctionDef | ast.AsyncFunctionDef):
            blocks[block.name] = block, source.source_of(block).text
        elif isinstance(block.node, ast.Module | ast.ClassDef):
            others = (
                s for s in block.node.body if not isinstance(s, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            )
            outside += [source.lines_of(s.lineno, s.end_lineno or s.lineno).text for s in others]
    return blocks | {MODULE: (source.blocks[0], outside)}


def _described(blocks: list[tuple[SourceFile, CodeBlock]]) -> tuple[ProfiledFunction, ...]:
    functions, room = [], MAX_SOURCE
    for source, block in sorted(blocks, key=lambda pair: pair[1].last - pair[1].first):
        text = source.source_of(block)
        room -= len(text.text)
        functions.append(ProfiledFunction(block.name, source.name, block.line, source=text if room >= 0 else None))
    return tuple(functions)
