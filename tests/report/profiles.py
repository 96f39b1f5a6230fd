"""Makes profiles and blames by hand, for the tests of what shows them."""

from dataclasses import replace

from perfboard.results.blame import Blame, CallChange, Culprit, EditKind, Hunk
from perfboard.results.profile import CallCount, Cost, FrameOrigin, Profile, ProfiledFunction, SourceText, Stack
from perfboard.store import ResultStore
from tests.made import result, run, timed

HUNK = Hunk("shop/cart.py", 43, ["@@ -42 +42,2 @@", "-    prices = load_prices()", "+    for item in items:"])
CULPRIT = Culprit(
    "total",
    "shop/cart.py",
    41,
    FrameOrigin.PROJECT,
    EditKind.EDITED,
    before=0.001,
    after=0.005,
    hunk=HUNK,
    calls=[CallChange("load_prices", 1, 200)],
)
BLAME = Blame(Cost.TIME, 0.002, 0.0062, [CULPRIT], explained=0.95, is_confident=True)
FIRST_REASON = "+4 ms of the 4.2 ms are in `total` (`shop/cart.py:43`), which this change edited."


def blame_of(**changes):
    """Returns `BLAME` with some fields of its culprit replaced."""
    return replace(BLAME, culprits=[replace(CULPRIT, **changes)])


def fill_shop(path, name="test_shop.py::test_checkout", with_profiles=True):
    """Stores a history whose commit 20 makes the checkout load its prices four times. Its two sides have profiles."""
    with ResultStore(path) as store:
        for number in range(40):
            profile = shop_profile(4 if number >= 20 else 1)
            artifacts = profile.to_artifacts() if with_profiles and number in (19, 20) else {}
            seconds = profile.total * (1 + number * 7 % 5 / 500)
            store.add(run(number, result(timed(seconds), name=name, artifacts=artifacts)))


def shop_profile(loads=1):
    """Returns the profile of a checkout that loads its prices `loads` times, at 1 ms each."""

    def function(name, file, line, body):
        return ProfiledFunction(name, file, line, source=SourceText(file, line, f"def {name}(items):\n{body}\n"))

    once = "    prices = load_prices()\n    return sum(prices[item] for item in items)"
    each_time = "    return sum(load_prices()[item] for item in items)"
    functions = (
        function("checkout", "shop/cart.py", 10, "    return total(items)"),
        function("total", "shop/cart.py", 41, once if loads == 1 else each_time),
        function("load_prices", "shop/prices.py", 5, "    return json.loads(PRICES)"),
        ProfiledFunction("loads", origin=FrameOrigin.NATIVE),
    )
    costs = {(0,): 0.0004, (0, 1): 0.0006, (0, 1, 2): 0.00025 * loads, (0, 1, 2, 3): 0.00075 * loads}
    calls = CallCount(None, 0, 1), CallCount(0, 1, 1), CallCount(1, 2, loads), CallCount(2, 3, loads)
    stacks = tuple(Stack(*item) for item in costs.items())
    return Profile(Cost.TIME, sum(costs.values()), functions, stacks, calls, samples=2000)
