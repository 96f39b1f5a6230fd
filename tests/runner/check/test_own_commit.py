"""Each side has its own helpers, generated files and dependencies. test_grid.py has the plain cases."""

import contextlib
import shutil
import sqlite3

import pytest

from perfboard.exit_status import Exit
from perfboard.runner.errors import BuildError
from perfboard.runner.git.checkout import untracked_input
from perfboard.runner.project.requirements import Dependency, read_dependencies
from tests.runner.conftest import COUNTING, Repository, moves

pytestmark = pytest.mark.slow

BASE = {"pkg/__init__.py": "CALLS = 1\n", "tests/test_it.py": COUNTING}


def test_a_benchmark_that_moves_to_new_code_beside_it_is_compared_with_its_old_self(repo):
    suite = COUNTING.replace("import pkg", "import {} as pkg")
    base = {"bench/old.py": "CALLS = 1", "bench/test_it.py": suite.format("old")}
    repo.propose(base, {"bench/old.py": None, "bench/new.py": "CALLS = 2", "bench/test_it.py": suite.format("new")})
    assert moves(repo.check()) == [("test_calls", 1, 2, "worse")]


def test_a_module_with_both_code_and_benchmarks_is_run_both_ways(repo):
    code = "CALLS = {}\ndef test_calls(perf): perf.record('calls', CALLS, exact=True)"
    repo.propose(
        {"pytest.ini": "[pytest]\npython_files = *.py", "core.py": code.format(1)}, {"core.py": code.format(2)}
    )
    assert moves(repo.check()) == [("test_calls", 1, 2, "worse")]


def test_smaller_input_data_hides_no_regression(repo):
    suite = COUNTING.replace("pkg.CALLS,", "pkg.CALLS * len(open('samples/text.md').read()),")
    base = BASE | {"tests/test_it.py": suite, "samples/text.md": "x" * 100}
    repo.propose(base, {"pkg/__init__.py": "CALLS = 2", "samples/text.md": "x"})
    (measure,) = repo.check().comparison.rows
    assert (measure.base, measure.head, measure.note) == (1, 2, "with the head's samples/text.md")


def test_a_smaller_workload_in_a_commands_script_hides_no_regression(repo):
    script = "import json, pkg\nprint(json.dumps(dict(metrics=dict(n=dict(value={} * pkg.CALLS, exact=True)))))"
    settings = "[[tool.perfboard.commands]]\nname = 'tool'\nrun = 'python count.py > {output}'"
    base = {"pkg/__init__.py": "CALLS = 1", "count.py": script.format(100), "pyproject.toml": settings}
    repo.propose(base, {"pkg/__init__.py": "CALLS = 2", "count.py": script.format(1)})
    assert moves(repo.check()) == [("tool", 1, 2, "worse")]


def test_work_that_moves_between_two_modules_is_no_regression(repo):
    suite = COUNTING.replace("import pkg", "import db, pkg").replace("pkg.CALLS,", "pkg.CALLS + db.CALLS,")
    repo.propose({"pkg.py": "CALLS = 1", "db.py": "CALLS = 5", "test_it.py": suite}, {"pkg.py": "CALLS = 5"})
    repo.commit({"db.py": "CALLS = 1"})
    assert moves(repo.check()) == [("test_calls", 6, 6, "same")]


def test_the_first_benchmark_has_a_baseline_wherever_its_helpers_are(repo):
    suite = COUNTING.replace("import pkg", "import pkg, pkg.samples, tools.workload")
    added = {"tests/test_it.py": suite, "pkg/samples.py": "", "tools/workload.py": "import tools.n", "tools/n.py": ""}
    repo.propose({"pkg/__init__.py": "CALLS = 1"}, {"pkg/__init__.py": "CALLS = 2"} | added)
    assert moves(repo.check()) == [("test_calls", 1, 2, "worse")]


