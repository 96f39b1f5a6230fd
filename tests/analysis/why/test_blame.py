"""Tests blame on profiles whose costs are chosen, so that nothing depends on a clock."""

import json
import random
import sys
from dataclasses import replace

import pytest

from perfboard.analysis.why.artifacts import compare_artifacts
from perfboard.analysis.why.matching import FunctionCost, match_profiles
from perfboard.results.blame import CallChange, EditKind, Influence
from perfboard.results.profile import MAX_SIZE, Cost, FrameOrigin, Profile, ProfiledFunction, SourceText, Stack
from tests.analysis.why.profiles import Sketch, blame_of, profiles_of

PRICE = "= total( > += price( > return lookup("
LOOKUP = f"{PRICE} > for _ in range(DEPTH)"
SHOP = Sketch(
    """\
    import functools
    DEPTH = 1

    def checkout(cart):
        items = cart.items()
        due = total(items)
        return render(due)

    def total(items):
        result = 0
        for item in items:
            result += price(item)
        return result

    def price(item):
        return lookup(item) * rate()

    def lookup(item, tries=1):
        for _ in range(DEPTH):
            found = item.cost
        for attempt in range(tries):
            found = item.fetch()
        return found

    @functools.cache
    def rate():
        return sum(range(1000))

    def render(due):
        return str(due)

    class Cart:
        def items(self):
            return self.rows[:10]
    """,
    {PRICE: 2.0, LOOKUP: 4.0, "return render( > return str(": 3.0, "cart.items() > self.rows": 1.0},
    {"checkout": 1, "checkout > total": 1, "total > price": 10, "price > lookup": 10}
    | {"checkout > render": 1, "checkout > items": 1},
)
HARMLESS = "        found = item.cost", "        found = +item.cost", "str(due)", "str(due) or ''"
TWICE = {"total > price": 20, "price > lookup": 20}


@pytest.fixture
def blame(tmp_path):
    return lambda head, base=SHOP, cost=Cost.TIME: blame_of(*profiles_of(tmp_path, base, head, cost))


def first(blame):
    return blame.culprits[0].function, blame.culprits[0].edit, blame.is_confident


def test_the_deepest_edited_function_is_named_with_the_costly_line_and_its_hunk(blame):
    head = SHOP.edited(
        *HARMLESS,
        *("    result = 0", "    result = 0.0"),
        *("    return result", "    items.sort()\n    return result"),
        stacks={"= total( > items.sort() > @list.sort": 3.0},
        calls={"total > @list.sort": 1},
    )
    found = blame(head)
    (culprit,) = found.culprits
    assert first(found) == ("total", EditKind.EDITED, True)
    assert (culprit.file, culprit.line, culprit.hunk.line) == ("shop.py", 9, 13)
    assert (culprit.hunk.lines[0], culprit.hunk.lines[-2]) == ("@@ -9,5 +9,6 @@", "+    items.sort()")
    assert (culprit.after - culprit.before, found.explained) == pytest.approx((3, 1))
    assert (culprit.calls, culprit.spent_in) == ([CallChange("list.sort", 0, 1)], "list.sort")


def test_comments_docstrings_annotations_and_local_names_are_no_edit(tmp_path):
    head = SHOP.edited(
        *("def total(items):", 'def total(\n    items: list,\n) -> int:\n    """Adds."""  # up'),
        *("result", "amount"),
    )
    assert {function.edit for function in match_profiles(*profiles_of(tmp_path, SHOP, head)).functions} == {"none"}


def test_matching_gives_each_function_its_costs_and_calls(tmp_path):
    head = SHOP.edited(stacks={PRICE: 4.0, LOOKUP: 8.0}, calls=TWICE)
    (price,) = (f for f in match_profiles(*profiles_of(tmp_path, SHOP, head)).functions if f.latest.name == "price")
    assert (price.before, price.after) == (FunctionCost(2, 6, 10), FunctionCost(4, 12, 20))


