"""Descriptions of every version are read whole, and a faulty one is refused with its cause.

The samples in tests/formats are the same five programs, as perfboard 0.1 stored them and as version 2 does. Of their
listings, only the last graph is kept.
"""

import doctest
import json
import string

import pytest

from perfboard.analysis.why.artifacts import compare_artifacts
from perfboard.results.programs import decisions, metrics
from perfboard.results.programs.artifacts import DescriptionError, program_artifacts, read_description
from perfboard.results.programs.decisions import SUBJECT_FIELDS, DecisionKind
from perfboard.results.programs.description import VERSION, DispatchKind
from tests.paths import FORMATS
from tests.ui.programs import chain

SAMPLES = {
    version: json.loads((FORMATS / f"descriptions-v{version}.json").read_text(encoding="utf-8"))
    for version in range(1, VERSION + 1)
}


def edited(artifacts, edit):
    document = json.loads(artifacts["explain.json"])
    edit(document)
    return artifacts | {"explain.json": json.dumps(document, indent=1)}


@pytest.mark.parametrize("program", SAMPLES[1])
def test_an_old_description_equals_the_new_one_and_compares_without_a_difference(program):
    old, new = SAMPLES[1][program], SAMPLES[2][program]
    assert read_description(old) == read_description(new) is not None
    for sides in (old, new), (new, old):
        difference = compare_artifacts(*sides)
        assert (difference.diffs, difference.decisions, difference.same_code) == ([], [], True)


@pytest.mark.parametrize("program", SAMPLES[1])
def test_every_key_is_written_as_it_was_read_and_those_of_version_1_stay(program):
    def contains(new, old):
        if isinstance(old, dict):
            return all(key in new and contains(new[key], value) for key, value in old.items())
        return len(new) == len(old) and all(map(contains, new, old)) if isinstance(old, list) else new == old

    written = read_description(SAMPLES[VERSION][program]).to_dict()
    assert written == json.loads(SAMPLES[VERSION][program]["explain.json"])
    assert contains(written, json.loads(SAMPLES[1][program]["explain.json"]))


def test_a_real_change_shows_across_versions():
    def narrow(document):
        document["dispatches"][0]["nests"][0]["accesses"][0].update(factor=1, reason="it is odd")

    difference = compare_artifacts(SAMPLES[1]["triton"], edited(SAMPLES[2]["triton"], narrow))
    assert difference.decisions == ["load of x narrowed from 4 to 1: it is odd"]
    assert [line.split()[1] for line in difference.diffs[0].lines if line[0] == "+"] == ['"factor":', '"reason":']


def test_it_reads_what_the_compiler_writes():
    import torch

    from perfboard.compiler import compile

    program = compile(lambda x: torch.sort(x[3:] + x[:-3])[0] * 2, [torch.empty(67, device="meta")], "x86-64-v3")
    first, call, last = read_description({"explain.json": json.dumps(program.describe())}).dispatches
    assert [node.label for node in first.nodes] == ["slice", "slice", "add"]
    assert first.nodes[2].operands == (first.nodes[0].value, first.nodes[1].value)
    assert all(f"{node}\n" in program.listings()["graph/input"] for node in first.nodes)
    assert (first.reads, first.factor("x"), last.writes) == ({"x": "f32[67]"}, 1, {"out0": "f32[64]"})
    assert (call.kind, call.reads) == (DispatchKind.FALLBACK, first.writes)
    assert last.reads.keys() <= call.writes.keys()


