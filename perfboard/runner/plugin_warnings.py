"""Names each broken plugin once, whether it broke in this process or in any of the pytest sessions that this starts."""

import sys
from collections.abc import Mapping

issued: dict[str, str] = {}  # the warning about each plugin, by its name


def warn_once(warnings: Mapping[str, str]) -> None:
    for plugin, warning in warnings.items():
        if plugin not in issued:
            issued[plugin] = warning
            print(warning, file=sys.stderr)
