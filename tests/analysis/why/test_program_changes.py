"""Two descriptions are compared by the kinds and fields of their decisions, and never by their wording."""

import json
from dataclasses import replace

from perfboard.analysis.why.artifacts import compare_artifacts
from perfboard.analysis.why.program_changes import describe_changes
from perfboard.results.programs.artifacts import program_artifacts
from perfboard.results.programs.decisions import DecisionKind
from perfboard.results.programs.description import (
    DescribedAccess,
    DescribedDispatch,
    DescribedNest,
    DescribedNode,
    Description,
    DispatchKind,
    Usage,
)
from perfboard.results.programs.locations import SourceLocation
from tests.ui.programs import chain


def sentences(old, new):
    return [change.sentence for change in describe_changes(old, new)]


def deciding(*decisions):
    return Description("sm_90", (), decisions)


def not_fused(op, value, buffer="tmp0"):
    return DecisionKind.NOT_FUSED.decision("why", op=op, value=value, buffer=buffer)


def test_renumbered_values_are_no_change_but_another_op_is():
    before = deciding(not_fused("add", "v2"), not_fused("pack", "t1"))
    assert sentences(before, deciding(not_fused("add", "v3", "tmp1"), not_fused("pack", "t4"))) == []
    assert sentences(before, deciding(not_fused("mul", "v2"), not_fused("pack", "t1"))) == [
        "fuse: mul v2: not fused, kept in tmp0 (why)",
        "fuse: add v2: no longer so: not fused, kept in tmp0 (why)",
    ]


def test_a_change_in_every_layer_is_said_once_and_one_in_a_single_layer_names_it():
    def in_layers(*numbers):
        places = (SourceLocation("net.py", 7, f"layer.{k}.fc") for k in numbers)
        return deciding(*(replace(not_fused("add", "v2"), location=place) for place in places))

    said = "fuse: add v2 at net.py:7 in layer.{}.fc: not fused, kept in tmp0 (why)"
    assert sentences(in_layers(), in_layers(0, 1, 2)) == [said.format(0) + "; likewise in 2 more layers"]
    assert sentences(in_layers(0, 2), in_layers(0, 1, 2)) == [said.format(1)]


def test_renumbered_kernels_and_temporaries_are_not_set_against_each_other():
    def program(*kernels):
        dispatches = []
        for k, (label, spills, factor) in enumerate(kernels):
            where = SourceLocation("net.py", 7, label)
            nest = DescribedNest({}, (DescribedAccess("store", f"tmp{k}", "i0", factor, None, "why", where),))
            nodes, usage = (DescribedNode(label),), Usage(9, 8, spills)
            dispatches.append(
                DescribedDispatch(f"kernel{k}", DispatchKind.KERNEL, nodes, {}, {}, (nest,), usage, where)
            )
        return Description("sm_90", tuple(dispatches), ())

    assert sentences(program(("exp", 0, 4), ("sin", 5, 2)), program(("neg", 1, 1), ("exp", 0, 4), ("sin", 6, 1))) == [
        "dispatches went from 2 to 3",
        "store of tmp2 at net.py:7 in sin narrowed from 2 to 1: why",
        "spills of kernel2 at net.py:7 in sin went from 5 to 6, with 8 registers",
    ]


def test_a_reworded_decision_is_no_change():
    decision = not_fused("add", "v2")
    reworded = replace(decision, subject="the sum v2", outcome="stored in tmp0", reason="because")
    assert sentences(deciding(decision), deciding(reworded)) == []


def test_a_changed_decision_is_set_against_the_one_of_its_kind():
    def lanes(count):
        return DecisionKind.LANES.decision("why", buffers="out0", lanes=count)

    before = deciding(DecisionKind.PREFETCH.decision("far", buffers="out0"), lanes(16))
    streaming = DecisionKind.STREAMING_STORES.decision("large", buffers="out0")
    assert sentences(before, deciding(lanes(8))) == [
        "schedule: out0: 8 lanes (why), instead of: 16 lanes",
        "schedule: out0: no longer so: prefetching (far)",
    ]
    assert sentences(deciding(lanes(16)), deciding(streaming, lanes(8))) == [
        "schedule: out0: stores past the caches (large)",
        "schedule: out0: 8 lanes (why), instead of: 16 lanes",
    ]


def test_a_program_that_loses_all_its_listings_is_still_explained():
    eager = program_artifacts("", {}, deciding(DecisionKind.ALL_EAGER.decision("no graph is left")))
    difference = compare_artifacts(chain(["neg"]), eager)
    assert difference.decisions[0] == "dynamo: the whole call: runs in eager torch (no graph is left)"
    assert difference.same_code is False
    assert compare_artifacts(eager, eager).same_code is None


def test_a_description_that_cannot_be_read_is_said_to_be_so():
    good = chain(["neg"])
    newer = good | {"explain.json": json.dumps(json.loads(good["explain.json"]) | {"version": 3})}
    difference = compare_artifacts(good | {"explain.json": "{"}, newer)
    assert difference.decisions == [
        "The description of the program before the change cannot be read: it is not JSON.",
        "The description of the program after the change cannot be read: it has version 3, which needs a newer "
        "perfboard.",
    ]
    assert difference.same_code is True
