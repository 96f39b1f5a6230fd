"""Plants slow-downs in real libraries, each among ten harmless edits, and counts how often blame names the right one.

Every case is profiled by perfboard's own profiler, in one new process for each side. The exit status is 1 if the first
reason names the planted function in under 95% of the cases, or a wrong one with confidence in over 2%.
"""

import argparse
import dataclasses
import importlib.metadata
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement

from benchmarks.planted.edits import KNOB, SLOWDOWNS, Tree, double_call, edit_harmlessly, plant
from perfboard.analysis.why.artifacts import compare_artifacts
from perfboard.analysis.why.matching import MatchedFunction, match_profiles
from perfboard.results.blame import Blame
from perfboard.results.profile import Cost, FrameOrigin, Profile, ProfiledFunction, read_profile
from perfboard.runner.changed_code import changed_code

WORKLOADS = Path(__file__).parent / "planted" / "workloads"
LIBRARIES = ["graphql-core==3.2.6", "markdown-it-py==3.0.0", "sqlparse==0.5.3", "tomlkit==0.13.2"]
HARMLESS_EDITS = 10
HOT_FUNCTIONS = 25  # by their own time, and as many by their total time; the harmless edits go to these
LEAST, MOST = 0.1, 0.3  # slow-down
LEAST_NAMED, MOST_WRONG = 0.95, 0.02
ATTEMPTS = 15  # to find a place where a kind of slow-down can be calibrated
NOTHING = "harmless edits only"


@dataclasses.dataclass(frozen=True)
class Outcome:
    library: str
    kind: str
    planted: tuple[str, str]  # the file and the function
    slowdown: float
    blame: Blame

    @property
    def is_named(self) -> bool:
        return [(culprit.file, culprit.function) for culprit in self.blame.culprits[:1]] == [self.planted]

    @property
    def is_wrong(self) -> bool:
        return self.blame.is_confident and not self.is_named


