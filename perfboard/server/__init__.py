"""Serves the dashboards and the JSON API, and decides who may use them. `app.listen` is the way in."""
