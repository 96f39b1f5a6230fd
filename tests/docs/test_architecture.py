"""The architecture page's example shows what the compiler really makes, and the source follows its naming rule."""

import ast
import re
from collections import Counter

from tests.compiler.support import needs_triton
from tests.docs.manual import FENCED, PAGES
from tests.paths import ROOT


def squeezed(text):
    return re.sub(r"[ \t]+", " ", text)


@needs_triton
def test_the_stages_shown_are_the_real_ones():
    section = re.search(r"### One function through every stage(.*?)\n### ", PAGES["docs/architecture.md"], re.S)[1]
    (_, code), *stages = FENCED.findall(section)
    names = {}
    exec(code, names)
    cpu, gpu = names["cpu"].listings(), names["gpu"].listings()
    traced, simplified, fused, accesses, scheduled, assembly, triton = (text for _, text in stages)
    assert (traced, simplified) == (cpu["graph/input"], cpu["graph/prune"])
    assert fused in cpu["loops"]
    assert fused in gpu["loops"]
    assert scheduled in cpu["schedule"]
    assert triton in gpu["triton"]
    assert "ld.global.v4" in gpu["ptx"]
    for shown, real in (accesses, names["cpu"].explain()), (assembly, cpu["assembly"]):
        assert [line for line in shown.splitlines() if squeezed(line) not in squeezed(real)] == []


def test_no_two_classes_share_a_name():
    """The two classes named `Job` are both public, and so keep their name."""
    modules = (ast.parse(path.read_bytes()) for path in (ROOT / "perfboard").rglob("*.py"))
    counts = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert {name: count for name, count in counts.items() if count > 1} == {"Job": 2}
