"""`compile` and calls: recompiling, modules, output orders, and a user's mistakes."""

import logging
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from perfboard.compiler import (
    Builder,
    CompileError,
    Options,
    Schedule,
    Symbol,
    UnsupportedError,
    compile,
    interpret,
    pack,
    parse,
    to_text,
)
from perfboard.compiler.program import variant_cache
from perfboard.compiler.targets import TARGETS
from tests.compiler.support import meta, tensor
from tests.paths import ROOT


def fork(x):
    return x[..., 1:] + x[..., :-1]


def test_each_new_signature_compiles_once(monkeypatch):
    compiled, real = [], variant_cache.compile_graph
    monkeypatch.setattr(variant_cache, "compile_graph", lambda *given: compiled.append(1) or real(*given))
    program = compile(fork, [tensor([4, 9])])
    metrics = dict(program.metrics)
    others = [tensor([5, 9]), tensor([4, 9], strides=[1, 4]), tensor([4, 9], torch.int32), tensor([4, 9], offset=1)]
    for x in [tensor([4, 9], seed=1), *others, *others]:
        torch.testing.assert_close(program(x), fork(x))
    assert len(compiled) == 5
    assert program.metrics == metrics


def test_meta_examples_serve_real_calls():
    assert compile(fork, [meta(4)])(torch.arange(4.0)).tolist() == [1, 3, 5]


def test_plain_arguments_are_part_of_the_signature():
    program, x = compile(lambda x, k: x * k, [torch.ones(2, dtype=torch.int32), 1]), torch.ones(2, dtype=torch.int32)
    assert [program(x, k).dtype for k in (1, 1.0)] == [torch.int32, torch.float32]
    assert program(x, 3).tolist() == [3, 3]


def test_one_tensor_given_twice_is_still_two_inputs():
    x = torch.ones(3)
    assert compile(torch.sub, [x, x])(x, 3 * x).tolist() == [-2] * 3


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.PReLU(1)
        self.register_buffer("shift", torch.arange(8.0))

    def forward(self, x):
        return x * self.inner.weight + self.shift


def test_a_module_follows_its_parameters():
    module, x = Scale(), tensor([3, 8])
    program = compile(module, [x])
    assert "vector_factor[shift]" in program.metrics
    for change in lambda: None, lambda: module.inner.weight.data.fill_(5), module.double:
        change()
        torch.testing.assert_close(program(x), module(x))


def test_a_module_follows_its_mode_and_replaced_parameters():
    class Switch(Scale):
        def forward(self, x):
            return super().forward(x) * (2 if self.training else 3)

    module, x = Switch(), tensor([3, 8])
    program = compile(module, [x])
    for change in module.eval, lambda: setattr(module.inner, "weight", torch.nn.Parameter(torch.ones(1))):
        change()
        torch.testing.assert_close(program(x), module(x))
    assert program.variants == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model[0], "negative_slope", 0.25),
        lambda model: model.append(torch.nn.Tanh()),
        lambda model: model[0].register_forward_hook(lambda module, inputs, y: y * 2),
        lambda model: model.register_forward_pre_hook(lambda module, inputs: -inputs[0]),
    ],
)
def test_a_module_follows_its_attributes_layers_and_hooks(change):
    model, x = torch.nn.Sequential(torch.nn.LeakyReLU(0.5)), tensor([8])
    program = compile(model, [x])
    change(model)
    torch.testing.assert_close(program(x), model(x))


SHIFT = 1


def test_a_function_follows_the_numbers_that_it_names(monkeypatch):
    scale, x = 2.5, torch.ones(1)
    program = compile(lambda x: x * scale + sum(SHIFT for _ in range(2)), [x])
    scale = 4.0
    assert program(x).item() == 6
    monkeypatch.setitem(globals(), "SHIFT", 3)
    assert program(x).item() == 10


