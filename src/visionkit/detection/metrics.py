"""Detection and counting measures over a set of images."""

from collections.abc import Mapping, Sequence
from typing import Any

import hotcoco
import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from visionkit.detection.boxes import THRESHOLD, Detections, counted

COCO_BOXES = 100  # per image and class


class DetectionMetrics(Metric):
    """COCO's mAP, mAP50 and mAP75, each named class's AP, and measures of what `predict` counts at `threshold`:
    precision and recall at IoU 0.5, and the count's mean absolute error, bias and exact-hit rate per image.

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

    def __init__(self, names: Sequence[str] = (), threshold: float = THRESHOLD, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.names, self.threshold = list(names), threshold
        self.add_state("found", [], "cat")  # rows of x1, y1, x2, y2, label, score, whether it is counted
        self.add_state("truths", [], "cat")  # rows of x1, y1, x2, y2, label, whether it is a crowd
        self.add_state("images", [], "cat")  # rows of: how many rows above, how many here, and the image's id

    def update(self, predictions: Sequence[Mapping[str, Any]], targets: Sequence[Mapping[str, Any]]) -> None:
        """One mapping per image, as torchmetrics has them: "boxes" (N, 4) as x1, y1, x2, y2 and "labels" (N,).

        Predictions also have "scores". Targets may have "iscrowd", and an "image_id", which orders equal scores.
        """
        for prediction, target in zip(predictions, targets, strict=True):
            boxes, labels, scores = (_array(prediction[key]) for key in ("boxes", "labels", "scores"))
            boxes = boxes.reshape(-1, 4)
            counts = np.zeros(len(scores))
            counts[counted(Detections(boxes, scores, labels), self.threshold)] = 1
            true_labels = _array(target["labels"])
            crowds = _array(target.get("iscrowd", np.zeros(len(true_labels))))
            for state, columns in (
                (self.found, [boxes, labels, scores, counts]),
                (self.truths, [_array(target["boxes"]).reshape(-1, 4), true_labels, crowds]),
                (self.images, [[len(scores)], [len(true_labels)], [int(target.get("image_id", 0))]]),
            ):
                state.append(torch.from_numpy(np.column_stack(columns).astype(np.float64)).to(self.device))

    def compute(self) -> dict[str, Tensor]:
        images, found, truths = self._tables()
        precision, classes = self._precision(images, found, truths)
        means = precision.mean((1, 2)) if classes else np.zeros(10)
        values = {"map50": means[0], "map": means.mean(), "map75": means[5]}

        found, objects = found[found[:, 7] == 1], truths[truths[:, 6] == 0]
        matches = [entry for entry in _evaluate(images, found, truths, [0.5], len(found) + 1).eval_imgs if entry]
        ignored = np.array([flag for entry in matches for flag in entry["dtIgnore"][0]], bool)  # inside a crowd
        hit = np.array([match for entry in matches for match in entry["dtMatches"][0]]) > 0
        true = (hit & ~ignored).sum()
        values |= {"precision": true / max((~ignored).sum(), 1), "recall": true / max(len(objects), 1)}

        errors = np.subtract(*(np.bincount(rows[:, 0].astype(int), minlength=images) for rows in (found, objects)))
        values |= {"count_mae": np.abs(errors).mean(), "count_bias": errors.mean(), "count_exact": (errors == 0).mean()}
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

    def _tables(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of images, and the two tables with each row's image in front."""
        images, found, truths = (dim_zero_cat(state).cpu().numpy() for state in (self.images, self.found, self.truths))
        ids = images[:, 2].argsort(kind="stable").argsort()
        found_in, truths_in = (ids.repeat(images[:, column].astype(int)) for column in (0, 1))
        return (
            len(ids),
            np.column_stack([found_in, found.reshape(-1, 7)]),
            np.column_stack([truths_in, truths.reshape(-1, 6)]),
        )

    @staticmethod
    def _precision(images: int, found: np.ndarray, truths: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """(IoU threshold, recall, class) precisions, and the labels of those classes."""
        objects = truths[truths[:, 6] == 0][:, [0, 5]].astype(int)
        if not len(objects):
            return np.zeros((10, 101, 0)), []
        # COCO's cap would make a perfect score impossible on images that hold more objects than it.
        crowded = np.unique(objects, axis=0, return_counts=True)[1].max()
        evaluator = _evaluate(images, found, truths, None, COCO_BOXES if crowded <= COCO_BOXES else 2 * crowded)
        evaluator.accumulate()
        precision = np.asarray(evaluator.eval["precision"])[..., 0, 0]
        labelled = precision[0, 0] >= 0
        return precision[..., labelled], np.array(evaluator.params.cat_ids)[labelled].tolist()


def _array(x: Any) -> np.ndarray:
    return x.detach().cpu().double().numpy() if isinstance(x, Tensor) else np.asarray(x, np.float64)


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
