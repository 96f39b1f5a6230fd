"""Triton's internal names stay in one adapter, which names the versions when one is missing."""

import ast
import importlib.util
import re

import pytest

from perfboard.compiler import CompileError
from perfboard.compiler.targets import TARGETS
from tests.paths import ROOT

triton = pytest.importorskip("triton")

GPU = ROOT / "perfboard/compiler/gpu"
PUBLIC = {"triton", "triton.errors", "triton.testing"}


def fresh_adapter():
    spec = importlib.util.spec_from_file_location("fresh_adapter", GPU / "triton_internals.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_only_the_adapter_and_the_interpreters_script_import_tritons_inner_modules():
    importers = set()
    for path in (ROOT / "perfboard").rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(text)) if "triton" in text else ():
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            if any(name.partition(".")[0] == "triton" and name not in PUBLIC for name in names):
                importers.add(path.name)
    assert importers == {"triton_internals.py", "interpreter_process.py"}


def test_the_adapter_checks_every_method_that_the_interpreters_script_replaces():
    replaced = re.findall(
        r"(?:InterpreterBuilder|ReduceOps)\.(\w+) =", (GPU / "interpreter_process.py").read_text("utf-8")
    )
    adapter = (GPU / "triton_internals.py").read_text(encoding="utf-8")
    assert replaced
    assert [name for name in replaced if f'"{name}"' not in adapter] == []


def test_a_missing_name_is_an_error_with_the_versions(monkeypatch):
    monkeypatch.delattr("triton.runtime.cache.get_cache_manager")
    message = rf"Triton {re.escape(triton.__version__)}: .*get_cache_manager.*known to work with Triton 3\.6"
    with pytest.raises(CompileError, match=message):
        fresh_adapter()


def test_a_newer_version_with_every_name_is_accepted(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "99.0")
    assert fresh_adapter().is_plain_kernel(empty_kernel)


@triton.jit
def empty_kernel(n):
    pass


def test_a_changed_signature_is_not_blamed_on_the_users_arguments(monkeypatch):
    adapter = fresh_adapter()
    monkeypatch.setattr(empty_kernel, "_pack_args", lambda backend: None)
    with pytest.raises(adapter.UnknownTritonError, match="does not take 5 arguments"):
        adapter.bind_launch(empty_kernel, [3], {}, TARGETS["sm_90"])


def test_an_interpreter_that_cannot_be_corrected_is_refused(monkeypatch):
    adapter = fresh_adapter()
    monkeypatch.delattr("triton.runtime.interpreter.InterpreterBuilder.cast_impl")
    with pytest.raises(adapter.UnknownTritonError, match="cast_impl"):
        adapter.require_interpreter()
