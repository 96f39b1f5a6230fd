"""GPU accesses are emitted as wide as the analysis says: in the suites, in small blocks, and when realigned."""

import importlib
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import Schedule, compile
from perfboard.compiler.gpu import code, machine_code
from perfboard.compiler.gpu.autotune import CANDIDATES
from perfboard.compiler.gpu.emit import frames
from perfboard.compiler.gpu.emit.source import write_source
from perfboard.compiler.gpu.schedule.blocks import Tuning
from perfboard.plugins.pytest.fixture import Perf
from tests.compiler.support import assert_matches_eager, meta, needs_triton, tensor
from tests.paths import ROOT

pytestmark = needs_triton

SUITES = ROOT / "suites"
NAMES = sorted(path.stem for path in SUITES.glob("test_*.py") if "Case(" in path.read_text(encoding="utf-8"))
bf16 = torch.bfloat16


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(SUITES)
    monkeypatch.setenv("PERFBOARD_VERIFY", "0")
    return importlib.import_module


def measured(test, case, target):
    perf = Perf(SimpleNamespace(enabled=False))
    test(perf, case, target)
    return perf


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("turn", "target"), [(0, "sm_80"), (1, "gfx942")])
@pytest.mark.slow
def test_every_suite_compiles_with_its_widths(suite, name, turn, target):
    """The cases take turns at the two targets that `make self-check` leaves out. `make gpu-code` has them all."""
    (test,) = (f for key, f in vars(suite(name)).items() if key.startswith("test_") and key != "test_pretrained")
    for case in list(test.pytestmark[0].args[1])[turn::2]:
        perf = measured(test, case, target)
        assert {"instructions", "registers", "spills", "shared_memory", "load_width"} <= perf.metrics.keys()
        assert ("ptx" if target == "sm_80" else "amdgcn") in perf.artifacts


def test_a_suite_fails_where_an_access_is_emitted_narrower(suite, monkeypatch):
    monkeypatch.setattr(frames.Frame, "vector", lambda *_: None)
    with pytest.raises(AssertionError, match=r"is emitted [48] B wide, and not 16 B"):
        measured(suite("test_models").test_block, "resnet_stem", "sm_90")


def pooled(x):
    return F.max_pool2d(x, 3, 2, 1).contiguous()


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x, b: x.sum(0) * b, [tensor([300, 24]), tensor([24])]),
        (lambda x, b: x.amax(0) > b, [tensor([70, 48], torch.int8), tensor([48], torch.int8)]),
        (lambda x: x.softmax(0).to(bf16), [tensor([40])]),
        (pooled, [tensor([1, 12, 8, 8], strides=[768, 1, 96, 12])]),
        (lambda a, b, c: a @ b + c, [tensor([20, 16]), tensor([16, 24]), tensor([24])]),
    ],
)
def test_blocks_with_too_few_elements_for_their_threads(suite, function, inputs):
    assert list(suite("perfboard_widths").mismatches(compile(function, inputs, "sm_90"))) == []
    assert_matches_eager(function, inputs, "sm_90")


def test_an_unrolled_loop_is_a_dimension_of_the_block_unless_its_steps_depend_on_each_other():
    inputs, tiled = [tensor([6, 8]), tensor([8, 32])], Schedule().tile([3, 32, 0])
    assert "tl.full([4, 32]" in compile(torch.matmul, inputs, "sm_90", schedule=tiled.vectorize()).listings()["triton"]
    assert_matches_eager(torch.matmul, inputs, "sm_90", schedule=Schedule().tile([1, 32, 0]).unroll(2, 4).vectorize())


def test_a_merged_access_has_the_width_of_its_like_or_else_of_line_0():
    text = "\t.loc 1 5 0\n\tglobal_load_dwordx2 v0\n\t.loc 1 0 0\n\tglobal_store_dwordx4 v0\n"
    lines = {5: [(0, 0)], 6: [(1, 0)], 7: [(1, 1)], 8: [(1, 2)]}
    likenesses = {(0, 0): (False, "a"), (1, 0): (False, "a"), (1, 1): (False, "b"), (1, 2): (True, "a")}
    assert machine_code.access_widths(text, lines, likenesses).by_access == {(0, 0): 8, (1, 0): 8, (1, 2): 16}


def stencil(x):
    p = F.pad(x, (1, 1, 1, 1))
    return p[:-2, 1:-1] + p[2:, 1:-1] - p[1:-1, :-2] * p[1:-1, 2:]


@pytest.fixture
def realigning(monkeypatch):
    tuning = Tuning(realigns=True)
    assert tuning in CANDIDATES
    monkeypatch.setattr(code, "write_source", lambda kernel, target: write_source(kernel, target, tuning))


@pytest.mark.parametrize(
    ("function", "x", "loads"),
    [
        (lambda x: x[4:-4] + x[3:-5], tensor([2100]), 2),
        (lambda x: x[8:-8] - x[5:-11], tensor([2104], bf16), 2),
        (lambda x: F.pad(x, (3, 13), value=7), tensor([1024], torch.int8), 2),
        (lambda x: x[:, :-4] * x[:, 1:-3], tensor([5, 36], torch.float64), 2),
        (stencil, tensor([9, 40]), 5),
    ],
)
def test_realigned_loads_are_all_vectors_and_stay_inside_the_tensor(realigning, function, x, loads):
    program = compile(function, [x], "sm_90")
    assert program.listings()["triton"].count("tl.load") == loads
    assert (program.metrics["load_width"], program.metrics["shared_memory"]) == (16, 0)
    assert_matches_eager(function, [x], "sm_90", exact=True)


@pytest.mark.parametrize("x", [meta(37), meta(36, offset=1)])
def test_a_tensor_that_begins_or_ends_inside_a_vector_is_not_realigned(realigning, x):
    assert "tl.split" not in compile(lambda x: x[4:32] + x[2:30], [x], "sm_90").listings()["triton"]
