"""The blocks of large GPU kernels: their shapes at full size, and their values at a size that can be interpreted."""

import functools
import re

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import compile, pack
from perfboard.compiler.gpu import autotune, code
from perfboard.compiler.gpu.emit import source
from perfboard.compiler.gpu.schedule import pointwise as point_blocks
from perfboard.compiler.gpu.schedule import rows as row_blocks
from tests.compiler.chains import random_chain
from tests.compiler.support import meta, needs_triton, run, tensor

pytestmark = needs_triton

bf16 = torch.bfloat16


def packed(x):
    return pack(x, [1, 0], [16, 1], [1, 0])


def stencil(x):
    return F.pad(x, (0, 0, 1, 0))[:-1] + F.pad(x, (0, 1))[:, 1:] - x


def blocks(function, inputs):
    decisions = compile(function, inputs, "sm_90")._compilation.decisions
    (decision,) = (decision for decision in decisions if decision.stage == "schedule")
    return decision


@pytest.fixture
def all_large(monkeypatch):
    for module in point_blocks, row_blocks:
        monkeypatch.setattr(module, "LARGE_NEST", 1)
    monkeypatch.setattr(point_blocks, "MIN_SHARED_BYTES", 1)
    monkeypatch.setattr(point_blocks, "MIN_OVERLAPPING_BLOCKS", 2)
    monkeypatch.setattr(row_blocks, "ENOUGH_PROGRAMS", 1)


@pytest.mark.parametrize(
    ("function", "inputs", "outcome"),
    [
        (torch.neg, [meta(15 << 22, dtype=bf16)], "blocks of 2048, warps: 4"),
        (torch.neg, [meta(1 << 16, dtype=bf16)], "blocks of 1024, warps: 4"),
        (lambda x: x.t().contiguous(), [meta(4096, 4096, dtype=bf16)], "blocks of 64 x 128, warps: 8"),
        (packed, [meta(1200, 50_000)], "blocks of 8 x 512, warps: 8"),
        (stencil, [meta(4096, 4096)], "blocks of 4 x 512, warps: 4"),
        (torch.mul, [meta(64, 512, 128), meta(512, 128)], "blocks of 4 x 512, warps: 4"),
        (torch.mul, [meta(4096, 4096), meta(4096)], "blocks of 1024, warps: 4"),
        (lambda x: F.layer_norm(x, [768]), [meta(8192, 768)], "blocks of 1 x 1024, warps: 1"),
        (lambda x: F.layer_norm(x, [768]), [meta(8, 768)], "blocks of 1 x 1024, warps: 4"),
        (lambda x: x.softmax(1), [meta(512, 50_000)], "blocks of 1 x 8192, warps: 32"),
        (torch.mm, [meta(8192, 96, dtype=bf16), meta(96, 576, dtype=bf16)], "128 x 64 x 32, warps: 4"),
        (torch.mm, [meta(4096, 4096, dtype=bf16)] * 2, "128 x 256 x 64, warps: 8"),
    ],
)
def test_shapes(function, inputs, outcome):
    assert blocks(function, inputs).outcome.endswith(outcome)


@pytest.mark.parametrize(
    ("function", "inputs", "reason"),
    [
        (packed, [tensor([75, 176])], "read together"),
        (lambda x: pack(x, [1, 0], [16, 1], [1, 0], 2.0), [tensor([75, 170], bf16)], "read together"),
        (stencil, [tensor([7, 1000])], "share a block"),
        (torch.mul, [tensor([6, 5, 132], bf16), tensor([5, 132], bf16)], "share a block"),
        (lambda x: x.t().contiguous(), [tensor([130, 200], bf16)], "lane order"),
        (lambda x: x.softmax(1), [tensor([9, 200])], "fit in registers"),
        (lambda x: x.softmax(1), [tensor([2, 17_001])], "loops"),
        (lambda x: x.amax(0), [tensor([5000, 12])], "side by side"),
    ],
)
def test_values(all_large, function, inputs, reason):
    assert reason in blocks(function, inputs).reason
    torch.testing.assert_close(run(function, inputs, "sm_90"), function(*inputs), rtol=1e-2, atol=1e-6)


def test_the_last_blocks_of_a_pack_overlap_and_need_no_mask(all_large):
    source = compile(packed, [meta(75, 176)], "sm_90").listings()["triton"]
    assert (source.count("tl.minimum"), re.findall(r"\bm\d", source)) == (2, [])


def test_random_chains_in_the_blocks_of_large_nests(all_large, monkeypatch):
    monkeypatch.setattr(point_blocks, "BLOCK_ELEMENTS", 4)
    monkeypatch.setattr(point_blocks, "TILE_ELEMENTS", 8)
    for seed in range(25):
        chain = random_chain(seed)
        found = run(chain.function, chain.arguments, "sm_90")
        torch.testing.assert_close(found, chain.function(*chain.arguments), rtol=0, atol=0, msg=f"seed {seed}")


@pytest.mark.parametrize(("rows", "columns"), [(64, 300), (380, 600)])
def test_a_wide_matmul_takes_its_blocks_in_bands(rows, columns):
    inputs = [tensor([2, rows, 16]).round(), tensor([2, 16, columns]).round()]
    assert re.search(
        r"pid % 2 \* \d+ \+ tl.arange\(0, \d+\)\[:, None", compile(torch.bmm, inputs, "sm_90").listings()["triton"]
    )
    torch.testing.assert_close(run(torch.bmm, inputs, "sm_90"), torch.bmm(*inputs))


def test_only_what_is_rounded_to_16_bits_takes_the_quick_exponential():
    def is_quick(function):
        return "tl.exp" in compile(function, [meta(64, dtype=bf16)], "sm_90").listings()["triton"]

    assert is_quick(torch.exp)
    assert not is_quick(lambda x: x.float().exp())
    x = torch.tensor([-torch.inf, -100, -80, -1, 0, 9, 88, 89, torch.inf, torch.nan], dtype=bf16)
    found = run(lambda x: (x.exp(), x.sigmoid()), [x], "sm_90")
    torch.testing.assert_close(found, (x.exp(), x.sigmoid()), equal_nan=True)


def test_every_candidate_of_autotuning_gives_the_same_values(monkeypatch):
    def function(x, y):
        return x.t().contiguous(), x.amax(0), x - x.amax(1, keepdim=True), y @ y.t()

    inputs, texts = [tensor([70, 130]), tensor([40, 24]).round()], set()
    for tuning in autotune.CANDIDATES:
        monkeypatch.setattr(code, "write_source", functools.partial(source.write_source, tuning=tuning))
        torch.testing.assert_close(run(function, inputs, "sm_90"), function(*inputs), rtol=0, atol=0)
        dispatches = compile(function, inputs, "sm_90")._compilation.dispatches
        texts.add(tuple((dispatch.code.source.text, dispatch.code.source.warps) for dispatch in dispatches))
    assert len(texts) > 4


@pytest.mark.parametrize(("divisor", "divides"), [(-4, False), (0.125, False), (3, True), (0, True), (2.0**127, True)])
def test_only_a_power_of_two_is_divided_by_multiplying(divisor, divides):
    x = torch.tensor([1e-44, 3e-38, -0.0, 7, 3e38, torch.nan])
    assert ("div_rn" in compile(lambda x: x / divisor, [x], "sm_90").listings()["triton"]) == divides
    torch.testing.assert_close(run(lambda x: x / divisor, [x], "sm_90"), x / divisor, rtol=0, atol=0, equal_nan=True)
