"""Depth maps, from any camera or benchmark, as one kind of array: float32 in 0..1, near bright."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from visionkit.errors import FileError, VisionkitError
from visionkit.media.images import Header, read_companion
from visionkit.media.pixels import as_array, is_coloured, size_of

AUTO, NEAR_BRIGHT, NEAR_DARK = POLARITIES = ("auto", "near_bright", "near_dark")
NEAR_STRAYS, FAR_STRAYS = 0.0005, 0.0025  # the fractions of a map up to which a patch is a stray, and no object
FAR_TAIL = 0.02  # this fraction of a map, such as a window, may take up half of the range at most
SHAPE_TOLERANCE = 0.03


def read_raw_depth(source: Any, image: Header | None = None) -> np.ndarray:
    """A path, PIL image, array or tensor → (H, W) in its own number type and unit. It must have its `image`'s shape."""
    is_file = isinstance(source, str | Path)
    raw = _restore_8_bit(as_array(read_companion(Path(source), image)[0] if is_file else source))
    if raw.dtype == np.uint8 and is_coloured(raw):
        reason = "is in colour, so it is a picture of depth and not depth itself. Give the raw or grey map"
    elif image and not _same_shape(size_of(raw), image.size_wh):
        sizes = ("×".join(map(str, size)) for size in (size_of(raw), image.size_wh))
        reason = "is {}, another shape than its image's {}. Give depth that is aligned to the image".format(*sizes)
    else:
        return raw[..., 0] if raw.ndim == 3 else raw
    raise FileError(Path(source), reason) if is_file else VisionkitError(f"The depth map {reason}.")


def _restore_8_bit(raw: np.ndarray) -> np.ndarray:
    """Floats that are all of the form n / 255, as `ToTensor` makes them, are an 8-bit map and not metres."""
    if raw.dtype.kind != "f" or not 0 <= raw.min() <= raw.max() <= 1:
        return raw
    levels = raw.astype(np.float32) * 255
    rounded = np.rint(levels)
    exact = np.abs(levels - rounded).max() < 0.07  # the error of half precision
    return rounded.astype(np.uint8) if exact and rounded.any() else raw


def _same_shape(a_wh: tuple[int, int], b_wh: tuple[int, int]) -> bool:
    """Whether one size is the other scaled, give or take a pixel and a cropped margin."""
    return abs(np.log(a_wh[0] * b_wh[1] / (a_wh[1] * b_wh[0]))) <= SHAPE_TOLERANCE + 1 / min(*a_wh, *b_wh)


def known(raw: np.ndarray) -> np.ndarray:
    """Where a raw map holds a measurement. 8-bit maps have no holes. In others, holes are 0, NaN, infinity, or one of
    the codes that cameras write for "invalid"."""
    if raw.dtype == np.uint8:
        return np.ones(raw.shape, bool)
    valid = raw != 0 if raw.dtype.kind == "u" else np.isfinite(raw) & ~np.isin(raw, (0, -1, -999, -9999))
    if raw.dtype == np.uint16 and not ((raw >= 60000) & (raw < 65535)).any():  # not a map that is scaled to fit
        valid &= raw < 65535
    return valid


def near_bright_odds(grey: np.ndarray) -> float:
    """The log odds that near is bright in an 8-bit map. The inverted map has exactly the opposite odds.

    The nearer parts tend to lie at the bottom and in the middle of their rows, and to have convex outlines. The three
    weights are a logistic regression on indoor scenes and on roads.
    """
    small = cv2.resize(grey.astype(np.float32) - 127.5, (96, 96), interpolation=cv2.INTER_AREA)
    y, x = np.meshgrid(*[np.linspace(-1, 1, 96)] * 2, indexing="ij")
    middle = np.exp(-(x**2 + y**2) / 0.4)
    edges = np.hypot(*np.gradient(cv2.GaussianBlur(small, (0, 0), 1)))
    bulges = -_unit(cv2.Laplacian(cv2.GaussianBlur(small, (0, 0), 8), -1))
    cues = (
        (_unit(small - small.mean()) * _unit(y)).mean(),
        (_unit(small - np.median(small, 1, keepdims=True)) * _unit(middle - middle.mean())).mean(),
        (bulges * edges).sum() / (edges.sum() + 1e-6),
    )
    return float(np.dot(cues, (3.3, 4.3, 1.3)))


