"""What the Why page shows: dispatch graphs, accesses and diffs. Only `sections` and `listings` know Dash."""
