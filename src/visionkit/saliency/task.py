"""The saliency task as the commands see it. `commands.tasks.Task` says what each name is for."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from visionkit import saliency
from visionkit.data.names import parts
from visionkit.errors import VisionkitError
from visionkit.media.images import read_image
from visionkit.media.pixels import resize, shrink, size_of, to_rgb
from visionkit.saliency.dataset import SaliencyIndex, SaliencySample, read_dataset, recognise
from visionkit.saliency.plots import draw_map
from visionkit.saliency.synthetic import generate

__all__ = ["generate", "read_dataset", "recognise"]

LITE = "lfss_lite"
SIZES = (128, 256)  # the least and most that are chosen from the data
COUNTS = False
WEIGHTLESS = ("drop_path",)
QUALITY = "the image's S-measure"
LOWER_IS_BETTER = ("mae",)
TABLE_METRICS = ("s_measure", "max_f", "max_e", "mae")


def wrote(predictions: Path) -> bool:
    return predictions.suffix.lower() != ".json" and not (predictions / "detections.json").exists()


def prediction_types() -> tuple[Any, Any]:
    return saliency.LFSS, saliency.SaliencyPipeline


def training_types() -> tuple[Any, Any]:
    return saliency.SaliencyModule, saliency.SaliencyDataModule


def score_files(predictions: Path, labels: Path, split: str | None) -> tuple[str, Any]:
    return saliency.score_files(predictions, labels, split)


def write_predictions(results: Iterable[Any], destination: Any, pipeline: Any) -> tuple[str, list[Any]]:
    return saliency.write_predictions(results, destination, pipeline)


def build(index: SaliencyIndex | None, network: Callable[..., Any], size: int | None) -> tuple[Any, Any]:
    if size is None:
        own = np.median([max(sample.header.size_wh) for sample in index.split("train")]) if index else SIZES[1]
        size = 32 * round(np.clip(own, *SIZES) / 32)
    depth = index.has_depth if index else True
    return network(depth=depth), saliency.SaliencyPipeline(size, depth)


def start_from(network: Any, pipeline: Any, weights: dict[str, Any], old: Any) -> list[str]:
    return network.start_from(weights)


def adapt(index: SaliencyIndex, pipeline: Any) -> None:
    if pipeline.depth and index.wants_depth and not index.has_depth:
        raise VisionkitError(f"The model was trained with depth, but {index.root} has none. Say depth=none to go on.")


def describe(index: SaliencyIndex) -> tuple[dict[str, Any], dict[str, list[dict[str, Any]]]]:
    splits = [
        {
            "split": split,
            "images": len(samples),
            "median salient share": float(np.median([sample.area for sample in samples])),
            "empty masks": sum(sample.area == 0 for sample in samples),
        }
        for split, samples in index.splits.items()
    ]
    folders: dict[str, list[SaliencySample]] = {}
    for sample in index.samples:
        if sample.depth_facts:
            folders.setdefault(parts(sample.name)[0] or ".", []).append(sample)
    depth = [{"images in": folder, **_depth_row(samples)} for folder, samples in folders.items()]
    return {"boxes": 0, "classes": {}, "depth": depth}, {"Splits": splits, "Depth": depth}


def _depth_row(samples: list[SaliencySample]) -> dict[str, Any]:
    facts = [sample.depth_facts for sample in samples if sample.depth_facts]
    votes = Counter(fact.object_high for fact in facts)
    high, low = votes[True], votes[False]
    # Salient objects are usually nearer than the rest of the scene.
    polarity = "near is bright" if high > 2 * low else "near is dark" if low > 2 * high else "unclear"
    return {
        "type": ", ".join(sorted({fact.dtype for fact in facts})),
        "range": f"{min(fact.low for fact in facts):g} to {max(fact.high for fact in facts):g}",
        "holes": float(np.mean([fact.holes for fact in facts])),
        "polarity": polarity,
        "maps that agree": f"{max(high, low)} of {len(facts)}",
    }


def draw_sample(index: SaliencyIndex, sample: SaliencySample) -> np.ndarray:
    image, depth = shrink(read_image(sample.path), 384), sample.depth()
    marked = draw_map(image, sample.mask())
    return np.hstack([image, marked] if depth is None else [marked, to_rgb(resize(depth, size_of(image)))])
