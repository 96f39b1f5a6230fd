"""Holds the built-in pages of the dashboard, one module each, and lists them.

To add a page, write its module and add a row to `PAGES`. `ui.page.Page` says what the module may define. This file
must import nothing, since every command reads the list when it loads the built-in plugin.
"""

# The name, the module and a summary of each page, in the order of their tabs. A page is served at /NAME.
PAGES = (
    ("overview", "overview", "the front page: alerts, and the state of the suites"),
    ("alert", "alert", "one alert, its cause and its triage"),
    ("compare", "compare", "two commits side by side"),
    ("why", "why", "what changed in one benchmark's graph and code"),
    ("series", "explorer", "the explorer: every series"),
    ("history", "history", "the chart of one series"),
    ("runs", "runs", "every run"),
    ("run", "run", "one run's failures and environment"),
)
FRONT_PAGE = "overview"  # it is served at / instead
