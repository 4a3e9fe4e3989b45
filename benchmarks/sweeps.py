"""Clips whose true total is known: pans over real stills that are stitched together, and cuts through a phantom."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from visionkit.detection import read_dataset
from visionkit.detection.phantom import FRAME_RATE, ROUTES, Phantom, progress, wander
from visionkit.media.images import read_header, read_image
from visionkit.runtime.predictor import Predictor

Sweep = tuple[Iterator[np.ndarray], int]  # RGB frames, and the true total


def phantom(seed: int) -> Sweep:
    rng = np.random.default_rng(seed)
    heading = (0, 20, 90, 160, 60, 85)[seed % 6] + rng.uniform(-5, 5)
    made = Phantom(seed, rng.integers(6, 17), heading, ROUTES[seed % len(ROUTES)], rng.uniform(0.6, 1.4))
    return (cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB) for frame in made), made.total


@cache
def _val_images(root: Path) -> list[tuple[Path, float]]:
    return [(own.path, np.divide(*read_header(own.path).size_wh)) for own in read_dataset(root).split("val")]


def _stills(root: Path, number: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Val images of about one shape, brought to one size."""
    images = [_val_images(root)[position] for position in rng.permutation(len(_val_images(root)))]
    images.sort(key=lambda image, shape=images[0][1]: abs(image[1] / shape - 1) > 0.05)
    stills = [read_image(path) for path, _ in images[:number]]
    return [cv2.resize(still, stills[0].shape[1::-1]) for still in stills]


def pan(seed: int, root: Path, model: Predictor) -> Sweep:
    """A window of one still's size moves along a row or a column of val stills. The truth is their count."""
    rng = np.random.default_rng(seed)
    stills = _stills(root, rng.integers(3, 6) if root.name == "bccd" else rng.integers(4, 9), rng)
    first, number, (height, width) = stills[0], len(stills), stills[0].shape[:2]
    axis = int(seed % 3 != 2)  # one pan in three is vertical
    along = progress(rng, ROUTES[seed % len(ROUTES)], (number - 1) * rng.uniform(10, 32))
    along = np.concatenate([np.zeros(rng.integers(3, 15)), along, np.full(rng.integers(3, 15), along[-1])])
    along = 1 - along if rng.random() < 0.5 else along
    shifts = np.transpose([0.012 * height * wander(rng, len(along), 6) + rng.normal(0, 1, len(along)) for _ in "xy"])
    shifts[:, 1 - axis] += along * (number - 1) * first.shape[axis]
    angles = rng.uniform(0, 2) * wander(rng, len(along), 12)
    gains = np.exp(rng.uniform(0, 0.12) * wander(rng, len(along), 15))
    strip, noise, scanner = np.concatenate(stills, axis), rng.uniform(0.5, 6), seed % 2

    def frames() -> Iterator[np.ndarray]:
        speckle = np.dstack([np.rint(rng.normal(128, noise, (height, width))).astype(np.uint8)] * 3)
        y, x = np.mgrid[:height, :width]
        x, y = x / width - 0.5, y / height + 1.6
        outside = (np.abs(np.arctan2(x, y)) > 0.235) | (np.hypot(x, y) > 2.6)
        for position, (shift, angle, gain) in enumerate(zip(shifts, angles, gains, strict=True)):
            matrix = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
            matrix[:, 2] += shift
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            frame = cv2.warpAffine(strip, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
            grain = np.roll(speckle, rng.integers((height, width)), (0, 1))
            frame = cv2.addWeighted(frame, gain, grain, 1, -128)
            if scanner:  # a fan, text and a clock that stand still
                frame[outside] = 0
                for row, text in enumerate(("SOW 4711  3.5 MHz", "GAIN 62", f"{position / FRAME_RATE:05.2f}"), 1):
                    cv2.putText(
                        frame, text, (4, row * height // 18), 0, height / 600, (255, 255, 255), 1 + height // 400
                    )
            yield frame

    return frames(), sum(result.count for result in model.stream(stills))
