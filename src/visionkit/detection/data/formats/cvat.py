"""CVAT for images: one XML file for many images."""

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
    rotated_ellipse,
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
            labels.declare({class_name(declared.text): len(labels.classes)})
    entries = []
    for image in root.iterfind("image"):
        with blame(file, image.sourceline):
            split = place(image.get("subset", "")).split
            path = "/".join([parts(name)[0], image.get("subset", ""), image.attrib["name"]])
            entry = ImageLabels(file, [path], size_wh=stated_size(image.get("width"), image.get("height")), split=split)
        entries.append(entry)
        for shape in image:
            with problems.collect(), blame(file, shape.sourceline):
                if shape.tag in ("box", "ellipse", "mask", "polygon"):
                    entry.boxes.append(_read_box(shape))
                elif shape.tag != "tag":
                    problems.warn(file, f"a <{shape.tag}> encloses nothing, so it is left out", shape.sourceline)
    labels.add(entries)


def _read_box(shape: Any) -> Box:
    rotation = number(shape.get("rotation", 0)) if shape.tag == "box" else 0
    group = shape.get("group_id", "").lstrip("0") or None  # 0 is no group
    return Box(class_name(shape.get("label")), _corners(shape), shape.sourceline, rotation=rotation, group=group)


def _corners(shape: Any) -> Corners:
    def values(*names: str) -> list[float]:
        return [number(shape.attrib[name]) for name in names]

    if shape.tag == "polygon":
        return enclose(point.split(",") for point in shape.attrib["points"].split(";"))
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return left, top, left + width, top + height
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
        return rotated_ellipse(x, y, radius_x, radius_y, number(shape.get("rotation", 0)))
    return enclose([values("xtl", "ytl"), values("xbr", "ybr")])
