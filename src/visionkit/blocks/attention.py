"""Gates by channel and by position. Each keeps the shape (B, C, H, W)."""

from torch import Tensor, nn

from visionkit.blocks.activations import Activation, make_activation
from visionkit.blocks.parts import Part


class ChannelAttention(nn.Module):
    """x · sigmoid(mlp(max of x over positions)), on (B, C, H, W).

    >>> import torch
    >>> ChannelAttention(32)(torch.rand(1, 32, 5, 7)).shape
    torch.Size([1, 32, 5, 7])
    """

    def __init__(self, channels: int, reduction: int = 16, activation: Activation = "relu") -> None:
        super().__init__()
        hidden = max(channels // reduction, 8)  # a narrower ReLU layer can start dead
        self.gate = nn.Sequential(
            nn.Linear(channels, hidden, bias=False),
            make_activation(activation),
            nn.Linear(hidden, channels, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.amax((2, 3)))[:, :, None, None]


class SpatialAttention(nn.Module):
    """x · sigmoid(conv(max of x over channels)), on (B, C, H, W).

    >>> import torch
    >>> SpatialAttention(kernel_size=7)(torch.rand(1, 32, 5, 7)).shape
    torch.Size([1, 32, 5, 7])
    """

    def __init__(self, kernel_size: int = 3) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.Conv2d(1, 1, kernel_size, padding=kernel_size // 2, bias=False), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.amax(1, keepdim=True))


class CSA(Part):
    """spatial_attention(channel_attention(x)), on (B, C, H, W).

    >>> import torch
    >>> CSA(32)(torch.rand(1, 32, 5, 7)).shape
    torch.Size([1, 32, 5, 7])
    """

    def __init__(
        self, channels: int, reduction: int = 16, kernel_size: int = 3, activation: Activation = "relu"
    ) -> None:
        super().__init__(locals())
        self.channel = ChannelAttention(channels, reduction, activation)
        self.spatial = SpatialAttention(kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.spatial(self.channel(x))
