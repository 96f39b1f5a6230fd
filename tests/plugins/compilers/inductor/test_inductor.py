"""Inductor as a subject. All but one test leave out the check, and so the C++ compiler's seconds."""

import re
import shutil
import tempfile

import pytest
import torch
import torch.nn.functional as F

from perfboard.analysis.check.conclusion import compare_runs
from perfboard.compiler import pack, parse
from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.targets import resolve_target
from perfboard.errors import PerfboardError
from perfboard.exit_status import Exit
from perfboard.plugins.compilers.inductor.cpp import cpp_widths
from perfboard.policy import Policy
from perfboard.report import comparison_text
from perfboard.results.programs.artifacts import read_description
from perfboard.ui.why.boxes import lay_out_ops
from tests.made import result, run
from tests.plugins.compilers.support import exact, measured

pytestmark = pytest.mark.skipif(not shutil.which("g++") and not shutil.which("clang++"), reason="no C++ compiler")

REGISTER = resolve_target("host").vector_bytes


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    monkeypatch.setenv("PERFBOARD_VERIFY", "0")


def inductor(subject, *inputs, **settings):
    return measured(subject, inputs, compiler="inductor", **settings)


def logged(y):
    print("got here")
    return y


def before(x, w):
    return (x.sin() @ w).relu()


def after(x, w):
    y = logged(x.sin())
    if y.max() > 100:
        y = y / 100
    return (y.cumsum(0) @ w).relu()


def test_a_check_fails_on_a_new_graph_break_or_kernel_and_says_why():
    old, new = (inductor(model, torch.ones(32, 32), torch.ones(32, 32)) for model in (before, after))
    names = "dispatches", "library_calls", "fallback_ops", "graphs", "graph_breaks", "recompiles"
    assert [[perf.values[name] for name in names] for perf in (old, new)] == [[3, 1, 0, 1, 0, 0], [5, 1, 1, 3, 2, 0]]
    assert (old.values["loop_nests"], new.values["loop_nests"]) == (2, 3) and "vector_factor" not in new.values
    runs = [run(n, result(*perf.metrics.values(), artifacts=perf.artifacts)) for n, perf in enumerate((old, new))]
    check = compare_runs(*runs, {}, Policy())
    assert check.status is Exit.REGRESSION
    assert {"graph_breaks", "dispatches"} <= {measure.metric for measure in check.comparison.rows if measure.fails}
    ((_, reasons),) = comparison_text.explained_causes(check)
    place = check.causes[0].difference.first_change.location
    assert (place.file, place.code) == ("tests/plugins/compilers/inductor/test_inductor.py", 'print("got here")')
    assert reasons[0].startswith(f"dynamo: `{place.code}` in logged of test_inductor.py:{place.line}: breaks the graph")
    assert "`if y.max() > 100:` in after of" in reasons[1] and "Data-dependent branching" in reasons[1]
    unlocated = {re.sub(rf" at {place.file}:\d+", "", reason) for reason in reasons} - set(reasons)
    assert {"gt, max is now a kernel", "aten.cumsum is now a fallback to eager torch"} <= unlocated
    chips = lay_out_ops(read_description(new.artifacts).dispatches[1], (), with_edges=True).chips
    assert [chip.label for chip in chips] == ["gt", "max"]
    first, product, last = read_description(old.artifacts).dispatches
    assert (product.kind, last.ops) == ("library call", ["relu"])
    assert "@" in product.location.code and "relu" in last.nodes[0].location.code
    assert first.writes.keys() <= product.reads.keys() and product.writes.keys() == last.reads.keys()


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


def test_recompiles_come_from_state_and_from_further_inputs():
    assert (
        f"forward of test_inductor.py:{Counting.forward.__code__.co_firstlineno}: is compiled again (self.calls"
        in inductor(Counting(), torch.ones(8)).artifacts["explain"]
    )
    perf = inductor(lambda x: x.exp(), torch.ones(8), more_inputs=[[torch.ones(8)], [torch.ones(9)], [torch.ones(10)]])
    assert (perf.values["recompiles"], perf.values["dispatches"]) == (1, 1)
    assert "expected 8, actual 9" in perf.artifacts["explain"]


def test_the_record_depends_on_no_cache_thread_count_or_earlier_test():
    def scattered(x, index):
        return x.scatter_add(0, index, x.cos()).sum(1)

    def recorded(threads, rows=512):
        torch.set_num_threads(threads)
        perf = inductor(scattered, torch.ones(rows, 64), torch.zeros(rows, 64, dtype=torch.int64))
        return exact(perf), perf.artifacts

    usual = torch.get_num_threads()
    try:
        first, _, again = recorded(1), recorded(usual, rows=100), recorded(5)
    finally:
        torch.set_num_threads(usual)
    assert first == again
    assert not any(folder in text for text in first[1].values() for folder in (tempfile.gettempdir(), __file__))


