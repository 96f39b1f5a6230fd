"""Every claimed function agrees with eager on PyTorch's OpInfo samples: on a seeded slice, or on all of them."""

import os
import random

import pytest
import torch

from perfboard.compiler import CompileError, compile
from perfboard.compiler.kernel.plan import ExternCall
from tests.compiler import ops_page
from tests.compiler.claims import CLAIMED, GAPS
from tests.compiler.opinfo import assert_agrees, dtypes_of, samples_of

ENTRIES = [entry for entries in CLAIMED.values() for entry in entries]
EVERYTHING = os.environ.get("PERFBOARD_OPINFO") == "all"
SLICE = sorted(random.Random(0).sample(ENTRIES, 150))  # one sample of each

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")  # of the samples' odd arguments


def _is_tensor(x, *dtypes):
    return isinstance(x, torch.Tensor) and (not dtypes or x.dtype in dtypes)


def _start_and_step(sample):
    return sample.args[::2] if len(sample.args) > 1 else ()


IN_GAP = {
    "integer_power": lambda s: all(_is_tensor(x, torch.int64) for x in s.args),
    "fractional_range": lambda s: s.dtype is torch.int64 and any(isinstance(x, float) for x in _start_and_step(s)),
    "tensor_bounds": lambda s: any(map(_is_tensor, s.args[1:])),
    "counted_classes": lambda s: s.kwargs["num_classes"] == -1,
    "mask_index": lambda s: _is_tensor(s.args[1], torch.bool),
    "max_norm": lambda s: "max_norm" in s.kwargs,
    "dropout": lambda s: s.kwargs.get("dropout_p"),
}


def gap_of(sample):
    return next((name for name, gap in GAPS.items() if sample.entry in gap.entries and IN_GAP[name](sample)), None)


def covered_samples(entry, dtype):
    return [sample for sample in samples_of(entry, dtype) if not gap_of(sample)]


def chosen_samples(entry):
    if EVERYTHING:
        return [sample for dtype in dtypes_of(entry) for sample in covered_samples(entry, dtype)]
    chance, dtypes = random.Random(entry), dtypes_of(entry)
    chance.shuffle(dtypes)
    return [chance.choice(next(filter(None, (covered_samples(entry, dtype) for dtype in dtypes))))]


@pytest.mark.parametrize("entry", ENTRIES if EVERYTHING else SLICE)
def test_agrees_with_eager(entry):
    samples, failures = chosen_samples(entry), []
    assert samples
    for sample in samples:
        try:
            program = compile(sample.call, tensors := sample.tensors)
            assert not _falls_back(program), "falls back"
            assert_agrees(sample, [*program(*tensors), *tensors])
        except (AssertionError, CompileError) as error:
            failures.append(f"{sample}\n    {error}")
    assert not failures, f"{len(failures)} of {len(samples)} samples:\n" + "\n".join(failures[:10])


@pytest.mark.parametrize(("name", "entry"), [(name, entry) for name, gap in GAPS.items() for entry in gap.entries])
def test_a_gap_leaves_out_only_what_does_not_compile(name, entry):
    samples = [sample for dtype in dtypes_of(entry) for sample in samples_of(entry, dtype) if gap_of(sample) == name]
    assert samples
    assert [str(sample) for sample in (samples if EVERYTHING else samples[:1]) if _compiles_whole(sample)] == []


def _falls_back(program):
    """`metrics` would make a listing of every kernel too."""
    return any(isinstance(kernel, ExternCall) and not kernel.is_library for kernel in program._compilation.plan.kernels)


def _compiles_whole(sample):
    try:
        return not _falls_back(compile(sample.call, sample.tensors))
    except CompileError:
        return False


def test_enough_entries_are_claimed_and_each_once():
    assert len(set(ENTRIES)) == len(ENTRIES) >= 150


def test_the_manual_lists_what_the_code_has():
    page = ops_page.PAGE.read_text(encoding="utf-8")
    assert page == ops_page.refreshed(page), "run `python -m tests.compiler.ops_page`"
