"""Three stages of a small signal model."""

import torch
import torch.nn.functional as F

from perfboard.compiler import pack, unpack

SAMPLES = 1 << 16
HIDDEN = 512
TILE = 16
OPTIONS = {"fuse": True}


def smooth(x: torch.Tensor) -> torch.Tensor:
    return (x[4:-4] + x[8:]) / 2


def tile_weights(w: torch.Tensor) -> torch.Tensor:
    return pack(w, [1, 0], [TILE, 1], [1, 0], padding_value=0.0)


def head(tiles: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    y = unpack(tiles, [784, 96], [0, 1], [16, 16])
    return F.hardswish(y.reshape(28, 28, 96) + bias)
