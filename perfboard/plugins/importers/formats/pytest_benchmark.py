"""Imports what pytest-benchmark writes with --benchmark-json, or saves under .benchmarks."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perfboard.plugins.importers.dates import read_date
from perfboard.plugins.importers.fields import count_of, finite_numbers, result_with, text_of
from perfboard.plugins.importers.interface import Importer, Reading, Source
from perfboard.results import Better, Machine, Metric, Result
from perfboard.results.model import ADDRESS

_FOLDER = re.compile(r"\w+-(\w+-\d+\.\d+)-\d\dbit")  # as in Linux-CPython-3.12-64bit


def recognises(source: Source) -> bool:
    if not source.has("benchmarks") or not isinstance(rows := source.document["benchmarks"], list):
        return False
    return source.has("machine_info") or any(isinstance(row, dict) and "stats" in row for row in rows[:1])


def read(source: Source) -> Iterator[Reading]:
    document, day_first = source.document, source.hints.day_first
    commit, machine = document.get("commit_info") or {}, document.get("machine_info") or {}
    branch, started = text_of(commit.get("branch")), read_date(document.get("datetime"), day_first)
    packages = {"python": machine.get("python_version"), "pytest-benchmark": document.get("version")}
    yield Reading(
        [_read_result(source, row) for row in document["benchmarks"]],
        text_of(commit.get("id")),
        read_date(commit.get("time"), day_first),
        started and started.replace(microsecond=0),  # a saved run and its --benchmark-json differ in these
        _read_machine(machine) if machine else None,
        None if branch in ("", "HEAD") or branch.startswith("(") else branch,  # such as "(detached head)"
        commit.get("dirty") is True,
        packages={name: str(version) for name, version in packages.items() if version},
        environment=_environment(source.path.absolute().parent),
    )


def _read_result(source: Source, row: Any) -> Result:
    """Returns a result that is named and measured as by our pytest plugin, so that new runs continue its history."""
    name = ADDRESS.sub("", text_of(row.get("fullname") or row["name"]))
    params = {key: _normalize_parameter(value) for key, value in (row.get("params") or {}).items()}
    metrics = list(_read_time(source, row["stats"]))
    for key, value in (row.get("extra_info") or {}).items():
        if key and type(value) in (int, float) and finite_numbers(value):
            metrics.append(source.metric("benchmark.time" if key == "time" else key, value, "", Better.NEITHER))
    return result_with(name, metrics, params=params)


def _read_time(source: Source, stats: Any) -> Iterator[Metric]:
    """Yields the median time. Samples are kept only if all are there: saved runs lack them, and people cut them."""
    data = stats.get("data") or ()
    is_whole = len(data) == count_of(stats.get("rounds")) and all(type(value) in (int, float) for value in data)
    for median in finite_numbers(stats["median"] if "median" in stats else stats["mean"]):
        samples = finite_numbers(*data) if is_whole else []
        yield dataclasses.replace(source.metric("time", samples or median, "s"), value=median)


def _normalize_parameter(value: Any) -> Any:
    """Returns a parameter as our pytest plugin would record it: a function or a class by name, and without addresses.

    pytest-benchmark writes what JSON cannot hold as UNSERIALIZABLE[repr].
    """
    if isinstance(value, list | dict):
        return (
            {k: _normalize_parameter(v) for k, v in value.items()}
            if isinstance(value, dict)
            else list(map(_normalize_parameter, value))
        )
    if isinstance(value, float) and not finite_numbers(value):
        return str(value)
    if not isinstance(value, str) or not value.startswith("UNSERIALIZABLE["):
        return value
    named = re.match(
        r"UNSERIALIZABLE\[<(?:function|built-in function|class) '?([\w.<>]*(?:\w|<lambda>))(?=[' ]|>\]$)", value
    )
    return named[1].rpartition(".")[2] if named else ADDRESS.sub("", value.removeprefix("UNSERIALIZABLE[")[:-1])


def _read_machine(info: Any) -> Machine:
    cpu = info["cpu"] if isinstance(info.get("cpu"), dict) else {}
    name = " ".join(text_of(cpu.get("brand_raw") or cpu.get("brand") or info.get("processor")).split())
    system = text_of(info.get("system"))
    if system == "Linux" and "family" in cpu:  # as `this_machine` has it
        name += f" (family {count_of(cpu['family'])}, model {count_of(cpu.get('model'))})"
    return Machine(name or "unknown CPU", count_of(cpu.get("count")), text_of(info.get("machine")).lower(), system)


def _environment(folder: Path) -> str:
    """Returns the Python that a folder of saved runs is for, if its sibling folders are for others. Else returns "".

    The times of different Pythons are not one history.
    """
    if not (own := _FOLDER.fullmatch(folder.name)):
        return ""
    others = (_FOLDER.fullmatch(other.name) for other in folder.parent.glob("*bit"))
    return own[1] if any(other and other[1] != own[1] for other in others) else ""


IMPORTER = Importer("pytest-benchmark JSON", recognises, read)
