"""Depth maps, from any camera or benchmark, as one kind of array."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from visionkit.errors import FileError, VisionkitError
from visionkit.media.images import Header, read_companion
from visionkit.media.pixels import as_array, is_coloured


def read_raw_depth(source: Any, image: Header | None = None) -> np.ndarray:
    """A path, PIL image, array or tensor → (H, W) in its own number type and unit."""
    is_file = isinstance(source, str | Path)
    raw = as_array(read_companion(Path(source), image)[0] if is_file else source)
    if raw.dtype == np.uint8 and is_coloured(raw):
        reason = "is in colour, so it is a picture of depth and not depth itself. Give the raw or grey map"
        raise FileError(Path(source), reason) if is_file else VisionkitError(f"The depth map {reason}.")
    return raw[..., 0] if raw.ndim == 3 else raw


def known(raw: np.ndarray) -> np.ndarray:
    """Where a raw map holds a measurement. 8-bit maps have no holes. In others, holes are 0, NaN, infinity, or one of
    the codes that cameras write for "invalid"."""
    if raw.dtype == np.uint8:
        return np.ones(raw.shape, bool)
    valid = raw != 0 if raw.dtype.kind == "u" else np.isfinite(raw) & ~np.isin(raw, (0, -1, -999, -9999))
    if raw.dtype == np.uint16 and not ((raw >= 60000) & (raw < 65535)).any():  # not a map that is scaled to fit
        valid &= raw < 65535
    return valid


def normalise_depth(raw: np.ndarray) -> np.ndarray:
    """(H, W) float32 in 0..1. Distances become near-bright, with each hole filled from the nearest measurement.

    An 8-bit map keeps its polarity, which its file does not state. A flat or empty map gives zeros: no depth.

    >>> normalise_depth(np.array([[1000, 0, 0, 3000, 2000]], np.uint16))
    array([[1. , 1. , 0. , 0. , 0.5]], dtype=float32)
    """
    valid = known(raw)
    whole = valid.all()
    values = raw.ravel() if whole else raw[valid]
    if not values.size or (low := float(values.min())) == (high := float(values.max())):
        return np.zeros(raw.shape, np.float32)
    values = values.astype(np.result_type(raw.dtype, np.float32))
    values = ((values - low if raw.dtype == np.uint8 else high - values) / (high - low)).astype(np.float32, copy=False)
    if whole:
        return values.reshape(raw.shape)
    holes = (~valid).astype(np.uint8)
    nearest = cv2.distanceTransformWithLabels(holes, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)[1]
    return values.take(nearest - 1)  # OpenCV numbers the measurements from 1, row by row


def read_depth(source: Any, image: Header | None = None, side: int | None = None) -> np.ndarray:
    """For a network input of `side`, a large map is first thinned to twice that or more, since holes fill slowly."""
    raw = read_raw_depth(source, image)
    rows, columns = (max(length // (2 * side), 1) if side else 1 for length in raw.shape)
    if rows > 1 or columns > 1:
        thin = np.ascontiguousarray(raw[rows // 2 :: rows, columns // 2 :: columns])
        if known(thin).mean() > 0.5:  # a sparse map, such as a lidar's, has no measurement to spare
            raw = thin
    return normalise_depth(raw)
