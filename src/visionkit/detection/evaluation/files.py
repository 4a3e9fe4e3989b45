"""Detections in files of COCO results: scoring them, ours or another method's, and saving them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from visionkit.data.matching import Matcher
from visionkit.data.names import parts, place
from visionkit.data.problems import Problems
from visionkit.data.saved_split import find_images
from visionkit.data.splits import group_given
from visionkit.detection.data.formats.coco import is_coco, read_coco
from visionkit.detection.data.formats.description import find_description
from visionkit.detection.data.formats.labels import Labels, blame, number
from visionkit.detection.data.read import read_dataset
from visionkit.detection.data.samples import DetectionIndex, DetectionSample, are_lone
from visionkit.detection.evaluation.scoring import Boxes, DetectionScorer
from visionkit.detection.prediction.boxes import THRESHOLD, Detections
from visionkit.detection.prediction.outputs import coco_results
from visionkit.detection.prediction.pipeline import DetectionResult
from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import IMAGE_SUFFIXES, walk, write_json
from visionkit.media.text import read_json
from visionkit.runtime.scorer import Scores, gather, is_first_process

RESULTS = "detections.json"


def score_files(
    predictions: Path,
    labels: Path,
    split: str | None = None,
    group: str = "auto",
    images: Collection[str] | None = None,
    threshold: float | None = None,
) -> tuple[str, dict[str, Scores]]:
    """Score COCO results against a dataset or a COCO file: the `images` of these names, or else all images of the
    splits that the results touch."""
    file = predictions / RESULTS if predictions.is_dir() else predictions
    index = _read_labels(labels)
    index.problems.refuse_errors()
    samples = index.split(split) if split else index.samples
    if images is not None:
        wanted = find_images(Matcher(sample.name for sample in samples), images, labels)
        samples = [sample for sample in samples if sample.name in wanted]
    names, entries = list(index.classes), read_json(file)
    rows = _read_results(file, entries, samples, index.classes, names)
    touched = {sample.split for sample in samples if sample.name in rows or not rows or images is not None}
    if not touched:
        raise VisionkitError(f"{labels} has no {split or 'labelled'} images.")
    split = "+".join(sorted({name or "test" for name in touched}))
    index.samples = [sample for sample in samples if sample.split in touched]
    for sample in index.samples:
        sample.split = "test"
    group_given(index, group)

    ours = any("counted" in entry for entry in entries)
    tables = {name: np.array(sorted(own, key=lambda row: -row[4]), np.float32) for name, own in rows.items()}
    with blame(file):
        marked = min((float(np.float32(entry["score"])) for entry in entries if entry.get("counted")), default=np.inf)
    threshold = threshold or (marked if ours else THRESHOLD)
    scorer = DetectionScorer(names, threshold)
    for sample in index.samples:
        table = tables.get(sample.name, np.zeros((0, 7), np.float32))
        found = Detections(table[:, :4], table[:, 4], table[:, 5].astype(int))
        countable = np.ones(len(table), bool)  # another method's boxes are final
        if ours:  # `predict` marks those that it counted. The ones below its threshold still need its last NMS
            countable = np.where(found.scores >= marked, table[:, 6] > 0, Boxes.after_nms(found, threshold).countable)
        scorer.add(sample, Boxes(found, countable))
    return split, {"": scorer.finish()}


@contextmanager
def saving(
    folder: Path, samples: Sequence[DetectionSample], ids: list[int]
) -> Iterator[Callable[[DetectionSample, DetectionResult], None]]:
    """Gives a function that adds a result to the folder's file of COCO results. Every process must enter this."""
    positions = {sample.name: position for position, sample in enumerate(samples)}
    entries: list[dict[str, Any]] = []

    def add(sample: DetectionSample, result: DetectionResult) -> None:
        image = {"image_id": positions[sample.name] if sample.id is None else sample.id, "file_name": sample.name}
        entries.extend(image | entry for entry in coco_results(result, ids))

    yield add
    shards = gather(entries)
    if is_first_process():
        merged = sorted((entry for shard in shards for entry in shard), key=lambda entry: entry["file_name"])
        write_json(folder / RESULTS, merged)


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
    """Each image's rows of x1, y1, x2, y2, score, label and counted. A class that the labels lack joins `names`."""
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
            if name not in names:
                names.append(name)
            x, y, width, height = map(number, entry["bbox"])
            if image := images[key]:
                score, label = number(entry["score"]), names.index(name)
                rows[image].append([x, y, x + width, y + height, score, label, bool(entry.get("counted"))])
    if entries and not rows:
        raise FileError(file, f"has no result for any labelled image. Its first is for {next(iter(images))}")
    return rows
