"""The manual lists what the code has."""

import re

import pytest
import typer

from perfboard.cli.main import app
from perfboard.compiler import Options
from perfboard.compiler.graph.parser import OPS, STEPS
from perfboard.compiler.targets import TARGETS
from perfboard.config import SETTINGS
from perfboard.report.export import COLUMNS
from perfboard.results.programs.metrics import METRICS
from tests.docs.manual import PAGES, ROOT
from tests.public.surface import public_modules


def public_names():
    return [name for module in public_modules() for name in module.__all__ if name != "__version__"]


def packages(folder):
    return [path.parent.name for path in (ROOT / folder).glob("*/__init__.py")]


NAMES = {
    "README.md": [path.stem for path in ROOT.glob("docs/**/*.md")],
    "CONTRIBUTING.md": re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.M),
    "docs/architecture.md": packages("perfboard") + packages("perfboard/compiler"),
    "docs/compiler.md": [*TARGETS, *(name for name, metric in METRICS.items() if metric.own)],
    "docs/reference/commands.md": [*SETTINGS, *typer.main.get_command(app).commands],
    "docs/reference/formats.md": COLUMNS,
    "docs/reference/ops.md": OPS,
    "docs/reference/other-compilers.md": [name for name, metric in METRICS.items() if not metric.own],
    "docs/reference/python.md": [*vars(Options()), *public_names()],
    "docs/reference/schedules.md": STEPS,
}


@pytest.mark.parametrize("page", NAMES)
def test_nothing_is_undocumented(page):
    assert NAMES[page]
    assert set(NAMES[page]) - set(re.findall(r"[\w-]+", PAGES[page])) == set()
