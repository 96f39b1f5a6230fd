"""Whether something else is using the machine."""

import os
import time
from pathlib import Path

SECONDS = 0.2
_STATISTICS = Path("/proc/stat")


def busy_warning() -> str | None:
    """Call it while nothing of ours runs."""
    busy, cores = _busy_cores()
    if busy < max(0.5, cores / 8):
        return None
    return f"the machine is busy: other work takes {busy:.1f} of {cores} cores, so times will be noisy"


def _busy_cores() -> tuple[float, int]:
    """Of those that we may use. The load average is a last resort: it remembers a build that has just ended."""
    if before := _ticks():
        time.sleep(SECONDS)
        spent = [[b - a for a, b in zip(before[core], now, strict=True)] for core, now in _ticks().items()]
        if any(map(sum, spent)):  # some sandboxes count nothing
            return sum(1 - (ticks[3] + ticks[4]) / sum(ticks) for ticks in spent if sum(ticks)), len(spent)
    return os.getloadavg()[0] if hasattr(os, "getloadavg") else 0.0, os.cpu_count() or 1


def _ticks() -> dict[str, list[int]]:
    """For each core: user, nice, system, idle, iowait, irq, softirq and steal."""
    if not (hasattr(os, "sched_getaffinity") and _STATISTICS.exists()):
        return {}
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = map(str.split, _STATISTICS.read_text().splitlines())
    return {row[0]: list(map(int, row[1:9])) for row in rows if row and row[0] in ours}
