"""Checks the flags of `perfboard import`, before any file is read."""

from collections.abc import Iterable

from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.plugins.importers.interface import Hints
from perfboard.plugins.importers.parsing.dates import read_date
from perfboard.plugins.importers.storing.commits import commit_name, is_hash
from perfboard.plugins.importers.storing.flags import Flags
from perfboard.plugins.importers.tables.roles import ROLES
from perfboard.results import Better, Machine
from perfboard.runner.git import commands
from perfboard.runner.machine import this_machine


def hints(benchmark: str | None, day_first: bool | None, decimal_comma: bool | None, columns: Iterable[str]) -> Hints:
    roles = {name: role.lower() for name, role in map(_pair, columns)}
    for name, role in roles.items():
        if name == "*" or role not in ROLES:
            raise PerfboardError(f"--column takes NAME=ROLE, where the role is one of {', '.join(ROLES)}")
    return Hints(benchmark, day_first, decimal_comma, roles)


def flags(
    config: Config,
    hinted: Hints,
    commit: str | None,
    date: str | None,
    machine: str | None,
    better: Iterable[str],
    units: Iterable[str],
) -> Flags:
    try:
        when = read_date(date, hinted.day_first)
    except ValueError as error:
        raise PerfboardError(f"--date: {error}") from None
    ways = [(name, way.lower()) for name, way in map(_pair, better)]
    if wrong := [way for _, way in ways if way not in list(Better)]:
        raise PerfboardError(f"--better takes {', '.join(Better)}, or NAME= before one of them; not {wrong[0]!r}")
    return Flags(
        commit=None if commit is None else _commit(config, commit, when is not None),
        date=when,
        machine=this_machine() if machine == "this" else Machine(machine, 0, "", "") if machine else None,
        better=tuple((name, Better(way)) for name, way in ways),
        units=tuple(map(_pair, units)),
        hints=hinted,
    )


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    return name.strip() or "*", value.strip()


def _commit(config: Config, given: str, is_dated: bool) -> str:
    """A name that git does not know may be a slip, unless a date shows that the user is placing it."""
    name = commit_name(commands.resolve(config.root, given) or given)
    if name is None or not (is_hash(name) or is_dated):
        advice = "; with --date, it is taken as a label" if name else ""
        raise PerfboardError(f"--commit {given!r} is not a hash, or a revision of a repository here{advice}")
    return name
