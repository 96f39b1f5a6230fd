import pytest
from typer.testing import CliRunner

from perfboard.cli.main import app


@pytest.fixture
def perfboard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def invoke(*arguments, status=0):
        outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert outcome.exit_code == status, outcome.output
        return outcome

    return invoke