def test_an_edited_unit_test_costs_no_second_run(repo):
    repo.propose(
        BASE | {"tests/test_unit.py": ""}, {"pkg/__init__.py": "CALLS = 1", "tests/test_unit.py": "import pkg"}
    )
    check = repo.check()
    assert (check.status, check.notes) == (Exit.CLEAN, [])


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"schema.txt": "2"}, 3),
        ({"tools/emit.py": "2"}, 3),
        ({"pkg/grammar.py": "# edited"}, 3),
        ({"pkg/words.py": "# edited"}, 3),
        ({"Dockerfile": "", "examples/demo.py": "", "pkg/site.css": ""}, 0),
        (
            {
                "pkg/other.py": "2",
                "README.md": "2",
                "tests/test_unit.py": "",
                ".github/ci.yml": "",
                "pyproject.toml": "",
            },
            0,
        ),
    ],
    ids=["schema", "generator", "named source", "in a recipe", "other files", "ordinary"],
)
def test_generated_code_is_shared_only_while_its_sources_are(repo, change, status):
    code = {"pkg/__init__.py": "from tables import CALLS\nimport pkg.grammar", "pkg/grammar.py": ""}
    repo.propose(BASE | code | {".gitignore": "tables.py", "Makefile": "tables.py: pkg/words.py"}, change)
    repo.write({"tables.py": "# Made from grammar.py\nCALLS = 1"})
    check = repo.check()
    assert (check.status, "give a `setup` command" in check.comparison.problem) == (status, bool(status))


def test_ignored_inputs_reach_the_base_and_a_cache_is_warm_on_both_sides(repo):
    code = """import glob, os, sqlite3
def count():
    rows = sqlite3.connect("shop.db").execute("select count(*) from sqlite_master").fetchone()[0]
    if not os.path.exists(".cache/index"):
        open(".cache/index", "w").close()
        return 1000
    return rows + len(glob.glob("corpus/*")) + int(open(".cache/model").read())
os.makedirs(".cache", exist_ok=True)
CALLS = {} * count()
"""
    base = {"pkg/__init__.py": code.format(1), ".gitignore": "*.db\ncorpus\n.cache"}
    repo.propose(BASE | base, {"pkg/__init__.py": code.format(2)})
    repo.write({"corpus/a": "", ".cache/index": "", ".cache/model": "1"})
    with contextlib.closing(sqlite3.connect(repo.folder / "shop.db")) as database:
        database.execute("create table orders (id)")
    assert moves(repo.check()) == [("test_calls", 3, 6, "worse")]


def test_a_built_program_is_not_shared_while_its_source_differs(repo):
    repo.propose(BASE | {".gitignore": "tool", "tool.c": "1"}, {"tool.c": "2"})
    shutil.copy(shutil.which("true"), repo.folder / "tests/tool")
    assert "both sides would use the one tests/tool" in repo.check().comparison.problem


def test_a_process_with_an_environment_of_its_own_stays_on_its_side(repo):
    suite = """import subprocess, sys
def test_calls(perf):
    command = [sys.executable, "-c", "import pkg; print(pkg.CALLS)"]
    perf.record("calls", int(subprocess.check_output(command, cwd="/", env={"PYTHONPATH": %r})), exact=True)
"""
    repo.propose(BASE | {"tests/test_it.py": suite % str(repo.folder)}, {"pkg/__init__.py": "CALLS = 2"})
    assert moves(repo.check()) == [("test_calls", 1, 2, "worse")]


def test_the_base_has_its_own_entry_points(repo, site):
    settings = "[project]\nname = 'app'\nentry-points.backends.default = 'pkg:{}'"
    code = (
        "import importlib.metadata as m\nFAST, SLOW = 1, 2\nCALLS = m.entry_points(group='backends')['default'].load()"
    )
    repo.propose(BASE | {"pkg/__init__.py": code, "pyproject.toml": settings.format("FAST")}, {})
    repo.commit({"pyproject.toml": settings.format("SLOW")})
    (site / "app-1.dist-info").mkdir()
    (site / "app-1.dist-info/METADATA").write_text("Name: app\nVersion: 1\n")
    (site / "app-1.dist-info/entry_points.txt").write_text("[backends]\ndefault = pkg:SLOW\n")
    assert moves(repo.check()) == [("test_calls", 1, 2, "worse")]


