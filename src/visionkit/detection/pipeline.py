"""From an image to boxes and a count."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from visionkit.data.matching import without_companions
from visionkit.detection.boxes import THRESHOLD, Detections, counted, suppress
from visionkit.detection.geometry import Letterbox, sides
from visionkit.detection.plots import draw_boxes
from visionkit.errors import VisionkitError
from visionkit.media.files import replacing
from visionkit.media.images import read_image
from visionkit.media.pixels import size_of
from visionkit.reports.tables import write_csv
from visionkit.runtime.pipeline import Frame, Pipeline, Result


@dataclass
class DetectionResult(Result):
    """What was counted, best first: `boxes` (N, 4) as x1, y1, x2, y2 in the image's pixels, `scores` (N,), and
    `labels` (N,), which index `names`. `candidates` goes down to score 0.001, for average precision."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    names: list[str]
    candidates: Detections = field(repr=False)

    @classmethod
    def of(cls, candidates: Detections, names: list[str], threshold: float) -> "DetectionResult":
        return cls(*candidates.take(counted(candidates, threshold)), names, candidates)

    @property
    def count(self) -> int:
        return len(self.boxes)

    @property
    def counts(self) -> dict[str, int]:
        """The count of each class."""
        found = Counter(self.labels.tolist())
        return {name: found[label] for label, name in enumerate(self.names)}

    def draw(self, image: np.ndarray) -> np.ndarray:
        return draw_boxes(image, self.boxes, self.labels, self.names, self.scores)


@dataclass
class DetectionPipeline(Pipeline[DetectionResult]):
    """Images are letterboxed. `ids` are the classes' ids in the training labels; scores from `threshold` count."""

    names: list[str]
    ids: list[int]
    threshold: float = THRESHOLD
    max_boxes: int = 300

    def frames(self, images: dict[str, Path], depth: Any) -> Iterator[Frame]:
        return super().frames(without_companions(images), depth)

    def prepare(self, frame: Frame) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        if frame.depth is not None and str(frame.depth) != "none":
            raise VisionkitError("This model finds boxes in images, and takes no depth.")
        image = read_image(frame.image)
        return image, (Letterbox(size_of(image), self.size).image(image),)

    def finish(self, output: Tensor, size_wh: tuple[int, int]) -> DetectionResult:
        boxes, scores, labels = suppress(output, self.max_boxes)
        found = Detections(Letterbox(size_wh, self.size).restore(boxes), scores, labels)
        return DetectionResult.of(found.take(sides(found.boxes).min(1) > 0), self.names, self.threshold)

    def write(self, results: Iterable[tuple[DetectionResult, str]], folder: Path) -> str:
        per_class = [f"count {name}" for name in self.names] if len(self.names) > 1 else []
        rows, separator = [], "\n"
        with replacing(folder / "detections.json") as scratch, scratch.open("w", encoding="utf-8") as file:
            file.write("[")
            for position, (result, _) in enumerate(results):
                counts = dict(zip(per_class, result.counts.values(), strict=False))
                rows.append({"file_name": result.name, "count": result.count, **counts})
                for entry in self._coco_results(result, position):
                    file.write(separator + json.dumps(entry))
                    separator = ",\n"
            file.write("\n]\n")
        write_csv(folder / "counts.csv", rows, ["file_name", "count", *per_class])
        return f"{sum(row['count'] for row in rows)} object(s) in {len(rows)} image(s)"  # type: ignore[misc]

    def _coco_results(self, result: DetectionResult, position: int) -> Iterable[dict[str, Any]]:
        boxes, scores, labels = (column.tolist() for column in result.candidates)
        for (x1, y1, x2, y2), score, label in zip(boxes, scores, labels, strict=True):
            yield {
                "image_id": position,
                "file_name": result.name,
                "category_id": self.ids[label],
                "category_name": self.names[label],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": score,
            }
