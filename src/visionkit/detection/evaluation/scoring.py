"""Detections against their labels, whether they come from a network or from a results file."""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visionkit.data.names import parts
from visionkit.detection.data.samples import DetectionSample
from visionkit.detection.evaluation.disagreement import disagreement, quality
from visionkit.detection.evaluation.matching import CORNERS, LABEL, SCORE, THRESHOLDS, Matching
from visionkit.detection.evaluation.measures import count_measures, measures
from visionkit.detection.plots import draw_boxes
from visionkit.detection.prediction.boxes import THRESHOLD, Detections, counted
from visionkit.detection.prediction.counting import count_of_stills
from visionkit.detection.prediction.pipeline import DetectionResult
from visionkit.media.images import read_image
from visionkit.media.pixels import scale_to
from visionkit.reports.intervals import Arrays
from visionkit.reports.pages import Section
from visionkit.reports.tables import Best, Column
from visionkit.runtime.scorer import Case, Curve, Details, Judged, Scorer

ENOUGH_IMAGES, ENOUGH_EMPTY = 100, 20  # val images that can choose a threshold, whatever chose the last one
_PER_CLASS = ("precision", "recall", "f1", "ap50", "ap", "count_mae", "count_bias")


class Boxes(NamedTuple):
    """An image's `candidates`, and which of them are `countable`: counted, if their score reaches the threshold."""

    candidates: Detections
    countable: np.ndarray

    @classmethod
    def after_nms(cls, candidates: Detections, threshold: float) -> "Boxes":
        countable = np.zeros(len(candidates.scores), bool)
        countable[counted(candidates, min(threshold, THRESHOLDS[0]))] = True
        return cls(candidates, countable)

    def counted(self, threshold: float) -> Detections:
        return self.candidates.take(self.countable & (self.candidates.scores >= np.float64(threshold)))


class DetectionScorer(Scorer):
    def __init__(self, names: list[str], threshold: float = THRESHOLD) -> None:
        super().__init__()
        self.names, self.threshold = names, threshold

    def judge(self, sample: DetectionSample, result: DetectionResult | Boxes) -> tuple[Case, Any]:
        boxes = result if isinstance(result, Boxes) else Boxes.after_nms(result.candidates, self.threshold)
        labelled = Detections(sample.boxes, np.ones(len(sample.objects)), sample.labels(self.names))
        truth, found = labelled.take(~sample.crowds), boxes.counted(self.threshold)
        doubt = disagreement(truth, labelled.take(sample.crowds), boxes.candidates)
        # A COCO file may be scored without its images.
        panels = partial(draw, sample.path, truth, found, self.names, 256) if sample.fingerprint else dict
        return Case(sample.name, quality(truth, found), doubt, not len(truth.labels), panels), (boxes, doubt)

    def tune(self, pipeline: Any) -> dict[str, Any]:
        matching = self._matching(self.gathered())
        basis = {"images": matching.images, "empty": int((matching.per_image(matching.objects) == 0).sum())}
        if not is_as_good(basis, pipeline.threshold_basis):
            return {}
        self.threshold = matching.best_threshold()
        return {"threshold": self.threshold, "threshold_basis": basis}

    def compute(self, judged: Judged) -> tuple[dict[str, float], dict[str, Curve]]:
        matching = self._matching(judged)
        values, outcomes = measures(matching, self.names), matching.outcomes()
        animals = _animals(judged, outcomes)
        if not animals["animal_first"].all():
            values["animals"] = int(animals["animal_first"].sum())
            values |= count_measures(outcomes | animals)
        recall, precision = np.linspace(0, 1, 101).tolist(), matching.mean_precision().tolist()
        errors = matching.count_errors().tolist()
        return values, {
            "Precision and recall at IoU 0.5": Curve("recall", "precision", recall, precision),
            "Count error": Curve("threshold", "mean absolute error", THRESHOLDS.tolist(), errors),
        }

    def describe(self, judged: Judged) -> Details:
        matching, samples = self._matching(judged), [sample for sample, _ in judged]
        outcomes, objects, found = matching.outcomes(), matching.objects, matching.found
        columns = {key: own.tolist() for key, own in outcomes.items()} | {
            "top_score": [float(boxes.candidates.scores.max(initial=0)) for _, (boxes, _) in judged],
            "disagreement": [doubt for _, (_, doubt) in judged],
        }
        arrays = {
            **outcomes,
            **_animals(judged, outcomes),
            "signature": np.array([(len(own.objects), own.boxes.sum() / max(own.boxes.size, 1)) for own in samples]),
            "ids": _ids(samples),
            "candidates": matching.per_image(found),
            "candidate_labels": found[:, LABEL].astype(np.int32),
            "candidate_scores": found[:, SCORE].astype(np.float32),
            "candidate_matches": matching.candidate_matches().clip(max=0).astype(np.int8),
            "true_labels": objects[:, LABEL].astype(np.int32),
            "true_boxes": objects[:, CORNERS].astype(np.float32),
            "counted": matching.counted[:, 1:7].astype(np.float32),
            "classes": np.array(self.names),
        }
        return Details(samples, columns, arrays, self._class_sections(matching))

    def _matching(self, judged: Judged) -> Matching:
        found, truths = [], []
        for image, (sample, ((candidates, countable), _)) in enumerate(judged):
            boxes, scores, labels = candidates
            found.append(np.column_stack([np.full(len(scores), image), boxes, labels, scores, countable]))
            own = sample.labels(self.names)
            truths.append(np.column_stack([np.full(len(own), image), sample.boxes, own, sample.crowds]))
        ids = _ids([sample for sample, _ in judged])
        return Matching(ids, np.concatenate(found, dtype=float), np.concatenate(truths, dtype=float), self.threshold)

    def _class_sections(self, matching: Matching) -> list[Section]:
        values, matrix = measures(matching, self.names), matching.confusion(len(self.names))
        classes = [
            {"class": name, "objects": int(row.sum()), **{key: values.get(f"{key}/{name}") for key in _PER_CLASS}}
            for name, row in zip(self.names, matrix, strict=False)
        ]
        names = [*self.names, "(background)"]
        confusion: list[dict[Any, Any]] = [{"true class": name} for name in names]
        for (true, predicted), count in np.ndenumerate(matrix):
            text = None if true == predicted == len(self.names) else str(count)
            confusion[true][Column("predicted", names[predicted])] = Best(text) if text and true == predicted else text
        note = "Counted boxes at IoU 0.5. The last column holds the missed objects, and the last row the false boxes."
        return [
            Section("Classes, per frame", table=classes, file="per_class.csv"),
            Section("Confusion matrix", [note], confusion, file="confusion.csv"),
        ]


