"""Datumaro's JSON, as CVAT exports it: one file for each split."""

from pathlib import Path
from typing import Any

from visionkit.data.names import parts, place
from visionkit.data.problems import Problems
from visionkit.detection.data.formats.labels import (
    Box,
    ImageLabels,
    Labels,
    blame,
    class_name,
    enclose,
    from_xywh,
    number,
    stated_size,
)

_NO_AREA = ("caption", "label", "points", "polyline", "skeleton")


def is_datumaro(content: Any) -> bool:
    return isinstance(content, dict) and {"items", "categories"} <= content.keys()


def read_datumaro(name: str, file: Path, content: Any, labels: Labels, problems: Problems) -> None:
    labels.complete = True
    folder, subset, _ = parts(name)
    with blame(file):
        names = [class_name(label["name"]) for label in content["categories"]["label"]["labels"]]
        items = list(content["items"])
    entries = []
    for position, item in enumerate(items, 1):
        with problems.collect(), blame(file, item=f"item {position}"):
            height, width = item.get("image", {}).get("size") or (0, 0)
            paths = [f"{folder}/{subset}/{item['id']}.any"]  # the id has no extension, but may hold dots
            entry = ImageLabels(file, paths, size_wh=stated_size(width, height), split=place(subset).split)
            entry.boxes = [_read_box(shape, names) for shape in item["annotations"] if shape["type"] not in _NO_AREA]
            entries.append(entry)
    labels.add(entries)
    labels.declare({name: id_ for id_, name in enumerate(names)})


def _read_box(shape: dict[str, Any], names: list[str]) -> Box:
    if shape["type"] == "bbox":
        corners, rotation = from_xywh(shape["bbox"]), number(shape.get("attributes", {}).get("rotation") or 0)
    elif shape["type"] == "polygon":
        corners, rotation = enclose(zip(shape["points"][::2], shape["points"][1::2], strict=True)), 0
    else:
        raise ValueError(f"a shape of the type '{shape['type']}' is not read. Export as 'CVAT for images' or COCO")
    name = names[int(number(shape["label_id"]))]
    return Box(name, corners, rotation=rotation, group=int(number(shape.get("group") or 0)) or None)
