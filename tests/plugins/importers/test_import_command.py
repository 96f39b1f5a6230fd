"""`perfboard import`: batches, flags, importing again, and the order of a history."""

import gzip
import json
import random
from pathlib import Path

import pytest

from perfboard.analysis.project import Project
from perfboard.results import Commit, Status
from perfboard.results.runfile import write_run
from perfboard.store import ResultStore, writer
from tests import made
from tests.plugins.importers import samples
from tests.plugins.importers.samples import FILES, action_entry, data_js


def outcomes(done):
    return [report["outcome"] for report in json.loads(done.stdout)]


def trend():
    with ResultStore(".perfboard/results.db") as store:
        return Project(store, "default").trend


def test_every_format_is_stored_once_however_it_is_saved(perfboard, write, exported):
    for number, (name, text) in enumerate(FILES.items()):
        write(f"clean/{name}", text)
        if name.endswith("json"):
            text = f'[INFO] start\n{{"level": 1}}\n{json.dumps(json.loads(text), sort_keys=True)}\ndone\n'
        write(f"again/{number}{Path(name).suffix}.gz", gzip.compress(text.replace("\n", "\r\n").encode("utf-16")))
    assert outcomes(perfboard("import", "clean", "--format", "json")) == ["stored"] * len(FILES)
    before = exported()
    assert outcomes(perfboard("import", "again", "--format", "json")) == ["already stored"] * len(FILES)
    for form in "csv", "json":
        perfboard("export", "--format", form, "-o", "all")
        assert perfboard("import", "all").stdout.startswith("all: already stored")
        perfboard("import", "all", "--db", form)
        assert exported("--db", form) == exported() == before


def test_a_file_that_has_grown_adds_only_what_is_new(perfboard, write, exported):
    def files(size):
        write("data.js", data_js(Linux=[action_entry(n, ("a", 10, "ns")) for n in range(size)]))
        write("wide.csv", f"commit,{','.join('abc'[:size])}\nabcd{',1.5' * size}\n")
        write(
            "asv.json",
            samples.ASV | {"results": {f"time_{9 - n}": [[1], [], "", samples.EPOCH + n] for n in range(size)}},
        )
        perfboard("import", "data.js", "wide.csv", "asv.json")
        return len(exported())

    assert [files(2), files(3), files(3)] == [6, 9, 9]


def test_one_commit_measured_twice_and_one_name_given_twice_lose_nothing(perfboard, write, exported):
    entry = action_entry(0, ("a", 10, "ns"))
    write("data.js", data_js(Linux=[entry, entry | {"date": entry["date"] + 1000}], Mac=[entry]))
    write("twice.json", {"results": [{"command": "b", "times": [1]}] * 2})
    perfboard("import", "data.js", "twice.json")
    assert sorted((r["benchmark"], r["variant"]) for r in exported()) == [
        *[("a", "Linux"), ("a", "Linux"), ("a", "Mac"), ("b", ""), ("b #2", "")]
    ]


def test_users_text_survives_the_export(perfboard, exported):
    names = ["=SUM(A1)", "'quoted", " -x", '\rline\r\n{"a": 1}\n', 'a,"b";', "# c", "1,5"]
    results = [made.result(made.exact(-1e-300, name), made.timed(1), name=name, params={"p": name}) for name in names]
    failed = made.result(name="f", status=Status.FAILED, reason="@cmd")
    with ResultStore("db") as store:
        store.add(made.run(made.commit(1, subject="+1"), *results, failed, variant="-O2", branch="@b"))
    perfboard("export", "--db", "db", "-o", "out.csv")
    assert ",=" not in Path("out.csv").read_text()
    perfboard("import", "out.csv")
    assert exported() == exported("--db", "db")


def test_a_bad_file_stores_nothing_and_the_batch_goes_on(perfboard, write, exported, monkeypatch):
    write("in/bad.csv", samples.LONG + "cccc333,2026-02-01,parse,time,slow,ms\n")
    write("in/cut.json", FILES["google.json"][:-30])
    write("in/good.csv", samples.WIDE)
    for other in "in/notes.txt", "in/package.json", "in/.git/a.json":
        write(other, {"name": "x"})
    Path("none").mkdir()
    done = perfboard("import", "in", "none", "absent", status=2)
    assert done.stdout.startswith("in: 2 files refused, 1 file stored, 2 files passed over (csv: 2 runs, 4 values)")
    for cause in "bad.csv:5: value: 'slow'", "cut.json:", "none: there is no result file", "absent: cannot be read":
        assert cause in done.stderr
    before = exported()
    assert {record["benchmark"] for record in before} == {"good"}
    parts = []

    def interrupted(connection, results):
        parts.append(results)
        if len(parts) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(writer, "_ROWS_AT_ONCE", 1)
    monkeypatch.setattr(writer, "_add_artifacts", interrupted)
    perfboard("import", write("long.csv", samples.LONG), status=130)
    assert exported() == before


