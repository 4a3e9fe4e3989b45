"""From an image to boxes and a count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from visionkit.data.matching import without_companions
from visionkit.detection.geometry import Letterbox, sides
from visionkit.detection.plots import draw_boxes
from visionkit.detection.prediction import appearance
from visionkit.detection.prediction.boxes import (
    MOST_CANDIDATES,
    THRESHOLD,
    Candidates,
    Detections,
    counted,
    select_candidates,
    suppress,
)
from visionkit.detection.prediction.counting import frames_needed
from visionkit.detection.prediction.graph import counting_graph
from visionkit.detection.tracking.tracker import FAINT, Tracker
from visionkit.errors import VisionkitError
from visionkit.media.footage import DEFAULT_RATE
from visionkit.media.images import read_image
from visionkit.media.pixels import size_of
from visionkit.reports.pages import Section, embed, render
from visionkit.runtime.pipeline import Frame, Pipeline, Result

if TYPE_CHECKING:  # an export predicts without torch
    from torch import Tensor


@dataclass
class DetectionResult(Result):
    """What was counted, best first: `boxes` (N, 4) as x1, y1, x2, y2 in the image's pixels, `scores` (N,), and
    `labels` (N,), which index `names`. Scores from `threshold` count. `find` gives the boxes down to any score.

    Under `track=True`, `ids` (N,) number the objects of a clip from 1, with -1 for one that has not yet been seen
    steadily. `total` is how many the clip has shown so far, and `tracks` has the `Tracker`'s row for each box.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    names: list[str]
    threshold: float = field(repr=False)
    find: Callable[[float], Detections] = field(repr=False)
    ids: np.ndarray | None = None
    total: int | None = None
    tracks: np.ndarray | None = field(default=None, repr=False)

    @classmethod
    def of(cls, find: Callable[[float], Detections], names: list[str], threshold: float) -> DetectionResult:
        found = find(threshold)
        return cls(*found.take(counted(found, threshold)), names, threshold, find)

    @cached_property
    def candidates(self) -> Detections:
        """The boxes down to score 0.001, for average precision. They cost more than the count, so they wait for use."""
        return self.find(0)

    @property
    def count(self) -> int:
        return len(self.boxes)

    @property
    def top_score(self) -> float:
        """The score of the best candidate, counted or not."""
        return float((self.scores if self.count else self.candidates.scores).max(initial=0))

    @property
    def counts(self) -> dict[str, int]:
        """The count of each class."""
        found = Counter(self.labels.tolist())
        return {name: found[label] for label, name in enumerate(self.names)}

    @property
    def sizes_mm(self) -> np.ndarray | None:
        """(N, 2) widths and heights in millimetres, if the scale is known."""
        return sides(self.boxes) * self.mm_per_pixel if self.mm_per_pixel else None

    def rows(self) -> list[dict[str, Any]]:
        """A row for each counted box."""
        rows = [
            {"class": self.names[label], "score": round(score, 3)}
            | {key: round(x, 1) for key, x in zip(("x1", "y1", "x2", "y2"), box, strict=True)}
            for box, score, label in zip(self.boxes.tolist(), self.scores.tolist(), self.labels, strict=True)
        ]
        for row, (width, height) in zip(rows, [] if self.sizes_mm is None else self.sizes_mm.tolist(), strict=False):
            row |= {"width_mm": round(width, 2), "height_mm": round(height, 2)}
        return rows

    def _repr_html_(self) -> str:
        return render([Section(pictures=[(self.name, embed(self.plot(), 592))], table=self.rows())])

    def draw(self, image: np.ndarray) -> np.ndarray:
        ids, total = (None, None) if self.tracks is None else (self.ids, self.total)
        return draw_boxes(image, self.boxes, self.labels, self.names, self.scores, ids, total)


