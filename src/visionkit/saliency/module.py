"""The Lightning modules of the saliency task."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from visionkit.media.images import read_image
from visionkit.media.pixels import resize, size_of
from visionkit.runtime.pipeline import Frame
from visionkit.saliency.dataset import SaliencySample
from visionkit.saliency.pipeline import NO_DEPTH
from visionkit.saliency.scoring import SaliencyScorer
from visionkit.training.data import Arrays, Draw, Loader, TaskDataModule
from visionkit.training.module import TaskModule

HEADROOM = 1.25  # training images are kept this much larger than the input, so that crops stay sharp


class SaliencyLoader(Loader[SaliencySample]):
    def load(self, sample: SaliencySample) -> Arrays:
        image = read_image(sample.path, sample.header)
        width, height = (min(side, round(HEADROOM * self.pipeline.size)) for side in size_of(image))
        depth = sample.depth(self.pipeline.size) if self.pipeline.depth else None
        planes = image, np.zeros((1, 1), np.float32) if depth is None else depth, sample.mask() * np.uint8(255)
        return tuple(resize(plane, (width, height)) for plane in planes)

    def example(self, draw: Draw, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        planes = self.cached(draw.sample)
        if self.augment:
            planes = self.augment(*planes, rng)
        image, depth, mask = (resize(plane, (self.pipeline.size,) * 2) for plane in planes)
        return (image, depth[..., None]) if self.pipeline.depth else (image,), mask

    def collate(self, targets: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(targets))[:, None] / 255

    def frame(self, sample: SaliencySample) -> Frame:
        return Frame(sample.name, sample.path, sample.depth_path or NO_DEPTH)


class SaliencyDataModule(TaskDataModule[SaliencySample]):
    loader_type = SaliencyLoader


class SaliencyModule(TaskModule):
    monitor = "s_measure"
    headline = ("s_measure", "max_f", "mae")

    def new_scorer(self) -> SaliencyScorer:
        return SaliencyScorer()