def test_what_forward_assigns_in_eager_torch_does_not_disturb_the_program():
    class Remembering(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.last = None

        def forward(self, x):
            self.last = x + 1
            return self.last

    module, x = Remembering(), tensor([4])
    program, eager = compile(module, [x]), module(x)
    torch.testing.assert_close(program(x), eager)


def test_results_may_be_none():
    def change(x):
        x.add_(1)

    x = torch.zeros(2)
    first, second = compile(lambda x: (None, {"y": x + 1, "z": None}), [x], output_order=[0])(x)
    assert (first, second["y"].tolist(), second["z"]) == (None, [1, 1], None)
    assert (compile(change, [x])(x), x.tolist()) == (None, [1, 1])


def test_a_closure_and_inference_mode():
    with torch.inference_mode():
        table, x = torch.arange(4.0), torch.ones(4)
        assert compile(lambda x: x + table + torch.tensor([1.0, 0, 0, 0]), [x])(x).tolist() == [2, 2, 3, 4]


@pytest.mark.parametrize("order", [[None, (2, 0, 1)], {"out1": (2, 0, 1)}])
def test_output_order(order):
    x = tensor([2, 3, 4])
    first, second = compile(lambda x: (x + 1, x + 2), [x], output_order=order)(x)
    assert (first.stride(), second.stride()) == ((12, 4, 1), (3, 1, 6))
    torch.testing.assert_close(second, x + 2)


def test_a_graph_takes_any_strides_but_only_its_shapes():
    program = compile(parse("input x: f32[2, 2]\ny = neg(x)\noutput y"))
    assert program(torch.tensor([[1.0, 2], [3, 4]]).t()).tolist() == [[-1, -3], [-2, -4]]
    with pytest.raises(CompileError, match=r"input x must be f32\[2, 2\], not f32\[3\]"):
        program(torch.ones(3))
    with pytest.raises(CompileError, match="takes 1 input, not 0"):
        program()


def test_the_interpreter_takes_f64_for_a_more_exact_reference():
    (y,) = interpret(parse("input x: bf16[1]\ny = sqrt(x)\noutput y"), torch.tensor([2.0], dtype=torch.float64))
    assert y.item() == 2**0.5


def test_threads_can_compile_and_call_at_once():
    program = compile(fork, [tensor([100])])

    def check(size):
        x = tensor([size])
        return all(torch.equal(program(x), fork(x)) for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, [100, 200_000, 300, 400] * 3))


@pytest.mark.slow
def test_generated_code_is_the_same_in_every_process():
    script = (
        "import hashlib; from perfboard.compiler import compile; from tests.compiler.chains import random_chain\n"
        "chains = [random_chain(seed, 7) for seed in range(25)]\n"
        "programs = [compile(c.function, c.arguments, 'neoverse-n1') for c in chains]\n"
        "print(hashlib.sha256(repr([(p.listings(), p.metrics, p.explain()) for p in programs]).encode()).hexdigest())"
    )
    root = str(ROOT)
    environments = [{**os.environ, "PYTHONHASHSEED": seed} for seed in "12"]
    first, second = (subprocess.check_output([sys.executable, "-c", script], env=e, cwd=root) for e in environments)
    assert first == second


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.to(torch.int16), "unknown element type torch.int16"),
        (lambda x: torch.fft.fft(x).real, "unknown element type torch.complex64"),
        (lambda x: x.nonzero(), "depends on a tensor's values"),
        (lambda x: x * x.sum().item(), "depends on a tensor's values"),
        (lambda x: x.as_strided([2], [1], 1), "depends on how a tensor is stored"),
        (lambda x: x.to("meta"), r"more than one device \(cpu and meta\)"),
        (lambda x: x + torch.ones(3), "tracing failed: .*broadcast"),
        (lambda x: x if x[0] > 0 else -x, "depends on a tensor's values"),
        (lambda x: x * float(x.numpy()[0]), "depends on a tensor's values"),
        (lambda x: x[None].double() @ x[:, None], r"must have one type, not f64\[1, 4\] and f32\[4, 1\]"),
        (lambda x: pack(x, [0], [3]), "tile 3 does not divide size 4"),
    ],
)
def test_an_error_names_the_users_line(function, cause):
    with pytest.raises(CompileError, match=f"test_program.py:{function.__code__.co_firstlineno}: .*{cause}"):
        compile(function, [tensor([4])])


