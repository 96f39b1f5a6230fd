"""One run of the demo, for every test that needs it."""

import os
from pathlib import Path

import pytest
from filelock import FileLock


@pytest.fixture
def demo_folder(request, tmp_path_factory):
    """Where `perfboard demo` was run, with its output in report.json. Copy what you mean to change."""
    from typer.testing import CliRunner  # not before: `make gpu` runs the compiler's tests without it

    from perfboard.cli.main import app

    if kept := os.environ.get("PERFBOARD_TEST_DEMO"):
        folder = Path(kept).absolute()
    else:
        base = tmp_path_factory.getbasetemp()
        folder = (base.parent if hasattr(request.config, "workerinput") else base) / "demo"  # one for all workers
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"), pytest.MonkeyPatch.context() as patch:
        if not (folder / "report.json").exists():
            patch.chdir(folder)
            # Checking the results doubles the demo's time. `make check-wheel` runs it with them.
            patch.setenv("PERFBOARD_VERIFY", "0")
            patch.delenv("PERFBOARD_PROFILE_SECONDS", raising=False)
            outcome = CliRunner().invoke(app, ["demo", "--no-serve", "--format", "json"], catch_exceptions=False)
            assert outcome.exit_code == 0, outcome.output
            (folder / "report.json").write_text(outcome.stdout)
    return folder
