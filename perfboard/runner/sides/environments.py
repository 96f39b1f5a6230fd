"""Gives one side of a check packages of its own, without changing the user's environment.

A *side* is one of the two versions of the project that a check compares. Each package is installed in a cached folder
by itself, which goes on the side's PYTHONPATH. `dependencies.py` decides which packages are needed.
"""

import contextlib
import datetime
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from perfboard.results.json import digest
from perfboard.results.run import normalize_package_name
from perfboard.runner.errors import BuildError
from perfboard.runner.git.commands import isolated_environment
from perfboard.runner.machine import name_and_version
from perfboard.runner.processes import log_tail, process_group
from perfboard.runner.project import file_roles
from perfboard.runner.project.requirements import Dependency
from perfboard.runner.secrets import masked
from perfboard.runner.sides.builds import cache_folder
from perfboard.runner.sides.installed_copies import NATIVE_SUFFIXES
from perfboard.runner.sides.side import Side

KEPT_PACKAGES = 64
INSTALL_TIMEOUT = 1800  # seconds
HARNESS = re.compile(r"perfboard|pytest(-.*)?|pluggy|iniconfig")  # these must be the same on both sides
SITE = "site-packages"  # this name tells a side that the folder holds none of the project's sources
_SCRIPTS = {"scripts": "console_scripts", "gui-scripts": "gui_scripts"}
_LAUNCH = "import pkgutil, sys; sys.argv[0] = {name!r}; sys.exit(pkgutil.resolve_name({target!r})())"


@dataclass
class SideEnvironment:
    """Holds the packages of one side: those of its Python, and the folders that take precedence over them."""

    side: Side
    tree: Path
    folders: dict[str, Path] = field(default_factory=dict)  # by package

    @functools.cached_property
    def installed(self) -> dict[str, metadata.Distribution]:
        """Returns, for each package name, the distribution that an import on this side would find."""
        path = sys.path
        if self.side.python != sys.executable:
            command = [self.side.python, "-c", "import json, sys; print(json.dumps(sys.path))"]
            path = json.loads(subprocess.check_output(command, env=self.side.environment).splitlines()[-1])
        return {name_and_version(found)[0]: found for found in reversed(list(metadata.distributions(path=path)))}

    def side_with_packages(self) -> Side:
        """Returns the side with the added folders on its PYTHONPATH and PATH."""
        if not self.folders:
            return self.side
        boot, *rest = self.side.environment["PYTHONPATH"].split(os.pathsep)
        folders = list(self.folders.values())
        programs = [*(str(folder / "bin") for folder in folders), self.side.environment.get("PATH", os.defpath)]
        modules = os.pathsep.join([boot, *map(str, folders), *rest])
        return self.side.with_variables(PYTHONPATH=modules, PATH=os.pathsep.join(programs))

    def satisfies(self, declared: Sequence[Dependency]) -> bool:
        """Returns whether a package is installed in a version that all these declarations of it allow."""
        present, versions = self.installed.get(declared[0].name), ",".join(one.versions for one in declared)
        return present is not None and SpecifierSet(versions).contains(name_and_version(present)[1], prereleases=True)

    def install(self, declared: Sequence[Dependency]) -> None:
        """Installs one package as it is declared, and then its requirements that are not met. Raises BuildError."""
        name, url = declared[0].name, next((one.url for one in declared if one.url), "")
        if name in self.folders or HARNESS.fullmatch(name):
            return
        versions = SpecifierSet(",".join(one.versions for one in declared))
        index = next((one.index for one in declared if one.index), ())
        self.add(name, self._cached_install(url or f"{name}{versions}", index))
        for needed in requirements_of(self.installed[name]):
            wanted = [Dependency(normalize_package_name(needed.name), str(needed.specifier), index=index)]
            if not self.satisfies(wanted):
                self.install(wanted)

    def add(self, name: str, folder: Path) -> None:
        """Gives the side a folder that holds one package."""
        self.folders[name] = folder
        self.installed[name] = next(iter(metadata.distributions(path=[str(folder)])))

    def _cached_install(self, requirement: str, index: Sequence[str]) -> Path:
        """Returns the cached folder that holds a requirement, and installs it there first if need be."""
        is_file = os.path.isfile(self.tree / requirement)
        content = hashlib.sha256((self.tree / requirement).read_bytes()).hexdigest() if is_file else ""
        sources = [os.environ.get(name) for name in sorted(os.environ) if re.fullmatch(r"(PIP|UV)_.*(URL|LINKS)", name)]
        # A range of versions may gain a new release, so its cached install is reused only on the same day.
        day = "" if is_file or re.search("==|@", requirement) else str(datetime.date.today())
        key = digest([requirement, index, sources, content, day, sys.version, sysconfig.get_platform()])[:20]
        cache = cache_folder("packages")
        if not (cache / key).exists():
            with tempfile.TemporaryDirectory(prefix=".", dir=cache) as draft:
                self._install(requirement, index, Path(draft, key, SITE))
                with contextlib.suppress(OSError):  # another job was quicker
                    Path(draft, key).rename(cache / key)
        (cache / key).touch()
        with contextlib.suppress(OSError):  # another job is doing the same
            for old in sorted(cache.glob("[!.]*"), key=os.path.getmtime)[:-KEPT_PACKAGES]:
                if old / SITE not in self.folders.values():
                    shutil.rmtree(old)
        return cache / key / SITE

    def _install(self, requirement: str, index: Sequence[str], target: Path) -> None:
        """Installs a requirement in `target` without its dependencies, with pip or else with uv."""
        problem = f"the two sides declare different dependencies, and {masked(requirement)} could not be installed"
        if any(metadata.distributions(name="pip")):  # looking for pip's module would disable setuptools' distutils
            installer = [sys.executable, "-m", "pip", "install", "--no-input", "--disable-pip-version-check"]
        elif uv := os.environ.get("UV") or shutil.which("uv"):
            installer = [uv, "pip", "install", "--python", sys.executable]
        else:
            raise BuildError(f"{problem}, since there is neither pip nor uv; install one, or {file_roles.BUILD_REMEDY}")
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
                raise BuildError(f"{problem}; {file_roles.BUILD_REMEDY}:\n{log_tail(masked(log.read()))}")


