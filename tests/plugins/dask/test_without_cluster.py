"""The parts of the Dask executor that need no cluster."""

import dataclasses
import threading

import pytest

from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.plugins.dask import hardware
from perfboard.plugins.dask.bundles import CheckoutBundle, CommitBundle
from perfboard.plugins.dask.connection import DaskAddress, Worker
from perfboard.plugins.dask.machine_lock import machine_lock
from perfboard.results import Better, Machine, Metric, Result, Status
from perfboard.runner.git import worktrees
from perfboard.runner.sides.inventory import Inventory
from tests import made
from tests.made import commit_files, git


@pytest.mark.parametrize("text", ["", "me:s3cret@there:1", "there:99999", "ws://there", "a:1?wait=x", "a:1?s3cret=1"])
def test_a_wrong_address_is_not_repeated(text):
    with pytest.raises(PerfboardError, match="dask://") as caught:
        DaskAddress.parse(text)
    assert "s3cret" not in str(caught.value)


def test_an_address_has_defaults_and_options():
    assert DaskAddress.parse("head") == DaskAddress("head:8786", 30, "")
    assert DaskAddress.parse("tls://[::1]:9/?wait=2.5&machine=00ff00") == DaskAddress("tls://[::1]:9", 2.5, "00ff00")


@pytest.mark.parametrize(("first", "second"), [(False, False), (False, True), (True, False), (True, True)])
def test_only_untimed_jobs_share_a_machine(tmp_path, monkeypatch, first, second):
    monkeypatch.setenv("PERFBOARD_MACHINE_LOCK", str(tmp_path / "lock"))
    events, decided = [], threading.Event()

    def other():
        with machine_lock(second, decided.set):
            events.append("second")
            decided.set()

    with machine_lock(first, pytest.fail):
        (thread := threading.Thread(target=other)).start()
        decided.wait()
        events.append("first")
    thread.join()
    assert events == (["first", "second"] if first or second else ["second", "first"])


def test_times_continue_on_the_hardware_of_the_history_and_differences_are_told():
    old, new = Machine("old", 2, "", ""), Machine("new", 2, "", "")
    kinds = [(old, "2.11"), (new, "2.11"), (new, "2.13")]
    workers = [Worker("", "", str(n), 1, {}, machine, {"torch": torch}) for n, (machine, torch) in enumerate(kinds)]
    assert hardware.choose_machine(workers, []) == new
    assert hardware.choose_machine(workers, ["gone (000000)", hardware.describe_machine(old)]) == old
    with pytest.raises(PerfboardError, match="no worker is on machine 000000; they are on old"):
        hardware.choose_machine(workers, [], "000000")
    hardware.warn_of_differences(workers, "mine", (told := []).append)
    assert "hardware differs" in told[0]
    assert told[1].endswith("torch 2.11 and 2.13")


@pytest.mark.parametrize("setup", ["", "make"])
def test_a_bundle_has_submodules_generated_files_and_for_a_build_the_history(tmp_path, setup):
    top, there = tmp_path / "here", tmp_path / "there"
    (top / "inner").mkdir(parents=True), (top / "pack").mkdir()
    commit_files(top, "first", pyproject_toml=f'[tool.perfboard]\nsetup = "{setup}"', _gitignore="_version.py\n")
    git(top, "tag", "-a", "-m", "one", "v1")
    (top / "pack/__init__.py").touch(), (top / "pack/_version.py").write_text("generated")
    shas = []
    for text in "old", "new":
        commit_files(top / "inner", text, data_txt=text)
        git(top, "add", "inner", "pack")
        shas.append(commit_files(top, text, _gitmodules="", work_py=text))
    checkout = CheckoutBundle.create(Inventory(load_config(top)))
    checkout.unpack(there)
    CommitBundle.create(top, shas[:1], bool(setup), shas[1]).unpack(there)
    top.rename(tmp_path / "gone")
    worktrees.check_out(there, shas[0], tree := tmp_path / "tree")
    assert (tree / "work.py").read_text() == (tree / "inner/data.txt").read_text() == "old"
    assert (there / "pack/_version.py").exists() == (not setup)
    assert git(tree, "describe", "--always").startswith("v1-1-") == bool(setup)


def test_only_what_gets_further_on_a_gpu_moves_there_whatever_its_reason():
    def run(machine, *results):
        return dataclasses.replace(made.run(0, *results), machine=Machine(machine, 2, "", ""))

    def skipped(name, reason):
        return Result(name, Status.SKIPPED, reason)

    def compiled(name, *metrics):
        return Result(name, Status.OK, target="sm_90", metrics=(made.exact(1), *metrics))

    timed = Metric("time", 1.0, "s", Better.LOWER, False)
    never, meta = skipped("t.py::never", "not ported to CUDA"), compiled("t.py::meta")
    first = run("cpu", never, meta, compiled("t.py::kernel"), skipped("m.py", "needs an accelerator"))
    gained = compiled("t.py::kernel", timed), compiled("m.py::a"), skipped("m.py::b", "too old")
    candidates = hardware.gpu_candidates(first, is_timed=True)
    assert candidates == {"t.py::never", "t.py::meta", "t.py::kernel", "m.py"}
    assert hardware.gpu_candidates(first, is_timed=False) == {"t.py::never", "m.py"}
    here, there = hardware.merge_runs(first, run("gpu", never, meta, *gained), candidates)
    assert (here.results, there.results, there.machine.cpu) == ((never, meta), gained, "gpu")
    assert hardware.merge_runs(first, run("gpu", never, meta), candidates) == [first]
