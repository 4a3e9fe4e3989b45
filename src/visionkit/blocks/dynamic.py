"""The two things that are called dynamic convolution."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visionkit.blocks.activations import Activation, make_activation
from visionkit.blocks.conv import ConvNormAct


class DynamicConv2d(nn.Module):
    """A convolution whose kernel is a per-sample mixture, Σₖ softmax(router(mean(x)))ₖ · Wₖ (Chen et al., 2020).

    (B, in_channels, H, W) → (B, out_channels, ⌈H/stride⌉, ⌈W/stride⌉). `activation` is the router's.

    >>> DynamicConv2d(3, 8, kernel_size=3, kernels=4)(torch.rand(2, 3, 5, 7)).shape
    torch.Size([2, 8, 5, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        kernels: int = 4,
        *,
        padding: int | None = None,
        dilation: int = 1,
        groups: int = 1,
        activation: Activation = "relu",
    ) -> None:
        super().__init__()
        self.stride, self.dilation, self.groups = stride, dilation, groups
        self.padding = dilation * (kernel_size // 2) if padding is None else padding
        hidden = max(in_channels // 4, 8)
        self.router = nn.Sequential(
            nn.Linear(in_channels, hidden), make_activation(activation), nn.Linear(hidden, kernels)
        )
        bound = (in_channels // groups * kernel_size**2) ** -0.5
        shape = (kernels * out_channels, in_channels // groups, kernel_size, kernel_size)
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(kernels, out_channels))

    def forward(self, x: Tensor) -> Tensor:
        # Convolution is linear in its kernel, so the outputs are mixed instead. That costs `kernels` times the
        # arithmetic, but needs no group count that depends on the batch size, which exports cannot express.
        mixture = self.router(x.mean((2, 3))).softmax(1)
        outputs = F.conv2d(x, self.weight, self.bias.flatten(), self.stride, self.padding, self.dilation, self.groups)
        kernels, out_channels = self.bias.shape
        if self.groups > 1:  # each group's outputs hold all of its kernels
            outputs = outputs.unflatten(1, (self.groups, kernels, -1)).transpose(1, 2).flatten(1, 3)
        return (outputs.reshape(-1, kernels, out_channels, *outputs.shape[2:]) * mixture[:, :, None, None, None]).sum(1)


class AttentionConv2d(nn.Module):
    """LFSS's dynamic convolution: attention between channels, softmax(QKᵀ/√(HW))·V, added to a shortcut.

    (B, in_channels, H, W) → (B, out_channels, H, W).

    >>> AttentionConv2d(3, 8)(torch.rand(2, 3, 5, 7)).shape
    torch.Size([2, 8, 5, 7])
    """

    def __init__(self, in_channels: int, out_channels: int, activation: Activation = "relu") -> None:
        super().__init__()
        hidden = max(out_channels // 2, 1)
        self.query = nn.Sequential(
            nn.Conv2d(in_channels, hidden, 1), make_activation(activation), nn.Conv2d(hidden, out_channels, 1)
        )
        self.key_value = nn.Sequential(
            nn.Conv2d(in_channels, hidden, 1), make_activation(activation), nn.Conv2d(hidden, 2 * out_channels, 1)
        )
        self.project = ConvNormAct(out_channels, out_channels, activation="identity")
        self.scale = nn.Parameter(torch.tensor(0.1))
        self.shortcut = ConvNormAct(in_channels, out_channels, 1, activation="identity")
        self.exit = nn.Conv2d(2 * out_channels, out_channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        query = self.query(x).flatten(2)
        key, value = self.key_value(x).flatten(2).chunk(2, dim=1)
        attention = (query * query.shape[2] ** -0.5 @ key.transpose(1, 2)).softmax(2)
        # Multiplied from the right, the product is channels-last in memory.
        attended = (
            (value.transpose(1, 2) @ attention.transpose(1, 2))
            .view(-1, *x.shape[2:], self.exit.out_channels)
            .permute(0, 3, 1, 2)
        )
        shortcut = self.shortcut(x)
        return self.exit(torch.cat([shortcut + self.scale * self.project(attended), shortcut], 1))
