"""What differs between two runs beside the code: packages, hardware and facts about the machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from perfboard.results import Machine
from perfboard.store import ResultStore


@dataclass(frozen=True)
class Suspects:
    """What changed beside the code. A package that is absent on one side has None there."""

    packages: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    machines: list[tuple[Machine, Machine]] = field(default_factory=list)
    facts: dict[str, tuple[str, str]] = field(default_factory=dict)  # of a machine whose hardware stayed the same


def find_suspects(store: ResultStore, run_pairs: Sequence[tuple[str, str]]) -> Suspects:
    found = Suspects()
    for base, head in dict.fromkeys(run_pairs):
        (old_machine, old), (new_machine, new) = store.environment(base), store.environment(head)
        if old_machine != new_machine and (old_machine, new_machine) not in found.machines:
            found.machines.append((old_machine, new_machine))
        if old_machine == new_machine:
            then, now = store.facts(base), store.facts(head)
            found.facts.update({n: (then[n], now[n]) for n in then if now.get(n, then[n]) != then[n]})
        for name, versions in changed_packages(old, new).items():
            found.packages.setdefault(name, versions)
    return found


def changed_packages(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, tuple[str | None, str | None]]:
    """In order of name. Nothing if either side lists none, as an imported run may."""
    names = sorted({*old, *new}) if old and new else []
    return {name: (old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)}
