"""The hardware and the packages that a run is measured with."""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

from perfboard.results import Machine
from perfboard.results.packages import package_name
from perfboard.runner.gpus import find_gpus, system_file


def this_machine() -> Machine:
    return Machine(_cpu(), os.cpu_count() or 0, platform.machine().lower(), platform.system(), find_gpus().models)


def installed_packages() -> dict[str, str]:
    found: dict[str, str] = {}
    for distribution in metadata.distributions():  # the first of a name is the one that is imported
        name, version = name_and_version(distribution)
        if name and version:
            found.setdefault(name, version)
    return {"python": platform.python_version(), **find_gpus().drivers, **dict(sorted(found.items()))}


def name_and_version(distribution: metadata.Distribution) -> tuple[str, str]:
    """Empty where it has none. `distribution.metadata` parses the whole description, which takes ten times as long."""
    text = next(filter(None, map(distribution.read_text, ("METADATA", "PKG-INFO", ""))), "")
    headers = text.partition("\n\n")[0]

    def header(name: str) -> str:
        found = re.search(rf"^{name}:(.*)", headers, re.IGNORECASE | re.MULTILINE)
        return found[1].strip() if found else ""

    return package_name(header("Name")), header("Version")


def memory_size() -> str | None:
    """Rounded, since what the kernel keeps for itself differs from one boot to the next."""
    try:
        return f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.0f} GiB"
    except (AttributeError, OSError, ValueError):
        return None


def cpu_governor() -> str:
    return system_file(Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"))


def smt_control() -> str:
    return system_file(Path("/sys/devices/system/cpu/smt/control"))


def nvidia_driver() -> str:
    return system_file(Path("/sys/module/nvidia/version"))


def _cpu() -> str:
    info: dict[str, str] = {}  # of the first core
    for line in system_file(Path("/proc/cpuinfo")).splitlines():
        name, _, value = line.partition(":")
        info.setdefault(name.strip(), " ".join(value.split()))
    # Virtual machines give one name to several generations, which the numbers tell apart.
    if "cpu family" in info:
        return f"{info.get('model name', '')} (family {info['cpu family']}, model {info.get('model')})"
    if "CPU part" in info:
        return f"Arm (implementer {info.get('CPU implementer')}, part {info['CPU part']})"
    if platform.system() == "Darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return platform.processor() or platform.machine()
