"""YOLOv7-E6E's own backbone."""

from torch import Tensor, nn

from visionkit.blocks import SpaceToDepth
from visionkit.detection.network.layers import BACKBONE, Layers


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
