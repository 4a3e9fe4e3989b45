"""One count for a clip or an animal, from the counts of its frames."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from visionkit.detection.prediction.pipeline import DetectionResult
from visionkit.reports.pages import embed

RULE = (
    "The count of a clip or animal is the highest that at least a quarter of its frames reach, and at least two of "
    "them. One stray frame does not decide it, and neither do frames in which the probe was elsewhere."
)


def steady_count(frames: Counter[int]) -> int:
    """The count by `RULE`, from how many frames had each count.

    >>> steady_count(Counter([2, 2, 9, 2])), steady_count(Counter([0, 0, 0, 3, 3, 0])), steady_count(Counter([0, 1]))
    (2, 3, 0)
    """
    needed = min(max(math.ceil(frames.total() / 4), 2), frames.total())
    return max(count for count in frames if sum(n for other, n in frames.items() if other >= count) >= needed)


class _Frame(NamedTuple):
    confidence: float
    name: str
    number: int | None
    sizes_mm: np.ndarray | None
    picture: str


@dataclass
class Group:
    """The frames of one clip or animal, of which only the most confident one for each count is kept."""

    name: str
    drawn: bool = False
    frames: Counter[int] = field(default_factory=Counter)
    _best: dict[int, _Frame] = field(default_factory=dict)

    def add(self, result: DetectionResult) -> None:
        self.frames[result.count] += 1
        confidence = float(result.scores.sum())
        if result.count not in self._best or confidence > self._best[result.count].confidence:
            picture = embed(result.plot(), 480) if self.drawn else ""
            self._best[result.count] = _Frame(confidence, result.name, result.frame, result.sizes_mm, picture)

    @property
    def count(self) -> int:
        return steady_count(self.frames)

    @property
    def best(self) -> _Frame:
        """The most confident of the frames that show the group's count."""
        return self._best[self.count]

    def row(self) -> dict[str, Any]:
        best = self.best
        width, height = (
            best.sizes_mm.mean(0).round(1).tolist() if self.count and best.sizes_mm is not None else [None] * 2
        )
        return {
            "group": self.name,
            "found": self.count > 0,
            "count": self.count,
            "frames": self.frames.total(),
            "frames_with_count": self.frames[self.count],
            "best_file": best.name,
            "best_frame": best.number,
            "mean_width_mm": width,
            "mean_height_mm": height,
        }
