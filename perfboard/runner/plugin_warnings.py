"""Names each broken plugin once, whether it broke in this process or in any of the pytest sessions that this starts."""

import sys
from collections.abc import Mapping

told: dict[str, str] = {}  # the warning about each plugin, by its name


def tell_once(warnings: Mapping[str, str]) -> None:
    for plugin, warning in warnings.items():
        if plugin not in told:
            told[plugin] = warning
            print(warning, file=sys.stderr)
