"""Upgrades the JSON of a compiled program's description from version 1, which perfboard 0.1 stored, to today's version.

Version 1 has two gaps. Its decisions are only sentences, so their kinds and fields are recovered from the wording that
it used. Its dispatches (kernel launches and library calls) only name their ops, so types, operands and attributes are
recovered from the stored listing of the graph. Both patterns describe text that is already stored, and must not follow
later changes to the compiler.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from perfboard.results.json import to_jsonable
from perfboard.results.programs.decisions import Decision, DecisionKind
from perfboard.results.programs.description import DescribedNode, DispatchKind

Json = dict[str, Any]

# The kind of each outcome, by stage and subject. The first match counts.
_WORDINGS = {
    ("trace", "{input}"): {
        "copy back": DecisionKind.COPY_BACK,
    },
    ("trace", "{symbol}"): {
        "fixed at {size}": DecisionKind.FIXED_SYMBOL,
    },
    ("trace", "symbolic sizes"): {
        "compile for each shape": DecisionKind.COMPILE_PER_SHAPE,
    },
    ("simplify", "{op} {value}"): {
        "keep padding value": DecisionKind.KEEP_PADDING,
        "{rule}": DecisionKind.REWRITE,
    },
    ("library", "{op} {value}"): {
        "handed to torch": DecisionKind.LIBRARY_CALL,
    },
    ("tile data", "{op} {value}"): {
        "tiles of {rows} x {lanes}": DecisionKind.REGISTER_TILES,
    },
    ("tile data", "the weights"): {
        "read where they lie": DecisionKind.UNPACKED_WEIGHTS,
    },
    ("fuse", "{op} {value}"): {
        "not fused, kept in {buffer}": DecisionKind.NOT_FUSED,
        "packed once, into {buffer}": DecisionKind.PACKED_ONCE,
    },
    ("fuse", "{buffers}"): {
        "one dispatch": DecisionKind.SHARED_DISPATCH,
        "in a later dispatch than what it reads": DecisionKind.LATER_DISPATCH,
        "split into {parts} partial results each": DecisionKind.SPLIT_REDUCTION,
    },
    ("schedule", "{buffers}"): {
        "one thread": DecisionKind.ONE_THREAD,
        "{tasks} parallel tasks": DecisionKind.PARALLEL_TASKS,
        "{lanes} lanes": DecisionKind.LANES,
        "lanes along {loop}, interleaved on storing": DecisionKind.INTERLEAVED_STORES,
        "{rows} rows transposed in registers": DecisionKind.REGISTER_TRANSPOSE,
        "blocks of {rows} x {columns} through scratch": DecisionKind.SCRATCH_TRANSPOSE,
        "cache blocks of {rows} x {columns}": DecisionKind.CACHE_BLOCKS,
        "{rows} rows at a time": DecisionKind.ROWS_AT_A_TIME,
        "strips of {results} results": DecisionKind.RESULT_STRIPS,
        "sums in {levels} levels": DecisionKind.SUM_LEVELS,
        "{rows} x {lanes} accumulators": DecisionKind.ACCUMULATORS,
        "the sum goes in slabs of {steps}": DecisionKind.SUM_SLABS,
        "blocks of {rows} rows": DecisionKind.ROW_BLOCKS,
        "{rows} dot products at a time": DecisionKind.DOT_PRODUCTS,
        "operand {operand} packed": DecisionKind.PACKED_OPERAND,
        "operand {operand} packed a {piece} at a time": DecisionKind.PACKED_IN_PIECES,
        "operand {operand} prefetched a panel ahead": DecisionKind.PANEL_PREFETCH,
        "prefetching": DecisionKind.PREFETCH,
        "stores past the caches": DecisionKind.STREAMING_STORES,
        "blocks of {shape}, warps: {warps}": DecisionKind.GPU_BLOCKS,
        "tl.dot on blocks of {shape}, warps: {warps}": DecisionKind.GPU_DOT_BLOCKS,
        "{programs} programs, warps: {warps}": DecisionKind.GPU_PROGRAMS,
    },
    ("schedule", "{kernel}"): {
        "cut back to blocks of {shapes}, warps: {warps}, pipeline stages: {stages}": DecisionKind.CUT_STAGES,
        "cut back to blocks of {shapes}, warps: {warps}": DecisionKind.CUT_BACK,
    },
    ("dynamo", "`{code}` in {function} of {file}"): {
        "breaks the graph": DecisionKind.GRAPH_BREAK,
    },
    ("dynamo", "{function} of {file}"): {
        "breaks the graph": DecisionKind.GRAPH_BREAK_WITHOUT_SOURCE,
        "is compiled again": DecisionKind.RECOMPILE,
    },
    ("dynamo", "the whole call"): {
        "runs in eager torch": DecisionKind.ALL_EAGER,
    },
    ("schedule", "{op} {value}"): {
        "{step}": DecisionKind.USER_STEP,
    },
}
_FIELD_PATTERNS = {"op": r"\S+", "value": r"\S+", "step": r"\w+\(.*\)", "function": r"\S+"}  # any other is free text
_MAX_SENTENCE = 10_000  # the patterns backtrack, so a longer text is not matched

_INPUT = re.compile(r"^input (\w+): (\w+\[[^\]\n]*\])", re.MULTILINE)
_NODE = re.compile(r"^(\w+): (\w+\[[^\]\n]*\]) = (\w+)\(((?:\w+(?:, |(?=\)$)))*)(.*)\)$", re.MULTILINE)
_OUTPUT = re.compile(r"^output (\w+)", re.MULTILINE)


def upgrade(document: Json, graph: str) -> Json:
    """Returns the JSON in today's version. `graph` is the listing of the graph after the last pass, or empty."""
    nodes, inputs = {node.value: node for node in _parse_nodes(graph)}, dict(_INPUT.findall(graph))
    stored = document["dispatches"]
    dispatches = [_upgrade_dispatch(dispatch, nodes, inputs) for dispatch in stored]
    if any(dispatch["kind"] != DispatchKind.KERNEL and "reads" not in dispatch for dispatch in stored):
        _connect_by_values(dispatches, nodes, inputs, _OUTPUT.findall(graph))
    decisions = [to_jsonable(_upgrade_decision(decision)) for decision in document["decisions"]]
    return document | {"dispatches": dispatches, "decisions": decisions}


