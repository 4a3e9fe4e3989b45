"""Augmentation of an image with its depth and mask. Each draw is made once and applied to all three."""

from dataclasses import dataclass

import numpy as np

from visionkit.media.colour import jitter_hsv


@dataclass(frozen=True)
class SaliencyAugment:
    """The crop and flip are the paper's. The depth settings make one model serve any depth, or none.

    Args:
        crop: The largest share of the width, and of the height, that is cut away.
        flip: The chance of a mirror image.
        hsv: The largest relative change in hue, saturation and value.
        invert_depth: The chance that near and far swap, as they do between copies of one data set.
        drop_depth: The chance that depth is left out.
    """

    crop: float = 0.125
    flip: float = 0.5
    hsv: tuple[float, float, float] = (0.0, 0.0, 0.0)
    invert_depth: float = 0.5
    drop_depth: float = 0.1

    def __call__(
        self, image: np.ndarray, depth: np.ndarray, mask: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`image` is (H, W, 3) uint8, `depth` (H, W) float32 in 0..1 and `mask` (H, W)."""
        cuts = [int(side * self.crop * rng.random()) for side in mask.shape]
        starts = [int(rng.integers(cut + 1)) for cut in cuts]
        window = tuple(
            slice(start, start + side - cut) for start, side, cut in zip(starts, mask.shape, cuts, strict=True)
        )
        step = -1 if rng.random() < self.flip else 1
        image, depth, mask = (np.ascontiguousarray(x[window][:, ::step]) for x in (image, depth, mask))
        if rng.random() < self.invert_depth:
            depth = 1 - depth
        if rng.random() < self.drop_depth:
            depth = np.zeros_like(depth)
        return jitter_hsv(image, self.hsv, rng), depth, mask
