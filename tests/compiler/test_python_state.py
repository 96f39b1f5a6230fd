"""`compile` follows the Python state that a function reads and changes, or refuses the function."""

import contextvars
import copy
import cProfile
import dataclasses
import functools
import itertools
import logging
import operator
import os
import pathlib
import random
import sys
import threading
import time
import types
from collections import OrderedDict, defaultdict, deque

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from perfboard.compiler import UnsupportedError, compile
from perfboard.compiler._frontend.function_source import FunctionSource
from tests.compiler.support import tensor

X = tensor([2, 4])
SCALE = 2.0


@pytest.fixture
def traces(monkeypatch):
    """Gains an entry whenever a function is traced."""
    found, real = [], FunctionSource.trace
    monkeypatch.setattr(FunctionSource, "trace", lambda *given, **named: found.append(1) or real(*given, **named))
    return found


class Scaled(nn.Module):
    scale = 2.0

    def forward(self, x):
        return x * self.scale


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 2.0


class Computed:
    def __init__(self):
        self._half, self.scale1 = 1.0, 2.0

    @property
    def scale(self):
        return self._half * 2

    def __call__(self, x):
        return x * self._half


def helper(x):
    return x * SCALE


def importing(x):
    import settings_of_a_test

    return x * settings_of_a_test.scale


def namespace():
    return types.SimpleNamespace(scale=2.0)


def set_scale(state, patch):
    patch.setattr(state, "scale", 3.0)


def set_first(state, patch):
    state[0] = 3.0


def imported(patch):
    patch.setitem(sys.modules, "settings_of_a_test", module := types.ModuleType("settings_of_a_test"))
    module.scale = 2.0
    return module


def with_attribute(owner):
    owner.scale = 2.0
    return owner


def with_gradient():
    (weight := torch.ones(4, requires_grad=True)).sum().backward()
    return weight


def scaled(x, state):
    return x * state.scale


def called(x, state):
    return state(x)


def first(x, state):
    return x * float(state[0])


