"""What a side's benchmarks were seen to use. The side's sitecustomize.py writes the log that is read here."""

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
    """Only Python is watched: a file that native code or another program opens by itself is not seen."""

    files: set[str] = field(default_factory=set)  # imported or read, from the top of the repository
    written: set[str] = field(default_factory=set)  # those that it wrote before it had read them
    modules: set[str] = field(default_factory=set)  # top-level names that were imported once pytest had started
    missing: set[str] = field(default_factory=set)  # those of them that were not found
    preloaded: set[str] = field(default_factory=set)  # those that pytest and its plugins had imported before
    commands: set[str] = field(default_factory=set)  # the lines with which it started other programs

    @classmethod
    def read(cls, log: Path) -> "SideUsage":
        kinds = {kind.name: set[str]() for kind in fields(cls)}
        for line in log.read_text(encoding="ascii").splitlines():
            kind, name = json.loads(line)
            if kind not in ("files", "written") or not (name in kinds["files"] or name in kinds["written"]):
                kinds[kind].add(name)  # what a file is counts by the first thing that was done with it
        return cls(**kinds)

    def __or__(self, other: "SideUsage") -> "SideUsage":
        return SideUsage(**{kind: names | vars(other)[kind] for kind, names in vars(self).items()})


def imported_by(tree: Path, files: Iterable[str]) -> set[str]:
    """The top-level names in the import statements of those files that are Python modules."""
    names = set[str]()
    for node in (node for file in files for node in syntax_nodes(tree / file)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def syntax_nodes(module: Path) -> list[ast.AST]:
    """All the nodes of a Python module. There are none if the file is something else, is gone or does not parse."""
    with contextlib.suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return list(ast.walk(ast.parse(module.read_bytes()))) if module.suffix == ".py" else []
    return []
