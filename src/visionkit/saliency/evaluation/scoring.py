"""Saliency results against their masks, whether they come from a network or from a folder of maps."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from visionkit.data.matching import Matcher, only
from visionkit.data.names import parts, place, role_of
from visionkit.errors import VisionkitError
from visionkit.media.files import IMAGE_SUFFIXES, find_pictures
from visionkit.media.images import read_header, read_image
from visionkit.media.pixels import resize_image, shrink, size_of, to_rgb
from visionkit.runtime.scorer import Case, Curve, Scorer, Scores, gather
from visionkit.saliency.data.protocol import set_folder
from visionkit.saliency.data.samples import SaliencySample
from visionkit.saliency.evaluation.metrics import SaliencyMetrics
from visionkit.saliency.prediction.pipeline import SaliencyResult


class SaliencyScorer(Scorer):
    def __init__(self) -> None:
        super().__init__()
        self.metrics = SaliencyMetrics(dist_sync_fn=gather)

    def judge(self, sample: SaliencySample, result: SaliencyResult) -> Case:
        levels = result.levels
        self.metrics.update([torch.from_numpy(levels)], [torch.from_numpy(sample.mask())])
        assert self.metrics.last
        return Case(sample.name, float(self.metrics.last.scalars[0]), partial(_panels, sample, shrink(levels, 256)))

    def compute(self) -> tuple[dict[str, float], dict[str, Curve]]:
        curves = {name: curve.tolist() for name, curve in self.metrics.curves().items()}
        return {name: float(value) for name, value in self.metrics.compute().items()}, {
            "Precision and recall": Curve("recall", "precision", curves["recall"], curves["precision"]),
            "F-measure": Curve("threshold", "F", [level / 255 for level in range(256)], curves["f"]),
        }


def _panels(sample: SaliencySample, levels: np.ndarray) -> dict[str, np.ndarray]:
    panels = {"image": read_image(sample.path), "truth": to_rgb(sample.mask()), "prediction": to_rgb(levels)}
    return {name: resize_image(panel, size_of(levels)) for name, panel in panels.items()}


def score_files(predictions: Path, labels: Path, split: str | None) -> tuple[str, dict[str, Scores]]:
    """Score a folder of maps against the masks under `labels`. In a set or split that has maps, each mask needs one."""
    maps = find_pictures(predictions / "maps" if (predictions / "maps").is_dir() else predictions)
    pictures = find_pictures(labels)
    masks = {name: path for name, path in pictures.items() if role_of(name) == "label"} or pictures
    if split:
        masks = {name: path for name, path in masks.items() if _split(name) == split}
    found = Matcher(masks, loose=True).pair({_without_image_suffix(name): path for name, path in maps.items()})
    touched = {(_split(name), set_folder(name)) for name in found if name}
    if not touched:
        raise VisionkitError(f"No map in {predictions} is named like a mask in {labels}.")
    masks = {name: path for name, path in masks.items() if (_split(name), set_folder(name)) in touched}
    if missing := [name for name in masks if name not in found]:
        raise VisionkitError(f"{len(missing)} of the {len(masks)} masks have no map, such as {', '.join(missing[:3])}.")
    images = Matcher(masks, loose=True).pair({n: path for n, path in pictures.items() if role_of(n) == "image"})
    sets = {set_folder(name) for name in masks}
    scorers: dict[str, SaliencyScorer] = defaultdict(SaliencyScorer)
    for name, path in masks.items():
        image = images.get(name, [path])[0]
        sample = SaliencySample(image, name, header=read_header(image), mask_path=path)
        levels = cv2.cvtColor(read_image(only(found[name], "map")), cv2.COLOR_RGB2GRAY)
        subset = (set_folder(name) or "test") if len(sets) > 1 else ""
        scorers[subset].add(sample, SaliencyResult(levels.astype(np.float32) / 255))
    splits = "+".join(sorted({split or "test" for split, _ in touched}))
    return splits, {subset: scorer.finish() for subset, scorer in scorers.items()}


def _split(name: str) -> str | None:
    return place(parts(name)[0]).split


def _without_image_suffix(name: str) -> str:
    """`predict` writes 1.jpg.png where 1.png would be ambiguous."""
    folder, stem, suffix = parts(name)
    return f"{folder}/{stem}" + ("" if parts(stem)[2] in IMAGE_SUFFIXES else suffix)
