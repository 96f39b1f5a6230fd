"""Gives each side of a check the versions of its dependencies that it declares.

Both sides start from the user's environment. A package is installed apart, in a cached folder that goes before the
environment on one side's path, only if the sides declare it differently and the benchmarks use it.
"""

import contextlib
import functools
import hashlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from perfboard._runner.environment import name_and_version
from perfboard._runner.errors import BuildError
from perfboard._runner.git import isolated_environment
from perfboard._runner.processes import end_of, process_group
from perfboard._runner.secrets import masked
from perfboard._runner.sides import roles
from perfboard._runner.sides.builds import cache_folder
from perfboard._runner.sides.copies import NATIVE
from perfboard._runner.sides.inventory import Inventory
from perfboard._runner.sides.requirements import Declared, declared_in
from perfboard._runner.sides.side import Side
from perfboard._runner.sides.usage import Usage, imported_by
from perfboard.results._json import digest
from perfboard.results._packages import package_name

KEPT_PACKAGES = 64
INSTALL_TIMEOUT = 1800  # seconds
_HARNESS = re.compile(r"perfboard|pytest(-.*)?|pluggy|iniconfig")  # what does the measuring is the same on both sides
_SITE = "site-packages"  # by this name, a side knows that the folder holds none of the project's sources


@dataclass
class Environment:
    """The packages of one side: those of its Python, and before them those that were installed apart."""

    side: Side
    tree: Path
    folders: dict[str, Path] = field(default_factory=dict)  # by package

    @functools.cached_property
    def installed(self) -> dict[str, metadata.Distribution]:
        """By name, the one that an import would find."""
        path = sys.path
        if self.side.python != sys.executable:
            command = [self.side.python, "-c", "import json, sys; print(json.dumps(sys.path))"]
            path = json.loads(subprocess.check_output(command, env=self.side.environment).splitlines()[-1])
        return {name_and_version(found)[0]: found for found in reversed(list(metadata.distributions(path=path)))}

    def equipped(self) -> Side:
        if not self.folders:
            return self.side
        boot, *rest = self.side.environment["PYTHONPATH"].split(os.pathsep)
        folders = list(self.folders.values())
        programs = [*(str(folder / "bin") for folder in folders), self.side.environment.get("PATH", os.defpath)]
        modules = os.pathsep.join([boot, *map(str, folders), *rest])
        return self.side.with_variables(PYTHONPATH=modules, PATH=os.pathsep.join(programs))

    def provide(self, declared: Sequence[Declared], is_checkouts: bool = False) -> None:
        """Installs one package if the present one is not as declared, and then whatever that version needs.

        What the checkout takes from an address is believed to be installed from there.
        """
        name, url = declared[0].name, next((one.url for one in declared if one.url), "")
        versions = SpecifierSet(",".join(one.versions for one in declared))
        present = self.installed.get(name)
        fits = present is not None and versions.contains(name_and_version(present)[1], prereleases=True)
        if name in self.folders or _HARNESS.fullmatch(name) or (fits and (is_checkouts or not url)):
            return
        index = next((one.index for one in declared if one.index), ())
        self.folders[name] = folder = self._fetched(url or f"{name}{versions}", index)
        for self.installed[name] in metadata.distributions(path=[str(folder)]):
            for needed in _requirements(self.installed[name]):
                self.provide([Declared(package_name(needed.name), str(needed.specifier), index=index)])

    def _fetched(self, requirement: str, index: Sequence[str]) -> Path:
        is_file = os.path.isfile(self.tree / requirement)
        content = hashlib.sha256((self.tree / requirement).read_bytes()).hexdigest() if is_file else ""
        sources = [os.environ.get(name) for name in sorted(os.environ) if re.fullmatch(r"(PIP|UV)_.*(URL|LINKS)", name)]
        key = digest([requirement, index, sources, content, sys.version, sysconfig.get_platform()])[:20]
        cache = cache_folder("packages")
        if not (cache / key).exists():
            with tempfile.TemporaryDirectory(prefix=".", dir=cache) as draft:
                self._install(requirement, index, Path(draft, key, _SITE))
                with contextlib.suppress(OSError):  # another job was quicker
                    Path(draft, key).rename(cache / key)
        (cache / key).touch()
        with contextlib.suppress(OSError):  # another job is doing the same
            for old in sorted(cache.glob("[!.]*"), key=os.path.getmtime)[:-KEPT_PACKAGES]:
                if old / _SITE not in self.folders.values():
                    shutil.rmtree(old)
        return cache / key / _SITE

    def _install(self, requirement: str, index: Sequence[str], target: Path) -> None:
        problem = f"the two sides declare different dependencies, and {masked(requirement)} could not be installed"
        remedy = "give a `setup` command that installs a side's own, or a prebuilt base with --base-python"
        if importlib.util.find_spec("pip"):
            installer = [sys.executable, "-m", "pip", "install", "--no-input", "--disable-pip-version-check"]
        elif uv := os.environ.get("UV") or shutil.which("uv"):
            installer = [uv, "pip", "install", "--python", sys.executable]
        else:
            raise BuildError(f"{problem}, since there is neither pip nor uv; install one, or {remedy}")
        command = [*installer, "--quiet", "--no-deps", "--target", str(target), *index, "--", requirement]
        # A constraint in the environment is the checkout's, and would forbid the very version that is wanted.
        environment = isolated_environment() | {"PIP_CONSTRAINT": os.devnull, "UV_CONSTRAINT": os.devnull}
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            with process_group(command, cwd=self.tree, env=environment, **streams) as process:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(INSTALL_TIMEOUT)
                status = process.returncode
            if status != 0:
                log.seek(0)
                raise BuildError(f"{problem}; {remedy}:\n{end_of(masked(log.read()))}")


