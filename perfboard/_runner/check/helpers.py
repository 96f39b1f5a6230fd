"""Finds the changed files that could be a benchmark's helper as well as the code under test.

Nothing says for certain which of the two a file like benchmarks/util.py is. If it is code and the base gets the head's
version, a regression in it is hidden. If it is a helper and the base keeps its own, a smaller workload hides a
regression elsewhere. So the base is read both ways.
"""

import ast
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from perfboard._config import load_config
from perfboard._runner.sides import roles
from perfboard._runner.sides.inventory import Inventory
from perfboard._runner.sides.overlay import Crossing
from perfboard._runner.sides.pytest_settings import module_patterns
from perfboard._runner.sides.usage import syntax_nodes

MAX_ONE_BY_ONE = 4  # with more possible helpers than this, they are taken in groups


class PossibleHelpers:
    """Sorts the files that differ at `commit` and do not define benchmarks.

    `modules` hold the head's benchmarks, and `used` is what either side's benchmarks were seen to import or read.
    """

    def __init__(
        self, inventory: Inventory, commit: str, definitions: Crossing, modules: Collection[str], used: Collection[str]
    ) -> None:
        self._inventory, self._modules, self._used = inventory, modules, used
        self._patterns = module_patterns(inventory.config.root)
        inside = PurePosixPath(inventory.inside)
        self._folders = {PurePosixPath(module).parent for module in modules} - {inside, *inside.parents}
        ours = [f for f in used if f.endswith(".py") and inventory.is_for_tests(f) and not self._is_test_module(f)]
        self._text = "\n".join(text for file in {*modules, *ours} for text in _references(inventory.top, file))
        changed = inventory.changed(commit) - definitions.files
        self.files = set(filter(self._is_possible_helper, changed))
        self._is_all_that_differs = not any(map(self._may_matter, changed - self.files))

    def readings(self) -> list[frozenset[str]]:
        """The sets of files that the base takes from the head, in the readings after the one with none.

        With several files, one may be a helper that shrinks the work while another is code that got worse, which
        neither all nor none would show. So each is also left out by itself.
        """
        groups: dict[object, set[str]] = {file: {file} for file in sorted(self.files)}
        if len(groups) > MAX_ONE_BY_ONE:
            groups = {}
            for file in sorted(self.files):
                groups.setdefault((self._inventory.is_for_tests(file), file.endswith(".py")), set()).add(file)
        choices = [self.files, *(self.files - group for group in groups.values())]
        return [frozenset(files) for files in choices if files]

    def makes_the_head(self, files: Collection[str]) -> bool:
        """Whether the base with these files is the head in all that matters, so that comparing them shows nothing."""
        return self._is_all_that_differs and self.files.issubset(files)

    def _is_possible_helper(self, file: str) -> bool:
        inventory, is_python = self._inventory, file.endswith(".py")
        if (inventory.top / file).is_dir() or (is_python and file not in self._used):
            return False
        if file in self._modules and is_python:
            return True
        if self._is_test_module(file):  # pytest imports each of those, whether or not a benchmark does
            return self._is_named(file)
        is_for_tests = inventory.is_for_tests(file)
        if roles.is_in_package(inventory.top, file) and not is_for_tests:
            return False
        if file in self._used:
            return is_for_tests or self._is_named(file) or (not is_python and self._is_beside_benchmarks(file))
        # Native code or another program may have read it unseen.
        is_near = self._is_beside_benchmarks(file) or (is_for_tests and self._is_named(file))
        return is_near and not roles.is_for_people(file) and not roles.dependency_format(file)

    def _may_matter(self, file: str) -> bool:
        if self._is_test_module(file):
            return False
        is_unseen = not file.endswith(".py") or bool(self._inventory.config.setup)  # a build installs its own copy
        return (
            file in self._used or bool(roles.dependency_format(file)) or (is_unseen and not roles.is_for_people(file))
        )

    def _is_test_module(self, file: str) -> bool:
        return self._inventory.is_for_tests(file) and any(map(PurePosixPath(file).match, self._patterns))

    def _is_beside_benchmarks(self, file: str) -> bool:
        return not self._folders.isdisjoint(PurePosixPath(file).parents)

    def _is_named(self, file: str) -> bool:
        """Whether the benchmarks' own code has the name of the module, or of the data file or its folder."""
        path = PurePosixPath(file)
        names = [path.stem] if path.suffix == ".py" else [path.name, path.parent.name]
        return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self._text) for name in names if name)


def _references(top: Path, file: str) -> Iterator[str]:
    """The parts of a file that can lead to another: a module's imports and strings, or the commands of a project."""
    if roles.has_pytest_tables(file):
        yield from (command.run for command in load_config((top / file).parent).commands)
    nodes = syntax_nodes(top / file)
    docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield ast.unparse(node)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in docstrings:
            yield node.value
