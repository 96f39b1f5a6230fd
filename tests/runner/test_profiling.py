"""Checks, nightlies and `perfboard profile` take profiles, store them apart from the history, and survive a crash."""

import json
import subprocess
import sys

import pytest

from perfboard.config import load_config
from perfboard.results.profile import Cost
from perfboard.runner.sessions.profiling import ProfileRequest, SideProfiler
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.side import checkout_side
from perfboard.store import ResultStore

CART = "def load():\n    return [0] * 500\n\n\ndef total():\n    return [load() for _ in range({})]\n"
SUITE = """import asyncio, os, cart

def test_total(benchmark):
    benchmark(cart.total)
"""
KINDS = """
def test_crash(benchmark):
    benchmark(os._exit, 7)

def test_set_up(benchmark, monkeypatch):
    monkeypatch.setattr(cart, "load", lambda: 0)
    benchmark.pedantic(lambda work: work.pop()(), setup=lambda: (([cart.total],), {}), rounds=2)

async def later():
    cart.total()

def test_async(perf):
    perf(later)
"""


def commit(root, files):
    for name, text in files.items():
        (root / name).write_text(text)
    for command in "init -qb main", "add -A", "-c user.name=a -c user.email=a@example.org commit -qm change":
        subprocess.run(["git", *command.split()], cwd=root, check=True)


def perfboard(*arguments):
    done = subprocess.run([sys.executable, "-m", "perfboard", *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout


@pytest.fixture
def shop(tmp_path, monkeypatch):
    settings = '[tool.perfboard]\nproject = "shop"\nsuites = ["test_shop.py"]\ncollectors = ["python_calls"]\n'
    files = {"pyproject.toml": settings, ".gitignore": ".perfboard\n__pycache__\n", "test_shop.py": SUITE}
    commit(tmp_path, files | {"cart.py": CART.format(1)})
    commit(tmp_path, {"cart.py": CART.format(50)})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PERFBOARD_PROFILE_SECONDS", "0.2")
    return tmp_path


def test_each_kind_of_call_is_profiled_and_a_crash_costs_only_its_own_profile(shop):
    (shop / "test_shop.py").write_text(SUITE + KINDS)
    config, suite = load_config(shop), str(shop / "test_shop.py")
    requests = [ProfileRequest((f"{suite}::test_{name}",), (Cost.TIME,)) for name in ("crash", "set_up", "async")]
    with checkout_side(Inventory(config, [suite])) as side:
        found = SideProfiler(config, [suite], (), 0.02).profile([side], requests)
    crashed, *others = (sides[0][Cost.TIME] for sides in found)
    assert (crashed.stacks, crashed.problem) == ((), "pytest stopped with status 7")
    counts = [{one.functions[count.callee].name: count.calls for count in one.calls} for one in others]
    assert (counts[0]["test_set_up.<locals>.<lambda>"], counts[1]["load"]) == (50, 50)


@pytest.mark.slow
def test_a_check_explains_a_rise_of_python_calls(shop):
    status, output = perfboard("check", "--base", "HEAD~1", "--exact-only")
    assert status == 1
    assert "load 50 times" in output


@pytest.mark.slow
def test_a_nightly_stores_an_alerts_profiles_apart_from_the_history_and_sync_carries_them(shop, tmp_path_factory):
    perfboard("run", "HEAD~1", "HEAD", "--exact-only")
    shared = tmp_path_factory.mktemp("shared")
    copy = str(tmp_path_factory.mktemp("copy") / "results.db")
    assert perfboard("sync", f"--folder={shared}", "--init")[0] == 0
    assert perfboard("sync", f"--folder={shared}", "--db", copy)[0] == 0
    with ResultStore(copy) as store:
        assert (len(store.runs("shop")), len(store.all_runs("shop"))) == (2, 4)
    assert "load 50 times" in perfboard("alerts", "1", "--db", copy)[1]


@pytest.mark.slow
def test_the_command_profiles_the_checkouts_memory(shop):
    status, output = perfboard("profile", "total", "--memory", "--format=json", "--speedscope=out.json")
    profile = json.loads(output)["profiles"]["head"]
    largest = max(profile["stacks"], key=lambda stack: stack["cost"])
    assert (status, profile["functions"][largest["functions"][-1]]["name"]) == (0, "load")
    assert json.loads((shop / "out.json").read_text())["profiles"][0]["unit"] == "bytes"
