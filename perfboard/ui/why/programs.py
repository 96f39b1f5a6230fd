"""Reads a compiled program back from its stored description and its last graph, without the compiler."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

DESCRIPTION = "explain.json"
KERNEL, LIBRARY, FALLBACK = "kernel", "library", "fallback"

_INPUT = re.compile(r"^input (\w+): (\w+\[[^\]\n]*\])", re.MULTILINE)
_NODE = re.compile(r"^(\w+): (\w+\[[^\]\n]*\]) = (\w+)\((.*)\)$", re.MULTILINE)
_OPERANDS = re.compile(r"(?:\w+(?:, |$))*")
_OUTPUT = re.compile(r"^output (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Op:
    label: str
    value: str
    type: str = ""
    operands: tuple[str, ...] = ()
    attributes: str = ""

    def __str__(self) -> str:
        arguments = ", ".join(filter(None, (*self.operands, self.attributes)))
        return f"{self.value}: {self.type} = {self.label}({arguments})" if self.type else f"{self.label} {self.value}"


@dataclass(frozen=True)
class Access:
    kind: str
    tensor: str
    index: str
    factor: int | None  # None if it does not move along the lanes
    emitted_bytes: int | None
    reason: str


@dataclass(frozen=True)
class Dispatch:
    name: str
    kind: str
    ops: tuple[Op, ...] = ()
    reads: dict[str, str] = field(default_factory=dict)  # types by name
    writes: dict[str, str] = field(default_factory=dict)
    accesses: tuple[Access, ...] = ()

    def factor(self, tensor: str) -> int | None:
        return min((a.factor for a in self.accesses if a.tensor == tensor and a.factor), default=None)


def read_program(artifacts: Mapping[str, str]) -> list[Dispatch] | None:
    """Its dispatches, in the order in which they run. None if the artifacts are not a compiled program's."""
    graph = next((text for name, text in reversed(list(artifacts.items())) if name.startswith("graph/")), "")
    nodes, inputs = {op.value: op for op in _nodes(graph)}, dict(_INPUT.findall(graph))
    try:
        described = json.loads(artifacts[DESCRIPTION])["dispatches"]
        dispatches = [_dispatch(fields, nodes, inputs) for fields in described]
        if any(d.kind != KERNEL and "reads" not in fields for d, fields in zip(dispatches, described, strict=True)):
            return _joined_by_values(dispatches, nodes, inputs, _OUTPUT.findall(graph))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        return None  # a user's own artifact can have the same name
    return dispatches


def _nodes(graph: str) -> Iterator[Op]:
    for value, type_, label, arguments in _NODE.findall(graph):
        operands = found[0] if (found := _OPERANDS.match(arguments)) else ""
        yield Op(label, value, type_, tuple(re.findall(r"\w+", operands)), arguments[len(operands) :])


def _dispatch(fields: dict[str, Any], nodes: Mapping[str, Op], inputs: Mapping[str, str]) -> Dispatch:
    named = (text.rpartition(" ") if " " in text else (text, "", "") for text in fields["ops"])
    ops = tuple(replace(nodes.get(value) or Op(label, value), label=label) for label, _, value in named)
    accesses = tuple(_access(access) for nest in fields["nests"] for access in nest["accesses"])
    kind = {"kernel": KERNEL, "library call": LIBRARY}.get(fields["kind"], FALLBACK)
    # A description that an earlier commit's compiler wrote may list no tensors.
    # Then the accesses name them, and a kernel's own scratch among them.
    loaded, stored = ([a.tensor for a in accesses if a.kind == wanted] for wanted in ("load", "store"))
    reads = fields.get("reads", {name: inputs.get(name, "") for name in loaded if name not in stored})
    writes = fields.get("writes", {name: "" for name in stored if name not in loaded})
    reads, writes = ({name: str(type_) for name, type_ in tensors.items()} for tensors in (reads, writes))
    return Dispatch(str(fields["name"]), kind, ops, reads, writes, accesses)


def _access(fields: dict[str, Any]) -> Access:
    factor, emitted = (int(fields[name]) if fields[name] else None for name in ("factor", "emitted_bytes"))
    return Access(
        str(fields["kind"]), str(fields["tensor"]), str(fields["index"]), factor, emitted, str(fields["reason"])
    )


def _joined_by_values(
    dispatches: list[Dispatch], nodes: Mapping[str, Op], inputs: Mapping[str, str], outputs: list[str]
) -> list[Dispatch]:
    """An older description says nothing of what torch reads and writes, so the graph's values stand for the tensors."""
    joined: list[Dispatch] = []
    makers: dict[str, Dispatch] = {}

    def sources(values: list[str], own: set[str]) -> dict[str, str]:
        """Looks through views, which are in no dispatch."""
        found, seen = {}, set(own)
        for value in values:  # which grows
            if value in seen:
                continue
            seen.add(value)
            if value in makers:
                found[value] = makers[value].writes[value] = nodes[value].type if value in nodes else ""
            elif value in inputs:
                found[value] = inputs[value]
            elif value in nodes:
                values += nodes[value].operands
        return found

    for dispatch in dispatches:
        own = {op.value for op in dispatch.ops}
        reads = sources([operand for op in dispatch.ops for operand in op.operands], own)
        joined.append(replace(dispatch, reads=reads, writes={}))
        makers |= dict.fromkeys(own, joined[-1])
    sources(outputs, set())
    return joined
