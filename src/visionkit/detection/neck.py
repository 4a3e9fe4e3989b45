"""YOLOv7-E6E's backbone and neck."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from visionkit.blocks import EELAN, SPPCSPC, ConvNormAct, Down, SpaceToDepth
from visionkit.errors import require_choice

# (entry, inner, out) of each E-ELAN at width 1.
BACKBONE = ((64, 64, 160), (128, 128, 320), (256, 256, 640), (384, 384, 960), (512, 512, 1280))  # B2 to B6
NECK = ((128, 64, 160), (256, 128, 320), (384, 192, 480), (512, 256, 640))  # strides 8 to 64


@dataclass(frozen=True)
class Layers:
    """Makes the network's layers from the widths in the tables above, with the settings that they all share."""

    width: float
    depth: int
    activation: str
    exit_activation: str | None

    def scale(self, channels: int) -> int:
        return math.ceil(channels * self.width / 8) * 8

    def conv(self, in_channels: int, out: int, kernel_size: int) -> ConvNormAct:
        return ConvNormAct(in_channels, self.scale(out), kernel_size, activation=self.activation)

    def down(self, in_channels: int, out: int) -> Down:
        return Down(in_channels, self.scale(out), self.activation)

    def eelan(self, in_channels: int, widths: tuple[int, int, int], tap: int) -> EELAN:
        entry, inner, out = map(self.scale, widths)
        return EELAN(in_channels, entry, inner, out, self.depth, tap, self.activation, self.exit_activation)

    def stage(self, in_channels: int, widths: tuple[int, int, int]) -> nn.Sequential:
        return nn.Sequential(self.down(in_channels, widths[2]), self.eelan(self.scale(widths[2]), widths, tap=2))


class ELANBackbone(nn.Module):
    """The stem and B2 onwards. Returns `levels` maps from stride 8, whose widths are `channels`."""

    def __init__(self, layers: Layers, levels: int) -> None:
        super().__init__()
        table = BACKBONE[: levels + 1]
        widths = [layers.scale(80), *(layers.scale(row[2]) for row in table)]
        self.stem = nn.Sequential(SpaceToDepth(), layers.conv(12, 80, 3))
        self.stages = nn.ModuleList(layers.stage(widths[i], row) for i, row in enumerate(table))
        self.channels = widths[2:]

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [self.stem(images)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[2:]


class TopDown(nn.Module):
    """One of T5, T4 and T3: a backbone level and the upsampled deeper level, through an E-ELAN."""

    def __init__(self, layers: Layers, level: int, in_channels: int, upsampling: str) -> None:
        super().__init__()
        out = NECK[level][2]
        self.lateral = layers.conv(in_channels, out, 1)
        self.reduce = layers.conv(layers.scale(NECK[level + 1][2]), out, 1)
        self.upsample = nn.Upsample(scale_factor=2, mode=upsampling)
        self.eelan = layers.eelan(2 * layers.scale(out), NECK[level], tap=1)

    def forward(self, x: Tensor, deeper: Tensor) -> tuple[Tensor, Tensor]:
        return self.eelan.with_second(torch.cat([self.lateral(x), self.upsample(self.reduce(deeper))], 1))


class BottomUp(nn.Module):
    """One of U4, U5 and U6: the downsampled shallower level and a top-down level, through an E-ELAN."""

    def __init__(self, layers: Layers, level: int) -> None:
        super().__init__()
        out = NECK[level][2]
        self.down = layers.down(layers.scale(NECK[level - 1][2]), out)
        self.eelan = layers.eelan(2 * layers.scale(out), NECK[level], tap=1)

    def forward(self, x: Tensor, shallower: Tensor) -> Tensor:
        return self.eelan(torch.cat([self.down(shallower), x], 1))


class Neck(nn.Module):
    """SPPCSPC, then down the levels and up again. Returns the lead head's inputs and the auxiliary head's."""

    def __init__(self, layers: Layers, in_channels: Sequence[int], upsampling: str) -> None:
        super().__init__()
        require_choice("upsampling", upsampling, ("nearest", "bilinear", "bicubic"))
        levels = len(in_channels)
        self.channels = [layers.scale(row[2]) for row in NECK[:levels]]
        self.spp = SPPCSPC(in_channels[-1], self.channels[-1], activation=layers.activation)
        self.top_down = nn.ModuleList(TopDown(layers, i, in_channels[i], upsampling) for i in range(levels - 1))
        self.bottom_up = nn.ModuleList(BottomUp(layers, i) for i in range(1, levels))

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        tops = [self.spp(features[-1])]
        auxiliary = tops.copy()
        for i in reversed(range(len(self.top_down))):
            top, second = self.top_down[i](features[i], tops[0])
            tops.insert(0, top)
            auxiliary.insert(0, second)
        lead = tops[:1]
        for step, top in zip(self.bottom_up, tops[1:], strict=True):
            lead.append(step(top, lead[-1]))
        return lead, auxiliary
