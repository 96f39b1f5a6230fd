import json

import pytest

from perfboard.plugins.importers.interface import Hints
from perfboard.plugins.importers.reading import read_file
from tests.cli.conftest import perfboard  # noqa: F401


@pytest.fixture
def write(tmp_path):
    """Text, bytes, or anything else as JSON."""

    def written(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return written


@pytest.fixture
def read(write):
    return lambda content, name="file", **hints: read_file(write(name, content), Hints(**hints)).runs


@pytest.fixture
def exported(perfboard):  # noqa: F811
    return lambda *arguments: json.loads(perfboard("export", "--format", "json", *arguments).stdout)
