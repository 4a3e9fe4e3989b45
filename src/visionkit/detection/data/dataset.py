"""The detection task's torch dataset and Lightning data module."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from visionkit.detection.data.augment import DetectionAugment
from visionkit.detection.data.read import read_dataset
from visionkit.detection.data.samples import DetectionIndex, DetectionSample
from visionkit.detection.geometry import GREY, Labelled, sides
from visionkit.detection.network.assign import Targets
from visionkit.detection.plots import draw_boxes
from visionkit.detection.prediction.pipeline import DetectionPipeline
from visionkit.media.images import read_image
from visionkit.media.pixels import as_array, scale_to, size_of, to_rgb
from visionkit.training.data import TaskDataModule
from visionkit.training.datasets import Arrays, Draw, TaskDataset, apply_transform

SIZES = (256, 640)  # the least and most that are chosen from the data
SMALL_BOX = 27  # pixels of input, which 19 in 20 boxes should reach
PLAIN = DetectionAugment(mosaic=0, scale=0, shift=0, flip=0, hsv=(0, 0, 0))
LIGHT = DetectionAugment(
    mosaic=0.8, mixup=0.3, scale=0.5, stretch=0.5, shift=0.1, flip="auto", flip_vertical="auto", hsv=(0.015, 0.4, 0.3)
)


class DetectionDataset(TaskDataset[DetectionSample]):
    """A training item is an image (3, H, W) and its `Targets`: boxes (N, 4) as x1, y1, x2, y2, and labels (N,)."""

    @cached_property
    def input_wh(self) -> tuple[int, int]:
        """The rectangle that holds nine in ten of the images. The others lose a strip that changes with the shift."""
        shapes = [self.pipeline.letterbox(sample.header.size_wh).padded_wh for sample in self.samples]
        width, height = np.quantile(shapes, 0.9, axis=0, method="higher").tolist()
        return width, height

    def load(self, sample: DetectionSample) -> Arrays:
        image = scale_to(read_image(sample.path, sample.header), self.pipeline.size)
        boxes = sample.boxes * np.divide(size_of(image) * 2, sample.header.size_wh * 2, dtype=np.float32)
        crowds = sample.crowds
        if crowds.any():  # a crowd is neither an object nor background, so it is painted out around the objects
            plain, image = image, image.copy()
            for position in np.argsort(~crowds):
                x1, y1, x2, y2 = boxes[position].round().astype(int)
                image[y1:y2, x1:x2] = GREY if crowds[position] else plain[y1:y2, x1:x2]
        return image, boxes[~crowds], sample.labels(self.pipeline.names)[~crowds]

    def _labelled(self, index: int) -> Labelled:
        return Labelled(*self.cached(index))

    @cached_property
    def _steps(self) -> tuple[DetectionAugment, list[Any]]:
        steps = list(self.augmentation)
        first = steps.pop(0) if steps and isinstance(steps[0], DetectionAugment) else PLAIN
        return first.fitted(self._labelled, len(self), len(self.pipeline.names)), steps

    def example(self, draw: Draw, rng: np.random.Generator) -> tuple[Arrays, Targets]:
        first, steps = self._steps
        item = first(self._labelled, draw.sample, len(self), self.input_wh, draw.epoch, rng)
        for step in steps:
            item = _transformed(item, step, rng) if isinstance(step, v2.Transform) else Labelled(*step(*item, rng))
        boxes = torch.tensor(item.boxes, dtype=torch.float32).reshape(-1, 4)
        return (item.image,), Targets(boxes, torch.tensor(item.labels, dtype=torch.int64))

    def collate_targets(self, targets: Sequence[Targets]) -> Targets:
        shape = len(targets), max(1, *(len(own.labels) for own in targets))
        boxes, labels = torch.zeros(*shape, 4), torch.full(shape, -1)
        for row, own in enumerate(targets):
            boxes[row, : len(own.labels)], labels[row, : len(own.labels)] = own
        return Targets(boxes, labels)

    def draw(self, inputs: Sequence[Tensor], target: Targets) -> np.ndarray:
        return draw_boxes(to_rgb(as_array(inputs[0])), target.boxes.numpy(), target.labels.numpy(), self.pipeline.names)


def _transformed(item: Labelled, transform: v2.Transform, rng: np.random.Generator) -> Labelled:
    boxes = tv_tensors.BoundingBoxes(item.boxes, format="XYXY", canvas_size=item.image.shape[:2])
    image, target = apply_transform(transform, rng, item.image, {"boxes": boxes, "labels": torch.tensor(item.labels)})
    boxes, labels = target["boxes"].numpy(), target["labels"].numpy()
    kept = sides(boxes).min(1) >= 2
    return Labelled(image, boxes[kept], labels[kept])


class DetectionDataModule(TaskDataModule[DetectionSample]):
    """Labelled images in any of the formats. The defaults are those of `experiments=sacs_lite`.

    `augmentation` is a `DetectionAugment`, a torchvision v2 transform, a function
    `(image, boxes, labels, rng) → (image, boxes, labels)` on arrays, or a list of those with any `DetectionAugment`
    first. The other arguments are those of `TaskDataModule`.
    """

    index: DetectionIndex
    dataset_type = DetectionDataset
    read_dataset = staticmethod(read_dataset)

    def __init__(
        self,
        root: str | Path | Sequence[str | Path] | DetectionIndex,
        size: int | None = None,
        batch_size: int = 8,
        augmentation: Any = LIGHT,
        **options: Any,
    ) -> None:
        super().__init__(root, size, batch_size, augmentation, **options)

    @property
    def num_classes(self) -> int:
        return len(self.pipeline.names)

    def network_arguments(self) -> dict[str, Any]:
        return {"num_classes": self.num_classes}

    def box_sizes(self) -> np.ndarray:
        """(N, 2) widths and heights of the training boxes, as fractions of their images' longer sides."""
        own = (sides(x.boxes[~x.crowds]) / max(x.header.size_wh) for x in self.index.split("train"))
        return np.concatenate([np.empty((0, 2), np.float32), *own])

    def make_pipeline(self, size: int | None) -> DetectionPipeline:
        samples, fractions, classes = (
            self.index.split("train") or self.index.samples,
            self.box_sizes(),
            self.index.classes,
        )
        if size is None:
            wanted = SMALL_BOX / np.quantile(np.sqrt(fractions.prod(1)), 0.05) if len(fractions) else 0
            size = 32 * round(np.clip(min(wanted, np.median([max(x.header.size_wh) for x in samples])), *SIZES) / 32)
        most = max(300, 2 * max(len(sample.objects) for sample in samples))
        return DetectionPipeline(size, [*classes], [*classes.values()], max_boxes=most)
