"""Counts exactly how often each function calls each other one, with cProfile."""

import cProfile
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable
from types import CodeType

from perfboard.plugins.profilers.builder import RawFrame
from perfboard.plugins.profilers.sampling import repeat


def count_calls(call: Callable[[], object]) -> Counter[tuple[RawFrame | None, RawFrame]]:
    """Makes one call, and returns the counts by caller and callee. The caller is None for the outermost calls.

    Threads that the call starts are counted too. Resuming a generator or a coroutine counts as a call of it.
    """
    profilers = [cProfile.Profile()]

    def start_in_thread(*event: object) -> None:
        profilers.append(profiler := cProfile.Profile())
        profiler.enable()

    if sys.version_info < (3, 12):  # later, one profiler sees every thread
        threading.setprofile(start_in_thread)
    try:
        profilers[0].runcall(repeat, call, 1)
    finally:
        threading.setprofile(None)
    counts = Counter[tuple[RawFrame | None, RawFrame]]()
    for entry in (entry for profiler in profilers for entry in profiler.getstats()):
        caller = None if entry.code is repeat.__code__ else _frame(entry.code)
        for callee in entry.calls or ():
            counts[caller, _frame(callee.code)] += callee.callcount
    return counts


def _frame(code: CodeType | str) -> RawFrame:
    """Describes what cProfile has counted. A built-in function gets the name that `sampling.builtin_name` gives it."""
    if not isinstance(code, str):
        return RawFrame(code.co_filename, code.co_qualname, code.co_firstlineno)
    if method := re.fullmatch(r"<method '(\w+)' of '(?:[\w.]+\.)?(\w+)' objects>", code):
        return RawFrame("", f"{method[2]}.{method[1]}")
    name = re.search(r"<(?:built-in method |built-in function |function )?([\w.]+)", code)
    return RawFrame("", name[1].removeprefix("builtins.") if name else "<built-in>")
