"""Finds a project's root and reads `[tool.perfboard]` from its pyproject.toml."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perfboard.errors import PerfboardError
from perfboard.policy import Policy, read_policy

TIMEOUT = 600.0
BUDGET = 60.0
SETTINGS_FILE = "pyproject.toml"
SETTINGS = {
    "db": str,
    "project": str,
    "branch": str,
    "suites": list,
    "commands": list,
    "sync": dict,
    "retired": list,
    "aliases": dict,
    "thresholds": list,
    "timeout": float,
    "commit_url": str,
    "setup": str,
    "budget": float,
    "concurrent": bool,
    "collectors": list,
    "detector": str,
    "executor": str,
    "server": str,
}


@dataclass(frozen=True)
class Command:
    """Describes a benchmark that is a shell command, which writes a result file."""

    name: str
    run: str
    version: int = 1


@dataclass(frozen=True)
class Config:
    """Holds a project's root and its settings, with the defaults and the environment's overrides applied."""

    root: Path
    project: str
    db: str = field(repr=False)  # an absolute path, or an SQLAlchemy URL
    branch: str | None = None  # the tracked branch, whose history is analysed for regressions
    suites: tuple[str, ...] = ()
    policy: Policy = field(default_factory=Policy, hash=False)
    timeout: float = TIMEOUT  # seconds that one benchmark may take; 0 for no limit
    commit_url: str | None = None  # the web address of a commit, with {sha} in it
    setup: str = ""  # a shell command that builds a commit
    budget: float = BUDGET  # seconds that may be spent on timing two commits against each other
    concurrent: bool = True  # whether a check may keep processes of both its commits alive at once
    commands: tuple[Command, ...] = ()  # if there are any, `suites` includes pyproject.toml, which defines them
    sync: dict[str, str] = field(default_factory=dict, hash=False)  # a folder, or a remote and a branch
    collectors: tuple[str, ...] | None = None  # the plugins that add metrics; None for all but the optional ones
    executor: str = field(default="local", repr=False)  # NAME or NAME://ADDRESS
    server: str = field(default="", repr=False)  # where runs are pushed, and where a check looks for its baseline

    def db_to_write(self) -> str:
        """Returns `db`. If that lies in .perfboard, it first makes the folder, so that git ignores the store."""
        if Path(self.db).parent == self.root / ".perfboard":
            self.work_folder()
        return self.db

    def work_folder(self, *parts: str) -> Path:
        """Makes and returns a folder under .perfboard, which has a .gitignore that keeps it out of git."""
        top = self.root / ".perfboard"
        try:
            top.joinpath(*parts).mkdir(parents=True, exist_ok=True)
            if not (top / ".gitignore").exists():
                (top / ".gitignore").write_text("*\n")
        except OSError as error:
            raise PerfboardError(f"cannot write to {top}: {error.strerror}") from None
        return top.joinpath(*parts)


def find_root(start: Path) -> Path | None:
    """Returns the nearest folder at or above `start` that has a pyproject.toml or a git repository."""
    folders = start.resolve(), *start.resolve().parents
    return next((f for f in folders if (f / SETTINGS_FILE).is_file() or (f / ".git").exists()), None)


def load_config(start: Path | None = None, db: str | None = None) -> Config:
    """Reads the settings of the project that contains `start`, by default the working directory.

    The store is `db` if that is given, else PERFBOARD_DB, else the setting.
    """
    start = (start or Path.cwd()).resolve()
    root = find_root(start) or start
    try:
        data = (root / SETTINGS_FILE).read_bytes() if (root / SETTINGS_FILE).is_file() else b""
    except OSError as error:
        raise PerfboardError(f"{root / SETTINGS_FILE}: {error}") from None
    return parse_config(root, data, db)


def parse_config(root: Path, data: bytes, db: str | None = None) -> Config:
    """Returns the settings that the project at `root` would have if its pyproject.toml held `data`."""
    document = _parse_toml(data, root / SETTINGS_FILE)
    settings = _validate_settings(document, root / SETTINGS_FILE)
    given = db or os.environ.get("PERFBOARD_DB")
    if given:
        location = _resolve_location(given, Path.cwd())
    else:
        location = _resolve_location(settings.get("db", ".perfboard/results.db"), root)
    project = settings.get("project") or _table(document, "project").get("name") or "default"
    try:
        policy = read_policy(settings)
        commands, sync = _read_commands(settings.get("commands", [])), _read_sync(settings.get("sync", {}))
    except ValueError as error:
        raise PerfboardError(f"{root / SETTINGS_FILE}: [tool.perfboard] {error}") from None
    suites = tuple(settings.get("suites", ()))
    if commands and {root, root / SETTINGS_FILE}.isdisjoint((root / suite).resolve() for suite in suites):
        suites += (SETTINGS_FILE,)
    return Config(
        root=root,
        project=str(project),
        db=location,
        branch=settings.get("branch"),
        suites=suites,
        policy=policy,
        commands=commands,
        sync=sync,
        timeout=float(settings.get("timeout", TIMEOUT)),
        commit_url=settings.get("commit_url"),
        budget=float(settings.get("budget", BUDGET)),
        setup=settings.get("setup", ""),
        concurrent=settings.get("concurrent", True),
        collectors=tuple(settings["collectors"]) if "collectors" in settings else None,
        executor=settings.get("executor", "local"),
        server=os.environ.get("PERFBOARD_SERVER", settings.get("server", "")),
    )


def _read_commands(entries: Any) -> tuple[Command, ...]:
    """Reads `[[tool.perfboard.commands]]`. Raises ValueError, with a message that names the entry."""
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError("commands must be a list of tables: start each with [[tool.perfboard.commands]]")
    commands: dict[str, Command] = {}
    for number, entry in enumerate(entries, 1):
        name, run, version = entry.get("name"), entry.get("run"), entry.get("version", 1)
        if unknown := entry.keys() - {"name", "run", "version"}:
            raise ValueError(f"command {number} has no setting {min(unknown)}; it has name, run, version")
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w ./+-]*", name) or name in commands:
            raise ValueError(f"command {number} needs a name of its own, of letters, digits, spaces and . / + - _")
        if not isinstance(run, str) or not run.strip():
            raise ValueError(f"command {name} needs run, a shell command in quotes")
        if type(version) is not int or not 0 < version < 10**9:
            raise ValueError(f"command {name}: version must be a whole number from 1, not {version!r}")
        commands[name] = Command(name, run, version)
    return tuple(commands.values())


def _read_sync(table: Any) -> dict[str, str]:
    is_text = isinstance(table, dict) and all(isinstance(value, str) and value for value in table.values())
    if not is_text or not (table.keys() <= {"remote", "branch"} or table.keys() == {"folder"}):
        raise ValueError('sync must be a table, either { folder = "PATH" } or { remote = "NAME", branch = "NAME" }')
    return dict(table)


def _resolve_location(db: str, relative_to: Path) -> str:
    """Makes a store's path absolute, and leaves a URL as it is."""
    return db if "://" in db else str(relative_to / os.path.expanduser(db))


