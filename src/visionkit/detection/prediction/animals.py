"""One answer for each clip and each animal, gathered from their frames as these go by."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from visionkit.detection.geometry import sides
from visionkit.detection.plots import crop_around
from visionkit.detection.prediction.counting import Answer, Evidence, SteadyCount
from visionkit.detection.prediction.pipeline import DetectionPipeline, DetectionResult
from visionkit.reports.pages import embed

GROUP_COLUMNS = (
    *("group", "found", "count", "frames", "frames_with_count", "best_file", "best_frame"),
    *("mean_width_mm", "mean_height_mm", "total", "confidence", "verdict", "complete"),
)
PORTRAITS = 40  # the most objects of a clip that get a picture of their own
_TIMELINE = 400  # the most bars
_NO_FRAMES = Answer("unusable", 0.0, "No frame could be read.")


class Shot(NamedTuple):
    """One frame, as much of it as the tables and the report need."""

    strength: float
    name: str
    number: int | None
    sizes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    mm_per_pixel: tuple[float, float] | None
    picture: str


@dataclass
class Sighting:
    """One object over a clip. `size` is its largest box in pixels, and `best_frame` where it scored highest."""

    label: int
    first_frame: int | None
    last_frame: int | None
    best_frame: int | None
    size: np.ndarray
    score: float = 0
    picture: str = ""


class Recording:
    """One clip, or all the stills of one animal. Of the frames, only the strongest for each count is kept."""

    def __init__(self, pipeline: DetectionPipeline, frame_rate: float | None, drawn: bool) -> None:
        self.pipeline, self.frame_rate, self.drawn, self.cut_short = pipeline, frame_rate, drawn, False
        self.steady, self.evidence = SteadyCount(frame_rate), Evidence(pipeline.threshold, frame_rate)
        self.timeline, self.frames_per_bar = list[int](), 1  # the highest count in each bar
        self._shots, self._sightings, self._usable = dict[int, Shot](), dict[int, Sighting](), True

    def add(self, result: DetectionResult) -> None:
        if self.frames % max(round((self.frame_rate or 0) / 8), 1) == 0:  # a clip's look changes slowly
            self._usable = self.pipeline.is_usable(result.pixels)
        self._extend_timeline(result.count)
        self.steady.add(result.count)
        self.evidence.add(result.top_score, self._usable)
        strength = float(result.scores.sum()) if result.count else result.top_score
        if result.count not in self._shots or strength > self._shots[result.count].strength:
            picture = embed(result.plot(), 480) if self.drawn else ""
            objects = sides(result.boxes), result.scores, result.labels
            self._shots[result.count] = Shot(
                strength, result.name, result.frame, *objects, result.mm_per_pixel, picture
            )
        if self.frame_rate and result.tracks is not None:
            for track, box, score in zip(result.tracks, result.boxes, result.scores.tolist(), strict=True):
                if track["id"] > 0:
                    self._note(result, track, box, score)

    def _note(self, result: DetectionResult, track: np.void, box: np.ndarray, score: float) -> None:
        number, size = int(track["id"]), track["largest"].copy()
        own = self._sightings.setdefault(number, Sighting(int(track["label"]), int(track["first"]), None, None, size))
        own.last_frame, own.size = result.frame, size
        if score > own.score:
            own.score, own.best_frame = score, result.frame
            if self.drawn and number <= PORTRAITS:
                own.picture = embed(crop_around(result.pixels, box), 128)

    def _extend_timeline(self, count: int) -> None:
        if self.frames == _TIMELINE * self.frames_per_bar:
            self.timeline = list(map(max, self.timeline[::2], self.timeline[1::2]))
            self.frames_per_bar *= 2
        if self.frames % self.frames_per_bar == 0:
            self.timeline.append(0)
        self.timeline[-1] = max(self.timeline[-1], count)

    @property
    def frames(self) -> int:
        return self.steady.frames.total()

    @property
    def count(self) -> int:
        return self.steady.count

    @property
    def best(self) -> Shot:
        """The strongest of the frames that show the count. For a count of 0, the most suspicious of all."""
        return self._shots[self.count] if self.count else max(self._shots.values(), key=lambda shot: shot.strength)

    @property
    def sightings(self) -> list[Sighting]:
        """The objects in the order of their ids. What was seen at once is there even if it could not be followed."""
        followed, best = [self._sightings[number] for number in sorted(self._sightings)], self.best
        return followed + [
            Sighting(int(best.labels[i]), best.number, best.number, best.number, best.sizes[i], float(best.scores[i]))
            for i in range(len(followed), self.count)
        ]

    @property
    def total(self) -> int:
        return max(len(self._sightings), self.count)

    @property
    def answer(self) -> Answer:
        answer = self.evidence.answer()
        if answer.verdict == "negative" and self.total:
            return Answer("unsure", 0.5, "Something was seen now and then, but never steadily.")
        return _partial(answer) if self.cut_short else answer

    def tracks(self) -> list[dict[str, Any]]:
        """A row of tracks.csv for each object."""
        rows, best = [], self.best
        for number, own in enumerate(self.sightings, 1):
            row = {"file_name": best.name, "id": number, "class": self.pipeline.names[own.label]}
            row |= {"first_frame": own.first_frame, "last_frame": own.last_frame, "best_frame": own.best_frame}
            row |= {"score": round(own.score, 3), **_size("px", own.size)}
            rows.append(row | (_size("mm", own.size * best.mm_per_pixel) if best.mm_per_pixel else {}))
        return rows


def _partial(answer: Answer) -> Answer:
    """When a file is cut short, what was seen stands, but finding nothing settles nothing."""
    if answer.verdict == "negative":
        return Answer("unsure", 0.5, "Nothing was seen, but a file could not be read to its end.")
    if answer.verdict == "positive":
        return answer._replace(reason="A file could not be read to its end, so the total may be too low.")
    return answer


def _size(unit: str, size: np.ndarray) -> dict[str, float]:
    return {f"width_{unit}": round(float(size[0]), 2), f"height_{unit}": round(float(size[1]), 2)}


@dataclass
class Group:
    """The clips and stills of one animal. `combine` is "max" or "sum": how its clips' totals make its own."""

    name: str
    pipeline: DetectionPipeline
    combine: str = "max"
    drawn: bool = False
    incomplete: bool = False
    recordings: dict[str | None, Recording] = field(default_factory=dict)

    def add(self, result: DetectionResult) -> None:
        name, frame_rate = (result.name, result.clip.rate) if result.clip and result.frame is not None else (None, None)
        if name not in self.recordings:
            self.recordings[name] = Recording(self.pipeline, frame_rate, self.drawn)
        self.recordings[name].add(result)

    def note_unread(self, name: str) -> None:
        """One of its files could not be read, or not to the end."""
        self.incomplete = True
        if name in self.recordings:
            self.recordings[name].cut_short = True

    @property
    def usable(self) -> list[Recording]:
        """The recordings that the answer rests on: those that are usable, if any are."""
        every = list(self.recordings.values())
        return [own for own in every if own.answer.verdict != "unusable"] or every

    @property
    def answer(self) -> Answer:
        """One positive clip makes the animal positive. It is negative only if all are, and is as sure as the least."""
        answers = [own.answer for own in self.usable]
        if positive := [answer for answer in answers if answer.verdict == "positive"]:
            answer = max(positive, key=lambda answer: answer.confidence)
        else:
            answer = min(answers, key=lambda answer: answer.confidence, default=_NO_FRAMES)
        return _partial(answer) if self.incomplete else answer

    @property
    def strongest(self) -> Recording:
        return max(self.usable, key=lambda own: (own.count, own.best.strength))

    def row(self) -> dict[str, Any]:
        """The row of groups.csv."""
        answer = self.answer
        verdict = {"confidence": answer.confidence, "verdict": answer.verdict, "complete": not self.incomplete}
        if not self.recordings:
            return dict.fromkeys(GROUP_COLUMNS) | {"group": self.name, "frames": 0} | verdict
        count, best = self.strongest.count, self.strongest.best
        totals, width, height = [own.total for own in self.usable], None, None
        if count and best.mm_per_pixel:
            width, height = (best.sizes * best.mm_per_pixel).mean(0).round(1).tolist()
        frames = sum((own.steady.frames for own in self.recordings.values()), Counter[int]())
        return {
            "group": self.name,
            "found": count > 0,
            "count": count,
            "frames": frames.total(),
            "frames_with_count": frames[count],
            "best_file": best.name,
            "best_frame": best.number,
            "mean_width_mm": width,
            "mean_height_mm": height,
            "total": sum(totals) if self.combine == "sum" else max(totals),
            **verdict,
        }
