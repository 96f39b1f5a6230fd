"""The run file, and the checks that runs make of themselves."""

import gzip
import json
import math

import pytest

from perfboard.results import Better, Metric, Status, runfile
from perfboard.results.model import MAX_SAMPLES
from perfboard.results.runfile import RunFileError, read_run, to_document, write_run
from tests import made
from tests.paths import FORMATS

RUN = made.run(
    3,
    made.result(
        made.exact(2), made.timed(0.1), params={"shape": [1, 2]}, artifacts={"z": "µ\n", "a": ""}, target="sm_90"
    ),
    made.result(name="other", status=Status.SKIPPED, reason="no GPU"),
    ancestors=(made.commit(2),),
    packages={"torch": "2.13.0"},
)


@pytest.mark.parametrize("name", ["run.json", "deep/er/run.json.gz"])
def test_round_trip(tmp_path, name):
    write_run(RUN, tmp_path / name)
    assert read_run(tmp_path / name) == RUN
    assert list(read_run(tmp_path / name).results[0].artifacts) == ["z", "a"]
    assert len(list((tmp_path / name).parent.iterdir())) == 1


def test_a_file_of_version_1_still_reads():
    run = read_run(FORMATS / "run-v1.json")
    assert (run.commit.subject, run.branch, len(run.results)) == ("commit 3", "main", 2)
    assert [(metric.name, metric.value) for metric in run.results[0].metrics] == [("dispatches", 2), ("time", 0.1)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_by_an_editor(tmp_path, encoding):
    document = to_document(RUN) | {"a later field": 1}
    (tmp_path / "r").write_bytes(
        json.dumps(document, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    )
    assert read_run(tmp_path / "r") == RUN


def edited(old, new):
    text = json.dumps(to_document(RUN))
    assert old in text
    return text.replace(old, new, 1).encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "r:1: not valid JSON"),
        (b'{\n"format": oops', "r:2: not valid JSON"),
        (b"[]", "not a run file"),
        (b"\xff\xff\x00", "not JSON text"),
        (b"[" * 9000, "nested too deeply"),
        (gzip.compress(b" " * 100_000), "holds more than"),
        (gzip.compress(b"{}")[:-6], "cannot be read"),
        (edited('"version": 1', '"version": 2'), "version 2 needs a newer perfboard"),
        (edited('"status": "ok"', '"status": "fine"'), "run.results.0.status: Input should be 'ok'"),
        (edited('"value": 2.0', '"value": NaN'), "metric dispatches is not a finite number"),
        (edited('"value": 2.0', '"value": true'), "run.results.0.metrics.0.value"),
        (edited('"project": "p", ', ""), "run.project: Field required"),
        (edited('"name": "time"', '"name": "dispatches"'), "metric dispatches appears 2 times"),
        (edited('"sha": "', '"sha": "../'), "is not a commit hash"),
        (edited("+00:00", ""), "needs a time zone"),
    ],
    ids=range(15),
)
def test_a_bad_file_names_its_fault(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(runfile, "MAX_BYTES", 10_000)
    (tmp_path / "r").write_bytes(content)
    with pytest.raises(RunFileError, match=cause):
        read_run(tmp_path / "r")


def test_text_that_is_not_unicode_survives(tmp_path):
    write_run(made.run(0, made.result(name="caf\udce9")), tmp_path / "r")
    assert read_run(tmp_path / "r").results[0].benchmark == "caf\\udce9"


def test_the_median_comes_from_every_sample_though_not_all_are_kept():
    metric = Metric.sampled("time", [1, 2, 2] * MAX_SAMPLES, "s", Better.LOWER)
    assert (metric.value, len(metric.samples)) == (2, MAX_SAMPLES)


@pytest.mark.parametrize("samples", [[], [1, math.inf]])
def test_samples_must_be_numbers(samples):
    with pytest.raises(ValueError, match="metric time has"):
        Metric.sampled("time", samples, "s", Better.LOWER)


@pytest.mark.parametrize("started", ["0002-01-01T00:00:00+23:59", "9998-12-31T23:59:59-23:59"])
def test_a_time_that_a_store_could_not_give_back_is_refused(started):
    document = runfile.to_document(made.run(0))
    document["run"]["started"] = started
    with pytest.raises(RunFileError, match="out of range"):
        runfile.from_document(document, "file")
