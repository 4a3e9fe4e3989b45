"""LFSS's decoder modules, under the paper's names. Maps are (B, width, H, W)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from visionkit.blocks import (
    ASPP,
    AsymmetricConv2d,
    AttentionConv2d,
    CapsuleRouting,
    ConvNormAct,
    DynamicConv2d,
    PrimaryCapsules,
    fold,
    resize,
    smish,
)
from visionkit.blocks.activations import Activation
from visionkit.blocks.conv import stack_convs
from visionkit.blocks.parts import Part
from visionkit.errors import require_choice

DYNAMIC_CONVOLUTIONS: dict[str, Callable[..., nn.Module]] = {"attention": AttentionConv2d, "mixture": DynamicConv2d}


def concat(maps: Sequence[Tensor], like: Tensor) -> Tensor:
    """The maps, resized to `like`, side by side in the channels."""
    return torch.cat([resize(x, like.shape[2:]) for x in maps], 1)


class MFE(Part):
    """A plain, an asymmetric and a dynamic convolution of one level, concatenated and merged.

    (B, in_channels, H, W) → (B, width, H, W).

    >>> MFE(16, width=8)(torch.rand(1, 16, 5, 7)).shape
    torch.Size([1, 8, 5, 7])
    """

    def __init__(
        self, in_channels: int, width: int = 64, dynamic: str = "attention", activation: Activation = "relu"
    ) -> None:
        super().__init__(locals())
        require_choice("dynamic convolution", dynamic, DYNAMIC_CONVOLUTIONS)
        self.plain = nn.Conv2d(in_channels, width, 3, padding=1)
        self.asymmetric = AsymmetricConv2d(in_channels, width)
        self.dynamic = DYNAMIC_CONVOLUTIONS[dynamic](in_channels, width, activation=activation)
        self.merge = ConvNormAct(3 * width, width, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.plain(x), self.asymmetric(x), self.dynamic(x)], 1))

    def folded(self) -> nn.Sequential:
        """The plain and asymmetric branches as one convolution."""
        both = stack_convs([self.plain, self.asymmetric.folded()])
        return nn.Sequential(_Concat([both, fold(self.dynamic)]), *fold(nn.Sequential(self.merge)))


class _Concat(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


class SSE(Part):
    """A level with its two neighbours, through an ASPP. The result has the level's size.

    >>> SSE(8)(*(torch.rand(1, 8, side, side) for side in (8, 4, 16))).shape
    torch.Size([1, 8, 8, 8])
    """

    def __init__(self, width: int = 64, rates: Sequence[int] = (3, 6, 9), activation: Activation = "relu") -> None:
        super().__init__(locals())
        self.layers = nn.Sequential(
            ConvNormAct(3 * width, width, activation=activation),
            ASPP(width, width, rates, activation),
            ConvNormAct(width, width, 1, activation="identity"),
            nn.Conv2d(width, width, 3, padding=1),
        )

    def forward(self, level: Tensor, deeper: Tensor, shallower: Tensor) -> Tensor:
        return self.layers(concat([level, deeper, shallower], level))


class Gate(Part):
    """a + CBR(conv1×1(a ⊙ b)), with b resized to a."""

    def __init__(self, width: int, activation: Activation = "relu") -> None:
        super().__init__(locals())
        self.layers = nn.Sequential(nn.Conv2d(width, width, 1), ConvNormAct(width, width, activation=activation))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a + self.layers(a * resize(b, a.shape[2:]))


class LGE(Part):
    """Capsules over the three deepest levels, whose poses then guide each of them.

    Takes the levels at strides 8, 16 and 32. Returns l1, l2 and l3 at stride 16 and the pose map at stride 32.

    >>> [x.shape[2] for x in LGE(8, capsule_types=2)([torch.rand(1, 8, side, side) for side in (8, 4, 2)])]
    [4, 4, 4, 2]
    """

    def __init__(self, width: int = 64, capsule_types: int = 8, activation: Activation = "relu") -> None:
        super().__init__(locals())
        self.merge = ConvNormAct(3 * width, width, activation=activation)
        self.primary = PrimaryCapsules(width, capsule_types)
        self.routing = CapsuleRouting(capsule_types, capsule_types)
        self.pose_map = nn.Sequential(
            nn.BatchNorm2d(16 * capsule_types), ConvNormAct(16 * capsule_types, width, activation=activation)
        )
        self.guides = nn.ModuleList(ConvNormAct(2 * width, width, activation=activation) for _ in range(3))
        self.gate2, self.gate3 = Gate(width, activation), Gate(width, activation)

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        grid = levels[1].shape[2:]
        inputs = [resize(x, grid) for x in levels[::-1]]
        pose_map = self.pose_map(self.routing(*self.primary(self.merge(torch.cat(inputs, 1)))).poses)
        guidance = resize(pose_map, grid)
        l1, l2, l3 = (guide(torch.cat([x, guidance], 1)) for guide, x in zip(self.guides, inputs, strict=True))
        l2 = self.gate2(l2, l1)
        return l1, l2, self.gate3(l3, l2), pose_map


class DoubleFusion(nn.Module):
    """LGE's edge branch, merged into the pose map. It serves training only."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.first = nn.Conv2d(3 * width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.scale = nn.Parameter(torch.tensor(0.5))
        self.merge = nn.Conv2d(2 * width, width, 1)

    def forward(self, l1: Tensor, l2: Tensor, l3: Tensor, pose_map: Tensor) -> Tensor:
        a = self.first(smish(torch.cat([l1, l2, l3], 1)))
        edges = smish(a + self.second(smish(a)))
        return self.merge(concat([self.scale * edges, pose_map], pose_map))
