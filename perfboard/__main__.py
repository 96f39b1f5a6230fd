"""Runs the command line for `python -m perfboard`."""

from perfboard.cli.main import main

main()
