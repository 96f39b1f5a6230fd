"""Installs perfboard into a new environment outside the checkout, and uses it there as a new user would."""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BENCHMARKS = """
import torch


def test_sort(benchmark):
    benchmark(sorted, range(100))


def test_smooth(perf):
    perf.compile(lambda x: x[4:-4] + x[3:-5], [torch.randn(36)])
    perf.expect(dispatches=1)
"""
TORCH_COMPILE = """
import torch

model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.LayerNorm(8))
compiled = torch.compile(model, backend="perfboard")  # found by its entry point: perfboard is not imported yet

from perfboard.compiler import recording

x = torch.randn(4, 8)
with torch.no_grad(), recording() as programs:
    torch.testing.assert_close(compiled(x), model(x))
assert [program.metrics["fallback_ops"] for program in programs] == [0]
"""


class Installation:
    """Holds a virtual environment and a working folder, neither of which can see the checkout."""

    def __init__(self, folder: Path) -> None:
        venv.create(folder / "venv", with_pip=True)
        self.bin, self.work = folder / "venv" / "bin", folder / "work"
        self.work.mkdir()
        # Bytecode is written on first use: installing compiles none, since most of torch is never imported.
        foreign = "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "PYTEST_", "PERFBOARD_", "GITHUB_", "GIT_"
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        self.environment["PERFBOARD_CACHE_DIR"] = str(folder / "kernels")

    def run(self, program: str, *arguments: object) -> str:
        command, started = [str(self.bin / program), *map(str, arguments)], time.monotonic()
        done = subprocess.run(command, cwd=self.work, env=self.environment, capture_output=True, text=True)
        shown = " ".join([program, *command[1:]])
        require(done.returncode == 0, f"`{shown}` exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        print(f"{time.monotonic() - started:4.0f} s  {shown}", flush=True)
        return done.stdout

    def values(self, store: str) -> list[dict[str, object]]:
        return json.loads(self.run("perfboard", "export", "--db", store, "--format", "json"))


def require(holds: object, problem: str) -> None:
    if not holds:
        sys.exit(f"check-wheel: {problem}")


def check_contents(wheel: Path) -> None:
    """Checks that the wheel has every file of the package and of the suites, and no other."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "perfboard", "suites"]
    names = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()
    expected = {re.sub("^suites/", "perfboard/suites/", name) for name in names if (ROOT / name).exists()}
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    metadata = {name for name in packed if ".dist-info/" in name}
    require(packed - metadata == expected, f"these are missing or stray: {sorted((packed - metadata) ^ expected)}")
    require("perfboard/py.typed" in packed, "py.typed is missing")
    require(any(name.endswith("/LICENSE") for name in metadata), "the licence is missing")


def check_demo(installed: Installation) -> None:
    report = json.loads(installed.run("perfboard", "demo", "--no-serve", "--format", "json", "--db", "demo.db"))
    require(len(report["alerts"]) >= 3, f"the demo has three harmful commits, but raised {report['alerts']}")


def check_dashboard(installed: Installation) -> None:
    """Checks that the installed dashboard serves its page, and each script and style sheet that the page names."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path: str) -> str:
        with direct.open(f"http://127.0.0.1:{port}{path}", timeout=60) as answer:
            return answer.read().decode()

    command = [installed.bin / "perfboard", "serve", "--db", "demo.db", "--port", str(port)]
    with subprocess.Popen(command, cwd=installed.work, env=installed.environment) as server:
        try:
            deadline = time.monotonic() + 120
            while not _is_listening(port):
                require(server.poll() is None and time.monotonic() < deadline, "`perfboard serve` did not start")
                time.sleep(0.2)
            files = re.findall(r'(?:src|href)="(/[^"]+\.(?:js|css)[^"]*)"', get("/"))
            require(any("/assets/" in path for path in files), "the dashboard names none of its own assets")
            require(all(get(path) for path in files), "one of the dashboard's files is empty")
        finally:
            server.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def check_built_in_suites(installed: Installation) -> None:
    installed.run("perfboard", "run", "@resize-forks", "--exact-only", "-k", "host or sm_90", "--db", "suites.db")
    metrics = {row["metric"] for row in installed.values("suites.db")}
    require({"dispatches", "vector_factor"} <= metrics, f"a built-in suite recorded only {metrics}")


def check_own_project(installed: Installation) -> None:
    (installed.work / "test_own.py").write_text(BENCHMARKS)
    installed.run("pytest", "test_own.py", "--perfboard-db", "own.db", "--benchmark-max-time=0.05")
    installed.run("perfboard", "run", "--db", "own.db")
    rows = installed.values("own.db")
    for metric, count in ("time", 4), ("dispatches", 2):
        found = sum(row["metric"] == metric for row in rows)
        require(found == count, f"two runs of two benchmarks recorded {found} values of {metric}, not {count}")


def check_torch_compile(installed: Installation) -> None:
    (installed.work / "model.py").write_text(TORCH_COMPILE)
    installed.run("python", "model.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--git", action="store_true", help="install the last commit by its git URL, not a wheel")
    parser.add_argument("--latest", action="store_true", help="resolve dependencies freely, without constraints.txt")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="perfboard-wheel-") as folder:
        installed = Installation(Path(folder))
        if options.git:
            source = f"git+{ROOT.as_uri()}"
        else:
            installed.run("pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
            (wheel,) = Path(folder).glob("*.whl")
            check_contents(wheel)
            source = str(wheel)
        constraints = [] if options.latest else ["--constraint", ROOT / "constraints.txt"]
        installed.run("pip", "install", "--no-compile", *constraints, source)
        print(*re.findall(r"^(?:torch|triton|llvmlite|dash|pytest)==\S+", installed.run("pip", "freeze"), re.M))
        for check in check_demo, check_dashboard, check_built_in_suites, check_own_project, check_torch_compile:
            check(installed)
    print("check-wheel: all works")


if __name__ == "__main__":
    main()