# How to make some state, how a function reads it, and how to change it.
READS = {
    "an attribute": (namespace, scaled, set_scale),
    "a slot": (Slotted, scaled, set_scale),
    "a thread's attribute": (lambda: with_attribute(threading.local()), scaled, set_scale),
    "a function's attribute": (lambda: with_attribute(lambda: 0), scaled, set_scale),
    "a tensor's attribute": (lambda: with_attribute(torch.ones(1)), scaled, set_scale),
    "a property": (Computed, scaled, lambda s, patch: setattr(s, "_half", 4.0)),
    "a callable object": (Computed, called, lambda s, patch: setattr(s, "_half", 4.0)),
    "a computed name": (Computed, lambda x, s: x * getattr(s, f"scale{1}"), lambda s, _: setattr(s, "scale1", 4.0)),
    "a new attribute": (Computed, lambda x, s: x * getattr(s, "gain", 1), lambda s, _: setattr(s, "gain", 4.0)),
    "asdict": (Slotted, lambda x, s: x * sum(dataclasses.asdict(s).values()), set_scale),
    "a default overridden on the instance": (Scaled, called, set_scale),
    "a default of the class": (Scaled, called, lambda s, patch: set_scale(Scaled, patch)),
    "a default overridden in a subclass": (
        lambda: type("Sub", (Scaled,), {})(),
        called,
        lambda s, patch: set_scale(type(s), patch),
    ),
    "another class": (Scaled, called, lambda s, patch: setattr(s, "__class__", nn.Tanh)),
    "a patched forward": (Scaled, called, lambda s, patch: setattr(s, "forward", torch.sin)),
    "torch's forward": (nn.Tanh, called, lambda s, patch: patch.setattr(nn.Tanh, "forward", lambda _, x: -x)),
    "torch's function": (nn.GELU, called, lambda s, patch: patch.setattr(F, "gelu", lambda x, approximate: -x)),
    "a removed layer": (lambda: nn.Sequential(nn.Tanh(), Scaled()), called, lambda s, patch: s.pop(0)),
    "a pruned layer": (lambda: nn.Linear(4, 4), called, lambda s, patch: prune.l1_unstructured(s, "weight", 0.5)),
    "a parametrized layer": (
        lambda: nn.Linear(4, 4),
        called,
        lambda s, patch: parametrize.register_parametrization(s, "weight", Scaled()),
    ),
    "a helper's global": (lambda: helper, called, lambda s, patch: patch.setitem(globals(), "SCALE", 3.0)),
    "a rebound helper": (tuple, lambda x, s: helper(x), lambda s, p: p.setitem(globals(), "helper", torch.sin)),
    "a default argument": (lambda: lambda x, k=2: x * k, called, lambda s, patch: setattr(s, "__defaults__", (3,))),
    "a reloaded helper": (lambda: lambda x: -x, called, lambda s, patch: setattr(s, "__code__", helper.__code__)),
    "an attrgetter": (
        lambda: (operator.attrgetter("scale"), namespace()),
        lambda x, s: x * s[0](s[1]),
        lambda s, p: set_scale(s[1], p),
    ),
    "replaced hooks": (Scaled, called, lambda s, patch: setattr(s, "_forward_hooks", {0: lambda *given: -given[2]})),
    "a setting of torch": (
        tuple,
        lambda x, s: x + torch.backends.mkldnn.enabled,
        lambda s, patch: patch.setattr(torch.backends.mkldnn, "enabled", False),
    ),
    "a list": (lambda: [2.0], first, set_first),
    "a longer list": (lambda: [2.0], lambda x, s: x * sum(s), lambda s, patch: s.append(1)),
    "a deque": (lambda: deque([2.0]), first, set_first),
    "a set": (set, lambda x, s: x + ("a" in s), lambda s, patch: s.add("a")),
    "a dict": (lambda: defaultdict(float, {0: 2.0}), first, set_first),
    "a new key": (dict, lambda x, s: x * s.get(0, 2.0), set_first),
    "a dict's order": (
        lambda: OrderedDict(a=1, b=2),
        lambda x, s: x * next(iter(s.values())),
        lambda s, patch: s.move_to_end("a"),
    ),
    "a tensor in a dict": (lambda: {0: torch.ones(4)}, lambda x, s: x * s[0], lambda s, _: s.update({0: X[0]})),
    "a gradient": (with_gradient, lambda x, s: x * s.grad, lambda s, patch: setattr(s, "grad", X[0].clone())),
    "a tensor's type": (
        lambda: nn.Linear(4, 4),
        lambda x, s: x * s.weight.dtype.itemsize,
        lambda s, patch: s.double(),
    ),
    "an array": (lambda: np.full(3, 2.0), first, set_first),
    "a partial's argument": (
        lambda: functools.partial(scaled, state=namespace()),
        called,
        lambda s, patch: set_scale(s.keywords["state"], patch),
    ),
    "a decorated function": (
        lambda: torch.no_grad()(functools.partial(scaled, state=namespace())),
        called,
        lambda s, patch: set_scale(s.__wrapped__.keywords["state"], patch),
    ),
    "a cached object": (lambda: functools.cache(namespace), lambda x, s: x * s().scale, lambda s, p: set_scale(s(), p)),
    "a cleared cache": (
        lambda: functools.lru_cache(4)(lambda: SCALE),
        lambda x, s: x * s(),
        lambda s, patch: (patch.setitem(globals(), "SCALE", 3.0), s.cache_clear()),
    ),
    "a context variable": (lambda: contextvars.ContextVar("v"), lambda x, s: x * s.get(2), lambda s, patch: s.set(3)),
    "an event": (threading.Event, lambda x, s: x + s.is_set(), lambda s, patch: s.set()),
    "os.environ": (tuple, lambda x, s: x * int(os.environ.get("GAIN", "2")), lambda s, p: p.setenv("GAIN", "3")),
    "os.getenv": (tuple, lambda x, s: x * int(os.getenv("GAIN", "2")), lambda s, patch: patch.setenv("GAIN", "3")),
}


