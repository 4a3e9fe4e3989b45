"""Detections against their labels, whether they come from a network or from a results file."""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.ops import box_iou

from visionkit.data.matching import Matcher
from visionkit.data.names import parts, place
from visionkit.data.problems import Problems
from visionkit.detection.data.formats.coco import is_coco, read_coco
from visionkit.detection.data.formats.description import find_description
from visionkit.detection.data.formats.labels import Labels, blame, number
from visionkit.detection.data.read import read_dataset
from visionkit.detection.data.samples import DetectionIndex, DetectionSample, are_lone
from visionkit.detection.evaluation.metrics import THRESHOLDS, DetectionMetrics
from visionkit.detection.plots import draw_boxes
from visionkit.detection.prediction.boxes import THRESHOLD, Detections
from visionkit.detection.prediction.pipeline import DetectionResult
from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import IMAGE_SUFFIXES, walk
from visionkit.media.images import read_image
from visionkit.media.pixels import scale_to
from visionkit.media.text import read_json
from visionkit.runtime.scorer import Case, Curve, Scorer, Scores, gather

ENOUGH_IMAGES, ENOUGH_EMPTY = 100, 20  # val images that can choose a threshold, whatever chose the last one


class DetectionScorer(Scorer):
    def __init__(self, names: list[str], threshold: float = THRESHOLD) -> None:
        super().__init__()
        self.metrics = DetectionMetrics(names, threshold, dist_sync_fn=gather)
        self._empty: list[bool] = []

    def judge(self, sample: DetectionSample, result: DetectionResult) -> Case:
        boxes, labels, crowds = sample.boxes, sample.labels(result.names), sample.crowds
        order = sample.id if isinstance(sample.id, int) else zlib.crc32(parts(sample.name)[1].encode(errors="replace"))
        target = {"boxes": boxes, "labels": labels, "iscrowd": crowds, "image_id": order}
        self._empty.append(bool(crowds.all()))
        self.metrics.update([result.candidates._asdict()], [target])
        # An image's quality is the mean, over true and counted boxes, of the best overlap with the other kind.
        iou = box_iou(torch.tensor(boxes[~crowds]), torch.tensor(result.boxes)).numpy()
        iou = iou * (labels[~crowds, None] == result.labels)
        overlaps = np.concatenate([iou.max(0, initial=0), iou.max(1, initial=0)])
        return Case(sample.name, float(overlaps.mean()) if len(overlaps) else 1.0, partial(_panels, sample, result))

    def tune(self, pipeline: Any) -> dict[str, Any]:
        flags = [flag for shard in gather(self._empty) for flag in shard]
        basis = {"images": len(flags), "empty": sum(flags)}
        if not is_as_good(basis, pipeline.threshold_basis):
            return {}
        self.metrics.threshold = self.metrics.best_threshold()
        return {"threshold": self.metrics.threshold, "threshold_basis": basis}

    def compute(self) -> tuple[dict[str, float], dict[str, Curve]]:
        recall, precision = (curve.tolist() for curve in self.metrics.curves().values())
        values = {name: float(value) for name, value in self.metrics.compute().items()}
        errors = self.metrics.count_errors().tolist()
        return values, {
            "Precision and recall at IoU 0.5": Curve("recall", "precision", recall, precision),
            "Count error": Curve("threshold", "mean absolute error", THRESHOLDS.tolist(), errors),
        }


def is_as_good(new: Mapping[str, int], old: Mapping[str, int]) -> bool:
    """Whether `new` validation images may replace a threshold that the `old` ones chose.

    They must be as many, or enough, and so must the empty ones and those with objects. Where the old empty images
    were not recorded, there may have been some.
    """
    if not old.get("images"):
        return True
    if "empty" not in old:
        return new["images"] >= min(old["images"], ENOUGH_IMAGES) and 0 < new["empty"] < new["images"]
    needed = min(old["images"] - old["empty"], ENOUGH_IMAGES), min(old["empty"], ENOUGH_EMPTY)
    return new["images"] - new["empty"] >= needed[0] and new["empty"] >= needed[1]


def _panels(sample: DetectionSample, result: DetectionResult) -> dict[str, np.ndarray]:
    if not sample.fingerprint:  # a COCO file was scored without its images
        return {}
    image = scale_to(read_image(sample.path), 256)
    scale = max(image.shape[:2]) / max(sample.header.size_wh)
    return {
        "truth": draw_boxes(image, sample.boxes * scale, sample.labels(result.names), result.names),
        "prediction": draw_boxes(image, result.boxes * scale, result.labels, result.names, result.scores),
    }


