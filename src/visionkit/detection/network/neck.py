"""YOLOv7-E6E's neck."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from visionkit.blocks import EELAN, SPPCSPC
from visionkit.blocks.upsample import Upsample
from visionkit.detection.network.layers import NECK, Layers
from visionkit.errors import require_choice


class TopDown(nn.Module):
    """One of T5, T4 and T3: a backbone level and the upsampled deeper level, through an E-ELAN."""

    def __init__(self, layers: Layers, level: int, in_channels: int, upsampling: str) -> None:
        super().__init__()
        out = NECK[level][2]
        self.lateral = layers.conv(in_channels, out, 1)
        self.reduce = layers.conv(layers.scale(NECK[level + 1][2]), out, 1)
        self.upsample = Upsample(upsampling)
        self.eelan = layers.eelan(2 * layers.scale(out), NECK[level], tap=1)

    def forward(self, x: Tensor, deeper: Tensor) -> tuple[Tensor, Tensor]:
        """The level for the lead head, and for the auxiliary head. A replaced E-ELAN has one output for both."""
        x = torch.cat([self.lateral(x), self.upsample(self.reduce(deeper))], 1)
        if type(self.eelan).forward is EELAN.forward:
            return self.eelan.with_second(x)
        x = self.eelan(x)
        return x, x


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