def test_the_base_is_built_by_its_own_command_and_both_builds_get_ignored_data(repo):
    settings = '[tool.perfboard]\nsetup = "echo {} > flag"'
    code = "CALLS = int(open('flag').read()) * int(open('data/rows').read())"
    base = {"pkg/__init__.py": code, "pyproject.toml": settings.format(1), ".gitignore": "data", "data/rows": "3"}
    repo.propose(BASE | base, {"pyproject.toml": settings.format(2)})
    assert moves(repo.check()) == [("test_calls", 3, 6, "worse")]


def test_the_base_lies_as_deep_as_the_checkout(repo):
    deep = Repository(repo.folder / "a" / "b" / "c")
    deep.propose({"pkg.py": "CALLS = __file__.count('/')", "test_it.py": COUNTING}, {"README": ""})
    assert moves(deep.check())[0][3] == "same"
    assert deep.is_tidy()


def pinned(*pins):
    return {"pyproject.toml": f"[project]\nname = 'app'\ndependencies = {list(pins)}"}


def test_the_base_gets_its_version_with_what_that_needs_once_and_the_environment_stays(repo, index):
    for version in "12":
        index.publish("inner", version, f"CALLS = {version}")
        index.publish("outer", version, "from inner import CALLS", f"inner=={version}")
        index.install("inner", version), index.install("outer", version)
    repo.propose(BASE | {"pkg/__init__.py": "from outer import CALLS"} | pinned("outer<2"), pinned("outer"))
    before = sorted(index.site.glob("*-info"))
    check = repo.check()
    assert (moves(check), sorted(index.site.glob("*-info"))) == ([("test_calls", 1, 2, "worse")], before)
    assert sorted(check.suspects.packages) == ["inner", "outer"]
    for wheel in index.folder.iterdir():
        wheel.unlink()
    assert moves(repo.check()) == [("test_calls", 1, 2, "worse")]


@pytest.mark.parametrize(("importer", "status"), [("pkg/__init__.py", 3), ("tests/test_unit.py", 0)])
def test_a_version_that_cannot_be_installed_matters_only_if_a_benchmark_imports_it(repo, index, importer, status):
    index.publish("dep", "2", "")
    index.install("dep", "2")
    repo.propose(BASE | {importer: "import dep\nCALLS = 1"} | pinned("dep==1", "pytest==1"), pinned("dep==2"))
    check = repo.check()
    assert (check.status, "dep==1 could not be installed; give a `setup`" in check.comparison.problem) == (
        status,
        bool(status),
    )


@pytest.mark.parametrize("is_added", [False, True])
def test_an_optional_package_that_comes_or_goes_is_a_change(repo, index, is_added):
    index.publish("pyspeed", "1", f"CALLS = {3 if is_added else 1}", module="speed")
    if is_added:
        index.install("pyspeed", "1")
    code = {"pkg/__init__.py": "try:\n    from speed import CALLS\nexcept ImportError:\n    CALLS = 2"}
    repo.propose(BASE | code | pinned(*["pyspeed"] * (not is_added)), pinned(*["pyspeed"] * is_added))
    assert moves(repo.check()) == [("test_calls", 1 + is_added, 2 + is_added, "worse")]


@pytest.mark.parametrize(
    ("base", "head", "was"),
    [
        ({"requirements.txt": "-r deps/a.txt", "deps/a.txt": "dep==1"}, {"deps/a.txt": "dep==2"}, 1),
        ({"requirements.txt": "dep==2", "requirements-min.txt": "dep==0"}, {"requirements-min.txt": "dep==1"}, 2),
        ({"deploy/requirements.txt": "dep>=1"}, {"deploy/requirements.txt": "dep>=1,<3"}, 3),
        ({"requirements.txt": "dep[fast]"}, {"requirements.txt": "dep"}, 0),
        ({"other/setup.cfg": "", "other/requirements.txt": "dep==1"}, {"other/requirements.txt": "dep==2"}, 2),
    ],
    ids=["included", "not followed", "capped", "extra", "another project"],
)
def test_the_base_follows_the_declarations_that_the_environment_does(repo, index, base, head, was):
    index.publish("accel", "1", "CALLS = 0")
    for version in "123":
        code = f"try:\n    from accel import CALLS\nexcept ImportError:\n    CALLS = {version}"
        index.publish("dep", version, code, "accel; extra == 'fast'")
    index.install("dep", "2")
    repo.propose(BASE | {"pkg/__init__.py": "from dep import CALLS"} | base, head)
    assert moves(repo.check())[0][1:3] == (was, 2)


