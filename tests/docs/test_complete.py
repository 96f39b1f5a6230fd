"""The manual lists what the code has."""

import importlib
import pkgutil
import re

import pytest
import typer

from perfboard import plugins
from perfboard.cli.main import app
from perfboard.compiler import Options
from perfboard.compiler.graph.parser import OPS, STEPS
from perfboard.compiler.targets import TARGETS
from perfboard.config import SETTINGS
from perfboard.plugins.compilers import description
from perfboard.plugins.compilers.own import METRICS
from perfboard.report.export import COLUMNS
from tests.docs.manual import PAGES, ROOT


def public_names():
    modules = ["perfboard.errors", "perfboard.results", "perfboard.detect", "perfboard.compiler", "perfboard.plugins"]
    modules += [module.name for module in pkgutil.iter_modules(plugins.__path__, "perfboard.plugins.")]
    return [name for module in modules for name in importlib.import_module(module).__all__]


def packages(folder):
    return [path.parent.name for path in (ROOT / folder).glob("*/__init__.py")]


NAMES = {
    "README.md": [path.stem for path in ROOT.glob("docs/**/*.md")],
    "CONTRIBUTING.md": re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.M),
    "docs/architecture.md": packages("perfboard") + packages("perfboard/compiler"),
    "docs/compiler.md": [*TARGETS, *METRICS],
    "docs/reference/commands.md": [*SETTINGS, *typer.main.get_command(app).commands],
    "docs/reference/formats.md": COLUMNS,
    "docs/reference/ops.md": OPS,
    "docs/reference/other-compilers.md": description.METRICS,
    "docs/reference/python.md": [*vars(Options()), *public_names()],
    "docs/reference/schedules.md": STEPS,
}


@pytest.mark.parametrize("page", NAMES)
def test_nothing_is_undocumented(page):
    assert NAMES[page]
    assert set(NAMES[page]) - set(re.findall(r"[\w-]+", PAGES[page])) == set()
