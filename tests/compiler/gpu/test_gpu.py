"""The Triton back end, without a GPU: its source, its PTX and its interpreter."""

import re

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import CompileError, TargetUnavailableError, compile, pack
from perfboard.compiler.gpu import interpreter, machine_code, toolchain
from tests.compiler.support import assert_matches_eager, meta, needs_triton, tensor

pytestmark = needs_triton


def instructions(program):
    return sorted(set(re.findall(r"\b(?:ld|st)\.global\S*", program.listings()["ptx"])))


@pytest.mark.parametrize("function", [lambda x: x[4:-4] + x[3:-5], lambda x: x[3:-5] + x[4:-4]])
def test_a_misaligned_fork_narrows_only_itself(function):
    program = compile(function, [meta(36)], "sm_90")
    assert (program.metrics["vector_factor[x]"], program.metrics["vector_factor[out0]"]) == (1, 4)
    assert instructions(program) == ["ld.global.b32", "ld.global.v4.b32", "st.global.v4.b32"]


@pytest.mark.parametrize(("columns", "padded"), [(500_000, 0), (499_999, 1)])
def test_a_pack_that_divides_has_no_mask(columns, padded):
    program = compile(lambda x: pack(x, [1, 0], [16, 1], [1, 0], 0.0), [meta(1200, columns)], "sm_90")
    assert program._compilation.plan.outputs[0].type.shape == (31250, 1200, 16, 1)
    assert program.metrics["padded_packs"] == padded
    assert bool(re.search(r"@%p\d+ (ld|st)\.global", program.listings()["ptx"])) == padded


def test_indices_widen_only_past_32_bits():
    small, large = (
        compile(lambda x: x.t().contiguous(), [meta(rows, 1 << 16)], "sm_90") for rows in (1 << 14, 1 << 16)
    )
    assert "int64" not in small.listings()["triton"]
    assert "int64" in large.listings()["triton"]
    assert large.metrics["load_width"] == large.metrics["store_width"] == 16


def test_a_maths_table_is_not_counted_as_a_tensor():
    assert compile(torch.sin, [meta(4096)], "sm_90").metrics["load_width"] == 16


def test_listings_name_no_file():
    assert ".py" not in compile(torch.neg, [meta(64)], "sm_90").listings()["ptx"]


def test_several_blocks_and_several_nests():
    def function(x, y):
        return F.pad(x.t(), (3, 5)).contiguous(), (y * 2)[1:], x[0, 0] + 1

    inputs = [tensor([130, 75]), tensor([5000])]
    assert compile(function, inputs, "sm_90").metrics["dispatches"] == 1
    assert_matches_eager(function, inputs, "sm_90", exact=True)


def test_a_call_on_cpu_tensors_points_to_the_interpreter():
    with pytest.raises(TargetUnavailableError, match=r"runs on CUDA tensors.*interpret"):
        compile(torch.neg, [tensor([8])], "sm_90")(tensor([8]))


def test_the_interpreter_notices_an_overrun_and_carries_on():
    source = compile(torch.neg, [meta(128)], "sm_90").listings()["triton"]
    with pytest.raises(CompileError, match="outside its buffer"):
        interpreter.run(source, 1, [torch.ones(127), torch.ones(128)], [False, True])
    result = torch.zeros(128)
    interpreter.run(source, 1, [torch.ones(128), result], [False, True])
    assert result.tolist() == [-1] * 128


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [("x_ptr + i0", "x_ptr + i0 // 2", "not adjacent"), ("i0 < 100", "i0 < 99", "changes within a group")],
)
def test_the_interpreter_notices_a_false_hint(right, wrong, message):
    source = compile(lambda x: -x, [meta(100)], "sm_90").listings()["triton"].replace(right, wrong)
    with pytest.raises(CompileError, match=message):
        interpreter.run(source, 1, [torch.ones(100), torch.ones(100)], [False, True])


def test_the_interpreter_lets_an_idle_lane_spoil_a_sum():
    source = compile(torch.sum, [meta(100)], "sm_90").listings()["triton"]
    result = torch.zeros(())
    interpreter.run(re.sub(r"tl.where\(m0, (\w+), \w+\)", r"\1", source), 1, [torch.ones(100), result], [False, True])
    assert result.isnan()


def test_equal_kernels_are_compiled_once_and_not_kept_without_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compiled, plain = [], toolchain._request
    monkeypatch.setattr(toolchain, "_request", lambda *arguments: compiled.append(arguments) or plain(*arguments))
    program = compile(lambda x: x.exp().exp().exp(), [meta(64)], "sm_90", options={"fuse": False, "cache": False})
    assert (program.metrics["dispatches"], len(compiled), list(tmp_path.iterdir())) == (3, 1, [])
    assert compile(torch.exp, [meta(64)], "sm_90").metrics["load_width"] == 16
    assert list(tmp_path.iterdir())


def test_reading_ptx():
    text = """
        .loc 1 5 0
        // begin inline asm
        .loc 1 6 0
        @%p1 ld.global.L1::evict_last.v2.b64 { %rd1, %rd2 }, [ %rd3 ];
        // end inline asm
        ld.global.b16 { %rs1 }, [ %rd3 ];
        .loc 1 6 0
        ld.global.nc.b32 %r1, [%rd9];
        .loc 1 7 0
        st.global.v4.b32 [ %rd4 ], { %r1, %r2, %r3, %r4 };
    """
    widths = machine_code.access_widths(text, {5: [(0, 0)], 7: [(0, 1)]})
    assert (widths.loads, widths.stores, widths.by_access) == ([16, 2], [16], {(0, 0): 2, (0, 1): 16})


def test_subnormal_numbers_are_not_flushed():
    assert ".ftz" not in compile(torch.floor, [meta(64)], "sm_90").listings()["ptx"]