def _parse_toml(data: bytes, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise PerfboardError(f"{path}: {error}") from None


def _table(parent: dict[str, Any], name: str) -> dict[str, Any]:
    table = parent.get(name)
    return table if isinstance(table, dict) else {}


def _validate_settings(document: dict[str, Any], path: Path) -> dict[str, Any]:
    """Returns the `[tool.perfboard]` table, after checking every name and the type of each simple value."""
    settings = _table(_table(document, "tool"), "perfboard")
    for name, value in settings.items():
        if name not in SETTINGS:
            if "PERFBOARD_SIDE" in os.environ:  # in a check, this may be the base's perfboard reading newer settings
                continue
            raise PerfboardError(f"{path}: [tool.perfboard] has no setting {name}; it has {', '.join(SETTINGS)}")
        if name in ("aliases", "thresholds", "commands", "sync"):  # their own readers check these
            continue
        if SETTINGS[name] is float:
            if type(value) not in (int, float) or not 0 <= value < 1e9:
                raise PerfboardError(f"{path}: [tool.perfboard] {name} must be a number of seconds, not {value!r}")
            continue
        if SETTINGS[name] is bool:
            if not isinstance(value, bool):
                raise PerfboardError(f"{path}: [tool.perfboard] {name} must be true or false, not {value!r}")
            continue
        strings = value if isinstance(value, list) else [value]
        if not isinstance(value, SETTINGS[name]) or not all(isinstance(item, str) for item in strings):
            kind = "a list of strings" if SETTINGS[name] is list else "a string"
            raise PerfboardError(f"{path}: [tool.perfboard] {name} must be {kind}")
        if name == "commit_url" and not re.fullmatch(r"https?://[^/\s]+/\S*\{sha\}\S*", str(value)):
            raise PerfboardError(f"{path}: [tool.perfboard] {name} must be an http or https address with {{sha}} in it")
    return settings