def test_flags(perfboard, write, exported):
    write("a.csv", "name,wait,points\na,5,7\n")
    said = perfboard("import", "a.csv", "--dry-run")
    assert "a · wait: 1 value, last 5, lower is better" in said.stdout
    assert "without a commit" in said.stderr
    assert "lower is taken to be better for points, wait" in said.stderr
    assert not Path(".perfboard").exists()
    flags = "--commit ABCD123 --date 2026-01-02 --machine box --branch dev --variant v --project q --unit wait=ms"
    assert perfboard("import", "a.csv", *flags.split(), "--better", "poi*=higher").stderr == ""
    points, wait = exported()
    assert (points["better"], wait["better"], wait["value"], wait["unit"]) == ("higher", "lower", 0.005, "s")
    about = [wait[key] for key in ("commit", "date", "machine", "branch", "variant", "project")]
    assert about == ["abcd123", "2026-01-02T00:00:00+00:00", "box", "dev", "v", "q"]
    write_run(made.run(0, made.result(made.exact(1)), dirty=True), Path("run.json"))
    perfboard("import", "run.json")
    perfboard("import", "run.json", "--project", "r", "--ignore-dirty")
    assert [record["dirty"] for name in "pr" for record in exported("--project", name)] == [True, False]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--commit abcd", "are for one commit, and it has 2"),
        ("--commit mian", "is not a hash"),
        ("--date soon", "--date: 'soon' is not a date"),
        ("--better fast", "--better takes lower"),
        ("--column time", "--column takes NAME=ROLE"),
        ("--column when=date", "there is no column when"),
    ],
)
def test_a_wrong_flag_is_explained(perfboard, write, flags, cause):
    assert cause in perfboard("import", write("a.csv", samples.WIDE), *flags.split(), status=2).stderr


def test_a_history_without_a_checkout_has_an_order_and_alerts(perfboard, write):
    noise = random.Random(0)
    entries = [action_entry(n, ("a", (70 if n >= 25 else 100) + noise.random(), "ops/sec")) for n in range(40)]
    write("new.js", data_js(Linux=entries[20:]))
    write("old.js", data_js(Linux=noise.sample(entries[:20], 20)))
    perfboard("import", "new.js")
    perfboard("import", "old.js")
    assert [commit.sha for commit in trend()] == [made.sha(n) for n in range(40)]
    listed = perfboard("alerts", status=1).stdout
    assert f"{made.sha(25)[:8]}  change 25" in listed
    assert "1 open, in 40 measured commits" in listed
    # Later runs know a branch and some parents. What was imported stays, and what they know is put right.
    with ResultStore(".perfboard/results.db") as store:
        known = Commit(made.sha(38), (made.sha(39),), made.commit(40).date), made.commit(39, 37)
        newest = made.commit(41, 38)
        store.add(made.run(newest, made.result(made.exact(1)), ancestors=known, project="default"))
    assert [commit.sha for commit in trend()] == [made.sha(n) for n in (*range(38), 39, 38, 41)]


def test_an_alert_on_several_machines_names_them(perfboard, write):
    noise = random.Random(0)
    entries = [
        action_entry(n, ("a", (70 if n >= 30 else 100) * (1 + n % 2) + noise.random(), "ops/sec"))
        | {"cpu": {"speed": f"2.{n % 2}0", "cores": 2}}
        for n in range(60)
    ]
    said = perfboard("import", write("data.js", data_js(Linux=entries))).stdout
    assert "Linux, 2.00 GHz CPU, 2 cores" in said
    assert "Linux, 2.10 GHz CPU, 2 cores" in said


def test_labels_and_rows_give_an_order_too(perfboard, write):
    perfboard("import", write("a.csv", "revision,ms\nv1.9,1\nv1.10,2\nv1.10-3-gabcdef1,3\n"))
    assert [commit.subject or commit.sha for commit in trend()] == ["v1.9", "v1.10", "abcdef1"]


def test_a_checkout_completes_the_commits_but_never_lends_its_own(perfboard, write, exported, tmp_path):
    shas = [made.commit_files(tmp_path, f"step {n}", a_txt=str(n)) for n in range(4)]
    made.git(tmp_path, "tag", "-a", "-m", "release", "v1", shas[2])
    made.git(tmp_path, "checkout", "-b", "side", shas[0])
    side = made.commit_files(tmp_path, "aside", a_txt="side")
    rows = [("v1", 2), (shas[0][:8].upper(), 0), (side, 8), ("HEAD", 9)]
    write("a.csv", "commit,ms\n" + "".join(f"{name},{value}\n" for name, value in rows))
    perfboard("import", "a.csv", write("b.json", samples.HYPERFINE))
    assert [record["commit"] for record in exported()] == [shas[2], shas[0], side, None, None, None]
    perfboard("import", "b.json", "--commit", "main")
    assert [commit.subject for commit in trend()] == ["step 0", "step 2", "step 3"]