@dataclass
class DetectionPipeline(Pipeline[DetectionResult]):
    """Images are letterboxed to `stride`. `ids` are the classes' ids in the training labels.

    Scores from `threshold` count. `max_boxes` and `voting` are those of `suppress`.
    """

    names: list[str]
    ids: list[int]
    threshold: float = THRESHOLD
    max_boxes: int = 300
    stride: int = 64
    voting: float | None = None
    threshold_basis: dict[str, int] = field(default_factory=dict)  # the val "images" that chose it; the "empty" ones
    appearances: list[appearance.Appearance] = field(default_factory=list, repr=False)  # of the training images

    def letterbox(self, size_wh: tuple[int, int]) -> Letterbox:
        return Letterbox(size_wh, self.size, self.stride)

    def inherit(self, old: DetectionPipeline, seen: Mapping[str, Sequence[str]]) -> None:
        """A model that counts the same things keeps its threshold, until validation gives it a basis as good."""
        if set(self.names) == set(old.names) or len(self.names) == len(old.names) == 1:
            self.threshold = old.threshold
            self.threshold_basis = old.threshold_basis or {"images": len(seen.get("val", ()))}
            self.appearances = [*self.appearances, *old.appearances][:4]  # it still knows what it was trained on before

    def learn_from(self, images: Sequence[Path]) -> None:
        self.appearances = [learnt] if (learnt := appearance.learn_appearance(images)) else []

    def is_usable(self, image: np.ndarray) -> bool:
        """Whether an RGB picture is neither blank nor noise, and is like those that the model was trained on."""
        return appearance.is_usable(image, self.appearances)

    def track(self, results: Iterable[DetectionResult], one_clip: bool = False) -> Iterator[DetectionResult]:
        """The same results with `ids` and `total`. Each file starts again, and with `one_clip` all stills are one."""

        def clip_of(result: DetectionResult) -> str | None:
            return None if one_clip and result.frame is None else result.name

        for name, own in groupby(results, clip_of):
            tracker = None
            for result in own:
                if name is not None and result.frame is None:  # a still: nothing to follow
                    result.ids, result.total = np.arange(1, result.count + 1), result.count
                    yield result
                    continue
                if tracker is None or result.frame == 0:
                    length, frame_rate = result.clip[:2] if result.clip else (1, DEFAULT_RATE)
                    tracker = Tracker(self.threshold, frame_rate, frames_needed(frame_rate, length if name else 0))
                faint = result.find(FAINT * self.threshold)
                result.tracks = tracker.update(result.pixels, faint.take(counted(faint, FAINT * self.threshold)))
                result.ids, result.total = result.tracks["id"], tracker.total
                yield result

    def notes(self, split: str) -> list[str]:
        note = f"Boxes count from score {self.threshold:g}."
        if images := self.threshold_basis.get("images"):
            empty = f", {self.threshold_basis['empty']} of them empty" if "empty" in self.threshold_basis else ""
            note += f" Training chose the model's threshold on {images} val images{empty}."
        if split == "val":
            note += " The count's errors are optimistic on the images that chose the threshold."
        return [note]

    def frames(self, images: dict[str, Path], depth: Any) -> Iterator[Frame]:
        return super().frames(without_companions(images), depth)

    def prepare(self, frame: Frame) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        if frame.depth is not None and str(frame.depth) != "none":
            raise VisionkitError("This model finds boxes in images, and takes no depth.")
        image = read_image(frame.image)
        return image, (self.letterbox(size_of(image)).image(image),)

    def decode(self, output: Any) -> Tensor:
        rows, columns = output.decode() if hasattr(output, "decode") else output, 5 + len(self.names)
        if (shape := tuple(getattr(rows, "shape", ())))[2:] != (columns,):
            raise VisionkitError(
                f"A detector must return a YOLOv7Output, or rows (B, N, {columns}) of centre x, centre y, w, h, "
                f"objectness and each class's probability, but this one returns {shape or type(rows).__name__}."
            )
        return rows.float()

    def finish(self, output: np.ndarray | Tensor, size_wh: tuple[int, int]) -> DetectionResult:
        candidates = select_candidates(output, self.max_boxes, self.threshold)
        find = partial(_find, candidates, self.letterbox(size_wh), self.max_boxes, self.voting, self.threshold)
        return DetectionResult.of(find, self.names, self.threshold)

    def finishing_graph(self) -> str:
        return counting_graph(len(self.names), self.threshold, self.voting, MOST_CANDIDATES * self.max_boxes)


def _find(
    candidates: Candidates, letterbox: Letterbox, max_boxes: int, voting: float | None, threshold: float, least: float
) -> Detections:
    boxes, scores, labels = suppress(candidates, max_boxes, voting, least, threshold)
    found = Detections(letterbox.restore(boxes), scores, labels)
    return found.take(sides(found.boxes).min(1) > 0)
