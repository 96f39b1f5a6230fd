"""Parses the text form of a graph, which has one statement a line. docs/reference/ops.md gives the syntax.

For example:

    input x: f32[4, 8]
    y = pad(x, low=[0, 2], high=[0, 2])
    z = relu(y)
    output z
"""

from __future__ import annotations

import dataclasses
import difflib
import inspect
import json
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from perfboard.compiler.errors import CompileError, GraphError
from perfboard.compiler.graph import call_ops, gather_ops, layout_ops, ops, pack_ops, reduce_ops
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.composites import COMPOSITES
from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.graph import Graph, Value
from perfboard.compiler.graph.statistics import STATISTICS
from perfboard.compiler.graph.steps import STEPS
from perfboard.compiler.graph.types import DType, TensorType
from perfboard.compiler.index.sizes import Size, Symbol, Symbolic
from perfboard.results.programs.locations import SourceLocation

MAX_TEXT_BYTES = 16 << 20

OPS: dict[str, type[ops.Op]] = {
    op.name: op
    for module in (ops, layout_ops, pack_ops, reduce_ops, gather_ops, call_ops)
    for op in vars(module).values()
    if isinstance(op, type) and issubclass(op, ops.Op) and "name" in vars(op) and op is not ops.Pointwise
}

_TOKEN = re.compile(
    r"\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|-inf\b|[^\W\d]\w*|\"(?:[^\"\\]|\\.)*+\"|//|#.*|\S)"
)
_WORDS = {"true": True, "false": False, "inf": math.inf, "-inf": -math.inf, "nan": math.nan}
_MAX_DIGITS = 400
_MAX_QUOTED = 40  # letters of a token in a message
_MAX_SIZE_DEPTH, _MAX_SIZE_TEXT = 16, 1000


