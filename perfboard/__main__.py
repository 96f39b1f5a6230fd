"""`python -m perfboard`."""

from perfboard.cli.main import main

main()
