"""The detection scores of a set, and the same scores for any resample of its groups."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array

from visionkit.detection.evaluation.matching import FALSE, Matching
from visionkit.reports.intervals import Arrays, Statistic

RECALLS = np.linspace(0, 1, 101)
POINTS = 300  # of the precision-recall curves of all classes together, in a resample


def measures(matching: Matching, names: Sequence[str], counts: bool = True) -> dict[str, float]:
    """The scores over all classes, and then those of each class that has a labelled box."""
    precision, classes = matching.precisions
    means = precision.mean((1, 2)) if classes else np.zeros(10)
    values = {"map50": means[0], "map": means.mean(), "map75": means[5]}
    if counts:
        values |= count_measures(matching.outcomes())
    for position, label in enumerate(classes):
        name = names[label] if label < len(names) else str(label)
        values |= {f"ap50/{name}": precision[0, :, position].mean(), f"ap/{name}": precision[..., position].mean()}
        if counts:
            own = count_measures(matching.outcomes(label))
            values |= {f"{key}/{name}": own[key] for key in ("precision", "recall", "f1", "count_mae", "count_bias")}
    return {name: float(value) for name, value in values.items()}


def count_measures(outcomes: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The scores of `Matching.outcomes`, and of any animals' outcomes among them."""
    return _count_statistic(outcomes, np.zeros(len(outcomes["tp"]), int)).scores()


def statistic(arrays: Arrays, groups: np.ndarray) -> Statistic:
    """The headline scores of what `DetectionScorer.describe` saved."""
    found = _count_statistic(arrays, groups)
    found.functions.append(_AveragePrecision(arrays, groups))
    return found


def _count_statistic(outcomes: Mapping[str, np.ndarray], groups: np.ndarray) -> Statistic:
    found = Statistic(groups)
    tp, fp, fn, true, predicted = (outcomes[key] for key in ("tp", "fp", "fn", "true_count", "predicted_count"))
    found.add_ratio("precision", tp, tp + fp)
    found.add_ratio("recall", tp, tp + fn)
    found.add_ratio("f1", 2 * tp, 2 * tp + fp + fn)
    _add_counts(found, "", np.ones(len(true), bool), true > 0, true, predicted)
    if "animal_first" in outcomes and not outcomes["animal_first"].all():
        _add_counts(
            found, "animal_", *(outcomes[f"animal_{key}"] for key in ("first", "positive", "true", "predicted"))
        )
    return found


def _add_counts(
    found: Statistic, prefix: str, units: np.ndarray, positive: np.ndarray, true: np.ndarray, predicted: np.ndarray
) -> None:
    """`units` marks the rows that count: every frame, or the first frame of each animal."""
    errors = np.where(units, predicted - true, 0)
    found.add_ratio(f"{prefix}count_mae", np.abs(errors), units, (0, np.inf))
    found.add_ratio(f"{prefix}count_bias", errors, units, (-np.inf, np.inf))
    found.add_ratio(f"{prefix}count_exact", units & (errors == 0), units)
    positives, negatives = units & positive, units & ~positive
    if positives.any() and negatives.any():
        found.add_ratio(f"{prefix}sensitivity", positives & (predicted > 0), positives)
        found.add_ratio(f"{prefix}specificity", negatives & (predicted == 0), negatives)


class _AveragePrecision:
    """COCO's mAP for weighted groups. The boxes are matched once, since a match never reaches beyond its image.

    For speed, a resample's curves are read at fewer points than they have, and the scores are then shifted by what
    that changes on the whole set.
    """

    def __init__(self, arrays: Arrays, groups: np.ndarray) -> None:
        self.groups = int(groups.max()) + 1
        in_group, labels = np.repeat(groups, arrays["candidates"]), arrays["candidate_labels"]
        objects_in = np.repeat(groups, arrays["true_count"])
        # Equal scores are ordered as the evaluator orders them.
        order = np.lexsort((np.repeat(arrays["ids"], arrays["candidates"]), -arrays["candidate_scores"]))
        classes = np.unique(arrays["true_labels"])
        self.objects, self.coarse, exact = [], [], []
        for label in classes:
            own = order[labels[order] == label]
            objects = np.bincount(objects_in[arrays["true_labels"] == label], minlength=self.groups)
            matches = arrays["candidate_matches"][own]
            self.objects.append(objects)
            self.coarse.append(self._steps(matches, in_group[own], min(max(POINTS // len(classes), 20), 100)))
            exact.append(self._steps(matches, in_group[own], len(own)))
        whole = np.ones((1, self.groups))
        self.shift = self._means(exact, whole) - self._means(self.coarse, whole)

    def __call__(self, weights: np.ndarray) -> Arrays:
        means = self._means(self.coarse, weights) + self.shift
        return {"map50": means[0], "map": means.mean(0), "map75": means[5]}

    def _steps(self, matches: np.ndarray, groups: np.ndarray, points: int) -> csr_array:
        """Each group's true and false positives from one point of the curve to the next: (2 × IoU × point, group)."""
        points = max(min(points, (matches >= 0).sum(0).max()), 1)
        rows, columns = [], []
        for iou, own in enumerate(matches.T):
            hits = np.flatnonzero(own >= 0)
            ends = (
                hits[np.ceil(np.linspace(0, len(hits), points + 1)[1:] - 1e-9).astype(int) - 1] if len(hits) else hits
            )
            for kind, boxes in enumerate((hits, np.flatnonzero(own[: hits.max(initial=0)] == FALSE))):
                rows.append((kind * 10 + iou) * points + np.searchsorted(ends, boxes))
                columns.append(groups[boxes])
        where = np.concatenate(rows), np.concatenate(columns)
        return csr_array((np.ones(len(where[0])), where), shape=(20 * points, self.groups))

    def _means(self, steps: Sequence[csr_array], weights: np.ndarray) -> np.ndarray:
        """(IoU, resample): the mean over the classes that a resample holds."""
        total, present = np.zeros((10, len(weights))), np.zeros(len(weights))
        for own, per_group in zip(steps, self.objects, strict=True):
            objects = weights @ per_group
            true, false = (own @ weights.T).reshape(2, 10, -1, len(weights)).cumsum(2)
            envelope = np.maximum.accumulate((true / np.maximum(true + false, 1))[:, ::-1], 1)[:, ::-1]
            reached = np.searchsorted(RECALLS, true / np.maximum(objects, 1), "right")
            total += (np.diff(reached, axis=1, prepend=0) * envelope).sum(1) / len(RECALLS)
            present += objects > 0
        with np.errstate(invalid="ignore"):
            return total / present if self.objects else total
