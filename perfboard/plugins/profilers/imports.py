"""Profiles the import of a module: each module's own time, below the lines that import it.

The times are from `python -X importtime`. That names no lines, so the process also notes the stack at each import.
"""

import re
import statistics
import time
from collections import Counter
from pathlib import Path

from perfboard.plugins.import_time.timer import ImportReport, ImportTimer
from perfboard.plugins.profilers.builder import ProfileBuilder, RawFrame
from perfboard.plugins.profilers.wall_clock import SECONDS
from perfboard.results.profile import Cost, Profile
from perfboard.results.source_code import MODULE

LEAST_PROCESSES, MOST_PROCESSES = 3, 15
# The times are neither sampled nor exact, so they get the uncertainty of a sample every RESOLUTION seconds.
RESOLUTION, LEAST_SAMPLES = 1e-4, 200
_ROW = re.compile(r"import time: +(\d+) \| +\d+ \| +(\S+)$", re.MULTILINE)  # a module's own microseconds, and its name


def profile_import(timer: ImportTimer, top: Path | None = None, seconds: float = SECONDS) -> Profile:
    """Profiles an import whose bytecode is cached, in as many processes as fit in about `seconds`."""
    reports, end = list[ImportReport](), time.perf_counter() + seconds
    while len(reports) < LEAST_PROCESSES or (len(reports) < MOST_PROCESSES and time.perf_counter() < end):
        reports.append(timer.run(is_traced=True))
    builder, first, times = ProfileBuilder(top), reports[0], list(map(_own_times, reports))
    for module, importers in first.importers.items():
        stack = [RawFrame(file, name, line) for file, name, _, line in importers]
        if module in first.files:  # a search that fails costs time too, which stays with the line that tried
            own = _frame_of(module, first.files[module])
            builder.add_calls(stack[-1] if stack else None, own, 1)
            stack.append(own)
        builder.add_stack(stack, min(one[module] for one in times) / 1e6)  # other work only ever adds time
    total = statistics.median(report.seconds for report in reports)
    return builder.build(Cost.TIME, total, max(round(total / RESOLUTION), LEAST_SAMPLES))


def _own_times(report: ImportReport) -> Counter[str]:
    times = Counter[str]()
    for microseconds, module in _ROW.findall(report.log):
        times[module] += int(microseconds)
    return times


def _frame_of(module: str, file: str) -> RawFrame:
    """Returns the frame of a module's own code. One without source, such as an extension, is known by its name."""
    return RawFrame(file, MODULE) if file.endswith(".py") else RawFrame("", f"import {module}")
