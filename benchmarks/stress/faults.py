"""Makes a store or a server unable to take a run. The message must be clear, and the measurements must survive."""

import contextlib
import ctypes
import os
import shutil
import socket
import sqlite3
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.stress import history
from benchmarks.stress.children import Ended, start
from benchmarks.stress.findings import Findings
from perfboard.results.runfile import read_run
from perfboard.store.database import VERSION_TABLE
from tests import made

PRIVATE_MOUNTS = "PERFBOARD_STRESS_PRIVATE_MOUNTS"  # set where mounts reach no other process
_SUITE = """import os, pathlib

def test_count(perf):
    perf.record("queries", 12, unit="count", better="lower", exact=True)
    pathlib.Path(os.environ["STRESS_SIGN"]).touch()
    os.system(os.environ["STRESS_MEANWHILE"])
"""


def faults(folder: Path, findings: Findings) -> None:
    files = history.run_files(folder / "runs", 3, 300)
    start(folder, "import", *list(files)[:2], "--db", "sound.db").wait()
    for name, (damage, words) in _DAMAGES.items():
        if damage is _fill and not os.environ.get(PRIVATE_MOUNTS):
            findings.say(f"{name}: NOT RUN, since `unshare` may not mount a small disk here")
            continue
        for moment in "import", "run", "run, meanwhile":
            with _scene(folder, damage is _fill) as (project, store):
                if moment == "run, meanwhile":  # the benchmark itself does the damage
                    command = {_fill: f"cat /dev/zero > {store}.filler 2>&-", _overwrite: f"echo text > {store}"}.get(
                        damage
                    )
                    if not command:
                        continue
                else:
                    damage(store)
                    command = "true"
                os.environ.update(STRESS_SIGN=str(project / ".measured"), STRESS_MEANWHILE=command)
                arguments = ["import", list(files)[2]] if moment == "import" else ["run", "test_it.py"]
                ended = start(project, *arguments, "--db", store, first=_bound_by_permissions).wait()
                _judge(findings, f"{name}, {moment}", ended, words, project)
                if damage is _fill:
                    Path(f"{store}.filler").unlink()
                    for fault in history.differences(str(store), {p: [r] for p, r in files.items()}, list(files)[:2]):
                        findings.require(False, f"{name}, {moment}: {fault}")
    _server_down(folder, findings, files)


def _judge(findings: Findings, about: str, ended: Ended, words: tuple[str, ...], project: Path) -> None:
    said = [line for line in ended.errors.splitlines() if line.startswith("error:")]
    findings.say(f"{about}: {' '.join(said)}".replace(f"{project.parent}/", ""))
    is_clear = len(said) == 1 and any(word in said[0] for word in words) and "Traceback" not in ended.errors
    findings.require(ended.status == 2 and is_clear, f"{about}: status {ended.status}, and {ended.errors}")
    if (project / ".measured").exists():
        kept = list((project / ".perfboard" / "runs").glob("*.json.gz"))
        values = [metric.value for path in kept for result in read_run(path).results for metric in result.metrics]
        findings.require(values == [12], f"{about}: the measurement is lost")
        findings.require(any(path.name in ended.errors for path in kept), f"{about}: the run file is not named")


@contextlib.contextmanager
def _scene(folder: Path, is_small: bool) -> Iterator[tuple[Path, Path]]:
    """Makes a project, and a sound store in a folder of its own."""
    project, disk = folder / "project", folder / "disk"
    project.mkdir(), disk.mkdir()
    made.commit_files(project, "a benchmark", test_it_py=_SUITE, pyproject_toml="[tool.perfboard]\nproject = 'p'\n")
    if is_small:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], check=True)
    try:
        yield project, shutil.copy(folder / "sound.db", disk / "results.db")
    finally:
        if is_small:
            subprocess.run(["umount", disk], check=True)
        disk.chmod(0o755)
        shutil.rmtree(disk), shutil.rmtree(project)


def _server_down(folder: Path, findings: Findings, files: dict) -> None:
    with socket.socket() as closed:  # bound and never listening, so that the port is nobody else's
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        ended = start(folder, "import", "runs", "--db", f"postgresql://team:secret@{address}/results").wait()
        _judge(
            findings, "PostgreSQL down, import", ended, ("refused", "reached", "perfboard[postgres]"), folder / "runs"
        )
        findings.require("secret" not in ended.errors, "the password is shown")
        ended = start(folder, "push", "runs", "--server", f"http://{address}", "--retries", 0).wait()
    _judge(findings, "the server down, push", ended, ("cannot be reached",), folder / "runs")
    shutil.rmtree(folder / "runs")
    with start(folder, "serve", "--db", "server.db", "--port", 0) as server:
        findings.require(start(folder, "push", "--server", server.address()).wait().is_clean, "the next push fails")
    for fault in history.differences(str(folder / "server.db"), {p: [r] for p, r in files.items()}, files):
        findings.require(False, f"after the next push: {fault}")


def _bound_by_permissions() -> None:
    """Drops root's capabilities, with which it could write to any file."""
    if os.geteuid() == 0 and ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), bytes(24)):
        raise OSError("capset failed")


def _fill(store: Path) -> None:
    with contextlib.suppress(OSError):
        Path(f"{store}.filler").write_bytes(bytes(4 << 20))


def _overwrite(store: Path) -> None:
    store.write_text("text\n" * 1000)


def _scramble(store: Path) -> None:
    """Damages a store's table of points, and leaves its schema readable."""
    with contextlib.closing(sqlite3.connect(store)) as database:
        pages = database.execute("SELECT rootpage FROM sqlite_master WHERE tbl_name = 'points'").fetchall()
        (size,) = database.execute("PRAGMA page_size").fetchone()
    with store.open("r+b") as file:
        for (page,) in pages:
            file.seek((page - 1) * size)
            file.write(b"\xff" * size)


def _make_newer(store: Path) -> None:
    with contextlib.closing(sqlite3.connect(store)) as database, database:
        database.execute(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")


_DAMAGED = "damaged", "corrupt", "malformed", "not a database"
_READ_ONLY = "read-only", "readonly", "permission"
_DAMAGES: dict[str, tuple[Callable[[Path], object], tuple[str, ...]]] = {
    "a full disk": (_fill, ("full",)),
    "a read-only file": (lambda store: store.chmod(0o444), _READ_ONLY),
    "a read-only folder": (lambda store: store.parent.chmod(0o555), _READ_ONLY),
    "a file that is no database": (_overwrite, _DAMAGED),
    "a file cut short": (lambda store: os.truncate(store, store.stat().st_size // 2), _DAMAGED),
    "a damaged table": (_scramble, _DAMAGED),
    "a newer database": (_make_newer, ("newer perfboard",)),
}
