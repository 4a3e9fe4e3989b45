"""YOLOv7's heads, and the grid that says where in the image each of their candidates lies."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from visionkit.blocks import ImplicitConv2d
from visionkit.detection.network.layers import NECK, Layers

STRIDES = (8, 16, 32, 64)
ANCHORS_PER_CELL = 3


class Grid(NamedTuple):
    """The candidates of a head, ordered by level, anchor, row and column.

    `anchors` is (levels, 3, 2), width and height in pixels; `shapes` holds each level's rows and columns.
    """

    anchors: Tensor
    shapes: list[tuple[int, int]]

    @property
    def counts(self) -> list[int]:
        """The number of candidates at each level."""
        return [ANCHORS_PER_CELL * rows * columns for rows, columns in self.shapes]

    def priors(self) -> Tensor:
        """(candidates, 5): the column, row, anchor width, anchor height and stride of each candidate."""
        levels = []
        for anchors, shape, stride in zip(self.anchors.float(), self.shapes, STRIDES, strict=False):
            rows, columns = (torch.arange(side, dtype=anchors.dtype, device=anchors.device) for side in shape)
            widths, heights = anchors.T[..., None, None]
            parts = torch.broadcast_tensors(columns, rows[:, None], widths, heights, torch.full_like(widths, stride))
            levels.append(torch.stack(parts, -1).flatten(0, 2))
        return torch.cat(levels)


def decode_boxes(logits: Tensor, priors: Tensor) -> Tensor:
    """Logits (…, 4 or more) and their priors (…, 5) → centre x, centre y, width and height in pixels, (…, 4)."""
    doubled = 2 * logits[..., :4].sigmoid()
    centres = (doubled[..., :2] - 0.5 + priors[..., :2]) * priors[..., 4:]
    return torch.cat([centres, doubled[..., 2:].square() * priors[..., 2:4]], -1)


class Head(nn.Module):
    """A 3×3 and a 1×1 convolution per level. Returns float32 logits (B, candidates, 5 + classes) in `Grid` order."""

    def __init__(self, layers: Layers, in_channels: Sequence[int], num_classes: int, implicit: bool) -> None:
        super().__init__()
        self.columns = 5 + num_classes
        self.convs, self.outputs = nn.ModuleList(), nn.ModuleList()
        for channels, row, stride in zip(in_channels, NECK, STRIDES, strict=False):
            widths = layers.scale(2 * row[2]), ANCHORS_PER_CELL * (5 + num_classes)
            output = ImplicitConv2d(*widths) if implicit else nn.Conv2d(*widths, 1)
            conv = output.conv if isinstance(output, ImplicitConv2d) else output
            bias = cast(Tensor, conv.bias).data.view(ANCHORS_PER_CELL, -1)
            bias[:, 4] += math.log(8 / (640 / stride) ** 2)  # about 8 objects in a 640 px image
            bias[:, 5:] += math.log(0.6 / (num_classes - 0.99)) if num_classes > 1 else -2  # for the extent term alone
            self.convs.append(layers.conv(channels, 2 * row[2], 3))
            self.outputs.append(output)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        maps = [output(conv(x)) for conv, output, x in zip(self.convs, self.outputs, features, strict=True)]
        rows = [x.reshape(x.shape[0], ANCHORS_PER_CELL, self.columns, -1).transpose(2, 3).flatten(1, 2) for x in maps]
        return torch.cat(rows, 1).float()
