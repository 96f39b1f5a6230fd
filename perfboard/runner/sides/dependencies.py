"""Decides which packages each side of a check needs in a version of its own.

The sides are the user's checkout (the *head*) and its merge base (the *base*). Both start from the user's environment.
A side gets its own copy of a package only if the two declare the package differently and the benchmarks use it.
"""

import contextlib
import functools
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from perfboard.results.run import normalize_package_name
from perfboard.runner.errors import BuildError
from perfboard.runner.git.commands import git_list
from perfboard.runner.project import file_roles
from perfboard.runner.project.requirements import Dependency, read_dependencies
from perfboard.runner.sides.environments import (
    HARNESS,
    SideEnvironment,
    contents_of,
    install_own_entry_points,
    requirements_of,
)
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.side import Side
from perfboard.runner.sides.usage import SideUsage, imported_by


@dataclass(frozen=True)
class _Mention:
    """Holds what one file declares for one package, at the base (`old`) and at the head (`new`)."""

    file: str
    old: list[Dependency]
    new: list[Dependency]


class DependencyResolver:
    """Holds the environments of a check's two sides, and installs in them what each side declares.

    Create it before the head's benchmarks are copied over the base's files.
    """

    def __init__(self, inventory: Inventory, commit: str, base: Side, head: Side) -> None:
        self._inventory, self._changed = inventory, inventory.changed(commit)
        self.base, self.head = (SideEnvironment(side, inventory.tree_of(side.root)) for side in (base, head))
        self._absent: set[str] = set()  # the modules that the base imports although only the head declares them
        self._read = functools.cache(self._read_declared)
        if not inventory.config.setup:
            install_own_entry_points(self.base, filter(file_roles.has_pytest_tables, self._changed), inventory.top)

    def install_needed(self, base: SideUsage, head: SideUsage, modules: Collection[str]) -> bool:
        """Installs what the sides' usage shows them to need, and returns whether there was anything. Raises BuildError.

        `modules` are the paths of the benchmark modules.
        """
        before = len(self.base.folders) + len(self.head.folders)
        if not (differing := self._find_differences(base.files | head.files)):
            return False
        benchmark_folders = {
            folder for module in self._inventory.repository_paths(modules) for folder in PurePosixPath(module).parents
        }
        used = _used_packages(self.base, base, benchmark_folders) | _used_packages(self.head, head, benchmark_folders)
        for name in sorted(used & differing.keys()):
            self._install_versions(differing[name])
        old = {name: [one for mention in mentions for one in mention.old] for name, mentions in differing.items()}
        added = {name for name in differing if not old[name]}
        imported = imported_by(self.base.tree, base.files)
        self._absent = self._head_only_modules(added) & (base.modules | (imported & base.preloaded))
        dropped = {name: old[name] for name in differing if not any(mention.new for mention in differing[name])}
        self._install_dropped(dropped, base.missing | self._absent, imported)
        return len(self.base.folders) + len(self.head.folders) > before

    def base_without_additions(self) -> Side | None:
        """Returns the base with the packages hidden that only the head declares, or None if it imports none of them.

        Code may use an optional package wherever it finds one, so adding that package can be the whole change.
        """
        if not self._absent:
            return None
        return self.base.side_with_packages().with_variables(PERFBOARD_ABSENT=" ".join(self._absent))

    def _find_differences(self, used: Iterable[str]) -> dict[str, list[_Mention]]:
        """Returns all the mentions of each package that some file declares differently on the two sides."""
        if not any(file_roles.dependency_format(file) or file.endswith((".txt", ".in")) for file in self._changed):
            return {}
        mentions = defaultdict[str, list[_Mention]](list)
        for file in self._declaring_files(used):
            before, after = self._read(self.base.tree, file), self._read(self.head.tree, file)
            for name in before.keys() | after.keys():
                mentions[name].append(_Mention(file, before.get(name, []), after.get(name, [])))
        mentions.pop(normalize_package_name(self._inventory.config.project), None)
        return {name: some for name, some in mentions.items() if any(one.old != one.new for one in some)}

    def _declaring_files(self, used: Iterable[str]) -> Iterator[str]:
        """Yields the files that declare dependencies, except tests' data and the files of other, unused projects."""
        inventory, project_folder = self._inventory, PurePosixPath(self._inventory.project_folder)
        files = sorted(filter(file_roles.dependency_format, {*git_list(inventory.top, "ls-files"), *self._changed}))
        used_folders = {folder for file in used for folder in PurePosixPath(file).parents}
        ours = {project_folder, *project_folder.parents, *used_folders}
        projects = {
            PurePosixPath(file).parent for file in files if file_roles.dependency_format(file) != "requirements"
        }
        for file in files:
            folder = PurePosixPath(file).parent
            is_data = inventory.is_for_tests(str(folder)) and not (folder in ours and folder not in projects)
            if not is_data and (projects - ours).isdisjoint((folder, *folder.parents)):
                yield file

    def _read_declared(self, tree: Path, file: str) -> dict[str, list[Dependency]]:
        """Returns a file's dependencies by package.

        An extra also declares what the installed package says it requires.
        """
        try:
            declared = read_dependencies(tree, file)
        except BuildError:
            if file in self._changed:
                raise
            return {}
        found, installed = defaultdict[str, list[Dependency]](list), self.head.installed
        for one in sorted(declared, key=lambda one: (one.name, one.versions, one.url, sorted(one.extras))):
            found[one.name].append(one)
            for extra in sorted(one.extras) if one.name in installed else ():
                package = installed[one.name]
                for needed in set(requirements_of(package, extra)) - set(requirements_of(package)):
                    name = normalize_package_name(needed.name)
                    found[name].append(Dependency(name, str(needed.specifier)))
        return dict(found)

    def _install_versions(self, mentions: list[_Mention]) -> None:
        """Gives each side its declared version of one package, if the installed version is another.

        Files may disagree, as a list of oldest versions does with a lock file. The files that the user's environment
        satisfies are then followed.
        """
        followed = [m for m in mentions if any(side and self.head.satisfies(side) for side in (m.old, m.new))]
        changed = [mention for mention in mentions if mention.old != mention.new]
        if not any(_is_pinned(mention.new) for mention in followed):
            followed += [mention for mention in changed if mention not in followed][:1]
        old = [one for mention in changed if mention in followed for one in mention.old]
        new = [one for mention in changed if mention in followed for one in mention.new]
        # If the head adds a cap or a pin, the base gets the newest release, as a fresh install of it would.
        has_cap = any(re.search("<|==|~=", one.versions) for one in new)
        was_pinned = any(_is_pinned(mention.old) for mention in mentions)
        is_locked = any(file_roles.dependency_format(mention.file) == "lock" for mention in mentions)
        is_capped = has_cap and not was_pinned and not is_locked
        if old and (is_capped or any(one.url for one in old) or not self.base.satisfies(old)):
            self.base.install(old)
        # A package that the head takes from a URL has no version to meet, so the installed one is trusted.
        if new and new[0].name in self.head.installed and not self.head.satisfies(new):
            self.head.install(new)

    def _install_dropped(self, dropped: dict[str, list[Dependency]], missing: set[str], imported: set[str]) -> None:
        """Installs the packages that the head has dropped and the base tried to import.

        The modules of a package that is not installed are unknown, so they are guessed from its name. If that leaves a
        failed import in the base's own code unexplained, all the dropped packages are tried. If one cannot be
        installed, the benchmarks that need it fail.
        """
        asked = {normalize_package_name(module): module for module in missing}
        named = {name: asked[word] for name in dropped for word in _module_names(name) if word in asked}
        unexplained = (missing & imported) - set(named.values()) - sys.stdlib_module_names
        for name in sorted(dropped.keys() - self.base.installed.keys()):
            declared = [one for one in dropped[name] if _is_pinned([one])][:1] or dropped[name]
            if name in named:
                self.base.install(declared)
            elif unexplained:
                with contextlib.suppress(BuildError):
                    self.base.install(declared)

    def _head_only_modules(self, added: set[str]) -> set[str]:
        """Returns the modules of the `added` packages, except those that another installed package requires."""
        installed, project = self.base.installed, normalize_package_name(self._inventory.config.project)
        added = {name for name in added & installed.keys() if not HARNESS.fullmatch(name)} - self.base.folders.keys()
        others = (installed[name] for name in installed.keys() - added - {project}) if added else ()
        brought = {normalize_package_name(needed.name) for other in others for needed in requirements_of(other)}
        own = {module for name in self.base.folders for module in contents_of(installed[name])[0]}
        return {module for name in added - brought for module in contents_of(installed[name])[0]} - own


