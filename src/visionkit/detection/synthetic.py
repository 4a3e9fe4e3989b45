"""Synthetic sow-like ultrasound: a fan of speckled tissue with 0 to 10 dark sacs."""

from pathlib import Path

import cv2
import numpy as np

from visionkit.media.files import write_text
from visionkit.media.images import write_image


def scan(rng: np.random.Generator, size_wh: tuple[int, int] = (256, 224)) -> tuple[np.ndarray, np.ndarray]:
    """A grey uint8 frame and its sacs' boxes (N, 4)."""
    width, height = size_wh

    def noise(columns: int, rows: int) -> np.ndarray:
        return cv2.resize(rng.standard_normal((rows, columns), np.float32), size_wh, interpolation=cv2.INTER_CUBIC)

    y, x = np.mgrid[:height, :width].astype(np.float32) + 0.5
    apex = np.array([width / 2, -0.18 * height])
    distance, angle = np.hypot(x - apex[0], y - apex[1]) / height, np.arctan2(x - apex[0], y - apex[1])
    echo = rng.uniform(0.4, 0.6) * np.exp(0.22 * noise(7, 9) + 0.15 * noise(14, 24) - 0.4 * (distance - 0.6))
    sacs: list[tuple[np.ndarray, float]] = []
    boxes, wanted = [], rng.integers(11)
    for _ in range(200):
        radius, reach, bearing = rng.uniform(0.045, 0.085) * height, rng.uniform(0.42, 1.02), rng.uniform(-0.42, 0.42)
        centre = apex + reach * height * np.array([np.sin(bearing), np.cos(bearing)])
        if len(sacs) == wanted or any(np.hypot(*(centre - at)) < 1.25 * (radius + other) for at, other in sacs):
            continue
        dx, dy = (x - centre[0]) / rng.uniform(0.9, 1.25), (y - centre[1]) / rng.uniform(0.75, 1.05)
        level = np.hypot(dx, dy) / radius / (1 + 0.08 * np.sin(3 * np.arctan2(dy, dx) + rng.uniform(0, 7)))
        echo *= 0.1 + 0.9 * (8 * (level - 0.94)).clip(0, 1) + 0.45 * np.exp(-(((level - 1.18) / 0.12) ** 2))
        left, top, across, down = cv2.boundingRect((level < 1).view(np.uint8))
        sacs.append((centre, radius))
        boxes.append((left, top, left + across, top + down))
    speckle = np.hypot(noise(width // 3, height // 2), noise(width // 3, height // 2)) ** 0.5
    fan = (np.abs(angle) < 0.6) & (distance > 0.24) & (distance < 1.15)
    return (255 * echo * speckle * fan).clip(0, 255).astype(np.uint8), np.array(boxes, np.float32).reshape(-1, 4)


def generate(root: Path, counts: dict[str, int], seed: int = 0) -> dict[str, Path]:
    """Write so many frames per split, with YOLO labels. Returns `predict`'s arguments for the last split."""
    rng = np.random.default_rng(seed)
    write_text(root / "data.yaml", "# Synthetic data\nnames: [sac]\n")
    for split, count in counts.items():
        (root / "labels" / split).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            frame, boxes = scan(rng)
            name = f"synthetic_{split}_{number:04}"
            write_image(root / "images" / split / f"{name}.png", frame)
            rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / (frame.shape[::-1] * 2)
            lines = (f"0 {x:.5f} {y:.5f} {w:.5f} {h:.5f}\n" for x, y, w, h in rows)
            (root / "labels" / split / f"{name}.txt").write_text("".join(lines))
    return {"source": root / "images" / split}
