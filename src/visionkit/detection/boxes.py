"""Non-maximum suppression: which of the network's boxes are scored, and which of those are counted."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_convert, nms

MIN_SCORE, SCORING_IOU = 0.001, 0.6
THRESHOLD, COUNTING_IOU = 0.25, 0.45
_MOST_CANDIDATES = 10  # times `max_boxes`: an untrained network proposes everything, and NMS is quadratic


class Detections(NamedTuple):
    """`boxes` (N, 4) as x1, y1, x2, y2, `scores` (N,) and class `labels` (N,)."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def take(self, index: np.ndarray) -> "Detections":
        return Detections(self.boxes[index], self.scores[index], self.labels[index])


def suppress(decoded: Tensor, max_boxes: int = 300) -> Detections:
    """One image's rows of `YOLOv7.infer` → its best boxes after class-wise NMS, best first."""
    decoded = decoded[decoded[:, 4] >= MIN_SCORE]
    table = decoded[:, 4:5] * decoded[:, 5:]
    scores, index = table.flatten().topk(min(int((table >= MIN_SCORE).sum()), _MOST_CANDIDATES * max_boxes))
    labels, boxes = index % table.shape[1], box_convert(decoded[index // table.shape[1], :4], "cxcywh", "xyxy")
    kept = batched_nms(boxes, scores, labels, SCORING_IOU)[:max_boxes]
    return Detections(*(x[kept].cpu().numpy() for x in (boxes, scores, labels)))


def counted(found: Detections, threshold: float = THRESHOLD) -> np.ndarray:
    """The positions of the boxes that count, best first: from `threshold`, after a stricter NMS, under one class."""
    kept = np.flatnonzero(found.scores >= threshold)
    if len(kept) < 2:
        return kept
    boxes, scores, labels = (torch.tensor(x, dtype=torch.float32) for x in found.take(kept))
    distinct = nms(boxes, scores, 0.999)
    return kept[distinct[batched_nms(boxes[distinct], scores[distinct], labels[distinct], COUNTING_IOU)].numpy()]
