"""Turns a profiler's raw frames into a `Profile` that holds sources, no path of this machine, and a bounded size."""

import dataclasses
import functools
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from perfboard.results.profile import CallCount, Cost, FrameOrigin, Profile, ProfiledFunction, SourceText, Stack
from perfboard.results.source_code import CodeBlock, SourceFile
from perfboard.results.source_files import GENERATED, FileOrigin, origin_of, project_top

MAX_FRAMES = 60_000  # in all stacks together
MAX_FUNCTIONS = 1500
MAX_CALL_COUNTS = 5000
MAX_SOURCE = 600_000  # characters in all sources and definitions together
MAX_TEXT = 30_000  # characters in one of them
_Frames = tuple[tuple[int, int], ...]  # a stack as the positions of its functions, each with its line
_COMPREHENSIONS = "<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"


class RawFrame(NamedTuple):
    """Describes a frame as a profiler gives it."""

    file: str  # as its code object names it; empty for code that is not Python
    name: str  # qualified or not; if it is empty, the function around `line` is taken
    line: int = 0  # the one that it was at, or any other line of its function
    origin: FrameOrigin = FrameOrigin.NATIVE  # only for a frame without a file


class ProfileBuilder:
    """Collects stacks and call counts, and builds a profile of them. `top` is the top of the project's repository.

    A comprehension counts as a part of the function around it, as it does from Python 3.12 on.
    """

    def __init__(self, top: Path | None = None) -> None:
        self._origin = functools.cache(functools.partial(origin_of, top=(top or project_top()).resolve()))
        self._files: dict[str, SourceFile | None] = {}
        self._functions: list[ProfiledFunction] = []
        self._positions: dict[tuple[str, str], int] = {}  # by file and name
        self._made_up: dict[str, int] = {}  # positions, by the file name of their frames
        self._of_frame: dict[RawFrame, int] = {}
        self._blocks: dict[int, tuple[SourceFile, CodeBlock]] = {}
        self._versions: dict[str, str] = {}
        self._stacks = defaultdict[_Frames, float](float)
        self._calls = Counter[tuple[int | None, int]]()

    def add_function(self, file: str, function: ProfiledFunction) -> None:
        """Makes every frame with this made-up file name stand for `function`, as that of a dispatch does."""
        self._made_up[file] = len(self._functions)
        self._functions.append(function)

    def add_stack(self, frames: Iterable[RawFrame], cost: float) -> None:
        """Adds to the cost of a stack, whose outermost frame comes first."""
        stack: list[tuple[int, int]] = []
        for frame in frames:
            position = self._position(frame)
            if stack and stack[-1][0] == position and frame.name.endswith(_COMPREHENSIONS):
                stack.pop()
            stack.append((position, frame.line))
        self._stacks[tuple(stack)] += cost

    def add_calls(self, caller: RawFrame | None, callee: RawFrame, calls: int) -> None:
        if not callee.name.endswith(_COMPREHENSIONS):
            self._calls[self._position(caller) if caller else None, self._position(callee)] += calls

    def build(self, cost: Cost, total: float | None = None, samples: int = 0, problem: str = "") -> Profile:
        """Returns the profile. If `total` is given, the stacks' costs are scaled so that they add up to it."""
        kept = self._most_telling_functions()
        functions = self._with_sources(kept)
        new = {old: position for position, old in enumerate(kept)}
        stacks = [
            Stack(tuple(new[position] for position, _ in stack), value, tuple(line for _, line in stack))
            for stack, value in _pruned(self._stacks, set(kept)).items()
        ]
        calls = [
            CallCount(None if caller is None else new[caller], new[callee], count)
            for (caller, callee), count in self._calls.most_common()
            if callee in new and (caller is None or caller in new)
        ]
        calls.sort(key=lambda count: functions[count.caller or 0].origin is not FrameOrigin.PROJECT)
        packages = {f.package: self._versions[f.package] for f in functions if self._versions.get(f.package)}
        measured, counts = sum(stack.cost for stack in stacks), tuple(calls[:MAX_CALL_COUNTS])
        profile = Profile(cost, measured, tuple(functions), tuple(stacks), counts, samples, packages, problem)
        return profile if total is None else profile.scaled_to(total)

    def _position(self, frame: RawFrame) -> int:
        if frame not in self._of_frame:
            self._of_frame[frame] = self._identify(frame)
        return self._of_frame[frame]

    def _identify(self, frame: RawFrame) -> int:
        if frame.file in self._made_up:
            return self._made_up[frame.file]
        if not frame.file:
            return self._add(FileOrigin("", frame.origin), frame.name, 0)
        name = re.sub(r"(\.(<locals>\.)?<(listcomp|setcomp|dictcomp|genexpr)>)+$", "", frame.name)
        name = "" if name in _COMPREHENSIONS else name
        origin, file = self._origin(frame.file), self._file(frame.file)
        if file and (block := file.block_at(frame.line, name.rpartition(".")[2])):
            return self._add_block(file, block)
        if origin.name == GENERATED:  # such as a dataclass's `__create_fn__.<locals>.__init__`
            name = name.rpartition("<locals>.")[2]
        return self._add(origin, name or "<unknown>", 0)

    def _add_block(self, file: SourceFile, block: CodeBlock) -> int:
        position = self._add(self._origin(str(file.path)), block.name, block.line)
        self._blocks[position] = file, block
        return position

    def _add(self, file: FileOrigin, name: str, line: int) -> int:
        if (file.name, name) not in self._positions:
            self._positions[file.name, name] = len(self._functions)
            self._functions.append(ProfiledFunction(name, file.name, line, file.origin, file.package))
            self._versions[file.package] = file.version
        return self._positions[file.name, name]

    def _file(self, path: str) -> SourceFile | None:
        if path not in self._files:
            origin = self._origin(path)
            try:
                self._files[path] = SourceFile(origin.path, origin.name, self._sibling) if origin.path else None
            except (OSError, SyntaxError, ValueError, RecursionError):  # such as a template, or Cython's source
                self._files[path] = None
        return self._files[path]

    def _sibling(self, path: str) -> SourceFile | None:
        """Returns a file into which a name is followed: one of the project's, or one whose code ran."""
        return self._file(path) if self._origin(path).origin is FrameOrigin.PROJECT else self._files.get(path)

    def _most_telling_functions(self) -> list[int]:
        """Returns the positions of the functions to keep: the project's, and then the others, each by cost and calls.

        The project's functions that were named but did not run are among them. A cache may have answered for one, and
        without its source it would look new on the side where it does run.
        """
        costs, calls = defaultdict[int, float](float), Counter[int]()
        for stack, cost in self._stacks.items():
            for position in {position for position, _ in stack}:
                costs[position] += cost
        for (_, callee), count in self._calls.items():
            calls[callee] += count
        for position, (file, block) in list(self._blocks.items()):
            if self._functions[position].origin is FrameOrigin.PROJECT:
                for named in file.uses_of(block)[1]:
                    if self._origin(str(named[0].path)).origin is FrameOrigin.PROJECT:
                        self._add_block(*named)
        ranked = sorted(range(len(self._functions)), key=lambda position: (-costs[position], -calls[position]))
        return sorted(ranked[:MAX_FUNCTIONS], key=lambda p: self._functions[p].origin is not FrameOrigin.PROJECT)

    def _with_sources(self, positions: Sequence[int]) -> list[ProfiledFunction]:
        """Returns these functions, with their sources for as long as there is room. Python's own get none."""
        functions, room = {position: self._functions[position] for position in positions}, MAX_SOURCE
        own = [p for p in positions if p in self._blocks and functions[p].origin is not FrameOrigin.STANDARD_LIBRARY]
        # Every source comes before any definition: the function that got costly was often among the base's cheapest.
        for position in own:
            file, block = self._blocks[position]
            source = file.source_of(block)
            if len(source.text) <= MAX_TEXT and _size(source) <= room:
                functions[position], room = (
                    dataclasses.replace(functions[position], source=source),
                    room - _size(source),
                )
        for position in own:
            file, block = self._blocks[position]
            used = {name: text for name, text in file.uses_of(block)[0].items() if len(text.text) <= MAX_TEXT}
            if functions[position].source and (size := sum(map(_size, used.values()))) <= room:
                functions[position], room = dataclasses.replace(functions[position], definitions=used), room - size
        return list(functions.values())