class Library:
    """Installs a library into a folder, and makes and measures edited copies of it."""

    def __init__(self, argument: str, folder: Path) -> None:
        requirement, _, workload = argument.partition(":")
        self.name = Requirement(requirement).name
        self._workload = Path(workload or WORKLOADS / f"{self.name.lower()}.py").resolve()
        if not self._workload.is_file():
            sys.exit(f"{self._workload} does not exist: give a workload for {self.name}, as in {requirement}:FILE.py")
        self._folder = folder / self.name
        self._installed, self._original = self._folder / "site-packages", self._folder / "original"
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", "--target"]
        subprocess.run([*pip, self._installed, requirement], check=True)
        (own,) = importlib.metadata.distributions(name=self.name, path=[str(self._installed)])
        self._original.mkdir()
        for top in {file.parts[0] for file in own.files if file.suffix == ".py"} - {".."}:
            shutil.move(self._installed / top, self._original)  # so that it is the project, and not a package

        self._survey = self._profile(self._original)
        tree = Tree(self._original)
        ran = [f for f in match_profiles(self._survey, self._survey).functions if f.after.calls]
        self._functions = [f for f in ran if f.latest.origin is FrameOrigin.PROJECT and tree.function(f.latest)]
        if len(self._functions) <= HARMLESS_EDITS:
            sys.exit(f"{self._workload} runs only {len(self._functions)} Python functions of {self.name}")

    def run_case(self, kind: str, seed: str, keep: Path | None) -> Outcome | None:
        """Plants one slow-down and blames it. Returns None if this kind has no place in the library."""
        chance = random.Random(seed)
        base, head = Tree(self._original), Tree(self._original)
        host, callee, slowdown = None, None, 0.0
        if kind != NOTHING:
            if not (placed := self._place(kind, chance, base, head)):
                return None
            host, callee, slowdown = placed
        own, total = (sorted(self._functions, key=key)[-HOT_FUNCTIONS:] for key in (_own_time, _total_time))
        hot = [f.latest for f in self._functions if (f in own or f in total) and f.latest not in (host, callee)]
        # A doubled call is hardest to see through if the function that it calls was edited too.
        edited = [f.latest for f in self._functions if f.latest == callee != host]
        for function in edited + chance.sample(hot, min(HARMLESS_EDITS - len(edited), len(hot))):
            base.function(function)
            edit_harmlessly(head.function(function), chance)

        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            tops = self._copy(base, Path(folder, "base")), self._copy(head, Path(folder, "head"))
            sides = zip(tops, changed_code(*tops, head.modules), strict=True)
            artifacts = [
                dataclasses.replace(self._profile(top), changed_code=code).to_artifacts() for top, code in sides
            ]
        planted = (host.file, SLOWDOWNS[kind].culprit or host.name) if host else ("", "")
        if keep:
            case = {"kind": kind, "planted": planted, "slowdown": slowdown, "artifacts": artifacts}
            (keep / f"{seed}.json").write_text(json.dumps(case))
        return Outcome(self.name, kind, planted, slowdown, compare_artifacts(*artifacts).blames[0])

    def _place(
        self, kind: str, chance: random.Random, base: Tree, head: Tree
    ) -> tuple[ProfiledFunction, ProfiledFunction | None, float] | None:
        """Calibrates a slow-down and plants it. Returns its host, the callee of a doubled call, and its size."""
        places = list(self._call_sites() if kind == "a doubled call" else self._hosts(kind))
        for host, line, callee in chance.sample(places, min(ATTEMPTS, len(places))):
            target, place, trial = chance.uniform(LEAST + 0.02, MOST - 0.02), chance.random(), Tree(self._original)
            amount = 0
            if callee is None:
                plant(trial, host.latest, kind, KNOB, True, place)
                unit = 1e-6 if kind == "asleep" else 5e-7 if kind == "another library" else 4e-8
                amount = max(round(target * self._survey.total / host.after.calls / unit), 1)
            elif not double_call(trial, host.latest, line, has_knob=True):
                continue
            with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                try:
                    found = self._measure(self._copy(trial, Path(folder, "trial")), "calibrate", target, amount)
                except subprocess.SubprocessError:  # a repeated call may fail, never end, or change the result
                    continue
            if LEAST <= found["slowdown"] <= MOST:
                base.function(host.latest)
                if callee:
                    double_call(head, host.latest, line, has_knob=False)
                else:
                    plant(base, host.latest, kind, found["amount"], False, place)
                    plant(head, host.latest, kind, found["amount"], True, place)
                return host.latest, callee, found["slowdown"]
        return None

    def _hosts(self, kind: str) -> Iterator[tuple[MatchedFunction, int, None]]:
        """Yields the functions that are called seldom enough for the smallest amount of a slow-down to fit."""
        most_calls = LEAST * self._survey.total / SLOWDOWNS[kind].least_seconds
        return ((function, 0, None) for function in self._functions if function.after.calls <= most_calls)

    def _call_sites(self) -> Iterator[tuple[MatchedFunction, int, ProfiledFunction]]:
        """Yields the lines whose calls take about as long as a slow-down should, with their function and callee."""
        costs: dict[tuple[int, int, int], float] = {}
        for stack in self._survey.stacks:
            for site in set(zip(stack.functions, stack.lines, stack.functions[1:], strict=False)):
                costs[site] = costs.get(site, 0) + stack.cost / self._survey.total
        by_place = {(f.latest.file, f.latest.name): f for f in self._functions}
        for (caller, line, callee), share in sorted(costs.items()):
            function = self._survey.functions[caller]
            if 0.8 * LEAST < share < 1.2 * MOST and (host := by_place.get((function.file, function.name))):
                yield host, line, self._survey.functions[callee]

    def _copy(self, tree: Tree, top: Path) -> Path:
        shutil.copytree(self._original, top, copy_function=os.link)
        tree.write(top)
        return top

    def _profile(self, top: Path) -> Profile:
        return read_profile(self._measure(top, "profile"), Cost.TIME)

    def _measure(self, top: Path, *arguments: object) -> dict:
        paths = os.pathsep.join(map(str, (self._installed, Path(__file__).parent.parent)))
        environment = os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-m", "benchmarks.planted.measure", self._workload, *map(str, arguments)]
        seconds = 20 + 500 * self._survey.total if arguments[0] == "calibrate" else None
        done = subprocess.run(command, cwd=top, env=environment, capture_output=True, timeout=seconds)
        if done.returncode and not seconds:
            sys.exit(f"{self._workload} failed:\n{done.stderr.decode()}")
        done.check_returncode()
        return json.loads(done.stdout)


