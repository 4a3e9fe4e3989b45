"""One count for a clip or an animal, from the counts of its frames."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from visionkit.detection.prediction.pipeline import DetectionResult
from visionkit.reports.pages import embed

STRETCH, FLICKER = 0.15, 0.05  # seconds: how long a count must hold, and the longest dropout that does not break it
STILLS_RATE = 20  # stills may be the frames of a clip, saved one by one
RULE = (
    f"The count is the most seen at once: the highest number that holds for {STRETCH:g} seconds in any one clip. "
    "One stray frame does not decide it, and neither does the time spent searching."
)


class SteadyCount:
    """The highest count that holds for an unbroken stretch of frames, in constant memory.

    A very short clip needs a quarter of its frames, and at least two. Stills have no certain order, so a quarter of
    them also suffices wherever they stand.

    >>> steady = SteadyCount(frame_rate=25)
    >>> for count in [0] * 70 + [9] + [0] * 9 + [2, 2, 0, 2, 3]:
    ...     steady.add(count)
    >>> steady.count
    2
    """

    def __init__(self, frame_rate: float | None) -> None:
        self.stills, frame_rate = frame_rate is None, frame_rate or STILLS_RATE
        self.stretch, self.gap = max(math.ceil(STRETCH * frame_rate), 2), max(int(FLICKER * frame_rate), 1)
        self.frames = Counter[int]()
        # Column k is for frames with more than k objects: the latest one, and the current and longest stretch.
        self._runs = np.zeros((3, 0), int)

    def add(self, count: int) -> None:
        if count > self._runs.shape[1]:
            self._runs = np.pad(self._runs, ((0, 0), (0, count - self._runs.shape[1])))
        now, (latest, current, longest) = self.frames.total(), self._runs[:, :count]
        current[:] = np.where(now - latest > self.gap + 1, 1, current + 1)
        latest[:], longest[:] = now, np.maximum(longest, current)
        self.frames[count] += 1

    @property
    def count(self) -> int:
        quarter = min(max(math.ceil(self.frames.total() / 4), 2), self.frames.total())
        count = np.count_nonzero(self._runs[2] >= min(self.stretch, quarter))
        if self.stills:
            count = max(count, sorted(self.frames.elements())[-quarter])
        return min(seen for seen in self.frames if seen >= count)


def count_of_stills(counts: Iterable[int]) -> int:
    """An animal's count from those of its stills, in order of name."""
    steady = SteadyCount(None)
    for count in counts:
        steady.add(count)
    return steady.count


class _Frame(NamedTuple):
    confidence: float
    name: str
    number: int | None
    sizes_mm: np.ndarray | None
    picture: str


@dataclass
class Group:
    """The clips and stills of one animal. Only the most confident frame for each count is kept."""

    name: str
    drawn: bool = False
    frames: Counter[int] = field(default_factory=Counter)
    _clips: dict[str | None, SteadyCount] = field(default_factory=dict)
    _best: dict[int, _Frame] = field(default_factory=dict)

    def add(self, result: DetectionResult) -> None:
        clip = None if result.frame is None else result.clip
        self._clips.setdefault(clip and result.name, SteadyCount(clip and clip.rate)).add(result.count)
        self.frames[result.count] += 1
        confidence = float(result.scores.sum()) if result.count else result.top_score
        if result.count not in self._best or confidence > self._best[result.count].confidence:
            picture = embed(result.plot(), 480) if self.drawn else ""
            self._best[result.count] = _Frame(confidence, result.name, result.frame, result.sizes_mm, picture)

    @property
    def count(self) -> int:
        return max(clip.count for clip in self._clips.values())

    @property
    def best(self) -> _Frame:
        """The most confident of the frames that show the group's count. For a count of 0, the most suspicious."""
        return self._best[self.count] if self.count else max(self._best.values(), key=lambda frame: frame.confidence)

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
