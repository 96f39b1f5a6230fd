"""`python -m perfboard`."""

from perfboard.cli import main

main()
