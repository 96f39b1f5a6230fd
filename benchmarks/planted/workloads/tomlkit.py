"""Parses a TOML document, and writes it again."""

import tomlkit

TABLE = """
[servers.host{k}]  # a comment
address = "10.0.0.{k}"
ports = [8000, 8001, {k}]
limits = {{ memory = 1.5, enabled = true }}
started = 2020-01-02T03:04:05Z
"""
TEXT = "".join(TABLE.format(k=k) for k in range(15))


def run() -> object:
    return tomlkit.dumps(tomlkit.parse(TEXT))
