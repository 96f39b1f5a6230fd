"""Reads pytest's settings without starting pytest, and copies them from one version of a settings file to another."""

import configparser
import contextlib
import io
import tomllib
from pathlib import Path
from typing import Any

# The files in pytest's order of precedence, each with the key paths of the tables that can hold its settings.
SETTINGS_FILES: dict[str, list[tuple[str, ...]]] = {
    "pytest.toml": [("pytest",)],
    ".pytest.toml": [("pytest",)],
    "pytest.ini": [("pytest",)],
    ".pytest.ini": [("pytest",)],
    "pyproject.toml": [("tool", "pytest", "ini_options"), ("tool", "pytest")],
    "tox.ini": [("pytest",)],
    "setup.cfg": [("tool:pytest",)],
}
SHARED_FILES = "pyproject.toml", "tox.ini", "setup.cfg"  # other tools, and the project itself, keep settings in these
_TOOLS = "pytest", "perfboard"


def pytest_setting(root: Path, name: str) -> list[str]:
    """Returns one of a project's pytest settings as a list of words. It is empty if the setting is absent."""
    for file, places in SETTINGS_FILES.items():
        for place in places:
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError, configparser.Error):  # pytest reports it
                text = (root / file).read_text(encoding="utf-8-sig")
                table: Any = tomllib.loads(text) if file.endswith(".toml") else parse_ini(text)
                for key in place:
                    table = table[key]
                value: Any = dict(table).get(name, ())
                return value.split() if isinstance(value, str) else list(map(str, value))
    return []


def added_options(root: Path) -> list[str]:
    """Returns the project's `addopts`, the options that every pytest session gets."""
    return pytest_setting(root, "addopts")


def module_patterns(root: Path) -> list[str]:
    """Returns the patterns of the file names that pytest takes for test modules."""
    return pytest_setting(root, "python_files") or ["test_*.py", "*_test.py"]


def with_tables_of(donor: str, text: str, name: str) -> str:
    """Returns `text`, one of SHARED_FILES, with pytest's and perfboard's tables replaced by those of `donor`.

    A file that does not parse is returned as it is, for pytest to complain about.
    """
    try:
        return _with_toml_tables(donor, text) if name.endswith(".toml") else _with_ini_section(donor, text, name)
    except (ValueError, TypeError, AttributeError, configparser.Error):
        return text


def _with_toml_tables(donor: str, text: str) -> str:
    document = tomllib.loads(text)
    given, tools = tomllib.loads(donor).get("tool", {}), document.setdefault("tool", {})
    if all(given.get(tool) == tools.get(tool) for tool in _TOOLS):
        return text
    import tomlkit

    document["tool"] = {tool: table for tool, table in tools.items() if tool not in _TOOLS}
    document["tool"] |= {tool: given[tool] for tool in _TOOLS if tool in given}
    return tomlkit.dumps(document)


def _with_ini_section(donor: str, text: str, name: str) -> str:
    ((section,),) = SETTINGS_FILES[name]
    given, parser = parse_ini(donor), parse_ini(text)
    wanted, present = (dict(file[section]) if section in file else None for file in (given, parser))
    if wanted == present:
        return text
    parser.remove_section(section)
    if wanted is not None:
        parser[section] = wanted
    parser.write(written := io.StringIO())
    return written.getvalue()


def parse_ini(text: str) -> configparser.ConfigParser:
    """Parses a file as pytest does: names keep their case, and % is plain text."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read_string(text)
    return parser
