"""Reads the log of the files, modules and programs that a side's benchmarks used. boot/startup.py writes that log.

A *side* is one of the two versions of the project that a check compares.
"""

import ast
import contextlib
import json
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path

VARIABLE = "PERFBOARD_USAGE"  # names the log, and so switches logging on


@dataclass
class SideUsage:
    """Holds what a side's pytest sessions used.

    Only Python is watched, so a file that native code or another program opens is not seen.
    """

    files: set[str] = field(default_factory=set)  # imported or read; paths from the top of the repository
    written: set[str] = field(default_factory=set)  # files that were written before they were read
    modules: set[str] = field(default_factory=set)  # top-level names that were imported once pytest had started
    missing: set[str] = field(default_factory=set)  # top-level names that could not be imported then
    preloaded: set[str] = field(default_factory=set)  # top-level names that pytest and its plugins imported first
    commands: set[str] = field(default_factory=set)  # the command lines of subprocesses

    @classmethod
    def read(cls, log: Path) -> "SideUsage":
        kinds = {kind.name: set[str]() for kind in fields(cls)}
        for line in log.read_text(encoding="ascii").splitlines():
            kind, name = json.loads(line)
            if kind not in ("files", "written") or not (name in kinds["files"] or name in kinds["written"]):
                kinds[kind].add(name)  # a file counts as read or as written, whichever came first
        return cls(**kinds)

    def __or__(self, other: "SideUsage") -> "SideUsage":
        return SideUsage(**{kind: names | vars(other)[kind] for kind, names in vars(self).items()})


def imported_by(tree: Path, files: Iterable[str]) -> set[str]:
    """Returns the top-level names in the import statements of the Python modules among `files`."""
    names = set[str]()
    for node in (node for file in files for node in syntax_nodes(tree / file)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def syntax_nodes(module: Path) -> list[ast.AST]:
    """Returns all the syntax nodes of a Python module, or none if the file is not one, is gone or does not parse."""
    with contextlib.suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return list(ast.walk(ast.parse(module.read_bytes()))) if module.suffix == ".py" else []
    return []
