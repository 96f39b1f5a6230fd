"""Lists what users can depend on, a line for each. `python -m tests.public.surface` adds new lines to surface.txt."""

import enum
import importlib
import inspect
import re
from pathlib import Path

import pytest
import typer

import perfboard
from perfboard.cli.main import app
from perfboard.config import SETTINGS
from perfboard.plugins import hookspecs
from perfboard.plugins.pages import dashboard_pages
from perfboard.plugins.pytest import plugin
from perfboard.server.api import ROUTES
from tests.paths import ROOT

RECORD = Path(__file__).with_name("surface.txt")

NOT_MADE_BY_USERS = {
    *("compiler.Graph", "compiler.Program", "plugins.compilers.Compiler"),
    *("plugins.executors.Job", "plugins.importers.Source", "plugins.pages.Snapshot", "plugins.pytest.Perf"),
}


def public_modules():
    """A module is public if it has an `__all__`. That is read from its text, since some modules need Triton or Dask."""
    for file in sorted((ROOT / "perfboard").rglob("*.py")):
        if re.search(r"^__all__ =", file.read_text(encoding="utf-8"), re.MULTILINE):
            parts = file.relative_to(ROOT).with_suffix("").parts
            yield importlib.import_module(".".join(parts).removesuffix(".__init__"))


def parameters(name, function):
    """A parameter that can be given by position must keep it, and one with a default must keep having one."""
    every = inspect.signature(function).parameters.values()
    listed = [each for each in every if each.name != "self" and not each.name.startswith("_")]
    for position, parameter in enumerate(listed):
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        place = "" if stars or parameter.kind is parameter.KEYWORD_ONLY else f"{position}: "
        default = "" if parameter.default is parameter.empty else "=..."
        yield f"{name}({place}{stars}{parameter.name}{default})"


def members(name, cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("perfboard")]
    names = {each for base in own for each in [*vars(base), *inspect.get_annotations(base)] if not each.startswith("_")}
    for member in sorted(names):
        yield f"{name}.{member}"
        if inspect.isfunction(method := getattr(cls, member, None)):
            yield from parameters(f"{name}.{member}", method)
    is_made = not issubclass(cls, enum.Enum) and name.removeprefix("perfboard.") not in NOT_MADE_BY_USERS
    if is_made and inspect.isfunction(cls.__init__):
        yield from parameters(name, cls.__init__)


def python_names():
    yield from parameters("perfboard.open", perfboard.open)
    for module in public_modules():
        for short in module.__all__:
            name, thing = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            if inspect.isclass(thing):
                yield from members(name, thing)
            elif inspect.isfunction(thing):
                yield from parameters(name, thing)


def commands(name, command):
    yield name
    for parameter in command.params:
        flags = [flag for flag in parameter.opts + parameter.secondary_opts if flag.startswith("-")]
        if not getattr(parameter, "hidden", False):
            yield from (f"{name} {flag}" for flag in flags)
    for short, subcommand in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {short}", subcommand)


def pytest_flags():
    parser = pytest.Parser(_ispytest=True)
    plugin.pytest_addoption(parser, pytest.PytestPluginManager())
    for option in parser.getgroup("perfboard").options:
        if option.attrs().get("help") != "==SUPPRESS==":
            yield from (f"pytest {flag}" for flag in option.names())


def hooks():
    for name, hook in vars(hookspecs).items():
        if name.startswith("perfboard_"):
            yield f"hook {name}"
            yield from parameters(f"hook {name}", hook)


def routes():
    for route in ROUTES:
        yield f"{route.method} {route.path}"
        yield from (f"{route.method} {route.path}?{field}" for field in route.query.model_fields)
    yield from (f"page {path}" for path in dashboard_pages())


def current():
    settings = [f"setting {name}" for name in SETTINGS]
    command_line = commands("perfboard", typer.main.get_command(app))
    return {*python_names(), *command_line, *pytest_flags(), *settings, *hooks(), *routes()}


def recorded():
    return set(RECORD.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | current())), encoding="utf-8")
