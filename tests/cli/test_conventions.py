"""What holds for every command: its help, its flags, its mistakes, and its output in a pipe and on a terminal."""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict

import pytest
import typer

from perfboard import __version__
from perfboard.cli.main import app, main
from perfboard.results.runfile import write_run
from perfboard.runner.git.checkout import read_checkout
from perfboard.store import ResultStore
from tests import made
from tests.cli.histories import History
from tests.paths import ROOT

COLOUR = re.compile(r"\x1b\[(\d+;)*([349]\d|10\d)[;m]")
GRAPH = ROOT / "examples" / "fork.graph"


def walk(command, words=()):
    yield " ".join(words), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from walk(inner, (*words, name))


EVERYTHING = dict(walk(typer.main.get_command(app)))
COMMANDS = [name for name, command in EVERYTHING.items() if not hasattr(command, "commands")]
# Arguments with which a command prints a result in `project`. Two take too long, and two print only notices.
PRINTING = {
    "demo": "--help",
    "serve": "--help",
    "comment": "--help",
    "init": "--dry-run",
    "run": "--exact-only",
    "compare": "HEAD~1 HEAD",
    "check": "--base-run 0.json --head-run 1.json",
    "bisect": "test_queries HEAD~1 HEAD",
    "profile": "test_queries --help",
    "alerts": "1",
    "explain": shlex.quote(str(GRAPH)),
    "import": "1.json --dry-run",
    "export": "",
    "sync": "--folder history --init",
    "publish": "site",
    "push": "--server http://127.0.0.1:1",  # it has nothing to send, and so makes no request
    "plugins": "",
    "db copy": "copy.db",
    "db backup": "backup.db",
    "db check": "",
    "db prune": "",
    "token create": "",
    "token list": "",
    "token revoke": "1",
}


@pytest.fixture
def project(perfboard, tmp_path, monkeypatch):
    """Two commits, their runs with an alert, and a token."""
    history = History(tmp_path, monkeypatch)
    shas = history.add(), history.add(QUERIES=2)
    (tmp_path / ".perfboard").mkdir()
    with ResultStore(tmp_path / ".perfboard" / "results.db") as store:
        for number, sha in enumerate(shas):
            run = made.run(read_checkout(tmp_path, sha=sha).commit, made.result(made.exact(number)), project="default")
            store.add(run)
            write_run(run, tmp_path / f"{number}.json")
        store.tokens().create("default", False, "")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def status_of(line, output, errors):
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors), pytest.raises(SystemExit) as stopped:
        app(shlex.split(line), prog_name="perfboard")
    return stopped.value.code


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return open(writer, "w")


@pytest.mark.parametrize("name", EVERYTHING)
def test_the_help_is_whole_and_has_examples_that_parse(perfboard, name):
    text = perfboard(*name.split(), "--help").stdout
    assert not re.search(r"\x1b|\x08|<(str|int|path|list)|[a-z]\.\.\.$", text, re.MULTILINE)
    assert all(parameter.help for parameter in EVERYTHING[name].params)
    examples = re.findall(r"^    perfboard (.*)", text.partition("Example")[2], re.MULTILINE)
    assert examples
    for example in examples:
        assert example.startswith(name)
        (used,) = (command for command in COMMANDS if f"{example} ".startswith(f"{command} "))
        EVERYTHING[used].make_context(used, shlex.split(example.removeprefix(used)))


@pytest.mark.parametrize("name", EVERYTHING)
def test_a_wrong_flag_is_one_line_that_points_to_the_help(perfboard, name):
    outcome = perfboard(*name.split(), "--zzz", status=2)
    assert re.fullmatch(rf"error: no such option.*--zzz.* \(see `\w+ {name} ?--help`\)\n", outcome.output)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("chek", "no such command 'chek'"),
        ("db prun", "no such command 'prun'"),
        ("compare HEAD", "missing argument"),
        ("check --base", "'--base' requires an argument"),
        ("check --base main --budget nan", "--budget takes a number of seconds"),
        ("alerts 1 --set acepted", "'accepted'"),
        ("run --every 0", "'--every'"),
        ("plugins extra", "unexpected extra argument"),
        ("check --base-run no.json --head-run no.json", "no.json"),
    ],
)
def test_other_wrong_usage_is_one_line(perfboard, line, said):
    (message,) = perfboard(*line.split(), status=2).output.splitlines()
    assert message.startswith("error: ")
    assert said in message


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"comment", "explain", "plugins", "db copy"}))
def test_a_wrong_setting_is_one_line(perfboard, tmp_path, name):
    (tmp_path / "pyproject.toml").write_text("[tool.perfboard]\nsuite = 1")
    arguments = shlex.split(PRINTING[name].replace("--help", ""))
    (message,) = perfboard(*name.split(), *arguments, status=2).output.splitlines()
    assert "has no setting suite" in message


def test_a_flag_is_spelled_alike_wherever_it_is():
    forms = defaultdict(set)
    for command in EVERYTHING.values():
        for option in command.params:
            if option.param_type_name == "option":
                forms[option.opts[0]].add((*option.opts, option.metavar, option.is_flag))
    assert {flag: found for flag, found in forms.items() if len(found) > 1} == {}


def test_the_version_and_a_group_without_a_command(perfboard):
    assert perfboard("--version").stdout == f"perfboard {__version__}\n"
    assert perfboard("db").stdout == perfboard("db", "-h").stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_a_closed_pipe_ends_it_quietly_and_is_no_regression(project, tmp_path, name):
    with closed_pipe() as output, open(tmp_path / ".errors", "w") as errors:
        assert status_of(f"{name} {PRINTING[name]}", output, errors) == 141
    assert not re.search("\x1b|\r|error", (tmp_path / ".errors").read_bytes().decode())


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_there_is_no_colour_under_no_color_and_no_escape_in_a_pipe(project, monkeypatch, name, stream):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setenv("NO_COLOR", "1" if stream is Terminal else "")
    output = stream()
    assert status_of(f"{name} {PRINTING[name]}", output, output) in (0, 1)
    assert output.getvalue()
    assert not (COLOUR.search(output.getvalue()) if stream is Terminal else "\x1b" in output.getvalue())


def test_a_terminal_does_get_colour(project, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    output = Terminal()
    assert status_of("compare HEAD~1 HEAD", output, output) == 1
    assert COLOUR.search(output.getvalue())


def test_a_check_writes_its_files_though_the_pipe_is_closed(project, tmp_path):
    with closed_pipe() as output:
        assert status_of(f"check {PRINTING['check']} --json report.json", output, output) == 141
    assert (tmp_path / "report.json").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_python_adds_nothing_when_it_exits_with_a_closed_pipe_or_a_full_disk():
    command = [sys.executable, "-m", "perfboard", "--version"]
    with closed_pipe() as closed, open("/dev/full", "w") as full:
        ended = [subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True) for file in (closed, full)]
    assert [(done.returncode, done.stderr) for done in ended] == [
        (141, ""),
        (2, "error: No space left on device; mend that, and run this again\n"),
    ]


def test_a_fault_in_perfboard_is_no_regression(monkeypatch, capsys):
    monkeypatch.setattr("perfboard.cli.main.app", lambda prog_name: 1 / 0)
    monkeypatch.setattr("gc.set_threshold", lambda threshold: None)
    with pytest.raises(SystemExit, match="3"):
        main()
    assert "ZeroDivisionError" in capsys.readouterr().err
