"""`compile` follows the Python state that a function reads and changes, or refuses the function."""

import argparse
import contextvars
import copy
import cProfile
import ctypes
import dataclasses
import datetime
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
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from perfboard.compiler import UnsupportedError, compile
from perfboard.compiler.frontend.function_source import FunctionSource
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


def negated(self, x):
    return -x


def matched(x, state):
    match state:
        case Slotted(2.0):
            return x
    return -x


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
        lambda x, s: x + torch.is_deterministic_algorithms_warn_only_enabled(),
        lambda s, patch: torch.use_deterministic_algorithms(False, warn_only=True),
    ),
    "namespaces that are compared": (namespace, lambda x, s: x + ([s] == [namespace()]), set_scale),
    "a namespace as text": (namespace, lambda x, s: x + str(s).count("3"), set_scale),
    "a field of a format": (Slotted, lambda x, s: x * float(*map("{.scale}".format, [s])), set_scale),
    "a pattern": (Slotted, matched, set_scale),
    "a library's object": (lambda: argparse.Namespace(scale=2.0), lambda x, s: x + repr(s).count("3"), set_scale),
    "a metaclass": (
        lambda: type("Kind", (type,), {"scale": 2})("A", (), {}),
        scaled,
        lambda s, p: set_scale(type(s), p),
    ),
    "a dict's key": (
        lambda: {Computed(): 0},
        lambda x, s: x * min(s).scale1,
        lambda s, _: setattr(min(s), "scale1", 4),
    ),
    "an overload": (
        lambda: functools.singledispatch(lambda x: x),
        called,
        lambda s, _: s.register(torch.Tensor, helper),
    ),
    "a graph of FX": (
        lambda: torch.fx.symbolic_trace(helper),
        called,
        lambda s, p: p.setattr(type(s), "forward", negated),
    ),
    "sys.argv": (tuple, lambda x, s: x * len(sys.argv), lambda s, patch: sys.argv.append("-v")),
    "a C number": (lambda: ctypes.c_float(2), lambda x, s: x * s.value, lambda s, _: setattr(s, "value", 3)),
    "an array's shape": (lambda: np.ones((2, 3)), lambda x, s: x * len(s), lambda s, _: s.resize(3, 2)),
    "a list": (lambda: [2.0], first, set_first),
    "a longer list": (lambda: [2.0], lambda x, s: x * sum(s), lambda s, patch: s.append(1)),
    "a deque": (lambda: deque([2.0]), first, set_first),
    "a set": (set, lambda x, s: x + ("a" in s), lambda s, patch: s.add("a")),
    "a dict": (lambda: defaultdict(float, {0: 2.0}), first, set_first),
    "a new key": (dict, lambda x, s: x * s.get(0, 2.0), set_first),
    "a default factory": (
        lambda: defaultdict(Computed),
        lambda x, s: x * s.default_factory().scale,
        lambda s, p: p.setattr(Computed, "scale", 3),
    ),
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


@pytest.fixture
def settings_restored(monkeypatch):
    monkeypatch.setattr(sys, "argv", [*sys.argv])
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("settings_restored")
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


def test_a_program_follows_the_code_of_its_own_function():
    def function(x):
        return x

    program = compile(function, [X])
    function.__code__ = helper.__code__
    torch.testing.assert_close(program(X), X * 2)


def test_an_object_that_raises_for_every_attribute_may_be_in_reach():
    class Unusable:
        __slots__ = ()

        def __getattr__(self, name):
            raise RuntimeError(name)

    unusable = Unusable()
    torch.testing.assert_close(compile(lambda x: x + (unusable is None), [X])(X), X)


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


def count_and_pass_on(self, x):
    self.step += 1
    self.last = self.step
    return x


def count_for_a_method(self, x):
    def write(step):
        x.mul_(step)

    self.step += 1
    write(self.step)


def count_by_length(self, x):
    self.log.append(0)
    return x * len(self.log)


