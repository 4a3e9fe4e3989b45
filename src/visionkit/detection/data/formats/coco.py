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
    from_xywh,
    number,
    stated_size,
)

OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")  # files beside instances_*.json


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and ("annotations" in content or {"images", "categories"} <= content.keys())


def is_scored(content: Any) -> bool:
    """Whether this is a detector's output: a list of COCO results, or a COCO file whose boxes all have a score."""
    rows = content.get("annotations") if isinstance(content, dict) else content
    return isinstance(rows, list) and bool(rows) and all(isinstance(row, dict) and "score" in row for row in rows)


def read_coco(name: str, file: Path, content: Any, labels: Labels, problems: Problems) -> None:
    labels.complete = True
    folder, stem, _ = parts(name)
    split = place(stem).split
    upright = "Label Studio" in str(content.get("info"))
    entries: dict[str, ImageLabels] = {}
    with blame(file, item="images"):
        for image in content["images"]:
            if str(image["id"]) in entries:
                raise ValueError(f"two images have the id {image['id']}")
            size = stated_size(image.get("width"), image.get("height"))
            paths = [f"{folder}/{hint}/{image['file_name'].strip()}" for hint in (split or "", "")]
            entries[str(image["id"])] = ImageLabels(file, paths, [], size, split or place(folder).split, image["id"])
            entries[str(image["id"])].upright = upright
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
            entries[image_id].boxes.append(_read_box(names[category_id], annotation))
    labels.add(list(entries.values()))
    with blame(file, item="categories"):
        for category in sorted(content["categories"], key=lambda category: int(category["id"])):
            children = [other for other in content["categories"] if other.get("supercategory") == category["name"]]
            if str(category["id"]) in used or all(child is category for child in children):  # not a mere heading
                labels.declare({class_name(category["name"]): int(category["id"])})


def _read_box(name: str, annotation: dict[str, Any]) -> Box:
    """CVAT adds attributes. It gives a rotated box unrotated, but the box around an outline as it lies."""
    attributes = annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
    rotation = 0 if annotation.get("segmentation") else attributes.get("rotation") or annotation.get("rotation")
    return Box(
        name,
        _corners(annotation),
        crowd=bool(number(annotation.get("iscrowd") or 0)),
        rotation=number(rotation or 0),
        group=attributes.get("group_id") or annotation.get("group_id") or None,
    )


def _corners(annotation: dict[str, Any]) -> Corners:
    if not annotation.get("bbox") and isinstance(polygons := annotation.get("segmentation"), list):
        return enclose(point for polygon in polygons for point in zip(polygon[::2], polygon[1::2], strict=True))
    return from_xywh(annotation["bbox"])
