"""What holds steady over the frames of a clip: the number seen at once, and how sure the model is of any."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

STRETCH, FLICKER = 0.15, 0.05  # seconds: how long a count must hold, and the longest dropout that does not break it
STILLS_RATE = 20  # stills may be the frames of a clip, saved one by one
SURE = 0.6  # the confidence below which a verdict is "unsure"
_STEPS, _THRESHOLD_LEVEL = 20, 100  # scores are kept as levels: so many per logit, and this one at the threshold


def frames_needed(frame_rate: float, length: int = 0, seconds: float = STRETCH) -> int:
    """The frames in a stretch. In a very short clip a quarter of its `length` suffices, but at least two."""
    stretch = max(math.ceil(seconds * frame_rate), 2)
    return min(stretch, max(math.ceil(length / 4), 2), length) if length else stretch


class SteadyCount:
    """The highest count that holds for an unbroken stretch of frames, in constant memory.

    Stills, which have no `frame_rate`, have no certain order, so a quarter of them also suffices wherever they stand.

    >>> steady = SteadyCount(frame_rate=25)
    >>> for count in [0] * 70 + [9] + [0] * 9 + [2, 2, 0, 2, 3]:
    ...     steady.add(count)
    >>> steady.count
    2
    """

    def __init__(self, frame_rate: float | None) -> None:
        self.stills, self.frame_rate = frame_rate is None, frame_rate or STILLS_RATE
        self.frames = Counter[int]()
        # Column k is for frames with more than k objects: the latest one, and the current and longest stretch.
        self._runs = np.zeros((3, 0), np.int32)

    def add(self, count: int) -> None:
        if count > self._runs.shape[1]:
            self._runs = np.pad(self._runs, ((0, 0), (0, count - self._runs.shape[1])))
        now, (latest, current, longest) = self.frames.total(), self._runs[:, :count]
        current[:] = np.where(now - latest - 1 > max(FLICKER * self.frame_rate, 1), 1, current + 1)
        latest[:], longest[:] = now, np.maximum(longest, current)
        self.frames[count] += 1

    @property
    def count(self) -> int:
        return self.held_for(STRETCH)

    def held_for(self, seconds: float) -> int:
        length = self.frames.total()
        count = int(np.count_nonzero(self._runs[2] >= frames_needed(self.frame_rate, length, seconds)))
        if self.stills:
            count = max(count, sorted(self.frames.elements())[-min(max(math.ceil(length / 4), 2), length)])
        return min(seen for seen in self.frames if seen >= count)


def count_of_stills(counts: Iterable[int]) -> int:
    """An animal's count from those of its stills, in order of name."""
    steady = SteadyCount(None)
    for count in counts:
        steady.add(count)
    return steady.count


class Answer(NamedTuple):
    """`confidence` is how sure the `verdict` is, from 0.5 for a toss-up to 1, and 0 for "unusable"."""

    verdict: Literal["positive", "negative", "unsure", "unusable"]
    confidence: float
    reason: str = ""


class Evidence:
    """The best score of each frame of a clip, and the answer that they give."""

    def __init__(self, threshold: float, frame_rate: float | None) -> None:
        self.threshold, self.usable = threshold, 0
        self._levels = SteadyCount(frame_rate)

    def add(self, score: float, usable: bool) -> None:
        level = _THRESHOLD_LEVEL + math.floor(_STEPS * (_logit(score) - _logit(self.threshold)))
        self._levels.add(min(max(level, 0), 2 * _THRESHOLD_LEVEL) if usable else 0)
        self.usable += usable

    def answer(self) -> Answer:
        """A missed pregnancy costs more than a second look, so "negative" needs the wider margin."""
        frames, margin = self._levels.frames, (self._levels.count - _THRESHOLD_LEVEL) / _STEPS
        if margin >= 0:
            return _judged("positive", 3 * margin, "The scores are barely above the threshold.")
        if self.usable < frames.total() / 4:
            return Answer("unusable", 0, "The pictures are blank, or unlike those that the model was trained on.")
        if self.usable < frames.total() / 2:
            return Answer("unsure", 0.5, "Most frames are blank, or unlike those that the model was trained on.")
        glimpse = (self._levels.held_for(STRETCH / 2) - _THRESHOLD_LEVEL) / _STEPS
        sightings = sum(number for level, number in frames.items() if level >= _THRESHOLD_LEVEL)
        if glimpse >= 0 or sightings >= frames.total() / (10 if sightings > 1 else 4):
            return Answer("unsure", 0.5, "Something was seen, but too briefly to count.")
        return _judged("negative", -glimpse, "Something scored just below the threshold.")


def _judged(verdict: Literal["positive", "negative"], logit: float, doubt: str) -> Answer:
    confidence = round(min(1 / (1 + math.exp(-logit)), 0.99), 2)
    return Answer(verdict, confidence) if confidence >= SURE else Answer("unsure", confidence, doubt)


def _logit(score: float) -> float:
    return math.log((score + 1e-4) / (1 + 1e-4 - min(score, 1)))
