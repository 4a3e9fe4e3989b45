"""Convolutions with batch norm, and their folding for inference."""

import copy
from collections.abc import Sequence
from typing import Literal, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from visionkit.blocks.activations import Activation, make_activation
from visionkit.blocks.parts import Part

Network = TypeVar("Network", bound=nn.Module)
PaddingMode = Literal["zeros", "reflect", "replicate", "circular"]


class ConvNormAct(Part):
    """activation(batch_norm(conv(x))), padded so that only the stride changes the size.

    (B, in_channels, H, W) → (B, out_channels, ⌈H/stride⌉, ⌈W/stride⌉). The defaults give LFSS's "CBR".
    The other arguments are those of `nn.Conv2d`.

    >>> ConvNormAct(3, 8, stride=2, activation="silu")(torch.rand(1, 3, 15, 20)).shape
    torch.Size([1, 8, 8, 10])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int] = 3,
        stride: int | tuple[int, int] = 1,
        dilation: int | tuple[int, int] = 1,
        activation: Activation = "relu",
        *,
        padding: int | tuple[int, int] | str | None = None,
        groups: int = 1,
        bias: bool = False,
        padding_mode: PaddingMode = "zeros",
    ) -> None:
        super().__init__(locals())
        if padding is None:
            (height, width), (down, across) = _pair(kernel_size), _pair(dilation)
            padding = down * (height // 2), across * (width // 2)
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode
        )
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


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


class AsymmetricConv2d(nn.Module):
    """bn(conv3×3(x)) + bn(conv1×3(x)) + bn(conv3×1(x)), which folds into one 3×3 convolution.

    (B, in_channels, H, W) → (B, out_channels, ⌈H/stride⌉, ⌈W/stride⌉). `kernel_size` may be any odd number.

    >>> AsymmetricConv2d(3, 8)(torch.rand(1, 3, 5, 7)).shape
    torch.Size([1, 8, 5, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        dilation: int = 1,
        *,
        groups: int = 1,
        padding_mode: PaddingMode = "zeros",
    ) -> None:
        super().__init__()
        self.square, self.row, self.column = (
            ConvNormAct(
                in_channels,
                out_channels,
                kernel,
                stride,
                dilation,
                "identity",
                groups=groups,
                padding_mode=padding_mode,
            )
            for kernel in (kernel_size, (1, kernel_size), (kernel_size, 1))
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.square(x) + self.row(x) + self.column(x)

    def folded(self) -> nn.Conv2d:
        """The same function in evaluation mode, as one convolution."""
        square, row, column = (fuse_conv_bn_eval(part.conv, part.bn) for part in (self.square, self.row, self.column))
        margins = (square.kernel_size[0] // 2,) * 2
        square.weight = nn.Parameter(
            square.weight + F.pad(row.weight, (0, 0, *margins)) + F.pad(column.weight, margins)
        )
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

    An inherited `folded` is not used, since it knows nothing of what the subclass changes.

    >>> fold(nn.Sequential(AsymmetricConv2d(3, 8)))[0]
    Conv2d(3, 8, kernel_size=(3, 3), stride=(1, 1), padding=(1, 1))
    """
    for name, child in network.eval().named_children():
        folded = vars(type(child)).get("folded")
        setattr(network, name, folded(child) if callable(folded) else fold(child))
    return network.eval()
