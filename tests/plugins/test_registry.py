"""Finding plugins, listing them, and what a broken one does to the rest."""

import ast
import re
import subprocess
import sys

import pytest

from perfboard.errors import PerfboardError
from perfboard.plugins import hookspecs
from perfboard.plugins.pages import dashboard_pages
from perfboard.plugins.registry import KINDS, registry
from tests.cli.histories import as_json
from tests.paths import ROOT

OWN_PAGES = ["/", "/alert", "/compare", "/why", "/series", "/history", "/runs", "/run"]

FACT = "[Offer('rack', lambda: 'B7', 'where it stands')]"


@pytest.fixture(scope="module")
def asked_for():
    """The kinds for whose things the product asks the registry."""
    calls = (
        node
        for path in ROOT.glob("perfboard/**/*.py")
        if "registry()" in (text := path.read_text(encoding="utf-8"))
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("entries", "usable", "named")
    )
    return {call.args[0].value for call in calls if call.args and isinstance(call.args[0], ast.Constant)}


@pytest.mark.parametrize("kind", KINDS)
def test_each_hook_is_documented_has_a_built_in_user_and_is_asked(kind, asked_for):
    manual = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    built_in = [entry for entry in registry().entries(kind) if entry.plugin.is_built_in]
    assert getattr(hookspecs, f"perfboard_{kind}").__doc__
    assert re.search(rf"^### `perfboard_{kind}`\n\n[^#\n]", manual, re.M)
    assert kind in asked_for
    assert built_in
    assert all(entry.offer.summary for entry in built_in)
    if kind != "compilers":  # which take seconds to import, and have tests of their own
        assert all(entry.value is not None for entry in built_in)


def test_the_hook_gives_the_pages_of_an_app_without_plugins(site):
    assert list(dashboard_pages()) == OWN_PAGES


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("def broken(:", "SyntaxError"),
        ("print('noise'); sys.exit(7)", "SystemExit: 7"),
        ("raise ValueError('two\\nlines \\x1b[31m')", "two lines \\x1b[31m"),
        ("@hookimpl\ndef perfboard_pages(config): return []", "can not be found in the hookspec"),
        ("@hookimpl\ndef perfboard_pagez(): return []", "unknown hook 'perfboard_pagez'"),
        ("def perfboard_pages(): return []", "needs @hookimpl"),
        ("@hookimpl\ndef perfboard_pages(): sys.exit()", "in perfboard_pages: SystemExit"),
        ("@hookimpl\ndef perfboard_pages(): yield 1 / 0", "ZeroDivisionError"),
        ("@hookimpl\ndef perfboard_pages(): return 42", "Offer, not int"),
        ("@hookimpl\ndef perfboard_pages(): return [Offer('../x', 'os')]", "not '../x'"),
        ("@hookimpl\ndef perfboard_pages(): return [Offer('x', 'os', needs='jax')]", "a tuple for needs"),
        ("@hookimpl\ndef perfboard_pages(): return [Offer('x', 'os')]", "has no layout()"),
        ("@hookimpl\ndef perfboard_pages(): return [Offer('x', 'os:nothing')]", "loading its page x"),
        ("@hookimpl\ndef perfboard_pages(): return [Offer('runs', 'os'), Offer('run', 'os')]", "one of that name"),
    ],
)
def test_a_broken_plugin_is_named_once_and_the_others_work(perfboard, install, source, said):
    install("bad", source)
    install("good", machine_facts=FACT)
    outcome = perfboard("plugins", "--format=json")
    (warning,) = outcome.stderr.replace("noise\n", "").splitlines()
    assert warning.startswith("warning: plugin bad (bad-package) is broken: ")
    assert said in warning
    assert outcome.stdout.startswith("[")
    listed = {plugin["name"]: plugin for plugin in as_json(perfboard, "plugins") if not plugin["built_in"]}
    assert {name: plugin["status"] for name, plugin in listed.items()} == {"bad": "broken", "good": "ok"}
    assert registry().named("machine_facts", "rack").value() == "B7"
    assert list(dashboard_pages()) == OWN_PAGES


def test_the_list_says_what_is_missing_broken_or_disabled(perfboard, install, monkeypatch):
    monkeypatch.setenv("PERFBOARD_DISABLE_PLUGINS", "other, crash")
    install("crash", "import os; os._exit(9)")
    install("half", machine_facts=FACT, pages="1 / 0", executors="Offer('far', 'far', '[b]', ('far',), 'far[all]')")
    text = perfboard("plugins").stdout
    assert re.search(r"machine facts +rack +half +where it stands", text)
    assert re.search(r"notifiers +slack +built-in", text)
    assert "[b] (needs far, which is not installed; run `pip install 'far[all]'`)" in text
    assert "crash (crash-package 2.0): disabled\n  half (half-package 2.0): broken\n    in perfboard_pages" in text
    with pytest.raises(PerfboardError, match="the executor far needs far"):
        registry().named("executors", "far")


def test_a_package_whose_entry_points_are_damaged_stops_no_other(perfboard, install, site):
    install("torn")
    next(site.glob("*/entry_points.txt")).write_text("[perfboard]\ntorn")
    install("good", machine_facts=FACT)
    assert "good (good-package 2.0): ok\n  torn-package (torn-package 2.0): broken" in perfboard("plugins").stdout


def test_ctrl_c_in_a_plugin_is_not_its_fault(install):
    install("slow", "raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        registry()


def test_nothing_heavy_is_loaded_before_it_is_used():
    code = """if True:
        import sys, perfboard
        assert [name for name in sys.modules if name.startswith("perfboard")] == ["perfboard"]
        import perfboard.cli.main
        assert "pluggy" not in sys.modules
        from perfboard.plugins.registry import registry
        assert registry().entries("pages")
        assert not {"torch", "numpy", "pandas", "sqlalchemy", "dash", "jax"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], check=True)
