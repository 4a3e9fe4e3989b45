"""Label Studio's own JSON and JSON-MIN: a list of tasks, with shapes in percent of the upright image."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from visionkit.data.names import parts, plain_name
from visionkit.data.problems import Problems
from visionkit.detection.data.formats.labels import (
    Box,
    Corners,
    ImageLabels,
    Labels,
    blame,
    class_name,
    enclose,
    number,
    rotated_ellipse,
)
from visionkit.media.files import IMAGE_SUFFIXES

_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")


def is_label_studio(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and ({"data", "annotations"} <= first.keys() or "annotation_id" in first)


def read_label_studio(name: str, file: Path, tasks: Any, labels: Labels, problems: Problems) -> None:
    labels.complete = True
    entries = []
    for position, task in enumerate(tasks, 1):
        with problems.collect(), blame(file, item=f"task {position}"):
            texts = (text for text in task.get("data", task).values() if isinstance(text, str))
            image = next((text for text in texts if parts(plain_name(text))[2] in IMAGE_SUFFIXES), None)
            if image is None:
                raise ValueError("it names no image")
            if (shapes := _shapes(task)) is not None:
                boxes = list(_boxes(shapes, file, problems))
                entries.append(ImageLabels(file, [f"{parts(name)[0]}/{image}"], boxes, (1, 1)))
    labels.add(entries)


def _shapes(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The shapes of a task's last annotation, or None if nobody has labelled it."""
    if "data" not in task:
        shapes = [x for value in task.values() if isinstance(value, list) for x in value if isinstance(x, dict)]
        return shapes if task.get("annotation_id") else None
    done = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
    if not done:
        return None
    regions: dict[Any, dict[str, Any]] = {}  # a shape and its label may be two results with one id
    for position, result in enumerate(done[-1]["result"]):
        regions.setdefault(result.get("id", position), {}).update(result | result.get("value", {}))
    return list(regions.values())


def _boxes(shapes: list[dict[str, Any]], file: Path, problems: Problems) -> Iterator[Box]:
    for shape in shapes:
        if "rle" in shape:
            raise ValueError("it has brush strokes. Export those as PNG masks")
        if shape.keys() & {"points", "height", "radiusX"}:
            names = next((shape[key] for key in _LABEL_KEYS if shape.get(key)), [None])
            yield Box(class_name(names[0]), _corners(shape))
        elif "x" in shape:
            problems.warn(file, "key points enclose nothing, so they are left out")


def _corners(shape: dict[str, Any]) -> Corners:
    """In fractions. A rectangle turns clockwise about its first corner, and an ellipse about its centre."""
    if "points" in shape:
        return enclose((number(x) / 100, number(y) / 100) for x, y in shape["points"])
    degrees = number(shape.get("rotation") or 0)
    aspect = number(shape["original_width"]) / number(shape["original_height"]) if degrees else 1
    x, y = number(shape["x"]) * aspect, number(shape["y"])
    if "radiusX" in shape:
        x1, y1, x2, y2 = rotated_ellipse(x, y, number(shape["radiusX"]) * aspect, number(shape["radiusY"]), degrees)
    else:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        offsets = [(u, v) for u in (0, number(shape["width"]) * aspect) for v in (0, number(shape["height"]))]
        x1, y1, x2, y2 = enclose((x + u * cos - v * sin, y + u * sin + v * cos) for u, v in offsets)
    return x1 / aspect / 100, y1 / 100, x2 / aspect / 100, y2 / 100
