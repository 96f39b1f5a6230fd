"""The plugins keep torch's private names in the adapters, and Inductor's names the versions when one is missing."""

import importlib.util

import pytest

from perfboard.compiler.torch_internals import UnknownTorchError
from tests.compiler.test_torch_internals import private_uses
from tests.paths import ROOT

PLUGINS = ROOT / "perfboard/plugins"
ADAPTER = PLUGINS / "compilers/inductor/internals.py"


def test_only_the_adapter_uses_private_names():
    paths = [path for folder in ("compilers", "triton") for path in (PLUGINS / folder).rglob("*.py") if path != ADAPTER]
    assert [f"{path}:{line}" for path in paths for line in private_uses(path.read_text(encoding="utf-8"))] == []


def test_a_missing_name_is_an_error_with_the_versions(monkeypatch):
    monkeypatch.delattr("torch._inductor.graph.GraphLowering.compile_to_module")
    spec = importlib.util.spec_from_file_location("fresh_adapter", ADAPTER)
    with pytest.raises(UnknownTorchError, match=r"compile_to_module.*known to work with torch"):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
