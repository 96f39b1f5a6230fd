"""torch's private names stay in one adapter, which loads little and names the versions when one is missing."""

import ast
import importlib.util
import subprocess
import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from perfboard.compiler import torch_internals
from tests.paths import ROOT

ADAPTER = ROOT / "perfboard/compiler/torch_internals.py"
# Inductor has an adapter of its own. Timing on a GPU needs one name, and must work without the compiler's packages.
EXEMPT = {ADAPTER, ROOT / "perfboard/plugins/compilers/inductor/internals.py", ROOT / "perfboard/plugins/gpu_timing.py"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


OBJECTS = torch.Tensor, torch.UntypedStorage, torch.nn.Module(), torch.ops.aten.add.Tensor, torch.autograd.graph.Node
# Private attributes of torch's objects, which code can reach without naming torch.
ATTRIBUTES = {name for thing in OBJECTS for name in dir(thing) if is_private(name)}
MODULE_STATE = set(filter(is_private, vars(torch.nn.Module())))


def private_uses(source):
    """Returns the lines on which the code imports, reads or spells out a private name of torch."""
    nodes, from_torch, lines = list(ast.walk(ast.parse(source))), set(), set()
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            path = (f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name).split(".")
            if path[0] == "torch" or "torch_internals" in path[:-1]:
                from_torch.add(alias.asname or alias.name.partition(".")[0])
                if any(map(is_private, path)):
                    lines.add(node.lineno)
    for node in nodes:
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            owner = ast.unparse(node.value).split(".")
            is_own_or_operator = owner == ["self"] or owner[-1] == "aten"
            if not is_own_or_operator and (owner[0] in from_torch or node.attr in ATTRIBUTES):
                lines.add(node.lineno)
        elif isinstance(node, ast.Constant) and node.value in MODULE_STATE:
            lines.add(node.lineno)
    return sorted(lines)


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("from torch.utils import _pytree as pytree", [1]),
        ("import torch._dynamo", [1]),
        ("import torch\ntorch._C.Graph", [2]),
        ("from torch.autograd import forward_ad as ad\nad._current_level", [2]),
        ("self.x._version\nnode.target._schema\nvars(layer)['_parameters']", [1, 2, 3]),
        ("import torch\ntorch.ops.aten._softmax.default\ntorch.__version__\nself._version\nbuilder._draft", []),
    ],
)
def test_private_names_are_recognised(source, lines):
    assert private_uses(source) == lines


def test_only_the_adapter_uses_private_names():
    paths = {*(ROOT / "perfboard").rglob("*.py"), *(ROOT / "suites").rglob("*.py")} - EXEMPT
    sources = {path: path.read_text(encoding="utf-8") for path in sorted(paths)}
    assert [f"{path}:{line}" for path, source in sources.items() for line in private_uses(source)] == []


def fresh_adapter():
    spec = importlib.util.spec_from_file_location("fresh_adapter", ADAPTER)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (torch._C, "_any_requires_grad"),
        (torch.autograd.forward_ad, "_current_level"),
        (torch.nn.modules.module, "_global_forward_hooks"),
    ],
)
def test_a_missing_name_is_reported_with_the_versions(monkeypatch, owner, name):
    monkeypatch.setattr(torch, "__version__", "9.0.0")
    assert fresh_adapter().forward_ad_level() == -1  # a new version alone is no obstacle
    monkeypatch.delattr(owner, name)
    with pytest.raises(ImportError, match=rf"internals of torch 9\.0\.0: .*{name}.* work with torch 2\.11"):
        fresh_adapter()


def test_a_missing_module_is_reported_on_first_use(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._dynamo.source", None)
    adapter = fresh_adapter()
    with pytest.raises(adapter.UnknownTorchError, match=r"torch\._dynamo\.source"):
        adapter.symbol_source("n")


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x if x.sum() > 0 else -x, True),
        (lambda x: x + torch.equal(x, x), True),
        (lambda x: x.view(7), False),
    ],
)
def test_a_trace_that_needs_values_is_told_from_other_failures(function, expected):
    with pytest.raises(RuntimeError) as raised:
        make_fx(function, tracing_mode="fake")(torch.ones(2))
    assert torch_internals.is_data_dependent_error(raised.value) is expected


def test_importing_the_compiler_loads_neither_dynamo_nor_sympy():
    code = "import sys, perfboard.compiler; print(*{'sympy', 'torch._dynamo'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).split() == []