def _own_time(function: MatchedFunction) -> float:
    return function.after.own


def _total_time(function: MatchedFunction) -> float:
    return function.after.total


def print_table(title: str, groups: dict[str, list[Outcome]]) -> None:
    print(
        f"\n| {title} | cases | named first | of those, with confidence | wrong with confidence |\n" + "|---" * 5 + "|"
    )
    for name, outcomes in groups.items():
        named = [outcome for outcome in outcomes if outcome.is_named]
        sure, wrong = sum(o.blame.is_confident for o in named), sum(o.is_wrong for o in outcomes)
        print(f"| {name} | {len(outcomes)} | {len(named)} | {sure} | {wrong} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join(sorted(path.stem for path in WORKLOADS.glob("*.py")))
    help_text = f"REQUIREMENT:FILE, where FILE defines `run()`, a call of 5 to 50 ms. These need no FILE: {known}"
    parser.add_argument("libraries", nargs="*", default=LIBRARIES, metavar="LIBRARY", help=help_text)
    parser.add_argument("--cases", type=int, default=72, help="with a slow-down (default: %(default)s)")
    parser.add_argument("--harmless", type=int, default=16, help="cases without one (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2, help="cases that run at once (default: %(default)s)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="writes each case's profiles there")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    began, kinds = time.monotonic(), list(SLOWDOWNS)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        libraries = list(pool.map(lambda argument: Library(argument, Path(folder)), options.libraries))

        def run(number: int) -> Outcome:
            library, turn = libraries[number % len(libraries)], number // len(libraries)
            first = (turn + number % len(libraries) * len(kinds) // len(libraries)) % len(kinds)
            for kind in kinds[first:] + kinds[:first] if number < options.cases else [NOTHING]:
                if outcome := library.run_case(kind, f"{library.name}-{options.seed}-{number}", options.keep):
                    found = next((culprit.function for culprit in outcome.blame.culprits), "nothing")
                    doubt = "" if outcome.blame.is_confident else ", without confidence"
                    mark = "MISS" if outcome.is_wrong or not (outcome.is_named or kind == NOTHING) else "ok"
                    planted = f" of {outcome.slowdown:.0%} in {outcome.planted[1]}" if outcome.slowdown else ""
                    print(f"{mark:4} {number:3} {library.name}, {kind}{planted}: {found}{doubt}", flush=True)
                    return outcome
            sys.exit(f"no slow-down could be calibrated in {library.name}")

        outcomes = list(pool.map(run, range(options.cases + options.harmless)))

    planted, harmless = outcomes[: options.cases], outcomes[options.cases :]
    print_table("kind", {kind: [o for o in planted if o.kind == kind] for kind in kinds})
    by_library = {library.name: [o for o in planted if o.library == library.name] for library in libraries}
    print_table("library", by_library | {"all": planted})
    print(f"\nHarmless edits alone gave a confident culprit in {sum(o.is_wrong for o in harmless)} of {len(harmless)}.")
    print(f"It took {time.monotonic() - began:.0f} s.")
    named, wrong = sum(o.is_named for o in planted), sum(o.is_wrong for o in planted)
    sys.exit(named < LEAST_NAMED * len(planted) or wrong > MOST_WRONG * len(planted))


if __name__ == "__main__":
    main()
