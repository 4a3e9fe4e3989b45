"""The saliency task's torch dataset and Lightning data module."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from visionkit.media.images import read_image
from visionkit.media.pixels import as_array, resize_image, size_of, to_rgb
from visionkit.runtime.pipeline import Frame
from visionkit.saliency.data.augment import SaliencyAugment
from visionkit.saliency.data.read import read_dataset
from visionkit.saliency.data.samples import SaliencyIndex, SaliencySample
from visionkit.saliency.plots import draw_map
from visionkit.saliency.prediction.pipeline import NO_DEPTH, SaliencyPipeline
from visionkit.training.data import TaskDataModule
from visionkit.training.datasets import Arrays, Draw, TaskDataset, apply_transform

SIZES = (128, 256)  # the least and most that are chosen from the data
HEADROOM = 1.25  # training images are kept this much larger than the input, so that crops stay sharp
LIGHT = SaliencyAugment(crop=0.2, hsv=(0.015, 0.3, 0.2), drop_depth=0.1, drop_colour=0.2)


class SaliencyDataset(TaskDataset[SaliencySample]):
    """A training item is an image (3, H, W), its depth (1, H, W) if there is any, and its mask (1, H, W)."""

    def load(self, sample: SaliencySample) -> Arrays:
        image = read_image(sample.path, sample.header)
        width, height = (min(side, round(HEADROOM * self.pipeline.size)) for side in size_of(image))
        has_depth = self.pipeline.depth and sample.depth_path
        depth = self.pipeline.read_depth(sample.depth_path, sample.header) if has_depth else None
        planes = image, np.zeros((1, 1), np.float32) if depth is None else depth, sample.mask() * np.uint8(255)
        return tuple(resize_image(plane, (width, height)) for plane in planes)

    def example(self, draw: Draw, rng: np.random.Generator) -> tuple[Arrays, Tensor]:
        planes = self.cached(draw.sample)
        for step in self.augmentation:
            if isinstance(step, v2.Transform):
                image, *others = apply_transform(step, rng, planes[0], *map(tv_tensors.Mask, planes[1:]))
                planes = image, *(plane.numpy() for plane in others)
            else:  # one of the user's may change its arguments in place, and those are the cache's
                planes = step(*(planes if isinstance(step, SaliencyAugment) else map(np.copy, planes)), rng)
        image, depth, mask = (resize_image(plane, (self.pipeline.size,) * 2) for plane in planes)
        return (image, depth[..., None]) if self.pipeline.depth else (image,), torch.tensor(
            mask[None] / np.float32(255)
        )

    def frame(self, sample: SaliencySample) -> Frame:
        return Frame(sample.name, sample.path, sample.depth_path or NO_DEPTH)

    def draw(self, inputs: Sequence[Tensor], target: Tensor) -> np.ndarray:
        image, *depth = (to_rgb(as_array(x)) for x in inputs)
        return np.hstack([draw_map(image, target[0].numpy()), *depth])


class SaliencyDataModule(TaskDataModule[SaliencySample]):
    """Images with masks and perhaps depth maps. The defaults are those of `experiments=lfss_lite`.

    `augmentation` is a `SaliencyAugment`, a torchvision v2 transform, a function
    `(image, depth, mask, rng) → (image, depth, mask)` on arrays, or a list of those. The other arguments are those
    of `TaskDataModule`.
    """

    index: SaliencyIndex
    dataset_type = SaliencyDataset
    read_dataset = staticmethod(read_dataset)

    def __init__(
        self,
        root: str | Path | Sequence[str | Path] | SaliencyIndex,
        size: int | None = None,
        batch_size: int = 4,
        augmentation: Any = LIGHT,
        **options: Any,
    ) -> None:
        super().__init__(root, size, batch_size, augmentation, **options)

    def network_arguments(self) -> dict[str, Any]:
        return {"depth": self.index.has_depth}

    def make_pipeline(self, size: int | None) -> SaliencyPipeline:
        if size is None:
            own = np.median([max(sample.header.size_wh) for sample in self.index.split("train") or self.index.samples])
            size = 32 * round(np.clip(own, *SIZES) / 32)
        return SaliencyPipeline(size, **self.index.depth_settings())
