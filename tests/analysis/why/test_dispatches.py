"""Dispatches are matched by their ops, so a blame names them however they were numbered, split or joined."""

from dataclasses import replace

from perfboard.analysis.why.blame import blame_profiles
from perfboard.analysis.why.matching import match_profiles
from perfboard.report import blame_text
from perfboard.results.blame import EditKind
from perfboard.results.profile import CallCount, Cost, FrameOrigin, Profile, ProfiledFunction, SourceText, Stack
from perfboard.results.programs.description import DescribedNode
from perfboard.results.programs.locations import SourceLocation

LINES = {"matmul": "y = self.fc(x)", "erf": "y = gelu(y)", "reduce": "y = norm(y)", "sin": "y = gelu(y).sin()"}


def dispatch(layer, milliseconds, *labels, first_line=10):
    locations = [
        SourceLocation("net.py", first_line + list(LINES).index(label), f"layer.{layer}", LINES[label], True)
        for label in labels
    ]
    ops = tuple(DescribedNode(label, type="f32[8]", location=at) for label, at in zip(labels, locations, strict=True))
    name = f"{labels[0]} in layer.{layer}"
    return ProfiledFunction(name, "net.py", locations[0].line, FrameOrigin.DISPATCH, ops=ops), milliseconds / 1000


def profile(*dispatches, runner="launch", calls=1):
    """Returns the profile of a function that calls a program `calls` times."""
    callers = ProfiledFunction("predict", "app.py", 1), ProfiledFunction(runner, "run.py", 1, FrameOrigin.PACKAGE)
    stacks = tuple(Stack((0, 1, k), cost * calls) for k, (_, cost) in enumerate(dispatches, 2))
    counts = CallCount(None, 0, 1), CallCount(0, 1, calls), *(CallCount(1, s.functions[2], calls) for s in stacks)
    functions = *callers, *(function for function, _ in dispatches)
    return Profile(Cost.TIME, sum(stack.cost for stack in stacks), functions, stacks, counts, samples=10_000)


def with_source(profile, line_13):
    text = f"def forward(y):\n    {line_13}\n    return y\n"
    return replace(
        profile, changed_code=(ProfiledFunction("forward", "net.py", 12, source=SourceText("net.py", 12, text)),)
    )


def layer(number, **more):
    return dispatch(number, 2, "matmul", "erf", **more), dispatch(number, 1, "reduce", **more)


def test_an_unchanged_dispatch_that_got_slower_is_named_although_its_lines_moved():
    slower = dispatch(1, 4, "reduce", first_line=20)
    after = profile(*layer(0, first_line=20), layer(1, first_line=20)[0], slower)
    blame = blame_profiles(profile(*layer(0), *layer(1)), after)
    assert blame_text.sentences(blame)[0].endswith(
        "3 ms are in the dispatch `reduce in layer.1` (`net.py:22`), "
        "which computes `reduce` from `net.py:22 in layer.1`."
    )
    assert (blame.culprits[0].edit, blame.culprits[0].hunk) == (EditKind.NONE, None)


def test_the_pieces_of_a_split_dispatch_are_counted_together():
    after = profile(*layer(0), dispatch(1, 2, "matmul"), dispatch(1, 1.5, "erf"), dispatch(1, 1, "reduce"))
    for sides, counts in (
        ((profile(*layer(0), *layer(1)), after), (1, 2)),
        ((after, profile(*layer(0), *layer(1))), (2, 1)),
    ):
        (culprit,) = blame_profiles(*sides).culprits
        assert (culprit.function, culprit.dispatch.before, culprit.dispatch.after) == ("matmul in layer.1", *counts)
        assert f"instead of {counts[0]} and computes `matmul`" in blame_text.sentences(blame_profiles(*sides))[0]
        assert sorted([culprit.before, culprit.after]) == [0.002, 0.0035]


def test_an_edit_to_every_layer_is_one_culprit_with_its_line():
    edited = [d for k in range(6) for d in (dispatch(k, 3, "matmul", "erf", "sin"), dispatch(k, 1, "reduce"))]
    before = with_source(profile(*(d for k in range(6) for d in layer(k))), "y = gelu(y)")
    blame = blame_profiles(before, with_source(profile(*edited), LINES["sin"]))
    (culprit,) = blame.culprits
    assert blame.is_confident and culprit.hunk.line == 13 and "+    y = gelu(y).sin()" in culprit.hunk.lines
    assert blame_text.sentences(blame)[0].endswith(
        "`matmul in layer.*` (`net.py:13`), which has new or resized ops: `sin` from `net.py:13 in layer.*`."
    )


def test_a_new_dispatch_is_named_although_it_makes_the_program_use_another_runner():
    blame = blame_profiles(profile(*layer(0)), profile(*layer(0), dispatch(0, 2, "sin"), runner="stepwise"))
    assert [(culprit.function, culprit.edit) for culprit in blame.culprits] == [("sin in layer.0", EditKind.NEW)]


def test_the_frames_of_a_runner_below_a_dispatch_count_as_its_own_time():
    before = profile(*layer(0))
    below = ProfiledFunction("CpuCode.launch", "code.py", 1, FrameOrigin.PACKAGE)
    stacks = tuple(Stack((*stack.functions, len(before.functions)), stack.cost) for stack in before.stacks)
    matched = match_profiles(before, replace(before, functions=(*before.functions, below), stacks=stacks))
    assert [(f.before.own, f.after.own) for f in matched.functions if f.latest.ops] == [(0.002, 0.002), (0.001, 0.001)]


def test_more_calls_of_the_program_are_not_blamed_on_its_dispatches():
    blame = blame_profiles(profile(*layer(0)), profile(*layer(0), calls=2))
    assert [culprit.function for culprit in blame.culprits] == ["predict"]
