"""E6E's table of widths, and the factory that builds layers from it."""

import math
from dataclasses import dataclass

from torch import nn

from visionkit.blocks import EELAN, ConvNormAct, Down
from visionkit.blocks.activations import Activation

# (entry, inner, out) of each E-ELAN at width 1.
BACKBONE = ((64, 64, 160), (128, 128, 320), (256, 256, 640), (384, 384, 960), (512, 512, 1280))  # B2 to B6
NECK = ((128, 64, 160), (256, 128, 320), (384, 192, 480), (512, 256, 640))  # strides 8 to 64


@dataclass(frozen=True)
class Layers:
    """Makes the network's layers from the widths in the tables above, with the settings that they all share."""

    width: float
    depth: int
    activation: Activation
    exit_activation: Activation | None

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
