"""Copying and pickling a program."""

import copy
import io
import pickle

import pytest
import torch

from perfboard.compiler import Schedule, Symbol, compile, parse
from tests.compiler.support import meta, tensor

CLONES = [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))]


def sorted_in_place(x):
    return x.mul_(2).sort(0).values


class Holder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)
        self.program = compile(self.forward, [meta(2, 4)])

    def forward(self, x):
        return self.layer(x).relu()


@pytest.mark.parametrize("clone", [*CLONES, copy.copy])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: compile(torch.nn.Linear(4, 4), [x], options={"pack_weights": True}, output_order=[1, 0]),
        lambda x: compile(sorted_in_place, [x], dynamic={"x": {0: Symbol("n", multiple=2)}}),
        lambda x: compile(torch.sin, [x], schedule=Schedule().tile([2, 2])),
        lambda x: compile(parse("symbol n\ninput x: f32[n, 4]\ny = neg(x)\noutput y")),
    ],
)
def test_a_copy_has_the_same_results_and_reports(make, clone):
    program = make(tensor([2, 4]))
    other = clone(program)
    assert (other.metrics, other.explain(), other.target) == (program.metrics, program.explain(), program.target)
    for rows in 2, 6:
        torch.testing.assert_close(other(tensor([rows, 4])), program(tensor([rows, 4])), check_stride=True)


def saved_and_loaded(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [*CLONES, saved_and_loaded])
def test_the_program_in_a_copied_module_reads_the_weights_of_the_copy(clone):
    module, x = Holder(), tensor([2, 4])
    module.program(x)
    other = clone(module)
    other.layer.bias.data.add_(5)
    torch.testing.assert_close((module.program(x), other.program(x)), (module(x), other(x)))
    assert not torch.equal(module(x), other(x))
