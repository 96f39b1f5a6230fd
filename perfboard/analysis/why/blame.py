"""Names the functions that account for the difference between two profiles of one benchmark.

Each sample is charged to the deepest function on its stack that the change edited.
"""

from collections import defaultdict

from perfboard.analysis.why.matching import MatchedProfiles, MatchedSide, match_profiles
from perfboard.results.blame import Blame, Culprit, EditKind
from perfboard.results.profile import Cost, Profile, ProfileError, read_profile
from perfboard.results.programs.artifacts import Artifacts

MAX_CULPRITS = 5


def blame_artifacts(before: Artifacts, after: Artifacts) -> list[Blame]:
    """Returns a blame for each cost that both results have a profile of."""
    blames = []
    for cost in Cost:
        try:
            old, new = read_profile(before, cost), read_profile(after, cost)
        except ProfileError as error:
            blames.append(Blame(cost, 0.0, 0.0, [], 0.0, False, f"a profile cannot be read: {error}"))
            continue
        if old and new:
            blames.append(blame_profiles(old, new))
    return blames


def blame_profiles(before: Profile, after: Profile) -> Blame:
    """Ranks the edited functions by how much more is charged to them at the head than at the base."""
    matched = match_profiles(before, after)
    old, new = _charges(matched, matched.before), _charges(matched, matched.after)
    culprits = []
    for k in sorted(new, key=lambda k: old[k] - new[k])[:MAX_CULPRITS]:
        function, latest = matched.functions[k], matched.functions[k].latest
        if new[k] > old[k]:
            place = latest.name, latest.file, latest.line, latest.origin
            culprits.append(Culprit(*place, function.edit, old[k], new[k], function.hunk()))
    rise = after.total - before.total
    explained = min(sum(c.after - c.before for c in culprits) / rise, 1.0) if rise > 0 else 0.0
    problem = before.problem or after.problem
    return Blame(after.cost, before.total, after.total, culprits, explained, explained > 0.5, problem)


def _charges(matched: MatchedProfiles, side: MatchedSide) -> dict[int, float]:
    charges = defaultdict[int, float](float)
    for stack in side.stacks:
        for k in reversed(stack.functions):
            if matched.functions[k].edit is not EditKind.NONE:
                charges[k] += stack.cost
                break
    return charges
