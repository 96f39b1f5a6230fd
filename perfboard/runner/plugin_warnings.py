"""Prints one warning for each broken plugin, whether it broke in this process or in a pytest subprocess."""

import sys
from collections.abc import Mapping

issued: dict[str, str] = {}  # the warnings so far, by plugin name


def warn_once(warnings: Mapping[str, str]) -> None:
    """Prints the warnings, which are given by plugin name, except for the plugins that have had one."""
    for plugin, warning in warnings.items():
        if plugin not in issued:
            issued[plugin] = warning
            print(warning, file=sys.stderr)
