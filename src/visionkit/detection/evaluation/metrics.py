"""Detection and counting measures over a set of images."""

from collections.abc import Mapping, Sequence
from typing import Any

import hotcoco
import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from visionkit.detection.prediction.boxes import THRESHOLD, Detections, counted

COCO_BOXES = 100  # per image and class
THRESHOLDS = np.arange(1, 100) / 100


class DetectionMetrics(Metric):
    """COCO's mAP, mAP50 and mAP75, each named class's AP, and measures of what `predict` counts at `threshold`:
    precision and recall at IoU 0.5, and the count's mean absolute error, bias and exact-hit rate per image.
    Where some images are empty and some are not, also the sensitivity and specificity of "at least one".
    `counts=False` leaves out these measures, which take most of the time.

    A class with no labelled box has no AP, and does not enter the means.

    >>> box = torch.tensor([[10.0, 10.0, 50.0, 40.0]])
    >>> metrics = DetectionMetrics(["sac"])
    >>> found = {"boxes": box, "scores": torch.tensor([0.9]), "labels": torch.tensor([0])}
    >>> metrics.update([found], [{"boxes": box, "labels": torch.tensor([0])}])
    >>> {name: round(float(metrics.compute()[name]), 3) for name in ("map50", "ap/sac", "count_mae")}
    {'map50': 1.0, 'ap/sac': 1.0, 'count_mae': 0.0}
    """

    full_state_update = False
    is_differentiable = False
    found: list[Tensor]
    truths: list[Tensor]
    images: list[Tensor]

    def __init__(
        self, names: Sequence[str] = (), threshold: float = THRESHOLD, counts: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.names, self.threshold, self.counts = list(names), threshold, counts
        self.add_state("found", [], "cat")  # rows of x1, y1, x2, y2, label, score
        self.add_state("truths", [], "cat")  # rows of x1, y1, x2, y2, label, whether it is a crowd
        self.add_state("images", [], "cat")  # rows of: how many rows above, how many here, and the image's id

    def update(self, predictions: Sequence[Mapping[str, Any]], targets: Sequence[Mapping[str, Any]]) -> None:
        """One mapping per image, as torchmetrics has them: "boxes" (N, 4) as x1, y1, x2, y2 and "labels" (N,).

        Predictions also have "scores". Targets may have "iscrowd", and an "image_id", which orders equal scores.
        """
        pairs = list(zip(predictions, targets, strict=True))
        if not pairs:
            return
        found = [_column(predictions, key) for key in ("boxes", "labels", "scores")]
        crowds = [own.get("iscrowd", np.zeros(len(own["labels"]))) for own in targets]
        truths = [_column(targets, "boxes"), _column(targets, "labels"), np.concatenate([*map(_array, crowds)])]
        images = [(len(own["scores"]), len(true["labels"]), int(true.get("image_id", 0))) for own, true in pairs]
        for state, table in (
            (self.found, np.column_stack(found)),
            (self.truths, np.column_stack(truths)),
            (self.images, images),
        ):
            state.append(torch.as_tensor(table, dtype=torch.float64, device=self.device))

    def compute(self) -> dict[str, Tensor]:
        images, found, truths = self._tables()
        precision, classes = self._precision(images, found, truths)
        means = precision.mean((1, 2)) if classes else np.zeros(10)
        values = {"map50": means[0], "map": means.mean(), "map75": means[5]}
        if self.counts:
            values |= _count_measures(images, _counted(found, self.threshold), truths)
        for position, label in enumerate(classes):
            name = self.names[label] if label < len(self.names) else str(label)
            values |= {f"ap50/{name}": precision[0, :, position].mean(), f"ap/{name}": precision[..., position].mean()}
        return {name: torch.tensor(float(value), dtype=torch.float64) for name, value in values.items()}

    def curves(self) -> dict[str, Tensor]:
        """The "precision" at IoU 0.5, as a mean over the classes, at 101 values of "recall"."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn):
            precision, classes = self._precision(*self._tables())
        mean = precision[0].mean(1) if classes else np.zeros(101)
        return {"recall": torch.linspace(0, 1, 101), "precision": torch.from_numpy(mean)}

    def count_errors(self) -> np.ndarray:
        """The count's mean absolute error at each of `THRESHOLDS`."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn):
            images, found, truths = self._tables()
        found, true_counts = _counted(found, THRESHOLDS[0]), _per_image(truths[truths[:, 6] == 0], images)
        return np.array([np.abs(_per_image(found[found[:, 6] >= t], images) - true_counts).mean() for t in THRESHOLDS])

    def best_threshold(self) -> float:
        """The threshold with the least count error. Of equals, the middle one, which is the safest on new images."""
        errors = self.count_errors()
        best = THRESHOLDS[errors == errors.min()]
        return float(best[len(best) // 2])

    def _tables(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of images, and the two tables with each row's image in front."""
        images, found, truths = (dim_zero_cat(state).cpu().numpy() for state in (self.images, self.found, self.truths))
        ids = images[:, 2].argsort(kind="stable").argsort()
        found_in, truths_in = (ids.repeat(images[:, column].astype(int)) for column in (0, 1))
        return (
            len(ids),
            np.column_stack([found_in, found.reshape(-1, 6)]),
            np.column_stack([truths_in, truths.reshape(-1, 6)]),
        )

    @staticmethod
    def _precision(images: int, found: np.ndarray, truths: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """(IoU threshold, recall, class) precisions, and the labels of those classes."""
        objects = truths[truths[:, 6] == 0]
        if not len(objects):
            return np.zeros((10, 101, 0)), []
        # COCO's cap would make a perfect score impossible on images that hold more objects than it.
        crowded = np.unique(objects[:, 0] + images * objects[:, 5], return_counts=True)[1].max()
        evaluator = _evaluate(images, found, truths, None, COCO_BOXES if crowded <= COCO_BOXES else 2 * crowded)
        evaluator.accumulate()
        precision = np.asarray(evaluator.eval["precision"])[..., 0, 0]
        labelled = precision[0, 0] >= 0
        return precision[..., labelled], np.array(evaluator.params.cat_ids)[labelled].tolist()


def _per_image(rows: np.ndarray, images: int) -> np.ndarray:
    return np.bincount(rows[:, 0].astype(int), minlength=images)


def _counted(found: np.ndarray, threshold: float) -> np.ndarray:
    found = found[found[:, 6] >= threshold]
    each = np.split(found, np.flatnonzero(np.diff(found[:, 0])) + 1)
    return np.concatenate([own[counted(Detections(own[:, 1:5], own[:, 6], own[:, 5]), threshold)] for own in each])


def _count_measures(images: int, found: np.ndarray, truths: np.ndarray) -> dict[str, Any]:
    objects = truths[truths[:, 6] == 0]
    matches = [entry for entry in _evaluate(images, found, truths, [0.5], len(found) + 1).eval_imgs if entry]
    ignored = np.array([flag for entry in matches for flag in entry["dtIgnore"][0]], bool)  # inside a crowd
    hit = np.array([match for entry in matches for match in entry["dtMatches"][0]]) > 0
    true = (hit & ~ignored).sum()
    values = {"precision": true / max((~ignored).sum(), 1), "recall": true / max(len(objects), 1)}

    counts, true_counts = _per_image(found, images), _per_image(objects, images)
    errors, empty = counts - true_counts, true_counts == 0
    values |= {"count_mae": np.abs(errors).mean(), "count_bias": errors.mean(), "count_exact": (errors == 0).mean()}
    if empty.any() and not empty.all():
        values |= {"sensitivity": (counts[~empty] > 0).mean(), "specificity": (counts[empty] == 0).mean()}
    return values


def _array(x: Any) -> np.ndarray:
    if isinstance(x, Tensor):
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
    return np.asarray(x)


def _column(images: Sequence[Mapping[str, Any]], key: str) -> np.ndarray:
    whole = np.concatenate([_array(own[key]) for own in images], axis=None, dtype=np.float64)
    return whole.reshape(-1, 4) if key == "boxes" else whole


def _evaluate(images: int, found: np.ndarray, truths: np.ndarray, ious: list[float] | None, most: int) -> Any:
    def xywh(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([rows[:, 1:3], rows[:, 3:5] - rows[:, 1:3]])

    labels = hotcoco.COCO.from_arrays(
        [{"id": image, "width": 0, "height": 0} for image in range(images)],
        [{"id": int(label), "name": str(label)} for label in np.union1d(found[:, 5], truths[:, 5])],
        truths[:, 0].astype(np.int64),
        truths[:, 5].astype(np.int64),
        xywh(truths),
        iscrowd=truths[:, 6].astype(bool),
    )
    results = labels.load_res(np.column_stack([found[:, 0], xywh(found), found[:, 6], found[:, 5]]))
    evaluator = hotcoco.COCOeval(labels, results, "bbox")
    evaluator.params.area_rng, evaluator.params.area_rng_lbl = [[0, 1e10]], ["all"]
    evaluator.params.max_dets = [int(most)]
    if ious:
        evaluator.params.iou_thrs = ious
    evaluator.evaluate()
    return evaluator
