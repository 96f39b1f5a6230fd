"""Plotly figures, as plain dicts: those need no Dash, and are made many times sooner than plotly's objects."""
