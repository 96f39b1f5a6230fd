"""Imports what `perfboard export` prints, as CSV or JSON. Its runs keep their ids, and its values their units."""

import dataclasses
import functools
import json
import operator
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from perfboard.plugins.importers.dates import is_day_first, read_date
from perfboard.plugins.importers.fields import count_of, has_decimal_comma, read_number
from perfboard.plugins.importers.interface import Importer, LineError, Source
from perfboard.plugins.importers.tables import TableRows, find_header, read_rows
from perfboard.report.escaping import unescape_formula
from perfboard.report.export import COLUMNS, UNKNOWN
from perfboard.results import Better, Commit, Machine, Metric, Result, Status
from perfboard.results.json import canonical_json
from perfboard.results.model import UNKNOWN_PARENTS
from perfboard.results.run import Run
from perfboard.results.runfile import validator_for
from perfboard.results.scope import Scope

_NEEDED = {"run", "started", "project", "benchmark", "metric", "value", "unit", "status", "better", "kind"}
_BLANK = dict.fromkeys(COLUMNS, "") | {"parents": UNKNOWN}  # for the columns that older releases did not write
_OF_RESULT = "benchmark", "params", "compiler", "target"
_of_result = operator.itemgetter(*_OF_RESULT)
_about_result = operator.itemgetter(*_OF_RESULT, "status", "reason", "version", "threads")

Record = dict[str, str]


def recognises(source: Source) -> bool:
    if isinstance(source.document, list) and source.document and isinstance(first := source.document[0], dict):
        return first.keys() >= _NEEDED
    return (header := find_header(source)) is not None and set(header.keys) >= _NEEDED


def read(source: Source) -> Iterator[Run]:
    """Yields the runs. The export has a row for each value, which repeats the facts of its result and its run."""
    header = find_header(source)
    if header is None:
        keys = list(dict.fromkeys(key for row in source.document for key in row if key in _BLANK))
        texts = ([_text(row.get(key, _BLANK[key])) for key in keys] for row in source.document)
        rows = TableRows(((0, cells) for cells in texts), len(keys), str)
    else:
        keys, rows = header.keys, TableRows(read_rows(source, header), len(header.names), unescape_formula)
    columns, blank = dict(zip(keys, rows.columns, strict=True)), {k: v for k, v in _BLANK.items() if k not in keys}
    comma, day_first = source.hints.decimal_comma, source.hints.day_first
    if comma is None:
        comma = has_decimal_comma(zip(rows.lines, columns["value"], strict=True), header.separator if header else ",")
    if day_first is None:
        day_first = is_day_first(date for key in ("date", "started") for date in dict.fromkeys(columns.get(key, ())))
    runs: dict[str, tuple[Run, dict[tuple[str, ...], tuple[Result, dict[str, Metric]]]]] = {}
    ancestors = defaultdict[str, list[Commit]](list)
    for number, (line, cells) in enumerate(rows, 1):
        row = dict(zip(keys, cells, strict=True), **blank)
        try:
            if (uid := row["run"].strip()) not in runs:
                runs[uid] = _read_run(row, day_first), {}
            if row["ancestors"]:
                ancestors[uid] += _json_list(row, "ancestors", list[Commit]) or ()
            if (key := _of_result(row)) not in (results := runs[uid][1]):
                results[key] = _read_result(*_about_result(row)), {}
            if row["metric"] in (metrics := results[key][1]):
                raise ValueError(f"{row['benchmark']}: metric {row['metric']} appears twice")
            if row["metric"]:
                metrics[row["metric"]] = _read_metric(row, comma)
        except (ValueError, RecursionError) as error:
            raise (LineError(line, str(error)) if line else ValueError(f"record {number}: {error}")) from None
    for uid in list(runs):
        run, results = runs.pop(uid)
        filled = (dataclasses.replace(result, metrics=tuple(metrics.values())) for result, metrics in results.values())
        yield dataclasses.replace(run, results=tuple(filled), ancestors=tuple(ancestors[uid]))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else canonical_json(value)


def _read_run(row: Record, day_first: bool | None) -> Run:
    started, commit = _read_date_cell(row, "started", day_first), None
    if sha := row["commit"].strip().lower():
        parents = UNKNOWN_PARENTS if row["parents"].strip() == UNKNOWN else tuple(row["parents"].split())
        accepts = _json_list(row, "accepts", list[str]) or ()
        commit = Commit(sha, parents, _read_date_cell(row, "date", day_first), row["author"], row["subject"], accepts)
    about: dict[str, Any] = {
        "branch": row["branch"] or None,
        "dirty": _read_flag_cell(row, "dirty"),
        "variant": row["variant"],
    }
    about["scope"] = Scope.from_entries(_json_list(row, "scope", list[str]))
    return Run(row["run"].strip(), row["project"], started, _read_machine(row), (), commit, **about)


def _json_list(row: Record, key: str, kind: type[list[Any]]) -> tuple[Any, ...] | None:
    """Reads a cell that holds a JSON list. An empty cell gives None."""
    if not row[key].strip():
        return None
    from pydantic import ValidationError

    try:
        return tuple(validator_for(kind).validate_json(row[key], strict=True))
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ValueError(f"{key} is not the JSON list that an export has: {cause}") from None


def _read_machine(row: Record) -> Machine:
    """Returns a row's machine. Older exports have only its description, and no column for each part."""
    if row["cores"]:
        return Machine(row["cpu"], count_of(row["cores"]), row["arch"], row["system"], row["gpu"])
    parts = re.fullmatch(r"(.*), (\d{1,9}) cores(?:, (.*))?", row["machine"])
    return Machine(parts[1], int(parts[2]), "", "", parts[3] or "") if parts else Machine(row["machine"], 0, "", "")


@functools.lru_cache(1 << 15)
def _read_result(
    benchmark: str, params: str, compiler: str, target: str, status: str, reason: str, version: str, threads: str
) -> Result:
    """Returns a row's result, without its metrics."""
    if not isinstance(named := json.loads(params.strip() or "{}"), dict):
        raise ValueError("params is not a JSON object")
    outcome = Status(status.strip().lower())
    return Result(benchmark, outcome, reason, named, count_of(version or 1), "", compiler, target, count_of(threads))


def _read_metric(row: Record, decimal_comma: bool) -> Metric:
    better, kind = Better(row["better"].strip().lower()), row["kind"].strip().lower()
    if kind not in ("exact", "noisy"):
        raise ValueError(f"kind is {kind[:60]!r}, not exact or noisy")
    if not (found := read_number(row["value"].strip(), decimal_comma)) or found[1]:
        raise ValueError(f"the value {row['value'][:60]!r} is not a number")
    gates = _read_flag_cell(row, "gates") if row["gates"] else better is not Better.NEITHER
    return Metric(row["metric"], found[0], row["unit"], better, kind == "exact", gates)


def _read_date_cell(row: Record, key: str, day_first: bool | None) -> datetime:
    if (date := read_date(row[key], day_first)) is None:
        raise ValueError(f"{key} is empty")
    return date


def _read_flag_cell(row: Record, key: str) -> bool:
    if (word := row[key].strip().lower()) not in ("", "true", "false"):
        raise ValueError(f"{key} is {word[:60]!r}, not true or false")
    return word == "true"


IMPORTER = Importer("perfboard export", recognises, read)
