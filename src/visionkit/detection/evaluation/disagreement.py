"""How well one image's boxes fit its labels, and how confidently they contradict them."""

import numpy as np

from visionkit.detection.prediction.boxes import Detections

AGREEMENT = (0.5, 0.9)  # the overlaps at which two boxes do not agree at all, and fully


def quality(truth: Detections, counted: Detections) -> float:
    """The mean, over true and counted boxes, of the best IoU with the other kind. An empty frame left empty has 1."""
    iou = _overlaps(truth, counted)[0]
    best = np.concatenate([iou.max(0, initial=0), iou.max(1, initial=0)])
    return float(best.mean()) if len(best) else 1.0


def disagreement(truth: Detections, crowds: Detections, found: Detections) -> float:
    """The stronger, from 0 to 1, of two signs of a wrong label: a confident box that no label explains, and a label
    that no candidate supports. A misplaced label gives both.

    A model often outlines a part of an object, or more than it, so a box that lies within the other half agrees.
    """
    iou, within = _overlaps(truth, found)
    agreement = np.interp((iou + within) / 2, AGREEMENT, (0, 1))
    explained = np.maximum(agreement.max(0, initial=0), _overlaps(crowds, found)[1].max(0, initial=0))
    missing = (found.scores * (1 - explained)).max(initial=0)
    # Even a faint candidate speaks for a label. Where the model is sure of nothing, the image may just be hard.
    support = np.sqrt((agreement * found.scores).max(1, initial=0))
    spurious = (1 - support).max(initial=0) * (1 + found.scores.max(initial=0)) / 2
    return float(max(missing, spurious))


def _overlaps(truth: Detections, found: Detections) -> tuple[np.ndarray, np.ndarray]:
    """(true, found) IoUs, and the fractions of the smaller box that lie in the other. Both are 0 between classes."""
    a, b = truth.boxes[:, None].astype(float), found.boxes[None].astype(float)
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(-1)
    shared = np.where(truth.labels[:, None] == found.labels, shared, 0)
    first, second = ((own[..., 2:] - own[..., :2]).prod(-1).clip(min=1e-9) for own in (a, b))
    return shared / (first + second - shared), shared / np.minimum(first, second)
