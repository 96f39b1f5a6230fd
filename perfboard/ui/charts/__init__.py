"""Builds Plotly figures as plain dicts, which need no Dash and are much quicker to make than plotly's objects."""