class Packages:
    """The environments of a check's two sides. Make it while the base still has all its own files."""

    def __init__(self, inventory: Inventory, commit: str, base: Side, head: Side) -> None:
        self._inventory = inventory
        self.base, self.head = (Environment(side, inventory.tree_of(side.root)) for side in (base, head))
        self._files = sorted(filter(roles.dependency_format, inventory.changed(commit)))
        self._read = functools.cache(declared_in)
        self._absent: set[str] = set()

    def provide(self, base: Usage, head: Usage) -> bool:
        """Installs what the sides have turned out to need. Returns whether there was anything. Raises BuildError."""
        before = len(self.base.folders) + len(self.head.folders)
        old, new = self._differing(base.files | head.files)
        if not (old or new):
            return False
        imported = imported_by(self.base.tree, base.files)
        used = _used(self.base, base, imported) | _used(self.head, head, imported_by(self.head.tree, head.files))
        for name in sorted(used):
            if name in old:
                self.base.provide(old[name])
            if name in new and name in self.head.installed:
                self.head.provide(new[name], is_checkouts=True)
        dropped = old.keys() - new.keys() - self.base.installed.keys()
        self._restore({name: old[name] for name in sorted(dropped)}, base.missing, imported)
        self._absent = self._only_the_heads(new.keys() - old.keys()) & (base.modules | imported)
        return len(self.base.folders) + len(self.head.folders) > before

    def base_without_additions(self) -> Side | None:
        """The base, unable to import what only the head declares. None if it imports nothing of the kind.

        Code may use an optional package wherever it finds one, so adding it can be the whole change.
        """
        return self.base.equipped().with_variables(PERFBOARD_ABSENT=" ".join(self._absent)) if self._absent else None

    def _differing(self, used: Iterable[str]) -> tuple[dict[str, list[Declared]], dict[str, list[Declared]]]:
        """Each side's declarations, by package, of those that differ.

        A file counts if its folder holds something that the benchmarks use, unlike another project's in a monorepo.
        """
        inside = PurePosixPath(self._inventory.inside)
        folders = {inside, *inside.parents, *(folder for file in used for folder in PurePosixPath(file).parents)}
        old, new = defaultdict[str, list[Declared]](list), defaultdict[str, list[Declared]](list)
        differing = set[str]()
        for file in self._files:
            folder = PurePosixPath(file).parent
            if folder in folders or (
                re.fullmatch(r"req(uirement)?s|ci|\..*", folder.name) and folder.parent in folders
            ):
                before, after = self._read(self.base.tree, file), self._read(self.head.tree, file)
                differing |= {one.name for one in before ^ after}
                for found, declared in (old, before), (new, after):
                    for one in sorted(declared, key=str):
                        # What both sides say is no change, whether or not the environment follows it.
                        found[one.name].append(Declared(one.name) if one in before and one in after else one)
        differing -= {package_name(self._inventory.config.project)}
        return {name: old[name] for name in differing & old.keys()}, {
            name: new[name] for name in differing & new.keys()
        }

    def _restore(self, dropped: dict[str, list[Declared]], missing: set[str], imported: set[str]) -> None:
        """Installs those of the packages that the head has dropped which the base tried to import.

        A package that is not installed does not say what its modules are called, so its name has to do. If that
        leaves one of the base's own imports unexplained, all are tried, and a failure shows in the benchmarks.
        """
        asked = {package_name(module): module for module in missing}
        named = {name: asked[word] for name in dropped for word in _module_names(name) if word in asked}
        unexplained = (missing & imported) - set(named.values()) - sys.stdlib_module_names
        for name, declared in dropped.items():
            if name in named:
                self.base.provide(declared)
            elif unexplained:
                with contextlib.suppress(BuildError):
                    self.base.provide(declared)

    def _only_the_heads(self, added: set[str]) -> set[str]:
        """The modules of those added packages that nothing else has brought along."""
        installed, project = self.base.installed, package_name(self._inventory.config.project)
        added = {name for name in added & installed.keys() if not _HARNESS.fullmatch(name)} - self.base.folders.keys()
        others = (installed[name] for name in installed.keys() - added - {project}) if added else ()
        brought = {package_name(needed.name) for other in others for needed in _requirements(other)}
        return {module for name in added - brought for module in _contents(installed[name])[0]}


