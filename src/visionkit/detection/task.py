"""The detection task as the commands see it. `commands.tasks.Task` says what each name is for."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from visionkit import detection
from visionkit.detection.anchors import COCO_ANCHORS, coverage, fit_anchors
from visionkit.detection.dataset import read_dataset
from visionkit.detection.geometry import sides
from visionkit.detection.plots import draw_boxes
from visionkit.detection.samples import DetectionIndex, DetectionSample, are_lone
from visionkit.detection.synthetic import generate
from visionkit.errors import VisionkitError
from visionkit.media.images import read_image
from visionkit.media.pixels import fit

__all__ = ["generate", "read_dataset"]

LITE = "sacs_lite"
SIZES = (256, 640)  # the least and most that are chosen from the data
SMALL_BOX = 27  # pixels of input, which 19 in 20 boxes should reach
COUNTS = True
WEIGHTLESS = ("activation", "exit_activation", "upsampling")
QUALITY = "the mean IoU of each true and counted box with its best match"
LOWER_IS_BETTER = ("count_mae",)
TABLE_METRICS = ("map50", "map", "count_mae")


def recognise(names: Sequence[str]) -> bool:
    """Any folder may hold boxes."""
    return True


def wrote(predictions: Path) -> bool:
    return predictions.suffix.lower() == ".json" or (predictions / "detections.json").exists()


def prediction_types() -> tuple[Any, Any]:
    return detection.YOLOv7, detection.DetectionPipeline


def training_types() -> tuple[Any, Any]:
    return detection.DetectionModule, detection.DetectionDataModule


def score_files(predictions: Path, labels: Path, split: str | None) -> tuple[str, Any]:
    return detection.score_files(predictions, labels, split)


def write_predictions(results: Iterable[Any], destination: Any, pipeline: Any) -> tuple[str, list[Any]]:
    return detection.write_predictions(results, destination, pipeline)


def build(index: DetectionIndex | None, network: partial[Any], size: int | None) -> tuple[Any, Any]:
    """Anchors are fitted to the training boxes if the config says "fit", or if its own reach under 98% of them."""
    anchors, levels = network.keywords.get("anchors"), network.keywords.get("levels", 4)
    if index is None:
        return network(num_classes=1, anchors=None), detection.DetectionPipeline(size or SIZES[0], ["object"], [0])
    train = index.split("train")
    shares = np.concatenate([sides(s.boxes[~s.crowds]) / max(s.header.size_wh) for s in train])
    if not len(shares):
        raise VisionkitError(f"None of the {len(train)} training images has a box, so there is nothing to learn.")
    if size is None:
        wanted = SMALL_BOX / np.quantile(np.sqrt(shares.prod(1)), 0.05)
        size = 32 * round(np.clip(min(wanted, np.median([max(s.header.size_wh) for s in train])), *SIZES) / 32)
    sizes = (shares * size).clip(min=1)
    if anchors == "fit" or coverage(sizes, np.array(anchors or COCO_ANCHORS[:levels])) < 0.98:
        anchors = fit_anchors(sizes, levels).round(1).tolist()
        index.notes.append("The anchors are fitted to the training boxes.")
    most = max(300, 2 * max(len(sample.objects) for sample in train))
    built, classes = network(num_classes=len(index.classes), anchors=anchors), index.classes
    return built, detection.DetectionPipeline(
        size, [*classes], [*classes.values()], max_boxes=most, stride=built.stride
    )


def start_from(network: Any, pipeline: Any, weights: dict[str, Any], old: Any) -> list[str]:
    """The heads keep their boxes and objectness, and the outputs of each class that has kept its name."""
    if len(pipeline.names) == 1:  # a lone class's output serves the extent term alone
        kept, new = {5: 5} if len(old.names) == 1 else {}, []
    else:
        known = old.names if len(old.names) > 1 else []
        kept = {5 + label: 5 + known.index(name) for label, name in enumerate(pipeline.names) if name in known}
        new = [name for name in pipeline.names if name not in known]
    rows = {row: row for row in range(5)} | kept
    weights = network.with_classes(weights, rows) | {"anchors": network.anchors}
    return network.start_from(weights) + [f"the class {name}" for name in new]


def adapt(index: DetectionIndex, pipeline: Any) -> None:
    """Match the data's classes to the model's by name. Two lone classes are taken for one."""
    present = {box.name for sample in index.samples for box in sample.objects}
    unknown = sorted(present - set(pipeline.names))
    if not unknown:
        return
    lone = are_lone(index.classes, pipeline.names)
    if len(unknown) == len(present) and not lone:
        raise VisionkitError(f"The model knows {', '.join(pipeline.names)}, but the data has {', '.join(unknown)}.")
    for sample in index.samples:
        renamed = [box._replace(name=pipeline.names[0]) for box in sample.objects] if lone else sample.objects
        sample.objects = [box for box in renamed if box.name in pipeline.names]
    outcome = f"taken for its one class, {pipeline.names[0]}" if lone else "left out"
    index.problems.warn(index.root, f"the model does not know {', '.join(unknown)}: those boxes are {outcome}")


def describe(index: DetectionIndex) -> tuple[dict[str, Any], dict[str, list[dict[str, Any]]]]:
    splits, per_split = [], {}
    for split, samples in index.splits.items():
        counts = [len(sample.objects) for sample in samples]
        row = {"images": len(samples), "boxes": sum(counts), "background": counts.count(0), "most boxes": max(counts)}
        splits.append({"split": split, **row})
        per_split[split] = Counter(box.name for sample in samples for box in sample.objects)
    corners: dict[str, list[Any]] = {name: [] for name in index.classes}
    for sample in index.samples:
        for box in sample.objects:
            corners[box.name].append(box.corners)
    classes = []
    for name, own in corners.items():
        sizes = np.percentile(sides(np.array(own)), (0, 50, 100), axis=0) if own else ()
        spread = {
            key: f"{w:.0f}×{h:.0f}" for key, (w, h) in zip(("least px", "median px", "most px"), sizes, strict=False)
        }
        classes.append({"class": name, **{split: found[name] for split, found in per_split.items()}, **spread})
    totals = {name: len(own) for name, own in corners.items() if own}
    return {"boxes": sum(totals.values()), "classes": totals, "box_sizes": classes}, {
        "Splits": splits,
        "Boxes": classes,
    }


def draw_sample(index: DetectionIndex, sample: DetectionSample) -> np.ndarray:
    image, names = fit(read_image(sample.path), 384), list(index.classes)
    return draw_boxes(image, sample.boxes * 384 / max(sample.header.size_wh), sample.labels(names), names)
