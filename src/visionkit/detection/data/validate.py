"""Boxes as a label file gives them → boxes that lie in the upright image."""

import math

import numpy as np

from visionkit.data.problems import Problems
from visionkit.detection.data.formats.labels import Box, ImageLabels
from visionkit.detection.geometry import exif_matrix, transform
from visionkit.errors import FileError
from visionkit.media.images import Header

MAX_BOXES = 1000


def clean_boxes(entries: list[ImageLabels], image: Header, problems: Problems) -> list[Box]:
    """Scale, turn and clip one image's boxes. Empty boxes and exact repeats are dropped. Each change is listed."""
    width, height = image.size_wh
    kept: dict[tuple[object, ...], Box] = {}
    for entry in entries:
        if len(entry.boxes) + len(kept) > MAX_BOXES:
            raise FileError(entry.file, f"has {len(entry.boxes):,} boxes for one image. The limit is {MAX_BOXES:,}")
        for box in _to_image(entry, image, problems):
            x1, y1, x2, y2 = box.corners
            inside = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
            if x2 <= x1 or y2 <= y1:
                fault = "has no area, and is dropped"
            elif inside[2] <= inside[0] or inside[3] <= inside[1]:
                fault = "lies outside the image, and is dropped"
            elif (box.name, inside) in kept:
                fault = "is an exact repeat, and is dropped"
            else:
                kept[box.name, inside] = Box(box.name, inside, box.line, box.crowd)
                fault = "reaches past the edge, and is clipped" if math.dist(inside, box.corners) > 1 else ""
            if fault:
                problems.warn(
                    entry.file, f"the {box.name} box ({x1:.0f}, {y1:.0f}, {x2:.0f}, {y2:.0f}) {fault}", box.line
                )
    return list(kept.values())


def _to_image(entry: ImageLabels, image: Header, problems: Problems) -> list[Box]:
    stated = entry.size_wh or image.size_wh
    if stated == image.size_wh or not entry.boxes:
        return entry.boxes
    target, unrotated = image.size_wh, False
    if stated != (1, 1):
        unrotated = not _same_shape(stated, image.size_wh) and _same_shape(stated, image.stored_wh)
        target = image.stored_wh if unrotated else image.size_wh
        sizes = f"is for a {stated[0]:g}×{stated[1]:g} image, but the image is {target[0]}×{target[1]}"
        if not _same_shape(stated, target):
            raise FileError(entry.file, f"{sizes}. It was cropped, stretched or turned after labelling")
        if stated != target:
            problems.warn(entry.file, f"{sizes}, so its boxes are scaled")
    sx, sy = target[0] / stated[0], target[1] / stated[1]
    corners = [(x1 * sx, y1 * sy, x2 * sx, y2 * sy) for _, (x1, y1, x2, y2), _, _ in entry.boxes]
    if unrotated:
        corners = list(map(tuple, transform(np.array(corners), exif_matrix(image.orientation, target)).tolist()))
    return [Box(box.name, own, box.line, box.crowd) for box, own in zip(entry.boxes, corners, strict=True)]


def _same_shape(a: tuple[float, float], b: tuple[float, float]) -> bool:
    return math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=0.02)
