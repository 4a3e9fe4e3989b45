"""Augmentation of an image with its depth and mask. Each draw is made once and applied to all three."""

from dataclasses import dataclass

import numpy as np

from visionkit.media.colour import jitter_hsv


@dataclass(frozen=True)
class SaliencyAugment:
    """The defaults are the paper's: a crop and a flip.

    Args:
        crop: The largest fraction of the width, and of the height, that is cut away.
        flip: The probability of a mirror image.
        hsv: The largest relative change in hue, saturation and value.
        depth_jitter: The largest relative change in the depth map's contrast, and its largest tilt across the image.
        invert_depth: The probability that near and far swap. A network that sees both learns to ignore depth.
        drop_depth: The probability that depth is left out, which keeps `depth=none` usable.
        drop_colour: The probability that an image with depth is made plain grey, so that depth alone must serve.
    """

    crop: float = 0.125
    flip: float = 0.5
    hsv: tuple[float, float, float] = (0.0, 0.0, 0.0)
    depth_jitter: float = 0.0
    invert_depth: float = 0.0
    drop_depth: float = 0.0
    drop_colour: float = 0.0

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
        image = jitter_hsv(image, self.hsv, rng)
        if self.drop_colour and depth.any() and rng.random() < self.drop_colour:
            image = np.full_like(image, 128)
        if self.depth_jitter and depth.any():
            depth = _jitter_depth(depth, self.depth_jitter, rng)
        return image, depth, mask


def _jitter_depth(depth: np.ndarray, limit: float, rng: np.random.Generator) -> np.ndarray:
    gain, down, across = rng.uniform(-limit, limit, 3)
    rows, columns = (np.linspace(-0.5, 0.5, side) for side in depth.shape)
    return (depth * (1 + gain) + down * rows[:, None] + across * columns).clip(0, 1).astype(np.float32)
