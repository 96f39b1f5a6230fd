"""Feeds damaged files to the readers. Each must be taken, or refused with a message, in good time."""

import contextlib
import gzip
import io
import json
import random
import re
import shutil
import signal
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from benchmarks.stress.findings import Findings
from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.project import Project
from perfboard.config import load_config
from perfboard.plugins.importers.batch import ImportBatch
from perfboard.plugins.importers.flags import ImportFlags
from perfboard.report.export import write_csv, write_json
from perfboard.results.runfile import RunFileError, read_run
from perfboard.store import ResultStore
from perfboard.store.errors import IdTakenError
from tests import made
from tests.damage import damaged, damaged_bytes, nudged
from tests.plugins.importers.samples import FILES

ROOT = Path(made.__file__).parents[1]
HANG = 10  # seconds of CPU time, for one small file
FILES_A_STORE = 100

Reader = Callable[[Path, ResultStore], bool]  # whether the file was taken


class HangError(BaseException):
    pass


def fuzz(folder: Path, findings: Findings, rounds: int, seed: int) -> None:
    from perfboard.compiler.errors import GraphError
    from perfboard.compiler.graph.parser import parse, read_graph

    def as_graph(path: Path, store: ResultStore) -> bool:
        with contextlib.suppress(GraphError):
            return read_graph(path) is not None
        return False

    def as_import(path: Path, store: ResultStore) -> bool:
        ((_, (report,)),) = ImportBatch(store, config, ImportFlags()).add([path])
        return not report.error

    config, sample = load_config(folder), ROOT / "tests" / "formats" / "run-v1.json"
    texts = {"run.json": sample.read_text(encoding="utf-8")}
    texts["line.json"] = json.dumps(json.loads(texts["run.json"]))
    exports = {name: _written(write, sample) for name, write in (("out.csv", write_csv), ("out.json", write_json))}
    graphs = {path.name: path.read_text() for path in Path(__file__).with_name("graphs").glob("*.graph")}
    for name, text in graphs.items():
        parse(text, name)  # damage shows little in a file that was wrong already
    targets = (
        ("run files", _as_run, texts),
        ("importers", as_import, FILES | texts | exports),
        ("graphs", as_graph, graphs),
    )
    for name, reader, seeds in targets:
        tally = _fuzzed(folder, findings, name, reader, dict(sorted(seeds.items())), rounds, random.Random(seed))
        findings.say(f"{name}: {rounds:,} files; " + ", ".join(f"{count:,} {what}" for what, count in tally.items()))
        findings.require(tally["taken"] and tally["refused"], f"{name}: the damage is too light or too heavy")


def _fuzzed(
    folder: Path, findings: Findings, about: str, reader: Reader, seeds: Mapping[str, str], rounds: int, chance
) -> Counter[str]:
    tally, places = Counter(taken=0, refused=0, failed=0), set()

    @contextlib.contextmanager
    def watched(path: Path) -> Iterator[None]:
        signal.signal(signal.SIGPROF, _hang)
        signal.setitimer(signal.ITIMER_PROF, HANG)
        try:
            yield
        except (Exception, HangError) as error:
            tally["failed"] += 1
            if (place := traceback.extract_tb(error.__traceback__)[-1][:2]) not in places:
                places.add(place)
                kept = shutil.copy(path, folder / f"failed-{len(findings.faults)}-{path.name}")
                findings.require(False, f"{about}: {kept}\n{''.join(traceback.format_exception(error, limit=-4))}")
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    ResultStore(str(folder / "empty.db")).close()
    for first in range(0, rounds, FILES_A_STORE):
        with ResultStore(str(shutil.copy(folder / "empty.db", folder / "db"))) as store:
            for _ in range(min(FILES_A_STORE, rounds - first)):
                name, text = chance.choice(list(seeds.items()))
                (path := folder / Path(name).name).write_bytes(_spoiled(text, chance))
                with watched(path):
                    tally["taken" if reader(path, store) else "refused"] += 1
            with watched(folder / "db"):  # what was taken must not break what comes after
                for project in store.projects():
                    update_alerts(Project(store, project))
                write_csv(store.each_run(), io.StringIO())
    return tally


def _spoiled(text: str, chance: random.Random) -> bytes:
    text = re.sub(r'(?<="id": ")[\w.-]+', f"{chance.getrandbits(64):x}", text, count=1)  # or it is stored already
    if (luck := chance.random()) < 0.55:
        return nudged(nudged(text, chance) if luck < 0.2 else text, chance).encode()
    if luck < 0.9:
        return damaged(text, chance).encode()
    return damaged_bytes(
        chance.choice([text.encode(), text.encode("utf-16"), gzip.compress(text.encode(), mtime=0)]), chance
    )


def _as_run(path: Path, store: ResultStore) -> bool:
    with contextlib.suppress(RunFileError, IdTakenError):
        store.add(read_run(path))
        return True
    return False


def _written(write, sample: Path) -> str:
    write([read_run(sample)], text := io.StringIO())
    return text.getvalue()


def _hang(*signalled: object) -> None:
    raise HangError(f"it takes more than {HANG} s")
