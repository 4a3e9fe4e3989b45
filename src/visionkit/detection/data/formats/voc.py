"""Pascal VOC: an XML file per image. Coordinates are taken as written, and "difficult" objects count like others."""

from pathlib import Path
from typing import Any

from visionkit.data.names import parts
from visionkit.data.problems import Problems
from visionkit.detection.data.formats.labels import Box, ImageLabels, Labels, blame, class_name, enclose, stated_size


def is_voc(root: Any) -> bool:
    return getattr(root, "tag", None) == "annotation"


def read_voc(name: str, file: Path, root: Any, labels: Labels, problems: Problems) -> None:
    with blame(file, root.sourceline):
        size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    # The file's own name comes first: renaming a pair of files leaves the name inside behind.
    entry = ImageLabels(file, [name, f"{parts(name)[0]}/{(root.findtext('filename') or '').strip()}"], size_wh=size)
    labels.entries.append(entry)
    for element in root.iterfind("object"):
        with problems.collect(), blame(file, element.sourceline):
            if element.find("bndbox") is None:
                raise ValueError("an object has no <bndbox>")
            points = [[element.findtext(f"bndbox/{axis}{end}") for axis in "xy"] for end in ("min", "max")]
            entry.boxes.append(Box(class_name(element.findtext("name")), enclose(points), element.sourceline))