@pytest.mark.parametrize("name", READS)
def test_a_program_follows_what_its_function_reads(name, monkeypatch, traces):
    make, read, change = READS[name]
    state = make()

    def function(x):
        return read(x, state)

    program = compile(function, [X], lazy=True)
    before = program(X)
    torch.testing.assert_close(before, function(X))
    assert len(traces) == 1
    change(state, monkeypatch)
    assert not torch.equal(before, function(X))
    torch.testing.assert_close(program(X), function(X))


def test_a_program_follows_a_module_that_the_function_imports(monkeypatch):
    module = imported(monkeypatch)
    program = compile(importing, [X])
    module.scale = 3.0
    torch.testing.assert_close(program(X), X * 3)


def test_a_program_follows_a_hook_on_all_modules():
    program = compile(Scaled(), [X])
    with nn.modules.module.register_module_forward_hook(lambda module, inputs, y: y + 1):
        torch.testing.assert_close(program(X), X * 2 + 1)


def test_branches_that_share_their_code_keep_the_guards_of_both():
    config = types.SimpleNamespace(tall=lambda: config.a, wide=lambda: config.b, a=2.0, b=2.0)
    program = compile(
        lambda x: x * (config.tall if x.size(0) > x.size(1) else config.wide)(), [X], dynamic={"x": [0, 1]}
    )
    program(tall := tensor([9, 4]))
    assert program.variants == 1
    config.a = 3.0
    torch.testing.assert_close(program(tall), tall * 3)


def test_what_the_function_does_not_read_or_is_equal_causes_no_trace(traces):
    class Logging(Scaled):
        def forward(self, x):
            logging.getLogger(__name__).debug("called")
            print(end="")
            if self.training and random.random() < 0.5:
                return x
            return x * getattr(self, "scale", None)

    module = Logging().eval()
    module.scale, module.step, module.history = 2.5, 0, []
    program = compile(module, [X])
    module.scale, module.step = float("2.5"), 1
    module.history.append(random.random())
    torch.testing.assert_close(program(X), X * 2.5)
    assert len(traces) == 1


def test_a_function_of_its_arguments_alone_has_nothing_to_check():
    assert FunctionSource(lambda x: x[1:].sin() + 1, None, False).trace([X], False).guards == []


class Counting(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change, self.step, self.log, self.last = change, 0, [], None

    def forward(self, x):
        return self.change(self, x)


def count(self, x):
    self.step += 1
    return x * self.step


def warm_up(self, x):
    self.step += 1
    return x * (self.step > 100)


def count_in_the_class(self, x):
    Scaled.scale += 1
    return x * Scaled.scale


def count_in_a_global(self, x):
    global SCALE
    SCALE += 1
    return x * SCALE


def append(self, x):
    self.log.append(x)
    return sum(self.log)


def delay(self, x):
    last, self.last = self.last, x + 1
    return x if last is None else last


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (count, "changes step, which it also reads"),
        (warm_up, "changes step"),
        (count_in_the_class, "changes scale"),
        (count_in_a_global, "changes SCALE"),
        (append, r"that it reads \(log\)"),
        (delay, r"that it reads \(last\)"),
        (lambda self, x: setattr(self, "last", types.SimpleNamespace(y=x + 1)) or x, "holds a new tensor, in last"),
    ],
)
def test_a_function_that_changes_what_it_reads_on_every_call_is_refused_and_changes_nothing(change, cause):
    module = Counting(change)
    with pytest.raises(UnsupportedError, match=cause):
        compile(module, [X])
    assert (module.step, module.log, module.last, Scaled.scale, SCALE) == (0, [], None, 2, 2)


