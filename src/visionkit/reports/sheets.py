"""Many pictures as one."""

import math
from collections.abc import Sequence

import numpy as np

from visionkit.media.pixels import scale_to

GAP = 4


def sheet(pictures: Sequence[np.ndarray], columns: int, side: int = 256) -> np.ndarray:
    """RGB pictures in rows of `columns`, each scaled to fit a square of `side`."""
    pictures = [scale_to(picture, side) for picture in pictures]
    height, width = (max(picture.shape[axis] for picture in pictures) + GAP for axis in (0, 1))
    result = np.full((math.ceil(len(pictures) / columns) * height + GAP, columns * width + GAP, 3), 245, np.uint8)
    for position, picture in enumerate(pictures):
        top, left = position // columns * height + GAP, position % columns * width + GAP
        result[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return result
