"""Matmuls and convolutions: values, fusion, data tiling, packed weights and library calls."""

import gc
import threading
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from perfboard.compiler import compile, interpret, parse, to_text
from tests.compiler.support import BACK_ENDS, meta, run, tensor

back_ends = pytest.mark.parametrize("target", BACK_ENDS)

ONE_DISPATCH = {
    "ragged": (lambda a, b: a @ b, [(37, 53), (53, 29)]),
    "transposed": (lambda a, b: a.t() @ b.t(), [(53, 37), (29, 53)]),
    "into a transpose": (lambda a, b: (a @ b).t().contiguous(), [(40, 24), (24, 48)]),
    "long": (lambda a, b: a @ b / 50, [(7, 2500), (2500, 20)]),
    "by a vector": (lambda a, v: a @ v, [(37, 53), (53,)]),
    "of a vector": (lambda v, a, b: F.linear(v, a, b).tanh(), [(1, 53), (37, 53), (37,)]),
    "outer product": (lambda a, b: a @ b, [(37, 1), (1, 53)]),
    "batched": (lambda a, b: a @ b.mT * 0.5, [(2, 3, 17, 8), (2, 3, 21, 8)]),
    "broadcast": (lambda a, b: a @ b, [(2, 1, 17, 8), (3, 8, 21)]),
    "with a prologue": (lambda a, b: F.pad(a.relu(), (1, 2)) @ b, [(20, 13), (16, 40)]),
    "across a reshape": (lambda a, w, b: F.gelu((a @ w).reshape(4, 9, 2, 24) + b), [(36, 24), (24, 48), (9, 1, 24)]),
    "side by side": (lambda a, q, k: (a @ q, (a @ k).relu()), [(20, 16), (16, 32), (16, 24)]),
    "conv1d": (lambda x, w, b: F.conv1d(x, w, b, 2, 3, 2), [(2, 5, 41), (19, 5, 3), (19,)]),
    "conv2d": (lambda x, w, r: (F.conv2d(x, w, None, 1, 1) + r).relu(), [(2, 6, 9, 11), (20, 6, 3, 3), (2, 20, 9, 11)]),
    "strided": (lambda x, w: F.conv2d(x, w, None, (2, 3), (3, 0), (1, 2)), [(1, 3, 20, 23), (16, 3, 7, 2)]),
    "grouped": (lambda x, w: F.conv2d(x, w, None, 1, 1, 1, 3), [(2, 12, 8, 8), (18, 4, 3, 3)]),
    "depthwise": (lambda x, w: F.conv2d(x.permute(0, 3, 1, 2), w, None, 2, 2, 1, 24), [(1, 9, 9, 24), (24, 1, 5, 5)]),
}


@back_ends
@pytest.mark.parametrize("name", ONE_DISPATCH)
def test_one_generated_dispatch(name, target):
    function, shapes = ONE_DISPATCH[name]
    inputs = [tensor(shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert [d["kind"] for d in compile(function, inputs, target).describe()["dispatches"]] == ["kernel"]
    torch.testing.assert_close(run(function, inputs, target), function(*inputs), rtol=1e-4, atol=1e-4)


@back_ends
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.int8])
def test_other_types(dtype, target):
    a, b = tensor((19, 300), dtype), tensor((300, 21), dtype, seed=1)
    exact = (a.double() @ b.double()).to(dtype) if dtype.is_floating_point else (a.long() @ b.long()).to(dtype)
    torch.testing.assert_close(run(torch.matmul, [a, b], target), exact)


@back_ends
def test_padding_is_not_multiplied_with_an_infinity_beside_it(target):
    a, b = tensor((5, 19)), tensor((19, 7), seed=1)
    a[4, 18] = b[18, 6] = torch.inf
    torch.testing.assert_close(run(torch.matmul, [a, b], target), a @ b, equal_nan=True)


