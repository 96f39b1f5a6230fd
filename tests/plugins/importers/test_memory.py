"""A small file that would take gigabytes is refused before it is parsed, and a large honest one is read."""

import gzip
import json
import random
import tracemalloc

import pytest

from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.plugins.importers import batch, reading
from perfboard.plugins.importers.flags import ImportFlags
from perfboard.report.check_file import read_check
from perfboard.results import memory_budget
from perfboard.results.memory_budget import JsonCounts
from perfboard.results.runfile import RunFileError, read_run, to_document, validator_for
from perfboard.sync import layout
from tests import made

RUN = json.dumps(to_document(made.run(0, made.result(made.timed(1), params={"a": "HERE"}))))
TABLE = "commit,date,benchmark,value\nabc1234,2026-01-01,b,1\n"
GRID = [list("0123456789")] * 5
MANY = 1_000_000
BOMBS = {
    "arrays": "[" + "[]," * MANY + "[]]",
    "objects in a run": RUN.replace('"HERE"', "[" + "{}," * MANY + "{}]"),
    "samples in a run": RUN.replace('"samples": [', '"samples": [' + "1.5," * MANY),
    "behind a stray quote": '{}\n"\n[' + "[]," * MANY + "[]]",
    "one emoji": '{"metrics": {"\N{SNAKE}' + "a" * 4 * MANY + '": 1}}',
    "one escaped emoji": '{"metrics": {"\\ud83d\\udc0d' + "a" * 4 * MANY + '": 1}}',
    "a long name": '{"metrics": {"' + "a" * 4 * MANY + '": 1}}',
    "cells": TABLE + "abc1234,2026-01-01,b,1" + "," * 3 * MANY,
    "rows": "a,value\r" + "b,1\r" * MANY,
    "blank rows": TABLE + "\n" * 3 * MANY,
    "Google's rows": "name,iterations,real_time,cpu_time\n" + "b,1,1,1\n" * 20_000,
    "a name for each column": f"metric,{','.join(f'x{n} (s)' for n in range(500))}\n{'m' * 100_000}{',1.5' * 500}\n",
    "a name for each state": json.dumps(
        {"devices": [], "benchmarks": [{"name": "a" * 100_000, "states": [{"summaries": []}] * 1000}]}
    ),
    "a name for each benchmark": json.dumps({"metadata": {"name": "a" * 100_000}, "benchmarks": [{"runs": []}] * 999}),
    "a grid of failures": json.dumps({"commit_hash": "abc1234", "results": {"a": {"params": GRID, "result": None}}}),
}


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    """It lets the files be small too."""
    monkeypatch.setattr(memory_budget, "MIN_BUDGET", 4 << 20)


def assert_refused_in_little_memory(read):
    validator_for(int)  # whose imports are not the reader's memory
    tracemalloc.start()
    try:
        with pytest.raises(RunFileError, match=r"too much to read in \d+ MiB of memory; split it, or unzip it"):
            read()
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", BOMBS)
def test_an_import_refuses_a_small_file_that_holds_too_much(read, monkeypatch, name):
    monkeypatch.setattr("perfboard.results.runfile.MAX_BYTES", 8 << 20)  # a read reserves this much
    read(TABLE)  # which imports every importer
    assert_refused_in_little_memory(lambda: read(gzip.compress(BOMBS[name].encode())))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "reader", [read_run, lambda path: layout.read_document(layout.RECORD, path)], ids=["run", "sync"]
)
def test_so_do_the_readers_of_run_files_and_of_a_history(write, monkeypatch, reader, encoding):
    monkeypatch.setattr("perfboard.results.runfile.MAX_BYTES", 8 << 20)
    text = RUN.replace('"HERE"', '["\N{FOR ALL}", ' + "{}," * 100_000 + "{}]")  # in UTF-16, that has a quote's byte
    path = write("run.json.gz", gzip.compress(text.encode(encoding)))
    assert_refused_in_little_memory(lambda: reader(path))


def test_so_does_the_reader_of_a_checks_report(write, monkeypatch):
    monkeypatch.setattr(memory_budget, "MAX_CONTAINERS", 1000)
    with pytest.raises(PerfboardError, match="more than 1,000 objects and arrays"):
        read_check(write("report.json", BOMBS["arrays"]))


def test_a_file_that_is_not_gzipped_has_limits_too(read, monkeypatch):
    monkeypatch.setattr(memory_budget, "MAX_CONTAINERS", 1000)
    with pytest.raises(RunFileError, match="more than 1,000 objects and arrays"):
        read(BOMBS["arrays"])
    monkeypatch.setattr(memory_budget, "MAX_BUDGET", 64 << 20)
    with pytest.raises(RunFileError, match=r"in 64 MiB of memory; split it$"):
        read(BOMBS["cells"])
    with pytest.raises(RunFileError, match="a line below this one has more than"):
        read(TABLE + "a" * (18 << 20))


def test_honest_files_are_read_though_they_shrink_well(read, write):
    rows = "".join(f"{made.sha(n)},2026-01-01,suite/case_{case},1\n" for n in range(100) for case in range(500))
    runs = read(gzip.compress(f"commit,date,benchmark,value\n{rows}".encode()))
    assert (len(runs), len(runs[-1].results)) == (100, 500)
    code = made.run(0, made.result(artifacts={"code": '{[\\",' * MANY}))  # brackets and commas in text cost nothing
    zipped = gzip.compress(json.dumps(to_document(code)).encode())
    assert read(zipped) == [code] == [read_run(write("run.json.gz", zipped))]


@pytest.mark.parametrize(("limit", "unread"), [(1 << 20, 2), (1 << 30, 0)])
def test_short_files_with_many_results_are_not_held_together(write, tmp_path, monkeypatch, limit, unread):
    monkeypatch.setattr(batch, "_MEMORY_AT_ONCE", limit)
    grid = {"commit_hash": "abc1234", "results": {"a": {"params": GRID[:3], "result": None}}}
    paths = iter([write(f"{number}.json", grid) for number in range(3)])
    _, (report,) = next(batch.ImportBatch(None, load_config(tmp_path), ImportFlags(), is_dry_run=True).add(paths))
    assert (report.error, len(list(paths))) == (None, unread)


def test_a_process_that_runs_out_of_memory_all_the_same_names_the_file(read, monkeypatch):
    def exhaust(source):
        raise MemoryError

    monkeypatch.setattr(reading, "find_json", exhaust)
    with pytest.raises(RunFileError, match="file: there is not enough memory to read it"):
        read(TABLE)


def test_validation_stops_at_the_first_of_many_faults():
    with pytest.raises(ValueError, match="1 validation error "):
        validator_for(tuple[list[float], ...]).validate_json(json.dumps([[""] * 100] * 100))


def test_exact_counts_hold_wherever_the_pieces_are_cut(monkeypatch):
    chance = random.Random(0)
    for _ in range(200):
        monkeypatch.setattr(memory_budget, "_CHUNK", chance.randint(1, 9))
        a, b = ("".join(chance.choices('\\"[]{},é', k=chance.randrange(8))) for _ in range(2))
        text = json.dumps([{a: [b, [1]]}, b], ensure_ascii=False)
        assert JsonCounts.exactly(text) == JsonCounts.exactly(text.encode()) == JsonCounts(1, 3, 2, 4)