def _ids(samples: list[DetectionSample]) -> np.ndarray:
    """An order of the images for equal scores, which is the same wherever the images lie."""
    return np.array(
        [
            own.id if isinstance(own.id, int) else zlib.crc32(parts(own.name)[1].encode(errors="replace"))
            for own in samples
        ],
        float,
    )


def _animals(judged: Judged, outcomes: Arrays) -> Arrays:
    """Each animal's outcome, in the row of its first frame. Its counts follow `predict`'s rule for stills."""
    frames = defaultdict(list)
    for position, (sample, _) in enumerate(judged):
        frames[sample.named_group or sample.name].append(position)
    first, positive = np.zeros((2, len(judged)), bool)
    true, predicted = np.zeros((2, len(judged)), int)
    for own in frames.values():
        labelled, found = outcomes["true_count"][own].tolist(), outcomes["predicted_count"][own].tolist()
        first[own[0]], positive[own[0]] = True, any(labelled)
        if len(frames) < len(judged):
            true[own[0]], predicted[own[0]] = max(count_of_stills(labelled), any(labelled)), count_of_stills(found)
    return {"animal_first": first, "animal_positive": positive, "animal_true": true, "animal_predicted": predicted}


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


def draw(
    path: Path, truth: Detections, found: Detections, names: list[str], side: int | None = None
) -> dict[str, np.ndarray]:
    """The image with its true boxes and with its counted ones, scaled to `side` or at full size."""
    whole = read_image(path)
    image = scale_to(whole, side) if side else whole
    scale = max(image.shape[:2]) / max(whole.shape[:2])
    return {
        "truth": draw_boxes(image, truth.boxes * scale, truth.labels, names),
        "prediction": draw_boxes(image, found.boxes * scale, found.labels, names, found.scores),
    }


def draw_saved(arrays: Arrays, image: int) -> dict[str, np.ndarray]:
    """`draw` at full size, from what `DetectionScorer.describe` saved."""
    true, predicted = (
        slice(arrays[key][:image].sum(), arrays[key][: image + 1].sum()) for key in ("true_count", "predicted_count")
    )
    rows, labels, path = arrays["counted"][predicted], arrays["true_labels"][true], Path(arrays["path"][image])
    truth = Detections(arrays["true_boxes"][true], np.ones(len(labels)), labels)
    found = Detections(rows[:, :4], rows[:, 5], rows[:, 4].astype(int))
    return {"image": read_image(path), **draw(path, truth, found, arrays["classes"].tolist())}
