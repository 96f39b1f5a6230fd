"""Each side runs its own code, and leaves nothing behind."""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

from perfboard.config import load_config
from perfboard.runner.errors import BuildError
from perfboard.runner.git import worktrees
from perfboard.runner.sides import side as sides
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.overlay import Overlay, OverlayFiles
from tests.runner.conftest import COUNTING, Repository, moves
from tests.waiting import wait_for

BASE = {
    "src/pkg/__init__.py": "from pkg.core import CALLS",
    "src/pkg/core.py": "CALLS = 1",
    "tests/test_it.py": COUNTING,
}
WORSE = {"src/pkg/core.py": "CALLS = 2"}
FINDER = """import importlib.util, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "pkg" else None
sys.meta_path.append(Finder())
"""


def output(side, code):
    done = subprocess.run(
        [side.python, "-c", code], cwd=side.root, env=side.environment, capture_output=True, text=True
    )
    return done.stdout.strip() or done.stderr.strip().splitlines()[-1]


def on_both_sides(repo, code="import pkg; print(pkg.CALLS)", **options):
    inventory = repo.inventory()
    with sides.commit_side(inventory, "main", **options) as base, sides.checkout_side(inventory) as head:
        return output(base, code), output(head, code)


def install_copy(site, repo, *more):
    files = {"pkg/__init__.py": "CALLS = 'stale'", **dict.fromkeys(more, "")}
    files["pkg-1.dist-info/METADATA"] = "Name: pkg\nVersion: 1\n"
    files["pkg-1.dist-info/direct_url.json"] = json.dumps({"url": repo.folder.as_uri()})
    files["pkg-1.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
    for name, text in files.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(text)


@pytest.mark.parametrize("install", ["path file", "finder", "copy", "variable", "link", "other worktree"])
def test_each_side_imports_its_own_code_however_it_is_installed(repo, site, monkeypatch, install):
    repo.propose(BASE, WORSE)
    source = repo.folder / "src"
    if install == "path file":
        (site / "pkg.pth").write_text(str(source))
    elif install == "finder":
        (site / "finder.py").write_text(FINDER.format(str(source / "pkg/__init__.py")))
        (site / "pkg.pth").write_text("import finder")
    elif install == "copy":
        install_copy(site, repo)
    elif install == "other worktree":
        repo.git("worktree", "add", str(site.parent / "other"), "main")
        (site / "pkg.pth").write_text(str(site.parent / "other/src"))
        monkeypatch.syspath_prepend(site.parent / "other/src")
    elif install == "variable":
        monkeypatch.setenv("PYTHONPATH", str(source))
    else:
        (site / "pkg").symlink_to(source / "pkg")
    assert on_both_sides(repo) == ("1", "2")


def test_a_package_that_is_a_pytest_plugin_too(repo, site):
    repo.propose(BASE | {"pytest.ini": "[pytest]\naddopts = -p pkg"}, WORSE)
    install_copy(site, repo)
    assert moves(repo.check()) == [("test_calls", 1, 2, "worse")]
    assert repo.git("status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize("file", ["fast.so", "renamed/__init__.py"])
def test_an_installed_copy_that_cannot_be_replaced_is_refused(repo, site, file):
    repo.propose({"lib/__init__.py": ""}, {"lib/__init__.py": "1"})
    install_copy(site, repo, file)
    (site / "pkg-1.dist-info/RECORD").write_text(f"{file},,")
    with pytest.raises(BuildError, match=f"the one installed copy of {file[:4]}"):
        on_both_sides(repo)


def test_a_snapshot_has_untracked_files_but_no_virtual_environment(repo):
    repo.commit({"a": ""})
    repo.write({"b": "", ".venv/pyvenv.cfg": "", ".venv/bin/python": "", "__pycache__/a.pyc": ""})
    assert repo.git("ls-tree", "-r", "--name-only", worktrees.snapshot(repo.folder)).split() == ["a", "b"]


def test_tests_inside_a_package_that_the_set_up_command_installs(repo):
    copy = "import shutil, sysconfig; shutil.copytree('src/pkg', sysconfig.get_path('purelib') + '/pkg')"
    inside = {"src/pkg/tests/__init__.py": "", "src/pkg/tests/test_it.py": COUNTING, "install.py": copy}
    repo.propose({"src/pkg/__init__.py": "CALLS = 1"} | inside, {"src/pkg/__init__.py": "CALLS = 2"})
    assert repo.command("--base", "main", "--setup", "python install.py").exit_code == 1


def test_a_package_that_the_base_lacks_is_not_taken_from_the_head(repo, site):
    repo.propose({"README": ""}, BASE)
    (site / "finder.py").write_text(FINDER.format(str(repo.folder / "src/pkg/__init__.py")))
    (site / "pkg.pth").write_text("import finder")
    assert on_both_sides(repo) == ("ModuleNotFoundError: No module named 'pkg' at this commit", "1")


def test_each_side_has_its_own_caches(repo):
    repo.propose(BASE, WORSE)
    code = "import os; print(*(os.environ[f'{n}_CACHE_DIR'] for n in ('PERFBOARD', 'TRITON', 'TORCHINDUCTOR')))"
    assert len({*" ".join(on_both_sides(repo, code)).split(), os.environ["PERFBOARD_CACHE_DIR"]}) == 7


def test_generated_files_are_lent_but_native_code_that_differs_is_refused(repo, site):
    files = {"pkg/__init__.py": "from ._version import V\nCALLS = 1", ".gitignore": "_version.py\n*.so", "core.c": "1"}
    repo.propose(files, {"README": ""})
    repo.write({"pkg/_version.py": "V = 1", "pkg/core.so": ""})
    assert on_both_sides(repo) == ("1", "1")
    repo.write({"core.c": "2"})
    with pytest.raises(BuildError, match=r"core\.c differs .* the one pkg/core\.so, .*; give a `setup` command"):
        on_both_sides(repo)
    install_copy(site, repo, "pkg/core.so")
    with pytest.raises(BuildError, match="the one installed copy of pkg"):
        on_both_sides(repo)
    assert repo.is_tidy()


def test_the_set_up_command_builds_each_commit_once_with_its_submodules_and_dependencies(repo, tmp_path):
    library = Repository(tmp_path / "library")
    library.commit({"calls": "1"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.folder), "library")
    build = f"""import sysconfig, pathlib
pathlib.Path(sysconfig.get_path("purelib"), "pkg.py").write_text("CALLS = " + open("library/calls").read())
print("built", file=open({str(tmp_path / "builds")!r}, "a"))
"""
    settings = '[tool.perfboard]\nsetup = "python build.py && pip --version"'
    repo.commit({"build.py": build, "pkg.py": "CALLS = 'unbuilt'", "pyproject.toml": settings, "test_it.py": COUNTING})
    inner = Repository(repo.folder / "library")
    inner.commit({"calls": "2"})
    repo.write({"test_new.py": COUNTING.replace("test_calls", "test_new")})  # neither is committed
    status = repo.git("status", "--porcelain", "--ignored")
    assert moves(repo.check()) == [("test_calls", 1, 2, "worse"), ("test_new", 1, 2, "worse")]
    with sides.commit_side(repo.inventory(), "main") as side:
        assert not (side.root / "test_new.py").exists()
    assert on_both_sides(repo, "import sys; sys.path.pop(0); import pkg; print(pkg.CALLS)") == ("1", "2")
    assert (tmp_path / "builds").read_text().count("built") == 2
    assert (repo.git("status", "--porcelain", "--ignored"), repo.is_tidy()) == (status, True)


def test_a_prebuilt_base_needs_no_pytest_or_perfboard_of_its_own(repo, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    repo.propose({"pkg.py": "CALLS = 0", "test_it.py": COUNTING}, {"pkg.py": "CALLS = 2"})
    venv.create(tmp_path / "old", symlinks=True)
    (next((tmp_path / "old").glob("lib/*/site-packages")) / "pkg.py").write_text("CALLS = 3")
    assert moves(repo.check(base_python=str(tmp_path / "old/bin/python"))) == [("test_calls", 3, 2, "better")]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_worktrees_and_processes_go_however_the_check_ends(repo, tmp_path, ending):
    (tmp_path / "running").mkdir()
    suite = f"import os, time\ndef test_it(perf):\n    open(f'{tmp_path}/running/{{os.getpid()}}', 'w'); time.sleep(99)"
    repo.propose({"test_it.py": suite}, {"README": ""})
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import perfboard.__main__"
    with subprocess.Popen([sys.executable, "-c", start, "check", "--base", "main"], stderr=subprocess.PIPE) as process:
        wait_for(lambda: len(os.listdir(tmp_path / "running")) == 2, seconds=60)
        assert not repo.is_tidy()
        process.send_signal(ending)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode not in (0, 1)
    wait_for(repo.is_tidy, seconds=60)
    lines = [Path("/proc", pid, "cmdline") for pid in os.listdir(tmp_path / "running")]
    wait_for(lambda: not any(line.exists() and line.read_bytes() for line in lines), seconds=60)


def test_the_next_check_sweeps_up_after_a_power_cut_but_spares_the_living(repo, tmp_path):
    repo.commit(BASE)
    repo.git("worktree", "add", "--detach", str(tmp_path / "tmp/perfboard-side-dead/tree"))
    repo.git("worktree", "add", "--detach", str(tmp_path / "mine/tree"))
    with sides.commit_side(repo.inventory(), "main") as living, worktrees.scratch_folder(repo.folder):
        listed = re.findall("(?m)^worktree (.*)", repo.git("worktree", "list", "--porcelain"))
        assert sorted(listed) == sorted(map(str, (repo.folder, tmp_path / "mine/tree", living.root)))


@pytest.mark.parametrize(
    ("paths", "benchmarks", "code"),
    [
        ([], "test_a.py conftest.py", "model.py setup.py pkg/__init__.py pkg/timer.py"),
        ([], "tests/test_a.py tests/data/a.csv tests/helper.py", "src/pkg/__init__.py docs/conf.py"),
        (["pkg"], "pkg/test_a.py pkg/tests/test_b.py pkg/tests/util.py", "pkg/__init__.py pkg/core.py"),
        (["speed"], "speed/test_a.py speed/new_cases.py conftest.py", "speed/core.py core.py"),
        (["timing.py::test_a"], "timing.py", "core.py"),
    ],
)
def test_a_past_commit_takes_todays_benchmarks_but_keeps_its_code(repo, paths, benchmarks, code):
    files = [*benchmarks.split(), *code.split()]
    old = repo.commit({name: "" for name in files if "new" not in name})
    repo.commit({name: COUNTING if "test_" in name else "edited" for name in files} | {"pyproject.toml": ""})
    overlay_files = Inventory(load_config(repo.folder), [os.path.abspath(path) for path in paths]).benchmark_files(old)
    assert (overlay_files.files, overlay_files.tables) == (set(benchmarks.split()), {"pyproject.toml"})


def test_an_overlay_takes_files_and_tables_and_is_undone_by_a_later_process(tmp_path):
    ours, theirs = Repository(tmp_path / "ours"), Repository(tmp_path / "theirs")
    settings = {
        "pyproject.toml": "[tool.shop]\nbatch = {0}\n[tool.perfboard]\nbudget = {0}\n",
        "setup.cfg": "[shop]\nBatch = {0}%\n[tool:pytest]\naddopts =\n  -x\n  -k{0}\n",
    }
    ours.write({"edited": "new", "deep/added": "new", "same": ""} | {k: v.format(2) for k, v in settings.items()})
    old = {"edited": "old", "removed": "old", "same": ""} | {k: v.format(1) for k, v in settings.items()}
    theirs.write(old)

    def contents():
        files = (path for path in theirs.folder.rglob("*") if path.is_file() and ".git" not in path.parts)
        return {str(path.relative_to(theirs.folder)): path.read_text() for path in files}

    overlay_files = OverlayFiles(frozenset(["edited", "deep/added", "removed", "same"]), frozenset(settings))
    Overlay(ours.folder, theirs.folder, tmp_path / "kept").apply(overlay_files)
    laid = contents()
    assert tomllib.loads(laid.pop("pyproject.toml")) == {"tool": {"shop": {"batch": 1}, "perfboard": {"budget": 2}}}
    assert laid.pop("setup.cfg").split() == ["[shop]", "Batch", "=", "1%", "[tool:pytest]", "addopts", "=", "-x", "-k2"]
    assert laid == {"edited": "new", "deep/added": "new", "same": ""}
    Overlay(ours.folder, theirs.folder, tmp_path / "kept").apply(OverlayFiles())
    assert (contents(), (theirs.folder / "deep").exists()) == (old, False)


def test_the_heads_bytecode_is_cached_outside_the_checkout(repo):
    repo.commit({"pkg.py": "CALLS = 1"})
    with sides.checkout_side(repo.inventory()) as head:
        assert output(head, "import pkg; print(pkg.CALLS)") == "1"
        status = (repo.folder / "pkg.py").stat()
        repo.write({"pkg.py": "CALLS = 2"})  # with the same size and time, Python takes the bytecode for current
        os.utime(repo.folder / "pkg.py", ns=(status.st_atime_ns, status.st_mtime_ns))
        assert output(head, "import pkg; print(pkg.CALLS)") == "1"
    assert not (repo.folder / "__pycache__").exists()


def test_reading_a_packages_data_takes_as_many_calls_on_a_side_as_elsewhere(repo):
    repo.propose({"pkg/__init__.py": "", "pkg/data": "1"}, {"pkg/data": "2"})
    code = """import pkg, pkgutil, sys
calls = []
sys.setprofile(lambda *event: calls.append(1))
pkgutil.get_data("pkg", "data")
print(len(calls))"""
    usual = output(sides.Side(repo.folder), code)
    assert int(usual) > 5
    assert on_both_sides(repo, code) == (usual, usual)
