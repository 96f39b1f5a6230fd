"""Finds what differs between two runs besides the code: packages, hardware and facts about the machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from perfboard.results import Machine
from perfboard.store import ResultStore


@dataclass(frozen=True)
class Suspects:
    """Holds what changed besides the code, as pairs of before and after. A package that a side lacks has None there."""

    packages: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    machines: list[tuple[Machine, Machine]] = field(default_factory=list)
    facts: dict[str, tuple[str, str]] = field(default_factory=dict)  # of a machine whose hardware stayed the same


def find_suspects(store: ResultStore, run_pairs: Sequence[tuple[str, str]]) -> Suspects:
    """Collects the differences in the environments of pairs of runs, each given by the ids of its base and its head."""
    found = Suspects()
    for base, head in dict.fromkeys(run_pairs):
        (old_machine, old), (new_machine, new) = store.environment(base), store.environment(head)
        if old_machine != new_machine and (old_machine, new_machine) not in found.machines:
            found.machines.append((old_machine, new_machine))
        if old_machine == new_machine:
            new_facts = store.facts(head)
            for name, value in store.facts(base).items():
                if new_facts.get(name, value) != value:
                    found.facts[name] = value, new_facts[name]
        for name, versions in changed_packages(old, new).items():
            found.packages.setdefault(name, versions)
    return found


def changed_packages(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, tuple[str | None, str | None]]:
    """Returns the versions that differ, in order of name, or nothing if a side lists none, as an imported run may."""
    names = sorted({*old, *new}) if old and new else []
    return {name: (old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)}
