"""Every part of a description has the user's line and module path, and a line that only moves changes nothing."""

import doctest
import json
import runpy
import sys

import pytest
import torch
from torch import nn

from perfboard.analysis.why.artifacts import compare_artifacts
from perfboard.compiler import Builder, compile, parse, read_graph, recording
from perfboard.compiler.cpu import jit
from perfboard.plugins.compilers.own import CompiledSubject
from perfboard.results.programs import locations
from perfboard.results.programs.artifacts import read_description

MODEL = """\
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm = nn.Linear(16, 16), nn.LayerNorm(16)

    def forward(self, x):
        y = self.fc(x)
        y += x
        return self.norm(y)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.ModuleList([Block(), Block()])

    def forward(self, x):
        for block in self.layer:
            x = block(x)
        return x.sort()[0]

def shifted(x):
    a = x[8:-8]
    b = x[16:]
    return a + b
"""
X = torch.ones(4, 16)


@pytest.fixture
def load(tmp_path_factory, monkeypatch):
    """Returns a function that runs a text as `net/model.py` of a new repository, and returns its names."""

    def run(text):
        top = tmp_path_factory.mktemp("project")
        (top / ".git").mkdir()
        (top / "net").mkdir()
        (top / "net/model.py").write_text(text)
        monkeypatch.chdir(top)
        return runpy.run_path(str(top / "net/model.py"))

    return run


def described(program):
    return read_description({"explain.json": json.dumps(program.describe())})


def places(description, label):
    return [str(node.location) for d in description.dispatches for node in d.nodes if node.label == label]


def assert_all_located(description):
    parts = [part for d in description.dispatches for part in (d, *d.nodes, *d.accesses)]
    found = {(part.location.file, part.location.in_project) for part in (*parts, *description.decisions)}
    assert found == {("net/model.py", True)}


def artifacts(subject, *inputs):
    return CompiledSubject(subject, inputs, "x86-64-v3", {"lazy": True}).artifacts()


def test_locations_survive_decomposition_tiling_fusion_and_scheduling(load, tmp_path_factory):
    program = compile(load(MODEL)["Net"](), [X], "x86-64-v3", lazy=True)
    description = described(program)
    assert_all_located(description)
    assert places(description, "tiled_matmul") == [f"net/model.py:10 in layer.{k}.fc" for k in (0, 1)]
    assert places(description, "rsqrt") == [f"net/model.py:12 in layer.{k}.norm" for k in (0, 1)]
    assert "net/model.py:11 in layer.1" in places(description, "add")
    assert description.dispatches[0].location.code == "y = self.fc(x)"
    assert "aten.sort.default" in program.explain() and " at net/model.py:22\n" in program.explain()
    assert str(tmp_path_factory.getbasetemp()) not in program.explain() + json.dumps(program.describe())


def test_forward_and_backward_graphs_of_torch_compile(load):
    net = load(MODEL)["Net"]()
    torch.compiler.reset()
    with recording() as programs:
        torch.compile(net, backend="perfboard")(X).sum().backward()
    forward, backward = map(described, programs)
    for description in forward, backward:
        assert_all_located(description)
        assert set(places(description, "tiled_matmul")) == {f"net/model.py:10 in layer.{k}.fc" for k in (0, 1)}


def test_an_op_in_a_library_has_the_calling_line_or_else_the_librarys(load, tmp_path):
    (library := tmp_path / "site-packages/zoo").mkdir(parents=True)
    (library / "nets.py").write_text(MODEL)
    net = runpy.run_path(str(library / "nets.py"))["Net"]()
    run = load("def wrap(model):\n    return lambda x: model(x)\n")["wrap"](net)
    called, direct = (described(compile(subject, [X], "x86-64-v3", lazy=True)) for subject in (run, net))
    assert places(called, "tiled_matmul")[1] == "net/model.py:2 in model.layer.1.fc"
    assert places(direct, "tiled_matmul")[1] == "zoo/nets.py:10 in layer.1.fc"
    assert not direct.dispatches[0].location.in_project


def test_an_installed_copy_of_the_project_has_the_projects_lines(load, tmp_path):
    load(MODEL)
    (installed := tmp_path / "site-packages/net").mkdir(parents=True)
    (installed / "model.py").write_text(MODEL)
    shifted = runpy.run_path(str(installed / "model.py"))["shifted"]
    assert_all_located(described(compile(lambda x: shifted(x), [torch.ones(80)], lazy=True)))


def test_layers_of_torch_have_only_a_module_path():
    program = compile(nn.Sequential(nn.Identity(), nn.Sequential(nn.Tanh())), [X], lazy=True)
    assert places(described(program), "tanh") == ["module 1.0"]


def test_a_graph_has_the_lines_of_its_text_or_of_its_builder(load, tmp_path):
    text = "input x: f32[8]\n# a comment\ny = exp(x)\noutput y\n"
    (tmp_path / "a.graph").write_text(text)
    b = Builder()
    value, line = b.pointwise("exp", b.input("x", "f32", [8])), sys._getframe().f_lineno
    b.output(value)
    graphs = parse(text), read_graph(tmp_path / "a.graph"), b.finish()
    found = [places(described(compile(graph, lazy=True)), "exp")[0] for graph in graphs]
    assert found[:2] == ["<text>:3", "a.graph:3"] and found[2].endswith(f"test_locations.py:{line}")
    assert repr(parse("\n" + text)) == repr(graphs[0])  # variants are merged by this text


def test_the_narrowed_one_of_two_loads_of_a_tensor_is_named(load):
    x = torch.ones(80)
    before = artifacts(load(MODEL)["shifted"], x)
    after = artifacts(load("\n" + MODEL.replace("x[16:]", "x[15:-1]"))["shifted"], x)
    change = compare_artifacts(before, after).first_change
    assert change.sentence.startswith("load of x at net/model.py:27 narrowed from 8 to 1")
    assert (change.location.line, change.location.code) == (27, "b = x[15:-1]")


def test_a_new_decision_is_told_from_the_same_one_on_other_lines(load):
    lines = ["def f(x):", "    x = x.sort()[0]", "    x = x.sort(0)[0]", "    return x"]
    before = artifacts(load("\n".join(lines))["f"], X)
    after = artifacts(load("\n".join([lines[0], "    x = x.sort(-1)[0]", *lines[1:]]))["f"], X)
    change = compare_artifacts(before, after).first_change
    assert (change.location.line, change.location.code) == (2, "x = x.sort(-1)[0]")


def test_moved_lines_change_no_artifact_and_compile_nothing(load, monkeypatch):
    before = artifacts(load(MODEL)["Net"](), X)
    monkeypatch.setattr(jit, "optimise", lambda *_: pytest.fail("a kernel was compiled again"))
    after = artifacts(load("# a new line\n" + MODEL)["Net"](), X)
    difference = compare_artifacts(before, after)
    assert "net/model.py:11 in layer.0.fc" in after["explain"] and after["explain"] != before["explain"]
    assert (difference.diffs, difference.decisions, difference.same_code) == ([], [], True)


def test_the_example_in_the_docstring_holds():
    assert doctest.testmod(locations)[:2] == (0, 1)
