"""Tests the wording of a blame, the table of a profile, and speedscope's format."""

import io
import json
from dataclasses import replace

import pytest
from rich.console import Console

from perfboard.analysis.views.profiles import call_tree, function_costs
from perfboard.report import blame_text, terminal
from perfboard.report.speedscope import to_speedscope
from perfboard.results.blame import CallChange, EditKind, Hunk, Influence
from perfboard.results.profile import Cost, FrameOrigin, Stack
from tests.report.profiles import BLAME, CULPRIT, FIRST_REASON, HUNK, blame_of, shop_profile

UPGRADE = "graphql-core", "3.2.0", "3.2.1"


def printed(function, *arguments):
    console = Console(file=io.StringIO(), width=120)
    function(console, *arguments)
    return [line.rstrip() for line in console.file.getvalue().splitlines()]


def test_the_terminal_names_the_function_the_calls_and_the_hunk():
    assert printed(terminal.print_blame, "test_checkout", BLAME) == [
        "test_checkout is 3.10x slower (2 ms → 6.2 ms)",
        "  +4 ms of the 4.2 ms are in total (shop/cart.py:43), which this change edited.",
        "  It now calls load_prices 200 times, from 1.",
        "  That explains 95% of the difference.",
        "  shop/cart.py:43",
        *(f"    {line}" for line in HUNK.lines),
    ]


@pytest.mark.parametrize(
    ("changes", "ending"),
    [
        ({"edit": EditKind.NEW}, "`total` (`shop/cart.py:43`), which this change added."),
        ({"edit": EditKind.SIGNATURE}, "whose defaults or decorators this change edited."),
        ({"edit": EditKind.NONE, "hunk": None}, "`total` (`shop/cart.py:41`), which this change did not edit."),
        (
            {"edit": EditKind.DEFINITION, "definition": "ROUNDS", "hunk": Hunk("shop/cart.py", 3, [])},
            "(`shop/cart.py:41`), which uses `ROUNDS` (`shop/cart.py:3`), a definition that this change edited.",
        ),
        ({"package": UPGRADE}, "which changed with `graphql-core` going from 3.2.0 to 3.2.1."),
        (
            {"package": UPGRADE, "edit": EditKind.PACKAGE},
            "may have changed with `graphql-core` going from 3.2.0 to 3.2.1.",
        ),
        (
            {"function": "<module>", "edit": EditKind.NEW},
            "of `shop.cart` (`shop/cart.py:43`), which this change added.",
        ),
        (
            {"function": "aten::mm", "file": "", "origin": FrameOrigin.OPERATOR, "edit": EditKind.NONE},
            "are in the operator `aten::mm`.",
        ),
    ],
)
def test_the_first_sentence_says_what_the_change_did(changes, ending):
    assert blame_text.sentences(blame_of(**changes))[0].endswith(ending)


@pytest.mark.parametrize("edit", EditKind)
def test_every_kind_of_edit_has_words(edit):
    assert ", wh" in blame_text.sentences(blame_of(edit=edit))[0]


def test_memory_is_allocated_and_counted_in_bytes():
    blame = replace(blame_of(before=0, after=3 << 20), cost=Cost.MEMORY, before=1 << 20, after=5 << 20)
    assert blame_text.headline("test_load", blame) == "test_load needs 5.00x more memory (1 MiB → 5 MiB)"
    assert blame_text.sentences(blame)[0].startswith("+3 MiB of the 4 MiB are allocated in `total`")


def test_an_import_names_the_modules_that_came_and_went():
    calls = [CallChange("numpy/__init__.py", 0, 1), CallChange("import _json", 1, 0)]
    found = blame_text.sentences(blame_of(function="<module>", calls=calls))
    assert found[1:3] == ["It now imports `numpy`.", "It no longer imports `_json`."]


@pytest.mark.parametrize("influence", Influence)
def test_an_effect_far_from_the_edit_names_both_ends(influence):
    first, link, _ = blame_text.sentences(blame_of(influence=influence, spent_in="search", calls=[]))
    assert first == FIRST_REASON.replace("are in", "come from")
    assert link.startswith("It costs little itself, but ")
    assert "`search`" in link


def test_a_share_never_exceeds_the_whole():
    assert blame_text.sentences(blame_of(after=0.006))[0].startswith("All of the +4.2 ms are in")


def test_further_culprits_renames_and_lost_calls():
    moved = replace(CULPRIT, function="tax", after=0.0011, formerly="vat", calls=[CallChange("cached", 2, 0)])
    assert blame_text.sentences(replace(BLAME, culprits=[replace(CULPRIT, spent_in="loads"), moved])) == [
        FIRST_REASON,
        "It now calls `load_prices` 200 times, from 1.",
        "Most of the difference is spent below it, in `loads`.",
        "+100 µs of the 4.2 ms are in `tax` (`shop/cart.py:43`), which this change edited.",
        "It was `vat` before.",
        "It no longer calls `cached`.",
        "These explain 95% of the difference.",
    ]


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"is_confident": False}, "no function stands out from their noise"),
        ({"problem": "the base's profiler failed"}, "the base's profiler failed"),
    ],
)
def test_doubt_is_said_first_and_blames_no_line(changes, why):
    blame = replace(BLAME, **changes)
    doubt, guess = blame_text.sentences(blame)
    assert doubt == f"The profiles cannot tell why the time changed: {why}."
    assert guess.startswith("The best guess, with +4 ms, is `total`")
    assert blame_text.hunks([blame]) == []


def test_a_profile_lists_its_costliest_functions_first():
    lines = [line.split() for line in printed(terminal.print_profile, shop_profile(4), 2)]
    assert lines[1] == ["self", "share", "total", "calls", "function", "where"]
    assert lines[3] == ["3", "ms", "60%", "3", "ms", "4", "loads"]
    assert lines[4] == ["1", "ms", "20%", "4", "ms", "4", "load_prices", "shop/prices.py:5"]
    assert lines[-1] == ["and", "2", "more", "functions"]


def test_a_recursive_function_counts_once_in_its_total():
    profile = replace(shop_profile(), stacks=(Stack((0, 1, 0, 1), 2.0), Stack((0,), 1.0)))
    costs = {cost.function.name: (cost.own, cost.total) for cost in function_costs([profile])}
    assert (costs["checkout"], costs["total"]) == (([1.0], [3.0]), ([2.0], [2.0]))
    assert call_tree([profile]).callees["shop/cart.py", "checkout"].total == [3.0]


def test_speedscope_gets_each_sides_stacks_by_name():
    profiles = {"base": shop_profile(), "head": replace(shop_profile(4), cost=Cost.MEMORY)}
    document = json.loads(to_speedscope("test_checkout", profiles))
    frames = document["shared"]["frames"]
    assert document["$schema"] == "https://www.speedscope.app/file-format-schema.json"
    assert [(p["type"], p["name"], p["unit"]) for p in document["profiles"]] == [
        ("sampled", "base", "seconds"),
        ("sampled", "head", "bytes"),
    ]
    head = document["profiles"][1]
    assert [frames[index] for index in head["samples"][-1][2:]] == [
        {"name": "load_prices", "file": "shop/prices.py", "line": 5},
        {"name": "loads"},
    ]
    assert (head["weights"][-1], head["startValue"], head["endValue"]) == pytest.approx((0.003, 0, 0.005))