def count_and_look_up(self, x):
    self.step += 1
    return x * getattr(self, "STEP".lower())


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
        (count_and_pass_on, "changes step"),
        (count_for_a_method, "changes step"),
        (count_by_length, "changes log"),
        (count_and_look_up, "changes step"),
        (lambda self, x: setattr(self, "last", (y for y in [x + 1])) or x, "in last that cannot be copied"),
    ],
)
def test_a_function_that_changes_what_it_reads_on_every_call_is_refused_and_changes_nothing(change, cause):
    module = Counting(change)
    with pytest.raises(UnsupportedError, match=cause):
        compile(module, [X])
    assert (module.step, module.log, module.last, Scaled.scale, SCALE) == (0, [], None, 2, 2)


def test_a_list_that_grows_under_one_name_and_is_read_under_another_is_refused():
    outer = alias = {"seen": []}
    with pytest.raises(UnsupportedError, match="which it also reads"):
        compile(lambda x: outer["seen"].append(0) or x * len(alias["seen"]), [X])


def test_counts_and_lists_that_only_grow_do_so_at_each_call(traces):
    total, counts = 0, Counter(rows=0)

    def counted(self, x):
        nonlocal total
        total += 1
        self.step += 2
        counts["rows"] += len(x)
        self.log.append(x + 1)
        logging.getLogger(__name__).debug("call %d", self.step)
        return x * 2

    program = compile(module := Counting(counted), [X])
    assert (total, module.step, counts, module.log) == (0, 0, {"rows": 0}, [])
    for run, x in (program, X), (module, X * 2), (program, X * 3):
        torch.testing.assert_close(run(x), x * 2)
    assert (total, module.step, counts, len(traces)) == (3, 6, {"rows": 6}, 1)
    torch.testing.assert_close(module.log, [X + 1, X * 2 + 1, X * 3 + 1])


class Timer:
    def __init__(self):
        self.start = self.elapsed = None

    def __enter__(self):
        self.start = time.perf_counter()

    def __exit__(self, *error):
        self.elapsed = time.perf_counter() - self.start


def test_a_function_may_time_itself_and_write_a_log(traces, tmp_path):
    timer, times = Timer(), []

    def timed(x):
        start = time.time()
        with timer:
            y = x + np.random.RandomState(0).rand()
        times.append(time.time() - start)
        with open(tmp_path / "log", "a") as file:
            print(f"{datetime.datetime.now()}: {timer.elapsed:.3f} s", file=file)
        return y

    program = compile(timed, [X])
    torch.testing.assert_close([program(X), timed(X), program(X)], [X + np.random.RandomState(0).rand()] * 3)
    assert len(traces) == 1
    assert len(times) == len((tmp_path / "log").read_text().splitlines()) == 2  # the trace's, and eager's


def test_a_function_may_read_a_file_once(tmp_path):
    (path := tmp_path / "scale").write_text("3")
    scale = functools.cache(lambda: float(path.read_text()))
    torch.testing.assert_close(compile(lambda x: x * scale(), [X])(X), X * 3)


def until_a_deadline(x):
    now = time.time()
    late = now > 0
    if late:
        return x
    return -x


def by_a_timer(x):
    with (timer := Timer()):
        _, factor = 1, timer.start
    return x * factor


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
        (until_a_deadline, "uses the clock"),
        (by_a_timer, "uses the clock"),
        (lambda x: x + os.path.exists("flag"), "uses a file"),
        (lambda x: x + torch.equal(X, X), "depends on a tensor's values"),
        (lambda x: x[:, [X[0, 0].long(), 0]], "depends on a tensor's values"),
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


def keep_the_input(self, x):
    self.last = x
    return self.last * 2


def test_each_call_stores_an_object_of_its_own_tensors(traces):
    def sample(self, x):
        self.last = torch.distributions.Normal(x + 1, x.exp(), validate_args=False)
        return self.last.mean * 2

    program = compile(module := Counting(sample), [X])
    stored = [(program(X * k), module.last)[1] for k in range(4)]
    torch.testing.assert_close([normal.scale for normal in stored], [(X * k).exp() for k in range(4)])
    assert len(traces) == 2


@pytest.mark.parametrize("change", [initialise, grow, remember, keep_the_input])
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
