"""Ctrl-C gives status 130 and no traceback, wherever it strikes, and leaves nothing half written."""

import contextlib
import itertools
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from perfboard.cli.main import app
from perfboard.results.runfile import write_run
from perfboard.store import ResultStore
from tests import made

RUNS = [made.run(number, made.result(made.exact(1), made.timed(1), artifacts={"a": "b"})) for number in range(2)]


@pytest.mark.parametrize("stride", [23, pytest.param(7, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "command", ["db copy source.db URL --replace", "import runs --db URL", "db backup --replace b.db --db URL"]
)
def test_an_interrupt_inside_the_driver(postgres, tmp_path, monkeypatch, command, stride):
    """Each try is interrupted at a later exchange with the server, once the driver has sent its command."""
    import psycopg

    monkeypatch.chdir(tmp_path)
    url, wait = postgres.new_database(), psycopg.Connection.wait
    with ResultStore("source.db") as source, ResultStore(url):
        for run in RUNS:
            source.add(run)
            write_run(run, tmp_path / "runs" / f"{run.id}.json")

    def interrupted_wait(connection, steps, *arguments, **options):
        if next(exchanges) == chosen:
            next(steps, None)
            abandoned.append(steps)
            raise KeyboardInterrupt
        return wait(connection, steps, *arguments, **options)

    for chosen in itertools.count(0, stride):
        exchanges, abandoned = itertools.count(), []
        with monkeypatch.context() as patch:
            patch.setattr(psycopg.Connection, "wait", interrupted_wait)
            outcome = CliRunner().invoke(app, command.replace("URL", url).split(), catch_exceptions=False)
        for steps in abandoned:  # they would fail when they are collected, in some later test
            with contextlib.suppress(psycopg.Error):
                steps.close()
        if next(exchanges) <= chosen:
            break
        assert (outcome.exit_code, "error" in outcome.stderr, "warning" in outcome.stderr) == (130, False, False), (
            chosen
        )
        with ResultStore(url) as store:
            assert len(store.run_ids()) in (0, len(RUNS))
    assert (outcome.exit_code, chosen > 2 * stride) == (0, True)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize(
    "body",
    [
        "try: stop()\n    finally: raise OSError('cleaning up failed')",
        "try: stop()\n    except KeyboardInterrupt: logging.getLogger('pool').exception('not reset'); raise",
        "with contextlib.suppress(KeyboardInterrupt): stop()\n    raise ImportError('as an extension module does')",
        "type('Finalized', (), {'__del__': lambda self: stop()})()\n    while True: time.sleep(0.01)",
    ],
    ids=["replaced", "logged", "lost", "in a finalizer"],
)
def test_an_interrupt_that_a_library_mishandles(body, name):
    program = f"""
import contextlib, logging, signal, time
from perfboard.cli.main import app, main
from perfboard.runner.processes import sigterm_as_interrupt

def stop():
    signal.raise_signal(signal.{name})

@app.command()
@sigterm_as_interrupt()
def work():
    {body}

# A background job starts with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.{"default_int_handler" if name == "SIGINT" else "SIG_IGN"})
main()
"""
    done = subprocess.run([sys.executable, "-c", program, "work"], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (130, "")
