"""Runs the plugin's and the check's tests with the oldest pytest and pytest-benchmark that pyproject.toml accepts.

They are installed in a temporary environment that sees this one's other packages. Arguments go to pytest, so
`ARGS=tests/runner/check` adds the rest of the check's tests.
"""

import os
import site
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PACKAGES = "pytest", "pytest-benchmark", "pluggy"
TESTS = (
    *("tests/plugins/pytest/test_pytest_plugin.py", "tests/plugins/pytest/test_timed_calls.py"),
    *("tests/plugins/pytest/test_command_benchmarks.py", "tests/runner/check/test_check.py"),
)


def lowest_pins() -> list[str]:
    declared = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    return [str(needed).replace(">=", "==") for needed in declared if needed.name in PACKAGES]


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="perfboard-") as folder:
        venv.create(folder, symlinks=True)
        python, packages = f"{folder}/bin/python", sysconfig.get_path("purelib", "venv", {"base": folder})
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", packages, *lowest_pins()], check=True)
        outer = "".join(f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
        Path(packages, "outer.pth").write_text(outer)
        print("Testing with", ", ".join(lowest_pins()), flush=True)
        command = [python, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses=4", "-m", "not slow", *TESTS]
        return subprocess.call([*command, *sys.argv[1:]], cwd=ROOT, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""})


if __name__ == "__main__":
    sys.exit(main())
