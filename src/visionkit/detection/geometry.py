"""Box geometry. Boxes are (N, 4) arrays of x1, y1, x2, y2, measured from the image's top left corner."""

from typing import NamedTuple

import cv2
import numpy as np

from visionkit.media.pixels import fitted_size, resize_image

GREY = 114


def clip(boxes: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    return boxes.clip(0, np.array(size_wh * 2, boxes.dtype))


def sides(boxes: np.ndarray) -> np.ndarray:
    """(N, 2) widths and heights."""
    return boxes[:, 2:] - boxes[:, :2]


def transform(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The boxes that enclose these after a 2×3 affine `matrix`."""
    corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ matrix[:, :2].T + matrix[:, 2]
    return np.concatenate([corners.min(1), corners.max(1)], 1).astype(boxes.dtype)


def exif_matrix(orientation: int, stored_wh: tuple[int, int]) -> np.ndarray:
    """The 2×3 matrix that takes a point in an image as stored to the image turned upright."""
    w, h = stored_wh
    matrices = {
        2: [[-1, 0, w], [0, 1, 0]],
        3: [[-1, 0, w], [0, -1, h]],
        4: [[1, 0, 0], [0, -1, h]],
        5: [[0, 1, 0], [1, 0, 0]],
        6: [[0, -1, h], [1, 0, 0]],
        7: [[0, -1, h], [-1, 0, w]],
        8: [[0, 1, 0], [-1, 0, w]],
    }
    return np.array(matrices.get(orientation, [[1, 0, 0], [0, 1, 0]]), float)


class Letterbox(NamedTuple):
    """An image of `size_wh`, scaled to `side` across and centred on the least grey that gives multiples of `stride`.

    >>> box = Letterbox((640, 480), 320, 64)
    >>> box.padded_wh, box.boxes(np.array([[0.0, 0.0, 640.0, 480.0]]))
    ((320, 256), array([[  0.,   8., 320., 248.]]))
    """

    size_wh: tuple[int, int]
    side: int
    stride: int

    @property
    def scaled_wh(self) -> tuple[int, int]:
        return fitted_size(self.size_wh, self.side)

    @property
    def padded_wh(self) -> tuple[int, int]:
        width, height = (side + -side % self.stride for side in self.scaled_wh)
        return width, height

    def image(self, pixels: np.ndarray) -> np.ndarray:
        (width, height), (left, top) = self.scaled_wh, self._offset
        margins = top, self.padded_wh[1] - height - top, left, self.padded_wh[0] - width - left
        return cv2.copyMakeBorder(
            resize_image(pixels, self.scaled_wh), *margins, cv2.BORDER_CONSTANT, value=(GREY,) * 3
        )

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        """From the image's pixels to the input's."""
        return (boxes * self._scale + self._offset * 2).astype(boxes.dtype)

    def restore(self, boxes: np.ndarray) -> np.ndarray:
        """From the input's pixels to the image's, clipped to it."""
        return clip(((boxes - self._offset * 2) / self._scale).astype(boxes.dtype), self.size_wh)

    @property
    def _scale(self) -> np.ndarray:
        return np.divide(self.scaled_wh * 2, self.size_wh * 2)

    @property
    def _offset(self) -> tuple[int, int]:
        width, height = self.scaled_wh
        return -width % self.stride // 2, -height % self.stride // 2


class Labelled(NamedTuple):
    """An RGB `image` (H, W, 3) with its `boxes` (N, 4) and their `labels` (N,)."""

    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


def warp(sample: Labelled, matrix: np.ndarray, size_wh: tuple[int, int]) -> Labelled:
    """Move an image and its boxes by a 2×3 affine `matrix`, onto grey of `size_wh`.

    A box is dropped if it ends under 2 pixels, over 20:1, or with less than a tenth of its area inside.
    """
    centred = matrix.copy()  # OpenCV measures from the first pixel's centre, and boxes from its corner
    centred[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5
    image = cv2.warpAffine(sample.image, centred, size_wh, borderValue=(GREY,) * 3)
    moved = transform(sample.boxes, matrix)
    boxes = clip(moved, size_wh)
    short, long = np.sort(sides(boxes)).T
    kept = (short >= 2) & (long <= 20 * short) & (short * long >= 0.1 * sides(moved).prod(1))
    return Labelled(image, boxes[kept], sample.labels[kept])
