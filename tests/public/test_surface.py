"""What has been public stays so, and nothing becomes public by accident."""

import ast
from pathlib import Path

import perfboard
from tests.public.surface import current, recorded


def test_what_was_released_is_still_there():
    assert sorted(recorded() - current()) == []


def test_what_is_public_is_on_record():
    assert sorted(current() - recorded()) == [], "make these private, or run `python -m tests.public.surface`"


def test_what_is_copied_to_a_side_imports_nothing_from_perfboard():
    """A side may have any release, whose private modules may be elsewhere. Only the plugin's entry point is loaded."""
    files = Path(perfboard.__file__).parent.glob("runner/boot/*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [f"{node.module}.{a.name}" for node in nodes if isinstance(node, ast.ImportFrom) for a in node.names]
    ours = {name for name in names if name.partition(".")[0] == "perfboard"}
    assert len(names) > 50
    assert ours == set()
