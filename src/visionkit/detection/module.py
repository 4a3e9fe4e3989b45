"""The detection task's Lightning module."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from visionkit.detection.data.formats.labels import Box
from visionkit.detection.data.samples import DetectionSample
from visionkit.detection.evaluation.scoring import DetectionScorer
from visionkit.detection.network.anchors import coverage, fit_anchors
from visionkit.detection.network.loss import DetectionLoss
from visionkit.detection.network.yolov7 import YOLOv7
from visionkit.detection.prediction.pipeline import DetectionPipeline
from visionkit.errors import VisionkitError
from visionkit.media.images import Header
from visionkit.training.module import TaskModule
from visionkit.training.muon import Muon

LITE_LOSS = DetectionLoss(box=0.1, objectness=24.0, classes=4.0, extent=0.3, per_level=False)
LITE_OPTIMIZER = partial(Muon, lr=0.006)


class DetectionModule(TaskModule):
    """Trains a detector. It logs `val/map`, `val/map50`, `val/count_mae` and the other metrics, and each validation
    in training chooses the count threshold.

    The defaults are those of `experiments=sacs_lite`. `voting` is the IoU above which overlapping candidates refine
    a box. The other arguments are those of `TaskModule`.
    """

    task, network_type, pipeline_type = "detection", YOLOv7, DetectionPipeline
    monitor, headline = "map", ("map50", "map", "count_mae")
    sums_images = True

    def __init__(
        self,
        network: nn.Module,
        loss: Callable[..., Tensor | Mapping[str, Tensor]] = LITE_LOSS,
        optimizer: Callable[..., Optimizer] = LITE_OPTIMIZER,
        *,
        backbone_lr_factor: float = 0.1,
        frozen: int = 1,
        ema: float = 0.997,
        ema_ramp: float = 200.0,
        voting: float | None = 0.65,
        **options: Any,
    ) -> None:
        options |= {"backbone_lr_factor": backbone_lr_factor, "frozen": frozen, "ema": ema, "ema_ramp": ema_ramp}
        super().__init__(network, loss, optimizer, **options)

    def new_scorer(self) -> DetectionScorer:
        return DetectionScorer(self.pipeline.names, self.pipeline.threshold)

    def pipeline_for(self, data: Any, training: bool) -> DetectionPipeline:
        if (outputs := getattr(self.network, "num_classes", data.num_classes)) != data.num_classes:
            raise VisionkitError(
                f"The network has num_classes={outputs}, but the data has {data.num_classes}: "
                f"{', '.join(data.pipeline.names)}."
            )
        if training:
            self._fit_anchors(data)
        stride = getattr(self.network, "stride", data.pipeline.stride)
        return replace(data.pipeline, stride=stride, voting=self.hparams["voting"])

    def pipeline_for_inputs(self, inputs: Sequence[Tensor]) -> DetectionPipeline:
        ids, stride = list(range(getattr(self.network, "num_classes", 1))), getattr(self.network, "stride", 64)
        size = max(inputs[0].shape[2:])
        return DetectionPipeline(size, [*map(str, ids)], ids, stride=stride, voting=self.hparams["voting"])

    def samples_of(self, targets: Any, size_wh: tuple[int, int]) -> list[DetectionSample]:
        samples = []
        for boxes, labels in zip(*targets, strict=True):
            pairs = zip(boxes.tolist(), labels.tolist(), strict=True)
            objects = [Box(self.pipeline.names[label], tuple(box)) for box, label in pairs if label >= 0]
            samples.append(DetectionSample(Path(), "", header=Header(size_wh), objects=objects))
        return samples

    def pipeline_at(self, size_wh: tuple[int, int]) -> DetectionPipeline:
        return replace(self.pipeline, size=max(size_wh), stride=1)

    def _fit_anchors(self, data: Any) -> None:
        """Anchors are fitted to the training boxes if they are "fit", or if they reach under 98% of them."""
        sizes = (data.box_sizes() * data.pipeline.size).clip(min=1)
        if not len(sizes):
            raise VisionkitError("None of the training images has a box, so there is nothing to learn.")
        if not isinstance(self.network, YOLOv7):
            return
        anchors = np.array(self.network.anchors.tolist())
        if self.network.arguments.get("anchors") == "fit" or coverage(sizes, anchors) < 0.98:
            fitted = fit_anchors(sizes, len(anchors)).round(1).tolist()
            for network in (self.network, self.evaluated):
                network.set_anchors(fitted)  # type: ignore[operator]
            data.index.notes.append("The anchors are fitted to the training boxes.")

    def fit_weights(self, weights: Mapping[str, Tensor], old: Any) -> tuple[Mapping[str, Tensor], list[str]]:
        """The heads keep their boxes and objectness, and the outputs of each class that has kept its name."""
        if not isinstance(self.network, YOLOv7):
            return weights, []
        names, known = self.pipeline.names, old.names if len(old.names) > 1 else []
        if len(names) == 1:  # a lone class's output serves the extent term alone
            kept, new = {} if known else {5: 5}, []
        else:
            kept = {5 + label: 5 + known.index(name) for label, name in enumerate(names) if name in known}
            new = [f"the class {name}" for name in names if name not in known]
        rows = {row: row for row in range(5)} | kept
        return self.network.with_classes(weights, rows) | {"anchors": self.network.anchors}, new
