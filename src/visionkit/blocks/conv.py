"""Convolutions with batch norm, and their folding for inference."""

import copy
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from visionkit.blocks.activations import make_activation

Network = TypeVar("Network", bound=nn.Module)


class ConvNormAct(nn.Module):
    """activation(batch_norm(conv(x))), padded so that only the stride changes the size.

    (B, in_channels, H, W) → (B, out_channels, ⌈H/stride⌉, ⌈W/stride⌉). The defaults give LFSS's "CBR".

    >>> ConvNormAct(3, 8, stride=2, activation="silu")(torch.rand(1, 3, 15, 20)).shape
    torch.Size([1, 8, 8, 10])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int] = 3,
        stride: int = 1,
        dilation: int = 1,
        activation: str = "relu",
    ) -> None:
        super().__init__()
        height, width = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        padding = (dilation * (height // 2), dilation * (width // 2))
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False)
        self.bn = nn.BatchNorm2d(out_channels)
        self.act = make_activation(activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))

    def folded(self) -> nn.Sequential:
        """The same function in evaluation mode, as a convolution and the activation."""
        act = copy.copy(self.act)
        if hasattr(act, "inplace"):
            act.inplace = True  # type: ignore[assignment]
        return nn.Sequential(fuse_conv_bn_eval(self.conv, self.bn), act)


class AsymmetricConv2d(nn.Module):
    """bn(conv3×3(x)) + bn(conv1×3(x)) + bn(conv3×1(x)), which folds into one 3×3 convolution.

    (B, in_channels, H, W) → (B, out_channels, H, W).

    >>> AsymmetricConv2d(3, 8)(torch.rand(1, 3, 5, 7)).shape
    torch.Size([1, 8, 5, 7])
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.square = ConvNormAct(in_channels, out_channels, 3, activation="identity")
        self.row = ConvNormAct(in_channels, out_channels, (1, 3), activation="identity")
        self.column = ConvNormAct(in_channels, out_channels, (3, 1), activation="identity")

    def forward(self, x: Tensor) -> Tensor:
        return self.square(x) + self.row(x) + self.column(x)

    def folded(self) -> nn.Conv2d:
        """The same function in evaluation mode, as one convolution."""
        square, row, column = (fuse_conv_bn_eval(part.conv, part.bn) for part in (self.square, self.row, self.column))
        square.weight = nn.Parameter(square.weight + F.pad(row.weight, (0, 0, 1, 1)) + F.pad(column.weight, (1, 1)))
        square.bias = nn.Parameter(torch.stack([cast(Tensor, conv.bias) for conv in (square, row, column)]).sum(0))
        return square


def stack_convs(convs: Sequence[nn.Conv2d]) -> nn.Conv2d:
    """Convolutions with bias that share their input and geometry, as one whose output is their concatenation."""
    stacked = copy.deepcopy(convs[0])
    stacked.out_channels = sum(conv.out_channels for conv in convs)
    stacked.weight = nn.Parameter(torch.cat([conv.weight for conv in convs]))
    stacked.bias = nn.Parameter(torch.cat([cast(Tensor, conv.bias) for conv in convs]))
    return stacked


@torch.no_grad()
def fold(network: Network) -> Network:
    """Replace, in place, each block inside `network` that has a `folded` method. The result is for inference only.

    >>> fold(nn.Sequential(AsymmetricConv2d(3, 8)))[0]
    Conv2d(3, 8, kernel_size=(3, 3), stride=(1, 1), padding=(1, 1))
    """
    for name, child in network.eval().named_children():
        folded: Callable[[], nn.Module] | None = getattr(child, "folded", None)
        setattr(network, name, folded() if folded else fold(child))
    return network.eval()
