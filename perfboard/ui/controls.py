"""Makes the search fields and drop-downs, whose values are kept in the page's URL.

assets/controls.js writes each value into the URL's query, from which the page's `layout` reads it. A *filter* only
narrows the rows of the page's grid, while a *picker* chooses what the page shows.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, ClientsideFunction, Dash, Input

from perfboard.report.escaping import escape_controls
from perfboard.results import Commit
from perfboard.ui.urls import HASH_LENGTH, Query

UNSET = " "  # a picker's value for leaving its parameter out; Mantine takes an empty one for no choice


def search(query: Query, hint: str) -> Any:
    """Returns the search field. Like a filter, it narrows the page's grid without drawing the page again."""
    return dmc.TextInput(id="search", label="Search", placeholder=hint, value=query.get("q", ""))


def matches(query: Query, *texts: str) -> bool:
    """Returns whether each word of the search is in one of the texts, ignoring case."""
    return all(word in "\n".join(texts).casefold() for word in query.get("q", "").casefold().split())


def filter_by(name: str, label: str, options: Mapping[str, str], query: Query) -> Any:
    """Returns a drop-down for the parameter `name`, or None if there is no choice. `options` maps values to labels."""
    value = query.get(name)
    if len(options) < 2 and value is None:
        return None
    shared = {"placeholder": "All", "searchable": True, "clearable": True, "nothingFoundMessage": "Nothing matches"}
    return dmc.Select(id={"filter": name}, label=label, data=_select_data(options, value), value=value, **shared)


def picker(name: str, label: str, options: Mapping[str, str], value: str, opens: bool = True) -> Any:
    """Returns a drop-down that can search thousands of options.

    If `opens` is true, making a choice goes to the address with the values of all the page's pickers. Otherwise its id
    is `name`, for the page's own callback.
    """
    identity = {"picker": name, "drawn": value} if opens else name
    shared = {"searchable": True, "allowDeselect": False, "nothingFoundMessage": "Nothing matches"}
    narrowed: Any = {"function": "firstMatches"}
    return dmc.Select(
        id=identity, label=label, data=_select_data(options, value), value=value, filter=narrowed, **shared
    )


def commit_options(commits: Iterable[Commit]) -> dict[str, str]:
    """Returns a picker's options for these commits."""
    return {commit.sha[:HASH_LENGTH]: f"{commit.short}  {commit.subject[:70]}" for commit in commits}


def _select_data(options: Mapping[str, str], chosen: str | None) -> Any:
    """Returns the options as Mantine takes them. A chosen value that is not among them is put first."""
    if chosen and chosen not in options:
        options = {chosen: chosen, **options}
    return [{"value": value, "label": escape_controls(label)} for value, label in options.items()]


def clientside_callback(app: Dash, function: str, *dependencies: Any) -> None:
    """Calls a script's function when an input changes: "controls.pick" is `pick` in assets/controls.js."""
    called = ClientsideFunction(*function.split("."))
    app.clientside_callback(called, *dependencies, prevent_initial_call=True)  # type: ignore[no-untyped-call]


def register(app: Dash) -> None:
    """Adds the callbacks of all filters and pickers."""
    clientside_callback(app, "controls.filter", Input({"filter": ALL}, "value"))
    clientside_callback(app, "controls.pick", Input({"picker": ALL, "drawn": ALL}, "value"))
