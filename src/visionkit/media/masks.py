"""Masks, however they were saved."""

from pathlib import Path

import numpy as np

from visionkit.media.images import Header, read_companion
from visionkit.media.pixels import is_coloured, to_8_bit


def read_regions(path: Path, image: Header | None = None) -> np.ndarray:
    """(H, W) integers: 0 for background, and one number for each index or flat colour that the file tells apart.

    An ordinary mask has one region: what is above 128, which is the saliency benchmarks' rule.
    """
    pixels, header = read_companion(path, image)
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        alpha = pixels[..., 3]
        pixels = alpha if alpha.min() == 0 < alpha.max() else pixels[..., :3]  # a cut-out's shape is its alpha
    pixels = to_8_bit(pixels)
    level = pixels.max(2) if pixels.ndim == 3 else pixels
    coloured, peak = is_coloured(pixels), int(level.max())
    if peak > 128 and not coloured:
        return (level > 128).astype(np.int32)
    values = pixels.astype(np.int32) @ np.array([1, 1 << 8, 1 << 16], np.int32) if coloured else level.astype(np.int32)
    if header.format == "JPEG" or _is_blurred(values):
        return (level > peak / 2).astype(np.int32)
    return values


def _is_blurred(values: np.ndarray) -> bool:
    """Whether most of the values occur only along edges, as anti-aliasing leaves them, and fill no 2×2 square."""
    corner = values[1:, 1:]
    flat = (corner == values[:-1, 1:]) & (corner == values[1:, :-1]) & (corner == values[:-1, :-1])
    return len(np.unique(values)) > 2 * len(np.unique(corner[flat])) + 2


def read_mask(path: Path, image: Header | None = None) -> np.ndarray:
    """(H, W) bool."""
    return read_regions(path, image) > 0