def _size(source: SourceText) -> int:
    """Returns about how many characters a source takes in JSON."""
    return len(source.text) + len(source.file) + 50


def _pruned(stacks: dict[_Frames, float], kept: set[int]) -> dict[_Frames, float]:
    """Returns stacks of the `kept` functions with at most MAX_FRAMES frames in all, and the same total cost.

    The cheaper half of the stacks is simplified until they fit. A stack first loses its repeated frames, which
    recursion makes, then its lines, and then its outer frames, since the inner ones say more about a cost.
    """
    steps: list[Callable[[_Frames], _Frames]] = [
        lambda stack: tuple(reversed({position: (position, line) for position, line in reversed(stack)}.values())),
        lambda stack: tuple((position, 0) for position, _ in stack[:-1]) + stack[-1:],
        *(operator.itemgetter(slice(-depth, None)) for depth in (16, 8, 4, 2, 1)),
    ]
    merged = defaultdict[_Frames, float](float)
    for stack, cost in stacks.items():
        merged[tuple(frame for frame in stack if frame[0] in kept)] += cost
    for simplify in steps:
        if sum(map(len, merged)) <= MAX_FRAMES:
            break
        ranked, room = sorted(merged.items(), key=lambda item: -item[1]), MAX_FRAMES // 2
        merged = defaultdict(float)
        for stack, cost in ranked:
            room -= len(stack)
            merged[stack if room >= 0 else simplify(stack)] += cost
    return merged
