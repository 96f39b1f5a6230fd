"""IREE and XLA as subjects, with the real packages."""

import importlib.util
import tempfile

import numpy as np
import pytest
import torch

from perfboard.compiler.kernel.code import Widths
from perfboard.compiler.targets import resolve_target
from perfboard.errors import PerfboardError
from perfboard.plugins.compilers import llvm_widths
from perfboard.results.programs.artifacts import read_description
from perfboard.runner.project.suites import built_in_suites
from tests.plugins.compilers.support import exact, measured

jax = pytest.importorskip("jax", reason="run `pip install 'perfboard[xla]'`")
pytest.importorskip("iree.compiler", reason="run `pip install 'perfboard[iree]'`")

UNPACK = built_in_suites() / "unpack_expand.mlir"
TILES_AND_BIAS = [np.full((49, 6, 16, 16), 2, np.float32), np.ones(96, np.float32)]
X = np.linspace(-1, 1, 256 * 256, dtype=np.float32).reshape(256, 256)


def layer(given, unused):
    return {"y": jax.numpy.tanh(given["x"] @ given["x"]) + 1, "z": given["x"][0, 0] > 0}


@pytest.mark.parametrize("compiler", ["iree", "xla"])
def test_a_jax_function_is_checked_timed_and_recorded_alike_each_time(compiler):
    perf = measured(layer, [{"x": X}, 2.0], compiler=compiler, timed=True)
    assert perf.was_timed and not perf.note and perf.values["compile_time"] > 0
    assert (
        perf.values["dispatches"] == len(read_description(perf.artifacts).dispatches) == {"iree": 2, "xla": 3}[compiler]
    )
    assert perf.values.get("library_calls") == {"iree": None, "xla": 1}[compiler]
    assert perf.values["store_width"] > 4 and not perf.values.keys() & {"vector_factor", "graph_breaks"}
    np.testing.assert_allclose(perf.program({"x": X}, 2.0)["y"], np.tanh(X @ X) + 1, atol=1e-3)
    shapes = measured(layer, [{"x": jax.ShapeDtypeStruct(X.shape, X.dtype)}, 2.0], compiler=compiler)
    assert (exact(shapes), shapes.artifacts) == (exact(perf), perf.artifacts) and "only shapes" in shapes.note
    assert not [name for name, text in perf.artifacts.items() if tempfile.gettempdir() in text or ".py" in text]


def test_a_wrong_result_fails():
    def sly(x):
        return x + isinstance(x, jax.core.Tracer)

    with pytest.raises(AssertionError, match="result 0 differs from the reference's"):
        measured(sly, [X], compiler="xla")
    with pytest.raises(AssertionError, match="result 0 differs from the reference's"):
        measured(UNPACK, TILES_AND_BIAS, compiler="iree", reference=lambda *_: np.zeros((28, 28, 96)))


def test_xla_counts_the_kernels_inside_a_loop_and_never_splits_by_cores():
    def steps(x):
        return jax.lax.fori_loop(0, 10, lambda _, y: jax.numpy.sin(y @ y), x)

    perf = measured(steps, [jax.ShapeDtypeStruct((1024, 1024), np.float32)], compiler="xla")
    assert perf.values["library_calls"] == 10 and "sine" in perf.artifacts["explain"]
    assert 'outer_dimension_partitions":["' not in perf.artifacts["graph/optimized"]
    assert perf.values["load_width"] >= 4


def test_a_barrier_between_unpack_and_its_consumer_costs_a_dispatch(tmp_path):
    fused = measured(UNPACK, TILES_AND_BIAS, compiler="iree")
    assert (fused.values["dispatches"], fused.values["load_width"]) == (1, resolve_target("host").vector_bytes)
    assert "not checked" in fused.note and (fused.program(*map(torch.tensor, TILES_AND_BIAS)) == 3).all()
    phases = [name for name in fused.artifacts if name.startswith("graph/") or name.endswith(".mlir")]
    assert (phases[0], phases[-1]) == ("graph/input", "vm.mlir") and "flow.dispatch" in fused.artifacts["graph/flow"]
    barrier = "  %held = util.optimization_barrier %flat : tensor<784x96xf32>\n  %image = tensor.expand_shape %held"
    text = UNPACK.read_text().replace("  %image = tensor.expand_shape %flat", barrier)
    (tmp_path / "a.mlir").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    apart = measured(str(tmp_path / "a.mlir"), [], compiler="iree")
    assert apart.values["dispatches"] == 2 and "no inputs were given" in apart.note