@pytest.mark.parametrize(
    ("function", "settings", "cause"),
    [
        (torch.neg, {"target": "sm90"}, "unknown target 'sm90'; the targets are host, "),
        (torch.neg, {"target": ["sm_90"]}, "unknown target"),
        (torch.neg, {"options": {"fusion": False}}, "unknown option 'fusion'"),
        (torch.neg, {"options": {"fuse": "no"}}, "must be True or False"),
        (torch.neg, {"output_order": (0, 1)}, "must name each of the 1 dimensions once"),
        (torch.neg, {"output_order": {"y": (0,)}}, "output_order names y, but the outputs are out0"),
        (lambda x: x.unsqueeze_(0), {}, "changing an input's shape or strides in place"),
        (torch.neg, {"schedule": "tile"}, "must be a Schedule, or a dict of them, not str"),
        (lambda x: x, {"schedule": Schedule()}, "no loops to schedule"),
        (lambda x: x.sum() + x.amax(), {"schedule": Schedule()}, r"could be for v\d+ \(reduce.*, v\d+ \(reduce"),
        (torch.neg, {"schedule": {"y": Schedule()}}, r"no op makes a value named 'y'.* out0 \(neg"),
        (lambda x: 3, {}, "^the function must return tensors, .* not int"),
        (lambda x: None, {}, "must return tensors or change an input"),
        (lambda x, y: x, {}, "^tracing failed: .*missing 1 required positional argument: 'y'"),
        (torch.add, {"target": torch.ones(4)}, "give all example inputs in one list"),
        (torch.neg, {"target": "cuda"}, "host is whichever device the tensors are on"),
        (torch.nn.ReLU, {}, "cannot compile the class ReLU: give an instance"),
        (torch.nn.LazyLinear(2), {}, "a LazyLinear has no weights yet; call the model once first"),
        (torch.nn.Sequential(torch.nn.Unflatten(0, (2, 2)), torch.nn.BatchNorm1d(2)), {}, r"call eval\(\)"),
        ("x + 1", {}, "cannot compile a str"),
    ],
)
def test_wrong_use(function, settings, cause):
    x = torch.ones(4)
    with pytest.raises(CompileError, match=cause):
        compile(function, [x], **settings)
    assert x.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: compile(torch.neg, {"input": torch.ones(2)}), "must be a list of the arguments in order, not a dict"),
        (lambda: compile(torch.neg, 2.0), "must be a list of the arguments in order, not a float"),
        (lambda: compile(torch.neg, np.ones(2)), "must be a list of the arguments in order, not a ndarray"),
        (lambda: compile(torch.neg, [np.ones(2)]), "an argument of type ndarray is not supported"),
        (lambda: compile(torch.cat, [[torch.ones(2)]]), "a list holds tensors; pass each as an argument of its own"),
        (lambda: interpret(torch.neg, torch.ones(2)), "expected a Graph"),
        (lambda: interpret(parse("input x: f32[2]\noutput x")), "takes 1 input, not 0"),
        (lambda: interpret(parse("input x: f32[2]\noutput x"), torch.ones(3)), r"must be f32\[2\], not f32\[3\]"),
        (lambda: Options(fuse="no"), "option fuse must be True or False"),
        (lambda: Symbol(3), "3 cannot name a symbol"),
        (lambda: Symbol("n", least=2.5), "least value of symbol n must be a whole number"),
        (lambda: Schedule().pad(transpose=1), "transpose must be a list of lists"),
        (lambda: Schedule().unroll(0, 2.0), "factor must be a whole number"),
        (lambda: Builder().slice(torch.ones(2), 0), "expected a value of the graph, found a Tensor"),
        (lambda: Builder().input("x", "f32", 4), "shape must be a list, not 4"),
        (lambda: (b := Builder()).reduce("sum", b.iota(4), 0), "dims must be a list, not 0"),
        (lambda: Builder().pointwise("relu", 1), "unknown function relu; the functions are add, "),
        (lambda: pack(torch.ones(4), 0, 2), "inner_dims_pos must be a list, not 0"),
        (lambda: pack(torch.ones(4), [0], [2.0]), "tiles must be whole numbers, not 2.0"),
        (lambda: pack(np.ones(4), [0], [2]), "the source must be a torch tensor, not ndarray"),
        (lambda: parse(b"output x"), "parse takes the text of a graph, not a bytes"),
        (lambda: parse("symbol n least=2.5"), ":1: the least value of symbol n must be a whole number"),
        (lambda: to_text(torch.neg), "expected a Graph"),
        (lambda: Builder().cast(1.0, "f32"), "expected a value of the graph, found a float"),
    ],
)
def test_wrong_arguments(make, cause):
    with pytest.raises(CompileError, match=cause):
        make()


def test_shapes_that_do_not_fit_are_one_line_and_no_log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger(FakeTensorMode.__module__), "handlers", [caplog.handler])
    with pytest.raises(CompileError, match=r"^tracing failed: [^\n]*\[4, 7\] X \[8, 2\][^\n]*$"):
        compile(torch.nn.Linear(8, 2), [torch.ones(4, 7)])
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_is_refused():
    with pytest.raises(UnsupportedError, match="a TorchScript module is not supported"):
        compile(torch.jit.trace(torch.nn.ReLU(), torch.ones(2)), [torch.ones(2)])


