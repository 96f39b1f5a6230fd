"""The kernel cache: what its key covers, and that no state of the disk makes it fail or give wrong code."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from perfboard import compiler
from perfboard.compiler import cache, compile, parse
from perfboard.compiler.cpu import jit
from perfboard.compiler.runtime import native
from tests.paths import ROOT


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFBOARD_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setattr(cache, "_memory", cache._MemoryCache())
    return tmp_path / "kernels"


def fetch(content, parts=("kernel",), enabled=True):
    """As a new process would: gives `content` only if the disk has no entry."""
    cache._memory = cache._MemoryCache()
    return cache.fetch(parts, lambda: content, enabled)


def entries(root):
    return [path for path in root.rglob("*") if path.is_file()]


def test_an_entry_is_found_on_disk_and_in_memory(root):
    assert [fetch(b"first"), fetch(b"second")] == [b"first"] * 2
    entries(root)[0].unlink()
    assert cache.fetch(["kernel"], lambda: b"third", True) == b"first"


def test_a_disabled_cache_neither_reads_nor_writes(root):
    assert (fetch(b"first", enabled=False), root.exists()) == (b"first", False)
    fetch(b"second")
    assert cache.fetch(["kernel"], lambda: b"third", False) == b"third"


def test_the_key_covers_each_part_and_the_toolchain(monkeypatch):
    assert [fetch(bytes([k]), parts) for k, parts in enumerate([["ab", "c"], ["a", "bc"], ["abc"]])] == [
        b"\0",
        b"\1",
        b"\2",
    ]
    monkeypatch.setattr(cache.llvmlite, "__version__", "0.0")
    monkeypatch.setattr(cache, "_compiler_identity", cache._compiler_identity.__wrapped__)
    assert fetch(b"new", ["abc"]) == b"new"


def test_the_key_covers_the_compilers_source(tmp_path):
    assert cache._source_digest(Path(compiler.__file__).parent) in cache._compiler_identity()
    (tmp_path / "cpu").mkdir()
    digests = set()
    for text in "x = 1", "x = 2":
        (tmp_path / "cpu" / "emit.py").write_text(text)
        digests.add(cache._source_digest(tmp_path))
    assert len(digests) == 2


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_built_again(root, damage):
    fetch(b"first")
    (path,) = entries(root)
    path.write_bytes(damage(path.read_bytes()))
    assert [fetch(b"second"), fetch(b"third")] == [b"second"] * 2


def test_an_entry_under_another_name_is_not_loaded(root):
    fetch(b"a", ["a"]), fetch(b"b", ["b"])
    first, second = entries(root)
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1]), second.write_bytes(contents[0])
    assert [fetch(b"new", [name]) for name in "ab"] == [b"new"] * 2


@pytest.mark.parametrize(("step", "code"), [("tempfile.mkstemp", errno.EROFS), ("os.replace", errno.ENOSPC)])
def test_a_disk_that_takes_no_writes_still_serves_reads(root, monkeypatch, step, code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    fetch(b"old", ["old"])
    monkeypatch.setattr(step, fail)
    assert [fetch(b"first"), fetch(b"second"), fetch(b"new", ["old"])] == [b"first", b"second", b"old"]
    assert len(entries(root)) == 1


def test_a_file_in_place_of_the_directory(root):
    root.write_text("")
    assert [fetch(b"first"), fetch(b"second")] == [b"first", b"second"]


@pytest.mark.skipif(sys.platform == "win32", reason="modes mean nothing there")
def test_what_others_can_write_is_not_loaded(root):
    fetch(b"first")
    entries(root)[0].chmod(0o666)
    assert fetch(b"second") == b"second"
    root.chmod(0o777)
    with pytest.warns(UserWarning, match="other users can write there"):
        assert fetch(b"third") == b"third"


def test_the_size_is_bounded(root, monkeypatch):
    monkeypatch.setattr(cache, "MAX_DISK_BYTES", 400_000)
    monkeypatch.setattr(cache, "MAX_MEMORY_BYTES", 50_000)
    for number in range(200):
        cache.fetch([str(number)], lambda: bytes(10_000), True)
    assert 200_000 < sum(path.stat().st_size for path in entries(root)) <= 400_000
    assert len(cache._memory._entries) == 5


def test_the_default_directory_is_the_users(tmp_path, monkeypatch):
    monkeypatch.delenv("PERFBOARD_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.directory() == tmp_path / "perfboard"


def test_processes_that_write_at_once_see_only_whole_entries(root):
    script = (
        "import sys; from perfboard.compiler import cache\n"
        "print(flush=True); sys.stdin.read()\n"
        "for k in range(200): assert cache.fetch([str(k)], lambda: bytes([k]) * 50_000, True) == bytes([k]) * 50_000"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    with (
        subprocess.Popen([sys.executable, "-c", script], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", script], **pipes) as second,
    ):
        first.stdout.readline(), second.stdout.readline()
        first.stdin.close(), second.stdin.close()
    assert (first.returncode, second.returncode, len(entries(root))) == (0, 0, 200)
    assert fetch(b"", ["7"]) == bytes([7]) * 50_000


def test_a_new_process_runs_cached_kernels_without_compiling(root):
    text = "input x: f32[4]\ny = neg(x)\noutput y"
    compile(parse(text), [torch.ones(4)], options={"cache": False})
    assert not root.exists()
    native.load_launcher.cache_clear()
    compile(parse(text), [torch.ones(4)])
    script = (
        "import sys, torch; from perfboard.compiler import compile, parse; from perfboard.compiler.cpu import jit\n"
        "jit.optimise = None; print(compile(parse(sys.argv[1]))(torch.ones(4)).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, text], cwd=ROOT, text=True)
    assert printed.strip() == str([-1.0] * 4)


def test_a_lazy_program_is_listed_from_the_cache_and_loaded_at_its_first_call(monkeypatch):
    graph, loads, load = parse("input x: f32[4]\ny = neg(x)\noutput y"), [], jit.load
    monkeypatch.setattr(jit, "load", lambda *arguments: loads.append(arguments) or load(*arguments))
    program = compile(graph, [torch.ones(4)], lazy=True)
    listed = program.listings()["assembly"]
    assert not loads
    assert (program(torch.ones(4)).tolist(), len(loads)) == ([-1.0] * 4, 1)
    monkeypatch.setattr(jit, "optimise", None)
    assert compile(graph, [torch.ones(4)]).listings()["assembly"] == listed
