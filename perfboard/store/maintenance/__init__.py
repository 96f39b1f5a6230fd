"""Copies, backs up, checks and prunes a whole store, for `perfboard db`. Each finds the tables in `schema`."""
