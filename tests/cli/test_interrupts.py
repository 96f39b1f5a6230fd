"""Ctrl-C gives status 130 and no traceback, wherever it strikes, and leaves nothing half written."""

import itertools
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from perfboard._cli import app
from perfboard._store import Store
from perfboard.results._runfile import write_run
from tests import made

RUNS = [made.run(number, made.result(made.exact(1), made.timed(1), artifacts={"a": "b"})) for number in range(2)]


@pytest.mark.parametrize(
    ("command", "stride"),
    [("db copy source.db URL --replace", 7), ("import runs --db URL", 8), ("db backup --replace b.db --db URL", 13)],
)
def test_an_interrupt_inside_the_driver(postgres, tmp_path, monkeypatch, command, stride):
    """Each try is interrupted at a later exchange with the server, once the driver has sent its command."""
    import psycopg

    monkeypatch.chdir(tmp_path)
    url, wait = postgres.new_database(), psycopg.Connection.wait
    with Store("source.db") as source, Store(url):
        for run in RUNS:
            source.add(run)
            write_run(run, tmp_path / "runs" / f"{run.id}.json")

    def interrupted_wait(connection, steps, *arguments, **options):
        if next(exchanges) == chosen:
            next(steps, None)
            raise KeyboardInterrupt
        return wait(connection, steps, *arguments, **options)

    for chosen in itertools.count(0, stride):
        exchanges = itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(psycopg.Connection, "wait", interrupted_wait)
            outcome = CliRunner().invoke(app, command.replace("URL", url).split(), catch_exceptions=False)
        if next(exchanges) <= chosen:
            break
        assert (outcome.exit_code, "error" in outcome.stderr, "warning" in outcome.stderr) == (130, False, False), (
            chosen
        )
        with Store(url) as store:
            assert len(store.run_ids()) in (0, len(RUNS))
    assert (outcome.exit_code, chosen > 2 * stride) == (0, True)


@pytest.mark.parametrize(
    "body",
    [
        "try: ctrl_c()\n    finally: raise OSError('cleaning up failed')",
        "try: ctrl_c()\n    except KeyboardInterrupt: logging.getLogger('pool').exception('not reset'); raise",
        "with contextlib.suppress(KeyboardInterrupt): ctrl_c()\n    raise ImportError('as an extension module does')",
        "type('Finalized', (), {'__del__': lambda self: ctrl_c()})()\n    while True: time.sleep(0.01)",
    ],
    ids=["replaced", "logged", "lost", "in a finalizer"],
)
def test_an_interrupt_that_a_library_mishandles(body):
    program = f"""
import contextlib, logging, signal, time
from perfboard._cli import app, main

def ctrl_c():
    signal.raise_signal(signal.SIGINT)

@app.command()
def work():
    {body}

signal.signal({signal.SIGINT:d}, signal.default_int_handler)  # a background job's tests start with it ignored
main()
"""
    done = subprocess.run([sys.executable, "-c", program, "work"], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (130, "")
