"""The page that a vet reads: a row per animal, the doubtful first, each of which opens to its clips."""

import base64
import os
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from visionkit.detection.plots import colour_of
from visionkit.detection.prediction.animals import PORTRAITS, Group, Recording
from visionkit.detection.prediction.counting import STRETCH
from visionkit.detection.prediction.pipeline import DetectionPipeline
from visionkit.media.files import write_text
from visionkit.reports.pages import render
from visionkit.reports.terminal import say
from visionkit.runtime.destination import Destination

MOST_ROWS = 2000
EMBEDDED_BYTES = 15_000_000  # of video in the page itself, so that it can be mailed. Further clips are linked
UNCHECKED = (
    "This model has no record of how its training images look, so it cannot tell a clip of something else from a "
    "scan. Training or fine-tuning it again adds one."
)
_DOUBTFUL_FIRST = ("unusable", "unsure", "negative", "positive")


def write_report(groups: Sequence[Group], destination: Destination, pipeline: DetectionPipeline) -> str:
    """Write report.html, and return a one-line summary."""
    what = pipeline.names[0] if len(pipeline.names) == 1 else "object"
    rows = [(group, group.row()) for group in groups]
    rows.sort(key=lambda pair: _certainty(pair[1]))
    verdicts = Counter(row["verdict"] for _, row in rows)
    tally = {verdict: verdicts[verdict] for verdict in reversed(_DOUBTFUL_FIRST) if verdicts[verdict]}
    files = _Files(destination)
    animals = [
        row | {"reason": group.answer.reason, "clips": [_clip(own, files) for own in group.recordings.values()]}
        for group, row in rows[:MOST_ROWS]
    ]
    has_clips = any(own.frame_rate for group in groups for own in group.recordings.values())
    caution = UNCHECKED if has_clips and not pipeline.appearances else ""
    unit = "clips or animals" if any(row["frames"] > 1 for _, row in rows) else "images"
    page = render(
        [],
        "animals.html",
        what=what,
        unit=unit,
        number=len(groups),
        tally=tally,
        animals=animals,
        has_clips=has_clips,
        caution=caution,
        linked=files.linked,
        destination=destination,
        threshold=f"{pipeline.threshold:g}",
        stretch=STRETCH,
        date=time.strftime("%Y-%m-%d %H:%M"),
    )
    write_text(destination.folder / "report.html", page)
    counted = [row for _, row in rows if row["found"] and row["verdict"] != "unusable"]
    found = f"Found {what if len(pipeline.names) == 1 else 'objects'} in {len(counted)} of {len(groups)} {unit}"
    doubts = "".join(f"; {tally[verdict]} {verdict}" for verdict in ("unsure", "unusable") if verdict in tally)
    if caution:
        say(caution)
    return f"{found}, {sum(row['total'] for row in counted)} in all{doubts}"


def _certainty(row: dict[str, Any]) -> tuple[int, bool, float]:
    return min(_DOUBTFUL_FIRST.index(row["verdict"]), 2), row["complete"], row["confidence"]


class _Files:
    """The addresses of what `predict` drew. `linked` is whether the page needs any file beside it."""

    def __init__(self, destination: Destination) -> None:
        self.destination, self.room, self.linked = destination, EMBEDDED_BYTES, False

    def address(self, name: str, suffix: str) -> str:
        path = self.destination.picture(name, suffix)
        if not self.destination.pictures or not path.is_file():
            return ""
        if suffix == ".webm" and path.stat().st_size <= self.room:
            self.room -= path.stat().st_size
            return f"data:video/webm;base64,{base64.b64encode(path.read_bytes()).decode()}"
        self.linked = True
        return quote(os.fsencode(path.relative_to(self.destination.folder).as_posix()))


def _clip(own: Recording, files: _Files) -> dict[str, Any]:
    best, frame_rate = own.best, own.frame_rate
    picture = f"data:image/jpeg;base64,{best.picture}" if best.picture else ""
    clip = {"name": best.name, "answer": own.answer, "total": own.total, "count": own.count, "frames": own.frames}
    if not frame_rate:
        return clip | {"picture": picture or files.address(best.name, ".jpg")}
    objects = [
        row | {"picture": sighting.picture, "colour": colour_of(row["id"] - 1)}
        for row, sighting in zip(own.tracks()[:PORTRAITS], own.sightings, strict=False)
    ]
    return clip | {
        "picture": picture,
        "best_frame": best.number,
        "video": files.address(best.name, ".webm"),
        "frame_rate": frame_rate,
        "timeline": own.timeline,
        "frames_per_bar": own.frames_per_bar,
        "objects": objects,
    }