def read_graph(path: str | Path) -> Graph:
    """Parses a file, which may be in UTF-8, UTF-16 or UTF-32."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise GraphError(f"cannot be read: {error.strerror}", str(path)) from None
    if len(data) > MAX_TEXT_BYTES:
        raise GraphError(f"is larger than {MAX_TEXT_BYTES >> 20} MiB", str(path))
    # A stray byte does no harm in a comment, and elsewhere is reported with its line.
    return parse(data.decode(json.detect_encoding(data), errors="replace"), str(path))


def parse(text: str, source: str = "<text>") -> Graph:
    """Returns the graph that a text describes. `source` names the text in errors and explanations."""
    if not isinstance(text, str):
        raise GraphError(f"parse takes the text of a graph, not a {type(text).__name__}; read_graph takes a file")
    builder, values, symbols = Builder(), dict[str, Value](), dict[str, Size]()
    where = source
    try:
        for number, line in enumerate(re.split(r"\r\n|\r|\n", text.lstrip("\ufeff")), 1):
            if tokens := [token for token in _TOKEN.findall(line.rstrip()) if not token.startswith("#")]:
                where = f"{source}:{number}"
                builder._draft.set_location(SourceLocation(source, number))
                _StatementParser(tokens, builder, values, symbols).statement()
        return builder.finish()
    except CompileError as error:
        raise GraphError(error.cause, error.where or where) from None


class _StatementParser:
    """Parses one line by recursive descent, and adds its statement to the builder.

    `tokens` holds the rest of the line in reverse, so the next token is the last.
    """

    def __init__(self, tokens: list[str], builder: Builder, values: dict[str, Value], symbols: dict[str, Size]) -> None:
        self.tokens = tokens[::-1]
        self.builder = builder
        self.values = values
        self.symbols = symbols

    def statement(self) -> None:
        first = self.name()
        keywords = {"input": self.input, "output": self.output, "symbol": self.symbol, "schedule": self.step}
        if first in keywords and self.peek() not in (":", "="):  # a value may have a keyword's name
            keywords[first]()
        else:
            self.assignment(self.new_name(first))
        if self.tokens:
            raise self.unexpected("the end of the line")

    def input(self) -> None:
        name = self.new_name(self.name())
        self.expect(":")
        declared = self.type()
        options = self.options(strides="Shape", offset="int", constant="bool")
        self.values[name] = self.builder.input(name, declared.dtype, declared.shape, **options)

    def output(self) -> None:
        self.builder.output(self.value(self.name()), **self.options(order="Dims", strides="Shape"))

    def symbol(self) -> None:
        name, options = self.new_name(self.name()), self.options(multiple="int", least="Scalar")
        if options.get("least") == -math.inf:
            options["least"] = None
        self.symbols[name] = Symbol(name, **options).size

    def assignment(self, name: str) -> None:
        """Parses the rest of `name = op(...)` or `name: type = op(...)`."""
        declared = self.type() if self.accept(":") else None
        self.expect("=")
        op = self.name()
        operands, attributes = self.arguments()
        result = self.build(op, operands, attributes)
        if declared is not None and declared != result.type:
            raise GraphError(f"{name} is declared {declared}, but is {result.type}")
        # Spelling out a promotion may have used the name up; the file can still use it.
        if result not in operands and result.name != name:
            result = self.builder._draft.rename_last(result, self.builder._draft.fresh_name(name))
        self.values[name] = result

    def step(self) -> None:
        """Parses the rest of `schedule value step(...)`."""
        value = self.value(self.name())
        name = self.name()
        if name not in STEPS:
            raise GraphError(f"unknown step {name}; the steps are {', '.join(STEPS)}")
        operands, attributes = self.arguments()
        if operands:
            raise GraphError(f"{name}: numbers are given by name, as in {_signature(STEPS[name])}")
        self.builder._draft.add_steps(value, (_instantiate(STEPS[name], attributes),))

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """Parses a parenthesized list, and returns its positional operands and its named attributes."""
        self.expect("(")
        operands: list[Any] = []
        attributes: dict[str, Any] = {}
        for _ in self.items(")"):
            if self.peek(1) == "=":
                self.attribute(attributes)
            else:
                is_value = self.is_word() or self.peek() in self.values
                operands.append(self.value(self.name()) if is_value else self.arithmetic())
        return operands, attributes

    def build(self, op: str, operands: list[Any], attributes: dict[str, Any]) -> Value:
        """Adds the op of this name, which may be a graph op, a statistic, a primitive function or a composite."""
        if op in OPS:
            if not all(isinstance(operand, Value) for operand in operands):
                raise GraphError(f"{op}: numbers are given by name, as in {_signature(OPS[op])}")
            return self.builder._draft.add(_instantiate(OPS[op], attributes), *operands)
        if op in STATISTICS:
            return self.statistic(op, operands, attributes)
        if op not in FUNCTIONS and op not in COMPOSITES:
            raise GraphError(f"unknown op {op}{_suggestion(op, [*OPS, *FUNCTIONS, *COMPOSITES, *STATISTICS])}")
        if attributes:
            raise GraphError(f"{op}: takes no attributes, but {next(iter(attributes))} is given")
        return self.builder.pointwise(op, *operands) if op in FUNCTIONS else self.composite(op, operands)

    def statistic(self, op: str, operands: list[Any], attributes: dict[str, Any]) -> Value:
        if len(operands) != 1 or not isinstance(operands[0], Value) or "dims" not in attributes:
            raise GraphError(f"{op}: takes a tensor and dims, as in {op}(x, dims=[1])")
        _builder, _operand, *names = inspect.signature(STATISTICS[op]).parameters
        kinds = {name: "Dims" if name == "dims" else "Scalar" for name in names}
        return STATISTICS[op](self.builder, *operands, **_check_attributes(attributes, kinds))

    def composite(self, op: str, operands: list[Any]) -> Value:
        """Expands a composite function, after checking the operands against its Python signature."""
        signature = inspect.signature(COMPOSITES[op])
        try:
            bound = signature.bind(self.builder, *operands)
        except TypeError:
            raise GraphError(f"{op}: the operands are {', '.join(list(signature.parameters)[1:])}") from None
        for name, operand in list(bound.arguments.items())[1:]:
            if not isinstance(operand, signature.parameters[name].annotation):
                raise GraphError(f"{op}: {name} must be {'a number' if isinstance(operand, Value) else 'a tensor'}")
        return COMPOSITES[op](self.builder, *operands)

    def options(self, **kinds: str) -> dict[str, Any]:
        given: dict[str, Any] = {}
        while self.tokens:
            self.accept(",")
            self.attribute(given)
        return _check_attributes(given, kinds)

    def attribute(self, into: dict[str, Any]) -> None:
        name = self.name()
        if name in into:
            raise GraphError(f"{name} is given twice")
        self.expect("=")
        into[name] = self.literal()

    def literal(self, depth: int = 0) -> Any:
        """Parses an attribute's value: a list up to two deep, a string, a bare word, a number or a size."""
        if depth < 2 and self.accept("["):
            return tuple(self.literal(depth + 1) for _ in self.items("]"))
        if len(self.peek()) > 1 and self.peek().startswith('"'):
            try:
                return json.loads(self.tokens.pop())
            except ValueError as error:
                raise GraphError(f"a string cannot be read: {error}") from None
        return self.name() if self.is_word() else self.arithmetic()

    def is_word(self) -> bool:
        """Says whether the next token is a name other than a symbol or a constant such as `inf`."""
        return self.peek().isidentifier() and self.peek() not in _WORDS and self.peek() not in self.symbols

    def arithmetic(self, depth: int = 0) -> Any:
        """Parses a number, or a sum of products and quotients of whole numbers and symbols."""
        value = self.term(depth)
        while self.symbols and isinstance(value, int | Symbolic) and self.peek()[:1] in ("+", "-"):
            token = self.tokens.pop()
            sign, digits = token[0], token[1:]
            if digits:  # in `n -1` the sign was read as part of the number
                self.tokens.append(digits)
            value += self.whole(self.term(depth)) * (-1 if sign == "-" else 1)
        return value

    def term(self, depth: int) -> Any:
        value = self.factor(depth)
        while self.symbols and self.peek() in ("*", "//"):
            multiplies = self.tokens.pop() == "*"
            if (other := self.whole(self.factor(depth))) == 0 and not multiplies:
                raise GraphError("a size is divided by 0")
            value = self.whole(self.whole(value) * other if multiplies else self.whole(value) // other)
        return value

    def factor(self, depth: int) -> Any:
        if self.symbols and depth < _MAX_SIZE_DEPTH and self.accept("("):
            value = self.arithmetic(depth + 1)
            self.expect(")")
            return value
        return self.symbols[self.tokens.pop()] if self.peek() in self.symbols else self.number()

    @staticmethod
    def whole(value: object) -> Size:
        if isinstance(value, bool) or not isinstance(value, int | Symbolic) or len(str(value)) > _MAX_SIZE_TEXT:
            raise GraphError(f"a size is made of whole numbers and symbols, and takes at most {_MAX_SIZE_TEXT} letters")
        return value

    def items(self, closing: str) -> Iterable[None]:
        """Yields once for each item of a comma-separated list, which the caller parses, and consumes `closing`."""
        while not self.accept(closing):
            yield
            if self.peek() != closing and not self.accept(","):
                raise self.unexpected(f"',' or '{closing}'")

    def type(self) -> TensorType:
        dtype = DType.of(self.name())
        if self.peek() != "[":
            raise self.unexpected("a shape, such as [4, 8]")
        return TensorType(dtype, _check_attributes({"a shape": self.literal()}, {"a shape": "Shape"})["a shape"])

    def number(self) -> bool | int | float:
        token = self.peek()
        if token in _WORDS:
            return _WORDS[self.tokens.pop()]
        if not re.match(r"[-+]?\.?[0-9]", token) or len(token) > _MAX_DIGITS:
            raise self.unexpected("a number")
        self.tokens.pop()
        if not token.lstrip("+-").isdigit():
            return float(token)
        if not -(1 << 63) <= int(token) < 1 << 63:
            raise GraphError(f"{token} does not fit in 64 bits")
        return int(token)

    def value(self, name: str) -> Value:
        if name not in self.values:
            raise GraphError(f"{name} is not defined above this line{_suggestion(name, self.values)}")
        return self.values[name]

    def new_name(self, name: str) -> str:
        if name in self.values or name in self.symbols:
            raise GraphError(f"{name} is defined twice")
        if name in _WORDS:
            raise GraphError(f"{name} is a number, so it cannot be a name")
        return name

    def name(self) -> str:
        if not self.peek().isidentifier():
            raise self.unexpected("a name")
        return self.tokens.pop()

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[-1 - ahead] if len(self.tokens) > ahead else ""

    def accept(self, token: str) -> bool:
        if self.peek() != token:
            return False
        self.tokens.pop()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f"'{token}'")

    def unexpected(self, wanted: str) -> GraphError:
        if self.peek() in ("\ufffd", "\0"):
            return GraphError("this is not UTF-8 text; save the file as UTF-8")
        found = repr(self.peek()[:_MAX_QUOTED]) if self.tokens else "the end of the line"
        return GraphError(f"expected {wanted}, found {found}")