def test_extra_calls_are_blamed_on_the_caller_and_not_on_the_edited_callee(blame):
    head = SHOP.edited(*HARMLESS, "in items:", "in items * 2:", stacks={PRICE: 4.0, LOOKUP: 8.0}, calls=TWICE)
    found = blame(head)
    assert first(found) == ("total", EditKind.EDITED, True)
    assert [culprit.calls for culprit in found.culprits] == [[CallChange("price", 10, 20)]]
    assert found.explained == pytest.approx(1)


def test_an_improvement_is_blamed_in_the_same_way(blame):
    slow = SHOP.edited(*HARMLESS, "in items:", "in items * 2:", stacks={PRICE: 4.0, LOOKUP: 8.0}, calls=TWICE)
    found = blame(SHOP, slow)
    assert first(found) == ("total", EditKind.EDITED, True)
    assert found.culprits[0].after - found.culprits[0].before == pytest.approx(-6)


def test_a_new_function_is_blamed_with_the_caller_that_brought_it_in(blame):
    head = SHOP.edited(
        *("    return result", "    audit(items)\n    return result\n\ndef audit(items):\n    return repr(items)"),
        stacks={"= total( >     audit( > repr(items) > @repr": 3.0},
        calls={"total > audit": 1, "audit > @repr": 1},
    )
    found = blame(head)
    assert (*first(found), found.culprits[0].spent_in) == ("total", EditKind.EDITED, True, "audit")


def test_a_new_method_that_unedited_code_calls_is_blamed_itself(blame):
    head = SHOP.edited(
        *("class Cart:", "class Cart:\n    def __getattr__(self, name):\n        return self.load(name)"),
        stacks={f"{PRICE} > item.cost > self.load(": 3.0},
        calls={"lookup > __getattr__": 10},
    )
    found = blame(head)
    assert first(found) == ("Cart.__getattr__", EditKind.NEW, True)
    assert "+        return self.load(name)" in found.culprits[0].hunk.lines


def test_moving_calls_into_a_helper_does_not_take_the_blame_from_their_callee(blame):
    moved = "= total( > += cost_of( > return price( > return lookup("
    head = SHOP.edited(
        *("+= price(item)", "+= cost_of(item)", "def price(", "def cost_of(item):\n    return price(item)\ndef price("),
        *("range(DEPTH)", "range(DEPTH) * 2"),
        stacks={PRICE: 0, LOOKUP: 0, moved: 2.0, f"{moved} > range(DEPTH)": 8.0},
        calls={"total > price": 0, "total > cost_of": 10, "cost_of > price": 10},
    )
    assert first(blame(head)) == ("lookup", EditKind.EDITED, True)


def test_a_new_function_that_gives_an_edited_callee_more_to_do_is_blamed_with_its_caller(blame):
    moved = "= total( > += cost_of( > return price( > return lookup("
    head = SHOP.edited(
        *("+= price(item)", "+= cost_of(item)", "def price(", "def cost_of(x):\n    return price(x.all())\ndef price("),
        *HARMLESS,
        stacks={PRICE: 0, LOOKUP: 0, moved: 2.0, f"{moved} > range(DEPTH)": 8.0},
        calls={"total > price": 0, "total > cost_of": 10, "cost_of > price": 10},
    )
    found = blame(head)
    assert (*first(found), found.culprits[0].spent_in) == ("total", EditKind.EDITED, True, "cost_of")
    assert found.culprits[0].after - found.culprits[0].before == pytest.approx(4)


@pytest.mark.parametrize("name", ["render", "show"])
def test_a_function_that_was_only_moved_or_renamed_is_no_edit(tmp_path, name):
    function = "def render(due):\n    return str(due)\n"
    head = SHOP.edited(function, "", "[:10]\n", f"[:10]\n# other.py\n{function}", "render", name)
    stacks, calls = ({key.replace("render", name): v for key, v in d.items()} for d in (SHOP.stacks, SHOP.calls))
    matched = match_profiles(*profiles_of(tmp_path, SHOP, replace(head, stacks=stacks, calls=calls)))
    assert {function.edit for function in matched.functions if function.after.calls} == {"none"}
    assert [(f.latest.file, f.formerly) for f in matched.functions if f.formerly] == [("other.py", "render in shop.py")]


