"""YOLOv7's loss. One function serves the lead head and the auxiliary head."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert

from visionkit.detection.network.assign import Assignment, Targets, assign, pick
from visionkit.detection.network.head import ANCHORS_PER_CELL, STRIDES, Grid, decode_boxes
from visionkit.detection.network.yolov7 import YOLOv7Output
from visionkit.errors import VisionkitError

LEVEL_WEIGHTS = (4.0, 1.0, 0.25, 0.06)
POSITIVES_PER_LEVEL = 4  # about what one object gets, so that for one object an image both weightings agree


@dataclass(frozen=True)
class DetectionLoss:
    """The box, objectness and class terms, with their gains. The loss per image is their sum.

    The gains are those for 3 levels, 640² pixels and 80 classes, and are scaled from there. `extent` is our own
    term, and is off in the papers' recipes: see `_extent_term`.

    With `per_level`, as in YOLOv7, the box and class terms are means over each level's positives. A level with few can
    then swamp a small batch, and crowded images drown the boxes in objectness. Without it, every positive weighs the
    same, however many there are.
    """

    box: float = 0.05
    objectness: float = 0.7
    classes: float = 0.3
    auxiliary: float = 0.25
    extent: float = 0.0
    per_level: bool = True

    def __call__(self, output: YOLOv7Output, targets: Targets) -> dict[str, Tensor]:
        if isinstance(output, Tensor) or len(output) != 3:
            raise VisionkitError("DetectionLoss needs a YOLOv7Output. Give this network's own loss as loss._target_=.")
        lead, auxiliary, grid = output
        with torch.autocast("cpu" if lead.is_meta else lead.device.type, enabled=False):
            box, objectness, classes = sum(
                (
                    weight * _head_terms(logits, grid, targets, assign(lead, grid, targets, coarse), self.per_level)
                    for logits, coarse, weight in ((lead, False, 1.0), (auxiliary, True, self.auxiliary))
                ),
                start=lead.new_zeros(3),
            ) * (3 / len(grid.shapes))
            own = {"extent": self.extent * _extent_term(auxiliary, grid, targets)} if self.extent else {}
        rows, columns = grid.shapes[0]
        return {
            "box": box * self.box,
            "objectness": objectness * self.objectness * rows * columns * (STRIDES[0] / 640) ** 2,
            "classes": classes * self.classes * (lead.shape[2] - 5) / 80,
            **own,
        }


def _extent_term(logits: Tensor, grid: Grid, targets: Targets) -> Tensor:
    """The auxiliary head's class outputs learn which cells lie in the ellipse inside a box of that class.

    The other terms teach at a few cells near each centre. This one teaches at all, which a short run needs.
    """
    centres, sizes = box_convert(targets.boxes, "xyxy", "cxcywh")[:, None].split(2, -1)  # (B, 1, M, 2)
    one_hot = targets.labels[..., None] == torch.arange(logits.shape[2] - 5, device=logits.device)
    errors = []
    for own, priors in zip(logits[..., 5:].split(grid.counts, 1), grid.priors().split(grid.counts), strict=True):
        cells = priors[: len(priors) // ANCHORS_PER_CELL, None]
        radius = (((cells[..., :2] + 0.5) * cells[..., 4:] - centres) / sizes.clamp(min=1)).norm(dim=-1)
        depth = (0.5 - radius) * sizes.amin(-1) / cells[..., 4]  # inside the outline, in cells
        wanted = ((depth + 0.5).clamp(0, 1) @ one_hot.float()).clamp(max=1)
        errors.append(F.binary_cross_entropy_with_logits(own, wanted.repeat(1, ANCHORS_PER_CELL, 1)))
    return torch.stack(errors).mean()


def complete_iou(a: Tensor, b: Tensor, eps: float = 1e-7) -> Tensor:
    """CIoU (Zheng et al., 2020) of boxes (…, 4) as corners. torchvision's indexes by a mask, which makes a GPU wait."""
    (a_low, a_high), (b_low, b_high) = a.split(2, -1), b.split(2, -1)
    (a_width, a_height), (b_width, b_height) = (a_high - a_low).unbind(-1), (b_high - b_low).unbind(-1)
    width, height = (a_high.minimum(b_high) - a_low.maximum(b_low)).clamp(min=0).unbind(-1)
    iou = width * height / (a_width * a_height + b_width * b_height - width * height + eps)
    diagonal = (a_high.maximum(b_high) - a_low.minimum(b_low)).square().sum(-1) + eps
    distance = (a_low + a_high - b_low - b_high).square().sum(-1) / 4
    shape = (2 / math.pi * ((a_width / a_height).atan() - (b_width / b_height).atan())).square()
    return iou - distance / diagonal - shape * (shape / (1 - iou + shape + eps)).detach()


def _head_terms(logits: Tensor, grid: Grid, targets: Targets, assignment: Assignment, per_level: bool) -> Tensor:
    """One head's three terms before their gains. Masks stand in for indexing, so that no shape depends on data."""
    candidates, owners, positive = assignment
    chosen, priors = pick(logits, candidates), grid.priors()[candidates]
    centres, sizes = decode_boxes(chosen, priors).split(2, -1)
    reach = sizes.clamp(min=0.01) / 2  # a smaller side can round to zero between the corners, where CIoU is 0/0
    boxes = torch.cat([centres - reach, centres + reach], -1)
    wanted = torch.where(positive[..., None], pick(targets.boxes, owners), boxes.detach())
    box_loss = 1 - complete_iou(boxes, wanted)

    if per_level:
        at_level = torch.stack([positive & (priors[..., 4] == stride) for stride in STRIDES[: len(grid.shapes)]])
        weights = (at_level / at_level.sum((1, 2), keepdim=True).clamp(min=1)).sum(0)
    else:
        weights = positive / (len(logits) * POSITIVES_PER_LEVEL)

    quality = (1 - box_loss.detach()).clamp(min=0) * positive
    presence = torch.zeros_like(logits[..., 4]).scatter_reduce(1, candidates, quality, "amax")
    errors = F.binary_cross_entropy_with_logits(logits[..., 4], presence, reduction="none").split(grid.counts, 1)
    objectness = torch.stack([weight * error.mean() for weight, error in zip(LEVEL_WEIGHTS, errors, strict=False)])

    num_classes = logits.shape[2] - 5
    one_hot = targets.labels.gather(1, owners)[..., None] == torch.arange(num_classes, device=logits.device)
    class_loss = F.binary_cross_entropy_with_logits(chosen[..., 5:], one_hot.float(), reduction="none").mean(2)
    return torch.stack([(weights * box_loss).sum(), objectness.sum(), (weights * class_loss).sum() * (num_classes > 1)])
