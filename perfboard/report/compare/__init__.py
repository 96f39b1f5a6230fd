"""A comparison of two sides: in words, in a terminal, and as JSON, CSV and Markdown."""