def test_a_function_that_was_renamed_and_edited_keeps_its_history(blame):
    renamed = {key.replace("lookup", "find"): calls for key, calls in SHOP.calls.items()}
    head = SHOP.edited("lookup", "find", "item.cost", "item.cost()")
    stacks = {key.replace("lookup", "find"): cost for key, cost in (SHOP.stacks | {LOOKUP: 8.0}).items()}
    found = blame(replace(head, stacks=stacks, calls=renamed))
    assert (*first(found), found.culprits[0].formerly) == ("find", EditKind.EDITED, True, "lookup in shop.py")


def test_a_changed_constant_is_named_although_its_reader_was_edited_too(blame):
    found = blame(SHOP.edited("DEPTH = 1", "DEPTH = 2", "    return found", "    return +found", stacks={LOOKUP: 8.0}))
    culprit = found.culprits[0]
    assert (*first(found), culprit.definition) == ("lookup", EditKind.DEFINITION, True, "DEPTH")
    assert (culprit.hunk.line, culprit.hunk.lines) == (2, ["@@ -2 +2 @@", "-DEPTH = 1", "+DEPTH = 2"])


def test_a_changed_default_is_named(blame):
    found = blame(SHOP.edited("tries=1", "tries=3", stacks={f"{PRICE} > item.fetch()": 3.0}))
    assert (*first(found), found.culprits[0].hunk.line) == ("lookup", EditKind.SIGNATURE, True, 18)


def test_a_lost_cache_is_blamed_on_the_function_that_never_ran_at_the_base(blame):
    head = SHOP.edited(
        *("@functools.cache\n", "", "* rate()", "* +rate()"),
        stacks={f"{PRICE} > sum(range( > @sum": 5.0},
        calls={"price > rate": 10, "rate > @sum": 10},
    )
    found = blame(head)
    assert first(found) == ("rate", EditKind.SIGNATURE, True)
    assert "-@functools.cache" in found.culprits[0].hunk.lines


def test_an_edit_that_cannot_reach_the_costly_line_leaves_the_blame_to_the_caller(blame):
    head = SHOP.edited(
        *("total(items)\n", "total(items, deep=True)\n", "    return lookup(", "    unused = 0\n    return lookup("),
        stacks={LOOKUP: 8.0},
    )
    assert first(blame(head)) == ("checkout", EditKind.EDITED, True)


def test_a_cheap_function_whose_result_makes_more_work_is_found(blame):
    head = SHOP.edited("[:10]", "[:20]", *HARMLESS[:2], stacks={PRICE: 4.0, LOOKUP: 8.0}, calls=TWICE)
    culprit = blame(head).culprits[0]
    assert (culprit.function, culprit.influence, culprit.spent_in) == ("Cart.items", Influence.RESULT, "total")


def test_an_edit_to_shared_state_that_ran_only_in_the_set_up_is_found(blame):
    base = SHOP.edited("class Cart:", "class Cart:\n    def fill(self, item):\n        item.cost = [1]")
    found = blame(base.edited("cost = [1]", "cost = [1] * 99", *HARMLESS[2:], stacks={LOOKUP: 8.0}), base)
    assert (*first(found), found.culprits[0].influence) == ("Cart.fill", EditKind.EDITED, True, Influence.STATE)


def test_a_function_whose_edit_comes_after_its_costly_line_is_no_sure_culprit(blame):
    base = SHOP.edited("class Cart:", "class Cart:\n    def fill(self, item):\n        item.cost = [1]")
    head = base.edited("cost = [1]", "cost = [1] * 99", "return found", "return +found", stacks={LOOKUP: 8.0})
    assert not blame(head, base).is_confident


def test_a_far_effect_is_not_lost_in_the_noise_of_an_edit_that_reaches_everything(blame):
    base = SHOP.edited("class Cart:", "class Cart:\n    def fill(self, item):\n        item.cost = [1]")
    base = replace(base.edited(stacks={LOOKUP: 0.01, PRICE: 6.0}), samples=1000)
    head = base.edited("cost = [1]", "cost = [1] * 99", "    items = ", "    log()\n    items = ", stacks={LOOKUP: 1.0})
    assert first(blame(head, base)) == ("Cart.fill", EditKind.EDITED, True)


