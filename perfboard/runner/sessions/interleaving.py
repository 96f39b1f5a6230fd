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
class TestSlot:
    """One benchmark, of which each job has an id."""

    leader: int  # the job that goes first
    limit: float  # the seconds after which it counts as hung; 0 for no limit
    seconds: float = 0.0  # that it has taken


def run_interleaved(
    jobs: Sequence[SideCommand], places: Sequence[TestSlot], seed: int, deadline: float
) -> list[dict[int, list[Result]]]:
    """Each job's results, by the place of their id.

    A place that was not reached, by the deadline or before a crash, is left out.
    """
    with contextlib.ExitStack() as stack:
        began = time.monotonic()
        players = [stack.enter_context(_start(job, seed)) for job in jobs]
        stack.enter_context(_timer(max(deadline - began, 0) + GRACE, _cut_off, players))
        for player in players:
            player.listen()
        allowance = min(max((time.monotonic() - began) / len(places) / 2, LEAST_TIME), MOST_TIME)
        core = -1
        while (at := min(player.at for player in players)) < len(places) and time.monotonic() < deadline:
            place, began = places[at], time.monotonic()
            with _timer(place.limit or threading.TIMEOUT_MAX, _end_the_hung, players, place.limit):
                core = _alternate(players[place.leader :] + players[: place.leader], at, allowance, core)
            place.seconds += time.monotonic() - began
            if not all(player.is_alive for player in players):
                break
        for player in players:
            player.tell("quit", -1)
        for player in players:
            player.process.wait()
        return [player.results for player in players]


@contextlib.contextmanager
def _timer(seconds: float, action: Callable[..., None], *arguments: object) -> Iterator[None]:
    timer = threading.Timer(seconds, action, arguments)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _cut_off(players: Sequence["_SideProcess"]) -> None:
    for player in players:
        player.cut_off()


def _end_the_hung(players: Sequence["_SideProcess"], limit: float) -> None:
    for player in players:
        if player.is_running:
            player.cut_off(f"timed out after {limit:.0f} s")


def _alternate(players: Sequence["_SideProcess"], at: int, allowance: float, core: int) -> int:
    """Through one benchmark. The first round sets it up. Returns the core that it ended on."""
    turns, spent = -1, 0.0
    while here := [player for player in players if player.at == at]:
        is_enough = spent >= MOST_TIME or (turns >= LEAST_TURNS and spent >= allowance)
        began = time.monotonic()
        for player in here:
            player.tell("enough" if is_enough else "more", core)
            player.listen()
            core = player.core
        turns += 1
        if turns:
            spent += time.monotonic() - began
    return core


class _SideProcess:
    """One side's process. `at` is the place of the benchmark in which it waits, and `core` the one that it ran on."""

    def __init__(self, process: "subprocess.Popen[bytes]", places: int, log: Path) -> None:
        self.process, self._places, self._log = process, places, log
        self.results = defaultdict[int, list[Result]](list)
        self.at = self.core = -1
        self.is_alive, self.is_running, self._is_cut_off = True, True, False
        self._fault = ""  # why it was cut off, if it is to blame

    def tell(self, command: str, core: int) -> None:
        assert self.process.stdin
        self.is_running = True
        with contextlib.suppress(OSError):  # `listen` finds out
            os.write(self.process.stdin.fileno(), f"{command} {core}\n".encode())
        self._signal("SIGCONT")

    def listen(self) -> None:
        """Until it waits. Then it is stopped, or its idle threads would spin beside the other side."""
        for line in self.process.stdout or ():
            if line.startswith(b"perfboard {"):
                message: dict[str, Any] = json.loads(line.partition(b" ")[2])
                if "results" in message:
                    self.results[self.at] += map(parse_and_mask_result, message["results"])
                    continue
                if passed := [place for place in range(max(self.at, 0), message["at"]) if place not in self.results]:
                    self._fail(passed, "pytest did not find it again")
                self.at, self.core, self.is_running = message["at"], message["core"], False
                self._signal("SIGSTOP")
                return
        if (self._fault or not self._is_cut_off) and self.at < self._places:
            reason = self._fault or f"pytest {describe_exit(self.process.wait())}"
            if self.at >= 0:
                self._fail([self.at], reason)
            else:  # it never reached a benchmark, and its log says why
                last = masked(self._log.read_text(errors="replace")).strip().rpartition("\n")[2]
                self._fail(range(self._places), f"{reason}: {last}" if last else reason)
        self.at, self.is_alive = self._places, False

    def cut_off(self, fault: str = "") -> None:
        self._is_cut_off, self._fault = True, fault
        self._signal("SIGKILL")
        self.process.kill()

    def _fail(self, places: Sequence[int], reason: str) -> None:
        self.results |= {place: [Result("?", Status.FAILED, reason)] for place in places}

    def _signal(self, name: str) -> None:
        if sys.platform != "win32" and self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.Signals[name])


@contextlib.contextmanager
def _start(job: SideCommand, seed: int) -> Iterator[_SideProcess]:
    with tempfile.TemporaryDirectory(prefix="perfboard-") as folder, Path(folder, "log").open("wb") as log:
        Path(folder, "orders").write_text(json.dumps({"ids": job.ids, "address": ADDRESS.pattern}))
        environment = job.side.seeded(seed) | {
            "PERFBOARD_TURNS": str(Path(folder, "orders")),
            "PERFBOARD_VERIFY": "0",  # that has been done
            "PERFBOARD_PADDING": "x" * random.randrange(4096),  # moves the stack, as each side's own paths do
        }
        command = [*job.side.pytest_command(), *job.arguments, *_FLAGS.split()]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        with process_group(command, cwd=job.side.root, env=environment, **streams) as process:
            assert process.stdin
            assert process.stdout
            with process.stdin, process.stdout:
                yield _SideProcess(process, len(job.ids), Path(folder, "log"))
