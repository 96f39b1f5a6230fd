"""Times benchmarks in two pytest processes, a base and a head, of which only one runs at any moment.

A machine's speed changes within hundredths of a second. So the two processes take *turns* of about a millisecond on the
same benchmark and the same core, and each is stopped by SIGSTOP while the other runs.

boot/turns.py is the other end. It gets the line `more CORE`, `enough CORE` or `quit -1` on its standard input, and
answers with lines of JSON that give its position or a benchmark's results.

A *slot* is a position in the list of benchmarks that both processes go through.
"""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfboard.config import Config
from perfboard.results import Result, Status
from perfboard.results.model import ADDRESS
from perfboard.runner.processes import describe_exit, process_group
from perfboard.runner.project.node_ids import file_of
from perfboard.runner.secrets import masked
from perfboard.runner.sessions.journal import parse_and_mask_result
from perfboard.runner.sides.side import Side

# The bounds on the seconds of turns for one benchmark, both sides together. Within them, all benchmarks together get
# half the time that the processes took to start.
LEAST_TIME, MOST_TIME = 0.012, 0.1
LEAST_TURNS = 5  # the fewest turns for each benchmark, unless MOST_TIME runs out first
GRACE = 3.0  # seconds past the deadline in which a benchmark may still end
_FLAGS = "-p perfboard_boot.turns -q --no-summary --benchmark-enable --maxfail=0 --continue-on-collection-errors"


@dataclass(frozen=True)
class SideCommand:
    """Says what one side's process runs. `ids` are pytest ids with absolute paths, one for each slot."""

    side: Side
    ids: Sequence[str]
    arguments: Sequence[str]

    @classmethod
    def for_tests(
        cls, config: Config, side: Side, ids: Sequence[str], paths: Sequence[str], arguments: Sequence[str]
    ) -> "SideCommand":
        """Activates a side, and returns its command. `ids` and the suites' `paths` are those of the user's checkout."""
        side.activate()
        on_side = [side.path_of(nodeid, config) for nodeid in ids]
        # With the paths of the first run, pytest picks the same rootdir, and so gives the tests the same ids.
        files = dict.fromkeys(map(file_of, [side.path_of(path, config) for path in paths] or on_side))
        return cls(side, on_side, [*map(side.pytest_argument, filter(os.path.exists, files)), *arguments])


@dataclass
class BenchmarkSlot:
    """Describes one position in the list of benchmarks that all the processes go through."""

    leader: int  # the index of the command that takes the first turn
    limit: float  # the seconds after which it counts as hung; 0 for no limit
    seconds: float = 0.0  # the time that it has taken so far; `run_interleaved` adds to it


def run_interleaved(
    commands: Sequence[SideCommand], slots: Sequence[BenchmarkSlot], seed: int, deadline: float
) -> list[dict[int, list[Result]]]:
    """Runs a process for each command, and returns each one's results by slot number.

    `seed` is the hash seed, and `deadline` is on the clock of `time.monotonic`. A slot that was not reached before the
    deadline or a crash is left out.
    """
    with contextlib.ExitStack() as stack:
        began = time.monotonic()
        processes = [stack.enter_context(_start(command, seed)) for command in commands]
        stack.enter_context(_timer(max(deadline - began, 0) + GRACE, _kill_all, processes))
        for process in processes:
            process.wait_for_pause()
        allowance = min(max((time.monotonic() - began) / len(slots) / 2, LEAST_TIME), MOST_TIME)
        core = -1
        while (at := min(process.at for process in processes)) < len(slots) and time.monotonic() < deadline:
            slot, began = slots[at], time.monotonic()
            with _timer(slot.limit or threading.TIMEOUT_MAX, _kill_hung, processes, slot.limit):
                core = _alternate(processes[slot.leader :] + processes[: slot.leader], at, allowance, core)
            slot.seconds += time.monotonic() - began
            if not all(process.is_alive for process in processes):
                break
        for process in processes:
            process.resume("quit", -1)
        for process in processes:
            process.popen.wait()
        return [process.results for process in processes]


@contextlib.contextmanager
def _timer(seconds: float, action: Callable[..., None], *arguments: object) -> Iterator[None]:
    timer = threading.Timer(seconds, action, arguments)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _kill_all(processes: Sequence["_SideProcess"]) -> None:
    for process in processes:
        process.kill()