GIT = "git+https://git.example.org/a@abc"


@pytest.mark.parametrize(
    ("file", "text", "declared"),
    [
        ("requirements.txt", "\ufeff# all\r\nA_b==1 \\\r\n --hash=sha256:0\r\n-e .\r\n-r x.txt", [("a-b", "==1")]),
        ("requirements/ci.in", "a>1; python_version < '3'\nb[x]<2  # why", [("b", "<2", "", (), frozenset("x"))]),
        ("requirements.txt", "-i https://example.org/s\na", [("a", "", "", ("--index-url", "https://example.org/s"))]),
        ("requirements.txt", f"-e {GIT}#egg=a\nb @ {GIT}", [("a", "", GIT), ("b", "", GIT)]),
        ("app/requirements.txt", "./w/a-1-py3-none-any.whl", [("a", "", "app/w/a-1-py3-none-any.whl")]),
        ("docs/requirements.txt", "a==1", []),
        (
            "pyproject.toml",
            "[dependency-groups]\ndocs = ['a']\ndev = ['b==1', {include-group = 'docs'}]",
            [("b", "==1")],
        ),
        (
            "pyproject.toml",
            "[tool.poetry.dependencies]\npython = '^3'\na = '^0.2.3'\nb = {version = '~1.2'}\n"
            "c = '1.0'\nd = {path = 'd'}",
            [("a", ">=0.2.3,<0.3"), ("b", ">=1.2,<1.3"), ("c", "==1.0")],
        ),
        (
            "uv.lock",
            "package = [{name = 'a', version = '1', source = {git = 'https://git.example.org/a?tag=v1#abc'}},"
            "{name = 'b', version = '1', resolution-markers = [\"python_full_version < '3'\"]},"
            "{name = 'b', version = '2', source = {registry = 'https://pypi.org/simple'}},"
            "{name = 'app', source = {editable = '.'}}]",
            [("a", "", GIT), ("b", "==2")],
        ),
        (
            "poetry.lock",
            "[[package]]\nname = 'a'\nversion = '1'\nsource = {type = 'legacy', url = 'https://example.org/s'}",
            [("a", "==1", "", ("--index-url", "https://example.org/s"))],
        ),
        ("Pipfile.lock", '{"default": {"a": {"version": "==1"}}}', [("a", "==1")]),
        ("setup.cfg", "[options]\ninstall_requires =\n  a<2\n  b", [("a", "<2"), ("b",)]),
        ("setup.py", "setup(packages=['app'], install_requires=['a<2'])", [("a", "<2")]),
    ],
)
def test_dependencies_are_read_wherever_they_are_declared(repo, file, text, declared):
    repo.write({file: text})
    assert read_dependencies(repo.folder, file) == {Dependency(*fields) for fields in declared}


def test_a_lock_file_that_does_not_parse_is_named(repo):
    repo.write({"uv.lock": "<<<<<<< HEAD"})
    with pytest.raises(BuildError, match=r"dependencies in uv\.lock cannot be read"):
        read_dependencies(repo.folder, "uv.lock")


@pytest.mark.parametrize(
    ("file", "takes_part"),
    [
        *((file, True) for file in ("pkg/rules/b.py", "pkg/table.json", "test_new.py", "new/conftest.py")),
        *((file, True) for file in ("speedups.py", "settings.ini", "corpus/b.txt", "a.csv", ".env")),
        *((file, False) for file in ("notes.txt", "run.json", "scratch.py", "pkg/NOTES.md", "pkg/core.py.orig")),
        *(
            (file, False)
            for file in ("build/lib/test_a.py", "pkg/__pycache__/a.pyc", "app.egg-info/x", "env/pyvenv.cfg")
        ),
    ],
)
def test_an_untracked_file_that_could_take_part_is_found(repo, file, takes_part):
    code = "import os, speedups\nopen('settings.ini'), os.listdir('corpus'), glob('*.csv')  # see my scratch notes"
    repo.commit({"pkg/__init__.py": code, "corpus/a.txt": ""})
    repo.write({file: ""})
    assert bool(untracked_input(repo.folder)) == takes_part