def test_the_inner_loop_is_a_register_tile_of_multiply_adds():
    program = compile(torch.matmul, [meta(96, 64), meta(64, 64)], "x86-64-v3")
    assert "6 x 16 accumulators" in program.explain()
    loops = [block for block in program.listings()["assembly"].split("\n.LBB") if "vfmadd" in block]
    assert any(block.count("vfmadd") % 12 == 0 and "rsp" not in block for block in loops)


def test_attention_is_one_dispatch_on_a_cpu():
    def function(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    inputs = [tensor((2, 3, 77, 24), seed=seed) for seed in range(3)]
    program = compile(function, inputs)
    assert (program.metrics["dispatches"], program.metrics["temp_bytes"]) == (1, 0)
    torch.testing.assert_close(program(*inputs), function(*inputs))


def test_data_tiling_is_a_pass_that_keeps_the_meaning():
    inputs = [tensor((20, 24)), tensor((24, 40)), tensor((10,))]
    program = compile(lambda a, w, b: (a @ w).reshape(20, 4, 10) + b, inputs, "x86-64-v3")
    tiled = program._compilation.graphs["tile_data"]
    assert [node.op.label for node in tiled.nodes][:4] == ["pack", "pack", "tiled_matmul", "unpack"]
    want = interpret(program._compilation.graphs["input"], *inputs)
    torch.testing.assert_close(interpret(parse(to_text(tiled)), *inputs), want)
    assert len(program._compilation.dispatches) == 1


FROZEN = {"pack_weights": True}


@pytest.fixture
def packings(monkeypatch):
    """Every packing of a weight."""
    from perfboard.compiler.runtime import weights

    calls = []
    monkeypatch.setattr(weights, "interpret", lambda *arguments: calls.append(arguments) or interpret(*arguments))
    return calls


@pytest.mark.parametrize(
    ("make", "shape"),
    [(lambda: torch.nn.Linear(24, 40), (3, 10, 24)), (lambda: torch.nn.Conv2d(5, 20, 3, padding=1), (1, 5, 9, 9))],
)
def test_a_frozen_weight_is_packed_once_and_again_after_each_change_that_torch_counts(make, shape, packings):
    module, x = make().requires_grad_(False), tensor(shape)
    program = compile(module, [x], options=FROZEN)
    changes = [
        lambda: None,
        lambda: module.weight[1, 1].add_(1),
        lambda: setattr(module.weight, "data", torch.randn_like(module.weight)),
        lambda: module.load_state_dict(make().state_dict()),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            torch.testing.assert_close(program(x), module(x), rtol=1e-4, atol=1e-4)
        assert len(packings) == count
    assert program.metrics["dispatches"] == 1


def test_modules_that_share_their_code_keep_a_packing_each_for_as_long_as_they_live(packings):
    modules, x = [torch.nn.Linear(24, 40).requires_grad_(False) for _ in range(2)], tensor((10, 24))
    torch.compiler.reset()
    for module in modules * 3:
        torch.testing.assert_close(torch.compile(module, backend="perfboard", options=FROZEN)(x), module(x))
    assert len(packings) == 2
    storage = weakref.ref(module.weight.untyped_storage())
    module.weight.data = torch.zeros(40, 24)
    packings.clear()
    gc.collect()
    assert storage() is None


def test_a_weight_made_in_inference_mode_is_never_stale():
    x = tensor((4, 64))
    for make in compile, lambda module, _, options: torch.compile(module, backend="perfboard", options=options):
        with torch.inference_mode():
            program = make(module := torch.nn.Linear(64, 128), [x], options=FROZEN)
            program(x)
            module.weight[1, 3] = 9
            torch.testing.assert_close(program(x), module(x))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, w: x @ w, (3, 5, 64)),
        (lambda x, w: x @ w[0, : x.shape[0]].t(), (16,)),
        (lambda x, w: x @ w[0], (5, 64)),
    ],
)
def test_what_is_kept_of_a_weight_does_not_depend_on_the_sizes_of_a_call(function, shape):
    w = tensor((3, 64, 16))
    program = compile(lambda x: function(x, w), [tensor((2, *shape))], dynamic={"x": 0}, options=FROZEN)
    for x in tensor((2, *shape)), tensor((9, *shape)), tensor((60, *shape)):
        torch.testing.assert_close(program(x), function(x, w), rtol=1e-4, atol=1e-4)
    static = compile(lambda x: function(x, w), [x], options=FROZEN)
    assert sum(packing.buffer.bytes for packing in static._compilation.plan.packing) <= w.nbytes