def _upgrade_decision(stored: Json) -> Decision:
    """Returns a decision with its kind and fields. One in an unknown wording keeps its two sentences as its fields."""
    stage, subject, outcome, reason = (stored[key] for key in ("stage", "subject", "outcome", "reason"))
    text = f"{subject}\n{_normalize_cutback(outcome)}"
    for pattern, kind in _patterns(stage) if len(text) <= _MAX_SENTENCE else ():
        if found := pattern.fullmatch(text):
            return kind.decision(reason, **found.groupdict())
    return Decision(stage, subject, outcome, reason, "unknown", {"outcome": outcome, "subject": subject})


def _normalize_cutback(outcome: str) -> str:
    """Turns `cut back to tl.dot on blocks of 8 x 8, blocks of 64, warps: 4` into `... blocks of 8 x 8 and 64, ...`."""
    if not outcome.startswith("cut back to "):
        return outcome
    grids, separator, rest = outcome.partition(", warps: ")
    return f"cut back to blocks of {' and '.join(re.findall('blocks of ([^,]+)', grids))}{separator}{rest}"


@functools.lru_cache(maxsize=16)
def _patterns(stage: str) -> list[tuple[re.Pattern[str], DecisionKind]]:
    """Returns the patterns of a stage's decisions. Each matches a subject and an outcome, on a line each."""

    def group(field: re.Match[str]) -> str:
        return f"(?P<{field[1]}>{_FIELD_PATTERNS.get(field[1], '.*?')})"

    return [
        (re.compile(re.sub(r"{(\w+)}", group, f"{subject}\n{outcome}")), kind)
        for (its_stage, subject), outcomes in _WORDINGS.items()
        for outcome, kind in outcomes.items()
        if its_stage == stage
    ]


def _parse_nodes(graph: str) -> Iterator[DescribedNode]:
    for value, type_, label, operands, attributes in _NODE.findall(graph):
        yield DescribedNode(label, value, type_, tuple(re.findall(r"\w+", operands)), attributes)


def _upgrade_dispatch(stored: Json, nodes: Mapping[str, DescribedNode], inputs: Mapping[str, str]) -> Json:
    own_nodes = []
    for name in stored["ops"]:
        label, value = name.rsplit(" ", 1) if " " in name else (name, "")
        # The graph labels every call of torch `call`, where a dispatch has the operator.
        own_nodes.append(replace(nodes[value], label=label) if value in nodes else DescribedNode(label, value))

    # The earliest descriptions list no tensors, so the accesses name them. Scratch is both loaded and stored.
    accesses = [access for nest in stored["nests"] for access in nest["accesses"]]
    loaded, written = ([a["tensor"] for a in accesses if a["kind"] == kind] for kind in ("load", "store"))
    reads = {name: inputs.get(name, "") for name in loaded if name not in written}
    writes = {name: "" for name in written if name not in loaded}
    return {"reads": reads, "writes": writes} | stored | {"nodes": to_jsonable(own_nodes)}


def _connect_by_values(
    dispatches: list[Json], nodes: Mapping[str, DescribedNode], inputs: Mapping[str, str], outputs: list[str]
) -> None:
    """Works out from the graph's values what each dispatch reads and writes.

    This is for the descriptions in which a call of torch names no tensors.
    """
    writers: dict[str, Json] = {}

    def find_sources(values: list[str], own: set[str]) -> dict[str, str]:
        """Returns the inputs and earlier results behind some values, and marks those results as written."""
        sources, seen = {}, set(own)
        for value in values:  # the list grows, as views, which are in no dispatch, are looked through
            if value in seen:
                continue
            seen.add(value)
            if value in writers:
                sources[value] = writers[value]["writes"][value] = nodes[value].type if value in nodes else ""
            elif value in inputs:
                sources[value] = inputs[value]
            elif value in nodes:
                values += nodes[value].operands
        return sources

    for dispatch in dispatches:
        own = {node["value"] for node in dispatch["nodes"]}
        operands = [operand for node in dispatch["nodes"] for operand in node["operands"]]
        dispatch["reads"], dispatch["writes"] = find_sources(operands, own), {}
        writers |= dict.fromkeys(own, dispatch)
    find_sources(outputs, set())
