"""How well one image's boxes fit its labels, and how confidently they contradict them."""

import numpy as np

from visionkit.detection.prediction.boxes import Detections


def overlaps(truth: Detections, found: Detections) -> np.ndarray:
    """(true, found) IoUs, which are 0 between classes."""
    a, b = truth.boxes[:, None].astype(float), found.boxes[None].astype(float)
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    return np.where(truth.labels[:, None] == found.labels, shared / np.maximum(union, 1e-9), 0)


def quality(truth: Detections, counted: Detections) -> float:
    """The mean, over true and counted boxes, of the best IoU with the other kind. An empty frame left empty has 1."""
    iou = overlaps(truth, counted)
    best = np.concatenate([iou.max(0, initial=0), iou.max(1, initial=0)])
    return float(best.mean()) if len(best) else 1.0


def disagreement(truth: Detections, crowds: Detections, found: Detections, countable: np.ndarray) -> float:
    iou = overlaps(truth, found)
    return float(
        max(
            (found.scores * (1 - iou.max(0, initial=0))).max(initial=0),
            (1 - (iou * found.scores).max(1, initial=0)).max(initial=0),
        )
    )