@back_ends
def test_a_convolution_of_nothing_but_padding(target):
    inputs = [tensor((1, 3, 4, 4)), tensor((4, 3, 1, 1))]
    assert run(lambda x, w: F.conv2d(x, w, padding=1)[..., 0, :] + 2, inputs, target).unique().tolist() == [2]


@pytest.mark.parametrize("make", [compile, lambda module, _: torch.compile(module, backend="perfboard")])
@pytest.mark.parametrize(
    ("layer", "shape"), [(lambda: torch.nn.Linear(64, 64), (16, 64)), (lambda: torch.nn.Conv2d(8, 16, 3), (1, 8, 5, 5))]
)
@torch.no_grad()
def test_by_default_a_program_sees_changes_that_torch_does_not_count(make, layer, shape, packings):
    torch.compiler.reset()
    module, x = layer(), tensor(shape)
    vector = parameters_to_vector(module.parameters())
    vector_to_parameters(vector, module.parameters())
    module.weight.grad = torch.zeros_like(module.weight).put_(torch.tensor(67), torch.tensor(1.0))
    program = make(module, [x])
    for change in (
        lambda: None,
        lambda: vector[104].add_(1),
        lambda: module.weight.data[1, 1].add_(1),
        lambda: module.weight.detach().numpy().put(5, 7),
        torch.optim.SGD([module.weight], lr=5, fused=True).step,
    ):
        change()
        torch.testing.assert_close(program(x), module(x), rtol=1e-4, atol=1e-4)
    assert not packings


def test_threads_calling_at_once_do_not_share_temporaries():
    module = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(4))).requires_grad_(False)
    inputs = [tensor((200, 64), seed=seed) for seed in range(4)]
    program, wrong = compile(module, inputs[:1]), []

    def call(x):
        want = module(x)
        wrong.extend(x for _ in range(50) if not torch.allclose(program(x), want, atol=1e-5))

    threads = [threading.Thread(target=call, args=[x]) for x in inputs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


@back_ends
def test_a_library_call_reads_views_in_place_and_is_counted(target):
    graph = parse("""
        input a: f32[12, 20]
        input b: f32[12, 9]
        at = permute(a, dims=[1, 0])
        c = matmul(at, b, library=true)
        d = relu(c)
        output d
        output c order=[1, 0]
    """)
    inputs = [tensor((12, 20), offset=3), tensor((12, 9))]
    metrics = compile(graph, inputs, target).metrics
    assert (metrics["dispatches"], metrics["library_calls"], metrics["fallback_ops"]) == (2, 1, 0)
    torch.testing.assert_close(run(graph, inputs, target), interpret(graph, *inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("side", "target", "options", "calls"),
    [
        (2048, "x86-64-v3", {}, 1),
        (2048, "x86-64-v3", {"library_calls": False}, 0),
        (2000, "x86-64-v3", {}, 0),
        (2048, "x86-64-v4", {}, 0),
    ],
)
def test_only_a_large_matmul_is_handed_to_torch_on_a_cpu(side, target, options, calls):
    program = compile(torch.matmul, [meta(side, 2048), meta(2048, 2048)], target, options=options)
    assert (program.metrics["dispatches"], program.metrics["library_calls"]) == (1, calls)
    assert ("library call: matmul" in program.explain()) == bool(calls)
