"""Profiles benchmarks on one side or on two, in pytest processes that time nothing.

boot/profiling.py is the other end. Nothing that goes wrong in a process is raised here: it becomes a profile's
`problem`, so that explaining a change can never alter the verdict on it.
"""

import dataclasses
import functools
import importlib.util
import json
import math
import os
import re
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.results import Result, Status
from perfboard.results.profile import Cost, Profile, ProfileError, read_profile
from perfboard.runner.changed_code import ChangedCode, changed_code_of_checkouts
from perfboard.runner.errors import first_line
from perfboard.runner.processes import STARTUP_TIMEOUT
from perfboard.runner.secrets import Secrets, masked
from perfboard.runner.sessions.interleaving import BenchmarkSlot, SideCommand, run_interleaved
from perfboard.runner.sides.side import Side

VARIABLE = "PERFBOARD_PROFILE_SECONDS"
DEFAULT_SECONDS = 1.0
MAX_PROBLEM = 300  # characters
# A test counts as hung once it takes HUNG_FACTOR times as long as when it was measured, plus HUNG_MARGIN seconds.
HUNG_FACTOR, HUNG_MARGIN = 30, 30.0
_FOLDERS = re.compile(r"(?<![\w.:/])(?:[A-Za-z]:|~)?(?:[/\\][^\s/\\:'\"]+)+[/\\]")  # those of an absolute path

Profiles = dict[Cost, Profile]


@dataclass(frozen=True)
class ProfileRequest:
    """Asks for the profiles of one test on each side."""

    ids: tuple[str, ...]  # its pytest id on each side, with a path in the user's checkout
    costs: tuple[Cost, ...]
    seconds: float = 0.0  # roughly how long it takes with its fixtures, or 0 if that is not known
    times: tuple[float, ...] = ()  # of its call on each side, from a better measurement than the profiler's
    are_times_paired: bool = False
    is_native: bool = True  # whether a profile of memory is taken by memray, where that is installed


def sampling_seconds() -> float:
    """Returns how long each benchmark is sampled on each side. 0 switches profiling off."""
    setting = os.environ.get(VARIABLE) or str(DEFAULT_SECONDS)
    if not re.fullmatch(r"\d{1,3}(\.\d*)?|\.\d+", setting):
        raise PerfboardError(f"{VARIABLE} takes a number of seconds below 1000, or 0 for no profiles, not {setting!r}")
    return float(setting)


def to_artifacts(profiles: Profiles) -> dict[str, str]:
    return {name: text for profile in profiles.values() for name, text in profile.to_artifacts().items()}


