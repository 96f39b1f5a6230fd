"""Files past the limits, and seeded damage to every format: each is stored or refused, and nothing else happens."""

import gzip
import json
import os
import random

import pytest

from perfboard.config import load_config
from perfboard.plugins.importers.batch import ImportBatch, ImportOutcome
from perfboard.plugins.importers.flags import ImportFlags
from perfboard.plugins.importers.reading import MAX_DEPTH
from perfboard.report.export import write_csv, write_json
from perfboard.results import runfile
from perfboard.results.runfile import RunFileError, to_document
from perfboard.store import ResultStore
from tests import made
from tests.damage import damaged
from tests.plugins.importers.samples import FILES

ROUNDS = 30 * int(os.environ.get("PERFBOARD_TEST_SCALE", "1"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" " * 300_001, "holds more than"),
        (gzip.compress(b" " * 300_001), "holds more than"),
        (gzip.compress(b"{}", mtime=0)[:-6], "cannot be read"),
        ("[" * 200_000, ":1: it is nested more than 100 levels"),
        ("log\n" + '{"a":' * (MAX_DEPTH + 1) + "1" + "}" * (MAX_DEPTH + 1), ":2: it is nested more than 100 levels"),
        ('{"metrics": {"a": 1}}\n{"metrics": {"a": 2}}', ":2: a second JSON document"),
        ('log\n{\n"metrics": {"a": 1},\n}', ":[34]: not valid JSON"),
        ("\n", "it is empty"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_file_past_a_limit_is_refused(read, monkeypatch, content, cause):
    monkeypatch.setattr(runfile, "MAX_BYTES", 300_000)
    with pytest.raises(RunFileError, match=cause):
        read(content)


def test_no_damage_raises_or_leaves_part_of_a_file(tmp_path, write):
    run = made.run(1, made.result(made.exact(1), made.timed(2), params={"n": 1}))
    texts = FILES | {"run.json": json.dumps(to_document(run), indent=1)}
    for name, writer in ("export.csv", write_csv), ("export.json", write_json):
        with (tmp_path / name).open("w") as file:
            writer([run], file)
        texts[name] = (tmp_path / name).read_text()
    chance, reports = random.Random(0), []
    with ResultStore(str(tmp_path / "db")) as store:
        batch = ImportBatch(store, load_config(tmp_path), ImportFlags())
        for name, text in texts.items():
            for _ in range(ROUNDS):
                ((_, of_file),) = batch.add([write(name, damaged(text, chance))])
                reports += of_file
        assert len(store.run_ids()) == sum(report.runs for report in reports)
    errors = [report.error for report in reports if report.outcome is ImportOutcome.REFUSED]
    assert len(reports) / 5 < len(errors) < len(reports) * 0.9
    assert all(error.startswith(str(tmp_path)) for error in errors)
