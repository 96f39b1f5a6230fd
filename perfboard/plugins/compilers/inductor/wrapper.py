"""Reads the Python module that Inductor generates for a graph: its kernels, and what it launches in which order.

Inductor calls that module the *wrapper*. A *dispatch* is one launch: of a generated kernel, a library routine or an
eager operator.
"""

import ast
import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from torch import fx

from perfboard.compiler.frontend.tracing.locations import location_of
from perfboard.plugins.compilers.third_party import make_dispatch
from perfboard.results.programs.description import DescribedDispatch, DispatchKind
from perfboard.results.programs.locations import SourceLocation
from perfboard.results.programs.source_lines import portable

_BUFFER = re.compile(r"\b\w*(?:buf\d+|arg\d+_1|primals_\d+|tangents_\d+)\b")
_OPERATOR = re.compile(r"(?:torch\.ops\.|(?=aten\.|_quantized\.))(.+?)(?:\.default)?$")
_CONTRACTION = re.compile(r"mm\b|matmul|convolution|conv\d|linear|attention")
_CHECKS = "assert_size_stride(", "assert_alignment(", "del ", "args.clear("
_BENCHMARK_FUNCTIONS = "get_args", "benchmark_compiled_module"  # these are for running the module by hand

Provenance = Sequence[tuple[str, Sequence[fx.Node]]]  # what each launch calls, with the nodes that it computes


@dataclass(frozen=True)
class GeneratedKernel:
    """Holds the source of a kernel, whose language is "cpp" or "triton"."""

    language: str
    source: str

    @property
    def parameters(self) -> list[str]:
        """Returns the names of its parameters, such as `in_ptr0` and `out_ptr0`."""
        found = re.search(r"(?:void\s+kernel|def \w+)\((.*?)\)", self.source, re.DOTALL)
        return [parameter.split()[-1] for parameter in found[1].split(",") if parameter.strip()] if found else []


@dataclass(frozen=True)
class Wrapper:
    """Holds what the generated module of one graph defines and launches."""

    kernels: dict[str, GeneratedKernel]
    launches: list[DescribedDispatch]
    calls: str  # the code that allocates and launches

    def listing(self, language: str) -> str:
        """Returns the sources of the kernels in one language."""
        mark = "//" if language == "cpp" else "#"
        sources = {name: kernel.source for name, kernel in self.kernels.items() if kernel.language == language}
        return "\n".join(f"{mark} {name}\n{source}\n" for name, source in sources.items())

    def dispatches(self, prefix: str) -> Iterator[DescribedDispatch]:
        """Yields the launches with a prefix on their names and buffers, since each graph numbers its buffers from 0."""
        for launch in self.launches:
            reads = {prefix + name: type_ for name, type_ in launch.reads.items()}
            writes = {prefix + name: type_ for name, type_ in launch.writes.items()}
            yield dataclasses.replace(launch, name=prefix + launch.name, reads=reads, writes=writes)


def read_wrapper(source: str, operators: Collection[str], provenance: Provenance = ()) -> Wrapper:
    """Parses a generated module.

    `operators` are those of the graph, such as `aten.add.Tensor`. Inductor names a kernel after the operators in it, so
    they are needed to split that name again.
    """
    module, kernels, functions = ast.parse(source), dict[str, GeneratedKernel](), list[ast.FunctionDef]()
    for node in module.body:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(ast.Name("async_compile"), kind), arguments)):
                text = str(ast.literal_eval(arguments[1 if len(arguments) > 1 else 0])).strip()
                # A Triton kernel's decorator is dropped, since it holds hashes and the device's properties.
                body = text[text.find("@triton.jit") :] if kind == "triton" else text
                kernels[name] = GeneratedKernel("triton" if kind == "triton" else "cpp", body)
            case ast.FunctionDef() if node.name not in _BENCHMARK_FUNCTIONS:
                functions.append(node)
            case ast.ClassDef():
                functions += [part for part in node.body if isinstance(part, ast.FunctionDef) and part.name == "call"]
    reader = _LaunchReader(kernels, {name.split(".")[-2] for name in operators if "." in name}, provenance)
    for function in functions:
        reader.visit(function)
    lines = [line for function in functions for line in ast.unparse(function).splitlines()]
    return Wrapper(kernels, reader.launches, "".join(f"{x}\n" for x in lines if not x.strip().startswith(_CHECKS)))


