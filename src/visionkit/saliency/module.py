"""The Lightning modules of the saliency task."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visionkit.media.images import read_image
from visionkit.media.pixels import resize_image, size_of
from visionkit.runtime.pipeline import Frame
from visionkit.saliency.data.samples import SaliencyIndex, SaliencySample
from visionkit.saliency.evaluation.scoring import SaliencyScorer
from visionkit.saliency.prediction.pipeline import NO_DEPTH, SaliencyPipeline
from visionkit.training.data import Arrays, Draw, Loader, TaskDataModule
from visionkit.training.module import TaskModule

SIZES = (128, 256)
HEADROOM = 1.25  # training images are kept this much larger than the input, so that crops stay sharp


class SaliencyLoader(Loader[SaliencySample]):
    def load(self, sample: SaliencySample) -> Arrays:
        image = read_image(sample.path, sample.header)
        width, height = (min(side, round(HEADROOM * self.pipeline.size)) for side in size_of(image))
        depth = sample.depth(self.pipeline.size) if self.pipeline.depth else None
        planes = image, np.zeros((1, 1), np.float32) if depth is None else depth, sample.mask() * np.uint8(255)
        return tuple(resize_image(plane, (width, height)) for plane in planes)

    def example(self, draw: Draw, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        planes = self.cached(draw.sample)
        if self.augment:
            planes = self.augment(*planes, rng)
        image, depth, mask = (resize_image(plane, (self.pipeline.size,) * 2) for plane in planes)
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

    @staticmethod
    def build(index: SaliencyIndex | None, network: Callable[..., Any], size: int | None) -> tuple[Any, Any]:
        if size is None:
            own = np.median([max(sample.header.size_wh) for sample in index.split("train")]) if index else SIZES[1]
            size = 32 * round(np.clip(own, *SIZES) / 32)
        depth = index.has_depth if index else True
        return network(depth=depth), SaliencyPipeline(size, depth)

    @staticmethod
    def start_from(network: Any, pipeline: Any, weights: dict[str, Any], old: Any) -> list[str]:
        return network.start_from(weights)
