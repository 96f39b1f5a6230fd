"""Gives a side that is not built the name, the entry points and the programs that its own pyproject.toml declares.

Those are written down when a project is installed, so without this the side would have the checkout's.
"""

import json
import shlex
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from perfboard.results.packages import package_name
from perfboard.runner.environment import name_and_version
from perfboard.runner.sides.installing import SITE, Environment

_SCRIPTS = {"scripts": "console_scripts", "gui-scripts": "gui_scripts"}
_LAUNCH = "import pkgutil, sys; sys.argv[0] = {name!r}; sys.exit(pkgutil.resolve_name({target!r})())"


def with_own_entry_points(environment: Environment, changed: Iterable[str], checkout: Path) -> None:
    """For each installed project whose settings are among the `changed` files, and declare other ones on the side."""
    for file in (file for file in changed if file.endswith("pyproject.toml")):
        (name, groups), (new_name, new_groups) = (_declared(top / file) for top in (environment.tree, checkout))
        if name and (name, groups) != (new_name, new_groups) and new_name in environment.installed:
            scratch = Path(json.loads(environment.side.environment["PERFBOARD_SIDE"])["bytecode"]).parent
            _, version = name_and_version(environment.installed[new_name])
            _write(folder := scratch / name / SITE, name, version, groups, environment.side.python)
            environment.add(name, folder)


def _declared(pyproject: Path) -> tuple[str, dict[str, Any]]:
    """The project's name and its entry points by group. There is no name if it leaves them to its build."""
    try:
        project = tomllib.loads(pyproject.read_text("utf-8-sig"))["project"]
        groups = project.get("entry-points", {}) | {group: project.get(key, {}) for key, group in _SCRIPTS.items()}
        is_static = {"entry-points", *_SCRIPTS}.isdisjoint(project.get("dynamic", ()))
        return package_name(project["name"]) if is_static else "", groups
    except (OSError, ValueError, KeyError, TypeError):
        return "", {}


def _write(folder: Path, name: str, version: str, groups: dict[str, Any], python: str) -> None:
    about = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    sections = (f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()) for group, points in groups.items())
    (about / "entry_points.txt").write_text("".join(sections), "utf-8")
    (folder / "bin").mkdir()
    for script, target in (item for group in _SCRIPTS.values() for item in groups[group].items()):
        command = shlex.join([python, "-P", "-c", _LAUNCH.format(name=script, target=target)])
        (folder / "bin" / script).write_text(f'#!/bin/sh\nexec {command} "$@"\n', "utf-8")
        (folder / "bin" / script).chmod(0o755)
