"""Implements `perfboard explain`, which compiles a text graph and prints the compiler's decisions."""

from pathlib import Path
from typing import Annotated

import typer

from perfboard.cli.options import Format, OutputFormat
from perfboard.cli.output import print_json
from perfboard.errors import PerfboardError


def explain(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A graph in text form.")],
    target: Annotated[
        str,
        typer.Option(metavar="NAME", help="host, or a CPU or GPU such as sm_90. An unknown name lists them all."),
    ] = "host",
    show: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LISTING", help="Also print a stage, such as loops, assembly, triton or ptx; may be repeated."
        ),
    ] = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Compile a text graph, and give the reason for each limit.

    It prints the dispatches, and each access's vector factor.

    \b
    Example:
      perfboard explain examples/fork.graph --target sm_90 --show triton
    """
    from perfboard.compiler import CompileError, compile, read_graph

    try:
        program = compile(read_graph(file), target=target)
        listings = program.listings() if show else {}
        if unknown := [name for name in show or () if name not in listings]:
            raise PerfboardError(f"there is no listing {unknown[0]}; for this target there are {', '.join(listings)}")
        shown = {name: listings[name] for name in show or ()}
        if output_format is Format.JSON:
            print_json(program.describe() | {"metrics": program.metrics, "listings": shown})
            return
        metrics = "".join(f"  {name} = {value}\n" for name, value in program.metrics.items())
        sections = [program.explain(), f"metrics\n{metrics}", *(f"{name}\n{text}" for name, text in shown.items())]
        print("\n".join(sections), end="")
    except CompileError as error:
        raise PerfboardError(str(error)) from None
