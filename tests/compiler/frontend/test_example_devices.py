"""A program is the same whether its examples are CPU, meta or CUDA tensors."""

import copy
import functools
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode

from perfboard.compiler import Symbol, UnsupportedError, compile, to_text
from tests.compiler.support import meta, needs_triton, tensor

attend = F.scaled_dot_product_attention
Q, HALF = tensor([1, 4, 32, 16]), tensor([1, 4, 32, 16], torch.float16)
IMAGE = tensor([1, 8, 4, 4]).contiguous(memory_format=torch.channels_last)
VOLUME = tensor([1, 4, 3, 3, 3]).contiguous(memory_format=torch.channels_last_3d)


def like(x, device):
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)


def graph_of(subject, inputs, target):
    """The graph that the back end is given, with its values numbered in order and without the names of devices."""
    text, names = to_text(compile(subject, inputs, target, lazy=True)._compilation.graph), {}
    return re.sub(r"\bv\d+\b", lambda name: names.setdefault(name[0], f"#{len(names)}"), text).replace("cuda:0", "cpu")


# A function or the maker of a module, its inputs, and the library calls and fallbacks that it has on a GPU.
CASES = {
    "flash": (lambda q: attend(q, q, q, is_causal=True), [HALF], 1, 0),
    "masked": (lambda q, mask: attend(q, q, q, mask), [Q, tensor([32, 32]) > -1], 1, 0),
    "grouped": (lambda q, k: attend(q, k, k, enable_gqa=True), [Q, tensor([1, 2, 32, 16])], 1, 0),
    "grouped_flash": (lambda q: attend(q, q[:, :2], q[:, 2:], enable_gqa=True, scale=0.1), [HALF], 1, 0),
    "attention_in_f64": (lambda q: attend(q, q, q), [Q[:, :1, :16].double()], 0, 0),
    "three_dimensions": (lambda q: attend(q, q, q), [Q[0]], 0, 0),
    "odd_heads": (lambda q: attend(q, q, q), [tensor([1, 2, 16, 6])], 0, 0),
    "attention_changed_in_place": (lambda q: attend(q, q, q).add_(1), [Q], 1, 0),
    "gradient_of_attention": (torch.func.grad(lambda q: attend(q, q, q).sum()), [Q[:, :1, :16]], 0, 0),
    "encoder": (lambda: nn.TransformerEncoderLayer(16, 2, 16, batch_first=True), [Q[0, :1]], 1, 0),
    "lstm": (lambda: nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True), [tensor([2, 3, 16])], 1, 0),
    "gru": (lambda: nn.GRU(16, 8), [tensor([3, 16])], 1, 0),
    "lstm_cell": (lambda: nn.LSTMCell(16, 8), [Q[0, 0]], 0, 0),
    "gru_cell": (lambda: nn.GRUCell(16, 8, bias=False), [Q[0, 0]], 0, 0),
    "dropout": (lambda x: F.dropout(x.t() * 2, 0.4), [Q[0, 0]], 0, 1),
    "convolution": (lambda: nn.Conv2d(8, 8, 3), [IMAGE], 0, 0),
    "transposed_convolution": (lambda: nn.ConvTranspose3d(4, 4, 2), [VOLUME], 0, 1),
    "group_norm": (lambda x: F.group_norm(x, 2), [IMAGE], 0, 0),
    "bilinear": (lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), [IMAGE], 0, 0),
}


@functools.cache
def subject_of(case):
    given = CASES[case][0]
    if given.__code__.co_argcount or case == "gradient_of_attention":
        return given
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return given().eval()


@pytest.mark.parametrize(
    "target", [pytest.param("host", marks=pytest.mark.slow), pytest.param("sm_90", marks=needs_triton)]
)
@pytest.mark.parametrize("case", CASES)
def test_meta_examples_and_meta_weights_give_the_graph_of_real_ones(case, target):
    subject, inputs = subject_of(case), CASES[case][1]
    expected, examples = graph_of(subject, inputs, target), [like(x, "meta") for x in inputs]
    assert graph_of(subject, examples, target) == expected
    if isinstance(subject, nn.Module):
        assert graph_of(copy.deepcopy(subject).to("meta"), examples, target) == expected


