"""A check never passes a planted regression and always passes a harmless change, whatever the project looks like.

Each case is a layout, a place for the change and a state of the store, with other choices drawn from its seed.
`make check-grid` runs them all.
"""

import dataclasses
import itertools
import os
import random
from typing import NamedTuple

import pytest

from tests.runner.conftest import check_by_pytest, store_run

pytestmark = pytest.mark.slow


class Layout(NamedTuple):
    root: str  # of the project
    code: str  # the folder of the code under test
    package: str  # that it is imported from; empty if it lies beside the benchmarks
    benchmarks: str
    source: str = ""  # the folder that an editable install puts on the path


LAYOUTS = {
    "src": Layout("", "src/shop/", "shop", "benchmarks/", "src"),
    "flat": Layout("", "shop/", "shop", "tests/"),
    "inside": Layout("", "shop/", "shop", "shop/tests/"),
    "beside": Layout("", "kernels/", "", "kernels/"),
    "monorepo": Layout("apps/web/", "libs/shop/shop/", "shop", "apps/web/benchmarks/", "libs/shop"),
}
PLACES = "code", "helper", "smaller helper", "setting", "data", "dependency", "untracked"
STORES = "empty", "base", "stale", "earlier push", "untracked"
CORE = """import pathlib, shopdep, tomllib
HERE = pathlib.Path(__file__).parent
def cost(size):
    settings = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["tool"]["shop"]
    rules = len(list(HERE.glob("rules/*.py")))
    return {factor} * size * settings["passes"] * int((HERE / "table.txt").read_text()) * shopdep.COST * rules
"""
BENCHMARK = """import pytest
{imports}
now = 0.0
def work():
    global now
    now += workload.run(core)
def clock():
    global now
    now += 2**-20  # or pytest-benchmark finds no precision
    return now
@pytest.mark.benchmark(timer=clock)
def test_checkout(perf):
    {measure}
def test_steady(perf):
    perf.record("rows", 1, exact=True)
"""
WORKLOAD = "def run(core):\n    return {overhead} * core.cost({size})\n"
PYPROJECT = """[project]
name = "shop"
version = "{version}"
dependencies = [{dependency}]
[tool.shop]
passes = {passes}
[tool.perfboard]
{suites}
"""


@dataclasses.dataclass(frozen=True)
class Project:
    layout: Layout
    is_timed: bool
    declares_in: str
    has_suites: bool
    factor: int = 1
    overhead: int = 1
    size: int = 1000
    passes: int = 1
    table: str = "1"
    dependency: str = "1.0"
    version: int = 1

    def files(self):
        root, code, package, benchmarks, _ = self.layout
        is_inside = bool(package) and benchmarks.startswith(code)
        imports = f"from {package} import core" if package else "import core"
        imports += "\nfrom . import workload" if is_inside else "\nimport workload"
        measure = "perf(work)" if self.is_timed else "perf.record('queries', workload.run(core), exact=True)"
        pin = f"shopdep=={self.dependency}"
        settings = PYPROJECT.format(
            version=self.version,
            dependency=repr(pin if self.declares_in == "pyproject.toml" else "shopdep"),
            passes=self.passes,
            suites=f"suites = [{benchmarks.removeprefix(root)!r}]" if self.has_suites else "",
        )
        locked = f'[[package]]\nname = "shopdep"\nversion = "{self.dependency}"\n'
        return {
            ".gitignore": "__pycache__\n_version.py\n",
            root + self.declares_in: locked if self.declares_in.endswith(".lock") else pin,
            root + "pyproject.toml": settings,
            **({code + "__init__.py": "from . import _version", code + "_version.py": ""} if package else {}),
            **({benchmarks + "__init__.py": ""} if is_inside else {}),
            code + "core.py": CORE.format(factor=self.factor),
            code + "table.txt": self.table,
            code + "rules/first.py": "",
            benchmarks + "workload.py": WORKLOAD.format(overhead=self.overhead, size=self.size),
            benchmarks + "test_shop.py": BENCHMARK.format(imports=imports, measure=measure),
        }


def proposal(base, place, is_planted):
    """The head's project, and the files that it has besides."""
    code, benchmarks = base.layout.code, base.layout.benchmarks
    comment = {name: text + "# A remark.\n" for name, text in base.files().items() if name.endswith(".py")}
    planted, harmless = {
        "code": (({"factor": 2}, {}), ({}, {code + "core.py": comment[code + "core.py"]})),
        "helper": (({"overhead": 2}, {}), ({}, comment)),
        "smaller helper": (({"factor": 2, "size": 10}, {}), ({"size": 10}, {"README.md": "Words."})),
        "setting": (({"passes": 2}, {}), ({"version": 2}, {})),
        "data": (({"table": "2"}, {}), ({"table": "1\n"}, {})),
        "dependency": (({"dependency": "2.0"}, {}), ({"dependency": "1.1"}, {})),
        "untracked": (({}, {code + "rules/second.py": ""}), ({}, {"notes.txt": "", benchmarks + "scratch.py": ""})),
    }[place]
    changes, more = planted if is_planted else harmless
    return dataclasses.replace(base, **changes), more


def cases():
    """Shuffled, so that a slice is spread over the grid."""
    grid = list(itertools.product(LAYOUTS, PLACES, STORES, ("planted", "harmless")))
    random.Random(17).shuffle(grid)
    return grid[: int(os.environ.get("PERFBOARD_GRID", 12))]


@pytest.mark.parametrize(("layout", "place", "store", "change"), cases())
def test_the_status_tells_a_regression_from_a_harmless_change(repo, index, monkeypatch, layout, place, store, change):
    chance, layout = random.Random(f"{layout} {place} {store} {change}"), LAYOUTS[layout]
    declares_in = chance.choice(["pyproject.toml", "requirements.txt", "uv.lock", "poetry.lock"])
    base = Project(layout, chance.random() < 0.2, declares_in, chance.random() < 0.5)
    head, more = proposal(base, place, change == "planted")
    for version, cost in ("1.0", 1), ("1.1", 1), ("2.0", 2):
        index.publish("shopdep", version, f"COST = {cost}")
    index.install("shopdep", base.dependency)
    if layout.source:
        (index.site / "shop.pth").write_text(str(repo.folder / layout.source))
    repo.commit(base.files())
    repo.root = repo.folder / layout.root
    monkeypatch.chdir(repo.root)

    if store == "base":
        store_run(repo)
    elif store in ("stale", "untracked"):  # a run of the base that flatters any head, and passes for a clean one
        repo.write(extra := {f"{layout.code}rules/extra_{number}.py": "" for number in range(9)})
        store_run(repo, **({"dirty": False} if store == "stale" else {}))
        repo.write(dict.fromkeys(extra))
    repo.git("checkout", "-b", "topic")
    (repo.write if place == "untracked" or chance.random() < 0.2 else repo.commit)(head.files() | more)
    if chance.random() < 0.8:  # else the environment is stale
        index.install("shopdep", head.dependency)
    if store == "earlier push":
        store_run(repo)

    if chance.random() < 0.15:
        done = check_by_pytest("--benchmark-max-time=0.001")
        status = done.returncode
    else:
        done = repo.command("--base", "main")
        status = done.exit_code
    assert (status, "compared 2 of 2" in done.stdout) == (int(change == "planted"), True), done.stdout
