"""Detection and counting measures over a set of images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from visionkit.detection.evaluation.matching import CORNERS, IMAGE, LABEL, SCORE, THRESHOLDS, Matching
from visionkit.detection.evaluation.measures import measures
from visionkit.detection.prediction.boxes import THRESHOLD, Detections, counted


class DetectionMetrics(Metric):
    """COCO's mAP, mAP50 and mAP75, each named class's AP, and measures of what `predict` counts at `threshold`:
    precision, recall and F1 at IoU 0.5, and the count's mean absolute error, bias and exact-hit rate per image.
    Where some images are empty and some are not, also the sensitivity and specificity of "at least one".
    `counts=False` leaves out these measures, which take most of the time. `nms=False` counts every box from
    `threshold`, without `predict`'s last NMS: use it for another method's final boxes.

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
        self,
        names: Sequence[str] = (),
        threshold: float = THRESHOLD,
        counts: bool = True,
        nms: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.names, self.threshold, self.counts, self.nms = list(names), threshold, counts, nms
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
        values = measures(self._matching(self.threshold if self.counts else None), self.names, self.counts)
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}

    def curves(self) -> dict[str, Tensor]:
        """The "precision" at IoU 0.5, as a mean over the classes, at 101 values of "recall"."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn):
            precision = self._matching(None).mean_precision()
        return {"recall": torch.linspace(0, 1, 101), "precision": torch.from_numpy(precision)}

    def count_errors(self) -> np.ndarray:
        """The count's mean absolute error at each of `THRESHOLDS`."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn):
            return self._matching(THRESHOLDS[0]).count_errors()

    def best_threshold(self) -> float:
        """The threshold with the least count error."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn):
            return self._matching(THRESHOLDS[0]).best_threshold()

    def _matching(self, least: float | None) -> Matching:
        """`least` is the lowest score from which boxes will be counted, if any will."""
        images, found, truths = (dim_zero_cat(state).cpu().numpy() for state in (self.images, self.found, self.truths))
        found, truths = (
            np.column_stack([np.arange(len(images)).repeat(images[:, column].astype(int)), rows.reshape(-1, 6)])
            for column, rows in enumerate((found, truths))
        )
        countable = np.ones(len(found), bool)
        if self.nms and least is not None:
            countable[:], high = False, np.flatnonzero(found[:, SCORE] >= least)
            for rows in np.split(high, np.flatnonzero(np.diff(found[high, IMAGE])) + 1):
                own = Detections(found[rows, CORNERS], found[rows, SCORE], found[rows, LABEL])
                countable[rows[counted(own, least)]] = True
        return Matching(images[:, 2], np.column_stack([found, countable]), truths, self.threshold)


def _array(x: Any) -> np.ndarray:
    if isinstance(x, Tensor):
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
    return np.asarray(x)


def _column(images: Sequence[Mapping[str, Any]], key: str) -> np.ndarray:
    whole = np.concatenate([_array(own[key]) for own in images], axis=None, dtype=np.float64)
    return whole.reshape(-1, 4) if key == "boxes" else whole