class _LaunchReader(ast.NodeVisitor):
    """Walks the module's functions in order, and collects each launch with the buffers that it reads and writes."""

    def __init__(self, kernels: dict[str, GeneratedKernel], operators: Collection[str], provenance: Provenance) -> None:
        self.kernels, self.launches = kernels, list[DescribedDispatch]()
        self.operator = re.compile("|".join(f"_{re.escape(n)}(?=_)" for n in sorted(operators, key=len, reverse=True)))
        self.nodes = defaultdict[str, list[Sequence[fx.Node]]](list)  # for each callee, of its launches still to come
        for callee, nodes in provenance:
            self.nodes[callee].append(nodes)
        self.shapes: dict[str, str] = {}
        self.aliases: dict[str, str] = {}  # for a view or a reused buffer, the name that its contents were written to

    def visit_Assign(self, node: ast.Assign) -> None:
        name = ast.unparse(node.targets[0])
        if not (isinstance(node.value, ast.Call) and self._record_launch(node.value, [name])):
            if sources := _BUFFER.findall(ast.unparse(node.value)):
                self.aliases[name] = self.aliases.get(sources[0], sources[0])
                self.shapes[name] = self.shapes.get(sources[0], "")
            self._note_shape(name, node.value)

    def visit_Call(self, node: ast.Call) -> None:
        if not self._record_launch(node, []) and ast.unparse(node.func) == "assert_size_stride":
            self._note_shape(ast.unparse(node.args[0]), node)

    def _note_shape(self, name: str, call: ast.expr) -> None:
        if sizes := [argument for argument in getattr(call, "args", ()) if isinstance(argument, ast.Tuple)]:
            self.shapes[name] = f"[{', '.join(map(ast.unparse, sizes[0].elts))}]"

    def _record_launch(self, call: ast.Call, results: list[str]) -> bool:
        """Records a call if it launches something, and returns whether it does.

        `results` are the variables to which the call's value is assigned.
        """
        callee = ast.unparse(call.func)
        buffers = [_BUFFER.findall(ast.unparse(argument)) for argument in call.args]
        read = [name for names in buffers for name in names]
        name = callee.removesuffix(".run")
        if kernel := self.kernels.get(name):
            roles = [(role, names[0]) for role, names in zip(kernel.parameters, buffers, strict=False) if names]
            read = [buffer for role, buffer in roles if "in_" in role]
            results = [buffer for role, buffer in roles if "out_" in role]
            kind, ops = DispatchKind.KERNEL, [found[1:] for found in self.operator.findall(name) if found]
        elif callee.startswith("extern_kernels."):
            name = callee.removeprefix("extern_kernels.")
            kind, ops = DispatchKind.LIBRARY, [name]
            results = results or [ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == "out"]
        elif operator := _OPERATOR.match(callee):
            name = operator[1]
            kind, ops = DispatchKind.LIBRARY if _CONTRACTION.search(callee) else DispatchKind.FALLBACK, [name]
            results = results or read[:1]
        elif callee.endswith(".copy_"):
            name = "aten.copy_"
            kind, ops, results = DispatchKind.FALLBACK, [name], _BUFFER.findall(callee)
        else:
            return False
        reads = {source: self.shapes.get(source, "") for source in (self.aliases.get(x, x) for x in read)}
        writes = {result: self.shapes.get(result, "") for result in results}
        self.aliases |= {result: result for result in results}
        coming = self.nodes[callee.removesuffix(".run")]
        locations = _locations(coming.pop(0) if coming else (), None if kernel else name)
        self.launches.append(make_dispatch(name, kind, ops, reads, writes, locations))
        return True


def _locations(nodes: Sequence[fx.Node], label: str | None) -> dict[str, SourceLocation]:
    """Returns the nodes' locations under `label`, or else by the operators that they were decomposed from."""
    found = {}
    for node in nodes:
        if (location := location_of(node)) and (operator := node.meta.get("original_aten")):
            found[label or operator.__name__.partition(".")[0]] = portable(location)
    return found