def _kill_hung(processes: Sequence["_SideProcess"], limit: float) -> None:
    for process in processes:
        if process.is_running:
            process.kill(f"timed out after {limit:.0f} s")


def _alternate(processes: Sequence["_SideProcess"], at: int, allowance: float, core: int) -> int:
    """Gives the processes turns until all have left slot `at`, and returns the core on which the last turn ran.

    The first round of turns sets the benchmark up, and does not count towards the `allowance` of seconds.
    """
    turns, spent = -1, 0.0
    while here := [process for process in processes if process.at == at]:
        is_enough = spent >= MOST_TIME or (turns >= LEAST_TURNS and spent >= allowance)
        began = time.monotonic()
        for process in here:
            process.resume("enough" if is_enough else "more", core)
            process.wait_for_pause()
            core = process.core
        turns += 1
        if turns:
            spent += time.monotonic() - began
    return core


class _SideProcess:
    """Controls one side's process.

    `at` is the slot in which it is paused, and `core` is the one on which it last ran.
    """

    def __init__(self, process: "subprocess.Popen[bytes]", slots: int, log: Path) -> None:
        self.popen, self._slot_count, self._log = process, slots, log
        self.results = defaultdict[int, list[Result]](list)
        self.at = self.core = -1
        self.is_alive, self.is_running, self._is_killed = True, True, False
        self._kill_reason = ""  # empty if it was killed for the deadline, which is not the benchmark's fault

    def resume(self, command: str, core: int) -> None:
        assert self.popen.stdin
        self.is_running = True
        with contextlib.suppress(OSError):  # the process has died, which `wait_for_pause` will notice
            os.write(self.popen.stdin.fileno(), f"{command} {core}\n".encode())
        self._signal("SIGCONT")

    def wait_for_pause(self) -> None:
        """Reads the process's messages until it pauses or dies.

        A paused process is stopped, or its idle threads would spin while the other side is timed.
        """
        for line in self.popen.stdout or ():
            if line.startswith(b"perfboard {"):
                message: dict[str, Any] = json.loads(line.partition(b" ")[2])
                if "results" in message:
                    self.results[self.at] += map(parse_and_mask_result, message["results"])
                    continue
                if passed := [slot for slot in range(max(self.at, 0), message["at"]) if slot not in self.results]:
                    self._fail(passed, "pytest did not find it again")
                self.at, self.core, self.is_running = message["at"], message["core"], False
                self._signal("SIGSTOP")
                return
        if (self._kill_reason or not self._is_killed) and self.at < self._slot_count:
            reason = self._kill_reason or f"pytest {describe_exit(self.popen.wait())}"
            if self.at >= 0:
                self._fail([self.at], reason)
            else:  # it never reached a benchmark, and its log says why
                last = masked(self._log.read_text(errors="replace")).strip().rpartition("\n")[2]
                self._fail(range(self._slot_count), f"{reason}: {last}" if last else reason)
        self.at, self.is_alive = self._slot_count, False

    def kill(self, reason: str = "") -> None:
        self._is_killed, self._kill_reason = True, reason
        self._signal("SIGKILL")
        self.popen.kill()

    def _fail(self, slots: Sequence[int], reason: str) -> None:
        self.results |= {slot: [Result("?", Status.FAILED, reason)] for slot in slots}

    def _signal(self, name: str) -> None:
        if sys.platform != "win32" and self.popen.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.popen.pid, signal.Signals[name])


@contextlib.contextmanager
def _start(command: SideCommand, seed: int) -> Iterator[_SideProcess]:
    with tempfile.TemporaryDirectory(prefix="perfboard-") as folder, Path(folder, "log").open("wb") as log:
        Path(folder, "plan").write_text(json.dumps({"ids": command.ids, "address": ADDRESS.pattern}))
        environment = command.side.seeded_environment(seed) | {
            "PERFBOARD_TURNS": str(Path(folder, "plan")),
            "PERFBOARD_VERIFY": "0",  # compiled programs were verified in an earlier session
            # The environment's size moves the stack. Random padding keeps one side's longer paths from biasing it.
            "PERFBOARD_PADDING": "x" * random.randrange(4096),
        }
        arguments = [*command.side.pytest_command(), *command.arguments, *_FLAGS.split()]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        with process_group(arguments, cwd=command.side.root, env=environment, **streams) as process:
            assert process.stdin
            assert process.stdout
            with process.stdin, process.stdout:
                yield _SideProcess(process, len(command.ids), Path(folder, "log"))
