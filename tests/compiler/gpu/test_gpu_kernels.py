"""Each way in which the Triton back end writes a part: its values, and that Triton compiles it."""

import re

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import Builder, Schedule, Symbol, compile
from perfboard.compiler.gpu.emit import reductions
from tests.compiler.support import meta, needs_triton, run, tensor

pytestmark = needs_triton

bf16, f16, f64 = torch.bfloat16, torch.float16, torch.float64
GENERATED = {"library_calls": False}


def indices(*shape, below):
    return torch.randint(below, shape, generator=torch.Generator().manual_seed(0))


def with_nan(*shape, dtype=torch.float32):
    x = tensor(shape, dtype)
    x[1, 2] = float("nan")
    return x


def reused_row(x):
    """Too many uses to compute each anew, so the value passes through scratch, and is read in other lanes."""
    y = (x - x.mean(1, keepdim=True)).exp()
    return sum(y.roll(shift, 1) for shift in range(20))


# A function, its inputs, and a pattern that shows the way in its source.
CASES = {
    "held row": (lambda x: (x.sum(1), x.amax(1)), [with_nan(5, 37)], r"tl\.sum"),
    "looped row": (lambda x: x.amin(1), [with_nan(3, 9001, dtype=f64)], "for start"),
    "columns": (lambda x: x.mean(0).relu(), [tensor([700, 44], bf16)], "for start"),
    "split": (lambda x: x.sum(), [tensor([70_001])], "partial"),
    "broadcast term": (lambda x: x.expand(3, 21).sum(1), [tensor([3, 1])], "tl.where"),
    "small integers": (lambda x: (x.amax(0), x.sum(0, dtype=torch.int8)), [tensor([19, 5], torch.int8)], "max__i8"),
    "truth values": (lambda x: (x.any(1), x.all(1)), [tensor([40, 5], torch.bool)], "or__bool"),
    "product": (lambda x: x.prod(1), [tensor([4, 7])], "mul__f64"),
    "window": (lambda x: F.max_pool2d(x, 3, 2, 1), [tensor([2, 3, 14, 14])], r"for r1"),
    "softmax": (lambda x: x.softmax(1), [tensor([9, 61], f16)], r"\A(?!.*for )"),
    "long softmax": (lambda x: x.log_softmax(1), [tensor([2, 17_000])], "for start"),
    "softmax side by side": (lambda x: x.softmax(0), [tensor([30, 50])], r"\[:, None\]"),
    "group norm": (lambda x, g: F.group_norm(x, 2, g), [tensor([2, 6, 5, 5]), tensor([6])], "rsqrt"),
    "whole tensor": (lambda x: x / x.sum(1, keepdim=True).abs().amax(), [tensor([6, 20])], "max__f32"),
    "argmax": (lambda x: x.argmax(1), [with_nan(7, 50)], "min__i32"),
    "rows within rows": (lambda x: x.sum(2).softmax(1), [tensor([40, 6, 10])], "max__f32"),
    "workspace": (reused_row, [tensor([3, 24])], "debug_barrier"),
    "gather": (lambda x, i: x.gather(1, i), [tensor([5, 9]), indices(5, 14, below=9)], "status"),
    "embedding": (lambda i, w: F.layer_norm(w[i], [24]), [indices(2, 5, below=11), tensor([11, 24])], "status"),
    "matmul": (lambda a, b, c: (a @ b + c).relu(), [tensor([70, 45]), tensor([45, 33]), tensor([33])], "tf32x3"),
    "batched": (
        lambda a, b: a @ b.mT,
        [tensor([3, 20, 24], bf16), tensor([3, 36, 24], bf16)],
        r"dot\(v\d+, v\d+, acc0\)",
    ),
    "prologue": (lambda a, b: (a + 1) @ b.relu(), [tensor([20, 19], f16), tensor([19, 18], f16)], r"dot.*float16"),
    "convolution": (
        lambda x, w: F.conv2d(x, w, stride=2, padding=1, groups=2),
        [tensor([2, 6, 9, 9]), tensor([8, 3, 3, 3])],
        r"tl\.dot",
    ),
    "integer matmul": (torch.matmul, [tensor([17, 19], torch.int64), tensor([19, 20], torch.int64)], r"tl\.sum"),
}


def reference(function, inputs):
    """In f64, rounded once."""
    exact = function(*(x.double() if x.is_floating_point() else x for x in inputs))
    dtypes = torch.utils._pytree.tree_map(lambda y: y.dtype, function(*inputs))
    return torch.utils._pytree.tree_map(lambda y, dtype: y.to(dtype), exact, dtypes)


