"""Atrous spatial pyramid pooling."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from visionkit.blocks.activations import Activation
from visionkit.blocks.conv import ConvNormAct, PaddingMode
from visionkit.blocks.parts import Part


class ASPP(Part):
    """Σᵣ activation(bn(conv3×3(x, dilation r))), over the `rates`.

    (B, in_channels, H, W) → (B, out_channels, H, W).

    >>> ASPP(4, 8, rates=(3, 6, 9))(torch.rand(1, 4, 5, 7)).shape
    torch.Size([1, 8, 5, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        rates: Sequence[int] = (3, 6, 9),
        activation: Activation = "relu",
        *,
        kernel_size: int = 3,
        groups: int = 1,
        padding_mode: PaddingMode = "zeros",
    ) -> None:
        super().__init__(locals())
        self.branches = nn.ModuleList(
            ConvNormAct(
                in_channels, out_channels, kernel_size, 1, rate, activation, groups=groups, padding_mode=padding_mode
            )
            for rate in rates
        )

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and torch.is_autocast_enabled("cpu") and torch.is_grad_enabled():
            # In bfloat16, oneDNN's gradient for a dilated kernel reads past its buffers, and gives NaN or a crash.
            with torch.autocast("cpu", enabled=False):
                return self.forward(x.float()).to(x.dtype)
        first, *others = (branch(x) for branch in self.branches)
        return sum(others, first)
