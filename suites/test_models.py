"""Models: whole blocks compile with no fallback, in few dispatches.

With PERFBOARD_PRETRAINED=1, three pretrained models are downloaded and measured too; they need `transformers`.
"""

import os
from collections.abc import Callable
from typing import Any

import pytest
import torch
from perfboard_blocks import (
    Attention,
    Bottleneck,
    ConvNeXtBlock,
    DecoderLayer,
    Embeddings,
    EncoderLayer,
    InvertedResidual,
    conv_norm,
    feed_forward,
)
from perfboard_cases import Case, Input
from torch import nn

pytestmark = pytest.mark.perf(version=1)

TOKENS = Input((1, 32, 64), bounds=(-1, 1))


def image(channels: int, side: int) -> Input:
    return Input((1, channels, side, side), bounds=(-1, 1))


# A module, its input, and its dispatches on a CPU and on a GPU.
BLOCKS: dict[str, tuple[Callable[[], nn.Module], Input, int, int]] = {
    "mobilenet_v3_block": (lambda: InvertedResidual(24, 72, 3), image(24, 10), 3, 4),
    "resnet_stem": (
        lambda: nn.Sequential(conv_norm(3, 32, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        image(3, 32),
        2,
        2,
    ),
    "resnet_bottleneck": (lambda: Bottleneck(64, 32, 2), image(64, 14), 3, 3),
    "classifier_head": (
        lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 100), nn.Softmax(1)),
        image(256, 7),
        1,
        3,
    ),
    "convnext_block": (lambda: ConvNeXtBlock(32), image(32, 10), 3, 3),
    "unet_block": (
        lambda: nn.Sequential(nn.GroupNorm(8, 32), nn.SiLU(), nn.Conv2d(32, 32, 3, 1, 1)),
        image(32, 12),
        2,
        2,
    ),
    "embeddings": (lambda: Embeddings(1000, 64, 128), Input((2, 32), torch.int64, bounds=(0, 999)), 1, 1),
    "feed_forward": (lambda: feed_forward(64), TOKENS, 2, 2),
    "attention": (lambda: Attention(64, 4), TOKENS, 3, 5),
    "encoder_layer": (lambda: EncoderLayer(64, 4), TOKENS, 7, 9),
    "decoder_layer": (lambda: DecoderLayer(64, 4), TOKENS, 8, 10),
    "language_head": (lambda: nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 1001), nn.LogSoftmax(-1)), TOKENS, 3, 3),
}
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.mark.parametrize("case", BLOCKS)
def test_block(perf: Any, case: str, target: str) -> None:
    make, given, on_cpu, on_gpu = BLOCKS[case]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = make().eval()
    Case(module, [given], {"dispatches": on_cpu, "fallback_ops": 0}, {"dispatches": on_gpu}, TOLERANCE).measure(
        perf, target
    )


PRETRAINED = {
    "minilm": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", Input((1, 128), torch.int64, bounds=(0, 30000))),
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2", Input((1, 128), torch.int64, bounds=(0, 50000))),
    "resnet50": ("AutoModelForImageClassification", "microsoft/resnet-50", image(3, 224)),
}

if os.environ.get("PERFBOARD_PRETRAINED") == "1":

    @pytest.mark.parametrize("case", PRETRAINED)
    def test_pretrained(perf: Any, case: str) -> None:
        kind, name, given = PRETRAINED[case]
        model = getattr(pytest.importorskip("transformers"), kind).from_pretrained(name).eval()
        perf.compile(lambda x: model(x)[0], [given.make(0)], rtol=0, atol=1e-3)
        perf.expect(fallback_ops=0)
