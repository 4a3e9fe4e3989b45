"""The tables, the results file and the report that `predict` writes for a detector."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from visionkit.detection.prediction.animals import GROUP_COLUMNS, Group
from visionkit.detection.prediction.boxes import counted
from visionkit.detection.prediction.pipeline import DetectionPipeline, DetectionResult
from visionkit.detection.prediction.prelabels import writing_labels
from visionkit.detection.prediction.report import write_report
from visionkit.media.files import replacing
from visionkit.reports.tables import write_csv, writing_csv
from visionkit.runtime.destination import SHOWN, Destination
from visionkit.runtime.drawing import with_pictures

OBJECT_COLUMNS = ("file_name", "frame", "class", "score", "x1", "y1", "x2", "y2", "width_mm", "height_mm")
CLIP_COLUMNS = ("group", "file_name", "frames", "count", "total", "confidence", "verdict", "reason")
TRACK_COLUMNS = (
    *("group", "file_name", "id", "class", "first_frame", "last_frame", "best_frame", "score"),
    *("width_px", "height_px", "width_mm", "height_mm"),
)


def write_predictions(results: Iterable[DetectionResult], destination: Destination, pipeline: DetectionPipeline) -> str:
    results = with_pictures(pipeline.track(results), destination, (".mp4", ".webm"))
    folder, groups, separator = destination.folder, dict[str, Group](), "\n"
    per_class = [f"count {name}" for name in pipeline.names] if len(pipeline.names) > 1 else []
    with ExitStack() as files:
        add_count = files.enter_context(writing_csv(folder / "counts.csv", ["file_name", "frame", "count", *per_class]))
        add_object = files.enter_context(writing_csv(folder / "objects.csv", OBJECT_COLUMNS))
        add_labels = files.enter_context(writing_labels(destination, pipeline)) if destination.labels else None
        coco = files.enter_context(
            files.enter_context(replacing(folder / "detections.json")).open("w", encoding="utf-8")
        )
        coco.write("[")
        for position, result in enumerate(results):
            place = {"file_name": result.name} | ({} if result.frame is None else {"frame": result.frame})
            add_count({**place, "count": result.count, **dict(zip(per_class, result.counts.values(), strict=False))})
            for row in result.rows():
                add_object(place | row)
            for entry in coco_results(result, pipeline.ids):
                coco.write(separator + json.dumps({"image_id": position, **place, **entry}))
                separator = ",\n"
            if add_labels:
                with destination.attempt(result.name):
                    add_labels(result)
            name = destination.groups[result.name]
            if name not in groups:
                groups[name] = Group(name, pipeline, destination.total, destination.pictures and len(groups) < SHOWN)
            groups[name].add(result)
        coco.write("\n]\n")
    for name in destination.unread:
        group = destination.groups[name]
        groups.setdefault(group, Group(group, pipeline)).note_unread(name)
    _write_answers(list(groups.values()), folder)
    return write_report(list(groups.values()), destination, pipeline)


def _write_answers(groups: list[Group], folder: Path) -> None:
    write_csv(folder / "groups.csv", [group.row() for group in groups], GROUP_COLUMNS)
    with (
        writing_csv(folder / "clips.csv", CLIP_COLUMNS) as add_clip,
        writing_csv(folder / "tracks.csv", TRACK_COLUMNS) as add_track,
    ):
        for group in groups:
            for own in group.recordings.values():
                place = {"group": group.name, "file_name": own.best.name}
                add_clip(place | {"frames": own.frames, "count": own.count, "total": own.total} | own.answer._asdict())
                for row in own.tracks():
                    add_track(place | row)


def coco_results(result: DetectionResult, ids: list[int]) -> Iterator[dict[str, Any]]:
    boxes, scores, labels = (column.tolist() for column in result.candidates)
    kept, scale = set(counted(result.candidates, result.threshold).tolist()), result.mm_per_pixel
    for position, ((x1, y1, x2, y2), score, label) in enumerate(zip(boxes, scores, labels, strict=True)):
        yield {
            "category_id": ids[label],
            "category_name": result.names[label],
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "score": score,
            "counted": position in kept,
            **({"width_mm": (x2 - x1) * scale[0], "height_mm": (y2 - y1) * scale[1]} if scale else {}),
        }
