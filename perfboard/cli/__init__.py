"""Implements the `perfboard` command. `main` starts it, and `commands` has a module for each subcommand."""
