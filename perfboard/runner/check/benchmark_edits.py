"""Works out what a pull request has done to the benchmarks: moved them, resized their work, or edited their helpers.

A check compares two *sides*: the user's checkout (the *head*) and its merge base (the *base*). The base normally runs
the head's benchmarks, so that both do the same work. To *resize* a benchmark is to change how much work it does. A
*helper* is a file that only supports benchmarks, such as their input data.
"""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from perfboard.config import load_config
from perfboard.runner.check.side_runs import SideRun
from perfboard.runner.project import file_roles
from perfboard.runner.project.node_ids import file_of, function_of
from perfboard.runner.project.pytest_settings import module_patterns
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.overlay import OverlayFiles
from perfboard.runner.sides.usage import syntax_nodes


def moved_benchmarks(base: SideRun, head: SideRun) -> dict[str, str]:
    """Returns the new name of each benchmark that is now in another module, by its old name.

    It pairs a removed benchmark with an added one if no others share their test's name.
    """
    removed = [result.benchmark for subject, result in base.results.items() if subject not in head.results]
    added = [result.benchmark for subject, result in head.results.items() if subject not in base.results]
    found: dict[str, str] = {}
    # Where several modules have a test of one name, the module's own name may still tell them apart.
    for key in (lambda name: name.partition("::")[2]), _without_folders:
        old, new = Counter(map(key, removed)), {key(name): name for name in added}
        unique = {name for name, count in Counter(map(key, added)).items() if name and count == old[name] == 1}
        found |= {name: new[key(name)] for name in removed if key(name) in unique}
    return found


def _without_folders(name: str) -> str:
    file, _, inside = name.partition("::")
    return inside and f"{file.rpartition('/')[2]}::{inside}"


def is_resized(old_id: str, new_id: str) -> bool:
    """Returns whether a number is gone from a test's source, so that it may now do more or less work.

    The two pytest ids have absolute paths.
    """
    return bool(Counter(_find_numbers(old_id)) - Counter(_find_numbers(new_id)))


def _find_numbers(nodeid: str) -> Iterator[float]:
    """Yields the numbers in a test function and in the module constants that it names.

    It leaves out expected values: the arguments of `perf.expect`, and all of an assertion but its first call.
    """
    nodes, name = syntax_nodes(Path(file_of(nodeid))), function_of(nodeid)
    constants = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign) and node.col_offset == 0 and isinstance(node.value, ast.Constant | ast.BinOp)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    waiting: list[ast.AST] = [line for function in functions if function.name == name for line in function.body]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            yield float(node.value)  # type: ignore[arg-type]
        elif isinstance(node, ast.Name) and node.id in constants:
            waiting.append(constants.pop(node.id))
        elif isinstance(node, ast.Assert):
            waiting += [call for call in ast.walk(node.test) if isinstance(call, ast.Call)][:1]
        elif not (isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "expect"):
            waiting += ast.iter_child_nodes(node)


