"""COCO: one JSON file for many images."""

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

OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")  # files beside instances_*.json


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and ("annotations" in content or {"images", "categories"} <= content.keys())


def read_coco(name: str, file: Path, content: Any, labels: Labels, problems: Problems) -> None:
    labels.complete = True
    folder, stem, _ = parts(name)
    split = place(stem).split
    entries: dict[str, ImageLabels] = {}
    with blame(file, item="images"):
        for image in content["images"]:
            if str(image["id"]) in entries:
                raise ValueError(f"two images have the id {image['id']}")
            size = stated_size(image.get("width"), image.get("height"))
            paths = [f"{folder}/{hint}/{image['file_name'].strip()}" for hint in (split or "", "")]
            entries[str(image["id"])] = ImageLabels(file, paths, [], size, split or place(folder).split, image["id"])
    with blame(file, item="categories"):
        names = {str(category["id"]): class_name(category["name"]) for category in content["categories"]}
        if len(names) < len(content["categories"]):
            raise ValueError("two categories have the same id")
    used = set()
    with blame(file, item="annotations"):
        annotations = list(content["annotations"])
    for position, annotation in enumerate(annotations, 1):
        with problems.collect(), blame(file, item=f"annotation {position}"):
            image_id, category_id = str(annotation["image_id"]), str(annotation["category_id"])
            if image_id not in entries:
                raise ValueError(f"no image has the id {image_id}")
            if category_id not in names:
                raise ValueError(f"category {category_id} has no name")
            used.add(category_id)
            crowd = bool(number(annotation.get("iscrowd") or 0))
            entries[image_id].boxes.append(Box(names[category_id], _corners(annotation), crowd=crowd))
    labels.entries += entries.values()
    with blame(file, item="categories"):
        for category in sorted(content["categories"], key=lambda category: int(category["id"])):
            children = [other for other in content["categories"] if other.get("supercategory") == category["name"]]
            if str(category["id"]) in used or all(child is category for child in children):  # not a mere heading
                labels.classes.setdefault(class_name(category["name"]), int(category["id"]))


def _corners(annotation: dict[str, Any]) -> Corners:
    if not annotation.get("bbox") and isinstance(polygons := annotation.get("segmentation"), list):
        return enclose(point for polygon in polygons for point in zip(polygon[::2], polygon[1::2], strict=True))
    if not isinstance(annotation["bbox"], list) or len(annotation["bbox"]) != 4:
        raise ValueError("bbox must be 4 numbers: x, y, width and height")
    x, y, width, height = map(number, annotation["bbox"])
    return x, y, x + width, y + height
