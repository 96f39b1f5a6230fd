"""Reads the dependencies declared in pyproject.toml, setup.cfg, setup.py, requirements and lock files."""

import ast
import configparser
import contextlib
import json
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from perfboard.results.run import normalize_package_name
from perfboard.runner.errors import BuildError
from perfboard.runner.project import file_roles
from perfboard.runner.project.pytest_settings import parse_ini

_INCLUDE = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[ =]*([^\s#]+)", re.MULTILINE)
_INDEX_OPTIONS = {"-i": "--index-url", "-f": "--find-links"}
_INDEX_OPTIONS |= {option: option for option in ("--index-url", "--extra-index-url", "--find-links")}
_PUBLIC_INDEX = re.compile(r"https://pypi\.(python\.)?org/simple/?")


@dataclass(frozen=True)
class Dependency:
    """Describes one dependency as one file declares it."""

    name: str
    versions: str = ""  # a PEP 440 specifier; empty for any
    url: str = ""  # where it comes from instead: a git revision, an archive, or a wheel's path in the repository
    index: tuple[str, ...] = ()  # the installer's options that say where to look for it
    extras: frozenset[str] = frozenset()


def read_dependencies(tree: Path, file: str, included_by: tuple[str, ...] = ()) -> set[Dependency]:
    """Returns the dependencies in one file of `tree` that apply to this Python, except those for building the docs.

    It follows the `-r` and `-c` lines of a requirements file. Raises BuildError if a file cannot be parsed.
    """
    readers = {"requirements": _read_requirements_file, "lock": _read_lock_file, "Pipfile.lock": _read_pipfile}
    readers |= {"pyproject.toml": _read_pyproject, "setup.cfg": _read_setup_cfg, "setup.py": _read_setup_py}
    kind, path = "requirements" if included_by else file_roles.dependency_format(file), tree / file
    if kind not in readers or file in included_by or not path.is_file():
        return set()
    try:
        data = path.read_bytes()  # PowerShell's `pip freeze >` writes UTF-16
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        folder = PurePosixPath(file).parent
        found = set(readers[kind](text, folder))
        for other in _INCLUDE.findall(text) if kind == "requirements" else ():
            found |= read_dependencies(tree, posixpath.normpath(folder / other), (*included_by, file))
        return found
    except (ValueError, SyntaxError, TypeError, KeyError, AttributeError, configparser.Error) as error:
        problem = f"the dependencies in {file} cannot be read: {type(error).__name__}: {error}"
        raise BuildError(f"{problem}; give a `setup` command that installs them") from None


def _parse_requirements(lines: Iterable[object], index: tuple[str, ...] = ()) -> Iterator[Dependency]:
    """Yields the lines that are PEP 508 requirements.

    It skips folders of the repository, which each side has anyway.
    """
    for line in lines:
        with contextlib.suppress(ValueError):
            wanted = Requirement(str(line))
            if _applies(wanted.marker) and not (wanted.url or "").startswith(("file:", ".", "{")):
                yield Dependency(
                    normalize_package_name(wanted.name),
                    str(wanted.specifier),
                    wanted.url or "",
                    index,
                    frozenset(wanted.extras),
                )


def _applies(marker: object) -> bool:
    """Returns whether an environment marker holds for this Python.

    A marker that depends on extras or groups counts as true, since only the installed packages show which were chosen.
    """
    if not isinstance(marker, str | Marker) or re.search(r"extra|dependency_groups", str(marker)):
        return True
    return not marker or Marker(str(marker)).evaluate()


def _groups_except_docs(table: Mapping[str, Any]) -> Iterator[Any]:
    return (group for name, group in table.items() if not file_roles.FOR_DOCS.search(name))


def _read_requirements_file(text: str, folder: PurePosixPath) -> Iterator[Dependency]:
    lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in re.sub(r"\\\r?\n", " ", text).splitlines()]
    index: list[str] = []
    for line in lines:
        if line.startswith("-"):
            option, *values = shlex.split(re.sub(r"^(--[\w-]+)=", r"\1 ", line))
            if option in _INDEX_OPTIONS and values:
                index += _INDEX_OPTIONS[option], _location(values[0], folder)
    for line in (re.sub(r"^(-e|--editable)\s+|\s--\w.*", "", line) for line in lines):
        if re.fullmatch(r"\S+\.whl", line) and "@" not in line:
            name, *_ = parse_wheel_filename(line.rpartition("/")[2])
            yield Dependency(normalize_package_name(name), url=_location(line, folder))
        elif egg := re.fullmatch(r"(\w+\+\S+)#egg=([\w.-]+)\S*", line):
            yield Dependency(normalize_package_name(egg[2]), url=egg[1])
        else:
            yield from _parse_requirements([line], tuple(index))


def _location(place: str, folder: PurePosixPath) -> str:
    """Returns a URL as it is, and a path relative to `folder` as one from the top of the repository."""
    return place if "://" in place else str(folder / place)


def _read_pyproject(text: str, folder: PurePosixPath) -> Iterator[Dependency]:
    """Yields the dependencies in the standard tables of a pyproject.toml, and in uv's and Poetry's."""
    document = tomllib.loads(text)
    project, tools = document.get("project", {}), document.get("tool", {})
    uv, poetry = tools.get("uv", {}), tools.get("poetry", {})
    lists = [project.get("dependencies", []), *_groups_except_docs(project.get("optional-dependencies", {}))]
    lists += _groups_except_docs(document.get("dependency-groups", {}))
    lists += (uv.get(f"{kind}-dependencies", []) for kind in ("dev", "constraint", "override"))
    sources = {normalize_package_name(name): source for name, source in uv.get("sources", {}).items()}
    for found in _parse_requirements(line for lines in lists for line in lines):
        source = sources.get(found.name)
        yield from _parse_source(found.name, found.versions, source, folder) if isinstance(source, dict) else [found]
    tables = [poetry.get("dependencies", {}), poetry.get("dev-dependencies", {})]
    tables += (group.get("dependencies", {}) for group in _groups_except_docs(poetry.get("group", {})))
    for name, given in (item for table in tables for item in table.items() if item[0] != "python"):
        # Several alternatives, each for another Python, are settled by poetry.lock.
        entry = given if isinstance(given, dict) else {"version": given if isinstance(given, str) else "*"}
        if _applies(entry.get("markers")):
            yield from _parse_source(name, _convert_poetry_range(entry.get("version", "*")), entry, folder)


def _convert_poetry_range(text: str) -> str:
    """Converts a version range of Poetry's to a PEP 440 specifier. For example, `^1.2` gives `>=1.2,<2`."""
    if "|" in text:
        return ""
    parts: list[str] = []
    for sign, number in re.findall(r"([\^~<>=!]*)\s*(\d[\w.*+!-]*)", text):
        if sign in ("^", "~"):
            release = Version(number).release
            first = next((place for place, part in enumerate(release) if part), len(release) - 1)
            place = first if sign == "^" else min(1, len(release) - 1)
            parts += f">={number}", "<" + ".".join(map(str, (*release[:place], release[place] + 1)))
        else:
            parts.append(f"{sign if sign.strip('=') else '=='}{number}")
    return ",".join(parts)


def _parse_source(name: str, versions: str, source: Mapping[str, Any], folder: PurePosixPath) -> Iterator[Dependency]:
    """Yields the dependency that a source table of uv, Poetry or PDM describes, unless that is a local folder."""
    name, kind = normalize_package_name(name), source.get("type")
    path = source.get("path") or (source.get("url") if kind in ("file", "directory") else "")
    if repository := source.get("git") or (kind == "git" and source["url"]):
        address, _, locked = repository.partition("#")
        keys = "resolved_reference", "commit-id", "revision", "rev", "tag", "branch"
        revision = locked or next((source[key] for key in keys if key in source), "")
        yield Dependency(name, url=f"git+{address.partition('?')[0]}@{revision}".removesuffix("@"))
    elif path or not source.keys().isdisjoint(("editable", "virtual", "directory", "workspace")):
        if str(path).endswith((".whl", ".tar.gz", ".zip")):
            yield Dependency(name, url=_location(str(path), folder))
    elif index := source.get("registry") or (kind == "legacy" and source["url"]):
        option = "--index-url" if "://" in index else "--find-links"
        yield Dependency(
            name, versions, index=() if _PUBLIC_INDEX.fullmatch(index) else (option, _location(index, folder))
        )
    else:
        extras = source.get("extras")  # a list of those that are wanted, or in a lock file a table of all
        yield Dependency(
            name, versions, source.get("url", ""), (), frozenset(extras if isinstance(extras, list) else ())
        )


def _read_lock_file(text: str, folder: PurePosixPath) -> Iterator[Dependency]:
    document = tomllib.loads(text)
    for package in document.get("package") or document.get("packages", ()):
        markers = package.get("resolution-markers") or [package.get("markers") or package.get("marker")]
        if any(map(_applies, markers)):
            source = package.get("source") or package.get("vcs") or package.get("archive") or package
            source = {"registry": package["index"]} if "index" in package else source
            versions = f"=={package['version']}" if "version" in package else ""
            yield from _parse_source(package["name"], versions, source, folder)


def _read_pipfile(text: str, folder: PurePosixPath) -> Iterator[Dependency]:
    document = json.loads(text)
    for name, entry in (item for group in ("default", "develop") for item in document.get(group, {}).items()):
        if _applies(entry.get("markers")):
            yield from _parse_source(name, entry.get("version", ""), entry | {"rev": entry.get("ref", "")}, folder)


def _read_setup_cfg(text: str, folder: PurePosixPath) -> Iterator[Dependency]:
    parser = parse_ini(text)
    extras = parser["options.extras_require"] if parser.has_section("options.extras_require") else {}
    lists = parser.get("options", "install_requires", fallback=""), *_groups_except_docs(extras)
    return _parse_requirements(line.partition(" #")[0] for lines in lists for line in lines.splitlines())


def _read_setup_py(text: str, folder: PurePosixPath) -> Iterator[Dependency]:
    """Yields every string in a list that reads as a requirement with a version or a URL. The file is not run."""
    lists = (node.elts for node in ast.walk(ast.parse(text)) if isinstance(node, ast.List | ast.Tuple))
    strings = (item.value for items in lists for item in items if isinstance(item, ast.Constant))
    return (found for found in _parse_requirements(strings) if found.versions or found.url)
