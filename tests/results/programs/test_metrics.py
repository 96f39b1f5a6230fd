"""The table of metrics says how each combines, and whether it gates."""

from perfboard.compiler.pipeline.metrics import combine_regions
from perfboard.results import Better
from perfboard.results.programs.metrics import exact_metrics


def test_regions_combine_by_each_metrics_own_rule():
    first = {"dispatches": 1, "vector_factor": 8, "vector_factor[x]": 8, "load_width": 32.0, "registers": 5}
    second = {"dispatches": 2, "vector_factor": 2, "vector_factor[x]": 2, "load_width": 8.0, "registers": 9}
    combined = combine_regions([first, second], [{"dispatches": 1, "fallback_ops": 1}])
    nonzero = {name: value for name, value in combined.items() if value}
    assert nonzero == {"dispatches": 4, "fallback_ops": 1, "vector_factor": 2, "load_width": 20, "registers": 9}
    assert combined["padded_packs"] == 0
    assert combine_regions([first], [])["vector_factor[x]"] == 8


def test_spills_gate_only_on_a_gpu_and_a_tensors_factor_is_read_like_the_programs():
    assert [exact_metrics({"spills": 1}, on_gpu)[0].gates for on_gpu in (False, True)] == [False, True]
    (factor,) = exact_metrics({"vector_factor[x]": 4}, on_gpu=False)
    assert (factor.unit, factor.better, factor.exact, factor.gates) == ("elements", Better.HIGHER, True, True)
