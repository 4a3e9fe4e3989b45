"""Synthetic RGB-D scenes: one near object before a wall and a floor, among flat decoys that only depth exposes."""

from pathlib import Path

import cv2
import numpy as np

from visionkit.media.files import replacing
from visionkit.media.images import write_image


def _texture(rng: np.random.Generator, size_wh: tuple[int, int]) -> np.ndarray:
    patches = rng.uniform(30, 225, 3) + rng.normal(0, 18, (int(rng.integers(3, 9)), int(rng.integers(3, 9)), 3))
    return cv2.resize(patches, size_wh, interpolation=cv2.INTER_CUBIC)


def _blob(rng: np.random.Generator, size_wh: tuple[int, int], radius: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 64)
    reach = radius * (1 + sum(rng.uniform(0, 0.18) * np.sin(k * angles + rng.uniform(0, 7)) for k in (2, 3, 5)))
    outline = rng.uniform(0.25, 0.75, 2) * size_wh + np.stack([reach * np.cos(angles), reach * np.sin(angles)], 1)
    return cv2.fillPoly(np.zeros(size_wh[::-1], np.uint8), [outline.astype(np.int32)], (1,)) > 0


def scene(rng: np.random.Generator, size_wh: tuple[int, int] = (192, 144)) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An RGB image, its depth in uint16 millimetres with holes, and the mask of the near object."""
    width, height = size_wh
    rows = np.linspace(0, 1, height)[:, None].repeat(width, 1)
    horizon, wall = rng.uniform(0.55, 0.85), rng.uniform(3000, 5000)
    image = np.where((rows > horizon)[..., None], _texture(rng, size_wh), _texture(rng, size_wh))
    depth = wall * (1 - 0.4 * ((rows - horizon) / (1 - horizon)).clip(0))
    for _ in range(rng.integers(3)):
        decoy = _blob(rng, size_wh, rng.uniform(0.08, 0.18) * height)
        image[decoy] = _texture(rng, size_wh)[decoy]
    mask = _blob(rng, size_wh, rng.uniform(0.16, 0.3) * height)
    bulge = np.sqrt(cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3) / height)
    image[mask] = (_texture(rng, size_wh) * (0.6 + 1.2 * bulge[..., None]))[mask]
    depth[mask] = (rng.uniform(900, 1600) - 400 * bulge)[mask]
    depth += rng.normal(0, 15, depth.shape)
    depth[np.roll(mask, 3, 1) & ~mask] = 0  # the projector's shadow
    return (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8), depth.astype(np.uint16), mask


def generate(root: Path, counts: dict[str, int], seed: int = 0) -> dict[str, Path]:
    """Write so many scenes per split. Returns `predict`'s arguments for the last split."""
    rng = np.random.default_rng(seed)
    for split, count in counts.items():
        for number in range(count):
            image, depth, mask = scene(rng)
            name = f"synthetic_{split}_{number:04}"
            write_image(root / split / "RGB" / f"{name}.jpg", image)
            write_image(root / split / "GT" / f"{name}.png", mask)
            with replacing(root / split / "depth" / f"{name}.png", sync=False) as scratch:
                scratch.write_bytes(cv2.imencode(".png", depth)[1].tobytes())
    return {"source": root / split / "RGB", "depth": root / split / "depth"}
