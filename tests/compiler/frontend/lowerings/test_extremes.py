"""Every claimed function agrees with eager on extreme, constant and alternating values, and raises where eager does.

`make test` takes the functions that were once wrong, `make test-all` a seeded slice too, and `make opinfo` all.
"""

import random

import pytest
import torch

from perfboard.compiler import compile
from tests.compiler.claims import CLAIMED
from tests.compiler.extremes import fault_in, refilled
from tests.compiler.frontend.lowerings.test_opinfo import ENTRIES, EVERYTHING, covered_samples
from tests.compiler.opinfo import Sample, database
from tests.compiler.support import BACK_ENDS

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.uint8]
MAX_ELEMENTS = 20_000
ONLY_MOVING = {*CLAIMED["views and copies"], *CLAIMED["rearrangements"]}  # no value matters much to these
ALWAYS = ["cumprod", "ldexp", "std", "F.layer_norm", "floor_divide", "F.one_hot", "F.binary_cross_entropy"]
OTHERS = sorted(set(random.Random(1).sample(ENTRIES, 20)) - set(ALWAYS))
SLICE = [*ALWAYS, *(pytest.param(entry, marks=pytest.mark.slow) for entry in OTHERS)]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")  # of the samples' odd arguments

# OpInfo's rows are too short to fill a vector. These give the arguments that follow a tensor of shape [2, 4, 300].
_ALONG_A_DIM = "amax argmax cumprod cumsum log_softmax logsumexp mean nansum prod softmax std sum var var_mean std_mean"
LONG_ROWS = {
    **dict.fromkeys(_ALONG_A_DIM.split(), (2,)),
    "linalg.vector_norm": (2, 2),
    "F.normalize": (2, 2),
    "F.layer_norm": ([300],),
    "F.rms_norm": ([300],),
    "F.group_norm": (2,),
    "F.instance_norm": (),
    "ldexp": (torch.ones(300, dtype=torch.int64),),  # OpInfo has only exponents of the operand's own type
    "F.batch_norm": (None, None, None, None, True),
}


def chosen_samples(entry, dtype, count, target):
    samples = [s for s in covered_samples(entry, dtype) if 0 < sum(x.numel() for x in s.tensors) < MAX_ELEMENTS]
    samples = random.Random(entry).sample(samples, min(count, len(samples)))
    if entry in LONG_ROWS and (target == "host" or "cum" not in entry):  # a long scan takes the interpreter minutes
        layouts = torch.ones(2, 4, 300, dtype=dtype), torch.ones(2, 300, 4, dtype=dtype).mT
        samples += [Sample(entry, dtype, -1 - k, (x, *LONG_ROWS[entry]), {}) for k, x in enumerate(layouts[:count])]
    return samples


def faults_of(sample, target, tries):
    program = compile(sample.call, sample.tensors, target)
    call = program if target == "host" else program.interpret
    seeds = range(100 * sample.number, 100 * sample.number + tries)
    return [
        f"{sample}, seed {seed}:\n    {fault}" for seed in seeds if (fault := fault_in(refilled(sample, seed), call))
    ]


@pytest.mark.parametrize("target", BACK_ENDS)
@pytest.mark.parametrize("entry", ENTRIES if EVERYTHING else SLICE)
def test_agrees_with_eager(entry, target):
    dtypes = [dtype for dtype in DTYPES if database()[entry].supports_dtype(dtype, "cpu")]
    if entry in CLAIMED["losses"]:  # the judge cannot nudge integers, to see how much a sum of their losses cancels
        dtypes = [dtype for dtype in dtypes if dtype.is_floating_point]
    count, tries = (3, 40) if target == "host" else (1, 12)  # Triton's interpreter is slow
    if not EVERYTHING or entry in ONLY_MOVING:
        dtypes = [dtype for dtype in dtypes if dtype in (torch.float32, torch.int64)]
        count, tries = 1, tries // 2
    samples = [sample for dtype in dtypes for sample in chosen_samples(entry, dtype, count, target)]
    if not samples:
        pytest.skip("it takes no tensor")
    faults = [fault for sample in samples for fault in faults_of(sample, target, tries)]
    assert not faults, f"{len(faults)} faults:\n" + "\n".join(faults[:6])
