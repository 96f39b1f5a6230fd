"""The manual's Python runs, its settings load and its graphs compile."""

import re
import subprocess
import sys
import tomllib

import pytest

from perfboard.config import load_config
from perfboard.plugins.hookspecs import GROUP
from tests.compiler.support import needs_triton
from tests.docs.manual import FENCED, PAGES, blocks


def test_every_block_is_of_a_kind_that_is_tested_or_only_shown():
    tested, shown = {"python", "sh", "toml", "graph", "csv", "json"}, {"text", "diff", "nginx"}
    assert {kind for text in PAGES.values() for kind, _ in FENCED.findall(text)} == tested | shown


@needs_triton
def test_the_python_runs(shop):
    """Each block is a module in one pytest session, so those that hold no test run when they are imported."""
    folder = shop / "examples"
    folder.mkdir()
    for number, (page, code) in enumerate(blocks("python")):
        named = re.match(r"# (\w+\.py)\n", code)
        name = named[1] if named else f"test_{number}_{re.sub(r'[^a-zA-Z]', '_', page)}.py"
        (folder / name).write_text(code)
    command = [sys.executable, "-m", "pytest", "examples", "-rp", "--benchmark-disable", "--perfboard-output=run.json"]
    session = subprocess.run(command, capture_output=True, text=True)
    assert session.returncode == 0, session.stdout + session.stderr
    written = {name for _, code in blocks("python") for name in re.findall(r"^def (test_\w+)", code, re.M)}
    assert set(re.findall(r"^PASSED \S+::(\w+)", session.stdout, re.M)) == written


@pytest.mark.parametrize("code", [pytest.param(code, id=page) for page, code in blocks("toml")])
def test_the_settings_load(code, tmp_path):
    document = tomllib.loads(code)
    if "project" in document:  # a plugin's packaging, and no setting
        assert list(document["project"]["entry-points"]) == [GROUP]
        return
    (tmp_path / "pyproject.toml").touch()
    defaults = load_config(tmp_path)
    (tmp_path / "pyproject.toml").write_text(code)
    assert load_config(tmp_path) != defaults


@pytest.mark.parametrize("code", [pytest.param(code, id=page) for page, code in blocks("graph")])
def test_the_graphs_compile(code):
    from perfboard.compiler import compile, parse

    assert compile(parse(code), lazy=True).metrics["dispatches"] == 1