def score_files(predictions: Path, labels: Path, split: str | None) -> tuple[str, dict[str, Scores]]:
    """Score COCO results against a data set or a COCO file: all images of the splits that the results touch."""
    file = predictions / "detections.json" if predictions.is_dir() else predictions
    index = _read_labels(labels)
    index.problems.refuse_errors()
    samples = index.split(split) if split else index.samples
    names = list(index.classes)
    entries = read_json(file)
    rows, threshold = _read_results(file, entries, samples, index.classes, names), _threshold(file, entries)
    touched = {sample.split for sample in samples if sample.name in rows or not rows}
    scorer = DetectionScorer(names, threshold)
    for sample in samples:
        if sample.split in touched:
            scorer.add(sample, _result(rows.get(sample.name, []), names, threshold))
    if not touched:
        raise VisionkitError(f"{labels} has no {split or 'labelled'} images.")
    return "+".join(sorted(name or "test" for name in touched)), {"": scorer.finish()}


def _result(rows: list[list[float]], names: list[str], threshold: float) -> DetectionResult:
    table = np.array(sorted(rows, key=lambda row: -row[4])).reshape(-1, 6)
    found = Detections(table[:, :4].astype(np.float32), table[:, 4].astype(np.float32), table[:, 5].astype(int))
    return DetectionResult.of(lambda _: found, names, threshold)


def _threshold(file: Path, entries: list[dict[str, Any]]) -> float:
    """`predict` marks the boxes that it counted. Other methods' count from the usual score."""
    if not any("counted" in entry for entry in entries):
        return THRESHOLD
    with blame(file):
        return min((float(np.float32(entry["score"])) for entry in entries if entry.get("counted")), default=np.inf)


def _read_labels(path: Path) -> DetectionIndex:
    if path.suffix.lower() == ".json" and is_coco(content := read_json(path)):
        found, problems = Labels(), Problems()
        read_coco(path.name, path, content, found, problems)
        samples = [
            DetectionSample(path, entry.images[0].lstrip("/"), entry.split, objects=entry.boxes, id=entry.id)
            for entry in found.entries
        ]
        return DetectionIndex(path, samples, problems, classes=found.classes)
    if path.is_file():
        return read_dataset(path) if find_description([path]) else read_dataset(path.parent, path)
    if any(file.suffix.lower() in IMAGE_SUFFIXES for file in walk(path)) and place(path.name).role != "label":
        return read_dataset(path)
    # A folder of labels alone, such as labels/val or Annotations, has its images beside it.
    path = path.absolute()
    top = next((folder for folder in (path, path.parent) if place(folder.name).role == "label"), path)
    return read_dataset(top.parent, path)


def _read_results(
    file: Path, entries: Any, samples: list[DetectionSample], classes: dict[str, int], names: list[str]
) -> dict[str, list[list[float]]]:
    """Each image's rows of x1, y1, x2, y2, score and label. A class that the labels lack is added to `names`."""
    if not isinstance(entries, list):
        raise FileError(file, "is not a list of COCO results")
    with blame(file):
        stated = {entry["category_name"] for entry in entries if entry.get("category_name")}
    lone = are_lone(stated, names)
    if stated and stated.isdisjoint(names) and not lone:
        raise FileError(file, f"finds {', '.join(sorted(stated))}, but the labels have {', '.join(names)}")
    matcher = Matcher(sample.name for sample in samples)
    by_id: dict[str, list[str | None]] = defaultdict(list)
    for sample in samples:
        by_id[(parts(sample.name)[1].lstrip("0") or "0") if sample.id is None else str(sample.id)].append(sample.name)
    name_of = {str(id_): name for name, id_ in classes.items()}
    images: dict[Any, str | None] = {}
    rows = defaultdict(list)
    for position, entry in enumerate(entries, 1):
        with blame(file, item=f"result {position}"):
            key = entry.get("file_name") or entry["image_id"]
            if key not in images:
                found = [matcher.find(key, file)] if entry.get("file_name") else by_id.get(str(key), [None])
                if len(found) > 1:
                    raise ValueError(f"image {key} could mean {found[0]} or {found[1]}. Say which split is meant")
                images[key] = found[0]
            name = names[0] if lone else entry.get("category_name") or name_of.get(str(entry["category_id"]))
            if name is None:
                raise ValueError(f"the labels have no category {entry['category_id']}")
            names += [name] * (name not in names)
            x, y, width, height = map(number, entry["bbox"])
            if image := images[key]:
                rows[image].append([x, y, x + width, y + height, number(entry["score"]), names.index(name)])
    if entries and not rows:
        raise FileError(file, f"has no result for any labelled image. Its first is for {next(iter(images))}")
    return rows
