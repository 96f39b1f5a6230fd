"""Each line of the manual's shell blocks runs in the sample project, in its page's order, and exits as it says."""

import contextlib
import gc
import os
import queue
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import typer
import waitress.server
from typer.testing import CliRunner
from waitress import wasyncore

from perfboard.cli.main import app
from tests.docs.manual import EARLIER, PAGES, shell_lines

# Lines that start so are not run. test_mentions.py checks their targets, flags and extras.
NOT_RUN = (
    "make ",  # takes minutes
    "pip install ",  # needs a package index; `make check-wheel` installs in these ways
    "dask ",  # needs other machines; tests/plugins/dask starts a cluster of its own
    "perfboard run v1.0..main --executor dask://",
)
SERVER, TOKEN = "http://perf.example.org:8050", "pfb_..."  # the pages' stand-ins for what the test has made


class Shell:
    """Runs perfboard in this process, a server in a thread, and other programs in a subprocess."""

    def __init__(self, monkeypatch, cleanup):
        self._monkeypatch = monkeypatch
        self._cleanup = cleanup
        self._made = {}

    def run(self, command):
        """The exit status and the output."""
        for stand_in, value in self._made.items():
            command = command.replace(stand_in, value)
        assert SERVER not in command, "the page must start its server first"
        match shlex.split(os.path.expandvars(command)):
            case ["export", assignment]:
                self._monkeypatch.setenv(*assignment.split("=", 1))
                return 0, ""
            case ["perfboard", "serve", *arguments]:
                return self._serve(arguments)
            case ["perfboard", *arguments]:
                outcome = CliRunner().invoke(app, arguments, catch_exceptions=False)
                if arguments[:2] == ["token", "create"]:
                    self._made[TOKEN] = outcome.stdout.strip()
                return outcome.exit_code, outcome.output
            case ["pytest", *arguments]:
                return self._spawn(sys.executable, "-m", "pytest", *arguments)
            case ["git", *arguments]:
                return self._spawn("git", "-c", "user.name=tester", "-c", "user.email=", *arguments)
            case ["curl", *arguments, url] if url.startswith(self._made[SERVER]):
                if not shutil.which("curl"):
                    pytest.skip("the rest of the page needs curl")
                return self._spawn("curl", "--noproxy", "*", *arguments, url)
        pytest.fail(f"{command} can neither be run, nor is it in NOT_RUN")

    def _spawn(self, *command):
        process = subprocess.run(command, capture_output=True, text=True)
        return process.returncode, process.stdout + process.stderr

    def _serve(self, arguments):
        """Whatever address the line gives, the server listens on a free port of loopback, until the page ends."""
        started = queue.Queue()

        def run(server):
            started.put(server)
            waitress.server.BaseWSGIServer.run(server)

        def stop(server):
            server.task_dispatcher.shutdown()
            server.trigger.pull_trigger(lambda: wasyncore.close_all(server._map))

        self._monkeypatch.setattr(waitress.server.TcpWSGIServer, "run", run)
        self._monkeypatch.setattr(gc, "unfreeze", lambda: None)  # or it would thaw what tests/conftest.py froze
        arguments = ["serve", *arguments, "--host", "127.0.0.1", "--port", "0"]
        thread = self._cleanup.enter_context(ThreadPoolExecutor(1))
        serving = thread.submit(typer.main.get_command(app).main, arguments, standalone_mode=False)
        serving.add_done_callback(lambda _: started.put(None))
        server = started.get()
        assert server, serving.result()
        self._cleanup.callback(stop, server)
        prefix = arguments[arguments.index("--prefix") + 1] if "--prefix" in arguments else ""
        self._made[SERVER] = f"http://127.0.0.1:{server.effective_port}{prefix}"
        health = requests.get(f"{self._made[SERVER]}/api/v1/health", timeout=60)
        return (0 if health.ok else health.status_code), health.text


def lines_to_run(page):
    return [line for line in shell_lines(page) if not " ".join(line.words).startswith(NOT_RUN)]


def squeezed(text):
    return re.sub(r"[ ]+", " ", text).strip()


@pytest.mark.parametrize("page", [page for page in PAGES if lines_to_run(page)])
def test_the_commands_do_what_the_page_says(page, shop, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    if page == "README.md":  # which starts from nothing
        shutil.rmtree(shop / ".perfboard")
    with contextlib.ExitStack() as cleanup:
        shell = Shell(monkeypatch, cleanup)
        for line in lines_to_run(page):
            status, output = shell.run(line.command)
            assert status == line.status, f"{line.command}\n{output}"
            for shown in [] if EARLIER else line.output.splitlines():  # text for people may change between releases
                assert squeezed(shown) in squeezed(output)


@pytest.mark.parametrize("start", NOT_RUN)
def test_each_exception_is_needed(start):
    assert any(" ".join(line.words).startswith(start) for page in PAGES for line in shell_lines(page))