def test_widths_follow_the_generated_code():
    def widths(perf):
        return perf.values["load_width"], perf.values["store_width"]

    columns = torch.ones(64, 64).t()
    assert widths(inductor(lambda x: F.pad(x, (16, 16)), columns)) == (4, REGISTER)  # gathered, to be stored by rows
    assert widths(inductor(lambda x: F.pad(x, (16, 16)), columns, output_order=(1, 0))) == (REGISTER, REGISTER)


def test_tails_stay_out_of_the_widths_and_a_tile_counts_by_its_rows():
    source = """
    void kernel(const at::BFloat16* in_ptr0, const float* in_ptr1, double* in_out_ptr0)
        auto out_ptr0 = in_out_ptr0;
        if(C10_LIKELY(x0 < static_cast<int64_t>(8L)))
        {
            transpose_mxn<float,static_cast<int64_t>(2),static_cast<int64_t>(8),false>(in_ptr1 + f(x0), 9L, tmp0, 2);
            auto tmp1 = at::vec::Vectorized<at::BFloat16>::loadu(in_ptr0 + f(x0), static_cast<int64_t>(8));
            tmp2.store(out_ptr0 + static_cast<int64_t>(x0), static_cast<int64_t>(8));
        }
        if(C10_UNLIKELY(x0 >= static_cast<int64_t>(8L)))
        {
            out_ptr0[x0] = in_ptr0[x0];
        }
    """
    assert cpp_widths(source, 32) == Widths([32, 32, 16], [32, 32])


def test_a_sessions_compiler_takes_what_was_written_for_perfboards(monkeypatch):
    graph = parse("input x: f32[64]\ny = hardswish(x)\noutput y\n")
    perf = measured(graph, [torch.ones(64)], chosen="inductor", options={"fuse": False})
    perf.expect(dispatches=1, graph_breaks=0, vector_factor=8)
    assert perf.compiler == "inductor" and "without options" in perf.note and "gives no vector_factor" in perf.note
    with pytest.raises(pytest.fail.Exception, match="dispatches is 1, expected 2"):
        perf.expect(dispatches=2)
    monkeypatch.delenv("PERFBOARD_VERIFY")
    huge = inductor(lambda x: pack(x, [1], [16], padding_value=0.0), torch.empty(1 << 20, 499999, device="meta"))
    assert (huge.values["dispatches"], huge.values["graph_breaks"]) == (1, 0) and "meta tensors" in huge.note


def test_what_it_cannot_do_is_said():
    with pytest.raises(pytest.skip.Exception, match="which has no gfx942"):
        measured(torch.sin, [torch.ones(8)], "gfx942", compiler="inductor")
    with pytest.raises(PerfboardError, match="takes no schedule; it takes mode, options"):
        inductor(torch.sin, torch.ones(8), schedule=1)
    with pytest.raises(PerfboardError, match="takes a torch function"):
        inductor("a.mlir")


def test_the_program_is_built_from_cold_then_checked_and_timed(monkeypatch):
    from torch._dynamo.utils import counters

    monkeypatch.delenv("PERFBOARD_VERIFY")
    x = torch.ones(64)
    perf = inductor(lambda x: x.add_(1).cos(), x, timed=True)
    assert perf.was_timed and not perf.note and perf.values["compile_time"] > 0
    assert not perf.metrics["compile_time"].exact and x.eq(1).all()
    torch.testing.assert_close(perf.program(x), torch.full((64,), 2.0).cos())
    counters.clear()

    def wrong(x):  # the same graph, which the caches would now have
        return x.add_(1).cos() if torch.compiler.is_compiling() else x

    with pytest.raises(AssertionError, match="not close"):
        inductor(wrong, x, timed=True)
    assert (counters["inductor"]["fxgraph_cache_miss"], counters["inductor"]["fxgraph_cache_hit"]) == (1, 0)


def test_a_function_that_dynamo_gives_up_on_counts_its_eager_operators():
    def looped(x):
        for _ in range(2):
            x = x * 2 if x.sum() > 0 else x + 1
        return x

    perf = inductor(looped, torch.ones(4))
    eager = {"dispatches": 6, "fallback_ops": 6, "library_calls": 0}  # twice a sum, a comparison and a product
    assert exact(perf) == {"graphs": 0, "graph_breaks": 1, "recompiles": 0} | eager
    assert "runs in eager torch" in perf.artifacts["explain"]


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_work_that_is_hidden_from_dynamo_never_scores_better(device):
    def middle(x):
        return x.sin().t().cos()

    def counts(inner):
        perf = inductor(lambda x: inner(x + 1) * 2, torch.ones(8, 8, device=device))
        return perf.values["dispatches"], perf.values["fallback_ops"]

    assert [counts(middle), counts(torch.compiler.disable(middle))] == [(1, 0), (4, 2)]
