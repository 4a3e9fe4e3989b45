"""The Lightning modules of the detection task."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from visionkit.detection.data.augment import DetectionAugment
from visionkit.detection.data.samples import DetectionIndex, DetectionSample
from visionkit.detection.evaluation.scoring import DetectionScorer
from visionkit.detection.geometry import GREY, Labelled, sides
from visionkit.detection.network.anchors import COCO_ANCHORS, coverage, fit_anchors
from visionkit.detection.network.assign import Targets
from visionkit.detection.prediction.pipeline import DetectionPipeline
from visionkit.errors import VisionkitError
from visionkit.media.images import read_image
from visionkit.media.pixels import scale_to, size_of
from visionkit.training.data import Arrays, Draw, Loader, TaskDataModule
from visionkit.training.module import TaskModule

SIZES = (256, 640)
SMALL_BOX = 27
PLAIN = DetectionAugment(mosaic=0, scale=0, shift=0, flip=0, hsv=(0, 0, 0))


class DetectionLoader(Loader[DetectionSample]):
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

    def example(self, draw: Draw, rng: np.random.Generator) -> tuple[Arrays, Labelled]:
        def load(index: int) -> Labelled:
            return Labelled(*self.cached(index))

        sample = (self.augment or PLAIN)(load, draw.sample, len(self.samples), self.input_wh, draw.epoch, rng)
        return (sample.image,), sample

    def collate(self, targets: Sequence[Labelled]) -> Targets:
        shape = len(targets), max(1, *(len(sample.labels) for sample in targets))
        boxes, labels = np.zeros((*shape, 4), np.float32), np.full(shape, -1)
        for row, sample in enumerate(targets):
            boxes[row, : len(sample.labels)], labels[row, : len(sample.labels)] = sample.boxes, sample.labels
        return Targets(torch.from_numpy(boxes), torch.from_numpy(labels))


class DetectionDataModule(TaskDataModule[DetectionSample]):
    loader_type = DetectionLoader


class DetectionModule(TaskModule):
    monitor = "map"
    headline = ("map50", "map", "count_mae")
    sums_images = True
    pipeline: DetectionPipeline

    def new_scorer(self) -> DetectionScorer:
        return DetectionScorer(self.pipeline.names, self.pipeline.threshold)

    @staticmethod
    def build(index: DetectionIndex | None, network: partial[Any], size: int | None) -> tuple[Any, Any]:
        """Anchors are fitted to the training boxes if the config says "fit", or if its own reach under 98% of them."""
        anchors, levels = network.keywords.get("anchors"), network.keywords.get("levels", 4)
        if index is None:
            return network(num_classes=1, anchors=None), DetectionPipeline(size or SIZES[0], ["object"], [0])
        train = index.split("train")
        shares = np.concatenate([sides(s.boxes[~s.crowds]) / max(s.header.size_wh) for s in train])
        if not len(shares):
            raise VisionkitError(f"None of the {len(train)} training images has a box, so there is nothing to learn.")
        if size is None:
            wanted = SMALL_BOX / np.quantile(np.sqrt(shares.prod(1)), 0.05)
            size = 32 * round(np.clip(min(wanted, np.median([max(s.header.size_wh) for s in train])), *SIZES) / 32)
        sizes = (shares * size).clip(min=1)
        if anchors == "fit" or coverage(sizes, np.array(anchors or COCO_ANCHORS[:levels])) < 0.98:
            anchors = fit_anchors(sizes, levels).round(1).tolist()
            index.notes.append("The anchors are fitted to the training boxes.")
        most = max(300, 2 * max(len(sample.objects) for sample in train))
        built, classes = network(num_classes=len(index.classes), anchors=anchors), index.classes
        return built, DetectionPipeline(size, [*classes], [*classes.values()], max_boxes=most, stride=built.stride)

    @staticmethod
    def start_from(network: Any, pipeline: Any, weights: dict[str, Any], old: Any) -> list[str]:
        """The heads keep their boxes and objectness, and the outputs of each class that has kept its name."""
        if len(pipeline.names) == 1:  # a lone class's output serves the extent term alone
            kept, new = {5: 5} if len(old.names) == 1 else {}, []
        else:
            known = old.names if len(old.names) > 1 else []
            kept = {5 + label: 5 + known.index(name) for label, name in enumerate(pipeline.names) if name in known}
            new = [name for name in pipeline.names if name not in known]
        rows = {row: row for row in range(5)} | kept
        weights = network.with_classes(weights, rows) | {"anchors": network.anchors}
        return network.start_from(weights) + [f"the class {name}" for name in new]
