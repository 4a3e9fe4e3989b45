"""Masks, however they were saved."""

from collections.abc import Collection
from pathlib import Path

import cv2
import numpy as np

from visionkit.media.images import Header, decoding, read_companion
from visionkit.media.pixels import is_coloured, to_8_bit

FOREGROUND = 255  # what the regions of a mask that only has foreground and background are numbered
_VOID_COLOUR = 224, 224, 192  # the unlabelled outline in Pascal VOC's palette


def read_mask(path: Path, image: Header | None = None) -> np.ndarray:
    """(H, W) bool. In an ordinary grey mask the foreground is above 128, which is the saliency benchmarks' rule."""
    with decoding(path):
        return _read(path, image, levels=False) > 0


def read_regions(path: Path, known: Collection[int] = ()) -> np.ndarray:
    """(H, W) integers: 0 for background and void, and elsewhere the id, flat grey or `colour_value` in the file.

    A file that holds only `known` values is taken as it is.
    """
    with decoding(path):
        return _read(path, None, levels=True, known=known)


def colour_value(red: int, green: int, blue: int) -> int:
    """The number that `read_regions` gives a colour. A grey keeps its level."""
    return red if red == green == blue else red + (green << 8) + (blue << 16) + (1 << 24)


def palette_colour(index: int) -> list[int]:
    """An index's colour in Pascal VOC's palette, which deals the index's bits to the channels in turn.

    >>> palette_colour(1), palette_colour(255)
    ([128, 0, 0], [224, 224, 192])
    """
    return [sum((index >> 3 * bit + channel & 1) << 7 - bit for bit in range(3)) for channel in range(3)]


def _read(path: Path, image: Header | None, levels: bool, known: Collection[int] = ()) -> np.ndarray:
    pixels, header = read_companion(path, image)
    lossless = header.format != "JPEG"
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        alpha, colours = pixels[..., 3], pixels[..., :3]
        is_cutout = alpha.min() == 0 < alpha.max()  # its shape is its alpha
        numbered = is_cutout and levels and colours[alpha > 0].any(1).all() and np.isin(alpha, (0, 255)).all()
        if numbered and _are_flat(values := _colour_values(colours) * (alpha > 0)):
            return values
        pixels = alpha if is_cutout else colours
    if pixels.dtype != np.uint8:
        pixels = np.where(pixels > 0, pixels, 0)  # negative numbers and NaN are void
        if (ids := _wide_ids(pixels)) is not None:
            return ids
        pixels = pixels.astype(np.uint8) if pixels.max() <= 255 and not (pixels % 1).any() else to_8_bit(pixels)
    level = np.maximum.reduce(cv2.split(pixels)) if pixels.ndim == 3 else pixels
    peak, coloured = int(level.max()), is_coloured(pixels)
    values = _colour_values(pixels) if pixels.ndim == 3 and lossless and (coloured or levels) else level
    if known and lossless and np.isin(values, [0, *known]).all():
        return values
    if lossless and (coloured or values.max() > 255) and _are_flat(values):
        return values
    if peak <= 128 and lossless and not coloured:
        return level
    if levels and lossless and not coloured and _are_flat(level, but=peak):
        numbered = 0 < level.max(where=level < 255, initial=0) < 32  # among small numbers, 255 is void
        return np.where(level == 255, 0, level) if numbered else level
    return (level > (peak / 2 if coloured or peak <= 128 else 128)).view(np.uint8) * np.uint8(FOREGROUND)


def _colour_values(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = (channel.astype(np.int32) for channel in cv2.split(pixels))
    values = np.where((red == green) & (green == blue), red, red + (green << 8) + (blue << 16) + (1 << 24))
    return np.where(values == colour_value(*_VOID_COLOUR), 0, values)


def _wide_ids(pixels: np.ndarray) -> np.ndarray | None:
    """The ids in a mask that has some above 255. None if it has not, or is a soft mask in 16 bits."""
    peak = pixels.max()
    if peak <= 255 or not np.isfinite(peak) or (pixels % 1).any():
        return None
    ids = pixels.astype(np.int64) if pixels.ndim == 2 else pixels.astype(np.int64) @ [1, 1 << 16, 1 << 32]
    if peak > 1000 and not _are_flat(ids, but=ids.max()):
        return None
    for void in (255, 2**16 - 1, 2**32 - 1):  # as an outline, or as what −1 becomes without a sign
        marked = ids == void
        if marked.any() and ids[~marked].any() and (void > 255 or not _are_flat(marked)):
            ids[marked] = 0
    return ids


def _are_flat(values: np.ndarray, but: int = 0) -> bool:
    """Whether each value fills an area. Anti-aliasing and old compression leave theirs in thin lines and dots."""
    plane, square = values.astype(np.float64), np.ones((3, 3), np.uint8)
    inner = cv2.erode(plane, square) == cv2.dilate(plane, square)
    counted = (values != 0) & (values != but)
    _, which, counts = np.unique(values[counted], return_inverse=True, return_counts=True)
    thin = np.bincount(which, inner[counted], len(counts)) < 0.1 * counts
    return bool(thin.sum() <= len(counts) / 4)
