"""Under torch.compile, the work that is left to eager torch shows in `recording`."""

import pickle

import pytest
import torch

from perfboard.compiler import compile, recording
from perfboard.compiler.program import variant_cache
from tests.compiler.support import tensor

X = tensor([4, 8])


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


def recorded(function, *calls, backend="perfboard", **settings):
    compiled = torch.compile(function, backend=backend, **settings)
    with recording() as programs:
        results = [compiled(*inputs) for inputs in calls]
        X + 1  # no part of a compiled call
    torch.testing.assert_close(results, [function(*inputs) for inputs in calls])
    return programs


def figures(program, names="dispatches fallback_ops bytes_moved temp_bytes"):
    return [program.metrics[name] for name in names.split()]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_an_lstm_is_listed_once(mode):
    lstm = torch.nn.LSTM(8, 8)
    with mode():
        (program,) = recorded(lstm, [X], [X])
    assert program.kind == "eager"
    assert program.metrics["dispatches"] == len(program.describe()["eager"]) > 0
    assert program.metrics["fallback_ops"] > 0
    assert program.metrics["bytes_moved"] >= 2 * X.nbytes + sum(weight.nbytes for weight in lstm.parameters())


def test_the_backward_pass_of_what_is_left_out_is_listed_once():
    def function(x):
        return torch.compiler.disable(torch.exp)(x.sin()).cos()

    compiled, x = torch.compile(function, backend="perfboard"), X.clone().requires_grad_()
    with recording() as programs:
        for _ in range(2):
            compiled(x * 2).sum().backward()
    _, backward = (program for program in programs if program.kind == "eager")
    assert [op["operator"] for op in backward.describe()["eager"]] == ["aten.mul.Tensor"]
    assert backward.metrics["bytes_moved"] == 3 * X.nbytes
    torch.testing.assert_close(x.grad, 2 * torch.autograd.grad(function(x * 2).sum(), x)[0])


@torch.compiler.disable
def left_out(x):
    return x.t().sin().mul_(2).t()


def test_the_operators_between_graphs_are_counted_and_the_graphs_are_not_counted_again():
    before, after, eager = recorded(lambda x: left_out(x.sort().values).cos(), [X])
    assert [before.kind, after.kind, eager.kind] == ["inference", "inference", "eager"]
    assert figures(eager) == [2, 2, 4 * X.nbytes, X.nbytes]
    line = left_out.__wrapped__.__code__.co_firstlineno + 2
    assert f"aten.sin.default at tests/compiler/program/test_eager_work.py:{line}" in eager.explain()


def test_a_loop_with_a_graph_break_is_counted():
    def function(x):
        for _ in range(3):
            x = x + 1
            torch._dynamo.graph_break()
        return x

    assert sum(program.metrics["bytes_moved"] for program in recorded(function, [X])) == 6 * X.nbytes


def test_another_back_end_is_not_watched():
    assert recorded(torch.nn.LSTM(8, 8), [X], backend="eager") == []


def test_a_graph_is_not_compiled_again_after_the_recording():
    compiled = torch.compile(torch.nn.Sequential(torch.nn.Tanh()), backend="perfboard")
    with recording():
        compiled(X)
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(compiled(X), X.tanh())
    torch.testing.assert_close(pickle.loads(pickle.dumps(compiled))(X), X.tanh())


@pytest.mark.parametrize(("dynamic", "size"), [(False, X.nbytes), (True, 4 * 1024 * 1024)])
def test_an_operator_between_regions_counts_its_bytes(dynamic, size):
    (program,) = recorded(lambda x: (x + 1).to(torch.int16).float() * 2, [X], dynamic=dynamic)
    assert figures(program) == [4, 2, 7 * size, 5 * size // 2]


def test_a_region_scores_worse_if_it_fails_to_compile(monkeypatch):
    def function(x):
        return x.sin().cos().exp()

    (healthy,) = recorded(function, [X])
    torch.compiler.reset()
    monkeypatch.setattr(variant_cache, "compile_graph", lambda *arguments: 1 / 0)
    with pytest.warns(RuntimeWarning):
        (failed,) = recorded(function, [X])
    assert (figures(healthy), figures(failed)) == ([1, 0, 2 * X.nbytes, 0], [3, 3, 6 * X.nbytes, 2 * X.nbytes])


def test_a_copy_back_into_an_input_counts_its_bytes():
    def function(x):
        x.add_(1)

    with recording() as programs:
        compile(function, [X.clone()])
        torch.compile(function, backend="perfboard")(X.clone())
    assert [figures(program) for program in programs] == [[2, 0, 4 * X.nbytes, X.nbytes]] * 2


def test_the_work_inside_a_condition_counts():
    def measured(branch):
        torch.compiler.reset()
        (program,) = recorded(lambda x: torch.cond(x.sum() > 0, branch, torch.cos, [x]), [X])
        return figures(program)

    short, long = measured(torch.sin), measured(lambda x: x.sin().exp().neg())
    assert [b - a for a, b in zip(short, long, strict=True)] == [2, 2, 4 * X.nbytes, 2 * X.nbytes]
