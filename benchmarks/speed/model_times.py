"""Measures a pretrained model: whole calls on every subject, and the memory that they need. Needs `transformers`."""

import ctypes
import gc
import re
from collections.abc import Sequence
from pathlib import Path

import torch

from perfboard.compiler import compile
from speed import timing
from speed.subjects import Subject, checked, eager, set_up_peers, through_torch_compile
from speed.workload_times import DTYPES

MODELS = {
    "minilm": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2"),
    "resnet50": ("AutoModelForImageClassification", "microsoft/resnet-50"),
}
TOLERANCES = {"f32": 1e-3, "bf16": 0.25}  # errors add up over the layers
IN_TORCH = ("perfboard", "eager", "inductor")  # these share the model's weights, so their memory can be compared


class FirstOutput(torch.nn.Module):
    """Wraps a model as a function from positional tensors to its first output."""

    def __init__(self, model: torch.nn.Module, names: Sequence[str], **fixed: object) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)[0]


def load(name: str, dtype: str = "f32", odd: bool = False) -> tuple[FirstOutput, list[torch.Tensor]]:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    (kind, source), element = MODELS[name], DTYPES[dtype][0]
    model = getattr(transformers, kind).from_pretrained(source, dtype=element).eval()
    torch.manual_seed(0)
    if kind.endswith("Classification"):
        return FirstOutput(model, ["pixel_values"]), [torch.randn(1, 3, *[211 if odd else 224] * 2).to(element)]
    ids = torch.randint(model.config.vocab_size, (1, 113 if odd else 128))
    return FirstOutput(model, ["input_ids", "attention_mask"], use_cache=False), [ids, torch.ones_like(ids)]


@torch.no_grad()
def measure(name: str, dtype: str, odd: bool, peers: Sequence[str], turns: int) -> dict:
    model, inputs = load(name, dtype, odd)
    expected = [model(*inputs)]
    torch.compiler.reset()
    ours = checked(_in_torch("perfboard", model, inputs), expected, TOLERANCES[dtype])
    calls, failures = set_up_peers(peers, model, inputs, expected, TOLERANCES[dtype])
    return {"name": name, "seconds": timing.take_turns({"perfboard": ours, **calls}, turns), "failures": failures}


@torch.no_grad()
def fill_cache(name: str, dtype: str, odd: bool, peer: str) -> None:
    """Compiles ahead of `measure`, which will report any failure."""
    model, inputs = load(name, dtype, odd)
    set_up_peers([peer], model, inputs, [model(*inputs)], TOLERANCES[dtype])


@torch.no_grad()
def peak_bytes(name: str, dtype: str, odd: bool, subject: str) -> int:
    """Measures how far resident memory rises above that of the loaded model during calls, in a new Linux process.

    What compiling leaves behind counts. The compiler's own libraries do not.
    """
    model, inputs = _resident(name, dtype, odd)
    small = torch.nn.Sequential(torch.nn.Conv2d(4, 4, 3), torch.nn.Linear(6, 6), torch.nn.Softmax(-1))
    _in_torch(subject, small, [torch.ones(1, 4, 8, 8)]).call()
    before = _settled_bytes()
    call = _in_torch(subject, model, inputs).call
    call()
    _settled_bytes()
    for _ in range(3):
        call()
    return _status_bytes("VmHWM") - before


@torch.no_grad()
def call_bytes(name: str, dtype: str, odd: bool) -> int:
    """Measures like `peak_bytes`, but from the end of `compile`, so only perfboard's temporaries and results count."""
    model, inputs = _resident(name, dtype, odd)
    program = compile(model, inputs)
    before = _settled_bytes()
    for _ in range(4):
        program(*inputs)
    return _status_bytes("VmHWM") - before


def _resident(name: str, dtype: str, odd: bool) -> tuple[FirstOutput, list[torch.Tensor]]:
    model, inputs = load(name, dtype, odd)
    for weight in *model.parameters(), *model.buffers():
        weight.data = weight.detach().clone()  # they are mapped from a file, and might be paged in and out
    return model, inputs


def _in_torch(subject: str, model: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> Subject:
    return eager(model, inputs) if subject == "eager" else through_torch_compile(subject, model, inputs)


def _settled_bytes() -> int:
    """Gives free memory back, and starts the peak anew."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _status_bytes("VmRSS")


def _status_bytes(field: str) -> int:
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10