@pytest.mark.parametrize(
    ("stage", "subject", "outcome", "kind", "fields"),
    [
        ("schedule", "matmul v0", "tile(sizes=[4, 8])", "user_step", "matmul|tile(sizes=[4, 8])|v0"),
        ("schedule", "tmp0, out0", "2*n + 1 parallel tasks", "parallel_tasks", "tmp0, out0|2*n + 1"),
        ("schedule", "out0", "operand 1 packed a panel at a time", "packed_in_pieces", "out0|1|panel"),
        ("schedule", "kernel0", "cut back to blocks of 8, blocks of 2, warps: 4", "cut_back", "kernel0|8 and 2|4"),
        (
            "schedule",
            "kernel0",
            "cut back to tl.dot on blocks of 64 x 64 x 32, warps: 4, pipeline stages: 2",
            "cut_stages",
            "kernel0|64 x 64 x 32|2|4",
        ),
        ("simplify", "pack v1", "keep padding value", "keep_padding", "pack|v1"),
        ("simplify", "pad v1", "merge pads", "rewrite", "pad|merge pads|v1"),
        ("dynamo", "`if x in y:` in f of a.py", "breaks the graph", "graph_break", "if x in y:|a.py|f"),
        ("fuse", "add v1", "in words of an earlier day", "unknown", "in words of an earlier day|add v1"),
    ],
)
def test_the_kind_and_fields_of_an_old_decision_are_recovered(stage, subject, outcome, kind, fields):
    stored = {"stage": stage, "subject": subject, "outcome": outcome, "reason": "why"}
    artifacts = edited(SAMPLES[1]["cpu"], lambda document: document.update(decisions=[stored]))
    (decision,) = read_description(artifacts).decisions
    assert (decision.kind, "|".join(decision.fields.values()), decision.subject) == (kind, fields, subject)


@pytest.mark.parametrize("middle", ["exp", "matmul"])
def test_an_early_description_without_tensors_is_still_connected(middle):
    def to_earliest(document):
        del document["version"]
        for dispatch in document["dispatches"]:
            del dispatch["reads"], dispatch["writes"], dispatch["nodes"]

    first, second, third = read_description(edited(chain(["neg"], [middle], ["abs"]), to_earliest)).dispatches
    assert list(first.reads) == ["x"]
    assert list(first.writes) == list(second.reads) != []
    assert list(second.writes) == list(third.reads) != []
    assert len(third.writes) == 1


@pytest.mark.parametrize("text", ["", "[]", '{"dispatches": 3}', '{"dispatches": [{"ops": [1]}]}', "[" * 100_000])
def test_a_users_artifact_of_the_same_name_is_no_program_but_a_programs_is_faulty(text):
    assert read_description({"explain": "SCAN", "explain.json": text}) is None
    with pytest.raises(DescriptionError):
        read_description(SAMPLES[2]["cpu"] | {"explain.json": text})


@pytest.mark.parametrize(
    ("version", "edit", "message"),
    [
        (1, lambda document: document["dispatches"][0].pop("nests"), "it lacks the key 'nests'"),
        (2, lambda document: document["dispatches"][0].pop("nodes"), "dispatches.0.nodes: Field required"),
        (2, lambda document: document.update(version=3), "it has version 3, which needs a newer perfboard"),
        (2, lambda document: document.update(version="2"), "its version, '2', is unknown"),
    ],
)
def test_a_fault_is_named(version, edit, message):
    with pytest.raises(DescriptionError, match=message):
        read_description(edited(SAMPLES[version]["cpu"], edit))


def test_a_later_release_may_add_keys_and_kinds_of_decision():
    def extend(document):
        document["novel"] = document["dispatches"][0]["novel"] = 1
        document["decisions"][0]["kind"] = "novel"

    description = read_description(edited(SAMPLES[2]["cpu"], extend))
    assert description.decisions[0].kind == "novel"
    assert read_description(program_artifacts("", {}, description)) == description


@pytest.mark.parametrize("kind", DecisionKind)
def test_the_fields_of_a_subject_are_told_from_those_of_an_outcome(kind):
    subject, outcome = ({name for _, name, _, _ in string.Formatter().parse(text) if name} for text in kind.value[1:])
    assert subject <= SUBJECT_FIELDS
    assert not outcome & SUBJECT_FIELDS


@pytest.mark.parametrize("module", [decisions, metrics])
def test_the_examples_in_docstrings_hold(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed
