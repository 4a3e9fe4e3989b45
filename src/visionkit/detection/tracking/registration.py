"""How far the tissue moved between two frames, and whether it is still the same tissue.

Points are complex numbers, x + iy from the picture's centre, so that a turn is a product.
"""

import cmath
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from visionkit.media.pixels import resize_image, size_of

PIXELS = 128 * 96  # frames are compared at this size, and searched at half of its sides
_REACH = 0.4  # the largest shift that is looked for, as a fraction of the side
_DAMPING = np.diag([1, 1, 2e4])  # of x, y and the angle, which little tissue cannot fix


class Match(NamedTuple):
    """A point p of the frame lies at `shift` + exp(i `angle`) p in the other. `likeness` is their correlation, and
    `overlap` the fraction of the tissue that they share."""

    shift: complex
    angle: float
    likeness: float
    overlap: float


def _small_size(size_wh: tuple[int, int]) -> tuple[int, int]:
    scale = (PIXELS / (size_wh[0] * size_wh[1])) ** 0.5
    width, height = (2 * min(max(round(side * scale / 2), 8), 160) for side in size_wh)
    return width, height


def detail_of(image: np.ndarray) -> np.ndarray:
    """A small grey copy of an RGB frame without its finest speckle and its brightness, as float32."""
    grey = resize_image(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), _small_size(size_of(image))).astype(np.float32)
    return cv2.GaussianBlur(grey, (7, 7), 1.2) - _smooth(grey, 9)


def texture_of(detail: np.ndarray) -> np.ndarray:
    """The detail at an even contrast, so that neither the gain nor one bright edge decides a match."""
    energy = _smooth(detail * detail, 7)
    return detail / np.sqrt(energy + (0.3 * cv2.mean(energy)[0] + 0.1))


def _smooth(values: np.ndarray, side: int) -> np.ndarray:
    return cv2.blur(cv2.blur(values, (side, side)), (side, side))


class Overlay:
    """Learns what stands still while the tissue moves: the scanner's text, and the fan's edge and surround."""

    def __init__(self, detail: np.ndarray) -> None:
        self.mean, self.variance, self.samples = detail, np.zeros_like(detail), 1

    def weights(self, detail: np.ndarray) -> np.ndarray:
        """0 for the overlay up to 1 for tissue, going by the frames learnt so far and this one."""
        mean, variance = self._with(detail)
        changing, standing = cv2.blur(variance, (5, 5)), cv2.blur(mean * mean, (5, 5))
        fraction = changing / (changing + standing + (0.05 * cv2.mean(changing)[0] + 1e-3))
        sample = fraction[::4, ::4].ravel()
        usual = float(np.partition(sample, -len(sample) // 5)[-len(sample) // 5])  # among tissue, even in a narrow fan
        return cv2.erode(np.minimum(fraction / (0.7 * usual + 1e-6), 1) ** 2, np.ones((3, 3), np.uint8))

    def learn(self, detail: np.ndarray) -> None:
        self.mean, self.variance = self._with(detail)
        self.samples = min(self.samples + 1, 30)

    def _with(self, detail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step, change = 1 / (self.samples + 1), detail - self.mean
        return self.mean + step * change, (1 - step) * (self.variance + step * change * change)


class View:
    """One frame's texture, ready to be compared with others under the overlay's `weights`."""

    def __init__(self, texture: np.ndarray, weights: np.ndarray) -> None:
        self.texture, self.weights, (height, width) = texture, weights, texture.shape
        self._centre, self._area = complex(width - 1, height - 1) / 2, float(np.vdot(weights, weights)) + 1
        dx, dy = (cv2.Sobel(texture, -1, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
        x, y = (np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in (width, height))
        self._slopes = np.stack([dx, dy, dy * x - dx * y[:, None]]).reshape(3, -1)

    @cached_property
    def shifts(self) -> "Shifts":
        return Shifts(self.texture, self.weights)

    def refine(self, other: np.ndarray, shift: complex, angle: float) -> Match:
        """Gauss-Newton steps towards another texture, from a shift that is right to a pixel or two."""
        own = self.texture.ravel()
        for _ in range(4):
            turn = cmath.exp(1j * angle)
            origin = self._centre + shift - turn * self._centre
            matrix = np.array([[turn.real, -turn.imag, origin.real], [turn.imag, turn.real, origin.imag]])
            moved, cover = (
                cv2.warpAffine(values, matrix, size_of(values), flags=cv2.WARP_INVERSE_MAP | flag).ravel()
                for values, flag in ((other, cv2.INTER_LINEAR), (self.weights, cv2.INTER_NEAREST))
            )
            cover = cover * self.weights.ravel()
            weighted = moved * cover
            likeness = float(weighted @ own / np.sqrt((weighted @ moved + 1) * ((own * cover) @ own + 1)))
            if likeness < 0.1:
                break
            slopes = self._slopes * cover
            # Only what the two textures share has a slope that helps, so the steps grow as the likeness falls.
            curvature = likeness * (slopes @ self._slopes.T) + _DAMPING
            dx, dy, turned = np.linalg.solve(curvature, slopes @ (likeness * own - moved)).tolist()
            shift, angle = shift + turn * complex(dx, dy), angle + turned
            if abs(complex(dx, dy)) + 40 * abs(turned) < 0.6:
                break
        return Match(shift, angle, likeness, float(cover.sum()) / self._area)


class Shifts:
    """Correlates one texture with others at every shift, by Fourier transforms at half size."""

    def __init__(self, texture: np.ndarray, weights: np.ndarray) -> None:
        self._weights, self._reach = weights, [int(_REACH * side / 2) for side in texture.shape]
        self._padded = [cv2.getOptimalDFTSize(int(side / 2 * (1 + _REACH)) + 1) for side in texture.shape]
        self._spectrum, cover = self._transform(texture * weights), self._transform(weights)
        overlap = np.maximum(self._correlate(cover, cover), 0) + 1e-6
        self._scale = 1 / np.sqrt(overlap + 0.1 * overlap.max())
        self._rows, self._columns = (np.arange(-side, side + 1, dtype=np.float32) * 2 for side in self._reach)

    def best(self, other: np.ndarray, expected: complex, doubt: float, elsewhere: float) -> tuple[float, complex]:
        """The strength of the best shift, and that shift.

        Beyond `doubt` pixels from `expected`, strengths fall to the fraction `elsewhere`.
        """
        strength = self._correlate(self._transform(other * self._weights), self._spectrum) * self._scale
        squares = (self._columns - expected.real) ** 2 + (self._rows[:, None] - expected.imag) ** 2
        strength *= elsewhere + (1 - elsewhere) * doubt**2 / (doubt**2 + squares)
        row, column = divmod(int(strength.argmax()), strength.shape[1])
        return float(strength[row, column]), complex(self._columns[column], self._rows[row])

    def _transform(self, values: np.ndarray) -> np.ndarray:
        padded, (height, width) = np.zeros(self._padded, np.float32), values.shape
        padded[: height // 2, : width // 2] = cv2.resize(values, (width // 2, height // 2))
        return cv2.dft(padded)

    def _correlate(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        whole = cv2.idft(cv2.mulSpectrums(first, second, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
        rows, columns = self._reach
        return cv2.copyMakeBorder(whole, rows, 0, columns, 0, cv2.BORDER_WRAP)[: 2 * rows + 1, : 2 * columns + 1]
