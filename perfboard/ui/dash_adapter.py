"""Holds the dashboard's one use of a private name of Dash: the choice of React's version.

Dash's public way is the variable REACT_VERSION, which it reads only when it is first imported. A plugin, or a program
that embeds the dashboard, may have done that already.
"""

import importlib

import dash

from perfboard.errors import PerfboardError

REACT = "19.2.4"  # Mantine needs 19; Dash ships it, but serves 18 unless told
KNOWN_DASH = "4.5"


def select_react() -> None:
    """Makes every Dash app in this process serve the version of React that Mantine needs."""
    try:
        importlib.import_module("dash._dash_renderer")._set_react_version(REACT)
    except (ImportError, AttributeError, AssertionError) as error:  # Dash asserts that it has the version
        raise PerfboardError(
            f"Dash {dash.__version__} cannot be made to serve React {REACT} ({error}); "
            f"Dash {KNOWN_DASH} is known to work: run `pip install 'dash=={KNOWN_DASH}.*'`"
        ) from None
