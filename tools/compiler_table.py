"""Measures the leading case of each built-in suite with all four compilers, and rewrites the table in the docs."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from perfboard.results import Result, Status
from perfboard.results.run import Run
from perfboard.results.runfile import read_run

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference" / "other-compilers.md"
COMPILERS = {"perfboard": "perfboard", "inductor": "Inductor", "iree": "IREE", "xla": "XLA"}
PACKAGES = "torch", "iree-base-compiler", "jax"

# A row's title, its torch test and its case, which has the same name in the suite for IREE and XLA.
CASES = (
    ("pad of a column-major matrix, relu", "test_pad_vectorization.py::test_pad", "column_major"),
    ("fork: `x[4:-4] + x[3:-5]`", "test_resize_forks.py::test_fork", "offsets_4_3"),
    ("pack of 1200 x 500000 by 16 x 1", "test_pack_folding.py::test_pack", "full_size"),
    ("unpack, expand_shape, bias, hardswish", "test_dispatch_counts.py::test_dispatches", "unpack_expand"),
    ("1-D convolution, stride 2", "test_schedule_composition.py::test_schedule", "conv_automatic"),
)
MLIR = "the same unpack, from MLIR", "test_iree_and_xla.py::test_unpack_expand[iree]"


def test_ids(compiler: str) -> dict[str, str]:
    if compiler in ("perfboard", "inductor"):
        return {title: f"{test}[host-{case}]" for title, test, case in CASES}
    ids = {title: f"test_iree_and_xla.py::test_jax[{compiler}-{case}]" for title, _, case in CASES}
    return ids | dict([MLIR]) if compiler == "iree" else ids


def measured(compiler: str, folder: str) -> Run:
    output = Path(folder) / f"{compiler}.json"
    flags = "-q", "--benchmark-disable", f"--perfboard-compiler={compiler}", f"--perfboard-output={output}"
    command = [sys.executable, "-m", "pytest", *flags, *(f"suites/{test}" for test in test_ids(compiler).values())]
    session = subprocess.run(command, cwd=ROOT, env=os.environ | {"PERFBOARD_VERIFY": "0"}, capture_output=True)
    if session.returncode or (run := read_run(output)).with_status(Status.SKIPPED):
        sys.exit(f"{compiler} did not measure every case:\n{(session.stdout + session.stderr).decode()[-2000:]}")
    return run


def cell(result: Result) -> str:
    values = {metric.name: metric.value for metric in result.metrics}
    widths = [f"{values[name]:.3g}" if name in values else "-" for name in ("load_width", "store_width")]
    library = f" ({values['library_calls']:.0f} library)" if values.get("library_calls") else ""
    return f"{values['dispatches']:.0f}{library}; {' / '.join(widths)}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        runs = {compiler: measured(compiler, folder) for compiler in COMPILERS}
    columns = []
    for compiler, run in runs.items():
        results = {result.benchmark: result for result in run.results}
        columns.append({title: cell(results[test]) for title, test in test_ids(compiler).items()})
    titles = [title for title, *_ in CASES]
    titles.insert(-1, MLIR[0])
    rows = [["case", *COMPILERS.values()], *([title, *(c.get(title, "") for c in columns)] for title in titles)]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    versions = ", ".join(f"{name} {runs['perfboard'].packages[name]}" for name in PACKAGES)
    table = "\n".join([*lines, "", f"Measured for {runs['perfboard'].results[0].target}, with {versions}."])
    PAGE.write_text(re.sub(r"^\| case \|.*?^Measured for .*?$", table, PAGE.read_text(), flags=re.M | re.S))
    print(table)


if __name__ == "__main__":
    main()
