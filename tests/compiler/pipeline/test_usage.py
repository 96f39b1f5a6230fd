"""Instructions, registers, spills and shared memory, against what other tools say of the same code."""

import re
import subprocess

import pytest
import torch

from perfboard.compiler import Schedule, compile
from perfboard.compiler.cpu.assembly import usage_of
from perfboard.compiler.targets import AARCH64, X86_64
from perfboard.results.programs.description import Usage
from tests.compiler.support import meta, needs_triton


def softmax(x):
    return x.softmax(1)


def launchable(program):
    (code,) = (dispatch.code for dispatch in program._compilation.dispatches)
    return code._toolchain.compile(code._source, program._compilation.target)


@needs_triton
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_nvidias_tools_agree_about_the_binary_that_a_launch_would_load(target, tmp_path):
    from triton import knobs

    program = compile(softmax, [meta(64, 2048)], target)
    kernel, path = launchable(program), tmp_path / "kernel.cubin"
    path.write_bytes(kernel.asm["cubin"])
    resources = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True)
    code = subprocess.check_output([knobs.nvidia.nvdisasm.path, "-c", path], text=True)
    assert program.metrics["registers"] == int(re.search(r"REG:(\d+)", resources)[1])
    assert program.metrics["instructions"] == len(re.findall(r"/\*[0-9a-f]{4}\*/ +(?! |NOP)", code))
    assert program.metrics["shared_memory"] == kernel.metadata.shared > 0
    assert f"{program.metrics['registers']} registers, 0 spilled, {kernel.metadata.shared} B of" in program.explain()


@needs_triton
def test_amds_figures_are_those_of_the_kernel_that_a_launch_would_load():
    program = compile(softmax, [meta(64, 2048)], "gfx942")
    kernel, metrics = launchable(program), program.metrics
    assert f"; TotalNumVgprs: {metrics['registers']}\n" in kernel.asm["amdgcn"]
    size = int(re.search(r"codeLenInByte = (\d+)", kernel.asm["amdgcn"])[1])
    assert size / 12 < metrics["instructions"] < size / 4  # one takes 4 or 8 bytes, and the entry is padded
    assert (metrics["spills"], metrics["shared_memory"]) == (0, kernel.metadata.shared)


@needs_triton
def test_a_local_array_is_no_spill():
    program = compile(torch.sin, [meta(4096)], "sm_90")
    assert ".local" in program.listings()["ptx"]
    assert program.metrics["spills"] == 0


@needs_triton
def test_figures_come_back_from_the_cache_even_if_it_is_damaged(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    first = compile(lambda x: -x, [meta(512)], "sm_90").metrics["instructions"]
    (entry,) = tmp_path.rglob("built.json")
    entry.write_text(entry.read_text().replace(f'"instructions": {first}', '"instructions": 1'))
    assert compile(lambda y: -y, [meta(512)], "sm_90").metrics["instructions"] == 1
    entry.write_text("[")
    assert compile(lambda y: -y, [meta(512)], "sm_90").metrics["instructions"] == first > 1


@needs_triton
def test_the_environment_cannot_take_the_line_tables_away(monkeypatch):
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")
    assert compile(torch.sin, [meta(4096)], "sm_90", options={"cache": False}).metrics["load_width"] == 16


@needs_triton
def test_temp_bytes_counts_a_gpus_workspace():
    schedule = Schedule().tile([8, 32]).parallel([0]).pad([0, 1, 0], copy=[0, 1, 0]).vectorize()
    program = compile(lambda a, b: a + b.t(), [meta(16, 32), meta(32, 16)], "sm_90", schedule=schedule)
    assert program.metrics["temp_bytes"] == 2 * 8 * 32 * 4


def test_a_program_adds_up_instructions_and_has_the_most_registers():
    program = compile(lambda x: x.neg().tanh(), [meta(4096)], "x86-64-v3", options={"fuse": False})
    usages = [dispatch["usage"] for dispatch in program.describe()["dispatches"]]
    assert program.metrics["instructions"] == sum(usage["instructions"] for usage in usages)
    assert program.metrics["registers"] == usages[-1]["registers"] > usages[0]["registers"]
    assert "shared_memory" not in program.metrics


@pytest.mark.parametrize(("target", "registers", "lanes"), [("x86-64-v3", 16, 8), ("neoverse-n1", 32, 4)])
def test_a_tile_that_outgrows_a_cpus_registers_spills(target, registers, lanes):
    def metrics(rows):
        schedule = Schedule().tile([rows, 4 * lanes, 0]).vectorize()
        return compile(torch.matmul, [meta(20, 64), meta(64, 64)], target, schedule=schedule).metrics

    small, large = metrics(2), metrics(10)
    assert small["spills"] == 0 < large["spills"]
    assert 8 < small["registers"] <= large["registers"] == registers


@pytest.mark.parametrize(("target", "gates"), [("x86-64-v3", False), pytest.param("sm_90", True, marks=needs_triton)])
def test_spills_gate_only_on_a_gpu(perf, target, gates):
    perf.compile(softmax, [meta(8, 64)], target)
    assert perf.metrics["spills"].gates is gates


def test_only_vectors_that_llvm_calls_spills_count():
    x86 = (
        "f:\n\t.loc 1 2 0\n# %bb.0:\n\tmov\tqword ptr [rsp], rdi # 8-byte Spill\n"
        "\tvmovups\tymmword ptr [rsp + 32], ymm7 # 32-byte Spill\n\tvmovups\tymmword ptr [rsp], ymm1\n"
        "\tvxorps\txmm1, xmm1, xmm1 # xmm9 = zero\n"
    )
    arm = "\tstp\td9, d8, [sp, #48] // 16-byte Folded Spill\n\tstp\tq8, q1, [sp, #16] // 32-byte Folded Spill\n"
    assert (usage_of(x86, X86_64), usage_of(arm, AARCH64)) == (Usage(4, 2, 1), Usage(2, 3, 2))
