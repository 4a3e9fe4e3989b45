"""The building blocks of YOLOv7-E6E (Wang, Bochkovskiy and Liao, 2022)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visionkit.blocks.activations import ACTIVATIONS, Activation
from visionkit.blocks.conv import ConvNormAct, fold, stack_convs
from visionkit.blocks.parts import Part


class SpaceToDepth(nn.Module):
    """concat(x[0::2, 0::2], x[1::2, 0::2], x[0::2, 1::2], x[1::2, 1::2]), over rows and columns.

    (B, C, H, W) → (B, 4C, ⌊H/2⌋, ⌊W/2⌋).

    >>> SpaceToDepth()(torch.tensor([[[[1, 2], [3, 4]]]])).flatten()
    tensor([1, 3, 2, 4])
    """

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(
            [x[..., row : row - 1 or None : 2, column : column - 1 or None : 2] for column in (0, 1) for row in (0, 1)],
            1,
        )


class Down(Part):
    """concat(conv3×3(conv1×1(x), stride 2), conv1×1(max_pool(x))), each giving half of the channels.

    (B, in_channels, H, W) → (B, out_channels, ⌈H/2⌉, ⌈W/2⌉).

    >>> Down(4, 8)(torch.rand(1, 4, 7, 10)).shape
    torch.Size([1, 8, 4, 5])
    """

    def __init__(self, in_channels: int, out_channels: int, activation: Activation = "silu") -> None:
        super().__init__(locals())
        half = out_channels // 2
        self.cv1 = ConvNormAct(in_channels, in_channels, 1, activation=activation)
        self.cv2 = ConvNormAct(in_channels, half, 3, stride=2, activation=activation)
        self.cv3 = ConvNormAct(in_channels, out_channels - half, 1, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.cv2(self.cv1(x)), self.cv3(F.max_pool2d(x, 2, ceil_mode=True))], 1)


class ELAN(Part):
    """exit(concat(cₙ, …, b, a)): `a` and `b` are 1×1 convolutions of the input, c₁…cₙ a 3×3 chain from `b`.

    Every `tap`-th link of the chain is concatenated: 2 in E6E's backbone, 1 in its neck. `kernel_size` and `groups`
    are the chain's.
    (B, in_channels, H, W) → (B, out_channels, H, W).

    >>> ELAN(4, entry=8, inner=4, out_channels=16)(torch.rand(1, 4, 5, 7)).shape
    torch.Size([1, 16, 5, 7])
    """

    def __init__(
        self,
        in_channels: int,
        entry: int,
        inner: int,
        out_channels: int,
        depth: int = 6,
        tap: int = 2,
        activation: Activation = "silu",
        exit_activation: Activation | None = None,
        *,
        kernel_size: int = 3,
        groups: int = 1,
    ) -> None:
        super().__init__(locals())
        self.tap = tap
        self.a = ConvNormAct(in_channels, entry, 1, activation=activation)
        self.b = ConvNormAct(in_channels, entry, 1, activation=activation)
        self.chain = nn.ModuleList(
            ConvNormAct(inner if link else entry, inner, kernel_size, activation=activation, groups=groups)
            for link in range(depth)
        )
        width = 2 * entry + len(range(0, depth, tap)) * inner
        self.exit = ConvNormAct(
            width, out_channels, 1, activation=activation if exit_activation is None else exit_activation
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.after_entry(self.a(x), self.b(x))

    def after_entry(self, a: Tensor, b: Tensor) -> Tensor:
        links = [b]
        for conv in self.chain:
            links.append(conv(links[-1]))
        return self.exit(torch.cat([*links[: 0 : -self.tap], b, a], 1))


class EELAN(Part):
    """elan₁(x) + elan₂(x), with `ELAN`'s arguments. (B, in_channels, H, W) → (B, out_channels, H, W).

    >>> EELAN(4, entry=8, inner=4, out_channels=16, exit_activation="mish")(torch.rand(1, 4, 5, 7)).shape
    torch.Size([1, 16, 5, 7])
    """

    def __init__(
        self,
        in_channels: int,
        entry: int,
        inner: int,
        out_channels: int,
        depth: int = 6,
        tap: int = 2,
        activation: Activation = "silu",
        exit_activation: Activation | None = None,
        *,
        kernel_size: int = 3,
        groups: int = 1,
    ) -> None:
        super().__init__(locals())
        self.first, self.second = ELAN(**self.arguments), ELAN(**self.arguments)

    def forward(self, x: Tensor) -> Tensor:
        return self.with_second(x)[0]

    def with_second(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The sum, and the second branch alone, which feeds YOLOv7's auxiliary head."""
        second = self.second(x)
        return self.first(x) + second, second

    def folded(self) -> "EELAN":
        """The same function in evaluation mode, with the four 1×1 convolutions of the input as one."""
        branches = self.first, self.second
        if any(type(branch) is not ELAN for branch in branches):
            return fold(self)
        entries = [entry for branch in branches for entry in (branch.a, branch.b)]
        if any(type(entry) is not ConvNormAct for entry in entries):
            return fold(self)
        # One activation can serve all four only if it treats each value alone, and has no parameters.
        elementwise = {type(make()) for make in ACTIVATIONS.values()}
        alike = len({repr(entry) for entry in entries}) == 1 and entries[0].conv.groups == 1
        return _FoldedEELAN(self) if alike and type(entries[0].act) in elementwise else fold(self)


