"""Describes this machine: its CPU and GPUs, its installed packages, its settings and its load.

It never imports torch.
"""

import functools
import os
import platform
import re
import subprocess
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from perfboard.results import Machine
from perfboard.results.run import normalize_package_name

NVIDIA_SMI_TIMEOUT = 20  # seconds; without persistence mode, nvidia-smi first starts every GPU
LOAD_INTERVAL = 0.2  # seconds over which the load is measured
_PROC_STAT = Path("/proc/stat")


def this_machine() -> Machine:
    return Machine(
        _read_cpu_name(), os.cpu_count() or 0, platform.machine().lower(), platform.system(), find_gpus().models
    )


def installed_packages() -> dict[str, str]:
    """Returns the versions of Python, the GPU drivers and every installed package, by name."""
    found: dict[str, str] = {}
    for distribution in metadata.distributions():  # of several with one name, Python imports the first
        name, version = name_and_version(distribution)
        if name and version:
            found.setdefault(name, version)
    return {"python": platform.python_version(), **find_gpus().drivers, **dict(sorted(found.items()))}


def name_and_version(distribution: metadata.Distribution) -> tuple[str, str]:
    """Returns a distribution's normalised name and its version. Either is empty if it is missing.

    `distribution.metadata` would parse the whole description too, which takes ten times as long.
    """
    text = next(filter(None, map(distribution.read_text, ("METADATA", "PKG-INFO", ""))), "")
    headers = text.partition("\n\n")[0]

    def header(name: str) -> str:
        found = re.search(rf"^{name}:(.*)", headers, re.IGNORECASE | re.MULTILINE)
        return found[1].strip() if found else ""

    return normalize_package_name(header("Name")), header("Version")


def memory_size() -> str | None:
    """Returns the size of the memory in whole GiB, since the kernel reserves a different amount at each boot."""
    try:
        return f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.0f} GiB"
    except (AttributeError, OSError, ValueError):
        return None


def cpu_governor() -> str:
    return _read_system_file(Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"))


def smt_control() -> str:
    return _read_system_file(Path("/sys/devices/system/cpu/smt/control"))


def nvidia_driver() -> str:
    return _read_system_file(Path("/sys/module/nvidia/version"))


def _read_cpu_name() -> str:
    """Returns a name for the CPU that tells its generations apart."""
    info: dict[str, str] = {}  # the fields of the first core
    for line in _read_system_file(Path("/proc/cpuinfo")).splitlines():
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


@dataclass(frozen=True)
class Gpus:
    """Describes a machine's GPUs."""

    models: str  # empty on a machine that has none
    drivers: dict[str, str]  # versions by name, such as "nvidia-driver"; a run lists them among its packages


@functools.cache
def find_gpus(root: Path = Path("/")) -> Gpus:
    """Returns the NVIDIA and AMD GPUs that the system's files under `root` show."""
    models, drivers = set[str](), {}
    for driver, (found, version) in {
        "nvidia-driver": _find_nvidia_gpus(root),
        "amdgpu-driver": _find_amd_gpus(root),
    }.items():
        models |= found
        if found and version:
            drivers[driver] = version
    return Gpus(", ".join(sorted(models)), drivers)


def _find_nvidia_gpus(root: Path) -> tuple[set[str], str]:
    """Returns the models of the NVIDIA GPUs, and their driver's version."""
    folder = root / "proc/driver/nvidia"
    cards = (re.search(r"^Model:(.*)", _read_system_file(path), re.M) for path in folder.glob("gpus/*/information"))
    models = {" ".join(card[1].split()) for card in cards if card} - {"", "Unknown"}
    found = re.search(r"\s(\d+\.\d+(?:\.\d+)?)\s", _read_system_file(folder / "version"))
    version = found[1] if found else ""
    if (models and version) or not any((root / "dev" / node).exists() for node in ("nvidiactl", "dxg")):
        return models, version
    # Sandboxes and WSL hand the device through without the driver's files.
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        output = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=NVIDIA_SMI_TIMEOUT
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        output = ""
    rows = re.findall(r"^(.+), (\d+\.[\d.]+)\s*$", output, re.M)
    return models or {name for name, _ in rows}, rows[0][1] if rows else version


def _find_amd_gpus(root: Path) -> tuple[set[str], str]:
    """Returns the models of the AMD accelerators, and their driver's version.

    Only accelerators have a product name, so a laptop's display adapter is left out.
    """
    models = {_read_system_file(path).strip() for path in root.glob("sys/bus/pci/drivers/amdgpu/*/product_name")} - {""}
    # A driver that came with the kernel has no version of its own.
    version = _read_system_file(root / "sys/module/amdgpu/version") or _read_system_file(
        root / "proc/sys/kernel/osrelease"
    )
    return models, version.strip()


def _read_system_file(path: Path) -> str:
    """Returns a file's text, or an empty string on a system that lacks the file."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def busy_warning() -> str | None:
    """Returns a warning if other programs are keeping the machine busy. Call it while no benchmark is running."""
    busy, cores = _busy_cores()
    if busy < max(0.5, cores / 8):
        return None
    return f"the machine is busy: other work takes {busy:.1f} of {cores} cores, so times will be noisy"


def _busy_cores() -> tuple[float, int]:
    """Returns how many cores are busy, and how many this process may use.

    The load average is only a last resort, since it still counts a build that has just ended.
    """
    if before := _read_ticks():
        time.sleep(LOAD_INTERVAL)
        spent = [[b - a for a, b in zip(before[core], now, strict=True)] for core, now in _read_ticks().items()]
        if any(map(sum, spent)):  # some sandboxes count nothing
            idle_shares = [(ticks[3] + ticks[4]) / sum(ticks) for ticks in spent if sum(ticks)]  # idle and iowait
            return sum(1 - idle for idle in idle_shares), len(spent)
    return os.getloadavg()[0] if hasattr(os, "getloadavg") else 0.0, os.cpu_count() or 1


def _read_ticks() -> dict[str, list[int]]:
    """Returns each usable core's ticks so far: user, nice, system, idle, iowait, irq, softirq and steal."""
    if not (hasattr(os, "sched_getaffinity") and _PROC_STAT.exists()):
        return {}
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = map(str.split, _PROC_STAT.read_text().splitlines())
    return {row[0]: list(map(int, row[1:9])) for row in rows if row and row[0] in ours}
