"""Pictures of saliency maps."""

import cv2
import numpy as np

from visionkit.media.pixels import resize_image, size_of

OUTLINE = (255, 214, 0)


def draw_map(image: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    """The RGB image, dimmed where the map (H, W) in 0..1 is low, with an outline at one half."""
    saliency = resize_image(saliency.astype(np.float32), size_of(image))
    picture = (image * (0.25 + 0.75 * saliency[..., None])).astype(np.uint8)
    outlines = cv2.findContours((saliency > 0.5).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.drawContours(picture, outlines, -1, OUTLINE, max(round(max(image.shape) / 400), 1), cv2.LINE_AA)
