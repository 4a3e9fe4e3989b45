"""The metrics against the field's scorers."""

import warnings
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from contest import Entrant, contest

from visionkit.detection import DetectionMetrics
from visionkit.saliency import SaliencyMetrics
from visionkit.saliency.evaluation.measures import weighted_f
from visionkit.saliency.synthetic import scene


def saliency(ours: bool, weighted: bool, size_wh: tuple[int, int], count: int) -> Callable[[], object]:
    import py_sod_metrics as sod

    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    masks = [scene(rng, tuple(size_wh))[2] * np.uint8(255) for _ in range(count)]
    maps = [cv2.GaussianBlur(np.roll(mask, 9, 1), (31, 31), 0) for mask in masks]

    def own() -> object:
        if weighted:
            return [
                weighted_f(levels, np.arange(256) / 255, mask > 128) for levels, mask in zip(maps, masks, strict=True)
            ]
        metrics = SaliencyMetrics(weighted=False)
        metrics.update(map(torch.from_numpy, maps), map(torch.from_numpy, masks))
        return metrics.compute()

    def rival() -> object:
        scorers = [sod.WeightedFmeasure()] if weighted else [sod.Smeasure(), sod.Fmeasure(), sod.Emeasure(), sod.MAE()]
        for levels, mask in zip(maps, masks, strict=True):
            for scorer in scorers:
                scorer.step(levels, mask)
        return [scorer.get_results() for scorer in scorers]

    return own if ours else rival


def detection(kind: str, images: int) -> Callable[[], object]:
    from torchmetrics.detection import MeanAveragePrecision

    torch.manual_seed(0)
    corners, labels = 500 * torch.rand(images, 10, 2), torch.randint(3, (images, 10))
    boxes = torch.cat([corners, corners + 40 + 60 * torch.rand(images, 10, 2)], 2)
    targets = [{"boxes": own, "labels": kinds} for own, kinds in zip(boxes, labels, strict=True)]
    predictions = [
        {"boxes": own.repeat(9, 1) + 5 * torch.randn(90, 4), "labels": kinds.repeat(9), "scores": torch.rand(90) ** 4}
        for own, kinds in zip(boxes, labels, strict=True)
    ]

    # torchmetrics rounds COCO's thresholds to float32, which moves the fifth decimal.
    exact = {"rec_thresholds": np.linspace(0, 1, 101).tolist(), "iou_thresholds": np.linspace(0.5, 0.95, 10).tolist()}

    def run(kind: str = kind) -> float:
        rival = kind == "rival"
        metrics = (
            MeanAveragePrecision(backend="faster_coco_eval", **exact)
            if rival
            else DetectionMetrics(counts=kind == "counts")
        )
        metrics.update(predictions, targets)
        return float(metrics.compute()["map"])

    assert abs(run() - run("rival")) < 1e-6
    return run


def run(scratch: Path, _: str | None) -> None:
    for weighted, title in ((False, "S, F, E and MAE"), (True, "Weighted F")):
        for size_wh, count in (((481, 321), 30), ((1920, 1080), 3)):
            entrants = {
                name: Entrant(saliency, (name == "ours", weighted, size_wh, count)) for name in ("PySODMetrics", "ours")
            }
            contest(f"{title}, per map of {size_wh[0]}×{size_wh[1]}", entrants, items=count)
    kinds = {"torchmetrics on faster-coco-eval": "rival", "ours": "ours", "ours, with the counting measures": "counts"}
    for images in (100, 1000):
        entrants = {name: Entrant(detection, (kind, images)) for name, kind in kinds.items()}
        contest(f"COCO mAP, {images} images of 90 detections", entrants)
