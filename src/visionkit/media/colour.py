"""Random changes of colour."""

from collections.abc import Sequence

import cv2
import numpy as np


def jitter_hsv(image: np.ndarray, limits: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """Turn the hue by up to ±`limits[0]` of the circle, and scale saturation and value by up to ± the other two."""
    if not any(limits):
        return image
    hue, saturation, value = rng.uniform(-1, 1, 3) * limits
    levels = np.arange(256)
    table = np.stack([np.rint(levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + value)], 1)
    shifted = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(shifted, cv2.COLOR_HSV2RGB)
