"""Learned absolute positions, and the resize that fits one grid to another."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def is_exporting() -> bool:
    """Whether this call is being recorded as a graph. That serves every size, so it may take no short cut for one."""
    return torch.jit.is_tracing() or (torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling())


def round_up(side: int, multiple: int) -> int:
    """The least multiple from `side`. torch.export can tell that this form divides evenly."""
    return (side + multiple - 1) // multiple * multiple


def resize(x: Tensor, size: Sequence[int]) -> Tensor:
    """(B, C, H, W) → (B, C, *size), bilinear.

    >>> resize(torch.rand(1, 4, 5, 7), (10, 3)).shape
    torch.Size([1, 4, 10, 3])
    """
    if not is_exporting() and tuple(x.shape[2:]) == tuple(size):
        return x
    return F.interpolate(x, size=tuple(size), mode="bilinear", align_corners=False)


class PositionTable(nn.Module):
    """x + resize(table), for tokens (B, H, W, channels) and a learned `side` × `side` table.

    >>> PositionTable(4, side=12)(torch.rand(1, 5, 7, 4)).shape
    torch.Size([1, 5, 7, 4])
    """

    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        self.table = nn.Parameter(nn.init.trunc_normal_(torch.empty(1, channels, side, side), std=0.02))

    def forward(self, x: Tensor) -> Tensor:
        # Not `resize`, whose short cut for equal sizes would be fixed in an export.
        return x + F.interpolate(self.table, x.shape[1:3], mode="bilinear").permute(0, 2, 3, 1)
