"""One pair of fresh pytest processes, a base and a head, of which only one runs at any moment."""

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

from perfboard.results import Result, Status
from perfboard.results.model import ADDRESS
from perfboard.runner.processes import describe_exit, process_group
from perfboard.runner.secrets import masked
from perfboard.runner.sessions.journal import parse_and_mask_result
from perfboard.runner.sides.side import Side

# Seconds of turns for one benchmark, both sides together. With few benchmarks, turns are cheap beside starting.
LEAST_TIME, MOST_TIME = 0.012, 0.1
LEAST_TURNS = 5  # unless they take MOST_TIME
GRACE = 3.0  # seconds past the deadline in which a benchmark may still end
_FLAGS = "-p perfboard_boot.turns -q --no-summary --benchmark-enable --maxfail=0 --continue-on-collection-errors"


@dataclass(frozen=True)
class SideCommand:
    """What one side runs. `ids` are pytest's, with absolute paths."""

    side: Side
    ids: Sequence[str]
    arguments: Sequence[str]


@dataclass
class BenchmarkSlot:
    """One benchmark, of which each job has an id."""

    leader: int  # the job that goes first
    limit: float  # the seconds after which it counts as hung; 0 for no limit
    seconds: float = 0.0  # that it has taken


def run_interleaved(
    commands: Sequence[SideCommand], slots: Sequence[BenchmarkSlot], seed: int, deadline: float
) -> list[dict[int, list[Result]]]:
    """Each job's results, by the place of their id.

    A place that was not reached, by the deadline or before a crash, is left out.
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
    """Through one benchmark. The first round sets it up. Returns the core that it ended on."""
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
    """One side's process. `at` is the place of the benchmark in which it waits, and `core` the one that it ran on."""

    def __init__(self, process: "subprocess.Popen[bytes]", slots: int, log: Path) -> None:
        self.popen, self._slot_count, self._log = process, slots, log
        self.results = defaultdict[int, list[Result]](list)
        self.at = self.core = -1
        self.is_alive, self.is_running, self._is_killed = True, True, False
        self._kill_reason = ""  # why it was cut off, if it is to blame

    def resume(self, command: str, core: int) -> None:
        assert self.popen.stdin
        self.is_running = True
        with contextlib.suppress(OSError):  # `listen` finds out
            os.write(self.popen.stdin.fileno(), f"{command} {core}\n".encode())
        self._signal("SIGCONT")

    def wait_for_pause(self) -> None:
        """Until it waits. Then it is stopped, or its idle threads would spin beside the other side."""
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
            "PERFBOARD_VERIFY": "0",  # that has been done
            "PERFBOARD_PADDING": "x" * random.randrange(4096),  # moves the stack, as each side's own paths do
        }
        arguments = [*command.side.pytest_command(), *command.arguments, *_FLAGS.split()]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        with process_group(arguments, cwd=command.side.root, env=environment, **streams) as process:
            assert process.stdin
            assert process.stdout
            with process.stdin, process.stdout:
                yield _SideProcess(process, len(command.ids), Path(folder, "log"))
