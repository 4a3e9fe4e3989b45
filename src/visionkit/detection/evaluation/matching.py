"""Predicted boxes against true ones over a set of images, matched by COCO's rules."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import hotcoco
import numpy as np

COCO_BOXES = 100  # per image and class
THRESHOLDS = np.arange(1, 100) / 100
FALSE, IGNORED = -1, -2  # a box that matches no object; one that lies in a crowd, or beyond COCO_BOXES

# The columns of both tables. Only predictions have the last two, and only true boxes a crowd flag.
IMAGE, CORNERS, LABEL, SCORE, COUNTABLE = 0, slice(1, 5), 5, 6, 7
CROWD = 6


class Matching:
    """`found` (M, 8) and `truths` (K, 7) have a row per box. `ids` (N,) order the images, where scores are equal.

    A prediction is counted if it is countable and its score reaches `threshold`.
    """

    def __init__(self, ids: np.ndarray, found: np.ndarray, truths: np.ndarray, threshold: float) -> None:
        self.images, self.ranks = len(ids), ids.argsort(kind="stable").argsort()
        self.found, self.truths, self.objects = found, truths, truths[truths[:, CROWD] == 0]
        self.is_counted = (found[:, COUNTABLE] > 0) & (found[:, SCORE] >= threshold)
        self.counted = found[self.is_counted]

    def per_image(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(rows[:, IMAGE].astype(int), minlength=self.images)

    @cached_property
    def _coco(self) -> Any:
        # COCO's cap would make a perfect score impossible on images that hold more objects than it.
        keys = self.objects[:, IMAGE] + self.images * self.objects[:, LABEL]
        crowded = np.unique(keys, return_counts=True)[1].max(initial=0)
        return self._evaluate(self.found, self.truths, None, COCO_BOXES if crowded <= COCO_BOXES else 2 * crowded)

    @cached_property
    def precisions(self) -> tuple[np.ndarray, list[int]]:
        """(IoU threshold, recall, class) precisions, and the labels of those classes."""
        if not len(self.objects):
            return np.zeros((10, 101, 0)), []
        self._coco.accumulate()
        precision = np.asarray(self._coco.eval["precision"])[..., 0, 0]
        labelled = precision[0, 0] >= 0
        return precision[..., labelled], np.array(self._coco.params.cat_ids)[labelled].tolist()

    def mean_precision(self) -> np.ndarray:
        """The precision at IoU 0.5, as a mean over the classes, at 101 values of recall."""
        precision, classes = self.precisions
        return precision[0].mean(1) if classes else np.zeros(101)

    def candidate_matches(self) -> np.ndarray:
        """(M, 10): each prediction's row in `truths`, or else FALSE or IGNORED, at COCO's ten IoU thresholds."""
        return _matches(self._coco, len(self.found))

    @cached_property
    def matches(self) -> np.ndarray:
        """The same for each counted box, at IoU 0.5."""
        return self._match_all(self.counted, self.truths)

    def outcomes(self, label: int | None = None) -> dict[str, np.ndarray]:
        """Each image's true and predicted count, and its TP, FP and FN, of one class or of all."""
        own = np.ones(len(self.counted), bool) if label is None else self.counted[:, LABEL] == label
        true = self.per_image(self.objects if label is None else self.objects[self.objects[:, LABEL] == label])
        hits = self.per_image(self.counted[own & (self.matches >= 0)])
        return {
            "true_count": true,
            "predicted_count": self.per_image(self.counted[own]),
            "tp": hits,
            "fp": self.per_image(self.counted[own & (self.matches == FALSE)]),
            "fn": true - hits,
        }

    def confusion(self, classes: int) -> np.ndarray:
        """Boxes by true class (rows) and predicted class (columns). The last row and column are the background.

        The diagonal holds the true positives. The other boxes are then matched again, whatever their classes.
        """
        unmatched = self.truths[:, CROWD] == 0
        unmatched[self.matches[self.matches >= 0]] = False
        false, missed = self.counted[self.matches == FALSE], self.truths[unmatched]
        blind = [rows.copy() for rows in (false, missed)]
        blind[0][:, LABEL] = blind[1][:, LABEL] = 0
        again = self._match_all(*blind)
        hits, lost = self.counted[self.matches >= 0, LABEL], np.delete(missed[:, LABEL], again[again >= 0])
        true = np.concatenate([hits, np.append(missed[:, LABEL], classes)[again], lost])
        predicted = np.concatenate([hits, false[:, LABEL], np.full(len(lost), classes)])
        matrix = np.zeros((classes + 1, classes + 1), int)
        np.add.at(matrix, (true.astype(int), predicted.astype(int)), 1)
        return matrix

    def count_errors(self) -> np.ndarray:
        """The count's mean absolute error at each of `THRESHOLDS`."""
        found, true = self.found[self.found[:, COUNTABLE] > 0], self.per_image(self.objects)
        return np.array([np.abs(self.per_image(found[found[:, SCORE] >= t]) - true).mean() for t in THRESHOLDS])

    def best_threshold(self) -> float:
        """The threshold with the least count error. Of equals, the middle one, which is the safest on new images."""
        errors = self.count_errors()
        best = THRESHOLDS[errors == errors.min()]
        return float(best[len(best) // 2])

    def _match_all(self, found: np.ndarray, truths: np.ndarray) -> np.ndarray:
        return _matches(self._evaluate(found, truths, [0.5], len(found) + 1), len(found))[:, 0]

    def _evaluate(self, found: np.ndarray, truths: np.ndarray, ious: Sequence[float] | None, most: int) -> Any:
        def xywh(rows: np.ndarray) -> np.ndarray:
            corners = rows[:, CORNERS]
            return np.column_stack([corners[:, :2], corners[:, 2:] - corners[:, :2]])

        labels = hotcoco.COCO.from_arrays(
            [{"id": image, "width": 0, "height": 0} for image in range(self.images)],
            [{"id": int(label), "name": str(label)} for label in np.union1d(found[:, LABEL], truths[:, LABEL])],
            self.ranks[truths[:, IMAGE].astype(int)].astype(np.int64),
            truths[:, LABEL].astype(np.int64),
            xywh(truths),
            iscrowd=truths[:, CROWD].astype(bool),
        )
        images = self.ranks[found[:, IMAGE].astype(int)]
        results = labels.load_res(np.column_stack([images, xywh(found), found[:, SCORE], found[:, LABEL]]))
        evaluator = hotcoco.COCOeval(labels, results, "bbox")
        evaluator.params.area_rng, evaluator.params.area_rng_lbl = [[0, 1e10]], ["all"]
        evaluator.params.max_dets = [int(most)]
        if ious:
            evaluator.params.iou_thrs = list(ious)
        evaluator.evaluate()
        return evaluator


def _matches(evaluator: Any, boxes: int) -> np.ndarray:
    matches = np.full((boxes, len(evaluator.params.iou_thrs)), IGNORED, np.int32)
    for entry in evaluator.eval_imgs:
        if entry and entry["dtIds"]:  # COCO's ids count from 1, and 0 is no match
            own = np.array(entry["dtMatches"]) - 1
            if any(entry["gtIgnore"]):
                own[np.array(entry["dtIgnore"])] = IGNORED
            matches[np.array(entry["dtIds"]) - 1] = own.T
    return matches