def _module_names(package: str) -> set[str]:
    """What a package's module is usually called: python-dateutil has dateutil, and PyYAML has yaml."""
    return {package, re.sub(r"^py(thon)?-?|-(py(thon)?|binary)$", "", package)}


def _used(environment: Environment, usage: Usage, imported: set[str]) -> set[str]:
    """The packages whose modules were imported or whose programs were run, and all that those require."""
    modules, words = (
        usage.modules | imported,
        {word for line in usage.commands for word in re.findall(r"[\w.-]+", line)},
    )
    installed, used = environment.installed, set[str]()
    contents = {name: _contents(found) for name, found in installed.items() if not _HARNESS.fullmatch(name)}
    waiting = [name for name, (its_modules, programs) in contents.items() if its_modules & modules or programs & words]
    while waiting:
        if (name := waiting.pop()) in contents and name not in used:
            used.add(name)
            waiting += (package_name(needed.name) for needed in _requirements(installed[name]))
    return used


@functools.cache
def _contents(distribution: metadata.Distribution) -> tuple[set[str], set[str]]:
    """The names of its top-level modules, and of its programs."""
    modules, programs = set((distribution.read_text("top_level.txt") or "").split()), set[str]()
    for line in (distribution.read_text("RECORD") or "").splitlines():  # `files` takes ten times as long
        file = line.partition(",")[0]
        if file.startswith(("..", "bin/")):
            programs.add(file.rpartition("/")[2].removesuffix(".exe"))
        elif file.endswith((".py", *NATIVE)):
            modules.add(file.partition("/")[0].partition(".")[0])
    return modules, programs


def _requirements(distribution: metadata.Distribution) -> Iterator[Requirement]:
    """Those that it has with no extra."""
    for line in distribution.requires or ():
        with contextlib.suppress(ValueError):
            if (needed := Requirement(line)).marker is None or needed.marker.evaluate({"extra": ""}):
                yield needed