def test_the_target_is_a_name_that_compile_takes():
    name = compile(torch.neg, [meta(4)]).target
    assert name in TARGETS
    assert compile(torch.neg, [meta(4)], name).describe()["target"] == name


def test_changing_a_captured_tensor_is_refused_and_leaves_it_alone():
    count = torch.zeros(1)
    with pytest.raises(CompileError):
        compile(lambda x: x + count.add_(1), [torch.ones(1)])
    assert count.item() == 0


@pytest.mark.parametrize(
    "argument", [[torch.ones(2)], torch.ones(2).to_sparse(), torch.ones(2, dtype=torch.cfloat).conj().imag]
)
def test_inputs_that_are_not_plain_memory_are_refused(argument):
    with pytest.raises(UnsupportedError):
        compile(torch.neg, [torch.ones(2)])(argument)


class Cached(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.plain = None, torch.ones(4)

    def forward(self, x):
        if self.table is None:
            self.table = self.extra = torch.arange(4.0).cos()
        return x * self.table + self.plain


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: lambda x: [module][0](x), lambda m: m.forward])
def test_tracing_leaves_no_tensor_of_its_own_in_a_module(wrap):
    module, x = Cached(), tensor([4])
    program = compile(wrap(module), [x])
    assert (module.table, hasattr(module, "extra")) == (None, False)
    torch.testing.assert_close(program(x), module(x))
    module.plain = torch.zeros(4)
    torch.testing.assert_close(program(x), module(x))


def test_a_module_that_replaces_its_buffer_is_refused_and_keeps_it():
    class Running(Scale):
        def forward(self, x):
            self.shift = self.shift * 0.9 + x
            return self.shift

    module = Running()
    with pytest.raises(CompileError, match="replaces one of its module's tensors"):
        compile(module, [tensor([8])])
    assert module.shift.tolist() == list(range(8))


def test_a_captured_tensor_never_goes_stale():
    x, weight = torch.ones(2), torch.tensor(2.0)
    program = compile(lambda x: x * weight, [x])
    weight = torch.tensor(3.0)
    assert program(x).tolist() == [3, 3]
    for read in torch.Tensor.item, torch.Tensor.tolist:
        with pytest.raises(CompileError, match="depends on a tensor's values"):
            compile(lambda x, read=read: x * read(weight), [x])


def test_meta_examples_for_a_real_module():
    module = Scale()
    program = compile(module, [meta(3, 8)])
    assert program.metrics["dispatches"] == 1
    torch.testing.assert_close(program(tensor([3, 8])), module(tensor([3, 8])))


def into_out(x):
    return torch.neg(x.contiguous(), out=torch.empty_like(x))


@pytest.mark.parametrize("function", [lambda x: x.roll(1, 2), into_out, lambda x: torch.lerp(x, x.contiguous(), 0.5)])
def test_strides_of_channels_last_results(function):
    x = tensor([2, 4, 6, 8]).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(compile(function, [x])(x), function(x), check_stride=True)


def test_a_view_whose_elements_overlap_is_copied():
    x = torch.arange(6.0).unfold(0, 3, 1)
    assert compile(lambda x: x[1:], [x])(x).tolist() == x[1:].tolist()


def test_assigning_to_data_is_refused():
    def function(x):
        y = x * 2
        y.data = x + 1
        return y

    with pytest.raises(CompileError, match=r"\.data is not supported"):
        compile(function, [torch.ones(2)])


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_a_tensor_without_data_is_refused():
    program = compile(torch.neg, [torch.ones(2)])
    with pytest.raises(UnsupportedError, match="a FakeTensor has no data"):
        program(FakeTensorMode().from_tensor(torch.ones(2)))


def shrunk(x, size):
    x.untyped_storage().resize_(size)
    return x


