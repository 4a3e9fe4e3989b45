"""Synthetic sweeps: a 3-D phantom of tissue and sacs, cut by a plane that moves, tilts, rests and goes back."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from visionkit.media.clips import writing_video
from visionkit.reports.tables import write_csv

FRAME_RATE = 25
ROUTES = ((0, 1), (0, 0.7, 0.3, 1), (0, 1, 0), (0, 0.5, 0.5, 1, 0.6), (0, 0.4, 0.1, 0.8, 0.5, 1))
_TILE = 48  # the side of the random volume that tissue repeats


def progress(rng: np.random.Generator, route: Sequence[float], frames: float) -> np.ndarray:
    """How far along the sweep each frame is, from 0 to 1. One pass takes about `frames`, at a changing speed."""
    legs = []
    for start, end in pairwise(route):
        time = np.linspace(0, 1, max(round((abs(end - start) or 0.3) * frames * rng.uniform(0.7, 1.3)), 4))
        legs.append(start + (end - start) * (time - 0.6 * np.sin(2 * np.pi * time) / (2 * np.pi)))
    return np.concatenate(legs)


def wander(rng: np.random.Generator, length: int, period: float) -> np.ndarray:
    """A hand's smooth random movement, with a standard deviation of about 1."""
    return ndimage.gaussian_filter1d(rng.standard_normal(length), period, mode="wrap") * (3.5 * period) ** 0.5


class Phantom:
    """Iterating gives grey uint8 frames. `total` is the number of sacs that the plane cuts, at most `sacs`.

    `heading` is the sweep's direction in degrees: 0 is along the picture, and 90 through it. `speed` is in picture
    heights a second. Lengths within are in picture heights too.
    """

    def __init__(
        self,
        seed: int,
        sacs: int = 12,
        heading: float = 30,
        route: Sequence[float] = ROUTES[1],
        speed: float = 0.8,
        size_wh: tuple[int, int] = (256, 224),
    ) -> None:
        self.seed, self.size_wh, rng = seed, size_wh, np.random.default_rng(seed)
        direction = np.array([np.cos(np.radians(heading)), 0, np.sin(np.radians(heading))])
        length = 1 / np.hypot(direction[0] / 3.2, direction[2] / 0.8)  # about three sacs are in view at a time
        along = progress(rng, route, FRAME_RATE * 3.2 / speed)
        shake = [0.015 * wander(rng, len(along), 10) + 0.002 * rng.standard_normal(len(along)) for _ in range(3)]
        self.origins = along[:, None] * length * direction + np.transpose(shake)
        angles = [rng.uniform(1, 4) * wander(rng, len(along), 15) for _ in range(3)]
        self.axes = Rotation.from_euler("xyz", np.transpose(angles), degrees=True).as_matrix()
        self.tissue = ndimage.gaussian_filter(rng.standard_normal((_TILE,) * 3, np.float32), 0.8, mode="wrap")
        self.tissue /= self.tissue.std()
        self.centres, self.radii = np.zeros((0, 3)), np.zeros((0, 3))
        for _ in range(50 * sacs):
            frame, reach, bearing = rng.integers(len(along)), rng.uniform(0.45, 1), rng.uniform(-0.4, 0.4)
            centre = self.origins[frame] + self.axes[frame] @ [reach * np.sin(bearing), reach * np.cos(bearing), 0]
            radii = rng.uniform(0.055, 0.085) * rng.uniform([0.9, 0.8, 0.9], [1.2, 1.05, 1.3])
            apart = np.linalg.norm(self.centres - centre, axis=1) > 1.15 * (self.radii.max(1) + radii.max())
            if self.total < sacs and apart.all():
                self.centres, self.radii = np.vstack([self.centres, centre]), np.vstack([self.radii, radii])

    @property
    def total(self) -> int:
        return len(self.centres)

    def __iter__(self) -> Iterator[np.ndarray]:
        rng, (width, height) = np.random.default_rng(self.seed), self.size_wh
        y, x = np.mgrid[:height, :width].astype(np.float32) / height
        x, y = x - width / height / 2, y + 0.18  # from the fan's apex
        distance = np.hypot(x, y)
        fan = (np.abs(np.arctan2(x, y)) < 0.6) & (distance > 0.24) & (distance < 1.15)
        gain = rng.uniform(0.4, 0.6) * np.exp(0.06 * wander(rng, len(self.origins), 20))
        contrast, fresh = rng.uniform(0.5, 1), rng.uniform(0.3, 1)  # of the tissue; the speckle that no frame shares
        for origin, axes, level in zip(self.origins, self.axes, gain, strict=True):
            points = (origin[:, None, None] + axes[:, :1, None] * x + axes[:, 1:2, None] * y).astype(np.float32)
            texture = 0.22 * self._sample(points, 13, 8) + 0.15 * self._sample(points + 1, 31, 4)
            echo = level * np.exp(contrast * texture - 0.4 * (distance - 0.6))
            for centre, radii in zip(self.centres, self.radii, strict=True):
                if abs((centre - origin) @ axes[:, 2]) < 1.5 * radii.max():
                    near = (np.abs(points[0] - centre[0]) < 0.16) & (np.abs(points[1] - centre[1]) < 0.16)
                    depth = np.linalg.norm((points[:, near].T - centre) / radii, axis=1)
                    wall = 0.45 * np.exp(-(((depth - 1.18) / 0.12) ** 2))
                    echo[near] *= 0.1 + 0.9 * (8 * (depth - 0.94)).clip(0, 1) + wall
            noise = cv2.resize(rng.standard_normal((height // 2, width // 3), np.float32), self.size_wh)
            speckle = 1 + 0.3 * (fresh * 1.3 * noise + (1 - fresh**2) ** 0.5 * self._sample(points, 140, 2))
            picture = (270 * echo * speckle * fan).clip(0, 255).astype(np.uint8)
            yield cv2.putText(picture, "SYNTHETIC", (3, 12), cv2.FONT_HERSHEY_PLAIN, 0.7, 255)

    def _sample(self, points: np.ndarray, frequency: float, step: int) -> np.ndarray:
        where = frequency * points[:, step // 2 :: step, step // 2 :: step] % _TILE
        values = ndimage.map_coordinates(self.tissue, where, order=1, mode="grid-wrap")
        return cv2.resize(values, self.size_wh, interpolation=cv2.INTER_CUBIC)


def generate(root: Path, litters: Sequence[int], seed: int = 0) -> None:
    """Write a clip for each litter size into `root`/clips, and the truth into `root`/records.csv."""
    records = []
    for number, litter in enumerate(litters, 1):
        phantom = Phantom(seed + number, litter, route=(0, 1, 0.7), speed=1.5)
        with writing_video(root / "clips" / f"sow{number}.mp4", FRAME_RATE, phantom.size_wh) as add:
            for frame in phantom:
                add(cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB))
        records.append({"animal": f"sow{number}", "pregnant": "yes" if litter else "no", "litter size": phantom.total})
    write_csv(root / "records.csv", records)
