"""Implicit knowledge: learned vectors that are added to, or multiplied into, every position."""

from typing import cast

import torch
from torch import Tensor, nn


class ImplicitAdd(nn.Module):
    """x + v on (B, channels, H, W), with v starting at 0 ± 0.02.

    >>> ImplicitAdd(4)(torch.rand(1, 4, 5, 7)).shape
    torch.Size([1, 4, 5, 7])
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.implicit = nn.Parameter(0.02 * torch.randn(1, channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.implicit


class ImplicitMultiply(nn.Module):
    """x · v on (B, channels, H, W), with v starting at 1 ± 0.02.

    >>> ImplicitMultiply(4)(torch.rand(1, 4, 5, 7)).shape
    torch.Size([1, 4, 5, 7])
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.implicit = nn.Parameter(1 + 0.02 * torch.randn(1, channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.implicit


class ImplicitConv2d(nn.Module):
    """m · conv1×1(x + a), which folds into one convolution. (B, in_channels, H, W) → (B, out_channels, H, W).

    >>> ImplicitConv2d(4, 6)(torch.rand(1, 4, 5, 7)).shape
    torch.Size([1, 6, 5, 7])
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.add = ImplicitAdd(in_channels)
        self.conv = nn.Conv2d(in_channels, out_channels, 1)
        self.multiply = ImplicitMultiply(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.multiply(self.conv(self.add(x)))

    def folded(self) -> nn.Conv2d:
        """The same function as one convolution."""
        conv = nn.Conv2d(self.conv.in_channels, self.conv.out_channels, 1, device="meta")
        conv.weight = nn.Parameter(self.conv.weight * self.multiply.implicit.transpose(0, 1))
        conv.bias = nn.Parameter(cast(Tensor, self(torch.zeros_like(self.add.implicit))).flatten())
        return conv
