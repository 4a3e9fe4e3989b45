"""Non-maximum suppression: which of the network's boxes are scored, and which of those are counted."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_convert, box_iou, nms

MIN_SCORE, SCORING_IOU = 0.001, 0.6
THRESHOLD, COUNTING_IOU = 0.25, 0.45
SAME_BOX = 0.9  # the IoU from which boxes of two classes are one object
_MOST_CANDIDATES = 10  # times `max_boxes`: an untrained network proposes everything, and NMS is quadratic


class Detections(NamedTuple):
    """`boxes` (N, 4) as x1, y1, x2, y2, `scores` (N,) and class `labels` (N,)."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def take(self, index: np.ndarray) -> "Detections":
        return Detections(self.boxes[index], self.scores[index], self.labels[index])


def select_candidates(decoded: Tensor, max_boxes: int = 300) -> Detections:
    """One image's rows of `YOLOv7.infer` → each box under each class that scores from `MIN_SCORE`, best first."""
    decoded = decoded[decoded[:, 4] >= MIN_SCORE]
    table = decoded[:, 4:5] * decoded[:, 5:]
    scores, index = table.flatten().topk(min(int((table >= MIN_SCORE).sum()), _MOST_CANDIDATES * max_boxes))
    labels, boxes = index % table.shape[1], box_convert(decoded[index // table.shape[1], :4], "cxcywh", "xyxy")
    return Detections(*(x.cpu().numpy() for x in (boxes, scores, labels)))


def suppress(proposed: Detections, max_boxes: int = 300, voting: float | None = None, least: float = 0) -> Detections:
    """The best proposals after class-wise NMS, down to the score `least`. A higher one only cuts the list short.

    With `voting`, each becomes the mean, by score, of its class's proposals that overlap it by more than that IoU.
    """
    boxes, scores, labels = map(torch.from_numpy, proposed)
    end = np.count_nonzero(proposed.scores >= np.float64(least))
    kept = batched_nms(boxes[:end], scores[:end], labels[:end], SCORING_IOU).sort().values[:max_boxes]
    best = boxes[kept]
    if voting is not None:
        votes = scores * (box_iou(best, boxes) > voting) * (labels[kept, None] == labels)
        best = (votes @ boxes + 1e-9 * best) / (votes.sum(1, keepdim=True) + 1e-9)  # a box without area has no vote
    return Detections(*(x.numpy() for x in (best, scores[kept], labels[kept])))


def counted(found: Detections, threshold: float = THRESHOLD) -> np.ndarray:
    """The positions of the boxes that count, best first: from `threshold`, after a stricter NMS, under one class.

    A box is only ever suppressed by a better one, so a higher threshold gives the start of the same list.
    """
    kept = np.flatnonzero(found.scores >= np.float64(threshold))
    if len(kept) < 2:
        return kept
    boxes, scores, labels = (x.astype(np.float32) for x in found.take(kept))
    if labels.min() < labels.max():  # one box may be a candidate under several classes
        distinct = nms(torch.from_numpy(boxes), torch.from_numpy(scores), SAME_BOX).numpy()
        kept, scores = kept[distinct], scores[distinct]
        boxes = (boxes + labels[:, None] * (np.ptp(boxes) + 1))[distinct]  # classes apart, so that none meets another
    return kept[nms(torch.from_numpy(boxes), torch.from_numpy(scores), COUNTING_IOU).numpy()]
