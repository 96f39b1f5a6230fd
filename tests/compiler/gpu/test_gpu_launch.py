"""The launch path, CUDA graphs and autotuning, through Triton's own launcher and a fake driver."""

import shutil
import subprocess
import sys

import pytest
import torch

from perfboard.compiler import UnsupportedError, compile
from perfboard.compiler.gpu.launch import LaunchSizes
from tests.compiler.support import meta, needs_triton
from tests.paths import ROOT

pytestmark = needs_triton


@pytest.mark.skipif(not shutil.which("cc"), reason="Triton's launcher needs a C compiler")
@pytest.mark.skipif(torch.cuda.is_available(), reason="`make gpu` runs these on the real driver")
@pytest.mark.slow
def test_against_a_fake_driver():
    files = [f"tests/compiler/on_gpu/{name}.py" for name in ("launches", "faked")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.compiler.on_gpu.fake_cuda", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_more_programs_than_a_grid_holds_are_refused():
    (dispatch,) = compile(torch.neg, [meta(1 << 43)], "sm_90")._compilation.dispatches
    with pytest.raises(UnsupportedError, match="starts at most 2147483647"):
        LaunchSizes.of(dispatch.code.source, {})
