"""A run's scope: its stored form, and the questions that are asked of it."""

import pytest

from perfboard.results.runfile import RunFileError, from_document, to_document
from perfboard.results.scope import PARTIAL_SCOPE, UNKNOWN_SCOPE, Scope, Shard, are_partial, join_shards
from perfboard.store import ResultStore
from tests.made import run

STORED = [
    (None, UNKNOWN_SCOPE),
    ([], PARTIAL_SCOPE),
    (["--shard=2/3"], Scope(shard=Shard(2, 3))),
    (["./-odd", "a.py::test"], Scope(("-odd", "a.py::test"))),
    (
        [":suites", "bench", "--markexpr=fast", "--shard=1/2", "--exact-only"],
        Scope(("bench",), ("--markexpr=fast",), configured_suites=True, exact_only=True, shard=Shard(1, 2)),
    ),
    ([".", "--from-a-later-release"], Scope((".",), ("--from-a-later-release",))),
]


def scope(text):
    return Scope.from_entries(None if text is None else text.split())


@pytest.mark.parametrize(("entries", "typed"), STORED)
def test_a_run_file_holds_a_scope_as_a_list_of_strings(entries, typed):
    document = to_document(run(0, scope=entries))
    assert document["run"]["scope"] == entries
    assert from_document(document, "file").scope == typed


def test_a_store_gives_each_scope_back(tmp_path):
    with ResultStore(tmp_path / "results.db") as store:
        store.add_all([run(0, scope=entries) for entries, _ in STORED])
        expected = [typed for _, typed in STORED]
        assert store.runs("p")["scope"].tolist() == [stored.scope for stored in store.each_run()] == expected


def test_a_run_file_may_leave_the_scope_out_but_not_give_it_in_another_form():
    document = to_document(run(0))
    del document["run"]["scope"]
    assert from_document(document, "file").scope == UNKNOWN_SCOPE
    document["run"]["scope"] = [".", 1]
    with pytest.raises(RunFileError, match=r"^file: run\.scope\.1: Input should be a valid string$"):
        from_document(document, "file")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([""], True),
        ([None], False),
        (["."], False),
        (["", ". --keyword=a"], False),
        ([". --shard=1/2"], True),
        ([". --shard=1/2", ". --shard=1/2"], True),
        ([". --shard=1/2", ". --shard=2/3"], True),
        ([". --shard=1/2", ". --shard=2/2"], False),
        ([". --shard=1/2", "--shard=2/2"], True),
        (["--shard=1/1"], True),
    ],
)
def test_runs_are_partial_unless_one_or_a_full_set_of_whole_shards_has_everything(texts, expected):
    assert are_partial([scope(text) for text in texts]) is expected


def test_complete_shards_stand_for_the_whole_search():
    given = [scope(". --shard=1/2"), scope(". --shard=2/2"), scope(". --shard=1/3"), scope("a.py")]
    assert join_shards(given) == [scope("."), scope("."), PARTIAL_SCOPE, scope("a.py")]


@pytest.mark.parametrize(
    ("now", "earlier", "expected"),
    [
        ("a b", "a", True),
        ("a", "a b", False),
        (".", "a.py", False),
        (":suites a", ":suites a b", True),
        ("a", "a --keyword=x", True),
        ("a --keyword=x", "a", False),
        ("a", "a --exact-only", True),
        ("a --exact-only", "a", False),
        ("a --shard=1/2", "a", False),
        ("", "a", False),
        (None, None, True),
        (None, "a", False),
        ("a", None, False),
    ],
)
def test_a_scope_covers_another_if_it_must_find_all_that_the_other_did(now, earlier, expected):
    assert scope(now).covers(scope(earlier)) is expected
