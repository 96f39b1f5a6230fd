"""The table of targets: its figures, and that one new row makes a working target."""

import ast
import dataclasses
import types
from pathlib import Path

import pytest
import torch

import perfboard
from perfboard.compiler import CompileError, TargetUnavailableError, compile, parse
from perfboard.compiler.targets import TARGETS, GpuLimits, gpu_of, resolve_target
from tests.compiler.support import needs_triton

MATMUL = "input a: f16[4096, 4096]\ninput b: f16[4096, 4096]\nc = matmul(a, b)\noutput c"

# The vendors' figures are written out again here, so that a mistake in the table does not pass unseen.
LIMITS = {
    "sm_70": (98_304, 65_536, 1024, 0),
    "sm_75": (65_536, 65_536, 1024, 0),
    "sm_80": (166_912, 65_536, 1024, 0),
    "sm_86": (101_376, 65_536, 1024, 0),
    "sm_87": (166_912, 65_536, 1024, 0),
    "sm_89": (101_376, 65_536, 1024, 0),
    "sm_90": (232_448, 65_536, 1024, 0),
    "sm_100": (232_448, 65_536, 1024, 512),
    "sm_107": (232_448, 65_536, 1024, 576),
    "sm_110": (232_448, 65_536, 1024, 512),
    "sm_120": (101_376, 65_536, 1024, 0),
    "gfx90a": (65_536, 131_072, 1024, 0),
    "gfx942": (65_536, 131_072, 1024, 0),
    "gfx950": (163_840, 131_072, 1024, 0),
    "gfx1100": (65_536, 262_144, 1024, 0),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_gpu_of_this_machine_has_its_vendors_limits(name, monkeypatch):
    is_amd = name.startswith("gfx")
    major, minor = (0, 0) if is_amd else divmod(int(name[3:]), 10)
    properties = types.SimpleNamespace(gcnArchName=f"{name}:xnack-", warp_size=64, major=major, minor=minor)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    monkeypatch.setattr(torch.version, "hip", "7.0" if is_amd else None)
    target = gpu_of(torch.device("cuda", 0))
    assert (target.name, dataclasses.astuple(target.limits)) == (name, LIMITS[name])
    if name in TARGETS or major >= 8:
        assert resolve_target(name) == target


def test_a_new_cpu_is_one_row(monkeypatch):
    row = dataclasses.replace(TARGETS["neoverse-n1"], name="neoverse-v2", cpu="neoverse-v2", cache_bytes=2 << 20)
    monkeypatch.setitem(TARGETS, row.name, row)
    program = compile(parse("input x: f32[64]\ny = neg(x)\noutput y"), None, row.name, lazy=True)
    assert (program.target, program.metrics["load_width"]) == (row.name, 16)
    with pytest.raises(CompileError, match=row.name):
        resolve_target("unknown")


@needs_triton
def test_a_new_gpu_is_one_row(monkeypatch):
    def blocks(name):
        return str(compile(parse(MATMUL), None, name, lazy=True)._compilation.decisions[-1])

    assert "128 x 128" in blocks("sm_100")
    row = dataclasses.replace(resolve_target("sm_100"), limits=GpuLimits(200 << 10), large_dot_block=(256, 128))
    monkeypatch.setitem(TARGETS, row.name, row)
    assert "256 x 128" in blocks("sm_100")


def test_a_host_that_runs_no_target_is_told_which_there_are(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    with pytest.raises(TargetUnavailableError, match=r"riscv64.*x86-64-v3 \(AVX2\)"):
        resolve_target("host")


def test_no_other_code_tests_or_lists_the_names_of_targets():
    """A default may name one target. Two names in one expression are a list, and a name in a comparison is a test."""
    package = Path(perfboard.__file__).parent
    found = []
    for path in *package.rglob("*.py"), *(package.parent / "suites").glob("*.py"):
        text = path.read_text("utf-8")
        if path.name == "targets.py" or not any(f'"{name}"' in text for name in TARGETS):
            continue
        for node in ast.walk(ast.parse(text)):
            named = [c for c in ast.iter_child_nodes(node) if isinstance(c, ast.Constant) and c.value in TARGETS]
            if len(named) > (0 if isinstance(node, ast.Compare) else 1):
                found.append(f"{path}:{node.lineno}")
    assert found == []
