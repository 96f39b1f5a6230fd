"""Makes sure that a side runs its own code, with its own caches. boot/sitecustomize.py is the other half."""

import importlib.util
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from perfboard.runner.sides.inventory import Inventory

BOOT = Path(__file__).with_name("boot")
_CACHES = "PERFBOARD_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "COVERAGE_FILE"
# What recording needs. A side's own Python gets ours of those that it lacks.
_RECORDING = "perfboard pytest _pytest py pluggy iniconfig packaging pygments pytest_benchmark cpuinfo colorama"


def side_variables(inventory: Inventory, tree: Path, folder: Path, installed_in: str = "") -> dict[str, str]:
    """For the side at `tree`, which may write to `folder`.

    What its Python has installed under `installed_in` outranks the sources of the same name.
    """
    boot = folder / "boot"
    shutil.copytree(BOOT, boot, ignore=shutil.ignore_patterns("__pycache__"))
    plan = {
        "checkout": str(inventory.top),
        "tree": str(tree),
        "bytecode": str(folder / "bytecode"),
        "installed_in": installed_in,
        "copies": {copy.name: str(tree / copy.source) for copy in inventory.copies if copy.source},
        "lent": dict(_recording_modules()),
    }
    path = os.pathsep.join(filter(None, (str(boot), os.environ.get("PYTHONPATH"))))
    caches = {name: str(folder / name.lower()) for name in _CACHES}
    return {"PERFBOARD_SIDE": json.dumps(plan), "PYTHONPATH": path, "PYTHONPYCACHEPREFIX": "", **caches}


def _recording_modules() -> Iterator[tuple[str, str]]:
    """Each with the folder that it is imported from."""
    for spec in filter(None, map(importlib.util.find_spec, _RECORDING.split())):
        folder = Path(spec.origin or "").parent
        yield spec.name, str(folder.parent if spec.submodule_search_locations else folder)