def test_meta_examples_give_a_cpu_its_own_attention():
    function, inputs, *_ = CASES["masked"]
    assert graph_of(function, [like(x, "meta") for x in inputs], "host") == graph_of(function, inputs, "host")


def test_a_meta_module_in_training_mode_is_refused_like_a_real_one():
    with pytest.raises(UnsupportedError, match="changes a parameter, a buffer"):
        compile(nn.BatchNorm1d(8, device="meta"), [meta(4, 8)])


def test_a_function_may_make_meta_tensors_of_its_own():
    def function(x):
        return x + torch.arange(8, device="meta") + torch.ones(8, device=x.device)

    assert compile(function, [meta(4, 8)]).metrics["bytes_moved"] == 2 * 4 * 32


@needs_triton
@pytest.mark.parametrize("case", CASES)
def test_a_gpu_runs_what_its_rules_say_and_gets_eagers_values(case):
    subject, (_, inputs, library_calls, fallbacks) = subject_of(case), CASES[case]
    program = compile(subject, inputs, "sm_90")
    handed = [kernel.is_library for kernel in program._compilation.plan.kernels if hasattr(kernel, "is_library")]
    assert (handed.count(True), handed.count(False)) == (library_calls, fallbacks)
    results = []
    for function in program.interpret, subject:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.manual_seed(0)
            results.append(function(*inputs))
    torch.testing.assert_close(*results)


@needs_triton
@pytest.mark.parametrize("case", ["flash", "masked", "attention_in_f64", "dropout", "group_norm"])
def test_cuda_examples_give_the_same_graph(case):
    """Only these few can be traced on stand-ins for CUDA tensors with a CPU build of torch."""
    function, inputs, *_ = CASES[case]
    with FakeTensorMode(allow_non_fake_inputs=True):
        examples = [like(x, "cuda") for x in inputs]
    assert graph_of(function, examples, "sm_90") == graph_of(function, inputs, "sm_90")


@needs_triton
def test_fused_attention_moves_its_operands_and_no_scores_at_any_length():
    q = meta(1, 4, 1024, 64, dtype=torch.float16)
    for dynamic in None, {name: {2: Symbol("n")} for name in "qkv"}:
        program = compile(lambda q, k, v: attend(q, k, v, is_causal=True), [q] * 3, "sm_90", dynamic=dynamic)
        found = [program.metrics[name] for name in ("dispatches", "library_calls", "bytes_moved", "temp_bytes")]
        assert (found, "fixed at" in program.explain()) == ([1, 1, 4 * q.nbytes, 0], False)


@needs_triton
@pytest.mark.parametrize("training", [False, True])
def test_the_statistics_of_a_norm_are_those_that_a_gpu_returns(training):
    def norms(x, mean, variance):
        running = (None, None) if training else (mean, variance)
        by_rows = torch.native_layer_norm(x, [16], None, None, 0)
        return *by_rows[1:], *torch.native_batch_norm(x, None, None, *running, training, 0.1, 0)[1:]

    x = HALF[0, 0]
    results = compile(norms, inputs := [x, x[0], x[1].exp()], "sm_90").interpret(*inputs)
    rows, columns = (torch.var_mean(x.float(), dim, correction=0, keepdim=bool(dim)) for dim in (1, 0))
    variance, mean = columns if training else (inputs[2].float(), inputs[1].float())
    torch.testing.assert_close(results, (rows[1], rows[0].rsqrt(), mean, variance.rsqrt()))


@needs_triton
def test_results_have_cudas_strides():
    def strides(subject, x):
        return compile(subject, [x], "sm_90")._compilation.plan.outputs[0].layout.strides

    assert strides(subject_of("transposed_convolution"), VOLUME)[1:] == (1, 64, 16, 4)
    assert strides(nn.Conv2d(8, 8, 3).double(), IMAGE.double())[1:] == (4, 2, 1)
    assert strides(nn.BatchNorm1d(8).eval(), tensor([2, 4, 8]).mT) == (32, 4, 1)
    assert strides(lambda x: torch.linalg.svd(x).Vh, tensor([4, 4])) == (4, 1)
