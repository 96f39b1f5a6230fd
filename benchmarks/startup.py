"""Times `perfboard --help`, and what the plugin adds to a pytest session that does not use it."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HELP_LIMIT = 0.3  # seconds
PLUGIN_LIMIT = 0.03


def seconds(folder: str, *arguments: str) -> float:
    """Times one command in a new process, with bytecode on disk and no other pytest plugins, which would add noise."""
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    environment |= {"PYTHONDONTWRITEBYTECODE": ""}
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", *arguments], cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - began


def one_round(folder: str, is_plugin_first: bool) -> tuple[float, float]:
    """Returns the time of `perfboard --help`, and the time that the plugin adds to a pytest session."""
    session = "pytest", "-q", "-p", "benchmark"
    if is_plugin_first:
        loaded, bare = seconds(folder, *session, "-p", "perfboard"), seconds(folder, *session)
    else:
        bare, loaded = seconds(folder, *session), seconds(folder, *session, "-p", "perfboard")
    return seconds(folder, "perfboard", "--help"), loaded - bare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="at least 2 (default: %(default)s)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_nothing.py").write_text("def test_nothing(): pass\n")
        one_round(folder, is_plugin_first=True)  # writes the bytecode
        rounds = [one_round(folder, is_plugin_first=number % 2 == 0) for number in range(options.rounds)]
    helps, additions = zip(*rounds, strict=True)
    figures = [("`perfboard --help`", helps, HELP_LIMIT), ("the idle pytest plugin adds", additions, PLUGIN_LIMIT)]
    print("| | median | quartiles | limit |\n|---|---|---|---|")
    for name, times, limit in figures:
        low, median, high = (1000 * value for value in statistics.quantiles(times))
        print(f"| {name} | {median:.0f} ms | {low:.0f} to {high:.0f} ms | {1000 * limit:.0f} ms |")
    sys.exit(any(statistics.median(times) >= limit for _, times, limit in figures))


if __name__ == "__main__":
    main()
