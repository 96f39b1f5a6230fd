"""Defines the building blocks of common models, with random weights."""

import torch
import torch.nn.functional as F
from torch import nn


def conv_norm(inputs: int, outputs: int, window: int, stride: int = 1, groups: int = 1) -> nn.Module:
    norm = nn.BatchNorm2d(outputs)
    for statistic in norm.running_mean, norm.running_var:
        nn.init.uniform_(statistic, 0.5, 1.5)
    return nn.Sequential(nn.Conv2d(inputs, outputs, window, stride, window // 2, groups=groups, bias=False), norm)


class InvertedResidual(nn.Module):
    """Implements MobileNetV3's block: expand, filter each channel, squeeze and excite, project."""

    def __init__(self, channels: int, expanded: int, window: int) -> None:
        super().__init__()
        self.expand = conv_norm(channels, expanded, 1)
        self.filter = conv_norm(expanded, expanded, window, groups=expanded)
        self.squeeze, self.excite = nn.Conv2d(expanded, expanded // 4, 1), nn.Conv2d(expanded // 4, expanded, 1)
        self.project = conv_norm(expanded, channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = F.hardswish(self.filter(F.hardswish(self.expand(x))))
        gate = F.hardsigmoid(self.excite(self.squeeze(F.adaptive_avg_pool2d(y, 1)).relu()))
        return x + self.project(y * gate)


class Bottleneck(nn.Module):
    """Implements ResNet's block, with a projection on its shortcut."""

    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        layers = conv_norm(channels, width, 1), nn.ReLU(), conv_norm(width, width, 3, stride), nn.ReLU()
        self.path = nn.Sequential(*layers, conv_norm(width, 4 * width, 1))
        self.shortcut = conv_norm(channels, 4 * width, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.path(x) + self.shortcut(x)).relu()


class ConvNeXtBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.filter = nn.Conv2d(channels, channels, 7, padding=3, groups=channels)
        self.mix = nn.Sequential(nn.LayerNorm(channels), feed_forward(channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.mix(self.filter(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def feed_forward(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class Attention(nn.Module):
    """Implements attention from plain ops, so that every back end compiles it and calls no library."""

    def __init__(self, width: int, heads: int, is_causal: bool = False) -> None:
        super().__init__()
        self.heads, self.is_causal = heads, is_causal
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (f(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for f in (self.query, self.key, self.value))
        scores = q @ k.mT / q.shape[-1] ** 0.5
        if self.is_causal:
            places = torch.arange(x.shape[1], device=x.device)
            scores = scores.masked_fill(places > places[:, None], -torch.inf)
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    """Implements BERT's layer, which normalises after each sum."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attend, self.mix = Attention(width, heads), feed_forward(width)
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.first(x + self.attend(x))
        return self.second(x + self.mix(x))


class DecoderLayer(nn.Module):
    """Implements Llama's layer: RMS norms before causal attention and before a gated feed-forward."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attend, self.first, self.second = Attention(width, heads, True), nn.RMSNorm(width), nn.RMSNorm(width)
        self.gate, self.up, self.down = (
            nn.Linear(width, 3 * width),
            nn.Linear(width, 3 * width),
            nn.Linear(3 * width, width),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attend(self.first(x))
        y = self.second(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Embeddings(nn.Module):
    def __init__(self, words: int, places: int, width: int) -> None:
        super().__init__()
        self.words, self.places, self.norm = (
            nn.Embedding(words, width),
            nn.Embedding(places, width),
            nn.LayerNorm(width),
        )

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.norm(self.words(ids) + self.places(torch.arange(ids.shape[1], device=ids.device)))
