"""Looks after a whole store: what `perfboard db` does. Each part finds the tables in `schema`."""