class _FoldedEELAN(EELAN):
    def __init__(self, source: EELAN) -> None:
        nn.Module.__init__(self)
        self.first, self.second = fold(source.first), fold(source.second)
        entries: list[Any] = [self.first.a, self.first.b, self.second.a, self.second.b]
        del self.first.a, self.first.b, self.second.a, self.second.b
        self.entries = nn.Sequential(stack_convs([conv for conv, _ in entries]), entries[0][1])
        self.entry = entries[0][0].out_channels

    def with_second(self, x: Tensor) -> tuple[Tensor, Tensor]:
        entries = self.entries(x).split([self.entry] * 4, 1)
        second = self.second.after_entry(*entries[2:])
        return self.first.after_entry(*entries[:2]) + second, second

    def folded(self) -> EELAN:
        return self


class SPPCSPC(Part):
    """conv(concat(g(y, pool₅(y), pool₉(y), pool₁₃(y)), conv1×1(x))) with y = f(x): pyramid pooling beside a bypass.

    f and g are short chains of convolutions. The max pools have stride 1, and rising odd sizes.
    (B, in_channels, H, W) → (B, out_channels, H, W).

    >>> SPPCSPC(16, 8)(torch.rand(1, 16, 5, 7)).shape
    torch.Size([1, 8, 5, 7])
    """

    def __init__(
        self, in_channels: int, out_channels: int, pools: Sequence[int] = (5, 9, 13), activation: Activation = "silu"
    ) -> None:
        super().__init__(locals())
        self.pools = tuple(pools)
        width = out_channels
        self.cv1 = ConvNormAct(in_channels, width, 1, activation=activation)
        self.cv2 = ConvNormAct(in_channels, width, 1, activation=activation)
        self.cv3 = ConvNormAct(width, width, 3, activation=activation)
        self.cv4 = ConvNormAct(width, width, 1, activation=activation)
        self.cv5 = ConvNormAct((len(pools) + 1) * width, width, 1, activation=activation)
        self.cv6 = ConvNormAct(width, width, 3, activation=activation)
        self.cv7 = ConvNormAct(2 * width, width, 1, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.cv4(self.cv3(self.cv1(x)))]
        for smaller, size in pairwise((1, *self.pools)):  # a pool of the last pool is the same, and cheaper
            pyramid.append(F.max_pool2d(pyramid[-1], size - smaller + 1, 1, (size - smaller) // 2))
        return self.cv7(torch.cat([self.cv6(self.cv5(torch.cat(pyramid, 1))), self.cv2(x)], 1))