@dataclass(frozen=True)
class SideProfiler:
    """Profiles tests of the suites at `paths`. `arguments` go to pytest."""

    config: Config
    paths: Sequence[str]
    arguments: Sequence[str]
    seconds: float = field(default_factory=sampling_seconds)

    def profile(self, sides: Sequence[Side], requests: Sequence[ProfileRequest]) -> list[list[Profiles]]:
        """Returns each request's profiles on each side. A test that times no Python call has none.

        The sides run at once if the settings allow that. A test that fails then is tried again alone, since the two
        may have competed for a port or a file.
        """
        found: list[dict[int, Profiles]] = [{} for _ in sides]
        if self.config.concurrent and len(sides) > 1:
            pool = ThreadPoolExecutor(len(sides))
            try:
                attempt = functools.partial(self._session, requests=dict(enumerate(requests)), keeps_failures=False)
                found = list(pool.map(attempt, sides, range(len(sides))))
            finally:
                pool.shutdown(wait=False)  # an interrupt must not wait for them
        for which, (side, done) in enumerate(zip(sides, found, strict=True)):
            while waiting := {number: request for number, request in enumerate(requests) if number not in done}:
                done |= self._session(side, which, waiting) or _failed(waiting, "pytest did not start in time")
        changed = changed_code_of_checkouts(sides[0].root, sides[1].root) if len(sides) == 2 else [None]
        return [
            [_finished(done[number], request, which, changed[which]) for which, done in enumerate(found)]
            for number, request in enumerate(requests)
        ]

    def _session(
        self, side: Side, which: int, requests: Mapping[int, ProfileRequest], keeps_failures: bool = True
    ) -> dict[int, Profiles]:
        """Runs one process, and returns the profiles of the tests that it reached, by the keys of `requests`."""
        slots = [BenchmarkSlot(0, self._limit(request)) for request in requests.values()]
        found = {}
        try:
            with tempfile.TemporaryDirectory(prefix="perfboard-") as folder:
                command = self._command(side, which, requests.values(), folder)
                deadline = time.monotonic() + sum(slot.limit for slot in slots) + 10 * STARTUP_TIMEOUT
                (results,) = run_interleaved([command], slots, 0, deadline)
                for slot, (number, request) in enumerate(requests.items()):
                    profiles = _read(Path(folder), slot, request.costs, results.get(slot, []))
                    is_hung = slots[slot].seconds >= slots[slot].limit  # another attempt would take as long
                    has_failed = any(not profile.stacks for profile in profiles.values())
                    if (profiles or slot in results) and (keeps_failures or is_hung or not has_failed):
                        found[number] = profiles
        except (OSError, PerfboardError) as error:
            return _failed(requests, str(error))
        return found

    def _command(self, side: Side, which: int, requests: Iterable[ProfileRequest], folder: str) -> SideCommand:
        ids, costs, native = zip(*((r.ids[which], r.costs, r.is_native) for r in requests), strict=True)
        plan = {
            "folder": folder,
            "costs": costs,
            "native": native,
            "seconds": self.seconds,
            "packages": _runner_packages(),
        }
        side = side.with_variables(PERFBOARD_PROFILING=json.dumps(plan), PERFBOARD_COLLECTORS="")
        arguments = [*self.arguments, "-p", "perfboard_boot.profiling"]
        return SideCommand.for_tests(self.config, side, ids, self.paths, arguments)

    def _limit(self, request: ProfileRequest) -> float:
        """Returns the seconds after which a test counts as hung. Profiling makes a long call a few times, slowly."""
        known = HUNG_FACTOR * request.seconds + HUNG_MARGIN if request.seconds else math.inf
        return min(known, self.config.timeout or 3600) + 3 * self.seconds


@functools.cache
def _runner_packages() -> dict[str, str]:
    """Returns the folders from which this process would import perfboard and pyinstrument."""
    specs = {name: importlib.util.find_spec(name) for name in ("perfboard", "pyinstrument")}
    return {name: str(Path(spec.origin).parents[1]) if spec and spec.origin else "" for name, spec in specs.items()}


def _read(folder: Path, slot: int, costs: Iterable[Cost], results: Sequence[Result]) -> Profiles:
    """Returns the profiles that a test has left. Where it failed before it left one, an empty one says why."""
    failure = next((result.reason for result in results if result.status is Status.FAILED), "")
    profiles = {}
    for cost in costs:
        if (file := folder / f"{slot}.{cost}").exists():
            try:
                profile = read_profile({cost.artifact: file.read_text()}, cost)
            except ProfileError as error:
                profile = Profile.empty(cost, failure or str(error))
        else:
            profile = Profile.empty(cost, failure) if failure else None
        if profile:
            profiles[cost] = dataclasses.replace(profile, problem=_storable(profile.problem))
    return profiles


def _failed(requests: Mapping[int, ProfileRequest], why: str) -> dict[int, Profiles]:
    return {number: failed_profiles(request, why) for number, request in requests.items()}


def failed_profiles(request: ProfileRequest, why: str) -> Profiles:
    return {cost: Profile.empty(cost, _storable(why)) for cost in request.costs}


def _storable(problem: str) -> str:
    """Returns a message as one short line, without secrets and without this machine's folders."""
    return problem and _FOLDERS.sub("", first_line(masked(problem)))[:MAX_PROBLEM]


def _finished(profiles: Profiles, request: ProfileRequest, which: int, changed: ChangedCode) -> Profiles:
    """Adds to one side's profiles what only the runner knows, and masks the secrets in them."""
    finished = {}
    for cost, profile in profiles.items():
        if cost is Cost.TIME and request.times:
            profile = profile.scaled_to(request.times[which])
            profile = dataclasses.replace(profile, is_total_paired=request.are_times_paired)
        text = dataclasses.replace(profile, changed_code=changed).to_artifacts()[cost.artifact]
        try:
            safe = read_profile({cost.artifact: Secrets.in_environment().mask_artifact(cost.artifact, text)}, cost)
        except ProfileError as error:
            safe = Profile.empty(cost, str(error))
        assert safe is not None
        finished[cost] = safe
    return finished