def test_the_site_of_a_far_effect_is_named_although_its_account_rose_elsewhere_too(blame):
    base = SHOP.edited("class Cart:", "class Cart:\n    def fill(self, item):\n        item.cost = [1]")
    stacks = {LOOKUP: 8.0, PRICE: 2.8}
    head = base.edited("cost = [1]", "cost = [1] * 99", "    items = ", "    log()\n    items = ", stacks=stacks)
    assert [(culprit.function, culprit.spent_in) for culprit in blame(head, base).culprits] == [("Cart.fill", "lookup")]


def test_an_edit_that_only_rearranges_code_is_the_weaker_suspect(blame):
    base = SHOP.edited("class Cart:", "class Cart:\n  def a(s):\n    s.cost = 1\n  def b(s):\n    s.cost = 2\nclass B:")
    head = base.edited("s.cost = 1", "one = 1; s.cost = one", "cost = 2", "cost = 3", stacks={LOOKUP: 8.0})
    assert first(blame(head, base)) == ("Cart.b", EditKind.EDITED, True)


def test_two_edits_that_explain_a_far_effect_equally_well_give_no_confidence(blame):
    base = SHOP.edited(
        "class Cart:", "class Cart:\n    def a(s):\n        s.cost = 1\n    def b(s):\n        s.cost = 1"
    )
    assert not blame(base.edited("cost = 1", "cost = 2", stacks={LOOKUP: 8.0}), base).is_confident


def test_a_dependency_is_blamed_by_its_sources_or_else_by_its_version(tmp_path):
    def installed(profile, version, has_source):
        functions = tuple(
            replace(f, origin=FrameOrigin.PACKAGE, package="shop", source=f.source if has_source else None)
            for f in profile.functions
        )
        return replace(profile, functions=functions, packages={"shop": version}, changed_code=())

    old, new = profiles_of(tmp_path, SHOP, SHOP.edited(*HARMLESS, stacks={LOOKUP: 8.0}))
    for has_source, edit in (True, EditKind.EDITED), (False, EditKind.PACKAGE):
        found = blame_of(installed(old, "1.0", has_source), installed(new, "1.1", has_source))
        assert (*first(found), found.culprits[0].package) == ("lookup", edit, True, ("shop", "1.0", "1.1"))


def test_memory_is_exact_so_a_small_rise_is_sure(blame):
    base = replace(SHOP, calls={}, samples=0)
    found = blame(base.edited(*HARMLESS, stacks={LOOKUP: 4.5}), base, Cost.MEMORY)
    assert (found.cost, *first(found)) == (Cost.MEMORY, "lookup", EditKind.EDITED, True)


def test_a_new_import_is_blamed_on_the_module_that_makes_it(blame):
    base = Sketch("import json\n# other.py\nTABLE = list(range(9))", {"import json": 2.0})
    head = base.edited("import json", "import json\nimport other", stacks={"import other > TABLE =": 5.0})
    found = blame(head, base)
    assert first(found) == ("<module>", EditKind.EDITED, True)
    assert (found.culprits[0].file, found.culprits[0].hunk.line, found.culprits[0].spent_in) == (
        "shop.py",
        2,
        "other.py",
    )


def test_few_samples_give_a_guess_and_no_confidence(blame):
    base = replace(SHOP, samples=40)
    assert first(blame(base.edited(*HARMLESS, stacks={LOOKUP: 6.0}), base)) == ("lookup", EditKind.EDITED, False)


def test_a_garbage_collection_is_not_blamed_on_the_edited_function_that_set_it_off(blame):
    head = SHOP.edited(*HARMLESS, stacks={LOOKUP: 6.0, "return render( > return str( > @garbage collection": 4.0})
    assert first(blame(head)) == ("lookup", EditKind.EDITED, True)


def sampled(costs, edited, chance, speed=1.0):
    """Returns a profile of 2,000 samples of functions with these costs. Those in `edited` get another source."""
    functions = tuple(
        ProfiledFunction(f"f{k}", "a.py", source=SourceText("a.py", 1, f"def f{k}():\n    return {k in edited}"))
        for k in range(len(costs))
    )
    hits, total = chance.choices(range(len(costs)), costs, k=2000), sum(costs) * speed
    stacks = tuple(Stack((k,), hits.count(k) / 2000 * total) for k in range(len(costs)))
    return Profile(Cost.TIME, total, functions, stacks, samples=2000)


