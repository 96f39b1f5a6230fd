"""Parses C, and generates it again."""

from pycparser import c_generator, c_parser

PARSER = c_parser.CParser()
FUNCTION = """
static int total{k}(const int *items, unsigned count) {{
    int sum = 0;
    for (unsigned i = 0; i < count; i++) if (items[i] > {k}) sum += items[i] * 2; else sum--;
    return sum;
}}
"""
TEXT = "".join(FUNCTION.format(k=k) for k in range(10))


def run() -> object:
    return c_generator.CGenerator().visit(PARSER.parse(TEXT))
