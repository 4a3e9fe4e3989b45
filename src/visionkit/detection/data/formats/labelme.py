"""LabelMe: a JSON file per image."""

import math
from pathlib import Path
from typing import Any

from visionkit.data.names import parts
from visionkit.data.problems import Problems
from visionkit.detection.data.formats.labels import Box, ImageLabels, Labels, blame, class_name, enclose, stated_size


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and ("shapes" in content or "imagePath" in content)


def read_labelme(name: str, file: Path, content: Any, labels: Labels, problems: Problems) -> None:
    with blame(file):
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        shapes = list(content["shapes"])
    entry = ImageLabels(file, [name, f"{parts(name)[0]}/{content.get('imagePath')}"], size_wh=size)
    for position, shape in enumerate(shapes, 1):
        with problems.collect(), blame(file, item=f"shape {position}"):
            kind, points = shape.get("shape_type"), shape["points"]
            if kind in ("point", "points", "line", "linestrip"):
                problems.warn(file, f"shape {position} is a {kind}, which encloses nothing, so it is left out")
                continue
            if kind == "circle":
                (x, y), radius = points[0], math.dist(*points)
                points = [(x - radius, y - radius), (x + radius, y + radius)]
            entry.boxes.append(Box(class_name(shape["label"]), enclose(points), group=shape.get("group_id")))
    labels.add([entry])
