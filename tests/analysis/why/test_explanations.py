"""Why an alert was raised, from the real compiler's artifacts and from users' own."""

import pytest
import torch

from perfboard.analysis.why.artifacts import MAX_DIFF_LINES, compare_artifacts
from perfboard.analysis.why.explanations import explain_alert
from perfboard.plugins.compilers.own import CompiledSubject
from perfboard.report.explanations import reasons_for, suspect_lines
from perfboard.results import Better, Machine, Metric, Status
from tests.analysis.support import at, noisy
from tests.made import exact, result, sha


def compiled(function, **settings):
    subject = CompiledSubject(function, [torch.empty(72, device="meta")], "x86-64-v3", settings)
    return result(*subject.metrics(), artifacts=subject.artifacts(), compiler="perfboard", target=subject.target)


@pytest.fixture(scope="module")
def aligned():
    return compiled(lambda x: (x[:64] + x[8:]) * 2)


def explained(nightly, *runs):
    (alert,) = nightly(*runs)
    return explain_alert(nightly.project, alert)


def test_a_narrowed_load(nightly, aligned):
    (found,) = explained(nightly, at(0, aligned), at(1, compiled(lambda x: (x[:64] + x[3:67]) * 2))).explanations
    location = found.difference.first_change.location
    assert location.file == "tests/analysis/why/test_explanations.py"
    assert reasons_for(found)[0] == f"load of x at {location} narrowed from 8 to 1: offset 3 is not a multiple of 2"
    assert (found.difference.first_stage, found.difference.same_code) == ("graph/input", False)
    assert {"graph/input", "loops", "assembly"} <= {diff.name for diff in found.difference.diffs if diff.lines}


def test_the_same_graph_fused_differently(nightly, aligned):
    unfused = compiled(lambda x: (x[:64] + x[8:]) * 2, options={"fuse": False})
    (found,) = explained(nightly, at(0, aligned), at(1, unfused)).explanations
    assert found.difference.first_stage == "loops"
    assert "not fused, kept in tmp0 (fusion is switched off)" in found.difference.decisions[0]
    assert "dispatches went from 1 to 2" in found.difference.decisions
    back = compare_artifacts(unfused.artifacts, aligned.artifacts).decisions
    assert back[0] == "dispatches went from 2 to 1"
    assert "no longer so: not fused, kept in tmp0" in back[1]


def test_time_moves_with_identical_code_and_a_new_package(nightly, aligned):
    def measured(number, seconds):
        time = Metric("time", seconds, "s", Better.LOWER, False)
        packages = {"numpy": "2", "torch": "2.11"} if number < 12 else {"extra": "1", "numpy": "2", "torch": "2.12"}
        return at(number, result(time, artifacts=aligned.artifacts | {"log": str(number)}), packages=packages)

    found = explained(nightly, *(measured(*pair) for pair in enumerate(noisy([1] * 12 + [2] * 8)[0])))
    (explanation,) = found.explanations
    assert (explanation.base.sha, explanation.head.sha) == (sha(11), sha(12))
    assert reasons_for(explanation)[0].startswith("The generated code is identical, so look at the machine")
    assert [diff.name for diff in explanation.difference.diffs] == ["log"]
    assert list(suspect_lines(found.suspects)) == [
        "Suspects, which changed at the same point: torch 2.11 → 2.12, extra absent → 1."
    ]


def test_a_users_artifacts_an_edit_and_another_machine(nightly):
    before = result(exact(1), artifacts={"gone": "x", "plan": "SEARCH", "explain.json": "["}, fingerprint="a")
    after = result(exact(2), artifacts={"plan": "SCAN", "explain.json": "["}, fingerprint="b")
    found = explained(nightly, at(0, before), at(1, after, machine=Machine("another", 2, "x86_64", "Linux")))
    (explanation,) = found.explanations
    diffs = [(diff.name, diff.lines[1:]) for diff in explanation.difference.diffs]
    assert diffs == [("gone", ["-x"]), ("plan", ["-SEARCH", "+SCAN"])]
    assert reasons_for(explanation) == [
        "Artifacts that differ: gone, plan.",
        "The benchmark itself was edited here, without a new version.",
    ]
    assert [(old.cpu, new.cpu) for old, new in found.suspects.machines] == [("a CPU", "another")]


def test_a_failure_has_suspects_too(nightly):
    broken = result(status=Status.FAILED)
    found = explained(nightly, at(0, result(exact(1)), packages={"a": "1"}), at(1, broken, packages={"a": "2"}))
    assert (found.explanations, found.suspects.packages) == ([], {"a": ("1", "2")})


def test_a_difference_far_down_a_long_artifact(nightly):
    sides = (result(exact(n), artifacts={"log": "same\n" * 3 * MAX_DIFF_LINES + str(n)}) for n in range(2))
    (found,) = explained(nightly, *(at(*pair) for pair in enumerate(sides))).explanations
    assert found.difference.diffs[0].lines[-2:] == ["-0", "+1"]


def test_a_long_artifact_is_compared_to_its_end_and_a_long_diff_is_cut():
    old = [f"line {n}" for n in range(3 * MAX_DIFF_LINES)]
    (diff,) = compare_artifacts({"log": "\n".join(old)}, {"log": "\n".join(["first", *old[1:-1], "last"])}).diffs
    assert [line for line in diff.lines if line.startswith("+")] == ["+first", "+last"]
    (diff,) = compare_artifacts({"log": "\n".join(old)}, {}).diffs
    assert diff.lines[MAX_DIFF_LINES:] == [f"@@ {2 * MAX_DIFF_LINES + 1} more lines of this diff are left out @@"]
