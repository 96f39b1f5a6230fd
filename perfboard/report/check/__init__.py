"""A check: in words, in a terminal, as JSON, JUnit and Markdown, and on GitHub."""
