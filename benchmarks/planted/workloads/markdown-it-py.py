"""Renders a Markdown document as HTML."""

from markdown_it import MarkdownIt

PARSER = MarkdownIt("commonmark").enable("table")
SECTION = """
## Section {k}

Some *emphasis*, some **strong text**, `code` and a [link](https://example.org/{k} "title") &amp; more.

- first item
- second item
  1. nested _item_

> A quotation
> on two lines.

| name | value |
|---|---|
| size | {k} |
"""
TEXT = "".join(SECTION.format(k=k) for k in range(12))


def run() -> object:
    return PARSER.render(TEXT)