class PossibleHelpers:
    """Finds the changed files that could be either a benchmark's helper or the code under test.

    Nothing says for certain which a file like benchmarks/util.py is. If it is code and the base gets the head's
    version, a regression in it is hidden. If it is a helper and the base keeps its own, a smaller workload at the head
    hides a regression elsewhere. So the base is run both ways.

    `definitions` are the files that the base takes anyway, `modules` hold the head's benchmarks, and `used` is what
    either side's benchmarks imported or read.
    """

    def __init__(
        self,
        inventory: Inventory,
        commit: str,
        definitions: OverlayFiles,
        modules: Collection[str],
        used: Collection[str],
    ) -> None:
        self._inventory, self._modules, self._used = inventory, modules, used
        self._patterns = module_patterns(inventory.config.root)
        inside = PurePosixPath(inventory.project_folder)
        # The folders of benchmark modules, except the project's own, in which all kinds of files lie.
        self._folders = {PurePosixPath(module).parent for module in modules} - {inside, *inside.parents}
        ours = [f for f in used if f.endswith(".py") and inventory.is_for_tests(f) and not self._is_test_module(f)]
        # The imports and strings of the benchmarks and of their test helpers, in which `_is_named` searches.
        self._text = "\n".join(text for file in {*modules, *ours} for text in _find_references(inventory.top, file))
        changed, added = inventory.changed(commit) - definitions.files, inventory.added(commit) - definitions.files
        self.files = set(filter(self._is_possible_helper, changed))
        self._is_all_that_differs = not any(map(self._may_matter, changed - self.files))
        # A file in a new submodule is not listed by itself.
        self._added = {
            file
            for file in (*used, *self.files)
            if file in added or any(str(folder) in added for folder in PurePosixPath(file).parents)
        }

    def additions(self, with_packages: bool) -> frozenset[str]:
        """Returns the files that the benchmarks use and the base lacks. `with_packages` includes the project's code."""
        return frozenset(file for file in self._added if with_packages or not self._is_product(file))

    def file_sets(self) -> list[frozenset[str]]:
        """Returns the sets of files that the base takes from the head in its further runs, smallest first.

        One file may be a helper that shrinks the work while another is code that got worse, and neither taking all nor
        taking none would show that. So the likeliest helpers are also taken by themselves.
        """
        is_for_tests = self._inventory.is_for_tests
        likeliest = {
            file for file in self.files if file_roles.is_named_like_a_helper(file) or self._is_test_module(file)
        }
        choices = likeliest, likeliest.union(filter(is_for_tests, self.files)), self.files
        return [frozenset(files) for files in choices if files]

    def equals_head(self, files: Collection[str]) -> bool:
        """Returns whether the base with these files equals the head in all that matters, and so can show no change."""
        return self._is_all_that_differs and self.files.issubset(files)

    def _is_possible_helper(self, file: str) -> bool:
        """Returns whether a changed file could be a helper, by its place, its use and the benchmarks' references."""
        inventory, is_python, is_used = self._inventory, file.endswith(".py"), file in self._used
        if (inventory.top / file).is_dir() or (is_python and not is_used):
            return False
        if is_python and file in self._modules:
            return True
        if self._is_test_module(file):  # pytest imports every test module, so its being used shows nothing
            return self._is_named(file)
        if self._is_product(file):
            return False
        is_data_beside = not is_python and not self._folders.isdisjoint(PurePosixPath(file).parents)
        if is_used:
            return inventory.is_for_tests(file) or is_data_beside or self._is_named(file, or_its_folder=not is_python)
        # Native code or another program may have read it unseen.
        is_near = is_data_beside or self._is_named(file, or_its_folder=inventory.is_for_tests(file))
        return is_near and not file_roles.is_docs_or_tooling(file) and not file_roles.dependency_format(file)

    def _may_matter(self, file: str) -> bool:
        """Returns whether a changed file that is no helper could affect what the benchmarks measure."""
        if self._is_test_module(file):
            return False
        is_unseen = not file.endswith(".py") or bool(self._inventory.config.setup)  # a build installs its own copy
        is_read = file in self._used or (is_unseen and not file_roles.is_docs_or_tooling(file))
        return is_read or bool(file_roles.dependency_format(file))

    def _is_product(self, file: str) -> bool:
        """Returns whether a file is part of the project's own packages, and not of their tests."""
        return file_roles.is_in_package(self._inventory.top, file) and not self._inventory.is_for_tests(file)

    def _is_test_module(self, file: str) -> bool:
        return self._inventory.is_for_tests(file) and any(map(PurePosixPath(file).match, self._patterns))

    def _is_named(self, file: str, or_its_folder: bool = False) -> bool:
        """Returns whether the benchmarks' imports or strings hold the name of the file."""
        path = PurePosixPath(file)
        names = path.name.removesuffix(".py"), path.parent.name if or_its_folder else ""
        return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self._text) for name in names if name)


def _find_references(top: Path, file: str) -> Iterator[str]:
    """Yields the parts of a file that can lead to another: a module's imports and strings, or a project's commands."""
    if file_roles.has_pytest_tables(file):
        yield from (command.run for command in load_config((top / file).parent).commands)
    nodes = syntax_nodes(top / file)
    docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield ast.unparse(node)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in docstrings:
            yield node.value
