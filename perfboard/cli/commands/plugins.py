"""Implements `perfboard plugins`, which lists the plugins and their *offers*, the things that they provide."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from perfboard.cli.options import Format, OutputFormat
from perfboard.cli.output import console, echo, print_json

if TYPE_CHECKING:
    from perfboard.plugins.registry import Plugin, RegistryEntry


def plugins(output_format: OutputFormat = Format.TEXT) -> None:
    """List the plugins and all that they offer.

    It marks what is broken or needs a package.

    \b
    Example:
      perfboard plugins --format json
    """
    from perfboard.plugins.hookspecs import PREFIX
    from perfboard.plugins.registry import KINDS, registry

    entries = [entry for kind in KINDS for entry in registry().entries(kind)]
    # The offers are described before their plugins, since loading them is what finds a plugin's problems.
    offers = {entry: _describe_offer(entry, PREFIX + entry.kind) for entry in entries}
    listed = [
        _describe_plugin(plugin) | {"offers": [offers[entry] for entry in entries if entry.plugin is plugin]}
        for plugin in registry().plugins
    ]
    if output_format is Format.JSON:
        print_json(listed)
    else:
        _print_table(listed)


def _describe_offer(entry: RegistryEntry, hook: str) -> dict[str, Any]:
    """Describes an offer. An installed plugin's is loaded to see if it works; the built-in ones would take seconds."""
    if entry.missing:
        status = "unavailable"
    elif not entry.plugin.is_built_in and entry.value is None:
        status = "broken"
    else:
        status = "optional" if entry.offer.optional else "ok"
    about = {"summary": entry.offer.summary, "status": status, "reason": entry.missing}
    return {"hook": hook, "kind": entry.kind, "name": entry.name, **about}


def _describe_plugin(plugin: Plugin) -> dict[str, Any]:
    status = "broken" if plugin.problems else "ok"
    if plugin.is_disabled:
        status = "disabled"
    about = {"built_in": plugin.is_built_in, "status": status, "problems": plugin.problems}
    return {"name": plugin.name, "package": plugin.package, "version": plugin.version, **about}


def _print_table(listed: list[dict[str, Any]]) -> None:
    from rich.table import Table

    from perfboard.plugins.registry import KINDS
    from perfboard.report.escaping import escape_for_terminal

    table = Table("kind", "name", "plugin", "what it is", box=None, pad_edge=False)
    for column in table.columns[:3]:
        column.no_wrap = True
    offers = [(plugin, offer) for plugin in listed for offer in plugin["offers"]]
    for plugin, offer in sorted(offers, key=lambda pair: KINDS.index(pair[1]["kind"])):
        remark = "" if offer["status"] == "ok" else f" ({offer['reason'] or offer['status']})"
        source = "built-in" if plugin["built_in"] else plugin["name"]
        cells = offer["kind"].replace("_", " "), offer["name"], source, offer["summary"] + remark
        table.add_row(*map(escape_for_terminal, cells))
    console().print(table)
    installed = [plugin for plugin in listed if not plugin["built_in"]]
    print("\nInstalled plugins:" if installed else "\nNo other plugin is installed.")
    for plugin in installed:
        echo(f"  {plugin['name']} ({plugin['package']} {plugin['version']}): {plugin['status']}")
        for problem in plugin["problems"]:
            echo(f"    {problem}")
