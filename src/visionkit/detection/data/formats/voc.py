"""Pascal VOC and LabelMe 3: an XML file per image. Coordinates are taken as written, and "difficult" objects count."""

import math
import re
from pathlib import Path
from typing import Any

from visionkit.data.names import parts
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


def is_voc(root: Any) -> bool:
    return getattr(root, "tag", None) == "annotation"


def read_voc(name: str, file: Path, root: Any, labels: Labels, problems: Problems) -> None:
    with blame(file, root.sourceline):
        size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
        size = size or stated_size(root.findtext("imagesize/ncols"), root.findtext("imagesize/nrows"))
    # The file's own name comes first: renaming a pair of files leaves the name inside behind.
    entry = ImageLabels(file, [name, f"{parts(name)[0]}/{_text(root, 'filename')}"], size_wh=size)
    entry.upright = "Label Studio" in _text(root, "owner/name")
    for element in root.iterfind("object"):
        if _text(element, "deleted") != "1":
            with problems.collect(), blame(file, element.sourceline):
                entry.boxes.append(_read_object(element))
    labels.add([entry])


def _text(element: Any, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _read_object(element: Any) -> Box:
    # CVAT writes attributes as elements in VOC, and as "name=value" text in LabelMe 3.
    attributes = dict(re.findall(r"(\w+)=([^,\s]+)", _text(element, "attributes")))
    attributes |= {_text(own, "name"): _text(own, "value") for own in element.iterfind("attributes/attribute")}
    rotation = number(attributes.get("rotation") or 0)
    if element.find("robndbox") is not None:
        x, y, width, height, angle = (number(_text(element, f"robndbox/{x}")) for x in ("cx", "cy", "w", "h", "angle"))
        corners, rotation = (x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle)
    else:
        corners = _corners(element)
    whole = _text(element, "parts/ispartof") or (_text(element, "parts/hasparts") and _text(element, "id"))
    group = whole or attributes.get("group_id", "").lstrip("0") or None
    return Box(class_name(element.findtext("name")), corners, element.sourceline, rotation=rotation, group=group)


def _corners(element: Any) -> Corners:
    for path in ("bndbox", "segm/box"):
        if element.find(path) is not None:
            return enclose([element.findtext(f"{path}/{axis}{end}") for axis in "xy"] for end in ("min", "max"))
    if element.find("polygon/pt") is None:
        raise ValueError("an object has no <bndbox>")
    return enclose([point.findtext(axis) for axis in "xy"] for point in element.iterfind("polygon/pt"))