def _is_dims(value: object) -> bool:
    return isinstance(value, tuple) and all(type(item) is int for item in value)


def _is_size(value: object) -> bool:
    return type(value) is int or isinstance(value, Symbolic)


def _is_shape(value: object) -> bool:
    return isinstance(value, tuple) and all(map(_is_size, value))


# By the annotation of an op's field: what to call it, and how to recognise it.
_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "int": ("a whole number", lambda value: type(value) is int),
    "Scalar": ("a number", lambda value: isinstance(value, int | float)),
    "Dims": ("a list of whole numbers", _is_dims),
    "tuple[Dims, ...]": ("a list of lists", lambda value: isinstance(value, tuple) and all(map(_is_dims, value))),
    "Size": ("a whole number", _is_size),
    "Shape": ("a list of whole numbers", _is_shape),
    "tuple[Shape, ...]": ("a list of lists", lambda value: isinstance(value, tuple) and all(map(_is_shape, value))),
    "bool": ("true or false", lambda value: isinstance(value, bool)),
    "str": ("a name or a string", lambda value: isinstance(value, str)),
    "DType": ("an element type", lambda value: isinstance(value, str)),
}


def _check_attributes(given: dict[str, Any], kinds: dict[str, str]) -> dict[str, Any]:
    """Checks attributes against the annotations in `kinds`, and converts the names of element types."""
    for name, value in given.items():
        if name not in kinds:
            raise GraphError(f"unknown attribute {name}; expected {' or '.join(kinds)}")
        description, fits = _KINDS[kinds[name].removesuffix(" | None")]
        if not fits(value):
            raise GraphError(f"{name} must be {description}")
    return {name: DType.of(value) if kinds[name] == "DType" else value for name, value in given.items()}


def _instantiate(kind: Any, attributes: dict[str, Any]) -> Any:
    """Makes an op or a schedule step of class `kind` from its parsed attributes."""
    fields = dataclasses.fields(kind)
    checked = _check_attributes(attributes, {field.name: str(field.type) for field in fields})
    for field in fields:
        if field.name not in checked and field.default is dataclasses.MISSING:
            raise GraphError(f"{kind.name}: {field.name} is missing from {_signature(kind)}")
    return kind(**checked)


def _signature(op: Any) -> str:
    return f"{op.name}({', '.join(f'{field.name}=...' for field in dataclasses.fields(op))})"


def _suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word[:_MAX_QUOTED].lower(), list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""