NUMBERS, GENERATOR, ARRAY = itertools.count(), np.random.default_rng(0), np.zeros(1)
LAZY = (k for k in itertools.count())


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x * random.gauss(0, 1), "random generator"),
        (lambda x: x * np.random.rand(), "random generator"),
        (lambda x: x * GENERATOR.random(), "random generator of GENERATOR"),
        (lambda x: x * next(NUMBERS), "the iterator NUMBERS"),
        (lambda x: x * sum(itertools.islice(LAZY, 1)), "the iterator LAZY"),
        (lambda x: x * torch.tensor([X[0, 0]]), "depends on a tensor's values"),
        (lambda x: x * time.time(), r"test_python_state.py:\d+: the function uses the clock"),
        (lambda x: x * len(pathlib.Path(__file__).read_text()), "uses a file"),
        (lambda x: x * np.random.default_rng().random(), "uses random bytes"),
        (lambda x: x * float(np.add(ARRAY, 1, out=ARRAY)[0]), "changes ARRAY"),
        (lambda x: (torch.manual_seed(0), x + torch.rand(4))[1], "seeds torch's random generator"),
    ],
)
def test_a_function_of_something_that_never_stays_the_same_is_refused(function, cause):
    with pytest.raises(UnsupportedError, match=cause):
        compile(function, [X])


def initialise(self, x):
    if not self.step:
        self.step, self.last = 1, x.mean(0)
    return x - self.last


def grow(self, x):
    if len(x) > self.step:
        self.step = len(x)
        self.register_buffer("table", torch.arange(self.step)[:, None].cos(), persistent=False)
    return x * self.table[: len(x)]


def remember(self, x):
    self.last, self.step = {"y": [x + 1]}, len(x)
    self.log[:] = [x * 2]
    return x * 3


@pytest.mark.parametrize("change", [initialise, grow, remember])
def test_each_call_makes_the_changes_that_the_function_makes(change, traces):
    module, eager = Counting(change), Counting(change)
    program = compile(module, [X])
    assert (module.step, module.log, module.last, module._buffers) == (0, [], None, {})
    for seed, rows in enumerate([2, 2, 5, 2, 5]):
        x = tensor([rows, 4], seed=seed)
        torch.testing.assert_close(program(x), eager(x))
        torch.testing.assert_close(*([m.step, m.log, m.last, m._buffers, m.state_dict()] for m in (module, eager)))
    settled = len(traces)
    program(X), program(x)
    assert len(traces) == settled


def test_a_hook_gets_the_activations_of_each_call():
    model, seen = nn.Sequential(nn.Tanh(), Scaled()), {}
    model[0].register_forward_hook(lambda module, inputs, y: seen.update(tanh=y))
    program = compile(model, [X], dynamic={"input": 0})
    assert seen == {}
    for rows in 2, 3, 4:
        program(x := tensor([rows, 4]))
        torch.testing.assert_close(seen, {"tanh": x.tanh()})
    assert program.variants == 1


def noted():
    if not hasattr(noted, "table"):
        noted.table = torch.arange(4.0)
    return noted.table


@pytest.mark.parametrize("table", [functools.cache(lambda: torch.arange(4.0)), noted])
def test_no_traced_tensor_stays_in_a_cache(table):
    program = compile(lambda x: x * table(), [X])
    assert type(table()) is torch.Tensor
    torch.testing.assert_close(program(X), X * torch.arange(4.0))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "rewrite",
    [
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        lambda layer: prune.ln_structured(prune.l1_unstructured(layer, "weight", 0.2), "weight", 0.5, 2, 0),
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
    ],
)
def test_a_module_that_computes_its_weight_in_each_call(rewrite, traces):
    torch.manual_seed(0)
    layer = rewrite(nn.Linear(4, 4)).eval()
    program = compile(layer, [X])
    for _ in range(3):
        got, weight = program(X), layer.weight
        torch.testing.assert_close((got, weight), (layer(X), layer.weight))
        for parameter in layer.parameters():
            parameter.data.add_(0.5)
    assert len(traces) == 1


def test_a_lazy_module_with_loaded_weights():
    (layer := nn.LazyLinear(3)).load_state_dict(nn.Linear(4, 3).state_dict())
    eager, program = copy.deepcopy(layer), compile(layer, [X])
    torch.testing.assert_close([program(X), program(X), layer(X)], [eager(X)] * 3)


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        compile(Scaled(), [X], lazy=True)
        namespace()
    assert namespace.__code__ in [entry.code for entry in profile.getstats()]