def _is_pinned(declared: Iterable[Dependency]) -> bool:
    return any(one.url or re.search(r"==[^*,]+(,|$)", one.versions) for one in declared)


def _module_names(package: str) -> set[str]:
    """Returns the likely names of a package's module.

    For example, python-dateutil has dateutil, and PyYAML has yaml.
    """
    return {package, re.sub(r"^py(thon)?-?|-(py(thon)?|binary)$", "", package)}


def _used_packages(
    environment: SideEnvironment, usage: SideUsage, benchmark_folders: Collection[PurePosixPath]
) -> set[str]:
    """Returns the packages whose modules were imported or whose programs were run, and all that those require.

    pytest also loads the conftest.py of a folder that holds no benchmark. What only such a file imports is left out.
    """
    files = [PurePosixPath(file) for file in usage.files]
    unrelated_conftests = {
        str(file) for file in files if file.name == "conftest.py" and file.parent not in benchmark_folders
    }
    ours = imported_by(environment.tree, usage.files - unrelated_conftests)
    theirs = imported_by(environment.tree, unrelated_conftests)
    programs = {word for line in usage.commands for word in re.findall(r"[\w.-]+", line)}
    needless = _find_providers(environment, theirs) - _find_providers(environment, ours, programs)
    return _find_providers(environment, usage.modules | (ours & usage.preloaded), programs) - needless


def _find_providers(environment: SideEnvironment, modules: set[str], programs: Collection[str] = ()) -> set[str]:
    """Returns the packages that have one of these modules or programs, and all that those require."""
    installed, found = environment.installed, set[str]()
    contents = {name: contents_of(package) for name, package in installed.items() if not HARNESS.fullmatch(name)}
    waiting = [name for name, (has, runs) in contents.items() if has & modules or runs.intersection(programs)]
    while waiting:
        if (name := waiting.pop()) in contents and name not in found:
            found.add(name)
            waiting += (normalize_package_name(needed.name) for needed in requirements_of(installed[name]))
    return found
