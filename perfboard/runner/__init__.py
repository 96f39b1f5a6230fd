"""Measuring: facts about the checkout and the machine, and suites run in a subprocess."""