@functools.cache
def contents_of(distribution: metadata.Distribution) -> tuple[set[str], set[str]]:
    """Returns the names of a distribution's top-level modules, and those of its programs."""
    modules, programs = set((distribution.read_text("top_level.txt") or "").split()), set[str]()
    for line in (distribution.read_text("RECORD") or "").splitlines():  # `files` takes ten times as long
        file = line.partition(",")[0]
        if file.startswith(("..", "bin/")):
            programs.add(file.rpartition("/")[2].removesuffix(".exe"))
        elif file.endswith((".py", *NATIVE_SUFFIXES)):
            modules.add(file.partition("/")[0].partition(".")[0])
    return modules, programs


def requirements_of(distribution: metadata.Distribution, extra: str = "") -> Iterator[Requirement]:
    """Yields what a distribution requires under this Python, with one extra or none."""
    for line in distribution.requires or ():
        with contextlib.suppress(ValueError):
            if (needed := Requirement(line)).marker is None or needed.marker.evaluate({"extra": extra}):
                yield needed


def install_own_entry_points(environment: SideEnvironment, changed: Iterable[str], checkout: Path) -> None:
    """Gives a side that is not built the name, entry points and scripts that its own pyproject.toml declares.

    These are recorded when a project is installed, so the side would otherwise have the checkout's. It applies to each
    installed project whose pyproject.toml is among the `changed` files.
    """
    for file in (file for file in changed if file.endswith("pyproject.toml")):
        name, groups = _declared_entry_points(environment.tree / file)
        new_name, new_groups = _declared_entry_points(checkout / file)
        if name and (name, groups) != (new_name, new_groups) and new_name in environment.installed:
            scratch = Path(json.loads(environment.side.environment["PERFBOARD_SIDE"])["scratch"])
            _, version = name_and_version(environment.installed[new_name])
            _write_distribution(folder := scratch / name / SITE, name, version, groups, environment.side.python)
            environment.add(name, folder)


def _declared_entry_points(pyproject: Path) -> tuple[str, dict[str, Any]]:
    """Returns a project's name, and its entry points by group.

    The name is empty if its build decides the entry points.
    """
    try:
        project = tomllib.loads(pyproject.read_text("utf-8-sig"))["project"]
        groups = project.get("entry-points", {}) | {group: project.get(key, {}) for key, group in _SCRIPTS.items()}
        is_static = {"entry-points", *_SCRIPTS}.isdisjoint(project.get("dynamic", ()))
        return normalize_package_name(project["name"]) if is_static else "", groups
    except (OSError, ValueError, KeyError, TypeError):
        return "", {}


def _write_distribution(folder: Path, name: str, version: str, groups: dict[str, Any], python: str) -> None:
    """Writes the metadata and the scripts of a distribution that has no code."""
    dist_info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    sections = (f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()) for group, points in groups.items())
    (dist_info / "entry_points.txt").write_text("".join(sections), "utf-8")
    (folder / "bin").mkdir()
    for script, target in (item for group in _SCRIPTS.values() for item in groups[group].items()):
        command = shlex.join([python, "-P", "-c", _LAUNCH.format(name=script, target=target)])
        (folder / "bin" / script).write_text(f'#!/bin/sh\nexec {command} "$@"\n', "utf-8")
        (folder / "bin" / script).chmod(0o755)