def assert_close(found, function, inputs):
    tolerance = 2e-2 if inputs[0].dtype in (bf16, f16) else 1e-4
    torch.testing.assert_close(found, reference(function, inputs), rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    function, inputs, pattern = CASES[name]
    assert re.search(pattern, compile(function, inputs, "sm_90", options=GENERATED).listings()["triton"], re.DOTALL)
    assert_close(run(function, inputs, "sm_90", options=GENERATED), function, inputs)


SCHEDULES = {
    "registers": (Schedule().tile([4, 16, 8]).vectorize().parallel([0, 1]), r"tile\d+ = "),
    "hoisted copy": (Schedule().tile([4, 16, 8]).pad(hoist=[1, 0, 0]).vectorize().parallel([0]), "debug_barrier"),
    "peeled": (Schedule().tile([4, 16, 8], peel=[0, 2]).vectorize().parallel([0]), r"if m\d"),
    "lanes along the sum": (Schedule().tile([2, 2, 8]).vectorize(2), r"tl\.sum"),
    "scalar": (Schedule().tile([0, 6, 0]).interchange([2, 0, 1]).unroll(1, 2), "for k"),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules(name):
    (schedule, pattern), inputs = SCHEDULES[name], [tensor([5, 9]), tensor([9, 17])]
    assert re.search(pattern, compile(torch.matmul, inputs, "sm_90", schedule=schedule).listings()["triton"])
    assert_close(run(torch.matmul, inputs, "sm_90", schedule=schedule), torch.matmul, inputs)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.pad(x.t(), (1, 2)).contiguous(),
        lambda x: (x.sum(0), x.amax(1), x[::2] + 1),
        lambda x: x.softmax(1),
        lambda x: x @ x.t(),
    ],
)
def test_one_kernel_serves_every_size(function):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dynamic = {"x": {0: Symbol("pid"), 1: Symbol("n", multiple=4)}}  # the first is also a name in every kernel
    target = "host" if device == "cuda" else "sm_90"
    program = compile(function, [tensor([5, 8]).to(device)], target, dynamic=dynamic, options=GENERATED)
    assert program.metrics["load_width"] > 4
    for shape in [5, 8], [3, 1100], [70, 12]:
        x = tensor(shape)
        found = program(x.cuda()) if device == "cuda" else program.interpret(x)
        torch.testing.assert_close(found, reference(function, [x]), rtol=1e-4, atol=1e-4, check_device=False)
    assert program.variants == 1


def test_a_quotient_of_sizes_rounds_down():
    b, low, high = Builder(), Symbol("low"), Symbol("high")
    b.input("x", "f32", [low.size, high.size])
    b.output(b.size((high.size - low.size) // 4))
    assert compile(b.finish(), target="sm_90").interpret(tensor([8, 3])) == (3 - 8) // 4


def test_a_long_sum_runs_in_two_levels(monkeypatch):
    monkeypatch.setattr(reductions, "MAX_STEPS", 2)
    inputs = [tensor([2, 30_001])]
    assert "chunk" in compile(lambda x: x.sum(1), inputs, "sm_90").listings()["triton"]
    assert_close(run(lambda x: x.sum(1), inputs, "sm_90"), lambda x: x.sum(1), inputs)


@pytest.mark.parametrize("bad", [-12, 11, 1 << 32])
def test_an_index_out_of_range_is_reported_and_not_followed(bad):
    with pytest.raises(IndexError, match="out of range for size 11"):
        run(lambda w, i: w[i], [tensor([11, 64]), torch.tensor([3, bad, 0])], "sm_90")


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: x.sum(1), [meta(64, 1024)]),
        (lambda x: x.sum(0), [meta(4096, 4096, dtype=bf16)]),
        (lambda x, g: F.layer_norm(x, [768], g), [meta(33, 768), meta(768)]),
        (lambda x: x.softmax(1), [meta(5, 16, dtype=f16)]),
        (lambda x: x.softmax(0), [meta(200, 1024)]),
        (lambda i, w: F.embedding(i, w), [meta(77, dtype=torch.int64), meta(1000, 96)]),
        (torch.matmul, [meta(256, 512, dtype=bf16), meta(512, 384, dtype=bf16)]),
    ],
)
def test_the_ptx_is_as_wide_as_the_analysis(function, inputs):
    (dispatch,) = compile(function, inputs, "sm_90", options=GENERATED)._compilation.dispatches
    wanted = {
        (number, position): access.factor * access.buffer.type.dtype.size
        for number, accesses in enumerate(dispatch.accesses)
        for position, access in enumerate(accesses)
        if access.adjacent and not (access.is_store and dispatch.nests[number].reduced)
    }
    assert wanted
    assert {site: dispatch.widths.by_access[site] for site in wanted} == wanted


def test_a_row_that_fits_is_loaded_once():
    program = compile(lambda x: F.group_norm(x, 4), [meta(8, 16, 7, 7)], "sm_90")
    assert program.listings()["triton"].count("tl.load") == 1


@pytest.mark.parametrize(("target", "instruction"), [("sm_80", "mma.sync"), ("sm_90", "wgmma"), ("gfx942", "mfma")])
def test_every_target_multiplies_16_bit_numbers_on_its_matrix_units(target, instruction):
    inputs = [meta(2048, 256, dtype=bf16), meta(256, 2048, dtype=bf16)]
    listings = compile(lambda a, b: (a @ b).softmax(1), inputs, target, options=GENERATED).listings()
    assert re.search(rf"{instruction}\S*bf16", listings.get("ptx") or listings["amdgcn"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
class TestOnADevice:
    def test_offsets_past_32_bits(self):
        x = torch.zeros(3 << 14, 1 << 16, dtype=torch.int8, device="cuda")
        x[-1, -5] = 7

        def function(x):
            return x.amax(1), x.amax(0), x[:, -8:] + 1

        torch.testing.assert_close(compile(function, [x])(x), function(x))

    def test_the_current_stream_is_used(self):
        """A graph captures only what is launched in its own stream."""
        x, graph = torch.zeros(64, 100, device="cuda"), torch.cuda.CUDAGraph()
        program = compile(lambda x: x.softmax(1), [x])
        program(x)
        with torch.cuda.graph(graph):
            found = program(x)
        x.normal_()
        graph.replay()
        torch.testing.assert_close(found, x.softmax(1))

    def test_an_infinite_operand_gives_what_torch_gives(self):
        a, b = torch.randn(2, 64, 64, device="cuda")
        a[3, 5] = torch.inf
        torch.testing.assert_close(compile(torch.matmul, [a, b])(a, b), a @ b, rtol=1e-4, atol=1e-4)
