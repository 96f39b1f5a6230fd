"""The models of a machine's GPUs and the versions of their drivers, found without loading torch."""

import functools
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

PATIENCE = 20  # seconds; without persistence mode, nvidia-smi first starts every GPU


@dataclass(frozen=True)
class Gpus:
    models: str  # empty on a machine that has none
    drivers: dict[str, str]  # versions, by names that stand beside those of packages


@functools.cache
def find_gpus(root: Path = Path("/")) -> Gpus:
    models, drivers = set[str](), {}
    for driver, (found, version) in {"nvidia-driver": _nvidia(root), "amdgpu-driver": _amd(root)}.items():
        models |= found
        if found and version:
            drivers[driver] = version
    return Gpus(", ".join(sorted(models)), drivers)


def _nvidia(root: Path) -> tuple[set[str], str]:
    folder = root / "proc/driver/nvidia"
    cards = (re.search(r"^Model:(.*)", system_file(path), re.M) for path in folder.glob("gpus/*/information"))
    models = {" ".join(card[1].split()) for card in cards if card} - {"", "Unknown"}
    found = re.search(r"\s(\d+\.\d+(?:\.\d+)?)\s", system_file(folder / "version"))
    version = found[1] if found else ""
    if (models and version) or not any((root / "dev" / node).exists() for node in ("nvidiactl", "dxg")):
        return models, version
    # Sandboxes and WSL hand the device through without the driver's files.
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        said = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=PATIENCE).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = ""
    rows = re.findall(r"^(.+), (\d+\.[\d.]+)\s*$", said, re.M)
    return models or {name for name, _ in rows}, rows[0][1] if rows else version


def _amd(root: Path) -> tuple[set[str], str]:
    """Only accelerators carry a product name, so a laptop's display adapter is left out."""
    models = {system_file(path).strip() for path in root.glob("sys/bus/pci/drivers/amdgpu/*/product_name")} - {""}
    # A driver that came with the kernel has no version of its own.
    version = system_file(root / "sys/module/amdgpu/version") or system_file(root / "proc/sys/kernel/osrelease")
    return models, version.strip()


def system_file(path: Path) -> str:
    """Empty on a system that has no such file."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