@pytest.mark.parametrize("left", ["nothing", "all but the last element"])
@pytest.mark.parametrize(("start", "step"), [(0, 1), (16, 1), (19, 3)])
def test_a_view_past_the_end_of_its_storage_is_refused(start, step, left):
    x, short, weight = (torch.ones(64)[start::step][:8] for _ in range(3))
    size = 0 if left == "nothing" else 4 * (start + 7 * step)
    program = compile(lambda x: x + weight, [x])
    refused = pytest.raises(UnsupportedError, match=f"has no data: it needs {4 * (start + 7 * step + 1)} bytes")
    with refused:
        program(shrunk(short, size))
    assert program(shrunk(x, 4 * (start + 7 * step + 1))).tolist() == [2] * 8
    shrunk(weight, size)
    with refused:
        program(x)


@pytest.mark.parametrize("start", [16, 19])
def test_torch_compile_refuses_such_a_view_and_goes_on(start):
    torch.compiler.reset()
    compiled, x = torch.compile(lambda x: x + 1, backend="perfboard"), torch.ones(64)[16:24]
    compiled(x)
    with pytest.raises(UnsupportedError, match="has no data"):
        compiled(shrunk(torch.ones(64)[start : start + 8], 80))
    assert compiled(x).tolist() == [2] * 8


def test_inputs_change_in_place():
    def function(x, k, y):
        x[1:].mul_(k)
        y += x
        return y.sum(), x

    ours, eager = ([tensor([5]), 3, tensor([5], strides=[2], seed=1)] for _ in range(2))
    program = compile(function, ours, output_order=[None, [0]])
    torch.testing.assert_close((program(*ours), ours), (function(*eager), eager))
    assert re.search(r"y at tests/compiler/program/test_program.py:\d+: copy back", program.explain())
    with pytest.raises(CompileError, match="x is changed in place, so it cannot share memory with y"):
        program(ours[0], 3, ours[0])


@pytest.mark.parametrize(
    ("function", "fallbacks"),
    [
        (lambda x: (x + 1).sort(0)[1] * 2, 1),
        (lambda x: (x.t() + 1).contiguous().view(torch.uint8) >> 1, 1),
        (lambda x: (torch.rand(3), torch.randn_like(x.t()), torch.rand(2) + x[0, :2])[1:], 3),
        (lambda x: torch.linalg.inv(x[:, :4]) + 1, 2),
        (lambda x: (x.t() * 2).as_strided([2, 3], [7, 2], 1), 0),
    ],
)
def test_an_unknown_operator_runs_in_eager_torch(function, fallbacks):
    x = tensor([4, 6])
    program, results = compile(function, [x]), []
    for run in program, function:
        torch.manual_seed(0)
        results.append((run(x), torch.rand(1)))
    torch.testing.assert_close(*results)
    assert program.metrics["fallback_ops"] == fallbacks
    graph = program._compilation.graphs["input"]
    assert parse(to_text(graph)) == graph


@pytest.mark.parametrize(
    "function",
    [torch.pow, lambda x, y: (x + y).sort(1).values, lambda x, y: torch.cat([x, y.new_ones(2, 3)]) ** y.sum()],
)
def test_eager_torch_can_be_handed_an_empty_operand(function):
    inputs = [torch.ones(0, 3, dtype=torch.int64) for _ in range(2)]
    torch.testing.assert_close(compile(function, inputs)(*inputs), function(*inputs))


def test_autocast_is_part_of_the_signature():
    x = tensor([4, 4])
    program = compile(torch.matmul, [x, x])
    with torch.autocast("cpu"):
        torch.testing.assert_close(program(x, x), x @ x)
    assert program(x, x).dtype == torch.float32


@pytest.mark.parametrize(("options", "constant"), [(None, False), ({"pack_weights": True}, True)])
def test_captured_tensors_are_constant_only_if_declared_frozen(options, constant):
    graph = compile(Scale(), [tensor([3, 8])], options=options)._compilation.graphs["input"]
    assert [port.constant for port in graph.inputs] == [False, constant, constant]


@pytest.mark.parametrize(
    ("function", "key", "label"),
    [
        (lambda x: (x @ x).relu(), None, "matmul"),
        (lambda x: x.sin().cos(), None, "cos"),
        (lambda x: (x.sin(), x.cos()), "out1", "cos"),
    ],
)
def test_a_schedule_finds_its_op(function, key, label):
    x, schedule = tensor([8, 8]), Schedule().tile([4, 4, 0][: 2 + (label == "matmul")])
    program = compile(function, [x], schedule={key: schedule} if key else schedule)
    nodes = program._compilation.graphs["input"].nodes
    assert [(node.op.label, node.schedule) for node in nodes if node.schedule] == [(label, schedule._steps)]
    torch.testing.assert_close(program(x), function(x))
