"""Defines `Inventory`, which answers what preparing a side needs to know about the user's checkout.

A *side* is one version of the project, prepared to run: the checkout itself, or another commit in a worktree.
"""

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from perfboard.config import Config
from perfboard.runner.git.commands import changed_since, git_list, repository_root
from perfboard.runner.project import file_roles
from perfboard.runner.project.node_ids import file_of
from perfboard.runner.project.suites import benchmark_modules, own_suites
from perfboard.runner.sides.installed_copies import InstalledCopy, installed_copies
from perfboard.runner.sides.overlay import OverlayFiles


class Inventory:
    """Finds and caches facts about the user's checkout, each of which takes a git command or a search.

    `paths` are the suites that are asked for; the default is the project's own. Files are given as POSIX paths from the
    top of the repository.
    """

    def __init__(self, config: Config, paths: Sequence[str] = ()) -> None:
        self.config, self._paths = config, paths
        self.top = repository_root(config.root)  # of the repository
        self.project_folder = config.root.relative_to(self.top)  # relative to `top`
        self._changed: dict[str, set[str]] = {}

    @functools.cached_property
    def copies(self) -> list[InstalledCopy]:
        return installed_copies(self.config, self.top)

    @functools.cached_property
    def modules(self) -> set[str]:
        """Returns the modules whose text shows a benchmark, and the modules that are named as suites."""
        suites = [Path(file_of(path)) for path in self._paths or own_suites(self.config)]
        found = [module for suite in suites for module in benchmark_modules(self.config.root, suite)]
        return self.repository_paths(path for path in (*found, *suites) if path.suffix == ".py")

    def repository_paths(self, paths: Iterable[Path | str]) -> set[str]:
        """Returns the paths that lie in the repository, relative to its top."""
        real = (Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path)) for path in paths)
        return {path.relative_to(self.top).as_posix() for path in real if path.is_relative_to(self.top)}

    def tree_of(self, root: Path) -> Path:
        """Returns the top of the repository on the side whose project is at `root`."""
        return (root, *root.parents)[len(self.project_folder.parts)]

    def changed(self, commit: str) -> set[str]:
        """Returns the files in which the checkout differs from a commit, including untracked ones."""
        if commit not in self._changed:
            self._changed[commit] = {
                file for file in changed_since(self.top, commit) if not file_roles.is_leftover(file)
            }
        return self._changed[commit]

    def added(self, commit: str) -> set[str]:
        """Returns the files of the checkout that a commit lacks."""
        return self.changed(commit).difference(git_list(self.top, "ls-tree", "-r", "--name-only", commit))

    def is_for_tests(self, file: str) -> bool:
        """Returns whether a file's path suggests tests. The project's name, and the folders above it, do not count."""
        path = PurePosixPath(file)
        parts = path.relative_to(self.project_folder).parts if path.is_relative_to(self.project_folder) else path.parts
        return file_roles.is_for_tests("/".join(part for part in parts if part != self.config.project))

    def definition_files(self, commit: str, modules: Iterable[str]) -> OverlayFiles:
        """Returns the files that define the checkout's benchmarks and differ at a commit. A check's base takes these.

        They are pytest's configuration, and those of the benchmark `modules` whose path suggests tests. Any other
        module may hold the code under test as well.
        """
        changed = self.changed(commit)
        files = {
            *filter(self.is_for_tests, changed.intersection(modules)),
            *filter(file_roles.is_pytest_config, changed),
        }
        return OverlayFiles(frozenset(files), frozenset(filter(file_roles.has_pytest_tables, changed)))

    def benchmark_files(self, commit: str) -> OverlayFiles:
        """Returns the files that a commit takes when a nightly or a bisection gives it the checkout's benchmarks.

        A history has one value for each commit, so unlike a check it cannot try a helper both ways. A helper is taken
        if its path suggests tests, or if it is a module beside the benchmarks that the commit lacks.
        """
        folders = {PurePosixPath(module).parent for module in self.modules}
        beside = (file for file in self.added(commit) if not folders.isdisjoint(PurePosixPath(file).parents))
        lacking = (file for file in beside if file.endswith(".py") and not file_roles.is_in_package(self.top, file))
        helpers = (file for file in self.changed(commit) if self.is_for_tests(file) or file in self.modules)
        return self.definition_files(commit, ()).plus([*helpers, *lacking])