@pytest.mark.parametrize("speed", [0.6, 1.0, 1.5])
def test_the_machines_speed_neither_hides_a_cause_nor_makes_one(speed):
    chance, costs = random.Random(0), [30.0, 2.0, *[3.0] * 23]
    for _ in range(10):
        base = sampled(costs, (), chance)
        assert not blame_of(base, sampled(costs, range(10), chance, speed)).is_confident
        found = blame_of(base, sampled([30.0, 22.0, *costs[2:]], range(10), chance, speed))
        assert first(found) == ("f1", EditKind.EDITED, True)
        assert found.after / found.before == pytest.approx(1.2, abs=0.15)


def test_totals_from_paired_timing_are_reported_as_they_are_and_a_slowdown_of_everything_has_no_culprit():
    chance, costs = random.Random(0), [4.0] * 25
    sides = sampled(costs, (), chance), sampled(costs, range(10), chance, speed=1.3)
    found = blame_of(*(replace(profile, is_total_paired=True) for profile in sides))
    assert (found.before, found.after, found.is_confident) == (100, pytest.approx(130), False)


def test_profiles_are_not_compared_as_text(tmp_path):
    old, new = profiles_of(tmp_path, SHOP, SHOP.edited(stacks={LOOKUP: 8.0}))
    difference = compare_artifacts(old.to_artifacts(), new.to_artifacts())
    assert (difference.diffs, difference.has_artifacts) == ([], False)
    assert compare_artifacts({}, new.to_artifacts()).blames == []


def test_a_hunk_needs_no_package_that_the_job_which_sends_alerts_lacks(blame, monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidfuzz.distance", None)
    assert "+        found = +item.cost" in blame(SHOP.edited(*HARMLESS, stacks={LOOKUP: 8.0})).culprits[0].hunk.lines


@pytest.mark.parametrize("text", ["{", "[]", " " * (MAX_SIZE + 1)], ids=["cut", "list", "huge"])
def test_an_unreadable_profile_is_reported(text):
    (found,) = compare_artifacts({Cost.TIME.artifact: text}, {Cost.TIME.artifact: text}).blames
    assert found.problem.startswith("a profile cannot be read: ") and not found.is_confident


@pytest.mark.parametrize(
    "source",
    ["(" * 5000, "x = " + "-" * 9000 + "1", "x = " + "1+" * 900 + "1", "x = 0x" + "f" * 9000, "\0", " ", "\n" * 9000],
    ids=["brackets", "signs", "sum", "integer", "null", "blank", "long"],
)
def test_a_source_that_is_made_to_break_a_parser_is_still_blamed(tmp_path, source):
    old, new = profiles_of(tmp_path, SHOP, SHOP.edited(stacks={LOOKUP: 8.0}))
    functions = tuple(replace(f, source=SourceText("", 1, source)) if f.name == "lookup" else f for f in new.functions)
    assert first(blame_of(old, replace(new, functions=functions))) == ("lookup", EditKind.EDITED, True)


def test_any_value_of_a_profile_may_be_damaged(tmp_path):
    head = SHOP.edited(*HARMLESS, "[:10]", "[:20]", "DEPTH = 1", "DEPTH = 2", stacks={LOOKUP: 8.0}, calls=TWICE)
    sides = [profile.to_artifacts()[Cost.TIME.artifact] for profile in profiles_of(tmp_path, SHOP, head)]
    values = 0, -1, 1, 10**400, 1e308, 1e-320, float("nan"), "", "<module>", "a.<locals>.<b>", "dispatch", [], None
    chance, blamed = random.Random(0), 0

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    for _ in range(400):
        trees = [json.loads(side) for side in sides]
        node, key = chance.choice(list(places(chance.choice(trees))))
        node[key] = chance.choice(values)
        (found,) = compare_artifacts(*({Cost.TIME.artifact: json.dumps(tree)} for tree in trees)).blames
        assert 0 <= found.explained <= 1
        blamed += bool(found.culprits)
    assert blamed > 50
