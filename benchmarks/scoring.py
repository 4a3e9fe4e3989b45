"""Time the metrics against the field's reference scorers, in turns, on synthetic maps and boxes.

python benchmarks/scoring.py
"""

import contextlib
import io
import statistics
import time
import warnings
from collections.abc import Callable

import cv2
import numpy as np
import py_sod_metrics as sod
import torch
from torchmetrics.detection import MeanAveragePrecision

from visionkit.detection import DetectionMetrics
from visionkit.saliency import SaliencyMetrics
from visionkit.saliency.synthetic import scene

ROUNDS = 3


def compare(name: str, ours: Callable[[], object], rival: Callable[[], object]) -> None:
    def seconds(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            work()
        return time.perf_counter() - start

    own, theirs = map(statistics.median, zip(*((seconds(ours), seconds(rival)) for _ in range(ROUNDS)), strict=True))
    print(f"{name}: ours {own:.3f} s, rival {theirs:.3f} s, {theirs / own:.1f}×")


def saliency(size_wh: tuple[int, int], count: int) -> None:
    rng = np.random.default_rng(0)
    masks = [scene(rng, size_wh)[2] * np.uint8(255) for _ in range(count)]
    maps = [cv2.GaussianBlur(np.roll(mask, 9, 1), (31, 31), 0) for mask in masks]

    def ours() -> object:
        metrics = SaliencyMetrics()
        metrics.update(map(torch.from_numpy, maps), map(torch.from_numpy, masks))
        return metrics.compute()

    def rival() -> object:
        scorers = sod.Smeasure(), sod.Fmeasure(), sod.Emeasure(), sod.WeightedFmeasure(), sod.MAE()
        for levels, mask in zip(maps, masks, strict=True):
            for scorer in scorers:
                scorer.step(levels, mask)
        return [scorer.get_results() for scorer in scorers]

    compare(f"All saliency measures, {count} maps of {size_wh[0]}×{size_wh[1]}, against PySODMetrics", ours, rival)


def detection(images: int) -> None:
    torch.manual_seed(0)
    corners, labels = 500 * torch.rand(images, 10, 2), torch.randint(3, (images, 10))
    boxes = torch.cat([corners, corners + 40 + 60 * torch.rand(images, 10, 2)], 2)
    targets = [{"boxes": own, "labels": kinds} for own, kinds in zip(boxes, labels, strict=True)]
    predictions = [
        {"boxes": own.repeat(9, 1) + 5 * torch.randn(90, 4), "labels": kinds.repeat(9), "scores": torch.rand(90) ** 4}
        for own, kinds in zip(boxes, labels, strict=True)
    ]

    def run(metrics: DetectionMetrics | MeanAveragePrecision) -> object:
        metrics.update(predictions, targets)
        return metrics.compute()

    name = f"mAP, {images} images of 90 detections, against torchmetrics on pycocotools"
    compare(name, lambda: run(DetectionMetrics()), lambda: run(MeanAveragePrecision()))


if __name__ == "__main__":
    saliency((481, 321), 30)
    saliency((1920, 1080), 3)
    detection(300)
