"""Masks, however they were saved."""

from pathlib import Path

import cv2
import numpy as np

from visionkit.media.images import Header, read_companion
from visionkit.media.pixels import is_coloured, to_8_bit

VOID = 255  # among small class numbers, this marks the outline that was left unlabelled


def read_mask(path: Path, image: Header | None = None) -> np.ndarray:
    """(H, W) bool. In an ordinary grey mask the foreground is above 128, which is the saliency benchmarks' rule."""
    return _read(path, image, levels=False) > 0


def read_regions(path: Path) -> np.ndarray:
    """(H, W) integers: 0 for background, and one number for each index, flat grey or flat colour in the file."""
    return _read(path, None, levels=True)


def _read(path: Path, image: Header | None, levels: bool) -> np.ndarray:
    pixels, header = read_companion(path, image)
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        alpha = pixels[..., 3]
        pixels = alpha if alpha.min() == 0 < alpha.max() else pixels[..., :3]  # a cut-out's shape is its alpha
    pixels = to_8_bit(pixels)
    level = np.maximum.reduce(cv2.split(pixels)) if pixels.ndim == 3 else pixels
    coloured, peak, lossless = is_coloured(pixels), int(level.max()), header.format != "JPEG"
    if coloured:
        values = pixels.astype(np.int32) @ np.array([1, 1 << 8, 1 << 16], np.int32)
        return values if lossless and _are_flat(values) else (level > peak / 2).astype(np.int32)
    if peak <= 128:
        return level if lossless else (level > peak / 2).view(np.uint8)
    if levels and lossless and _are_flat(level, but=peak):
        numbered = 0 < level.max(where=level < VOID, initial=0) < 32
        return np.where(level == VOID, 0, level) if numbered else level
    return (level > 128).view(np.uint8)


def _are_flat(values: np.ndarray, but: int = 0) -> bool:
    """Whether each value fills an area. Anti-aliasing and old compression leave theirs in thin lines and dots."""
    plane, square = values.astype(np.float32), np.ones((3, 3), np.uint8)
    inner = cv2.erode(plane, square) == cv2.dilate(plane, square)
    counted = (values != 0) & (values != but)
    _, which, counts = np.unique(values[counted], return_inverse=True, return_counts=True)
    thin = np.bincount(which, inner[counted], len(counts)) < 0.1 * counts
    return bool(thin.sum() <= len(counts) / 4)
