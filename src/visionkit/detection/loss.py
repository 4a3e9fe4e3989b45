"""YOLOv7's loss. One function serves the lead head and the auxiliary head."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import complete_box_iou_loss

from visionkit.detection.assign import Assignment, Targets, assign, pick
from visionkit.detection.head import STRIDES, Grid, decode_boxes
from visionkit.detection.network import YOLOv7Output

LEVEL_WEIGHTS = (4.0, 1.0, 0.25, 0.06)


@dataclass(frozen=True)
class DetectionLoss:
    """The box, objectness and class terms, with their gains. The loss per image is their sum.

    The gains are those for 3 levels, 640² pixels and 80 classes, and are scaled from there.
    """

    box: float = 0.05
    objectness: float = 0.7
    classes: float = 0.3
    auxiliary: float = 0.25

    def __call__(self, output: YOLOv7Output, targets: Targets) -> dict[str, Tensor]:
        lead, auxiliary, grid = output
        with torch.autocast(lead.device.type, enabled=False):
            box, objectness, classes = sum(
                (
                    weight * _head_terms(logits, grid, targets, assign(lead, grid, targets, coarse))
                    for logits, coarse, weight in ((lead, False, 1.0), (auxiliary, True, self.auxiliary))
                ),
                start=lead.new_zeros(3),
            ) * (3 / len(grid.shapes))
        rows, columns = grid.shapes[0]
        return {
            "box": box * self.box,
            "objectness": objectness * self.objectness * rows * columns * (STRIDES[0] / 640) ** 2,
            "classes": classes * self.classes * (lead.shape[2] - 5) / 80,
        }


def _head_terms(logits: Tensor, grid: Grid, targets: Targets, assignment: Assignment) -> Tensor:
    """One head's three terms before their gains. Masks stand in for indexing, so that no shape depends on data."""
    places, owners, positive = assignment
    chosen, priors = pick(logits, places), grid.priors()[places]
    centres, sizes = decode_boxes(chosen, priors).split(2, -1)
    reach = sizes.clamp(min=0.01) / 2  # a smaller side can round to zero between the corners, where CIoU is 0/0
    boxes = torch.cat([centres - reach, centres + reach], -1)
    wanted = torch.where(positive[..., None], pick(targets.boxes, owners), boxes.detach())
    box_loss = complete_box_iou_loss(boxes, wanted)

    # Each positive's share of its level's mean.
    at_level = torch.stack([positive & (priors[..., 4] == stride) for stride in STRIDES[: len(grid.shapes)]])
    shares = (at_level / at_level.sum((1, 2), keepdim=True).clamp(min=1)).sum(0)

    quality = (1 - box_loss.detach()).clamp(min=0) * positive
    presence = torch.zeros_like(logits[..., 4]).scatter_reduce(1, places, quality, "amax")
    errors = F.binary_cross_entropy_with_logits(logits[..., 4], presence, reduction="none").split(grid.counts, 1)
    objectness = torch.stack([weight * error.mean() for weight, error in zip(LEVEL_WEIGHTS, errors, strict=False)])

    num_classes = logits.shape[2] - 5
    one_hot = targets.labels.gather(1, owners)[..., None] == torch.arange(num_classes, device=logits.device)
    class_loss = F.binary_cross_entropy_with_logits(chosen[..., 5:], one_hot.float(), reduction="none").mean(2)
    return torch.stack([(shares * box_loss).sum(), objectness.sum(), (shares * class_loss).sum() * (num_classes > 1)])
