"""Learned absolute positions, and the resize that fits one grid to another."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def resize(x: Tensor, size: Sequence[int]) -> Tensor:
    """(B, C, H, W) → (B, C, *size), bilinear."""
    if tuple(x.shape[2:]) == tuple(size):
        return x
    return F.interpolate(x, size=tuple(size), mode="bilinear", align_corners=False)


class PositionTable(nn.Module):
    """Adds a learned `side` × `side` table, resized to fit, to tokens of shape (B, H, W, channels).

    >>> PositionTable(4, side=12)(torch.rand(1, 5, 7, 4)).shape
    torch.Size([1, 5, 7, 4])
    """

    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        self.table = nn.Parameter(nn.init.trunc_normal_(torch.empty(1, channels, side, side), std=0.02))

    def forward(self, x: Tensor) -> Tensor:
        return x + resize(self.table, x.shape[1:3]).permute(0, 2, 3, 1)