def _unit(x: np.ndarray) -> np.ndarray:
    return x / (np.sqrt(np.square(x).mean()) + 1e-6)


def own_polarity(raw: np.ndarray) -> str:
    """The polarity of a map by itself. Anything but 8 bits is distance."""
    if raw.dtype != np.uint8:
        return NEAR_DARK
    odds = near_bright_odds(raw) or float(raw.flat[0]) - 127.5  # even a tie must fall the other way when inverted
    return NEAR_BRIGHT if odds > 0 else NEAR_DARK


def normalise_depth(raw: np.ndarray, polarity: str = AUTO, robust: bool = True) -> np.ndarray:
    """(H, W) float32 in 0..1, near bright, with each hole filled from the nearest measurement.

    If `robust`, stray values do not set the range. A flat or empty map gives zeros: no depth.

    >>> normalise_depth(np.array([[1000, 0, 0, 3000, 2000]], np.uint16))
    array([[1. , 1. , 0. , 0. , 0.5]], dtype=float32)
    """
    valid = known(raw)
    values = raw[valid].astype(np.result_type(raw.dtype, np.float32))
    if not values.size or values.min() == values.max():
        return np.zeros(raw.shape, np.float32)
    if (own_polarity(raw) if polarity == AUTO else polarity) == NEAR_DARK:
        values = -values
    if values.size == raw.size:
        nearness = values.reshape(raw.shape)
    else:
        holes = (~valid).astype(np.uint8)
        nearest = cv2.distanceTransformWithLabels(holes, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)[1]
        nearness = values.take(nearest - 1)  # OpenCV numbers the measurements from 1, row by row
    far, near = _range_without_strays(nearness, valid) if robust else (float(values.min()), float(values.max()))
    return ((nearness - far) / (near - far)).clip(0, 1).astype(np.float32, copy=False)


def _range_without_strays(nearness: np.ndarray, valid: np.ndarray) -> tuple[float, float]:
    """The extremes of the values that lie near the bulk. A clean map keeps its whole range, as quantiles would not."""
    despeckled = cv2.medianBlur(nearness.astype(np.float32), 3)[valid]
    sample = despeckled[:: len(despeckled) // 20_000 | 1]
    far, tail, near = np.quantile(sample, (FAR_STRAYS, FAR_TAIL, 1 - NEAR_STRAYS), method="nearest")
    far = max(far, 2 * tail - near)
    margin = (near - far) / 8
    kept = nearness[(nearness >= far - margin) & (nearness <= near + margin)]
    if not kept.size or kept.min() == kept.max():  # the strays are all that there is to see
        kept = nearness
    return float(kept.min()), float(kept.max())


def thin(raw: np.ndarray, side: int | None) -> np.ndarray:
    """For a network input of `side`, a large map thinned to twice that or more, since holes fill slowly."""
    rows, columns = (max(length // (2 * side), 1) if side else 1 for length in raw.shape)
    if rows == columns == 1:
        return raw
    thinned = np.ascontiguousarray(raw[rows // 2 :: rows, columns // 2 :: columns])
    return thinned if known(thinned).mean() > 0.5 else raw  # a sparse map, such as a lidar's, has none to spare


def read_depth(source: Any, image: Header | None = None, side: int | None = None, polarity: str = AUTO) -> np.ndarray:
    """One map by itself, normalised, and thinned for a network input of `side`."""
    return normalise_depth(thin(read_raw_depth(source, image), side), polarity)
