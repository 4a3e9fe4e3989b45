"""The tables, the results file and the report that `predict` writes for a detector."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from visionkit.detection.prediction.boxes import counted
from visionkit.detection.prediction.counting import RULE, Group
from visionkit.detection.prediction.pipeline import DetectionPipeline, DetectionResult
from visionkit.detection.prediction.prelabels import writing_labels
from visionkit.media.files import replacing
from visionkit.reports.pages import Section
from visionkit.reports.tables import write_csv, writing_csv
from visionkit.runtime.destination import SHOWN, Destination

OBJECT_COLUMNS = ("file_name", "frame", "class", "score", "x1", "y1", "x2", "y2", "width_mm", "height_mm")
MOST_ROWS = 2000  # in the report's table


def write_predictions(
    results: Iterable[DetectionResult], destination: Destination, pipeline: DetectionPipeline
) -> tuple[str, list[Section]]:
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
            groups.setdefault(name, Group(name, drawn=destination.pictures and len(groups) < SHOWN)).add(result)
        coco.write("\n]\n")
    write_csv(folder / "groups.csv", [group.row() for group in groups.values()], () if groups else ["group"])
    return _report(list(groups.values()), pipeline)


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


def _report(groups: list[Group], pipeline: DetectionPipeline) -> tuple[str, list[Section]]:
    what = pipeline.names[0] if len(pipeline.names) == 1 else "objects"
    several = any(group.frames.total() > 1 for group in groups)
    found, total = sum(group.count > 0 for group in groups), sum(group.count for group in groups)
    summary = f"Found {what} in {found} of {len(groups)} {'clips or animals' if several else 'images'}, {total} in all"
    table = []
    for row in (group.row() for group in groups[:MOST_ROWS]):
        line = {"Name": row["group"], "Found": "yes" if row["found"] else "no", "Count": row["count"]}
        if row["mean_width_mm"] is not None:
            line["Mean size"] = f"{row['mean_width_mm']} × {row['mean_height_mm']} mm"
        if several:
            best = [row["best_file"]] * (row["best_file"] != row["group"])
            best += [f"frame {row['best_frame']}"] * (row["best_frame"] is not None)
            line |= {
                "Frames with that count": f"{row['frames_with_count']} of {row['frames']}",
                "Best": ", ".join(best),
            }
        table.append(line)
    notes = ["A model made these counts, and it can be wrong. Look at the pictures before you act on them."]
    notes += [RULE] * several + [f"The first {MOST_ROWS:,} are listed; groups.csv has all."] * (len(groups) > MOST_ROWS)
    sections = [Section("Counts", notes, table)]
    if pictures := [(f"{group.name}: {group.count}", group.best.picture) for group in groups if group.drawn]:
        more = [f"These are the first {SHOWN}. The folder 'pictures' has all."] * (len(groups) > SHOWN)
        sections.append(Section("The best frame of each" if several else "Pictures", more, pictures=pictures))
    return summary, sections
