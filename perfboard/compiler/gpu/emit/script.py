"""Collects the text of a Triton function: its lines, its names, and the expressions that it has computed already."""

import contextlib
import itertools
import keyword
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.expr import Atom, Expr, Var
from perfboard.compiler.index.sizes import Factor, FloorDiv, Size, Symbol, Symbolic
from perfboard.compiler.kernel.body import Buffer

Site = tuple[int, int]  # a load or store: its nest's number in the kernel, and its position in `Nest.accesses`
Span = frozenset[int]  # the numbers of the dimensions of a Triton block along which a value varies

_RESERVED = frozenset({"pid", "tl", "triton", "libdevice", "range", "float", "kernel", *keyword.kwlist})


@dataclass(frozen=True)
class TritonValue:
    """Holds a Triton expression, and the dimensions of the block along which it varies. With none it is a scalar."""

    text: str
    span: Span = frozenset()

    def __str__(self) -> str:
        return self.text


@dataclass
class Signature:
    """Holds what the functions of one kernel share: its parameters, in their order, and the helpers that they call."""

    pointers: dict[Buffer, str]
    symbols: frozenset[str]
    workspaces: dict[str, tuple[DType, Size]] = field(default_factory=dict)  # scratch that each launch allocates
    sizes: dict[str, Size] = field(default_factory=dict)
    # The combining functions for `tl.reduce`, by name. Each is an expression in `a` and `b`.
    helpers: dict[str, str] = field(default_factory=dict)

    def size_parameter(self, size: Size, hint: str) -> str:
        """Returns the name of the parameter that passes this size, after adding one if need be."""
        if known := next((name for name, other in self.sizes.items() if other == size), None):
            return known
        is_usable = hint.isidentifier() and hint not in _RESERVED and not hint.endswith("_ptr") and "__" not in hint
        name = hint if is_usable else f"size__{len(self.sizes)}"
        self.sizes[name] = size
        return name

    def text_of(self, given: Expr | Size) -> str:
        """Returns the text of an index or a size. The symbolic sizes that it needs become parameters."""
        return str(self.in_parameters(given)) if isinstance(given, Expr) else str(self._size(given))

    def in_parameters(self, expr: Expr) -> Expr:
        """Returns the expression with parameters in the place of its symbols. The result is fit only for printing."""
        if not expr.symbols:
            return expr
        return Expr(tuple((self._atom(atom), self._size(c)) for atom, c in expr.terms), self._size(expr.const))

    def _atom(self, atom: Atom) -> Atom:
        return atom if isinstance(atom, Var) else type(atom)(self.in_parameters(atom.operand), self._size(atom.divisor))

    def _size(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        return Symbolic(tuple((tuple(map(self._factor, monomial)), c) for monomial, c in size.terms))

    def _factor(self, factor: Factor) -> Factor:
        if isinstance(factor, Symbol):
            return Symbol(self.size_parameter(factor.size, factor.name), factor.multiple, factor.least)
        if factor.numerator >= 0 and factor.divisor > 0:
            return FloorDiv(self._size(factor.numerator), self._size(factor.divisor))
        # Triton's division rounds toward zero, so the launch works out a quotient that may be negative.
        return Symbol(self.size_parameter(Symbolic((((factor,), 1),)), ""), least=None)


class Script:
    """Builds the body of the Triton function for one part of a kernel: a loop nest, or a scope of nests.

    No name is reused for another value, because Triton treats a second assignment inside a loop as a loop-carried
    variable. A `wide` script has 64-bit indices. A `coarse` one stores only 16-bit floats, and so may use cheaper
    approximations. One that `realigns` tries `load_realigned` for each load.
    """

    def __init__(self, signature: Signature, wide: bool, coarse: bool, threads: int, realigns: bool) -> None:
        self.signature, self.wide, self.coarse, self.threads = signature, wide, coarse, threads
        self.realigns = realigns
        self.lines: list[str] = []
        self.sites: dict[int, list[Site]] = defaultdict(list)  # the accesses that each line serves
        self.spans: dict[str, Span] = {"pid": frozenset()}  # by name
        self._taken = {*_RESERVED, *signature.symbols, *signature.pointers.values()}
        self._known = ChainMap[str, TritonValue]()  # the named expressions, with a map for each open block
        self._defined: dict[str, int] = {}  # the line of each name
        self._numbers = defaultdict[str, Iterator[int]](itertools.count)
        if wide:
            self.line("pid = pid.to(tl.int64)")

    def line(self, text: str, site: Site | None = None) -> None:
        if site:
            self.sites[len(self.lines)].append(site)
        self.lines.append("    " * len(self._known.maps) + text)

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Opens an indented block. The names that `let` gives inside it are not reused after it."""
        self.line(f"{header}:")
        self._known, first = self._known.new_child(), len(self.lines)
        yield
        if len(self.lines) == first:
            self.line("pass")
        self._known = self._known.parents

    @contextlib.contextmanager
    def loop(self, hint: str, stop: str, step: int = 1, start: str = "0") -> Iterator[str]:
        """Opens a `for` loop, and yields the name of its counter."""
        name = self.fresh(hint)
        stop = f"tl.cast({stop}, tl.int64)" if self.wide and stop.isdigit() else stop
        bounds = stop if (start, step) == ("0", 1) else f"{start}, {stop}, {step}"
        with self.block(f"for {name} in range({bounds})"):
            yield name

    def fresh(self, hint: str, span: Span = frozenset()) -> str:
        """Returns an unused name like the hint. A hint that ends in # is always numbered."""
        hint = hint if hint.isascii() else "i#"
        name, pattern = hint, hint if hint.endswith("#") else f"{hint}_#"
        while name in self._taken or name.endswith("#"):
            name = pattern.replace("#", str(next(self._numbers[pattern])))
        self._taken.add(name)
        self.spans[name] = span
        return name

    def variable(self, hint: str, text: str, span: Span = frozenset(), site: Site | None = None) -> TritonValue:
        """Assigns an expression to a new name."""
        name = self.fresh(hint, span)
        self._defined[name] = len(self.lines)
        self.line(f"{name} = {text}", site)
        return TritonValue(name, span)

    def let(self, hint: str, text: str, span: Span = frozenset(), site: Site | None = None) -> TritonValue:
        """Names an expression that always has the same value, unless it has a name already."""
        if text not in self._known:
            self._known[text] = self.variable(hint, text, span, site)
        elif site:
            self.sites[self._defined[self._known[text].text]].append(site)
        return self._known[text]

    def once(self, text: str) -> None:
        """Writes an idempotent line, unless this block or one around it has the line already."""
        if text not in self._known:
            self._known[text] = TritonValue(text)
            self.line(text)

    def workspace(self, dtype: DType, elements: Size) -> str:
        """Adds a parameter for memory that each launch allocates, and returns its name."""
        name = f"work{len(self.signature.workspaces)}__ptr"
        self.signature.workspaces[name] = dtype, elements
        return name
