"""The Lightning modules of the detection task."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from visionkit.detection.assign import Targets
from visionkit.detection.augment import DetectionAugment
from visionkit.detection.geometry import GREY, Labelled
from visionkit.detection.pipeline import DetectionPipeline
from visionkit.detection.samples import DetectionSample
from visionkit.detection.scoring import DetectionScorer
from visionkit.media.images import read_image
from visionkit.media.pixels import fit, size_of
from visionkit.training.data import Arrays, Draw, Loader, TaskDataModule
from visionkit.training.module import TaskModule

PLAIN = DetectionAugment(mosaic=0, scale=0, shift=0, flip=0, hsv=(0, 0, 0))


class DetectionLoader(Loader[DetectionSample]):
    @cached_property
    def input_wh(self) -> tuple[int, int]:
        """The rectangle that holds nine in ten of the images. The others lose a strip that changes with the shift."""
        shapes = [self.pipeline.letterbox(sample.header.size_wh).padded_wh for sample in self.samples]
        width, height = np.quantile(shapes, 0.9, axis=0, method="higher").tolist()
        return width, height

    def load(self, sample: DetectionSample) -> Arrays:
        image = fit(read_image(sample.path, sample.header), self.pipeline.size)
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
