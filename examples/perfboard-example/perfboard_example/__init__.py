"""Implements the plugin's hooks.

Every recording session imports this module, so it only names the others, which are imported when they are used.
"""

from perfboard.plugins import Offer, hookimpl


@hookimpl
def perfboard_collectors() -> list[Offer]:
    return [Offer("max_rss", "perfboard_example.max_rss:collect", "the most memory held", needs=("resource",))]


@hookimpl
def perfboard_importers() -> list[Offer]:
    return [Offer("go", "perfboard_example.go:IMPORTER", "the text that `go test -bench` prints")]


@hookimpl
def perfboard_pages() -> list[Offer]:
    return [Offer("slowest", "perfboard_example.slowest", "each benchmark's latest time, the longest first")]
