"""Adds up profiles for display: by function for a table, and by call path for a flame graph.

Each function here takes the profiles of one or more sides, and gives every figure as a list with one entry for each.
Functions are matched by their file and name, because an edit moves their lines.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from perfboard.results.profile import Profile, ProfiledFunction

FunctionKey = tuple[str, str]  # the file and the qualified name


@dataclass
class FunctionRow:
    """Holds what one function costs in one call of the benchmark, on each side."""

    function: ProfiledFunction  # as the last side that ran it describes it
    own: list[float]  # without the functions that it calls
    total: list[float]
    calls: list[int]  # 0 if it did not run, or if its calls were not counted


@dataclass
class CallPath:
    """Holds a node of the call tree: a function, reached through one chain of callers."""

    function: ProfiledFunction | None  # None for the root, which is the whole benchmark
    total: list[float]
    callees: dict[FunctionKey, "CallPath"] = field(default_factory=dict)


def key_of(function: ProfiledFunction) -> FunctionKey:
    return function.file, function.name


def function_costs(profiles: Sequence[Profile]) -> list[FunctionRow]:
    """Returns the cost of every function, with the highest own cost on the last side first."""
    sides = len(profiles)
    costs = {
        key_of(function): FunctionRow(function, [0.0] * sides, [0.0] * sides, [0] * sides)
        for profile in profiles
        for function in profile.functions
    }
    for side, profile in enumerate(profiles):
        keys = [key_of(function) for function in profile.functions]
        for stack in profile.stacks:
            for position in stack.functions[-1:]:
                costs[keys[position]].own[side] += stack.cost
            for key in {keys[position] for position in stack.functions}:  # a recursive function counts once
                costs[key].total[side] += stack.cost
        for count in profile.calls:
            costs[keys[count.callee]].calls[side] += count.calls
    ran = (cost for cost in costs.values() if any(cost.total) or any(cost.calls))
    return sorted(ran, key=lambda cost: (-cost.own[-1], -cost.total[-1]))


def call_tree(profiles: Sequence[Profile]) -> CallPath:
    """Merges the stacks of all the profiles into one tree."""
    root = CallPath(None, [0.0] * len(profiles))
    for side, profile in enumerate(profiles):
        keys = [key_of(function) for function in profile.functions]
        for stack in profile.stacks:
            node = root
            node.total[side] += stack.cost
            for position in stack.functions:
                if keys[position] not in node.callees:
                    node.callees[keys[position]] = CallPath(None, [0.0] * len(profiles))
                node = node.callees[keys[position]]
                node.function = profile.functions[position]
                node.total[side] += stack.cost
    return root
