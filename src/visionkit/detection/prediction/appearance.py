"""Whether a picture is of the kind that a model was trained on. If it is not, finding nothing in it means nothing.

A picture is described by a few numbers for its colour and texture, which do not depend on whether it shows a sac.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import cv2
import numpy as np
from numpy.typing import ArrayLike

from visionkit.media.images import read_image
from visionkit.media.pixels import resize_image, shrink

SIDE = 192
LEAST_IMAGES, MOST_IMAGES = 8, 150  # that a record is made from
# A uniform training set says little about how far scans can differ, so its spread is widened towards the usual one.
LEAST_SPREAD, USUAL_SPREAD, LEAST_LIMIT = 0.08, 0.33, 7.0


class Appearance(TypedDict):
    """A Gaussian over `describe`'s numbers. Pictures up to the Mahalanobis distance `limit` are familiar."""

    mean: list[float]
    whitening: list[list[float]]
    limit: float


def describe(image: np.ndarray) -> np.ndarray:
    """Colour, brightness, and the strength, evenness and direction of the detail at four scales."""
    small = resize_image(image, (SIDE, SIDE))
    grey: np.ndarray = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).astype(np.float32)
    levels = grey[::4, ::4].ravel()
    black, white = np.percentile(levels, (3, 95))
    lit = levels >= 0.1 * white
    level = levels[lit].mean() + 5
    chroma = small[::4, ::4, ::2].reshape(-1, 2)[lit] - levels[lit, None]
    tint = np.median(chroma / (levels[lit, None] + 5), axis=0)  # some scanners show grey as sepia
    colour = np.median(np.abs(chroma - tint * levels[lit, None]).sum(1))
    numbers = [
        *2 * tint,
        np.log(colour + 2),
        np.log(level),
        np.log(levels[lit].std() / level + 0.02),
        lit.mean(),
        2 * black / level,
    ]
    for _ in range(4):
        step = max(len(grey) // 48, 1)
        inside = grey[::step, ::step] >= 0.1 * white
        dx, dy = cv2.Sobel(grey, -1, 1, 0, ksize=1), cv2.Sobel(grey, -1, 0, 1, ksize=1)
        xx, yy, xy = (cv2.blur(x, (5, 5))[::step, ::step][inside] for x in (dx * dx, dy * dy, dx * dy))
        energy = xx + yy + 1
        strength, line = np.log(energy / level**2) / 2, np.hypot(xx - yy, 2 * xy) / energy
        curve = np.abs(cv2.Laplacian(grey, -1))[::step, ::step][inside] / np.sqrt(energy)
        numbers += [
            strength.mean(),
            2 * strength.std(),
            2 * ((xx - yy) / energy).mean(),
            4 * line.mean(),
            4 * np.average(line, weights=energy),
            3 * curve.mean(),
        ]
        grey = cv2.pyrDown(grey)
    return np.array(numbers, float)


def learn_appearance(images: Sequence[Path]) -> Appearance | None:
    """The record of a training set, or None if it has too few images to say what is usual."""
    rng = np.random.default_rng(0)
    chosen = [images[position] for position in rng.permutation(len(images))[:MOST_IMAGES]]
    if len(chosen) < LEAST_IMAGES:
        return None
    pictures = (shrink(read_image(path), 2 * SIDE) for path in chosen)
    numbers = np.array([[describe(x) for x in (own, _varied(own, rng), _varied(own, rng))] for own in pictures])
    # A Gaussian fits its own images too well, so the limit comes from those that it has not seen.
    folds = np.arange(len(numbers)) % 8
    distances = [_distance(numbers[folds == fold], *_fit(numbers[folds != fold])) for fold in range(8)]
    limit = max(float(np.percentile(np.concatenate(distances), 99)), LEAST_LIMIT)
    mean, whitening = _fit(numbers)
    return {"mean": mean.round(3).tolist(), "whitening": whitening.round(2).tolist(), "limit": round(limit, 2)}


def is_usable(image: np.ndarray, known: Sequence[Appearance]) -> bool:
    """Whether an RGB picture shows anything but noise, and fits one of the records, if there are any."""
    grey = cv2.cvtColor(resize_image(image, (SIDE, SIDE)), cv2.COLOR_RGB2GRAY)
    blocks = cv2.resize(grey, (24, 24), interpolation=cv2.INTER_AREA)
    middle = cv2.medianBlur(blocks, 3)[4:-4, 4:-4]  # which leaves out the scanner's text
    if np.ptp(middle) < 6 or _is_noise(grey):
        return False
    numbers = describe(image)
    return not known or any(_distance(numbers, own["mean"], own["whitening"]) <= own["limit"] for own in known)


def _is_noise(grey: np.ndarray) -> bool:
    """Noise of any grain is as bright in one part of the picture as in another."""
    return bool(cv2.resize(grey, (6, 6), interpolation=cv2.INTER_AREA).std() < 0.13 * grey.std())


def _fit(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = numbers.reshape(-1, numbers.shape[-1])
    covariance = np.cov(rows.T) + max(LEAST_SPREAD, USUAL_SPREAD - np.median(rows.std(0))) ** 2 * np.eye(rows.shape[1])
    return rows.mean(0), np.linalg.cholesky(np.linalg.inv(covariance))


def _distance(numbers: np.ndarray, mean: ArrayLike, whitening: ArrayLike) -> np.ndarray:
    return np.linalg.norm(np.subtract(numbers, mean) @ np.asarray(whitening), axis=-1)


def _varied(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The picture as another moment of a sweep, another gain and another screen might have given it."""
    height, width = image.shape[:2]
    if rng.random() < 0.3:
        image = np.roll(image, rng.integers((height, width)), (0, 1))
    if rng.random() < 0.5:
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0, rng.uniform(0.7, 1.4))
        image = cv2.warpAffine(image, matrix, (width, height))
    levels = 255 * rng.uniform(0.7, 1.3) * np.linspace(0, 1, 256, dtype=np.float32) ** rng.uniform(0.8, 1.25)
    values: np.ndarray = cv2.LUT(cv2.GaussianBlur(image, (5, 5), rng.uniform(0.2, 1)), levels)
    if rng.random() < 0.5:
        values += rng.uniform(0, 10) * rng.standard_normal((height, width, 1), np.float32)
    if rng.random() < 0.25:  # a fan
        y, x = np.ogrid[:height, :width]
        values[np.abs(x / width - 0.5) > rng.uniform(0.2, 0.45) + 0.3 * y / height] = 0
    return values.clip(0, 255).astype(np.uint8)
