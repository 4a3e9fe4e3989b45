"""Non-maximum suppression: which of the network's boxes are scored, and which of those are counted."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np

if TYPE_CHECKING:  # an export predicts without torch
    from torch import Tensor

MIN_SCORE, SCORING_IOU = 0.001, 0.6
THRESHOLD, COUNTING_IOU = 0.25, 0.45
SAME_BOX = 0.9  # the IoU from which boxes of two classes are one object
MOST_CANDIDATES = 10  # times `max_boxes`: an untrained network proposes everything, and NMS is quadratic
_VOTED_AT_ONCE = 64


class Detections(NamedTuple):
    """`boxes` (N, 4) as x1, y1, x2, y2, `scores` (N,) and class `labels` (N,)."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def take(self, index: np.ndarray) -> Detections:
        return Detections(self.boxes[index], self.scores[index], self.labels[index])


class Candidates(NamedTuple):
    """Boxes before NMS, best first. `kept` holds the positions that NMS keeps, if a GPU has found those already."""

    found: Detections
    kept: np.ndarray | None = None


def select_candidates(decoded: np.ndarray | Tensor, max_boxes: int = 300, threshold: float = 1.0) -> Candidates:
    """One image's rows of `YOLOv7.infer` → each box under each class that scores from `MIN_SCORE`.

    `max_boxes` limits only those under `threshold`.
    """
    if not isinstance(decoded, np.ndarray):
        if not decoded.is_cpu:
            return select_on_device(decoded, max_boxes, threshold)
        decoded = decoded.detach().numpy()
    decoded = decoded[decoded[:, 4] >= MIN_SCORE]
    table = decoded[:, 4:5] * decoded[:, 5:]
    scores, index = table.ravel(), np.flatnonzero(table >= MIN_SCORE)
    if len(index) > (most := max(MOST_CANDIDATES * max_boxes, int((table >= threshold).sum()))):
        index = np.sort(index[np.argpartition(-scores[index], most)[:most]])
    index = index[np.argsort(-scores[index], kind="stable")]
    rows, labels = np.divmod(index, table.shape[1])
    centres, reach = decoded[rows, :2], decoded[rows, 2:4] / 2
    return Candidates(Detections(np.hstack([centres - reach, centres + reach]), scores[index], labels))


def select_on_device(decoded: Tensor, max_boxes: int, threshold: float) -> Candidates:
    """`select_candidates` and NMS in torch, where the rows are."""
    from torchvision.ops import batched_nms, box_convert

    table = decoded[:, 4:5] * decoded[:, 5:]
    most = (table >= threshold).sum().clamp(min=MOST_CANDIDATES * max_boxes)
    scores, index = table.flatten().topk(int((table >= MIN_SCORE).sum().minimum(most)))
    labels, boxes = index % table.shape[1], box_convert(decoded[index // table.shape[1], :4], "cxcywh", "xyxy")
    kept = batched_nms(boxes, scores, labels, SCORING_IOU).sort().values
    return Candidates(Detections(*(x.cpu().numpy() for x in (boxes, scores, labels))), kept.cpu().numpy())


def suppress(
    candidates: Candidates, max_boxes: int = 300, voting: float | None = None, least: float = 0, threshold: float = 1.0
) -> Detections:
    """The best candidates after class-wise NMS, down to the score `least`. A higher one only cuts the list short.

    Boxes that score from `threshold` all stay, and weaker ones fill the list up to `max_boxes`.
    With `voting`, each becomes the mean, by score, of its class's candidates that overlap it by more than that IoU.
    """
    found, kept = candidates
    end = np.count_nonzero(found.scores >= np.float64(least))
    if kept is None:
        kept = np.sort(nms(found.boxes[:end], found.scores[:end], SCORING_IOU, found.labels[:end]))
    kept = kept[kept < end]
    best = found.take(kept[: max(max_boxes, np.count_nonzero(found.scores[kept] >= np.float64(threshold)))])
    return best if voting is None else best._replace(boxes=_vote(best, found, voting))


def nms(boxes: np.ndarray, scores: np.ndarray, iou: float, labels: np.ndarray | None = None) -> np.ndarray:
    """The positions of the boxes that no better box of their class overlaps by more than `iou`, best first."""
    if len(boxes) < 2:
        return np.arange(len(boxes))
    order = np.argsort(-scores, kind="stable")
    rectangles = boxes[order].astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    labels = np.zeros(len(boxes), int) if labels is None else labels[order]
    stays: Any = (rectangles[:, 2:] <= 0).any(1)  # without area it overlaps nothing, which OpenCV sees otherwise
    for label in set(labels.tolist()):
        own = np.flatnonzero((labels == label) & ~stays)
        # OpenCV keeps equal scores in their order.
        stays[own[np.array(cv2.dnn.NMSBoxes(rectangles[own].tolist(), [1.0] * len(own), 0, iou), int)]] = True
    return order[stays]


def _vote(best: Detections, voters: Detections, least_iou: float) -> np.ndarray:
    """Only pairs whose left edges lie close enough for that IoU are compared, a few boxes at a time."""
    voters, voted = voters.take(np.argsort(voters.boxes[:, 0])), best.boxes.copy()
    edges = np.ascontiguousarray(voters.boxes.T)
    for start in range(0, len(voted), _VOTED_AT_ONCE):
        boxes, _, labels = best.take(np.arange(start, min(start + _VOTED_AT_ONCE, len(voted))))
        reach = (boxes[:, 2] - boxes[:, 0]) * (1 / max(least_iou, 1e-6) - 1) + 0.01
        first, last = edges[0].searchsorted(boxes[:, 0] - reach), edges[0].searchsorted(boxes[:, 0] + reach)
        counts = (last - first).clip(min=0)
        box = np.repeat(np.arange(len(boxes)), counts)
        voter = np.arange(len(box)) + np.repeat(first - (counts.cumsum() - counts), counts)
        a, b = np.repeat(boxes.T, counts, 1), edges.take(voter, 1)
        common = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0).prod(0)
        union = (a[2:] - a[:2]).prod(0) + (b[2:] - b[:2]).prod(0) - common
        votes = (common > least_iou * union) & (labels[box] == voters.labels[voter])
        box, voter = box[votes], voter[votes]
        total = np.bincount(box, voters.scores[voter], len(boxes))[:, None]
        sums = np.stack([np.bincount(box, voters.scores[voter] * x[voter], len(boxes)) for x in edges], 1)
        voted[start : start + len(boxes)] = (sums + 1e-9 * boxes) / (total + 1e-9)  # a box without area has no vote
    return voted


def counted(found: Detections, threshold: float = THRESHOLD) -> np.ndarray:
    """The positions of the boxes that count, best first: from `threshold`, after a stricter NMS, under one class.

    A box is only ever suppressed by a better one, so a higher threshold gives the start of the same list.
    """
    kept = np.flatnonzero(found.scores >= np.float64(threshold))
    if len(set(found.labels[kept].tolist())) > 1:  # one box may be a candidate under several classes
        kept = kept[nms(found.boxes[kept], found.scores[kept], SAME_BOX)]
    return kept[nms(found.boxes[kept], found.scores[kept], COUNTING_IOU, found.labels[kept])]
