"""`perfboard init` fits a project, and loses nothing of it."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from ruamel.yaml import YAML

from perfboard.cli.init import source
from tests.made import git
from tests.report.test_workflows import TOOLS

BENCHMARK = "def test_a(benchmark): benchmark(int)\n"
PACKAGE = '[project]\nname = "shop"\n'
SOURCE = "git+https://git.example/perfboard.git@v1"
EDITABLE = "python -m pip install --editable ."
PERFBOARD = 'python -m pip install "${PERFBOARD_SOURCE:?set it at the top of this workflow}"'
CHECK, NIGHTLY = ".github/workflows/perfboard-check.yml", ".github/workflows/perfboard-nightly.yml"
GITLAB = ".gitlab/perfboard.gitlab-ci.yml"
AWKWARD = "a: 'b' \"c\" #d $(e) ${{ secrets.F }} \\ é"


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    git(tmp_path, "init")
    monkeypatch.setattr(source, "_direct_url", dict)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def settings(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["tool"]["perfboard"]


def load(path):
    return YAML(typ="safe").load(path)


def steps(path):
    return next(iter(load(path)["jobs"].values()))["steps"]


def test_it_writes_settings_and_workflows_once(perfboard, tmp_path):
    write(tmp_path, {"pyproject.toml": PACKAGE, "benchmarks/a/test_a.py": BENCHMARK, ".python-version": "3.13.2\n"})
    git(tmp_path, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    before = contents(tmp_path)
    shown = perfboard("init", "--source", SOURCE, "--dry-run").stdout
    assert '+suites = ["benchmarks"]' in shown
    assert f"would write {CHECK}" in shown
    assert contents(tmp_path) == before

    said = perfboard("init", "--source", SOURCE).stdout
    assert "added [tool.perfboard] to pyproject.toml" in said
    assert "`perfboard run`" in said
    assert settings(tmp_path) == {"project": "shop", "suites": ["benchmarks"], "branch": "trunk"}
    checkout, python, install, *_ = steps(tmp_path / NIGHTLY)
    assert (checkout["with"]["ref"], python["with"]["python-version"]) == ("trunk", "3.13")
    assert install["run"].splitlines() == [EDITABLE, PERFBOARD]
    assert "ref" not in steps(tmp_path / CHECK)[0]["with"]
    assert [load(path)["env"]["PERFBOARD_SOURCE"] for path in tmp_path.glob(".github/*/*")] == [SOURCE] * 3

    written = contents(tmp_path)
    for arguments in [], ["--source", SOURCE]:
        assert perfboard("init", *arguments).stdout.endswith("There is nothing to do.\n")
    assert contents(tmp_path) == written


def test_an_empty_repository_gets_a_benchmark_that_runs(perfboard, tmp_path):
    assert "Make benchmarks/test_first_benchmark.py call your own code" in perfboard("init", "--ci", "none").stdout
    assert set(contents(tmp_path)) == {"pyproject.toml", "benchmarks/test_first_benchmark.py"}
    assert settings(tmp_path) == {"project": tmp_path.name, "suites": ["benchmarks"], "branch": "main"}
    assert "1 measured, 0 failed" in perfboard("run", "--exact-only").stdout


@pytest.mark.parametrize(
    ("files", "suites"),
    [
        (["tests/test_a.py", "tests/deep/test_b.py"], ["tests"]),
        (["tests/perf/io/test_a.py", "src/shop/tests/test_b.py"], ["src/shop/tests", "tests/perf"]),
        (["test_a.py", "conftest.py"], ["test_a.py"]),
        (["bench/bench_a.py", "bench/helper.py"], ["bench/bench_a.py"]),
        (["perf/test_a.py", ".venv/test_b.py", "ignored/test_c.py", "other/t/test_d.py"], ["perf"]),
    ],
)
def test_it_finds_the_benchmarks(perfboard, tmp_path, files, suites):
    others = {"unit/test_u.py": "def test_u(): pass", ".gitignore": "ignored/", "other/pyproject.toml": ""}
    write(tmp_path, dict.fromkeys(files, BENCHMARK) | others)
    perfboard("init", "--ci", "none")
    assert settings(tmp_path)["suites"] == suites


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({}, [PERFBOARD]),
        ({"setup.py": ""}, [EDITABLE, PERFBOARD]),
        (
            {"pyproject.toml": PACKAGE + "optional-dependencies = {dev = [], test = [], bench = [], docs = []}"},
            ["python -m pip install --editable '.[test,bench]'", PERFBOARD],
        ),
        (
            {"pyproject.toml": PACKAGE + '[dependency-groups]\ndev = ["perfboard>=0.1"]'},
            [PERFBOARD, "python -m pip install 'pip>=25.1'", "python -m pip install --group dev --editable ."],
        ),
        (
            dict.fromkeys(["requirements.txt", "docs/requirements.txt", "requirements/test.txt"], "numpy"),
            ["python -m pip install --requirement requirements.txt --requirement requirements/test.txt", PERFBOARD],
        ),
    ],
)
def test_ci_installs_the_project_as_its_files_suggest(perfboard, tmp_path, files, commands):
    write(tmp_path, files)
    perfboard("init")
    assert steps(tmp_path / CHECK)[2]["run"].splitlines() == commands


@pytest.mark.parametrize(
    ("lock", "command"),
    [("uv.lock", "uv sync --frozen --inexact --extra=test"), ("poetry.lock", "poetry install --extras=test")],
)
def test_a_lock_file_is_followed(perfboard, tmp_path, lock, command):
    write(tmp_path, {"pyproject.toml": PACKAGE + "optional-dependencies.test = []", lock: ""})
    perfboard("init")
    assert steps(tmp_path / CHECK)[2]["run"].splitlines()[-2].endswith(command)


def test_native_code_is_built_on_each_side_and_a_stores_project_keeps_its_name(perfboard, tmp_path):
    write(tmp_path, {"setup.py": "setup(ext_modules=[])", ".perfboard/results.db": "", ".benchmarks/a/1.json": ""})
    assert "`perfboard import .benchmarks`" in perfboard("init").stdout
    assert (settings(tmp_path)["setup"], settings(tmp_path)["project"]) == ("pip install .", "default")


@pytest.mark.parametrize(
    ("text", "encoding", "newline"),
    [
        ("# ours\n[tool.other]\na = 'é' # last", "utf-8", "\n"),
        ("\ufeff[project]\r\nname = 'shop'\r\n", "utf-8", "\r\n"),
        ("\ufeff[tool]\r\nother.a = 1\r\n\r\n", "utf-16-le", "\r\n"),
        ("text = '''\n[tool.perfboard]\n'''\n# [tool.perfboard]\n", "utf-8", "\n"),
    ],
)
def test_pyproject_is_only_added_to_in_its_own_form(perfboard, tmp_path, text, encoding, newline):
    write(tmp_path, {"shared.toml": text.encode(encoding)})
    (tmp_path / "shared.toml").chmod(0o640)
    (tmp_path / "pyproject.toml").symlink_to("shared.toml")
    perfboard("init", "--ci", "none")
    now = (tmp_path / "shared.toml").read_bytes().decode(encoding)
    assert now.startswith(text)
    assert now.endswith(f'suites = ["benchmarks"]{newline}branch = "main"{newline}')
    assert f"{newline}{newline}[tool.perfboard]{newline}project" in now
    assert (tmp_path / "shared.toml").stat().st_mode & 0o777 == 0o640


def test_what_is_there_stays_but_for_a_blank_source(perfboard, tmp_path):
    table = '[[tool.perfboard.commands]]\nname = "a"\nrun = "b"\n'
    edited = '# ours\r\nenv:\r\n  PERFBOARD_SOURCE: ""\r\n'
    write(tmp_path, {"pyproject.toml": table, CHECK: "ours", NIGHTLY: edited})
    said = perfboard("init", "--branch", "main").stdout
    assert 'Set branch = "main" under [tool.perfboard]' in said
    assert f"kept {CHECK}: it differs" in said
    assert "`perfboard init --source git+URL@COMMIT`" in said
    assert f"added PERFBOARD_SOURCE to {NIGHTLY}" in perfboard("init", "--source", SOURCE).stdout
    now = contents(tmp_path)
    assert (now["pyproject.toml"], now[CHECK]) == (table.encode(), b"ours")
    assert now[NIGHTLY].decode() == edited.replace('""', f'"{SOURCE}"')


def test_workflows_whose_benchmarks_can_take_a_writing_token_are_to_be_replaced(perfboard, tmp_path):
    perfboard("init", "--source", SOURCE)
    nightly = (tmp_path / NIGHTLY).read_text()
    write(tmp_path, {NIGHTLY: nightly + "# ours\n"})
    said = perfboard("init", "--source", SOURCE).stdout
    assert "Delete" not in said
    assert f"kept {NIGHTLY}: it is up to date" in said  # a comment is no difference
    write(tmp_path, {NIGHTLY: nightly.replace("contents: read", "contents: write")})
    assert f"Delete {CHECK}, .github/workflows/perfboard-comment.yml, {NIGHTLY}, and" in perfboard("init").stdout


@pytest.mark.parametrize(
    ("main", "added"),
    [
        ("unit:\n  script: !reference [.a, script]", f"\n\ninclude:\n  - local: {GITLAB}\n"),
        ("stages: [.pre, lint]\r\ninclude: # all\r\n\r\n# ours\r\n- a.yml\r\n", f"- local: {GITLAB}\r\n"),
        ("spec: {}\n---\ninclude:\n    - local: a.yml\n      rules: []\n", f"    - local: {GITLAB}\n"),
        ("include: a.yml\n", ""),
        ("{stages: [build, test]}\n", ""),
        ("not: [yaml", ""),
    ],
)
def test_gitlabs_own_file_gains_an_include_or_the_user_is_told(perfboard, tmp_path, main, added):
    write(tmp_path, {".gitlab-ci.yml": main})
    for _ in range(2):
        said = perfboard("init").stdout
    now = contents(tmp_path)[".gitlab-ci.yml"].decode()
    assert (now.replace(added, ""), len(now)) == (main, len(main) + len(added))
    assert (f"Add `- local: {GITLAB}`" in said) == (not added)
    assert not (tmp_path / ".github").exists()


@pytest.fixture
def two_projects(perfboard, tmp_path, monkeypatch):
    """One at the top and one in a folder, with text that YAML, a shell or the service could take for its own."""
    write(tmp_path, {f"{AWKWARD}/pyproject.toml": PACKAGE, f"vendor/{AWKWARD}.whl": ""})
    git(tmp_path, "symbolic-ref", "HEAD", "refs/heads/${{x}}#'\"")
    for ci in "github", "gitlab":
        monkeypatch.chdir(tmp_path)
        perfboard("init", "--ci", ci, "--source", SOURCE, *(["--shards", 3] if ci == "github" else []))
        monkeypatch.chdir(tmp_path / AWKWARD)
        perfboard("init", "--ci", ci, "--source", f"../vendor/{AWKWARD}.whl", "--install", "echo 'a: #b' \\\n  '- c'")


def test_users_text_stays_text_and_projects_keep_apart(two_projects, tmp_path):
    github = [load(path) for path in sorted(tmp_path.glob(".github/workflows/*"))]
    assert len({workflow["name"] for workflow in github}) == len({str(w["concurrency"]) for w in github}) == 6
    check, _, comment, _, nightly, sharded = github
    assert comment["on"]["workflow_run"]["workflows"] == [check["name"]]
    assert sharded["jobs"]["shard"]["strategy"]["matrix"]["shard"] == [1, 2, 3]
    escaped = AWKWARD.replace("${{", "${{ '${{' }}")
    assert check["defaults"]["run"]["working-directory"] == escaped
    assert check["env"]["PERFBOARD_SOURCE"] == f"./../vendor/{escaped}.whl"
    assert nightly["jobs"]["nightly"]["steps"][0]["with"]["ref"] == "${{ '${{' }}x}}#'\""

    inner, outer = (load(tmp_path / entry["local"]) for entry in load(tmp_path / ".gitlab-ci.yml")["include"])
    assert not inner.keys() & outer.keys()
    (base_name, _), (_, scripts), (_, check), *_ = inner.items()
    assert check["extends"] == base_name
    assert check["artifacts"]["reports"]["junit"] == AWKWARD.replace("$", "$$") + "/perfboard-report.xml"
    script = "\n".join([*scripts["install"][:-1], "pwd"])
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["a: #b - c", str(tmp_path / AWKWARD)]


@pytest.mark.skipif(not shutil.which("actionlint", path=TOOLS), reason="actionlint is not on the PATH or in .tools/bin")
def test_what_it_writes_passes_actionlint_and_gitlabs_schema(two_projects, tmp_path):
    schema = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.gitlab-ci"]
    for command in ["actionlint"], [*schema, ".gitlab-ci.yml", *tmp_path.glob(".gitlab/*")]:
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": TOOLS}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"url": "https://me:key@git.example/p", "vcs_info": {"commit_id": "abc"}}, "git+https://git.example/p@abc"),
        (
            {"url": "ssh://git@git.example/p", "vcs_info": {"commit_id": "abc"}, "subdirectory": "x"},
            "git+ssh://git@git.example/p@abc#subdirectory=x",
        ),
        ({"url": "https://files.example/perfboard-1.whl"}, "https://files.example/perfboard-1.whl"),
        ({"url": "https://files.example/perfboard-1.whl?key=1"}, ""),
        ({"url": "http://localhost:3000/p", "vcs_info": {"commit_id": "abc"}}, ""),
        ({"url": "HERE/vendor/perf%20board"}, "./vendor/perf board"),
        ({"url": "HERE/ignored"}, ""),
        ({"url": "HERE/../gone"}, ""),
        ({}, ""),
    ],
)
def test_ci_gets_perfboard_where_this_copy_came_from(perfboard, tmp_path, monkeypatch, record, expected):
    write(tmp_path, {"vendor/perf board/a": "", "ignored/a": "", ".gitignore": "ignored"})
    record = json.loads(json.dumps(record).replace("HERE", tmp_path.as_uri()))
    monkeypatch.setattr(source, "_direct_url", lambda: record)
    assert ("Say where CI gets perfboard" in perfboard("init").stdout) == (not expected)
    assert load(tmp_path / CHECK)["env"]["PERFBOARD_SOURCE"] == expected


def test_a_clone_stands_for_its_origin_once_that_has_the_commit(perfboard, tmp_path, tmp_path_factory, monkeypatch):
    clone = tmp_path_factory.mktemp("clone")
    write(clone, {"perfboard/__init__.py": ""})
    for command in "init", "add .", "commit -m first", "remote add origin git@git.example:team/perfboard.git":
        git(clone, *command.split())
    monkeypatch.setattr(source, "_direct_url", lambda: {"url": clone.as_uri()})
    assert "Say where CI gets perfboard" in perfboard("init").stdout
    git(clone, "update-ref", "refs/remotes/origin/main", "HEAD")
    assert "Give CI an SSH key" in perfboard("init").stdout
    expected = f"git+ssh://git@git.example/team/perfboard.git@{git(clone, 'rev-parse', 'HEAD')}"
    assert load(tmp_path / CHECK)["env"]["PERFBOARD_SOURCE"] == expected


@pytest.mark.parametrize(
    ("arguments", "files", "said"),
    [
        (["--source", "perfboard"], {}, "perfboard is in no package index"),
        (["--source", ""], {}, "--source takes git+URL@COMMIT"),
        (["--source", ".."], {}, "CI will not have .."),
        (["--source", "git+https://secret@git.example/p"], {}, "would be committed"),
        (["--install", "a\x1b"], {}, "a character that a workflow cannot hold"),
        (["--branch", "mian"], {}, "there is no branch 'mian'"),
        (["--ci", "none", "--source", SOURCE], {}, "leave out --ci none"),
        (["--ci", "gitlab", "--shards", "2"], {}, "--shards is for GitHub"),
        (["missing"], {}, "there is no suite at 'missing'"),
        ([".."], {}, "is outside the project"),
        ([], {"pyproject.toml": "[project"}, "pyproject.toml: "),
        ([], {"pyproject.toml": "tool = {other = 1}"}, "write that as [tool.NAME] tables"),
        ([], {"pyproject.toml": "tool.perfboard = 1"}, "is not a table"),
        ([], {".gitlab-ci.yml": b"# \xe9"}, "is not text in UTF-8"),
        ([], {".github": ""}, ".github is not a folder"),
    ],
)
def test_a_mistake_is_one_line_and_nothing_is_written(perfboard, tmp_path, arguments, files, said):
    write(tmp_path, files)
    before = contents(tmp_path)
    (line,) = perfboard("init", *arguments, status=2).stderr.splitlines()
    assert said in line
    assert "secret" not in line
    assert contents(tmp_path) == before


def test_outside_a_repository(perfboard, tmp_path):
    shutil.rmtree(tmp_path / ".git")
    assert "run `git init`" in perfboard("init", status=2).stderr
    assert contents(tmp_path) == {}