@pytest.mark.parametrize(("target", "code"), [("sm_80", "ptx"), ("neoverse-n1", "assembly")])
def test_iree_compiles_for_other_machines(target, code):
    perf = measured(lambda x: x * x, [X], target, compiler="iree")
    assert (perf.target, perf.values["load_width"], perf.values["store_width"]) == (target, 16, 16)
    assert "mul" in perf.artifacts[code]


def test_bad_input_is_named(tmp_path):
    (tmp_path / "bad.mlir").write_text("func.func @f() {\n  nonsense\n}\n")
    (tmp_path / "two.mlir").write_text("func.func @f() { return }\nfunc.func @g() { return }\n")
    for name, cause in ("bad", "bad.mlir:2:3: error"), ("two", "give `entry`, one of: f, g"), ("no", "cannot be read"):
        with pytest.raises(PerfboardError, match=cause):
            measured(tmp_path / f"{name}.mlir", [], compiler="iree")
    with pytest.raises(PerfboardError, match="xla takes a jax function"):
        measured(torch.sin, [torch.ones(4)], compiler="xla")
    with pytest.raises(pytest.skip.Exception, match="xla takes a jax function"):
        measured(torch.sin, [torch.ones(4)], chosen="xla")
    with pytest.raises(pytest.skip.Exception, match="no sm_90"):
        measured(layer, [X], "sm_90", compiler="xla")


def test_a_gpu_that_iree_does_not_know_skips_but_a_faulty_file_for_a_known_one_fails(tmp_path):
    with pytest.raises(pytest.skip.Exception, match="IREE does not know sm_199"):
        measured(UNPACK, [], "sm_199", compiler="iree")
    (tmp_path / "bad.mlir").write_text("missing GPU target")
    with pytest.raises(PerfboardError, match="IREE cannot compile bad"):
        measured(tmp_path / "bad.mlir", [], "sm_80", compiler="iree")


def test_a_missing_extra_skips_with_the_remedy(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "jax" else find(name))
    for compiler in "xla", "iree":
        with pytest.raises(pytest.skip.Exception, match=rf"pip install 'perfboard\[{compiler}\]'"):
            measured(layer, [X], compiler=compiler)


def test_widths_leave_out_set_up_scratch_and_tails():
    kernel = """define i32 @kernel(ptr %frame) {
      %table = load ptr, ptr %frame, align 8
      %x = load ptr, ptr %table, align 8
      %count = load i64, ptr %table, align 8
      %scratch = alloca [64 x float]
      br label %main
main:
      %at = phi ptr [ %x, %0 ], [ %next, %main ]
      %a = load <16 x float>, ptr %at, align 4
      %some = getelementptr float, ptr %at, <4 x i64> %places
      %b = call <4 x half> @llvm.masked.gather.v4f16.v4p0(<4 x ptr> align 2 %some, <4 x i1> %m, <4 x half> poison)
      store <16 x float> %a, ptr %scratch, align 4
      store <4 x i8> <i8 1, i8 2, i8 3, i8 4>, ptr %at, align 1
      %next = getelementptr i8, ptr %at, i64 64
      br i1 %more, label %main, label %tail
tail:
      %c = load float, ptr %next, align 4
      store i8 0, ptr %next, align 1
      br i1 %rest, label %tail, label %end
end:
      ret i32 0
}"""
    assert llvm_widths.kernel_widths(kernel, 32) == Widths([32, 32, 2, 2, 2, 2], [4])
