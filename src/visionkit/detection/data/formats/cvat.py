"""CVAT for images: one XML file for many images."""

import math
from pathlib import Path
from typing import Any

from visionkit.data.names import parts, place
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
    stated_size,
)
from visionkit.errors import FileError


def is_cvat(root: Any) -> bool:
    return getattr(root, "tag", None) == "annotations"


def read_cvat(name: str, file: Path, root: Any, labels: Labels, problems: Problems) -> None:
    labels.complete = True
    if (track := root.find("track")) is not None:
        raise FileError(file, "holds video tracks. Export it as 'CVAT for images'", track.sourceline)
    for declared in root.iterfind("meta//labels/label/name"):
        with blame(file, declared.sourceline):
            labels.classes.setdefault(class_name(declared.text), len(labels.classes))
    for image in root.iterfind("image"):
        with blame(file, image.sourceline):
            split = place(image.get("subset", "")).split
            path = "/".join([parts(name)[0], image.get("subset", ""), image.attrib["name"]])
            entry = ImageLabels(file, [path], size_wh=stated_size(image.get("width"), image.get("height")), split=split)
        labels.entries.append(entry)
        for shape in image:
            with problems.collect(), blame(file, shape.sourceline):
                if shape.tag in ("box", "ellipse", "mask", "polygon"):
                    entry.boxes.append(Box(class_name(shape.get("label")), _corners(shape), shape.sourceline))
                elif shape.tag != "tag":
                    problems.warn(file, f"a <{shape.tag}> encloses nothing, so it is left out", shape.sourceline)


def _corners(shape: Any) -> Corners:
    def values(*names: str) -> list[float]:
        return [number(shape.attrib[name]) for name in names]

    if shape.tag == "polygon":
        return enclose(point.split(",") for point in shape.attrib["points"].split(";"))
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return left, top, left + width, top + height
    angle = math.radians(number(shape.get("rotation", 0)))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, a, b = values("cx", "cy", "rx", "ry")
        reach_x, reach_y = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    else:
        x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
        x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, abs(x2 - x1) / 2, abs(y2 - y1) / 2
        reach_x, reach_y = a * cos + b * sin, a * sin + b * cos
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y
