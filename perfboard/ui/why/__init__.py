"""Builds the parts of the Why page: dispatch graphs, accesses and diffs. Only `sections` and `listings` use Dash."""
