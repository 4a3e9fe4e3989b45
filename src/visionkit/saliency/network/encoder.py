"""LFSS's encoder: a backbone and a ConvNeXt on colour, the same on depth, fused at four levels."""

from collections.abc import Sequence
from typing import cast

import torch
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from visionkit.blocks import CSA, Backbone


def convnext(widths: Sequence[int], depths: Sequence[int]) -> Backbone:
    """An untrained ConvNeXt of any size."""
    return Backbone("convnext_tiny", pretrained=False, dims=tuple(widths), depths=tuple(depths))


def resnet(widths: Sequence[int]) -> Backbone:
    """An untrained ResNet with one block a stage.

    It suits depth better than a ConvNeXt. That one's first layer norm acts on multiples of a single number, and so
    keeps only the sign of a smooth patch's depth. Batch norm keeps the size too.
    """
    return Backbone("resnet10t", pretrained=False, channels=tuple(widths), stem_width=16, zero_init_last=False)


class LocalFeatures(nn.Module):
    """The ConvNeXt that runs beside a backbone, with a layer norm on each of its four outputs."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.convnext = convnext(widths, depths)
        self.norms = nn.ModuleList(LayerNorm2d(width) for width in widths)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [norm(x) for norm, x in zip(self.norms, self.convnext(images), strict=True)]


class Stream(nn.Module):
    """One input's networks: the backbone, its local features if any, and the 1×1 convolutions that join the two."""

    def __init__(self, backbone: Backbone, local: LocalFeatures | None, out_channels: Sequence[int]) -> None:
        super().__init__()
        self.backbone, self.local = backbone, local
        extra = local.convnext.channels if local else [0] * len(out_channels)
        self.joins = nn.ModuleList(
            nn.Conv2d(own + more, out, 1) for own, more, out in zip(backbone.channels, extra, out_channels, strict=True)
        )

    def join(self, level: int, x: Tensor, local: list[Tensor] | None) -> Tensor:
        return self.joins[level](torch.cat([x, local[level]], 1) if local else x)


class DepthStream(Stream):
    """dᵢ = conv1×1(concat(stageᵢ(dᵢ₋₁), localᵢ)). Returns CSA(dᵢ) at the colour stream's widths."""

    def __init__(
        self, backbone: Backbone, local: LocalFeatures | None, colour_channels: Sequence[int], gate_kernel: int | None
    ) -> None:
        super().__init__(backbone, local, backbone.channels)
        if backbone.pretrained:  # a random join between two stages would scramble what the second has learned to expect
            for join in self.joins:
                nn.init.dirac_(cast(Tensor, join.weight))
                nn.init.zeros_(cast(Tensor, join.bias))
        self.gates = nn.ModuleList(
            nn.Sequential(
                CSA(own, kernel_size=gate_kernel) if gate_kernel else nn.Identity(),
                nn.Conv2d(own, colour, 1) if own != colour else nn.Identity(),
            )
            for own, colour in zip(backbone.channels, colour_channels, strict=True)
        )

    def forward(self, depth: Tensor) -> list[Tensor]:
        depth = depth.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        local = self.local(depth) if self.local else None
        features = self.backbone(depth, lambda level, d: self.join(level, d, local))
        return [gate(d) for gate, d in zip(self.gates, features, strict=True)]


class ColourStream(Stream):
    """fᵢ = stageᵢ(fᵢ₋₁) + CSA(dᵢ). Returns outᵢ = conv1×1(concat(fᵢ, localᵢ)) at strides 4, 8, 16 and 32."""

    def forward(self, rgb: Tensor, depth_features: list[Tensor] | None) -> list[Tensor]:
        local = self.local(rgb) if self.local else None
        fused = self.backbone(rgb, lambda level, f: f + depth_features[level] if depth_features else f)
        return [self.join(level, f, local) for level, f in enumerate(fused)]
