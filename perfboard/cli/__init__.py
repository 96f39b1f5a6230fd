"""The `perfboard` command. `main` starts it, and `commands` has a module for each subcommand."""
