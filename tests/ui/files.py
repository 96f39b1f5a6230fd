"""A history with awkward names in it, and a reader of the HTML files that are made from it."""

import json
from html.parser import HTMLParser

from perfboard.results import Better
from perfboard.store import ResultStore
from tests.made import commit, exact, result, run, timed
from tests.ui.programs import chain

NAME = "../a.py::test[</script><b>x</b> & 50% + / é#?=]"
SUBJECT = '</script><!--<script><img src=x onerror=alert(1)><a href="javascript:1">slow</a>'


def fill(path):
    """Four commits. The third narrows a load and splits a kernel of NAME; two others differ only in case."""
    with ResultStore(path) as store:
        for number in range(4):
            is_slow = number >= 2
            program = chain(["slice"], ["add"], offset=3) if is_slow else chain(["slice", "add"])
            metrics = exact(1 + is_slow), exact(1 if is_slow else 4, "vector_factor", Better.HIGHER), timed(2e-6)
            results = [result(*metrics, name=NAME, artifacts=program | {"plan": f"secret_plan {is_slow}"})]
            results += [result(exact(count), name=name) for name, count in (("b.py::Case", 10), ("b.py::case", 9))]
            store.add(run(commit(number, subject=SUBJECT if number == 2 else None), *results))


class Document(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text, self.figures, self._inside = [], "", [], None
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._inside = dict(attributes).get("id", tag) if tag in ("script", "style") else None

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if self._inside == "figures":
            self.figures = json.loads(data)["figures"]
        elif not self._inside:
            self.text += data

    def values(self, *names):
        return [attributes[name] for _, attributes in self.elements for name in names if name in attributes]

    @property
    def has_foreign_markup(self):
        return bool(self.values("onerror")) or "javascript:1" in self.values("href")
